//! From statements to what a job computes: relations over tables, aggregates and joins.
//!
//! DataFusion's optimizer has no part in it. A plan has the shape of its SQL, so no upgrade can
//! change what a state means.

mod aggregate;
mod bind;
pub(crate) mod describe;
mod join;
mod lower;
pub(crate) mod node;
mod output;
mod over;
pub(crate) mod relation;
pub(crate) mod settings;
mod subquery;
pub(crate) mod table;
mod temporal;
mod terms;

pub(crate) use output::{Output, Target};

use crate::functions::own::OwnFunctions;
use crate::mistake::{At, Mistake, Result, refuse};
use crate::syntax::statements::Statement;
use relation::Relation;
use settings::Settings;
use sqlparser::ast::Ident;
use sqlparser::tokenizer::Span;
use std::collections::BTreeMap;
use std::rc::Rc;
use table::Table;

/// All that a job does.
pub(crate) struct Plan {
    pub settings: Settings,
    pub outputs: Vec<Output>,
    /// Each keeps all its columns, so that a new reader changes no state.
    pub views: Vec<Relation>,
}

/// The tables and views so far.
#[derive(Default)]
struct Catalog {
    relations: BTreeMap<String, Relation>,
    tables: BTreeMap<String, Rc<Table>>,
    functions: OwnFunctions,
}

impl Catalog {
    fn add(&mut self, name: &Ident, relation: Relation) -> Result<()> {
        match self.relations.insert(name.value.clone(), relation) {
            Some(_) => {
                Err(Mistake::new(format!("there is a table or view {name} already")).at(name.span))
            }
            None => Ok(()),
        }
    }
}

impl Plan {
    pub fn new(statements: Vec<(Statement, Span)>, functions: &OwnFunctions) -> Result<Self> {
        let (mut settings, mut has_query) = (Settings::default(), false);
        for (statement, place) in &statements {
            match statement {
                Statement::Set(_) if has_query => {
                    return Err(Mistake::new(
                        "a setting holds for the whole job; put SET before the first query",
                    )
                    .at(*place));
                }
                Statement::Set(setting) => settings.set(setting)?,
                other => has_query |= !matches!(other, Statement::Table(_)),
            }
        }
        let mut plan = Self { settings, outputs: Vec::new(), views: Vec::new() };
        let mut catalog = Catalog { functions: functions.clone(), ..Catalog::default() };
        for (statement, place) in statements {
            let before = plan.outputs.len();
            plan.add(statement, &mut catalog).at(place)?;
            plan.outputs[before..].iter().try_for_each(Output::expect_repeatable).at(place)?;
        }
        if plan.outputs.is_empty() {
            refuse!("the job does nothing; add an INSERT INTO, a SELECT or a MATERIALIZED VIEW");
        }
        Ok(plan)
    }

    fn add(&mut self, statement: Statement, catalog: &mut Catalog) -> Result<()> {
        let zone = &self.settings.zone;
        let query = |query, owner: &str| {
            lower::lower(&bind::query(query, catalog, zone)?, catalog, owner, zone)
        };
        match statement {
            Statement::Set(_) => {}
            Statement::Table(definition) => {
                let name = definition.name.clone();
                let (table, relation) =
                    Table::new(*definition, &catalog.functions, zone).at(name.span)?;
                catalog.add(&name, relation)?;
                catalog.tables.insert(name.value, table);
            }
            Statement::View { name, columns, is_materialized, query: text } => {
                let mut relation = query(text, &name.value)?;
                if !columns.is_empty() {
                    if columns.len() != relation.names.len() {
                        refuse!(
                            "the view names {} columns, and its query has {}",
                            columns.len(),
                            relation.names.len()
                        );
                    }
                    relation.rename(columns.into_iter().map(|it| it.value));
                }
                if is_materialized {
                    self.outputs.push(Output::view(&name.value, relation.clone()).at(name.span)?);
                }
                self.views.push(relation.clone());
                catalog.add(&name, relation)?;
            }
            Statement::Insert { table, columns, query: text } => {
                let unknown = || {
                    Mistake::unknown(
                        "table",
                        &table.value,
                        catalog.tables.keys().map(String::as_str),
                    )
                };
                let target = catalog.tables.get(&table.value).ok_or_else(unknown).at(table.span)?;
                self.outputs.push(
                    Output::insert(target, &columns, query(text, &table.value)?, zone)
                        .at(table.span)?,
                );
            }
            Statement::Select(_)
                if self.outputs.iter().any(|it| matches!(it.target, Target::Screen)) =>
            {
                refuse!(
                    "a job can print one SELECT; insert the others into tables with 'connector' = \
                     'print'"
                );
            }
            Statement::Select(text) => self.outputs.push(Output::screen(query(text, "select")?)?),
        }
        Ok(())
    }
}
