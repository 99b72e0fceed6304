//! The typed API: topologies, streams, states and aggregators.

pub mod aggregate;
mod batch_join;
mod batches;
mod changes;
mod declare;
mod event_time;
pub(crate) mod for_sql;
mod grouped;
pub mod keyed;
mod process;
mod query;
mod repartition;
mod spec;
mod state;
mod stream;
mod stream_joins;
mod table_joins;
pub mod time;
mod topology;
mod windows;

pub use batches::BatchOperator;
pub use grouped::GroupedStream;
use keyed::{Either, StateSpec};
pub use state::{OutsideState, StateTable};
pub use stream::Stream;
pub use topology::Topology;
