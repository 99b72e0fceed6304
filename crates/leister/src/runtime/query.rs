//! Running a query stream. It needs no worker: the caller's thread goes through the partitions of
//! each stage in turn, on one committed view, so a query never waits for a batch.

use super::dataflow::{Source, Stage};
use super::halt::Halt;
use super::operator::{Flow, Step, Work};
use super::parcel::Parcel;
use super::shared::Shared;
use crate::error::{Error, ErrorKind, Result};
use crate::io::BatchInfo;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub(crate) const QUERY_TIMEOUT: Duration = Duration::from_secs(10);
/// The most that a query may hold in memory, its reply included.
const MAX_QUERY_BYTES: usize = 16 << 20;

/// What is left of a query's limits.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    deadline: Instant,
    bytes: usize,
}

impl Limits {
    pub fn check(&self, held_bytes: usize) -> Result<()> {
        if held_bytes > self.bytes {
            let limit = MAX_QUERY_BYTES >> 20;
            return Err(Error::input(format!(
                "the query needs more than {limit} MiB; ask for less"
            )));
        }
        if Instant::now() > self.deadline { Err(timed_out()) } else { Ok(()) }
    }
}

pub(crate) fn timed_out() -> Error {
    Error::new(
        ErrorKind::TimedOut,
        format!("the query took more than {QUERY_TIMEOUT:?}; ask for less"),
    )
}

#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    shared: &'a Arc<Shared>,
    stages: &'a [Stage],
}

pub(crate) fn find<'a>(shared: &'a Arc<Shared>, function: &str) -> Result<Query<'a>> {
    let queries = &shared.dataflow.queries;
    let stages = queries.get(function).ok_or_else(|| {
        Error::usage(format!("the job has no query {function:?}; it has {:?}", queries.keys()))
    })?;
    Ok(Query { shared, stages })
}

impl Query<'_> {
    /// Returns a JSON array of rows.
    pub fn call(&self, args: &str) -> Result<String> {
        let (Self { shared, stages }, view) = (*self, self.shared.whole_view());
        let mut limits =
            Limits { deadline: Instant::now() + QUERY_TIMEOUT, bytes: MAX_QUERY_BYTES };
        let partitions_of = |stage: usize| stages[stage].width.partitions(shared.layout.workers());
        let (mut parcels, mut reply) = (Vec::<Parcel>::new(), Vec::new());
        for (at, stage) in stages.iter().enumerate() {
            let partitions = partitions_of(at);
            for partition in 0..partitions {
                let clock_ms = shared.options.clock.now_ms();
                let batch =
                    BatchInfo { txid: view.txid, attempt: 0, clock_ms, partition, partitions };
                let mut steps = Step::build(
                    &stage.steps,
                    shared,
                    &Halt::default(),
                    (partition, partitions),
                    &partitions_of,
                )?;
                let mut work = Work { limits: Some(limits), ..Work::new(batch, view.clone()) };
                let mut flow = Flow::new(&stage.name, &mut steps, &mut work);
                match &stage.source {
                    Source::Exchange { decode, .. } => parcels
                        .extract_if(.., |parcel| {
                            (parcel.port.stage, parcel.partition) == (at, partition)
                        })
                        .try_for_each(|parcel| parcel.deliver(decode, &mut flow))?,
                    Source::Query | Source::Spout(_) => flow.emit(&mut vec![args.to_owned()])?,
                }
                flow.finish()?;
                limits.check(work.vote.memory_bytes)?;
                limits.bytes -= work.vote.memory_bytes;
                parcels.append(&mut work.parcels);
                reply.append(&mut work.reply);
            }
        }
        Ok(format!("[{}]", reply.join(",")))
    }
}
