//! Slots: the numbered columns of a relation, and the expressions that read them.
//!
//! Every column that a relation reads or computes has a slot, whether or not it is in the result.
//! An expression refers to slot 3 as a DataFusion column named `3`.

use crate::data::types::Type;
use crate::functions::kernel::Kernel;
use crate::identity::{Term, TermKind};
use datafusion_common::Column;
use datafusion_common::tree_node::{Transformed, TransformedResult, TreeNode};
use datafusion_expr::Expr;
use std::collections::BTreeSet;

/// Whether a column is a time attribute, and of which kind.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Role {
    Plain,
    /// A watermark holds for the column.
    EventTime,
    /// The column is `PROCTIME()`.
    ProcessingTime,
}

/// One column of a relation.
#[derive(Clone)]
pub(crate) struct Slot {
    pub ty: Type,
    /// What the column means, in terms of the tables' columns.
    pub term: Term,
    pub role: Role,
}

impl Slot {
    /// The slot that holds each row's kind of change, which Flink calls its `RowKind`.
    fn change() -> Self {
        Self { ty: Type::Int8, term: Term::new(TermKind::RowKind), role: Role::Plain }
    }

    pub fn is_change(&self) -> bool {
        matches!(*self.term, TermKind::RowKind)
    }
}

/// Appends a change slot if the rows update, and returns its number.
pub(super) fn add_change_slot(slots: &mut Vec<Slot>, updates: bool) -> Option<usize> {
    if !updates {
        return None;
    }
    slots.push(Slot::change());
    Some(slots.len() - 1)
}

/// `term`, marked as a repeat if one of `slots` has it already.
pub(super) fn distinct_term(slots: &[Slot], term: Term) -> Term {
    let mut distinct = term.clone();
    let mut number = 1;
    while slots.iter().any(|slot| slot.term == distinct) {
        number += 1;
        distinct = Term::new(TermKind::Repeat { of: term.clone(), number });
    }
    distinct
}

/// The expression that reads `slot`.
pub(crate) fn column(slot: usize) -> Expr {
    Expr::Column(Column::new_unqualified(slot.to_string()))
}

/// The slot that `expr` reads, if it does nothing else.
pub(super) fn slot_of(expr: &Expr) -> Option<usize> {
    expr.try_as_col()?.name.parse().ok()
}

/// All the slots that `expr` reads.
pub(crate) fn slots_in(expr: &Expr) -> BTreeSet<usize> {
    expr.column_refs().iter().filter_map(|column| column.name.parse().ok()).collect()
}

/// `expr` with each slot replaced by `new(slot)`.
pub(super) fn renumber(expr: &Expr, new: impl Fn(usize) -> usize) -> Expr {
    let renumbered = expr.clone().transform_up(|expr| {
        Ok(slot_of(&expr).map_or(Transformed::no(expr), |slot| Transformed::yes(column(new(slot)))))
    });
    renumbered.data().unwrap_or_default()
}

/// The arguments of `expr`, if it calls the function or marker `name`.
pub(super) fn call_of<'a>(name: &str, expr: &'a Expr) -> Option<&'a [Expr]> {
    let (kernel, arguments) = Kernel::of(expr)?;
    (kernel.name == name).then_some(arguments)
}

/// Whether `expr` calls a function that reads the wall clock, or one that draws a random value.
pub(crate) fn reads_clock(expr: &Expr) -> bool {
    expr.exists(|part| Ok(Kernel::of(part).is_some_and(Kernel::reads_clock))).unwrap_or(true)
}
