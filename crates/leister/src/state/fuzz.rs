//! What `cargo fuzz` runs on the stored forms, as if their checksums had passed.

use super::UntypedRow;
use crate::changelog::cursor::Row;
use crate::changelog::ledger::{Entry, Ledger};
use crate::changelog::run::Run;
use crate::changelog::shape::RowKind;
use crate::codec::untyped::Untyped;
use crate::codec::{key, value};

/// Panics if a decoder does, or if a key is not read back as it was written.
pub fn fuzz_stored(bytes: &[u8]) {
    let (mut first, mut second) = (Vec::new(), Vec::new());
    if key::read::<Untyped>(&mut &*bytes).and_then(|it| key::write_untyped(&it, &mut first)).is_ok()
    {
        key::write_untyped(&key::read(&mut &first[..]).unwrap(), &mut second).unwrap();
        assert_eq!(first, second);
    }
    let _ = key::read::<(String, i64, Option<Vec<u8>>, f64, Result<char, u128>)>(&mut &*bytes);
    if let Ok(entry) = value::decode::<Entry>(bytes) {
        let _ = Ledger::default().apply(entry);
    }
    let run = Run::from_bytes(bytes.to_vec());
    for kind in [RowKind::Value, RowKind::Map, RowKind::List, RowKind::Timers, RowKind::Schedule] {
        for (key, rest) in crate::changelog::run::keys(run.bytes()).take(4) {
            let row = UntypedRow::read(kind, Row { key, value: Some(&rest[rest.len() / 2..]) });
            let _ = row.map(|row| serde_json::to_string(&row));
        }
        // As `leister state import` does.
        let _ = UntypedRow::from_json(&String::from_utf8_lossy(bytes)).map(|row| row.stored(kind));
    }
}
