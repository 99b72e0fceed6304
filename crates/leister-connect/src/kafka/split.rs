//! `Split`, the spout's unit of work: a range of offsets in one partition.

use super::message::Message;
use super::partition::Partition;
use super::position::{Fingerprint, Position};
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use std::collections::BTreeSet;
use std::sync::OnceLock;

/// The size of a full split, which is a few milliseconds of work.
pub(super) const SPLIT_BYTES: usize = 512 << 10;

/// A range of offsets in one partition.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Split {
    pub(super) partition: Partition,
    pub(super) from: i64,
    pub(super) to: i64,
    /// The number of messages. Transaction markers and compaction leave gaps among the offsets.
    pub(super) count: u64,
    /// The last message, by which a replay knows that the topic is the same.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) last: Option<Fingerprint>,
    /// The keys whose tombstones Kafka has dropped unread. A split that has these has no messages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) deleted_keys: Vec<ByteBuf>,
    /// In a second reading: the offsets of the messages whose dead letters have been replayed.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(super) replaced: BTreeSet<i64>,
    /// The messages, encoded. They are not stored, so a replay fetches them again.
    #[serde(skip)]
    pub(super) messages: OnceLock<Vec<u8>>,
    /// The messages, while the split is on its way to another member of a cluster, or that of a
    /// replayed dead letter.
    #[serde(default, skip_serializing_if = "Option::is_none", with = "serde_bytes")]
    pub(super) sent: Option<Vec<u8>>,
}

impl Split {
    /// A split that passes only transaction markers, so that the consumer group moves past them
    /// too.
    pub(super) fn without_messages(partition: &Partition, from: i64, to: i64) -> Self {
        Self {
            partition: partition.clone(),
            from,
            to,
            count: 0,
            last: None,
            deleted_keys: Vec::new(),
            replaced: BTreeSet::new(),
            messages: OnceLock::new(),
            sent: None,
        }
    }

    /// A split that only deletes `keys`, in a partition that stays at `offset`.
    pub(super) fn deleting(partition: &Partition, offset: i64, keys: Vec<ByteBuf>) -> Self {
        Self { deleted_keys: keys, ..Self::without_messages(partition, offset, offset) }
    }

    /// Moves `position`, which is at the split's start, past it.
    pub(super) fn advance(&self, position: &mut Position) {
        position.offset = self.to;
        position.last = self.last.or(position.last);
        position.messages = position.messages.map(|messages| messages + self.count);
    }

    pub(super) fn is_full(&self) -> bool {
        self.messages.get().is_some_and(|bytes| bytes.len() >= SPLIT_BYTES)
    }

    pub(super) fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        Message::all_in(
            self.messages.get().map_or(&[], Vec::as_slice),
            &self.partition.topic,
            self.partition.number,
        )
    }
}
