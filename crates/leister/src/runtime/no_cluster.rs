//! Stands in for `cluster` when that feature is off.

use super::launch::Launch;
use crate::error::{Error, Result};
use std::sync::Arc;

pub(super) fn join(_: Arc<Launch>) -> Result<Box<dyn FnOnce() -> Result<()> + Send>> {
    Err(Error::usage(
        "this program was built without --cluster; turn on the cargo feature `leister/cluster`",
    ))
}
