//! The answers to `SHOW` and `DESCRIBE`.

use super::namespace::{Definition, Entry};
use super::scope::Scope;
use crate::data::types::{self, Type};
use crate::data::{Row, Value};
use crate::error::{At, Result, hide_passwords};
use crate::functions;
use crate::syntax::questions::{NameFilter, Question};
use crate::syntax::secrets::may_hold_secrets;
use crate::syntax::setting::Setting;
use crate::syntax::spelling::quoted;
use crate::syntax::table_definition::{ColumnDefinition, TableDefinition};
use crate::syntax::table_names::Name;
use arrow::datatypes::{Field, Fields};
use sqlparser::ast::Ident;
use std::collections::{BTreeMap, BTreeSet};

/// What a `SHOW` or a `DESCRIBE` prints.
pub(crate) enum Listing {
    Rows(Fields, Vec<Row>),
    Sql(String),
}

/// Answers a question at this point of the job. `settings` are those in force there.
pub(super) fn answer(
    question: &Question,
    filter: &NameFilter,
    scope: &Scope,
    settings: &BTreeMap<String, String>,
) -> Result<Listing> {
    let names = &scope.names;
    let current = &names.current;
    let list = |heading: &str, all: BTreeSet<&str>| {
        let taken = all.into_iter().filter(|name| filter.takes(name));
        let rows = taken.map(|name| Row::from_iter([Value::text(name)]));
        Listing::Rows(fields(&[heading]), rows.collect())
    };
    Ok(match question {
        Question::Catalogs => {
            list("catalog name", names.catalogs.keys().map(String::as_str).collect())
        }
        Question::Databases => {
            list("database name", names.databases_in(&current.catalog).collect())
        }
        Question::CurrentCatalog => list("current catalog name", [&*current.catalog].into()),
        Question::CurrentDatabase => list("current database name", [&*current.name].into()),
        Question::Tables { database, only_views } => {
            let database =
                names.database(&database.as_ref().map(Name::parts).unwrap_or_default())?;
            let shown = names.entries_in(&database).filter(|(_, entry)| {
                !only_views || matches!(entry.definition, Definition::View { .. })
            });
            let heading = if *only_views { "view name" } else { "table name" };
            list(heading, shown.map(|(name, _)| name).collect())
        }
        Question::Functions { only_own } => {
            let own = scope.catalog.functions.keys().map(String::as_str);
            let built_in = if *only_own { Vec::new() } else { functions::names() };
            list("function name", own.chain(built_in).collect())
        }
        Question::Columns(name) => {
            let entry = &names.entries[&names.find(name)?];
            entry.failure.clone().map_or(Ok(()), Err).at(name.last.span)?;
            columns(entry, scope, filter)
        }
        Question::Definition(name) => {
            let shown = quoted(&name.last.value, '`');
            Listing::Sql(match &names.entries[&names.find(name)?].definition {
                Definition::Table(table) => format!("CREATE TABLE {shown} {};", table_sql(table)),
                Definition::View { text, is_materialized: true, .. } => {
                    format!("CREATE MATERIALIZED VIEW {shown} {text};")
                }
                Definition::View { text, .. } => format!("CREATE VIEW {shown} {text};"),
            })
        }
        Question::Settings => {
            let row = |(key, value): (&String, &String)| {
                let is_hidden = may_hold_secrets(key);
                Row::from_iter([
                    Value::text(key),
                    Value::text(if is_hidden { "******" } else { value }),
                ])
            };
            Listing::Rows(fields(&["key", "value"]), settings.iter().map(row).collect())
        }
    })
}

/// Columns of text, but for the one called `null`.
fn fields(names: &[&str]) -> Fields {
    let field = |&name: &&str| {
        Field::new(name, if name == "null" { Type::Boolean } else { Type::Utf8 }, true)
    };
    names.iter().map(field).collect()
}

/// A row for each column of a table or view, with the headings that Flink gives.
fn columns(entry: &Entry, scope: &Scope, filter: &NameFilter) -> Listing {
    let no_table = TableDefinition::default();
    let table = match &entry.definition {
        Definition::Table(table) => &**table,
        Definition::View { .. } => &no_table,
    };
    let headings = ["name", "type", "null", "key", "extras", "watermark", "comment"];
    let width = headings.len() - usize::from(table.column_comments.is_empty());
    let key = Vec::from_iter(table.key.iter().map(|column| column.value.as_str()));
    let text = |text: Option<String>| text.map_or(Value::Null, |text| Value::text(&text));
    let relation = &scope.catalog.relations[&entry.label];
    let mut rows = Vec::new();
    for (at, (name, &slot)) in relation.names.iter().zip(&relation.output).enumerate() {
        let definition = table.columns.get(at).map(|(_, definition)| definition);
        let is_in_key = key.contains(&name.as_str());
        let not_null =
            matches!(definition, Some(ColumnDefinition::Physical { not_null: true, .. }));
        let watermark = table.watermark.as_ref().filter(|(column, _)| column.value == *name);
        let row = [
            Value::text(name),
            Value::text(&types::name(&relation.slots[slot].ty)),
            Value::Bool(!is_in_key && !not_null),
            text(is_in_key.then(|| format!("PRI({})", key.join(", ")))),
            text(definition.and_then(extras)),
            text(watermark.map(|(_, formula)| formula.text.clone())),
            text(table.column_comments.get(name).cloned()),
        ];
        if filter.takes(name) {
            rows.push(row.into_iter().take(width).collect());
        }
    }
    Listing::Rows(fields(&headings[..width]), rows)
}

/// Where the value of a column that is not physical comes from.
fn extras(column: &ColumnDefinition) -> Option<String> {
    match column {
        ColumnDefinition::Physical { .. } => None,
        ColumnDefinition::Metadata { key, .. } => {
            Some(format!("METADATA FROM {} VIRTUAL", quoted(key, '\'')))
        }
        ColumnDefinition::Computed(formula) => Some(format!("AS {}", formula.text)),
    }
}

/// What follows the name in a table's `CREATE TABLE`. Secrets keep their names, and any password
/// that is written out is hidden.
fn table_sql(table: &TableDefinition) -> String {
    let name = |name: &Ident| quoted(&name.value, '`');
    let names = |names: &[Ident]| Vec::from_iter(names.iter().map(name)).join(", ");
    let comment = |text: &String| format!("COMMENT {}", quoted(text, '\''));
    let mut elements = Vec::new();
    for (column, definition) in &table.columns {
        let mut words = vec![name(column)];
        if let ColumnDefinition::Physical { ty, .. } | ColumnDefinition::Metadata { ty, .. } =
            definition
        {
            words.push(types::name(ty));
        }
        if matches!(definition, ColumnDefinition::Physical { not_null: true, .. }) {
            words.push("NOT NULL".into());
        }
        words.extend(extras(definition));
        words.extend(table.column_comments.get(&column.value).map(comment));
        elements.push(words.join(" "));
    }
    if let Some((column, formula)) = &table.watermark {
        elements.push(format!("WATERMARK FOR {} AS {}", name(column), formula.text));
    }
    if !table.key.is_empty() {
        elements.push(format!("PRIMARY KEY ({}) NOT ENFORCED", names(&table.key)));
    }
    let mut clauses = vec![format!("(\n  {}\n)", elements.join(",\n  "))];
    clauses.extend(table.comment.as_ref().map(comment));
    if !table.partition.is_empty() {
        clauses.push(format!("PARTITIONED BY ({})", names(&table.partition)));
    }
    let option = |Setting { key, value, secrets, .. }: &Setting| {
        let pair = format!("{} = {}", quoted(key, '\''), quoted(value, '\''));
        let is_plain = key.starts_with("properties.") && !may_hold_secrets(key);
        if is_plain || !secrets.is_empty() { pair } else { hide_passwords(&pair) }
    };
    if !table.options.is_empty() {
        let options = Vec::from_iter(table.options.iter().map(option));
        clauses.push(format!("WITH (\n  {}\n)", options.join(",\n  ")));
    }
    clauses.join(" ")
}
