//! Time to live: the settings, and the stamp that a row carries for them.

use crate::changelog::shape::TimeDomain;
use crate::clock::duration_ms;
use std::time::Duration;

/// The stamp of a row whose age is not known yet. The next sweep gives it the time.
pub(super) const UNSTAMPED: i64 = i64::MIN;
/// A stamp follows the value, as a MessagePack `int 64`. Whoever reads only the value ignores it.
const STAMP_BYTES: usize = 9;

/// How long a value, map entry or list element lasts. It is gone at exactly that age.
///
/// The setting is not stored, so a new duration applies to old rows too. When it is turned on for
/// a state that has rows, their age counts from then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Ttl {
    pub(crate) ms: i64,
    pub(crate) domain: TimeDomain,
    pub(super) refresh_on_read: bool,
    pub(super) return_expired: bool,
}

impl Ttl {
    /// Rows last this long after they were last written, by the batches' clock.
    pub fn processing_time(duration: Duration) -> Self {
        let (ms, domain) = (duration_ms(duration), TimeDomain::Processing);
        Self { ms, domain, refresh_on_read: false, return_expired: false }
    }

    /// Rows last this long in event time. The time is that of the current record or the watermark,
    /// whichever is later.
    pub fn event_time(duration: Duration) -> Self {
        Self { domain: TimeDomain::Event, ..Self::processing_time(duration) }
    }

    /// Reading a row renews it too.
    pub fn refresh_on_read(self) -> Self {
        Self { refresh_on_read: true, ..self }
    }

    /// An expired row that has not been swept yet is returned by one more read, which removes it.
    pub fn return_expired(self) -> Self {
        Self { return_expired: true, ..self }
    }

    #[inline]
    pub(super) fn has_expired(&self, stamp: i64, now: i64) -> bool {
        stamp != UNSTAMPED && stamp.saturating_add(self.ms) <= now
    }
}

pub(super) fn append_stamp(stamp: i64, value: &mut Vec<u8>) {
    value.push(0xd3);
    value.extend_from_slice(&stamp.to_be_bytes());
}

/// A stored value without its stamp, and the stamp.
pub(super) fn split_stamp(stored: &[u8]) -> (&[u8], i64) {
    match stored.split_last_chunk::<STAMP_BYTES>() {
        Some((value, [_, stamp @ ..])) => (value, i64::from_be_bytes(*stamp)),
        None => (stored, UNSTAMPED),
    }
}
