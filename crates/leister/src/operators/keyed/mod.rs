//! The keyed step: callbacks for records and timers, with states scoped by key. Aggregates, windows
//! and joins are all made of it.
//!
//! In each batch it reads the rows that the records will need, takes the records, moves its
//! watermark on, fires timers, sweeps expired rows, and seals.

mod context;
mod handles;
mod outbox;
mod pass;
pub(crate) mod states;

pub(crate) use context::no_event_time;
pub use context::{Context, Timer};
pub(crate) use handles::Handle;
pub use handles::{
    BroadcastState, Elements, Entries, ListState, MapState, ReducingState, SideOutput, ValueState,
};
pub(crate) use outbox::{AnyOutbox, Outbox};

use crate::changelog::shape::TimeDomain;
use crate::changelog::times::{Agenda, NO_TIME};
use crate::codec::{Data, Key, Record};
use crate::error::{Error, Result};
use crate::runtime::Shared;
use crate::runtime::operator::{Chunk, Flow, Operator, Setup, records};
use crate::runtime::stamp::{self, Stamp};
use crate::state::{Moment, Quota};
use context::Holdings;
use pass::Pass;
use states::{AnyBroadcast, AnyState};
use std::sync::Arc;

/// Rows are prefetched for this many records or timers at a time.
const BLOCK: usize = 64;
/// How late the sweep of expired rows may be, so that an idle job commits little.
const SWEEP_INTERVAL_MS: i64 = 1000;

pub(crate) type OnRecord<K, T, U> = Box<dyn Fn(T, &mut Context<K, U>) -> Result<()> + Send + Sync>;
pub(crate) type OnTimer<K, U> = Box<dyn Fn(Timer, &mut Context<K, U>) -> Result<()> + Send + Sync>;
pub(crate) type Make<T> = Box<dyn Fn(&Setup) -> Result<Box<T>> + Send + Sync>;
/// Appends what follows the key in the row that a record at some time will use.
pub(crate) type Hint<T> = Box<dyn Fn(&T, i64, &mut Vec<u8>) -> Result<()> + Send + Sync>;

/// All that a keyed step is, apart from its callback for records.
pub(crate) struct Design<K, T, U> {
    pub id: u32,
    pub name: String,
    pub states: Vec<Make<dyn AnyState>>,
    pub has_ttl: bool,
    /// Whether its callbacks may look at the watermark.
    pub reads_time: bool,
    pub broadcasts: Vec<Make<dyn AnyBroadcast>>,
    pub sides: Vec<fn(usize) -> Box<dyn AnyOutbox>>,
    pub on_timer: Option<OnTimer<K, U>>,
    /// The names of its schedules, by domain, and the index of the state that holds its timers.
    pub schedules: [Option<String>; 2],
    pub timers: Option<usize>,
    /// The value states, whose rows a timer is likely to use.
    pub values: Vec<usize>,
    pub hints: Vec<(usize, Hint<T>)>,
    /// The senders of records. Those of broadcast states follow them.
    pub senders: usize,
    /// The sender whose records of a batch come before all others.
    pub first_sender: Option<usize>,
}

pub(crate) fn changes_outlet(state: usize) -> usize {
    2 * state + 1
}

pub(crate) fn side_outlet(side: usize) -> usize {
    2 * side + 2
}

/// Records of one sender, with their stamps.
type Arrival<K, T> = (usize, Vec<(K, T)>, Vec<Stamp>);

pub(crate) struct Keyed<K, T, U> {
    design: Arc<Design<K, T, U>>,
    on_record: Arc<OnRecord<K, T, U>>,
    shared: Arc<Shared>,
    /// Its index among the timed steps.
    timed: Option<usize>,
    watermark: i64,
    held: Holdings,
    arrived: Vec<Arrival<K, T>>,
}

impl<K: Key, T: Data, U: Record> Keyed<K, T, U> {
    pub fn new(
        design: &Arc<Design<K, T, U>>,
        on_record: &Arc<OnRecord<K, T, U>>,
        setup: &Setup,
    ) -> Result<Self> {
        let agenda = setup.shared.storage.changelog().ledger().agendas.get(&design.name).copied();
        let Agenda { watermark, horizon, encore, .. } = agenda.unwrap_or_default();
        let schedule = |domain: TimeDomain| {
            let name = design.schedules[domain as usize].as_ref();
            name.map(|name| states::schedule(name, setup)).transpose()
        };
        let held = Holdings {
            step: design.id,
            states: design.states.iter().map(|make| make(setup)).collect::<Result<_>>()?,
            broadcasts: design.broadcasts.iter().map(|make| make(setup)).collect::<Result<_>>()?,
            sides: design.sides.iter().zip(0..).map(|(make, at)| make(side_outlet(at))).collect(),
            schedules: [schedule(TimeDomain::Event)?, schedule(TimeDomain::Processing)?],
            timers: design.timers,
            horizon,
            encore,
        };
        Ok(Self {
            design: design.clone(),
            on_record: on_record.clone(),
            shared: setup.shared.clone(),
            timed: setup.timed_step(&design.name),
            watermark,
            held,
            arrived: Vec::new(),
        })
    }
}

fn moment(flow: &Flow, watermark: i64) -> Moment {
    let clock_ms = flow.work.batch.clock_ms as i64;
    Moment { view: flow.work.view.clone(), clock_ms, event_ms: watermark }
}

impl<K: Key, T: Data, U: Record> Operator for Keyed<K, T, U> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let (sender, Holdings { broadcasts, states, .. }) = (flow.work.sender, &mut self.held);
        if let Some(broadcast) = sender.checked_sub(self.design.senders) {
            return broadcasts[broadcast].apply(chunk, states, &moment(flow, self.watermark));
        }
        let records = std::mem::take(records::<(K, T)>(chunk));
        let stamps = stamp::filled(flow.stamps, records.len());
        self.arrived.push((sender, records, stamps));
        Ok(())
    }

    fn finish(&mut self, flow: &mut Flow) -> Result<()> {
        let plan =
            flow.work.plan.clone().ok_or_else(|| Error::usage("a query cannot keep state"))?;
        let (steps, design) = (&self.shared.dataflow.parts.timed_steps, &*self.design);
        // The clock does not stay where the end of the input has put it.
        if self.timed.is_some_and(|step| steps[step].by_clock) {
            self.watermark = NO_TIME;
        }
        let at = moment(flow, self.watermark);
        let crowded = self.timed.map(|step| plan.time.crowded[step]);
        let quota = Quota::new(plan.time.quota, crowded.unwrap_or_default());
        let mut pass = Pass::new(design, std::mem::take(&mut self.held), at, quota, flow);
        self.arrived.sort_by_key(|(sender, ..)| Some(*sender) != design.first_sender);
        pass.load_rows(&self.arrived)?;
        for (_, records, stamps) in self.arrived.drain(..) {
            pass.take_records(&self.on_record, records, &stamps)?;
            self.shared.make_way_for_queries();
        }
        if let Some(step) = self.timed {
            self.watermark = self.watermark.max(plan.time.watermark(steps, step));
            pass.fire_timers(
                self.watermark,
                plan.time.reached(steps, step),
                plan.time.horizons[step],
            )?;
        }
        self.held = pass.end()?;

        if let Some(step) = self.timed {
            let agenda = self.sweep(moment(flow, self.watermark), plan.time.quota)?;
            agenda.first_timer.inspect(|&time| plan.time.note_first_timer(step, time));
            flow.work.vote.agendas.insert(step, agenda);
        }
        for schedule in self.held.schedules.iter_mut().flatten() {
            let delta = schedule.seal(flow.work.batch.txid, &flow.work.view)?;
            delta.into_iter().for_each(|delta| flow.work.vote.add(delta));
        }
        let mut states = self.held.states.iter_mut().enumerate();
        states.try_for_each(|(index, state)| state.seal(changes_outlet(index), flow))
    }
}

impl<K, T, U> Keyed<K, T, U> {
    /// Removes expired rows, and says what the step now waits for.
    fn sweep(&mut self, mut at: Moment, quota: u32) -> Result<Agenda> {
        let [due, wake_ms] = self.held.schedules.each_ref().map(|it| it.as_ref()?.earliest());
        let (watermark, Holdings { horizon, encore, .. }) = (self.watermark, &self.held);
        let mut agenda = Agenda {
            watermark,
            horizon: *horizon,
            encore: *encore,
            first_timer: due,
            due,
            wake_ms,
            ..Agenda::default()
        };
        for (schedule, until) in self.held.schedules.iter().zip([watermark, at.clock_ms]) {
            schedule.iter().for_each(|it| it.note_due_groups(until, &mut agenda.crowded));
        }
        // A timer that must wait for the next batch still finds the rows of its own time.
        at.event_ms = watermark.min(due.map_or(i64::MAX, |due| due.saturating_sub(1)));
        for state in &mut self.held.states {
            let mut next = Agenda::default();
            match state.sweep(&at, quota)? {
                Some((TimeDomain::Event, time)) => next.due = Some(time),
                Some((_, time)) if time <= at.clock_ms => next.wake_ms = Some(time),
                Some((_, time)) => next.wake_ms = Some(time.max(at.clock_ms + SWEEP_INTERVAL_MS)),
                None => {}
            }
            agenda.absorb(next);
        }
        agenda.behind = agenda.due.is_some_and(|due| due <= watermark)
            || agenda.wake_ms.is_some_and(|wake_ms| wake_ms <= at.clock_ms);
        Ok(agenda)
    }
}
