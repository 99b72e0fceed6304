//! The table sink in PostgreSQL, whose fence is a row of `leister_sinks`.

use super::connection::{Postgres, quoted};
use super::table_name::advise_quotes;
use crate::table::{Change, TableShape, TableWriter};
use leister::sink::Fence;
use leister::{Error, Result};
use serde_json::{Map, Value};
use tokio_postgres::types::Type;

const STATEMENT_ROWS: usize = 10_000;

impl Postgres {
    /// Finds the table. Returns its name as SQL spells it, and its names for the job's columns.
    pub(super) fn find(&self, shape: &TableShape) -> Result<(String, Vec<String>)> {
        let select = "SELECT attrelid::regclass::text, attname::text FROM pg_attribute
                      WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped";
        let rows = self.query(select, &[(&shape.name, Type::TEXT)]);
        let rows = rows.map_err(|error| advise_quotes(error, &shape.name))?.unwrap_or_default();
        let invalid_url = |why: String| Error::usage(format!("{}: {why}", self.address));
        let first = rows
            .first()
            .ok_or_else(|| invalid_url(format!("there is no table {}; create it", shape.name)))?;
        let existing =
            rows.iter().map(|row| self.column(row, 1)).collect::<Result<Vec<String>>>()?;
        let column = |name: &String| {
            let found = [name.clone(), name.to_lowercase()]
                .into_iter()
                .find(|name| existing.contains(name));
            found.ok_or_else(|| {
                invalid_url(format!(
                    "{} has no column {name}, but has {existing:?}; add it there, or correct the job",
                    shape.name
                ))
            })
        };
        Ok((self.column(first, 0)?, shape.columns.iter().map(column).collect::<Result<_>>()?))
    }

    /// Applies the changes. The server converts each value as if it had been typed into its column.
    /// With `even_if_none`, an empty insert runs too, which checks the table.
    fn write(&self, shape: &TableShape, changes: &[Change], even_if_none: bool) -> Result<()> {
        let (table, columns) = self.find(shape)?;
        let key = Vec::from_iter(shape.key.iter().map(|&at| columns[at].clone()));
        let list = |names: &[String], prefix: &str| {
            Vec::from_iter(names.iter().map(|name| format!("{prefix}{}", quoted(name)))).join(", ")
        };
        let all = list(&columns, "");
        let rows = format!("json_populate_recordset(NULL::{table}, $1::json)");
        // A JSON column would take its text for one string, so that text is parsed.
        let select = "SELECT attname::text, atttypid::regtype::text FROM pg_attribute
                      WHERE attrelid = to_regclass($1) AND atttypid IN ('json'::regtype, \
                      'jsonb'::regtype)";
        let mut values = Vec::from_iter(columns.iter().map(|name| quoted(name)));
        for row in self.query(select, &[(&shape.name, Type::TEXT)])?.unwrap_or_default() {
            let name = quoted(self.column(&row, 0)?);
            let ty = self.column::<&str>(&row, 1)?;
            values
                .iter_mut()
                .filter(|value| **value == name)
                .for_each(|value| *value = format!("({name} #>> '{{}}')::{ty}"));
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

impl TableWriter for Postgres {
    fn create_table(&mut self, shape: &TableShape, types: &[String]) -> Result<()> {
        self.check_table_name(&shape.name)?;
        self.begin_transaction()?;
        self.query("SELECT pg_advisory_xact_lock(hashtext('leister_sinks'))", &[])?;
        let missing = "SELECT parse_ident($1) WHERE to_regclass($1) IS NULL";
        let missing = self.query(missing, &[(&shape.name, Type::TEXT)]);
        let missing =
            missing.map_err(|error| advise_quotes(error, &shape.name))?.unwrap_or_default();
        if let Some(row) = missing.first() {
            let name = self.column::<Vec<&str>>(row, 0)?.into_iter().map(quoted);
            let name = Vec::from_iter(name).join(".");
            let columns = shape.columns.iter().zip(types);
            let mut parts =
                Vec::from_iter(columns.map(|(name, ty)| format!("{} {ty}", quoted(name))));
            let key = Vec::from_iter(shape.key.iter().map(|&at| quoted(&shape.columns[at])));
            parts.extend((!key.is_empty()).then(|| format!("PRIMARY KEY ({})", key.join(", "))));
            self.query(&format!("CREATE TABLE {name} ({})", parts.join(", ")), &[]).map_err(
                |error| {
                    error.at(format_args!(
                        "there is no table {}, and it cannot be created",
                        shape.name
                    ))
                },
            )?;
            tracing::info!("created the table {name} at {}", self.address);
        }
        self.commit()
    }

    fn claim_table(&mut self, shape: &TableShape) -> Result<()> {
        let (table, _) = self.find(shape)?;
        self.write(shape, &[], true).map_err(|error| {
            if error.to_string().contains("ON CONFLICT") {
                let address = &self.address;
                Error::usage(format!(
                    "{address}: {table} needs the same PRIMARY KEY as the job gives it"
                ))
            } else {
                error
            }
        })?;
        let unlogged = "SELECT FROM pg_class WHERE oid = to_regclass($1) AND relpersistence = 'u'";
        if self.query(unlogged, &[(&table, Type::TEXT)])?.is_some_and(|rows| !rows.is_empty()) {
            return Err(Error::usage(format!(
                "{}: {table} is UNLOGGED, so a crash of the server would empty it unnoticed; run \
                 ALTER TABLE {table} SET LOGGED",
                self.address
            )));
        }
        self.begin_transaction()?;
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

    fn begin(&mut self, shape: &TableShape) -> Result<Fence> {
        self.begin_transaction()?;
        let select =
            "SELECT owner, number FROM leister_sinks WHERE name = to_regclass($1)::text FOR UPDATE";
        match self.query(select, &[(&shape.name, Type::TEXT)])?.unwrap_or_default().first() {
            Some(row) => Ok(Fence { owner: self.column(row, 0)?, number: self.column(row, 1)? }),
            None => Ok(Fence { owner: 0, number: -1 }),
        }
    }

    fn apply(
        &mut self,
        shape: &TableShape,
        changes: &[Change],
        Fence { owner, number }: Fence,
    ) -> Result<()> {
        self.write(shape, changes, false)?;
        // Otherwise a deferred constraint would refuse a row only after the job has committed it.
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
        self.commit_transaction()
    }

    fn how_to_empty(&self, _: &TableShape) -> String {
        "empty it".into()
    }
}
