//! Aggregates over rows that can be taken back. Each group also counts its rows, so that one which
//! empties is known. A row may be taken back before it comes, from another partition, so that count
//! can be negative.

use super::accumulators::{Accumulator, Accumulators, Aggregation, Call, Calls, Keyed};
use super::sorted::{Entries, RowOrder, Sorted};
use crate::data::{Row, Value};
use crate::functions::aggregates::Kind;
use crate::functions::over::Direction;
use leister::Result;
use leister::aggregate::Combiner;
use leister::keyed::Context;

/// A row, and whether it is taken back.
pub(super) type Signed = (Keyed, bool);

#[derive(Clone)]
pub(super) struct Retracting(pub Calls);

impl Retracting {
    /// A function that moves the values which a batch has counted to `entries`, and leaves in their
    /// place what that does to the result.
    pub fn sifter(
        &self,
        entries: Entries,
    ) -> impl Fn(&mut (i64, Accumulators), &mut Context<Value, Row>) -> Result<()> + use<> {
        let sorted = Vec::from_iter(self.0.0.iter().enumerate().map(|(number, call)| {
            let direction =
                Direction { descends: call.aggregate.kind == Kind::Max, nulls_first: false };
            let order = RowOrder::new((!call.takes_each_once()).then_some((
                0,
                &call.aggregate.takes,
                direction,
            )));
            Sorted { entries, number, order, expires: false }
        }));
        let calls = self.0.clone();
        move |(_, partials), context| {
            for ((call, partial), sorted) in calls.0.iter().zip(partials).zip(&sorted) {
                let Accumulator::Counted(values) = partial else { continue };
                let values = std::mem::take(&mut **values);
                *partial = call.exact();
                for (value, count) in values {
                    let (before, after) =
                        sorted.add((Row::from_elem(value.clone(), 1), count), context)?;
                    if call.takes_each_once() && (before > 0) != (after > 0) {
                        call.shift(partial, &value, count.signum())?;
                    }
                }
                if !call.takes_each_once() {
                    let best = sorted.first(1, context)?.into_iter().flatten().next();
                    *partial = Accumulator::Latest(best.unwrap_or_default());
                }
            }
            Ok(())
        }
    }
}

impl Combiner<Signed> for Retracting {
    type Value = (i64, Accumulators);

    fn zero(&self) -> Self::Value {
        let zero = |call: &Call| match call.aggregate.can_subtract() {
            true => call.exact(),
            false => Accumulator::Counted(Box::default()),
        };
        (0, self.0.0.iter().map(zero).collect())
    }

    fn init(&self, row: &Signed) -> Result<Self::Value> {
        let mut value = self.zero();
        self.add(&mut value, row).map(|()| value)
    }

    fn add(
        &self,
        (rows, own): &mut Self::Value,
        ((_, arguments), is_taken_back): &Signed,
    ) -> Result<()> {
        let (mut arguments, count) = (arguments.iter(), if *is_taken_back { -1 } else { 1 });
        *rows += count;
        self.0.0.iter().zip(own).try_for_each(|(call, own)| {
            call.shift(
                own,
                call.constant.as_ref().or_else(|| arguments.next()).unwrap_or(&Value::Null),
                count,
            )
        })
    }

    fn combine(&self, (rows, own): &mut Self::Value, (more, others): Self::Value) -> Result<()> {
        *rows += more;
        self.0.combine(own, others)
    }
}

impl Aggregation<Signed> for Retracting {
    fn results(&self, (_, accumulators): &Self::Value, row: &mut Row) -> Result<()> {
        // A row that was set aside here would still be taken back later.
        self.0.results(accumulators, row).map_err(leister::internal::firm)
    }

    fn has_rows(&self, (rows, _): &Self::Value) -> bool {
        *rows > 0
    }

    fn is_empty(&self, (rows, accumulators): &Self::Value) -> bool {
        *rows == 0 && accumulators.iter().all(Accumulator::is_cancelled)
    }
}
