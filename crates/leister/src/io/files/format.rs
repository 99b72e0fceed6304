//! How records become lines of a file.

use crate::error::{Error, Result};
use serde::Serialize;
use std::fmt::Display;
use std::io::Write;

/// A file format that can hold records of type `T`.
pub trait Format<T>: sealed::Encode<T> {}

impl<T, F: sealed::Encode<T>> Format<T> for F {}

/// One row of an export: `key,value` in CSV, and `{"key":…,"value":…}` in JSON.
#[derive(Debug, Serialize)]
#[non_exhaustive]
pub struct ExportRow<K, V> {
    /// The state's key.
    pub key: K,
    /// Its value.
    pub value: V,
}

pub(crate) mod sealed {
    use crate::error::Result;
    use std::io::{Read, Write};

    /// How a format writes records. It is no part of the public API.
    pub trait Encode<T>: Named {
        /// Appends them.
        fn encode(&self, records: &[T], out: &mut Vec<u8>) -> Result<()>;
    }

    /// What a format is, whatever its records. It is no part of the public API.
    pub trait Named: Send + Sync + 'static {
        /// What its files' names end in.
        fn extension(&self) -> &'static str;

        /// What each file starts with.
        fn header(&self) -> &[u8] {
            &[]
        }

        /// Whether what `encode` appends must go through `pack` to become a file.
        fn packs(&self) -> bool {
            false
        }

        /// What `encode` has appended, as lines of text.
        fn show(&self, encoded: &[u8]) -> Result<Vec<String>> {
            Ok(String::from_utf8_lossy(encoded).split_terminator('\n').map(Into::into).collect())
        }

        /// Makes the finished file.
        fn pack(&self, encoded: &mut dyn Read, file: &mut (dyn Write + Send)) -> Result<()> {
            Ok(std::io::copy(encoded, file).map(drop)?)
        }
    }
}

/// The format of [`csv`](super::csv).
#[derive(Clone, Debug)]
pub struct Csv(pub(super) ());

/// The format of [`json_lines`](super::json_lines).
#[derive(Clone, Debug)]
pub struct JsonLines(pub(crate) ());

/// The format of [`text`](super::text).
#[derive(Clone, Debug)]
pub struct PlainText(pub(super) ());

impl sealed::Named for Csv {
    fn extension(&self) -> &'static str {
        "csv"
    }
}

impl sealed::Named for JsonLines {
    fn extension(&self) -> &'static str {
        "jsonl"
    }
}

impl sealed::Named for PlainText {
    fn extension(&self) -> &'static str {
        "txt"
    }
}

impl<T: Serialize> sealed::Encode<T> for Csv {
    fn encode(&self, records: &[T], out: &mut Vec<u8>) -> Result<()> {
        let mut writer =
            csv::WriterBuilder::new().has_headers(false).flexible(true).from_writer(out);
        for (index, record) in records.iter().enumerate() {
            writer.serialize(record).map_err(|error| {
                Error::input(format!("{error}; write JSON Lines instead")).for_record(index)
            })?;
        }
        Ok(writer.flush()?)
    }
}

impl<T: Serialize> sealed::Encode<T> for JsonLines {
    fn encode(&self, records: &[T], out: &mut Vec<u8>) -> Result<()> {
        for (index, record) in records.iter().enumerate() {
            serde_json::to_writer(&mut *out, record).map_err(|error| {
                Error::input(format!("cannot write a record as JSON: {error}")).for_record(index)
            })?;
            out.push(b'\n');
        }
        Ok(())
    }
}

impl<T: Display> sealed::Encode<T> for PlainText {
    fn encode(&self, records: &[T], out: &mut Vec<u8>) -> Result<()> {
        for (index, record) in records.iter().enumerate() {
            let start = out.len();
            write!(out, "{record}")?;
            if memchr::memchr(b'\n', &out[start..]).is_some() {
                let message = "a record holds a line break, so it would read back as two; \
                               remove the break, or write CSV or JSON Lines";
                return Err(Error::input(message).for_record(index));
            }
            out.push(b'\n');
        }
        Ok(())
    }
}
