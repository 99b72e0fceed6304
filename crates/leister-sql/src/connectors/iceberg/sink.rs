//! The sink, which writes one snapshot for each roll, exactly once.
//!
//! Each batch's rows commit with the job, in a spool. A roll *seals* that spool, and gives it the
//! next number and a snapshot's id. Publishing writes its files, and commits them together with a
//! marker that has this number, unless the table has the marker already.

use super::address::Address;
use super::conform::{conform, schema_of};
use super::marker::Marker;
use super::roll::{Caches, Roll};
use super::spool::{Chunk, Spool};
use super::types;
use crate::data::batches::to_rows;
use crate::data::json;
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::SchemaRef;
use leister::sink::{Fence, FenceCheck, Sink, SinkContext};
use leister::{BatchInfo, Error, ErrorKind, Result};
use leister_connect::iceberg::{Commit, Outcome, PartitionSpec, Schema, Table};
use leister_formats::{Batch, TableSchema};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// After this many conflicts in a row, the job pauses as it does in an outage.
const MAX_CONFLICTS: u32 = 20;
/// How long the keys that a catalog gives are taken to last.
const TABLE_LIFETIME: Duration = Duration::from_secs(60);

pub(super) struct IcebergSink {
    address: Address,
    writer_id: String,
    /// The schema and the spec that the table gets if it is missing.
    declared: (Schema, PartitionSpec),
    /// The declared columns as a data file would have them, where any may be null.
    stored: SchemaRef,
    key: Vec<String>,
    session: Mutex<Session>,
}

#[derive(Default)]
struct Session {
    /// The table, and when it was loaded.
    table: Option<(Table, Instant)>,
    /// The table's columns, if they may refuse some values of the declared ones.
    strict_schema: Option<SchemaRef>,
    /// What makes the names of this session's pieces unlike any others.
    series: u64,
    /// The last spool that the table is known to have.
    published: Option<Fence>,
    /// Whether the pieces that earlier sessions have left are removed.
    is_swept: bool,
    caches: Caches,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Staged {
    chunks: Vec<ByteBuf>,
    rows: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Position {
    /// The fence, the snapshot and the txid of the last roll.
    fence: Fence,
    snapshot_id: i64,
    txid: u64,
    /// That roll's rows, until the table has them.
    sealed: Spool,
    /// The rows since then.
    open: Spool,
}

impl IcebergSink {
    pub fn new(address: Address, table: &TableSchema, writer_id: &str) -> Result<Self> {
        let declared = types::new_table(table).map_err(Error::usage)?;
        let fields = &declared.0.fields;
        let stored = fields.iter().map(|field| types::arrow_field(field).with_nullable(true));
        Ok(Self {
            address,
            writer_id: writer_id.to_owned(),
            stored: schema_of(stored.collect()),
            key: table.key.iter().map(|&at| fields[at].name.clone()).collect(),
            declared,
            session: Mutex::default(),
        })
    }

    fn session(&self) -> MutexGuard<'_, Session> {
        self.session.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The table as it is now. It is created if it is missing, unless the job has written to it.
    fn load(&self, position: &Position) -> Result<Table> {
        let table = match self.address.find()? {
            Some(table) => table,
            None if position.fence.number > 0 => return Err(self.refusal("it has been dropped")),
            None => {
                let Address { catalog, name } = &self.address;
                catalog.create(name, &self.declared.0, &self.declared.1)?;
                self.address.load()?
            }
        };
        if table.metadata.format_version < 2 {
            return Err(Error::usage(
                "a table of format version 1 can only be read; set its property format-version to 2",
            ));
        }
        Ok(table)
    }

    fn refusal(&self, problem: &str) -> Error {
        Error::usage(format!(
            "{problem}; put it back as it was, or drop the table and pass --fresh"
        ))
    }

    /// Whether the table has the last roll. It fails unless that is so, or the roll comes next.
    fn has_last_roll(&self, table: &Table, position: &Position) -> Result<bool> {
        let marker = Marker::read(&table.metadata, &self.writer_id)?;
        Err(self.refusal(match position.fence.compare(marker.fence()) {
            _ if marker.is_undone(&table.metadata) => {
                "it has lost rows that the job wrote, since it was rolled back or replaced"
            }
            FenceCheck::Next if position.sealed.rows > 0 => return Ok(false),
            FenceCheck::Written if marker.snapshot_id == position.snapshot_id => return Ok(true),
            FenceCheck::Written | FenceCheck::Ahead => {
                "it is ahead of the job's state, which must be an older copy"
            }
            FenceCheck::Next | FenceCheck::Behind => {
                "it has lost rows that the job wrote, since it was made anew or restored"
            }
            FenceCheck::OtherOwner => return Err(self.taken()),
        }))
    }

    fn taken(&self) -> Error {
        Error::usage(format!(
            "another job has written it, or this one has with a state that is gone; to write all \
             rows anew, drop the table; to write beside that job, give this one a 'sink.writer-id' \
             other than '{}'",
            self.writer_id
        ))
    }

    /// Brings the table up to the last roll.
    fn publish_roll(&self, session: &mut Session, position: &Position) -> Result<()> {
        if session.published == Some(position.fence) {
            return Ok(());
        }
        let mut table = self.load(position)?;
        if !self.has_last_roll(&table, position)? {
            table = self.write_roll(table, &mut session.caches, position)?;
            table.storage.discard(&position.sealed.pieces());
        }
        if !std::mem::replace(&mut session.is_swept, true) {
            self.sweep(&table, position.fence.number);
        }
        session.published = Some(position.fence);
        session.table = Some((table, Instant::now()));
        Ok(())
    }

    /// Commits the last roll, again and again while other commits come first. Returns the table as
    /// it was last seen.
    fn write_roll(
        &self,
        mut table: Table,
        caches: &mut Caches,
        position: &Position,
    ) -> Result<Table> {
        let mut roll = None;
        for conflicts in 1..=MAX_CONFLICTS {
            let outcome = match self.commit(&table, &mut roll, caches, position) {
                // A file may be gone because a later commit has removed it.
                Err(error) if error.kind() == ErrorKind::Io && !table.is_current()? => {
                    Outcome::Conflict(Vec::new())
                }
                outcome => outcome?,
            };
            let Outcome::Conflict(unused) = outcome else { return Ok(table) };
            std::thread::sleep(Duration::from_millis(fastrand::u64(..10 << conflicts.min(6))));
            table = self.load(position)?;
            // A proxy may have sent the commit twice, and an old process may have sent its own.
            if self.has_last_roll(&table, position)? {
                return Ok(table);
            }
            table.storage.discard(&unused);
        }
        if let Some(roll) = roll {
            roll.abandon(&table);
        }
        Err(Error::unavailable("other writers keep committing first"))
    }

    fn commit(
        &self,
        table: &Table,
        roll: &mut Option<Roll>,
        caches: &mut Caches,
        position: &Position,
    ) -> Result<Outcome> {
        let kept = roll.take().map_or_else(|| Roll::new(&position.sealed, table), Ok)?;
        let files = roll.insert(kept).files(table, caches).map_err(Error::fatal)?;
        let &Position { fence, snapshot_id, txid, .. } = position;
        let sequence_number = table.next_sequence_number();
        let marker =
            Marker { job: fence.owner, number: fence.number, txid, snapshot_id, sequence_number };
        let marker = serde_json::to_string(&marker).map_err(Error::failed)?;
        let summary =
            [("leister.writer-id", self.writer_id.clone()), ("leister.txid", txid.to_string())];
        let commit = Commit {
            snapshot_id,
            added: &[&files.data[..], &files.deletes].concat(),
            removed: &files.plan.removed,
            summary: summary.map(|(name, text)| (name.to_owned(), text)).into(),
            properties: [(Marker::property(&self.writer_id), marker)].into(),
        };
        table.commit(&commit, &mut caches.manifests)
    }

    /// Where the pieces are. Engines that remove unknown files pass over a folder with a `_`.
    fn spool_folder(&self, table: &Table) -> String {
        format!("{}/_leister/{}", table.data_folder(), self.writer_id)
    }

    /// Removes the pieces that failures have left, of the rolls that the table has.
    fn sweep(&self, table: &Table, published: i64) {
        let folder = self.spool_folder(table);
        let roll = |name: &String| name.split('-').next()?.parse::<i64>().ok();
        let names = table.storage.list(&folder).unwrap_or_default().into_iter();
        let old = names.filter(|name| roll(name).is_some_and(|roll| roll <= published));
        table.storage.discard(&Vec::from_iter(old.map(|name| format!("{folder}/{name}"))));
    }

    fn spill(&self, session: &mut Session, position: &mut Position) -> Result<()> {
        let (table, loaded) = match session.table.take() {
            Some((table, loaded)) if loaded.elapsed() < TABLE_LIFETIME => (table, loaded),
            _ => (self.load(position)?, Instant::now()),
        };
        let roll = position.fence.number + 1;
        let prefix = format!("{}/{roll}-{:016x}", self.spool_folder(&table), session.series);
        position.open.spill(&table.storage, prefix)?;
        session.table = Some((table, loaded));
        Ok(())
    }

    /// Fails if the table cannot hold a row, while the job can still be corrected.
    fn try_out(&self, chunk: &[u8], schema: &SchemaRef) -> Result<()> {
        let Chunk { rows, is_deleted } = Chunk::decode(chunk)?;
        let kept = not(&is_deleted).and_then(|is_kept| filter_record_batch(&rows, &is_kept));
        conform(&kept.map_err(Error::failed)?, schema)?;
        let is_in_key =
            |name: &str| types::position(self.key.iter().map(String::as_str), name).is_some();
        let key =
            Vec::from_iter(schema.fields().iter().filter(|field| is_in_key(field.name())).cloned());
        if key.is_empty() { Ok(()) } else { conform(&rows, &schema_of(key.into())).map(drop) }
    }
}

impl Sink<Batch> for IcebergSink {
    type Staged = Staged;
    type Position = Position;

    fn stage(&self, batches: &[Batch], staged: &mut Staged, _: &BatchInfo) -> Result<usize> {
        let mut bytes = 0;
        for batch in batches.iter().filter(|batch| batch.rows.num_rows() > 0) {
            conform(&batch.rows, &self.stored).map_err(Error::fatal)?;
            let chunk = Chunk::encode(batch)?;
            bytes += chunk.len();
            staged.chunks.push(chunk);
            staged.rows += batch.rows.num_rows() as u64;
        }
        Ok(bytes)
    }

    fn prepare(
        &self,
        staged: Vec<Staged>,
        position: &mut Position,
        context: &SinkContext,
    ) -> Result<()> {
        let session = &mut *self.session();
        self.address.during(|| {
            self.publish_roll(session, position)?;
            position.sealed = Spool::default();
            for Staged { chunks, rows } in staged {
                if let Some(schema) = &session.strict_schema {
                    chunks
                        .iter()
                        .try_for_each(|chunk| self.try_out(chunk, schema).map_err(Error::fatal))?;
                }
                position.open.key.clone_from(&self.key);
                position.open.push(chunks, rows);
            }
            if position.open.is_too_large() {
                self.spill(session, position)?;
            }
            if position.open.rows > 0 && (context.must_roll() || position.open.is_full()) {
                position.sealed = std::mem::take(&mut position.open);
                position.fence = position.fence.next();
                position.snapshot_id = fastrand::i64(1..);
                position.txid = context.txid();
            }
            Ok(())
        })
    }

    fn publish(&self, position: &Position, _: &SinkContext) -> Result<()> {
        self.address.during(|| self.publish_roll(&mut self.session(), position))
    }

    fn recover(&self, position: &Position, context: &SinkContext) -> Result<()> {
        if let Some(folder) = context.scratch_folder() {
            self.address.catalog.set_scratch_folder(folder);
        }
        let session = &mut *self.session();
        let caches = std::mem::take(&mut session.caches);
        *session = Session { series: fastrand::u64(..), caches, ..Session::default() };
        self.address.during(|| {
            self.publish_roll(session, position)?;
            // A piece of the open spool that did not commit can only go after the next roll.
            session.is_swept = false;
            if position.open.rows > 0 && position.open.key != self.key {
                return Err(Error::usage(
                    "rows wait for it that were made with another PRIMARY KEY; run the job once \
                     more as it was, and stop it cleanly",
                ));
            }
            if let Some((table, _)) = &session.table {
                let fields = &table.metadata.schema()?.fields;
                let may_refuse = types::check_writable(&self.declared.0.fields, fields, "")?;
                session.strict_schema = may_refuse.then(|| schema_of(types::arrow_fields(fields)));
                let spec = table.metadata.spec(table.metadata.default_spec_id)?;
                spec.fields.iter().try_for_each(|field| field.transform().map(drop))?;
            }
            Ok(())
        })
    }

    fn show(&self, staged: Staged) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        for chunk in &staged.chunks {
            let Chunk { rows, is_deleted } = Chunk::decode(chunk)?;
            for (row, is_deleted) in to_rows(&rows).zip(is_deleted.values()) {
                let mut line = Vec::from(if is_deleted { "- " } else { "+ " });
                json::write_row(&row, rows.schema_ref().fields(), false, &mut line);
                lines.push(String::from_utf8_lossy(&line).into_owned());
            }
        }
        Ok(lines)
    }

    fn claim(&self, _: &SinkContext) -> Result<()> {
        self.address.during(|| match self.address.find()? {
            Some(table) if Marker::read(&table.metadata, &self.writer_id)?.number > 0 => {
                Err(self.taken())
            }
            _ => Ok(()),
        })
    }

    fn location(&self) -> String {
        format!("{}, as the writer {}", self.address, self.writer_id)
    }
}
