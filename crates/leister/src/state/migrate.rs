//! Rewriting stored rows for a changed job: through its migration hooks, and to add or remove the
//! stamps of a time to live. The result is a snapshot, which takes effect in one entry.

use super::schedule::{Due, PAGE_ENTRIES, write_page};
use super::ttl::{UNSTAMPED, append_stamp, split_stamp};
use super::view::View;
use crate::changelog::cursor::{Cursor, Row};
use crate::changelog::ledger::StateId;
use crate::changelog::run::{Run, blocks};
use crate::codec::key::group_in;
use crate::error::Result;
use std::sync::Arc;

/// Appends the new form of a stored value.
pub(crate) type Convert = Arc<dyn Fn(&[u8], &mut Vec<u8>) -> Result<()> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Migration {
    pub state: StateId,
    pub convert: Option<Convert>,
    pub had_stamps: bool,
    pub stamps: Stamps,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stamps {
    None,
    Keep,
    /// Every row starts its life now, and is entered in this schedule.
    Start(StateId),
}

impl Migration {
    fn rewrite(&self, stored: &[u8], out: &mut Vec<u8>) -> Result<()> {
        let (value, stamp) = if self.had_stamps { split_stamp(stored) } else { (stored, 0) };
        match &self.convert {
            Some(convert) => convert(value, out)?,
            None => out.extend_from_slice(value),
        }
        match self.stamps {
            Stamps::None => {}
            Stamps::Keep => append_stamp(stamp, out),
            Stamps::Start(_) => append_stamp(UNSTAMPED, out),
        }
        Ok(())
    }
}

/// The live rows of `state` as they will be after `migrations`.
pub(crate) fn rows_after(
    view: &View,
    state: StateId,
    migrations: &[Migration],
) -> Result<Box<dyn Cursor>> {
    if let Some(owner) = migrations.iter().find(|it| it.stamps == Stamps::Start(state)) {
        return schedule_for(view.range(owner.state, &[], None)?);
    }
    let migration = migrations.iter().find(|it| it.state == state).cloned();
    let (mut rows, mut bytes) = (view.range(state, &[], None)?, Vec::new());
    blocks(move |block: &mut Run| {
        rows.skip_deletions()?;
        match (rows.row(), &migration) {
            (Some(Row { key, value: Some(stored) }), Some(migration)) => {
                bytes.clear();
                migration.rewrite(stored, &mut bytes)?;
                block.push(Row { key, value: Some(&bytes) });
            }
            (Some(row), _) => block.push(row),
            (None, _) => return Ok(()),
        }
        rows.advance()
    })
}

/// Pages that have each of `rows` looked at by the first sweep.
fn schedule_for(mut rows: Box<dyn Cursor>) -> Result<Box<dyn Cursor>> {
    let mut count = 0;
    blocks(move |block: &mut Run| {
        let mut page = Vec::<Due>::new();
        while let Some(row) = rows.row().filter(|_| page.len() < PAGE_ENTRIES) {
            if page.first().is_some_and(|first| group_in(&first.row) != group_in(row.key)) {
                break;
            }
            page.extend(row.value.map(|_| Due { time: UNSTAMPED, row: row.key.into() }));
            rows.advance()?;
        }
        count += 1;
        write_page(&page, (0, count), block).map(drop)
    })
}
