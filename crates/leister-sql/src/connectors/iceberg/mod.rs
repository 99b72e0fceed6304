//! The connector `iceberg`: a table in a REST catalog, whose data files are Parquet.

// The layers, from the top. Each imports only from those below it.
mod options;

mod sink;
mod spout;

mod publisher;

mod history;
mod marker;
mod roll;
mod scan;

mod spool;
mod upserts;

mod file_writer;
mod key_index;

mod deletes;

mod data_file;

mod conform;
mod keys;
mod literals;

mod address;
mod row_set;
mod types;

use super::Opened;
use crate::connector::{Connector, Scan, Sink, SinkInput, Source, TableContext};
use crate::data::text::ParseOptions;
use address::Address;
use leister::{Result, Stream};
use leister_formats::{Batch, Options, TableError, TableSchema};
use sink::IcebergSink;
use spout::{IcebergSpout, ReadOptions};

struct IcebergTable {
    address: Address,
    schema: TableSchema,
    parsing: ParseOptions,
    reading: ReadOptions,
    /// What tells this job from others that write the table.
    writer_id: String,
}

pub(super) fn open(table: &TableContext, options: &mut Options) -> Opened {
    Ok(Box::new(IcebergTable {
        address: options::address(&table.schema.name, options)?,
        schema: table.schema.clone(),
        parsing: ParseOptions::new(table.zone),
        reading: options::reading(options)?,
        writer_id: options::writing(table.schema, options)?,
    }))
}

impl Connector for IcebergTable {
    fn describe(&self) -> String {
        self.address.to_string()
    }

    fn source(&self) -> Option<&dyn Source> {
        Some(self)
    }

    fn sink(&self) -> Option<&dyn Sink> {
        Some(self)
    }

    fn has_partitions(&self) -> bool {
        true
    }
}

impl Source for IcebergTable {
    fn read(&self, scan: &Scan) -> Result<Stream<Batch>> {
        let fields = self.schema.fields_at(scan.columns);
        let files = scan::TableScan::new(self.address.clone(), fields, self.parsing.clone());
        Ok(scan.topology.stream(scan.name, IcebergSpout::new(files, self.reading)))
    }

    fn can_read_in_order(&self) -> bool {
        true
    }
}

impl Sink for IcebergTable {
    fn write(&self, input: &SinkInput) -> Result<()> {
        input.sink(IcebergSink::new(self.address.clone(), &self.schema, &self.writer_id)?)
    }

    fn check(&self) -> Result<(), TableError> {
        types::new_table(&self.schema).map(drop)
    }
}
