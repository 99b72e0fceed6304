//! Completing a table that declares no columns with those of its format's schema.
//!
//! That happens whenever the job is planned, and the table is then as if it had declared them. So a
//! schema that has changed since the last run is an edit of the job.

use super::open_connector;
use crate::connector::TableContext;
use crate::connectors::found_columns::{self, Found};
use crate::data::types::Type;
use crate::error::{Result, refuse};
use crate::extensions::Extensions;
use crate::syntax::setting::Setting;
use crate::syntax::table_definition::{ColumnDefinition, TableDefinition};
use jiff::tz::TimeZone;
use leister_formats::{Options, TableError, TableSchema};
use sqlparser::ast::Ident;
use std::collections::BTreeMap;

/// Puts the schema's columns before the table's own, if it has no physical ones and has a schema.
pub(super) fn complete(
    name: &Ident,
    table: &mut TableDefinition,
    extensions: &Extensions,
    zone: &TimeZone,
) -> Result<()> {
    if table.columns.iter().any(|(_, column)| matches!(column, ColumnDefinition::Physical { .. })) {
        return Ok(());
    }
    let schema = &TableSchema {
        name: name.value.clone(),
        columns: Vec::new(),
        key: Vec::new(),
        partitioned_by: Vec::new(),
    };
    let context = TableContext { schema, zone, formats: &extensions.formats, label: &name.value };
    let find = |mut options: Options| {
        let asks_registry = |key: &str| {
            key.strip_suffix(".url").is_some_and(|format| !options.has(&format!("{format}.schema")))
        };
        if extensions.leaves_secrets && options.keys().any(asks_registry) {
            return Err(TableError::new(
                "a test connects to nothing, so it cannot take this table's columns from a \
                 registry; declare them, as SHOW CREATE TABLE prints them",
            ));
        } else if extensions.leaves_secrets {
            let unknown = |key: &&str| options.peek(key).is_some_and(|value| value.contains("${"));
            let unknown = Vec::from_iter(options.keys().filter(unknown).map(str::to_owned));
            unknown.iter().for_each(|key| options.forget_value(key));
        }
        found_columns::find(&context, &mut options)
    };
    let found = open_connector::with_options(&table.options, [].iter(), extensions, find)?;
    let Some(Found { of_formats, layout }) = found else {
        if table.columns.is_empty() {
            refuse!("the table's format has no schema to take columns from; declare them");
        }
        return Ok(());
    };

    let ident = |text: &String| Ident::with_span(name.span, text);
    let setting = |(key, value)| Setting {
        key,
        value,
        secrets: Vec::new(),
        key_place: name.span,
        value_place: name.span,
    };
    // None is NOT NULL, since that is part of what every state means, and a schema may relax it.
    let columns = of_formats.columns.into_iter().map(|column| {
        (ident(&column.name), ColumnDefinition::Physical { ty: column.ty, not_null: false })
    });
    table.columns.splice(..0, columns);
    // The files of a partitioned table leave out what the names of their folders say.
    for name in &table.partition {
        if table.columns.iter().all(|(column, _)| column.value != name.value) {
            table.columns.push((
                name.clone(),
                ColumnDefinition::Physical { ty: Type::Utf8, not_null: false },
            ));
        }
    }
    if table.key.is_empty() {
        table.key = of_formats.key.iter().map(ident).collect();
    }
    table.options.extend(layout.into_iter().map(setting));
    table.schema_options = of_formats.options.into_iter().map(setting).collect();
    Ok(())
}

/// Leaves a table with only the columns that it has taken from a schema, if its options are no
/// longer those `before` and may lead to another schema.
pub(super) fn forget_other_schema(table: &mut TableDefinition, before: &[Setting]) {
    let leading_to_schema = |options: &[Setting]| {
        let ends = ["format", "schema", "subject", "topic", "url"];
        let leading =
            options.iter().filter(|option| ends.iter().any(|end| option.key.ends_with(end)));
        BTreeMap::from_iter(leading.map(|option| (option.key.clone(), option.value.clone())))
    };
    if leading_to_schema(&table.options) != leading_to_schema(before) {
        table.schema_options.clear();
    }
}
