//! The connector `jdbc` reading a table once, and creating the table that it writes.

use crate::{lines, run, table, topology};
use fastrand::Rng;
use leister_acceptance::crashes::run_through_crashes;
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::servers::{Kind, Server};

fn jdbc(server: &Server, name: &str, columns: &str, table_name: &str) -> String {
    format!(
        "CREATE TABLE {name} ({columns}) WITH ('connector' = 'jdbc', 'url' = '{}', 'table-name' = \
         '{table_name}');\n",
        server.url()
    )
}

#[test]
fn a_scan_reads_each_row_once_through_crashes_with_a_key_or_without() {
    let server = Server::start(Kind::Postgres);
    server.ask(
        "CREATE TABLE keyed (name text COLLATE \"und-x-icu\", id int, n int, PRIMARY KEY (name, id));
         INSERT INTO keyed SELECT (ARRAY['a', 'B', 'c''\\'])[i % 3 + 1], i, nullif(i % 4, 0)
         FROM generate_series(1, 90) i;
         CREATE VIEW repeating AS SELECT n FROM keyed",
    );
    let expected = server.ask("SELECT 'n', n FROM keyed").replace('|', ",");
    for (seed, name) in [(1, "keyed"), (2, "repeating"), (3, "repeating")] {
        let sandbox = Sandbox::default();
        let sql = jdbc(&server, "t", "n INT", name)
            + &table("copy", "tag STRING, n INT", "csv", "").replace("'copy'", "'${output}'")
            + "INSERT INTO copy SELECT 'n', n FROM t";
        let job = topology(&sandbox, &sql).unwrap();
        run_through_crashes(&job, &sandbox.options(), &mut Rng::with_seed(seed), 6);
        assert_eq!(lines(&sandbox.output("out")), lines(&expected), "{name}");
        assert_eq!(job.run(sandbox.options()).unwrap().records_read, 0);
    }
}

#[test]
fn an_edit_scans_again_and_a_bad_value_names_its_row() {
    let server = Server::start(Kind::Postgres);
    let sandbox = Sandbox::default();
    server.ask("CREATE TABLE t (id int PRIMARY KEY, n text); INSERT INTO t VALUES (1, '5'), (2, 'many'), (3, '7')");
    let job = |call: &str| {
        jdbc(&server, "t", "id INT PRIMARY KEY, n INT", "t")
            + &table("result", "k INT PRIMARY KEY, n BIGINT", "csv", "")
            + &format!("INSERT INTO result SELECT 0, {call} FROM t")
    };
    run(&sandbox, &job("SUM(n)"), "").expect(1, &["t, id \"2\"", "\"many\" is not an INT"]);
    server.ask("UPDATE t SET n = '6' WHERE id = 2");
    for (call, result) in [("SUM(n)", "0,18\n"), ("MAX(n)", "0,7\n"), ("COUNT(*)", "0,3\n")] {
        run(&sandbox, &job(call), "").expect(0, &["exactly-once"]);
        assert_eq!(sandbox.output("result"), result);
    }
}

#[test]
fn a_missing_table_is_created_and_gives_back_what_was_written() {
    let server = Server::start(Kind::Postgres);
    let sandbox = Sandbox::default();
    server.ask("CREATE SCHEMA shop");
    let columns = "id BIGINT, `a\"; --` STRING, price DECIMAL(5, 2), ok BOOLEAN, `raw` BYTES, \
                   seen TIMESTAMP_LTZ(3), tags ARRAY<INT>";
    let row = r#"{"id":1,"a\"; --":"x","price":1.50,"ok":true,"raw":"AP8=","seen":"2026-03-04 05:06:07.123Z","tags":[1,null]}"#;
    sandbox.write("given", format!("{row}\n"));
    let stored =
        jdbc(&server, "t", &format!("{columns}, PRIMARY KEY (id) NOT ENFORCED"), "shop.\"New; t\"");
    let writing =
        table("given", columns, "json", "") + &stored + "INSERT INTO t SELECT * FROM given";
    run(&sandbox, &writing, "--rehearse").expect(0, &[]);
    assert_eq!(server.ask("SELECT FROM pg_tables WHERE schemaname = 'shop'"), "");
    run(&sandbox, &writing, "").expect(0, &[]);
    let types = "SELECT string_agg(format_type(atttypid, atttypmod) || CASE WHEN attnotnull THEN '!' ELSE '' END, ';' ORDER BY attnum)
                 FROM pg_attribute WHERE attrelid = 'shop.\"New; t\"'::regclass AND attnum > 0";
    assert_eq!(
        server.ask(types),
        "bigint!;text;numeric(5,2);boolean;bytea;timestamp(3) with time zone;jsonb\n"
    );

    let reader = Sandbox::default();
    run(
        &reader,
        &(stored + &table("copy", columns, "json", "") + "INSERT INTO copy SELECT * FROM t"),
        "",
    )
    .expect(0, &[]);
    assert_eq!(
        reader.json_output("copy"),
        [serde_json::from_str::<serde_json::Value>(row).unwrap()]
    );
}

#[test]
fn a_bad_value_names_its_row_though_the_job_declares_no_key() {
    let server = Server::start(Kind::Postgres);
    server.ask(
        "CREATE TABLE t (id int PRIMARY KEY, n text); INSERT INTO t VALUES (1, '5'), (2, 'many')",
    );
    run(&Sandbox::default(), &(jdbc(&server, "t", "n INT", "t") + "SELECT n FROM t"), "")
        .expect(1, &["t, id \"2\"", "\"many\" is not an INT"]);
}

#[test]
fn the_date_of_an_instant_is_in_the_zone_of_the_job() {
    let server = Server::start(Kind::Postgres);
    let sandbox = Sandbox::default();
    server.ask(
        "CREATE TABLE t (instant timestamptz, clock timestamp);
         INSERT INTO t VALUES ('2024-01-01 02:00+00', '2024-01-01 02:00'),
                              ('1960-01-01 12:00+00', '1960-01-01 23:00')",
    );
    let columns = "instant DATE, clock DATE";
    let sql = "SET 'table.local-time-zone' = 'America/New_York';".to_owned()
        + &jdbc(&server, "t", columns, "t")
        + &table("copy", columns, "csv", "")
        + "INSERT INTO copy SELECT * FROM t";
    run(&sandbox, &sql, "").expect(0, &[]);
    assert_eq!(
        lines(&sandbox.output("copy")),
        lines("2023-12-31,2024-01-01\n1960-01-01,1960-01-01\n")
    );
}

#[test]
fn a_name_that_needs_quotes_is_refused_with_its_spelling_and_no_twin_is_created() {
    let server = Server::start(Kind::Postgres);
    server.ask("CREATE TABLE \"Orders\" (n int); CREATE TABLE \"Order Lines\" (n int)");
    let (reading, writing) = ("SELECT n FROM t", "INSERT INTO t VALUES (1)");
    for (name, statement, spelling) in [
        ("Orders", reading, "'\"Orders\"'"),
        ("public.Orders", writing, "'\"public\".\"Orders\"'"),
        ("Order Lines", reading, "'\"Order Lines\"'"),
        ("new-orders", writing, "'\"new-orders\"'"),
    ] {
        run(&Sandbox::default(), &(jdbc(&server, "t", "n INT", name) + statement), "")
            .expect(2, &[spelling]);
    }
    assert_eq!(server.ask("SELECT count(*) FROM pg_tables WHERE schemaname = 'public'"), "2\n");
}
