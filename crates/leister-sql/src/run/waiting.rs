//! Rows that wait for the watermark, gathered by their key and time.

use crate::data::Value;
use leister::internal::{self, Machinery};
use leister::keyed::{Context, Process, SideOutput, TimeDomain, ValueState};
use leister::{Data, Record, Result, Stream};

/// Adds a record to what waits for its time, unless it is late.
pub(super) fn wait<T: Data, U, W: Data + Default>(
    waiting: ValueState<W>,
    late: SideOutput<T>,
    record: T,
    context: &mut Context<Value, U>,
    add: impl FnOnce(&mut W, T),
) -> Result<()> {
    let (time, watermark) = context.times()?;
    if time <= watermark {
        return context.late(late, record);
    }
    context.set_namespace(&time)?;
    context.open_until(time);
    let is_new = waiting.update(context, |gathered| {
        let is_new = gathered.is_none();
        add(gathered.get_or_insert_default(), record);
        is_new
    })?;
    if is_new { context.remind(TimeDomain::Event, time) } else { Ok(()) }
}

/// Has `callback` called with what has waited and its time, in the key's default namespace.
pub(super) fn on_time<T: Data, U: Record, W: Data>(
    step: &mut Process<Value, T, U>,
    waiting: ValueState<W>,
    callback: impl Fn(W, i64, &mut Context<Value, U>) -> Result<()> + Send + Sync + 'static,
) {
    step.on_timer(move |timer, context| {
        let Some(gathered) = waiting.take(context)? else { return Ok(()) };
        context.set_namespace(&())?;
        callback(gathered, timer.time_ms, context).map_err(internal::firm)
    });
}

/// Completes a step in which every record waits.
pub(super) fn gather<T: Data, U: Record, W: Data + Default>(
    mut step: Process<Value, T, U>,
    waiting: ValueState<W>,
    add: impl Fn(&mut W, T) + Send + Sync + 'static,
) -> Stream<U> {
    let late = step.side_output();
    Stream::clone(
        &step.on_record(move |record, context| wait(waiting, late, record, context, &add)),
    )
}
