//! The connectors `filesystem` and `stdin`, which read and write any format.

// The layers, from the top. Each imports only from those below it.
#[cfg(feature = "s3")]
mod s3;

mod sink;

mod decoder;
mod encoder;

mod metadata;
mod parallel;
mod partitions;
mod scratch;

pub(crate) use encoder::FileEncoder;

use super::Opened;
use crate::connector::{Connector, Scan, Sink, SinkInput, SinkMode, Source, TableContext};
use decoder::FileDecoder;
use leister::{Error, Guarantee, Result, Stream, files};
use leister_formats::{Batch, Container, NamedFormat, Options, TableError, TableSchema};
use partitions::Partitions;
use sink::{Folder, PieceSink, Store, SuccessFile, Target};
use std::path::PathBuf;

/// A table in a file, a folder or the files that match a glob.
struct Files {
    location: Location,
    schema: TableSchema,
    partitions: Partitions,
    success_file: Option<SuccessFile>,
    format: NamedFormat,
}

enum Location {
    Disk(PathBuf),
    /// A place in S3, and the pause between two listings of it if the table gives one.
    #[cfg(feature = "s3")]
    S3(s3::Place, Option<std::time::Duration>),
}

/// A table that is read from standard input.
struct Stdin {
    schema: TableSchema,
    partitions: Partitions,
    format: NamedFormat,
}

pub(super) fn open(table: &TableContext, options: &mut Options) -> Opened {
    let location = options.need("path", "FILE OR FOLDER", Location::parse)?.with(options)?;
    let partitions = Partitions::new(table.schema, table.zone, options)?;
    let success_file = SuccessFile::new(&partitions, table.zone, options)?;
    let in_files = &partitions.file_schema(table.schema);
    let format = file_format(&TableContext { schema: in_files, ..*table }, options)?;
    if format.format.has_changes() && !partitions.is_empty() {
        return Err(TableError::new(format!(
            "{} has changes, which would lose their order among folders; remove PARTITIONED BY",
            format.name
        )));
    }
    table.schema.columns.iter().try_for_each(metadata::check)?;
    Ok(Box::new(Files { location, schema: table.schema.clone(), partitions, success_file, format }))
}

pub(super) fn open_stdin(table: &TableContext, options: &mut Options) -> Opened {
    let format = file_format(table, options)?;
    if format.format.decoder(&[])?.blocks().is_some() {
        let message = format!("{} cannot be read from a pipe; give a path", format.name);
        return Err(TableError::new(message));
    }
    let partitions = Partitions::none(table.zone);
    Ok(Box::new(Stdin { schema: table.schema.clone(), partitions, format }))
}

fn file_format(table: &TableContext, options: &mut Options) -> Result<NamedFormat, TableError> {
    let format = table.format(Container::Files, options)?;
    if table.schema.physical().next().is_none() {
        return Err(TableError::new("the table needs a column that is in its files"));
    }
    Ok(format)
}

impl Location {
    fn parse(text: &str) -> Result<Self, TableError> {
        let path = text.strip_prefix("file://").unwrap_or(text);
        match path.split_once("://") {
            None if path.is_empty() => Err(TableError::new("the path is empty")),
            None => Ok(Self::Disk(path.into())),
            #[cfg(feature = "s3")]
            Some(("s3" | "s3a", _)) => Ok(Self::S3(s3::Place::parse(path)?, None)),
            #[cfg(not(feature = "s3"))]
            Some(("s3" | "s3a", _)) => Err(TableError::new(
                "this program was built without S3; turn on the cargo feature `leister-sql/s3`",
            )),
            Some((scheme, _)) => Err(TableError::new(format!(
                "{scheme}:// is not supported; give a local path or s3://BUCKET/FOLDER"
            ))),
        }
    }

    /// Takes the options for S3. A local path ignores them, so that one job can run on either.
    fn with(self, options: &mut Options) -> Result<Self, TableError> {
        #[cfg(feature = "s3")]
        if let Self::S3(mut place, _) = self {
            place.take_options(options)?;
            return Ok(Self::S3(place, options.duration("source.monitor-interval")?));
        }
        let keys = options.keys().filter(|key| key.starts_with("s3."));
        for key in Vec::from_iter(keys.map(str::to_owned)) {
            options.text(&key);
        }
        Ok(self)
    }

    fn store(&self) -> Box<dyn Store> {
        match self {
            Self::Disk(path) => Box::new(Folder::new(path)),
            #[cfg(feature = "s3")]
            Self::S3(place, _) => Box::new(place.clone()),
        }
    }
}

impl Files {
    /// The table's folder, if it is on disk and has no partitions.
    fn plain_folder(&self) -> Option<&PathBuf> {
        match &self.location {
            Location::Disk(path) if self.partitions.is_empty() => Some(path),
            _ => None,
        }
    }

    /// Whether the table's current rows are written as one file.
    fn is_exported(&self) -> bool {
        self.mode() == SinkMode::Snapshot && !self.schema.key.is_empty()
    }
}

impl Connector for Files {
    fn describe(&self) -> String {
        match &self.location {
            Location::Disk(path) => format!("{} at {}", self.format.name, path.display()),
            #[cfg(feature = "s3")]
            Location::S3(place, _) => format!("{} at {}", self.format.name, place.url()),
        }
    }

    fn source(&self) -> Option<&dyn Source> {
        Some(self)
    }

    fn sink(&self) -> Option<&dyn Sink> {
        Some(self)
    }

    fn has_metadata(&self) -> bool {
        true
    }

    fn has_partitions(&self) -> bool {
        true
    }
}

impl Source for Files {
    fn read(&self, scan: &Scan) -> Result<Stream<Batch>> {
        let Scan { topology, name, in_order, .. } = *scan;
        let decoder = FileDecoder::new(&self.schema, &self.format, &self.partitions, scan.columns)?;
        let filter = scan.partition_filter.map(|filter| self.partitions.folder_filter(filter));
        Ok(match &self.location {
            Location::Disk(path) if decoder.reads_blocks() => {
                let input = files::BlockInput::new(path, decoder);
                let input = filter.into_iter().fold(input, files::BlockInput::only_folders);
                topology.stream(name, if in_order { input.sequential() } else { input })
            }
            Location::Disk(path) => {
                let input = files::Input::new(path, decoder);
                let input = filter.into_iter().fold(input, files::Input::only_folders);
                topology.stream(name, if in_order { input.sequential() } else { input })
            }
            #[cfg(feature = "s3")]
            Location::S3(place, pause) => topology
                .stream(name, s3::ObjectSpout::new(place, decoder, filter, in_order, *pause)?),
        })
    }

    fn can_read_in_order(&self) -> bool {
        true
    }

    fn has_changes(&self) -> bool {
        self.format.format.has_changes()
    }
}

impl Sink for Files {
    fn write(&self, input: &SinkInput) -> Result<()> {
        let encoder = FileEncoder::new(&self.format).map_err(Error::usage)?;
        match self.plain_folder() {
            Some(folder) if self.is_exported() => input.export(folder, encoder),
            Some(folder) => input.sink(files::Output::new(folder, encoder)),
            None => input.sink(PieceSink::new(Target {
                store: self.location.store(),
                encoder,
                partitions: self.partitions.clone(),
                success_file: self.success_file.clone(),
            })),
        }
    }

    fn check(&self) -> Result<(), TableError> {
        if self.is_exported() && self.plain_folder().is_none() {
            return Err(TableError::new(
                "files in S3 or in partitions only get new rows, so the table cannot have a PRIMARY \
                 KEY; remove that, or write the changes as debezium-json, or use a database or Iceberg",
            ));
        }
        FileEncoder::new(&self.format).map(drop)
    }

    fn mode(&self) -> SinkMode {
        if self.format.format.has_changes() { SinkMode::Retract } else { SinkMode::Snapshot }
    }
}

impl Connector for Stdin {
    fn describe(&self) -> String {
        format!("{} on standard input", self.format.name)
    }

    fn source(&self) -> Option<&dyn Source> {
        Some(self)
    }
}

impl Source for Stdin {
    fn read(&self, scan: &Scan) -> Result<Stream<Batch>> {
        let decoder = FileDecoder::new(&self.schema, &self.format, &self.partitions, scan.columns)?;
        scan.topology.also_accept(Guarantee::AtMostOnce);
        Ok(scan.topology.stream(scan.name, files::stdin_as(decoder)))
    }

    fn can_read_in_order(&self) -> bool {
        true
    }

    fn has_changes(&self) -> bool {
        self.format.format.has_changes()
    }

    fn exclusive_input(&self) -> Option<&str> {
        Some("standard input")
    }
}
