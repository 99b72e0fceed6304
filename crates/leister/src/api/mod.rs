//! The typed API: topologies, streams, states and aggregators.

pub mod aggregate;
mod grouped;
mod state;
mod stream;
mod topology;

pub use grouped::GroupedStream;
pub use state::MapState;
pub use stream::Stream;
pub use topology::Topology;
