//! Confluent's schema registry, and the header by which a message names its schema there.

// The layers, from the top. Each imports only from those below it.
mod cache;
mod client;
mod settings;

pub(crate) use cache::{SchemaCache, header, split_header};
pub(crate) use client::{Draft, Registered, Registry};
