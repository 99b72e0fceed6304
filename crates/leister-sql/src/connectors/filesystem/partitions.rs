//! `PARTITIONED BY`: columns that are left out of the files, and name folders such as `region=east`.

use crate::connector::PartitionFilter;
use crate::data::{Value, arrays, text};
use arrow::array::RecordBatch;
use jiff::tz::TimeZone;
use leister::format::json::is_same_ignoring_case;
use leister::{Error, Result};
use leister_formats::{Column, Options, TableError, TableSchema};
use percent_encoding::{percent_decode, percent_encode_byte};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// What Flink names the folder of a null.
const FLINK_NULL: &str = "__DEFAULT_PARTITION__";
/// What Hive and Spark name it. It is our default, since other readers take only this for a null.
const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";
/// For how many folders a filter remembers its answer.
const MAX_JUDGED_FOLDERS: usize = 50_000;
/// The longest name that a folder can have on a disk.
const MAX_NAME_BYTES: usize = 255;
/// The limit for all the names of a partition, which leaves room in S3's keys of 1,024 bytes.
const MAX_PATH_BYTES: usize = 700;

/// Says whether a folder may hold rows that the job wants.
pub(super) type FolderFilter = Box<dyn Fn(&Path) -> bool + Send + Sync>;

/// The partition columns of a table, which may have none.
#[derive(Clone)]
pub(super) struct Partitions {
    /// Each column, with its index among the physical ones.
    columns: Vec<(usize, Column)>,
    /// What stands for a null in a folder's name.
    null_name: String,
    parsing: text::ParseOptions,
}

/// Appends `text`, with `%XX` for the characters that Hive escapes.
fn escape(text: &str, out: &mut String) {
    for character in text.chars() {
        if character.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(character) {
            out.push_str(percent_encode_byte(character as u8));
        } else {
            out.push(character);
        }
    }
}

/// The column's name and the escaped value in the name of a folder.
fn split_name(folder: &OsStr) -> Option<(std::borrow::Cow<'_, str>, &[u8])> {
    let mut parts = folder.as_encoded_bytes().splitn(2, |&byte| byte == b'=');
    Some((percent_decode(parts.next()?).decode_utf8().ok()?, parts.next()?))
}

impl Partitions {
    /// Takes the option `partition.default-name`.
    pub fn new(
        schema: &TableSchema,
        zone: &TimeZone,
        options: &mut Options,
    ) -> Result<Self, TableError> {
        let physical = Vec::from_iter(schema.physical());
        let columns = schema.partitioned_by.iter().map(|&at| (at, physical[at].clone()));
        let mut this = Self { columns: columns.collect(), ..Self::none(zone) };
        if let Some((_, column)) = this.columns.iter().find(|(_, column)| column.ty.is_nested()) {
            return Err(TableError::in_column(&column.name, "a nested type cannot name a folder"));
        }
        if !this.is_empty()
            && let Some(name) = options.get("partition.default-name", |name| match name {
                "" => Err(TableError::new("the name is empty")),
                _ => Ok(name.to_owned()),
            })?
        {
            this.null_name.clear();
            escape(&name, &mut this.null_name);
        }
        Ok(this)
    }

    pub fn none(zone: &TimeZone) -> Self {
        let parsing = text::ParseOptions::new(zone);
        Self { columns: Vec::new(), null_name: HIVE_NULL.into(), parsing }
    }

    pub fn is_empty(&self) -> bool {
        self.columns.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|(_, column)| column.name.as_str())
    }

    /// Which of the partition columns the physical column at `index` is, if any.
    pub fn place_of(&self, index: usize) -> Option<usize> {
        self.columns.iter().position(|(at, _)| *at == index)
    }

    /// The indexes of the other columns, among `count` physical ones.
    pub fn in_files(&self, count: usize) -> Vec<usize> {
        (0..count).filter(|&at| self.place_of(at).is_none()).collect()
    }

    /// The table as its files hold it.
    pub fn file_schema(&self, table: &TableSchema) -> TableSchema {
        let physical = table.without_metadata();
        let kept = self.in_files(physical.columns.len());
        TableSchema {
            columns: kept.iter().map(|&at| physical.columns[at].clone()).collect(),
            key: table.key.iter().filter_map(|at| kept.binary_search(at).ok()).collect(),
            partitioned_by: Vec::new(),
            ..physical
        }
    }

    fn is_null(&self, escaped: &[u8]) -> bool {
        [&self.null_name, FLINK_NULL, HIVE_NULL].iter().any(|name| name.as_bytes() == escaped)
    }

    /// The folders of `rows`, such as `day=1/hour=2/`, each with the indexes of its rows.
    pub fn group(&self, rows: &RecordBatch) -> Result<Vec<(String, Vec<u32>)>> {
        let columns = self.columns.iter().map(|(at, _)| arrays::to_values(rows.column(*at)));
        let columns = Vec::from_iter(columns);
        let mut groups = Vec::<(String, Vec<u32>)>::new();
        let mut by_values = foldhash::HashMap::default();
        for row in 0..rows.num_rows() {
            let values: smallvec::SmallVec<[&Value; 4]> =
                columns.iter().map(|column| &column[row]).collect();
            let group = match by_values.get(&values) {
                Some(&group) => group,
                None => {
                    let folder = self.folder(&values).map_err(|error| error.for_record(row))?;
                    by_values.insert(values, groups.len());
                    groups.push((folder, Vec::new()));
                    groups.len() - 1
                }
            };
            groups[group].1.push(row as u32);
        }
        Ok(groups)
    }

    fn folder(&self, values: &[&Value]) -> Result<String> {
        let mut folder = String::new();
        for (value, (_, column)) in values.iter().zip(&self.columns) {
            let start = folder.len();
            escape(&column.name, &mut folder);
            folder.push('=');
            let value_start = folder.len();
            if value.is_null() {
                folder.push_str(&self.null_name);
            } else {
                escape(&text::cell(value, &column.ty), &mut folder);
            }
            if !value.is_null() && self.is_null(&folder.as_bytes()[value_start..]) {
                // A text that is spelt like a null stays a text.
                let spelt = folder.split_off(value_start);
                folder.extend(percent_decode(spelt.as_bytes()).map(percent_encode_byte));
            }
            if folder.len() - start > MAX_NAME_BYTES || folder.len() > MAX_PATH_BYTES {
                return Err(Error::input(format!(
                    "column {:?}: the folder {} would have a name of over {MAX_NAME_BYTES} bytes, \
                     or {MAX_PATH_BYTES} with those above it; shorten the value, or partition by \
                     another column",
                    column.name,
                    text::quote(&folder[start..])
                )));
            }
            folder.push('/');
        }
        Ok(folder)
    }

    /// The values in a folder that `group` has named, as texts. It is `None` for a null.
    pub fn texts(&self, folder: &str) -> Vec<Option<String>> {
        let values = folder.split('/').filter_map(|name| Some(name.split_once('=')?.1.as_bytes()));
        let text = |value| percent_decode(value).decode_utf8_lossy().into_owned();
        values.map(|value| (!self.is_null(value)).then(|| text(value))).collect()
    }

    /// The value of each column for the file at `path`.
    pub fn of_file(&self, path: &Path) -> Result<Vec<Value>> {
        let value = |(_, column): &(usize, Column)| {
            self.find(column, path.ancestors().skip(1))?.ok_or_else(|| {
                Error::input(format!(
                    "{}: the table is partitioned by {name}, and this file is in no folder named \
                     {name}=VALUE; move it into one, or leave it out with a glob",
                    path.display(),
                    name = column.name
                ))
            })
        };
        self.columns.iter().map(value).collect::<Result<_>>().map_err(Error::fatal)
    }

    /// The job's filter on the partition columns, as one on folders.
    pub fn folder_filter(&self, filter: &PartitionFilter) -> FolderFilter {
        let (this, filter) = (self.clone(), filter.clone());
        let judged = Mutex::new(foldhash::HashMap::<PathBuf, bool>::default());
        Box::new(move |folder| {
            let judged = &mut *judged.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(&is_wanted) = judged.get(folder) {
                return is_wanted;
            }
            let values = this.of_folder(folder);
            let is_wanted = values.iter().all(Option::is_none) || filter.may_match(&values);
            if judged.len() >= MAX_JUDGED_FOLDERS {
                judged.clear();
            }
            judged.insert(folder.to_owned(), is_wanted);
            is_wanted
        })
    }

    /// The values that all files below `folder` have, as far as its name, and those of the partition
    /// folders right above it, tell.
    fn of_folder(&self, folder: &Path) -> Vec<Option<Value>> {
        let is_partition = |folder: &&Path| folder.file_name().and_then(split_name).is_some();
        let folders = || folder.ancestors().take_while(is_partition);
        self.columns.iter().map(|(_, column)| self.find(column, folders()).ok()?).collect()
    }

    /// The value in the first of `folders` that is named for `column`.
    fn find<'a>(
        &self,
        column: &Column,
        mut folders: impl Iterator<Item = &'a Path>,
    ) -> Result<Option<Value>> {
        let found = folders.find_map(|folder| {
            let (name, escaped) = split_name(folder.file_name()?)?;
            is_same_ignoring_case(&name, &column.name).then_some((folder, escaped))
        });
        let Some((folder, escaped)) = found else { return Ok(None) };
        if self.is_null(escaped) {
            return Ok(Some(Value::Null));
        }
        let text = percent_decode(escaped).decode_utf8().map_err(|_| "it is not UTF-8".to_owned());
        let value =
            text.and_then(|text| self.parsing.cell(&text, &column.ty).map_err(|e| e.reason));
        value.map(Some).map_err(|reason| {
            Error::input(format!(
                "the folder {} gives the column {:?}, and {reason}; rename the folder, or declare \
                 the column as STRING",
                folder.display(),
                column.name
            ))
        })
    }
}
