//! Reading a table in PostgreSQL once.

use super::decoder;
use crate::connector::{Scan, Source};
use crate::data::text::ParseOptions;
use leister::{Emitter, Result, Stream};
use leister_connect::Database;
use leister_connect::table::{Rows, TableShape};
use leister_formats::{Batch, BatchBuilder, TableSchema};

/// A table or a view, whose rows are read as they are when the job gets to them.
#[derive(Clone)]
pub(crate) struct DatabaseScan {
    pub database: Database,
    /// The table's name, as PostgreSQL's SQL spells it.
    pub name: String,
    /// It has no metadata columns.
    pub schema: TableSchema,
    pub parsing: ParseOptions,
}

impl Source for DatabaseScan {
    fn read(&self, scan: &Scan) -> Result<Stream<Batch>> {
        let fields = self.schema.fields_at(scan.columns);
        let columns =
            Vec::from_iter(scan.columns.iter().map(|&at| self.schema.columns[at].clone()));
        // The key is read too, so that an error can say which row is bad.
        let unused = self.schema.key.iter().filter(|at| !scan.columns.contains(at));
        let read = Vec::from_iter(scan.columns.iter().chain(unused).copied());
        let shape = TableShape {
            name: self.name.clone(),
            columns: read.iter().map(|&at| self.schema.columns[at].name.clone()).collect(),
            key: (0..read.len()).filter(|&at| self.schema.key.contains(&read[at])).collect(),
        };
        let parsing = self.parsing.clone();
        let decode = move |rows: &Rows, out: &mut Emitter<Batch>| {
            let mut builder = BatchBuilder::new(&fields);
            for row in rows.iter().filter_map(|change| change.after) {
                builder.record(|builder| {
                    let mut cells = row.iter().zip(&columns).enumerate();
                    cells.try_for_each(|(at, (cell, column))| {
                        decoder::set(builder, at, cell, column, &parsing)
                    })
                });
            }
            builder.finish().map(|decoded| decoded.emit(out))
        };
        Ok(scan.topology.stream(scan.name, self.database.table_scan(shape, decode)))
    }
}
