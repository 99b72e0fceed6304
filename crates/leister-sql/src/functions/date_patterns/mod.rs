//! Java's patterns for dates, such as `yyyy-MM-dd`, in the locale of the United States.

mod parts;
mod read;
mod write;

pub(crate) use parts::{Dialect, Pattern};
