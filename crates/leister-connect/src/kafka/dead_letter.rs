//! A message as a dead letter, and that letter as a message again when it is replayed.

use super::message::{Message, NO_TIME, put, put_field};
use super::partition::Partition;
use super::split::Split;
use leister::spout::{DeadLetter, Origin, SpoutContext};
use leister::{Error, Result};
use std::collections::{BTreeMap, BTreeSet};

/// What stands between the partition and the offset in a letter's position.
const OFFSET: &str = ", offset ";
const KEY: &str = "key";
const TIMESTAMP: &str = "timestamp";
/// The start of the name of a header's part.
const HEADER: &str = "header.";
/// The part that marks a message with no value. Its letter's record is its key.
const TOMBSTONE: &str = "tombstone";

/// The origin of a message, with all that is needed to make it again.
pub(super) fn origin(partition: &Partition, message: &Message) -> Origin {
    let mut origin = Origin::at(format_args!("{partition}{OFFSET}{}", message.offset()));
    origin = match (message.key(), message.value()) {
        (Some(key), Some(value)) => origin.with_record(value).with_part(KEY, key),
        (None, Some(value)) => origin.with_record(value),
        (key, None) => origin.with_record(key.unwrap_or_default()).with_part(TOMBSTONE, "true"),
    };
    if let Some(timestamp_ms) = message.timestamp_ms() {
        origin = origin.with_part(TIMESTAMP, timestamp_ms.to_string());
    }
    let headers = message.headers().filter_map(|(name, value)| Some((name, value?)));
    headers.fold(origin, |origin, (name, value)| origin.with_part(format!("{HEADER}{name}"), value))
}

/// The partition and the offset of a letter's message.
fn place_of(letter: DeadLetter) -> Option<(Partition, i64)> {
    let (name, offset) = letter.position().rsplit_once(OFFSET)?;
    Partition::parse(name).zip(offset.parse().ok())
}

/// By partition, the offsets of the messages whose dead letters have been replayed.
pub(super) fn replaced_offsets(context: &SpoutContext) -> BTreeMap<Partition, BTreeSet<i64>> {
    let mut offsets = BTreeMap::<_, BTreeSet<_>>::new();
    context.each_replayed(|letter| {
        if let Some((partition, offset)) = place_of(letter) {
            offsets.entry(partition).or_default().insert(offset);
        }
    });
    offsets
}

/// A split that has the letter's message.
pub(super) fn split_of(letter: DeadLetter) -> Result<Split> {
    let (partition, offset) = place_of(letter).ok_or_else(|| {
        Error::input(format!("the position of a message is like \"TOPIC-0{OFFSET}42\""))
    })?;
    let timestamp_ms = letter.part(TIMESTAMP).map_or(Ok(NO_TIME), |text| {
        let timestamp_ms = String::from_utf8_lossy(text).parse();
        timestamp_ms.map_err(|_| Error::input("the timestamp must be the milliseconds since 1970"))
    })?;
    let (key, value) = if letter.part(TOMBSTONE).is_some_and(|mark| mark == b"true") {
        (Some(letter.record()).filter(|key| !key.is_empty()), None)
    } else {
        (letter.part(KEY), Some(letter.record()))
    };
    let mut headers = Vec::new();
    for (name, value) in letter.parts() {
        if let Some(name) = name.strip_prefix(HEADER) {
            put_field(Some(name.as_bytes()), &mut headers);
            put_field(Some(value), &mut headers);
        }
    }
    let mut message = Vec::new();
    put([offset, timestamp_ms], [key, value, Some(&headers)], &mut message);
    Ok(Split {
        count: 1,
        sent: Some(message),
        ..Split::without_messages(&partition, offset, offset)
    })
}
