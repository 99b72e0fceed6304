//! The typed API: topologies, streams, states and aggregators.

pub mod aggregate;
mod batches;
mod grouped;
mod join;
mod query;
mod repartition;
mod state;
mod stream;
mod topology;

pub use batches::BatchOperator;
pub use grouped::GroupedStream;
pub use state::{MapState, OutsideState};
pub use stream::Stream;
pub use topology::Topology;
