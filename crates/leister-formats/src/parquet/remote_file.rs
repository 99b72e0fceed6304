//! Reading a file of a table format: by field id, and by fetching only the bytes that are needed.

use super::fetched::Fetched;
use super::field_ids::{self, FieldId};
use super::footer::{Footer, damaged};
use super::projection::{Matching, Projection};
use super::scan::{Scan, without_bad_records, without_panic};
use crate::batch::Decoded;
use crate::data::text::ParseOptions;
use arrow::datatypes::{Fields, Schema, SchemaRef};
use bytes::Bytes;
use jiff::tz::TimeZone;
use leister::{Error, Result};
use std::collections::VecDeque;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

/// How much of a file's end is fetched at first. That holds most footers, and all of a small file.
const TAIL_BYTES: u64 = 256 << 10;
/// Workers that read a file in order are in this many row groups at once, or fewer.
const KEPT_ROW_GROUPS: usize = 2;

type Fetch = dyn Fn(Range<u64>) -> Result<Bytes> + Send + Sync;

/// The columns that are read from a table's files.
#[derive(Clone)]
pub struct Wanted {
    /// The columns.
    pub fields: Fields,
    /// How each is found in a file.
    pub ids: Vec<FieldId>,
    /// For columns of SQL's types: how values are converted, where one that does not fit is a bad
    /// record. With `None`, each type must be the file's own or a wider one.
    pub parsing: Option<ParseOptions>,
}

/// A Parquet file whose footer has been fetched. Threads can read it side by side.
pub struct RemoteFile {
    fetch: Box<Fetch>,
    len: u64,
    scratch_folder: PathBuf,
    footer: Footer,
    projection: Projection,
    schema: SchemaRef,
    parsing: ParseOptions,
    /// The row groups that were fetched last, with their indexes.
    groups: Mutex<VecDeque<(usize, Arc<Fetched>)>>,
}

impl RemoteFile {
    /// Opens a file of `len` bytes, whose ranges `fetch` gives. Its row groups wait in
    /// `scratch_folder` while they are read.
    pub fn open(
        len: u64,
        fetch: impl Fn(Range<u64>) -> Result<Bytes> + Send + Sync + 'static,
        wanted: &Wanted,
        scratch_folder: PathBuf,
    ) -> Result<Self> {
        let fetch = move |range: Range<u64>| {
            let bytes = Some(fetch(range.clone())?);
            let whole = bytes.filter(|bytes| bytes.len() as u64 == range.end - range.start);
            whole.ok_or_else(|| damaged("it is shorter than its table says"))
        };
        let tail_start = len.saturating_sub(TAIL_BYTES);
        let tail = fetch(tail_start..len)?;
        let fetch = move |range: Range<u64>| match range.start.checked_sub(tail_start) {
            Some(start) => Ok(tail.slice(start as usize..(range.end - tail_start) as usize)),
            None => fetch(range),
        };
        let footer = without_panic(|| Footer::read_end(len, |range| Ok(fetch(range)?.into())))?;
        let mut footer = footer.ok_or_else(|| damaged("it has no footer"))?;
        let columns = &mut footer.schema.columns;
        if columns.iter().all(|column| column.id.is_none())
            && !wanted.ids.is_empty()
            && wanted.ids.iter().all(|id| id.aliases.is_empty())
        {
            let reason = "the file has no field ids; give its table a mapping of names to ids";
            return Err(Error::input(reason).fatal());
        }
        field_ids::rename(columns, &wanted.ids)?;
        let matching = if wanted.parsing.is_some() { Matching::Names } else { Matching::Types };
        let projection = Projection::matched(&footer.schema, &wanted.fields, matching);
        Ok(Self {
            fetch: Box::new(fetch),
            len,
            scratch_folder,
            projection: projection.map_err(|error| Error::input(error).fatal())?,
            footer,
            schema: Schema::new(wanted.fields.clone()).into(),
            parsing: wanted.parsing.clone().unwrap_or_else(|| ParseOptions::new(&TimeZone::UTC)),
            groups: Mutex::default(),
        })
    }

    /// How many records it has.
    pub fn records(&self) -> u64 {
        self.footer.records.last().map_or(0, |last| last.end)
    }

    /// Whether it has the wanted column `name`. One that it lacks is null.
    pub fn has_column(&self, name: &str) -> bool {
        self.footer.schema.columns.iter().any(|column| column.name == name)
    }

    /// Decodes these rising runs of records, and gives them to `emit` in any number of parts.
    pub fn read(
        &self,
        runs: &[Range<u64>],
        emit: &mut dyn FnMut(Decoded) -> Result<()>,
    ) -> Result<()> {
        let scan =
            Scan { footer: &self.footer, projection: &self.projection, parsing: &self.parsing };
        for (index, group) in self.footer.records.iter().enumerate() {
            let runs = &runs[runs.partition_point(|run| run.end <= group.start)..];
            let runs = runs.iter().take_while(|run| run.start < group.end);
            let runs = runs.map(|run| run.start.max(group.start)..run.end.min(group.end));
            let runs = Vec::from_iter(runs.filter(|run| !run.is_empty()));
            if !runs.is_empty() {
                scan.run(self.row_group(index)?, &runs, &mut |columns, count| {
                    emit(without_bad_records(&self.schema, columns, count)?)
                })?;
            }
        }
        Ok(())
    }

    /// The records with these rising `numbers`, as text for their dead letters.
    pub fn show(&self, numbers: &[u64]) -> Vec<String> {
        let (footer, wanted) = (&self.footer, self.schema.fields());
        let fields = Projection::fields_in_file(&footer.schema, wanted, wanted);
        let Ok(projection) = Projection::matched(&footer.schema, &fields, Matching::Names) else {
            return Vec::new();
        };
        let open = |index| self.fetch_group(index, &projection.leaves).map(Arc::new);
        let scan = Scan { footer, projection: &projection, parsing: &self.parsing };
        scan.to_json(open, numbers, &fields).unwrap_or_default()
    }

    fn row_group(&self, index: usize) -> Result<Arc<Fetched>> {
        let mut groups = self.groups.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, fetched)) = groups.iter().find(|(own, _)| *own == index) {
            return Ok(fetched.clone());
        }
        let fetched = Arc::new(self.fetch_group(index, &self.projection.leaves)?);
        groups.push_front((index, fetched.clone()));
        groups.truncate(KEPT_ROW_GROUPS);
        Ok(fetched)
    }

    fn fetch_group(&self, index: usize, leaves: &[usize]) -> Result<Fetched> {
        let group = self.footer.metadata.row_groups().get(index);
        let group = group.ok_or_else(|| damaged("it has fewer rows than its table says"))?;
        let chunks = leaves.iter().map(|&leaf| group.column(leaf).byte_range());
        let ranges = chunks.map(|(start, bytes)| start..(start + bytes).min(self.len));
        Fetched::new(&self.scratch_folder, ranges.collect(), &self.fetch)
    }
}
