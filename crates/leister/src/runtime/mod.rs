//! Running a job: the threads, and what passes between them.
//!
//! ```text
//!               ┌────────────── supervisor (runs the coordinator) ──────────────┐
//!               ▼                           ▼                                   ▼
//!            planner ──── batches ────► workers ──────── votes ────────► committer ──► exporter
//! ```
//!
//! The planner and the workers make up one *generation*, which any failure ends.

mod catalog;
#[cfg_attr(not(feature = "cluster"), path = "no_cluster.rs")]
mod cluster;
mod committer;
pub(crate) mod dataflow;
mod exchange;
mod exporter;
mod generation;
mod halt;
mod job;
mod launch;
mod layout;
pub(crate) mod letters;
mod message;
pub(crate) mod operator;
mod options;
pub(crate) mod outline;
mod outside;
pub(crate) mod parcel;
mod peers;
mod planner;
mod postings;
pub(crate) mod preview;
mod publisher;
pub(crate) mod query;
pub(crate) mod rehearsal;
mod shared;
pub(crate) mod sinks;
pub(crate) mod socket;
pub(crate) mod spouts;
pub(crate) mod stamp;
mod startup;
mod summary;
mod supervisor;
#[cfg(test)]
mod tests;
mod timekeeper;
pub(crate) mod upgrade;
pub(crate) mod vote;
pub(crate) mod watch;
pub(crate) mod watermarks;
mod worker;

pub use job::Job;
pub(crate) use launch::Launch;
pub use options::Options;
pub(crate) use shared::Shared;
pub use summary::Summary;
