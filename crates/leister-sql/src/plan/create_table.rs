//! Planning `CREATE TABLE`: its schema, connector, computed columns and watermark.

use super::bind::{self, explain};
use super::catalog::{Catalog, find_column};
use super::open_connector::{self, Opened};
use super::relation::{Node, Relation, Table, Watermark};
use super::slots::{Role, Slot, add_change_slot, call_of, column, slot_of};
use super::{derived_tables, meaning};
use crate::data::types::{self, Type};
use crate::error::{At, Result, SqlError, refuse};
use crate::extensions::Extensions;
use crate::functions::own::OwnFunctions;
use crate::functions::{self, Typed, logic};
use crate::identity::{Term, TermKind};
use crate::syntax::table_definition::{ColumnDefinition, TableDefinition};
use datafusion_common::DFSchema;
use datafusion_expr::Expr;
use jiff::tz::TimeZone;
use leister_formats::{Column, TableSchema};
use sqlparser::ast::{self, Ident, Spanned};
use std::rc::Rc;
use std::time::Duration;

/// Adds the table `name` to the catalog, under `label`. Returns the keys of its options that only tune
/// Flink.
pub(super) fn plan(
    name: &Ident,
    label: &str,
    definition: TableDefinition,
    catalog: &mut Catalog,
    extensions: &Extensions,
    zone: &TimeZone,
) -> Result<Vec<String>> {
    let TableDefinition { columns, key, watermark, partition, options, schema_options, .. } =
        definition;
    if let Some((column, formula)) = &watermark
        && formula.text.to_uppercase().starts_with("SOURCE_WATERMARK(")
    {
        let message =
            format!("SOURCE_WATERMARK is not supported; write {column} - INTERVAL '5' SECOND");
        return Err(SqlError::new(message).at(formula.expr.span()));
    }
    let mut schema = schema(name, &columns, &key).at(name.span)?;
    schema.partitioned_by = partition_columns(&partition, &schema)?;
    let names = columns.iter().map(|(name, _)| name);
    let all_options = derived_tables::overwritten(&schema_options, &options);
    let Opened { connector, caching, has_whole_old_rows, ignored } =
        open_connector::open(&schema, label, &all_options, names, extensions, zone).at(name.span)?;
    // The connector has the name that was written, since its options may default to that.
    let schema = TableSchema { name: label.to_owned(), ..schema };
    let updates = connector.source().is_some_and(|source| source.has_changes());
    let mut decoding = meaning::decoding_options(&options);
    if connector.source().is_some() && !partition.is_empty() {
        let names = Vec::from_iter(partition.iter().map(|name| name.value.as_str()));
        decoding.insert("PARTITIONED BY".into(), names.join(", "));
    }
    let stored = relation_of(&schema.name, &schema.columns, meaning::goes_by_place(&decoding));
    let mut columns = Columns::new(stored, columns, &extensions.functions, zone).at(name.span)?;
    let watermark = watermark
        .map(|(column, formula)| columns.add_watermark(&column, *formula.expr, updates, zone));
    let watermark = watermark.transpose().at(name.span)?;
    let table =
        Rc::new(Table { schema, connector, caching, has_whole_old_rows, watermark, decoding });
    let relation = columns.into_relation(&table);
    catalog.relations.insert(label.to_owned(), relation);
    catalog.tables.insert(label.to_owned(), table);
    Ok(ignored)
}

/// The indexes of the columns of `PARTITIONED BY` among the physical ones.
fn partition_columns(names: &[Ident], schema: &TableSchema) -> Result<Vec<usize>> {
    let mut indexes = Vec::new();
    for name in names {
        let index = find_column(name, schema.physical().map(|column| &column.name))?;
        if indexes.contains(&index) {
            return Err(SqlError::new(format!("PARTITIONED BY names {name} twice")).at(name.span));
        }
        indexes.push(index);
    }
    Ok(indexes)
}

/// The physical and metadata columns, and the primary key.
fn schema(
    table: &Ident,
    columns: &[(Ident, ColumnDefinition)],
    key: &[Ident],
) -> Result<TableSchema> {
    let mut schema = TableSchema {
        name: table.value.clone(),
        columns: Vec::new(),
        key: Vec::new(),
        partitioned_by: Vec::new(),
    };
    for (index, (name, definition)) in columns.iter().enumerate() {
        if columns[..index].iter().any(|(earlier, _)| earlier.value == name.value) {
            return Err(SqlError::new(format!("there are two columns named {name}")).at(name.span));
        }
        let plain = |ty: &Type| Column::plain(&name.value, ty.clone());
        schema.columns.push(match definition {
            ColumnDefinition::Physical { ty, not_null } => {
                Column { not_null: *not_null, ..plain(ty) }
            }
            ColumnDefinition::Metadata { ty, key } => {
                Column { metadata: Some(key.clone()), ..plain(ty) }
            }
            ColumnDefinition::Computed(_) => continue,
        });
    }
    for name in key {
        let index = find_column(name, schema.physical().map(|column| &column.name))?;
        schema.key.push(index);
        for column in &mut schema.columns {
            column.not_null |= column.name == name.value;
        }
    }
    Ok(schema)
}

/// All the columns that a table declares, the computed ones too.
struct Columns {
    /// A relation with just the schema's columns.
    stored: Relation,
    /// The slots of the table's node.
    slots: Vec<Slot>,
    names: Vec<String>,
    /// The value of each declared column, over `slots`.
    values: Vec<Typed>,
}

impl Columns {
    fn new(
        stored: Relation,
        definitions: Vec<(Ident, ColumnDefinition)>,
        functions: &OwnFunctions,
        zone: &TimeZone,
    ) -> Result<Self> {
        let mut names = Vec::new();
        let mut values = Vec::new();
        for (name, definition) in definitions {
            values.push(match definition {
                ColumnDefinition::Computed(formula) => {
                    translate(&stored, *formula.expr, functions, zone)?
                }
                _ => stored.typed(find_column(&name, stored.names.iter())?),
            });
            names.push(name.value);
        }
        Ok(Self { slots: stored.slots.clone(), stored, names, values })
    }

    /// Plans `WATERMARK FOR name AS expr`. Unless the table `updates`, its node gets a slot for the
    /// event time, and the column reads that.
    fn add_watermark(
        &mut self,
        name: &Ident,
        expr: ast::Expr,
        updates: bool,
        zone: &TimeZone,
    ) -> Result<Watermark> {
        let value = &mut self.values[find_column(name, self.names.iter())?];
        expect_event_time_type(&name.value, &value.ty).at(name.span)?;
        let delay = watermark_delay(&name.value, &value.ty, expr, zone).at(name.span)?;
        let mut time = self.stored.clone();
        if updates {
            // Only a temporal join reads this time, which a deletion may lack.
            time.output = vec![time.compute(value.clone())];
        } else {
            let if_null = format!("column {:?}: the event time is NULL", name.value);
            let slot = time.compute(logic::not_null(value.clone(), if_null, zone)?);
            time.output = vec![slot];
            value.expr = column(self.slots.len());
            self.slots.push(Slot { role: Role::EventTime, ..time.slots[slot].clone() });
            let delay_ms = delay.as_millis() as u64;
            self.slots.push(Slot {
                ty: functions::windows::time_type("CURRENT_WATERMARK", value)?,
                term: Term::new(TermKind::Watermark {
                    time: time.slots[slot].term.clone(),
                    delay_ms,
                }),
                role: Role::Plain,
            });
        }
        Ok(Watermark { time, delay })
    }

    /// The relation that a query reads when it names `table`.
    fn into_relation(self, table: &Rc<Table>) -> Relation {
        let Self { mut slots, names, values, .. } = self;
        let updates = table.updates();
        let change = add_change_slot(&mut slots, updates);
        let unique = (updates && !table.schema.key.is_empty()).then(|| table.schema.key_columns());
        let mut relation =
            Relation { change, unique, ..Relation::new(Node::Table(table.clone()), slots) };
        relation.output = values.into_iter().map(|value| relation.compute(value)).collect();
        for (slot, name) in relation.output.clone().into_iter().zip(&names) {
            relation.offer_name(slot, &format!("{}.{name}", table.schema.name));
        }
        relation.names = names;
        relation
    }
}

/// A relation with some columns of `table`, for expressions to read. `by_place` says that a record's
/// values may be matched to the columns by their order.
fn relation_of(table: &str, columns: &[Column], by_place: bool) -> Relation {
    let slot = |(place, column): (usize, &Column)| {
        let mut form = types::name(&column.ty);
        form.extend(column.metadata.iter().map(|key| format!(" from {key}")));
        form.extend(by_place.then(|| format!(" at {place}")));
        let name = column.name.clone();
        let term = Term::new(TermKind::Column { table: table.to_owned(), name, form });
        Slot { ty: column.ty.clone(), term, role: Role::Plain }
    };
    let mut relation = Relation::of_slots(columns.iter().enumerate().map(slot).collect());
    relation.names = columns.iter().map(|column| column.name.clone()).collect();
    relation
}

/// Binds an expression to the columns of `relation`, and translates it into its slots.
fn translate(
    relation: &Relation,
    expr: ast::Expr,
    functions: &OwnFunctions,
    zone: &TimeZone,
) -> Result<Typed> {
    let schema = DFSchema::try_from(relation.schema()).map_err(explain)?;
    relation.translate(&bind::expression(expr, &schema, functions, zone)?.expr, &schema)
}

fn expect_event_time_type(name: &str, ty: &Type) -> Result<()> {
    match ty {
        Type::Timestamp(unit, _) if types::digits(*unit) <= 3 => Ok(()),
        Type::Timestamp(..) => refuse!(
            "event time has milliseconds at most; declare {name} as TIMESTAMP(3) or \
             TIMESTAMP_LTZ(3)"
        ),
        other => refuse!(
            "event time is a timestamp, and {name} is {}; add a column such as seen AS \
             TO_TIMESTAMP_LTZ({name}, 3)",
            types::name(other)
        ),
    }
}

/// The delay in the watermark's expression, which may read only the column `name`, of type `ty`.
fn watermark_delay(name: &str, ty: &Type, expr: ast::Expr, zone: &TimeZone) -> Result<Duration> {
    let place = expr.span();
    let only_time = relation_of("", &[Column::plain(name, ty.clone())], false);
    let expr = translate(&only_time, expr, &OwnFunctions::new(), zone)?.expr;
    subtracted_delay(&expr).ok_or_else(|| {
        let message =
            format!("a watermark is its column less a delay: {name} - INTERVAL '5' SECOND");
        SqlError::new(message).at(place)
    })
}

/// The interval of `column - interval`, or zero for a column alone.
fn subtracted_delay(expr: &Expr) -> Option<Duration> {
    if slot_of(expr).is_some() {
        return Some(Duration::ZERO);
    }
    let [time, delay] = call_of("-", expr)? else { return None };
    let delay = delay.as_literal()?;
    if slot_of(time).is_none() || delay.data_type() != types::MILLISECONDS {
        return None;
    }
    Some(Duration::from_millis(crate::data::scalars::of_scalar(delay).as_int()?.try_into().ok()?))
}
