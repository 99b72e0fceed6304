//! What a database must do to hold a map, and the description of a map built on one.

use super::{Semantics, StampedMap, StateContext, StateFactory};
use crate::codec::{Data, Key};
use crate::error::Result;
use std::num::NonZeroUsize;

/// One connection to a database of text keys and JSON values.
///
/// A key is the string itself if the state's keys are strings, `$GLOBAL$` for an ungrouped
/// aggregate, and JSON otherwise. It can hold any character. Keys of two states must not meet, so
/// put [`StateContext::name`] in the key or the table's name. Report an outage with
/// [`Error::unavailable`](crate::Error::unavailable).
pub trait BackingMap: Send + 'static {
    /// The value of each key, in order.
    fn multi_get(&mut self, keys: &[&str], context: &StateContext) -> Result<Vec<Option<Stored>>>;

    /// Writes each value, durably. It need not be all or nothing. No key comes twice.
    fn multi_put(&mut self, puts: &mut [Put], context: &StateContext) -> Result<()>;

    /// The [job id](StateContext::job_id) that `claim` recorded for this state, if any. With these
    /// two methods, a job refuses a database that another has filled, or that has lost its data.
    fn owner(&mut self, context: &StateContext) -> Result<Option<u64>> {
        Ok(Some(context.job_id()))
    }

    /// Records the job id as this state's owner, unless it has one.
    fn claim(&mut self, context: &StateContext) -> Result<()> {
        let _ = context;
        Ok(())
    }
}

impl BackingMap for Box<dyn BackingMap> {
    fn multi_get(&mut self, keys: &[&str], context: &StateContext) -> Result<Vec<Option<Stored>>> {
        (**self).multi_get(keys, context)
    }

    fn multi_put(&mut self, puts: &mut [Put], context: &StateContext) -> Result<()> {
        (**self).multi_put(puts, context)
    }

    fn owner(&mut self, context: &StateContext) -> Result<Option<u64>> {
        (**self).owner(context)
    }

    fn claim(&mut self, context: &StateContext) -> Result<()> {
        (**self).claim(context)
    }
}

/// A value as the database holds it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stored {
    pub(super) value: String,
    pub(super) version: u64,
}

impl Stored {
    /// A value that `multi_put` wrote.
    pub fn new(value: String) -> Self {
        Self { value, version: 0 }
    }

    /// Adds the row's version, such as a CAS token, for the next put of this key to check.
    #[must_use]
    pub fn with_version(self, version: u64) -> Self {
        Self { version, ..self }
    }

    /// The JSON text.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// The row's version, or 0.
    pub fn version(&self) -> u64 {
        self.version
    }
}

/// A value to write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Put {
    pub(super) key: String,
    pub(super) value: String,
    pub(super) version: Option<u64>,
}

impl Put {
    /// The key.
    pub fn key(&self) -> &str {
        &self.key
    }

    /// The JSON text.
    pub fn value(&self) -> &str {
        &self.value
    }

    /// The version of the row that this value was worked out from, or `None` if there was no row.
    pub fn version(&self) -> Option<u64> {
        self.version
    }

    /// Reports the version that the row has now, which a cached map will not read again.
    pub fn set_version(&mut self, version: u64) {
        self.version = Some(version);
    }
}

/// A map in an outside database: how to connect to it, and how its values are stamped.
#[derive(Clone, Debug)]
#[must_use]
pub struct OutsideMap {
    connect: StateFactory<Box<dyn BackingMap>>,
    cached_keys: Option<NonZeroUsize>,
}

impl OutsideMap {
    /// A map for which `connect` is called in each partition, again after a failure, and for
    /// queries.
    pub fn new<B: BackingMap>(
        semantics: Semantics,
        connect: impl Fn(&StateContext) -> Result<B> + Send + Sync + 'static,
    ) -> Self {
        let connect =
            StateFactory::new(semantics, move |context| Ok(Box::new(connect(context)?) as _));
        Self { connect, cached_keys: None }
    }

    /// Keeps the last `keys` keys used in each partition in memory, so that they are not read
    /// again. Each key must always go to the same partition, as it does in a grouped stream.
    pub fn cached(self, keys: usize) -> Self {
        Self { cached_keys: NonZeroUsize::new(keys), ..self }
    }

    /// Promises that the database refuses a late write; see [`StateFactory::conditional`].
    pub fn conditional(self) -> Self {
        Self { connect: self.connect.conditional(), ..self }
    }

    /// The map as a state for [`partition_persist`](crate::Stream::partition_persist).
    pub fn factory<K: Key, V: Data>(self) -> StateFactory<StampedMap<K, V>> {
        let StateFactory { semantics, conditional, make, .. } = self.connect;
        let make = move |context: &StateContext| {
            Ok(StampedMap::new(make(context)?, semantics, self.cached_keys, context))
        };
        let check = Some(StampedMap::check_owner as _);
        StateFactory { conditional, check, ..StateFactory::new(semantics, make) }
    }
}
