//! Decodes any bytes with each format of SQL whose parser is ours, as a message and as a file.
#![no_main]

use leister::format::{BlockFile, Piece, Sample};
use leister_formats::data::types::{self, Type};
use leister_formats::jiff::tz::TimeZone;
use leister_formats::{
    BlockReader, Column, Container, Decoded, Decoder, Formats, Options, TableSchema,
};
use std::io::Write;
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

fn decoders(container: Container) -> [Box<dyn Decoder>; 4] {
    ["avro", "csv", "json", "debezium-json"].map(|format| decoder(format, container))
}

static OF_MESSAGES: LazyLock<[Box<dyn Decoder>; 4]> =
    LazyLock::new(|| decoders(Container::Messages));
static OF_FILES: LazyLock<[Box<dyn Decoder>; 4]> = LazyLock::new(|| decoders(Container::Files));

/// Checks that each record has rows or is omitted, and that the arrays are valid.
fn check(Decoded { batch, records, omitted }: Decoded) {
    let rows = batch.rows.num_rows();
    let good = rows.checked_sub(1).map_or(0, |last| batch.origin(last) + 1);
    assert_eq!(good + omitted.len(), records);
    batch.rows.columns().iter().for_each(|column| column.to_data().validate_full().unwrap());
}

/// Reads an Avro file whose schema is the first line of `bytes`, and whose one block is the rest.
/// Random bytes would seldom get the lengths and the markers right, so it also reads those as a file.
fn read_avro_files(reader: &dyn BlockReader, bytes: &[u8]) {
    let sized = |bytes: &[u8]| {
        let length = bytes.len().min(8191);
        [&[(length << 1) as u8 | 0x80, (length >> 6) as u8][..], &bytes[..length]].concat()
    };
    let (schema, data) = bytes.split_at(bytes.iter().position(|&byte| byte == b'\n').unwrap_or(0));
    let header = [&b"Obj\x01\x02\x16avro.schema"[..], &sized(schema), &[0; 17]].concat();
    let block = [&[4][..], &sized(data.get(1..).unwrap_or_default()), &[0; 16]].concat();
    for contents in [bytes, &[header, block].concat()] {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(contents).unwrap();
        let file = BlockFile { file: &file, path: Path::new("fuzz") };
        let blocks = reader.blocks(&file).ok().flatten().unwrap_or_default();
        let Some(first) = blocks.first() else { continue };
        _ = reader.decode(&file, 0..first.records.min(5000), &mut |decoded| {
            check(decoded);
            Ok(())
        });
        reader.show(&file, &[0]);
    }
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
        if let Some(reader) = decoder.blocks() {
            read_avro_files(reader, bytes);
        } else if let Ok(Some(layout)) =
            decoder.detect(&Sample { bytes, path, has_more: false, is_final: true })
            && let Ok(decoded) =
                decoder.decode_piece(&Piece::new(&bytes[layout.start as usize..], path, &layout))
        {
            check(decoded);
        }
    }
});
