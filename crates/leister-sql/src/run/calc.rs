//! A relation's stateless steps, run on a chunk of rows at a time as Arrow arrays.
//!
//! When a chunk fails, its halves are tried, until the bad rows stand alone.

use crate::data::types::{self, Type};
use crate::data::{Row, Value, arrays, time};
use crate::functions::kernel::CLOCK_MS;
use crate::plan::relation::{Relation, Step, Windowing, slots_in};
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, RecordBatchOptions, UInt32Array};
use arrow::compute::{FilterBuilder, take};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion_common::{DFSchema, DataFusionError};
use datafusion_expr::Expr;
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use jiff::tz::TimeZone;
use leister::internal::{self, Mapped};
use leister::{Error, Record, Result, Stream};
use std::collections::BTreeSet;
use std::sync::Arc;

type Evaluated<T> = datafusion_common::Result<T>;

/// An expression with the slots that it reads.
struct Compiled {
    expr: Arc<dyn PhysicalExpr>,
    slots: Vec<usize>,
    schema: SchemaRef,
}

enum Op {
    Compute(usize, Compiled),
    Filter(Compiled),
    Unnest {
        of: Compiled,
        slots: std::ops::Range<usize>,
        outer: bool,
    },
    /// With the type of its time.
    Window(Windowing, Type),
}

pub(super) struct Calc {
    slots: usize,
    /// The slots that become arrays, each with its place in a row and its type.
    inputs: Vec<(usize, usize, Type)>,
    /// Each with the slots that later ones need.
    ops: Vec<(Op, BTreeSet<usize>)>,
    /// Each slot, with its place in a row if it can be taken from there as it is.
    outputs: Vec<(usize, Option<usize>)>,
    /// If the last output is an event time: how many milliseconds it counts in.
    tick_ms: Option<i64>,
    zone: TimeZone,
}

/// The arrays of a chunk, by slot, and for each of their rows the input that it came from.
struct Frame {
    arrays: Vec<Option<ArrayRef>>,
    origins: Vec<u32>,
}

enum Source {
    InRow(usize),
    Computed(std::vec::IntoIter<Value>),
}

/// The values of one result.
pub(super) struct Picked<'a> {
    row: &'a Row,
    sources: std::slice::IterMut<'a, Source>,
}

impl Iterator for Picked<'_> {
    type Item = Value;

    #[inline]
    fn next(&mut self) -> Option<Value> {
        match self.sources.next()? {
            Source::InRow(at) => Some(self.row[*at].clone()),
            Source::Computed(values) => values.next(),
        }
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.sources.size_hint()
    }
}

impl ExactSizeIterator for Picked<'_> {}

impl Picked<'_> {
    /// The next `count` values as one.
    #[inline]
    pub fn key(&mut self, count: usize) -> Value {
        if count == 1 { self.next().unwrap_or_default() } else { Value::key(self.take(count)) }
    }
}

impl Compiled {
    fn new(expr: &Expr, relation: &Relation) -> Result<Self> {
        let slots = Vec::from_iter(slots_in(expr));
        let fields = slots
            .iter()
            .map(|&slot| Field::new(slot.to_string(), relation.slots[slot].ty.clone(), true));
        let schema = Arc::new(Schema::new(Vec::from_iter(fields)));
        let expr = DFSchema::try_from(schema.clone()).and_then(|own| {
            create_physical_expr(expr, &own, &ExecutionProps::new(), &Default::default())
        });
        Ok(Self { expr: expr.map_err(|error| Error::usage(error.message()))?, slots, schema })
    }

    fn evaluate(&self, frame: &Frame) -> Evaluated<ArrayRef> {
        let (columns, rows) = (
            self.slots.iter().filter_map(|&slot| frame.arrays[slot].clone()).collect(),
            frame.origins.len(),
        );
        let batch = RecordBatch::try_new_with_options(
            self.schema.clone(),
            columns,
            &RecordBatchOptions::new().with_row_count(Some(rows)),
        )?;
        self.expr.evaluate(&batch)?.into_array(rows)
    }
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

    /// Repeats each row as often as `counts` says.
    fn repeat(
        &mut self,
        live: &BTreeSet<usize>,
        counts: impl Iterator<Item = usize>,
    ) -> Evaluated<()> {
        let mut rows = Vec::new();
        counts.zip(0u32..).for_each(|(count, row)| rows.resize(rows.len() + count, row));
        self.origins = rows.iter().map(|&row| self.origins[row as usize]).collect();
        let rows = UInt32Array::from(rows);
        self.change(live, |array| take(array, &rows, None))
    }

    fn unnest(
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
        let range =
            |row: usize| if of.is_valid(row) { offsets[row]..offsets[row + 1] } else { 0..0 };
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

    fn window(
        &mut self,
        window: &Windowing,
        ty: &Type,
        zone: &TimeZone,
        live: &BTreeSet<usize>,
    ) -> Evaluated<()> {
        let counts =
            self.arrays[window.time].as_deref().and_then(arrays::integers).unwrap_or_default();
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

impl Calc {
    /// For rows that hold the slots `held`.
    pub fn new(
        relation: &Relation,
        held: &[usize],
        wanted: &[usize],
        time: Option<usize>,
        zone: &TimeZone,
    ) -> Result<Self> {
        let place = |slot: usize| held.iter().position(|&own| own == slot);
        let outputs = Vec::from_iter(wanted.iter().chain(&time).map(|&slot| (slot, place(slot))));
        let (steps, read) = relation
            .needs(outputs.iter().filter(|(_, place)| place.is_none()).map(|(slot, _)| *slot));
        let compile = |expr| Compiled::new(expr, relation);
        let ops = steps.into_iter().map(|(step, live)| {
            let op = match step {
                Step::Compute(slot, expr) => Op::Compute(*slot, compile(expr)?),
                Step::Filter(expr) => Op::Filter(compile(expr)?),
                Step::Unnest { of, slots, outer } => {
                    Op::Unnest { of: compile(of)?, slots: slots.clone(), outer: *outer }
                }
                Step::Window(window) => {
                    Op::Window(window.clone(), relation.slots[window.time].ty.clone())
                }
            };
            Ok((op, live))
        });
        Ok(Self {
            slots: relation.slots.len(),
            inputs: read
                .into_iter()
                .filter_map(|slot| Some((slot, place(slot)?, relation.slots[slot].ty.clone())))
                .collect(),
            ops: ops.collect::<Result<_>>()?,
            outputs,
            tick_ms: time.map(|slot| time::tick_ns(&relation.slots[slot].ty) / 1_000_000),
            zone: zone.clone(),
        })
    }

    /// `shape` must take all of a result's values. Errors call the step `name`.
    pub fn apply<U: Record>(
        self,
        rows: &Stream<Row>,
        name: &str,
        shape: impl Fn(&mut Picked) -> U + Send + Sync + 'static,
    ) -> Stream<U> {
        internal::map_chunks(rows, name, move |rows, out| {
            CLOCK_MS.set(
                jiff::Timestamp::try_from(out.batch.time()).map_or(0, |now| now.as_millisecond()),
            );
            self.run(rows, 0..rows.len(), out, &shape);
        })
    }

    fn run<U>(
        &self,
        rows: &[Row],
        range: std::ops::Range<usize>,
        out: &mut Mapped<U>,
        shape: &impl Fn(&mut Picked) -> U,
    ) {
        if range.is_empty() || !(out.keeps_letters || out.bad.is_empty()) {
            return;
        }
        let (origins, mut sources) = match self.evaluate(rows, range.clone()) {
            Ok(evaluated) => evaluated,
            Err(error) if range.len() == 1 => return out.bad.push((range.start, explain(&error))),
            Err(_) => {
                let middle = range.start + range.len() / 2;
                return [range.start..middle, middle..range.end]
                    .into_iter()
                    .for_each(|half| self.run(rows, half, out, shape));
            }
        };
        let (sources, time) =
            sources.split_at_mut(self.outputs.len() - usize::from(self.tick_ms.is_some()));
        let row = |origin: &u32| &rows[*origin as usize];
        out.records.extend(
            origins
                .iter()
                .map(|origin| shape(&mut Picked { row: row(origin), sources: sources.iter_mut() })),
        );
        if let Some(tick_ms) = self.tick_ms {
            let times = origins
                .iter()
                .map(|origin| Picked { row: row(origin), sources: time.iter_mut() }.key(1));
            out.times.extend(times.map(|time| time.as_int().unwrap_or(0).saturating_mul(tick_ms)));
        }
        out.origins.extend(origins);
    }

    fn evaluate(
        &self,
        rows: &[Row],
        range: std::ops::Range<usize>,
    ) -> Evaluated<(Vec<u32>, Vec<Source>)> {
        let mut frame = Frame {
            arrays: vec![None; self.slots],
            origins: (range.start as u32..range.end as u32).collect(),
        };
        for (slot, at, ty) in &self.inputs {
            frame.arrays[*slot] = Some(arrays::to_array(
                &Vec::from_iter(rows[range.clone()].iter().map(|row| &row[*at])),
                ty,
            ));
        }
        for (op, live) in &self.ops {
            match op {
                Op::Compute(slot, expr) => frame.arrays[*slot] = Some(expr.evaluate(&frame)?),
                Op::Filter(condition) => {
                    let verdicts = condition.evaluate(&frame)?;
                    let verdicts = verdicts.as_boolean();
                    if verdicts.true_count() < verdicts.len() {
                        let kept = verdicts.nulls().map_or(verdicts.values().clone(), |known| {
                            verdicts.values() & known.inner()
                        });
                        frame.origins = kept.set_indices().map(|at| frame.origins[at]).collect();
                        let filter = FilterBuilder::new(verdicts).optimize().build();
                        frame.change(live, |array| filter.filter(array))?;
                    }
                }
                Op::Unnest { of, slots, outer } => {
                    frame.unnest(&of.evaluate(&frame)?, slots.clone(), *outer, live)?
                }
                Op::Window(window, ty) => frame.window(window, ty, &self.zone, live)?,
            }
            if frame.origins.is_empty() {
                break;
            }
        }
        let source = |&(slot, place): &(usize, Option<usize>)| {
            let computed = || {
                Source::Computed(
                    frame.arrays[slot].as_deref().map_or(Vec::new(), arrays::to_values).into_iter(),
                )
            };
            place.map_or_else(computed, Source::InRow)
        };
        let sources = self.outputs.iter().map(source).collect();
        Ok((frame.origins, sources))
    }
}

fn explain(error: &DataFusionError) -> Error {
    Error::input(error.find_root().message())
}
