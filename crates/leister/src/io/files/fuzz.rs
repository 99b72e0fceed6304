//! What `cargo fuzz` runs on the readers of files.

use super::decoder::{self, Decoder, Piece};
use super::{CsvRecords, JsonRecords, Lines, flat_serde, spelling};
use crate::io::Emitter;
use serde::Deserialize;
use serde_json::Value;
use std::marker::PhantomData;
use std::path::Path;

#[derive(Clone, Debug, Deserialize, PartialEq)]
struct Sale {
    id: Option<u64>,
    name: String,
    price: Option<f64>,
    paid: Option<bool>,
}

/// The records must be the same whether the file is read in one piece or one by one.
fn read<F: Decoder<Record: std::fmt::Debug>>(format: &F, bytes: &[u8]) {
    let path = Path::new("fuzz");
    let Ok(Some(layout)) = decoder::detect(format, path, |_| Ok((bytes.to_vec(), true))) else {
        return;
    };
    let decode = |bytes: &[u8], is_first, records: &mut Vec<F::Record>| {
        let piece = Piece { bytes, path, layout: &layout, is_first };
        Emitter::collect(records, |out| out.read(true, |out| format.decode(&piece, out))).is_ok()
    };
    let (body, mut whole, mut parts) = (&bytes[layout.start as usize..], Vec::new(), Vec::new());
    layout.framing.spans(body).into_iter().for_each(|span| assert!(body.get(span).is_some()));
    let (mut ends, mut start) = (layout.framing.record_ends(body).chain([body.len()]), 0);
    let in_parts = ends
        .all(|end| decode(&body[start..end], std::mem::replace(&mut start, end) == 0, &mut parts));
    if decode(body, true, &mut whole) && in_parts {
        assert_eq!(format!("{whole:?}"), format!("{parts:?}"));
    }
}

/// Panics if a reader does, or if a short cut gives another result than the plain way.
pub fn fuzz_files(bytes: &[u8]) {
    read(&Lines(()), bytes);
    read(&CsvRecords::<Sale>::new(), bytes);
    read(&CsvRecords::<(String, i64)>::new(), bytes);
    read(&JsonRecords::<Sale>(PhantomData), bytes);
    let Ok(text) = str::from_utf8(bytes) else { return };
    assert!(crate::text::words(text).map(|word| word.to_string()).eq(text.split_whitespace()));
    let _ = [None, Some(true), Some(false)].map(|comma| spelling::plain_number(text, comma));
    let names = &mut Default::default();
    if let Ok((value, length)) = flat_serde::read::<Value>(text, names) {
        assert_eq!(serde_json::from_str(&text[..length]).ok(), Some(value));
    }
    if let Ok((sale, length)) = flat_serde::read::<Sale>(text, names) {
        assert_eq!(serde_json::from_str(&text[..length]).ok(), Some(sale));
    }
}
