//! Avro and Protobuf, in topics and in files. Confluent's Python serializers, fastavro and Google's
//! library write what the job reads, and read what it writes.

mod avro_files;
mod avro_topics;
mod debezium;
mod protobuf;
mod registry_failures;
mod stand_in;

use leister_acceptance::kafka::{Broker, flush};
use leister_acceptance::process::Ended;
use leister_acceptance::sandbox::Sandbox;
use rdkafka::Message;
use rdkafka::producer::BaseRecord;
use serde_json::{Value as Json, json};
use std::process::Stdio;

/// Runs some steps of `tests/python/serializers.py`, and returns their results.
fn python<const N: usize>(steps: [Json; N]) -> [Json; N] {
    python_steps(&steps).try_into().unwrap()
}

fn python_steps(steps: &[Json]) -> Vec<Json> {
    let mut command = leister_acceptance::python();
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/serializers.py"));
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    serde_json::to_writer(std::io::BufWriter::new(child.stdin.take().unwrap()), steps).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

/// The messages that a step has written.
fn bytes(messages: &Json) -> Vec<Vec<u8>> {
    let parse = |hex: &str| {
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        (0..hex.len()).step_by(2).map(byte).collect()
    };
    messages.as_array().unwrap().iter().map(|hex| parse(hex.as_str().unwrap())).collect()
}

/// Writes messages to the first partition, each with its key and its value.
fn send<'a>(
    broker: &Broker,
    topic: &str,
    messages: impl IntoIterator<Item = (Option<&'a Vec<u8>>, Option<&'a Vec<u8>>)>,
) {
    let producer = broker.producer(false);
    for (key, payload) in messages {
        let record = BaseRecord { key, payload, ..BaseRecord::to(topic).partition(0) };
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
    flush(&producer);
}

fn send_values(broker: &Broker, topic: &str, values: &[Vec<u8>]) {
    send(broker, topic, values.iter().map(|value| (None, Some(value))));
}

/// The keys and the values of a topic's messages, for a step to read.
fn written(broker: &Broker, topic: &str) -> [Json; 2] {
    let hex = |part: Option<&[u8]>| {
        part.map(|bytes| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}"))))
    };
    let messages = broker.read(topic);
    let (keys, values): (Vec<_>, Vec<_>) =
        messages.iter().map(|message| (hex(message.key()), hex(message.payload()))).unzip();
    [json!(keys), json!(values)]
}

/// Runs a job that keeps no state.
fn select(sandbox: &Sandbox, sql: &str) -> Ended {
    sandbox.write("select.sql", sql);
    crate::leister(sandbox, "run select.sql --workers 1")
}

/// The rows that a job has printed.
#[track_caller]
fn rows(ended: Ended) -> Json {
    ended.expect(0, &[]);
    let lines = ended.said.lines().filter(|line| line.starts_with('{'));
    lines.map(|line| line.parse::<Json>().unwrap()).collect()
}

/// A table's statement, with no list if it has no columns.
fn without_empty_list(statement: String) -> String {
    statement.replacen(" () ", " ", 1)
}

/// An Avro record with these fields.
fn record(name: &str, fields: Json) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}

/// Avro's encoding of a number.
fn long(number: i64) -> Vec<u8> {
    let mut zigzag = ((number << 1) ^ (number >> 63)) as u64;
    let mut bytes = Vec::new();
    while zigzag >= 0x80 {
        bytes.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    bytes.push(zigzag as u8);
    bytes
}

/// A message whose schema has the `id`.
fn framed(id: u32, parts: &[&[u8]]) -> Vec<u8> {
    [&[0][..], &id.to_be_bytes(), &parts.concat()].concat()
}

/// A schema with each of Avro's types.
fn all_types() -> Json {
    let logical = |ty, name| json!({"type": ty, "logicalType": name});
    let item = record(
        "Item",
        json!([{"name": "sku", "type": "string"}, {"name": "n", "type": ["null", "int"]}]),
    );
    record(
        "Order",
        json!([
            {"name": "id", "type": "long"},
            {"name": "paid", "type": "boolean"},
            {"name": "buyer", "type": ["string", "null"]},
            {"name": "weight", "type": "float"},
            {"name": "rate", "type": "double"},
            {"name": "photo", "type": "bytes"},
            {"name": "hash", "type": {"type": "fixed", "name": "Hash", "size": 2}},
            {"name": "state", "type": {"type": "enum", "name": "State", "symbols": ["NEW", "PAID"]}},
            {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 30, "scale": 2}},
            {"name": "tax", "type":
                {"type": "fixed", "name": "Tax", "size": 5, "logicalType": "decimal", "precision": 9, "scale": 3}},
            {"name": "due", "type": logical("int", "date")},
            {"name": "opens", "type": logical("long", "time-micros")},
            {"name": "placed", "type": logical("long", "timestamp-micros")},
            {"name": "seen", "type": logical("long", "local-timestamp-millis")},
            {"name": "items", "type": {"type": "array", "items": item}},
            {"name": "tags", "type": {"type": "map", "values": "long"}},
        ]),
    )
}

/// A value of that schema, as it is written.
fn all_values() -> Json {
    json!({
        "id": i64::MIN, "paid": true, "buyer": "Zoë 行", "weight": 1.5, "rate": -0.1,
        "photo": {"hex": "00ff"}, "hash": {"hex": "abcd"}, "state": "PAID",
        "price": {"decimal": "-123456789012345678901.28"}, "tax": {"decimal": "-0.128"},
        "due": 20526, "opens": 54_566_535_000_i64, "placed": 1_773_500_966_535_897_i64, "seen": -1,
        "items": [{"sku": "a", "n": null}, {"sku": "", "n": -7}], "tags": {"x": 300},
    })
}

/// That value, as a job prints it.
const ALL_PRINTED: &str = concat!(
    r#"{"id":-9223372036854775808,"paid":true,"buyer":"Zoë 行","weight":1.5,"rate":-0.1,"#,
    r#""photo":"AP8=","hash":"q80=","state":"PAID","price":-123456789012345678901.28,"#,
    r#""tax":-0.128,"due":"2026-03-14","opens":"15:09:26.535","#,
    r#""placed":"2026-03-14 15:09:26.535897Z","seen":"1969-12-31 23:59:59.999","#,
    r#""items":[{"sku":"a","n":null},{"sku":"","n":-7}],"tags":{"x":300}}"#
);

/// That value, as Python reads it.
fn all_read() -> Json {
    json!({
        "id": i64::MIN, "paid": true, "buyer": "Zoë 行", "weight": 1.5, "rate": -0.1,
        "photo": "00ff", "hash": "abcd", "state": "PAID", "price": "-123456789012345678901.28",
        "tax": "-0.128", "due": "2026-03-14", "opens": "15:09:26.535000",
        "placed": "2026-03-14 15:09:26.535897+00:00", "seen": "1969-12-31 23:59:59.999000",
        "items": [{"sku": "a", "n": null}, {"sku": "", "n": -7}], "tags": {"x": 300},
    })
}
