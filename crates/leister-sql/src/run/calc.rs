//! A relation's stateless steps, run on a chunk of rows at a time as Arrow arrays.
//!
//! When a chunk fails, its halves are tried, until the bad rows stand alone.

use super::frame::{Evaluated, Frame};
use super::shape::{Each, Flat, Picked, Results, Shape, Source};
use crate::data::types::Type;
use crate::data::{Row, Value, arrays, time};
use crate::functions::kernel::CLOCK_MS;
use crate::plan::relation::{Relation, Step, Windowing, slots_in};
use arrow::array::{ArrayRef, AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion_common::{DFSchema, DataFusionError};
use datafusion_expr::Expr;
use datafusion_expr::execution_props::ExecutionProps;
use datafusion_physical_expr::{PhysicalExpr, create_physical_expr};
use jiff::tz::TimeZone;
use leister::internal::{self, Mapped};
use leister::{BatchInfo, Error, Record, Result, Stream};
use std::collections::BTreeSet;
use std::sync::Arc;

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
                Step::Rank(..) => unreachable!("nothing needs it"),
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

    /// Errors call the step `name`.
    pub fn apply<U: Record>(
        self,
        rows: &Stream<Row>,
        name: &str,
        shape: impl Shape<U>,
    ) -> Stream<U> {
        internal::map_chunks(rows, name, false, move |rows, out| {
            shape.clear(&mut out.records);
            self.run_all(rows, out, &shape)
        })
    }

    /// As `apply`, for results that are rows. Where those only add to the input, that is reused.
    pub fn apply_to_rows(mut self, rows: &Stream<Row>, name: &str, width: usize) -> Stream<Row> {
        let kept = self
            .outputs
            .iter()
            .enumerate()
            .take_while(|(at, (_, place))| *place == Some(*at))
            .count();
        if kept != width
            || !self.ops.iter().all(|(op, _)| matches!(op, Op::Compute(..) | Op::Filter(_)))
        {
            return self.apply(rows, name, Each(|values: &mut Picked| values.row()));
        }
        self.outputs.drain(..kept);
        let added = self.outputs.len() - usize::from(self.tick_ms.is_some());
        internal::map_chunks(rows, name, true, move |rows, out| {
            Value::clear_rows(&mut out.records);
            let mut values = out.beside();
            self.run_all(rows, &mut values, &Flat);
            if values.origins.len() < rows.len() {
                let (mut kept, mut indexes) = (values.origins.iter().copied().peekable(), 0..);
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
            (out.origins, out.times, out.bad) = (values.origins, values.times, values.bad);
        })
    }

    /// The indexes of the rows that its filters keep.
    pub fn passing(&self, rows: &[Row], batch: BatchInfo) -> Result<Vec<u32>> {
        set_clock(batch);
        self.evaluate(rows, 0..rows.len()).map(|(origins, _)| origins).map_err(|it| explain(&it))
    }

    fn run_all<U>(&self, rows: &[Row], out: &mut Mapped<U>, shape: &impl Shape<U>) {
        set_clock(out.batch);
        self.run(rows, 0..rows.len(), out, shape);
    }

    fn run<U>(
        &self,
        rows: &[Row],
        range: std::ops::Range<usize>,
        out: &mut Mapped<U>,
        shape: &impl Shape<U>,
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
        shape.fill(&mut Results { rows, origins: &origins, sources }, &mut out.records);
        if let Some(tick_ms) = self.tick_ms {
            let ms =
                move |time: &mut Picked| time.key(1).as_int().unwrap_or(0).saturating_mul(tick_ms);
            Each(ms).fill(&mut Results { rows, origins: &origins, sources: time }, &mut out.times);
        }
        match out.origins.is_empty() {
            true => out.origins = origins,
            false => out.origins.extend(origins),
        }
    }

    fn evaluate(
        &self,
        rows: &[Row],
        range: std::ops::Range<usize>,
    ) -> Evaluated<(Vec<u32>, Vec<Source>)> {
        let mut frame = Frame {
            arrays: vec![None; self.slots],
            has_halves: range.len() > 1,
            origins: (range.start as u32..range.end as u32).collect(),
        };
        for (slot, at, ty) in &self.inputs {
            frame.arrays[*slot] = Some(arrays::to_array(
                &Vec::from_iter(rows[range.clone()].iter().map(|row| &row[*at])),
                ty,
            ));
        }
        let mut kept = None;
        for (at, (op, live)) in self.ops.iter().enumerate() {
            match op {
                Op::Filter(condition) if at + 1 == self.ops.len() => {
                    kept = frame.mark(condition.evaluate(&frame)?.as_boolean())
                }
                Op::Compute(slot, expr) => frame.arrays[*slot] = Some(expr.evaluate(&frame)?),
                Op::Filter(condition) => {
                    frame.filter(condition.evaluate(&frame)?.as_boolean(), live)?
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
        let source = |&(slot, place): &(usize, Option<usize>)| match place {
            Some(place) => Ok(Source::InRow(place)),
            None => frame.values(slot, kept.as_ref()).map(|it| Source::Computed(it.into_iter())),
        };
        let sources = self.outputs.iter().map(source).collect::<Evaluated<_>>()?;
        Ok((frame.origins, sources))
    }
}

fn set_clock(batch: BatchInfo) {
    CLOCK_MS.set(jiff::Timestamp::try_from(batch.time()).map_or(0, |now| now.as_millisecond()));
}

fn explain(error: &DataFusionError) -> Error {
    Error::input(error.find_root().message())
}
