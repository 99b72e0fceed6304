//! The operators behind the API's steps.

pub(crate) mod aggregator;
pub(crate) mod combine;
pub(crate) mod groups;
pub(crate) mod output;
pub(crate) mod outside;
pub(crate) mod per_batch;
pub(crate) mod persist;
pub(crate) mod query;
pub(crate) mod send;
pub(crate) mod stateless;
