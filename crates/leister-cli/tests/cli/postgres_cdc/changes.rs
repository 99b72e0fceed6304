//! Each kind of change and of value, under PostgreSQL's default replica identity.

use super::{copying, expect_rows, follow, followed, wait_for_rows};
use crate::{leister, lines, run, table};
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::servers::{Kind, Server};
use serde_json::json;

/// A value that is too large and too random to be kept in its row.
fn large(seed: u32) -> String {
    format!(
        "(SELECT string_agg(md5(({seed} * 1000 + i)::text), '') FROM generate_series(1, 300) i)"
    )
}

#[test]
fn large_values_changed_keys_truncation_and_added_columns_come_out_right() {
    let server = Server::start(Kind::Postgres);
    let sandbox = Sandbox::default();
    server.ask(&format!(
        "CREATE TABLE docs (id int PRIMARY KEY, n int, body text);
         INSERT INTO docs VALUES (1, 0, {}), (2, 0, {}), (3, 0, 'short')",
        large(1),
        large(2)
    ));
    let sql = copying(&server, "docs", "id INT PRIMARY KEY, n BIGINT, body STRING", "");
    let select = "SELECT id, n, body FROM docs";
    let [third, fourth] = [3, 4].map(large);
    let steps = [
        &["UPDATE docs SET n = n + 1"][..],
        &["UPDATE docs SET id = id + 10"],
        &["UPDATE docs SET id = 21 WHERE id = 11", "UPDATE docs SET n = 7, id = 11 WHERE id = 12"],
        &[&format!("INSERT INTO docs VALUES (4, 0, {third}); UPDATE docs SET id = 5 WHERE id = 4")],
        &["ALTER TABLE docs ADD extra int DEFAULT 3, ALTER n TYPE bigint", "UPDATE docs SET n = 9"],
        &[
            "INSERT INTO docs VALUES (6, 0, 'gone')",
            &format!(
                "INSERT INTO docs VALUES (7, 0, 'gone'); TRUNCATE docs;
                 INSERT INTO docs VALUES (5, 1, {fourth}), (8, 1, 'new')"
            ),
            "UPDATE docs SET id = 9 WHERE id = 5",
        ],
        &["DELETE FROM docs WHERE id = 8"],
    ];
    run(&sandbox, &sql, "").expect(0, &["exactly-once"]);
    for transactions in steps {
        transactions.iter().for_each(|statements| drop(server.ask(statements)));
        run(&sandbox, &sql, "--workers 2").expect(0, &[]);
        expect_rows(&sandbox, "copy", &server, select);
    }

    // A moved row has the value that it had then, and not the one that the table has by now.
    let sql = sql + &table("log", "id INT, body STRING", "debezium-json", "");
    let sql = sql + "INSERT INTO log SELECT id, LEFT(body, 8) FROM docs";
    let old_body = server.ask("SELECT left(body, 8) FROM docs");
    server.ask("UPDATE docs SET id = 30");
    server.ask("UPDATE docs SET body = 'later'");
    let mut job = follow(&sandbox, &sql, "--batch-size 1");
    wait_for_rows(&mut job, &sandbox, "copy", &server, select);
    server.ask("TRUNCATE docs");
    wait_for_rows(&mut job, &sandbox, "copy", &server, select);
    job.signal("TERM");
    job.wait().expect(0, &[]);
    let moved = json!({"id": 30, "body": old_body.trim()});
    let log = sandbox.json_output("log");
    assert!(log.iter().any(|change| change["after"] == moved), "{log:?}");
}

#[test]
fn values_are_the_same_from_the_table_and_from_the_log_whatever_the_server_is_set_to() {
    let server = Server::start(Kind::Postgres);
    let sandbox = Sandbox::default();
    server.ask(
        "CREATE TABLE \"it's\" (id int PRIMARY KEY, ok bool, price numeric(9, 2), ratio float8, day date,
             clock time, seen timestamp, instant timestamptz, raw bytea, tags text[], grid int[][],
             doc jsonb, token uuid, \"Mixed Case\" text);
         ALTER DATABASE postgres SET DateStyle = 'German'; ALTER DATABASE postgres SET bytea_output = escape;
         ALTER DATABASE postgres SET TimeZone = 'Asia/Tokyo'; ALTER DATABASE postgres SET extra_float_digits = -5",
    );
    let insert = |id: u32| {
        server.ask(&format!(
            r#"INSERT INTO "it's" VALUES ({id}, true, -1.5, 0.1234567890123456, '2026-03-04', '05:06:07.5',
                   '2026-03-04 05:06:07.123456', '2026-03-04 05:06:07+02', '\x00ff',
                   ARRAY['a "b"', NULL, 'NULL', '{{\}}', ''], '{{{{1,2}},{{3,NULL}}}}', '{{"a": 1}}',
                   'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', 'naïve 行')"#
        ))
    };
    let columns = "id INT, ok BOOLEAN, price DECIMAL(9, 2), ratio DOUBLE, `day` DATE, clock TIME(3), \
                   seen TIMESTAMP(6), instant TIMESTAMP_LTZ(3), `raw` BYTES, tags ARRAY<STRING>, \
                   grid ARRAY<ARRAY<INT>>, doc ROW<a INT>, token STRING, `Mixed Case` STRING";
    let metadata = "source STRING METADATA FROM 'table_name' VIRTUAL, \
                    op_ts TIMESTAMP_LTZ(3) METADATA VIRTUAL, PRIMARY KEY (id) NOT ENFORCED";
    let flink = ", 'decoding.plugin.name' = 'pgoutput', 'changelog-mode' = 'upsert', \
                 'scan.incremental.snapshot.enabled' = 'true', 'heartbeat.interval.ms' = '30s'";
    let sql = followed(&server, "t", &format!("{columns}, {metadata}"), flink)
        .replace("'table-name' = 't'", "'table-name' = 'it''s'")
        + &table(
            "copy",
            &format!("{columns}, source STRING, y BIGINT, PRIMARY KEY (id) NOT ENFORCED"),
            "json",
            "",
        )
        + "INSERT INTO copy SELECT id, ok, price, ratio, `day`, clock, seen, instant, `raw`, tags, \
           grid, doc, token, `Mixed Case`, source, LEAST(YEAR(op_ts), 2000) FROM t";
    for id in [1, 2] {
        insert(id);
        run(&sandbox, &sql, "").expect(0, &[]);
    }
    let row = |id: u32, year: u32| {
        json!({
            "id": id, "ok": true, "price": -1.5, "ratio": 0.1234567890123456, "day": "2026-03-04",
            "clock": "05:06:07.5", "seen": "2026-03-04 05:06:07.123456",
            "instant": "2026-03-04 03:06:07Z", "raw": "AP8=",
            "tags": ["a \"b\"", null, "NULL", "{\\}", ""], "grid": [[1, 2], [3, null]], "doc": {"a": 1},
            "token": "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "Mixed Case": "naïve 行",
            "source": "it's", "y": year
        })
    };
    assert_eq!(sandbox.json_output("copy"), [row(1, 1970), row(2, 2000)]);

    server.ask("INSERT INTO \"it's\" (id, day) VALUES (3, 'infinity'), (4, NULL)");
    let place = "public.it's, id \"3\", committed at";
    run(&sandbox, &sql, "").expect(1, &[place, "column \"day\": \"infinity\" is not a DATE"]);
    run(&sandbox, &sql, "--dead-letters dead").expect(0, &[]);
    assert_eq!(sandbox.json_output("copy").len(), 3);
    leister(&sandbox, "dead-letters list --state state").expect(0, &["infinity", "committed at"]);
}

#[test]
fn a_transaction_that_does_not_fit_stops_the_job_unless_it_may_be_split() {
    let server = Server::start(Kind::Postgres);
    let sandbox = Sandbox::default();
    server.ask("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (0, 0)");
    let job = |more| copying(&server, "t", "id INT PRIMARY KEY, n INT", more);
    run(&sandbox, &job(""), "").expect(0, &[]);
    server.ask("UPDATE t SET n = 1");
    server.ask("INSERT INTO t SELECT i, i FROM generate_series(1, 30000) i");
    run(&sandbox, &job(""), "--memory 8MiB").expect(2, &["raise --memory", "nothing is lost"]);
    run(&sandbox, &job(", 'scan.large-transactions' = 'split'"), "--memory 8MiB")
        .expect(0, &["is committed in parts"]);
    expect_rows(&sandbox, "copy", &server, "TABLE t");
}

#[test]
fn a_stream_is_joined_with_the_current_rows_of_a_table() {
    let server = Server::start(Kind::Postgres);
    let sandbox = Sandbox::default();
    server.ask(&format!(
        "CREATE TABLE users (id int PRIMARY KEY, bio text) PARTITION BY HASH (id);
         CREATE TABLE users0 PARTITION OF users FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         INSERT INTO users VALUES (1, {}), (2, 'x')",
        large(1)
    ));
    let partitioned = ", 'scan.include-partitioned-tables.enabled' = 'true'";
    let sql = table("clicks", "who INT, now AS PROCTIME()", "csv", "")
        + &followed(&server, "users", "id INT PRIMARY KEY, bio STRING", partitioned)
        + &table("seen", "who INT, size INT", "csv", "")
        + "INSERT INTO seen SELECT who, CHAR_LENGTH(bio) FROM clicks
           LEFT JOIN users FOR SYSTEM_TIME AS OF clicks.now ON who = users.id";
    let steps = [
        ("SELECT", "1\n2\n", "1,9600\n2,1\n"),
        ("UPDATE users SET id = 3 WHERE id = 1", "1\n3\n", "1,\n3,9600\n"),
        (
            "UPDATE users SET id = 4 WHERE id = 3; UPDATE users SET id = 4 WHERE id = 4;
             UPDATE users SET id = 5 WHERE id = 4",
            "4\n5\n",
            "4,\n5,9600\n",
        ),
        ("TRUNCATE users", "2\n5\n", "2,\n5,\n"),
    ];
    let mut expected = String::new();
    for (statement, clicks, found) in steps {
        server.ask(statement);
        sandbox.append("clicks", clicks);
        run(&sandbox, &sql, "").expect(0, &[]);
        expected += found;
        assert_eq!(lines(&sandbox.output("seen")), lines(&expected));
    }

    // The join's state has no place for a new column, so the table is read anew.
    server.ask("INSERT INTO users VALUES (7, 'abc'); ALTER TABLE users ADD bonus int DEFAULT 100");
    sandbox.append("clicks", "7\n");
    let edited =
        sql.replace("bio STRING", "bio STRING, bonus INT").replace("(bio)", "(bio) + bonus");
    run(&sandbox, &edited, "").expect(0, &[]);
    assert_eq!(lines(&sandbox.output("seen")), lines(&(expected + "7,103\n")));
}
