//! How a regular join keeps the rows of one side and key. A few are in the key's own row. More go
//! to pages: numbered ones if rows only come, and else one for each row, by its hash.

use crate::data::{Row, Value, fingerprint};
use leister::Result;
use leister::keyed::MapState;
use serde::{Deserialize, Serialize, Serializer};

pub(super) type Context<'a> = leister::keyed::Context<'a, Value, Row>;

const MAX_INLINE: usize = 16;
const PAGE_ENTRIES: usize = 256;

#[derive(Clone, Deserialize)]
#[serde(from = "(Row, i64, i64, i64)")]
pub(super) struct Entry {
    pub row: Row,
    /// Below zero if the row was taken back before it came.
    pub count: i64,
    /// How many partners it has, where the key's total does not tell.
    pub partners: i64,
    /// When it was written, if there is a time to live.
    since_ms: i64,
}

#[derive(Clone, Default, Deserialize)]
#[serde(from = "(Vec<Entry>, i64, u64, u64)")]
pub(super) struct Held {
    pub inline: Vec<Entry>,
    /// How many rows there are, unless they expire.
    pub total: i64,
    pub pages: u64,
    next_page: u64,
}

/// A change of how often a side has some row.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Move {
    pub row: Row,
    pub count: i64,
    /// The part of that which is above zero, and so shows in results.
    pub effect: i64,
    pub partners: i64,
}

/// Stores a struct without the names of its fields.
macro_rules! as_tuple {
    ($name:ident { $($field:ident: $ty:ty),* }) => {
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                ($(&self.$field),*).serialize(out)
            }
        }

        impl From<($($ty),*)> for $name {
            fn from(($($field),*): ($($ty),*)) -> Self {
                Self { $($field),* }
            }
        }
    };
}

as_tuple!(Entry { row: Row, count: i64, partners: i64, since_ms: i64 });
as_tuple!(Held { inline: Vec<Entry>, total: i64, pages: u64, next_page: u64 });

impl Held {
    pub fn is_empty(&self) -> bool {
        self.inline.is_empty() && self.pages == 0
    }
}

pub(super) struct Sides {
    pub pages: MapState<(usize, u64), Vec<Entry>>,
    pub updates: [bool; 2],
    pub ttl_ms: Option<i64>,
}

impl Sides {
    pub fn is_alive(&self, entry: &Entry, now_ms: i64) -> bool {
        self.ttl_ms.is_none_or(|ttl_ms| now_ms - entry.since_ms < ttl_ms)
    }

    /// Works out a move's effect. No other move of its task may have the same row.
    pub fn weigh(
        &self,
        held: &Held,
        side: usize,
        step: &mut Move,
        context: &mut Context,
    ) -> Result<()> {
        if self.updates[side] {
            let now_ms = context.processing_time();
            let entries = match held.pages {
                0 => Some(&held.inline),
                _ => self.pages.get(context, &(side, fingerprint(&step.row).0))?,
            };
            let same = entries
                .into_iter()
                .flatten()
                .filter(|it| it.row == step.row && self.is_alive(it, now_ms));
            let count: i64 = same.map(|entry| entry.count).sum();
            step.effect = (count + step.count).max(0) - count.max(0);
        }
        Ok(())
    }

    /// Tells `told` of each row that comes or goes: its partners, and by how many it changes.
    pub fn store(
        &self,
        held: &mut Held,
        side: usize,
        moves: Vec<Move>,
        context: &mut Context,
        mut told: impl FnMut(&Row, i64, i64),
    ) -> Result<()> {
        let now_ms = self.ttl_ms.map_or(0, |_| context.processing_time());
        for step in moves {
            held.total += step.effect;
            if !self.updates[side] {
                let last = held.inline.len().saturating_sub(1);
                self.apply(&mut held.inline, last, step, now_ms, &mut told);
            } else if held.pages > 0 {
                let page = (side, fingerprint(&step.row).0);
                self.edit(held, page, context, |entries| {
                    self.apply(entries, 0, step, now_ms, &mut told)
                })?;
            } else {
                self.apply(&mut held.inline, 0, step, now_ms, &mut told);
                if held.inline.len() > MAX_INLINE {
                    for entry in std::mem::take(&mut held.inline) {
                        self.edit(held, (side, fingerprint(&entry.row).0), context, |it| {
                            it.push(entry)
                        })?;
                    }
                }
            }
        }
        if held.inline.len() > MAX_INLINE {
            let mut entries = std::mem::take(&mut held.inline).into_iter();
            while entries.len() > 0 {
                let page = Vec::from_iter(entries.by_ref().take(PAGE_ENTRIES));
                self.pages.put(context, &(side, held.next_page), page)?;
                (held.pages, held.next_page) = (held.pages + 1, held.next_page + 1);
            }
        }
        Ok(())
    }

    pub fn edit(
        &self,
        held: &mut Held,
        page: (usize, u64),
        context: &mut Context,
        change: impl FnOnce(&mut Vec<Entry>),
    ) -> Result<()> {
        self.pages.update(context, &page, |entries| {
            held.pages += u64::from(entries.is_none());
            change(entries.get_or_insert_default());
            held.pages -= u64::from(entries.take_if(|it| it.is_empty()).is_some());
        })
    }

    /// Applies a move to the entries from `first` on. With a time to live, the same row may have
    /// had other partners before, and one that has expired cannot be taken back.
    fn apply(
        &self,
        entries: &mut Vec<Entry>,
        first: usize,
        Move { row, count, effect, partners }: Move,
        since_ms: i64,
        told: &mut impl FnMut(&Row, i64, i64),
    ) {
        let expires = self.ttl_ms.is_some();
        let mut same =
            entries[first..].iter_mut().filter(|it| it.row == row && self.is_alive(it, since_ms));
        if expires && count < 0 {
            let mut left = -effect;
            for entry in same {
                let taken = left.min(entry.count);
                (entry.count, left) = (entry.count - taken, left - taken);
                told(&row, entry.partners, -taken);
            }
        } else {
            told(&row, partners, effect);
            match same.find(|it| !expires || it.partners == partners) {
                Some(entry) => {
                    *entry = Entry { row, count: entry.count + count, partners, since_ms }
                }
                None => return entries.push(Entry { row, count, partners, since_ms }),
            }
        }
        if first == 0 {
            entries.retain(|entry| entry.count != 0);
        }
    }
}
