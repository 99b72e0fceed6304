//! One worker's end of the shuffle. Timely carries the parcels, and tells
//! when every worker has finished a stage for a txid.
//!
//! No user code runs inside timely, and a worker that fails never steps it again. So the others see
//! a batch that stays incomplete, and never one that is complete but short of records.

use super::parcel::{NOTES, Parcel};
use crate::error::{Error, Result};
use crate::sync::spawn;
use std::any::Any;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::mpsc;
use std::thread::Thread;
use timely::communication::{Allocator, AllocatorBuilder, initialize_from};
use timely::container::CapacityContainerBuilder;
use timely::dataflow::channels::pact;
use timely::dataflow::operators::Probe;
use timely::dataflow::operators::generic::Operator;
use timely::dataflow::{InputHandle, ProbeHandle};
use timely::{CommunicationConfig, WorkerConfig};

type Parcels = CapacityContainerBuilder<Vec<Parcel>>;
type Inbox = BTreeMap<(usize, u64), Vec<Parcel>>;

/// What a worker's thread needs to join the others.
pub(super) struct Connection(Allocator);

/// What carries parcels between workers, and what must live for as long as they do.
pub(super) type Transport = (Vec<AllocatorBuilder>, Box<dyn Any + Send>);

fn failed(error: String) -> Error {
    Error::failed(format!("cannot start the workers: {error}; pass fewer --workers"))
}

pub(super) fn between_threads(workers: usize, serialize: bool) -> Result<Transport> {
    let config = match serialize {
        true => CommunicationConfig::ProcessBinary(workers),
        false => CommunicationConfig::Process(workers),
    };
    config.try_build().map_err(failed)
}

/// Runs `work` on a thread for each worker. Nothing waits for them, and `work` must not panic.
pub(super) fn start_workers(
    (builders, network): Transport,
    work: impl Fn(usize, Connection) + Send + Sync + 'static,
) -> Result<Vec<Thread>> {
    let work = move |allocator: Allocator| work(allocator.index(), Connection(allocator));
    // Dropping timely's guards joins the threads, so they stay on a thread that may wait for ever.
    let (started, threads) = mpsc::channel();
    spawn("leister-workers", move || {
        let guards = initialize_from(builders, network, work);
        let handles =
            guards.as_ref().map(|it| it.guards().iter().map(|it| it.thread().clone()).collect());
        let _ = started.send(handles.map_err(String::clone));
    })?;
    threads.recv().map_err(Error::failed)?.map_err(failed)
}

pub(super) struct Exchange {
    /// For each stage: where its parcels go in, and how far all workers have come with it.
    outlets: Vec<(InputHandle<u64, Parcels>, ProbeHandle<u64>)>,
    inbox: Rc<RefCell<Inbox>>,
    timely: timely::worker::Worker,
}

impl Exchange {
    pub fn new(connection: Connection, stages: usize) -> Self {
        // Without a timer, timely never parks.
        let timer = Some(std::time::Instant::now());
        let mut timely = timely::worker::Worker::new(WorkerConfig::default(), connection.0, timer);
        let inbox = Rc::new(RefCell::new(Inbox::new()));
        let outlets = timely.dataflow(|scope| {
            let outlet = |_| {
                let (mut input, probe, inbox) =
                    (InputHandle::new(), ProbeHandle::new(), inbox.clone());
                let by_worker = pact::Exchange::new(|parcel: &Parcel| parcel.worker as u64);
                input
                    .to_stream(scope)
                    .unary::<CapacityContainerBuilder<Vec<()>>, _, _, _>(
                        by_worker,
                        "Inbox",
                        |_, _| {
                            move |input, _| {
                                let mut inbox = inbox.borrow_mut();
                                input.for_each(|_, parcels: &mut Vec<Parcel>| {
                                    for parcel in parcels.drain(..) {
                                        inbox
                                            .entry((parcel.port.stage, parcel.txid))
                                            .or_default()
                                            .push(parcel);
                                    }
                                });
                            }
                        },
                    )
                    .probe_with(&probe);
                (input, probe)
            };
            (0..stages).map(outlet).collect()
        });
        Self { outlets, inbox, timely }
    }

    pub fn send(&mut self, stage: usize, parcels: &mut Vec<Parcel>) {
        self.outlets[stage].0.send_batch(parcels);
        parcels.clear();
    }

    /// Says that this worker's `stage` will send nothing more for any txid before `txid`.
    pub fn advance(&mut self, stage: usize, txid: u64) {
        self.outlets[stage].0.advance_to(txid);
    }

    /// Whether all that any worker's `stage` sent here for `txid` has arrived.
    pub fn is_complete(&self, stage: usize, txid: u64) -> bool {
        !self.outlets[stage].1.less_equal(&txid)
    }

    pub fn take(&mut self, stage: usize, txid: u64) -> Vec<Parcel> {
        self.inbox.borrow_mut().remove(&(stage, txid)).unwrap_or_default()
    }

    /// Drops the notes up to `txid`, which no stage has waited for.
    pub fn forget_notes(&mut self, txid: u64) {
        self.inbox.borrow_mut().extract_if((NOTES, 0)..=(NOTES, txid), |_, _| true).for_each(drop);
    }

    pub fn step(&mut self) {
        self.timely.step();
    }

    /// Steps if there is anything to do, and otherwise sleeps until the thread is unparked.
    pub fn step_or_park(&mut self) {
        self.timely.step_or_park(None);
    }
}
