//! Avro's binary encoding. No length in the input is trusted before the bytes are there.

use super::schema::{Leaf, Logical, Node, NodeId, Physical, Schema};
use crate::data::text::ParseError;
use crate::data::{time, types};
use crate::scalar::{self, Scalar};
use leister::Error;

/// How deeply a value may be nested, in records, arrays, maps and unions.
pub(super) const MAX_DEPTH: usize = 256;

/// How many more items than bytes an input may have, since a null takes no bytes.
const SPARE_ITEMS: usize = 64;

/// Why some bytes are no value of their schema.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Damage {
    CutShort,
    LongNumber,
    Length,
    Branch,
    Boolean,
    TooDeep,
}

impl std::fmt::Display for Damage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("it is damaged, or has another schema: ")?;
        match self {
            Self::CutShort => f.write_str("it ends inside a value"),
            Self::LongNumber => f.write_str("a number has more than 64 bits"),
            Self::Length => f.write_str("a length or a count is negative, or goes past the end"),
            Self::Branch => f.write_str("a union or an enum has no such choice"),
            Self::Boolean => f.write_str("a Boolean is neither 0 nor 1"),
            Self::TooDeep => write!(f, "it is nested more than {MAX_DEPTH} deep"),
        }
    }
}

impl From<Damage> for ParseError {
    #[cold]
    fn from(damage: Damage) -> Self {
        Self::new(damage.to_string())
    }
}

impl From<Damage> for Error {
    #[cold]
    fn from(damage: Damage) -> Self {
        Self::input(damage)
    }
}

/// The bytes that are still to be read.
#[derive(Clone, Copy)]
pub(crate) struct Cursor<'a> {
    pub rest: &'a [u8],
    items_left: usize,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, items_left: bytes.len() + SPARE_ITEMS }
    }

    /// Reads an `int` or a `long`.
    #[inline(always)]
    pub fn long(&mut self) -> Result<i64, Damage> {
        let mut zigzag = 0;
        for (at, &byte) in self.rest.iter().take(10).enumerate() {
            zigzag |= u64::from(byte & 0x7f) << (7 * at);
            if byte < 0x80 {
                if at == 9 && byte > 1 {
                    break;
                }
                self.rest = &self.rest[at + 1..];
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err(if self.rest.len() < 10 { Damage::CutShort } else { Damage::LongNumber })
    }

    #[inline]
    pub fn fixed(&mut self, length: usize) -> Result<&'a [u8], Damage> {
        self.rest.split_off(..length).ok_or(Damage::CutShort)
    }

    #[inline]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Damage> {
        let (bytes, rest) = self.rest.split_first_chunk().ok_or(Damage::CutShort)?;
        self.rest = rest;
        Ok(*bytes)
    }

    /// Reads `bytes` or a `string`.
    #[inline(always)]
    pub fn bytes(&mut self) -> Result<&'a [u8], Damage> {
        let length = self.long()? as usize;
        self.rest.split_off(..length).ok_or(Damage::Length)
    }

    /// Reads the index of a union's branch or of an enum's symbol, and returns that one of `choices`.
    #[inline(always)]
    pub fn choose<'c, T>(&mut self, choices: &'c [T]) -> Result<&'c T, Damage> {
        choices.get(self.long()? as usize).ok_or(Damage::Branch)
    }

    /// Counts things that may take no bytes, so that a few bytes cannot stand for endless work.
    pub fn spend(&mut self, items: u64) -> Result<(), Damage> {
        self.items_left = self.items_left.checked_sub(items as usize).ok_or(Damage::Length)?;
        Ok(())
    }

    /// Calls `read` for each item of an array or entry of a map.
    #[inline]
    pub fn each_item<E: From<Damage>>(
        &mut self,
        mut read: impl FnMut(&mut Self) -> Result<(), E>,
    ) -> Result<(), E> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            } else if count < 0 {
                let _block_bytes = self.long()?;
            }
            self.spend(count.unsigned_abs())?;
            (0..count.unsigned_abs()).try_for_each(|_| read(self))?;
        }
    }

    /// Passes over a value of the type `node`, which is inside `depth` others.
    #[inline]
    pub fn skip(&mut self, schema: &Schema, node: NodeId, depth: usize) -> Result<(), Damage> {
        let mut node = &schema[node];
        if let Node::Union(branches) = node {
            node = &schema[*self.choose(branches)?];
        }
        match node {
            Node::Null => Ok(()),
            Node::Leaf(leaf) => match leaf.physical {
                Physical::Int | Physical::Long => self.long().map(drop),
                Physical::Bytes | Physical::String => self.bytes().map(drop),
                Physical::Boolean => self.fixed(1).map(drop),
                Physical::Float => self.fixed(4).map(drop),
                Physical::Double => self.fixed(8).map(drop),
                Physical::Fixed(size) => self.fixed(size).map(drop),
            },
            Node::Enum { symbols, .. } => self.choose(symbols).map(drop),
            nested => self.skip_nested(schema, nested, depth + 1),
        }
    }

    #[inline(never)]
    fn skip_nested(&mut self, schema: &Schema, node: &Node, depth: usize) -> Result<(), Damage> {
        match node {
            _ if depth > MAX_DEPTH => Err(Damage::TooDeep),
            Node::Array(item) => self.each_item(|cursor| cursor.skip(schema, *item, depth)),
            Node::Map(value) => self.each_item(|cursor| {
                cursor.bytes()?;
                cursor.skip(schema, *value, depth)
            }),
            Node::Record(record) if !record.is_empty => {
                record.fields.iter().try_for_each(|field| self.skip(schema, field.node, depth))
            }
            _ => Ok(()),
        }
    }

    /// Reads a value of a leaf, and gives it to `take`.
    #[inline]
    pub fn scalar<T>(
        &mut self,
        leaf: Leaf,
        take: impl FnOnce(Scalar) -> Result<T, ParseError>,
    ) -> Result<T, ParseError> {
        let bytes = match leaf.physical {
            Physical::Int | Physical::Long => return take(number(self.long()?, leaf.logical)),
            Physical::Float => return take(Scalar::Float(f32::from_le_bytes(self.array()?))),
            Physical::Double => return take(Scalar::Double(f64::from_le_bytes(self.array()?))),
            Physical::Boolean => {
                let [byte @ (0 | 1)] = self.array()? else { return Err(Damage::Boolean.into()) };
                return take(Scalar::Bool(byte == 1));
            }
            Physical::Bytes | Physical::String => self.bytes()?,
            Physical::Fixed(size) => self.fixed(size)?,
        };
        match leaf.logical {
            Logical::Decimal { scale, .. } => take(Scalar::decimal(bytes, scale)?),
            Logical::Uuid => {
                let mut text = String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
                [20, 16, 12, 8].into_iter().for_each(|at| text.insert(at, '-'));
                take(Scalar::Text(&text))
            }
            Logical::LocalText => take(Scalar::Text(scalar::utf8(bytes)?.trim_end_matches('Z'))),
            _ if leaf.physical == Physical::String => take(Scalar::Text(scalar::utf8(bytes)?)),
            _ => take(Scalar::Bytes(bytes)),
        }
    }

    /// Reads a value of Debezium's `VariableScaleDecimal`.
    pub fn variable_decimal(&mut self) -> Result<Scalar<'a>, ParseError> {
        let scale = self.long()?.try_into().unwrap_or(i32::MAX);
        Scalar::decimal(self.bytes()?, scale)
    }

    /// Fails unless all the bytes of a message have been read.
    #[inline]
    pub fn expect_end(&self) -> leister::Result<()> {
        match self.rest.len() {
            0 => Ok(()),
            left => Err(Error::input(format!(
                "it is damaged, or has another schema: {left} bytes follow its last field"
            ))),
        }
    }
}

/// What an `int` or a `long` stands for.
pub(super) fn number(number: i64, logical: Logical) -> Scalar<'static> {
    let count = number.into();
    let tick_ns = |unit| time::tick_ns(&types::timestamp(unit, false));
    match logical {
        Logical::Date => Scalar::Date { days: count },
        Logical::Time(unit) => Scalar::Time { count, tick_ns: tick_ns(unit) },
        Logical::Timestamp { unit, is_instant } => {
            Scalar::Timestamp { count, tick_ns: tick_ns(unit), is_instant }
        }
        _ => Scalar::Integer(count),
    }
}

#[inline]
pub(super) fn put_long(number: i64, out: &mut Vec<u8>) {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

#[inline]
pub(super) fn put_bytes(bytes: &[u8], out: &mut Vec<u8>) {
    put_long(bytes.len() as i64, out);
    out.extend_from_slice(bytes);
}
