//! A short cut through the JSON that most logs hold: objects on one line, each with the names of the
//! one before. A name is only compared with the one that is expected, 16 bytes at a time.
//!
//! With its values checked, it accepts only what `serde_json` accepts, with the same result. It says
//! nothing about any other record, which the caller then gives to `serde_json`.

use super::decoder::Miss;
use super::digits;
use wide::u8x16;

const BLOCK: usize = 16;
const MAX_NAMES: usize = 512;
/// A longer list or object, or a deeper one, is quicker to parse once than to find first.
const MAX_NESTED_BYTES: usize = 512;
const MAX_DEPTH: usize = 32;

/// The names that records have had, each with a note `N` of the caller's.
#[derive(Debug)]
pub struct FlatNames<N> {
    leads: Vec<Lead<N>>,
    /// The lead that the last record began with.
    first: usize,
}

impl<N> Default for FlatNames<N> {
    fn default() -> Self {
        Self { leads: Vec::new(), first: 0 }
    }
}

/// What comes before a value: the quoted name and the colon, with any spaces.
#[derive(Debug)]
struct Lead<N> {
    text: Box<[u8]>,
    head: u8x16,
    /// A bit for each byte of `head` that is past the end of `text`.
    unused: u32,
    name: Box<str>,
    note: N,
    /// The lead that last came after it.
    next: usize,
}

/// The members of one object.
#[derive(Debug)]
pub struct FlatMembers<'a, 'n, N> {
    /// From the object's start to anywhere past its end.
    json: &'a str,
    names: &'n mut FlatNames<N>,
    /// Just after the last brace or comma.
    at: usize,
    last: Option<usize>,
    expected: usize,
    has_ended: bool,
}

/// A member's value as it is written.
#[derive(Clone, Copy, Debug)]
pub struct FlatValue<'a> {
    json: &'a str,
    start: usize,
    end: usize,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    /// With no escapes.
    String,
    /// Up to 16 digits.
    Natural,
    Unchecked,
}

#[inline(always)]
fn block(bytes: &[u8], at: usize) -> Result<u8x16, Miss> {
    let block = bytes.get(at..at + BLOCK).and_then(|it| it.first_chunk()).ok_or(Miss)?;
    Ok(u8x16::from_array(*block))
}

/// The first quote, backslash or control character from `at` on.
#[inline(always)]
fn end_of_text(bytes: &[u8], mut at: usize) -> Result<usize, Miss> {
    loop {
        let block = block(bytes, at)?;
        let marks = block.simd_eq(u8x16::splat(b'"')) | block.simd_eq(u8x16::splat(b'\\'));
        match (marks | block.min(u8x16::splat(0x1f)).simd_eq(block)).to_bitmask() {
            0 => at += BLOCK,
            stops => return Ok(at + stops.trailing_zeros() as usize),
        }
    }
}

/// The comma or brace that ends the value at `start`, if that value is sound.
#[inline(never)]
fn end_of_value(bytes: &[u8], start: usize) -> Result<usize, Miss> {
    let (mut at, mut depth) = (start, 0);
    while at - start <= MAX_NESTED_BYTES {
        match bytes.get(at).ok_or(Miss)? {
            b',' | b'}' if depth == 0 => return Ok(at),
            b'[' | b'{' if depth < MAX_DEPTH => depth += 1,
            b']' | b'}' if depth > 0 => depth -= 1,
            b'[' | b'{' | b']' | b'\n' => break,
            b'"' => {
                at = end_of_text(bytes, at + 1)?;
                while bytes[at] == b'\\' {
                    at = end_of_text(bytes, at + 2)?;
                }
                if bytes[at] != b'"' {
                    break;
                }
            }
            _ => {}
        }
        at += 1;
    }
    Err(Miss)
}

impl<N> Lead<N> {
    #[inline(always)]
    fn is_at(&self, bytes: &[u8], at: usize, block: u8x16) -> bool {
        block.simd_eq(self.head).to_bitmask() | self.unused == 0xffff
            && (self.text.len() <= BLOCK || bytes[at..].starts_with(&self.text))
    }
}

impl<N> FlatNames<N> {
    /// The object that `json` starts with. A few bytes must follow it.
    #[inline(always)]
    pub fn members<'a>(&mut self, json: &'a str) -> Result<FlatMembers<'a, '_, N>, Miss> {
        let expected = json.starts_with('{').then_some(self.first).ok_or(Miss)?;
        Ok(FlatMembers { json, names: self, at: 1, last: None, expected, has_ended: false })
    }

    /// Finds or adds the lead at `at`, which is then expected after `last`.
    #[cold]
    #[inline(never)]
    fn learn(
        &mut self,
        (json, at): (&str, usize),
        last: Option<usize>,
        note: &dyn Fn(&str) -> N,
    ) -> Result<usize, Miss> {
        let (bytes, count) = (json.as_bytes(), self.leads.len());
        let (block, from) = (block(bytes, at)?, last.unwrap_or(0));
        let known = (from..count).chain(0..from).find(|&it| self.leads[it].is_at(bytes, at, block));
        if known.is_none() {
            let spaced = |at: usize| at + usize::from(bytes.get(at) == Some(&b' '));
            let (open, close) = (spaced(at), end_of_text(bytes, spaced(at) + 1)?);
            if bytes[open] != b'"' || !bytes[close..].starts_with(b"\":") || count == MAX_NAMES {
                return Err(Miss);
            }
            let (text, name) = (&bytes[at..spaced(close + 2)], &json[open + 1..close]);
            self.leads.push(Lead {
                text: text.into(),
                head: block,
                unused: 0xffff_u32.unbounded_shl(text.len().min(BLOCK) as u32) & 0xffff,
                name: name.into(),
                note: note(name),
                next: 0,
            });
        }
        let found = known.unwrap_or(count);
        *last.map_or(&mut self.first, |last| &mut self.leads[last].next) = found;
        Ok(found)
    }
}

impl<'a, N> FlatMembers<'a, '_, N> {
    /// The object's length, once all members have been taken.
    #[inline(always)]
    pub fn length(&self) -> Option<usize> {
        self.has_ended.then_some(self.at)
    }

    /// The next name, with its note and its value. `note` makes that of a new name.
    #[inline(always)]
    pub fn take(&mut self, note: &dyn Fn(&str) -> N) -> Result<(&str, &N, FlatValue<'a>), Miss> {
        let (json, bytes, at) = (self.json, self.json.as_bytes(), self.at);
        let (head, mut found) = (block(bytes, at)?, self.expected);
        if !self.names.leads.get(found).is_some_and(|lead| lead.is_at(bytes, at, head)) {
            found = self.names.learn((json, at), self.last, note)?;
        }
        let lead = &self.names.leads[found];
        (self.last, self.expected) = (Some(found), lead.next);

        let start = at + lead.text.len();
        let block = block(bytes, start)?;
        let (first, mut kind) = (bytes[start], Kind::Unchecked);
        let mut end;
        if first == b'"' {
            end = end_of_text(bytes, start + 1)? + 1;
            if bytes[end - 1] == b'"' {
                kind = Kind::String;
            }
        } else {
            let values = block - u8x16::splat(b'0');
            let digits = values.min(u8x16::splat(9)).simd_eq(values).to_bitmask().trailing_ones();
            end = start + digits as usize;
            if digits == 1 || (digits > 1 && first != b'0') {
                kind = Kind::Natural;
            }
        }
        if kind == Kind::Unchecked || !matches!(bytes.get(end), Some(b',' | b'}')) {
            (end, kind) = (end_of_value(bytes, start)?, Kind::Unchecked);
        }
        (self.at, self.has_ended) = (end + 1, bytes[end] == b'}');
        Ok((&lead.name, &lead.note, FlatValue { json, start, end, kind }))
    }
}

impl<'a> FlatValue<'a> {
    /// With any quotes.
    #[inline(always)]
    pub fn raw(self) -> &'a str {
        &self.json[self.start..self.end]
    }

    /// The text, if it is a string with no escapes.
    #[inline(always)]
    pub fn string(self) -> Option<&'a str> {
        if self.kind == Kind::String { self.json.get(self.start + 1..self.end - 1) } else { None }
    }

    /// The number, if it is up to 16 digits and nothing else.
    #[inline(always)]
    pub fn natural(self) -> Option<u64> {
        let rest = self.json.as_bytes().get(self.start..).filter(|_| self.kind == Kind::Natural)?;
        digits::number(rest, self.end - self.start)
    }

    /// Checks that it is one JSON value.
    #[inline(always)]
    pub fn check(self) -> Result<(), Miss> {
        if self.kind == Kind::Unchecked { check_slowly(self.raw()) } else { Ok(()) }
    }
}

#[inline(never)]
fn check_slowly(json: &str) -> Result<(), Miss> {
    serde_json::from_str::<serde::de::IgnoredAny>(json).map(drop).map_err(|_| Miss)
}
