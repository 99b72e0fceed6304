//! Debezium's events in Avro.

use super::stand_in::Registry;
use super::*;
use crate::kafka::TOTALS;
use crate::{LEISTER, run, table};
use leister_acceptance::process::Process;
use leister_acceptance::wait_until;

const FORMAT: &str = "debezium-avro-confluent";

/// The schema of events whose rows have these fields, as Kafka Connect's converter makes it.
fn envelope(fields: Json) -> Json {
    record(
        "Envelope",
        json!([
            {"name": "before", "type": ["null", record("Value", fields)], "default": null},
            {"name": "after", "type": ["null", "Value"], "default": null},
            {"name": "source", "type": record("Source", json!([{"name": "lsn", "type": "long"}]))},
            {"name": "op", "type": "string"},
            {"name": "ts_ms", "type": ["null", "long"], "default": null},
        ]),
    )
}

#[test]
fn changes_are_applied_with_debeziums_types_keys_and_placeholders() {
    let (broker, registry, sandbox) = (Broker::start(), Registry::start(), Sandbox::default());
    let [input, output] = [(); 2].map(|()| broker.topic(1));
    let url = registry.url();
    let connect = |ty, name: &str| json!(["null", {"type": ty, "connect.name": format!("io.debezium.time.{name}")}]);
    let variable = record(
        "io.debezium.data.VariableScaleDecimal",
        json!([{"name": "scale", "type": "int"}, {"name": "value", "type": "bytes"}]),
    );
    let schema = envelope(json!([
        {"name": "id", "type": "int"},
        {"name": "body", "type": "string"},
        {"name": "born", "type": connect("int", "Date"), "default": null},
        {"name": "seen", "type": connect("long", "MicroTimestamp"), "default": null},
        {"name": "paid", "type": connect("string", "ZonedTimestamp"), "default": null},
        {"name": "rate", "type": ["null", variable], "default": null},
    ]));
    let row = |id: i32, body: &str| {
        json!({"id": id, "body": body, "born": 20526, "seen": 1_000_001, "paid": "2026-03-14T15:09:26.5+01:00",
               "rate": {"scale": 3, "value": {"hex": "04d2"}}})
    };
    let event = |op, before: Json, after: Json| json!({"op": op, "before": before, "after": after, "source": {"lsn": 1}});
    let mut unchanged = row(1, "__debezium_unavailable_value");
    unchanged["born"] = json!(0);
    let events = [
        event("r", json!(null), row(1, "long")),
        event("c", json!(null), row(2, "two")),
        event("c", json!(null), row(3, "three")),
        event("u", json!(null), unchanged),
        event("d", json!({"id": 2, "body": ""}), json!(null)),
        event("t", json!(null), json!(null)),
    ];
    let key = record("Key", json!([{"name": "id", "type": "int"}]));
    let [keys, events] = python([
        json!({"do": "write_avro", "url": url, "topic": input, "part": "key", "schema": key, "rows": [{"id": 3}]}),
        json!({"do": "write_avro", "url": url, "topic": input, "schema": schema, "rows": events}),
    ])
    .map(|messages| bytes(&messages));
    send_values(&broker, &input, &events[..3]);
    let source = registry.table(&broker, &input, ["t", "", FORMAT, ""]);
    let sql = source.clone()
        + &registry.table(&broker, &output, ["o", "id INT, body STRING, born DATE", FORMAT, ""])
        + "INSERT INTO o SELECT id, body, born FROM t WHERE id < 3";
    run(&sandbox, &sql, "").expect(0, &[]);
    send_values(&broker, &input, &events[3..5]);
    send(&broker, &input, [(Some(&keys[0]), None)]);
    run(&sandbox, &sql, "").expect(0, &[]);

    let expected = json!([{"id": 1, "body": "long", "born": "1970-01-01", "seen": "1970-01-01 00:00:01.000001",
                           "paid": "2026-03-14 14:09:26.5Z", "rate": "1.234"}]);
    assert_eq!(rows(select(&sandbox, &format!("{source}SELECT * FROM t"))), expected);
    let [_, messages] = written(&broker, &output);
    let [read] =
        python([json!({"do": "read_avro", "url": url, "topic": output, "messages": messages})]);
    let of_first = read
        .as_array()
        .unwrap()
        .iter()
        .filter(|event| event["before"]["id"] == 1 || event["after"]["id"] == 1);
    let first = |born| json!({"id": 1, "body": "long", "born": born});
    assert_eq!(
        Json::from_iter(of_first.cloned()),
        json!([
            {"op": "c", "before": null, "after": first("2026-03-14")},
            {"op": "d", "before": first("2026-03-14"), "after": null},
            {"op": "c", "before": null, "after": first("1970-01-01")},
        ])
    );
    let copy = registry.table(&broker, &output, ["o", "", FORMAT, ""]);
    assert_eq!(
        rows(select(&sandbox, &format!("{copy}SELECT * FROM o"))),
        json!([first("1970-01-01")])
    );

    send_values(&broker, &input, &events[5..]);
    run(&sandbox, &sql, "--dead-letters dead")
        .expect(1, &["truncated", "debezium-avro-confluent.ignore-truncate"]);
}

#[test]
fn an_outage_during_the_search_for_dropped_tombstones_deletes_no_row() {
    let (broker, registry, sandbox) = (Broker::start(), Registry::start(), Sandbox::default());
    let topic = broker.compacted_topic(1);
    let fields = json!([{"name": "id", "type": "int"}]);
    let key_id = registry.add("key", &record("Key", fields.clone()));
    let id = registry.add("value", &envelope(fields));
    let key = |n| framed(key_id, &[&long(n)]);
    let create = |n| framed(id, &[b"\0\x02", &long(n), b"\0\x02c\0"]);
    let sql =
        registry.table(&broker, &topic, ["t", "id INT, PRIMARY KEY (id) NOT ENFORCED", FORMAT, ""])
            + &table("totals", TOTALS, "csv", "")
            + "INSERT INTO totals SELECT 'x', SUM(id) FROM t";
    [1, 2, 4, 8]
        .into_iter()
        .for_each(|n| send(&broker, &topic, [(Some(&key(n)), Some(&create(n)))]));
    run(&sandbox, &sql, "").expect(0, &[]);
    send(&broker, &topic, [(Some(&key(4)), None)]);
    // Only the search needs the schema of the older messages.
    let newer = registry.add("value", &envelope(json!([{"name": "id", "type": "long"}])));
    let filler = framed(newer, &[&create(8)[5..]]);
    wait_until("compaction has dropped the key", || {
        send(&broker, &topic, [(Some(&key(8)), Some(&filler))]);
        broker.read(&topic).iter().all(|message| message.key() != Some(&key(4)))
    });
    let older = format!("/schemas/ids/{id}");
    registry.contents().failing_path = Some(older.clone());
    let requests =
        || registry.server.received().iter().filter(|request| request.path == older).count();
    let before = requests();
    let process = Process::start(&sandbox, LEISTER, "run job.sql --state state");
    wait_until("the search has failed twice", || requests() >= before + 2);
    registry.contents().failing_path = None;
    process.wait().expect(0, &[]);
    assert_eq!(sandbox.output("totals"), "x,11\n");
}
