//! Working out a job's guarantee. A *pairing* is one spout with one state or sink that its records
//! reach, and the job is as weak as its pairings together.

use super::{Effect, Guarantee};
use super::{Graph, Kind, NodeId};
use crate::connector::spout::Replay;
use crate::error::{Error, Result};
use std::collections::BTreeSet;

impl Graph {
    /// The spouts whose records reach `node`.
    pub(super) fn spouts_before(&self, node: NodeId) -> BTreeSet<usize> {
        let mut reached = BTreeSet::from([node]);
        let mut spouts = BTreeSet::new();
        while let Some(node) = reached.pop_last() {
            match &self.nodes[node].kind {
                Kind::Spout(spout) => drop(spouts.insert(*spout)),
                Kind::Step { input, .. } => reached.extend([input]),
                Kind::Exchange { senders, .. } => reached.extend(senders),
                Kind::Query(_) => {}
            }
        }
        spouts
    }

    /// Each pairing that is weaker than exactly-once, with its guarantee and a description.
    fn weak_pairings(&self) -> Vec<(Guarantee, String)> {
        let mut weak = Vec::new();
        for Effect { node, name, semantics, may_repeat, .. } in &self.effects {
            if *may_repeat {
                weak.push((
                    Guarantee::AtLeastOnce,
                    format!("the sink {name:?} may repeat a record"),
                ));
            }
            for spout in self.spouts_before(*node).into_iter().map(|at| &self.parts.spouts[at]) {
                let replay = spout.part.replay();
                let state = semantics.map(|semantics| format!("{semantics} state "));
                let kind = match replay {
                    Replay::Transactional => "transactional",
                    Replay::Opaque => "opaque",
                    Replay::AtLeastOnce => "at-least-once",
                    Replay::AtMostOnce => "at-most-once",
                };
                let pairing = format!(
                    "the {kind} spout {:?} feeds the {}{name:?}",
                    spout.name,
                    state.unwrap_or("state or sink ".into())
                );
                weak.push((Guarantee::of(replay, *semantics), pairing));
            }
        }
        weak.retain(|(guarantee, _)| *guarantee != Guarantee::ExactlyOnce);
        weak
    }

    pub fn guarantee(&self) -> Guarantee {
        self.weak_pairings().iter().fold(Guarantee::ExactlyOnce, |all, (one, _)| all.and(*one))
    }

    /// The job's guarantee as text, with each weak pairing and each caveat.
    pub fn describe_guarantee(&self) -> String {
        let reasons = self.weak_pairings().into_iter().map(|(_, pairing)| pairing);
        let unconditional =
            self.effects.iter().filter(|effect| !effect.conditional).map(|effect| {
                format!(
                    "{:?} does not write conditionally, so a write that times out and lands later \
                     can make it wrong",
                    effect.name
                )
            });
        [self.guarantee().to_string()]
            .into_iter()
            .chain(reasons)
            .chain(unconditional)
            .collect::<Vec<_>>()
            .join("; ")
    }

    /// Refuses a job whose guarantee is weaker than the one that it has accepted.
    pub(super) fn check_guarantee(&self) -> Result<()> {
        let accepted = self.accepted.unwrap_or(Guarantee::ExactlyOnce);
        match self
            .weak_pairings()
            .into_iter()
            .find(|(guarantee, _)| accepted.and(*guarantee) != accepted)
        {
            None => Ok(()),
            Some((guarantee, pairing)) => Err(Error::usage(format!(
                "{pairing}, which is only {guarantee}; use a transactional or opaque spout with \
                 opaque or local state and exact sinks, or call topology.accept(Guarantee::{:?})",
                self.guarantee()
            ))),
        }
    }
}
