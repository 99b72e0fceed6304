//! PostgreSQL: external state (`map`), the table sink (`table`), lookups (`lookup`), and what the
//! spouts that read its tables share (`catalog` and `rows`).

pub(crate) mod catalog;
pub(crate) mod connection;
pub(crate) mod errors;
pub(crate) mod login;
mod lookup;
mod map;
mod passfile;
pub(crate) mod rows;
mod table;
mod table_name;
mod url;

pub(crate) use connection::Postgres;
pub(crate) use map::PostgresMap;
pub(crate) use url::{Settings, parse_url};
