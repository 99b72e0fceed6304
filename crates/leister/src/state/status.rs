//! Where a job stands, as `leister status` shows it. Times are in epoch milliseconds.

use crate::changelog::Recovered;
use crate::changelog::books::{Books, SinkBook, SpoutBook, StepBook};
use crate::changelog::times::{Agenda, NO_TIME, PartitionTimes};
use crate::clock;
use crate::codec::untyped::Untyped;
use crate::codec::value;
use crate::error::{Error, Result};
use serde::Serialize;
use std::collections::BTreeMap;
use std::io::Write;
use std::time::{Duration, UNIX_EPOCH};

#[derive(Serialize)]
pub(super) struct Status<'a> {
    job: &'a str,
    running: bool,
    /// The remote one, if any.
    changelog: Option<&'a str>,
    txid: u64,
    /// The last batch's clock reading.
    time: Option<String>,
    lag: u64,
    positions: BTreeMap<&'a str, BTreeMap<&'a str, Untyped>>,
    watermarks: BTreeMap<&'a str, SpoutTime<'a>>,
    steps: BTreeMap<&'a str, StepTime>,
    sizes: Sizes,
    books: &'a Books,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    members: &'a [MemberStatus],
}

/// A process of a cluster.
#[derive(Serialize)]
pub(crate) struct MemberStatus {
    pub address: String,
    pub leader: bool,
    pub workers: usize,
    pub key_groups: u32,
    pub live_bytes: u64,
}

#[derive(Serialize)]
struct Sizes {
    changelog_bytes: u64,
    live_bytes: u64,
}

#[derive(Serialize)]
struct SpoutTime<'a> {
    watermark: Option<i64>,
    held_by: Option<&'a str>,
    partitions: BTreeMap<&'a str, Option<i64>>,
}

#[derive(Serialize)]
struct StepTime {
    watermark: Option<i64>,
    next_event_timer: Option<i64>,
    next_processing_timer: Option<i64>,
}

fn known(time: i64) -> Option<i64> {
    (time != NO_TIME).then_some(time)
}

impl<'a> SpoutTime<'a> {
    fn new(times: &'a PartitionTimes) -> Self {
        let slowest = times.iter().filter(|(_, it)| it.active).min_by_key(|(_, it)| it.watermark);
        let latest = times.values().map(|it| it.watermark).max();
        Self {
            watermark: slowest.map(|(_, it)| it.watermark).or(latest).and_then(known),
            held_by: slowest.map(|(partition, _)| &**partition),
            partitions: times.iter().map(|(name, it)| (&**name, known(it.watermark))).collect(),
        }
    }
}

/// That of a spout with these partitions.
pub(crate) fn watermark(times: &PartitionTimes) -> Option<i64> {
    SpoutTime::new(times).watermark
}

impl StepTime {
    fn new(agenda: &Agenda) -> Self {
        Self {
            watermark: known(agenda.watermark),
            next_event_timer: agenda.due,
            next_processing_timer: agenda.wake_ms,
        }
    }
}

impl<'a> Status<'a> {
    pub fn new(
        changelog: &'a Recovered,
        running: bool,
        members: &'a [MemberStatus],
    ) -> Result<Self> {
        let ledger = changelog.ledger();
        let mut positions = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (spout, partitions) in &ledger.positions {
            for (partition, position) in partitions {
                let mut position = value::decode(position)?;
                // Such as the sample by which a file is known.
                if let Untyped::Map(fields) = &mut position {
                    fields.retain(|(_, field)| !matches!(field, Untyped::Bytes(_)));
                }
                positions.entry(spout.as_str()).or_default().insert(partition.as_str(), position);
            }
        }
        let live_bytes = members.iter().map(|it| it.live_bytes).reduce(|a, b| a + b);
        let time =
            humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(ledger.clock_ms));
        Ok(Self {
            job: changelog.job(),
            running,
            changelog: changelog.copy_of(),
            txid: ledger.txid,
            time: (ledger.txid > 0).then(|| time.to_string()),
            lag: ledger.backlog,
            positions,
            watermarks: ledger
                .times
                .iter()
                .map(|(spout, times)| (&**spout, SpoutTime::new(times)))
                .collect(),
            steps: ledger
                .agendas
                .iter()
                .map(|(step, agenda)| (&**step, StepTime::new(agenda)))
                .collect(),
            sizes: Sizes {
                changelog_bytes: changelog.bytes()?,
                live_bytes: live_bytes.unwrap_or(ledger.live_bytes()),
            },
            books: &ledger.books,
            members,
        })
    }
}

/// As `leister status --json` prints it, for a cluster that is running.
pub(crate) fn status_json(changelog: &Recovered, members: &[MemberStatus]) -> Result<Vec<u8>> {
    serde_json::to_vec(&Status::new(changelog, true, members)?).map_err(Error::failed)
}

pub(super) fn describe(status: &Status, out: &mut dyn Write) -> Result<()> {
    let Status { job, txid, lag, sizes, .. } = status;
    let size = bytesize::ByteSize::b;
    writeln!(out, "job        {job} ({})", if status.running { "running" } else { "stopped" })?;
    writeln!(out, "txid       {txid}, at {}", status.time.as_deref().unwrap_or("no time yet"))?;
    writeln!(out, "lag        {lag}")?;
    writeln!(
        out,
        "changelog  {}, for about {} of rows",
        size(sizes.changelog_bytes),
        size(sizes.live_bytes)
    )?;
    if let Some(location) = status.changelog {
        writeln!(out, "copy of    {location}")?;
    }
    for MemberStatus { address, leader, workers, key_groups, live_bytes } in status.members {
        let (role, rows) = (if *leader { "leader" } else { "member" }, size(*live_bytes));
        writeln!(out, "{role}     {address}: {workers} workers, {key_groups} key groups, {rows}")?;
    }
    for (spout, partitions) in &status.positions {
        for (partition, position) in partitions {
            let offset = Untyped::String("offset".into());
            let brief = match position {
                Untyped::Map(fields) => {
                    fields.iter().find(|(name, _)| *name == offset).map(|it| &it.1)
                }
                _ => None,
            };
            write!(out, "position   {spout} {partition:?}: ")?;
            writeln!(
                out,
                "{}",
                serde_json::to_string(brief.unwrap_or(position)).map_err(Error::failed)?
            )?;
        }
    }
    for (spout, SpoutTime { watermark, held_by, .. }) in &status.watermarks {
        let cause =
            held_by.map_or("every partition is idle".into(), |it| format!("held by {it:?}"));
        writeln!(out, "watermark  {spout}: {}, {cause}", show(*watermark))?;
    }
    for (step, StepTime { watermark, next_event_timer, next_processing_timer }) in &status.steps {
        let times = [
            ("watermark", watermark),
            ("next event timer", next_event_timer),
            ("next processing timer", next_processing_timer),
        ];
        let known = times.iter().filter(|(_, time)| time.is_some());
        let known = Vec::from_iter(known.map(|(what, time)| format!("{what} {}", show(**time))));
        if !known.is_empty() {
            writeln!(out, "step       {step}: {}", known.join(", "))?;
        }
    }
    describe_books(status.books, out)
}

fn describe_books(books: &Books, out: &mut dyn Write) -> Result<()> {
    let any = |count: &u64, before: &str, what: &str| match count {
        0 => String::new(),
        _ => format!("{before} {count} {what}"),
    };
    for (name, SpoutBook { read, passed, late, dead, skipped }) in &books.spouts {
        let (sum, skipped) = (
            format!("{passed} passed on + {late} late + {dead} dead"),
            any(skipped, " +", "skipped"),
        );
        writeln!(out, "records    spout {name:?}: {read} read = {sum}{skipped}")?;
    }
    for (name, StepBook { records_in, records_out, late, dead }) in &books.steps {
        let aside = any(late, ",", "late") + &any(dead, ",", "dead");
        writeln!(out, "records    {name}: {records_in} in, {records_out} out{aside}")?;
    }
    for (name, SinkBook { written }) in &books.sinks {
        writeln!(out, "records    sink {name:?}: {written} written")?;
    }
    Ok(())
}

fn show(time_ms: Option<i64>) -> String {
    time_ms.map_or("none yet".into(), clock::show)
}
