//! Our Avro decoder against our JSON decoder, on the same rows. Avro must be at least as fast.
//!
//! ```text
//! cargo bench --workspace --bench avro
//! ```

mod samples;

use arrow::array::RecordBatch;
use fastrand::Rng;
use leister::format::{BlockFile, Layout, Piece};
use leister_formats::jiff::tz::TimeZone;
use leister_formats::{Batch, Container, Format, Formats, Options, TableSchema};
use samples::{Sample, flat, flat_with_many_types, nested};
use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

const ROWS: usize = 2000;
const TIME_FOR_EACH: Duration = Duration::from_millis(300);

/// A table, and some of its rows.
struct Case {
    schema: TableSchema,
    lines: String,
}

impl Case {
    fn new(Sample { name, columns, record }: Sample) -> Self {
        let rng = &mut Rng::with_seed(1);
        Self {
            schema: TableSchema {
                name: name.into(),
                columns,
                key: Vec::new(),
                partitioned_by: Vec::new(),
            },
            lines: (0..ROWS).map(|_| record(rng) + "\n").collect(),
        }
    }

    fn format(&self, name: &str, container: Container) -> Arc<dyn Format> {
        let options = &mut Options::new([("format", name)]);
        Formats::default()
            .open("", &self.schema, &TimeZone::UTC, container, options)
            .unwrap()
            .format
    }

    fn all_columns(&self) -> Vec<usize> {
        (0..self.schema.columns.len()).collect()
    }

    fn rows(&self) -> Batch {
        let lines = Vec::from_iter(self.lines.lines().map(str::as_bytes));
        let json = self.format("json", Container::Messages).decoder(&self.all_columns()).unwrap();
        json.decode(&lines).unwrap().batch
    }

    fn compare_messages(&self, columns: &[usize]) {
        let [avro, json] = ["avro", "json"].map(|name| self.format(name, Container::Messages));
        let mut messages = Vec::new();
        let encoder = avro.encoder().unwrap();
        encoder
            .encode(&self.rows(), &mut |message| messages.extend(message.map(Vec::from)))
            .unwrap();
        let messages = Vec::from_iter(messages.iter().map(Vec::as_slice));
        let lines = Vec::from_iter(self.lines.lines().map(str::as_bytes));
        let [avro, json] = [avro, json].map(|format| format.decoder(columns).unwrap());
        self.compare(
            "messages",
            || avro.decode(&messages).unwrap().batch.rows,
            || json.decode(&lines).unwrap().batch.rows,
        );
    }

    /// The Avro file has the default codec, and is read from the disk's cache. The JSON is in memory.
    fn compare_files(&self, columns: &[usize]) {
        let [avro, json] = ["avro", "json"].map(|name| self.format(name, Container::Files));
        let (mut file, mut encoded) = (tempfile::tempfile().unwrap(), Vec::new());
        let encoder = avro.encoder().unwrap();
        encoder.encode_file(&self.rows(), &mut encoded).unwrap();
        encoder.finalize(&mut &encoded[..], &mut file).unwrap();
        let (path, layout) = (Path::new("bench"), Layout::default());
        let [avro, json] = [avro, json].map(|format| format.decoder(columns).unwrap());
        let from_avro = || {
            let (file, mut rows) = (BlockFile { file: &file, path }, None);
            let take = &mut |decoded: leister_formats::Decoded| {
                rows = Some(decoded.batch.rows);
                Ok(())
            };
            avro.blocks().unwrap().decode(&file, 0..ROWS as u64, take).unwrap();
            rows.unwrap()
        };
        let piece = Piece::new(self.lines.as_bytes(), path, &layout);
        self.compare("a file", from_avro, || json.decode_piece(&piece).unwrap().batch.rows);
    }

    fn compare(&self, what: &str, avro: impl Fn() -> RecordBatch, json: impl Fn() -> RecordBatch) {
        let rows = avro();
        assert!(
            rows.num_rows() == ROWS && rows == json(),
            "the decoders differ on {}",
            self.schema.name
        );
        let what = format!("{}, {what}, {} columns", self.schema.name, rows.num_columns());
        let [avro, json] =
            [best_time(avro), best_time(json)].map(|time| ROWS as f64 / 1e6 / time.as_secs_f64());
        println!(
            "{what:<28} Avro {avro:>5.1}M rows/s   JSON {json:>5.1}M rows/s   ratio {:.2}",
            avro / json
        );
    }
}

fn best_time<T>(work: impl Fn() -> T) -> Duration {
    let start = Instant::now();
    let mut best = Duration::MAX;
    while start.elapsed() < TIME_FOR_EACH {
        let round = Instant::now();
        black_box(work());
        best = best.min(round.elapsed());
    }
    best
}

fn main() {
    let whole = [flat(), flat_with_many_types(), nested()]
        .map(Case::new)
        .map(|case| (case.all_columns(), case));
    for (columns, case) in [(vec![0, 1], Case::new(flat()))].into_iter().chain(whole) {
        case.compare_messages(&columns);
        case.compare_files(&columns);
    }
}
