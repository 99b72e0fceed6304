//! Single values, as partitions and the bounds of columns hold them.

use super::schema::Type;

/// A value that is not null. Values of one type are ordered as Iceberg orders them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Literal {
    /// An integer, a decimal without its point, a count of days or microseconds, or a truth value.
    Int(i128),
    /// A float, as made by [`float`](Self::float).
    Float(i64),
    /// The bytes of a string, a UUID or a binary value.
    Bytes(Vec<u8>),
}

/// Turns a float's bits into an integer of the same order, and back.
fn flip(bits: i64) -> i64 {
    bits ^ ((bits >> 63) as u64 >> 1) as i64
}

impl Literal {
    /// A `float` or a `double`.
    pub fn float(number: f64) -> Self {
        Self::Float(flip(if number.is_nan() { f64::NAN } else { number }.to_bits() as i64))
    }

    /// The number, if this is a float.
    pub fn as_float(&self) -> Option<f64> {
        let Self::Float(ordered) = self else { return None };
        Some(f64::from_bits(flip(*ordered) as u64))
    }

    /// An integer in two's complement, with its highest byte first.
    pub fn from_big_endian(bytes: &[u8]) -> Option<Self> {
        let sign = -i128::from(*bytes.first().filter(|_| bytes.len() <= 16)? >> 7);
        Some(Self::Int(bytes.iter().fold(sign, |number, &byte| number << 8 | i128::from(byte))))
    }

    /// The value in Iceberg's binary form for single values.
    pub fn to_bytes(&self, ty: &Type) -> Vec<u8> {
        let float = self.as_float().unwrap_or_default();
        match (self, ty) {
            (Self::Bytes(bytes), _) => bytes.clone(),
            (Self::Float(_), Type::Float) => (float as f32).to_le_bytes().into(),
            (Self::Float(_), _) => float.to_le_bytes().into(),
            (Self::Int(number), Type::Decimal { .. }) => {
                let spare_bits = (number ^ (number >> 127)).leading_zeros() as usize - 1;
                number.to_be_bytes()[spare_bits / 8..].into()
            }
            (Self::Int(number), Type::Boolean) => vec![*number as u8],
            (Self::Int(number), Type::Int | Type::Date) => number.to_le_bytes()[..4].into(),
            (Self::Int(number), _) => number.to_le_bytes()[..8].into(),
        }
    }

    /// The reverse of [`to_bytes`](Self::to_bytes), also for a type that has been widened since.
    pub fn from_bytes(bytes: &[u8], ty: &Type) -> Option<Self> {
        match (ty, bytes.len()) {
            (Type::String | Type::Uuid | Type::Fixed(_) | Type::Binary, _) => {
                Some(Self::Bytes(bytes.into()))
            }
            (Type::Decimal { .. }, _) => Self::from_big_endian(bytes),
            (Type::Float | Type::Double, 4) => {
                Some(Self::float(f32::from_le_bytes(bytes.try_into().ok()?).into()))
            }
            (Type::Float | Type::Double, _) => {
                Some(Self::float(f64::from_le_bytes(bytes.try_into().ok()?)))
            }
            _ => Self::from_big_endian(&Vec::from_iter(bytes.iter().rev().copied())),
        }
    }
}
