//! A sum of floats from which any of them can be taken out again without a trace.

use serde::{Deserialize, Serialize};

/// How many exponents share a part. That leaves room for 2^42 numbers in each.
const SPAN: u64 = 32;
/// The parts that count what is no finite number.
const SPECIALS: [(u8, f64); 3] = [(64, f64::INFINITY), (65, f64::NEG_INFINITY), (66, f64::NAN)];

/// In order, each part that is not zero: its number, and the high and low half of the sum of its
/// mantissas.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct FloatSum(Box<[(u8, i64, u64)]>);

fn packed((part, sum): (u8, i128)) -> (u8, i64, u64) {
    (part, (sum >> 64) as i64, sum as u64)
}

/// Adds to a sum, and to what rounding has taken from it.
pub(super) fn add_with_care((sum, lost): (f64, f64), other: f64) -> (f64, f64) {
    let total = sum + other;
    let rounding = if sum.abs() >= other.abs() { sum - total + other } else { other - total + sum };
    (total, if total.is_finite() { lost + rounding } else { 0.0 })
}

impl FloatSum {
    fn parts(&self) -> impl DoubleEndedIterator<Item = (u8, i128)> {
        self.0.iter().map(|&(part, high, low)| (part, i128::from(high) << 64 | i128::from(low)))
    }

    fn add_to_part(&mut self, part: u8, more: i128) {
        let (at, old) =
            (self.0.partition_point(|it| it.0 < part), self.parts().find(|it| it.0 == part));
        let new = Some((part, old.map_or(0, |it| it.1) + more)).filter(|it| it.1 != 0).map(packed);
        if let (Some(_), Some(new)) = (old, new) {
            self.0[at] = new;
        } else {
            let after = &self.0[at + usize::from(old.is_some())..];
            self.0 = [&self.0[..at], new.as_slice(), after].concat().into();
        }
    }

    pub fn add(&mut self, number: f64) {
        let is_it = |special: f64| special == number || special.is_nan() && number.is_nan();
        if let Some((part, _)) = SPECIALS.into_iter().find(|it| is_it(it.1)) {
            return self.add_to_part(part, 1);
        }
        let (bits, sign) = (number.abs().to_bits(), if number < 0.0 { -1 } else { 1 });
        let exponent = (bits >> 52).max(1);
        let mantissa = i128::from(bits - ((exponent - 1) << 52));
        self.add_to_part((exponent / SPAN) as u8, sign * (mantissa << (exponent % SPAN)));
    }

    pub fn merge(&mut self, other: &Self) {
        other.parts().for_each(|(part, sum)| self.add_to_part(part, sum));
    }

    pub fn negated(&self) -> Self {
        Self(self.parts().map(|(part, sum)| packed((part, -sum))).collect())
    }

    pub fn is_zero(&self) -> bool {
        self.0.is_empty()
    }

    pub fn value(&self) -> f64 {
        let terms = self.parts().rev().flat_map(|(part, sum)| {
            if let Some((_, special)) = SPECIALS.into_iter().find(|it| it.0 == part) {
                return [special, 0.0];
            }
            // In two steps, since the least power of two is no float.
            let power = i32::from(part) * SPAN as i32 - 1075;
            let scaled = |it: f64| it * 2f64.powi(power / 2) * 2f64.powi(power - power / 2);
            [sum as f64, (sum - sum as f64 as i128) as f64].map(scaled)
        });
        let (sum, lost) = terms.fold((0.0, 0.0), add_with_care);
        sum + lost
    }
}

#[cfg(test)]
mod tests {
    use super::FloatSum;

    fn sum(numbers: &[f64]) -> FloatSum {
        let mut sum = FloatSum::default();
        numbers.iter().for_each(|&number| sum.add(number));
        sum
    }

    #[test]
    fn what_is_taken_out_leaves_no_trace() {
        let noise = [1e30, 3.3e17, f64::NAN, f64::INFINITY, -f64::INFINITY, f64::MAX, -1e-300];
        for number in [0.6, -2.5, 0.0, 5e-324, f64::MIN_POSITIVE, f64::MIN, f64::INFINITY] {
            let mut all = sum(&[&noise[..], &[number]].concat());
            assert!(all.value().is_nan());
            all.merge(&sum(&noise).negated());
            assert_eq!((all.value(), all.is_zero()), (number, number == 0.0));
        }
        assert_eq!(sum(&[0.1; 10]).value(), 1.0);
        assert_eq!(sum(&[1e100, 1.0, -1e100, 1e-3]).value(), 1.001);
    }
}
