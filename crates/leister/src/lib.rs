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
//! `App` wraps a topology in a command line with the run options, progress and signals.
//!
//! To add a connector or a format, start at [`spout`], [`sink`], [`outside`] or [`mod@format`].
//!
//! | Cargo feature | Adds |
//! |---|---|
//! | `app`, on by default | `App`, and `Job::serve` with the page, the metrics and queries over HTTP |
//! | `s3` | Changelogs at `s3://`, and the module `s3` |
//! | `kafka` | Changelogs at `kafka://`, and the module `kafka` |
//! | `cluster` | Jobs of several processes |
//! | `rocksdb` | The RocksDB backend |

// The layers, from the top. Each imports only from those below it.
#[cfg(feature = "app")]
pub mod app;
#[cfg(test)]
mod simulation;
pub mod stored;
pub mod testing;

mod api;

mod operators;

mod plan;

mod job;

#[cfg(feature = "cluster")]
mod cluster;

mod runtime;

mod upgrade;

mod observe;

mod options;

mod dataflow;

mod event_time;

pub mod files;
pub mod format;

mod text_formats;

mod connector;

mod txn;

mod state_tools;

mod state;

mod changelog;

#[cfg(feature = "kafka")]
pub mod kafka;
#[cfg(feature = "s3")]
pub mod s3;

mod object_calls;

pub mod text;

mod codec;
mod disk;

mod clock;
mod fault;
mod hint;
mod progress;
mod sync;

mod error;

pub use api::{
    BatchOperator, GroupedStream, OutsideState, StateTable, Stream, Topology, aggregate, columns,
    keyed, patterns, time,
};
#[cfg(feature = "app")]
pub use app::{App, Args, Server};
pub use changelog::identity::StateIdentity;
pub use codec::{Data, Key, Record};
pub use connector::{BatchInfo, Emitter, outside, sink, spout};
pub use dataflow::cache_share::CacheShare;
pub use error::{Error, ErrorKind, Result};
pub use job::Job;
pub use observe::Summary;
pub use operators::chunks::ChunkOutput;
pub use options::Options;
pub use plan::Guarantee;
pub use state::Backend;

/// The entry points of the fuzzers in `fuzz/`.
#[cfg(fuzzing)]
pub mod fuzz {
    pub use crate::state_tools::fuzz::fuzz_stored;
    pub use crate::text_formats::fuzz::fuzz_files;
}
