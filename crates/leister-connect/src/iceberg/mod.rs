//! Apache Iceberg tables of format versions 1 and 2, in a REST catalog: their metadata, manifests
//! and commits. What is in their data files is left to the caller.

// The layers, from the top. Each imports only from those below it.
mod commit;
mod listing;

mod table;

mod catalog;
mod storage;

mod login;
mod sigv4;

mod chunks;
mod manifest;
mod manifest_list;

mod avro;
mod metadata;

mod partition;

mod literal;
mod parallel;
mod schema;

pub use catalog::{Catalog, CatalogSettings, TableName};
pub use chunks::{pack_chunks, unpack_chunks};
pub use commit::{Commit, Outcome};
pub use listing::{Listing, ManifestCache};
pub use literal::Literal;
pub use login::Login;
pub use manifest::{Content, DataFile, Entry, FILE_PATH_ID, Metrics, POSITION_ID};
pub use metadata::{Metadata, Snapshot};
pub use parallel::in_parallel;
pub use partition::{Partition, PartitionField, PartitionSpec, Transform};
pub use schema::{Field, Schema, Type};
pub use sigv4::AwsKeys;
pub use storage::Storage;
pub use table::Table;
