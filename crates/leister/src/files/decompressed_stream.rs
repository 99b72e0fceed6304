//! The decompressed bytes of one file, read in order from its start.

use super::bytes::Bytes;
use super::decompress::{self, Reader};
use super::feed::Feed;
use super::listing::Seen;
use crate::disk::paths::show;
use crate::error::{Error, Result};
use crate::text_formats::encoding::Encoding;
use std::io::{self, Read};
use std::path::Path;

/// How much is decompressed at a time.
pub(super) const STEP_BYTES: usize = 64 << 10;
/// A followed file that cannot be decompressed counts as still being written until it has been
/// unchanged for this long.
const QUIET_SECONDS: u64 = 30;

/// An open file, with a buffer of its decompressed bytes.
pub(super) struct DecompressedStream {
    reader: Reader,
    pub feed: Feed,
    /// The file's length when it was opened.
    pub len: u64,
    /// Set once the reader has stopped: at the end of the file, or with an error.
    pub end: Option<io::Result<()>>,
}

impl DecompressedStream {
    /// The stream of the first `len` bytes of a file.
    pub fn new(bytes: Bytes, len: u64, encoding: Option<Encoding>) -> Self {
        Self::of_reader(Box::new(bytes.into_file().take(len)), len, encoding)
    }

    /// The stream of the `len` bytes that `source` gives.
    pub fn of_reader(source: Reader, len: u64, encoding: Option<Encoding>) -> Self {
        let (reader, end) = match decompress::decompress(source, encoding) {
            Ok(reader) => (reader, None),
            Err(error) => (Box::new(io::empty()) as _, Some(Err(error))),
        };
        Self { reader, feed: Feed::default(), len, end }
    }

    /// The stream of the plain bytes that follow those which `feed` has consumed.
    pub fn resumed(reader: Reader, feed: Feed) -> Self {
        Self { reader, feed, len: u64::MAX, end: None }
    }

    /// The stream of a file as it was listed.
    pub fn open(file: &Seen, encoding: Option<Encoding>) -> Result<Self> {
        Ok(Self::new(Bytes::of(file)?, file.len, encoding))
    }

    /// Decompresses until `bytes` bytes are buffered, and returns whether there were that many.
    pub fn fill(&mut self, bytes: usize) -> bool {
        if let (None, Some(lack)) = (&self.end, bytes.checked_sub(self.feed.waiting().len())) {
            match self.reader.by_ref().take(lack as u64).read_to_end(self.feed.room()) {
                Ok(read) if read == lack => {}
                ended => self.end = Some(ended.map(drop)),
            }
        }
        self.feed.waiting().len() >= bytes
    }

    /// Skips to a decompressed offset, and returns whether the file reaches that far.
    pub fn skip_to(&mut self, offset: u64) -> bool {
        while self.feed.offset < offset {
            let step = (offset - self.feed.offset).min(STEP_BYTES as u64) as usize;
            if !self.fill(step) {
                return false;
            }
            self.feed.skip(step);
        }
        true
    }

    /// Skips the NUL bytes that come next.
    pub fn skip_nuls(&mut self) {
        while self.fill(1) && self.feed.waiting()[0] == 0 {
            self.fill(STEP_BYTES);
            let nuls = self.feed.waiting().iter().take_while(|&&byte| byte == 0).count();
            self.feed.skip(nuls);
        }
    }

    /// Whether the whole file has been decompressed, without an error.
    pub fn has_ended(&self) -> bool {
        matches!(self.end, Some(Ok(())))
    }

    /// Fails if the file is damaged, as opposed to unfinished.
    pub fn check(&self, file: &Seen, is_final: bool) -> Result<()> {
        let Some(Err(error)) = &self.end else { return Ok(()) };
        let is_damaged = is_final
            || error.kind() == io::ErrorKind::Unsupported
            || (error.kind() != io::ErrorKind::UnexpectedEof && file.is_quiet_for(QUIET_SECONDS));
        if is_damaged { self.check_whole(&file.path) } else { Ok(()) }
    }

    /// Fails if the file, which is at `path` and will not grow, could not be decompressed.
    pub fn check_whole(&self, path: &Path) -> Result<()> {
        match &self.end {
            Some(Err(error)) if error.kind() == io::ErrorKind::Unsupported => {
                Err(Error::input(format!("{}: {error}", show(path))))
            }
            Some(Err(error)) => Err(Error::input(format!(
                "{}: the file cannot be unpacked ({error}); if it is compressed and cut short or \
                 damaged, replace it with a whole copy",
                show(path)
            ))),
            _ => Ok(()),
        }
    }
}
