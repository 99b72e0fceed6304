//! Writing object container files.
//!
//! An edit may change a table's schema while one of its files is unfinished, and a batch may be too
//! small to compress well. So rows wait in the unfinished file as *runs*, each of which is an Avro
//! `string` with its schema (empty if that is the last run's), a `long` that counts its records, and
//! `bytes` with their encodings. That form is stored: a later release must finish what this one began.

use super::binary::{Cursor, put_bytes, put_long};
use super::codec::{Codec, MAX_BLOCK_BYTES};
use super::container::Header;
use super::json::to_json;
use super::schema::Schema;
use super::table::{SchemaText, Table};
use super::write::RowWriter;
use crate::batch::Batch;
use crate::builder::BatchBuilder;
use crate::format::Encoder;
use leister::format::{Collector, FileType};
use leister::{Error, Result};
use std::io::{BufRead, BufReader, Read, Write};
use std::sync::Arc;
use xxhash_rust::xxh3::{xxh3_64, xxh3_128_with_seed};

/// A run, and a block, ends once it has this many bytes. It is the size that Java's writer aims for.
const BLOCK_BYTES: usize = 64_000;

/// The encoder of one table's rows.
pub(super) struct FileEncoder {
    pub table: Table,
    pub own: SchemaText,
    pub writer: RowWriter,
    pub codec: Codec,
}

/// Some encoded records.
#[derive(Default)]
struct Run {
    count: u64,
    data: Vec<u8>,
}

impl Run {
    fn push(&mut self, count: u64, data: &[u8]) {
        self.count += count;
        self.data.extend_from_slice(data);
    }

    /// Moves the run to an unfinished file. It takes `schema`, which the next run then leaves out.
    fn move_to(&mut self, schema: &mut &str, out: &mut Vec<u8>) {
        put_bytes(std::mem::take(schema).as_bytes(), out);
        put_long(std::mem::take(&mut self.count) as i64, out);
        put_bytes(&self.data, out);
        self.data.clear();
    }
}

fn read_long(input: &mut impl BufRead) -> Result<u64> {
    let mut bytes = Vec::new();
    while bytes.last().is_none_or(|&byte| byte >= 0x80) && bytes.len() < 10 {
        let mut byte = [0];
        input.read_exact(&mut byte)?;
        bytes.extend(byte);
    }
    Ok(Cursor::new(&bytes).long()? as u64)
}

fn read_bytes(input: &mut impl BufRead) -> Result<Vec<u8>> {
    let (length, mut bytes) = (read_long(input)?, Vec::new());
    if input.take(length).read_to_end(&mut bytes)? as u64 != length {
        return Err(Error::failed("it is cut short"));
    }
    Ok(bytes)
}

impl FileEncoder {
    /// Calls `take` with each run of an unfinished file, and with its schema.
    fn each_run(
        &self,
        mut input: impl BufRead,
        mut take: impl FnMut(&SchemaText, Run) -> Result<()>,
    ) -> Result<()> {
        let mut current = self.own.clone();
        while !input.fill_buf()?.is_empty() {
            let text = String::from_utf8(read_bytes(&mut input)?)?;
            if !text.is_empty() && text != current.text {
                current = SchemaText::parse(&text).map_err(Error::failed)?;
            }
            take(&current, Run { count: read_long(&mut input)?, data: read_bytes(&mut input)? })?;
        }
        Ok(())
    }

    /// Gives the table's present schema to a run that was written before an edit.
    fn convert(&self, schema: &Arc<Schema>, run: &Run) -> Result<Run> {
        let target = self.table.target(&Vec::from_iter(0..self.table.columns.len()));
        let reader = target.resolve(schema, schema.root, self.table.reader_schema().as_ref());
        let (mut rows, mut cursor) = (BatchBuilder::new(&target.fields), Cursor::new(&run.data));
        for _ in 0..run.count {
            reader.read(&mut cursor, &mut rows)?;
            rows.emit(());
        }
        let mut converted = Run::default();
        self.writer.each(&rows.finish()?.batch, &[], |record| converted.push(1, record))?;
        Ok(converted)
    }

    fn write_file(&self, encoded: &mut dyn Read, file: &mut (dyn Write + Send)) -> Result<()> {
        let mut input = BufReader::with_capacity(BLOCK_BYTES, encoded);
        // A file is the same each time that it is finished, and still differs from any inside it.
        let marker = xxh3_128_with_seed(input.fill_buf()?, xxh3_64(self.own.text.as_bytes()));
        let header = Header {
            schema: self.own.text.clone(),
            codec: self.codec,
            marker: marker.to_le_bytes(),
        };
        file.write_all(&header.to_bytes())?;
        let mut block = Run::default();
        self.each_run(input, |SchemaText { text, schema }, mut run| {
            if *text != self.own.text {
                run = self.convert(schema, &run).map_err(|error| {
                    Error::usage(format!(
                        "the rows from before the table was edited do not fit it ({error}); run \
                         the earlier text once more, to finish its file"
                    ))
                })?;
            }
            if block.count > 0 && block.data.len() + run.data.len() > BLOCK_BYTES {
                let Run { count, data } = std::mem::take(&mut block);
                file.write_all(&header.block(count, &data)?)?;
            }
            block.push(run.count, &run.data);
            Ok(())
        })?;
        if block.count > 0 {
            file.write_all(&header.block(block.count, &block.data)?)?;
        }
        Ok(())
    }
}

impl FileType for FileEncoder {
    fn extension(&self) -> &'static str {
        "avro"
    }

    fn needs_finalizing(&self) -> bool {
        true
    }

    fn finalize(&self, encoded: &mut dyn Read, file: &mut (dyn Write + Send)) -> Result<()> {
        self.write_file(encoded, file)
            .map_err(|error| Error::failed(format!("cannot write Avro: {error}")))
    }

    fn show(&self, encoded: &[u8]) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        self.each_run(encoded, |SchemaText { schema, .. }, run| {
            let cursor = &mut Cursor::new(&run.data);
            (0..run.count).try_for_each(|_| {
                let line = to_json(cursor, schema, schema.root);
                line.map(|line| lines.push(line)).map_err(|error| Error::failed(error.reason))
            })
        })?;
        Ok(lines)
    }
}

impl Encoder for FileEncoder {
    fn encode(&self, batch: &Batch, write: &mut dyn FnMut(Option<&[u8]>)) -> Result<()> {
        self.writer.each(batch, &[], |record| write(Some(record)))
    }

    fn encode_file(&self, batch: &Batch, out: &mut Vec<u8>) -> Result<()> {
        let (mut run, mut schema) = (Run::default(), self.own.text.as_str());
        let (mut row, mut too_long) = (0, None);
        self.writer.each(batch, &[], |record| {
            if record.len() > MAX_BLOCK_BYTES / 2 {
                too_long.get_or_insert(row);
            }
            row += 1;
            run.push(1, record);
            if run.data.len() >= BLOCK_BYTES {
                run.move_to(&mut schema, out);
            }
        })?;
        if run.count > 0 {
            run.move_to(&mut schema, out);
        }
        let Some(row) = too_long else { return Ok(()) };
        let reason =
            format!("the row has over {} MiB, so it could not be read back", MAX_BLOCK_BYTES >> 21);
        Err(Error::input(reason).for_record(row))
    }
}
