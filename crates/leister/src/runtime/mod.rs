//! Running a job: the threads, and what passes between them.
//!
//! ```text
//!               ┌────────────── supervisor (runs the coordinator) ──────────────┐
//!               ▼                           ▼                                   ▼
//!            planner ──── batches ────► workers ──────── votes ────────► committer ──► exporter
//! ```
//!
//! The planner and the workers make up one *generation*, which any failure ends.

mod apply;
mod batch_sizing;
pub(crate) mod cancel_token;
mod committer;
pub(crate) mod dead_letters;
mod diagnosis;
pub(crate) mod exchange;
pub(crate) mod external_journal;
mod failures;
pub(crate) mod generation;
mod instance;
mod known_letters;
pub(crate) mod message;
pub(crate) mod peers;
mod phase;
mod planner;
pub(crate) mod rehearsal;
mod rehearsed_outputs;
mod run_progress;
mod shared;
mod startup;
pub(crate) mod steps;
pub(crate) mod supervisor;
mod version;
mod versions;
mod worker;

pub(crate) use instance::Instance;
#[cfg(feature = "cluster")]
pub(crate) use phase::PhasePlan;
pub(crate) use shared::Shared;
pub(crate) use version::Version;
