//! A relation: a node that makes rows, and the stateless steps that follow it.
//!
//! Every column along the way has a numbered *slot*. The node's own come first, and each step that
//! makes columns adds more.

use super::describe;
use super::table::Table;
use crate::data::Value;
use crate::data::types::Type;
use crate::functions::Typed;
use crate::functions::aggregates::Aggregate;
use crate::functions::kernel::Kernel;
use crate::functions::windows::Shape;
use crate::mistake::{Result, refuse};
use datafusion_common::Column;
use datafusion_expr::Expr;
use std::collections::BTreeSet;
use std::ops::Range;
use std::rc::Rc;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Plain,
    /// A watermark holds for it.
    EventTime,
    /// It is `PROCTIME()`.
    Clock,
}

#[derive(Clone, Debug)]
pub(crate) struct Slot {
    pub ty: Type,
    /// What it is, in terms of the tables' columns.
    pub text: String,
    pub role: Role,
}

impl Slot {
    pub fn change() -> Self {
        Self { ty: Type::Int8, text: "change".into(), role: Role::Plain }
    }
}

#[derive(Clone)]
pub(crate) enum Step {
    Compute(usize, Expr),
    Filter(Expr),
    /// A row for each item. With `outer`, a row that has none stays, with nulls.
    Unnest {
        of: Expr,
        slots: Range<usize>,
        outer: bool,
    },
    Window(Windowing),
}

/// A row for each window, with its start, end and time in three slots.
#[derive(Clone)]
pub(crate) struct Windowing {
    pub shape: Shape,
    pub time: usize,
    pub partition: Vec<usize>,
    pub first: usize,
}

pub(crate) enum Node {
    /// One row with no columns, in the statement of this name.
    Single(String),
    Table(Rc<Table>),
    Union(Union),
    Groups(Groups),
    Join(Join),
}

/// What tells a state from all others.
pub(crate) struct Identity {
    /// The view or the table whose statement has it.
    pub owner: String,
    pub kind: &'static str,
    /// All that its rows depend on, but for filters.
    pub meaning: String,
    /// The same with the filters.
    pub detail: String,
}

pub(crate) struct Union {
    /// It has no state, but is part of what a later one means.
    pub identity: Identity,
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
}

impl Groups {
    /// Whether it keeps the values of a `DISTINCT` beyond any window.
    pub fn counts_distinct(&self) -> bool {
        self.window.is_none() && self.calls.iter().any(|(call, _)| call.is_distinct)
    }
}

/// It makes the columns of both sides.
pub(crate) struct Join {
    pub identity: Identity,
    pub sides: [Side; 2],
    /// The bounds on the right time less the left, both included.
    pub bounds_ms: (i64, i64),
}

pub(crate) struct Side {
    pub input: Relation,
    pub keys: Vec<usize>,
    pub time: usize,
    /// Whether a row with no partner is a result too.
    pub is_kept: bool,
}

#[derive(Clone)]
pub(crate) struct Relation {
    pub node: Rc<Node>,
    pub slots: Vec<Slot>,
    pub steps: Vec<Step>,
    /// The slots of its columns, and their names.
    pub output: Vec<usize>,
    pub names: Vec<String>,
    /// Slots in which no two current rows are the same.
    pub unique: Option<Vec<usize>>,
    /// If it updates its rows: the slot that holds each one's change.
    pub change: Option<usize>,
}

pub(crate) fn column(slot: usize) -> Expr {
    Expr::Column(Column::new_unqualified(slot.to_string()))
}

/// The slot that `expr` merely reads.
pub(crate) fn slot_of(expr: &Expr) -> Option<usize> {
    expr.try_as_col()?.name.parse().ok()
}

pub(crate) fn slots_in(expr: &Expr) -> BTreeSet<usize> {
    expr.column_refs().iter().filter_map(|column| column.name.parse().ok()).collect()
}

impl Relation {
    pub fn new(node: Node, slots: Vec<Slot>) -> Self {
        let output = Vec::from_iter(0..slots.len());
        Self {
            node: Rc::new(node),
            slots,
            steps: Vec::new(),
            output,
            names: Vec::new(),
            unique: None,
            change: None,
        }
    }

    /// Names its columns, with a number after any name that is taken.
    pub fn rename(&mut self, names: impl IntoIterator<Item = String>) {
        let mut taken = BTreeSet::new();
        let distinct = |name: String| {
            let mut spellings =
                [name.clone()].into_iter().chain((0..).map(|number| format!("{name}{number}")));
            spellings.find(|name| taken.insert(name.clone()))
        };
        self.names = names.into_iter().filter_map(distinct).collect();
    }

    /// A text that is like no other slot's.
    pub fn distinct_text(slots: &[Slot], text: String) -> String {
        let mut spellings =
            [text.clone()].into_iter().chain((2..).map(|number| format!("{text}#{number}")));
        spellings.find(|text| slots.iter().all(|slot| slot.text != *text)).unwrap_or_default()
    }

    pub fn typed(&self, slot: usize) -> Typed {
        Typed { expr: column(slot), ty: self.slots[slot].ty.clone() }
    }

    pub fn add_slot(&mut self, ty: Type, text: String, role: Role) -> usize {
        self.slots.push(Slot { ty, text: describe::abridge(text), role });
        self.slots.len() - 1
    }

    /// The slot that holds an expression.
    pub fn compute(&mut self, Typed { expr, ty }: Typed) -> usize {
        slot_of(&expr).unwrap_or_else(|| {
            let is_clock = Kernel::of(&expr).is_some_and(|(kernel, _)| kernel.name == "PROCTIME");
            let slot = self.add_slot(
                ty,
                describe::expression(&expr, &self.slots),
                if is_clock { Role::Clock } else { Role::Plain },
            );
            self.steps.push(Step::Compute(slot, expr));
            slot
        })
    }

    /// Adds a filter ahead of the last columns that it does not read, which could fail on the rows
    /// that it removes.
    pub fn keep_if(&mut self, condition: Expr) {
        let (mut read, mut before, mut after) = (slots_in(&condition), Vec::new(), Vec::new());
        while let Some(Step::Compute(slot, expr)) =
            self.steps.pop_if(|step| matches!(step, Step::Compute(..)))
        {
            let is_read = read.contains(&slot);
            read.extend(slots_in(&expr).into_iter().filter(|_| is_read));
            if is_read { &mut before } else { &mut after }.push(Step::Compute(slot, expr));
        }
        self.steps.extend(
            before
                .into_iter()
                .rev()
                .chain([Step::Filter(condition)])
                .chain(after.into_iter().rev()),
        );
    }

    /// The slots that some others are computed from, in the end.
    pub fn roots(&self, slots: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        let mut read = BTreeSet::from_iter(slots);
        for step in self.steps.iter().rev() {
            if let Step::Compute(slot, expr) = step
                && read.remove(slot)
            {
                read.extend(slots_in(expr));
            }
        }
        read
    }

    /// Each step that `wanted` depends on, with the slots that are still needed after it; and the
    /// slots that no step makes.
    pub fn needs(
        &self,
        wanted: impl IntoIterator<Item = usize>,
    ) -> (Vec<(&Step, BTreeSet<usize>)>, BTreeSet<usize>) {
        let (mut live, mut steps) = (BTreeSet::from_iter(wanted), Vec::new());
        for step in self.steps.iter().rev() {
            let (makes, reads) = match step {
                Step::Compute(slot, _) if !live.contains(slot) => continue,
                Step::Compute(slot, expr) => (*slot..slot + 1, slots_in(expr)),
                Step::Filter(expr) => (0..0, slots_in(expr)),
                Step::Unnest { of, slots, .. } => (slots.clone(), slots_in(of)),
                Step::Window(window) => (window.first..window.first + 3, [window.time].into()),
            };
            steps.push((step, live.clone()));
            live.retain(|slot| !makes.contains(slot));
            live.extend(reads);
        }
        steps.reverse();
        (steps, live)
    }

    /// Checks that it can be run as it is.
    pub fn expect_complete(&self) -> Result<()> {
        if self
            .steps
            .iter()
            .any(|it| matches!(it, Step::Window(Windowing { shape: Shape::Session { .. }, .. })))
        {
            refuse!("SESSION needs a GROUP BY with window_start and window_end");
        }
        Ok(())
    }

    /// Where the updates of its rows come from.
    pub fn updater(&self) -> String {
        match &*self.node {
            Node::Table(table) => format!("the updating table {}", table.schema.name),
            _ => "the updating result of a GROUP BY".into(),
        }
    }

    /// Checks that it can be the input of `what`.
    pub fn expect_appending(&self, what: &str) -> Result<()> {
        if self.change.is_some() {
            refuse!(
                "{what} over {} is not supported{}",
                self.updater(),
                if matches!(*self.node, Node::Groups(_)) {
                    "; give that GROUP BY a window"
                } else {
                    ""
                }
            );
        }
        self.expect_complete()
    }
}

impl Node {
    /// That of its state, if it has one.
    pub fn identity(&self) -> Option<&Identity> {
        match self {
            Self::Groups(Groups { identity, .. }) | Self::Join(Join { identity, .. }) => {
                Some(identity)
            }
            _ => None,
        }
    }

    /// Each input, with the slots that are read of it.
    pub fn inputs(&self) -> Vec<(&Relation, Vec<usize>)> {
        match self {
            Self::Single(_) | Self::Table(_) => Vec::new(),
            Self::Union(Union { inputs, .. }) => {
                inputs.iter().map(|input| (input, input.output.clone())).collect()
            }
            Self::Groups(Groups { input, window, .. }) => {
                vec![(
                    input,
                    input.output.iter().copied().chain(window.as_ref().map(|it| it.time)).collect(),
                )]
            }
            Self::Join(join) => join
                .sides
                .iter()
                .map(|it| (&it.input, [&it.keys[..], &it.input.output].concat()))
                .collect(),
        }
    }
}
