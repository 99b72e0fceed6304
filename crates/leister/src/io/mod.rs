//! The edges of a job: the traits for input and output, and files.

mod batch;
mod emitter;
pub mod files;
pub mod outside;
pub mod sink;
pub mod spout;

pub use batch::BatchInfo;
pub use emitter::Emitter;
pub(crate) use emitter::{CHUNK_RECORDS, Trail};
