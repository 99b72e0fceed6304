//! The codecs that compress the blocks of a file.

use std::io::{self, Read, Write};

/// The most bytes that a block may have, compressed or not. Writers end one at about 64 KiB.
pub(super) const MAX_BLOCK_BYTES: usize = 128 << 20;

/// More than Snappy can expand its input by.
const MAX_SNAPPY_RATIO: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Codec {
    Null,
    Deflate,
    Snappy,
    Zstandard,
    Bzip2,
    Xz,
}

impl Codec {
    pub const ALL: [Self; 6] =
        [Self::Null, Self::Deflate, Self::Snappy, Self::Zstandard, Self::Bzip2, Self::Xz];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|codec| codec.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Deflate => "deflate",
            Self::Snappy => "snappy",
            Self::Zstandard => "zstandard",
            Self::Bzip2 => "bzip2",
            Self::Xz => "xz",
        }
    }

    pub fn compress(self, data: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Null => Ok(data.to_vec()),
            Self::Deflate => {
                let mut writer = flate2::write::DeflateEncoder::new(Vec::new(), Default::default());
                writer.write_all(data).and_then(|()| writer.finish())
            }
            Self::Snappy => {
                let mut block = snap::raw::Encoder::new().compress_vec(data)?;
                block.extend(crc32fast::hash(data).to_be_bytes());
                Ok(block)
            }
            Self::Zstandard => zstd::bulk::compress(data, zstd::DEFAULT_COMPRESSION_LEVEL),
            Self::Bzip2 => {
                let mut writer =
                    bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
                writer.write_all(data).and_then(|()| writer.finish())
            }
            Self::Xz => {
                // A higher preset only has a dictionary that is larger than a block.
                let options = lzma_rust2::XzOptions::with_preset(0);
                let mut writer = lzma_rust2::XzWriter::new(Vec::new(), options)?;
                writer.write_all(data).and_then(|()| writer.finish())
            }
        }
    }

    /// The data of a block, which is in `buffer` unless it is not compressed.
    pub fn decompress<'a>(self, block: &'a [u8], buffer: &'a mut Vec<u8>) -> io::Result<&'a [u8]> {
        let too_long = || io::Error::other(format!("it has over {} MiB", MAX_BLOCK_BYTES >> 20));
        buffer.clear();
        let reader: Box<dyn Read + 'a> = match self {
            Self::Null => return Ok(block),
            Self::Snappy => {
                let (data, sum) = block.split_last_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
                let length = snap::raw::decompress_len(data)?;
                if length > MAX_BLOCK_BYTES.min(data.len() * MAX_SNAPPY_RATIO) {
                    return Err(io::Error::other("it claims too great a length"));
                }
                buffer.resize(length, 0);
                snap::raw::Decoder::new().decompress(data, buffer)?;
                if crc32fast::hash(buffer).to_be_bytes() != *sum {
                    return Err(io::Error::other("its checksum is wrong"));
                }
                return Ok(buffer);
            }
            Self::Deflate => Box::new(flate2::bufread::DeflateDecoder::new(block)),
            Self::Zstandard => Box::new(zstd::stream::read::Decoder::with_buffer(block)?),
            Self::Bzip2 => Box::new(bzip2::bufread::BzDecoder::new(block)),
            Self::Xz => {
                let limit_kib = (MAX_BLOCK_BYTES >> 10) as u32;
                Box::new(lzma_rust2::XzReader::new_mem_limit(block, false, limit_kib))
            }
        };
        match reader.take(MAX_BLOCK_BYTES as u64 + 1).read_to_end(buffer)? {
            ..=MAX_BLOCK_BYTES => Ok(buffer),
            _ => Err(too_long()),
        }
    }
}
