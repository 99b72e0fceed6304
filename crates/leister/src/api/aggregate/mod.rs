//! Aggregators.

mod builtin;

pub use crate::operators::aggregator::{Aggregator, Combiner, Reducer};
pub use builtin::Count;
