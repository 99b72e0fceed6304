//! Values: MessagePack with field names, so that tools can read them without the job's types and a
//! struct can gain or lose a field.

use crate::error::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// An encoded value inside another stored structure.
pub(crate) type Blob = serde_bytes::ByteBuf;

#[inline]
pub(crate) fn write<T: Serialize + ?Sized>(value: &T, out: &mut Vec<u8>) -> Result<()> {
    rmp_serde::encode::write_named(out, value)
        .map_err(|error| Error::failed(format!("cannot serialize a value: {error}")))
}

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Result<Blob> {
    let mut bytes = Vec::new();
    write(value, &mut bytes)?;
    Ok(bytes.into())
}

#[inline]
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| {
        Error::usage(format!("a stored value does not fit the job's type: {error}"))
    })
}
