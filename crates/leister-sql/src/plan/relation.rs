//! A relation: a node that makes rows, and the stateless steps that follow it.
//!
//! Every column along the way has a numbered *slot*. The node's own come first, and each step that
//! makes columns adds more.

use super::describe;
use super::node::{Node, Ranking};
use crate::data::types::Type;
use crate::functions::Typed;
use crate::functions::kernel::Kernel;
use crate::functions::windows::Shape;
use crate::mistake::{Result, refuse};
use arrow::datatypes::{Field, Schema};
use datafusion_common::tree_node::TreeNode;
use datafusion_common::{Column, DFSchema};
use datafusion_expr::{Expr, ExprSchemable};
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
    /// A `ROW_NUMBER` that no filter has limited yet, with the owner of its statement.
    Rank(Ranking, String),
}

/// A row for each window, with its start, end and time in three slots.
#[derive(Clone)]
pub(crate) struct Windowing {
    pub shape: Shape,
    pub time: usize,
    pub partition: Vec<usize>,
    pub first: usize,
}

/// The slots of a window that each row is in, and that closes by event time.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub start: usize,
    pub end: usize,
    pub time: usize,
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
    pub windows: Vec<Bounds>,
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
            windows: Vec::new(),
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

    /// An expression over its slots.
    pub fn with_type(&self, expr: Expr) -> Typed {
        let field = |slot: usize| Field::new(slot.to_string(), self.slots[slot].ty.clone(), true);
        let schema =
            DFSchema::try_from(Schema::new(Vec::from_iter(slots_in(&expr).into_iter().map(field))));
        Typed { ty: schema.and_then(|it| expr.get_type(&it)).unwrap_or(Type::Null), expr }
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
                Step::Rank(..) => continue,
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
        } else if self.steps.iter().any(|it| matches!(it, Step::Rank(..))) {
            refuse!(
                "this ROW_NUMBER needs a limit; put it in a subquery, and WHERE number <= 10 around that"
            );
        }
        Ok(())
    }

    /// Where the updates of its rows come from.
    pub fn updater(&self) -> String {
        match &*self.node {
            Node::Table(table) => format!("the updating table {}", table.schema.name),
            Node::Groups(_) => "the updating result of a GROUP BY".into(),
            Node::Rank(_) => "the updating result of a ROW_NUMBER".into(),
            Node::Join(_) => "the updating result of a join".into(),
            _ => "an updating result".into(),
        }
    }

    /// How its rows could be made to come once each, after a `;`.
    pub fn way_to_append(&self) -> &'static str {
        match &*self.node {
            Node::Groups(_) => "; give that GROUP BY a window",
            Node::Rank(_) => "; put window_start and window_end in its PARTITION BY",
            Node::Join(_) => "; join rows that never change within an interval or a window",
            _ => "",
        }
    }

    /// Checks that it can be the input of `what`.
    pub fn expect_appending(&self, what: &str) -> Result<()> {
        if self.change.is_some() {
            refuse!("{what} over {} is not supported{}", self.updater(), self.way_to_append());
        }
        self.expect_complete()
    }

    /// Checks that a row will be taken back with the values that it came with, in some slots.
    pub fn expect_repeatable(&self, slots: &[usize]) -> Result<()> {
        let (steps, _) = self.needs(slots.iter().copied());
        let mut steps = steps.iter().filter(|_| self.change.is_some());
        if steps
            .any(|it| matches!(it.0, Step::Compute(_, it) | Step::Filter(it) if reads_clock(it)))
        {
            refuse!(
                "the clock is read over {}, whose rows could then not be taken back; read it only \
                 in the last SELECT list",
                self.updater()
            );
        }
        Ok(())
    }

    /// The window that it has both bounds of among some slots, if its rows come once each.
    pub fn window_among(&self, slots: &[usize]) -> Option<Bounds> {
        let is_among = |it: &&Bounds| slots.contains(&it.start) && slots.contains(&it.end);
        self.windows.iter().rfind(is_among).copied().filter(|_| self.change.is_none())
    }
}

pub(super) fn reads_clock(expr: &Expr) -> bool {
    let is_clock = |it: &Expr| Ok(Kernel::of(it).is_some_and(Kernel::reads_clock));
    expr.exists(is_clock).unwrap_or(true)
}
