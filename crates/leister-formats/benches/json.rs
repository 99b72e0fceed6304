//! Our JSON decoder and encoder against `arrow-json`'s. A short cut of ours must be a fifth faster.
//!
//! A release does not optimise `arrow-json`, so a fair run needs:
//!
//! ```text
//! cargo bench --workspace --bench json --config profile.release.package.arrow-json.opt-level=3
//! ```

mod samples;

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use fastrand::Rng;
use leister::format::{Layout, Piece};
use leister_formats::jiff::tz::TimeZone;
use leister_formats::{Batch, Container, Format, Formats, Options, TableSchema};
use samples::{Sample, flat, flat_with_many_types, nested};
use std::hint::black_box;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The size of a file's usual split.
const PIECE_BYTES: usize = 256 << 10;
const TIME_FOR_EACH: Duration = Duration::from_millis(300);

/// A table, and one piece of its records.
struct Case {
    name: &'static str,
    schema: TableSchema,
    format: Arc<dyn Format>,
    lines: String,
}

impl Case {
    fn new(Sample { name, columns, record }: Sample) -> Self {
        let schema =
            TableSchema { name: name.into(), columns, key: Vec::new(), partitioned_by: Vec::new() };
        let options = &mut Options::new([("format", "json")]);
        let named = Formats::default().open("", &schema, &TimeZone::UTC, Container::Files, options);
        let rng = &mut Rng::with_seed(1);
        let mut lines = String::new();
        while lines.len() < PIECE_BYTES {
            lines += &(record(rng) + "\n");
        }
        Self { name, schema, format: named.unwrap().format, lines }
    }

    fn decode_with_arrow(&self, bytes: &[u8], columns: &[usize]) -> RecordBatch {
        let schema = Arc::new(Schema::new(self.schema.fields_at(columns)));
        // One batch, as ours gives, with room for no more rows than it needs.
        let rows = memchr::memchr_iter(b'\n', bytes).count();
        let builder = arrow_json::ReaderBuilder::new(schema).with_batch_size(rows);
        let mut decoder = builder.build_decoder().unwrap();
        decoder.decode(bytes).unwrap();
        decoder.flush().unwrap().unwrap()
    }

    fn compare_decoders(&self, columns: &[usize]) -> RecordBatch {
        let bytes = self.lines.as_bytes();
        let decoder = self.format.decoder(columns).unwrap();
        let layout = Layout::default();
        let piece = Piece::new(bytes, Path::new("bench"), &layout);
        let ours = || decoder.decode_piece(&piece).unwrap().batch.rows;
        let theirs = || self.decode_with_arrow(bytes, columns);
        assert!(ours() == theirs(), "the decoders differ on {}", self.name);
        let what = format!("decode {}, {} columns", self.name, columns.len());
        report(&what, bytes.len(), best_time(ours), best_time(theirs));
        ours()
    }

    fn compare_encoders(&self, batch: &Batch, columns: &[usize]) {
        let encoder = self.format.encoder().unwrap();
        let ours = || {
            let mut out = Vec::with_capacity(2 * PIECE_BYTES);
            encoder.encode_file(batch, &mut out).unwrap();
            out
        };
        let theirs = || {
            let builder = arrow_json::WriterBuilder::new().with_explicit_nulls(true);
            let out = Vec::with_capacity(2 * PIECE_BYTES);
            let mut writer = builder.build::<_, arrow_json::writer::LineDelimited>(out);
            writer.write(&batch.rows).unwrap();
            writer.finish().unwrap();
            writer.into_inner()
        };
        // The two spell timestamps and large floats differently, so their outputs are read back.
        for bytes in [ours(), theirs()] {
            let rows = self.decode_with_arrow(&bytes, columns);
            assert!(rows == batch.rows, "the encoders differ on {}", self.name);
        }
        report(&format!("encode {}", self.name), ours().len(), best_time(ours), best_time(theirs));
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

fn report(what: &str, bytes: usize, ours: Duration, theirs: Duration) {
    let speed = |time: Duration| bytes as f64 / 1e6 / time.as_secs_f64();
    println!(
        "{what:<28} ours {:>5.0} MB/s   arrow-json {:>5.0} MB/s   ratio {:.2}",
        speed(ours),
        speed(theirs),
        speed(ours) / speed(theirs)
    );
}

fn main() {
    Case::new(flat()).compare_decoders(&[0, 1]);
    for case in [flat(), flat_with_many_types(), nested()].map(Case::new) {
        let all = Vec::from_iter(0..case.schema.columns.len());
        let rows = case.compare_decoders(&all);
        case.compare_encoders(&rows.into(), &all);
    }
}
