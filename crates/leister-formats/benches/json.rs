//! Our JSON decoder and encoder against `arrow-json`'s. A short cut of ours must be a fifth faster.
//!
//! A release does not optimise `arrow-json`, so a fair run needs:
//!
//! ```text
//! cargo bench --workspace --bench json --config profile.release.package.arrow-json.opt-level=3
//! ```

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use fastrand::Rng;
use leister::format::{Layout, Piece};
use leister_formats::data::types::{self, Type};
use leister_formats::jiff::tz::TimeZone;
use leister_formats::{Batch, Column, Container, Format, Formats, Options, TableSchema};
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
    fn new(name: &'static str, columns: &[(&str, Type)], record: fn(&mut Rng) -> String) -> Self {
        let columns = columns.iter().map(|(name, ty)| Column::plain(name, ty.clone())).collect();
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

fn word(rng: &mut Rng) -> String {
    (0..rng.usize(3..12)).map(|_| rng.lowercase()).collect()
}

fn flat() -> Case {
    let columns = [
        ("ts", Type::Int64),
        ("user", Type::Utf8),
        ("url", Type::Utf8),
        ("status", Type::Int32),
        ("bytes", Type::Int64),
    ];
    Case::new("flat", &columns, |rng| {
        format!(
            r#"{{"ts":{},"user":"{}","url":"/{}/{}","status":{},"bytes":{}}}"#,
            1_760_000_000_000 + rng.u64(..1 << 30),
            word(rng),
            word(rng),
            word(rng),
            rng.u32(200..504),
            rng.u32(..100_000)
        )
    })
}

fn flat_with_many_types() -> Case {
    let columns = [
        ("at", types::TIMESTAMP),
        ("price", Type::Float64),
        ("change", Type::Int32),
        ("paid", Type::Boolean),
        ("note", Type::Utf8),
    ];
    Case::new("mixed", &columns, |rng| {
        let note = if rng.bool() { format!(r#""\"{}\"""#, word(rng)) } else { "null".into() };
        format!(
            r#"{{"at":"2026-03-{} 15:09:{}.{}","price":{}.{},"change":{},"paid":{},"note":{note}}}"#,
            rng.u32(10..29),
            rng.u32(10..60),
            rng.u32(100..1000),
            rng.u32(..5000),
            rng.u32(10..100),
            rng.i32(-500..500),
            rng.bool()
        )
    })
}

fn nested() -> Case {
    let pair = |text: &str, number: &str| {
        types::row([(text.to_owned(), Type::Utf8), (number.to_owned(), Type::Int64)])
    };
    let columns = [
        ("id", Type::Int64),
        ("buyer", pair("name", "age")),
        ("items", types::array(pair("sku", "count"))),
    ];
    Case::new("nested", &columns, |rng| {
        let items = (0..rng.usize(1..5))
            .map(|_| format!(r#"{{"sku":"{}","count":{}}}"#, word(rng), rng.u32(1..20)));
        let items = Vec::from_iter(items).join(",");
        format!(
            r#"{{"id":{},"buyer":{{"name":"{}","age":{}}},"items":[{items}]}}"#,
            rng.u32(..),
            word(rng),
            rng.u32(18..90)
        )
    })
}

fn main() {
    flat().compare_decoders(&[0, 1]);
    for case in [flat(), flat_with_many_types(), nested()] {
        let all = Vec::from_iter(0..case.schema.columns.len());
        let rows = case.compare_decoders(&all);
        case.compare_encoders(&rows.into(), &all);
    }
}
