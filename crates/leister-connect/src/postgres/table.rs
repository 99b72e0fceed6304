//! Rows in a table that the user has made. Its stamp is a row of `leister_sinks`.

use super::Postgres;
use crate::lookup::TableReader;
use crate::table::{Cells, Change, Stamp, TableShape, TableWriter};
use leister::{Error, Result};
use serde_json::{Map, Value};
use tokio_postgres::types::Type;

const STATEMENT_ROWS: usize = 10_000;

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Postgres {
    /// The table as SQL spells it, and its own names for the job's columns.
    fn find(&self, shape: &TableShape) -> Result<(String, Vec<String>)> {
        let select = "SELECT attrelid::regclass::text, attname::text FROM pg_attribute
                      WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
        let rows = self.query(select, &[(&shape.name, Type::TEXT)])?.unwrap_or_default();
        let refuse = |why: String| Error::usage(format!("{}: {why}", self.address));
        let first = rows
            .first()
            .ok_or_else(|| refuse(format!("there is no table {}; create it", shape.name)))?;
        let own = rows.iter().map(|row| self.column(row, 1)).collect::<Result<Vec<String>>>()?;
        let column = |name: &String| {
            let found =
                [name.clone(), name.to_lowercase()].into_iter().find(|name| own.contains(name));
            found.ok_or_else(|| {
                refuse(format!("{} has no column {name}, but has {own:?}", shape.name))
            })
        };
        Ok((self.column(first, 0)?, shape.columns.iter().map(column).collect::<Result<_>>()?))
    }

    /// The server converts each value as it would one that was typed into that column.
    fn write(&self, shape: &TableShape, changes: &[Change], even_if_none: bool) -> Result<()> {
        let (table, columns) = self.find(shape)?;
        let key = Vec::from_iter(shape.key.iter().map(|&at| columns[at].clone()));
        let list = |names: &[String], prefix: &str| {
            Vec::from_iter(names.iter().map(|it| format!("{prefix}{}", quoted(it)))).join(", ")
        };
        let (all, rows) =
            (list(&columns, ""), format!("json_populate_recordset(NULL::{table}, $1::json)"));
        // A column of JSON would take the text for one string.
        let select = "SELECT attname::text, atttypid::regtype::text FROM pg_attribute
                      WHERE attrelid = to_regclass($1) AND atttypid IN ('json'::regtype, \
                      'jsonb'::regtype)";
        let mut values = Vec::from_iter(columns.iter().map(|name| quoted(name)));
        for row in self.query(select, &[(&shape.name, Type::TEXT)])?.unwrap_or_default() {
            let (name, ty) = (quoted(self.column(&row, 0)?), self.column::<&str>(&row, 1)?);
            values
                .iter_mut()
                .filter(|it| **it == name)
                .for_each(|it| *it = format!("({name} #>> '{{}}')::{ty}"));
        }
        let mut insert =
            format!("INSERT INTO {table} ({all}) SELECT {} FROM {rows}", values.join(", "));
        if !key.is_empty() {
            insert += &format!(
                " ON CONFLICT ({}) DO UPDATE SET ({all}) = ROW({})",
                list(&key, ""),
                list(&columns, "excluded.")
            );
        }
        let delete = format!(
            "DELETE FROM {table} own USING {rows} gone WHERE ({}) = ({})",
            list(&key, "own."),
            list(&key, "gone.")
        );
        for (statement, names, deletes) in [(delete, &key, true), (insert, &columns, false)] {
            let objects =
                Vec::from_iter(changes.iter().filter_map(|change| match (change, deletes) {
                    (Change::Delete(cells), true) | (Change::Put(cells), false) => Some(cells),
                    _ => None,
                }));
            for cells in
                objects.chunks(STATEMENT_ROWS).chain((even_if_none && !deletes).then_some(&[][..]))
            {
                let object = |cells: &&Vec<_>| {
                    Map::from_iter(
                        names.iter().cloned().zip(cells.iter().cloned().map(Value::from)),
                    )
                };
                let json = Value::from_iter(cells.iter().map(object)).to_string();
                self.query(&statement, &[(&json, Type::TEXT)])?
                    .ok_or_else(|| Error::retry(format!("{table} has gone")))?;
            }
        }
        Ok(())
    }
}

impl TableReader for Postgres {
    /// Values come as JSON spells them, which no setting of the server changes.
    fn look_up(&mut self, shape: &TableShape, keys: &[Vec<String>]) -> Result<Vec<(usize, Cells)>> {
        let (table, columns) = self.find(shape)?;
        let key = Vec::from_iter(shape.key.iter().map(|&at| &columns[at]));
        let values = columns.iter().map(|name| format!("to_json(own.{}) #>> '{{}}'", quoted(name)));
        let equal = key.iter().map(|name| format!("own.{0} = (wanted.key).{0}", quoted(name)));
        let select = format!(
            "SELECT wanted.number, {} FROM (SELECT json_populate_record(NULL::{table}, value) AS \
             key, ordinality AS number FROM json_array_elements($1::json) WITH ORDINALITY OFFSET 0) \
             wanted JOIN {table} own ON {}",
            Vec::from_iter(values).join(", "),
            Vec::from_iter(equal).join(" AND ")
        );
        let object = |parts: &Vec<String>| {
            Map::from_iter(
                key.iter().zip(parts).map(|(name, it)| (name.to_string(), (&**it).into())),
            )
        };
        let json = Value::from_iter(keys.iter().map(object)).to_string();
        let rows = self.query(&select, &[(&json, Type::TEXT)])?;
        let row = |row: &_| {
            let cells =
                (1..=columns.len()).map(|at| self.column(row, at)).collect::<Result<_>>()?;
            Ok((self.column::<i64>(row, 0)? as usize - 1, cells))
        };
        rows.ok_or_else(|| Error::retry(format!("{table} has gone")))?.iter().map(row).collect()
    }
}

impl TableWriter for Postgres {
    fn claim_table(&mut self, shape: &TableShape) -> Result<()> {
        let (table, _) = self.find(shape)?;
        self.write(shape, &[], true).map_err(|error| {
            match error.to_string().contains("ON CONFLICT") {
                true => Error::usage(format!(
                    "{}: {table} needs the same PRIMARY KEY as the job gives it",
                    self.address
                )),
                false => error,
            }
        })?;
        self.query("BEGIN", &[])?;
        self.query("SELECT pg_advisory_xact_lock(hashtext('leister_sinks'))", &[])?;
        self.query(
            "CREATE TABLE IF NOT EXISTS leister_sinks (name text PRIMARY KEY, owner bigint NOT \
             NULL, number bigint NOT NULL)",
            &[],
        )?;
        let name = [(&table as _, Type::TEXT)];
        let take = format!(
            "INSERT INTO leister_sinks VALUES ($1, 0, 0) ON CONFLICT (name) DO UPDATE SET owner = \
             0, number = 0
             WHERE leister_sinks.owner = 0 OR NOT EXISTS (SELECT FROM {table}) RETURNING name"
        );
        if self.query(&take, &name)?.is_none_or(|taken| taken.is_empty()) {
            return Err(Error::usage(format!(
                "{}: another job, or an earlier state of this one, has filled {table}; empty it, \
                 pass the --state that wrote it, or delete its row in leister_sinks to write over \
                 it",
                self.address
            )));
        }
        self.commit()
    }

    fn begin(&mut self, shape: &TableShape) -> Result<Stamp> {
        self.query("BEGIN", &[])?;
        let select =
            "SELECT owner, number FROM leister_sinks WHERE name = to_regclass($1)::text FOR UPDATE";
        match self.query(select, &[(&shape.name, Type::TEXT)])?.unwrap_or_default().first() {
            Some(row) => Ok(Stamp { owner: self.column(row, 0)?, number: self.column(row, 1)? }),
            None => Ok(Stamp { owner: 0, number: -1 }),
        }
    }

    fn apply(
        &mut self,
        shape: &TableShape,
        changes: &[Change],
        Stamp { owner, number }: Stamp,
    ) -> Result<()> {
        self.write(shape, changes, false)?;
        // Otherwise a deferred one would refuse a row only after the job has committed it.
        self.query("SET CONSTRAINTS ALL IMMEDIATE", &[])?;
        let update =
            "UPDATE leister_sinks SET owner = $2, number = $3 WHERE name = to_regclass($1)::text";
        self.query(
            update,
            &[(&shape.name, Type::TEXT), (&owner, Type::INT8), (&number, Type::INT8)],
        )
        .map(drop)
    }

    fn commit(&mut self) -> Result<()> {
        self.query("COMMIT", &[]).map(drop)
    }
}
