//! SQL's types and values, and their forms in Arrow, text and JSON.

pub(crate) mod arrays;
mod change;
pub(crate) mod decimal;
pub(crate) mod json;
mod parts;
pub(crate) mod text;
pub(crate) mod time;
pub(crate) mod types;
mod value;

pub(crate) use change::{Change, Delta, consolidate};
pub(crate) use value::{Row, Value, fingerprint};
