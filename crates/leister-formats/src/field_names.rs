//! Matching a table's columns, or a `ROW`'s fields, to the fields of a schema by their names.

use crate::error::nearest;
use leister::format::json::is_same_ignoring_case;
use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

/// How many fields, at all depths, a table may take from a schema.
pub(crate) const MAX_FOUND_FIELDS: usize = 20_000;

/// How deeply the types that a table takes from a schema nest. SQL allows a little more.
pub(crate) const MAX_FOUND_NESTING: usize = 14;

/// For each of some columns, the index of its field, if it has one.
pub(crate) struct Matches<'a> {
    columns: Vec<&'a str>,
    fields: Vec<&'a str>,
    pub found: Vec<Option<usize>>,
    is_taken: Vec<bool>,
}

impl<'a> Matches<'a> {
    /// Matches the names that are the same.
    pub fn exact(
        columns: impl Iterator<Item = &'a str>,
        fields: impl Iterator<Item = &'a str>,
    ) -> Self {
        let (columns, fields) = (Vec::from_iter(columns), Vec::from_iter(fields));
        let by_name = foldhash::HashMap::from_iter(fields.iter().copied().zip(0..));
        let found = Vec::from_iter(columns.iter().map(|name| by_name.get(name).copied()));
        let mut is_taken = vec![false; fields.len()];
        found.iter().flatten().for_each(|&field: &usize| is_taken[field] = true);
        Self { columns, fields, found, is_taken }
    }

    /// Gives each column that has no field the one that `fits` it, if only one free field does.
    /// `fits` takes the indexes of the column and of the field.
    #[must_use]
    pub fn or(mut self, fits: impl Fn(usize, usize) -> bool) -> Self {
        for (column, found) in
            self.found.iter_mut().enumerate().filter(|(_, found)| found.is_none())
        {
            let mut free =
                (0..self.fields.len()).filter(|&at| !self.is_taken[at] && fits(column, at));
            if let (Some(field), None) = (free.next(), free.next()) {
                *found = Some(field);
                self.is_taken[field] = true;
            }
        }
        self
    }

    /// Also matches names that differ only in case.
    #[must_use]
    pub fn or_in_any_case(self) -> Self {
        let (columns, fields) = (self.columns.clone(), self.fields.clone());
        self.or(|column, field| is_same_ignoring_case(columns[column], fields[field]))
    }

    /// Words for a column that has no field, with a suggestion.
    pub fn lack(&self, column: usize) -> String {
        let name = self.columns[column];
        let free = self.fields.iter().zip(&self.is_taken).filter(|(_, is_taken)| !**is_taken);
        match nearest(name, &Vec::from_iter(free.map(|(field, _)| *field))) {
            Some(near) => format!("no field {name:?} (did you mean {near:?}?)"),
            None => format!("no field {name:?}"),
        }
    }
}

/// The warnings about fields that schemas lack. Such a column is null, which would otherwise hide a
/// misspelt name.
#[derive(Default)]
pub(crate) struct Warnings {
    given: Mutex<BTreeSet<String>>,
}

impl Warnings {
    /// Warns of each of the [lacks](Matches::lack) of `source` that is new.
    pub fn warn<'a>(
        &self,
        source: impl std::fmt::Display,
        lacks: impl Iterator<Item = &'a String>,
    ) {
        let mut given = self.given.lock().unwrap_or_else(PoisonError::into_inner);
        for lack in lacks.filter(|&lack| given.insert(lack.clone())) {
            tracing::warn!("{source} has {lack}, which is NULL there");
        }
    }
}
