//! Running an interval join.

use crate::data::types::Type;
use crate::data::{Row, Value};
use crate::plan::node::{Join, Side};
use crate::plan::relation::{Step, column};
use crate::run::Builder;
use leister::time::Interval;
use leister::{GroupedStream, Result, Stream, internal};
use std::ops::RangeInclusive;

/// The slots that are kept of a side: its columns, then any keys that are computed from them.
fn stored(side: &Side) -> Vec<usize> {
    let computed = side.keys.iter().filter(|key| !side.input.output.contains(key));
    side.input.output.iter().chain(computed).copied().collect()
}

impl Builder<'_> {
    pub(super) fn interval_join(
        &mut self,
        join: &Join,
        name: &str,
        bounds_ms: RangeInclusive<i64>,
    ) -> Result<Stream<Row>> {
        let mut side = |at: usize| -> Result<GroupedStream<Value, Row>> {
            let Side { input, keys, time, is_kept } = &join.sides[at];
            let mut input = input.clone();
            if !is_kept {
                input.steps.extend(keys.iter().map(|&key| Step::Filter(column(key).is_not_null())));
            }
            let (slots, keys) = (stored(&join.sides[at]), keys.clone());
            let places = Vec::from_iter(
                keys.iter().filter_map(|key| slots.iter().position(|slot| slot == key)),
            );
            let rows = self.select_rows(&input, &slots, *time, &join.identity.owner)?;
            // A null equals nothing, so such a row gets a key that the other side cannot have. No
            // other key is null, and none has the type of the right side's.
            let is_flag = keys.len() == 1 && input.slots[keys[0]].ty == Type::Boolean;
            let unmatched =
                [Value::Null, if is_flag { Value::Int(0) } else { Value::Bool(false) }][at].clone();
            Ok(rows.group_by(move |row| match places.iter().any(|&place| row[place].is_null()) {
                true => unmatched.clone(),
                false => Value::key(places.iter().map(|&place| row[place].clone())),
            }))
        };
        let (left, right) = (side(0)?, side(1)?);
        let interval = internal::holding_back(Interval::between_ms(bounds_ms));
        let widths = join.sides.each_ref().map(|side| side.input.output.len());
        let joined = move |left: Option<Row>, right: Option<Row>| {
            let mut row = Row::with_capacity(widths[0] + widths[1]);
            for (side, width) in [left, right].into_iter().zip(widths) {
                row.extend(
                    side.unwrap_or_else(|| Row::from_elem(Value::Null, width))
                        .into_iter()
                        .take(width),
                );
            }
            row
        };
        Ok(match join.sides.each_ref().map(|side| side.is_kept) {
            [false, false] => left
                .interval_join(name, &right, interval)
                .map(move |(_, (a, b))| joined(Some(a), Some(b))),
            [true, false] => left
                .left_interval_join(name, &right, interval)
                .map(move |(_, (a, b))| joined(Some(a), b)),
            [false, true] => left
                .right_interval_join(name, &right, interval)
                .map(move |(_, (a, b))| joined(a, Some(b))),
            [true, true] => {
                left.full_interval_join(name, &right, interval).map(move |(_, (a, b))| joined(a, b))
            }
        })
    }
}
