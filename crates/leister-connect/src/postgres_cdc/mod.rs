//! Following a table in PostgreSQL: its rows, and then its changes from the server's log.
//!
//! Each table has a spout. The spouts of one job that read one database share one replication slot,
//! and end every batch at the same place in the log. So no commit has a part of a transaction.

mod changes;
mod feed;
mod kept_rows;
mod layout;
mod pgoutput;
mod position;
mod publication;
mod receiver;
mod round;
mod slot;
mod snapshot;
mod spout;
mod table;
mod wire;

pub use kept_rows::RowDecoder;
pub use table::CdcTable;
