//! Local state.
//!
//! A worker changes objects in its [`Table`]s and seals each batch's changes into runs. A commit
//! appends those runs to the changelog and puts them on top of the [`View`], which is all that
//! queries ever read. In the background, the store takes in the view's runs.

mod browse;
mod budget;
mod cached_key;
mod change;
mod difference;
mod edit;
#[cfg(fuzzing)]
pub(crate) mod fuzz;
mod gaps;
mod index;
mod inspect;
mod layers;
pub(crate) mod migrate;
mod reason;
mod restore;
mod rows;
mod schedule;
mod status;
mod storage;
mod store;
mod table;
#[cfg(test)]
mod tests;
mod ttl;
mod typed;
mod untyped_row;
mod view;

pub(crate) use budget::{Budget, Claim, Pace};
pub use change::Change;
pub(crate) use difference::Difference;
pub(crate) use edit::{Editor, MAX_EDIT_BYTES};
pub(crate) use index::Index;
pub(crate) use inspect::Inspection;
pub use inspect::Question;
pub(crate) use layers::Delta;
pub(crate) use reason::Reason;
pub(crate) use restore::{build_store, read_only_view, rows_of};
pub(crate) use rows::{Moment, Rows, Scan};
pub(crate) use schedule::{Due, EXPIRY, Quota, Schedule};
pub(crate) use status::{MemberStatus, status_json, watermark};
pub(crate) use storage::Storage;
pub use store::Backend;
pub(crate) use store::Reader;
pub(crate) use table::Table;
pub use ttl::Ttl;
pub(crate) use untyped_row::UntypedRow;
pub(crate) use view::View;
