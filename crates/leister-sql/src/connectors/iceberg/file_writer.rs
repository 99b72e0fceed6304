//! Writing rows to new data files, one for each partition, and writing files of position deletes.

use super::conform::schema_of;
use super::deletes::position_fields;
use super::{literals, types};
use arrow::array::{Array, Int64Array, RecordBatch, StringArray, UInt32Array};
use arrow::compute::{concat_batches, take_record_batch};
use arrow::datatypes::SchemaRef;
use leister::s3::Bytes;
use leister::{Error, Result};
use leister_connect::iceberg::{
    Content, DataFile, Field, Literal, Metrics, Partition, Table, Transform, Type, in_parallel,
};
use leister_formats::parquet::{FileWriter, WrittenFile};
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

/// What the name of each file that Leister writes starts with.
const NAME_START: &str = "leister-";
/// How much memory the unfinished files may take, and so how large a file can get. A quarter as much
/// of a partitioned table's rows is gathered before it is divided among the files.
const OPEN_BYTES: RangeInclusive<usize> = (4 << 20)..=(128 << 20);
/// Finished files are uploaded side by side when they come to this much.
const MAX_FINISHED_BYTES: usize = 8 << 20;
const MAX_BOUND_BYTES: usize = 64;
const DELETES_IN_BATCH: usize = 8192;

/// Whether Leister has written a file.
pub(super) fn is_own(file: &DataFile) -> bool {
    file.path.rsplit('/').next().is_some_and(|name| name.starts_with(NAME_START))
}

/// New files of a table, which are in no snapshot yet.
pub(super) struct NewFiles<'a> {
    table: &'a Table,
    fields: &'a [Field],
    /// The columns of a data file.
    pub schema: SchemaRef,
    /// The column and the transform of each partition field.
    transforms: Vec<(&'a Field, Transform)>,
    /// How large a file gets.
    pub target_bytes: usize,
    max_open_bytes: usize,
    /// How many rows each partition has been given.
    pub counts: HashMap<Partition, u64>,
    waiting: Waiting,
    open: HashMap<Partition, FileWriter>,
    open_bytes: usize,
    finished: Vec<(DataFile, Bytes)>,
    finished_bytes: usize,
    uploaded: Vec<Arc<DataFile>>,
}

/// Rows that are in no file yet.
#[derive(Default)]
struct Waiting {
    batches: Vec<RecordBatch>,
    bytes: usize,
    rows: u32,
    /// The numbers of each partition's rows.
    by_partition: HashMap<Partition, Vec<u32>>,
}

impl<'a> NewFiles<'a> {
    /// Begins files that take about `buffer_bytes` of memory in all.
    pub fn new(table: &'a Table, buffer_bytes: usize) -> Result<Self> {
        let max_open_bytes = (buffer_bytes / 2).clamp(*OPEN_BYTES.start(), *OPEN_BYTES.end());
        let metadata = &table.metadata;
        let spec = metadata.spec(metadata.default_spec_id)?.fields.iter();
        let transforms =
            spec.map(|field| Ok((metadata.field(field.source_id)?, field.transform()?)));
        let fields = &metadata.schema()?.fields;
        let target = metadata.number("write.target-file-size-bytes");
        Ok(Self {
            table,
            fields,
            schema: schema_of(types::arrow_fields(fields)),
            transforms: transforms.collect::<Result<_>>()?,
            target_bytes: target.map_or(usize::MAX, |bytes| bytes as usize).min(max_open_bytes),
            max_open_bytes,
            counts: HashMap::new(),
            waiting: Waiting::default(),
            open: HashMap::new(),
            open_bytes: 0,
            finished: Vec::new(),
            finished_bytes: 0,
            uploaded: Vec::new(),
        })
    }

    /// Adds rows that have its [schema](Self::schema).
    pub fn write(&mut self, rows: RecordBatch) -> Result<()> {
        let count = rows.num_rows();
        if count == 0 {
            return Ok(());
        }
        if self.transforms.is_empty() {
            *self.counts.entry(Vec::new()).or_default() += count as u64;
            return self.write_to(Vec::new(), &rows, false);
        }
        let mut values = Vec::from_iter(self.transforms.iter().map(|&(source, transform)| {
            let values = literals::of_field(self.fields, rows.columns(), source.id);
            values.into_iter().flatten().map(move |value| transform.apply(value?, &source.ty))
        }));
        let waiting = &mut self.waiting;
        let mut partition = Partition::new();
        for row in waiting.rows..waiting.rows + count as u32 {
            partition.clear();
            partition.extend(values.iter_mut().map(|values| values.next().flatten()));
            match (waiting.by_partition.get_mut(&partition), self.counts.get_mut(&partition)) {
                (Some(rows), Some(count)) => {
                    rows.push(row);
                    *count += 1;
                }
                _ => {
                    waiting.by_partition.insert(partition.clone(), vec![row]);
                    *self.counts.entry(partition.clone()).or_default() += 1;
                }
            }
        }
        waiting.rows += count as u32;
        let sizes = rows.columns().iter().map(|column| column.to_data().get_slice_memory_size());
        waiting.bytes += sizes.flatten().sum::<usize>() + count * size_of::<u32>();
        waiting.batches.push(rows);
        if waiting.bytes > self.max_open_bytes / 4 { self.divide(false) } else { Ok(()) }
    }

    /// Moves the waiting rows to the files of their partitions.
    fn divide(&mut self, is_last: bool) -> Result<()> {
        let Waiting { batches, by_partition, .. } = std::mem::take(&mut self.waiting);
        let all = concat_batches(&self.schema, &batches).map_err(Error::failed)?;
        drop(batches);
        for (partition, rows) in by_partition {
            let rows = take_record_batch(&all, &UInt32Array::from(rows)).map_err(Error::failed)?;
            self.write_to(partition, &rows, is_last)?;
        }
        Ok(())
    }

    fn write_to(&mut self, partition: Partition, rows: &RecordBatch, is_last: bool) -> Result<()> {
        let mut writer = match self.open.remove(&partition) {
            Some(writer) => {
                self.open_bytes -= writer.memory_bytes();
                writer
            }
            None => FileWriter::new(self.schema.clone(), Some(MAX_BOUND_BYTES))?,
        };
        writer.write(rows)?;
        let is_full = writer.file_bytes() >= self.target_bytes
            || self.open_bytes + writer.memory_bytes() > self.max_open_bytes;
        if is_last || is_full {
            return self.finish_data(partition, writer);
        }
        self.open_bytes += writer.memory_bytes();
        self.open.insert(partition, writer);
        Ok(())
    }

    fn finish_data(&mut self, partition: Partition, writer: FileWriter) -> Result<()> {
        let (written, table) = (writer.finish()?, &self.table.metadata);
        let metrics = metrics(&written, |id| Some(&table.field(id).ok()?.ty));
        let file =
            DataFile { spec_id: table.default_spec_id, partition, metrics, ..DataFile::default() };
        self.upload_soon(file, written)
    }

    /// Adds a file that deletes these rising `rows` of `data`.
    pub fn delete(&mut self, data: &DataFile, rows: &[u64]) -> Result<()> {
        let fields = position_fields();
        let schema = schema_of(types::arrow_fields(&fields));
        let mut writer = FileWriter::new(schema.clone(), None)?;
        for rows in rows.chunks(DELETES_IN_BATCH) {
            let paths = StringArray::from_iter_values(rows.iter().map(|_| &data.path));
            let rows = Int64Array::from_iter_values(rows.iter().map(|&row| row as i64));
            let batch = RecordBatch::try_new(schema.clone(), vec![Arc::new(paths), Arc::new(rows)]);
            writer.write(&batch.map_err(Error::failed)?)?;
        }
        let written = writer.finish()?;
        let file = DataFile {
            content: Content::PositionDeletes,
            spec_id: data.spec_id,
            partition: data.partition.clone(),
            metrics: metrics(&written, |id| Some(&fields.iter().find(|field| field.id == id)?.ty)),
            referenced_data_file: Some(data.path.clone()),
            ..DataFile::default()
        };
        self.upload_soon(file, written)
    }

    fn upload_soon(&mut self, file: DataFile, written: WrittenFile) -> Result<()> {
        let kind = if file.content == Content::Data { "" } else { "-deletes" };
        let name = format!("{NAME_START}{:032x}{kind}.parquet", fastrand::u128(..));
        let file = DataFile {
            path: format!("{}/{name}", self.table.data_folder()),
            format: "PARQUET".into(),
            rows: written.rows,
            bytes: written.bytes.len() as u64,
            split_offsets: written.row_group_offsets,
            ..file
        };
        self.finished_bytes += written.bytes.capacity();
        self.finished.push((file, written.bytes.into()));
        if self.finished_bytes > MAX_FINISHED_BYTES { self.upload() } else { Ok(()) }
    }

    fn upload(&mut self) -> Result<()> {
        let storage = &self.table.storage;
        in_parallel(&self.finished, |(file, bytes)| storage.put(&file.path, bytes.clone()))?;
        self.uploaded.extend(self.finished.drain(..).map(|(file, _)| Arc::new(file)));
        self.finished_bytes = 0;
        Ok(())
    }

    /// Uploads the rest, and returns all the files.
    pub fn finish(mut self) -> Result<Vec<Arc<DataFile>>> {
        self.divide(true)?;
        for (partition, writer) in std::mem::take(&mut self.open) {
            self.finish_data(partition, writer)?;
        }
        self.upload()?;
        Ok(self.uploaded)
    }
}

fn metrics<'a>(file: &WrittenFile, type_of: impl Fn(i32) -> Option<&'a Type>) -> Metrics {
    let mut metrics = Metrics::default();
    for column in &file.columns {
        let id = column.id;
        metrics.column_sizes.push((id, column.bytes));
        metrics.value_counts.push((id, file.rows as i64));
        metrics.null_value_counts.extend(column.nulls.map(|nulls| (id, nulls)));
        let bounds = type_of(id).zip(column.bounds.as_ref());
        if let Some([lower, upper]) = bounds.and_then(|(ty, bounds)| joined_bounds(bounds, ty)) {
            metrics.lower_bounds.push((id, lower));
            metrics.upper_bounds.push((id, upper));
        }
    }
    metrics
}

/// The bounds of a file in Iceberg's form, from those of its row groups in Parquet's.
fn joined_bounds(groups: &[[Vec<u8>; 2]], ty: &Type) -> Option<[Vec<u8>; 2]> {
    let parse = |bytes: &Vec<u8>| match ty {
        // Readers disagree on how UUIDs are ordered, and on where NaN is.
        Type::Uuid | Type::Float | Type::Double => None,
        Type::Decimal { precision: ..=18, .. } => Literal::from_bytes(bytes, &Type::Long),
        _ => Literal::from_bytes(bytes, ty),
    };
    let side =
        |side: usize| groups.iter().map(|bounds| parse(&bounds[side])).collect::<Option<Vec<_>>>();
    Some([side(0)?.iter().min()?.to_bytes(ty), side(1)?.iter().max()?.to_bytes(ty)])
}
