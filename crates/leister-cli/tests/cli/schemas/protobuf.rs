//! Protobuf, with a `.proto` file and with a registry.

use super::stand_in::Registry;
use super::*;
use crate::kafka::table_in;
use crate::{run, table};

const FORMAT: &str = "protobuf";
const LOCAL: &str = ", 'protobuf.schema' = 'protos/order.proto', 'protobuf.message-class-name' = 'com.acme.Shop$Order'";

const COMMON: &str =
    r#"syntax = "proto3"; package shop; message Item { string sku = 1; sint32 count = 2; }"#;
const ORDER: &str = r#"syntax = "proto3";
package shop;
import "common.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
enum State { NEW = 0; PAID = 1; }
message Refund { int64 id = 1; }
message Order {
  int64 id = 1; string buyer = 2; State state = 3; repeated Item items = 4; map<string, int32> tags = 5;
  google.protobuf.Timestamp placed = 6; google.protobuf.StringValue note = 7; uint64 serial = 8;
  repeated double weights = 9;
  oneof payment { bytes card = 10; bool cash = 11; }
}"#;

fn with_protos() -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write("protos/common.proto", COMMON);
    sandbox.write("protos/order.proto", ORDER);
    sandbox
}

/// Two orders, in Protobuf's own JSON.
fn orders() -> Json {
    json!([
        {"id": "-1", "buyer": "Zoë", "state": "PAID", "items": [{"sku": "a", "count": -2}, {}], "tags": {"b": 2, "a": 1},
         "placed": "1969-12-31T23:59:59.999999Z", "note": "", "serial": "18446744073709551615", "weights": [0.5, 2.0], "cash": false},
        {"card": "AP8="},
    ])
}

/// Those orders, as a job prints them.
fn printed() -> Json {
    json!([
        {"id": -1, "buyer": "Zoë", "state": "PAID", "items": [{"sku": "a", "count": -2}, {"sku": "", "count": 0}],
         "tags": {"a": 1, "b": 2}, "placed": "1969-12-31 23:59:59.999999Z", "note": "", "serial": u64::MAX,
         "weights": [0.5, 2.0], "card": null, "cash": false},
        {"id": 0, "buyer": "", "state": "NEW", "items": [], "tags": {}, "placed": null, "note": null, "serial": 0,
         "weights": [], "card": "AP8=", "cash": null},
    ])
}

#[test]
fn messages_go_from_confluents_serializer_through_a_job_to_its_deserializer() {
    let (broker, sandbox) = (Broker::start(), with_protos());
    let [theirs, ours] = [(); 2].map(|()| Registry::start());
    let [input, output] = [(); 2].map(|()| broker.topic(1));
    let [orders_sent, refunds] = python([
        json!({"do": "write_protobuf", "url": theirs.url(), "topic": input, "rows": orders()}),
        json!({"do": "write_protobuf", "url": theirs.url(), "topic": input, "rows": [{"id": 7}], "name": "shop.Refund"}),
    ]);
    send_values(&broker, &input, &bytes(&orders_sent));
    let source = |more| theirs.table(&broker, &input, ["t", "", FORMAT, more]);
    let named = source(", 'protobuf.message-class-name' = 'shop.Order'");
    assert_eq!(rows(select(&sandbox, &format!("{named}SELECT * FROM t"))), printed());
    select(&sandbox, &(source("") + "SELECT * FROM t"))
        .expect(2, &["protobuf.message-class-name", "shop.Refund, shop.Order"]);

    send_values(&broker, &input, &bytes(&refunds));
    let sql = source(LOCAL)
        + &ours.table(&broker, &output, ["o", "", FORMAT, LOCAL])
        + "INSERT INTO o SELECT * FROM t";
    run(&sandbox, &sql, "--rehearse --dead-letters dead").expect(0, &[]);
    assert!(ours.contents().schemas.is_empty());
    run(&sandbox, &sql, "--dead-letters dead --workers 1").expect(0, &[]);
    assert!(sandbox.output("dead").contains("it is a shop.Refund"));
    let [_, messages] = written(&broker, &output);
    assert_eq!(messages[1], orders_sent[1]);
    let [read] = python([
        json!({"do": "read_protobuf", "url": ours.url(), "topic": output, "messages": messages}),
    ]);
    assert_eq!(read, orders());
    assert_eq!(ours.contents().subjects["common.proto"], [1]);
}

#[test]
fn a_renamed_field_is_found_by_its_number_and_a_registry_has_confluents_own_types() {
    let (broker, registry, sandbox) = (Broker::start(), Registry::start(), Sandbox::default());
    let [input, output] = [(); 2].map(|()| broker.topic(1));
    let add = |topic: &str, fields: &str| {
        let text = format!(
            r#"syntax = "proto3"; import "confluent/meta.proto"; import "confluent/type/decimal.proto";
            import "google/type/date.proto"; enum Kind {{ A = 0; }} message Sale {{ {fields} }}"#
        );
        registry.add_proto(&format!("{topic}-value"), &text)
    };
    let newer = r#"string name = 1; Kind kind = 2; google.type.Date due = 4;
        confluent.type.Decimal price = 3 [(confluent.field_meta) = { params: [{key: "scale", value: "2"}] }];"#;
    let (first, second) = (add(&input, "string login = 1; int32 gone = 9;"), add(&input, newer));
    let sale = b"\0\x0a\x03bob\x10\x05\x1a\x08\x0a\x02\xfb\x2e\x10\x09\x18\x02\x22\x07\x08\xea\x0f\x10\x03\x18\x0e";
    send_values(
        &broker,
        &input,
        &[framed(first, &[b"\0\x0a\x03ann\x48\x01"]), framed(second, &[sale])],
    );
    let read = |columns| {
        rows(select(
            &sandbox,
            &(registry.table(&broker, &input, ["t", columns, FORMAT, ""]) + "SELECT * FROM t"),
        ))
    };
    assert_eq!(
        read(""),
        json!([{"name": "ann", "kind": "A", "due": null, "price": null}, {"name": "bob", "kind": "5", "due": "2026-03-14", "price": "-12.34"}])
    );
    assert_eq!(
        read("login STRING, kind INT"),
        json!([{"login": "ann", "kind": null}, {"login": null, "kind": 5}])
    );

    add(&output, newer);
    let columns = "name STRING, kind STRING, price DECIMAL(9, 2), due DATE";
    let sql = registry.table(&broker, &input, ["t", columns, FORMAT, ""])
        + &registry.table(&broker, &output, ["o", columns, FORMAT, ""])
        + "INSERT INTO o SELECT * FROM t WHERE name = 'bob'";
    run(&sandbox, &sql, "").expect(0, &[]);
    assert_eq!(bytes(&written(&broker, &output)[1]), [framed(second, &[sale])]);
}

#[test]
fn delimited_files_go_from_googles_library_through_a_job_and_back() {
    let sandbox = with_protos();
    sandbox.write("t/a.pb", "");
    let many =
        Vec::from_iter((1..=20_000).map(|id| json!({"id": id, "buyer": "a long enough name"})));
    python([
        json!({"do": "write_protobuf_file", "path": sandbox.path("t/a.pb"), "rows": orders()}),
        json!({"do": "write_protobuf_file", "path": sandbox.path("many"), "rows": many}),
    ]);
    let files = |name| without_empty_list(table(name, "", FORMAT, LOCAL));
    assert_eq!(rows(select(&sandbox, &(files("t") + "SELECT * FROM t"))), printed());
    let sql = files("t") + &files("o") + "INSERT INTO o SELECT * FROM t";
    run(&sandbox, &sql, "--rehearse").expect(0, &[r#""buyer":"Zoë""#]);
    run(&sandbox, &sql, "").expect(0, &["exactly-once"]);
    let [read] =
        python([json!({"do": "read_protobuf_file", "path": sandbox.path("o/o-00000001.pb")})]);
    assert_eq!(read, orders());

    sandbox.write(
        "sum.sql",
        table("many", "id BIGINT", FORMAT, LOCAL)
            + "SELECT COUNT(*) AS n, SUM(id) AS total FROM many",
    );
    assert_eq!(
        rows(crate::leister(&sandbox, "run sum.sql --batch-size 7000")),
        json!([{"n": 20_000, "total": 200_010_000}])
    );
    let whole = std::fs::read(sandbox.path("many")).unwrap();
    for (tail, phrases) in [
        (&b"\x05\x08"[..], ["many", "cut short"]),
        (b"\xff\xff\xff\xff\x7f", ["many", "claims over 64 MiB"]),
        (b"\x02\x12\x7f", ["many:20001", "damaged"]),
    ] {
        sandbox.write("many", [&whole, tail].concat());
        crate::leister(&sandbox, "run sum.sql").expect(1, &phrases);
    }
}

#[test]
fn bare_messages_have_proto2s_defaults_and_damaged_ones_are_dead_letters() {
    let (broker, sandbox) = (Broker::start(), Sandbox::default());
    let topic = broker.topic(1);
    sandbox.write("node.proto", "message Node { required int32 n = 1; optional string s = 2 [default = 'x']; optional Node next = 3; }");
    let nodes = |columns, more: &str| {
        let options = format!(
            "'connector' = 'kafka', 'format' = 'protobuf', 'protobuf.schema' = 'node.proto'{more}"
        );
        without_empty_list(table_in(&broker, &topic, "t", columns, &options))
    };
    send_values(&broker, &topic, &[b"\x08\x01\x1a\x02\x08\x02".to_vec()]);
    assert_eq!(
        rows(select(&sandbox, &(nodes("", "") + "SELECT * FROM t"))),
        json!([{"n": 1, "s": null, "next": "{\"n\":2}"}])
    );
    let with_defaults =
        nodes("s STRING, `next` ROW<n INT>", ", 'protobuf.read-default-values' = 'true'");
    assert_eq!(
        rows(select(&sandbox, &(with_defaults + "SELECT * FROM t"))),
        json!([{"s": "x", "next": {"n": 2}}])
    );
    select(&sandbox, &(nodes("m INT", "") + "SELECT * FROM t")).expect(2, &["no field \"m\""]);
    select(&sandbox, &(nodes("s STRING", "") + "INSERT INTO t VALUES ('a')"))
        .expect(2, &["Node.n is required"]);

    // A length's encoding is that of half of it in Avro, and each of these lengths is even.
    let deep = (0..2000).fold(Vec::new(), |inner: Vec<u8>, _| {
        let padding: &[u8] = if inner.len().is_multiple_of(2) { b"" } else { b"\x12\x01a" };
        [b"\x1a", &long((inner.len() + padding.len()) as i64 / 2)[..], &inner, padding].concat()
    });
    let damaged = [
        deep,
        b"\x12\xff\xff\xff\xff\xff\x7f".to_vec(),
        [0x63].repeat(100_000),
        framed(1, &[b"\0\x08\x01"]),
    ];
    send_values(&broker, &topic, &damaged);
    let ended = run(
        &sandbox,
        &(nodes("n INT", "") + &table("o", "n INT", "csv", "") + "INSERT INTO o SELECT * FROM t"),
        "--dead-letters dead",
    );
    ended.expect(0, &[]);
    let letters = sandbox.output("dead");
    assert_eq!((sandbox.output("o"), letters.lines().count()), ("1\n".into(), damaged.len()));
    assert_eq!(
        (letters.matches("recursion limit").count(), letters.matches("registry's url").count()),
        (2, 1)
    );

    sandbox.write("node.proto", "message Node {\n  int32 n 1;\n}");
    select(&sandbox, &(nodes("n INT", "") + "SELECT * FROM t")).expect(2, &["node.proto:2:"]);
}

#[test]
fn proto_files_may_start_with_a_byte_order_mark_and_an_empty_one_is_named() {
    let sandbox = Sandbox::default();
    sandbox.write("protos/common.proto", format!("\u{feff}{COMMON}"));
    sandbox.write("protos/order.proto", format!("\u{feff}{}", ORDER.replace('\n', "\r\n")));
    sandbox.write("t/a.pb", b"\x02\x08\x07");
    let sql = table("t", "id BIGINT", FORMAT, LOCAL) + "SELECT * FROM t";
    assert_eq!(rows(select(&sandbox, &sql)), json!([{"id": 7}]));
    sandbox.write("protos/order.proto", "");
    select(&sandbox, &sql).expect(2, &["order.proto declares no message"]);
}

#[test]
fn an_import_that_has_no_reference_comes_from_the_tables_own_schema() {
    let (broker, registry, sandbox) = (Broker::start(), Registry::start(), Sandbox::default());
    let topic = broker.topic(1);
    let [sent] =
        python([json!({"do": "write_built_in_types", "url": registry.url(), "topic": topic})]);
    send_values(&broker, &topic, &bytes(&sent));
    let sql = |more| {
        registry.table(&broker, &topic, ["t", "share ROW<top BIGINT>", FORMAT, more])
            + "SELECT t.share.top FROM t"
    };
    select(&sandbox, &sql("")).expect(1, &["google/type/fraction.proto", "'protobuf.schema'"]);
    let syntax = "syntax = 'proto3';";
    let fraction = "package google.type; message Fraction { int64 top = 1; }";
    sandbox.write("google/type/fraction.proto", format!("{syntax} {fraction}"));
    let shop =
        "import 'google/type/fraction.proto'; message Shop { google.type.Fraction share = 1; }";
    sandbox.write("shop.proto", format!("{syntax} {shop}"));
    let found = select(&sandbox, &sql(", 'protobuf.schema' = 'shop.proto'"));
    assert_eq!(rows(found), json!([{"top": 3}]));
}
