//! The rules that make a replayed txid harmless to a map in an outside database.

use super::layout::{self, KeyForm, Stamped};
use super::{BackingMap, Put, Role, Semantics, State, StateContext, Stored};
use crate::codec::{Data, Key};
use crate::error::{Error, Result};
use foldhash::{HashMap, HashSet};
use lru::LruCache;
use serde_json::value::RawValue;
use std::collections::hash_map::Entry;
use std::marker::PhantomData;
use std::num::NonZeroUsize;

/// One partition's view of an [`OutsideMap`](super::OutsideMap), as an updater or a query gets it.
pub struct StampedMap<K, V> {
    backing: Box<dyn BackingMap>,
    semantics: Semantics,
    key_form: KeyForm,
    context: StateContext,
    /// What the database holds, missing rows included.
    cache: Option<LruCache<String, Option<Stored>>>,
    claimed: bool,
    committing: bool,
    /// The keys that this attempt has written. The newest are indexed only if it calls again.
    written: HashSet<String>,
    just_written: Vec<Put>,
    types: PhantomData<fn() -> (K, V)>,
}

impl<K: Key, V: Data> StampedMap<K, V> {
    pub(super) fn new(
        backing: Box<dyn BackingMap>,
        semantics: Semantics,
        cached_keys: Option<NonZeroUsize>,
        context: &StateContext,
    ) -> Self {
        Self {
            backing,
            semantics,
            key_form: KeyForm::of::<K>(),
            context: context.clone(),
            // A reader's cache would never hear of the writer's changes.
            cache: cached_keys.filter(|_| context.role != Role::Reader).map(LruCache::sparse),
            claimed: false,
            committing: false,
            written: HashSet::default(),
            just_written: Vec::new(),
            types: PhantomData,
        }
    }

    /// The value of each key, in one read. In an update, that includes what this attempt has
    /// written. In a query on an opaque map, it leaves out what is not committed.
    pub fn multi_get(&mut self, keys: &[K]) -> Result<Vec<Option<V>>> {
        let texts: Vec<_> =
            keys.iter().map(|key| self.key_form.text(key)).collect::<Result<_>>()?;
        let texts: Vec<_> = texts.iter().map(String::as_str).collect();
        let committed = self.context.journal.committed_txid();
        let rows = self.read(&texts)?;
        let value = |(key, stored): (&&str, &Option<Stored>)| {
            let row = self.parse(key, stored)?;
            let is_uncommitted = match self.committing {
                true => self.is_from_earlier_attempt(key, &row),
                false => row.txid > committed && self.context.role != Role::Static,
            };
            self.decode(
                key,
                if is_uncommitted && self.semantics == Semantics::Opaque {
                    row.previous
                } else {
                    row.value
                },
            )
        };
        texts.iter().zip(&rows).map(value).collect()
    }

    /// Applies updates in order, in one read and one write, and returns each key once with its new
    /// value. `None` is a missing value. A transactional map skips a key that an earlier attempt at
    /// this txid wrote, so there, give all of a key's updates in one call.
    pub fn multi_update<U>(
        &mut self,
        updates: impl IntoIterator<Item = (K, U)>,
        apply: impl FnMut(&mut Option<V>, U) -> Result<()>,
    ) -> Result<Vec<(K, Option<V>)>> {
        self.update(updates, self.semantics == Semantics::Transactional, apply)
    }

    /// Sets values, whatever was there. In a transactional map a replay reads what the earlier
    /// attempt put, so work out a value from the old one with `multi_update`, never with a get and
    /// a put.
    pub fn multi_put(&mut self, rows: impl IntoIterator<Item = (K, V)>) -> Result<()> {
        let set = |value: &mut Option<V>, new| {
            *value = Some(new);
            Ok(())
        };
        self.update(rows, false, set).map(drop)
    }

    fn update<U>(
        &mut self,
        updates: impl IntoIterator<Item = (K, U)>,
        skip_replayed: bool,
        mut apply: impl FnMut(&mut Option<V>, U) -> Result<()>,
    ) -> Result<Vec<(K, Option<V>)>> {
        if !self.committing {
            return Err(Error::usage(
                "a query cannot write; update the map with partition_persist",
            ));
        }
        let (keys, updates): (Vec<K>, Vec<U>) = updates.into_iter().unzip();
        let mut texts: Vec<_> =
            keys.iter().map(|key| self.key_form.text(key)).collect::<Result<_>>()?;
        let (distinct, places) = distinct(&texts);
        let rows = self.read(&distinct)?;

        // For each distinct key: its value, the one to store as previous, and whether to skip it.
        let mut values = Vec::with_capacity(distinct.len());
        for (key, stored) in distinct.iter().zip(&rows) {
            let row = self.parse(key, stored)?;
            let replayed = self.is_from_earlier_attempt(key, &row);
            let start = if replayed && self.semantics == Semantics::Opaque {
                row.previous
            } else {
                row.value
            };
            values.push((
                self.decode(key, start)?,
                self.before_this_txid(&row),
                replayed && skip_replayed,
            ));
        }
        let mut firsts = Vec::with_capacity(distinct.len());
        for (index, ((key, update), place)) in keys.into_iter().zip(updates).zip(places).enumerate()
        {
            firsts.extend((place == firsts.len()).then_some((index, key)));
            if let (value, _, false) = &mut values[place] {
                apply(value, update)?;
            }
        }

        let (txid, mut puts, mut results) = (self.context.batch.txid, Vec::new(), Vec::new());
        for (((index, key), (value, previous, skip)), stored) in
            firsts.into_iter().zip(values).zip(&rows)
        {
            if !skip {
                let text = layout::encode(self.semantics, txid, value.as_ref(), previous)?;
                let version = stored.as_ref().map(Stored::version);
                puts.push(Put { key: std::mem::take(&mut texts[index]), value: text, version });
            }
            results.push((key, value));
        }
        if self.semantics == Semantics::Opaque && !puts.is_empty() {
            self.context.journal.touch(txid, &puts.iter().map(Put::key).collect::<Vec<_>>())?;
        }
        self.write(&mut puts)?;
        self.just_written = puts;
        Ok(results)
    }

    /// Gives `keys` the values they had before this txid. It writes even those that look untouched,
    /// so that an earlier attempt's write, if it is still on its way, is refused.
    fn put_back(&mut self, keys: &[&str]) -> Result<()> {
        let rows = self.fetch(keys)?;
        let put = |(&key, stored): (&&str, &Option<Stored>)| {
            let before = self.before_this_txid(&self.parse(key, stored)?);
            let value = layout::row_text(self.semantics, self.context.batch.txid, &before, before)?;
            Ok(Put { key: key.to_owned(), value, version: stored.as_ref().map(Stored::version) })
        };
        let mut puts: Vec<_> = keys.iter().zip(&rows).map(put).collect::<Result<_>>()?;
        // A process that was fenced before the read, and so saw a later writer's rows, fails here.
        if !keys.is_empty() {
            self.context.journal.touch(self.context.batch.txid, keys)?;
        }
        self.write(&mut puts)?;
        // Some of these keys belong to other partitions.
        self.cache.iter_mut().for_each(LruCache::clear);
        Ok(())
    }

    fn is_from_earlier_attempt(&self, key: &str, row: &Stamped) -> bool {
        row.txid == self.context.batch.txid && !self.written.contains(key)
    }

    fn before_this_txid<'a>(&self, row: &Stamped<'a>) -> Option<&'a RawValue> {
        if row.txid == self.context.batch.txid { row.previous } else { row.value }
    }

    fn parse<'a>(&self, key: &str, stored: &'a Option<Stored>) -> Result<Stamped<'a>> {
        let Some(stored) = stored else { return Ok(Stamped::default()) };
        let row = Stamped::parse(self.semantics, &stored.value)
            .map_err(|error| self.misfit(key, error))?;
        if self.committing && row.txid > self.context.batch.txid {
            return Err(Error::state(format!(
                "the key {key:?} is stamped with txid {}, ahead of this job's {}: another job \
                 writes there, or this job's state is an older copy; use the state that wrote \
                 it, or delete the state's keys and pass --fresh",
                row.txid, self.context.batch.txid
            )));
        }
        Ok(row)
    }

    fn decode(&self, key: &str, value: Option<&RawValue>) -> Result<Option<V>> {
        layout::decode(value).map_err(|error| self.misfit(key, error))
    }

    fn misfit(&self, key: &str, error: serde_json::Error) -> Error {
        Error::usage(format!(
            "the key {key:?} does not hold a {} value of this job's type ({error}); use the \
             semantics and type that wrote it, or another name for the state",
            self.semantics
        ))
    }

    fn read(&mut self, keys: &[&str]) -> Result<Vec<Option<Stored>>> {
        self.written.extend(self.just_written.drain(..).map(|put| put.key));
        let Some(cache) = &mut self.cache else { return self.fetch(keys) };
        let hits: Vec<_> = keys.iter().map(|&key| cache.get(key).cloned()).collect();
        let misses: Vec<_> =
            keys.iter().zip(&hits).filter(|(_, hit)| hit.is_none()).map(|(&key, _)| key).collect();
        let fetched = self.fetch(&misses)?;
        if let Some(cache) = &mut self.cache {
            for (&key, row) in misses.iter().zip(&fetched) {
                cache.put(key.to_owned(), row.clone());
            }
        }
        let mut fetched = fetched.into_iter();
        Ok(hits.into_iter().map(|hit| hit.or_else(|| fetched.next()).flatten()).collect())
    }

    fn fetch(&mut self, keys: &[&str]) -> Result<Vec<Option<Stored>>> {
        let rows = if keys.is_empty() {
            Vec::new()
        } else {
            self.backing.multi_get(keys, &self.context)?
        };
        match rows.len() == keys.len() {
            true => Ok(rows),
            false => Err(Error::failed(format!(
                "multi_get gave {} values for {} keys",
                rows.len(),
                keys.len()
            ))),
        }
    }

    fn write(&mut self, puts: &mut [Put]) -> Result<()> {
        if puts.is_empty() {
            return Ok(());
        }
        // Checked after the read, so that the versions in `puts` are older than any later attempt.
        self.context.journal.expect_current()?;
        let written = self.backing.multi_put(puts, &self.context);
        if let Some(cache) = &mut self.cache {
            for Put { key, value, version } in puts {
                match written {
                    Ok(()) => cache.put(
                        key.clone(),
                        Some(Stored { value: value.clone(), version: version.unwrap_or(0) }),
                    ),
                    Err(_) => cache.pop(key),
                };
            }
        }
        written
    }

    pub(super) fn check_owner(&mut self) -> Result<()> {
        let Role::Writer { first_txid } = self.context.role else { return Ok(()) };
        let mut owner = self.backing.owner(&self.context)?;
        if owner.is_none() && self.context.batch.txid == first_txid {
            self.backing.claim(&self.context)?;
            owner = self.backing.owner(&self.context)?;
        }
        match owner {
            Some(owner) if owner == self.context.job_id() => Ok(()),
            Some(_) => Err(Error::usage(
                "another job, or this one before --fresh, has filled this state in the database; \
                 pass the --state that wrote it, use another database, or delete the state there \
                 along with its leister marker",
            )),
            None => Err(Error::state(
                "the database no longer holds what this job wrote: it was emptied, restarted \
                 without its data, or is another one; restore it, or pass --fresh to fill it again",
            )),
        }
    }
}

/// The different keys in order of first appearance, and the place of each key among them.
fn distinct(keys: &[String]) -> (Vec<&str>, Vec<usize>) {
    let mut seen = HashMap::with_capacity_and_hasher(keys.len(), Default::default());
    let mut distinct = Vec::with_capacity(keys.len());
    let places = keys.iter().map(|key| match seen.entry(key.as_str()) {
        Entry::Occupied(place) => *place.get(),
        Entry::Vacant(place) => {
            distinct.push(key.as_str());
            *place.insert(distinct.len() - 1)
        }
    });
    let places = places.collect();
    (distinct, places)
}

impl<K: Key, V: Data> State for StampedMap<K, V> {
    fn begin_commit(&mut self, context: &StateContext) -> Result<()> {
        (self.context, self.committing) = (context.clone(), true);
        self.written.clear();
        self.just_written.clear();
        if !self.claimed {
            self.check_owner()?;
            context.journal.repair(&mut |keys| self.put_back(keys))?;
            self.claimed = true;
        }
        Ok(())
    }

    fn commit(&mut self, _: &StateContext) -> Result<()> {
        self.committing = false;
        Ok(())
    }
}

impl<K, V> std::fmt::Debug for StampedMap<K, V> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("StampedMap").field(&self.semantics).field(&self.context).finish()
    }
}
