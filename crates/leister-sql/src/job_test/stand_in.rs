//! The connector that stands in for every other one in a test.
//!
//! A table's real connector is opened too, which connects to nothing. It checks the table's
//! options, and says which changes the table gives and takes, so that the job is planned as it is
//! for a run.

use super::input::{Definition, Input};
use super::rows::Rows;
use super::spout::{InputLookup, InputSpout};
use crate::connector::{
    Connector, Lookup, LookupSource, Scan, Sink, SinkInput, SinkMode, Source, TableContext,
};
use crate::connectors::Connectors;
use crate::data::batches::to_rows;
use crate::data::{Change, Row};
use crate::plan::relation::Table;
use leister::testing::CollectingSink;
use leister::{Error, Result, Stream};
use leister_formats::{Batch, Options, TableError, TableSchema};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// What the stand-ins of one job share with its test. Clones share it too.
#[derive(Clone, Default)]
pub(super) struct StandIns {
    tables: Arc<Mutex<Tables>>,
}

/// A job's tables, by label. That is a table's name, unless the job has several of that name.
#[derive(Default)]
pub(super) struct Tables {
    /// Every table that the job declares.
    pub declared: BTreeMap<String, Definition>,
    /// What the job reads. Building the job adds an empty input for each table that has none.
    pub inputs: BTreeMap<String, Arc<Input>>,
    /// What the job writes, as it was last built.
    pub outputs: BTreeMap<String, Written>,
}

/// The committed changes of one output.
#[derive(Clone)]
pub(super) struct Written {
    pub schema: TableSchema,
    /// Whether a row replaces the one that has its primary key.
    is_upsert: bool,
    changes: CollectingSink<(Change, Row)>,
}

/// The connector of one table in a test.
struct StandIn {
    schema: TableSchema,
    /// `None` for a view that is checked.
    real: Option<Box<dyn Connector>>,
    shared: StandIns,
}

impl StandIns {
    pub fn tables(&self) -> MutexGuard<'_, Tables> {
        self.tables.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A stand-in for each built-in connector, under its name.
    pub fn connectors(&self) -> Connectors {
        let mut connectors = Connectors::default();
        for name in Connectors::default().names() {
            let (this, own_name) = (self.clone(), name.to_owned());
            connectors.register(name, move |table, options| this.open(&own_name, table, options));
        }
        connectors
    }

    /// A connector that takes every change of a view, which has these columns.
    pub fn for_view(&self, schema: &TableSchema) -> Box<dyn Connector> {
        Box::new(StandIn { schema: schema.clone(), real: None, shared: self.clone() })
    }

    fn open(
        &self,
        connector: &str,
        table: &TableContext,
        options: &mut Options,
    ) -> Result<Box<dyn Connector>, TableError> {
        let keys = Vec::from_iter(options.keys().map(str::to_owned));
        let pairs = keys.iter().filter_map(|key| Some((key.clone(), options.text(key)?)));
        let pairs = Vec::from_iter(pairs.chain([("connector".into(), connector.into())]));
        *options = Options::new(pairs.clone());
        // A secret, and a variable with no value, stay as they were written. Even a URL that is
        // given stays unread, since it can name files of keys and certificates.
        let (unknown, known): (Vec<_>, Vec<_>) =
            pairs.into_iter().partition(|(key, value)| key == "url" || value.contains("${"));
        unknown.iter().for_each(|(key, _)| options.forget_value(key));
        let real = Connectors::default().open(table, options)?;
        // Without one option, the others of its family may have no meaning.
        let family = |key: &str| key.split_once('.').map(|(family, _)| family.to_owned());
        let families = Vec::from_iter(unknown.iter().filter_map(|(key, _)| family(key)));
        for key in keys.iter().filter(|key| *key != Table::WHOLE_OLD_ROWS) {
            if family(key).is_some_and(|family| families.contains(&family)) {
                options.text(key);
            }
        }
        let schema = TableSchema { name: table.label.to_owned(), ..table.schema.clone() };
        let definition = Definition {
            schema: schema.clone(),
            written_name: table.schema.name.clone(),
            zone: table.zone.clone(),
            has_changes: real.source().is_some_and(|source| source.has_changes()),
            is_looked_up: real.lookup_source().is_some(),
            options: known,
        };
        self.tables().declared.insert(schema.name.clone(), definition);
        Ok(Box::new(StandIn { schema, real: Some(real), shared: self.clone() }))
    }
}

impl Written {
    /// The rows that are left once all changes have been applied.
    pub fn final_rows(&self) -> Result<Rows> {
        if self.is_upsert {
            let mut by_key = foldhash::HashMap::default();
            for (change, row) in self.changes.records() {
                let key = Row::from_iter(self.schema.key.iter().map(|&at| row[at].clone()));
                by_key.insert(key, Some(row).filter(|_| !change.retracts()));
            }
            return Ok(Rows::new(by_key.into_values().flatten(), &self.schema));
        }
        let (taken_back, given): (Vec<_>, Vec<_>) =
            self.changes.records().into_iter().partition(|(change, _)| change.retracts());
        let [taken_back, given] = [taken_back, given]
            .map(|changes| Rows::new(changes.into_iter().map(|(_, row)| row), &self.schema));
        if !taken_back.without(&given).is_empty() {
            let name = &self.schema.name;
            return Err(Error::failed(format!("{name} has a row taken back that it never got")));
        }
        Ok(Rows { sorted: given.without(&taken_back).into_iter().cloned().collect() })
    }
}

impl StandIn {
    fn input(&self) -> Arc<Input> {
        self.shared.tables().inputs.entry(self.schema.name.clone()).or_default().clone()
    }

    fn real_source(&self) -> Option<&dyn Source> {
        self.real.as_ref()?.source()
    }

    fn real_sink(&self) -> Option<&dyn Sink> {
        self.real.as_ref()?.sink()
    }

    fn real_lookup_source(&self) -> Option<&dyn LookupSource> {
        self.real.as_ref()?.lookup_source()
    }
}

impl Connector for StandIn {
    fn describe(&self) -> String {
        self.real.as_ref().map_or("a view".into(), |real| real.describe())
    }

    fn source(&self) -> Option<&dyn Source> {
        self.real_source().and(Some(self))
    }

    fn sink(&self) -> Option<&dyn Sink> {
        (self.real.is_none() || self.real_sink().is_some()).then_some(self)
    }

    fn lookup_source(&self) -> Option<&dyn LookupSource> {
        self.real_lookup_source().and(Some(self))
    }

    fn has_partitions(&self) -> bool {
        true
    }

    fn has_metadata(&self) -> bool {
        self.real.as_ref().is_some_and(|real| real.has_metadata())
    }
}

impl Source for StandIn {
    fn read(&self, scan: &Scan) -> Result<Stream<Batch>> {
        let spout = InputSpout {
            input: self.input(),
            columns: scan.columns.to_vec(),
            fields: self.schema.fields_at(scan.columns),
            has_changes: self.has_changes(),
        };
        Ok(scan.topology.stream(scan.name, spout))
    }

    fn has_changes(&self) -> bool {
        self.real_source().is_some_and(|source| source.has_changes())
    }

    fn exclusive_input(&self) -> Option<&str> {
        self.real_source()?.exclusive_input()
    }
}

impl Sink for StandIn {
    fn write(&self, input: &SinkInput) -> Result<()> {
        let name = &self.schema.name;
        let changes = input.map(&format!("writing {name}"), |batch, out| {
            for (at, row) in to_rows(&batch.rows).enumerate() {
                out.emit(at, (batch.change(at), row));
            }
            Ok(())
        })?;
        let written = Written {
            schema: self.schema.clone(),
            is_upsert: self.mode() == SinkMode::Upsert && !self.schema.key.is_empty(),
            changes: CollectingSink::new(),
        };
        changes.sink(input.name(), written.changes.clone());
        self.shared.tables().outputs.insert(name.clone(), written);
        Ok(())
    }

    fn check(&self) -> Result<(), TableError> {
        self.real_sink().map_or(Ok(()), |sink| sink.check())
    }

    /// A snapshot has the rows that its upserts leave, and needs a folder.
    fn mode(&self) -> SinkMode {
        match self.real_sink().map(|sink| sink.mode()) {
            Some(SinkMode::Upsert | SinkMode::Snapshot) => SinkMode::Upsert,
            Some(SinkMode::Retract) | None => SinkMode::Retract,
        }
    }
}

impl LookupSource for StandIn {
    fn lookup(&self, key: &[usize]) -> Box<dyn Lookup> {
        Box::new(InputLookup::new(&self.input(), self.schema.fields(), key))
    }

    fn needs_primary_key(&self) -> bool {
        self.real_lookup_source().is_some_and(|source| source.needs_primary_key())
    }
}
