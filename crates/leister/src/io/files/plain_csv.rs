//! A short cut through CSV that has no quotes, where delimiters and newlines tell all.

use super::decoder::{Miss, Piece};
use super::digits;
use super::text_line::MAX_LINE_BYTES;
use crate::io::Emitter;
use wide::u8x16;

const WINDOW: usize = 64;

/// A row that has the right number of cells, and is neither blank nor the header again.
#[derive(Debug)]
pub struct PlainRow<'a> {
    text: &'a str,
    /// Where each cell starts, and where one more would.
    starts: &'a [usize],
}

impl<'a> PlainRow<'a> {
    pub(super) fn len(&self) -> usize {
        self.starts.len() - 1
    }

    /// The text of a cell.
    #[inline(always)]
    pub fn cell(&self, at: usize) -> &'a str {
        &self.text[self.starts[at]..self.starts[at + 1] - 1]
    }

    /// The number in a cell, if that is up to 16 digits and nothing else. It may not tell.
    #[inline(always)]
    pub fn natural(&self, at: usize) -> Option<u64> {
        let (start, next) = (self.starts[at], self.starts[at + 1]);
        digits::number(self.text.as_bytes().get(start..)?, next - 1 - start)
    }
}

/// A bit for each delimiter, newline, carriage return and quote among the first 64 bytes.
#[inline(always)]
fn find_marks(bytes: &[u8], delimiter: u8) -> u64 {
    let mut padded = [b'a'; WINDOW];
    let window = bytes.first_chunk().unwrap_or_else(|| {
        padded[..bytes.len()].copy_from_slice(bytes);
        &padded
    });
    let blocks = window.as_chunks().0.iter().zip([0, 16, 32, 48]).map(|(&block, shift)| {
        let is = |byte| u8x16::from_array(block).simd_eq(u8x16::splat(byte));
        u64::from((is(delimiter) | is(b'\n') | is(b'\r') | is(b'"')).to_bitmask()) << shift
    });
    blocks.fold(0, |all, block| all | block)
}

impl Piece<'_> {
    /// Emits what `read` makes of the first rows, for as long as they are plain rows of `count`
    /// cells and it does not miss. Returns where the rest starts.
    #[inline]
    pub(super) fn each_plain_row<T>(
        &self,
        (count, delimiter): (usize, u8),
        out: &mut Emitter<T>,
        mut read: impl FnMut(&PlainRow) -> Result<T, Miss>,
    ) -> usize {
        let (bytes, layout) = (self.bytes, self.layout);
        let is_usual = count > 0 && !layout.spaced && b",;\t|".contains(&delimiter);
        let Some(text) = is_usual.then(|| simdutf8::basic::from_utf8(bytes).ok()).flatten() else {
            return 0;
        };
        let (mut starts, mut cells, mut done) = (vec![0; count + 1], 0, 0);
        for window in (0..bytes.len()).step_by(WINDOW) {
            let mut marks = find_marks(&bytes[window..], delimiter);
            while marks != 0 {
                let at = window + marks.trailing_zeros() as usize;
                marks &= marks - 1;
                // The newline after a carriage return.
                if at < done {
                    continue;
                }
                cells += 1;
                starts[cells] = at + 1;
                let next = match bytes[at] {
                    byte if byte == delimiter && cells < count => continue,
                    b'\n' if cells == count => at + 1,
                    b'\r' if cells == count && bytes.get(at + 1) == Some(&b'\n') => at + 2,
                    _ => return done,
                };
                let row = PlainRow { text, starts: &starts };
                let is_blank = |&byte: &u8| byte == delimiter || byte.is_ascii_whitespace();
                if at - done > MAX_LINE_BYTES
                    || bytes[done..at].iter().all(is_blank)
                    || layout.header.first().is_some_and(|name| name == row.cell(0))
                    || out.has_failed()
                {
                    return done;
                }
                let Ok(record) = read(&row) else { return done };
                out.emit(record);
                (done, starts[0], cells) = (next, next, 0);
            }
        }
        done
    }
}
