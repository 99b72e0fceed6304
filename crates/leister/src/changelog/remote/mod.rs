//! The remote changelog of `--changelog`, of which the state folder is then only a copy.
//!
//! It is a series of numbered *log objects*, each created only if its number is free. Some of them
//! announce a *base snapshot*, and every log object names the base snapshot that it builds on.
//!
//! A writer takes over by creating a *fence* at the next number. The previous writer needs that
//! number for its next write, and clean-up never frees it, so the previous writer can never commit
//! again.
//!
//! In a cluster the leader is the writer, and every member uploads its own snapshots and *shares*:
//! its runs of each transaction.

mod bucket;
mod client;
mod fence;
pub(crate) mod fetch;
mod location;
pub(crate) mod log_object;
mod objects;
mod rows;
pub(crate) mod savepoint;
mod share;
#[cfg(test)]
pub(crate) mod simulated;
#[cfg(feature = "kafka")]
mod topic;
#[cfg(feature = "kafka")]
mod topic_setup;
pub(crate) mod writer;

pub(crate) use client::Remote;
#[cfg(feature = "cluster")]
pub(crate) use fetch::{Portion, fetch_portion};
pub(crate) use fetch::{Wanted, fetch};
pub(crate) use location::Location;
pub(crate) use log_object::Output;
pub(crate) use rows::Parts;
pub(crate) use writer::RemoteWriter;
