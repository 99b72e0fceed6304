//! Reading some columns of a table's files, by their field ids.

use super::keys::{self, KeyEntry};
use super::{literals, types};
use crate::data::text::ParseOptions;
use crate::data::types::{self as sql, Type as SqlType};
use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::Fields;
use leister::{Error, Result};
use leister_connect::iceberg::{DataFile, Field, Literal, Metadata, Table, Type};
use leister_formats::Decoded;
use leister_formats::parquet::{FieldId, RemoteFile, Wanted};
use serde_json::Value as Json;
use std::ops::Range;

/// The columns `fields` of a table, with the types that its files hold.
pub(super) fn as_stored(table: &Metadata, fields: &[Field]) -> Wanted {
    fn id_of(field: &Field, mapping: &Json) -> FieldId {
        let parts = field.ty.parts().iter().map(|part| id_of(part, mapping));
        field_id(field, &field.name, parts.collect(), mapping)
    }
    let mapping = name_mapping(table);
    // A file that was written before a column became required may lack it.
    let arrow_fields = fields.iter().map(|field| types::arrow_field(field).with_nullable(true));
    let ids = fields.iter().map(|field| id_of(field, &mapping));
    Wanted { fields: arrow_fields.collect(), ids: ids.collect(), parsing: None }
}

/// The columns of a table that a job has `declared`, with the job's names and types.
pub(super) fn as_declared(
    table: &Metadata,
    declared: &Fields,
    parsing: &ParseOptions,
) -> Result<Wanted> {
    let ids = declared_ids(declared, &table.schema()?.fields, "", &name_mapping(table))?;
    Ok(Wanted { fields: declared.clone(), ids, parsing: Some(parsing.clone()) })
}

fn declared_ids(
    declared: &Fields,
    fields: &[Field],
    prefix: &str,
    mapping: &Json,
) -> Result<Vec<FieldId>> {
    let mut ids = Vec::<FieldId>::new();
    for own in declared {
        let field = types::find(fields, prefix, own.name())?;
        let path = format!("{prefix}{}", own.name());
        if ids.iter().any(|earlier| earlier.id == field.id) {
            return Err(Error::usage(format!("the job declares the column {path} twice")));
        }
        ids.push(field_id(
            field,
            own.name(),
            declared_parts(own.data_type(), field, &path, mapping)?,
            mapping,
        ));
    }
    Ok(ids)
}

fn declared_parts(ty: &SqlType, field: &Field, path: &str, mapping: &Json) -> Result<Vec<FieldId>> {
    match (ty, &field.ty) {
        (SqlType::Struct(declared), Type::Struct(fields)) => {
            declared_ids(declared, fields, &format!("{path}."), mapping)
        }
        (SqlType::List(_), Type::List(_)) | (SqlType::Map(..), Type::Map(_)) => {
            let parts = sql::parts(ty).into_iter().zip(field.ty.parts()).map(|(ty, part)| {
                Ok(field_id(part, &part.name, declared_parts(ty, part, path, mapping)?, mapping))
            });
            parts.collect()
        }
        _ if field.ty.parts().is_empty() => Ok(Vec::new()),
        _ => Err(Error::usage(format!(
            "the column {path} is a {} in the table, and the job's is {}; declare it as the table \
             has it",
            field.ty,
            sql::name(ty)
        ))),
    }
}

/// What names the fields of files that were added to the table without ids.
fn name_mapping(table: &Metadata) -> Json {
    let text = table.properties.get("schema.name-mapping.default");
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

fn field_id(field: &Field, name: &str, parts: Vec<FieldId>, mapping: &Json) -> FieldId {
    fn names(mapping: &Json, id: i32) -> Option<&Vec<Json>> {
        mapping.as_array()?.iter().find_map(|entry| {
            if entry["field-id"] == id {
                entry["names"].as_array()
            } else {
                names(&entry["fields"], id)
            }
        })
    }
    let aliases = names(mapping, field.id).into_iter().flatten().filter_map(Json::as_str);
    FieldId {
        id: field.id,
        name: name.to_owned(),
        aliases: aliases.map(String::from).collect(),
        parts,
    }
}

/// The values that all of a file's rows have, by its partition, each with its column's id.
pub(super) fn constants(table: &Metadata, file: &DataFile) -> Result<Vec<(i32, Vec<u8>)>> {
    let mut constants = Vec::new();
    for (field, value) in table.spec(file.spec_id)?.fields.iter().zip(&file.partition) {
        if let Some(value) = value.as_ref().filter(|_| field.transform == "identity") {
            constants.push((field.source_id, value.to_bytes(&table.field(field.source_id)?.ty)));
        }
    }
    Ok(constants)
}

/// Fails unless a file is plain Parquet.
pub(super) fn expect_parquet(file: &DataFile) -> Result<()> {
    if file.format.eq_ignore_ascii_case("parquet") && file.key_metadata.is_none() {
        return Ok(());
    }
    let reason =
        "only Parquet that is not encrypted can be read; rewrite the table's files as that";
    Err(Error::usage(reason).at(&file.path))
}

/// A data file or a delete file that is open.
pub(super) struct OpenFile {
    path: String,
    file: RemoteFile,
    /// The columns that only the file's partition gives, by their indexes.
    constants: Vec<(usize, Literal, Type)>,
}

impl OpenFile {
    pub fn open(table: &Table, file: &DataFile, wanted: &Wanted) -> Result<Self> {
        expect_parquet(file)?;
        Self::with_constants(table, file, &constants(&table.metadata, file)?, wanted)
    }

    /// As [`open`](Self::open), where only the file's path, length and rows are known.
    pub fn with_constants(
        table: &Table,
        file: &DataFile,
        constants: &[(i32, Vec<u8>)],
        wanted: &Wanted,
    ) -> Result<Self> {
        let (storage, url) = (table.storage.clone(), file.path.clone());
        let fetch = move |range| storage.get_range(&url, range);
        let remote = RemoteFile::open(file.bytes, fetch, wanted, table.scratch_folder());
        let remote = remote.map_err(|error| at(error, &file.path))?;
        if remote.records() != file.rows {
            let (has, listed) = (remote.records(), file.rows);
            let reason =
                format!("it has {has} rows, and its manifest says {listed}; restore the file");
            return Err(Error::input(reason).fatal().at(&file.path));
        }
        let mut this = Self { path: file.path.clone(), file: remote, constants: Vec::new() };
        for (id, bytes) in constants {
            let is_lacking = |own: &FieldId| own.id == *id && !this.file.has_column(&own.name);
            if let Some(column) = wanted.ids.iter().position(is_lacking) {
                let ty = &table.metadata.field(*id)?.ty;
                this.constants.extend(
                    Literal::from_bytes(bytes, ty).map(|value| (column, value, ty.clone())),
                );
            }
        }
        Ok(this)
    }

    /// Decodes these rising runs of rows.
    pub fn read(
        &self,
        runs: &[Range<u64>],
        mut emit: impl FnMut(Decoded) -> Result<()>,
    ) -> Result<()> {
        let read = self.file.read(runs, &mut |mut decoded| {
            if !self.constants.is_empty() {
                let (schema, mut columns, rows) = decoded.batch.rows.into_parts();
                for (at, value, ty) in &self.constants {
                    columns[*at] = literals::repeated(value, ty, columns[*at].data_type(), rows)?;
                }
                let options = RecordBatchOptions::new().with_row_count(Some(rows));
                let rows = RecordBatch::try_new_with_options(schema, columns, &options);
                decoded.batch.rows = rows.map_err(Error::failed)?;
            }
            emit(decoded)
        });
        read.map_err(|error| at(error, &self.path))
    }

    /// Decodes these runs of columns that are [as stored](as_stored), none of which may be bad.
    pub fn read_stored(
        &self,
        runs: &[Range<u64>],
        mut take: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        self.read(runs, |decoded| match decoded.omitted.into_iter().find_map(|bad| bad.error) {
            Some(error) => Err(error.fatal()),
            None => take(decoded.batch.rows),
        })
    }

    /// An entry for each row, whose key is all the columns that are read.
    pub fn key_entries(&self) -> Result<Vec<KeyEntry>> {
        let (mut entries, all) = (Vec::new(), 0..self.file.records());
        self.read_stored(&[all], |keys| keys::push_entries(&keys, &mut entries))?;
        Ok(entries)
    }

    /// The rows with these rising numbers, as JSON.
    pub fn show(&self, rows: &[u64]) -> Vec<String> {
        self.file.show(rows)
    }
}

/// Names the file in an error, unless the storage has done so.
fn at(error: Error, path: &str) -> Error {
    if error.to_string().contains(path) { error } else { error.at(path) }
}
