//! Making a table of its definition.

use super::bind::{self, explain};
use super::node::Node;
use super::relation::{Relation, Role, Slot, slot_of};
use crate::connectors::{self, Connector, Schema};
use crate::data::arrays;
use crate::data::types::{self, Type};
use crate::functions::kernel::Kernel;
use crate::functions::own::OwnFunctions;
use crate::functions::{Typed, logic};
use crate::mistake::{At, Mistake, Result, refuse};
use crate::syntax::statements::{ColumnDefinition, TableDefinition};
use arrow::datatypes::Field;
use datafusion_common::DFSchema;
use jiff::tz::TimeZone;
use sqlparser::ast::{Expr, Ident, Spanned};
use std::rc::Rc;
use std::time::Duration;

/// Its node makes the schema's columns and then, if it updates, the change, or else, if it has a
/// watermark, the event time.
pub(crate) struct Table {
    pub schema: Schema,
    pub connector: Connector,
    /// The event time as a relation over the schema's columns, and the watermark's delay.
    pub watermark: Option<(Relation, Duration)>,
}

fn described(relation: &Relation) -> Result<DFSchema> {
    let field =
        |(name, &slot): (&String, &usize)| Field::new(name, relation.slots[slot].ty.clone(), true);
    DFSchema::try_from(arrow::datatypes::Schema::new(Vec::from_iter(
        relation.names.iter().zip(&relation.output).map(field),
    )))
    .map_err(explain)
}

pub(super) fn find<'a>(
    name: &Ident,
    names: impl Iterator<Item = &'a String> + Clone,
) -> Result<usize> {
    let unknown =
        || Mistake::unknown("column", &name.value, names.clone().map(String::as_str)).at(name.span);
    names.clone().position(|it| *it == name.value).ok_or_else(unknown)
}

impl Table {
    /// Whether its node makes the event time.
    pub fn is_stamped(&self) -> bool {
        self.watermark.is_some() && !self.connector.updates()
    }

    /// The table, and the relation of all its columns.
    pub(super) fn new(
        definition: TableDefinition,
        functions: &OwnFunctions,
        zone: &TimeZone,
    ) -> Result<(Rc<Self>, Relation)> {
        let TableDefinition { name, columns, key, watermark, options } = definition;
        let mut schema = Schema { name: name.value.clone(), columns: Vec::new(), key: Vec::new() };
        for (at, (name, column)) in columns.iter().enumerate() {
            if columns[..at].iter().any(|(earlier, _)| earlier.value == name.value) {
                return Err(
                    Mistake::new(format!("there are two columns named {name}")).at(name.span)
                );
            }
            let (ty, not_null, metadata) = match column {
                ColumnDefinition::Physical { ty, not_null } => (ty.clone(), *not_null, None),
                ColumnDefinition::Metadata { ty, key } => (ty.clone(), false, Some(key.clone())),
                ColumnDefinition::Computed(_) => continue,
            };
            schema.columns.push(connectors::Column {
                name: name.value.clone(),
                ty,
                not_null,
                metadata,
                place: name.span,
            });
        }
        for name in &key {
            let at = find(name, schema.physical().map(|it| &it.name))?;
            schema.key.push(at);
            schema
                .columns
                .iter_mut()
                .filter(|it| it.name == name.value)
                .for_each(|it| it.not_null = true);
        }
        let connector = Connector::new(&schema, options, zone)?;
        let slot = |it: &connectors::Column| Slot {
            ty: it.ty.clone(),
            text: format!("{}.{}", name.value, it.name),
            role: Role::Plain,
        };
        let mut stored =
            Relation::new(Node::Single(String::new()), schema.columns.iter().map(slot).collect());
        stored.names = schema.columns.iter().map(|it| it.name.clone()).collect();

        let stored_schema = described(&stored)?;
        let values = columns.iter().map(|(name, column)| match column {
            ColumnDefinition::Computed(expr) => stored.translate(
                &bind::expression(*expr.clone(), &stored_schema, functions, zone)?.expr,
                &stored_schema,
            ),
            _ => find(name, stored.names.iter()).map(|slot| stored.typed(slot)),
        });
        let mut values = values.collect::<Result<Vec<_>>>()?;
        let mut slots = stored.slots.clone();
        let names = Vec::from_iter(columns.into_iter().map(|(name, _)| name.value));
        let watermark = watermark.map(|(column, expr)| {
            let (at, mut time) = (find(&column, names.iter())?, stored.clone());
            let delay = delay(&column.value, &values[at], expr, zone).at(column.span)?;
            let missing = format!("column {:?}: the event time is NULL", column.value);
            if connector.updates() {
                // Only a temporal join reads this time, which a deletion may lack.
                time.output = vec![time.compute(values[at].clone())];
                return Ok((time, delay));
            }
            time.output = vec![time.compute(logic::not_null(values[at].clone(), missing, zone)?)];
            values[at].expr = super::relation::column(slots.len());
            slots.push(Slot { role: Role::EventTime, ..time.slots[time.output[0]].clone() });
            Ok((time, delay))
        });
        let watermark = watermark.transpose().at(name.span)?;
        let change = connector.updates().then_some(slots.len());
        slots.extend(change.map(|_| Slot::change()));
        let unique = change.map(|_| schema.key_places()).filter(|key| !key.is_empty());
        let table = Rc::new(Self { schema, connector, watermark });
        let mut relation =
            Relation { names, change, unique, ..Relation::new(Node::Table(table.clone()), slots) };
        relation.output = values.into_iter().map(|value| relation.compute(value)).collect();
        Ok((table, relation))
    }
}

fn delay(name: &str, time: &Typed, expr: Expr, zone: &TimeZone) -> Result<Duration> {
    match &time.ty {
        Type::Timestamp(unit, _) if types::digits(*unit) <= 3 => {}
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
    let mut alone = Relation::new(
        Node::Single(String::new()),
        vec![Slot { ty: time.ty.clone(), text: name.into(), role: Role::Plain }],
    );
    alone.names = vec![name.into()];
    let (schema, place) = (described(&alone)?, expr.span());
    let expr = alone
        .translate(&bind::expression(expr, &schema, &OwnFunctions::new(), zone)?.expr, &schema)?
        .expr;
    let delay_ms = match Kernel::of(&expr) {
        Some((kernel, [time, delay])) if kernel.name == "-" && slot_of(time).is_some() => delay
            .as_literal()
            .filter(|it| it.data_type() == types::MILLISECONDS)
            .and_then(|it| arrays::of_scalar(it).as_int()),
        _ => slot_of(&expr).map(|_| 0),
    };
    let delay = delay_ms.and_then(|ms| ms.try_into().ok()).map(Duration::from_millis);
    delay.ok_or_else(|| {
        Mistake::new(format!(
            "a watermark is its column less a delay: {name} - INTERVAL '5' SECOND"
        ))
        .at(place)
    })
}
