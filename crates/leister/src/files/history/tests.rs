//! Second readings of files that have been rotated, compressed or deleted.

use crate::connector::Emitter;
use crate::connector::spout::{Allowance, History, Plan, Spout, SpoutContext};
use crate::error::Result;
use crate::files::position::FilePosition;
use crate::files::splits::FileSplit;
use crate::files::{self, Input, Lines};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

type Positions = BTreeMap<String, FilePosition>;

/// One reading of the folder `logs`.
struct Reading {
    spout: Input<Lines>,
    positions: Positions,
    /// The lines so far, by partition.
    lines: BTreeMap<String, Vec<String>>,
}

struct Logs(tempfile::TempDir);

fn context() -> SpoutContext {
    SpoutContext {
        name: "logs".into(),
        follow: false,
        keep_open: false,
        rehearses: false,
        fresh: false,
        is_only_run: false,
        is_shadow: false,
        buffer_bytes: 0,
        memory_bytes: 0,
        state: None,
        own_folders: Vec::new(),
        own_urls: Vec::new(),
        state_folder: Default::default(),
    }
}

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

impl Logs {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn append(&self, name: &str, text: &str) {
        let mut file = File::options().append(true).create(true).open(self.path(name)).unwrap();
        file.write_all(text.as_bytes()).unwrap();
    }

    fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    fn gzip(&self, name: &str) {
        let copy = File::create(self.path(&format!("{name}.gz"))).unwrap();
        let mut encoder = flate2::write::GzEncoder::new(copy, flate2::Compression::fast());
        encoder.write_all(&fs::read(self.path(name)).unwrap()).unwrap();
        encoder.finish().unwrap();
        fs::remove_file(self.path(name)).unwrap();
    }

    fn reading(&self) -> Reading {
        let spout = files::lines(self.0.path());
        Reading { spout, positions: Positions::new(), lines: BTreeMap::new() }
    }

    /// A first reading of all that the folder has.
    fn read(&self) -> Reading {
        let mut reading = self.reading();
        reading.finish(None);
        reading
    }

    #[track_caller]
    fn expect_same_again(&self, first: &Reading) {
        assert!(matches!(first.history(), History::Whole { .. }), "{:?}", first.history());
        let mut second = self.reading();
        second.finish(Some(&first.positions));
        assert_eq!(second.lines, first.lines);
    }
}

impl Reading {
    /// Plans and reads a batch of up to 7 lines a file, and says whether there was anything to do.
    fn step(&mut self, until: Option<&Positions>) -> Result<bool> {
        let context = context();
        let allowance = Allowance { bytes: 1 << 20, batch_size: Some(7) };
        let mut plan = Plan::new(&context, allowance, None, &mut self.positions);
        match until {
            Some(until) => self.spout.plan_again(&mut plan, until)?,
            None => self.spout.plan(&mut plan)?,
        }
        assert!(!plan.report.waiting);
        let Plan { splits, report, .. } = plan;
        let names =
            report.splits.iter().flat_map(|(name, count)| std::iter::repeat_n(name, *count));
        for (name, split) in names.zip(&splits) {
            let lines = self.decode(split)?;
            self.lines.entry(name.clone()).or_default().extend(lines);
        }
        Ok(!splits.is_empty() || report.backlog > 0)
    }

    fn decode(&self, split: &FileSplit) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        Emitter::collect(&mut lines, |out| self.spout.decode(split, out))?;
        Ok(lines)
    }

    fn finish(&mut self, until: Option<&Positions>) {
        while self.step(until).unwrap() {}
    }

    fn history(&self) -> History {
        self.spout.history(&self.positions, &context()).unwrap()
    }

    #[track_caller]
    fn expect_gone(&self, parts: &[&str]) {
        let History::Gone(clause) = self.history() else { panic!("the history is whole") };
        assert!(parts.iter().all(|part| clause.contains(part)), "{clause}");
    }
}

#[test]
fn a_second_reading_stops_where_the_first_did_even_in_a_last_line_with_no_newline() {
    let logs = Logs::new();
    logs.append("a.log", &(numbers(0..20) + "open"));
    let mut first = logs.read();
    logs.append("a.log", "\nlater\n");
    logs.append("b.log", "new\n");
    assert_eq!(first.history(), History::Whole { amount: 54, unit: "bytes" });
    logs.expect_same_again(&first);
    logs.gzip("a.log");
    logs.expect_same_again(&first);
    first.finish(None);
    logs.expect_same_again(&first);
}

#[test]
fn a_second_reading_follows_rotation_and_compression_while_its_end_grows() {
    let logs = Logs::new();
    logs.append("app.log", &numbers(0..40));
    let mut first = logs.read();
    let mut second = logs.reading();
    second.step(Some(&first.positions)).unwrap();

    logs.append("app.log", &numbers(40..60));
    logs.rename("app.log", "app.log.1");
    logs.append("app.log", &numbers(100..130));
    second.step(Some(&first.positions)).unwrap();
    first.finish(None);
    logs.gzip("app.log.1");
    second.step(Some(&first.positions)).unwrap();
    // After a crash, only the positions are left.
    second.spout = logs.reading().spout;
    second.finish(Some(&first.positions));
    assert_eq!(second.lines, first.lines);

    logs.append("app.log", &numbers(130..140));
    first.finish(None);
    second.finish(Some(&first.positions));
    assert_eq!(second.lines, first.lines);
    assert_eq!(Vec::from_iter(second.lines.values().map(Vec::len)), [60, 40]);
}

#[test]
fn a_compressed_file_is_read_again_only_as_far_as_it_was() {
    let logs = Logs::new();
    logs.append("a.log", &numbers(0..50));
    logs.gzip("a.log");
    let mut first = logs.reading();
    first.step(None).unwrap();
    first.step(None).unwrap();
    assert_eq!(first.lines.values().map(Vec::len).sum::<usize>(), 14);
    logs.expect_same_again(&first);
}

#[test]
fn a_copy_before_a_truncation_is_history_only_if_it_has_all_that_was_read() {
    for is_whole in [true, false] {
        let logs = Logs::new();
        logs.append("app.log", &numbers(0..30));
        let mut first = logs.read();
        logs.append("app.log.1", &numbers(0..if is_whole { 30 } else { 25 }));
        fs::write(logs.path("app.log"), "after\n").unwrap();
        for _ in 0..2 {
            if is_whole {
                logs.expect_same_again(&first);
            } else {
                first.expect_gone(&["app.log.1 was copied before the last lines"]);
            }
            first.finish(None);
        }
    }
}

#[test]
fn a_deleted_or_truncated_file_is_named_and_never_skipped() {
    let logs = Logs::new();
    logs.append("a.log", &numbers(0..30));
    logs.append("b.log", &numbers(30..60));
    let first = logs.read();
    let mut second = logs.reading();
    second.step(Some(&first.positions)).unwrap();

    fs::remove_file(logs.path("a.log")).unwrap();
    first.expect_gone(&["a.log has been deleted, and the oldest file left is", "b.log (written 2"]);
    let error = second.step(Some(&first.positions)).unwrap_err().to_string();
    assert!(error.contains("a.log has been deleted"), "{error}");

    fs::write(logs.path("b.log"), numbers(30..40)).unwrap();
    first.expect_gone(&["b.log has been truncated"]);
}
