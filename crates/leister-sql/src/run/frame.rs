//! A chunk as Arrow arrays, and the steps that change its number of rows.

use crate::data::types::{self, Type};
use crate::data::{Value, arrays, time};
use crate::plan::relation::Windowing;
use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{FilterBuilder, filter, take};
use datafusion_common::exec_err;
use jiff::tz::TimeZone;
use leister::internal;
use std::collections::BTreeSet;
use std::sync::Arc;

pub(super) type Evaluated<T> = datafusion_common::Result<T>;

/// A chunk that would grow past this many rows is halved.
const MAX_ROWS: usize = 1 << 17;

/// The arrays of a chunk, by slot, and for each of their rows the input that it came from.
pub(super) struct Frame {
    pub arrays: Vec<Option<ArrayRef>>,
    pub origins: Vec<u32>,
    /// Whether the chunk could still be halved.
    pub has_halves: bool,
}

impl Frame {
    /// Keeps the arrays that are `live`, as `change` makes them.
    fn change(
        &mut self,
        live: &BTreeSet<usize>,
        change: impl Fn(&dyn Array) -> Result<ArrayRef, arrow::error::ArrowError>,
    ) -> Evaluated<()> {
        for (slot, array) in self.arrays.iter_mut().enumerate() {
            *array =
                array.take().filter(|_| live.contains(&slot)).map(|it| change(&it)).transpose()?;
        }
        Ok(())
    }

    pub fn filter(&mut self, verdicts: &BooleanArray, live: &BTreeSet<usize>) -> Evaluated<()> {
        if verdicts.true_count() == verdicts.len() {
            return Ok(());
        }
        let filter = FilterBuilder::new(verdicts).optimize().build();
        let origins = filter.filter(&UInt32Array::from(std::mem::take(&mut self.origins)))?;
        self.origins = origins.as_primitive::<arrow::datatypes::UInt32Type>().values().to_vec();
        self.change(live, |array| filter.filter(array))
    }

    /// The values of a slot, in the rows that are `kept` if that is given.
    pub fn values(&self, slot: usize, kept: Option<&BooleanBuffer>) -> Evaluated<Vec<Value>> {
        Ok(match (self.arrays[slot].as_deref(), kept) {
            (None, _) => Vec::new(),
            (Some(array), None) => arrays::to_values(array),
            (Some(array), Some(kept)) => match array.as_string_opt() {
                Some(texts) if array.null_count() == 0 => {
                    let mut values = Vec::with_capacity(kept.count_set_bits());
                    for (start, end) in kept.set_slices() {
                        arrays::push_texts(texts, start..end, &mut values);
                    }
                    values
                }
                _ => arrays::to_values(&filter(array, &BooleanArray::new(kept.clone(), None))?),
            },
        })
    }

    /// As `filter`, for a last step. It leaves the arrays whole, and says which rows are kept.
    pub fn mark(&mut self, verdicts: &BooleanArray) -> Option<BooleanBuffer> {
        let kept =
            verdicts.nulls().map_or(verdicts.values().clone(), |it| it.inner() & verdicts.values());
        let mut count = 0;
        for (start, end) in kept.set_slices() {
            self.origins.copy_within(start..end, count);
            count += end - start;
        }
        self.origins.truncate(count);
        (count < kept.len()).then_some(kept)
    }

    fn expect_room(&self, rows: usize) -> Evaluated<()> {
        if self.has_halves && rows > MAX_ROWS {
            exec_err!("the chunk is too large")
        } else {
            Ok(())
        }
    }

    /// Repeats each row as often as `counts` says.
    fn repeat(
        &mut self,
        live: &BTreeSet<usize>,
        counts: impl Iterator<Item = usize> + Clone,
    ) -> Evaluated<()> {
        let total = counts.clone().sum();
        self.expect_room(total)?;
        let repeated = |numbers: &mut dyn Iterator<Item = u32>| {
            // Writing too many, which the next row overwrites, saves a loop of unforeseeable length.
            const AHEAD: usize = 16;
            let (mut all, mut at) = (vec![0; total + AHEAD], 0);
            for (count, number) in counts.clone().zip(numbers) {
                all[at..at + AHEAD].fill(number);
                if count > AHEAD {
                    all[at..at + count].fill(number);
                }
                at += count;
            }
            all.truncate(total);
            all
        };
        self.origins = repeated(&mut self.origins.iter().copied());
        let rows = std::cell::LazyCell::new(|| UInt32Array::from(repeated(&mut (0..))));
        self.change(live, |array| take(array, &*rows, None))
    }

    pub fn unnest(
        &mut self,
        of: &ArrayRef,
        slots: std::ops::Range<usize>,
        outer: bool,
        live: &BTreeSet<usize>,
    ) -> Evaluated<()> {
        let (offsets, items): (_, ArrayRef) = match of.as_list_opt::<i32>() {
            Some(list) => (list.value_offsets(), list.values().clone()),
            None => (of.as_map().value_offsets(), Arc::new(of.as_map().entries().clone())),
        };
        let nulls = of.nulls();
        let is_null = |row| nulls.is_some_and(|nulls| nulls.is_null(row));
        let range = |row: usize| if is_null(row) { 0..0 } else { offsets[row]..offsets[row + 1] };
        let each = |value: fn(i32, i32) -> i32| {
            let of_row = |range: std::ops::Range<i32>| {
                let (start, none) = (range.start, (outer && range.is_empty()).then_some(None));
                range.map(move |at| Some(value(at, start))).chain(none)
            };
            arrow::array::Int32Array::from_iter((0..of.len()).map(range).flat_map(of_row))
        };
        self.repeat(live, (0..of.len()).map(|row| range(row).len().max(outer.into())))?;
        let is_in_order = !outer && items.len() == self.origins.len();
        let items = if is_in_order { items } else { take(&items, &each(|at, _| at), None)? };
        let columns =
            items.as_struct_opt().map_or(vec![items.clone()], |fields| fields.flatten().1);
        let ordinality =
            std::iter::once_with(|| Arc::new(each(|at, start| at - start + 1)) as ArrayRef);
        slots
            .zip(columns.into_iter().chain(ordinality))
            .for_each(|(slot, column)| self.arrays[slot] = Some(column));
        Ok(())
    }

    pub fn window(
        &mut self,
        window: &Windowing,
        ty: &Type,
        zone: &TimeZone,
        live: &BTreeSet<usize>,
    ) -> Evaluated<()> {
        let counts =
            self.arrays[window.time].as_deref().and_then(arrays::integers).unwrap_or_default();
        self.expect_room(counts.len() * window.shape.overlap() as usize)?;
        let local_ms = |count| {
            time::to_local(count, ty, zone)
                .and_then(|it| time::from_local(it, &types::TIMESTAMP, zone))
        };
        let windows = Vec::from_iter(
            counts.into_iter().map(|count| window.shape.windows(local_ms(count).unwrap_or(count))),
        );
        self.repeat(live, windows.iter().map(Vec::len))?;
        let (all, is_instant) = (windows.iter().flatten(), time::is_instant(ty));
        let last = |end: i64| {
            if is_instant { internal::last_time_showing(zone, end - 1) } else { end - 1 }
        };
        self.arrays[window.first] =
            Some(arrays::of_integers(all.clone().map(|it| it.0), None, &types::TIMESTAMP));
        self.arrays[window.first + 1] =
            Some(arrays::of_integers(all.clone().map(|it| it.1), None, &types::TIMESTAMP));
        self.arrays[window.first + 2] = Some(arrays::of_integers(
            all.map(|it| last(it.1)),
            None,
            &types::timestamp(types::unit(3), is_instant),
        ));
        Ok(())
    }
}
