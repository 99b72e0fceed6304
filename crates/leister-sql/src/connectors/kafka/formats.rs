//! What a topic tells its formats, and what their schemas say of a table that declares no columns.

use crate::connector::TableContext;
use leister_formats::{Column, Container, FoundColumns, Options, TableError};

/// The keys and values of some options.
type Pairs = Vec<(String, String)>;

/// What the options of the value's format start with.
pub(super) fn value_prefix(is_upsert: bool, options: &Options) -> &'static str {
    if is_upsert || options.has("value.format") { "value." } else { "" }
}

/// Gives the formats their subjects in a schema registry, which are named after the first topic.
pub(super) fn set_subjects(options: &mut Options) {
    let Some(topic) = options.peek("topic").and_then(|topics| topics.split(';').next()) else {
        return;
    };
    let topic = topic.trim().to_owned();
    for (prefix, part) in [("key.", "key"), ("value.", "value"), ("", "value")] {
        if let Some(format) = options.peek(&format!("{prefix}format")).map(str::to_lowercase) {
            options.set_default(&format!("{prefix}{format}.subject"), &format!("{topic}-{part}"));
        }
    }
}

/// The columns of the key's schema and of the value's, and the options that say which are where.
pub(in crate::connectors) fn find_columns(
    is_upsert: bool,
    table: &TableContext,
    options: &mut Options,
) -> Result<Option<(FoundColumns, Pairs)>, TableError> {
    set_subjects(options);
    let in_part = |prefix: &str, options: &mut Options| {
        if !options.has(&format!("{prefix}format")) {
            return Ok(None);
        }
        let TableContext { schema, zone, formats, .. } = *table;
        let format = formats.open(prefix, schema, zone, Container::Messages, options)?;
        format.format.find_columns(None)
    };
    let Some(mut found) = in_part(value_prefix(is_upsert, options), options)? else {
        return Ok(None);
    };
    // A format with no schema can only repeat columns of the value, and `raw` refuses to have none.
    let has_schema =
        options.peek("key.format").is_some_and(|name| !name.eq_ignore_ascii_case("raw"));
    let key = if has_schema { in_part("key.", options)? } else { None };
    let Some(key) = key else { return Ok(Some((found, Pairs::new()))) };

    let prefix = options.text("key.fields-prefix").unwrap_or_default();
    let renamed = |column: Column| Column { name: format!("{prefix}{}", column.name), ..column };
    let mut in_key = Vec::from_iter(key.columns.into_iter().map(renamed));
    let names = Vec::from_iter(in_key.iter().map(|column| column.name.clone()));
    in_key.retain(|column| found.columns.iter().all(|other| other.name != column.name));
    let mut layout = Pairs::new();
    if is_upsert {
        found.key = names;
    } else {
        layout.push(("key.fields".into(), names.join(";")));
    }
    if !in_key.is_empty() {
        layout.push(("value.fields-include".into(), "EXCEPT_KEY".into()));
    }
    layout.retain(|(key, _)| !options.has(key));
    found.columns.splice(..0, in_key);
    found.options.extend(key.options);
    Ok(Some((found, layout)))
}
