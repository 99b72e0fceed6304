//! Going through messages with what has been made of the schema that each one names.

use crate::builder::BatchBuilder;
use foldhash::HashMap;
use leister::format::Collector;
use leister::{Error, ErrorKind, Result};
use std::hash::Hash;
use std::sync::{Arc, PoisonError, RwLock};

/// How many schemas a decoder keeps. A subject seldom has a tenth as many versions.
const MAX_SCHEMAS: usize = 1000;

/// What a message with the schema `id` starts with.
pub(crate) fn header(id: u32) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes()].concat()
}

/// The id of a message's schema, and the rest of the message.
#[inline]
pub(crate) fn split_header(message: &[u8]) -> Result<(u32, &[u8])> {
    match message.split_first_chunk() {
        Some((&[0, a, b, c, d], rest)) => Ok((u32::from_be_bytes([a, b, c, d]), rest)),
        _ => Err(Error::input(
            "it does not start with a zero byte and a schema's id, as Confluent's serializers write",
        )),
    }
}

/// A `T` for each schema, by the key `K` that a message's header has. A registered schema never
/// changes, so nothing expires.
pub(crate) struct SchemaCache<K, T> {
    by_key: RwLock<HashMap<K, Arc<T>>>,
}

impl<K: Clone + Eq + Hash, T> SchemaCache<K, T> {
    pub fn new() -> Self {
        Self { by_key: RwLock::default() }
    }

    /// Calls `decode` for each message, which must end one record of `out`.
    ///
    /// `split` takes the header off a message, and `load` is called for a key that is new. An
    /// [`Error::input`] of either makes a bad record. Any other, such as an outage, fails the call.
    #[inline]
    pub fn decode_each(
        &self,
        messages: &[&[u8]],
        out: &mut BatchBuilder,
        split: impl Fn(&[u8]) -> Result<(K, &[u8])>,
        load: impl Fn(&K) -> Result<T>,
        mut decode: impl FnMut(&T, &[u8], &mut BatchBuilder),
    ) -> Result<()> {
        let mut failures = HashMap::<K, Error>::default();
        let mut last: Option<(K, Arc<T>)> = None;
        for message in messages {
            match (split(message), &last) {
                (Err(error), _) => out.reject(error),
                (Ok((key, rest)), Some((last_key, loaded))) if key == *last_key => {
                    decode(loaded, rest, out);
                }
                (Ok((key, _)), _) if failures.contains_key(&key) => {
                    out.reject(failures[&key].clone())
                }
                (Ok((key, rest)), _) => match self.get(&key, &load) {
                    Ok(loaded) => decode(&last.insert((key, loaded)).1, rest, out),
                    Err(error) if error.kind() == ErrorKind::Input => {
                        out.reject(failures.entry(key).or_insert(error).clone());
                    }
                    Err(error) => return Err(error),
                },
            }
        }
        Ok(())
    }

    fn get(&self, key: &K, load: impl Fn(&K) -> Result<T>) -> Result<Arc<T>> {
        if let Some(loaded) = self.by_key.read().unwrap_or_else(PoisonError::into_inner).get(key) {
            return Ok(loaded.clone());
        }
        let loaded = Arc::new(load(key)?);
        let mut by_key = self.by_key.write().unwrap_or_else(PoisonError::into_inner);
        if by_key.len() >= MAX_SCHEMAS {
            by_key.clear();
        }
        by_key.insert(key.clone(), loaded.clone());
        Ok(loaded)
    }
}
