//! The operators behind the API's steps.

pub(crate) mod aggregator;
pub(crate) mod combine;
pub(crate) mod groups;
pub(crate) mod output;
pub(crate) mod persist;
pub(crate) mod send;
pub(crate) mod stateless;
