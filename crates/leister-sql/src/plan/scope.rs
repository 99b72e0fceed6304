//! Declaring tables and views, and planning the queries that name them.

use super::catalog::Catalog;
use super::namespace::{DEFAULT_DATABASE, Definition, Namespace, Path, Vacancy};
use super::relation::{Relation, Table};
use super::{alter_table, create_table, derived_tables, lower, schema_columns};
use crate::data::types;
use crate::error::{At, Result, SqlError, refuse};
use crate::extensions::Extensions;
use crate::names::short_hash;
use crate::syntax::alter_table::Alteration;
use crate::syntax::hints::ByPlace;
use crate::syntax::setting::Setting;
use crate::syntax::statements::{Declaration, Script, Statement, TableBase, View};
use crate::syntax::table_definition::{ColumnDefinition, Like, TableDefinition};
use crate::syntax::table_names::{self, Name};
use jiff::tz::TimeZone;
use sqlparser::ast::{Ident, Query};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// The keys and values of an `OPTIONS` hint.
type HintedOptions = BTreeMap<String, String>;

/// What the statements so far have declared.
pub(super) struct Scope<'a> {
    pub names: Namespace,
    pub catalog: Catalog,
    /// The options that only tune Flink, in words.
    pub ignored: Vec<String>,
    /// The columns that tables have taken from schemas, as text.
    pub found_columns: String,
    extensions: &'a Extensions,
    zone: TimeZone,
    option_hints: ByPlace,
    /// For each name in the job's queries, the hints that it has. No hint counts as an empty one.
    hints_by_name: BTreeMap<String, BTreeSet<HintedOptions>>,
    /// The names after `LIKE` or `ALTER TABLE`, and those with hints. Such a table may lack options
    /// until it is used.
    templates: BTreeSet<String>,
    /// The labels of the tables that hints have made, by the label of the table that was named.
    hinted: BTreeMap<(String, HintedOptions), String>,
}

fn hinted_options(hint: Option<&Vec<Setting>>) -> HintedOptions {
    hint.into_iter().flatten().map(|option| (option.key.clone(), option.value.clone())).collect()
}

impl<'a> Scope<'a> {
    /// The scope before the first statement of `script`.
    pub fn new(script: &Script, extensions: &'a Extensions, zone: &TimeZone) -> Self {
        let mut hints_by_name = BTreeMap::<_, BTreeSet<_>>::new();
        let mut templates = BTreeSet::new();
        for (statement, _) in &script.statements {
            if let Statement::Table(_, _, TableBase::Like(Like { table: name, .. }))
            | Statement::AlterTable { name, .. } = statement
            {
                templates.insert(name.last.value.clone());
            }
            for Name { last, .. } in statement.table_names() {
                let hint = script.option_hints.get(&last.span.start);
                templates.extend(hint.map(|_| last.value.clone()));
                hints_by_name.entry(last.value).or_default().insert(hinted_options(hint));
            }
        }
        Self {
            names: Namespace::default(),
            catalog: Catalog::new(&extensions.functions),
            ignored: Vec::new(),
            found_columns: String::new(),
            extensions,
            zone: zone.clone(),
            option_hints: script.option_hints.clone(),
            hints_by_name,
            templates,
            hinted: BTreeMap::new(),
        }
    }

    /// Plans a query. `owner` is the label of the view or table whose statement it is.
    pub fn query(&mut self, mut query: Box<Query>, owner: &str) -> Result<Relation> {
        self.resolve_tables(&mut query)?;
        lower::query(query, &self.catalog, owner, &self.zone)
    }

    /// Puts labels in place of the names in `query`, and returns all that it reads.
    fn resolve_tables(&mut self, query: &mut Query) -> Result<BTreeSet<Path>> {
        let mut all = BTreeSet::new();
        table_names::resolve(query, &mut |name: &Name| {
            let path = self.names.find(name)?;
            if let Definition::View { reads, .. } = &self.names.entries[&path].definition {
                all.extend(reads.iter().cloned());
            }
            all.insert(path);
            self.label(name)
        })?;
        Ok(all)
    }

    /// The table that an `INSERT` names.
    pub fn target(&mut self, name: &Name) -> Result<Rc<Table>> {
        self.names.table(name)?;
        let label = self.label(name).at(name.last.span)?;
        Ok(self.catalog.tables[&label].clone())
    }

    /// The label of the table or view that a statement uses. If the name has a hint, that is a table
    /// with the hint's options.
    fn label(&mut self, name: &Name) -> Result<String> {
        let path = self.names.find(name)?;
        self.names.entries.entry(path.clone()).and_modify(|entry| entry.is_used = true);
        let entry = &self.names.entries[&path];
        let Some(hint) = self.option_hints.get(&name.last.span.start) else {
            return entry.failure.clone().map_or(Ok(entry.label.clone()), Err);
        };
        let key = (entry.label.clone(), hinted_options(Some(hint)));
        if let Some(label) = self.hinted.get(&key) {
            return Ok(label.clone());
        }
        let mut table = self.names.table(name)?.clone();
        table.options = derived_tables::overwritten(&table.options, hint);
        schema_columns::forget_other_schema(&mut table, &self.names.table(name)?.options);
        // With the same hint at each use, the table keeps its label, and so its stored positions.
        let label = if self.hints_by_name[&name.last.value].len() == 1 {
            key.0.clone()
        } else {
            let pairs = key.1.iter().map(|(key, value)| format!("{key}\0{value}\0"));
            self.names.new_label(&format!("{}-{}", key.0, short_hash(&String::from_iter(pairs))))
        };
        self.complete(&name.last, &mut table)?;
        self.open(&name.last, &label, table)?;
        self.hinted.insert(key, label.clone());
        Ok(label)
    }

    /// Gives a table that declares no columns those of its schema.
    fn complete(&mut self, name: &Ident, table: &mut TableDefinition) -> Result<()> {
        let declared = table.columns.len();
        schema_columns::complete(name, table, self.extensions, &self.zone).at(name.span)?;
        for (column, definition) in &table.columns[..table.columns.len() - declared] {
            if let ColumnDefinition::Physical { ty, .. } = definition {
                self.found_columns += &format!("{name}.{column} {};", types::name(ty));
            }
        }
        Ok(())
    }

    fn open(&mut self, name: &Ident, label: &str, table: TableDefinition) -> Result<()> {
        let Self { catalog, extensions, zone, .. } = self;
        let ignored = create_table::plan(name, label, table, catalog, extensions, zone)?;
        for words in ignored.iter().map(|key| format!("the option {key} of {}", name.value)) {
            if !self.ignored.contains(&words) {
                self.ignored.push(words);
            }
        }
        Ok(())
    }

    /// Adds a table. If it is a template or has secrets, a failure waits until the table is used, so
    /// that a job needs only the secrets of its own tables. So does a failure to find its columns.
    pub fn add_table(
        &mut self,
        name: &Ident,
        vacancy: Vacancy,
        mut table: TableDefinition,
    ) -> Result<()> {
        if let Err(failure) = self.complete(name, &mut table) {
            self.names.add(vacancy, Definition::Table(Box::new(table)), Some(failure));
            return Ok(());
        }
        let may_be_incomplete = self.templates.contains(&name.value)
            || table.options.iter().any(|option| !option.secrets.is_empty());
        let failure = match self.open(name, &vacancy.label, table.clone()).at(name.span) {
            Err(error) if !may_be_incomplete => return Err(error),
            opened => opened.err(),
        };
        self.names.add(vacancy, Definition::Table(Box::new(table)), failure);
        Ok(())
    }

    /// Applies `ALTER TABLE`, as if the table were dropped and created anew.
    pub fn alter_table(&mut self, name: &Name, alteration: Alteration) -> Result<()> {
        let mut table = self.names.table(name)?.clone();
        let mut new_name = name.clone();
        if let Alteration::Rename(last) = &alteration {
            new_name.last = last.clone();
        }
        alter_table::apply(&mut table, alteration)?;
        schema_columns::forget_other_schema(&mut table, &self.names.table(name)?.options);
        let vacancy = self.names.replace(name, &new_name)?;
        self.add_table(&new_name.last, vacancy, table)
    }

    /// Adds a view, and returns its rows.
    pub fn add_view(&mut self, vacancy: Vacancy, view: View) -> Result<Relation> {
        let View { columns, is_materialized, mut query, text } = view;
        let reads = self.resolve_tables(&mut query)?;
        let mut relation = lower::query(query, &self.catalog, &vacancy.label, &self.zone)?;
        if !columns.is_empty() {
            let (named, given) = (columns.len(), relation.names.len());
            if named != given {
                refuse!("the view names {named} columns, and its query has {given}");
            }
            relation.rename(columns.into_iter().map(|column| column.value));
        }
        self.catalog.relations.insert(vacancy.label.clone(), relation.clone());
        self.names.add(vacancy, Definition::View { text, is_materialized, reads }, None);
        Ok(relation)
    }

    /// Applies `CREATE CATALOG`. Only a catalog that starts empty can be had.
    pub fn add_catalog(&mut self, declaration: &Declaration, options: &[Setting]) -> Result<()> {
        let option = |key: &str| options.iter().find(|option| option.key == key);
        if let Some(kind) = option("type").filter(|kind| kind.value != "generic_in_memory") {
            let message = format!(
                "a catalog of the type {} is not supported; declare its tables with CREATE TABLE, \
                 in a file that jobs share",
                kind.value
            );
            return Err(SqlError::new(message).at(kind.value_place));
        }
        let database = option("default-database").map_or(DEFAULT_DATABASE, |name| &name.value);
        self.names.add_catalog(declaration, database)
    }

    /// Applies `CREATE FUNCTION`, which holds only if the program has a function of that name.
    pub fn expect_function(&self, name: &Ident) -> Result<()> {
        if self.catalog.functions.contains_key(&name.value.to_uppercase()) {
            return Ok(());
        }
        let message = format!(
            "CREATE FUNCTION is not supported, since there is no Java or Python to run {name} in; \
             a Rust program can add it, with Sql::function"
        );
        Err(SqlError::new(message).at(name.span))
    }
}
