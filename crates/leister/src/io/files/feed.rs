//! Bytes that can only be read in order, on their way to becoming splits.

use super::cut::Limits;
use super::framing::Framing;
use super::text_line::TOO_LONG;

/// Some whole records.
pub(super) struct Block {
    pub start: u64,
    pub line: u64,
    pub bytes: Vec<u8>,
}

/// What has come and has not been taken.
#[derive(Default)]
pub(super) struct Feed {
    buffer: Vec<u8>,
    taken: usize,
    /// How many bytes, and how many newlines, have been taken in all.
    pub offset: u64,
    pub lines: u64,
}

impl Feed {
    pub fn waiting(&self) -> &[u8] {
        &self.buffer[self.taken..]
    }

    /// Where to append.
    pub fn room(&mut self) -> &mut Vec<u8> {
        if self.taken > self.buffer.len() / 2 {
            self.buffer.drain(..std::mem::take(&mut self.taken));
        }
        &mut self.buffer
    }

    pub fn skip(&mut self, bytes: usize) {
        self.lines += memchr::memchr_iter(b'\n', &self.waiting()[..bytes]).count() as u64;
        (self.taken, self.offset) = (self.taken + bytes, self.offset + bytes as u64);
    }

    /// Whether more bytes would make a better split.
    pub fn wants_more(&self, framing: Framing, limits: &Limits) -> bool {
        let (waiting, size) = (self.waiting(), limits.split_bytes() as usize);
        waiting.len() < size
            || (framing.record_end(waiting, size).is_none()
                && waiting.len() < size + TOO_LONG as usize)
    }

    /// The next split, if there is a whole record. With `is_last`, nothing will follow.
    pub fn take(&mut self, framing: Framing, limits: &mut Limits, is_last: bool) -> Option<Block> {
        let waiting = self.waiting();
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
