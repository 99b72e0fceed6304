//! Running joins.

mod interval;
mod pairing;
mod regular;
mod sides;
mod temporal;
mod window;

use super::Builder;
use super::shape::Picked;
use crate::data::{Row, Value};
use crate::plan::node::{Join, Method};
use leister::{Result, Stream};

impl Builder<'_> {
    /// Its rows are the slots `carried`, and then any change.
    pub(super) fn join(
        &mut self,
        join: &Join,
        name: &str,
        carried: &[usize],
    ) -> Result<Stream<Row>> {
        match &join.method {
            Method::Interval(lower_ms, upper_ms) => {
                self.interval_join(join, name, *lower_ms..=*upper_ms)
            }
            Method::Window => self.window_join(join, name, carried),
            Method::Regular => self.regular_join(join, name, carried),
            Method::Versions { is_live, by_clock } => {
                self.version_join(join, name, carried, *is_live, *by_clock)
            }
            Method::Lookup(table) => self.lookup_join(join, table, carried),
        }
    }
}

/// The next `count` values as a key, which is null if any of them is, and so equals no other.
fn take_key(row: &mut Picked, count: usize) -> Value {
    match row.key(count) {
        key if count > 1 && key.items().iter().any(Value::is_null) => Value::Null,
        key => key,
    }
}
