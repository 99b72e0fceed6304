//! The spout that reads a table or a view in PostgreSQL once.
//!
//! One cursor gives the rows in the order of a unique key, or else of their checksums, so a run that
//! does not fail reads them as of one moment. After a failure, a new cursor goes on from the last key.

use super::rows::TableShape;
use crate::address::Kind;
use crate::database::Database;
use crate::postgres::catalog::{column_list, literal_list};
use crate::postgres::connection::{Postgres, begin_with_text_forms, quoted};
use crate::postgres::rows::{Packer, RowChange, Rows, bytes_of, texts_of};
use leister::spout::{History, Origin, Plan, Replay, Spout, SpoutContext};
use leister::{BatchInfo, Emitter, Error, Record, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

const PARTITION: &str = "rows";
/// How long a fetch may take. The first may have to sort the whole table.
const FETCH_LIMIT: Duration = Duration::from_secs(3600);
/// How many rows are fetched before their size is known.
const FIRST_FETCH_ROWS: u64 = 64;

type Decode<T> = dyn Fn(&Rows, &mut Emitter<T>) -> Result<()> + Send + Sync;

impl Database {
    /// A spout that reads the columns of `shape` from a table or a view in PostgreSQL, once. `decode`
    /// emits or rejects one record for each row, which may have more values after those columns.
    /// Nothing is connected yet.
    ///
    /// Through any failure, it reads each row exactly once if that does not change meanwhile.
    pub fn table_scan<T: Record, F>(
        &self,
        shape: TableShape,
        decode: F,
    ) -> impl Spout<Record = T> + use<T, F>
    where
        F: Fn(&Rows, &mut Emitter<T>) -> Result<()> + Send + Sync + 'static,
    {
        let (database, decode) = (self.clone(), Box::new(decode));
        TableScan { database, shape, decode, cursor: Mutex::default() }
    }
}

struct TableScan<T> {
    database: Database,
    shape: TableShape,
    decode: Box<Decode<T>>,
    cursor: Mutex<Option<Cursor>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Position {
    /// The expressions by which the rows are ordered.
    order: String,
    /// Their values for the last row.
    last: Vec<String>,
    /// How many rows with those values have been read.
    ties: u64,
    is_done: bool,
}

/// Some rows, with the indexes and names of the values by which a message names one.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Split {
    rows: Rows,
    key: Vec<(usize, String)>,
}

struct Cursor {
    connection: Postgres,
    /// As in a [`Split`]: the job's key, or else the table's own, which follows the job's columns.
    key: Vec<(usize, String)>,
    position: Position,
    /// How many of the next rows, if they have the last key, an earlier cursor has given.
    repeats: u64,
    row_bytes: Option<u64>,
}

impl<T> TableScan<T> {
    fn open_cursor(&self, position: &Position) -> Result<Cursor> {
        let Database { address, postgres } = &self.database;
        if address.kind != Kind::Postgres {
            return Err(Error::usage(format!("{address}: only PostgreSQL's tables can be read")));
        }
        let connection = Postgres::connect(address.clone(), postgres)?;
        let name = &self.shape.name;
        connection.check_table_name(name)?;
        let table = connection.describe(name)?;
        let table =
            table.ok_or_else(|| Error::usage(format!("{address}: there is no table {name}")))?;
        let columns = self.shape.columns.iter().map(|name| Ok(quoted(&table.column(name)?.name)));
        let mut values: Vec<_> = columns.collect::<Result<_>>()?;
        let order = match table.keys.first() {
            Some(key) => column_list(&key.columns),
            None => "md5(ROW(own.*)::text) COLLATE \"C\"".into(),
        };
        let key = match table.keys.first() {
            Some(key) if self.shape.key.is_empty() => {
                (values.len()..).zip(key.columns.iter().map(|own| own.name.clone())).collect()
            }
            _ => self.shape.key.iter().map(|&at| (at, self.shape.columns[at].clone())).collect(),
        };
        let mut rest = String::new();
        if position.ties > 0 {
            if position.order != order {
                return Err(Error::usage(format!(
                    "{address}: the key of {name} has changed while the job was reading the table; \
                     change it back, or pass --fresh"
                )));
            }
            rest = format!("WHERE ({order}) >= ({})", literal_list(&position.last));
        }
        values.push(order.clone());
        // A job whose machine is lost must not keep its lock for ever.
        let statements = format!(
            "{} SET LOCAL idle_in_transaction_session_timeout = '10min';
             SET LOCAL cursor_tuple_fraction = 1;
             DECLARE scan NO SCROLL CURSOR FOR SELECT {} FROM {} own {rest} ORDER BY {order}",
            begin_with_text_forms("REPEATABLE READ READ ONLY", FETCH_LIMIT),
            values.join(", "),
            table.name
        );
        connection.each_row(&statements, address.timeout, |_| Ok(()))?;
        let position = Position { order, ..position.clone() };
        Ok(Cursor { connection, key, repeats: position.ties, position, row_bytes: None })
    }
}

impl Cursor {
    /// Reads up to `max_rows`, and about `max_bytes`. Each row has `width` values before its key.
    fn read(&mut self, width: usize, max_rows: u64, max_bytes: u64) -> Result<Vec<Split>> {
        let Self { connection, key, position, repeats, row_bytes } = self;
        let mut packer = Packer::new(key.iter().map(|(at, _)| at + 1).fold(width, usize::max));
        let (mut rows, mut bytes) = (0, 0);
        while rows < max_rows && bytes < max_bytes && !position.is_done {
            let fitting = row_bytes.map_or(FIRST_FETCH_ROWS, |each| (max_bytes - bytes) / each + 1);
            let (wanted, before) = (fitting.min(max_rows - rows), rows);
            connection.each_row(&format!("FETCH {wanted} FROM scan"), FETCH_LIMIT, |row| {
                rows += 1;
                bytes += bytes_of(&row);
                let key = || texts_of(&row).skip(width).map(Option::unwrap_or_default);
                if !key().eq(position.last.iter().map(String::as_str)) {
                    position.last = key().map(str::to_owned).collect();
                    (position.ties, *repeats) = (0, 0);
                }
                if *repeats > 0 {
                    *repeats -= 1;
                } else {
                    position.ties += 1;
                    packer.push(&RowChange::of_table(&row));
                }
                Ok(())
            })?;
            position.is_done = rows - before < wanted;
            *row_bytes = bytes.checked_div(rows);
        }
        Ok(packer.splits.into_iter().map(|rows| Split { rows, key: key.clone() }).collect())
    }
}

impl<T: Record> Spout for TableScan<T> {
    type Record = T;
    type Position = Position;
    type Split = Split;

    fn replay(&self) -> Replay {
        Replay::Opaque
    }

    fn plan(&self, plan: &mut Plan<Position, Split>) -> Result<()> {
        let mut position = plan.position(PARTITION).cloned().unwrap_or_default();
        if !position.is_done {
            let mut kept = self.cursor.lock().unwrap_or_else(PoisonError::into_inner);
            let cursor = kept.take().filter(|cursor| cursor.position == position);
            let mut cursor = cursor.map_or_else(|| self.open_cursor(&position), Ok)?;
            let width = self.shape.columns.len();
            let splits = cursor.read(width, plan.max_records(), plan.max_bytes().max(1))?;
            splits.into_iter().for_each(|split| plan.add_split(PARTITION, split));
            position = cursor.position.clone();
            plan.set_position(PARTITION, position.clone());
            *kept = Some(cursor).filter(|_| !position.is_done);
        }
        if position.is_done {
            plan.end_partition(PARTITION);
        } else {
            plan.add_backlog(PARTITION, 1);
        }
        Ok(())
    }

    fn read(&self, split: &Split, out: &mut Emitter<T>, _: &BatchInfo) -> Result<()> {
        (self.decode)(&split.rows, out)
    }

    fn location(&self) -> String {
        let database = self.database.address.database.as_deref().unwrap_or_default();
        format!("{} in {database:?} at {}", self.shape.name, self.database)
    }

    fn trace(&self, split: &Split, numbers: &[usize]) -> Vec<Origin> {
        split.rows.trace(numbers, &self.shape.name, &self.shape.columns, &split.key)
    }

    fn history(&self, positions: &BTreeMap<String, Position>, _: &SpoutContext) -> Result<History> {
        Ok(if positions.values().all(|position| position.is_done) {
            History::Whole { amount: 0, unit: "records" }
        } else {
            History::Gone("only a part of it has been read; let the job finish that first".into())
        })
    }

    /// The history is the table as it is now, which is what a fresh run would read.
    fn plan_again(
        &self,
        plan: &mut Plan<Position, Split>,
        _: &BTreeMap<String, Position>,
    ) -> Result<()> {
        self.plan(plan)
    }

    fn close(&self) {
        self.cursor.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}
