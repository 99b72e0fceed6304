//! The nodes of a plan: what makes the rows of a relation.

use super::relation::{Relation, Windowing, slots_in};
use super::table::Table;
use crate::data::Value;
use crate::functions::aggregates::Aggregate;
use crate::functions::over::{Direction, Function, Reach};
use datafusion_expr::Expr;
use std::collections::BTreeSet;
use std::rc::Rc;

pub(crate) enum Node {
    /// One row with no columns, in the statement of this name.
    Single(String),
    Table(Rc<Table>),
    Union(Union),
    Groups(Groups),
    Join(Box<Join>),
    Rank(Rank),
    Over(Over),
}

/// What tells a state from all others.
pub(crate) struct Identity {
    /// The view or the table whose statement has it.
    pub owner: String,
    pub kind: &'static str,
    /// All that its rows depend on, but for filters and for the columns that it only carries.
    pub meaning: String,
    /// The same with the filters.
    pub detail: String,
}

pub(crate) struct Union {
    /// It has no state, but is part of what a later one means.
    pub identity: Identity,
    /// If any updates, each one's output ends in its change.
    pub inputs: Vec<Relation>,
}

/// It makes the keys, then a window's three columns, then the results, and last the change if it
/// has no window but has results or an input that updates.
pub(crate) struct Groups {
    pub identity: Identity,
    /// Its output is the keys, then the arguments that are not constant, then any change.
    pub input: Relation,
    pub keys: usize,
    /// How many slots it makes.
    pub width: usize,
    pub calls: Vec<(Aggregate, Option<Value>)>,
    pub window: Option<Windowing>,
    /// Whether the rows are in windows already, so that its own is just their last instant.
    pub regroups: bool,
}

impl Groups {
    /// Whether it keeps the values of some argument beyond any window.
    pub fn keeps_values(&self) -> bool {
        let retracts = self.input.change.is_some();
        let needs = |call: &Aggregate| call.is_distinct || (retracts && !call.can_subtract());
        self.window.is_none() && self.calls.iter().any(|(call, _)| needs(call))
    }
}

/// Its slots are the columns of both sides, and then any change.
pub(crate) struct Join {
    pub identity: Identity,
    pub sides: [Side; 2],
    pub method: Method,
    pub gives: Gives,
    /// What a pair must meet besides its keys, unless that can wait until after the join. It reads
    /// the slots of the relation, which has the join's.
    pub condition: Option<(Relation, Expr)>,
    pub change: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Gives {
    Pairs,
    /// The left rows that have a partner.
    Matched,
    /// Those that have none.
    Unmatched,
}

pub(crate) enum Method {
    /// With the bounds on the right time less the left, both included.
    Interval(i64, i64),
    /// Rows wait for the end of their window.
    Window,
    /// Rows are kept for good, or for the time to live.
    Regular,
    /// The right side is the versions of rows, of which those whose slot is not true are deletions.
    Versions {
        is_live: usize,
        by_clock: bool,
    },
    Lookup(Rc<Table>),
}

pub(crate) struct Side {
    pub input: Relation,
    pub keys: Vec<usize>,
    /// The event time, for a method that goes by it.
    pub time: Option<usize>,
    /// Whether a row with no partner is a result too.
    pub is_kept: bool,
}

/// A `ROW_NUMBER`, and the slot that it fills.
#[derive(Clone)]
pub(crate) struct Ranking {
    pub slot: usize,
    pub partition: Vec<usize>,
    pub order: Vec<(usize, Direction)>,
}

/// The first rows of each partition. It has the slots of its input, under the same numbers.
pub(crate) struct Rank {
    pub identity: Identity,
    pub input: Relation,
    pub ranking: Ranking,
    pub limit: usize,
    /// If each partition lies in one window: the slot of that window's time.
    pub window: Option<usize>,
    pub change: Option<usize>,
}

/// Functions of the rows so far. It has the slots of its input, under the same numbers.
pub(crate) struct Over {
    pub identity: Identity,
    pub input: Relation,
    pub partition: Vec<usize>,
    pub time: usize,
    /// Each with the slots of its arguments, and that of its result.
    pub calls: Vec<(Function, Vec<usize>, usize)>,
}

impl Over {
    /// How long it remembers a row, if every frame is bounded by time.
    pub fn reach_ms(&self) -> Option<i64> {
        self.calls.iter().try_fold(0, |longest, (function, ..)| match function {
            Function::Aggregate(_, Reach::Range(ms)) => Some(longest.max((*ms)?)),
            _ => None,
        })
    }
}

impl Join {
    /// How many slots are the left side's.
    pub fn left_width(&self) -> usize {
        self.sides[0].input.output.len()
    }

    /// The slots in a side's input that stand behind some of the join's own.
    pub fn behind(&self, side: usize, slots: &[usize]) -> Vec<usize> {
        let (first, input) = (side * self.left_width(), &self.sides[side].input);
        slots
            .iter()
            .filter_map(|slot| input.output.get(slot.checked_sub(first)?))
            .copied()
            .collect()
    }
}

impl Node {
    /// That of its state, if it has one.
    pub fn identity(&self) -> Option<&Identity> {
        match self {
            Self::Join(join) => Some(&join.identity),
            Self::Groups(Groups { identity, .. })
            | Self::Rank(Rank { identity, .. })
            | Self::Over(Over { identity, .. }) => Some(identity),
            _ => None,
        }
    }

    /// For a node that keeps only the columns that are needed: the slots of its inputs that it
    /// carries, in order, if `wanted` are read of it.
    pub fn carried(&self, wanted: &BTreeSet<usize>) -> Option<Vec<usize>> {
        let mut slots = wanted.clone();
        match self {
            Self::Join(join) if let Method::Interval(..) = join.method => return None,
            Self::Join(join) => {
                slots.extend(join.condition.iter().flat_map(|(_, condition)| slots_in(condition)));
                slots.retain(|&slot| Some(slot) != join.change);
            }
            Self::Rank(Rank { ranking, change, .. }) => {
                slots.extend(ranking.order.iter().map(|(slot, _)| slot));
                slots.retain(|&slot| slot != ranking.slot && Some(slot) != *change);
            }
            Self::Over(over) => slots.retain(|&slot| over.calls.iter().all(|call| call.2 != slot)),
            _ => return None,
        }
        Some(Vec::from_iter(slots))
    }

    /// Each input, with the slots that are read of it if the node carries those given.
    pub fn inputs(&self, carried: Option<&[usize]>) -> Vec<(&Relation, Vec<usize>)> {
        let all = |parts: &[&[usize]]| [carried.unwrap_or_default(), &parts.concat()].concat();
        match self {
            Self::Single(_) | Self::Table(_) => Vec::new(),
            Self::Union(Union { inputs, .. }) => {
                inputs.iter().map(|input| (input, input.output.clone())).collect()
            }
            Self::Groups(Groups { input, window, .. }) => {
                vec![(input, all(&[&input.output, window.as_ref().map(|it| it.time).as_slice()]))]
            }
            Self::Join(join) => {
                let side = |at: usize| {
                    let Side { input, keys, time, .. } = &join.sides[at];
                    let mut slots = carried.map_or(input.output.clone(), |it| join.behind(at, it));
                    if let (1, Method::Versions { is_live, .. }) = (at, &join.method) {
                        slots.push(*is_live);
                    }
                    (input, [&slots, keys, time.as_slice()].concat())
                };
                (0..if let Method::Lookup(_) = join.method { 1 } else { 2 }).map(side).collect()
            }
            Self::Rank(Rank { input, ranking, window, .. }) => {
                vec![(input, all(&[&ranking.partition, window.as_slice()]))]
            }
            Self::Over(Over { input, partition, time, calls, .. }) => {
                let arguments = Vec::from_iter(calls.iter().flat_map(|call| &call.1).copied());
                vec![(input, all(&[partition, &[*time], &arguments]))]
            }
        }
    }
}
