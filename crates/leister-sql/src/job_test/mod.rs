//! Testing a job on small files, as `leister test` does.
//!
//! The job is planned with a [stand-in](stand_in) for each connector, which reads a [file](input)
//! of the test's [folder] or collects what the job writes. The job is then run in
//! [several ways](trial). Their [rows] must be the same, and must be the [expected] ones.

// The layers, from the top. Each imports only from those below it.
mod stand_in;

mod expected;
mod spout;

mod input;

mod folder;
mod report;
mod rows;
mod text_file;
mod trial;

pub use folder::TestFolder;
pub use report::TestReport;

use crate::data::text::ParseOptions;
use crate::data::types;
use crate::extensions::Extensions;
use crate::job::SqlJob;
use crate::job_text::JobText;
use crate::plan::relation::{Relation, Table};
use crate::plan::{Output, Plan, Target};
use crate::run;
use crate::syntax::option_variables;
use input::Input;
use leister::{Error, ErrorKind, Result, Topology};
use leister_formats::{Column, TableError, TableSchema};
use report::{Findings, counted};
use rows::Rows;
use stand_in::StandIns;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use trial::Trial;

/// Where the clock stands unless a test sets it: at the start of 2026, in UTC.
const DEFAULT_NOW: Duration = Duration::from_secs(1_767_225_600);

/// A job whose connectors have been replaced by the files of its tests. It needs a
/// [large stack](crate::STACK_BYTES).
///
/// An error means that the job or a test's folder is wrong. A test that fails has a report.
pub struct JobTest {
    /// Every output goes to a table. After the job's own come the views that one test checks.
    plan: Plan,
    /// How many outputs the job itself has.
    own_outputs: usize,
    stand_ins: StandIns,
}

/// The final rows of each output of one run.
type Answer = BTreeMap<String, Rows>;

impl JobTest {
    /// Reads and plans the job in these files. It reads no secret, and needs no variable that is
    /// only in the options of tables.
    pub fn read_files(paths: &[PathBuf], variables: &BTreeMap<String, String>) -> Result<Self> {
        let mut text = JobText::read(paths, variables)?;
        for name in option_variables::only_in_options(&text.texts()) {
            let as_written = format!("${{{name}}}");
            text.variables.entry(name).or_insert(as_written);
        }
        let stand_ins = StandIns::default();
        let connectors = stand_ins.connectors();
        let extensions = Extensions { connectors, leaves_secrets: true, ..Extensions::default() };
        let mut plan = SqlJob::plan(&text, &extensions)?.into_plan();
        if plan.outputs.is_empty() {
            return Err(Error::usage("the job has no INSERT, SELECT or MATERIALIZED VIEW to test"));
        }
        for output in &mut plan.outputs {
            if !matches!(output.target, Target::Table(_)) {
                let name = output.target.name();
                if stand_ins.tables().declared.contains_key(name) {
                    let reason =
                        "a test calls a bare SELECT `select`; rename the table of that name";
                    return Err(Error::usage(reason));
                }
                *output = view_output(name, output.relation.clone(), &stand_ins);
            }
        }
        let test = Self { own_outputs: plan.outputs.len(), plan, stand_ins };
        test.build()?;
        Ok(test)
    }

    /// The tests in `folder`: one, or one for each folder in it.
    pub fn find(&self, folder: &Path) -> Result<Vec<TestFolder>> {
        if folder.is_dir() {
            return TestFolder::find(folder);
        }
        let tables = self.stand_ins.tables();
        let files = Vec::from_iter(tables.inputs.keys().map(|table| format!("{table}.csv")));
        let with = if files.is_empty() { "" } else { " with the job's input in " };
        Err(Error::usage(format!(
            "{}: there is no such folder; make it{with}{}, and pass --record",
            folder.display(),
            files.join(", ")
        )))
    }

    /// Runs one test, and compares its rows with the expected files.
    pub fn check(&mut self, folder: &TestFolder) -> Result<TestReport> {
        let schemas = self.load(folder)?;
        if folder.expected.is_empty() {
            let files = Vec::from_iter(schemas.keys().map(|name| format!("{name}.expected.csv")));
            return Err(Error::usage(format!(
                "{}: there is no expected file, so nothing would be checked; write {}, or pass \
                 --record",
                folder.path.display(),
                files.join(" or ")
            )));
        }
        let mut expected = Answer::new();
        for (name, path) in &folder.expected {
            let rows = expected::read(path, &schemas[name], &self.plan.settings.zone)?;
            expected.insert(name.clone(), rows);
        }
        let mut findings = Findings::default();
        let mut stability = Findings::default();
        let is_checked = |name: &str| expected.contains_key(name);
        for (name, rows) in self.run(folder, &schemas, is_checked, &mut stability)? {
            let count = counted(rows.sorted.len(), "row", "rows");
            match expected.get(&name) {
                None => findings.note(&format!("{name}: not checked, with no expected file"), ""),
                Some(wanted) if *wanted == rows => findings.note(&format!("{name}: {count}"), ""),
                Some(wanted) => findings.fail(
                    &format!("{name}: the rows differ from {}", folder.expected[&name].display()),
                    &wanted.show_difference(&rows, ["missing", "unexpected"], &schemas[&name]),
                ),
            }
        }
        findings.append(stability);
        Ok(findings.finish(&folder.path, "ok"))
    }

    /// Runs one test, and writes an expected file for each output. It writes none if the rows of
    /// any output depend on how the job is run.
    pub fn record(&mut self, folder: &TestFolder) -> Result<TestReport> {
        let schemas = self.load(folder)?;
        let mut stability = Findings::default();
        let answer = self.run(folder, &schemas, |_| true, &mut stability)?;
        if stability.has_failed {
            stability.note("nothing is recorded", "");
            return Ok(stability.finish(&folder.path, ""));
        }
        let mut files = Vec::new();
        for (name, rows) in &answer {
            let paths = folder.expected_paths(name)?;
            files.push(expected::render(&paths, rows, &schemas[name], &self.plan.settings.zone)?);
        }
        let mut findings = Findings::default();
        for ((name, rows), (path, text)) in answer.iter().zip(files) {
            let in_other_format = folder.expected.get(name).filter(|old| **old != path);
            let written = std::fs::write(&path, text);
            written.and_then(|()| in_other_format.map_or(Ok(()), std::fs::remove_file)).map_err(
                |error| Error::usage(format!("{}: cannot write: {error}", path.display())),
            )?;
            let count = counted(rows.sorted.len(), "row", "rows");
            findings.note(&format!("{name}: {count} in {}", path.display()), "");
        }
        findings.append(stability);
        Ok(findings.finish(&folder.path, "recorded"))
    }

    /// Adds the job to a new topology, whose outputs are empty.
    fn build(&self) -> Result<Topology> {
        self.stand_ins.tables().outputs.clear();
        let topology = Topology::new("test");
        run::build(&self.plan, &topology, false)?;
        Ok(topology)
    }

    /// Gives the job the inputs of a test, and returns the schema of each output.
    fn load(&mut self, folder: &TestFolder) -> Result<BTreeMap<String, TableSchema>> {
        self.add_checked_views(folder)?;
        self.stand_ins.tables().inputs.clear();
        self.build()?;
        let tables = &mut *self.stand_ins.tables();
        for (name, path) in &folder.inputs {
            let is_text = path.extension().is_some_and(|extension| extension == "txt");
            let reads_file =
                |table: &String| tables.declared[table].file_names().any(|own| own == name);
            let error = if tables.inputs.keys().any(reads_file) {
                continue;
            } else if tables.outputs.contains_key(name) {
                TableError::new(format!("the job writes {name}; put .expected into this name"))
            } else if tables.declared.contains_key(name) || is_text {
                continue;
            } else {
                TableError::unknown("table", name, tables.inputs.keys().map(String::as_str))
            };
            return Err(Error::usage(error).at(path.display()));
        }
        for (name, input) in &mut tables.inputs {
            let table = &tables.declared[name];
            let Some(path) = table.file_names().find_map(|name| folder.inputs.get(name)) else {
                return Err(Error::usage(format!(
                    "{}: the job reads {name}, so the test needs {name}.csv or {name}.jsonl, which \
                     may be empty",
                    folder.path.display()
                )));
            };
            *input = Arc::new(Input::read(path, table)?);
        }
        Ok(tables
            .outputs
            .iter()
            .map(|(name, output)| (name.clone(), output.schema.clone()))
            .collect())
    }

    /// Adds an output for each view that has an expected file and is not materialized.
    fn add_checked_views(&mut self, folder: &TestFolder) -> Result<()> {
        self.plan.outputs.truncate(self.own_outputs);
        for (name, path) in &folder.expected {
            let mut targets = self.plan.outputs.iter().map(|output| output.target.name());
            if targets.any(|target| target == name) {
                continue;
            }
            let Some(view) = self.plan.select_view(name) else {
                let targets = self.plan.outputs.iter().map(|output| output.target.name());
                let views = self.plan.views.iter().map(|(view, _)| view.as_str());
                let known = BTreeSet::from_iter(targets.chain(views));
                let error = TableError::unknown("output or view", name, known);
                return Err(Error::usage(error).at(path.display()));
            };
            let view = view.map_err(|error| Error::usage(error).at(path.display()))?;
            self.plan.outputs.push(view_output(name, view.relation, &self.stand_ins));
        }
        Ok(())
    }

    /// Runs the job in every way, and returns the rows of the straight run, or none if that stops.
    /// Rows that differ in another run fail the test if their output `is_checked`.
    fn run(
        &self,
        folder: &TestFolder,
        schemas: &BTreeMap<String, TableSchema>,
        is_checked: impl Fn(&str) -> bool,
        findings: &mut Findings,
    ) -> Result<Answer> {
        let now = folder.clock.as_deref().map_or(Ok(DEFAULT_NOW), |file| self.read_clock(file))?;
        let Some((straight, _)) = self.attempt(Trial::Straight, now, findings)? else {
            return Ok(Answer::new());
        };
        let mut stable = Vec::from_iter(straight.keys());
        let mut crashes = 0;
        for trial in Trial::OTHERS {
            let Some((answer, crashed)) = self.attempt(trial, now, findings)? else {
                return Ok(straight);
            };
            crashes += crashed;
            for name in stable.extract_if(.., |name| straight[*name] != answer[*name]) {
                let line =
                    format!("{name}: the answer is unstable, and depends on {}", trial.cause());
                let labels = [Trial::Straight, trial].map(|run| format!("only {}", run.manner()));
                let labels = labels.each_ref().map(String::as_str);
                let rows = straight[name].show_difference(&answer[name], labels, &schemas[name]);
                if is_checked(name) {
                    findings.fail(&line, &rows);
                } else {
                    findings.note(&line, &rows);
                }
            }
        }
        if stable.len() == straight.len() {
            let crashes = counted(crashes as usize, "crash", "crashes");
            let ways = "straight, on several workers, in small batches and through";
            findings.note(&format!("the same rows {ways} {crashes}"), "");
        }
        Ok(straight)
    }

    /// Runs the job in one way, and returns its rows and how often it crashed. If the job stops, as
    /// it does when an expression fails, that fails the test.
    fn attempt(
        &self,
        trial: Trial,
        now: Duration,
        findings: &mut Findings,
    ) -> Result<Option<(Answer, u64)>> {
        let topology = self.build()?;
        let records =
            self.stand_ins.tables().inputs.values().map(|input| input.records.len()).max();
        let outcome = trial.run(&topology, records.unwrap_or(0), now).and_then(|crashes| {
            let mut answer = Answer::new();
            for (name, output) in &self.stand_ins.tables().outputs {
                answer.insert(name.clone(), output.final_rows()?);
            }
            Ok((answer, crashes))
        });
        match outcome {
            Err(error) if error.kind() != ErrorKind::Usage => {
                findings.fail(&format!("run {}, the job stops: {error}", trial.manner()), "");
                Ok(None)
            }
            outcome => outcome.map(Some),
        }
    }

    /// The time that the file at `path` sets the clock to, after 1970.
    fn read_clock(&self, path: &Path) -> Result<Duration> {
        let instant = types::timestamp(types::unit(3), true);
        let text = text_file::read(path)?;
        let time = ParseOptions::new(&self.plan.settings.zone).value(text.trim(), &instant);
        let time_ms = time.ok().and_then(|time| u64::try_from(time.as_int()?).ok());
        time_ms.map(Duration::from_millis).ok_or_else(|| {
            Error::usage("write a time after 1970, such as 2026-03-14 15:09:00").at(path.display())
        })
    }
}

/// An output that collects every change of a view or a bare `SELECT`, as a table of this name.
fn view_output(name: &str, relation: Relation, stand_ins: &StandIns) -> Output {
    // The order of rows is not compared, and a sort at the end passes none on.
    let unsorted = run::sort_at_end(&relation).map(|sort| Relation {
        output: relation.output.clone(),
        names: relation.names.clone(),
        ..sort.input.clone()
    });
    let relation = unsorted.unwrap_or(relation);
    let columns = relation.names.iter().zip(&relation.output);
    let columns = columns.map(|(name, &slot)| Column::plain(name, relation.slots[slot].ty.clone()));
    let schema = TableSchema {
        name: name.to_owned(),
        columns: columns.collect(),
        key: Vec::new(),
        partitioned_by: Vec::new(),
    };
    let connector = stand_ins.for_view(&schema);
    let table = Table {
        schema,
        connector,
        caching: None,
        has_whole_old_rows: false,
        watermark: None,
        decoding: Default::default(),
    };
    Output { target: Target::Table(Rc::new(table)), relation, key: None }
}
