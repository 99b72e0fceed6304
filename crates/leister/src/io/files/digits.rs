//! Reading a whole number eight digits at a time.

const EACH: u64 = u64::MAX / 255;

/// The number in the first `count` of eight bytes, if those are digits.
#[inline(always)]
fn up_to_eight(bytes: &[u8], count: usize) -> Option<u64> {
    let digits = (u64::from_le_bytes(*bytes.first_chunk()?) ^ (EACH * 0x30)) << (64 - 8 * count);
    let are_digits = (digits.wrapping_add(EACH * 0x76) | digits) & (EACH * 0x80) == 0;
    // Neighbours are joined, three times over.
    let twos = (digits.wrapping_mul(10 << 8 | 1) >> 8) & 0x00ff_00ff_00ff_00ff;
    let fours = (twos.wrapping_mul(100 << 16 | 1) >> 16) & 0x0000_ffff_0000_ffff;
    are_digits.then_some(fours.wrapping_mul(10_000 << 32 | 1) >> 32)
}

/// The number in the first `count` bytes, if those are 1 to 16 digits and there are eight bytes.
#[inline(always)]
pub(super) fn number(bytes: &[u8], count: usize) -> Option<u64> {
    match count {
        1..=8 => up_to_eight(bytes, count),
        9..=16 => {
            let low = up_to_eight(bytes.get(count - 8..)?, 8)?;
            Some(up_to_eight(bytes, count - 8)? * 100_000_000 + low)
        }
        _ => None,
    }
}
