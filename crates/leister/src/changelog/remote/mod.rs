//! The remote changelog of `--changelog`, of which the state folder is then only a copy.
//!
//! It is a series of numbered *pieces*, each created only if its number is free. One of them, the
//! *base*, announces a snapshot, and every piece names the base that it builds on.
//!
//! A writer takes over by creating a *fence* at the next number. That is the very number which the
//! writer before it needs next, and clean-up never frees it, so that one can never commit again.
//!
//! In a cluster the leader is that writer, and every member stores its own *shares* and snapshots.

mod bucket;
mod fence;
mod fetch;
mod objects;
mod piece;
mod rows;
pub(crate) mod savepoint;
mod share;
mod shipper;
#[cfg(test)]
pub(crate) mod simulated;
#[cfg(feature = "kafka")]
mod topic;

pub(crate) use bucket::{Location, Remote};
pub(crate) use fetch::{Portion, Wanted, fetch, fetch_portion};
pub(crate) use piece::Output;
pub(super) use piece::{Base, Cargo};
pub(crate) use rows::Parts;
pub(crate) use shipper::Shipper;
pub(super) use shipper::Turn;
