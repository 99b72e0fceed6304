//! A job in SQL that has been read and planned.

use crate::connectors::print::{MAY_LOSE_LINES, Printer};
use crate::error::SqlError;
use crate::extensions::Extensions;
use crate::job_text::JobText;
use crate::names::plain_name;
use crate::plan::nodes::Nodes;
use crate::plan::{Answer, Listing, Plan, Target};
use crate::syntax::statements;
use crate::{check, run};
use leister::stored::Fate;
use leister::{Job, Options, Result, Topology};
use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::{Path, PathBuf};

/// The most stack that a [`SqlJob`] needs, since planning recurses over the SQL. Use one only on a
/// thread with a stack of this size. [`Sql`](crate::Sql) grows its own.
pub const STACK_BYTES: usize = 512 << 20;

/// What [`SqlJob::check`] has found.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct CheckReport {
    /// What `leister check` prints: the plan, the guarantee, the state that grows without bound,
    /// and what would become of the stored state.
    pub text: String,
    /// Whether the job could start on that state.
    pub can_run: bool,
}

/// A whole job in SQL that has been planned, as `leister run` takes it. It needs a
/// [large stack](STACK_BYTES).
pub struct SqlJob {
    name: String,
    plan: Plan,
    /// Its text, its variables and the columns from its schemas, which all members of a cluster must share.
    recipe: String,
}

impl SqlJob {
    /// Reads and plans the job in a file. `variables` fill in `${NAME}`.
    pub fn read(path: &Path, variables: &BTreeMap<String, String>) -> Result<Self> {
        Self::read_files(&[path.to_owned()], variables)
    }

    /// Reads and plans the job that is made of several files, in order. It is named after the last.
    pub fn read_files(paths: &[PathBuf], variables: &BTreeMap<String, String>) -> Result<Self> {
        Self::from_text(&JobText::read(paths, variables)?)
    }

    /// Plans a job. Its secrets are read now, from this process's environment and files.
    pub fn from_text(text: &JobText) -> Result<Self> {
        Self::plan(text, &Extensions::default())
    }

    /// Plans `text`, which errors call `file`. The job is named `name` unless it sets
    /// `pipeline.name`.
    pub fn new(
        name: &str,
        file: &str,
        text: &str,
        variables: &BTreeMap<String, String>,
    ) -> Result<Self> {
        Self::from_text(&JobText::single(name, file, text, variables))
    }

    pub(crate) fn plan(text: &JobText, extensions: &Extensions) -> Result<Self> {
        let planned = statements::parse(&text.texts(), &text.variables)
            .and_then(|script| Plan::new(script, extensions))
            .and_then(|plan| expect_no_shared_input(&plan).map(|()| plan));
        let plan = planned.map_err(|error| text.error(&error))?;
        Ok(Self {
            name: plain_name(plan.settings.name.as_deref().unwrap_or(&text.name)),
            recipe: format!(
                "{}{:?}{}",
                text.texts().join(";\n"),
                text.variables,
                plan.found_columns
            ),
            plan,
        })
    }

    pub(crate) fn into_plan(self) -> Plan {
        self.plan
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether the job is nothing but a bare `SELECT`.
    pub fn only_prints(&self) -> bool {
        self.plan.outputs.iter().all(|output| matches!(output.target, Target::Screen))
    }

    /// Whether the job has a bare `SELECT`.
    pub fn prints(&self) -> bool {
        self.plan.outputs.iter().any(|output| matches!(output.target, Target::Screen))
    }

    /// Whether the job has rows to compute. One that only has `SHOW`, `DESCRIBE` or `EXPLAIN` need
    /// not be run.
    pub fn has_outputs(&self) -> bool {
        !self.plan.outputs.is_empty()
    }

    pub(crate) fn has_answers(&self) -> bool {
        !self.plan.answers.is_empty()
    }

    /// Prints what the job's `SHOW`, `DESCRIBE` and `EXPLAIN` statements ask for. Rows are printed as
    /// those of a bare `SELECT` are.
    pub fn print_answers(&self) -> Result<()> {
        let print = |text: &str| match writeln!(std::io::stdout(), "{}", text.trim_end()) {
            Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        };
        self.plan.answers.iter().try_for_each(|answer| match answer {
            Answer::Listing(Listing::Rows(fields, rows)) => {
                Printer::results(fields.clone(), &self.plan.settings.zone).print(rows)
            }
            Answer::Listing(Listing::Sql(text)) => print(text),
            Answer::Plan(plan) => print(&check::explain(plan)),
        })
    }

    pub(crate) fn sets_run_options(&self) -> bool {
        self.plan.settings.name.is_some() || self.plan.settings.workers.is_some()
    }

    /// The run options that the job sets.
    pub fn options(&self) -> Options {
        self.plan.settings.workers.into_iter().fold(Options::new(), Options::workers)
    }

    /// Adds the job to a topology that will run with or without `follow`. Call the returned
    /// function once the job has ended well: it prints the final rows of a bare `SELECT`.
    pub fn build(
        &self,
        topology: &Topology,
        follow: bool,
    ) -> Result<impl FnOnce(&Job) -> Result<()> + use<>> {
        let nodes = Nodes::of(&self.plan.outputs);
        let mut sources = nodes.tables().filter_map(|table| table.connector.source());
        let is_live = follow || sources.any(|source| source.is_endless());
        topology.add_to_fingerprint(self.recipe.as_bytes());
        let final_rows = run::build(&self.plan, topology, is_live)?;
        Ok(move |job: &Job| final_rows.print(job))
    }

    /// Describes the job, and compares it with the state in the folder `state`. Of `options`, it
    /// heeds those that agree to a change. It writes nothing.
    pub fn check(&self, state: Option<&Path>, options: &Options) -> Result<CheckReport> {
        let topology = Topology::new(&self.name);
        let _nothing_runs = self.build(&topology, false)?;
        let fates = topology.preview(state, options)?;
        let mut guarantee = topology.describe_guarantee();
        let caveats = self.plan.outputs.iter().filter_map(|output| match &output.target {
            Target::Table(table) => table.connector.sink()?.caveat(),
            Target::Screen => Some(MAY_LOSE_LINES),
            Target::View(_) => None,
        });
        for caveat in BTreeSet::from_iter(caveats) {
            guarantee = format!("{guarantee}; {caveat}");
        }
        let can_run =
            !fates.iter().any(|item| matches!(item.fate, Fate::Dropped | Fate::Refused(_)));
        let text = check::report(&self.plan, &guarantee, &fates, state.is_some());
        Ok(CheckReport { text, can_run })
    }
}

/// Refuses two tables that read an input which only one can have.
fn expect_no_shared_input(plan: &Plan) -> Result<(), SqlError> {
    let nodes = Nodes::of(&plan.outputs);
    let mut inputs = nodes.tables().filter_map(|table| table.connector.source()?.exclusive_input());
    let mut taken = BTreeSet::new();
    match inputs.find(|&input| !taken.insert(input)) {
        Some(input) => Err(SqlError::new(format!("only one table can read {input}"))),
        None => Ok(()),
    }
}
