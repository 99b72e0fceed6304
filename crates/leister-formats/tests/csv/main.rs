//! CSV: the format `csv`, and the reader of the Rust API that shares its dialect rules.

mod changed_options;
mod decoding;
mod encoding;
mod long_lines;
mod nulls;
mod quotes;
mod round_trip;

use leister::format::{Layout, Piece, Sample};
use leister::spout::Spout;
use leister::testing::CollectingSink;
use leister::{Guarantee, Result, Topology};
use leister_formats::data::types::Type;
use leister_formats::data::{arrays, text};
use leister_formats::jiff::tz::TimeZone;
use leister_formats::{
    Column, Container, Decoded, Format, Formats, Options, TableError, TableSchema,
};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;

/// A table with these columns. A name that ends in `!` is `NOT NULL`.
fn schema(columns: &[(&str, Type)]) -> TableSchema {
    let column = |(name, ty): &(&str, Type)| Column {
        not_null: name.ends_with('!'),
        ..Column::plain(name.trim_end_matches('!'), ty.clone())
    };
    TableSchema {
        name: "t".into(),
        columns: columns.iter().map(column).collect(),
        key: Vec::new(),
        partitioned_by: Vec::new(),
    }
}

/// Opens the format with `options`, whose keys lack their `csv.`.
fn open_in(
    container: Container,
    columns: &[(&str, Type)],
    options: &[(&str, &str)],
) -> Result<Arc<dyn Format>, TableError> {
    let pairs = options.iter().map(|(key, value)| (format!("csv.{key}"), value.to_string()));
    let options = &mut Options::new(pairs.chain([("format".into(), "csv".into())]));
    let named =
        Formats::default().open("", &schema(columns), &TimeZone::UTC, container, options)?;
    options.left_over().map_or(Ok(named.format), Err)
}

fn open(columns: &[(&str, Type)], options: &[(&str, &str)]) -> Arc<dyn Format> {
    open_in(Container::Files, columns, options).unwrap()
}

fn detect(format: &dyn Format, bytes: &[u8]) -> Result<Layout> {
    let sample = Sample { bytes, path: "in".as_ref(), has_more: false, is_final: true };
    Ok(format.decoder(&[]).unwrap().detect(&sample)?.unwrap())
}

/// Decodes the `wanted` columns of a whole file.
fn decode(format: &dyn Format, wanted: &[usize], bytes: impl AsRef<[u8]>) -> Result<Decoded> {
    let layout = detect(format, bytes.as_ref())?;
    let piece = Piece::new(&bytes.as_ref()[layout.start as usize..], "in".as_ref(), &layout);
    format.decoder(wanted).unwrap().decode_piece(&piece)
}

/// Each good row, with `|` between its values.
fn show(decoded: &Decoded) -> Vec<String> {
    let rows = &decoded.batch.rows;
    let columns = Vec::from_iter(rows.columns().iter().map(|column| arrays::to_values(column)));
    let show_row = |row: usize| {
        let values = columns.iter().zip(rows.columns());
        let cells = values.map(|(values, array)| text::cell(&values[row], array.data_type()));
        Vec::from_iter(cells).join("|")
    };
    (0..rows.num_rows()).map(show_row).collect()
}

/// The number and the message of each bad record.
fn errors(decoded: &Decoded) -> Vec<(usize, String)> {
    let omitted = decoded.omitted.iter();
    omitted
        .filter_map(|omitted| Some((omitted.record, omitted.error.as_ref()?.to_string())))
        .collect()
}

#[track_caller]
fn assert_says(message: impl ToString, phrases: &[&str]) {
    let message = message.to_string();
    for phrase in phrases {
        assert!(message.contains(phrase), "{phrase:?} is not in {message:?}");
    }
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// A folder with one input file, and the state and the dead letters of a job that reads it.
struct Job {
    folder: tempfile::TempDir,
}

impl Job {
    fn new(input: impl AsRef<[u8]>) -> Self {
        let job = Self { folder: tempfile::tempdir().unwrap() };
        std::fs::write(job.input(), input).unwrap();
        job
    }

    fn input(&self) -> PathBuf {
        self.folder.path().join("in")
    }

    fn append(&self, bytes: impl AsRef<[u8]>) {
        let mut file = std::fs::File::options().append(true).open(self.input()).unwrap();
        file.write_all(bytes.as_ref()).unwrap();
    }

    /// The options of a run that keeps dead letters.
    fn options(&self) -> leister::Options {
        let path = self.folder.path();
        leister::Options::new().workers(2).state(path.join("state")).dead_letters(path.join("dead"))
    }

    fn run<S: Spout>(&self, spout: S) -> Result<Vec<S::Record>> {
        run(spout, self.options())
    }

    /// The place and the reason of each dead letter.
    fn dead_letters(&self) -> Vec<String> {
        #[derive(serde::Deserialize)]
        struct DeadLetter {
            position: String,
            reason: String,
        }
        let files = std::fs::read_dir(self.folder.path().join("dead")).into_iter().flatten();
        let mut paths = Vec::from_iter(files.map(|file| file.unwrap().path()));
        paths.retain(|path| !path.file_name().unwrap().to_string_lossy().starts_with('.'));
        paths.sort();
        let text =
            String::from_iter(paths.iter().map(|path| std::fs::read_to_string(path).unwrap()));
        let letters = text.lines().map(|line| serde_json::from_str::<DeadLetter>(line).unwrap());
        letters.map(|letter| format!("{}: {}", letter.position, letter.reason)).collect()
    }
}

/// The records that one run reads.
fn run<S: Spout>(spout: S, options: leister::Options) -> Result<Vec<S::Record>> {
    let topology = Topology::new("job");
    // Standard input can give no more.
    topology.accept(Guarantee::AtMostOnce);
    let records = CollectingSink::new();
    topology.stream("in", spout).sink("out", records.clone());
    topology.run(options).map(|_| records.records())
}
