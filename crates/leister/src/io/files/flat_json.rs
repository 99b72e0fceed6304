//! A short cut through the JSON that most logs hold: an object with no escapes and no quotes in its
//! nested values. Its quotes are found 128 bytes at a time, and they tell where everything is.
//!
//! It accepts only what `serde_json` accepts, with the same result. It says nothing about any other
//! record, which the caller then gives to `serde_json`.

use wide::u8x16;

const WINDOW: usize = 128;

/// The record is not of the simple kind, or is not right.
#[derive(Clone, Copy, Debug)]
pub struct Miss;

/// The members of one object.
#[derive(Debug)]
pub struct FlatMembers<'a> {
    /// Without the closing brace.
    json: &'a str,
    /// Where the bits of `quotes` count from.
    window: usize,
    quotes: u128,
    /// The quote that opens the next name, or the end.
    next: usize,
}

/// A member's value as it is written. Unless it is a string, it has not been checked.
#[derive(Clone, Copy, Debug)]
pub struct FlatValue<'a> {
    json: &'a str,
    start: usize,
    end: usize,
    is_string: bool,
}

/// A bit for each quote in the window from `at`. `bytes` must be at least 16.
#[inline(always)]
fn find_quotes(bytes: &[u8], at: usize) -> Result<u128, Miss> {
    let (last, mut halves, mut odd) =
        (bytes.len().checked_sub(16).ok_or(Miss)?, [0; 2], u8x16::ZERO);
    for offset in (0..WINDOW).step_by(16) {
        // Near the end, the load moves back and its bits are shifted to match.
        let from = (at + offset).min(last);
        let block = u8x16::from_array(bytes[from..].first_chunk().copied().unwrap_or_default());
        odd |= block.simd_eq(u8x16::splat(b'\\')) | block.min(u8x16::splat(0x1f)).simd_eq(block);
        let quotes = u64::from(block.simd_eq(u8x16::splat(b'"')).to_bitmask());
        halves[offset / 64] |= quotes >> (at + offset - from).min(16) << (offset % 64);
    }
    if odd.to_bitmask() == 0 {
        Ok(u128::from(halves[1]) << 64 | u128::from(halves[0]))
    } else {
        Err(Miss)
    }
}

impl<'a> FlatMembers<'a> {
    /// The record must have no white space around it.
    #[inline(always)]
    pub fn of(record: &'a str) -> Result<Self, Miss> {
        let json = record.strip_suffix('}').filter(|it| it.starts_with("{\"")).ok_or(Miss)?;
        let quotes = find_quotes(json.as_bytes(), 0)?;
        Ok(Self { json, window: 0, quotes: quotes & quotes.wrapping_sub(1), next: 1 })
    }

    /// Or the end.
    #[inline(always)]
    fn next_quote(&mut self) -> Result<usize, Miss> {
        while self.quotes == 0 {
            self.window += WINDOW;
            if self.window >= self.json.len() {
                return Ok(self.json.len());
            }
            self.quotes = find_further_quotes(self.json.as_bytes(), self.window)?;
        }
        let at = self.window + self.quotes.trailing_zeros() as usize;
        self.quotes &= self.quotes - 1;
        Ok(at)
    }

    /// Whether all members have been taken.
    #[inline(always)]
    pub fn has_ended(&self) -> bool {
        self.next >= self.json.len()
    }

    /// The next name and value. One space may follow each colon and comma.
    #[inline(always)]
    pub fn take(&mut self) -> Result<(&'a str, FlatValue<'a>), Miss> {
        let (json, bytes, name_end) = (self.json, self.json.as_bytes(), self.next_quote()?);
        let name = json.get(self.next + 1..name_end).ok_or(Miss)?;
        let start = match bytes.get(name_end + 1..name_end + 3) {
            Some(b": ") => name_end + 3,
            Some([b':', _]) => name_end + 2,
            _ => return Err(Miss),
        };
        let quote = self.next_quote()?;
        let (is_string, mut string_end) = (quote == start, 0);
        self.next = match is_string {
            true => {
                string_end = self.next_quote()? + 1;
                self.next_quote()?
            }
            false => quote,
        };
        let end = match bytes[..self.next] {
            _ if self.has_ended() => self.next,
            [.., b','] => self.next - 1,
            [.., b',', b' '] => self.next - 2,
            _ => return Err(Miss),
        };
        if end <= start || (is_string && end != string_end) {
            return Err(Miss);
        }
        Ok((name, FlatValue { json, start, end, is_string }))
    }
}

#[inline(never)]
fn find_further_quotes(bytes: &[u8], at: usize) -> Result<u128, Miss> {
    find_quotes(bytes, at)
}

/// The number in the last `count` of the eight bytes before `end`, if those are digits.
#[inline(always)]
fn digits(bytes: &[u8], end: usize, count: usize) -> Option<u64> {
    const EACH: u64 = u64::MAX / 255;
    let word = u64::from_le_bytes(*bytes.get(..end)?.last_chunk()?);
    let digits = (word ^ (EACH * 0x30)) & u64::MAX << (64 - 8 * count);
    let are_digits = (digits.wrapping_add(EACH * 0x76) | digits) & (EACH * 0x80) == 0;
    // Neighbours are joined, three times over.
    let twos = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    are_digits.then_some(fours.wrapping_mul(10_000 << 32 | 1) >> 32)
}

impl<'a> FlatValue<'a> {
    /// With any quotes.
    #[inline(always)]
    pub fn raw(self) -> &'a str {
        &self.json[self.start..self.end]
    }

    /// The text, if it is a string.
    #[inline(always)]
    pub fn string(self) -> Option<&'a str> {
        self.json.get(self.start + 1..self.end - 1).filter(|_| self.is_string)
    }

    /// The number, if it is up to 16 digits and nothing else. Near a record's start it may not tell.
    #[inline(always)]
    pub fn natural(self) -> Option<u64> {
        let (bytes, Self { end, .. }, count) = (self.json.as_bytes(), self, self.end - self.start);
        match count {
            2.. if bytes[self.start] == b'0' => None,
            1..=8 => digits(bytes, end, count),
            9..=16 => {
                Some(digits(bytes, end - 8, count - 8)? * 100_000_000 + digits(bytes, end, 8)?)
            }
            _ => None,
        }
    }

    /// Checks that it is one JSON value.
    #[inline(always)]
    pub fn check(self) -> Result<(), Miss> {
        if self.is_string || self.natural().is_some() { Ok(()) } else { check_slowly(self.raw()) }
    }
}

#[inline(never)]
fn check_slowly(json: &str) -> Result<(), Miss> {
    serde_json::from_str::<serde::de::IgnoredAny>(json).map(drop).map_err(|_| Miss)
}

/// Stops trying the short cut on records that mostly miss it.
#[derive(Debug, Default)]
pub struct FlatOdds {
    misses: u8,
}

impl FlatOdds {
    /// What `read` gives, unless it misses or is not worth trying.
    #[inline(always)]
    pub fn attempt<T>(&mut self, read: impl FnOnce() -> Result<T, Miss>) -> Option<T> {
        if self.misses >= 32 {
            return None;
        }
        let found = read().ok();
        self.misses = if found.is_some() { self.misses.saturating_sub(1) } else { self.misses + 1 };
        found
    }
}
