//! A kit for testing jobs: scripted input, collected output, a manual clock and planted faults.
//!
//! ```
//! use leister::aggregate::Count;
//! use leister::testing::{CollectingSink, Fault, Faults, Point, ScriptedSpout};
//! use leister::{ErrorKind, Options, Topology};
//!
//! let (topology, counts) = (Topology::new("test"), CollectingSink::new());
//! topology
//!     .stream("words", ScriptedSpout::from_batches([vec!['a', 'a'], vec!['a']]))
//!     .group_by(|word| *word)
//!     .persistent_aggregate("counts", Count)
//!     .new_values_stream()
//!     .sink("seen", counts.clone());
//!
//! # let state = tempfile::tempdir()?;
//! let faults = Faults::new().at(Point::Prepared, 2, Fault::Crash);
//! let options = Options::new().state(state.path()).faults(&faults);
//! assert_eq!(topology.run(options.clone()).unwrap_err().kind(), ErrorKind::Crashed);
//! assert_eq!(counts.records(), [('a', 2)]);
//!
//! topology.run(options)?;
//! assert_eq!(counts.records(), [('a', 2), ('a', 3)]);
//! # Ok::<(), leister::Error>(())
//! ```

mod map;
mod sink;
mod spout;

pub use crate::clock::ManualClock;
pub use crate::fault::{Fault, Faults, Point};
pub use map::MemoryMap;
pub use sink::CollectingSink;
pub use spout::ScriptedSpout;
