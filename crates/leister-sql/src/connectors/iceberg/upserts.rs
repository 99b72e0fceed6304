//! Planning how the old rows of some keys leave a table.
//!
//! The rows are looked up in the table's current files, whoever has written those, and are deleted
//! by position. Leister's own files are *folded* instead when they are small or mostly deleted: their
//! other rows are written again with the new ones. So a partition has few files, of rising sizes.

use super::data_file::as_stored;
use super::deletes::apply_positions;
use super::file_writer::is_own;
use super::key_index::KeyIndex;
use super::row_set::RowSet;
use leister::Result;
use leister_connect::iceberg::{
    Content, DataFile, Field, Listing, Literal, Partition, Table, Type,
};
use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

/// A data file gets one delete file in place of all its others when it has this many, or when those
/// are at most this many times as long as the new one.
const MAX_DELETE_FILES: usize = 8;

/// The keys whose rows are replaced or deleted.
pub(super) struct ChangedKeys {
    /// The key's columns in the table.
    pub fields: Vec<Field>,
    /// The keys' hashes, in order.
    pub hashes: Vec<u128>,
    /// The least and the greatest value in each column.
    pub ranges: Vec<Option<(Literal, Literal)>>,
}

impl ChangedKeys {
    /// Whether a file's bounds leave room for any of the keys.
    fn may_be_in(&self, file: &DataFile) -> bool {
        self.fields.iter().zip(&self.ranges).all(|(field, range)| {
            let bounds = file.metrics.bounds(field.id).filter(|_| field.ty != Type::Uuid);
            let Some(((lower, upper), (least, greatest))) = bounds.zip(range.as_ref()) else {
                return true;
            };
            let [lower, upper] = [lower, upper].map(|bound| Literal::from_bytes(bound, &field.ty));
            lower.is_none_or(|lower| lower <= *greatest)
                && upper.is_none_or(|upper| *least <= upper)
        })
    }
}

/// The rows that a snapshot adds.
pub(super) struct NewRows {
    /// How many each partition gets.
    pub counts: HashMap<Partition, u64>,
    /// How large their files can get. Small files are folded into those up to half of this.
    pub file_bytes: u64,
}

/// What a snapshot does to the files that the table has.
#[derive(Default, PartialEq)]
pub(super) struct Plan {
    /// The files whose other rows are written again, each with the runs of those.
    pub folds: Vec<(Arc<DataFile>, Vec<Range<u64>>)>,
    /// The files that get a delete file, each with the rows in that.
    pub deletes: Vec<(Arc<DataFile>, Vec<u64>)>,
    /// The data files and delete files that leave the table.
    pub removed: Vec<Arc<DataFile>>,
}

/// A data file, and what the keys do to it.
struct Candidate {
    file: Arc<DataFile>,
    deletes: Vec<Arc<DataFile>>,
    /// The rows that have one of the keys, and are not deleted yet.
    hits: Vec<u64>,
    /// About how many rows it keeps.
    live_rows: u64,
    is_folded: bool,
}

/// What is known of the files of a table with a key.
pub(super) struct Upserts {
    key: Vec<Field>,
    index: KeyIndex,
    /// The deleted rows of some data files by their paths, with the delete files that those are from.
    deleted: HashMap<String, (RowSet, Vec<Arc<DataFile>>)>,
}

impl Upserts {
    /// What `kept` holds, if that is for the columns `key`, or else a new one.
    pub fn for_key<'a>(
        kept: &'a mut Option<Self>,
        table: &Table,
        key: &[Field],
    ) -> Result<&'a mut Self> {
        let this = match kept.take().filter(|this| this.key == key) {
            Some(this) => this,
            None => {
                Self { key: key.to_vec(), index: KeyIndex::new(table)?, deleted: HashMap::new() }
            }
        };
        Ok(kept.insert(this))
    }

    /// Plans to take the rows of `keys` out of the files of `listing`.
    pub fn plan(
        &mut self,
        table: &Table,
        listing: &Listing,
        keys: &ChangedKeys,
        new_rows: &NewRows,
    ) -> Result<Plan> {
        let mut candidates = self.look_up(table, listing, keys)?;
        choose_folds(table, &mut candidates, new_rows);
        let mut plan = Plan::default();
        for Candidate { file, deletes, hits, is_folded, .. } in candidates {
            if !is_folded && hits.is_empty() {
                continue;
            }
            let mut deleted = self.deleted_rows(table, &file, &deletes)?.clone();
            hits.iter().for_each(|&row| deleted.insert(row));
            let targeted = deletes.into_iter().filter(|delete| delete.target().is_some());
            if is_folded || deleted.len() == file.rows {
                plan.removed.extend(targeted.chain([file.clone()]));
                let kept = deleted.gaps(0..file.rows);
                plan.folds.extend((!kept.is_empty()).then_some((file, kept)));
                continue;
            }
            let own = Vec::from_iter(targeted.filter(|delete| is_own(delete)));
            let is_short = deleted.len() as usize <= hits.len() * MAX_DELETE_FILES;
            if is_short || own.len() >= MAX_DELETE_FILES {
                plan.removed.extend(own);
                plan.deletes.push((file, deleted.rows().collect()));
            } else {
                plan.deletes.push((file, hits));
            }
        }
        plan.removed.extend(listing.dangling_deletes().filter(|delete| is_own(delete)).cloned());
        Ok(plan)
    }

    /// Finds the rows of `keys` in each file.
    fn look_up(
        &mut self,
        table: &Table,
        listing: &Listing,
        keys: &ChangedKeys,
    ) -> Result<Vec<Candidate>> {
        let files = listing.data.iter().map(|entry| &*entry.file);
        let live: HashSet<&str> = files.clone().map(|file| file.path.as_str()).collect();
        self.deleted.retain(|path, _| live.contains(path.as_str()));
        self.index.retain(table, &live)?;
        let searched = Vec::from_iter(files.filter(|file| keys.may_be_in(file)));
        self.index.add(table, &searched, &as_stored(&table.metadata, &self.key))?;
        let mut candidates = Vec::new();
        for entry in &listing.data {
            let (file, deletes) = (entry.file.clone(), listing.deletes_of(entry));
            let mut hits = Vec::new();
            if keys.may_be_in(&file) {
                hits = self.index.find(&file, &keys.hashes)?;
            }
            let deleted_rows = if hits.is_empty() {
                deletes
                    .iter()
                    .filter(|delete| delete.target().is_some())
                    .map(|delete| delete.rows)
                    .sum()
            } else {
                let deleted = self.deleted_rows(table, &file, &deletes)?;
                hits.retain(|&row| !deleted.contains(row));
                deleted.len() + hits.len() as u64
            };
            let live_rows = file.rows.saturating_sub(deleted_rows);
            candidates.push(Candidate { file, deletes, hits, live_rows, is_folded: false });
        }
        Ok(candidates)
    }

    /// The rows of a file that are deleted by position.
    fn deleted_rows(
        &mut self,
        table: &Table,
        file: &DataFile,
        deletes: &[Arc<DataFile>],
    ) -> Result<&RowSet> {
        let is_among =
            |file: &DataFile, all: &[Arc<DataFile>]| all.iter().any(|own| own.path == file.path);
        let known = self.deleted.remove(&file.path);
        let known = known.filter(|(_, applied)| applied.iter().all(|old| is_among(old, deletes)));
        let (mut rows, applied) = known.unwrap_or_default();
        let new = Vec::from_iter(deletes.iter().filter(|new| !is_among(new, &applied)).cloned());
        apply_positions(table, file, &new, &mut rows)?;
        Ok(&self.deleted.entry(file.path.clone()).or_insert((rows, deletes.to_vec())).0)
    }
}

/// Folds a file that is mostly deleted, and one that is at most twice as long as the rows that its
/// partition's new file has so far. A row is thus written again only a few times.
fn choose_folds(table: &Table, candidates: &mut [Candidate], new_rows: &NewRows) {
    let mut order = Vec::from_iter(candidates.iter_mut().filter(|candidate| {
        is_own(&candidate.file)
            && candidate.deletes.iter().all(|delete| delete.content == Content::PositionDeletes)
    }));
    order.sort_by_key(|candidate| candidate.live_rows);
    let max_bytes = new_rows.file_bytes / 2;
    // The rows and the bytes that each partition's new file gets from folds.
    let mut folded = HashMap::<&Partition, (u64, u64)>::new();
    for Candidate { file, hits, live_rows, is_folded, .. } in order {
        let is_mostly_deleted = !hits.is_empty() && *live_rows < file.rows / 2;
        let new_rows = new_rows.counts.get_key_value(&file.partition);
        let new_rows = new_rows.filter(|_| file.spec_id == table.metadata.default_spec_id);
        let Some((partition, new_rows)) = new_rows else {
            *is_folded = is_mostly_deleted;
            continue;
        };
        let (rows, bytes) = folded.entry(partition).or_default();
        let live_bytes = (file.bytes as f64 * *live_rows as f64 / file.rows as f64) as u64;
        let is_small = *live_rows <= 2 * (new_rows + *rows) && *bytes + live_bytes <= max_bytes;
        *is_folded = is_small || is_mostly_deleted;
        if *is_folded {
            *rows += *live_rows;
            *bytes += live_bytes;
        }
    }
}
