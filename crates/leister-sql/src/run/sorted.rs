//! The order of rows, and a key's rows in that order in a map state.

use crate::data::types::Type;
use crate::data::{Delta, Row, Value, fingerprint};
use crate::functions::aggregates::{self, Order};
use crate::functions::over::Direction;
use leister::Result;
use leister::keyed::{Context, MapState};
use std::cmp::Ordering;

/// Rows whose order shows only after so many bytes share an entry.
const MAX_KEY_BYTES: usize = 1024;

struct Term {
    place: usize,
    is_text: bool,
    order: Order,
    direction: Direction,
}

pub(super) struct RowOrder(Vec<Term>);

impl RowOrder {
    /// By the values at some places.
    pub fn new<'a>(terms: impl IntoIterator<Item = (usize, &'a Type, Direction)>) -> Self {
        let term = |(place, ty, direction)| {
            let order = aggregates::order(ty).ok()?;
            Some(Term { place, is_text: *ty == Type::Utf8, order, direction })
        };
        Self(terms.into_iter().filter_map(term).collect())
    }

    #[inline]
    pub fn compare(&self, a: &[Value], b: &[Value]) -> Ordering {
        let by = |Term { place, order, direction, .. }: &Term| {
            let ordering = match (&a[*place], &b[*place]) {
                (Value::Int(a), Value::Int(b)) => a.cmp(b),
                (a, b) if a.is_null() || b.is_null() => {
                    let ordering = a.is_null().cmp(&b.is_null());
                    return if direction.nulls_first { ordering.reverse() } else { ordering };
                }
                (a, b) => order(a, b),
            };
            if direction.descends { ordering.reverse() } else { ordering }
        };
        self.0.iter().map(by).find(|it| it.is_ne()).unwrap_or(Ordering::Equal)
    }

    /// Bytes that compare as the rows do. They are a stored format.
    fn bytes(&self, row: &[Value]) -> Vec<u8> {
        let mut all = Vec::new();
        for Term { place, is_text, direction, .. } in &self.0 {
            let value = &row[*place];
            all.push(u8::from(value.is_null() != direction.nulls_first));
            let start = all.len();
            match (
                value,
                value.as_str().filter(|_| *is_text).map(str::as_bytes).or(value.as_bytes()),
            ) {
                (_, Some(bytes)) => {
                    for &byte in bytes.iter().take(MAX_KEY_BYTES) {
                        all.extend([byte].into_iter().chain((byte == 0).then_some(1)));
                    }
                    all.extend([0, 0]);
                }
                (Value::Null, _) => {}
                (Value::Bool(truth), _) => all.push(u8::from(*truth)),
                (&Value::Float(bits), _) => {
                    all.extend((if bits >> 63 == 1 { !bits } else { bits | 1 << 63 }).to_be_bytes())
                }
                _ => all.extend((value.as_wide().unwrap_or(0) ^ i128::MIN).to_be_bytes()),
            }
            all[start..].iter_mut().filter(|_| direction.descends).for_each(|byte| *byte = !*byte);
        }
        all
    }
}

pub(super) type Entries = MapState<(usize, Value), Vec<Delta>>;

/// Rows with how often each is there. Several can share a state, each under its own number.
pub(super) struct Sorted {
    pub entries: Entries,
    pub number: usize,
    pub order: RowOrder,
    /// Whether rows expire, so that one which is taken back may be gone, and is not still to come.
    pub expires: bool,
}

impl Sorted {
    /// Gives the row's count before and after.
    pub fn add<U>(
        &self,
        (row, change): Delta,
        context: &mut Context<Value, U>,
    ) -> Result<(i64, i64)> {
        let mut key = self.order.bytes(&row);
        match key.len() < MAX_KEY_BYTES {
            true => key.extend(fingerprint(&row).0.to_be_bytes()),
            false => key.truncate(MAX_KEY_BYTES),
        }
        self.entries.update(context, &(self.number, Value::Bytes(key.into())), |stored| {
            let mut rows = stored.take().unwrap_or_default();
            let before = rows.iter().position(|it| it.0 == row).map_or(0, |at| rows.remove(at).1);
            let after = (before + change).max(if self.expires { 0 } else { i64::MIN });
            if after != 0 {
                let at = rows.partition_point(|it| self.order.compare(&it.0, &row).is_le());
                rows.insert(at, (row, after));
            }
            *stored = Some(rows).filter(|rows| !rows.is_empty());
            (before, after)
        })
    }

    pub fn first<U>(&self, count: usize, context: &mut Context<Value, U>) -> Result<Vec<Row>> {
        let start = |number| (number, Value::Bytes(Vec::new().into()));
        let (mut entries, mut rows) =
            (self.entries.range(context, start(self.number)..start(self.number + 1))?, Vec::new());
        while rows.len() < count
            && let Some((_, entry)) = entries.next().transpose()?
        {
            let copies = entry
                .into_iter()
                .flat_map(|(row, count)| std::iter::repeat_n(row, count.max(0) as usize));
            rows.extend(copies.take(count - rows.len()));
        }
        Ok(rows)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_bytes_compare_as_the_rows_do() {
        let wide = [i128::MIN / 2, -1, 0, 7, 1 << 70].map(Value::wide);
        let floats = [f64::NEG_INFINITY, -2.5, 0.0, 1e-9, 3.0].map(Value::float);
        let texts = ["", "\0", "\0a", "a", "a\0"].map(Value::text);
        for (ty, values) in
            [(Type::Decimal128(38, 0), wide), (Type::Float64, floats), (Type::Utf8, texts)]
        {
            let values = [&values[..], &[Value::Null]].concat();
            let rows = Vec::from_iter(
                values.iter().flat_map(|a| values.iter().map(move |b| [a.clone(), b.clone()])),
            );
            for bits in 0..4 {
                let direction = Direction { descends: bits & 1 == 1, nulls_first: bits > 1 };
                let order = RowOrder::new([(0, &ty, direction), (1, &ty, direction)]);
                for (a, b) in rows.iter().flat_map(|a| rows.iter().map(move |b| (a, b))) {
                    assert_eq!(
                        order.bytes(a).cmp(&order.bytes(b)),
                        order.compare(a, b),
                        "{a:?} {b:?}"
                    );
                }
            }
        }
    }
}
