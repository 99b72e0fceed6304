//! What the spout remembers of the objects that it has read.
//!
//! Neither names nor times say which objects are new: a name may sort before those that were read,
//! and an upload in parts has the time at which it began. So each object has a small *entry*, with a
//! hash of its key. The entries are kept in *pages*, each of which is a position, so that a commit
//! holds only the page that it changes.

use leister::files::TextOffset;
use leister::s3::Object;
use leister::spout::Plan;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use xxhash_rust::xxh3::xxh3_64;

/// The name of the summary's position, which is also the partition of every split.
pub(super) const OBJECTS: &str = "objects";
const ENTRY_BYTES: usize = 24;
const ENTRIES_PER_PAGE: usize = 128;
/// The version of an entry whose object has not been read to its end.
pub(super) const UNFINISHED: u32 = 0;

#[derive(Clone, Serialize, Deserialize)]
pub(in super::super) enum Position {
    Summary(Summary),
    /// Entries, in the order in which their objects were begun.
    Page(ByteBuf),
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(in super::super) struct Summary {
    /// A random number that changes with any position, and so tells whether a planner is still valid.
    pub(super) token: u64,
    /// The number of the page that gets new entries.
    pub(super) last_page: u32,
    /// The sum of all entries' extents.
    pub(super) extent: u64,
    /// How many entries have been forgotten, because their objects were deleted.
    pub(super) forgotten: u64,
    pub(super) unfinished: Option<Unfinished>,
}

/// The object that is being read.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Unfinished {
    pub key: String,
    pub etag: String,
    pub page: u32,
    pub offset: TextOffset,
}

/// How far one object has been read. It is stored as its fields, in little-endian order.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Entry {
    pub key_hash: u64,
    /// How many decompressed bytes of a text, or how many numbered records, have been read.
    pub extent: u64,
    /// The checksum of those bytes, or of the whole object.
    pub checksum: u32,
    /// The object's [`version`], or `UNFINISHED`.
    pub version: u32,
}

pub(super) fn key_hash(key: &str) -> u64 {
    xxh3_64(key.as_bytes())
}

/// A number that changes with an object's content.
pub(super) fn version(object: &Object) -> u32 {
    (xxhash_rust::xxh3::xxh3_64_with_seed(object.etag.as_bytes(), object.bytes) as u32).max(1)
}

impl Entry {
    fn parse(bytes: &[u8; ENTRY_BYTES]) -> Self {
        let word = |at: usize| u64::from_le_bytes(bytes.as_chunks().0[at]);
        let (checksum, version) = (word(2) as u32, (word(2) >> 32) as u32);
        Self { key_hash: word(0), extent: word(1), checksum, version }
    }

    fn to_bytes(self) -> [[u8; 8]; 3] {
        let last = u64::from(self.version) << 32 | u64::from(self.checksum);
        [self.key_hash, self.extent, last].map(u64::to_le_bytes)
    }
}

pub(super) fn page_name(page: u32) -> String {
    format!("read {page:08}")
}

pub(super) fn summary(position: Option<&Position>) -> Summary {
    if let Some(Position::Summary(summary)) = position {
        summary.clone()
    } else {
        Summary::default()
    }
}

fn entries(position: Option<&Position>) -> impl Iterator<Item = Entry> {
    let bytes = if let Some(Position::Page(bytes)) = position { &bytes[..] } else { &[] };
    bytes.as_chunks().0.iter().map(Entry::parse)
}

/// The entry for a key in a page.
pub(super) fn entry_in(page: Option<&Position>, key_hash: u64) -> Option<Entry> {
    entries(page).find(|entry| entry.key_hash == key_hash)
}

fn set_page<S>(plan: &mut Plan<Position, S>, name: &str, entries: &[Entry]) {
    if entries.is_empty() {
        return plan.remove_position(name);
    }
    let bytes = Vec::from_iter(entries.iter().flat_map(|entry| entry.to_bytes()).flatten());
    plan.set_position(name, Position::Page(bytes.into()));
}

impl Summary {
    /// Stores an entry in the `page` that has its key, or else in the last. Returns that page.
    pub(super) fn store<S>(
        &mut self,
        plan: &mut Plan<Position, S>,
        page: Option<u32>,
        entry: Entry,
    ) -> u32 {
        if entries(plan.position(&page_name(self.last_page))).count() >= ENTRIES_PER_PAGE {
            self.last_page += 1;
        }
        let page = page.unwrap_or(self.last_page);
        let name = page_name(page);
        let mut all = Vec::from_iter(entries(plan.position(&name)));
        match all.iter_mut().find(|own| own.key_hash == entry.key_hash) {
            Some(own) => self.extent -= std::mem::replace(own, entry).extent,
            None => all.push(entry),
        }
        self.extent += entry.extent;
        set_page(plan, &name, &all);
        self.token = fastrand::u64(1..);
        page
    }

    /// Removes entries.
    pub(super) fn forget<S>(&mut self, plan: &mut Plan<Position, S>, gone: &[Known]) {
        for gone in gone.chunk_by(|one, other| one.page == other.page) {
            let name = page_name(gone[0].page);
            let is_gone = |entry: &Entry| gone.iter().any(|own| own.key_hash == entry.key_hash);
            let (gone, kept): (Vec<_>, Vec<_>) = entries(plan.position(&name)).partition(is_gone);
            self.extent -= gone.iter().map(|entry| entry.extent).sum::<u64>();
            self.forgotten += gone.len() as u64;
            set_page(plan, &name, &kept);
            self.token = fastrand::u64(1..);
        }
    }
}

/// Where an entry is.
#[derive(Clone, Copy)]
pub(super) struct Known {
    pub key_hash: u64,
    pub page: u32,
    /// Its index in the page.
    pub place: u16,
    /// Whether the listing has come to its object.
    pub is_listed: bool,
}

/// All entries by their key's hash, for one listing.
#[derive(Default)]
pub(super) struct Index(Vec<Known>);

impl Index {
    pub fn new<'a>(positions: impl Iterator<Item = (&'a str, &'a Position)>) -> Self {
        let mut all = Vec::new();
        for (name, position) in positions {
            let Some(Ok(page)) = name.strip_prefix("read ").map(str::parse) else { continue };
            all.extend(entries(Some(position)).zip(0..).map(|(Entry { key_hash, .. }, place)| {
                Known { key_hash, page, place, is_listed: false }
            }));
        }
        all.sort_unstable_by_key(|known| known.key_hash);
        Self(all)
    }

    /// Finds a key's entry, and notes that its object exists.
    pub fn visit(&mut self, key_hash: u64) -> Option<Known> {
        let at = self.0.binary_search_by_key(&key_hash, |known| known.key_hash).ok()?;
        self.0[at].is_listed = true;
        Some(self.0[at])
    }

    /// The entries whose objects the listing has not come to, the oldest first.
    pub fn unlisted(&self) -> Vec<Known> {
        let mut unlisted = Vec::from_iter(self.0.iter().filter(|known| !known.is_listed).copied());
        unlisted.sort_unstable_by_key(|known| (known.page, known.place));
        unlisted
    }
}
