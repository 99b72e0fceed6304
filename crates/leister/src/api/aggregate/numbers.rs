//! Counts, sums and means.

use super::Combiner;
use super::adapters::combiner;
use crate::codec::Data;
use crate::error::{Error, Result};
use serde::ser::SerializeStruct;
use serde::{Deserialize, Serialize, Serializer};

/// Counts records.
#[derive(Clone, Copy, Debug, Default)]
pub struct Count;

impl<T> Combiner<T> for Count {
    type Value = u64;

    fn zero(&self) -> u64 {
        0
    }

    #[inline]
    fn init(&self, _: &T) -> Result<u64> {
        Ok(1)
    }

    #[inline]
    fn combine(&self, count: &mut u64, other: u64) -> Result<()> {
        add(count, other)
    }
}

/// A built-in integer or float.
pub trait Number: sealed::Arithmetic + Data + Copy + Default {}

mod sealed {
    pub trait Arithmetic: Sized {
        fn checked_sum(self, other: Self) -> Option<Self>;
        fn to_f64(self) -> f64;
    }
}

macro_rules! numbers {
    ($sum:expr => $($number:ty),*) => {$(
        impl Number for $number {}

        impl sealed::Arithmetic for $number {
            #[inline]
            fn checked_sum(self, other: Self) -> Option<Self> {
                ($sum as fn(Self, Self) -> Option<Self>)(self, other)
            }

            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}

numbers!(Self::checked_add => i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, u128, usize);
numbers!((|a, b| Some(a + b)) => f32, f64);

#[inline]
fn add<N: Number>(sum: &mut N, other: N) -> Result<()> {
    #[cold]
    fn overflow(number: &str) -> Error {
        Error::input(format!("a sum overflows {number}; convert the values to a wider type"))
    }
    *sum = sum.checked_sum(other).ok_or_else(|| overflow(std::any::type_name::<N>()))?;
    Ok(())
}

/// Adds up a number from each record. An integer that overflows is an error. The last digits of a
/// float can depend on how the records fell into batches.
pub fn sum<T: 'static, N: Number>(
    number: impl Fn(&T) -> N + Send + Sync + 'static,
) -> impl Combiner<T, Value = N> {
    combiner(N::default, number, add)
}

/// Averages a number from each record.
pub fn mean<T: 'static, N: Number>(
    number: impl Fn(&T) -> N + Send + Sync + 'static,
) -> impl Combiner<T, Value = Mean> {
    let init = move |record: &T| Mean { count: 1, sum: number(record).to_f64() };
    combiner(Mean::default, init, |mean, other| {
        add(&mut mean.sum, other.sum).and(add(&mut mean.count, other.count))
    })
}

/// The result of [`mean`]. It is written as three fields: `mean`, `count` and `sum`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
pub struct Mean {
    count: u64,
    sum: f64,
}

impl Mean {
    /// The mean, or `None` if there were no records.
    pub fn get(self) -> Option<f64> {
        (self.count > 0).then(|| self.sum / self.count as f64)
    }

    /// How many records there were.
    pub fn count(self) -> u64 {
        self.count
    }
}

impl Serialize for Mean {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut fields = out.serialize_struct("Mean", 3)?;
        fields.serialize_field("mean", &self.get())?;
        fields.serialize_field("count", &self.count)?;
        fields.serialize_field("sum", &self.sum)?;
        fields.end()
    }
}
