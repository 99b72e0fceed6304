//! The traits of a connector, which says where a table's rows come from or go to. The built-in
//! connectors implement these and nothing else.
//!
//! Register one with [`Sql::connector`](crate::Sql::connector). It adds an ordinary
//! [spout](leister::spout) or [sink](leister::sink) to the job, whose records are Arrow
//! [batches](Batch). `docs/reference/extending-sql.md` has an example.

mod adapters;
mod sink_input;

pub use sink_input::SinkInput;
pub(crate) use sink_input::{Upserts, keep_last_rows};

use arrow::array::RecordBatch;
use jiff::tz::TimeZone;
use leister::{Guarantee, Result, Stream, Topology};
use leister_formats::data::Value;
use leister_formats::{Batch, Container, Formats, NamedFormat, Options, TableError, TableSchema};
use std::sync::Arc;

/// The table that a connector is opened for.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TableContext<'a> {
    /// Its name, columns and key.
    pub schema: &'a TableSchema,
    /// The job's time zone.
    pub zone: &'a TimeZone,
    /// The formats that the job knows.
    pub formats: &'a Formats,
    /// What tells the table apart from others of its name in the job.
    pub(crate) label: &'a str,
}

impl TableContext<'_> {
    /// Opens the format that the table's option `format` names, with that format's options.
    pub fn format(
        &self,
        container: Container,
        options: &mut Options,
    ) -> Result<NamedFormat, TableError> {
        self.formats.open("", self.schema, self.zone, container, options)
    }
}

/// One table's connector. It is made while the job is planned, so it must not connect yet.
pub trait Connector {
    /// A few words on where the rows are, such as `csv at views.csv`. They must hold no secret.
    fn describe(&self) -> String;

    /// What reads the table, if it can be read.
    fn source(&self) -> Option<&dyn Source> {
        None
    }

    /// What writes the table, if it can be inserted into.
    fn sink(&self) -> Option<&dyn Sink> {
        None
    }

    /// What looks rows up for a join `FOR SYSTEM_TIME AS OF`, if the table is in a database.
    fn lookup_source(&self) -> Option<&dyn LookupSource> {
        None
    }

    /// Whether it has checked the table's metadata columns, and fills them in.
    fn has_metadata(&self) -> bool {
        false
    }

    /// Whether it takes the table's [`PARTITIONED BY`](TableSchema::partitioned_by).
    fn has_partitions(&self) -> bool {
        false
    }
}

/// What a job wants from a table that it reads.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Scan<'a> {
    /// The job.
    pub topology: &'a Topology,
    /// The name to give the spout, under which its positions are stored.
    pub name: &'a str,
    /// The rising indexes of the table's columns that each batch must have. A table of changes is
    /// asked for all.
    pub columns: &'a [usize],
    /// For a table of changes: the job's states that keep its rows under its primary key.
    pub key_states: &'a [String],
    /// The one of `key_states` whose values are the table's whole rows, if there is one.
    pub row_state: Option<&'a str>,
    /// Whether the result depends on the order of the rows. If the source can, it should then read
    /// its partitions one after another, always in the same order.
    pub in_order: bool,
    /// For a table with `PARTITIONED BY`: which partitions the job's queries can use. The source may
    /// leave the others out, and must read them if a later run wants them.
    pub partition_filter: Option<&'a PartitionFilter>,
}

type MayMatch = dyn Fn(&[Option<Value>]) -> bool + Send + Sync;

/// The conditions that a job's queries have on the partition columns of one table.
#[derive(Clone)]
pub struct PartitionFilter(pub(crate) Arc<MayMatch>);

impl PartitionFilter {
    /// Whether the job may use a row that has these values, in the order of `PARTITIONED BY`. `None`
    /// stands for a value that is not known.
    pub fn may_match(&self, values: &[Option<Value>]) -> bool {
        self.0(values)
    }
}

impl std::fmt::Debug for PartitionFilter {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("PartitionFilter")
    }
}

impl std::fmt::Debug for Scan<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Scan").field("name", &self.name).finish_non_exhaustive()
    }
}

/// The reading side of a connector.
pub trait Source {
    /// Adds the table's spout to the job. The spout gives its rows with [`Batch::emit`] or
    /// [`Decoded::emit`](leister_formats::Decoded::emit).
    fn read(&self, scan: &Scan) -> Result<Stream<Batch>>;

    /// Whether its batches have [changes](Batch::changes), and not only new rows.
    fn has_changes(&self) -> bool {
        false
    }

    /// For a table of changes with a primary key: whether its source keeps no past changes. An edit
    /// of the job is then recomputed from the table's current rows, which the job keeps.
    fn forgets_changes(&self) -> bool {
        false
    }

    /// Whether all its rows come in one fixed order if a scan asks for [that](Scan::in_order).
    /// Otherwise an aggregate such as `LISTAGG` orders them by any event time first.
    fn can_read_in_order(&self) -> bool {
        false
    }

    /// Whether the input never ends, even without `--follow`.
    fn is_endless(&self) -> bool {
        false
    }

    /// What it reads, if only one table of a job can read that, such as `standard input`.
    fn exclusive_input(&self) -> Option<&str> {
        None
    }
}

/// The writing side of a connector.
pub trait Sink {
    /// Adds the table's sink to the job.
    fn write(&self, input: &SinkInput) -> Result<()>;

    /// Refuses a table that cannot be written as it is defined.
    fn check(&self) -> Result<(), TableError> {
        Ok(())
    }

    /// Which changes it takes.
    fn mode(&self) -> SinkMode {
        SinkMode::Upsert
    }

    /// Whether it drops its rows unread, so that the job need not make the `Before` row of an update.
    fn discards_rows(&self) -> bool {
        false
    }

    /// In the mode [`Upsert`](SinkMode::Upsert): whether it may get a row that equals its key's last,
    /// or the deletion of a key that has no row.
    fn takes_repeats(&self) -> bool {
        true
    }

    /// The guarantee that a job accepts by inserting into the table. It is at-least-once for a sink
    /// that [may repeat](leister::sink::Sink::may_repeat) rows.
    fn guarantee(&self) -> Guarantee {
        Guarantee::ExactlyOnce
    }

    /// What a crash may do to its output beyond the job's guarantee, for `leister check` to print.
    fn caveat(&self) -> Option<&str> {
        None
    }
}

/// Which changes a sink takes. In every mode but `Retract`, a table with no primary key gets only
/// new rows, and a query that updates is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SinkMode {
    /// With a primary key, an `Insert` replaces its key's row, and a `Delete`, which has only the
    /// key's columns, removes it.
    Upsert,
    /// With a primary key, the job keeps the table's rows, and the sink [exports](SinkInput::export)
    /// them.
    Snapshot,
    /// It gets every change as it is: an update is a `Before` and an `After`.
    Retract,
}

/// The side of a connector that finds rows by key. The job adds the cache that the table's
/// `lookup.*` options ask for.
pub trait LookupSource {
    /// Makes a lookup by the columns at the indexes `key`.
    fn lookup(&self, key: &[usize]) -> Box<dyn Lookup>;

    /// Whether rows can be found by their primary key only.
    fn needs_primary_key(&self) -> bool {
        false
    }
}

/// Finds a table's rows by key. Workers call it side by side.
pub trait Lookup: Send + Sync {
    /// The rows, with all columns, that have any of `keys`. Those differ from each other and hold
    /// no null. The [origin](Batch::origins) of a row is the index of its key.
    fn get(&self, keys: &RecordBatch) -> Result<Batch>;
}
