//! `SPLIT`. A word count spends much of its time here, so one constant byte has a path of its own.

use super::kernel::{Outcome, each_row};
use super::{Call, Typed};
use crate::data::types::{self, Type};
use crate::mistake::Result;
use arrow::array::{Array, ArrayRef, AsArray, ListArray, ListBuilder, StringArray, StringBuilder};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::Field;
use datafusion_expr::ColumnarValue;
use std::sync::Arc;
use wide::u8x16;

const BLOCK: usize = 16;

pub(super) fn split(call: Call) -> Result<Typed> {
    let call = call.takes("ss")?;
    let byte = call.constant_text(1).ok().filter(|it| it.len() == 1).map(|it| it.as_bytes()[0]);
    call.arrays(types::array(Type::Utf8), move |args, rows| match (&args[0], byte) {
        (ColumnarValue::Array(texts), Some(byte)) => at_byte(texts.as_string(), byte),
        _ => at_any(args, rows),
    })
}

fn at_any(args: &[ColumnarValue], rows: usize) -> Outcome<ArrayRef> {
    let mut lists = ListBuilder::new(StringBuilder::new());
    each_row(args, rows, true, |args| {
        let parts = lists.values();
        match args.map(|args| (args.text(0), args.text(1))) {
            None | Some(("", _)) => {}
            Some((text, "")) => {
                text.split_inclusive(|_| true).for_each(|it| parts.append_value(it))
            }
            Some((text, delimiter)) => text.split(delimiter).for_each(|it| parts.append_value(it)),
        }
        lists.append(args.is_some());
        Ok(())
    })?;
    Ok(Arc::new(lists.finish()))
}

/// Looks at a block of bytes at a time, and copies whole blocks, of which later ones overwrite the
/// excess.
fn at_byte(texts: &StringArray, delimiter: u8) -> Outcome<ArrayRef> {
    let source = [texts.value_data(), &[0; 2 * BLOCK]].concat();
    let block = |at: usize| source[at..].first_chunk::<BLOCK>().copied().unwrap_or_default();
    let (mut bytes, mut ends, mut lists) = (vec![0; source.len()], vec![0], vec![0]);
    let mut written = 0;
    for (row, bounds) in texts.value_offsets().windows(2).enumerate() {
        let (start, end) = (bounds[0] as usize, bounds[1] as usize);
        if start < end && texts.is_valid(row) {
            for at in (start..end).step_by(BLOCK) {
                let (length, own) = (BLOCK.min(end - at), block(at));
                let found = u8x16::from_array(own).simd_eq(u8x16::splat(delimiter)).to_bitmask();
                let (mut found, mut from) = (found & ((1 << length) - 1), 0);
                bytes[written..written + BLOCK].copy_from_slice(&own);
                while found != 0 {
                    let next = found.trailing_zeros() as usize;
                    (written, from, found) = (written + next - from, next + 1, found & (found - 1));
                    ends.push(written as i32);
                    bytes[written..written + BLOCK].copy_from_slice(&block(at + from));
                }
                written += length - from;
            }
            ends.push(written as i32);
        }
        lists.push(ends.len() as i32 - 1);
    }
    bytes.truncate(written);
    let parts = StringArray::try_new(OffsetBuffer::new(ends.into()), bytes.into(), None)
        .map_err(|it| it.to_string())?;
    let item = Arc::new(Field::new_list_field(Type::Utf8, true));
    Ok(Arc::new(ListArray::new(
        item,
        OffsetBuffer::new(lists.into()),
        Arc::new(parts),
        texts.nulls().cloned(),
    )))
}

#[cfg(test)]
mod tests {
    use super::*;
    use datafusion_common::ScalarValue;

    #[test]
    fn the_fast_path_agrees_with_the_plain_one() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut text = || {
                (0..rng.usize(..50))
                    .map(|_| rng.choice([' ', ' ', 'a', 'é', '\0']).unwrap())
                    .collect::<String>()
            };
            let texts = StringArray::from_iter((0..9).map(|row| Some(text()).filter(|_| row != 4)))
                .slice(1, 7);
            let args = [
                ColumnarValue::Array(Arc::new(texts.clone())),
                ColumnarValue::Scalar(ScalarValue::from(" ")),
            ];
            assert_eq!(
                at_byte(&texts, b' ').unwrap().as_list::<i32>(),
                at_any(&args, 7).unwrap().as_list()
            );
        }
    }
}
