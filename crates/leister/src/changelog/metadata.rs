//! The entries of the changelog, and the job metadata that they add up to: all that a job must
//! remember apart from the rows of its states.

use super::catalog::Catalog;
use super::commit::{CommitRecord, ExternalPositions, Intent, Positions};
use super::counters::Counters;
use super::recomputation::take_shadows;
use super::rejudged_letters::RejudgedLetters;
use super::renames::Renames;
use super::replays::{Letters, Replays};
use super::rewind::{Exempt, PastFlush, Phase, RewindPoint, Rewinds, Undone};
use super::times::{PartitionTimes, TimerState};
use crate::codec::key::GroupSet;
use crate::codec::value::Blob;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Entry {
    /// Starts a segment, so that the segments before it can be removed.
    Opening(Box<JobMetadata>),
    /// The job has started with other spouts, states or sinks.
    Catalog(Catalog),
    /// An attempt is about to start. A replay takes its input and clock reading from here.
    Intent { txid: u64, intent: Intent },
    /// The next transaction is about to write outside. With `pin`, it writes to a transactional
    /// state, so its input can never change again.
    Bind { txid: u64, pin: bool },
    /// Input could not be read as planned, so every intent that is not pinned gives up its input.
    Release,
    /// An attempt is about to write these keys, a list of strings, of an opaque external state.
    Touch { txid: u64, state: String, keys: Blob },
    /// The commit point of a transaction. Its runs follow in the same frame.
    Commit(CommitRecord),
    /// Sinks have closed output between two transactions.
    Sinks(BTreeMap<String, Blob>),
    /// A snapshot is complete and replaces the segments before it.
    Snapshot(SnapshotInfo),
    /// A snapshot whose rows were rewritten for a changed job, with that job's catalog.
    Migration(SnapshotInfo, Catalog),
    /// The entries of one log object of the remote changelog.
    Shipped(LogPosition, Vec<Entry>),
    /// This log object holds output of a sink, which is needed until it is published.
    Kept(String),
    /// A sink no longer needs the output that was kept for it.
    Published(String),
    /// The state goes on without the remote changelog that it was restored from.
    Detach,
    /// From here on the folder has the rows of these key groups.
    Hold(GroupSet),
    /// The last commit becomes the rewind point.
    Mark(Phase, Exempt),
    /// The flush since the rewind point is complete, and the sinks show its results.
    Flushed,
    /// The commits since the rewind point stand for good.
    Settle,
    /// These dead letters have been given back to their spouts.
    Replay(Letters),
    /// Each of these spouts keeps only so many of its replayed letters.
    Withdraw(BTreeMap<String, usize>),
}

/// The place of a log object in a remote changelog.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LogPosition {
    pub number: u64,
    pub writer: u64,
}

impl Entry {
    pub fn as_commit(&mut self) -> Option<&mut CommitRecord> {
        if let Self::Commit(record) = self { Some(record) } else { None }
    }

    pub fn into_commit(self) -> Option<CommitRecord> {
        match self {
            Self::Commit(record) => Some(record),
            Self::Shipped(_, entries) => entries.into_iter().find_map(Self::into_commit),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SnapshotInfo {
    /// It holds every row as of the opening of this segment.
    pub segment: u64,
    pub txid: u64,
    pub bytes: u64,
    /// The job metadata's `growth` at `txid`.
    pub growth: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct JobMetadata {
    pub txid: u64,
    pub epoch: u64,
    pub clock_ms: u64,
    pub backlog: u64,
    pub catalog: Catalog,
    pub positions: BTreeMap<String, Positions>,
    pub sinks: BTreeMap<String, Blob>,
    pub times: BTreeMap<String, PartitionTimes>,
    #[serde(rename = "agendas")]
    pub timer_states: BTreeMap<String, TimerState>,
    pub intents: BTreeMap<u64, Intent>,
    /// Whether an attempt at the next transaction may have written outside.
    pub bound: bool,
    pub pinned: bool,
    /// By state, the opaque keys that attempts at the next transaction may have written.
    pub touched: BTreeMap<String, Vec<Blob>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[serde(rename = "outside")]
    pub external: ExternalPositions,
    pub growth: i64,
    pub snapshot: Option<SnapshotInfo>,
    /// The last log object of the remote changelog that it has.
    #[serde(rename = "link")]
    pub log_position: Option<LogPosition>,
    /// By sink, the first log object that holds output which is not known to be published.
    pub unpublished: BTreeMap<String, u64>,
    /// The key groups whose rows this folder lacks, because other members of a cluster have them.
    #[serde(default)]
    pub lacking: GroupSet,
    #[serde(default)]
    #[serde(rename = "books")]
    pub counters: Counters,
    #[serde(default)]
    pub rewinds: Rewinds,
    #[serde(default, skip_serializing_if = "Replays::is_empty")]
    pub replays: Replays,
    #[serde(default, skip_serializing_if = "RejudgedLetters::is_empty")]
    pub rejudged_letters: RejudgedLetters,
    /// The txid at which a state was last dropped, until a snapshot has left out its rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dropped_txid: Option<u64>,
}

/// What the shadows of a recomputation have reached, under their real names.
struct Shadows {
    positions: BTreeMap<String, Positions>,
    times: BTreeMap<String, PartitionTimes>,
    timer_states: BTreeMap<String, TimerState>,
}

fn apply_moves<T>(all: &mut BTreeMap<String, T>, moves: BTreeMap<String, Option<T>>) {
    for (partition, moved) in moves {
        match moved {
            Some(moved) => all.insert(partition, moved),
            None => all.remove(&partition),
        };
    }
}

impl JobMetadata {
    /// Takes in the next entry, or says why it cannot follow those before it.
    pub fn apply(&mut self, entry: Entry) -> Result<(), String> {
        self.check(&entry)?;
        match entry {
            Entry::Opening(metadata) => *self = *metadata,
            Entry::Catalog(catalog) => self.change_catalog(catalog),
            Entry::Intent { txid, intent } => _ = self.intents.insert(txid, intent),
            Entry::Bind { pin, .. } => (self.bound, self.pinned) = (true, self.pinned || pin),
            Entry::Release => {
                let first = self.txid + 1 + u64::from(self.pinned);
                for (_, intent) in self.intents.range_mut(first..) {
                    (intent.inputs, intent.flush) = Default::default();
                }
            }
            Entry::Touch { state, keys, .. } => {
                let lists = self.touched.entry(state).or_default();
                if !lists.contains(&keys) {
                    lists.push(keys);
                }
            }
            Entry::Commit(record) if record.rewinds => self.rewind(record.txid),
            Entry::Commit(record) => {
                // Until a switch, a commit may have only the old job's steps, or only the shadows.
                let has_all_steps = self.catalog.recomputation.is_none();
                if let Some(counters) = record.counters {
                    self.counters.add(counters, has_all_steps && record.epoch != self.epoch);
                }
                (self.txid, self.epoch, self.clock_ms) =
                    (record.txid, record.epoch, record.clock_ms);
                for (spout, moves) in record.moves {
                    apply_moves(self.positions.entry(spout).or_default(), moves);
                }
                for (spout, moves) in record.times {
                    apply_moves(self.times.entry(spout).or_default(), moves);
                }
                self.timer_states.retain(|_, _| !has_all_steps);
                self.timer_states.extend(record.timer_states);
                self.sinks.extend(record.sinks);
                self.rejudged_letters.add(record.refused_again);
                (self.growth, self.backlog) = (self.growth + record.growth, record.backlog);
                self.intents.remove(&record.txid);
                self.touched.clear();
                for (state, positions) in record.external {
                    self.external.entry(state).or_default().extend(positions);
                }
                (self.bound, self.pinned) = (false, false);
            }
            Entry::Sinks(sinks) => self.sinks.extend(sinks),
            Entry::Snapshot(snapshot) => {
                self.snapshot = Some(snapshot);
                self.rewinds.forget_before(snapshot.txid);
                self.dropped_txid.take_if(|txid| *txid <= snapshot.txid);
            }
            Entry::Migration(snapshot, catalog) => {
                self.apply(Entry::Snapshot(snapshot))?;
                self.apply(Entry::Catalog(catalog))?;
            }
            Entry::Shipped(log_position, entries) => {
                self.log_position = Some(log_position);
                entries.into_iter().try_for_each(|entry| self.apply(entry))?;
            }
            Entry::Kept(sink) => {
                self.unpublished
                    .entry(sink)
                    .or_insert(self.log_position.map_or(0, |log_position| log_position.number));
            }
            Entry::Published(sink) => _ = self.unpublished.remove(&sink),
            Entry::Detach => self.log_position = None,
            Entry::Hold(groups) => self.lacking = !groups,
            Entry::Mark(phase, exempt) => self.mark(phase, exempt),
            Entry::Flushed => {
                self.rewinds.point.iter_mut().for_each(|point| point.phase = Phase::Flushed);
            }
            Entry::Settle => self.rewinds.settle(),
            Entry::Replay(letters) => self.replays.add(letters),
            Entry::Withdraw(kept) => {
                for (spout, count) in &kept {
                    let letters = self.replays.of(spout).into_iter().flat_map(|all| all.iter());
                    for letter in letters.skip(*count) {
                        let is_recomputing = self.catalog.recomputation.is_some();
                        self.rejudged_letters.reopen(spout, letter, is_recomputing);
                    }
                }
                self.replays.truncate(kept);
            }
        }
        Ok(())
    }

    /// Renames or forgets what is kept by name, to suit the `catalog` of a changed job.
    fn change_catalog(&mut self, catalog: Catalog) {
        let shadows = self.end_recomputation(&catalog);
        self.rename_steps(&Renames::new(&self.catalog, &catalog.identities));
        self.rename_spouts(&catalog);
        if let Some(Shadows { positions, times, timer_states }) = shadows {
            for (spout, positions) in positions {
                // Only a spout that is new, or has begun anew, goes on from its shadow's positions.
                let recomputation = self.catalog.recomputation.as_ref();
                if recomputation.is_some_and(|own| own.spouts.get(&spout) == Some(&None)) {
                    self.positions.remove(&spout);
                }
                self.positions.entry(spout).or_insert(positions);
            }
            self.times.extend(times);
            self.timer_states.extend(timer_states);
        }
        self.positions.retain(|name, _| catalog.has(name));
        self.times.retain(|name, _| catalog.has(name));
        self.sinks.retain(|name, _| catalog.has(name));
        self.touched.retain(|name, _| catalog.has(name));
        self.external.retain(|name, _| catalog.has(name));
        self.unpublished.retain(|name, _| catalog.has(name));
        for intent in self.intents.values_mut() {
            intent.inputs.retain(|name, _| catalog.items.get(name) == self.catalog.items.get(name));
        }
        self.rewinds.keep_only(&catalog);
        self.replays.retain(|spout| catalog.has(spout));
        let kept_ids = catalog.stored_ids();
        if self.catalog.stored_ids().iter().any(|id| !kept_ids.contains(id)) {
            self.dropped_txid = Some(self.txid);
        }
        self.catalog = catalog;
    }

    /// Removes all traces of the recomputation, unless `catalog` goes on with it. Returns what its
    /// shadows have reached, if `catalog` is the switch.
    fn end_recomputation(&mut self, catalog: &Catalog) -> Option<Shadows> {
        if catalog.recomputation == self.catalog.recomputation {
            return None;
        }
        self.rewinds.note_change();
        let shadows = Shadows {
            positions: take_shadows(&mut self.positions),
            times: take_shadows(&mut self.times),
            timer_states: take_shadows(&mut self.timer_states),
        };
        let is_switch = catalog.switches > self.catalog.switches;
        let spouts = self.catalog.recomputation.iter().flat_map(|ended| ended.spouts.keys());
        self.rejudged_letters.end(spouts.filter(|_| is_switch), catalog.switches);
        if is_switch {
            return Some(shadows);
        }
        for sink in self.catalog.recomputation.iter().flat_map(|given_up| &given_up.new_sinks) {
            self.sinks.remove(sink);
            self.unpublished.remove(sink);
        }
        None
    }

    /// Gives each spout with a new name what is kept under its old one, which may still be in use.
    fn rename_spouts(&mut self, catalog: &Catalog) {
        fn copy<T: Clone>(map: &mut BTreeMap<String, T>, old: &str, new: &str) {
            let copied = map.get(old).cloned();
            map.extend(copied.map(|value| (new.to_owned(), value)));
        }
        // A later catalog may repeat the pairs.
        let pairs = catalog.renamed_spouts.iter().filter(|(new, _)| !self.catalog.has(new));
        for (new, old) in pairs {
            let move_counts = |counters: &mut Counters| {
                if !catalog.has(old) {
                    let moved = counters.spouts.remove(old);
                    counters.spouts.extend(moved.map(|counts| (new.clone(), counts)));
                }
            };
            copy(&mut self.positions, old, new);
            copy(&mut self.times, old, new);
            move_counts(&mut self.counters);
            if let Some(point) = &mut self.rewinds.point {
                copy(&mut point.positions, old, new);
                copy(&mut point.times, old, new);
                move_counts(&mut point.counters);
            }
        }
    }

    /// Moves all that is kept under the name of a keyed step to its new name.
    fn rename_steps(&mut self, renames: &Renames) {
        renames.apply_to_keys(&mut self.timer_states);
        renames.apply_to_labels(&mut self.counters.steps);
        for intent in self.intents.values_mut() {
            renames.apply_to_keys(&mut intent.crowded);
            let flush = intent.flush.take();
            intent.flush = flush.and_then(|(step, target)| Some((renames.apply(&step)?, target)));
        }
        if let Some(point) = &mut self.rewinds.point {
            renames.apply_to_keys(&mut point.timer_states);
            renames.apply_to_labels(&mut point.counters.steps);
            let steps = point.exempt.steps.iter().filter_map(|step| renames.apply(step));
            point.exempt.steps = steps.collect();
        }
    }

    /// Says why an entry cannot come next, if so.
    pub fn check(&self, entry: &Entry) -> Result<(), String> {
        match *entry {
            Entry::Intent { txid, .. } if txid <= self.txid => {
                Err(format!("an intent for txid {txid} follows txid {}", self.txid))
            }
            Entry::Bind { txid, .. }
            | Entry::Touch { txid, .. }
            | Entry::Commit(CommitRecord { txid, .. })
                if txid != self.txid + 1 =>
            {
                Err(format!("txid {txid} follows txid {}", self.txid))
            }
            Entry::Commit(CommitRecord { rewinds: true, .. })
                if self.rewinds.point.is_none() || self.bound =>
            {
                Err(format!("txid {} has no point to go back to", self.txid))
            }
            _ => Ok(()),
        }
    }

    /// Whether an entry would add nothing.
    pub fn implies(&self, entry: &Entry) -> bool {
        matches!(*entry, Entry::Bind { txid, pin } if txid == self.txid + 1 && self.bound && (self.pinned || !pin))
    }

    /// About how many bytes a snapshot would take now.
    pub fn live_bytes(&self) -> u64 {
        let (bytes, growth) = self.snapshot.map_or((0, 0), |taken| (taken.bytes, taken.growth));
        bytes.saturating_add_signed(self.growth - growth)
    }
}

impl JobMetadata {
    pub(super) fn mark(&mut self, phase: Phase, exempt: Exempt) {
        // A flush reads nothing, and its output is withdrawn by the sinks themselves.
        let (positions, sinks) = if phase == Phase::Reading {
            (self.positions.clone(), self.sinks.clone())
        } else {
            Default::default()
        };
        self.rewinds.point = Some(Box::new(RewindPoint {
            phase,
            txid: self.txid,
            positions,
            sinks,
            times: self.times.clone(),
            timer_states: self.timer_states.clone(),
            counters: self.counters.clone(),
            epoch: self.epoch,
            growth: self.growth,
            exempt,
            is_in_store: false,
            precedes_change: false,
        }));
    }

    /// Whether `sink` has committed output that is held back until the input has been read.
    pub fn holds_output_of(&self, sink: &str) -> bool {
        let point = self.rewinds.point.as_ref().filter(|point| point.phase == Phase::Reading);
        point.is_some_and(|point| point.sinks.get(sink) != self.sinks.get(sink))
    }

    /// The commit that goes back to the rewind point.
    pub fn rewind_entry(&self) -> Entry {
        Entry::Commit(CommitRecord { txid: self.txid + 1, rewinds: true, ..Default::default() })
    }

    /// The entry that does away with any rewind point, for whoever rewrites or copies the rows.
    /// What has been read stands, and a flush is left for the next run to do again.
    pub fn entry_to_leave_point(&self) -> Option<Entry> {
        self.rewinds.phase().map(|phase| match phase {
            Phase::Reading => Entry::Settle,
            Phase::Flushing | Phase::Flushed => self.rewind_entry(),
        })
    }

    /// Applies the commit of `rewind_entry`.
    pub(super) fn rewind(&mut self, txid: u64) {
        let Some(point) = self.rewinds.point.take() else { return };
        let RewindPoint { phase, exempt, is_in_store, mut timer_states, .. } = *point;
        let (first, last) = (point.txid + 1, txid - 1);
        if first <= last {
            self.rewinds.undone.push(Undone { first, last, exempt: exempt.states, is_in_store });
        }
        timer_states
            .extend(self.timer_states.extract_if(.., |name, _| exempt.steps.contains(name)));
        (self.txid, self.epoch, self.growth) = (txid, point.epoch, point.growth);
        (self.times, self.timer_states, self.counters) =
            (point.times, timer_states, point.counters);
        self.intents.clear();
        match phase {
            Phase::Reading => {
                (self.positions, self.sinks) = (point.positions, point.sinks);
                self.unpublished.clear();
                self.rewinds.is_unordered = true;
            }
            Phase::Flushing => {}
            Phase::Flushed => {
                self.rewinds.past_flush = Some(PastFlush { txid: point.txid, is_final: false });
            }
        }
    }
}
