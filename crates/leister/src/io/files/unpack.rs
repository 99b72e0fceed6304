//! Turning gzip, zstd and UTF-16 into plain bytes.

use encoding_rs::{Encoding, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;
use ruzstd::decoding::errors::{FrameDecoderError, ReadFrameHeaderError};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};
use std::io::{self, BufRead, BufReader, Read};

pub(super) type Reader = Box<dyn Read + Send>;

/// How many bytes tell what a stream is.
pub(super) const MAGIC_BYTES: usize = 4;

enum Packing {
    Gzip,
    Zstd,
    Utf16(&'static Encoding),
}

fn packing(head: &[u8]) -> Option<Packing> {
    Some(match head {
        [0x1f, 0x8b, ..] => Packing::Gzip,
        [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => Packing::Zstd,
        [0xff, 0xfe, ..] | [1..=255, 0, 1..=255, 0, ..] => Packing::Utf16(UTF_16LE),
        [0xfe, 0xff, ..] | [0, 1..=255, 0, 1..=255, ..] => Packing::Utf16(UTF_16BE),
        _ => return None,
    })
}

pub(super) fn is_packed(head: &[u8]) -> bool {
    packing(head).is_some()
}

/// The plain bytes of `reader`: decompressed once at most, and then made UTF-8.
pub(super) fn unpack(reader: Reader) -> io::Result<Reader> {
    let (packing, reader) = match sniff(reader)? {
        (Some(Packing::Gzip), reader) => {
            sniff(Box::new(flate2::read::MultiGzDecoder::new(reader)))?
        }
        (Some(Packing::Zstd), reader) => {
            sniff(Box::new(Zstd { source: BufReader::new(reader), frame: None }))?
        }
        other => other,
    };
    Ok(match packing {
        Some(Packing::Utf16(encoding)) => {
            Box::new(DecodeReaderBytesBuilder::new().encoding(Some(encoding)).build(reader))
        }
        _ => reader,
    })
}

/// The start of a small text file in any encoding, without its byte order mark.
pub fn read_text(path: &std::path::Path, most_bytes: usize) -> crate::Result<String> {
    let mut bytes = Vec::new();
    let opened = std::fs::File::open(path).and_then(|file| unpack(Box::new(file)));
    let read = opened.and_then(|file| file.take(most_bytes as u64).read_to_end(&mut bytes));
    read.map_err(|error| crate::Error::usage(crate::Error::io("read", path, &error)))?;
    let text = super::text_line::decode(&bytes, true)
        .map_err(|error| crate::Error::usage(error.at(path.display())))?;
    Ok(text.trim_start_matches(super::text_line::BOM).to_owned())
}

/// Stops at a newline, so that a short first line from a pipe is not held back.
fn sniff(mut reader: Reader) -> io::Result<(Option<Packing>, Reader)> {
    let mut head = Vec::new();
    while head.len() < MAGIC_BYTES && !head.ends_with(b"\n") {
        if reader.by_ref().take(1).read_to_end(&mut head)? == 0 {
            break;
        }
    }
    Ok((packing(&head), Box::new(io::Cursor::new(head).chain(reader))))
}

/// Any number of frames, each checked against its checksum.
struct Zstd {
    source: BufReader<Reader>,
    frame: Option<FrameDecoder>,
}

impl Read for Zstd {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        loop {
            let Some(frame) = &mut self.frame else {
                if self.source.fill_buf()?.is_empty() {
                    return Ok(0);
                }
                let mut frame = FrameDecoder::new();
                match frame.init(&mut self.source) {
                    Err(FrameDecoderError::ReadFrameHeaderError(
                        ReadFrameHeaderError::SkipFrame { length, .. },
                    )) => {
                        _ = io::copy(&mut (&mut self.source).take(length.into()), &mut io::sink())?
                    }
                    started => {
                        self.frame = started.map(|()| Some(frame)).map_err(io::Error::other)?
                    }
                }
                continue;
            };
            if frame.can_collect() > 0 {
                return frame.read(out);
            } else if !frame.is_finished() {
                let next = BlockDecodingStrategy::UptoBlocks(1);
                frame.decode_blocks(&mut self.source, next).map_err(io::Error::other)?;
            } else if frame.get_checksum_from_data().is_some()
                && frame.get_checksum_from_data() != frame.get_calculated_checksum()
            {
                return Err(io::Error::other("its checksum is wrong"));
            } else {
                self.frame = None;
            }
        }
    }
}
