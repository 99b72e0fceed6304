//! Aggregates over rows that can be taken back. Each group also counts its rows, so that one which
//! empties is known. A row may be taken back before it comes, from another partition, so that count
//! can be negative.

use super::accumulators::{Accumulator, Accumulators, Aggregation, Calls, Keyed};
use crate::data::Row;
use leister::Result;
use leister::aggregate::Combiner;

/// A row, and whether it is taken back.
pub(super) type Signed = (Keyed, bool);

#[derive(Clone)]
pub(super) struct Retracting(pub Calls);

impl Combiner<Signed> for Retracting {
    type Value = (i64, Accumulators);

    fn zero(&self) -> Self::Value {
        (0, self.0.zero())
    }

    fn init(&self, (row, is_taken_back): &Signed) -> Result<Self::Value> {
        let mut accumulators = self.0.init(row)?;
        accumulators.iter_mut().filter(|_| *is_taken_back).for_each(Accumulator::negate);
        Ok((if *is_taken_back { -1 } else { 1 }, accumulators))
    }

    fn combine(&self, (rows, own): &mut Self::Value, (more, others): Self::Value) -> Result<()> {
        *rows += more;
        self.0.combine(own, others)
    }
}

impl Aggregation<Signed> for Retracting {
    fn results(&self, (_, accumulators): &Self::Value, row: &mut Row) -> Result<()> {
        self.0.results(accumulators, row)
    }

    fn has_rows(&self, (rows, _): &Self::Value) -> bool {
        *rows > 0
    }

    fn is_empty(&self, (rows, accumulators): &Self::Value) -> bool {
        *rows == 0 && accumulators.iter().all(Accumulator::is_cancelled)
    }
}
