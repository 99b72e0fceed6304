//! The format `raw`.

use crate::expect_error;
use leister::format::{Layout, Piece};
use leister_formats::arrow::array::RecordBatch;
use leister_formats::data::types::Type;
use leister_formats::data::{Value, arrays};
use leister_formats::jiff::tz::TimeZone;
use leister_formats::{Batch, Column, Container, Decoded, Format, Formats, Options};
use leister_formats::{TableError, TableSchema};
use std::sync::Arc;

fn open(
    types: &[Type],
    container: Container,
    options: &[(&str, &str)],
) -> Result<Arc<dyn Format>, TableError> {
    let columns = types.iter().map(|ty| Column::plain("v", ty.clone())).collect();
    let schema =
        TableSchema { name: "t".into(), columns, key: Vec::new(), partitioned_by: Vec::new() };
    let options = &mut Options::new([("format", "raw")].iter().chain(options).copied());
    let named = Formats::default().open("", &schema, &TimeZone::UTC, container, options)?;
    options.left_over().map_or(Ok(named.format), Err)
}

fn decode_file(bytes: &[u8], layout: &Layout, columns: &[usize]) -> Decoded {
    let decoder = open(&[Type::Utf8], Container::Files, &[]).unwrap().decoder(columns).unwrap();
    decoder.decode_piece(&Piece::new(bytes, "in".as_ref(), layout)).unwrap()
}

fn values(decoded: &Decoded) -> Vec<Value> {
    arrays::to_values(decoded.batch.rows.column(0))
}

/// The error of the one bad record, which must be at the index `record`.
fn only_error(decoded: Decoded, record: usize) -> leister::Result<()> {
    let [omitted] = <[_; 1]>::try_from(decoded.omitted).unwrap();
    assert_eq!(omitted.record, record);
    Err(omitted.error.unwrap())
}

fn batch(values: &[Value], ty: &Type) -> Batch {
    let column = arrays::to_array(&Vec::from_iter(values), ty);
    RecordBatch::try_from_iter([("v", column)]).unwrap().into()
}

#[test]
fn each_line_of_a_file_is_a_row_even_if_it_is_blank_or_its_column_is_unused() {
    let bytes = b"a b\r\n\ncaf\xe9\n \nlast";
    let decoded = decode_file(bytes, &Layout::default(), &[0]);
    assert_eq!(values(&decoded), ["a b", "", " ", "last"].map(Value::text));
    expect_error(only_error(decoded, 2), &["byte 4 of the line", "'raw.encoding'"]);
    assert_eq!(decode_file(bytes, &Layout::default(), &[]).batch.rows.num_rows(), 4);
}

#[test]
fn a_file_that_an_older_release_began_keeps_its_windows_1252() {
    let stored = r#"{"start":0,"framing":"Lines","western":true,"header":[],"spaced":false,
                     "habits":{"decimal_comma":null,"day_first":null}}"#;
    let decoded =
        decode_file(b"caf\xe9\ncaf\xc3\xa9\n", &serde_json::from_str(stored).unwrap(), &[0]);
    assert_eq!(values(&decoded), ["café", "café"].map(Value::text));
}

#[test]
fn a_message_of_each_type_is_written_and_read_as_kafkas_serializers_do() {
    for (ty, value, bytes) in [
        (Type::Utf8, Value::text("é\n"), &b"\xc3\xa9\n"[..]),
        (Type::Binary, Value::Bytes(b"\0\xff"[..].into()), b"\0\xff"),
        (Type::Int32, Value::Int(-2), b"\xff\xff\xff\xfe"),
        (Type::Int64, Value::Int(258), b"\0\0\0\0\0\0\x01\x02"),
    ] {
        let format = open(std::slice::from_ref(&ty), Container::Messages, &[]).unwrap();
        let mut messages = Vec::new();
        let write = &mut |message: Option<&[u8]>| messages.push(message.map(<[u8]>::to_vec));
        format
            .encoder()
            .unwrap()
            .encode(&batch(&[value.clone(), Value::Null], &ty), write)
            .unwrap();
        assert_eq!(messages, [Some(bytes.to_vec()), None]);
        assert_eq!(values(&format.decoder(&[0]).unwrap().decode(&[bytes]).unwrap()), [value]);
    }
}

#[test]
fn a_message_that_does_not_fit_its_type_is_a_bad_record() {
    for (ty, phrase) in [
        (Type::Utf8, "column \"v\": it is not UTF-8; declare it as BYTES"),
        (Type::Int32, "column \"v\": 3 bytes are no raw INT"),
    ] {
        let decoder = open(&[ty], Container::Messages, &[]).unwrap().decoder(&[0]).unwrap();
        expect_error(only_error(decoder.decode(&[b"good", b"b\xe4d"]).unwrap(), 1), &[phrase]);
    }
}

#[test]
fn the_encoding_has_two_names_and_is_only_for_reading() {
    for key in ["raw.encoding", "raw.charset"] {
        let format = open(&[Type::Utf8], Container::Messages, &[(key, "windows-1250")]).unwrap();
        let decoder = format.decoder(&[0]).unwrap();
        assert_eq!(decoder.encoding(), "windows-1250".parse().ok());
        assert_eq!(values(&decoder.decode(&[b"\xa3\xf3d\x9f"]).unwrap()), [Value::text("Łódź")]);
        expect_error(format.encoder(), &["written as UTF-8", key]);
    }
    let open = |options| open(&[Type::Utf8], Container::Files, options);
    expect_error(open(&[("raw.charset", "klingon")]), &["there is no encoding klingon"]);
    expect_error(open(&[("raw.charset", "gbk"), ("raw.encoding", "big5")]), &["another name"]);
}

#[test]
fn a_table_needs_exactly_one_column_of_a_raw_type() {
    expect_error(open(&[Type::Int32], Container::Files, &[]), &["exactly one column, a STRING"]);
    for types in [&[Type::Utf8, Type::Utf8][..], &[Type::Boolean]] {
        expect_error(open(types, Container::Messages, &[]), &["STRING, BYTES, INT or BIGINT"]);
    }
}

#[test]
fn a_file_has_a_line_for_each_row_and_refuses_a_line_break() {
    let encoder = open(&[Type::Utf8], Container::Files, &[]).unwrap().encoder().unwrap();
    let write = |values: &[Value]| {
        let mut file = Vec::new();
        encoder.encode_file(&batch(values, &Type::Utf8), &mut file).map(|()| file)
    };
    assert_eq!(write(&[Value::text("a"), Value::Null]).unwrap(), b"a\n\n");
    expect_error(write(&[Value::text("a\nb")]), &["\"a\\nb\" holds a line break"]);
}
