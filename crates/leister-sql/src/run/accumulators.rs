//! What each aggregate keeps for a group. These are stored, so their forms must last.

use super::float_sum::{FloatSum, add_with_care};
use super::sketch::Sketch;
use crate::data::types::{self, Type};
use crate::data::{Row, Value, decimal};
use crate::functions::aggregates::{self, Aggregate, Kind, Order};
use arrow::datatypes::i256;
use leister::aggregate::Combiner;
use leister::{Error, Result};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::collections::hash_map::Entry;

/// A row's key, and the arguments that are not constant.
pub(super) type Keyed = (Value, SmallVec<[Value; 2]>);
pub(super) type Accumulators = SmallVec<[Accumulator; 1]>;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Accumulator {
    Count(i64),
    /// The count, then the high and the low half of the sum.
    Exact(i64, i64, u64),
    /// The count, the sum, and what rounding has taken from it. With that, the order of the rows
    /// almost never shows in the result.
    Float(i64, f64, f64),
    /// The count and the sum of floats, where they can be taken back.
    Parts(i64, FloatSum),
    Extreme(Value),
    Distinct(Box<foldhash::HashSet<Value>>),
    Sketch(Box<Sketch>),
    /// How often each value is there, where rows can be taken back.
    Counted(Box<foldhash::HashMap<Value, i64>>),
    /// A result that was worked out elsewhere, and replaces the one before.
    Latest(Value),
}

pub(super) struct Call {
    pub aggregate: Aggregate,
    pub constant: Option<Value>,
    order: Order,
}

/// All the aggregates of one `GROUP BY`.
#[derive(Clone)]
pub(super) struct Calls(pub std::sync::Arc<[Call]>);

fn wide(high: i64, low: u64) -> i128 {
    i128::from(high) << 64 | i128::from(low)
}

fn tally(values: &mut foldhash::HashMap<Value, i64>, value: Value, count: i64) {
    match values.entry(value) {
        Entry::Occupied(entry) if *entry.get() == -count => _ = entry.remove(),
        entry => *entry.or_default() += count,
    }
}

impl Accumulator {
    /// Makes it take its rows away from what it is merged into. Only counts and sums can.
    fn negate(&mut self) {
        *self = match *self {
            Self::Count(count) => Self::Count(-count),
            Self::Exact(count, high, low) => {
                let sum = -wide(high, low);
                Self::Exact(-count, (sum >> 64) as i64, sum as u64)
            }
            Self::Parts(count, ref sum) => Self::Parts(-count, sum.negated()),
            _ => unreachable!("all others count their values"),
        }
    }

    /// Whether it has nothing left in it.
    pub fn is_cancelled(&self) -> bool {
        match *self {
            Self::Count(0) | Self::Exact(0, 0, 0) | Self::Latest(Value::Null) => true,
            Self::Counted(ref values) => values.is_empty(),
            Self::Parts(0, ref sum) => sum.is_zero(),
            _ => false,
        }
    }
}

impl Call {
    pub fn new(aggregate: Aggregate, constant: Option<Value>) -> Self {
        let order = aggregates::order(&aggregate.takes).unwrap_or(|_, _| std::cmp::Ordering::Equal);
        Self { aggregate, constant, order }
    }

    pub fn takes_each_once(&self) -> bool {
        self.aggregate.is_distinct || self.aggregate.kind == Kind::Estimate
    }

    /// As `plain`, in a form from which values can be taken back. The caller knows which are
    /// distinct, so no estimate is needed.
    pub fn exact(&self) -> Accumulator {
        match self.aggregate.kind {
            Kind::Estimate => Accumulator::Count(0),
            Kind::Sum | Kind::Average if self.aggregate.takes.is_floating() => {
                Accumulator::Parts(0, FloatSum::default())
            }
            _ => self.plain(),
        }
    }

    /// Whether a `MIN` or a `MAX` prefers `a`.
    pub fn is_better(&self, a: &Value, b: &Value) -> bool {
        if self.aggregate.kind == Kind::Min { (self.order)(a, b) } else { (self.order)(b, a) }
            .is_lt()
    }

    /// Adds a value if `count` is 1, and takes it back if that is -1.
    pub fn shift(&self, accumulator: &mut Accumulator, value: &Value, count: i64) -> Result<()> {
        match accumulator {
            _ if value.is_null() => {}
            Accumulator::Counted(values) => tally(values, value.clone(), count),
            _ if count > 0 => self.add(accumulator, value)?,
            _ => {
                let mut single = self.exact();
                self.add(&mut single, value)?;
                single.negate();
                self.merge(accumulator, single)?;
            }
        }
        Ok(())
    }

    /// What it keeps for no rows, if it is not told to count each value once.
    pub fn plain(&self) -> Accumulator {
        match self.aggregate.kind {
            Kind::Count => Accumulator::Count(0),
            Kind::Sum | Kind::Average if self.aggregate.takes.is_floating() => {
                Accumulator::Float(0, 0.0, 0.0)
            }
            Kind::Sum | Kind::Average => Accumulator::Exact(0, 0, 0),
            Kind::Min | Kind::Max => Accumulator::Extreme(Value::Null),
            Kind::Estimate => Accumulator::Sketch(Box::new(Sketch::new())),
        }
    }

    #[inline]
    pub fn add(&self, accumulator: &mut Accumulator, value: &Value) -> Result<()> {
        match accumulator {
            _ if value.is_null() => {}
            Accumulator::Count(count) => *count += 1,
            other => self.add_to_other(other, value)?,
        }
        Ok(())
    }

    fn add_to_other(&self, accumulator: &mut Accumulator, value: &Value) -> Result<()> {
        match accumulator {
            Accumulator::Float(..) => self
                .merge(accumulator, Accumulator::Float(1, value.as_float().unwrap_or(0.0), 0.0))?,
            Accumulator::Parts(count, sum) => {
                *count += 1;
                sum.add(value.as_float().unwrap_or(0.0));
            }
            Accumulator::Extreme(best) => {
                if best.is_null() || self.is_better(value, best) {
                    best.clone_from(value);
                }
            }
            Accumulator::Distinct(values) => _ = values.insert(value.clone()),
            Accumulator::Sketch(sketch) => sketch.add(value),
            _ => {
                let number = value.as_wide().unwrap_or(0);
                self.merge(
                    accumulator,
                    Accumulator::Exact(1, (number >> 64) as i64, number as u64),
                )?;
            }
        }
        Ok(())
    }

    #[inline]
    pub fn merge(&self, accumulator: &mut Accumulator, other: Accumulator) -> Result<()> {
        use Accumulator::*;
        match (accumulator, other) {
            (Count(count), Count(more)) => *count += more,
            (Exact(count, high, low), Exact(more, other_high, other_low)) => {
                let sum = wide(*high, *low)
                    .checked_add(wide(other_high, other_low))
                    .ok_or_else(|| self.overflow())?;
                (*count, *high, *low) = (*count + more, (sum >> 64) as i64, sum as u64);
            }
            (Float(count, sum, lost), Float(more, other, other_lost)) => {
                *count += more;
                (*sum, *lost) = add_with_care((*sum, *lost + other_lost), other);
            }
            (Parts(count, sum), Parts(more, other)) => {
                *count += more;
                sum.merge(&other);
            }
            (own @ Extreme(_), Extreme(value)) if !value.is_null() => {
                self.add_to_other(own, &value)?
            }
            (Extreme(_), Extreme(_)) => {}
            (Distinct(values), Distinct(more)) => values.extend(*more),
            (Sketch(sketch), Sketch(other)) => sketch.merge(*other),
            (Counted(values), Counted(more)) => {
                more.into_iter().for_each(|(value, count)| tally(values, value, count))
            }
            (Latest(value), Latest(other)) => *value = other,
            _ => {
                return Err(Error::failed(format!(
                    "the state of {} holds something else",
                    self.aggregate.name
                )));
            }
        }
        Ok(())
    }

    #[cold]
    fn overflow(&self) -> Error {
        let Aggregate { name, returns, .. } = &self.aggregate;
        Error::input(format!(
            "a {name} does not fit {}; CAST its argument to a wider type",
            types::name(returns)
        ))
    }

    pub fn result(&self, accumulator: &Accumulator) -> Result<Value> {
        let Aggregate { kind, takes, returns, .. } = &self.aggregate;
        let divisor = |count: i64| if *kind == Kind::Average { count } else { 1 };
        Ok(match *accumulator {
            Accumulator::Count(count) => Value::Int(count),
            Accumulator::Exact(0, ..) | Accumulator::Float(0, ..) | Accumulator::Parts(0, _) => {
                Value::Null
            }
            Accumulator::Exact(count, high, low) => {
                let (sum, count) = (wide(high, low), i128::from(divisor(count)));
                let digits = match (takes, returns) {
                    (Type::Decimal128(_, from), Type::Decimal128(_, to)) => {
                        decimal::shift(i256::from_i128(sum), (to - from).into())
                            .and_then(|sum| decimal::divide(sum, i256::from_i128(count))?.to_i128())
                    }
                    _ => Some(sum / count),
                };
                digits
                    .and_then(|digits| decimal::fit(digits, returns))
                    .ok_or_else(|| self.overflow())?
            }
            Accumulator::Float(count, sum, lost) => {
                let number = (sum + lost) / divisor(count) as f64;
                Value::float(if *returns == Type::Float32 {
                    (number as f32).into()
                } else {
                    number
                })
            }
            Accumulator::Parts(count, ref sum) => {
                self.result(&Accumulator::Float(count, sum.value(), 0.0))?
            }
            Accumulator::Extreme(ref value) | Accumulator::Latest(ref value) => value.clone(),
            Accumulator::Counted(ref values) => {
                let (mut plain, mut present) = (self.exact(), values.iter().filter(|it| *it.1 > 0));
                present.try_for_each(|(value, _)| self.add(&mut plain, value))?;
                self.result(&plain)?
            }
            Accumulator::Sketch(ref sketch) => Value::Int(sketch.count()),
            Accumulator::Distinct(ref values) if *kind == Kind::Count => {
                Value::Int(values.len() as i64)
            }
            Accumulator::Distinct(ref values) => {
                let mut plain = self.plain();
                values.iter().try_for_each(|value| self.add(&mut plain, value))?;
                self.result(&plain)?
            }
        })
    }
}

impl Calls {
    pub fn new(calls: &[(Aggregate, Option<Value>)]) -> Self {
        Self(
            calls
                .iter()
                .cloned()
                .map(|(aggregate, constant)| Call::new(aggregate, constant))
                .collect(),
        )
    }
}

/// A combiner whose value gives a group's results.
pub(super) trait Aggregation<T>: Combiner<T> + Clone {
    /// Adds the results to `row`.
    fn results(&self, value: &Self::Value, row: &mut Row) -> Result<()>;

    /// Whether more rows have come than have been taken back.
    fn has_rows(&self, _: &Self::Value) -> bool {
        true
    }

    /// Whether it is as if no row had ever come.
    fn is_empty(&self, _: &Self::Value) -> bool {
        false
    }
}

impl Aggregation<Keyed> for Calls {
    fn results(&self, accumulators: &Accumulators, row: &mut Row) -> Result<()> {
        self.0
            .iter()
            .zip(accumulators)
            .try_for_each(|(call, own)| call.result(own).map(|value| row.push(value)))
    }
}

impl Combiner<Keyed> for Calls {
    type Value = Accumulators;

    fn zero(&self) -> Accumulators {
        self.0
            .iter()
            .map(|call| {
                if call.aggregate.is_distinct {
                    Accumulator::Distinct(Box::default())
                } else {
                    call.plain()
                }
            })
            .collect()
    }

    fn init(&self, row: &Keyed) -> Result<Accumulators> {
        let mut accumulators = self.zero();
        self.add(&mut accumulators, row).map(|()| accumulators)
    }

    fn combine(&self, accumulators: &mut Accumulators, others: Accumulators) -> Result<()> {
        self.0
            .iter()
            .zip(accumulators)
            .zip(others)
            .try_for_each(|((call, own), other)| call.merge(own, other))
    }

    #[inline]
    fn add(&self, accumulators: &mut Accumulators, (_, arguments): &Keyed) -> Result<()> {
        let mut arguments = arguments.iter();
        for (call, accumulator) in self.0.iter().zip(accumulators) {
            call.add(
                accumulator,
                call.constant.as_ref().or_else(|| arguments.next()).unwrap_or(&Value::Null),
            )?;
        }
        Ok(())
    }
}
