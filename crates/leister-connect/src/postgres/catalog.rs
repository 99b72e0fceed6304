//! What PostgreSQL's catalog says about a table that is read: its columns and its keys.

use super::connection::{Postgres, literal, quoted};
use leister::{Error, Result};
use std::collections::BTreeMap;

/// A table or a view.
#[cfg_attr(not(feature = "postgres-cdc"), allow(dead_code))]
pub(crate) struct TableInfo {
    pub oid: u32,
    /// Its name with its schema, as SQL spells it.
    pub name: String,
    /// `relkind`: `r` for a table, and `p` for a partitioned one.
    pub kind: String,
    /// `relreplident`: `d` for the primary key, `i` for an index, `f` for the full row, or `n`.
    pub replica_identity: String,
    /// Whether other tables inherit from it, or are its partitions.
    pub has_children: bool,
    pub columns: Vec<ColumnInfo>,
    /// The primary key is the first, if there is one.
    pub keys: Vec<UniqueKey>,
}

#[derive(Clone)]
#[cfg_attr(not(feature = "postgres-cdc"), allow(dead_code))]
pub(crate) struct ColumnInfo {
    pub name: String,
    pub number: i16,
    pub type_oid: u32,
    pub type_modifier: i32,
    /// The type as SQL spells it, with any `COLLATE` clause after it.
    pub type_clause: String,
    pub is_generated: bool,
    pub not_null: bool,
    /// For an enum, or an array or a domain of one: its labels, by their OIDs.
    pub labels: BTreeMap<String, String>,
}

/// Columns that are never null, and that no two rows have alike at any moment.
#[cfg_attr(not(feature = "postgres-cdc"), allow(dead_code))]
pub(crate) struct UniqueKey {
    /// In the order of their index.
    pub columns: Vec<ColumnInfo>,
    pub is_primary: bool,
    pub is_replica_identity: bool,
}

/// The names of `columns`, as a list in SQL.
pub(crate) fn column_list<'a>(columns: impl IntoIterator<Item = &'a ColumnInfo>) -> String {
    Vec::from_iter(columns.into_iter().map(|column| quoted(&column.name))).join(", ")
}

/// `values` as a list of constants in SQL.
pub(crate) fn literal_list(values: &[String]) -> String {
    Vec::from_iter(values.iter().map(|value| literal(value))).join(", ")
}

impl TableInfo {
    /// The column that the job calls `name`. PostgreSQL may have it in lower case.
    pub fn column(&self, name: &str) -> Result<&ColumnInfo> {
        let named = |name: &str| self.columns.iter().find(|column| column.name == name);
        named(name).or_else(|| named(&name.to_lowercase())).ok_or_else(|| {
            let existing = Vec::from_iter(self.columns.iter().map(|column| &column.name));
            Error::usage(format!("{} has no column {name}, but has {existing:?}", self.name))
        })
    }
}

impl Postgres {
    /// Describes the table that SQL calls `name`, if there is one.
    pub(crate) fn describe(&self, name: &str) -> Result<Option<TableInfo>> {
        let select = format!(
            "SELECT c.oid, format('%I.%I', nspname, relname), relkind, relreplident,
                 EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             WHERE c.oid = to_regclass({})",
            literal(name)
        );
        let Some([oid, name, kind, replica_identity, children]) = self.texts(&select)?.pop() else {
            return Ok(None);
        };
        let oid = self.parsed(&oid)?;
        let columns = self.columns(oid)?;
        let keys = self.unique_keys(oid, &columns)?;
        let has_children = children == "t";
        Ok(Some(TableInfo { oid, name, kind, replica_identity, has_children, columns, keys }))
    }

    fn columns(&self, table: u32) -> Result<Vec<ColumnInfo>> {
        let select = format!(
            "SELECT attname, attnum, atttypid, atttypmod, format_type(atttypid, atttypmod) ||
                 coalesce((SELECT format(' COLLATE %I.%I', nspname, collname)
                           FROM pg_collation c JOIN pg_namespace n ON n.oid = collnamespace
                           WHERE c.oid = attcollation), ''),
                 attgenerated <> '', attnotnull,
                 (SELECT coalesce(json_object_agg(e.oid, enumlabel), '{{}}') FROM pg_enum e, pg_type t
                  WHERE t.oid = atttypid AND enumtypid IN (t.oid, typelem, typbasetype))
             FROM pg_attribute WHERE attrelid = {table} AND attnum > 0 AND NOT attisdropped
             ORDER BY attnum"
        );
        let column = |row: [String; 8]| {
            let [name, number, ty, modifier, type_clause, generated, not_null, labels] = row;
            Ok(ColumnInfo {
                name,
                number: self.parsed(&number)?,
                type_oid: self.parsed(&ty)?,
                type_modifier: self.parsed(&modifier)?,
                type_clause,
                is_generated: generated == "t",
                not_null: not_null == "t",
                labels: serde_json::from_str(&labels).map_err(Error::failed)?,
            })
        };
        self.texts(&select)?.into_iter().map(column).collect()
    }

    fn unique_keys(&self, table: u32, columns: &[ColumnInfo]) -> Result<Vec<UniqueKey>> {
        let select = format!(
            "SELECT indkey, indnkeyatts, indisprimary, indisreplident FROM pg_index
             WHERE indrelid = {table} AND indisunique AND indimmediate AND indisvalid
                 AND indpred IS NULL AND indexprs IS NULL
             ORDER BY indisprimary DESC, indexrelid"
        );
        let column = |number: &str| {
            let found = columns.iter().find(|column| number.parse() == Ok(column.number));
            found.filter(|column| column.not_null).cloned()
        };
        let key = |[numbers, count, primary, identity]: [String; 4]| {
            let columns = numbers.split(' ').take(count.parse().ok()?).map(column);
            Some(UniqueKey {
                columns: columns.collect::<Option<_>>()?,
                is_primary: primary == "t",
                is_replica_identity: identity == "t",
            })
        };
        Ok(self.texts(&select)?.into_iter().filter_map(key).collect())
    }
}
