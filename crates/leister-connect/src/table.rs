//! A sink that keeps a table of rows in a database, exactly once.
//!
//! A batch's changes are part of the sink's position, so they commit with the job. Then they go to
//! the database in one transaction, with a *stamp* that numbers them. After a crash the stamp says
//! whether that has happened.

use crate::Database;
use crate::address::{Address, Kind};
use leister::sink::{Sink, SinkContext};
use leister::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::sync::{Arc, Mutex, PoisonError};

/// The same database, with the login that is given in place of its URL's.
pub fn with_login(database: &Database, user: Option<String>, password: Option<String>) -> Database {
    let Address { user: own_user, password: own_password, .. } = (*database.0).clone();
    Database(Arc::new(Address {
        user: user.or(own_user),
        password: password.or(own_password),
        ..(*database.0).clone()
    }))
}

/// What a table is called in its database, and what its rows hold.
#[derive(Clone, Debug)]
pub struct TableShape {
    /// The table, or what its keys start with.
    pub name: String,
    /// The names of the columns.
    pub columns: Vec<String>,
    /// The places of the primary key's. With none, rows are appended.
    pub key: Vec<usize>,
}

/// Values as text.
pub(crate) type Cells = Vec<Option<String>>;

/// What happens to one row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    /// It gets these values.
    Put(Cells),
    /// The row with this key goes.
    Delete(Cells),
}

impl Change {
    pub(crate) fn key<'a>(&'a self, shape: &TableShape) -> Vec<&'a str> {
        let text = |cell: &'a Option<String>| cell.as_deref().unwrap_or_default();
        match self {
            Self::Put(cells) => shape.key.iter().map(|&at| text(&cells[at])).collect(),
            Self::Delete(key) => key.iter().map(text).collect(),
        }
    }
}

/// Which job last wrote a table, and how many batches it has written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stamp {
    pub owner: i64,
    pub number: i64,
}

/// One connection. It is dropped after any failure, and an open transaction with it.
pub(crate) trait TableWriter: Send {
    /// Checks that a new job can write the table.
    fn claim_table(&mut self, shape: &TableShape) -> Result<()>;
    /// Opens a transaction in which the table's stamp cannot change unnoticed, and reads that.
    fn begin(&mut self, shape: &TableShape) -> Result<Stamp>;
    /// No two changes have the same key.
    fn apply(&mut self, shape: &TableShape, changes: &[Change], stamp: Stamp) -> Result<()>;
    fn commit(&mut self) -> Result<()>;
}

/// The last batch that had changes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Position {
    stamp: Stamp,
    /// Until the database is known to have them.
    changes: Vec<Change>,
    /// What they are changes of, since the job may be edited before they are written.
    columns: Vec<String>,
    key: Vec<usize>,
}

/// The sink.
pub struct TableSink {
    database: Database,
    shape: TableShape,
    session: Mutex<Option<Session>>,
}

struct Session {
    writer: Box<dyn TableWriter>,
    /// The batch in the open transaction, and the last that the database is known to have.
    open: Option<Stamp>,
    written: Option<Stamp>,
}

impl TableSink {
    /// Nothing is connected yet.
    pub fn new(database: &Database, shape: TableShape) -> Self {
        Self { database: database.clone(), shape, session: Mutex::default() }
    }

    fn connect(&self) -> Result<Box<dyn TableWriter>> {
        let address = self.database.0.clone();
        match address.kind {
            #[cfg(feature = "postgres")]
            Kind::Postgres => Ok(Box::new(crate::postgres::Postgres::connect(address)?)),
            #[cfg(feature = "redis")]
            Kind::Redis => Ok(Box::new(crate::redis::RedisTable::connect(address)?)),
            kind => Err(Error::usage(format!(
                "{address}: this build keeps no tables in {}",
                Kind::name(kind)
            ))),
        }
    }

    fn with_session(&self, work: impl FnOnce(&mut Session) -> Result<()>) -> Result<()> {
        let kept = &mut *self.session.lock().unwrap_or_else(PoisonError::into_inner);
        let new = || self.connect().map(|writer| Session { writer, open: None, written: None });
        let mut session = kept.take().map_or_else(new, Ok)?;
        work(&mut session).map(|()| *kept = Some(session))
    }

    /// Leaves a transaction open that brings the database to `position`.
    fn begin(&self, session: &mut Session, position: &Position) -> Result<()> {
        let Position { stamp, changes, columns, key } = position;
        let shape = TableShape {
            name: self.shape.name.clone(),
            columns: columns.clone(),
            key: key.clone(),
        };
        let (found, owner) =
            (session.writer.begin(&shape)?, if stamp.number == 1 { 0 } else { stamp.owner });
        session.open = Some(*stamp);
        if found == (Stamp { owner, number: stamp.number - 1 }) && !changes.is_empty() {
            return session.writer.apply(&shape, changes, *stamp);
        } else if found == *stamp {
            return Ok(());
        }
        let why = match found.owner == stamp.owner && found.number > stamp.number {
            true => "it is ahead of the job's state, which must be an older copy",
            false if [0, stamp.owner].contains(&found.owner) => {
                "it has lost rows that the job wrote"
            }
            false => "another job has written it",
        };
        Err(Error::usage(format!(
            "{}: {why}; put it back as it was, or empty it and pass --fresh",
            self.location()
        )))
    }
}

impl Sink<Change> for TableSink {
    type Staged = Vec<Change>;
    type Position = Position;

    fn stage(
        &self,
        changes: &[Change],
        staged: &mut Vec<Change>,
        _: &leister::BatchInfo,
    ) -> Result<usize> {
        staged.extend_from_slice(changes);
        let cells = changes.iter().flat_map(|(Change::Put(cells) | Change::Delete(cells))| cells);
        Ok(cells.map(|cell| 64 + 4 * cell.as_deref().map_or(0, str::len)).sum())
    }

    fn show(&self, staged: Vec<Change>) -> Result<Vec<String>> {
        let line = |change| {
            let (sign, cells) = match change {
                Change::Put(cells) => ('+', cells),
                Change::Delete(cells) => ('-', cells),
            };
            Ok(format!("{sign} {}", serde_json::to_string(&cells).map_err(Error::failed)?))
        };
        staged.into_iter().map(line).collect()
    }

    /// The database sees the changes before the job commits, so that one it refuses can be mended.
    fn prepare(
        &self,
        staged: Vec<Vec<Change>>,
        position: &mut Position,
        _: &SinkContext,
    ) -> Result<()> {
        position.changes = staged.into_iter().flatten().collect();
        if position.changes.is_empty() {
            return Ok(());
        }
        // Only a key's last change counts, which keeps a delete and an insert in their order.
        let mut later = HashSet::new();
        let is_last =
            |change| self.shape.key.is_empty() || later.insert(Change::key(change, &self.shape));
        let mut is_last = Vec::from_iter(position.changes.iter().rev().map(is_last));
        position.changes.retain(|_| is_last.pop() == Some(true));

        let Stamp { owner, number } = position.stamp;
        position.stamp = Stamp {
            owner: if number == 0 { fastrand::i64(1..) } else { owner },
            number: number + 1,
        };
        (position.columns, position.key) = (self.shape.columns.clone(), self.shape.key.clone());
        self.with_session(|session| self.begin(session, position))
    }

    fn publish(&self, position: &Position, _: &SinkContext) -> Result<()> {
        self.with_session(|session| {
            if position.stamp.number == 0 || session.written == Some(position.stamp) {
                return Ok(());
            }
            if session.open != Some(position.stamp) {
                self.begin(session, position)?;
            }
            (session.open, session.written) = (None, Some(position.stamp));
            session.writer.commit()
        })
    }

    fn recover(&self, position: &Position, context: &SinkContext) -> Result<()> {
        *self.session.lock().unwrap_or_else(PoisonError::into_inner) = None;
        self.publish(position, context)
    }

    fn claim(&self, _: &SinkContext) -> Result<()> {
        self.connect()?.claim_table(&self.shape)
    }

    fn location(&self) -> String {
        format!("{} at {}", self.shape.name, self.database)
    }
}
