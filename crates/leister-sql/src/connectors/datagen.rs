//! Generated rows. Each depends only on its number and its batch's clock, so a replay is the same.

use super::Schema;
use super::options::Options;
use crate::data::types::{self, Type};
use crate::data::{Row, Value, decimal, json, text, time};
use crate::mistake::{self, Mistake, refuse};
use fastrand::Rng;
use jiff::tz::TimeZone;
use leister::spout::{Plan, Replay, Spout};
use leister::{BatchInfo, Emitter, Result};
use std::ops::Range;
use std::sync::OnceLock;
use std::time::Instant;

const PARTITION: &str = "rows";
const SPLIT_ROWS: usize = 4096;
const MAX_LENGTH: usize = 1 << 16;

#[derive(Clone)]
pub(crate) struct Generator {
    /// How many in all.
    pub rows: Option<u64>,
    rows_per_second: u64,
    fields: Vec<Field>,
    zone: TimeZone,
}

#[derive(Clone)]
struct Field {
    ty: Type,
    /// The first number, if it counts.
    start: Option<i64>,
    range: (Option<Value>, Option<Value>),
    length: Option<usize>,
    max_past_ms: i64,
    null_rate: f64,
}

impl Generator {
    pub(super) fn single() -> Self {
        Self { rows: Some(1), rows_per_second: u64::MAX, fields: Vec::new(), zone: TimeZone::UTC }
    }

    pub(super) fn new(
        schema: &Schema,
        options: &mut Options,
        zone: &TimeZone,
    ) -> mistake::Result<Self> {
        let (mut rows, mut fields) = (options.number::<u64>("number-of-rows")?, Vec::new());
        let rows_per_second =
            options.number::<std::num::NonZero<u64>>("rows-per-second")?.map_or(10_000, u64::from);
        for column in schema.physical() {
            let (ty, key) = (&column.ty, |option: &str| format!("fields.{}.{option}", column.name));
            let number = |ty: &Type, text: &str| {
                text::number(text, ty)
                    .ok_or_else(|| Mistake::new(text::malformed(text, ty, "").why))
            };
            let mut field = Field {
                ty: ty.clone(),
                start: None,
                range: (None, None),
                length: None,
                max_past_ms: 0,
                null_rate: 0.0,
            };
            if options.choice(&key("kind"), &["random", "sequence"])? == Some("sequence") {
                if !ty.is_numeric() && *ty != Type::Utf8 {
                    refuse!(
                        "only a number or a string can be a sequence, and {} is neither",
                        column.name
                    );
                }
                let whole = |text: &str| {
                    number(ty, text)
                        .or_else(|it| if *ty == Type::Utf8 { Ok(Value::Null) } else { Err(it) })
                        .and(number(&Type::Int64, text))
                };
                let [start, end] = [
                    options.need(&key("start"), "1", whole)?,
                    options.need(&key("end"), "1000", whole)?,
                ]
                .map(|it| it.as_wide().unwrap_or(0));
                rows = rows
                    .into_iter()
                    .chain([(end - start + 1).clamp(0, u64::MAX.into()) as u64])
                    .min();
                field.start = Some(start as i64);
            } else if ty.is_numeric() {
                field.range = (
                    options.get(&key("min"), |it| number(ty, it))?,
                    options.get(&key("max"), |it| number(ty, it))?,
                );
                if let (Some(min), Some(max)) = &field.range
                    && decimal::to_float(min, ty) > decimal::to_float(max, ty)
                {
                    refuse!("the min of {} is above its max", column.name);
                }
            } else if matches!(ty, Type::Timestamp(..)) {
                let past = options.get(&key("max-past"), |it| {
                    it.parse()
                        .map(std::time::Duration::from_millis)
                        .or_else(|_| humantime::parse_duration(it))
                        .map_err(Mistake::new)
                })?;
                field.max_past_ms = past.map_or(0, |it| it.as_millis().min(1 << 45) as i64);
            } else {
                field.length = options.number(&key("length"))?;
                if field.length > Some(MAX_LENGTH) {
                    refuse!("a generated length is {MAX_LENGTH} at most");
                }
            }
            field.null_rate = if column.not_null {
                0.0
            } else {
                options.number(&key("null-rate"))?.unwrap_or(0.0)
            };
            fields.push(field);
        }
        Ok(Self { rows, rows_per_second, fields, zone: zone.clone() })
    }

    pub(super) fn spout(&self, wanted: &[usize]) -> impl Spout<Record = Row> + use<> {
        Generated { generator: self.clone(), wanted: wanted.to_vec(), started: OnceLock::new() }
    }
}

impl Field {
    fn random(&self, ty: &Type, rng: &mut Rng, now_ms: i64, zone: &TimeZone) -> Value {
        let (parts, (min, max)) = (types::parts(ty), &self.range);
        let length = |default| self.length.filter(|_| *ty == self.ty).unwrap_or(default);
        let mut part = |at: usize| self.random(parts[at], rng, now_ms, zone);
        match ty {
            Type::List(_) => Value::List((0..length(3)).map(|_| part(0)).collect()),
            Type::Struct(_) => Value::List((0..parts.len()).map(part).collect()),
            Type::Map(..) => json::map_of((0..length(3)).map(|_| (part(0), part(1))).collect()),
            Type::Boolean => Value::Bool(rng.bool()),
            Type::Utf8 => Value::text(&String::from_iter((0..length(100)).map(|_| rng.digit(16)))),
            Type::Binary => Value::Bytes((0..length(100)).map(|_| rng.u8(..)).collect()),
            _ if ty.is_floating() => {
                let [min, max] = [(min, 0.0), (max, f32::MAX.into())]
                    .map(|(it, or)| it.as_ref().and_then(Value::as_float).unwrap_or(or));
                let (share, is_single) = (rng.f64(), *ty == Type::Float32);
                let number = min * (1.0 - share) + max * share;
                Value::float(if is_single { (number as f32).into() } else { number })
            }
            _ if let Some((precision, _)) = types::exact(ty) => {
                let most = ty
                    .primitive_width()
                    .filter(|_| ty.is_integer())
                    .map_or(10i128.pow(precision as u32), |bytes| 1 << (8 * bytes - 1))
                    - 1;
                let [min, max] = [(min, -most), (max, most)]
                    .map(|(it, or)| it.as_ref().and_then(Value::as_wide).unwrap_or(or));
                Value::wide(rng.i128(min.min(max)..=max))
            }
            _ => {
                let (instant, zone) = (
                    types::timestamp(types::unit(3), true),
                    if time::is_instant(ty) { &TimeZone::UTC } else { zone },
                );
                let local = time::to_local(now_ms - rng.i64(0..=self.max_past_ms), &instant, zone);
                local
                    .and_then(|local| time::from_local(local, ty, zone))
                    .map_or(Value::Null, Value::Int)
            }
        }
    }
}

struct Generated {
    generator: Generator,
    wanted: Vec<usize>,
    /// When this run began, and at which row.
    started: OnceLock<(Instant, u64)>,
}

impl Spout for Generated {
    type Record = Row;
    type Position = u64;
    type Split = Range<u64>;

    fn replay(&self) -> Replay {
        Replay::Transactional
    }

    fn plan(&self, plan: &mut Plan<u64, Range<u64>>) -> Result<()> {
        let (from, all) = (
            plan.position(PARTITION).copied().unwrap_or(0),
            self.generator.rows.unwrap_or(u64::MAX),
        );
        let (started, first) = self.started.get_or_init(|| (Instant::now(), from));
        let paced =
            (started.elapsed().as_secs_f64() * self.generator.rows_per_second as f64).ceil() as u64;
        let due = first.saturating_add(paced.max(1)).min(all);
        let to = due.min(from.saturating_add(plan.max_records()));
        if from < to {
            (from..to).step_by(SPLIT_ROWS).for_each(|start| {
                plan.add_split(PARTITION, start..to.min(start + SPLIT_ROWS as u64))
            });
            plan.set_position(PARTITION, to);
            plan.add_backlog(PARTITION, due - to);
        }
        if to.max(from) < all {
            plan.expect_more();
        } else if plan.context().is_final() {
            plan.end_partition(PARTITION);
        }
        Ok(())
    }

    fn read(&self, split: &Range<u64>, out: &mut Emitter<Row>, batch: &BatchInfo) -> Result<()> {
        let now_ms = jiff::Timestamp::try_from(batch.time()).map_or(0, |now| now.as_millisecond());
        let value = |number: u64, at: usize| {
            let (field, mut rng) = (
                &self.generator.fields[at],
                Rng::with_seed(xxhash_rust::xxh3::xxh3_64_with_seed(
                    &number.to_le_bytes(),
                    at as u64,
                )),
            );
            match field.start.map(|start| start.wrapping_add_unsigned(number)) {
                _ if rng.f64() < field.null_rate => Value::Null,
                Some(next) if field.ty.is_integer() => Value::Int(next),
                Some(next) if field.ty == Type::Utf8 => Value::text(&next.to_string()),
                Some(next) => text::number(&next.to_string(), &field.ty).unwrap_or_default(),
                None => field.random(&field.ty, &mut rng, now_ms, &self.generator.zone),
            }
        };
        out.emit_all(
            split.clone().map(|number| self.wanted.iter().map(|&at| value(number, at)).collect()),
        );
        Ok(())
    }
}
