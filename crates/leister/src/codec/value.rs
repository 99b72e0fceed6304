//! Values: MessagePack with field names, so that tools can read them without the job's types and a
//! struct can gain or lose a field.

use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};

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

/// Reads one value from the front of `bytes`.
#[inline]
pub(crate) fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8]) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|error| {
        Error::usage(format!("a stored value does not fit the job's type: {error}"))
    })
}
