//! The calc operator, which runs a relation's stateless steps: projections, filters, `UNNEST` and
//! window assignment.
//!
//! It works on a chunk of rows at a time, as Arrow arrays. When a chunk fails, its halves are
//! tried, and so on until each bad row is alone.

mod columns;
mod deferral;
mod expression;
mod input_chunk;
pub(super) mod records;
mod repeated;
mod results;
mod row_seeds;

pub(crate) use input_chunk::Records;

use super::chunk_of_batches::{expect_fields, origin_in_chunk};
use crate::data::types::Type;
use crate::data::{Row, RowBatch, Value, arrays, time};
use crate::functions::kernel::CLOCK_MS;
use crate::plan::liveness::{NeededStep, Needs};
use crate::plan::relation::Relation;
use crate::plan::slots::Slot;
use crate::plan::steps::{Step, Windowing};
use arrow::array::{Array, AsArray, RecordBatch};
use arrow::datatypes::{Field, Fields, Schema};
use columns::{Columns, Evaluated, repeats_rows};
use datafusion_common::DataFusionError;
use expression::{CompiledExpr, Depths};
use input_chunk::InputChunk;
use jiff::tz::TimeZone;
use leister::{BatchInfo, ChunkOutput, Error, Record, Result, Stream};
use leister_formats::Batch;
use records::{AsBatch, Flattened, RecordBuilder, per_row};
use repeated::{can_be_large, flatten};
use results::{OutputSlot, Results};
use row_seeds::RowSeeds;
use std::collections::BTreeSet;
use std::sync::Arc;

/// The most bytes of one column that are copied from input rows into an array. Rows can share a
/// large value, as they do after an `UNNEST`, so the copies may take far more memory than the rows.
const MAX_INPUT_BYTES: usize = 16 << 20;

/// One stateless step of a relation, compiled.
enum Op {
    Compute { slot: usize, expr: CompiledExpr },
    Filter(CompiledExpr),
    Unnest { of: CompiledExpr, slots: std::ops::Range<usize>, outer: bool },
    Window { window: Windowing, time_type: Type },
}

/// An operation, with the slots that are still needed after it.
struct PlannedOp {
    op: Op,
    live: BTreeSet<usize>,
}

/// A slot that is read from the input rows into an array.
struct InputSlot {
    slot: usize,
    /// Its index in an input row.
    column: usize,
    ty: Type,
}

/// The stateless steps of a relation, compiled to compute some of its slots.
pub(super) struct Calc {
    slot_count: usize,
    /// The columns of the input.
    input_fields: Fields,
    /// Those before a row's kind of change, which a dead letter holds.
    quoted_fields: Fields,
    inputs: Vec<InputSlot>,
    ops: Vec<PlannedOp>,
    outputs: Vec<OutputSlot>,
    /// The slot that becomes the event time of the output.
    time: Option<OutputSlot>,
    /// Present if a step calls `RAND` or `UUID`.
    row_seeds: Option<RowSeeds>,
    zone: TimeZone,
}

impl Calc {
    /// Compiles the steps that compute the slots `wanted` from rows that hold `input_slots`. If
    /// `time` is given, that slot becomes the event time of the output.
    pub fn new(
        relation: &Relation,
        input_slots: &[usize],
        wanted: &[usize],
        time: Option<usize>,
        zone: &TimeZone,
    ) -> Result<Self> {
        let column_of = |slot: usize| input_slots.iter().position(|&input| input == slot);
        let output = |slot: usize| OutputSlot {
            slot,
            column: column_of(slot),
            // A watermark's relation has no slot for the change of a table that updates.
            ty: relation.slots.get(slot).map_or(Type::Int8, |slot| slot.ty.clone()),
        };
        let outputs = Vec::from_iter(wanted.iter().copied().map(output));
        let time = time.map(output);
        let computed = outputs.iter().chain(&time).filter(|output| output.column.is_none());
        let computed = computed.map(|output| output.slot);
        let seeded = relation.with_row_seeds();
        let shared = seeded.and_then(|seeded| seeded.with_common_calls_shared(computed.clone()));
        let shared = shared.map_err(|error| Error::usage(error.message()))?;
        let Needs { steps, node_slots } = shared.needs(computed);
        let row_seeds = RowSeeds::for_steps(&steps);
        let compile = |expr, depths: &Depths| {
            CompiledExpr::new(expr, &shared, depths).map_err(|error| Error::usage(error.message()))
        };
        let mut depths = Depths::new(shared.slots.len());
        let ops = steps.into_iter().map(|NeededStep { step, live_after }| {
            let op = match step {
                Step::Compute(slot, expr) => {
                    let compiled = compile(expr, &depths)?;
                    depths.compute(*slot, expr);
                    Op::Compute { slot: *slot, expr: compiled }
                }
                Step::Filter(expr) => Op::Filter(compile(expr, &depths)?),
                Step::Unnest { of, slots, outer } => {
                    let of = compile(of, &depths)?;
                    depths.fill(slots.clone(), true);
                    Op::Unnest { of, slots: slots.clone(), outer: *outer }
                }
                Step::Window(window) => {
                    depths.fill(window.slots(), repeats_rows(window));
                    let time_type = relation.slots[window.time].ty.clone();
                    Op::Window { window: window.clone(), time_type }
                }
                Step::UnlimitedRank { .. } => unreachable!("nothing needs it"),
            };
            Ok(PlannedOp { op, live: live_after })
        });
        let slots = || input_slots.iter().filter_map(|&slot| relation.slots.get(slot));
        let field = |slot: &Slot| Field::new("", slot.ty.clone(), true);
        Ok(Self {
            slot_count: shared.slots.len(),
            input_fields: slots().map(field).collect(),
            quoted_fields: slots().take_while(|slot| !slot.is_change()).map(field).collect(),
            inputs: node_slots
                .into_iter()
                .filter_map(|slot| {
                    let ty = relation.slots[slot].ty.clone();
                    Some(InputSlot { slot, column: column_of(slot)?, ty })
                })
                .collect(),
            ops: ops.collect::<Result<_>>()?,
            outputs,
            time,
            row_seeds,
            zone: zone.clone(),
        })
    }

    /// Adds the calc as a step after `input`, with `builder` to make its records. Errors call the
    /// step `name`.
    pub fn apply<U: Record>(
        self,
        input: &Records,
        name: &str,
        builder: impl RecordBuilder<U>,
    ) -> Stream<U> {
        match input {
            Records::Rows(rows) => rows.map_chunks(name, move |rows, out| {
                builder.clear(out.recycle());
                self.run_all(InputChunk::Rows(rows), out, &builder)
            }),
            Records::Batches(batches) => batches.map_chunks(name, move |batches, out| {
                builder.clear(out.recycle());
                self.run_batches(batches, out, &builder)
            }),
            Records::Columns(batches) => batches.map_chunks(name, move |batches, out| {
                builder.clear(out.recycle());
                let mut first_row = 0;
                for RowBatch(rows) in batches {
                    let origin = (first_row > 0).then_some(move |row| first_row + row);
                    self.run_batch(rows, origin, out, &builder);
                    first_row += rows.num_rows();
                }
            }),
        }
    }

    /// Whether no row becomes several.
    pub fn adds_no_rows(&self) -> bool {
        self.ops.iter().all(|planned| matches!(planned.op, Op::Compute { .. } | Op::Filter(_)))
    }

    /// Like [`Self::apply`], for an output that stays in Arrow arrays. The calc should add no rows,
    /// since each would get its own copy of its source row's values.
    pub fn apply_to_columns(self, input: &Records, name: &str) -> Stream<RowBatch> {
        let fields = self.outputs.iter().map(|output| Field::new("", output.ty.clone(), true));
        let schema = Arc::new(Schema::new(Fields::from_iter(fields)));
        self.apply(input, name, AsBatch(schema))
    }

    /// Like [`Self::apply`], for records that are rows. If they only append to the `width` columns
    /// of the input, the input rows are reused.
    pub fn apply_to_rows(mut self, input: &Records, name: &str, width: usize) -> Stream<Row> {
        let kept = self
            .outputs
            .iter()
            .enumerate()
            .take_while(|(at, output)| output.column == Some(*at))
            .count();
        let rows = match input {
            Records::Rows(rows) if kept == width && self.adds_no_rows() => rows,
            _ => return self.apply(input, name, per_row(|values| values.row())),
        };
        self.outputs.drain(..kept);
        let added = self.outputs.len();
        rows.map_chunks_mut(name, move |rows, out| {
            Value::clear_rows(out.recycle());
            let mut values = out.scratch();
            self.run_all(InputChunk::Rows(rows), &mut values, &Flattened);
            if values.origins.len() < rows.len() {
                let mut kept = values.origins.iter().copied().peekable();
                let mut indexes = 0..;
                rows.retain(|_| kept.next_if_eq(&indexes.next().unwrap_or(0)).is_some());
            }
            if added == 1 && rows.iter().all(|row| row.len() == width) {
                rows.iter_mut().zip(values.records).for_each(|(row, value)| row.push(value));
            } else {
                let mut more = values.records.drain(..);
                rows.iter_mut().for_each(|row| {
                    row.truncate(width);
                    more.by_ref().take(added).for_each(|value| row.push(value));
                });
            }
            std::mem::swap(rows, &mut out.records);
            out.origins = values.origins;
            out.times = values.times;
            out.rejected = values.rejected;
        })
    }

    /// The indexes of the rows that pass the calc's filters.
    pub fn passing(&self, rows: &[Row], batch: BatchInfo) -> Result<Vec<u32>> {
        self.begin_chunk(InputChunk::Rows(rows), batch, None);
        self.evaluate(InputChunk::Rows(rows), 0..rows.len())
            .map(|results| results.chunk.origins)
            .map_err(|error| input_error(&error))
    }

    /// Whether the calc's filters, which read no clock, drop `row` without an error.
    pub fn drops(&self, row: Row) -> bool {
        let results = self.evaluate(InputChunk::Rows(std::slice::from_ref(&row)), 0..1);
        results.is_ok_and(|results| results.chunk.origins.is_empty())
    }

    /// Runs the calc on a connector's batches, and traces each row of its output to its record.
    fn run_batches<U>(
        &self,
        batches: &[Batch],
        out: &mut ChunkOutput<U>,
        builder: &impl RecordBuilder<U>,
    ) {
        for (index, batch) in batches.iter().enumerate() {
            let origin = |row| origin_in_chunk(batches, index, row);
            if let Err(error) = expect_fields(batch, &self.input_fields) {
                return out.reject(origin(0), error);
            }
            let is_traced = batches.len() > 1 || !batch.origins.is_empty();
            self.run_batch(&batch.rows, is_traced.then_some(origin), out, builder);
        }
    }

    /// Runs the calc on one batch of a chunk. `origin` gives the origin of each of its rows, unless
    /// that is the row's index.
    fn run_batch<U>(
        &self,
        rows: &RecordBatch,
        origin: Option<impl Fn(usize) -> usize>,
        out: &mut ChunkOutput<U>,
        builder: &impl RecordBuilder<U>,
    ) {
        let first_origin = out.origins.len();
        let first_rejected = out.rejected.len();
        self.run_all(InputChunk::Batch(rows), out, builder);
        if let Some(origin) = origin {
            out.origins[first_origin..]
                .iter_mut()
                .for_each(|row| *row = origin(*row as usize) as u32);
            out.rejected[first_rejected..].iter_mut().for_each(|(row, _)| *row = origin(*row));
        }
    }

    /// Sets what the functions of the clock, and those that draw random values, see of a chunk.
    fn begin_chunk(&self, rows: InputChunk, batch: BatchInfo, split: Option<u64>) {
        set_clock(batch);
        if let Some(seeds) = &self.row_seeds {
            seeds.assign(rows, batch, split);
        }
    }

    fn run_all<U>(
        &self,
        rows: InputChunk,
        out: &mut ChunkOutput<U>,
        builder: &impl RecordBuilder<U>,
    ) {
        self.begin_chunk(rows, out.batch(), out.is_being_read().then_some(out.split()));
        self.run(rows, 0..rows.len(), out, builder);
    }

    /// Runs the calc on a range of `rows`. If they are too large, or that fails, runs it on each
    /// half of the range.
    fn run<U>(
        &self,
        rows: InputChunk,
        range: std::ops::Range<usize>,
        out: &mut ChunkOutput<U>,
        builder: &impl RecordBuilder<U>,
    ) {
        if range.is_empty() || !(out.keeps_dead_letters() || out.rejected.is_empty()) {
            return;
        }
        let is_too_large = |input: &InputSlot| {
            can_be_large(&input.ty)
                && rows.copies_over(MAX_INPUT_BYTES, input.column, range.clone())
        };
        let fits = range.len() == 1 || !self.inputs.iter().any(is_too_large);
        let emit = || self.emit(self.evaluate(rows, range.clone())?, out, builder);
        match fits.then(emit) {
            Some(Ok(())) => {}
            Some(Err(error)) if range.len() == 1 => out.reject(
                range.start,
                rows.quote(input_error(&error), range.start, &self.quoted_fields),
            ),
            Some(Err(_)) | None => {
                let middle = range.start + range.len() / 2;
                self.run(rows, range.start..middle, out, builder);
                self.run(rows, middle..range.end, out, builder);
            }
        }
    }

    /// Appends `results` to `out`. If it fails, it has appended nothing.
    fn emit<U>(
        &self,
        results: Results,
        out: &mut ChunkOutput<U>,
        builder: &impl RecordBuilder<U>,
    ) -> Evaluated<()> {
        if results.origins().is_empty() {
            return Ok(());
        }
        let times = self.time.as_ref().map(|time| results.array_of(time)).transpose()?;
        builder.fill(&results, &mut out.records)?;
        if let Some(times) = times {
            append_times_ms(&times, &mut out.times);
        }
        if out.origins.is_empty() {
            out.origins = results.chunk.origins;
        } else {
            out.origins.extend(results.chunk.origins);
        }
        Ok(())
    }

    /// Computes the output of a range of `rows`.
    fn evaluate<'a>(
        &'a self,
        rows: InputChunk<'a>,
        range: std::ops::Range<usize>,
    ) -> Evaluated<Results<'a>> {
        let input = || {
            let mut arrays = vec![None; self.slot_count];
            for InputSlot { slot, column, ty } in &self.inputs {
                arrays[*slot] = Some(rows.array(*column, range.clone(), ty));
            }
            let origins = (range.start as u32..range.end as u32).collect();
            Columns { arrays, can_split: range.len() > 1, origins }
        };
        let mut chunk = input();
        let mut kept = None;
        for (at, PlannedOp { op, live }) in self.ops.iter().enumerate() {
            let later = &self.ops[at + 1..];
            if let (Op::Filter(condition), []) = (op, later) {
                kept = chunk.filter_lazily(flatten(&condition.evaluate(&chunk)?)?.as_boolean());
            } else if let Err(error) = self.apply_op(op, &mut chunk, live) {
                if !deferral::may_drop_rows(later) {
                    return Err(error);
                }
                chunk = self.run_deferring(input())?;
                break;
            }
            if chunk.origins.is_empty() {
                break;
            }
        }
        Ok(Results { input: rows, range, chunk, kept, outputs: &self.outputs })
    }

    /// Applies one operation to `chunk`. Only the `live` slots are needed afterwards.
    fn apply_op(&self, op: &Op, chunk: &mut Columns, live: &BTreeSet<usize>) -> Evaluated<()> {
        match op {
            Op::Compute { slot, expr } => chunk.arrays[*slot] = Some(expr.evaluate(chunk)?),
            Op::Filter(condition) => {
                chunk.filter(flatten(&condition.evaluate(chunk)?)?.as_boolean(), live)?
            }
            Op::Unnest { of, slots, outer } => {
                chunk.unnest(&of.evaluate(chunk)?, slots.clone(), *outer, live)?
            }
            Op::Window { window, time_type } => {
                chunk.window(window, time_type, &self.zone, live)?
            }
        }
        Ok(())
    }
}

/// Appends the timestamps in `times` as epoch milliseconds, with 0 for a null.
pub(super) fn append_times_ms(times: &dyn Array, out: &mut Vec<i64>) {
    let mut ticks = arrays::integers(times).unwrap_or_else(|| vec![0; times.len()]);
    if let Some(nulls) = times.nulls() {
        (!nulls.inner()).set_indices().for_each(|row| ticks[row] = 0);
    }
    match time::tick_ns(times.data_type()) / 1_000_000 {
        1 => out.append(&mut ticks),
        tick_ms => out.extend(ticks.into_iter().map(|ticks| ticks.saturating_mul(tick_ms))),
    }
}

/// Makes the SQL functions that read the clock return the batch's processing time.
fn set_clock(batch: BatchInfo) {
    CLOCK_MS.set(jiff::Timestamp::try_from(batch.time()).map_or(0, |now| now.as_millisecond()));
}

fn input_error(error: &DataFusionError) -> Error {
    Error::input(error.find_root().message())
}
