//! Building a keyed step: its inputs and its callbacks.

use super::changes::Processed;
use super::repartition::{Next, Sending};
use super::{Either, GroupedStream, StateSpec, Stream};
use crate::changelog::shape::{RowKind, TimeDomain};
use crate::clock::duration_ms;
use crate::codec::{Data, Key, Record, key};
use crate::error::Result;
use crate::operators::gather::Gather;
use crate::operators::keyed::{Context, Design, Keyed, OnRecord, Timer};
use crate::operators::send::by_key;
use crate::plan::{Graph, Kind};
use crate::runtime::dataflow::Width;
use crate::runtime::operator::{Operator, Setup};
use crate::runtime::watermarks::TimedStep;
use std::any::Any;
use std::cell::RefMut;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

/// The namespace of the timer behind `every`.
const PERIODIC: &str = "leister.every";

type Periodic<K, U> = Box<dyn Fn(&mut Context<K, U>) -> Result<()> + Send + Sync>;

/// A keyed step that is being built. It takes records `T` with keys `K`, and emits `U`. Declare its
/// states, and end with [`on_record`](Self::on_record).
#[must_use = "a keyed step does nothing until it is given on_record"]
pub struct Process<K, T, U> {
    pub(super) design: Design<K, T, U>,
    /// Its name in errors.
    pub(super) label: String,
    pub(super) input: Stream<(K, T)>,
    pub(super) sending: Vec<Sending>,
    /// Where its event time comes from.
    pub(super) time: TimedStep,
    /// The settings that give all its rows their meaning.
    pub(super) meaning: String,
    /// Each state's name and codec.
    pub(super) declared: Vec<(String, Box<dyn Any>)>,
    /// Whether its timers have rows, or are only reminders.
    pub(super) exact_timers: bool,
    /// Whether a callback can fail after it has changed a row, which must then have been copied.
    pub(super) undoable: bool,
    /// A step between the exchange and this one, which makes its records of those that are sent.
    before: Option<fn() -> Box<dyn Operator>>,
    periodic: Option<(i64, Periodic<K, U>)>,
}

impl<K: Key, T: Data> GroupedStream<K, T> {
    /// Starts a keyed step named `name`, with callbacks for records and timers and any number of
    /// states. Records of one source partition reach it in order.
    pub fn process<U: Record>(&self, name: &str) -> Process<K, T, U> {
        Process::named(name, &[self.with_keys(&step_label(name))])
    }

    /// As [`process`](Self::process), with a second input that shares the keys and the states.
    pub fn process_with<B: Data, U: Record>(
        &self,
        name: &str,
        right: &GroupedStream<K, B>,
    ) -> Process<K, Either<T, B>, U> {
        let label = step_label(name);
        Process::of_two(name, &self.with_keys(&label), &right.with_keys(&label))
    }

    /// Starts a step of `count` tasks, as in Samza. The records of one key all go to one task, and
    /// the step's key is the task's number, so a [map state](Process::map_state) is a task's own
    /// key-value store.
    ///
    /// Tasks move between workers whole, so the worker count may change; `count` may not. Several
    /// tasks for each worker spread best.
    pub fn tasks<U: Record>(&self, name: &str, count: u16) -> Process<u16, T, U> {
        if !(1..=key::KEY_GROUPS).contains(&count) {
            self.stream.graph.borrow_mut().refuse(format!("{name:?}: give from 1 to 256 tasks"));
        }
        let label = step_label(name);
        let records = self.with_keys(&label).map_as(&label, move |(key, record)| {
            Ok((key::write_row(&key, &mut Vec::new())? % count, record))
        });
        Process { meaning: format!("{count} tasks"), ..Process::named(name, &[records]) }
    }
}

pub(super) fn step_label(name: &str) -> String {
    format!("step {name:?}")
}

impl<K: Key, A: Data, B: Data, U: Record> Process<K, Either<A, B>, U> {
    pub(super) fn of_two(name: &str, left: &Stream<(K, A)>, right: &Stream<(K, B)>) -> Self {
        Self::named(name, &Self::either(&step_label(name), left, right))
    }

    pub(super) fn either(
        label: &str,
        left: &Stream<(K, A)>,
        right: &Stream<(K, B)>,
    ) -> [Stream<(K, Either<A, B>)>; 2] {
        [
            left.map_as(label, |(key, record)| Ok((key, Either::Left(record)))),
            right.map_as(label, |(key, record)| Ok((key, Either::Right(record)))),
        ]
    }
}

impl<K: Key, T: Data, U: Record> Process<K, Vec<T>, U> {
    /// A step whose record is all that a batch has for one key.
    pub(super) fn gathering(name: &str, inputs: &[Stream<(K, T)>]) -> Self {
        inputs[0].graph.borrow_mut().reserve(name);
        let step = Self::fed_by(name, step_label(name), inputs);
        Self { before: Some(|| Box::new(Gather::<K, T>::default())), ..step }
    }
}

impl<K: Key, T: Data, U: Record> Process<K, T, U> {
    /// A step that takes `name` for itself.
    pub(super) fn named(name: &str, inputs: &[Stream<(K, T)>]) -> Self {
        inputs[0].graph.borrow_mut().reserve(name);
        Self::new(name, step_label(name), inputs)
    }

    pub(super) fn new(name: &str, label: String, inputs: &[Stream<(K, T)>]) -> Self {
        Self::fed_by(name, label, inputs)
    }

    fn fed_by<S: Data>(name: &str, label: String, inputs: &[Stream<(K, S)>]) -> Self {
        static STEPS: AtomicU32 = AtomicU32::new(0);
        let input = Stream::new(&inputs[0].graph, inputs[0].node);
        let sending = inputs.iter().filter_map(|it| input.sender_for(it, &label, Arc::new(by_key)));
        let sending = Vec::from_iter(sending);
        let time = input.graph.borrow().time_before(name, sending.iter().map(|it| it.node));
        input.graph.borrow_mut().unfinished.insert(name.to_owned());
        let design = Design {
            id: STEPS.fetch_add(1, Ordering::Relaxed),
            name: name.to_owned(),
            states: Vec::new(),
            has_ttl: false,
            reads_time: true,
            broadcasts: Vec::new(),
            sides: Vec::new(),
            on_timer: None,
            schedules: [None, None],
            timers: None,
            values: Vec::new(),
            hints: Vec::new(),
            senders: sending.len(),
            first_sender: None,
        };
        let (meaning, declared) = Default::default();
        Self {
            design,
            label,
            input,
            sending,
            time,
            meaning,
            declared,
            exact_timers: true,
            undoable: true,
            before: None,
            periodic: None,
        }
    }

    pub(super) fn graph(&self) -> RefMut<'_, Graph> {
        self.input.graph.borrow_mut()
    }

    pub(super) fn refuse(&self, mistake: impl std::fmt::Display) {
        self.graph().refuse(format!("{}: {mistake}", self.label));
    }

    /// Refuses the step unless every input has event time.
    pub(super) fn need_event_time(&self) {
        let has_time = |it: &Sending| !self.graph().time_before("", [it.node]).spouts.is_empty();
        if !self.time.by_clock && !self.sending[..self.design.senders].iter().all(has_time) {
            self.refuse("an input has no event time; call event_time on its spout's stream");
        }
    }

    /// Sets the callback for timers. Each fires once, after the records of the batch in which it
    /// comes due, and a key's timers fire earliest first.
    pub fn on_timer(
        &mut self,
        callback: impl Fn(Timer, &mut Context<K, U>) -> Result<()> + Send + Sync + 'static,
    ) {
        self.design.on_timer = Some(Box::new(callback));
    }

    /// Calls `callback` at every multiple of `interval` in processing time, for each key that has
    /// ever had a record. It is meant for [tasks](GroupedStream::tasks), to scan their stores.
    pub fn every(
        &mut self,
        interval: Duration,
        callback: impl Fn(&mut Context<K, U>) -> Result<()> + Send + Sync + 'static,
    ) {
        if interval < Duration::from_millis(1) {
            self.refuse("the interval of `every` must be at least 1 ms");
        }
        self.periodic = Some((duration_ms(interval), Box::new(callback)));
    }

    fn with_periodic(&mut self, on_record: OnRecord<K, T, U>) -> OnRecord<K, T, U> {
        let Some((interval_ms, periodic)) = self.periodic.take() else { return on_record };
        let set_next = move |context: &mut Context<K, U>| {
            let next_ms = (context.processing_time() / interval_ms + 1) * interval_ms;
            context.set_namespace(PERIODIC)?;
            context.set_timer(TimeDomain::Processing, next_ms)?;
            context.set_namespace(&())
        };
        let on_timer = self.design.on_timer.take();
        self.on_timer(move |timer, context| match &on_timer {
            // A failure must stop the job, since taking it back would end the series.
            _ if context.namespace::<String>().is_ok_and(|name| name == PERIODIC) => {
                set_next(context).and_then(|()| periodic(context)).map_err(crate::Error::firm)
            }
            Some(on_timer) => on_timer(timer, context),
            None => Err(crate::Error::usage("a timer has no callback; give the step on_timer")),
        });
        Box::new(move |record, context| set_next(context).and_then(|()| on_record(record, context)))
    }

    /// Sets the callback for records, which completes the step.
    ///
    /// If a callback fails with [`Error::input`](crate::Error::input) and the job keeps dead
    /// letters, all that it did is taken back and its record becomes one. For that, a row's value is
    /// cloned before each change, so keep large collections in map or list state.
    pub fn on_record(
        mut self,
        callback: impl Fn(T, &mut Context<K, U>) -> Result<()> + Send + Sync + 'static,
    ) -> Processed<K, U> {
        let (on_record, name) =
            (Arc::new(self.with_periodic(Box::new(callback))), self.design.name.clone());
        self.graph().unfinished.remove(&name);
        let has_time = self.time.by_clock || !self.time.spouts.is_empty();
        if self.design.on_timer.is_some() {
            self.design.schedules = [
                has_time.then(|| self.add_schedule(format!("{name}.event-schedule"))),
                (self.exact_timers || !has_time)
                    .then(|| self.add_schedule(format!("{name}.clock-schedule"))),
            ];
            if self.exact_timers {
                let timers = StateSpec::<()>::new(&format!("{name}.timers"));
                self.design.timers = Some(self.keep::<(), ()>(timers, RowKind::Timers, None).index);
            }
        }
        let Self { design, label, input, sending, time, declared, before, .. } = self;
        let is_timed =
            design.has_ttl || design.on_timer.is_some() || (has_time && design.reads_time);
        let (id, design) = (design.id, Arc::new(design));
        let received = input.receive::<(K, T)>(&label, sending, Next::Of(Width::ALL));
        received.graph.borrow_mut().note_state(received.node);
        received.note_effect(&name, None, true);
        let received = before.map_or(received.clone(), |make| {
            let (input, make) = (received.node, Arc::new(move |_: &Setup| Ok(make())));
            let node =
                received.graph.borrow_mut().add(&label, Kind::Step { input, outlet: 0, make });
            Stream::new(&received.graph, node)
        });
        let output = received.step(&label, move |setup| Keyed::new(&design, &on_record, setup));
        let keepers = declared.iter().map(|(state, _)| (state.clone(), output.node));
        output.graph.borrow_mut().keepers.extend(keepers);
        if is_timed {
            output.graph.borrow_mut().add_timed_step(output.node, time);
        }
        Processed { output, step: id, declared: declared.into(), keys: PhantomData }
    }
}
