//! Exactly-once, stateful stream processing as a library.
//!
//! A job is a [`Topology`]: spouts feed typed [`Stream`]s, which end in state and sinks. Input is
//! processed in batches, and each batch commits as one transaction, so a job that is killed at any
//! moment and run again gives the same answer as one that was not.
//!
//! ```
//! use leister::aggregate::Count;
//! use leister::text::{self, Text};
//! use leister::{Options, Topology, files};
//!
//! # let dir = tempfile::tempdir()?;
//! # let [input, state] = ["input.txt", "state"].map(|name| dir.path().join(name));
//! std::fs::write(&input, "to be or not to be\n")?;
//!
//! let topology = Topology::new("wordcount");
//! topology
//!     .stream("lines", files::lines(&input))
//!     .each(|line, words| words.emit_all(text::words(line)))
//!     .group_by(Text::clone)
//!     .persistent_aggregate("counts", Count);
//!
//! let job = topology.start(Options::new().state(state))?;
//! job.wait()?;
//! assert_eq!(job.get("counts", "be")?, Some(2));
//! # Ok::<(), leister::Error>(())
//! ```
//!
//! [`App`] wraps a topology in a command line with the run options, progress and signals.

// The lower layers have parts that only a cluster uses.
#![cfg_attr(not(feature = "cluster"), allow(dead_code, unused_imports))]

// The layers, from the top. Each imports only from those below it.
mod app;
#[cfg(test)]
mod simulation;
pub mod testing;

mod api;

mod operators;

mod plan;

mod runtime;

mod io;

mod txn;

#[cfg(feature = "cluster")]
mod network;

mod state;

mod changelog;

mod codec;
mod disk;
pub mod text;

mod clock;
mod error;
mod fault;
mod hint;
#[cfg(feature = "kafka")]
mod kafka;
mod progress;
mod sync;

pub use api::{
    BatchOperator, GroupedStream, OutsideState, StateTable, Stream, Topology, aggregate, keyed,
    time,
};
#[doc(hidden)]
pub use app::internal;
pub use app::{App, Args, Server, stored};
pub use codec::{Data, Key, Record};
pub use error::{Error, ErrorKind, Result};
pub use io::{BatchInfo, Emitter, files, outside, sink, spout};
pub use plan::Guarantee;
pub use runtime::{Job, Options, Summary};
pub use state::Backend;
