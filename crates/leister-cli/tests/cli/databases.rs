//! SQL into real PostgreSQL and Redis.

use crate::{run, table, topology};
use fastrand::Rng;
use leister::testing::{Fault, Faults, Point};
use leister_acceptance::crashes::run_through_crashes;
use leister_acceptance::pgbouncer::PgBouncer;
use leister_acceptance::process::Ended;
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::servers::{Kind, PASSWORD, Server};
use leister_acceptance::{PATIENCE, expect_error, wait_until};
use std::collections::BTreeMap;

/// A group is there while its sum is odd, so it is deleted and inserted again and again.
const ODD_SUMS: &str =
    "INSERT INTO sums SELECT name, SUM(n) FROM t GROUP BY name HAVING MOD(SUM(n), 2) = 1;";

pub fn tables(server: &Server, kind: Kind, name: &str) -> String {
    let options = match kind {
        Kind::Redis => {
            format!("'connector' = 'redis', 'url' = '{}', 'key-prefix' = '{name}'", server.url())
        }
        _ => {
            server.ask(&format!(
                "CREATE TABLE IF NOT EXISTS {name} (name varchar(9) PRIMARY KEY, total int)"
            ));
            format!(
                "'connector' = 'jdbc', 'url' = 'jdbc:{}', 'table-name' = '{name}'",
                server.url().replace("postgres:", "postgresql:")
            )
        }
    };
    table("t", "name STRING, n INT", "csv", "").replace("'t'", "'${input}'")
        + &format!(
            "CREATE TABLE sums (name STRING, Total INT, PRIMARY KEY (name) NOT ENFORCED) WITH \
             ({options});"
        )
}

pub fn stored(server: &Server, kind: Kind, name: &str) -> BTreeMap<String, u32> {
    let row = |key: &str, total: &str| (key.to_owned(), total.trim().parse().unwrap());
    match kind {
        Kind::Redis => {
            let keys = server.ask(&format!("KEYS {name}:*"));
            keys.split_whitespace()
                .map(|key| row(&key[name.len() + 1..], &server.ask(&format!("HGET {key} Total"))))
                .collect()
        }
        _ => server
            .ask(&format!("SELECT * FROM {name}"))
            .lines()
            .filter_map(|line| line.split_once('|'))
            .map(|(a, b)| row(a, b))
            .collect(),
    }
}

fn upserts_are_exact(kind: Kind) {
    let mut server = Server::start(kind);
    for seed in 0..5 {
        let sandbox = Sandbox::default();
        let mut rng = Rng::with_seed(seed);
        let name = format!("sums{seed}");
        let rows = Vec::from_iter(
            (0..60).map(|_| (rng.choice(["a", "b", "c", "d';--", "e"]).unwrap(), rng.u32(..9))),
        );
        sandbox
            .write("in", String::from_iter(rows.iter().map(|(name, n)| format!("{name},{n}\n"))));
        run_through_crashes(
            &topology(&sandbox, &(tables(&server, kind, &name) + ODD_SUMS)).unwrap(),
            &sandbox.options(),
            &mut rng,
            6,
        );
        let mut sums = BTreeMap::new();
        rows.into_iter().for_each(|(name, n)| *sums.entry(name.to_owned()).or_default() += n);
        sums.retain(|_, sum| *sum % 2 == 1);
        assert_eq!(stored(&server, kind, &name), sums, "seed {seed}");
    }

    let sandbox = Sandbox::default();
    let only = |sum| BTreeMap::from([("a".to_owned(), sum)]);
    let sql = tables(&server, kind, "one") + ODD_SUMS;
    let again = || topology(&sandbox, &sql).unwrap();
    let crash_at =
        |point, txid| sandbox.options().faults(&Faults::new().at(point, txid, Fault::Crash));
    sandbox.write("in", "a,1\n");
    expect_error(again().run(crash_at(Point::Prepared, 1)), &["crash"]);
    assert!(stored(&server, kind, "one").is_empty(), "nothing shows before the commit");
    expect_error(again().run(crash_at(Point::Committed, 1)), &["crash"]);

    // The old sum's delete and the new one's insert are in one batch, across an outage.
    let job = again().start(sandbox.options().follow(true)).unwrap();
    wait_until("the committed row is written", || stored(&server, kind, "one") == only(1));
    server.crash();
    sandbox.append("in", "a,2\n");
    wait_until("the job tries again", || job.summary().retries > 0);
    server.restart();
    wait_until("the row is replaced", || stored(&server, kind, "one") == only(3));
    drop(job);

    expect_error(
        again().run(sandbox.options().state(sandbox.path("other"))),
        &["another job", "has filled one"],
    );
    server.ask(if kind == Kind::Redis { "FLUSHALL" } else { "DELETE FROM leister_sinks" });
    expect_error(again().run(sandbox.options()), &["has lost rows"]);
}

#[test]
fn upserts_into_postgresql_are_exact() {
    upserts_are_exact(Kind::Postgres);
}

#[test]
fn upserts_into_redis_are_exact() {
    upserts_are_exact(Kind::Redis);
}

#[test]
fn a_null_group_that_is_left_out_does_not_touch_the_empty_key() {
    let server = Server::start(Kind::Redis);
    let sandbox = Sandbox::default();
    sandbox.write("in", ",1\nNULL,1\nNULL,1\n");
    let tables =
        tables(&server, Kind::Redis, "sums").replace("'csv'", "'csv', 'csv.null-literal' = 'NULL'");
    let query = "INSERT INTO sums SELECT name, SUM(n) FROM t GROUP BY name HAVING name IS NOT \
                 NULL OR SUM(n) < 0";
    topology(&sandbox, &(tables + query)).unwrap().run(sandbox.options().batch_size(1)).unwrap();
    assert_eq!(stored(&server, Kind::Redis, "sums"), BTreeMap::from([(String::new(), 1)]));
}

#[test]
fn a_table_with_no_key_gets_each_row_once_in_its_own_types() {
    let server = Server::start(Kind::Postgres);
    let columns = "n INT, price DECIMAL(5, 2), seen TIMESTAMP_LTZ(3), d DATE, ok BOOLEAN, b \
                   BYTES, x DOUBLE, j STRING";
    for seed in 0..4 {
        let sandbox = Sandbox::default();
        server.ask(
            "DROP TABLE IF EXISTS log; CREATE TABLE log (n int, price numeric, seen timestamptz, \
             d date, ok bool, b bytea, x float8, j jsonb, id serial)",
        );
        sandbox.write(
            "in",
            String::from_iter(
                (0..40).map(|n| format!("{n},1.5,2026-01-01T01:00+01,,yes,AP8=,1e10,[7]\n")),
            ),
        );
        let sql = table("t", columns, "csv", "").replace("'t'", "'${input}'")
            + &format!(
                "CREATE TABLE o ({columns}) WITH ('connector' = 'jdbc', 'url' = '{}', \
                 'table-name' = 'log');",
                server.url()
            )
            + "INSERT INTO o SELECT * FROM t;";
        run_through_crashes(
            &topology(&sandbox, &sql).unwrap(),
            &sandbox.options(),
            &mut Rng::with_seed(seed),
            4,
        );
        let found = server.ask(
            "SELECT COUNT(*), SUM(n), price, seen AT TIME ZONE 'UTC', d, ok, b, x, j->0 FROM log \
             GROUP BY 3, 4, 5, 6, 7, 8, 9",
        );
        assert_eq!(found, "40|780|1.50|2026-01-01 00:00:00||t|\\x00ff|10000000000|7\n");
    }
}

#[test]
fn a_row_that_the_database_refuses_is_not_committed_and_no_password_is_shown_or_stored() {
    let server = Server::start_secure(Kind::Postgres);
    let sandbox = Sandbox::default();
    sandbox.write("in", "a,1\nmuch too long,1\n");
    let sql = tables(&server, Kind::Postgres, "short").replace("${input}", "in") + ODD_SUMS;
    run(&sandbox, &sql.replace("'short'", "'nowhere.missing'"), "")
        .expect(2, &["there is no table nowhere.missing"]);
    let refused = run(&sandbox, &sql, "");
    refused.expect(2, &["too long"]);
    let mended = run(&sandbox, &sql.replace("FROM t", "FROM t WHERE CHAR_LENGTH(name) < 9"), "");
    mended.expect(0, &["exactly-once"]);
    assert_eq!(server.ask("SELECT * FROM short"), "a|1\n");
    let state = sandbox
        .contents("state")
        .into_values()
        .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let plan = crate::leister(&sandbox, "check job.sql").said;
    assert!(state.chain([refused.said, mended.said, plan]).all(|text| !text.contains(PASSWORD)));
}

#[test]
fn times_go_by_the_jobs_zone_and_a_deferred_constraint_refuses_before_the_commit() {
    let server = Server::start(Kind::Postgres);
    let sandbox = Sandbox::default();
    server.ask(
        "ALTER ROLE leister SET TimeZone = 'Europe/Berlin';
         CREATE TABLE o (n int UNIQUE DEFERRABLE INITIALLY DEFERRED, a timestamptz, b timestamp, c timestamptz, d timestamp)",
    );
    let columns = "n INT, a TIMESTAMP(3), b TIMESTAMP(3), c TIMESTAMP_LTZ(3), d TIMESTAMP_LTZ(3)";
    let sql = format!(
        "SET 'table.local-time-zone' = 'Asia/Kolkata'; {}
         CREATE TABLE o ({columns}) WITH ('connector' = 'jdbc', 'url' = '{}', 'table-name' = 'o');
         INSERT INTO o SELECT n, ts, ts, CAST(ts AS TIMESTAMP_LTZ(3)), CAST(ts AS TIMESTAMP_LTZ(3)) FROM t",
        table("t", "n INT, ts TIMESTAMP(3)", "csv", ""),
        server.url()
    );
    sandbox.write("t", "1,2026-01-01 12:00:00\n1,2026-01-01 13:00:00\n");
    run(&sandbox, &sql, "").expect(2, &["duplicate key"]);
    run(&sandbox, &(sql + " WHERE HOUR(ts) = 12"), "").expect(0, &[]);
    let found = server.ask("SELECT (a AT TIME ZONE 'UTC')::time, b::time, (c AT TIME ZONE 'UTC')::time, d::time FROM o");
    assert_eq!(found, "06:30:00|12:00:00|06:30:00|12:00:00\n");
}

/// Adds a line to the input, and runs the job of `sums`.
fn add_and_run(sandbox: &Sandbox, tables: &str, line: &str) -> Ended {
    sandbox.append("in", line);
    run(sandbox, &(tables.replace("${input}", "in") + ODD_SUMS), "")
}

#[test]
fn a_table_that_has_gone_back_stops_the_job() {
    for kind in [Kind::Redis, Kind::Postgres] {
        let mut server = Server::start_with_defaults(kind);
        let sandbox = Sandbox::default();
        let tables = tables(&server, kind, "sums");
        add_and_run(&sandbox, &tables, "a,1\n").expect(0, &[]);
        server.back_up();
        add_and_run(&sandbox, &tables, "b,1\n").expect(0, &[]);
        add_and_run(&sandbox, &tables, "c,1\n").expect(0, &[]);
        server.go_back();
        add_and_run(&sandbox, &tables, "")
            .expect(2, &["has lost rows", "gone back", "pass --fresh"]);
    }
}

#[test]
fn a_table_that_is_one_batch_ahead_of_a_running_job_stops_it() {
    let server = Server::start(Kind::Redis);
    let sandbox = Sandbox::default();
    sandbox.write("in", "a,1\n");
    let job = topology(&sandbox, &(tables(&server, Kind::Redis, "sums") + ODD_SUMS)).unwrap();
    let job = job.start(sandbox.options().follow(true)).unwrap();
    wait_until("the row is written", || !stored(&server, Kind::Redis, "sums").is_empty());
    // As a second process on a copy of the state folder would.
    server.ask("HINCRBY leister.sink:sums number 1");
    sandbox.append("in", "b,1\n");
    expect_error(job.wait_timeout(PATIENCE).unwrap(), &["ahead of the job's state"]);
}

#[test]
fn a_table_in_redis_that_evicts_or_has_evicted_stops_the_job() {
    let server = Server::start(Kind::Redis);
    let sandbox = Sandbox::default();
    let tables = tables(&server, Kind::Redis, "sums");
    server.ask("CONFIG SET maxmemory-policy allkeys-lru");
    add_and_run(&sandbox, &tables, "a,1\n").expect(2, &["allkeys-lru", "noeviction"]);
    server.ask("CONFIG SET maxmemory-policy noeviction");
    add_and_run(&sandbox, &tables, "").expect(0, &[]);

    // Only a key with a time to live goes, so the stamp stays.
    server.ask("EXPIRE sums:a 1000");
    server.ask("CONFIG SET maxmemory-policy volatile-lru maxmemory 1");
    wait_until("the row is evicted", || server.ask("EXISTS sums:a") == "0\n");
    server.ask("CONFIG SET maxmemory-policy noeviction maxmemory 0");
    add_and_run(&sandbox, &tables, "").expect(1, &["has evicted keys", "sums:*", "pass --fresh"]);
}

#[test]
fn a_table_that_a_crash_would_empty_is_refused() {
    let server = Server::start(Kind::Postgres);
    let sandbox = Sandbox::default();
    let tables = tables(&server, Kind::Postgres, "sums");
    server.ask("ALTER TABLE sums SET UNLOGGED");
    add_and_run(&sandbox, &tables, "a,1\n").expect(2, &["ALTER TABLE sums SET LOGGED"]);
}

#[test]
fn a_table_is_written_through_pgbouncer_and_leaves_no_setting_behind() {
    let server = Server::start(Kind::Postgres);
    let sandbox = Sandbox::default();
    let pooler = PgBouncer::start(&server);
    let [direct, pooled] = [server.url(), pooler.url()].map(|url| url.replace("postgres:", ""));
    let tables = tables(&server, Kind::Postgres, "sums").replace(&direct, &pooled);
    add_and_run(&sandbox, &tables, "a,1\n").expect(0, &[]);
    add_and_run(&sandbox, &tables, "a,2\n").expect(0, &[]);
    assert_eq!(pooler.ask("TABLE sums"), "a|3\n");
    let changed = "SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val \
                   AND name <> 'application_name'";
    assert_eq!(pooler.ask(changed), "");
}

#[test]
fn a_nul_in_text_for_postgresql_is_a_bad_record() {
    let server = Server::start(Kind::Postgres);
    for (name, query, place) in [
        ("copies", "INSERT INTO sums SELECT * FROM t", "in:2"),
        ("totals", "INSERT INTO sums SELECT name, SUM(n) FROM t GROUP BY name", "writing totals"),
    ] {
        let sandbox = Sandbox::default();
        sandbox.write("in", "{\"name\":\"a\",\"n\":1}\n{\"name\":\"b\\u0000\",\"n\":2}\n");
        let tables = tables(&server, Kind::Postgres, name).replace("'csv'", "'json'");
        let sql = tables.replace("${input}", "in") + query;
        run(&sandbox, &sql, "").expect(1, &[place, "column \"name\"", "NUL", "CHR(0)"]);
        run(&sandbox, &sql, "--dead-letters dead").expect(0, &[]);
        assert_eq!(server.ask(&format!("TABLE {name}")), "a|1\n");
        let dead_letters = sandbox.json_output("dead");
        assert_eq!(dead_letters.len(), 1);
        assert!(
            dead_letters[0]["reason"].as_str().unwrap().contains(r#"("b\0", "2")"#),
            "{dead_letters:?}"
        );

        server.ask(&format!("TRUNCATE {name}"));
        let mended =
            sql.replace("FROM t", "FROM (SELECT REPLACE(name, CHR(0), '') AS name, n FROM t)");
        run(&sandbox, &mended, "--fresh").expect(0, &[]);
        assert_eq!(server.ask(&format!("TABLE {name} ORDER BY 1")), "a|1\nb|2\n");
    }
}
