//! Opening JSON tables, and reading messages and files with them.

use leister::files::Input;
use leister::format::{Layout, Piece, Sample};
use leister::spout::Spout;
use leister::testing::CollectingSink;
use leister::{Emitter, Result, Topology};
use leister_formats::data::types::Type;
use leister_formats::data::{Value, arrays, json};
use leister_formats::jiff::tz::TimeZone;
use leister_formats::{
    Column, Container, Decoded, Decoder, Format, Formats, Options, TableError, TableSchema,
};
use std::path::Path;
use std::sync::Arc;

pub type Columns<'a> = &'a [(&'a str, Type)];

pub fn schema(columns: Columns) -> TableSchema {
    let columns = columns.iter().map(|(name, ty)| Column::plain(name, ty.clone()));
    TableSchema {
        name: "t".into(),
        columns: columns.collect(),
        key: Vec::new(),
        partitioned_by: Vec::new(),
    }
}

pub fn open(
    schema: &TableSchema,
    container: Container,
    options: &[(&str, &str)],
) -> Result<Arc<dyn Format>, TableError> {
    let mut options = Options::new(options.iter().copied().chain([("format", "json")]));
    let named = Formats::default().open("", schema, &TimeZone::UTC, container, &mut options)?;
    options.left_over().map_or(Ok(named.format), Err)
}

/// A decoder of all the columns.
pub fn decoder(columns: Columns, options: &[(&str, &str)]) -> Box<dyn Decoder> {
    let format = open(&schema(columns), Container::Files, options).unwrap();
    format.decoder(&Vec::from_iter(0..columns.len())).unwrap()
}

/// Each row as JSON, written value by value.
pub fn rows(rows: &leister_formats::arrow::array::RecordBatch, iso: bool) -> Vec<String> {
    let columns = Vec::from_iter(rows.columns().iter().map(|column| arrays::to_values(column)));
    let row = |row: usize| {
        let values: Vec<Value> = columns.iter().map(|column| column[row].clone()).collect();
        let mut text = Vec::new();
        json::write_row(&values, rows.schema().fields(), iso, &mut text);
        String::from_utf8(text).unwrap()
    };
    (0..rows.num_rows()).map(row).collect()
}

/// What came of each record: its row as JSON, its error, or `None` if it is no data.
pub fn outcomes(decoded: Decoded) -> Vec<Option<Result<String>>> {
    let mut rows = rows(&decoded.batch.rows, false).into_iter();
    let mut omitted = decoded.omitted.into_iter().peekable();
    let outcome = |record| match omitted.next_if(|omitted| omitted.record == record) {
        Some(omitted) => omitted.error.map(Err),
        None => Some(Ok(rows.next().unwrap())),
    };
    (0..decoded.records).map(outcome).collect()
}

/// The row or the error of each record that is data.
pub fn shown(decoded: Result<Decoded>) -> Vec<String> {
    let outcomes = outcomes(decoded.unwrap()).into_iter().flatten();
    outcomes.map(|outcome| outcome.unwrap_or_else(|error| error.to_string())).collect()
}

/// The row or the error of each message.
pub fn messages(decoder: &dyn Decoder, messages: &[&str]) -> Vec<String> {
    shown(decoder.decode(&Vec::from_iter(messages.iter().map(|message| message.as_bytes()))))
}

/// The row or the error of each record of a piece.
pub fn piece(decoder: &dyn Decoder, bytes: &[u8], layout: &Layout) -> Vec<String> {
    shown(decoder.decode_piece(&Piece::new(bytes, Path::new("in"), layout)))
}

/// A decoder of batches as a format of the file connector, which emits each row as JSON.
pub struct RowsAsJson(Box<dyn Decoder>);

impl leister::format::Decoder for RowsAsJson {
    type Record = String;

    fn detect(&self, sample: &Sample) -> Result<Option<Layout>> {
        self.0.detect(sample)
    }

    fn decode(&self, piece: &Piece, out: &mut Emitter<String>) -> Result<()> {
        for outcome in outcomes(self.0.decode_piece(piece)?) {
            match outcome {
                Some(Ok(row)) => out.emit(row),
                Some(Err(error)) => out.reject(error),
                None => leister::format::Collector::pass(out),
            }
        }
        Ok(())
    }
}

/// What a job has read from a file.
#[derive(Debug)]
pub struct Read<T> {
    pub records: Vec<T>,
    pub dead_letters: Vec<serde_json::Value>,
}

/// Runs a job that keeps dead letters, on one file that holds `bytes`.
pub fn run<S: Spout>(
    bytes: impl AsRef<[u8]>,
    batch_size: u64,
    spout: impl FnOnce(&Path) -> S,
) -> Result<Read<S::Record>> {
    let folder = tempfile::tempdir().unwrap();
    let [input, state, dead] = ["in", "state", "dead"].map(|name| folder.path().join(name));
    std::fs::write(&input, bytes).unwrap();
    let topology = Topology::new("job");
    let sink = CollectingSink::new();
    topology.stream("in", spout(&input)).sink("out", sink.clone());
    let options = leister::Options::new().workers(1).batch_size(batch_size);
    topology.run(options.state(state).dead_letters(&dead))?;
    let files = std::fs::read_dir(dead).into_iter().flatten().map(|file| file.unwrap().path());
    let mut files = Vec::from_iter(files.filter(|file| file.extension() == Some("jsonl".as_ref())));
    files.sort();
    let text = String::from_iter(files.iter().map(|file| std::fs::read_to_string(file).unwrap()));
    let dead_letters = text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    Ok(Read { records: sink.records(), dead_letters })
}

/// Reads a file as a table.
pub fn file(columns: Columns, text: &str, batch_size: u64) -> Result<Read<String>> {
    run(text, batch_size, |path| Input::new(path, RowsAsJson(decoder(columns, &[]))))
}

#[track_caller]
pub fn expect_phrases(text: impl ToString, phrases: &[&str]) {
    let text = text.to_string();
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in: {text}");
    }
}
