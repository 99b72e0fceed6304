//! Avro in topics: its types, its keys, its evolution, and tables that declare no columns.

use super::stand_in::Registry;
use super::*;
use crate::kafka::{TOTALS, table_in};
use crate::{leister, run, table};
use leister_sql::conformance::{SinkFixture, SourceFixture, TestRow, check_sink, check_source};

const FORMAT: &str = "avro-confluent";

#[test]
fn every_type_goes_from_confluents_serializer_through_a_job_to_its_deserializer() {
    let (broker, registry, sandbox) = (Broker::start(), Registry::start(), Sandbox::default());
    let [input, derived, kept] = [(); 3].map(|()| broker.topic(1));
    let url = registry.url();
    let [messages] = python([
        json!({"do": "write_avro", "url": url, "topic": input, "schema": all_types(), "rows": [all_values()]}),
    ]);
    send_values(&broker, &input, &bytes(&messages));
    let source = registry.table(&broker, &input, ["t", "", FORMAT, ""]);
    select(&sandbox, &format!("{source}SELECT * FROM t")).expect(0, &[ALL_PRINTED]);

    // One sink makes a schema of its columns, and the other has its subject's.
    registry.contents().subjects.insert(format!("{kept}-value"), vec![1]);
    let sinks = format!(
        "CREATE TABLE derived WITH ('topic' = '{derived}', '{FORMAT}.timestamp_mapping.legacy' = 'false') LIKE t; {}",
        registry.table(&broker, &kept, ["kept", "", FORMAT, ""])
    );
    let inserts = "INSERT INTO derived SELECT * FROM t; INSERT INTO kept SELECT * FROM t";
    run(&sandbox, &format!("{source}{sinks}{inserts}"), "").expect(0, &["exactly-once"]);
    assert_eq!(written(&broker, &kept)[1], messages);
    let [_, values] = written(&broker, &derived);
    let [read] =
        python([json!({"do": "read_avro", "url": url, "topic": derived, "messages": values})]);
    assert_eq!(read, json!([all_read()]));
    assert_eq!(registry.contents().subjects[&format!("{derived}-value")], [2]);
}

#[test]
fn upserts_have_keys_in_avro_and_a_deletion_is_a_tombstone() {
    let (broker, registry, sandbox) = (Broker::start(), Registry::start(), Sandbox::default());
    let [input, output] = [(); 2].map(|()| broker.topic(1));
    let url = registry.url();
    let place = record("Place", json!([{"name": "city", "type": "string"}]));
    let user =
        record("User", json!([{"name": "place", "type": "Place"}, {"name": "n", "type": "int"}]));
    let users = [("Oslo", 5), ("Rome", 2), ("Oslo", 1)]
        .map(|(city, n)| json!({"place": {"city": city}, "n": n}));
    let [keys, values] = python([
        json!({"do": "write_avro", "url": url, "topic": input, "part": "key", "schema": {"type": "string"}, "rows": ["ann", "bob", "cy"]}),
        json!({"do": "write_avro", "url": url, "topic": input, "schema": user, "references": [place], "rows": users}),
    ])
    .map(|messages| bytes(&messages));
    let options = format!(
        "'connector' = 'upsert-kafka', 'key.format' = '{FORMAT}', 'key.{FORMAT}.url' = '{url}',
         'value.format' = '{FORMAT}', 'value.{FORMAT}.url' = '{url}'"
    );
    let sql = without_empty_list(table_in(&broker, &input, "users", "", &options))
        + &table_in(
            &broker,
            &output,
            "totals",
            "k STRING, n BIGINT NOT NULL, PRIMARY KEY (k) NOT ENFORCED",
            &options,
        )
        + "INSERT INTO totals SELECT place.city, SUM(n) FROM users GROUP BY place.city";
    send(&broker, &input, keys.iter().zip(&values).map(|(key, value)| (Some(key), Some(value))));
    run(&sandbox, &sql, "").expect(0, &[]);
    send(&broker, &input, [(Some(&keys[1]), None), (Some(&keys[2]), None)]);
    run(&sandbox, &sql, "").expect(0, &[]);

    let [keys, values] = written(&broker, &output);
    let [keys, values] = python([
        json!({"do": "read_avro", "url": url, "topic": output, "part": "key", "messages": keys}),
        json!({"do": "read_avro", "url": url, "topic": output, "messages": values}),
    ]);
    let pairs = keys.as_array().unwrap().iter().zip(values.as_array().unwrap());
    let last: serde_json::Map<_, _> =
        pairs.map(|(key, value)| (key["k"].as_str().unwrap().into(), value.clone())).collect();
    assert_eq!(json!(last), json!({"Oslo": {"k": "Oslo", "n": 5}, "Rome": null}));
}

#[test]
fn old_and_new_schemas_are_resolved_by_avros_rules() {
    let (broker, registry, sandbox) = (Broker::start(), Registry::start(), Sandbox::default());
    let topic = broker.topic(1);
    let state = |symbols: Json| json!({"type": "enum", "name": "State", "symbols": symbols, "default": "OTHER"});
    let first = record(
        "User",
        json!([
            {"name": "gone", "type": {"type": "map", "values": {"type": "array", "items": "double"}}},
            {"name": "id", "type": "int"},
            {"name": "login", "type": "bytes"},
            {"name": "score", "type": "float"},
            {"name": "state", "type": state(json!(["BANNED", "OTHER"]))},
        ]),
    );
    let second = record(
        "User",
        json!([
            {"name": "state", "type": state(json!(["OTHER", "ACTIVE"]))},
            {"name": "score", "type": ["null", "long", "double"]},
            {"name": "name", "aliases": ["login"], "type": "string"},
            {"name": "id", "type": "long"},
            {"name": "langs", "type": {"type": "array", "items": "string"}, "default": ["en"]},
        ]),
    );
    let step = |schema: &Json, row| json!({"do": "write_avro", "url": registry.url(), "topic": topic, "schema": schema, "rows": [row]});
    let messages = python([
        step(
            &first,
            json!({"gone": {"a": [1.0]}, "id": 1, "login": {"hex": "616e6e"}, "score": 0.5, "state": "BANNED"}),
        ),
        step(
            &second,
            json!({"state": "ACTIVE", "score": 3, "name": "bob", "id": 1_i64 << 40, "langs": []}),
        ),
    ]);
    send_values(&broker, &topic, &messages.map(|messages| bytes(&messages)).concat());
    let read = |columns: &str, more: &str, list: &str| {
        select(
            &sandbox,
            &format!(
                "{}SELECT {list} FROM t",
                registry.table(&broker, &topic, ["t", columns, FORMAT, more])
            ),
        )
    };
    let columns = "id BIGINT, name STRING, score DOUBLE, state STRING, langs ARRAY<STRING>";
    let bob =
        json!({"id": 1_i64 << 40, "name": "bob", "score": 3.0, "state": "ACTIVE", "langs": []});

    let ended = read(columns, "", "*");
    ended.expect(0, &["the schema 1 has no field \"name\""]);
    assert_eq!(
        rows(ended),
        json!([{"id": 1, "name": null, "score": 0.5, "state": "BANNED", "langs": null}, bob])
    );
    let given = format!(", '{FORMAT}.schema' = '{second}'");
    assert_eq!(
        rows(read(columns, &given, "*")),
        json!([{"id": 1, "name": "ann", "score": 0.5, "state": "OTHER", "langs": ["en"]}, bob])
    );
    assert_eq!(
        rows(read("", "", "name, state, langs"))[0],
        json!({"name": "ann", "state": "BANNED", "langs": ["en"]})
    );
    assert_eq!(rows(read("login STRING", "", "*")), json!([{"login": "ann"}, {"login": "bob"}]));
    read("id INT", "", "*").expect(1, &["offset 1", "\"1099511627776\" is not an INT"]);
    read("id ARRAY<INT>", "", "*")
        .expect(1, &["offset 0", "has int, which cannot be read as ARRAY<INT>"]);
}

#[test]
fn a_schema_that_changed_between_runs_is_an_edit_of_the_job() {
    let (broker, registry, sandbox) = (Broker::start(), Registry::start(), Sandbox::default());
    let topic = broker.topic(1);
    let add = |fields: Json| registry.add(&format!("{topic}-value"), &record("Sale", fields));
    let field = |name, ty| json!({"name": name, "type": ty});
    let source = registry.table(
        &broker,
        &topic,
        ["t", "p BIGINT METADATA FROM 'offset', k AS UPPER(shop)", FORMAT, ""],
    );
    let sql = source.clone()
        + &table("totals", TOTALS, "csv", "")
        + "INSERT INTO totals SELECT k, SUM(n) FROM t GROUP BY k";
    let step = |message: Vec<u8>, total: &str| {
        send_values(&broker, &topic, &[message]);
        let ended = run(&sandbox, &sql, "");
        ended.expect(0, &[]);
        assert_eq!(sandbox.output("totals"), total);
        ended.said.to_lowercase().contains("recomput")
    };
    let first = add(json!([field("shop", "string"), field("n", "int")]));
    assert!(!step(framed(first, &[b"\x02a", &long(1)]), "A,1\n"));
    let added = add(json!([field("new", "int"), field("shop", "string"), field("n", "int")]));
    assert!(!step(framed(added, &[&long(9), b"\x02a", &long(2)]), "A,3\n"));
    let widened = add(json!([field("shop", "string"), field("n", "long")]));
    assert!(step(framed(widened, &[b"\x02a", &long(1 << 32)]), "A,4294967299\n"));
    select(&sandbox, &format!("{source}SHOW CREATE TABLE t"))
        .expect(0, &["`shop` STRING,\n  `n` BIGINT,\n  `p`"]);

    add(json!([field("shop", "string")]));
    let before = sandbox.contents("state");
    run(&sandbox, &sql, "").expect(2, &["no column n"]);
    assert!(sandbox.contents("state") == before);
    leister(&sandbox, "test job.sql")
        .expect(2, &["a test connects to nothing", "SHOW CREATE TABLE"]);
}

#[test]
fn plain_avro_has_the_bytes_of_flinks_schema_for_the_table() {
    let (broker, sandbox) = (Broker::start(), Sandbox::default());
    let topic = broker.topic(1);
    let plain = |columns| {
        table_in(&broker, &topic, "t", columns, "'connector' = 'kafka', 'format' = 'avro'")
    };
    let table = plain("id INT NOT NULL, name STRING, seen TIMESTAMP(3), tags ARRAY<INT>");
    let insert = "SET 'table.local-time-zone' = 'Asia/Tokyo';
        INSERT INTO t VALUES (-3, CAST(NULL AS STRING), TIMESTAMP '1970-01-01 00:00:00.064', ARRAY[1])";
    run(&sandbox, &format!("{table}{insert}"), "").expect(0, &[]);
    assert_eq!(written(&broker, &topic)[1], json!(["05000280010202020200"]));
    let row = json!({"id": -3, "name": null, "seen": "1970-01-01 00:00:00.064", "tags": [1]});
    assert_eq!(rows(select(&sandbox, &format!("{table}SELECT * FROM t"))), json!([row]));
    select(&sandbox, &(plain("id INT NOT NULL") + "SELECT * FROM t")).expect(
        1,
        &["has another schema: 9 bytes follow", "NOT NULL, or give its schema in 'avro.schema'"],
    );
}

#[test]
fn damaged_messages_and_rows_that_do_not_fit_are_dead_letters_and_the_rest_go_on() {
    let (broker, registry, sandbox) = (Broker::start(), Registry::start(), Sandbox::default());
    let [input, output] = [(); 2].map(|()| broker.topic(1));
    let id = registry.add(
        "nodes",
        &record(
            "Node",
            json!([
                {"name": "name", "type": "string"},
                {"name": "nothing", "type": {"type": "array", "items": "null"}},
                {"name": "next", "type": ["null", "Node"]},
            ]),
        ),
    );
    let other = registry.add_proto("other", "message M {}");
    let good = |name: &[u8]| framed(id, &[&long(name.len() as i64), name, b"\0\0"]);
    let damaged = [
        (b"{\"name\":1}".to_vec(), "does not start with a zero byte"),
        (framed(999, &[]), "has no schema 999"),
        (framed(other, &[]), "is PROTOBUF, and not AVRO"),
        (framed(id, &[&long(i64::MAX)]), "goes past the end"),
        (framed(id, &[b"\0", &long(i64::MIN), b"\0"]), "goes past the end"),
        (framed(id, &[&b"\0\0\x02".repeat(100_000), b"\0\0\0"]), "nested more than 256 deep"),
        (framed(id, &[b"\0\0\x04"]), "no such choice"),
        (framed(id, &[&[0xff; 12]]), "more than 64 bits"),
        (framed(id, &[b"\0\0"]), "ends inside a value"),
        (good(b"\xff"), "not UTF-8"),
        (good(b"LOST"), "is no symbol of the schema's enum"),
    ];
    let messages = damaged.iter().flat_map(|(message, _)| [message.clone(), good(b"OK")]);
    send_values(&broker, &input, &Vec::from_iter(messages));
    let schema = record(
        "Out",
        json!([{"name": "name", "type": {"type": "enum", "name": "E", "symbols": ["OK"]}}]),
    );
    let sql = registry.table(&broker, &input, ["t", "name STRING", FORMAT, ""])
        + &registry.table(
            &broker,
            &output,
            ["o", "", FORMAT, &format!(", '{FORMAT}.schema' = '{schema}'")],
        )
        + "INSERT INTO o SELECT * FROM t";
    run(&sandbox, &sql, "--dead-letters dead").expect(0, &[]);
    assert_eq!(broker.read(&output).len(), damaged.len());
    let letters = sandbox.output("dead");
    assert_eq!(letters.lines().count(), damaged.len());
    for (at, (_, reason)) in damaged.iter().enumerate() {
        let place = format!("offset {}\"", 2 * at);
        assert!(
            letters.lines().any(|letter| letter.contains(&place) && letter.contains(reason)),
            "{reason}"
        );
    }
}

/// A topic of `(id BIGINT, note STRING)`, whose bytes the test makes and reads itself.
struct Topic {
    broker: Broker,
    registry: Registry,
    name: String,
}

impl Topic {
    fn start() -> Self {
        Self { broker: Broker::start(), registry: Registry::start(), name: String::new() }
    }

    fn options(&mut self) -> leister::Result<String> {
        self.name = self.broker.topic(1);
        let Self { broker, registry, name } = self;
        let fields = json!([{"name": "id", "type": "long"}, {"name": "note", "type": "string"}]);
        registry.add(&format!("{name}-value"), &record("Row", fields));
        Ok(format!(
            "{}, '{FORMAT}.properties.use.latest.version' = 'true', 'topic' = '{name}', \
             'properties.bootstrap.servers' = '{}'",
            registry.options(FORMAT),
            broker.address
        ))
    }
}

impl SourceFixture for Topic {
    fn create(&mut self) -> leister::Result<String> {
        self.options()
    }

    fn append(&mut self, rows: &[TestRow]) -> leister::Result<()> {
        let message = |row: &TestRow| {
            framed(1, &[&long(row.id), &long(row.note.len() as i64), row.note.as_bytes()])
        };
        send_values(&self.broker, &self.name, &Vec::from_iter(rows.iter().map(message)));
        Ok(())
    }
}

impl SinkFixture for Topic {
    fn create(&mut self) -> leister::Result<String> {
        self.options()
    }

    fn rows(&mut self) -> leister::Result<Vec<TestRow>> {
        let row = |message: &[u8]| {
            let rest = message.strip_prefix(&framed(1, &[])[..]).unwrap();
            let id = (0..).find(|&id| rest.starts_with(&long(id))).unwrap();
            TestRow { id, note: String::from_utf8(rest[long(id).len() + 1..].to_vec()).unwrap() }
        };
        Ok(self
            .broker
            .read(&self.name)
            .iter()
            .map(|message| row(message.payload().unwrap()))
            .collect())
    }
}

#[test]
fn a_topic_with_a_registry_conforms_as_a_source() {
    check_source(|sql| sql, &mut Topic::start()).unwrap();
}

#[test]
fn a_topic_with_a_registry_conforms_as_a_sink() {
    check_sink(|sql| sql, &mut Topic::start()).unwrap();
}
