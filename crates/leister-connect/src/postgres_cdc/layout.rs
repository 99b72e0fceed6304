//! Checking a table against the job's definition of it, and against what it was like before.

use super::pgoutput::Relation;
use super::position::{KnownColumn, KnownTable};
use super::table::CdcTable;
use crate::postgres::Postgres;
use crate::postgres::catalog::{ColumnInfo, TableInfo, UniqueKey, column_list};
use crate::postgres::rows::Lsn;
use leister::Result;
use std::collections::BTreeSet;

/// Where a table has what the job reads of it.
pub(super) struct Layout {
    pub oid: u32,
    /// The table's name with its schema, as SQL spells it.
    pub name: String,
    pub is_partitioned: bool,
    /// The job's columns, and then any others that order the snapshot.
    pub columns: Vec<ColumnInfo>,
    /// The indexes of the columns that order the snapshot. A table with no unique key has none.
    pub order: Vec<usize>,
}

impl Layout {
    /// Looks the table up, and refuses it unless the log will tell all that the job needs. `known` is
    /// what the job has known of it so far.
    pub fn read(server: &Postgres, table: &CdcTable, known: Option<&KnownTable>) -> Result<Self> {
        let info = match (server.describe(&table.quoted_name())?, known) {
            (None, None) => {
                return Err(table.refusal("does not exist; give its name exactly, with no pattern"));
            }
            (None, Some(_)) => return Err(table.lost("has been dropped or renamed")),
            (Some(info), Some(known)) if info.oid != known.oid => {
                return Err(table.lost("has been replaced by another table of its name"));
            }
            (Some(info), _) => info,
        };
        let is_partitioned = expect_kind(table, &info)?;
        let mut columns = Vec::new();
        for name in &table.shape.columns {
            let is_it = |own: &KnownColumn| own.name == *name || own.name == name.to_lowercase();
            let column = match info.column(name) {
                Err(_) if known.is_some_and(|known| known.columns.iter().any(is_it)) => {
                    return Err(missing_column(table, name));
                }
                column => column?,
            };
            if column.is_generated {
                return Err(table.refusal(format_args!(
                    "generates its column {name}, which the log leaves out; compute it in the job"
                )));
            }
            columns.push(column.clone());
        }
        let mut order = Vec::new();
        for column in ordering_key(table, &info, &columns)?.iter().flat_map(|key| &key.columns) {
            let at = columns.iter().position(|own| own.number == column.number);
            order.push(at.unwrap_or(columns.len()));
            columns.extend(at.is_none().then(|| column.clone()));
        }
        Ok(Self { oid: info.oid, name: info.name, is_partitioned, columns, order })
    }

    /// The table as a query names it. The tables that inherit from it are not published with it.
    pub fn only_name(&self) -> String {
        format!("{}{}", if self.is_partitioned { "" } else { "ONLY " }, self.name)
    }

    /// The columns at these indexes.
    pub fn columns_at<'a>(&'a self, indexes: &'a [usize]) -> impl Iterator<Item = &'a ColumnInfo> {
        indexes.iter().map(|&at| &self.columns[at])
    }

    /// What the job knows of the columns from now on, in their order here. It fails if one that was
    /// `known` has changed its values. The log is at `now`.
    pub fn known_columns(
        &self,
        table: &CdcTable,
        known: &[KnownColumn],
        now: Lsn,
    ) -> Result<Vec<KnownColumn>> {
        let column = |column: &ColumnInfo| {
            let &ColumnInfo { number, type_oid, type_modifier, ref name, ref labels, .. } = column;
            match known.iter().find(|known| known.name == *name) {
                None => Ok(KnownColumn {
                    name: name.clone(),
                    number,
                    type_oid,
                    type_modifier,
                    since: now,
                    labels: labels.clone(),
                }),
                Some(known) if known.number != number => {
                    Err(table.lost(format_args!("has another column in the place of {name}")))
                }
                Some(known) if known.widens_to(type_oid, type_modifier) => {
                    let is_renamed = |(oid, old): &(&String, &String)| {
                        labels.get(*oid).is_some_and(|new| new != *old)
                    };
                    match known.labels.iter().find(is_renamed) {
                        None => Ok(KnownColumn { labels: labels.clone(), ..known.clone() }),
                        Some((_, old)) => Err(table.lost(format_args!(
                            "has had the value {old:?} of its column {name} renamed"
                        ))),
                    }
                }
                Some(_) => Err(changed_type(table, name)),
            }
        };
        self.columns.iter().map(column).collect()
    }
}

/// Refuses what is no table. Says whether the table is partitioned.
fn expect_kind(table: &CdcTable, info: &TableInfo) -> Result<bool> {
    match info.kind.as_str() {
        "r" if info.has_children && !table.may_be_partitioned => Err(table.refusal(
            "has tables that inherit from it, whose rows the job would miss; to read only its own \
             rows, give it 'scan.include-partitioned-tables.enabled' = 'true', and follow each of \
             the others as a table of its own",
        )),
        "r" => Ok(false),
        "p" if table.may_be_partitioned => Ok(true),
        "p" => Err(table.refusal(
            "is partitioned, and the log does not tell of the rows that come or go when one \
             partition is attached, detached, dropped or truncated; to accept that, give it \
             'scan.include-partitioned-tables.enabled' = 'true'",
        )),
        _ => Err(table.refusal("is not a table, so it has no log; read it once with jdbc")),
    }
}

/// The key that orders the snapshot. It fails unless the table's old rows say which of the job's
/// rows they are. Publishing a table with no replica identity would also make its updates fail.
fn ordering_key<'a>(
    table: &CdcTable,
    info: &'a TableInfo,
    columns: &[ColumnInfo],
) -> Result<Option<&'a UniqueKey>> {
    let declared = BTreeSet::from_iter(table.shape.key.iter().map(|&at| columns[at].number));
    let is_declared = |key: &&UniqueKey| {
        BTreeSet::from_iter(key.columns.iter().map(|column| column.number)) == declared
    };
    // A partition does not have its table's replica identity, but it has its primary key.
    let mode = if info.kind == "p" { "d" } else { info.replica_identity.as_str() };
    let identity = info.keys.iter().find(|key| match mode {
        "d" => key.is_primary,
        _ => mode == "i" && key.is_replica_identity,
    });
    let full = format!("run ALTER TABLE {} REPLICA IDENTITY FULL", info.name);
    match identity {
        Some(key) if is_declared(&key) => Ok(Some(key)),
        Some(key) => Err(table.refusal(format_args!(
            "logs only the key of an old row; give it PRIMARY KEY ({}) NOT ENFORCED in the job",
            column_list(&key.columns).replace('"', "`")
        ))),
        None if info.kind == "p" => Err(table.refusal("is partitioned, so it needs a primary key")),
        None if mode != "f" => Err(table.refusal(format_args!(
            "does not log which row an update changes; give it a primary key that is not \
             DEFERRABLE, or {full}"
        ))),
        None if declared.is_empty() => Ok(info.keys.first()),
        None => info.keys.iter().find(is_declared).map(Some).ok_or_else(|| {
            table.refusal(
                "has no unique index on NOT NULL columns that matches the job's PRIMARY KEY; add \
                 one, or change that key",
            )
        }),
    }
}

fn missing_column(table: &CdcTable, name: &str) -> leister::Error {
    table.lost(format_args!("has lost its column {name}"))
}

fn changed_type(table: &CdcTable, name: &str) -> leister::Error {
    table.lost(format_args!("has changed the type of its column {name}"))
}

/// For each of the `known` columns, its index in the rows of `relation`, in a change that commits at
/// `lsn`. A column that was added later has none.
pub(super) fn places_in(
    relation: &Relation,
    table: &CdcTable,
    known: &[KnownColumn],
    lsn: Lsn,
) -> Result<Vec<Option<usize>>> {
    let place = |known: &KnownColumn| {
        let found = relation.columns.iter().enumerate().find(|(_, own)| own.name == known.name);
        match found {
            _ if lsn < known.since => Ok(found.map(|(at, _)| at)),
            None => Err(missing_column(table, &known.name)),
            Some((at, own)) if known.widens_to(own.type_oid, own.type_modifier) => Ok(Some(at)),
            Some(_) => Err(changed_type(table, &known.name)),
        }
    };
    let places: Vec<_> = known.iter().map(place).collect::<Result<_>>()?;
    let key = BTreeSet::from_iter(table.shape.key.iter().map(|&at| places[at]));
    let identity = relation.columns.iter().enumerate().filter(|(_, own)| own.is_identity);
    let is_found = !key.is_empty() && identity.map(|(at, _)| Some(at)).eq(key);
    if !relation.has_full_identity && !is_found {
        return Err(table.lost("has changed its key or its replica identity"));
    }
    Ok(places)
}
