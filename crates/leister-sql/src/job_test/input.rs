//! Reading the file that a test gives a table.
//!
//! Metadata columns are in the file like any others. A table of changes may have one more column,
//! `op`, or else a file of Debezium's events.

use super::text_file::{self, CSV_WITH_NULLS, FileRow, TextFile};
use crate::connectors::print::SIGNS;
use crate::data::types::Type;
use crate::data::{Change, Row, Value};
use jiff::tz::TimeZone;
use leister::format::json::is_same_ignoring_case;
use leister::{Error, Result};
use leister_formats::{Column, Options, TableSchema, nearest};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::Path;

/// What a test must know of a table to read its file.
#[derive(Clone)]
pub(super) struct Definition {
    /// Its name here is its label.
    pub schema: TableSchema,
    /// Its name in the SQL.
    pub written_name: String,
    pub zone: TimeZone,
    pub has_changes: bool,
    /// Whether the table is in a database, where no two rows have one primary key.
    pub is_looked_up: bool,
    /// The options of its `WITH` clause whose values are known.
    pub options: Vec<(String, String)>,
}

/// The records that a test gives a table. The default has none.
#[derive(Default)]
pub(super) struct Input {
    file: Option<TextFile>,
    /// The rows of each record, with all the table's columns. An update has two.
    pub records: Vec<Vec<FileRow>>,
}

impl Input {
    /// Reads the file at `path` in the format that its extension names.
    pub fn read(path: &Path, table: &Definition) -> Result<Self> {
        let text = text_file::read(path)?;
        let (file, columns) = match path.extension().and_then(|extension| extension.to_str()) {
            Some("csv") => table.open_csv(path, &text)?,
            Some("txt") => table.open(path, &text, "raw", table.columns(false, false))?,
            _ => table.open_json(path, &text)?,
        };
        let place_of = |name: &str| columns.iter().position(|column| column.name == name);
        let places = Vec::from_iter(table.schema.columns.iter().map(|own| place_of(&own.name)));
        let op = place_of(table.op_name());
        let mut records: Vec<Vec<FileRow>> = Vec::new();
        for mut row in file.rows()? {
            if let Some(op) = op {
                let change = change_of(&row.values[op]);
                row.change = change.map_err(|error| error.at(file.place(row.record)))?;
            }
            let value = |place: &Option<usize>| place.map(|at| row.values[at].clone());
            row.values = places.iter().map(|place| value(place).unwrap_or_default()).collect();
            match records.last_mut() {
                Some(last) if ends_update(last, &row) => last.push(row),
                _ if row.change == Change::After && table.schema.key.is_empty() => {
                    let reason = "with no PRIMARY KEY, a +U row must follow its -U row";
                    return Err(Error::usage(reason).at(file.place(row.record)));
                }
                _ => records.push(vec![row]),
            }
        }
        let input = Self { file: Some(file), records };
        if table.is_looked_up && !table.schema.key.is_empty() {
            input.expect_unique(&table.schema.key_columns())?;
        }
        Ok(input)
    }

    /// Where the record with the index `record` is, as `PATH:LINE`.
    pub fn place(&self, record: usize) -> Option<String> {
        Some(self.file.as_ref()?.place(self.records.get(record)?.first()?.record))
    }

    fn expect_unique(&self, key: &[usize]) -> Result<()> {
        let key_of = |row: &FileRow| Row::from_iter(key.iter().map(|&at| row.values[at].clone()));
        let mut seen = foldhash::HashSet::default();
        match self.records.iter().position(|rows| !seen.insert(key_of(&rows[0]))) {
            Some(record) => Err(Error::usage("an earlier row has the same PRIMARY KEY")
                .at(self.place(record).unwrap_or_default())),
            None => Ok(()),
        }
    }
}

/// Whether `row` is the new side of an update whose old side is `record`.
fn ends_update(record: &[FileRow], row: &FileRow) -> bool {
    matches!(record, [old] if old.change == Change::Before) && row.change == Change::After
}

/// The change that a cell of the column `op` stands for.
fn change_of(op: &Value) -> Result<Change> {
    let sign = op.as_str().unwrap_or_default().trim();
    match SIGNS.iter().position(|known| known.eq_ignore_ascii_case(sign)) {
        Some(index) => Ok(Change::of(&Value::Int(index as i64))),
        None if sign.is_empty() => Ok(Change::Insert),
        None => Err(Error::usage(format!("the op is {sign:?}; write +I, -U, +U or -D"))),
    }
}

impl Definition {
    /// The names that its file may have, the best first. A table that only has other `OPTIONS` than
    /// an earlier one, or is created anew, may share that one's file.
    pub fn file_names(&self) -> impl Iterator<Item = &String> {
        let label = &self.schema.name;
        let is_variant = label.starts_with(&format!("{}-", self.written_name));
        std::iter::once(label).chain(is_variant.then_some(&self.written_name))
    }

    /// The name of the column that says which change a row is.
    fn op_name(&self) -> &'static str {
        if self.has_column("op") { "_op" } else { "op" }
    }

    fn has_column(&self, name: &str) -> bool {
        self.schema.columns.iter().any(|column| is_same_ignoring_case(&column.name, name))
    }

    /// The columns of a file, which may leave out `op` and the metadata.
    fn columns(&self, has_op: bool, has_metadata: bool) -> Vec<Column> {
        let op = (has_op && self.has_changes).then(|| Column::plain(self.op_name(), Type::Utf8));
        let own = self.schema.columns.iter().filter(|own| has_metadata || own.metadata.is_none());
        op.into_iter().chain(own.map(|own| Column { metadata: None, ..own.clone() })).collect()
    }

    /// The options for a file in `format`. If that is the table's own format, they are the table's
    /// too, so that a sample of its input reads as the input does.
    fn format_options(&self, format: &str) -> Options {
        let own = self
            .options
            .iter()
            .map(|(key, value)| (key.strip_prefix("value.").unwrap_or(key), value.as_str()));
        if !own.clone().any(|(key, value)| key == "format" && value.eq_ignore_ascii_case(format)) {
            return if format == "csv" {
                Options::new(CSV_WITH_NULLS)
            } else {
                Options::new([("format", format)])
            };
        }
        // What can be detected is left out, so that a file may also be written in the usual way.
        Options::new(own.filter(|&(key, value)| match key {
            "csv.header" => false,
            "csv.field-delimiter" => ![",", ";", "|", "\t", "\\t"].contains(&value),
            _ => true,
        }))
    }

    /// The table as its file has it, with `columns`.
    fn file_schema(&self, columns: Vec<Column>) -> TableSchema {
        let key = self.schema.key_columns().into_iter().filter_map(|at| {
            columns.iter().position(|column| column.name == self.schema.columns[at].name)
        });
        TableSchema {
            name: self.schema.name.clone(),
            key: key.collect(),
            columns,
            partitioned_by: Vec::new(),
        }
    }

    fn open(
        &self,
        path: &Path,
        text: &str,
        format: &str,
        columns: Vec<Column>,
    ) -> Result<(TextFile, Vec<Column>)> {
        let schema = self.file_schema(columns);
        let file = TextFile::new(path, text, &schema, &self.zone, self.format_options(format))?;
        Ok((file, schema.columns))
    }

    /// Opens CSV, which has the columns that its header names, or else as many as its rows have.
    fn open_csv(&self, path: &Path, text: &str) -> Result<(TextFile, Vec<Column>)> {
        let choices = [(true, true), (true, false), (false, true), (false, false)];
        let mut choices = Vec::from(choices.map(|(op, metadata)| self.columns(op, metadata)));
        choices.sort_by_key(|columns| Reverse(columns.len()));
        choices.dedup_by(|a, b| a.iter().map(|own| &own.name).eq(b.iter().map(|own| &own.name)));
        let open = |columns| self.open(path, text, "csv", columns);
        let mut opened = Vec::from_iter(choices.into_iter().flat_map(open));
        if let Some(at) = opened.iter().position(|(file, _)| !file.layout.header.is_empty()) {
            // A header is known by naming most columns, which it may do only for a short choice.
            let (mut file, _) = opened.swap_remove(at);
            let all = self.file_schema(self.columns(true, true));
            file.set_columns(&all, &self.zone, self.format_options("csv"))?;
            return Ok((file, all.columns));
        }
        let best = opened.into_iter().max_by_key(|(file, _)| file.good_records());
        best.map_or_else(|| open(self.columns(false, false)), Ok)
    }

    /// Opens JSON Lines, which are rows, or Debezium's events if the first object is one.
    fn open_json(&self, path: &Path, text: &str) -> Result<(TextFile, Vec<Column>)> {
        let first = text_file::member_names(text).next().unwrap_or_default();
        let is_envelope = |name: &String| {
            ["before", "after", "payload"].contains(&name.as_str()) && !self.has_column(name)
        };
        if self.has_changes && first.iter().any(is_envelope) {
            return self.open(path, text, "debezium-json", self.columns(false, true));
        }
        self.expect_known_names(text).map_err(|reason| Error::usage(reason).at(path.display()))?;
        self.open(path, text, "json", self.columns(true, true))
    }

    /// Refuses JSON in which a column would be null in every row by mistake.
    fn expect_known_names(&self, text: &str) -> Result<(), String> {
        let names = BTreeSet::from_iter(text_file::member_names(text).flatten());
        let (known, others): (Vec<&str>, Vec<&str>) =
            names.iter().map(String::as_str).partition(|name| self.has_column(name));
        for Column { name, .. } in &self.schema.columns {
            if !known.iter().any(|known| is_same_ignoring_case(known, name))
                && let Some(near) = nearest(name, &others)
            {
                return Err(format!(
                    "no row has {name:?}, but some have {near:?}; rename that, or add {name:?}: \
                     null to a row"
                ));
            }
        }
        if known.is_empty() && !others.is_empty() {
            let table = &self.schema.name;
            return Err(format!("the rows have no column of {table}, only {}", others.join(", ")));
        }
        Ok(())
    }
}
