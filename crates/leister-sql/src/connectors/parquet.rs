//! Parquet. A file is read as JSON Lines, so its columns are matched and converted as any others
//! are, and a bad row can be shown.

use crate::data::types::{self, Type};
use crate::data::{Row, Value, arrays, json};
use arrow::array::RecordBatch;
use arrow::compute::{CastOptions, cast_with_options};
use arrow::datatypes::{Field, Fields, Schema, TimeUnit};
use parquet::arrow::arrow_reader::{ParquetRecordBatchReader, ParquetRecordBatchReaderBuilder};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use std::error::Error;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

const BATCH_ROWS: usize = 1024;
const ROW_GROUP_BYTES: usize = 32 << 20;

/// An error that says all there is to say.
fn unsupported(why: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, why.to_string())
}

/// SQL's type for a column of a file.
fn nearest(ty: &Type) -> io::Result<Type> {
    use Type::*;
    Ok(match ty {
        Null | Boolean | Float32 | Float64 | Int8 | Int16 | Int32 | Int64 | Date32 => ty.clone(),
        Float16 => Float32,
        UInt8 | UInt16 | UInt32 | UInt64 => Decimal128(20, 0),
        Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale) => {
            Decimal128(38, *scale.max(&0))
        }
        Utf8 | LargeUtf8 | Utf8View => Utf8,
        Binary | LargeBinary | BinaryView | FixedSizeBinary(_) => Binary,
        Date64 => Date32,
        Time32(_) | Time64(_) => types::TIME,
        Timestamp(unit, zone) => types::timestamp(*unit, zone.is_some()),
        Dictionary(_, values) => nearest(values)?,
        List(item) | LargeList(item) | FixedSizeList(item, _) => {
            types::array(nearest(item.data_type())?)
        }
        Struct(_) | Map(..) => types::with_parts(
            ty,
            types::parts(ty).into_iter().map(nearest).collect::<io::Result<_>>()?,
        ),
        other => return Err(unsupported(format!("a column of the type {other} cannot be read"))),
    })
}

struct JsonLines {
    batches: ParquetRecordBatchReader,
    /// With the table's names.
    fields: Fields,
    lines: io::Cursor<Vec<u8>>,
}

pub(super) fn as_json_lines(
    file: std::fs::File,
    names: &[&str],
) -> io::Result<Box<dyn Read + Send>> {
    let mut magic = [0; 4];
    if file.read_exact_at(&mut magic, 0).is_ok() && magic != *b"PAR1" {
        return Err(unsupported(
            "the file is not Parquet; check the format, or leave it out with a glob",
        ));
    }
    let builder = ParquetRecordBatchReaderBuilder::try_new(file).map_err(io::Error::other)?;
    let own = builder.schema().fields();
    let column = |&name: &&str| {
        let place = own
            .iter()
            .position(|it| it.name() == name)
            .or_else(|| own.iter().position(|it| it.name().eq_ignore_ascii_case(name)));
        let missing =
            || crate::mistake::Mistake::unknown("column", name, own.iter().map(|it| &**it.name()));
        let place = place.ok_or_else(|| unsupported(missing()))?;
        Ok((place, Field::new(name, nearest(own[place].data_type())?, true)))
    };
    let columns =
        names.iter().map(column).collect::<io::Result<std::collections::BTreeMap<_, _>>>()?;
    let mask = ProjectionMask::roots(builder.parquet_schema(), columns.keys().copied());
    let batches = builder
        .with_projection(mask)
        .with_batch_size(BATCH_ROWS)
        .build()
        .map_err(io::Error::other)?;
    Ok(Box::new(JsonLines {
        batches,
        fields: columns.into_values().collect(),
        lines: Default::default(),
    }))
}

impl Read for JsonLines {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.lines.fill_buf()?.is_empty() {
            let Some(batch) = self.batches.next().transpose().map_err(io::Error::other)? else {
                break;
            };
            let strictly = CastOptions { safe: false, ..CastOptions::default() };
            let columns = batch.columns().iter().zip(&self.fields).map(|(column, field)| {
                cast_with_options(column, field.data_type(), &strictly)
                    .map(|it| arrays::to_values(&it).into_iter())
            });
            let (mut columns, mut lines) =
                (columns.collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?, Vec::new());
            for _ in 0..batch.num_rows() {
                json::write_row(
                    &Row::from_iter(columns.iter_mut().filter_map(Iterator::next)),
                    &self.fields,
                    false,
                    &mut lines,
                );
                lines.push(b'\n');
            }
            self.lines = io::Cursor::new(lines);
        }
        self.lines.read(out)
    }
}

/// Parquet has no timestamps in seconds.
fn stored(ty: &Type) -> Type {
    match ty {
        Type::Timestamp(TimeUnit::Second, zone) => {
            Type::Timestamp(TimeUnit::Millisecond, zone.clone())
        }
        _ if ty.is_nested() => {
            types::with_parts(ty, types::parts(ty).into_iter().map(stored).collect())
        }
        _ => ty.clone(),
    }
}

/// Writes a file of the rows that are `encoded` in MessagePack.
pub(super) fn write(
    encoded: &mut dyn Read,
    fields: &Fields,
    file: &mut (dyn Write + Send),
) -> Result<(), Box<dyn Error>> {
    let schema = Arc::new(Schema::new(Fields::from_iter(
        fields.iter().map(|it| Field::new(it.name(), stored(it.data_type()), true)),
    )));
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
    let (mut writer, mut encoded) =
        (ArrowWriter::try_new(file, schema.clone(), Some(properties))?, BufReader::new(encoded));
    while !encoded.fill_buf()?.is_empty() {
        let mut rows: Vec<Row> = Vec::new();
        while rows.len() < BATCH_ROWS && !encoded.fill_buf()?.is_empty() {
            rows.push(rmp_serde::from_read(&mut encoded)?);
        }
        let columns = fields.iter().enumerate().map(|(at, field)| {
            let values = Vec::from_iter(rows.iter().map(|row| row.get(at).unwrap_or(&Value::Null)));
            arrow::compute::cast(
                &arrays::to_array(&values, field.data_type()),
                schema.field(at).data_type(),
            )
        });
        writer.write(&RecordBatch::try_new(schema.clone(), columns.collect::<Result<_, _>>()?)?)?;
        if writer.memory_size() > ROW_GROUP_BYTES {
            writer.flush()?;
        }
    }
    Ok(writer.close().map(drop)?)
}
