//! Turning a spool into the files of a snapshot, and doing so again as far as needed when another
//! writer's commit has come first.

use super::conform::{conform, schema_of};
use super::data_file::{OpenFile, as_stored};
use super::file_writer::NewFiles;
use super::keys::{KeyEntry, push_entries};
use super::row_set::RowSet;
use super::spool::{Chunk, Chunks, Spool};
use super::upserts::{ChangedKeys, NewRows, Plan, Upserts};
use super::{literals, types};
use arrow::array::{BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use leister::{Error, Result};
use leister_connect::iceberg::{
    DataFile, Field, Listing, Literal, ManifestCache, Table, in_parallel,
};

use std::sync::Arc;

/// How many files that are folded are opened side by side.
const FOLDS_AT_ONCE: usize = 32;

/// What is kept of a table's files from one roll to the next.
#[derive(Default)]
pub(super) struct Caches {
    pub manifests: ManifestCache,
    upserts: Option<Upserts>,
}

/// The rows of one snapshot.
pub(super) struct Roll {
    chunks: Chunks,
    key: Vec<String>,
    buffer_bytes: usize,
    written: Option<Written>,
}

/// The files that have been written for one state of the table.
pub(super) struct Written {
    pub data: Vec<Arc<DataFile>>,
    pub deletes: Vec<Arc<DataFile>>,
    pub plan: Plan,
    /// With a key: the keys of the rows, and the files that the rows go to.
    changes: Option<(ChangedKeys, NewRows)>,
}

impl Roll {
    pub fn new(spool: &Spool, table: &Table, buffer_bytes: usize) -> Result<Self> {
        Ok(Self { chunks: spool.read(table)?, key: spool.key.clone(), buffer_bytes, written: None })
    }

    /// The files that add the rows to `table`. Any that were written for an earlier state of the
    /// table must be in no snapshot.
    pub fn files(&mut self, table: &Table, caches: &mut Caches) -> Result<&Written> {
        let mut kept = self.written.take();
        if let Some(written) = &mut kept
            && let Some((keys, new_rows)) = &written.changes
        {
            let is_same_key = keys.fields == self.key_fields(table)?;
            let plan = is_same_key.then(|| plan(table, keys, new_rows, caches)).transpose()?;
            match plan.filter(|plan| plan.folds == written.plan.folds) {
                Some(plan) if plan.deletes == written.plan.deletes => written.plan = plan,
                Some(plan) => {
                    discard(table, &written.deletes);
                    written.deletes = write_deletes(table, &plan)?;
                    written.plan = plan;
                }
                None => {
                    discard(table, &[&written.data[..], &written.deletes].concat());
                    kept = None;
                }
            }
        }
        let written = kept.map_or_else(|| self.write(table, caches), Ok)?;
        Ok(self.written.insert(written))
    }

    /// Removes its files, which must be in no snapshot.
    pub fn abandon(self, table: &Table) {
        if let Some(Written { data, deletes, .. }) = self.written {
            discard(table, &[data, deletes].concat());
        }
    }

    fn write(&self, table: &Table, caches: &mut Caches) -> Result<Written> {
        let mut files = NewFiles::new(table, self.buffer_bytes)?;
        let upserts = (!self.key.is_empty()).then(|| self.changed_keys(table)).transpose()?;
        let mut rows_before = 0;
        for chunk in self.chunks.decode() {
            let Chunk { mut rows, is_deleted } = chunk?;
            if let Some((_, last_rows)) = &upserts {
                let is_kept = |at: usize| {
                    !is_deleted.value(at) && last_rows.contains(rows_before + at as u64)
                };
                let is_kept = BooleanArray::new((0..rows.num_rows()).map(is_kept).collect(), None);
                rows_before += rows.num_rows() as u64;
                rows = filter_record_batch(&rows, &is_kept).map_err(Error::failed)?;
            }
            files.write(conform(&with_current_names(rows, table)?, &files.schema)?)?;
        }
        let changes = upserts.map(|(keys, _)| {
            (keys, NewRows { counts: files.counts.clone(), file_bytes: files.target_bytes as u64 })
        });
        let plan = changes.as_ref().map(|(keys, new_rows)| plan(table, keys, new_rows, caches));
        let plan = plan.transpose()?.unwrap_or_default();
        let all_columns = as_stored(&table.metadata, &table.metadata.schema()?.fields);
        for folds in plan.folds.chunks(FOLDS_AT_ONCE) {
            let opened = in_parallel(folds, |(file, _)| OpenFile::open(table, file, &all_columns))?;
            for (file, (_, runs)) in opened.into_iter().zip(folds) {
                file.read_stored(runs, |rows| files.write(conform(&rows, &files.schema)?))?;
            }
        }
        Ok(Written { data: files.finish()?, deletes: write_deletes(table, &plan)?, plan, changes })
    }

    fn key_fields(&self, table: &Table) -> Result<Vec<Field>> {
        let columns = &table.metadata.schema()?.fields;
        let field = |name: &String| types::find(columns, "", &current_name(name, table)?).cloned();
        self.key.iter().map(field).collect()
    }

    /// The keys of the rows, and which of the rows are the last of their keys.
    fn changed_keys(&self, table: &Table) -> Result<(ChangedKeys, RowSet)> {
        let fields = self.key_fields(table)?;
        let schema = schema_of(types::arrow_fields(&fields));
        let mut ranges: Vec<Option<(Literal, Literal)>> = vec![None; fields.len()];
        let mut entries = Vec::new();
        for chunk in self.chunks.decode() {
            let rows = chunk?.rows;
            let places = self.key.iter().map(|name| rows.schema_ref().index_of(name));
            let keys =
                places.collect::<Result<Vec<_>, _>>().and_then(|places| rows.project(&places));
            let keys = conform(&with_current_names(keys.map_err(Error::failed)?, table)?, &schema)?;
            push_entries(&keys, &mut entries)?;
            for (range, column) in ranges.iter_mut().zip(keys.columns()) {
                let values = literals::of_array(column);
                let old = range.iter().flat_map(|(least, greatest)| [least, greatest]);
                let values = values.iter().flatten().chain(old);
                *range = values.clone().min().cloned().zip(values.max().cloned());
            }
        }
        entries.sort_unstable();
        let mut last_rows = RowSet::default();
        let mut hashes = Vec::new();
        for &last in entries.chunk_by(|a, b| a.hash() == b.hash()).filter_map(<[KeyEntry]>::last) {
            last_rows.insert(last.row());
            hashes.push(last.hash());
        }
        Ok((ChangedKeys { fields, hashes, ranges }, last_rows))
    }
}

fn plan(
    table: &Table,
    keys: &ChangedKeys,
    new_rows: &NewRows,
    caches: &mut Caches,
) -> Result<Plan> {
    let Some(snapshot) = table.metadata.current_snapshot() else { return Ok(Plan::default()) };
    let listing = Listing::whole(table, snapshot, &mut caches.manifests)?;
    Upserts::for_key(&mut caches.upserts, table, &keys.fields)?
        .plan(table, &listing, keys, new_rows)
}

fn write_deletes(table: &Table, plan: &Plan) -> Result<Vec<Arc<DataFile>>> {
    // A delete file is finished at once, so it needs no buffer.
    let mut files = NewFiles::new(table, 0)?;
    plan.deletes.iter().try_for_each(|(data, rows)| files.delete(data, rows))?;
    files.finish()
}

fn discard(table: &Table, files: &[Arc<DataFile>]) {
    table.storage.discard(&Vec::from_iter(files.iter().map(|file| file.path.clone())));
}

/// What the column is called that had this name when the job began to write it.
fn current_name(name: &str, table: &Table) -> Result<String> {
    let current = table.metadata.schema()?;
    let schemas = [current].into_iter().chain(table.metadata.schemas.iter().rev());
    let found = schemas.into_iter().find_map(|schema| types::find(&schema.fields, "", name).ok());
    let renamed = found.and_then(|old| current.fields.iter().find(|field| field.id == old.id));
    Ok(renamed.map_or(name, |field| &field.name).to_owned())
}

/// The rows with the names that their columns have now, since another engine may rename one while
/// the job runs.
fn with_current_names(rows: RecordBatch, table: &Table) -> Result<RecordBatch> {
    let (schema, columns, _) = rows.into_parts();
    let fields = schema
        .fields()
        .iter()
        .map(|field| Ok(field.as_ref().clone().with_name(current_name(field.name(), table)?)));
    let fields = fields.collect::<Result<Vec<_>>>()?;
    RecordBatch::try_new(schema_of(fields.into()), columns).map_err(Error::failed)
}
