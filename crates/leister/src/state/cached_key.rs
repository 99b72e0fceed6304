//! The keys of a table's rows, in two words each. A long one lies in a buffer that all share, so
//! that no row costs an allocation for its key.

use crate::codec::short;
use foldhash::fast::RandomState;
use std::hash::{BuildHasher, Hasher};

const INLINE_BYTES: usize = 15;
const IS_LONG: u8 = u8::MAX;

/// The key, padded with zeros, then its length. For a long key: where it starts, in eight bytes,
/// its length, in four, and at last `IS_LONG`.
#[derive(Clone, Copy)]
pub(super) struct CachedKey([u8; 16]);

/// A key that is being looked for.
#[derive(Clone, Copy)]
pub(super) struct Sought<'a> {
    pub hash: u64,
    bytes: &'a [u8],
    /// Its cached form, if it is short.
    inline: u128,
}

#[derive(Default)]
pub(super) struct Keys {
    long: Vec<u8>,
    hasher: RandomState,
}

impl CachedKey {
    #[inline]
    fn is_long(&self) -> bool {
        self.0[INLINE_BYTES] == IS_LONG
    }

    /// What it takes of the shared buffer.
    #[inline]
    pub fn long_bytes(&self) -> usize {
        if self.is_long() { (u128::from_le_bytes(self.0) >> 64) as u32 as usize } else { 0 }
    }
}

impl Keys {
    #[inline(always)]
    pub fn seek<'a>(&self, bytes: &'a [u8]) -> Sought<'a> {
        let (mut hasher, mut inline) = (self.hasher.build_hasher(), 0);
        if bytes.len() <= INLINE_BYTES {
            inline = short::head(bytes) | (bytes.len() as u128) << 120;
            hasher.write_u128(inline);
        } else {
            hasher.write(bytes);
        }
        Sought { hash: hasher.finish(), bytes, inline }
    }

    #[inline(always)]
    pub fn is(&self, key: &CachedKey, sought: Sought) -> bool {
        match sought.bytes.len() {
            ..=INLINE_BYTES => u128::from_le_bytes(key.0) == sought.inline,
            _ => self.get(key) == sought.bytes,
        }
    }

    #[inline(always)]
    pub fn add(&mut self, Sought { bytes, inline, .. }: Sought) -> CachedKey {
        if bytes.len() <= INLINE_BYTES {
            CachedKey(inline.to_le_bytes())
        } else {
            self.store(bytes)
        }
    }

    fn store(&mut self, bytes: &[u8]) -> CachedKey {
        let place =
            u128::from(IS_LONG) << 120 | (bytes.len() as u128) << 64 | self.long.len() as u128;
        self.long.extend_from_slice(bytes);
        CachedKey(place.to_le_bytes())
    }

    #[inline(always)]
    pub fn get<'a>(&'a self, key: &'a CachedKey) -> &'a [u8] {
        match key.is_long() {
            true => &self.long[u128::from_le_bytes(key.0) as usize..][..key.long_bytes()],
            false => &key.0[..usize::from(key.0[INLINE_BYTES]) & INLINE_BYTES],
        }
    }

    /// A key's first twelve bytes and its entry's number make one integer, which sorts fast.
    #[inline(always)]
    pub fn sort_key(&self, key: &CachedKey, entry: u32) -> u128 {
        let prefix = match key.is_long() {
            true => short::sort_prefix(self.get(key)),
            false => u128::from_be_bytes(key.0),
        };
        prefix >> 32 << 32 | u128::from(entry)
    }

    /// Forgets all long keys but those that `kept` gives.
    pub fn retain<'a>(&mut self, kept: impl Iterator<Item = &'a mut CachedKey>) {
        let old = Self { long: std::mem::take(&mut self.long), hasher: self.hasher.clone() };
        kept.filter(|key| key.is_long()).for_each(|key| *key = self.store(old.get(key)));
    }
}
