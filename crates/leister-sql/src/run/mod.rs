//! Running a plan: adding its operators to a topology, as the same steps and states that a Rust
//! job has.
//!
//! [`outputs`] starts from each output of the job, and asks the [`builder`] for the rows that it
//! needs. The builder adds the [`operators`] of a node after those of its inputs. Between two
//! operators, a [`calc`] does the projections and filters.

mod accumulators;
mod builder;
mod calc;
mod chunk_of_batches;
mod final_rows;
mod input;
mod operators;
mod outputs;
mod partition_pruning;
mod state;
mod value_size;

pub(crate) use final_rows::sort_at_end;

use crate::plan::Plan;
use final_rows::FinalRows;
use leister::{Result, Topology};

/// Adds `plan` to `topology`, and returns what to print when the job has ended.
///
/// If the job `is_live`, a bare `SELECT` prints each change, and not only its final rows.
pub(crate) fn build(plan: &Plan, topology: &Topology, is_live: bool) -> Result<FinalRows> {
    topology.with_generated_steps(|| outputs::build(plan, topology, is_live))
}
