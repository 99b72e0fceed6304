//! Decodes any bytes with each text format of SQL, as a message and as a file.
#![no_main]

use leister::format::{Piece, Sample};
use leister_formats::data::types::{self, Type};
use leister_formats::jiff::tz::TimeZone;
use leister_formats::{Column, Container, Decoded, Decoder, Formats, Options, TableSchema};
use std::path::Path;
use std::sync::LazyLock;

fn decoder(format: &str, container: Container) -> Box<dyn Decoder> {
    let mut columns = vec![
        Column::plain("id", Type::Int64),
        Column::plain("name", Type::Utf8),
        Column::plain("price", types::decimal(9, 2)),
        Column::plain("weight", Type::Float64),
        Column::plain("day", Type::Date32),
        Column::plain("at", types::timestamp(types::unit(6), true)),
    ];
    if format != "csv" {
        let item = types::row([("n".to_owned(), Type::Int32), ("b".to_owned(), Type::Binary)]);
        columns.push(Column::plain("items", types::map(Type::Utf8, types::array(item))));
    }
    let wanted = Vec::from_iter(0..columns.len());
    let schema =
        TableSchema { name: "t".into(), columns, key: vec![0], partitioned_by: Vec::new() };
    let options = &mut Options::new([("format", format)]);
    let format = Formats::default().open("", &schema, &TimeZone::UTC, container, options).unwrap();
    format.format.decoder(&wanted).unwrap()
}

fn decoders(container: Container) -> [Box<dyn Decoder>; 3] {
    ["csv", "json", "debezium-json"].map(|format| decoder(format, container))
}

static OF_MESSAGES: LazyLock<[Box<dyn Decoder>; 3]> =
    LazyLock::new(|| decoders(Container::Messages));
static OF_FILES: LazyLock<[Box<dyn Decoder>; 3]> = LazyLock::new(|| decoders(Container::Files));

/// Checks that each record has rows or is omitted, and that the arrays are valid.
fn check(Decoded { batch, records, omitted }: Decoded) {
    let rows = batch.rows.num_rows();
    let good = rows.checked_sub(1).map_or(0, |last| batch.origin(last) + 1);
    assert_eq!(good + omitted.len(), records);
    batch.rows.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let messages = Vec::from_iter(bytes.split(|&byte| byte == b'\n'));
    for decoder in &*OF_MESSAGES {
        let decoded = decoder.decode(&messages).unwrap();
        assert_eq!(decoded.records, messages.len());
        check(decoded);
    }
    let path = Path::new("fuzz");
    for decoder in &*OF_FILES {
        if let Ok(Some(layout)) =
            decoder.detect(&Sample { bytes, path, has_more: false, is_final: true })
            && let Ok(decoded) =
                decoder.decode_piece(&Piece::new(&bytes[layout.start as usize..], path, &layout))
        {
            check(decoded);
        }
    }
});
