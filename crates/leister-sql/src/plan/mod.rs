//! The planner: from a job's statements to the relations that it computes and where they go.
//!
//! For each query, [`bind`] has DataFusion resolve names and types, and [`lower`] turns the
//! resulting logical plan into a [`Relation`]. DataFusion's optimizer has no part in it. A plan has
//! the shape of its SQL, so no upgrade can change what a state means.

// The layers, from the top. Each imports only from those below it, and from its own without circles.

// Reading a finished plan.
pub(crate) mod describe;
pub(crate) mod nodes;
pub(crate) mod states;

// Statements.
mod alter_table;
mod create_table;
mod derived_tables;
mod insert;
mod listings;
mod lower;
mod namespace;
mod open_connector;
mod output;
mod schema_columns;
mod scope;
pub(crate) mod settings;

// The operators of a query. Each takes inputs that `lower` has planned already.
mod aggregate;
pub(crate) mod aggregate_order;
mod group_windows;
mod join;
mod join_conditions;
mod join_node;
mod match_recognize;
mod match_references;
mod order_by;
mod over;
mod project;
mod set_operation;
mod subquery;
mod temporal;
mod top_n;
mod union;
mod unnest;
mod window_bounds;

// Rewrites of DataFusion's plan, into operators that `lower` knows.
mod decorrelate;
mod grouping_sets;
mod join_order;
mod lateral;
mod logical;
mod outer_references;
mod per_key;
mod subquery_values;

// Names and expressions.
mod bind;
mod bound_match;
pub(crate) mod caching;
mod catalog;
mod translate;

// Analyses of relations.
mod checks;
mod common_calls;
pub(crate) mod liveness;
mod meaning;
mod row_seeds;

// What a plan is made of.
pub(crate) mod relation;
pub(crate) mod row_pattern;
pub(crate) mod slots;
pub(crate) mod steps;
mod terms;

pub(crate) use listings::Listing;
pub(crate) use output::{Output, Target};

use crate::error::{At, Result, refuse};
use crate::extensions::Extensions;
use crate::syntax::statements::{Insert, Script, Statement, TableBase};
use nodes::Nodes;
use relation::Relation;
use scope::Scope;
use settings::Settings;
use sqlparser::ast::Query;
use states::States;
use std::collections::BTreeMap;

/// All that a job does.
pub(crate) struct Plan {
    pub settings: Settings,
    pub outputs: Vec<Output>,
    /// The job's views, with their names. Each keeps all its columns, so that a new reader changes
    /// no state.
    pub views: Vec<(String, Relation)>,
    /// What its `SHOW`, `DESCRIBE` and `EXPLAIN` statements print, in order.
    pub answers: Vec<Answer>,
    /// Its settings, hints and options that have no effect, in words.
    pub ignored: Vec<String>,
    /// The columns that its tables have taken from schemas, as text.
    pub found_columns: String,
}

/// What a statement prints that only asks about the job.
pub(crate) enum Answer {
    Listing(Listing),
    /// The plan of a job with just the statement after `EXPLAIN`.
    Plan(Plan),
}

impl Plan {
    /// Plans a job's statements.
    pub fn new(script: Script, extensions: &Extensions) -> Result<Self> {
        let mut plan = Self::empty(Settings::of(&script.statements)?);
        let mut scope = Scope::new(&script, extensions, &plan.settings.zone);
        scope.catalog.reorders_joins = plan.settings.reorders_joins;
        let last_output =
            script.statements.iter().rposition(|(statement, _)| statement.is_output());
        let mut in_force = BTreeMap::new();
        for (at, (statement, place)) in script.statements.into_iter().enumerate() {
            if let Statement::Set(setting) = &statement {
                if settings::only_tunes(&setting.key) {
                    plan.ignored.push(format!("the setting {}", setting.key));
                } else if last_output.is_some_and(|last| last < at) {
                    plan.ignored.push(format!("the setting {}, after the last query", setting.key));
                }
            }
            let first_new = plan.outputs.len();
            plan.add(statement, &mut scope, &mut in_force).at(place)?;
            plan.outputs[first_new..]
                .iter()
                .try_for_each(Output::expect_deterministic)
                .at(place)?;
        }
        if plan.outputs.is_empty() && plan.answers.is_empty() {
            refuse!("the job does nothing; add an INSERT INTO, a SELECT or a MATERIALIZED VIEW");
        }
        plan.ignored.extend(script.tuning_hints.iter().map(|name| format!("the hint {name}")));
        plan.ignored.extend(scope.ignored);
        plan.found_columns = scope.found_columns;
        Ok(plan)
    }

    fn empty(settings: Settings) -> Self {
        Self {
            settings,
            outputs: Vec::new(),
            views: Vec::new(),
            answers: Vec::new(),
            ignored: Vec::new(),
            found_columns: String::new(),
        }
    }

    /// The identities and names of the plan's states. `nodes` must be this plan's.
    pub fn states(&self, nodes: &Nodes) -> States {
        States::of(&self.outputs, nodes, !self.settings.state_ttl.is_zero())
    }

    /// The output of a bare `SELECT *` from the view `name`, if there is such a view.
    pub fn select_view(&self, name: &str) -> Option<Result<Output>> {
        let (_, relation) = self.views.iter().rfind(|(view, _)| view == name)?;
        let output = Output::screen(relation.clone());
        Some(output.and_then(|output| output.expect_deterministic().map(|()| output)))
    }

    /// Adds one statement. `in_force` are the keys and values that have been `SET` so far.
    fn add(
        &mut self,
        statement: Statement,
        scope: &mut Scope,
        in_force: &mut BTreeMap<String, String>,
    ) -> Result<()> {
        match statement {
            Statement::Set(setting) => _ = in_force.insert(setting.key, setting.value),
            Statement::Reset(Some(key)) => _ = in_force.remove(&key),
            Statement::Reset(None) => in_force.clear(),
            Statement::Table(declaration, mut table, base) => {
                let Some(vacancy) = scope.names.vacate(&declaration)? else { return Ok(()) };
                let name = &declaration.name;
                let mut filling = None;
                match base {
                    TableBase::None => {}
                    TableBase::Like(like) => {
                        *table =
                            derived_tables::like(scope.names.table(&like.table)?, &like, *table)?;
                    }
                    TableBase::Query(query) => {
                        let rows = scope.query(query, &vacancy.label)?;
                        let columns =
                            derived_tables::add_query_columns(&mut table, &rows, name.last.span)?;
                        filling = Some((columns, rows));
                    }
                }
                scope.add_table(&name.last, vacancy, *table)?;
                if let Some((columns, rows)) = filling {
                    let output =
                        insert::plan(&scope.target(name)?, &columns, rows, &self.settings.zone);
                    self.outputs.push(output.at(name.last.span)?);
                }
            }
            Statement::AlterTable { name, if_exists, alteration } => {
                if !if_exists || scope.names.find(&name).is_ok() {
                    scope.alter_table(&name, alteration).at(name.last.span)?;
                }
            }
            Statement::View(declaration, view) => {
                let Some(vacancy) = scope.names.vacate(&declaration)? else { return Ok(()) };
                let (label, is_materialized) = (vacancy.label.clone(), view.is_materialized);
                let relation = scope.add_view(vacancy, view)?;
                if is_materialized {
                    let output = Output::view(&label, relation.clone());
                    self.outputs.push(output.at(declaration.name.last.span)?);
                }
                self.views.push((label, relation));
            }
            Statement::Database(declaration) => scope.names.add_database(&declaration)?,
            Statement::Catalog(declaration, options) => {
                scope.add_catalog(&declaration, &options)?
            }
            Statement::Function(name) => scope.expect_function(&name)?,
            Statement::Drop { kind, name, if_exists, cascades } => {
                scope.names.forget(kind, &name, if_exists, cascades).at(name.last.span)?;
            }
            Statement::UseDatabase(name) => {
                scope.names.current = scope.names.database(&name.parts())?
            }
            Statement::UseCatalog(name) => scope.names.use_catalog(&name)?,
            Statement::AddJar => self.ignored.push("ADD JAR".into()),
            Statement::Insert(Insert { table, columns, query }) => {
                let target = scope.target(&table)?;
                let rows = scope.query(query, &target.schema.name)?;
                let output = insert::plan(&target, &columns, rows, &self.settings.zone);
                self.outputs.push(output.at(table.last.span)?);
            }
            Statement::Select(query) => self.add_select(query, scope)?,
            Statement::Explain(statement) => {
                let mut alone = Self::empty(self.settings.clone());
                alone.add(*statement, scope, in_force)?;
                alone.outputs.iter().try_for_each(Output::expect_deterministic)?;
                self.answers.push(Answer::Plan(alone));
            }
            Statement::Ask(question, filter) => {
                let listing = listings::answer(&question, &filter, scope, in_force)?;
                self.answers.push(Answer::Listing(listing));
            }
        }
        Ok(())
    }

    /// Adds a bare `SELECT`.
    fn add_select(&mut self, query: Box<Query>, scope: &mut Scope) -> Result<()> {
        if self.outputs.iter().any(|output| matches!(output.target, Target::Screen)) {
            refuse!(
                "a job can print one SELECT; insert the others into tables with \
                 'connector' = 'print'"
            );
        }
        self.outputs.push(Output::screen(scope.query(query, "select")?)?);
        Ok(())
    }
}
