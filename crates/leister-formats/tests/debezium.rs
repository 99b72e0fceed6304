//! The format `debezium-json`, on events as Debezium's connectors for PostgreSQL and MySQL write them.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use leister::format::{Layout, Piece};
use leister_formats::data::types::{self, Type};
use leister_formats::data::{arrays, text};
use leister_formats::jiff::tz::{Offset, TimeZone};
use leister_formats::{Cell, Column, Container, Decoded, Format, Formats, Options, TableSchema};
use std::path::Path;
use std::sync::Arc;

const MONEY: Type = Type::Decimal128(10, 2);
const UNAVAILABLE: &str = r#""__debezium_unavailable_value""#;

/// A table with the columns `id INT` and `v`.
struct Table {
    ty: Type,
    has_key: bool,
    zone: TimeZone,
    options: Vec<(String, String)>,
}

impl Table {
    fn of(ty: Type) -> Self {
        Self { ty, has_key: false, zone: TimeZone::UTC, options: Vec::new() }
    }

    fn with_key(self) -> Self {
        Self { has_key: true, ..self }
    }

    fn with(mut self, option: &str, value: &str) -> Self {
        self.options.push((format!("debezium-json.{option}"), value.into()));
        self
    }

    fn open(&self) -> Arc<dyn Format> {
        let schema = TableSchema {
            partitioned_by: Vec::new(),
            name: "t".into(),
            columns: vec![Column::plain("id", Type::Int32), Column::plain("v", self.ty.clone())],
            key: if self.has_key { vec![0] } else { Vec::new() },
        };
        let format = ("format".to_owned(), "debezium-json".to_owned());
        let mut options = Options::new(self.options.iter().cloned().chain([format]));
        let opened =
            Formats::default().open("", &schema, &self.zone, Container::Files, &mut options);
        assert!(options.left_over().is_none());
        opened.unwrap().format
    }

    fn decode(&self, events: &[impl AsRef<[u8]>]) -> Decoded {
        let events = Vec::from_iter(events.iter().map(AsRef::as_ref));
        self.open().decoder(&[0, 1]).unwrap().decode(&events).unwrap()
    }

    /// The changes of `events`, and then their errors.
    fn read(&self, events: &[impl AsRef<[u8]>]) -> Vec<String> {
        show(&self.decode(events))
    }

    /// What `v` is read as, or the error, in an event whose schema gives it the members `field`.
    fn value(&self, field: Option<&str>, json: &str) -> String {
        let event = create(&row(1, json));
        let event = field.map_or(event.clone(), |field| with_schema(field, &event));
        self.read(&[event])[0].replace("Insert 1 ", "")
    }
}

fn show(decoded: &Decoded) -> Vec<String> {
    let batch = &decoded.batch;
    let change = |row| {
        let cells = batch.rows.columns().iter().enumerate().map(|(column, array)| {
            if batch.unchanged.contains(&Cell { row, column }) {
                return "unchanged".into();
            }
            text::show(&arrays::to_values(array)[row], array.data_type(), &TimeZone::UTC).into()
        });
        format!("{:?} {}", batch.change(row), cells.collect::<Vec<String>>().join(" "))
    };
    let errors = decoded.omitted.iter().flat_map(|omitted| &omitted.error);
    (0..batch.rows.num_rows()).map(change).chain(errors.map(ToString::to_string)).collect()
}

fn row(id: i32, json: &str) -> String {
    format!(r#"{{"id":{id},"v":{json}}}"#)
}

fn event(op: &str, before: &str, after: &str) -> String {
    let source = r#"{"connector":"postgresql","schema":"public","table":"t"}"#;
    format!(r#"{{"before":{before},"after":{after},"source":{source},"op":"{op}","ts_ms":1}}"#)
}

fn create(after: &str) -> String {
    event("c", "null", after)
}

fn row_schema(field: &str) -> String {
    format!(r#""type":"struct","fields":[{{"type":"int32","field":"id"}},{{{field},"field":"v"}}]"#)
}

fn with_schema(field: &str, payload: &str) -> String {
    let row = row_schema(field);
    let fields = format!(r#"{{{row},"field":"before"}},{{{row},"field":"after"}}"#);
    format!(r#"{{"schema":{{"type":"struct","fields":[{fields}]}},"payload":{payload}}}"#)
}

fn named(name: &str) -> String {
    format!(r#""type":"int64","optional":true,"name":"{name}","version":1"#)
}

fn decimal(scale: i32) -> String {
    let name = "org.apache.kafka.connect.data.Decimal";
    format!(r#""type":"bytes","name":"{name}","parameters":{{"scale":"{scale}"}}"#)
}

fn timestamp(digits: usize) -> Type {
    types::timestamp(types::unit(digits), false)
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{text:?} lacks {part:?}");
}

#[test]
fn each_op_gives_its_changes_and_a_bad_event_gives_none() {
    let decoded = Table::of(Type::Int32).decode(&[
        event("r", "null", &row(1, "10")),
        event("u", &row(1, "10"), &row(1, "11")),
        event("u", &row(1, "11"), &row(1, "true")),
        "null".into(),
        r#"{"schema":null,"payload":null}"#.into(),
        r#"{"op":"m","message":{"prefix":"audit","content":"eA=="}}"#.into(),
        format!(r#" {{ "payload": {}, "schema": {{}} }} "#, event("d", &row(1, "11"), "null")),
    ]);
    let changes = ["Insert 1 10", "Before 1 10", "After 1 11", "Delete 1 11"];
    assert_eq!(show(&decoded)[..4], changes);
    assert_eq!(show(&decoded)[4..], [r#"column "v": "true" is not an INT"#]);
    assert_eq!(decoded.batch.origins, [0, 1, 1, 2]);
    assert_eq!(Vec::from_iter(decoded.omitted.iter().map(|omitted| omitted.record)), [2, 3, 4, 5]);
}

#[test]
fn what_is_no_change_is_refused_with_the_cause() {
    for (record, cause) in [
        (row(1, "1"), r#"it has no "op""#),
        (event("x", "null", "null"), r#"its op is "x", and not c, r, u or d"#),
        (create("null"), r#"the change has no "after""#),
        (event("u", "null", &row(1, "1")), "REPLICA IDENTITY FULL"),
        (event("d", "null", "null"), "REPLICA IDENTITY FULL"),
        (create("[1]"), "an object"),
        (with_schema(&named("org.apache.kafka.connect.data.Decimal"), "{}"), "has no scale"),
    ] {
        assert_has(&Table::of(Type::Int32).read(&[record])[0], cause);
    }
}

#[test]
fn a_truncate_is_refused_unless_the_table_ignores_it() {
    let truncate = [r#"{"op":"t"}"#];
    let table = Table::of(Type::Int32);
    assert_has(&table.read(&truncate)[0], "'debezium-json.ignore-truncate' = 'true'");
    assert!(table.with("ignore-truncate", "true").read(&truncate).is_empty());
}

#[test]
fn a_count_is_read_in_the_unit_that_its_schema_gives() {
    let moment = "2018-06-20 15:13:16.945";
    for (name, json, ty, expected) in [
        ("io.debezium.time.Date", "-1", Type::Date32, "1969-12-31"),
        ("org.apache.kafka.connect.data.Date", "17702", Type::Date32, "2018-06-20"),
        ("io.debezium.time.Date", "17702", timestamp(0), "2018-06-20 00:00:00"),
        ("io.debezium.time.Date", "17702", Type::Utf8, "2018-06-20"),
        ("io.debezium.time.Date", "17702", Type::Int64, "17702"),
        ("io.debezium.time.Time", "3723004", types::TIME, "01:02:03.004"),
        ("org.apache.kafka.connect.data.Time", "3723004", types::TIME, "01:02:03.004"),
        ("io.debezium.time.MicroTime", "3723004005", types::TIME, "01:02:03.004"),
        ("io.debezium.time.NanoTime", "3723004005006", types::TIME, "01:02:03.004"),
        ("io.debezium.time.Timestamp", "1529507596945", timestamp(3), moment),
        ("org.apache.kafka.connect.data.Timestamp", "1529507596945", timestamp(3), moment),
        ("io.debezium.time.MicroTimestamp", "1529507596945104", timestamp(3), moment),
        ("io.debezium.time.NanoTimestamp", "1529507596945104000", timestamp(3), moment),
        ("io.debezium.time.MicroTimestamp", "-1", timestamp(6), "1969-12-31 23:59:59.999999"),
        ("io.debezium.time.Timestamp", "253402300799000", timestamp(0), "9999-12-31 23:59:59"),
    ] {
        let table = Table::of(ty).with("timestamp-unit", "nanoseconds");
        assert_eq!(table.value(Some(&named(name)), json), expected, "{name}");
    }
}

#[test]
fn a_count_that_its_column_cannot_hold_is_refused() {
    for (name, json, ty, cause) in [
        ("io.debezium.time.MicroTimestamp", "9223372036825200000", timestamp(6), "as BIGINT"),
        ("io.debezium.time.MicroTime", "-1", types::TIME, "as BIGINT"),
        ("io.debezium.time.MicroTime", "5", timestamp(6), "the schema makes it a TIME"),
        ("io.debezium.time.Timestamp", "5", Type::Date32, "the schema makes it a TIMESTAMP"),
    ] {
        assert_has(&Table::of(ty).value(Some(&named(name)), json), cause);
    }
}

#[test]
fn only_a_zoned_timestamp_is_moved_to_the_jobs_zone() {
    let zone = TimeZone::fixed(Offset::constant(2));
    let table = Table { zone, ..Table::of(timestamp(0)) };
    for (name, json, expected) in [
        ("io.debezium.time.ZonedTimestamp", r#""1970-01-02T00:00:00Z""#, "1970-01-02 02:00:00"),
        ("io.debezium.time.IsoTimestamp", r#""1970-01-02T00:00:00Z""#, "1970-01-02 00:00:00"),
        ("io.debezium.time.Timestamp", "86400000", "1970-01-02 00:00:00"),
    ] {
        assert_eq!(table.value(Some(&named(name)), json), expected, "{name}");
    }
}

#[test]
fn with_no_schema_a_date_is_days_and_any_other_count_needs_its_unit() {
    assert_eq!(Table::of(Type::Date32).value(None, "17702"), "2018-06-20");
    let times = Table::of(types::TIME);
    assert_has(&times.value(None, "1000000"), "'debezium-json.time-unit'");
    assert_eq!(times.with("time-unit", "microseconds").value(None, "1000000"), "00:00:01");
    for field in [None, Some(r#""type":"int64""#)] {
        let refusal = Table::of(timestamp(3)).value(field, "1701011512304");
        assert_has(&refusal, "value.converter.schemas.enable");
        assert_has(&refusal, "'debezium-json.timestamp-unit'");
    }
    for (unit, digits, expected) in [
        ("milliseconds", 6, "1970-01-01 00:00:02.000000"),
        ("microseconds", 3, "1970-01-01 00:00:00.002"),
        ("adaptive", 0, "1970-01-01 00:00:02"),
        ("adaptive", 6, "1970-01-01 00:00:00.002000"),
    ] {
        let table = Table::of(timestamp(digits)).with("timestamp-unit", unit);
        assert_eq!(table.value(None, "2000"), expected);
    }
}

#[test]
fn a_decimal_is_read_with_the_scale_that_its_schema_gives() {
    for (scale, json, ty, expected) in [
        (2, r#""BNI=""#, MONEY, "12.34"),
        (2, r#""+y4=""#, MONEY, "-12.34"),
        (3, r#""BNM=""#, MONEY, "1.24"),
        (-2, r#""BNI=""#, MONEY, "123400.00"),
        (2, r#""NULL""#, MONEY, "34905.07"),
        (2, r#""1234""#, MONEY, "-26588.24"),
        (2, "12.34", MONEY, "12.34"),
        (2, r#""BNI=""#, Type::Float64, "12.34"),
        (2, r#""BNI=""#, Type::Utf8, "12.34"),
        (0, r#""BNI=""#, Type::Int64, "1234"),
        (2, r#""BNI=""#, Type::Int64, r#"column "v": "12.34" is not a BIGINT"#),
        (-9, r#""AQ==""#, MONEY, r#"column "v": "1000000000" is not a DECIMAL(10, 2)"#),
    ] {
        assert_eq!(Table::of(ty).value(Some(&decimal(scale)), json), expected);
    }
    assert_eq!(Table::of(MONEY).value(Some(r#""type":"string""#), r#""1234""#), "1234.00");
}

#[test]
fn decimals_of_every_length_and_sign_are_exact() {
    let mut rng = fastrand::Rng::with_seed(1);
    let table = Table::of(Type::Decimal128(38, 0));
    for length in (1..=15).cycle().take(150) {
        let number = rng.i128(..) >> (128 - 8 * length);
        let json = format!("{:?}", BASE64_STANDARD.encode(&number.to_be_bytes()[16 - length..]));
        assert_eq!(table.value(Some(&decimal(0)), &json), number.to_string());
    }
}

#[test]
fn with_no_schema_a_decimal_is_read_only_if_it_has_one_meaning() {
    for json in ["12.3", r#""12.30""#, r#"{"scale":1,"value":"ew=="}"#] {
        assert_eq!(Table::of(MONEY).value(None, json), "12.30");
    }
    assert_has(&Table::of(MONEY).value(None, r#""BNI=""#), "the scale of this Base64 decimal");
    assert_has(&Table::of(MONEY).value(None, r#""1234""#), "'debezium-json.decimal-handling-mode'");
    for (mode, expected) in [("string", "1234.00"), ("precise", "-26588.24")] {
        let table = Table::of(MONEY).with("decimal-handling-mode", mode);
        assert_eq!(table.value(None, r#""1234""#), expected);
    }
}

#[test]
fn values_inside_arrays_rows_and_maps_follow_their_schemas() {
    let money = decimal(2);
    let array = format!(r#""type":"array","items":{{{money}}}"#);
    let map = format!(r#""type":"map","keys":{{"type":"string"}},"values":{{{money}}}"#);
    for (field, json, ty, expected) in [
        (array, r#"["BNI=",null]"#, types::array(MONEY), "[12.34, NULL]"),
        (map, r#"{"a":"BNI="}"#, types::map(Type::Utf8, MONEY), "{a=12.34}"),
        (row_schema(&money), r#"{"v":"BNI="}"#, types::row([("V".into(), MONEY)]), "(12.34)"),
    ] {
        assert_eq!(Table::of(ty).value(Some(&field), json), expected);
    }
}

#[test]
fn each_event_is_read_by_its_own_schema() {
    let event = create(&row(1, r#""BNI=""#));
    let scaled = |scale| with_schema(&decimal(scale), &event);
    let read = Table::of(MONEY).read(&[scaled(2), scaled(2), scaled(1), scaled(2), event.clone()]);
    assert_eq!(
        read[..4],
        ["Insert 1 12.34", "Insert 1 12.34", "Insert 1 123.40", "Insert 1 12.34"]
    );
    assert_has(&read[4], "has no schema");
}

#[test]
fn a_name_in_another_case_matches_if_it_is_the_only_one() {
    let read = Table::of(Type::Int32)
        .read(&[r#"{"V":2,"ID":1}"#, r#"{"ID":9,"id":1}"#, r#"{"ID":1,"Id":2}"#].map(create));
    assert_eq!(read[..2], ["Insert 1 2", "Insert 1 NULL"]);
    assert_has(&read[2], r#""ID""#);
    assert_has(&read[2], r#""Id""#);
}

#[test]
fn a_column_that_is_not_wanted_is_not_parsed() {
    let decoder = Table::of(timestamp(3)).open().decoder(&[0]).unwrap();
    assert_eq!(show(&decoder.decode(&[create(&row(1, "5")).as_bytes()]).unwrap()), ["Insert 1"]);
}

#[test]
fn every_form_of_the_placeholder_leaves_its_value_unchanged() {
    let bytes = r#""X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==""#;
    let hstore = format!("{{{UNAVAILABLE}:{UNAVAILABLE}}}");
    for (json, ty) in [
        (UNAVAILABLE.into(), Type::Utf8),
        (bytes.into(), Type::Binary),
        (format!("[{UNAVAILABLE}]"), types::array(Type::Utf8)),
        (format!("[{bytes}]"), types::array(Type::Binary)),
        (r#"["b68a35a7-17ad-35b3-af2a-ae46edb4545a"]"#.into(), types::array(Type::Utf8)),
        (format!("{:?}", UNAVAILABLE.trim_matches('"').as_bytes()), types::array(Type::Int64)),
        (format!("{hstore:?}"), Type::Utf8),
        (hstore, types::map(Type::Utf8, Type::Utf8)),
    ] {
        assert_eq!(Table::of(ty).with_key().value(None, &json), "unchanged", "{json}");
    }
    let mention = r#""not __debezium_unavailable_value""#;
    assert_eq!(Table::of(Type::Utf8).value(None, mention), mention.trim_matches('"'));
}

#[test]
fn a_placeholder_takes_the_old_rows_value_if_that_has_one() {
    let update = |old| [event("u", &row(1, old), &row(1, UNAVAILABLE))];
    let plain = Table::of(Type::Utf8);
    let keyed = Table::of(Type::Utf8).with_key();
    for table in [&plain, &keyed] {
        assert_eq!(table.read(&update(r#""long""#)), ["Before 1 long", "After 1 long"]);
    }
    for old in ["null", r#""""#, UNAVAILABLE] {
        assert_eq!(keyed.read(&update(old))[1], "After 1 unchanged");
        assert_has(&plain.read(&update(old))[0], "or give the table a PRIMARY KEY");
    }
}

#[test]
fn with_a_primary_key_an_old_row_needs_only_that() {
    let table = Table::of(timestamp(3)).with_key();
    for before in
        [r#"{"id":1}"#.into(), row(1, "null"), row(1, "0"), row(1, r#""1970-01-01T00:00:00Z""#)]
    {
        assert_eq!(table.read(&[event("d", &before, "null")]), ["Delete 1 NULL"]);
    }
    for before in ["null", "{}"] {
        assert_eq!(table.read(&[event("u", before, &row(1, "null"))]), ["Insert 1 NULL"]);
    }
    assert_has(&table.read(&[event("d", r#"{"other":1}"#, "null")])[0], "is in the PRIMARY KEY");
}

#[test]
fn a_key_is_read_with_or_without_its_schema() {
    let key = row(1, "17702");
    let schema = row_schema(&named("io.debezium.time.Date"));
    let wrapped = format!(r#"{{"schema":{{{schema}}},"payload":{key}}}"#);
    let decoder = Table::of(Type::Date32).open().key_decoder(&[0, 1]).unwrap();
    let decoded = decoder.decode(&[key.as_bytes(), wrapped.as_bytes(), b"other"]).unwrap();
    assert_eq!(show(&decoded)[..2], ["Insert 1 2018-06-20"; 2]);
    assert_eq!(decoded.omitted[0].record, 2);
}

#[test]
fn a_file_is_written_as_flink_writes_it_and_reads_back() {
    let table = Table::of(timestamp(0)).with("timestamp-format.standard", "ISO-8601");
    let time = r#""2026-01-02T03:04:05""#;
    let batch = table.decode(&[event("u", &row(1, "null"), &row(1, time))]).batch;
    let mut file = Vec::new();
    table.open().encoder().unwrap().encode_file(&batch, &mut file).unwrap();
    let expected = r#"{"before":{"id":1,"v":null},"after":null,"op":"d"}
{"before":null,"after":{"id":1,"v":"2026-01-02T03:04:05"},"op":"c"}
"#;
    assert_eq!(str::from_utf8(&file).unwrap(), expected);

    file.extend(b"null\n");
    let layout = Layout::default();
    let piece = Piece::new(&file, Path::new("changes.jsonl"), &layout);
    let decoded = table.open().decoder(&[0, 1]).unwrap().decode_piece(&piece).unwrap();
    assert_eq!(show(&decoded), ["Delete 1 NULL", "Insert 1 2026-01-02 03:04:05"]);
    assert_eq!(decoded.records, 3);
}

#[test]
fn a_damaged_event_does_not_change_how_others_are_read() {
    let mut rng = fastrand::Rng::with_seed(2);
    let table = Table::of(MONEY).with_key();
    let update = event("u", &row(1, r#"{"scale":1,"value":"ew=="}"#), &row(2, r#""BNI=""#));
    let good = with_schema(&decimal(2), &update).into_bytes();
    for _ in 0..2000 {
        let mut damaged = good.clone();
        for _ in 0..rng.usize(1..3) {
            damaged[rng.usize(..good.len())] = *rng.choice(b"{}[]\",:-09e\\ \xff").unwrap();
        }
        let events = [&good, &damaged, &good];
        let mut together = table.read(&events);
        let mut apart = Vec::from_iter(events.iter().flat_map(|event| table.read(&[event])));
        together.sort();
        apart.sort();
        assert_eq!(together, apart, "{}", String::from_utf8_lossy(&damaged));
    }
}
