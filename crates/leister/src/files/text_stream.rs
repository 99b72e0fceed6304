//! Cutting a text file that is not on the local disk into splits, for a spout of your own.

use super::compressed::skip_line_ending;
use super::decompress::{self, MAGIC_BYTES};
use super::decompressed_stream::{DecompressedStream, STEP_BYTES};
use super::feed::{Block, Feed};
use super::position::path_bytes;
use super::replay::NOWHERE;
use super::replay_originals::{ReplayedOriginals, decode_without, with_id};
use super::splits::{End, Limits};
use crate::connector::Emitter;
use crate::connector::spout::Origin;
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::text_formats::decoder::{self, Decoder, Layout, Piece};
use crate::text_formats::encoding::{Encoding, StoredEncoding};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

/// The records of a whole text file, such as an object in S3, in order from its start.
///
/// It decompresses and decodes the file as [`Input`](super::Input) does. After an error, open the
/// file again.
pub struct TextStream {
    path: PathBuf,
    stream: DecompressedStream,
    layout: Arc<Layout>,
    /// Whether offsets count the file's own bytes.
    is_plain: bool,
    failure: Arc<Mutex<Option<Error>>>,
}

/// A place between two records of a [`TextStream`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TextOffset {
    /// How many decompressed bytes come before it.
    pub bytes: u64,
    /// How many newlines those have.
    pub lines: u64,
    /// Their CRC-32.
    pub checksum: u32,
}

/// Some whole records of a [`TextStream`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TextSplit {
    #[serde(with = "path_bytes")]
    path: PathBuf,
    layout: Arc<Layout>,
    line: u64,
    start: u64,
    bytes: Arc<serde_bytes::ByteBuf>,
    /// The offsets of the records that are skipped.
    replaced: BTreeSet<u64>,
}

/// A reader that keeps its failure aside, since a decompressor would report that as damage.
struct Source<R> {
    reader: R,
    failure: Arc<Mutex<Option<Error>>>,
}

impl<R: Read> Read for Source<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.reader.read(out).map_err(|error| {
            *lock(&self.failure) = Some(error.downcast::<Error>().unwrap_or_else(Error::from));
            io::ErrorKind::Other.into()
        })
    }
}

impl TextStream {
    /// Detects the layout of the file that `reader` gives, and goes to its first record. `path` is
    /// for messages and for the format. An [`Error`] inside the reader's error is passed on as it is.
    pub fn open(
        format: &impl Decoder,
        path: &Path,
        reader: impl Read + Send + 'static,
    ) -> Result<Self> {
        let failure = Arc::<Mutex<Option<Error>>>::default();
        let mut source = Source { reader, failure: failure.clone() };
        let mut head = Vec::new();
        // A failure has been kept aside, for `check` to report.
        let _ = source.by_ref().take(MAGIC_BYTES as u64).read_to_end(&mut head);
        let is_plain = !decompress::is_compressed(&head, format.encoding());
        let source = Box::new(io::Cursor::new(head).chain(source));
        let stream = DecompressedStream::of_reader(source, u64::MAX, format.encoding());
        let mut this =
            Self { path: path.into(), stream, layout: Arc::default(), is_plain, failure };
        let layout = decoder::detect(format, path, |size| {
            this.stream.fill(size);
            this.check().map(|()| (this.stream.feed.waiting().to_vec(), true))
        })?;
        this.layout = Arc::new(layout.unwrap_or_default());
        this.stream.skip_to(this.layout.start);
        Ok(this)
    }

    /// Where the next split starts.
    pub fn offset(&self) -> TextOffset {
        let feed = &self.stream.feed;
        TextOffset { bytes: feed.offset, lines: feed.lines, checksum: feed.checksum() }
    }

    /// Reads up to an earlier stream's offset, and says whether this file starts with the same records.
    pub fn skip_to(&mut self, bytes: u64, checksum: u32) -> Result<bool> {
        let is_same = self.stream.skip_to(bytes)
            && (self.stream.feed.offset, self.stream.feed.checksum()) == (bytes, checksum)
            && (!(self.layout.framing.needs_newline() && self.stream.feed.is_in_line)
                || skip_line_ending(&mut self.stream));
        self.check().map(|()| is_same)
    }

    /// Goes to an earlier stream's `offset` in the very same file, and reads on from `rest`, which
    /// starts there. It does nothing and returns false if the file is compressed.
    pub fn jump_to(&mut self, offset: TextOffset, rest: impl Read + Send + 'static) -> bool {
        if self.is_plain {
            let source = Box::new(Source { reader: rest, failure: self.failure.clone() });
            let feed = Feed::after(offset.bytes, offset.lines, offset.checksum);
            self.stream = DecompressedStream::resumed(source, feed);
        }
        self.is_plain
    }

    /// Cuts the next split, for a batch of `batch_bytes`. It takes no more than the `records` that
    /// are left, which must not be 0, and counts them off. It returns `None` at the end of the file,
    /// or at the offset `end`.
    pub fn next_split(
        &mut self,
        batch_bytes: u64,
        records: &mut Option<u64>,
        end: Option<u64>,
    ) -> Result<Option<TextSplit>> {
        if end.is_some_and(|end| self.stream.feed.offset >= end) {
            return Ok(None);
        }
        let end = end.map_or(End::OfFile, End::At);
        let mut limits = Limits { bytes: batch_bytes.max(1), lines: *records, end };
        let (stream, framing) = (&mut self.stream, self.layout.framing);
        while stream.end.is_none() && stream.feed.wants_more(framing, &limits) {
            stream.fill(2 * stream.feed.waiting().len() + STEP_BYTES);
        }
        self.check()?;
        let is_last = self.stream.end.is_some();
        let block = self.stream.feed.take(framing, &mut limits, is_last);
        *records = limits.lines;
        Ok(block.map(|Block { start, line, bytes }| TextSplit {
            path: self.path.clone(),
            layout: self.layout.clone(),
            line,
            start,
            replaced: BTreeSet::new(),
            bytes: Arc::new(bytes.into()),
        }))
    }

    /// A split that holds the record of a dead letter from this file.
    pub fn split_of(&self, record: &[u8]) -> Result<TextSplit> {
        let mut layout = self.layout.clone();
        let mut bytes = record.to_vec();
        // The letter has such a record as text, whatever the file's encoding is.
        if str::from_utf8(&bytes).is_ok() {
            Arc::make_mut(&mut layout).encoding = StoredEncoding::Known(Encoding::UTF_8);
        }
        bytes.extend((!bytes.ends_with(b"\n")).then_some(b'\n'));
        let records = layout.framing.spans(&bytes).len();
        if records > 1 {
            return Err(Error::input(format!(
                "this is {records} records; give each a line of its own among the dead letters"
            )));
        }
        let bytes = Arc::new(bytes.into());
        Ok(TextSplit {
            path: self.path.clone(),
            layout,
            line: 1,
            start: NOWHERE,
            bytes,
            replaced: BTreeSet::new(),
        })
    }

    fn check(&self) -> Result<()> {
        lock(&self.failure).clone().map_or(Ok(()), Err)?;
        self.stream.check_whole(&self.path)
    }
}

impl std::fmt::Debug for TextStream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("TextStream").field("path", &self.path).finish_non_exhaustive()
    }
}

impl TextSplit {
    /// Its length.
    pub fn bytes(&self) -> u64 {
        self.bytes.len() as u64
    }

    /// In a second reading: leaves out the records whose dead letters have been replayed.
    pub fn skip_originals(&mut self, originals: &ReplayedOriginals) {
        self.replaced = originals.offsets(&self.path, self.start..self.start + self.bytes());
    }

    /// Emits or rejects each of its records.
    pub fn decode<F: Decoder>(&self, format: &F, out: &mut Emitter<F::Record>) -> Result<()> {
        let Self { path, layout, start, bytes, replaced, .. } = self;
        let piece = Piece { bytes, path, layout, is_first: *start == layout.start };
        decode_without(format, &piece, *start, replaced, out)
    }

    /// The origins of some records, as [`Spout::trace`](crate::spout::Spout::trace) gives them.
    pub fn trace(&self, numbers: &[usize]) -> Vec<Origin> {
        let Self { path, layout, line, start, bytes, .. } = self;
        let origins = super::input::locate(bytes, layout.framing, (path, *line), numbers);
        origins.map(|(offset, origin)| with_id(origin, path, start + offset as u64)).collect()
    }
}
