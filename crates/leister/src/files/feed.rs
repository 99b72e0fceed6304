//! A buffer that cuts a sequential byte stream, such as standard input or a decompressed file, into
//! splits of whole records.

use super::splits::Limits;
use crate::text_formats::csv_dialect::LineScanner;
use crate::text_formats::framing::Framing;
use crate::text_formats::text_line::TOO_LONG;

/// The most bytes that a split has, which is also how much is kept of a line over the limit.
const MAX_BLOCK_BYTES: usize = TOO_LONG as usize;

/// The bytes of one split: some whole records, or the start of one that is over the limit.
pub(super) struct Block {
    /// The offset of the first byte in the stream.
    pub start: u64,
    /// The number of the first line, counting from 1.
    pub line: u64,
    pub bytes: Vec<u8>,
}

/// A line over the limit at the start of a feed. Its head waits in the buffer, and the rest is
/// dropped as it comes.
struct LongLine {
    /// How many bytes of it there have been.
    len: u64,
    /// The stream's checksum with those bytes.
    hasher: crc32fast::Hasher,
    scanner: LineScanner,
}

impl LongLine {
    fn extend(&mut self, part: &[u8]) {
        self.len += part.len() as u64;
        self.hasher.update(part);
        self.scanner.scan(part);
    }
}

/// A buffer of the bytes that have been read from a stream and are not in a split yet.
#[derive(Default)]
pub(super) struct Feed {
    buffer: Vec<u8>,
    /// How many bytes at the start of `buffer` have been consumed.
    taken: usize,
    /// How many bytes have been consumed in all.
    pub offset: u64,
    /// How many newlines those bytes hold.
    pub lines: u64,
    /// Whether the last of those bytes is not a newline.
    pub is_in_line: bool,
    /// The running checksum of those bytes.
    hasher: crc32fast::Hasher,
    long_line: Option<LongLine>,
}

impl Feed {
    /// A feed that has consumed `offset` bytes, which have so many `lines` and this `checksum`.
    pub fn after(offset: u64, lines: u64, checksum: u32) -> Self {
        let hasher = crc32fast::Hasher::new_with_initial(checksum);
        Self { offset, lines, hasher, ..Self::default() }
    }

    /// The bytes that have not been consumed.
    pub fn waiting(&self) -> &[u8] {
        &self.buffer[self.taken..]
    }

    /// The buffer to append new bytes to.
    pub fn room(&mut self) -> &mut Vec<u8> {
        if self.taken > self.buffer.len() / 2 {
            self.buffer.drain(..std::mem::take(&mut self.taken));
        }
        &mut self.buffer
    }

    /// The CRC-32 of all consumed bytes.
    pub fn checksum(&self) -> u32 {
        self.hasher.clone().finalize()
    }

    /// Consumes the next `bytes` bytes.
    pub fn skip(&mut self, bytes: usize) {
        let skipped = &self.buffer[self.taken..][..bytes];
        self.hasher.update(skipped);
        self.lines += memchr::memchr_iter(b'\n', skipped).count() as u64;
        self.is_in_line = skipped.last().map_or(self.is_in_line, |&byte| byte != b'\n');
        self.taken += bytes;
        self.offset += bytes as u64;
    }

    /// The waiting bytes that the next split can have.
    fn window(&self) -> &[u8] {
        let waiting = self.waiting();
        &waiting[..waiting.len().min(MAX_BLOCK_BYTES)]
    }

    /// If the next line is over the limit, drops what has come of it between its head and its newline.
    fn shorten_long_line(&mut self, framing: Framing) {
        if self.long_line.is_none() && framing.is_long_line(self.waiting()) {
            let scanner = LineScanner::new(framing.dialect());
            let mut line = LongLine { len: 0, hasher: self.hasher.clone(), scanner };
            line.extend(self.window());
            self.long_line = Some(line);
        }
        if let Some(line) = &mut self.long_line {
            let from = self.taken + MAX_BLOCK_BYTES;
            let to = memchr::memchr(b'\n', &self.buffer[from..])
                .map_or(self.buffer.len(), |at| from + at);
            line.extend(self.buffer.drain(from..to).as_slice());
        }
    }

    /// Takes the head of a line over the limit, and consumes all of the line, once it has ended.
    fn take_long_line(&mut self, is_last: bool) -> Option<Block> {
        let has_newline = self.waiting().len() > MAX_BLOCK_BYTES;
        let line = self.long_line.take_if(|_| has_newline || is_last)?;
        let mut bytes = self.window().to_vec();
        if has_newline && line.scanner.is_in_cell() {
            // The record has more lines, which may be good rows. A line break in the head shows that
            // to the reader, which then stops the job.
            bytes[MAX_BLOCK_BYTES - 2] = b'\n';
        }
        let block = Block { start: self.offset, line: self.lines + 1, bytes };
        self.taken += MAX_BLOCK_BYTES;
        self.offset += line.len;
        self.hasher = line.hasher;
        self.is_in_line = true;
        self.skip(usize::from(has_newline));
        Some(block)
    }

    /// Whether the buffer lacks bytes for a split of the full size. Each call keeps a line over the
    /// limit from growing in memory.
    pub fn wants_more(&mut self, framing: Framing, limits: &Limits) -> bool {
        self.shorten_long_line(framing);
        let waiting = self.waiting();
        let size = limits.split_bytes() as usize;
        if self.long_line.is_some() {
            return waiting.len() == MAX_BLOCK_BYTES;
        }
        waiting.len() < size
            || (waiting.len() < MAX_BLOCK_BYTES && framing.record_end(waiting, size).is_none())
    }

    /// Takes the next split, if there is a whole record. `is_last` says that the stream has ended.
    pub fn take(&mut self, framing: Framing, limits: &mut Limits, is_last: bool) -> Option<Block> {
        self.shorten_long_line(framing);
        if self.long_line.is_some() {
            return self.take_long_line(is_last);
        }
        let allowed = limits.end.limit().saturating_sub(self.offset);
        let waiting = self.window();
        let waiting = &waiting[..allowed.min(waiting.len() as u64) as usize];
        let is_last = is_last || waiting.len() as u64 == allowed;
        let end = framing.record_end(waiting, waiting.len().min(limits.split_bytes() as usize));
        let end =
            end.unwrap_or_else(|| framing.last_end(waiting, is_last || framing.is_filler(waiting)));
        let end = limits.take_records(&waiting[..end], framing);
        let block =
            Block { start: self.offset, line: self.lines + 1, bytes: waiting[..end].to_vec() };
        self.skip(end);
        (end > 0).then_some(block)
    }
}
