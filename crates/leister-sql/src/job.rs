//! A SQL file that has been read and planned.

use crate::connectors::Connector;
use crate::functions::own::OwnFunctions;
use crate::mistake::Mistake;
use crate::plan::describe::plain_name;
use crate::plan::{Plan, Target};
use crate::run::nodes::Nodes;
use crate::syntax::statements;
use crate::{check, run};
use leister::internal::{self, Fate};
use leister::{Error, Job, Options, Result, Topology};
use std::collections::BTreeMap;
use std::path::Path;

/// The stack that planning the largest job takes, at most.
pub const STACK_BYTES: usize = 512 << 20;

/// A job in SQL.
pub struct SqlJob {
    name: String,
    plan: Plan,
    /// Its text and variables.
    recipe: String,
}

impl SqlJob {
    /// Reads and plans the job in a file.
    pub fn read(path: &Path, variables: &BTreeMap<String, String>) -> Result<Self> {
        let text = internal::read_text(path, statements::MAX_FILE_BYTES + 1)?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        Self::new(&name, &path.display().to_string(), &text, variables)
    }

    /// Plans `text`, which errors call `file`.
    pub fn new(
        name: &str,
        file: &str,
        text: &str,
        variables: &BTreeMap<String, String>,
    ) -> Result<Self> {
        Self::plan(name, file, text, variables, &OwnFunctions::new())
    }

    pub(crate) fn plan(
        name: &str,
        file: &str,
        text: &str,
        variables: &BTreeMap<String, String>,
        functions: &OwnFunctions,
    ) -> Result<Self> {
        let planned =
            statements::parse(text, variables).and_then(|it| Plan::new(it, functions)).and_then(
                |plan| match Nodes::of(&plan)
                    .tables()
                    .filter(|table| matches!(table.connector, Connector::Stdin(_)))
                    .count()
                {
                    0 | 1 => Ok(plan),
                    _ => Err(Mistake::new("only one table can read standard input")),
                },
            );
        let plan = planned.map_err(|mistake| Error::usage(mistake.show(file, text)))?;
        Ok(Self {
            name: plain_name(plan.settings.name.as_deref().unwrap_or(name)),
            plan,
            recipe: format!("{text}{variables:?}"),
        })
    }

    /// The job's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is nothing but a bare `SELECT`.
    pub fn only_prints(&self) -> bool {
        self.plan.outputs.iter().all(|output| matches!(output.target, Target::Screen))
    }

    /// Whether it has a bare `SELECT`.
    pub fn prints(&self) -> bool {
        self.plan.outputs.iter().any(|output| matches!(output.target, Target::Screen))
    }

    pub(crate) fn sets_run_options(&self) -> bool {
        self.plan.settings.name.is_some() || self.plan.settings.workers.is_some()
    }

    /// The run options that it sets.
    pub fn options(&self) -> Options {
        self.plan.settings.workers.into_iter().fold(Options::new(), Options::workers)
    }

    /// Puts the job on a topology, and returns what to do once it has ended well.
    pub fn build(
        &self,
        topology: &Topology,
        follow: bool,
    ) -> Result<impl FnOnce(&Job) -> Result<()> + use<>> {
        let is_live =
            follow || Nodes::of(&self.plan).tables().any(|table| table.connector.is_endless());
        internal::note_recipe(topology, self.recipe.as_bytes());
        let last_words = run::build(&self.plan, topology, is_live)?;
        Ok(move |job: &Job| last_words.say(job))
    }

    /// The plan, the guarantee and the state that grows without bound, then what would become of
    /// the state in a folder; and whether the job could run on that.
    pub fn check(&self, state: Option<&Path>) -> Result<(String, bool)> {
        let topology = Topology::new(&self.name);
        let _nothing_runs = self.build(&topology, false)?;
        let (fates, mut guarantee) =
            (internal::preview(&topology, state)?, internal::describe_guarantee(&topology));
        let prints = |target: &Target| match target {
            Target::Table(table) => matches!(table.connector, Connector::Print { .. }),
            other => matches!(other, Target::Screen),
        };
        if self.plan.outputs.iter().any(|output| prints(&output.target)) {
            guarantee += "; a crash may lose printed lines";
        }
        let can_run = fates.iter().all(|(.., fate)| matches!(fate, Fate::Kept | Fate::New));
        Ok((check::report(&self.plan, &guarantee, state.map(|_| &fates[..])), can_run))
    }
}
