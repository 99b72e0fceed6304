//! The spout. It takes what has arrived as it plans, so a batch is bounded by bytes, and no marker,
//! aborted transaction or gap is ever waited for.

use super::fetcher::{Fetcher, Split, out_of_range};
use super::scout::{Extents, Offsets, Partition, Scout, at_time, list, offsets};
use super::{Kafka, Message, check_topic, lock};
use leister::internal::kafka::{Consumer, PATIENCE};
use leister::spout::{Origin, Plan, Replay, Spout, SpoutContext};
use leister::{BatchInfo, Emitter, Error, ErrorKind, Record, Result, internal};
use rdkafka::Offset;
use rdkafka::consumer::Consumer as _;
use std::fmt;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

/// How long a batch waits for messages that are known to be there.
const GATHERING: Duration = Duration::from_millis(200);
const MOMENT: Duration = Duration::from_millis(1);

type Decode<T> = Box<dyn Fn(&Message) -> Result<T> + Send + Sync>;

/// Where a job that has no positions yet starts. A partition that is added later is read whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the oldest message.
    #[default]
    Earliest,
    /// After the newest.
    Latest,
    /// At the first message with this timestamp or a later one, in milliseconds since 1970.
    Time(i64),
    /// At the offsets of its [group](KafkaSpout::group), and where that has none, at the oldest.
    Group,
}

/// Reads a topic. A position is the next offset, as an `i64`, under the name `TOPIC-NUMBER`.
///
/// Without `--follow` it stops at the offsets that the partitions had when the run began.
#[must_use]
pub struct KafkaSpout<T> {
    kafka: Kafka,
    topics: Vec<Arc<str>>,
    decode: Decode<T>,
    group: Option<String>,
    start: Start,
    /// Whether it stops even under `--follow`, and if so whether at a time.
    end: Option<Option<i64>>,
    replay: Replay,
    takes_tombstones: bool,
    run: Mutex<Option<Run>>,
    /// The run's consumer, which a commit reaches without waiting for a plan.
    mirror: Mutex<Weak<Consumer>>,
    /// For the splits of a replay.
    refetcher: Mutex<Option<Fetcher>>,
}

struct Run {
    scout: Scout,
    extents: Arc<Extents>,
    /// Where it stops, if it does.
    limits: Option<Offsets>,
    fetcher: Option<Fetcher>,
    /// Moves on with each batch, so that small ones favour no partition.
    turn: usize,
}

impl<T> KafkaSpout<T> {
    pub(super) fn new(kafka: Kafka, topic: &str, decode: Decode<T>) -> Self {
        let (group, (run, mirror, refetcher)) =
            (kafka.0.get("group.id").map(str::to_owned), Default::default());
        Self {
            kafka,
            topics: vec![topic.into()],
            decode,
            group,
            start: Start::Earliest,
            end: None,
            replay: Replay::Transactional,
            takes_tombstones: false,
            run,
            mirror,
            refetcher,
        }
    }

    /// Reads another topic too.
    pub fn and_topic(mut self, topic: &str) -> Self {
        self.topics.push(topic.into());
        self.topics.sort();
        self.topics.dedup();
        self
    }

    /// Copies the committed positions to a consumer group each second, for lag monitors. The spout
    /// never joins the group, which must have no other members.
    pub fn group(self, group: &str) -> Self {
        Self { group: Some(group.to_owned()), ..self }
    }

    /// Sets where a new job starts.
    pub fn start(self, start: Start) -> Self {
        Self { start, ..self }
    }

    /// Stops at the offsets that the partitions have when the run begins, even under `--follow`.
    pub fn bounded(self) -> Self {
        Self { end: Some(None), ..self }
    }

    /// As [`bounded`](Self::bounded), or at the first message with this timestamp or a later one.
    pub fn until_ms(self, timestamp_ms: i64) -> Self {
        Self { end: Some(Some(timestamp_ms)), ..self }
    }

    /// Lets a replay take other messages than its first attempt did. A compacted topic needs this
    /// if the job writes to an outside state.
    pub fn opaque(self) -> Self {
        Self { replay: Replay::Opaque, ..self }
    }

    /// Decodes the messages that have no value too. Otherwise they are skipped and counted.
    pub fn with_tombstones(self) -> Self {
        Self { takes_tombstones: true, ..self }
    }

    fn group_name(&self) -> &str {
        self.group.as_deref().unwrap_or("leister")
    }

    fn begin(&self, follow: bool) -> Result<Run> {
        let scout = Scout::start(&self.kafka, self.group_name(), self.topics.clone())?;
        let extents = scout.latest()?;
        let limits = match self.end {
            None if follow => None,
            end => Some(time_or_end(&scout, &extents, end.flatten())?),
        };
        Ok(Run { scout, extents, limits, fetcher: None, turn: 0 })
    }

    /// Where a job with no positions starts, for the partitions that it does not read whole.
    fn starts(&self, Run { scout, extents, .. }: &Run) -> Result<Offsets> {
        match self.start {
            Start::Earliest => Ok(Offsets::new()),
            Start::Latest => time_or_end(scout, extents, None),
            Start::Time(ms) => time_or_end(scout, extents, Some(ms)),
            Start::Group => {
                let question = list(extents.keys().map(|it| (it, Offset::Invalid)))?;
                let mut found =
                    offsets(&scout.consumer, scout.consumer.committed_offsets(question, PATIENCE))?;
                found.retain(|partition, offset| {
                    let is_there = extents
                        .get(partition)
                        .is_some_and(|it| (it.start..=it.end).contains(offset));
                    if !is_there {
                        tracing::warn!(
                            "{partition} has no offset {offset}, where the consumer group is; \
                             starting at its earliest"
                        );
                    }
                    is_there
                });
                if !found.is_empty() {
                    tracing::info!(
                        "starting at the offsets of the consumer group {:?}",
                        self.group_name()
                    );
                }
                Ok(found)
            }
        }
    }

    /// Has the fetcher stand at the plan's positions, in every partition.
    fn align(&self, run: &mut Run, plan: &mut Plan<i64, Split>) -> Result<Fetcher> {
        let position =
            |plan: &Plan<i64, Split>, it: &Partition| plan.position(&it.to_string()).copied();
        // Seeking would have to tell the messages already fetched from the right ones.
        let is_aligned =
            |it: &Fetcher| it.feeds.iter().all(|(at, feed)| position(plan, at) == Some(feed.next));
        let mirrors = self.group.is_some() && !plan.context().is_rehearsal();
        let mut fetcher = match run.fetcher.take().filter(is_aligned) {
            Some(fetcher) => fetcher,
            None => Fetcher::new(&self.kafka, self.group_name(), mirrors, run.extents.len())?,
        };
        if mirrors {
            *lock(&self.mirror) = Arc::downgrade(&fetcher.consumer);
        }
        let starts =
            if plan.positions().next().is_none() { self.starts(run)? } else { Offsets::new() };
        let mut new = Offsets::new();
        for (partition, extent) in
            run.extents.iter().filter(|(it, _)| !fetcher.feeds.contains_key(it))
        {
            let stored = position(plan, partition);
            let next = stored.or(starts.get(partition).copied()).unwrap_or(extent.start);
            // Only the first look is sure to be later than all that has been read.
            if run.turn == 0 && !(extent.start..=extent.end).contains(&next) {
                return Err(out_of_range(plan.context().name(), partition, next, extent.clone()));
            }
            if stored.is_none() {
                plan.set_position(&partition.to_string(), next);
            }
            new.insert(partition.clone(), next);
        }
        fetcher.add(&new)?;
        // A crash may have kept the last commit from the group.
        new.iter()
            .filter(|_| run.turn == 0)
            .for_each(|(partition, &next)| self.mirror(partition, next));
        Ok(fetcher)
    }

    fn gather(&self, run: &mut Run, plan: &mut Plan<i64, Split>) -> Result<()> {
        let outage = run.scout.latest().map(|extents| run.extents = extents).err();
        let mut fetcher = self.align(run, plan)?;
        fetcher.serve()?;
        run.turn += 1;
        let spout = plan.context().name();
        let Run { extents, limits, .. } = &*run;
        let limit = |it: &Partition| {
            limits.as_ref().map_or(i64::MAX, |all| all.get(it).copied().unwrap_or(0))
        };
        let end = |it: &Partition| extents.get(it).map_or(0, |extent| extent.end).min(limit(it));
        let room =
            |it| if plan.is_ahead(&Partition::to_string(it)) { 0 } else { plan.max_records() };
        let mut open =
            Vec::from_iter(fetcher.feeds.iter_mut().map(|(it, feed)| (it, feed, room(it))));
        let first = run.turn % open.len().max(1);
        open.rotate_left(first);

        let (mut splits, mut bytes, started) = (Vec::new(), 0, Instant::now());
        while !open.is_empty() && bytes < plan.max_bytes() && started.elapsed() < GATHERING {
            let before = splits.len();
            for (partition, feed, room) in &mut open {
                if bytes < plan.max_bytes()
                    && let Some(split) =
                        feed.take(&fetcher.consumer, (spout, partition), (limit(partition), *room))?
                {
                    bytes += split.messages.get().map_or(0, Vec::len) as u64;
                    *room -= split.count;
                    splits.push(split);
                }
            }
            let is_full = |split: &Split, it: &Partition| split.partition == *it && split.is_full();
            open.retain(|(it, feed, room)| {
                let has_more = !feed.is_at_end && feed.next < end(it);
                *room > 0 && (has_more || splits[before..].iter().any(|split| is_full(split, it)))
            });
            if splits.len() == before && !open.is_empty() {
                std::thread::sleep(MOMENT);
            }
        }

        fetcher.pass_markers(limit)?;
        // The sort is stable, so each partition's splits stay in order.
        splits.sort_by(|a, b| a.partition.cmp(&b.partition));
        let (mut splits, mut has_moved) = (splits.into_iter().peekable(), false);
        for (partition, feed) in &fetcher.feeds {
            let name = partition.to_string();
            let before = plan.position(&name).copied().unwrap_or(feed.next);
            let mut to = before;
            while let Some(split) = splits.next_if(|split| split.partition == *partition) {
                to = split.to;
                plan.add_split(&name, split);
            }
            if to < feed.next {
                plan.add_split(&name, Split::without_messages(partition, to, feed.next));
            }
            if before < feed.next {
                has_moved = true;
                plan.set_position(&name, feed.next);
            }
            let left = if feed.is_at_end { 0 } else { (end(partition) - feed.next).max(0) };
            plan.add_backlog(&name, left as u64);
            match limits {
                Some(_) if left == 0 => plan.end_partition(&name),
                _ => plan.expect_more(),
            }
        }
        plan.poll_after(5 * MOMENT);
        let is_waiting = limits.is_none()
            || fetcher.feeds.iter().any(|(it, feed)| !feed.is_at_end && feed.next < end(it));
        run.fetcher = Some(fetcher);
        outage.filter(|_| is_waiting && !has_moved).map_or(Ok(()), Err)
    }

    /// Lag monitors lose nothing that matters if this fails.
    fn mirror(&self, partition: &Partition, next: i64) {
        if let Some(consumer) = lock(&self.mirror).upgrade()
            && let Ok(list) = list([(partition, Offset::Offset(next))].into_iter())
        {
            let _ = consumer.store_offsets(&list);
        }
    }

    fn refetch(&self, Split { partition, from, to, count, .. }: &Split) -> Result<Vec<u8>> {
        let kept = &mut *lock(&self.refetcher);
        let goes_on = |it: &Fetcher| {
            it.feeds.get(partition).is_none_or(|feed| feed.next == *from && !feed.has_overshot)
        };
        let new = || Fetcher::new(&self.kafka, self.group_name(), false, usize::MAX);
        let mut fetcher = kept.take().filter(goes_on).map_or_else(new, Ok)?;
        if !fetcher.feeds.contains_key(partition) {
            fetcher.add(&[(partition.clone(), *from)].into())?;
        }
        let (mut messages, mut found, mut heard) = (Vec::new(), 0, Instant::now());
        let feed = fetcher.feeds.get_mut(partition).expect("it has been added");
        while found < *count && feed.next < *to && !feed.is_at_end {
            // No name is needed: messages that have gone are reported below.
            match feed.take(&fetcher.consumer, ("", partition), (*to, count - found)) {
                Ok(Some(split)) => {
                    messages.extend(split.messages.into_inner().unwrap_or_default());
                    (found, heard) = (found + split.count, Instant::now());
                }
                Ok(None) if heard.elapsed() < PATIENCE => std::thread::sleep(MOMENT),
                Ok(None) => return Err(Error::unavailable(format!("{partition} gives no answer"))),
                Err(error) if error.kind() == ErrorKind::Input => break,
                Err(error) => return Err(error),
            }
        }
        if found != *count {
            return Err(internal::stale_input(format!(
                "offsets {from} to {to} of {partition} held {count} messages, and now hold {found}; \
                 if the topic is compacted, use an opaque spout"
            )));
        }
        // There is no message in what is left of the split.
        feed.next = *to;
        *kept = Some(fetcher);
        Ok(messages)
    }
}

/// For each partition, the first offset at or after a time, or else its end.
fn time_or_end(scout: &Scout, extents: &Extents, time_ms: Option<i64>) -> Result<Offsets> {
    let look = |ms: i64| at_time(&scout.consumer, extents.keys(), Offset::Offset(ms.max(0)));
    let found = time_ms.map(look).transpose()?.unwrap_or_default();
    let offset = |it, end: i64| found.get(it).map_or(end, |&offset| offset.min(end));
    Ok(extents.iter().map(|(it, extent)| (it.clone(), offset(it, extent.end))).collect())
}

impl<T: Record> Spout for KafkaSpout<T> {
    type Record = T;
    type Position = i64;
    type Split = Split;

    fn replay(&self) -> Replay {
        self.replay
    }

    fn open(&self, _: &SpoutContext) -> Result<()> {
        self.close();
        if self.start == Start::Group && self.group.is_none() {
            return Err(Error::usage("to start at a consumer group's offsets, name the group"));
        }
        self.topics.iter().try_for_each(|topic| check_topic(topic))
    }

    fn plan(&self, plan: &mut Plan<i64, Split>) -> Result<()> {
        let run = &mut *lock(&self.run);
        let planned = match run {
            Some(run) => self.gather(run, plan),
            None => self
                .begin(plan.context().follow())
                .and_then(|new| self.gather(run.insert(new), plan)),
        };
        planned.map_err(|error| self.kafka.place(error))
    }

    fn read(&self, split: &Split, out: &mut Emitter<T>, _: &BatchInfo) -> Result<()> {
        if split.messages.get().is_none() && split.count > 0 {
            let messages = split.sent.clone().map_or_else(|| self.refetch(split), Ok)?;
            split.messages.get_or_init(|| messages);
        }
        for message in split.messages() {
            match message.value().is_some() || self.takes_tombstones {
                true => match message.expect_whole().and_then(|()| (self.decode)(&message)) {
                    Ok(record) => out.emit(record),
                    Err(error) => out.reject(error),
                },
                false => out.skip(),
            }
        }
        Ok(())
    }

    fn portable(&self, split: &Split) -> Option<Split> {
        let mut copy = split.clone();
        copy.sent = copy.messages.take();
        Some(copy)
    }

    fn location(&self) -> String {
        format!("the Kafka topic {}", self.topics.join(";"))
    }

    fn trace(&self, split: &Split, numbers: &[usize]) -> Vec<Origin> {
        let messages = Vec::from_iter(split.messages());
        let origin = |message: &Message| {
            let origin =
                Origin::at(format_args!("{}, offset {}", split.partition, message.offset()));
            origin.with_record(message.value().or(message.key()).unwrap_or_default())
        };
        // In a cluster, another member may have read them.
        let Split { partition, from, to, .. } = split;
        let range = || Origin::at(format_args!("{partition}, an offset from {from} to {}", to - 1));
        numbers.iter().map(|&number| messages.get(number).map_or_else(range, origin)).collect()
    }

    fn committed(&self, split: &Split) -> Result<()> {
        self.mirror(&split.partition, split.to);
        Ok(())
    }

    fn close(&self) {
        (*lock(&self.run), *lock(&self.refetcher)) = (None, None);
    }
}

impl<T> fmt::Debug for KafkaSpout<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KafkaSpout").field(&self.kafka).field(&self.topics).finish()
    }
}
