//! Making records of the columns that a chunk has been evaluated to.

use crate::data::{Row, Value};

/// Where one column of the results is.
pub(super) enum Source {
    InRow(usize),
    Computed(std::vec::IntoIter<Value>),
}

/// The values of one result.
pub(super) struct Picked<'a> {
    row: &'a Row,
    sources: std::slice::IterMut<'a, Source>,
}

impl Iterator for Picked<'_> {
    type Item = Value;

    #[inline(always)]
    fn next(&mut self) -> Option<Value> {
        match self.sources.next()? {
            Source::InRow(at) => Some(self.row[*at].clone()),
            Source::Computed(values) => values.next(),
        }
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.sources.size_hint()
    }
}

impl ExactSizeIterator for Picked<'_> {}

impl Picked<'_> {
    /// All the values that are left.
    #[inline]
    pub fn row(&mut self) -> Row {
        let mut row = Row::with_capacity(self.len());
        self.for_each(|value| row.push(value));
        row
    }

    /// The next `count` values as one.
    #[inline]
    pub fn key(&mut self, count: usize) -> Value {
        if count == 1 { self.next().unwrap_or_default() } else { Value::key(self.take(count)) }
    }
}

pub(super) struct Results<'a> {
    pub rows: &'a [Row],
    /// For each result, the row that it came from.
    pub origins: &'a [u32],
    pub sources: &'a mut [Source],
}

impl Results<'_> {
    /// Says whether there is just one column, which has then been moved to `out`.
    fn move_single(&mut self, out: &mut Vec<Value>) -> bool {
        match self.sources {
            [Source::Computed(values)] if out.is_empty() => *out = std::mem::take(values).collect(),
            [Source::Computed(values)] => out.extend(values),
            [Source::InRow(at)] => {
                out.extend(self.origins.iter().map(|&row| self.rows[row as usize][*at].clone()))
            }
            _ => return false,
        }
        true
    }
}

pub(super) trait Shape<U>: Send + Sync + 'static {
    fn fill(&self, results: &mut Results, out: &mut Vec<U>);

    fn clear(&self, out: &mut Vec<U>) {
        out.clear();
    }
}

/// A record for each result, by a function that must take all of its values.
pub(super) struct Each<F>(pub F);

impl<U, F: Fn(&mut Picked) -> U + Send + Sync + 'static> Shape<U> for Each<F> {
    #[inline]
    fn fill(&self, Results { rows, origins, sources }: &mut Results, out: &mut Vec<U>) {
        out.extend(origins.iter().map(|&row| {
            self.0(&mut Picked { row: &rows[row as usize], sources: sources.iter_mut() })
        }));
    }
}

/// Each result as one key.
pub(super) struct Keys;

impl Shape<Value> for Keys {
    fn fill(&self, results: &mut Results, out: &mut Vec<Value>) {
        if !results.move_single(out) {
            Each(|values: &mut Picked| Value::key(values)).fill(results, out);
        }
    }

    fn clear(&self, out: &mut Vec<Value>) {
        Value::clear_all(out);
    }
}

/// The values of all results, one after another.
pub(super) struct Flat;

impl Shape<Value> for Flat {
    fn fill(&self, results: &mut Results, out: &mut Vec<Value>) {
        if !results.move_single(out) && !results.sources.is_empty() {
            for &row in results.origins {
                out.extend(Picked {
                    row: &results.rows[row as usize],
                    sources: results.sources.iter_mut(),
                });
            }
        }
    }
}
