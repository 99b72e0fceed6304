//! An Avro file of opaque chunks. Some storages accept only Iceberg's own kinds of file below a
//! table, so this is how a writer keeps anything else there.

use super::avro::{self, Record};
use apache_avro::Codec;
use apache_avro::types::Value;
use leister::Result;

/// A file that holds `chunks`, which should be compressed already.
pub fn pack_chunks(chunks: impl Iterator<Item = Vec<u8>>) -> Result<Vec<u8>> {
    let schema = avro::record_schema("chunk", &[avro::required(1, "bytes", "bytes")]);
    let records = chunks.map(|chunk| avro::record([("bytes", Value::Bytes(chunk))]));
    avro::write_with(Codec::Null, &schema, &[], records)
}

/// The reverse of [`pack_chunks`].
pub fn unpack_chunks(file: &[u8]) -> Result<Vec<Vec<u8>>> {
    avro::read(file, |record| record.need("bytes", Record::bytes))
}
