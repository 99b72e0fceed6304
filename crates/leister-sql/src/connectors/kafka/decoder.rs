//! Decoding Kafka's messages into batches: joining their keys, values and metadata.

use super::metadata;
use super::part::Part;
use super::part_decoder::{DecodedPart, PartDecoder};
use crate::data::{Change, Value, arrays};
use arrow::array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::compute::interleave;
use arrow::datatypes::{Schema, SchemaRef};
use jiff::tz::TimeZone;
use leister::{Error, Result};
use leister_connect::kafka::Message;
use leister_formats::{Batch, Cell, Column, Decoded, Omitted, TableSchema};
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// What the messages of a topic mean.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Meaning {
    /// Each is a new row. As in Flink, a column that is in both parts is taken from the value.
    Append,
    /// Each replaces the row of its key, or deletes it if it has no value.
    Upsert,
    /// Each value holds changes. A tombstone, which is all that compaction leaves of a deletion,
    /// deletes its key if that has the columns of the primary key.
    Changes,
}

/// Decodes the wanted columns of messages.
pub(super) struct MessageDecoder {
    meaning: Meaning,
    value: PartDecoder,
    /// Set if a row can take a column from the key.
    key: Option<PartDecoder>,
    /// What reads the key of a tombstone if `key` cannot.
    tombstone_key: Option<PartDecoder>,
    columns: Vec<Column>,
    /// The indexes, among the wanted columns, of the primary key's.
    key_columns: Vec<usize>,
    schema: SchemaRef,
    zone: TimeZone,
}

/// The parts of some messages, decoded.
struct Parts<'a> {
    value: DecodedPart<'a>,
    key: Option<DecodedPart<'a>>,
    tombstone_key: Option<DecodedPart<'a>>,
}

/// Where one row has its columns: its row in each of the [`Parts`] that it draws on.
#[derive(Clone, Copy, Default)]
struct RowSource {
    value: Option<usize>,
    key: Option<usize>,
    tombstone_key: Option<usize>,
}

impl MessageDecoder {
    pub fn new(
        table: &TableSchema,
        meaning: Meaning,
        key: Option<&Part>,
        value: &Part,
        wanted: &[usize],
        zone: &TimeZone,
    ) -> Result<Self> {
        let key = key.map(|key| PartDecoder::new(table, key, wanted)).transpose()?;
        let has_tombstones = meaning == Meaning::Changes && !table.key.is_empty();
        let key_columns = table.key_columns().into_iter();
        Ok(Self {
            meaning,
            value: PartDecoder::new(table, value, wanted)?,
            key: key.filter(|key| !key.targets.is_empty()),
            tombstone_key: PartDecoder::for_keys_of(table, value, wanted)
                .filter(|_| has_tombstones),
            columns: wanted.iter().map(|&at| table.columns[at].clone()).collect(),
            key_columns: key_columns.filter_map(|key| wanted.binary_search(&key).ok()).collect(),
            schema: Arc::new(Schema::new(table.fields_at(wanted))),
            zone: zone.clone(),
        })
    }

    pub fn decode(&self, messages: &[Message]) -> Result<Decoded> {
        let values = messages.iter().map(Message::value);
        if self.meaning == Meaning::Append && self.value.targets.len() == self.columns.len() {
            return self.value.decode_all(&Vec::from_iter(values.map(Option::unwrap_or_default)));
        }
        let keys = messages.iter().map(Message::key);
        let tombstone_keys =
            messages.iter().map(|message| message.key().filter(|_| message.value().is_none()));
        let parts = Parts {
            value: self.value.decode(values)?,
            key: self.key.as_ref().map(|key| key.decode(keys)).transpose()?,
            tombstone_key: self
                .tombstone_key
                .as_ref()
                .map(|key| key.decode(tombstone_keys))
                .transpose()?,
        };
        let mut sources = Vec::new();
        let mut origins = Vec::new();
        let mut omitted = Vec::new();
        // For each good message, the values of the metadata columns.
        let mut metadata = Vec::new();
        for (record, message) in messages.iter().enumerate() {
            let added = self.add_metadata(message, &mut metadata);
            match added.and_then(|()| self.add_rows(message, record, &parts, &mut sources)) {
                Ok(()) => origins.resize(sources.len(), (record - omitted.len()) as u32),
                Err(error) => omitted.push(Omitted { record, error: Some(error) }),
            }
            metadata.truncate((record + 1 - omitted.len()) * self.metadata_columns().count());
        }
        let batch = self.assemble(&parts, &sources, origins, &metadata)?;
        let partition = messages.first().map(|first| {
            xxh3_64_with_seed(first.topic().as_bytes(), first.partition().unsigned_abs().into())
        });
        Ok(Decoded { batch: Batch { partition, ..batch }, records: messages.len(), omitted })
    }

    fn metadata_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.metadata.is_some())
    }

    fn add_metadata(&self, message: &Message, values: &mut Vec<Value>) -> Result<()> {
        for column in self.metadata_columns() {
            let value = metadata::value(message, column, &self.zone);
            values.push(value.map_err(|error| error.at(&column.name))?);
        }
        Ok(())
    }

    /// Adds the rows of the message at the index `record`, unless it is a bad record.
    fn add_rows(
        &self,
        message: &Message,
        record: usize,
        parts: &Parts,
        sources: &mut Vec<RowSource>,
    ) -> Result<()> {
        if self.meaning == Meaning::Changes && message.value().is_none() {
            let whole_key = |part: &Option<DecodedPart>| {
                let part = part.as_ref()?;
                let has_key = self.key_columns.iter().all(|column| part.targets.contains(column));
                part.whole_row(record).filter(|_| has_key)
            };
            let source = match whole_key(&parts.tombstone_key) {
                Some(row) => Some(RowSource { tombstone_key: Some(row), ..RowSource::default() }),
                None => whole_key(&parts.key)
                    .map(|row| RowSource { key: Some(row), ..RowSource::default() }),
            };
            sources.extend(source);
            return Ok(());
        }
        let key = match parts.key.as_ref().map(|key| &key.rows[record]) {
            Some(Ok(rows)) => rows.clone().next(),
            // A change has its row in its value.
            Some(Err(_)) if self.meaning == Meaning::Changes => None,
            Some(Err(error)) => return Err(error.clone().at("the key")),
            None => None,
        };
        if self.meaning == Meaning::Upsert && key.is_none() {
            return Err(Error::input("the message has no key, which upsert-kafka needs"));
        }
        let source = RowSource { key, ..RowSource::default() };
        let rows = parts.value.rows[record].clone()?;
        sources.extend(rows.map(|row| RowSource { value: Some(row), ..source }));
        sources.extend(message.value().is_none().then_some(source));
        Ok(())
    }

    fn assemble(
        &self,
        parts: &Parts,
        sources: &[RowSource],
        origins: Vec<u32>,
        metadata: &[Value],
    ) -> Result<Batch> {
        let metadata_count = self.metadata_columns().count();
        let mut metadata_places = 0..;
        let columns = self.columns.iter().enumerate().map(|(at, column)| {
            if column.metadata.is_none() {
                return self.physical_column(at, parts, sources);
            }
            let place = metadata_places.next().unwrap_or(0);
            let values =
                origins.iter().map(|&origin| &metadata[origin as usize * metadata_count + place]);
            Ok(arrays::to_array(&Vec::from_iter(values), &column.ty))
        });
        let columns = columns.collect::<Result<_>>()?;
        let options = RecordBatchOptions::new().with_row_count(Some(sources.len()));
        let rows = RecordBatch::try_new_with_options(self.schema.clone(), columns, &options);
        let values = &parts.value.batch;
        let change =
            |source: &RowSource| source.value.map_or(Change::Delete, |row| values.change(row));
        let changes = if self.meaning == Meaning::Append { &[] } else { sources };
        let mut unchanged = Vec::new();
        let mut cells = values.unchanged.iter().peekable();
        for (row, value_row) in
            sources.iter().enumerate().filter_map(|(at, source)| Some((at, source.value?)))
        {
            while let Some(cell) = cells.next_if(|cell| cell.row <= value_row) {
                let column = parts.value.targets[cell.column];
                unchanged.extend((cell.row == value_row).then_some(Cell { row, column }));
            }
        }
        Ok(Batch {
            rows: rows.map_err(Error::failed)?,
            changes: changes.iter().map(change).collect(),
            origins,
            unchanged,
            partition: None,
        })
    }

    /// The wanted column at the index `at`, with each row's value from the first part that has it.
    fn physical_column(&self, at: usize, parts: &Parts, sources: &[RowSource]) -> Result<ArrayRef> {
        const NULL: usize = 3;
        let null = new_null_array(&self.columns[at].ty, 1);
        let arrays = [Some(&parts.value), parts.key.as_ref(), parts.tombstone_key.as_ref(), None]
            .map(|part| part.and_then(|part| part.column(at)));
        let order = if self.meaning == Meaning::Upsert { [1, 0, 2] } else { [0, 1, 2] };
        let pick = |source: &RowSource| {
            let rows = [source.value, source.key, source.tombstone_key];
            let found =
                order.into_iter().find_map(|part| arrays[part].and(Some((part, rows[part]?))));
            found.unwrap_or((NULL, 0))
        };
        let arrays = arrays.map(|array| array.unwrap_or(&null).as_ref() as &dyn Array);
        interleave(&arrays, &Vec::from_iter(sources.iter().map(pick))).map_err(Error::failed)
    }

    /// The primary key of the last row of a message, as the job's states have it.
    pub fn key_of(&self, message: &Message) -> Result<Option<Value>> {
        let rows = self.decode(std::slice::from_ref(message))?.batch.rows;
        let Some(last) = rows.num_rows().checked_sub(1) else { return Ok(None) };
        let last = rows.slice(last, 1);
        let part = |&column: &usize| arrays::to_values(last.column(column)).swap_remove(0);
        Ok(Some(Value::key(self.key_columns.iter().map(part))))
    }

    /// The batch that deletes `key`.
    pub fn deletion(&self, key: &Value) -> Batch {
        let parts = key.key_parts(self.key_columns.len());
        let columns = self.columns.iter().enumerate().map(|(at, column)| {
            let part = self.key_columns.iter().position(|&key| key == at);
            arrays::to_array(&[part.map_or(&Value::Null, |part| &parts[part])], &column.ty)
        });
        let rows = RecordBatch::try_new(self.schema.clone(), columns.collect());
        let rows = rows.expect("each column has one value of its field's type");
        Batch { changes: vec![Change::Delete], ..rows.into() }
    }
}
