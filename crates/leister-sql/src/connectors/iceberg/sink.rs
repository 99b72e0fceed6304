//! The sink, which writes one snapshot for each roll, exactly once.
//!
//! Each batch's rows commit with the job, in a spool. A roll *seals* that spool, and gives it the
//! next number and a snapshot's id. After the job's commit, the sealed spool is published.

use super::address::Address;
use super::conform::{conform, schema_of};
use super::publisher::{Publisher, Sealed};
use super::spool::{Chunk, Spool};
use super::types;
use crate::data::batches::to_rows;
use crate::data::json;
use arrow::compute::{filter_record_batch, not};
use arrow::datatypes::SchemaRef;
use leister::sink::{Fence, Sink, SinkContext};
use leister::{BatchInfo, Error, Result};
use leister_connect::iceberg::{Field, Table};
use leister_formats::{Batch, TableSchema};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

/// How long the keys that a catalog gives are taken to last.
const TABLE_LIFETIME: Duration = Duration::from_secs(60);

pub(super) struct IcebergSink {
    address: Address,
    writer_id: String,
    declared: Vec<Field>,
    /// The declared columns as a data file would have them, where any may be null.
    stored: SchemaRef,
    key: Vec<String>,
    session: Mutex<Session>,
}

/// What the sink has learnt since it last recovered.
struct Session {
    publisher: Publisher,
    /// The last roll that has been published.
    published: Option<Fence>,
    /// The table for pieces, and when it was loaded.
    table: Option<(Table, Instant)>,
    /// The table as it was when the last roll was sealed, for publishing that.
    base: Option<Table>,
    /// The table's columns, if they may refuse some values of the declared ones.
    strict_schema: Option<SchemaRef>,
    /// What makes the names of its pieces unlike any others.
    series: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Staged {
    chunks: Vec<ByteBuf>,
    rows: u64,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Position {
    sealed: Sealed,
    /// The rows since then.
    open: Spool,
}

impl IcebergSink {
    pub fn new(address: Address, table: &TableSchema, writer_id: &str) -> Result<Self> {
        let declared = types::new_table(table).map_err(Error::usage)?;
        let fields = &declared.0.fields;
        let stored = fields.iter().map(|field| types::arrow_field(field).with_nullable(true));
        Ok(Self {
            writer_id: writer_id.to_owned(),
            stored: schema_of(stored.collect()),
            key: table.key.iter().map(|&at| fields[at].name.clone()).collect(),
            declared: fields.clone(),
            session: Mutex::new(Session {
                publisher: Publisher::new(address.clone(), writer_id, declared),
                published: None,
                table: None,
                base: None,
                strict_schema: None,
                series: fastrand::u64(..),
            }),
            address,
        })
    }

    /// Runs `work` on the session, and names the table in its error.
    fn with_session(&self, work: impl FnOnce(&mut Session) -> Result<()>) -> Result<()> {
        let mut session = self.session.lock().unwrap_or_else(PoisonError::into_inner);
        self.address.during(|| work(&mut session))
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

impl Session {
    fn publish(&mut self, sealed: &Sealed) -> Result<()> {
        if self.published != Some(sealed.fence) {
            let table = self.base.take().map_or_else(|| self.publisher.load(sealed), Ok)?;
            self.publisher.publish(&table, sealed)?;
            self.published = Some(sealed.fence);
            self.table = Some((table, Instant::now()));
        }
        Ok(())
    }

    fn spill(&mut self, Position { sealed, open }: &mut Position) -> Result<()> {
        let kept = match self.table.take() {
            Some((table, loaded)) if loaded.elapsed() < TABLE_LIFETIME => (table, loaded),
            _ => (self.publisher.load(sealed)?, Instant::now()),
        };
        let (table, _) = self.table.insert(kept);
        let start = self.publisher.piece_prefix(table, sealed.fence.number + 1);
        open.spill(&table.storage, format!("{start}{:016x}", self.series))
    }

    /// Lets go of the last roll's rows, and seals those since then, if there are any.
    fn roll(
        &mut self,
        Position { sealed, open }: &mut Position,
        context: &SinkContext,
    ) -> Result<()> {
        if sealed.spool.rows > 0 {
            let table = self.publisher.confirm(sealed, context.is_ending() && open.rows == 0)?;
            self.base = Some(table).filter(|_| open.rows > 0);
            sealed.spool = Spool::default();
        }
        if open.rows > 0 {
            *sealed = Sealed {
                fence: sealed.fence.next(),
                snapshot_id: fastrand::i64(1..),
                txid: context.txid(),
                spool: std::mem::take(open),
            };
            // The next roll confirms this one, even if no more rows come.
            context.roll_again();
        }
        Ok(())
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
        self.with_session(|session| {
            session.publish(&position.sealed)?;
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
                session.spill(position)?;
            }
            if context.must_roll() || position.open.is_full() {
                session.roll(position, context)?;
            }
            Ok(())
        })
    }

    fn publish(&self, Position { sealed, .. }: &Position, context: &SinkContext) -> Result<()> {
        self.with_session(|session| {
            session.publish(sealed)?;
            if context.is_ending() && sealed.spool.rows > 0 {
                session.publisher.confirm(sealed, true)?;
            }
            Ok(())
        })
    }

    fn recover(&self, position: &Position, context: &SinkContext) -> Result<()> {
        if let Some(folder) = context.scratch_folder() {
            self.address.catalog.set_scratch_folder(folder);
        }
        self.with_session(|session| {
            (session.published, session.base) = (None, None);
            session.series = fastrand::u64(..);
            session.publisher.is_swept = false;
            session.publisher.buffer_bytes = context.buffer_bytes();
            session.publish(&position.sealed)?;
            if position.open.rows > 0 && position.open.key != self.key {
                return Err(Error::usage(
                    "rows wait for it that were made with another PRIMARY KEY; run the job once \
                     more as it was, and stop it cleanly",
                ));
            }
            if let Some((table, _)) = &session.table {
                let fields = &table.metadata.schema()?.fields;
                let may_refuse = types::check_writable(&self.declared, fields, "")?;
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
        self.with_session(|session| session.publisher.claim())
    }

    fn location(&self) -> String {
        format!("{}, as the writer {}", self.address, self.writer_id)
    }
}
