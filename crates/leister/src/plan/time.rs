//! Following event time through the graph, from the spouts that have it to the steps that need it.

use super::{Graph, Kind, NodeId};
use crate::runtime::watermarks::{TimeRules, TimedStep};
use std::collections::BTreeSet;

/// What a node has to do with time, if it does more than pass it on.
#[derive(Clone, Copy)]
pub(super) enum Timing {
    /// It gives this spout's records their time.
    Source(usize),
    /// It is the timed step with this index.
    Step(usize),
}

impl Graph {
    pub fn add_event_time(&mut self, node: NodeId, rules: TimeRules) {
        let name = self.nodes[node].name.clone();
        match self.nodes[self.root_of(node)].kind {
            Kind::Spout(spout) if self.parts.time_rules.insert(spout, rules).is_none() => {
                self.nodes[node].timing = Some(Timing::Source(spout));
            }
            Kind::Spout(_) => self.refuse(format!(
                "{name}: the spout has its event time already; give it once, before the stream \
                 branches"
            )),
            _ => self.refuse(format!(
                "{name}: a watermark belongs to a spout's partitions; move this step before any \
                 merge, repartitioning or keyed step"
            )),
        }
    }

    pub fn add_timed_step(&mut self, node: NodeId, step: TimedStep) {
        self.nodes[node].timing = Some(Timing::Step(self.parts.timed_steps.len()));
        self.parts.timed_steps.push(step);
    }

    /// A step named `name` that `inputs` feed, with the event time that reaches it.
    pub fn time_before(&self, name: &str, inputs: impl IntoIterator<Item = NodeId>) -> TimedStep {
        let mut reached = BTreeSet::from_iter(inputs);
        let (mut spouts, mut upstream) = (BTreeSet::new(), BTreeSet::new());
        while let Some(node) = reached.pop_last() {
            match (self.nodes[node].timing, &self.nodes[node].kind) {
                (Some(Timing::Source(spout)), _) => drop(spouts.insert(spout)),
                (Some(Timing::Step(index)), _) => {
                    let step = &self.parts.timed_steps[index];
                    spouts.extend(&step.spouts);
                    upstream
                        .extend(step.upstream.iter().chain(step.spouts.first().and(Some(&index))));
                }
                (None, Kind::Step { input, .. }) => reached.extend([input]),
                (None, Kind::Exchange { senders, .. }) => reached.extend(senders),
                (None, Kind::Spout(_) | Kind::Query(_)) => {}
            }
        }
        let (spouts, upstream) = (Vec::from_iter(spouts), Vec::from_iter(upstream));
        TimedStep { name: name.to_owned(), spouts, upstream, ..TimedStep::default() }
    }

    /// Has the spouts of `stream` wait until those of `table` are read to their end.
    pub fn load_first(&mut self, name: &str, table: NodeId, stream: NodeId) {
        let (tables, streams) = (self.spouts_before(table), self.spouts_before(stream));
        let pairs = &mut self.parts.loaded_first;
        pairs.extend(tables.iter().flat_map(|&table| streams.iter().map(move |&it| (table, it))));
        // Whoever waits for itself, however indirectly, would wait for ever.
        let mut waiting = streams;
        for _ in 0..pairs.len() {
            let next = pairs.iter().filter(|(table, _)| waiting.contains(table)).map(|pair| pair.1);
            waiting.extend(Vec::from_iter(next));
        }
        if !waiting.is_disjoint(&tables) {
            self.refuse(format!(
                "{name}: the table cannot be loaded first, since it needs a spout of the stream \
                 that would wait for it; give the table a spout of its own"
            ));
        }
    }
}
