//! Looking rows up in a database, in bulk and through a cache.

use super::options::Options;
use crate::data::text::{Reading, Unreadable, malformed};
use crate::data::types::Type;
use crate::data::{Row, Value, json, time};
use crate::mistake::{Result, refuse};
use leister_connect::internal::TableLookup;
use lru::LruCache;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// For a cache that is given only a time.
const DEFAULT_KEYS: usize = 100_000;

#[derive(Clone, Copy)]
pub(crate) struct Caching {
    keys: NonZeroUsize,
    lifetime: Duration,
    keeps_misses: bool,
}

impl Caching {
    /// Each option also has the name that Flink's older versions give it.
    pub(super) fn new(options: &mut Options) -> Result<Option<Self>> {
        let mode = options.choice("lookup.cache", &["NONE", "PARTIAL"])?;
        let keys = options.number("lookup.partial-cache.max-rows")?;
        let keys = keys.or(options.number("lookup.cache.max-rows")?);
        let lifetime = options.get("lookup.partial-cache.expire-after-write", time::duration)?;
        let lifetime = lifetime.or(options.get("lookup.cache.ttl", time::duration)?);
        let keeps_misses = options.flag("lookup.partial-cache.cache-missing-key")?;
        let keeps_misses = keeps_misses.or(options.flag("lookup.cache.caching-missing-key")?);
        match (mode, keys.is_some() || lifetime.is_some()) {
            (Some("PARTIAL"), false) => refuse!(
                "a cache needs 'lookup.partial-cache.max-rows' or \
                 'lookup.partial-cache.expire-after-write'"
            ),
            (Some("NONE"), _) | (_, false) => Ok(None),
            _ => Ok(NonZeroUsize::new(keys.unwrap_or(DEFAULT_KEYS)).map(|keys| Self {
                keys,
                lifetime: lifetime.unwrap_or(Duration::MAX),
                keeps_misses: keeps_misses.unwrap_or(true),
            })),
        }
    }
}

/// The rows that have one key.
pub(crate) type Found = Arc<[Row]>;
type Spell = dyn Fn(&Value) -> Vec<String> + Send + Sync;
type Cache = LruCache<Value, (Instant, Found)>;

pub(crate) struct Lookup {
    pub(super) table: TableLookup,
    /// The name and the type of each column.
    pub(super) columns: Vec<(String, Type)>,
    /// A key's parts as text.
    pub(super) spell: Box<Spell>,
    pub(super) reading: Reading,
    pub(super) caching: Option<Caching>,
    pub(super) cache: Mutex<Option<Cache>>,
}

impl Lookup {
    fn cache(&self) -> MutexGuard<'_, Option<Cache>> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The rows of each key. No two keys may be the same.
    pub fn get(&self, keys: &[&Value]) -> leister::Result<Vec<Found>> {
        let (now, mut found) = (Instant::now(), vec![None; keys.len()]);
        if let (Some(cache), Some(caching)) = (&mut *self.cache(), self.caching) {
            for (key, found) in keys.iter().zip(&mut found) {
                let fresh = cache.get(*key).filter(|(since, _)| now - *since < caching.lifetime);
                *found = fresh.map(|(_, rows)| rows.clone());
            }
        }
        let missing = Vec::from_iter((0..keys.len()).filter(|&at| found[at].is_none()));
        let mut fetched = vec![Vec::new(); missing.len()];
        if !missing.is_empty() {
            let texts = Vec::from_iter(missing.iter().map(|&at| (self.spell)(keys[at])));
            for (index, cells) in self.table.get(&texts)? {
                let value = |(cell, (name, ty)): (&Option<String>, &(String, Type))| {
                    let value = cell.as_ref().map_or(Ok(Value::Null), |text| self.read(text, ty));
                    let place = format_args!("in the row that was looked up by {:?}", texts[index]);
                    value.map_err(|why| leister::internal::firm(why.within(place).in_column(name)))
                };
                fetched[index]
                    .push(cells.iter().zip(&self.columns).map(value).collect::<Result<_, _>>()?);
            }
        }
        let cache = &mut *self.cache();
        for (at, rows) in missing.into_iter().zip(fetched) {
            let rows: &mut Found = found[at].insert(rows.into());
            if let Some(caching) = self.caching.filter(|it| it.keeps_misses || !rows.is_empty()) {
                let cache = cache.get_or_insert_with(|| LruCache::sparse(caching.keys));
                cache.put(keys[at].clone(), (now, rows.clone()));
            }
        }
        Ok(found.into_iter().flatten().collect())
    }

    /// The reverse of what the sinks write.
    fn read(&self, text: &str, ty: &Type) -> Result<Value, Unreadable> {
        match ty {
            Type::Binary => {
                let digits = text.strip_prefix("\\x").and_then(|digits| hex::decode(digits).ok());
                digits.map(|it| Value::Bytes(it.into())).ok_or_else(|| malformed(text, ty, ""))
            }
            _ if ty.is_nested() => json::read(text, ty, &self.reading),
            _ => self.reading.value(text, ty),
        }
    }
}
