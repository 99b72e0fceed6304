//! The combiners that come with the library.

use super::Combiner;
use crate::error::{Error, Result};

/// Counts records.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count;

impl<T> Combiner<T> for Count {
    type Value = u64;

    fn zero(&self) -> u64 {
        0
    }

    #[inline]
    fn init(&self, _: &T) -> Result<u64> {
        Ok(1)
    }

    #[inline]
    fn combine(&self, count: &mut u64, other: u64) -> Result<()> {
        *count = count.checked_add(other).ok_or_else(|| Error::input("a count overflows u64"))?;
        Ok(())
    }
}
