//! What a running job is waiting for, and what to do about it.

use super::{Sighting, Task, Trouble};
use crate::changelog::ledger::Ledger;
use crate::changelog::times::NO_TIME;
use crate::clock;
use crate::runtime::outline::BlockKind;
use crate::runtime::watermarks::TimedStep;
use crate::runtime::{Launch, Shared};
use crate::state::Reason;
use std::time::Duration;

/// One call that takes longer than this is named.
const STUCK: Duration = Duration::from_secs(2);

fn span(ms: u64) -> humantime::FormattedDuration {
    humantime::format_duration(Duration::from_millis(if ms < 1000 { ms } else { ms / 1000 * 1000 }))
}

fn moment(ms: i64) -> String {
    jiff::Timestamp::from_millisecond(ms).map_or_else(|_| clock::show(ms), |it| it.to_string())
}

impl Launch {
    fn ending(&self) -> Option<Reason> {
        Some(match self.progress.outcome()? {
            Ok(()) => Reason::new(
                "ended",
                "The job has ended.",
                "Run it with --follow to have it wait for more input.",
            ),
            Err(error) => Reason::new(
                "failed",
                format!("The job has failed: {error}."),
                "Remove the cause, and run it again.",
            ),
        })
    }

    /// What keeps the job from committing at all, as far as this process knows. It waits for nothing.
    pub fn halt(&self) -> Option<Reason> {
        let sighting =
            self.shared().map_or_else(|_| self.watch.sighting(None), |it| it.own_sighting());
        self.ending().or_else(|| outages(&sighting).next())
    }

    /// The main reason comes first. With them is what all members have seen.
    pub fn why(&self) -> (Vec<Reason>, Sighting) {
        let Ok(shared) = self.shared() else {
            let sighting = self.watch.sighting(None);
            return (self.ending().into_iter().chain(outages(&sighting)).collect(), sighting);
        };
        let mut sighting = shared.own_sighting();
        shared.peers.iter().flat_map(|peers| peers.sightings()).for_each(|it| sighting.absorb(it));
        let ledger = shared.storage.changelog().ledger().clone();
        let inquiry = Inquiry { shared: &shared, ledger, sighting: &sighting };
        (self.ending().map_or_else(|| inquiry.reasons(), |ending| vec![ending]), sighting)
    }
}

fn outages(sighting: &Sighting) -> impl Iterator<Item = Reason> {
    const WAITS: &str =
        "Bring it back, or check its address; the job then goes on by itself, with nothing lost.";
    let changelog = sighting.changelog.iter();
    let changelog = changelog
        .map(|error| Reason::new("outage", format!("Nothing can commit: {error}."), WAITS));
    changelog.chain(sighting.troubles.iter().filter_map(|(trouble, message)| match trouble {
        Trouble::Regrouping => Some(Reason::new(
            "regrouping",
            format!("The cluster is regrouping: {message}."),
            "If this lasts, check that the members reach ZooKeeper, the changelog and each other.",
        )),
        Trouble::Outage | Trouble::Sink => {
            Some(Reason::new("outage", format!("The job waits for a server: {message}."), WAITS))
        }
        Trouble::Retry | Trouble::Partitions(_) => None,
    }))
}

struct Inquiry<'a> {
    shared: &'a Shared,
    ledger: Ledger,
    sighting: &'a Sighting,
}

impl Inquiry<'_> {
    fn reasons(&self) -> Vec<Reason> {
        let mut reasons = Vec::from_iter(outages(self.sighting));
        if reasons.is_empty() {
            reasons.extend(self.troubles().chain(self.stuck()));
        }
        if reasons.is_empty() {
            reasons.extend(self.backlog().into_iter().chain(self.lateness()));
            let steps = self.shared.dataflow.parts.timed_steps.iter();
            reasons.extend(steps.filter_map(|step| self.time(step)).take(3));
            reasons.extend(self.unpublished().into_iter().chain(self.dead_end()));
        }
        if reasons.is_empty() {
            reasons.push(self.idle());
        }
        reasons
    }

    fn troubles(&self) -> impl Iterator<Item = Reason> {
        self.sighting.troubles.iter().filter_map(|(trouble, message)| match *trouble {
            Trouble::Retry => Some(Reason::new(
                "retry",
                format!("A batch has failed, and is being retried: {message}."),
                format!("Remove the cause; the job stops after {} attempts.", self.shared.options.max_attempts),
            )),
            Trouble::Partitions(spout) => Some(Reason::new(
                "partition-down",
                format!("The spout {:?} cannot read {message}.", self.shared.dataflow.parts.spouts[spout].name),
                "Bring that back; the log has its error. Other partitions go on, but the watermark waits.",
            )),
            _ => None,
        })
    }

    /// Its name, and how to make it faster.
    fn describe(&self, task: Task) -> (String, &'static str) {
        let Some(block) = task.block().map(|at| &self.shared.dataflow.outline.blocks[at]) else {
            return ("writing the changelog".into(), "Check the disk or the store that it is on.");
        };
        let remedy = match (task, block.kind) {
            (Task::Write(_), _) => "Check what it writes to; more workers will not help.",
            (Task::Plan(_), _) => "Check what it reads from; more workers will not help.",
            (_, BlockKind::State) => {
                "Give the job more --workers, or more --memory if its state is larger than that."
            }
            _ => {
                "Make that cheaper, check any server that it calls, or give the job more --workers."
            }
        };
        (block.name.clone(), remedy)
    }

    fn stuck(&self) -> Option<Reason> {
        let (task, time) = self.sighting.current.iter().max_by_key(|(_, time)| *time)?;
        let ((name, remedy), shown) = (self.describe(*task), span(time.as_millis() as u64));
        (*time >= STUCK).then(|| {
            Reason::new("stuck", format!("The job has waited {shown} for {name}."), remedy)
        })
    }

    /// Whichever of the workers, the planner and the committer is busiest sets the pace.
    fn backlog(&self) -> Option<Reason> {
        let crew = |task: &Task| match task {
            Task::Work(_) => (0, self.shared.layout.workers() as f64),
            Task::Plan(_) => (1, 1.0),
            Task::Write(_) | Task::Commit => (2, 1.0),
        };
        let mut busy = [0.0; 3];
        self.sighting
            .load
            .iter()
            .for_each(|(task, load)| busy[crew(task).0] += load / crew(task).1);
        let rank = |(task, load): &(Task, f64)| (busy[crew(task).0], *load);
        let (task, load) =
            self.sighting.load.iter().reduce(|a, b| if rank(b) > rank(a) { b } else { a })?;
        let ((name, remedy), lag) = (self.describe(*task), self.ledger.backlog);
        let percent = (100.0 * load / crew(task).1).min(100.0);
        let is_behind = lag > 0 || self.ledger.agendas.values().any(|agenda| agenda.behind);
        let what = format!(
            "The job is catching up, with a lag of {lag}; the slowest part is {name}, which takes {percent:.0}% of the time."
        );
        is_behind.then(|| Reason::new("behind", what, remedy))
    }

    fn lateness(&self) -> Option<Reason> {
        let commits = self.shared.watch.commits();
        let (read, late) =
            commits.iter().fold((0, 0), |sum, it| (sum.0 + it.read, sum.1 + it.late));
        (late > 0 && 2 * late >= read).then(|| {
            Reason::new(
                "late",
                format!("Of the last {read} records, {late} came after the watermark had passed them."),
                "Give the watermark a longer delay, and look for a time far in the future that has moved it.",
            )
        })
    }

    /// What a step's next window or timer waits for.
    fn time(&self, step: &TimedStep) -> Option<Reason> {
        let (agenda, parts) = (self.ledger.agendas.get(&step.name)?, &self.shared.dataflow.parts);
        let due = agenda.first_timer.filter(|&due| due > agenda.watermark)?;
        let waits = format!("The step {:?} has results due at {}", step.name, moment(due));
        if step.by_clock {
            return Some(Reason::new(
                "clock",
                format!("{waits}, by the clock."),
                "They come by themselves.",
            ));
        }
        let partitions = step.spouts.iter().flat_map(|&spout| {
            let times = self.ledger.times.get(&parts.spouts[spout].name).into_iter().flatten();
            times
                .filter(|(_, time)| time.active)
                .map(move |(name, time)| (time.watermark, spout, name))
        });
        let at = |time| if time == NO_TIME { "its start".into() } else { moment(time) };
        let Some((time, spout, partition)) = partitions.min() else {
            let what = format!(
                "{waits}, but every partition is idle, so its watermark stays at {}.",
                at(agenda.watermark)
            );
            return Some(Reason::new(
                "watermark",
                what,
                "Later records move it; a run without --follow closes all windows.",
            ));
        };
        let what = format!(
            "{waits}, but the partition {partition:?} of the spout {:?} holds the watermark at {}.",
            parts.spouts[spout].name,
            at(time)
        );
        let remedy = match parts.time_rules.get(&spout).and_then(|rules| rules.idle_ms) {
            Some(ms) => format!(
                "Later records there move it. After {} of silence, later records elsewhere do too.",
                span(ms as u64)
            ),
            None => {
                "Later records there move it; if none will come, give the spout an idle timeout."
                    .into()
            }
        };
        // Otherwise the step waits for one before it, which has a reason of its own.
        (time < due || step.upstream.is_empty()).then(|| Reason::new("watermark", what, remedy))
    }

    fn unpublished(&self) -> Option<Reason> {
        let Shared { dataflow, options, .. } = self.shared;
        let left_ms = self.sighting.publishes_at_ms?.saturating_sub(options.clock.now_ms());
        dataflow.parts.sinks.iter().any(|sink| sink.part.folder().is_some()).then(|| {
            let what =
                format!("Output is committed, and its files appear within {}.", span(left_ms));
            Reason::new("unpublished", what, "A shorter --roll-interval publishes them sooner.")
        })
    }

    fn dead_end(&self) -> Option<Reason> {
        let blocks = self.shared.dataflow.outline.blocks.iter();
        let mut steps = blocks.filter(|block| !block.exits.is_empty()).filter_map(|block| {
            let agendas = &self.ledger.agendas;
            let waits = agendas
                .iter()
                .any(|(name, it)| it.first_timer.is_some() && block.name.contains(name));
            Some((block, self.ledger.books.steps.get(&block.book).filter(|_| !waits)?))
        });
        let (block, book) = steps.find(|(_, book)| book.records_in > 0 && book.records_out == 0)?;
        let what = format!(
            "No record has left {}, though it has taken in {}.",
            block.name, book.records_in
        );
        Some(Reason::new(
            "filtered",
            what,
            "Check its filter or its join's keys against the input.",
        ))
    }

    fn idle(&self) -> Reason {
        let has_read = |name| self.ledger.books.spouts.get(name).is_some_and(|book| book.read > 0);
        match self.shared.dataflow.parts.spouts.iter().find(|spout| !has_read(&spout.name)) {
            Some(spout) => {
                let place = Some(spout.part.location()).filter(|it| !it.is_empty());
                let place = place.map(|it| format!(" at {it}")).unwrap_or_default();
                let what = format!("The spout {:?} has found no records{place}.", spout.name);
                Reason::new(
                    "no-input",
                    what,
                    "Check that this is where they go; a line counts once it has its line break.",
                )
            }
            None => Reason::new(
                "caught-up",
                "The job has read all its input, and waits for more.",
                "Nothing is wrong here.",
            ),
        }
    }
}
