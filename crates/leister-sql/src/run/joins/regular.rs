//! The join of all rows with all rows.
//!
//! What a batch brings to one side of a key is a *task*, which meets the other side's rows and is
//! then stored. A task that runs out of quota keeps a cursor and goes on in the next batch, and the
//! key's later tasks queue behind it. A task with no rows sweeps out those that have expired.

use super::pairing::Pairing;
use super::sides::{Context, Entry, Held, Move, Sides};
use super::take_key;
use crate::data::{Change, Delta, Row, consolidate};
use crate::plan::node::Join;
use crate::run::Builder;
use crate::run::shape::{Each, Picked};
use leister::internal::{self, Machinery};
use leister::keyed::{MapState, StateSpec, TimeDomain::Processing, ValueState};
use leister::{Result, Stream};
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::sync::Arc;

const TASK_ROWS: usize = 1024;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Head {
    sides: [Held; 2],
    /// The numbers of the tasks that wait.
    #[serde(default, skip_serializing_if = "Range::is_empty")]
    queue: Range<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    sweep_ms: Option<i64>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Task {
    side: usize,
    moves: Vec<Move>,
    /// Once it has begun: the page and the entry that come next.
    cursor: Option<(u64, usize)>,
}

struct Regular {
    pairing: Pairing,
    heads: ValueState<Head>,
    tasks: MapState<u64, Task>,
    sides: Sides,
    /// Whether each entry counts its own partners.
    counts_partners: bool,
    updates: bool,
}

impl Builder<'_> {
    pub(super) fn regular_join(
        &mut self,
        join: &Join,
        name: &str,
        carried: &[usize],
    ) -> Result<Stream<Row>> {
        let updates = join.sides.each_ref().map(|side| side.input.change.is_some());
        let mut side = |at: usize| {
            let (side, updates) = (&join.sides[at], updates[at]);
            let slots =
                [side.input.change.as_slice(), &side.keys, &join.behind(at, carried)].concat();
            let keys = side.keys.len();
            let record = Each(move |row: &mut Picked| {
                let count = if updates { Change::count(row.next()) } else { 1 };
                (take_key(row, keys), (at == 1, count as i8, row.row()))
            });
            self.select(&side.input, &slots, None, &join.identity.owner, record)
        };
        let mut step = internal::by_batch(name, &[side(0)?, side(1)?]);
        let pairing = Pairing::new(join, carried, &self.plan.settings.zone)?;
        let ttl_ms = Some(self.plan.settings.state_ttl.as_millis() as i64).filter(|&ms| ms > 0);
        let pages = internal::part_of_step(&mut step, StateSpec::new(&format!("{name}.pages")));
        let regular = Arc::new(Regular {
            heads: step.value_state(name),
            tasks: internal::part_of_step(&mut step, StateSpec::new(&format!("{name}.tasks"))),
            sides: Sides { pages, updates, ttl_ms },
            counts_partners: (pairing.has_condition() || ttl_ms.is_some())
                && (pairing.can_show(0) || pairing.can_show(1)),
            updates: join.change.is_some(),
            pairing,
        });
        let own = regular.clone();
        step.on_timer(move |_, context| own.on_timer(context).map_err(internal::firm));
        let rows = step
            .on_record(move |rows, context| regular.on_rows(rows, context).map_err(internal::firm));
        Ok(Stream::clone(&rows))
    }
}

impl Regular {
    fn on_rows(&self, rows: Vec<(bool, i8, Row)>, context: &mut Context) -> Result<()> {
        let (mut deltas, mut out) = ([Vec::new(), Vec::new()], Vec::new());
        for (is_right, count, row) in rows {
            let side = usize::from(is_right);
            match context.key().is_null() {
                true if self.pairing.shows(side, 0) => {
                    out.push((self.pairing.pair(side, &row, None), count.into()))
                }
                true => {}
                false => deltas[side].push((row, count.into())),
            }
        }
        let mut head = self.heads.take(context)?.unwrap_or_default();
        let was_idle = head.queue.is_empty();
        // With the right side first, a left row finds the partners of its own batch.
        for (side, mut deltas) in deltas.into_iter().enumerate().rev() {
            if self.sides.updates[side] {
                consolidate(&mut deltas);
            }
            let mut moves = deltas.into_iter().map(|(row, count)| Move {
                row,
                count,
                effect: count,
                partners: 0,
            });
            while moves.len() > 0 {
                let task =
                    Task { side, moves: moves.by_ref().take(TASK_ROWS).collect(), cursor: None };
                self.submit(&mut head, task, context, &mut out)?;
            }
        }
        self.conclude(head, was_idle, out, context)
    }

    fn on_timer(&self, context: &mut Context) -> Result<()> {
        let Some(mut head) = self.heads.take(context)? else { return Ok(()) };
        let mut out = Vec::new();
        while !head.queue.is_empty() {
            let number = head.queue.start;
            let task = self.tasks.remove(context, &number)?;
            match task.map_or(Ok(None), |task| self.work(&mut head, task, context, &mut out))? {
                Some(task) => {
                    self.tasks.put(context, &number, task)?;
                    break;
                }
                None => head.queue.start += 1,
            }
        }
        if head.sweep_ms.take_if(|ms| *ms <= context.processing_time()).is_some() {
            for side in 0..2 {
                self.submit(
                    &mut head,
                    Task { side, moves: Vec::new(), cursor: None },
                    context,
                    &mut out,
                )?;
            }
        }
        self.conclude(head, true, out, context)
    }

    fn submit(
        &self,
        head: &mut Head,
        task: Task,
        context: &mut Context,
        out: &mut Vec<Delta>,
    ) -> Result<()> {
        let rest =
            if head.queue.is_empty() { self.work(head, task, context, out)? } else { Some(task) };
        if let Some(task) = rest {
            self.tasks.put(context, &head.queue.end, task)?;
            head.queue.end += 1;
        }
        Ok(())
    }

    fn conclude(
        &self,
        mut head: Head,
        needs_reminder: bool,
        out: Vec<Delta>,
        context: &mut Context,
    ) -> Result<()> {
        let now_ms = context.processing_time();
        match self.updates {
            true => Change::of_deltas(out, |row| context.emit(row)),
            false => out
                .into_iter()
                .flat_map(|(row, count)| std::iter::repeat_n(row, count as usize))
                .for_each(|row| context.emit(row)),
        }
        if head.queue.is_empty() && head.sides.iter().all(Held::is_empty) {
            return Ok(());
        } else if !head.queue.is_empty() && needs_reminder {
            context.remind(Processing, now_ms)?;
        }
        if let (Some(ttl_ms), None) = (self.sides.ttl_ms, head.sweep_ms) {
            context.remind(Processing, *head.sweep_ms.insert(now_ms.saturating_add(ttl_ms)))?;
        }
        self.heads.set(context, head)
    }

    /// Gives the task back if it is not done.
    fn work(
        &self,
        head: &mut Head,
        mut task: Task,
        context: &mut Context,
        out: &mut Vec<Delta>,
    ) -> Result<Option<Task>> {
        let (side, now_ms) = (task.side, context.processing_time());
        let [own, other] =
            head.sides.get_disjoint_mut([side, 1 - side]).expect("there are two sides");
        if task.cursor.is_none() {
            for step in &mut task.moves {
                self.sides.weigh(own, side, step, context)?;
                step.partners = if self.counts_partners { 0 } else { other.total };
            }
            self.meet(&mut task, own.total, &mut other.inline, context, out)?;
            other.inline.retain(|entry| self.sides.is_alive(entry, now_ms));
        }
        let (first_page, first_entry) = *task.cursor.get_or_insert_default();
        let effect: i64 = task.moves.iter().map(|step| step.effect).sum();
        let flips = self.pairing.shows(1 - side, own.total)
            != self.pairing.shows(1 - side, own.total + effect);
        if other.pages > 0 && (self.pairing.gives_pairs() || self.counts_partners || flips) {
            // One entry is free, so that a task always gets on.
            let mut is_first = true;
            for page in
                self.sides.pages.range(context, (1 - side, first_page)..=(1 - side, u64::MAX))?
            {
                let (page, mut entries) = page?;
                let (from, all) =
                    (if page.1 == first_page { first_entry } else { 0 }, entries.len());
                let mut pay = || {
                    (0..task.moves.len().max(1)).all(|_| context.spend())
                        | std::mem::take(&mut is_first)
                };
                let until = (from..all).find(|_| !pay()).unwrap_or(all);
                let is_changed =
                    self.meet(&mut task, own.total, &mut entries[from..until], context, out)?;
                entries.retain(|entry| until < all || self.sides.is_alive(entry, now_ms));
                if is_changed || entries.len() < all {
                    self.sides.edit(other, page, context, |stored| *stored = entries)?;
                }
                if until < all {
                    return Ok(Some(Task { cursor: Some((page.1, until)), ..task }));
                }
            }
        }
        self.sides.store(own, side, task.moves, context, |row, partners, count| {
            if count != 0 && self.pairing.shows(side, partners) {
                out.push((self.pairing.pair(side, row, None), count));
            }
        })?;
        Ok(None)
    }

    /// Brings a task's rows, of a side that has `total` so far, to some entries of the other side.
    /// Says whether that has changed any of them.
    fn meet(
        &self,
        task: &mut Task,
        total: i64,
        entries: &mut [Entry],
        context: &Context,
        out: &mut Vec<Delta>,
    ) -> Result<bool> {
        let Self { pairing, counts_partners, .. } = self;
        let (side, moves, now_ms) = (task.side, &task.moves, context.processing_time());
        let is_present = |entry: &Entry| entry.count > 0 && self.sides.is_alive(entry, now_ms);
        let [mut gains, mut found] =
            [entries.len(), moves.len()].map(|all| vec![0; all * usize::from(*counts_partners)]);
        if pairing.gives_pairs() || *counts_partners {
            let present = entries.iter().enumerate().filter(|(_, entry)| is_present(entry));
            let pairs = present.flat_map(|(at, entry)| {
                let steps = moves.iter().enumerate().filter(|(_, step)| step.effect != 0);
                steps.map(move |(own, step)| {
                    ((at, own), pairing.pair(side, &step.row, Some(&entry.row)))
                })
            });
            pairing.meeting(pairs, context.batch(), |(at, own), pair| {
                let (count, effect) = (entries[at].count, moves[own].effect);
                if pairing.gives_pairs() {
                    out.push((pair, count * effect));
                }
                if *counts_partners {
                    (gains[at], found[own]) = (gains[at] + effect, found[own] + count);
                }
            })?;
        }
        task.moves.iter_mut().zip(found).for_each(|(step, found)| step.partners += found);
        if !pairing.can_show(1 - side) {
            return Ok(false);
        }
        let effect: i64 = task.moves.iter().map(|step| step.effect).sum();
        for (at, entry) in entries.iter_mut().enumerate().filter(|(_, entry)| is_present(entry)) {
            let (before, gain) =
                if *counts_partners { (entry.partners, gains[at]) } else { (total, effect) };
            let [was, is] =
                [before, before + gain].map(|it| i64::from(pairing.shows(1 - side, it)));
            if was != is {
                out.push((pairing.pair(1 - side, &entry.row, None), (is - was) * entry.count));
            }
            entry.partners += gains.get(at).unwrap_or(&0);
        }
        Ok(gains.iter().any(|&gain| gain != 0))
    }
}
