//! The commonest `GROUP BY`, which only counts its rows. Its records are bare keys and its
//! accumulators bare numbers, which are stored just as the general ones are.

use super::accumulators::{Accumulator, Aggregation};
use crate::data::{Row, Value};
use leister::Result;
use leister::aggregate::Combiner;
use serde::{Deserialize, Serialize};

#[derive(Clone)]
pub(super) struct Tally;

#[derive(Clone, Serialize, Deserialize)]
#[serde(into = "(Accumulator,)", try_from = "(Accumulator,)")]
pub(super) struct Tallied(i64);

impl From<Tallied> for (Accumulator,) {
    fn from(Tallied(count): Tallied) -> Self {
        (Accumulator::Count(count),)
    }
}

impl TryFrom<(Accumulator,)> for Tallied {
    type Error = &'static str;

    fn try_from((stored,): (Accumulator,)) -> Result<Self, Self::Error> {
        if let Accumulator::Count(count) = stored { Ok(Self(count)) } else { Err("it is no count") }
    }
}

impl Combiner<Value> for Tally {
    type Value = Tallied;

    fn zero(&self) -> Tallied {
        Tallied(0)
    }

    #[inline]
    fn init(&self, _: &Value) -> Result<Tallied> {
        Ok(Tallied(1))
    }

    #[inline]
    fn combine(&self, count: &mut Tallied, more: Tallied) -> Result<()> {
        count.0 += more.0;
        Ok(())
    }
}

impl Aggregation<Value> for Tally {
    fn results(&self, count: &Tallied, row: &mut Row) -> Result<()> {
        row.push(Value::Int(count.0));
        Ok(())
    }
}
