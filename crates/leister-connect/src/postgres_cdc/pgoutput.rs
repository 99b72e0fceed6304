//! The messages of pgoutput, PostgreSQL's built-in decoder of its log, in version 1 of its protocol.
//! That version sends only committed transactions, whole and in the order of their commits.

use crate::postgres::rows::{Cell, Lsn, take, take_cell};

/// The microseconds from 1970 to 2000, where PostgreSQL's times start.
const EPOCH_US: i64 = 946_684_800_000_000;

pub(super) enum Message {
    Begin(Begin),
    /// `end` is the place after the commit.
    Commit {
        end: Lsn,
    },
    Relation(Relation),
    /// An insert, an update or a delete, whose rows [`rows`] parses.
    Change {
        table: u32,
    },
    Truncate {
        tables: Vec<u32>,
    },
    /// A message that says nothing about rows.
    Other,
}

/// What a transaction starts with.
#[derive(Clone, Copy)]
pub(super) struct Begin {
    /// The place of its commit.
    pub lsn: Lsn,
    /// When it committed, in microseconds since 1970.
    pub time_us: i64,
    pub xid: u32,
}

/// A table as it was when the changes that follow were made.
pub(super) struct Relation {
    pub oid: u32,
    /// Whether its old rows have all their values.
    pub has_full_identity: bool,
    pub columns: Vec<RelationColumn>,
}

pub(super) struct RelationColumn {
    pub name: String,
    /// Whether old rows have its value.
    pub is_identity: bool,
    pub type_oid: u32,
    pub type_modifier: i32,
}

fn take_u32(bytes: &mut &[u8]) -> Option<u32> {
    take(bytes).map(u32::from_be_bytes)
}

pub(super) fn take_lsn(bytes: &mut &[u8]) -> Option<Lsn> {
    take(bytes).map(u64::from_be_bytes).map(Lsn)
}

fn take_name(bytes: &mut &[u8]) -> Option<String> {
    let len = bytes.iter().position(|&byte| byte == 0)?;
    Some(String::from_utf8_lossy(&bytes.split_off(..=len)?[..len]).into())
}

/// Parses a message. `None` says that it is malformed.
pub(super) fn parse(mut message: &[u8]) -> Option<Message> {
    let bytes = &mut message;
    Some(match take(bytes)? {
        [b'B'] => Message::Begin(Begin {
            lsn: take_lsn(bytes)?,
            time_us: i64::from_be_bytes(take(bytes)?).saturating_add(EPOCH_US),
            xid: take_u32(bytes)?,
        }),
        [b'C'] => Message::Commit { end: take::<9>(bytes).and_then(|_| take_lsn(bytes))? },
        [b'R'] => Message::Relation(relation(bytes)?),
        [b'I' | b'U' | b'D'] => Message::Change { table: take_u32(bytes)? },
        [b'T'] => {
            let count = take_u32(bytes)?;
            take::<1>(bytes)?;
            Message::Truncate {
                tables: (0..count).map(|_| take_u32(bytes)).collect::<Option<_>>()?,
            }
        }
        [b'O' | b'Y' | b'M'] => Message::Other,
        _ => return None,
    })
}

fn relation(bytes: &mut &[u8]) -> Option<Relation> {
    let oid = take_u32(bytes)?;
    let _schema_and_table = (take_name(bytes)?, take_name(bytes)?);
    let has_full_identity = take(bytes)? == *b"f";
    let column = |bytes: &mut &[u8]| {
        Some(RelationColumn {
            is_identity: take::<1>(bytes)?[0] & 1 == 1,
            name: take_name(bytes)?,
            type_oid: take_u32(bytes)?,
            type_modifier: i32::from_be_bytes(take(bytes)?),
        })
    };
    let columns = (0..u16::from_be_bytes(take(bytes)?)).map(|_| column(bytes));
    Some(Relation { oid, has_full_identity, columns: columns.collect::<Option<_>>()? })
}

/// Whether the message of a change is that of an update with an old row.
pub(super) fn is_update_with_old_row(message: &[u8]) -> bool {
    matches!(message, [b'U', _, _, _, _, b'K' | b'O', ..])
}

/// The old and the new row in the message of a change. A value that the new row leaves out is taken
/// from the old one, if that has it.
pub(super) fn rows(message: &[u8]) -> Option<[Option<Vec<Cell<'_>>>; 2]> {
    let bytes = &mut message.get(5..)?;
    let mut rows = [None, None];
    while let Some([tag]) = take(bytes) {
        let count = u16::from_be_bytes(take(bytes)?);
        let mut cells = Vec::with_capacity(count.into());
        for _ in 0..count {
            cells.push(take_cell(bytes).filter(|cell| !matches!(cell, Cell::Kept(_)))?);
        }
        rows[usize::from(tag == b'N')] = Some(cells);
    }
    if let [Some(old), Some(new)] = &mut rows {
        for (old, new) in old.iter().zip(new) {
            if *new == Cell::Unchanged && matches!(old, Cell::Text(_)) {
                *new = old.clone();
            }
        }
    }
    Some(rows)
}
