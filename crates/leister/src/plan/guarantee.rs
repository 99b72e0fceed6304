//! Working out what a job promises, from each spout and each state or sink that its records reach.

use super::{Graph, Kind, NodeId};
use crate::error::{Error, Result};
use crate::io::outside::Semantics;
use crate::io::spout::Replay;
use std::collections::BTreeSet;
use std::fmt;

/// How often each record takes effect, whatever fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Guarantee {
    /// Once.
    ExactlyOnce,
    /// A failure may repeat records.
    AtLeastOnce,
    /// A failure may lose records.
    AtMostOnce,
    /// A failure may repeat some records and lose others.
    BestEffort,
}

impl fmt::Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ExactlyOnce => "exactly-once",
            Self::AtLeastOnce => "at-least-once",
            Self::AtMostOnce => "at-most-once",
            Self::BestEffort => "best-effort",
        })
    }
}

impl Guarantee {
    /// The best that can be said of two together.
    pub(crate) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::ExactlyOnce, weaker) | (weaker, Self::ExactlyOnce) => weaker,
            _ if self == other => self,
            _ => Self::BestEffort,
        }
    }

    /// `state` is `None` for local state and sinks, which commit with the positions.
    fn of(spout: Replay, state: Option<Semantics>) -> Self {
        let of_spout = match spout {
            Replay::Transactional | Replay::Opaque => Self::ExactlyOnce,
            Replay::AtLeastOnce => Self::AtLeastOnce,
            Replay::AtMostOnce => Self::AtMostOnce,
        };
        of_spout.and(match state {
            Some(Semantics::Transactional) if spout != Replay::Transactional => Self::BestEffort,
            Some(Semantics::NonTransactional) => Self::AtLeastOnce,
            _ => Self::ExactlyOnce,
        })
    }
}

/// A step whose effects last.
pub(crate) struct Effect {
    pub node: NodeId,
    pub name: String,
    pub semantics: Option<Semantics>,
    pub conditional: bool,
}

impl Graph {
    pub(super) fn spouts_before(&self, node: NodeId) -> BTreeSet<usize> {
        let (mut reached, mut spouts) = (BTreeSet::from([node]), BTreeSet::new());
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

    /// Each pairing that is less than exactly-once, with the reason.
    fn weak_pairings(&self) -> Vec<(Guarantee, String)> {
        let mut weak = Vec::new();
        for Effect { node, name, semantics, .. } in &self.effects {
            for spout in self.spouts_before(*node).into_iter().map(|at| &self.parts.spouts[at]) {
                let (replay, state) =
                    (spout.part.replay(), semantics.map(|it| format!("{it} state ")));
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

    /// The guarantee with its reasons and reservations.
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

    pub(super) fn check_guarantee(&self) -> Result<()> {
        let accepted = self.accepted.unwrap_or(Guarantee::ExactlyOnce);
        match self
            .weak_pairings()
            .into_iter()
            .find(|(guarantee, _)| accepted.and(*guarantee) != accepted)
        {
            None => Ok(()),
            Some((guarantee, pairing)) => Err(Error::usage(format!(
                "{pairing}, which is only {guarantee}; use a transactional or opaque spout and \
                 opaque or local state, or call topology.accept(Guarantee::{:?})",
                self.guarantee()
            ))),
        }
    }
}
