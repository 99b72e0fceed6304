//! Compares the format `csv` with `arrow-csv`, and its short cut with its general path.
//!
//! A release build does not optimise `arrow-csv`, which Leister never calls, so a fair run is:
//!
//! ```text
//! cargo bench -p leister-formats --bench csv --config profile.release.package.arrow-csv.opt-level=3
//! ```

use leister::format::{Framing, Layout, Piece};
use leister_formats::arrow::array::RecordBatch;
use leister_formats::arrow::datatypes::Schema;
use leister_formats::data::types::{self, Type};
use leister_formats::jiff::tz::TimeZone;
use leister_formats::{Batch, Column, Container, Format, Formats, Options, TableSchema};
use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// About as many rows as a split has.
const ROWS: usize = 4096;
const TIME_FOR_EACH: Duration = Duration::from_millis(600);

fn schema() -> TableSchema {
    let columns = [
        ("id", Type::Int64),
        ("user", Type::Utf8),
        ("city", Type::Utf8),
        ("quantity", Type::Int32),
        ("price", Type::Float64),
        ("at", types::TIMESTAMP),
    ];
    let columns = columns.map(|(name, ty)| Column::plain(name, ty)).into();
    TableSchema { name: "sales".into(), columns, key: Vec::new(), partitioned_by: Vec::new() }
}

/// Typical rows, with `quote` around each string. No fraction of a second ends in a zero, so that
/// both writers give the same text.
fn rows(quote: &str) -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    let cities = ["Oslo", "Riga", "Buenos Aires", "Kyoto", "Zürich", "Johannesburg"];
    let row = |id| {
        let user = format!("{quote}user{}{quote}", rng.u32(..100_000));
        let city = format!("{quote}{}{quote}", cities[rng.usize(..cities.len())]);
        let price = f64::from(rng.u32(1..100_000)) / 100.0;
        let time = format!("{:02}:{:02}:{:02}", rng.u8(..24), rng.u8(..60), rng.u8(..60));
        let at = format!("2026-03-{} {time}.{:02}{}", 10 + id / 500, rng.u8(..100), rng.u8(1..10));
        format!("{},{user},{city},{},{price:?},{at}\n", 1_000_000 + id, rng.u8(..50))
    };
    (0..ROWS).map(row).collect()
}

/// Checks that both sides give the same result, and prints the best time of each.
fn compare<T: PartialEq>(name: &str, ours: impl Fn() -> T, other: impl Fn() -> T) {
    assert!(ours() == other(), "{name}: the results differ");
    let time = |work: &dyn Fn() -> T| {
        let started = Instant::now();
        black_box(work());
        started.elapsed().as_secs_f64() * 1e9 / ROWS as f64
    };
    let started = Instant::now();
    let mut ours_ns = f64::MAX;
    let mut other_ns = f64::MAX;
    while started.elapsed() < TIME_FOR_EACH {
        ours_ns = ours_ns.min(time(&ours));
        other_ns = other_ns.min(time(&other));
    }
    let ratio = other_ns / ours_ns;
    println!(
        "{name:<52} {ours_ns:>6.1} against {other_ns:>6.1} ns a row: {ratio:.2} times as fast"
    );
}

fn compare_readers(format: &dyn Format, name: &str, text: &str, wanted: &[usize]) -> RecordBatch {
    let decoder = format.decoder(wanted).unwrap();
    let layout = Layout { framing: Framing::Csv(b','), ..Layout::default() };
    let decode = |bytes: &[u8]| {
        decoder.decode_piece(&Piece::new(bytes, "sales".as_ref(), &layout)).unwrap().batch.rows
    };
    let schema = Arc::new(Schema::new(schema().fields()));
    let with_arrow = || {
        let builder = arrow_csv::ReaderBuilder::new(schema.clone()).with_batch_size(ROWS);
        let mut reader = builder.with_projection(wanted.to_vec()).build_decoder();
        reader.decode(text.as_bytes()).unwrap();
        reader.flush().unwrap().unwrap()
    };
    let ours = || decode(text.as_bytes());
    compare(&format!("read {name}, against arrow-csv"), ours, with_arrow);
    // One row that is not UTF-8 keeps a whole piece off the short cut.
    let spoilt = [text.as_bytes(), b"\xff\n"].concat();
    compare(&format!("read {name}, against the general path"), ours, || decode(&spoilt));
    ours()
}

fn compare_writers(format: &dyn Format, rows: RecordBatch) {
    let encoder = format.encoder().unwrap();
    let batch = Batch::from(rows);
    let ours = || {
        let mut out = Vec::new();
        encoder.encode_file(&batch, &mut out).unwrap();
        out
    };
    // Arrow's own form is its quickest, and differs from ours only in the `T`.
    let with_arrow = || {
        let mut writer = arrow_csv::WriterBuilder::new().with_header(false).build(Vec::new());
        writer.write(&batch.rows).unwrap();
        let mut out = writer.into_inner();
        out.iter_mut().for_each(|byte| *byte = if *byte == b'T' { b' ' } else { *byte });
        out
    };
    compare("write, against arrow-csv", ours, with_arrow);
}

fn main() {
    let options = &mut Options::new([("format", "csv")]);
    let opened = Formats::default().open("", &schema(), &TimeZone::UTC, Container::Files, options);
    let format = &*opened.unwrap().format;
    let all = [0, 1, 2, 3, 4, 5];
    let batch = compare_readers(format, "all columns", &rows(""), &all);
    compare_readers(format, "two columns", &rows(""), &[2, 3]);
    compare_readers(format, "quoted strings", &rows("\""), &all);
    compare_writers(format, batch);
}
