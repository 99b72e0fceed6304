//! The stored forms of keys, values and frames. `docs/formats.md` describes them byte by byte.

pub(crate) mod frame;
pub(crate) mod key;
pub(crate) mod serializer;
pub(crate) mod short;
pub(crate) mod untyped;
pub(crate) mod value;

use serde::Serialize;
use serde::de::DeserializeOwned;
use std::hash::Hash;

/// Anything that can flow through a stream. Implemented for every type that qualifies.
pub trait Record: Clone + Send + 'static {}
impl<T: Clone + Send + 'static> Record for T {}

/// A record that can also be stored, or sent to another worker.
pub trait Data: Record + Serialize + DeserializeOwned {}
impl<T: Record + Serialize + DeserializeOwned> Data for T {}

/// Data that records can be grouped by. Two keys must be equal exactly when they serialize alike.
pub trait Key: Data + Hash + Eq {}
impl<T: Data + Hash + Eq> Key for T {}
