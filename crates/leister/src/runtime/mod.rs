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
mod committer;
pub(crate) mod dataflow;
mod exchange;
mod exporter;
mod generation;
mod job;
pub(crate) mod letters;
pub(crate) mod operator;
mod options;
mod outside;
pub(crate) mod parcel;
mod planner;
pub(crate) mod preview;
mod publisher;
pub(crate) mod query;
pub(crate) mod sinks;
pub(crate) mod socket;
pub(crate) mod spouts;
pub(crate) mod stamp;
mod startup;
mod supervisor;
#[cfg(test)]
mod tests;
mod timekeeper;
pub(crate) mod upgrade;
pub(crate) mod vote;
pub(crate) mod watermarks;
mod worker;

pub(crate) use generation::Shared;
pub use job::{Job, Summary};
pub use options::Options;
