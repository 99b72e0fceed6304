//! Changing a job that follows tables, rehearsing it, and running one that keeps no state.

use super::{copying, expect_rows, follow, followed, wait_for_rows, while_writing};
use crate::{leister, lines, run, table};
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::servers::{Kind, Server};

fn start() -> (Server, Sandbox) {
    let server = Server::start(Kind::Postgres);
    server.ask(
        "CREATE TABLE orders (id int PRIMARY KEY, who int, total int);
         INSERT INTO orders SELECT i, i % 3, i FROM generate_series(1, 50) i;
         CREATE TABLE users (id int PRIMARY KEY, name text);
         INSERT INTO users VALUES (0, 'ann'), (1, 'bob'), (2, 'cy')",
    );
    (server, Sandbox::default())
}

/// A job with the sum of `value` for each `key`, over `from`. The table `orders` has the `more` columns.
fn totals(server: &Server, more: &str, key: &str, value: &str, from: &str) -> String {
    followed(server, "orders", &format!("id INT PRIMARY KEY, who INT, total INT{more}"), "")
        + &followed(server, "users", "id INT PRIMARY KEY, name STRING", "")
        + &table("totals", "k STRING PRIMARY KEY, n INT", "csv", "")
        + &format!(
            "INSERT INTO totals SELECT k, SUM(n) FROM (
                 SELECT CAST({key} AS STRING) AS k, {value} AS n FROM {from}
             ) GROUP BY k;"
        )
}

const JOIN: &str = "orders JOIN users ON who = users.id";

#[test]
fn an_edit_is_recomputed_from_the_kept_rows_or_by_reading_a_table_anew() {
    let (server, sandbox) = start();
    let expect = |more, key, value, from, phrases: &[&str]| {
        server.ask("UPDATE orders SET total = total + 1; DELETE FROM orders WHERE id = (SELECT min(id) FROM orders)");
        let sql = totals(&server, more, key, value, from);
        sandbox.write("job.sql", &sql);
        leister(&sandbox, "check job.sql --state state").expect(0, phrases);
        run(&sandbox, &sql, "").expect(0, &[]);
        expect_rows(
            &sandbox,
            "totals",
            &server,
            &format!("SELECT {key}, sum({value}) FROM {from} GROUP BY 1"),
        );
    };
    run(&sandbox, &totals(&server, "", "who", "total", "orders"), "").expect(0, &[]);
    expect("", "who", "2 * total", "orders", &["keeps the state orders-rows, and reads it again"]);
    expect("", "name", "total", JOIN, &["keeps the state orders-rows, and reads it again"]);
    server.ask("ALTER TABLE orders ADD tax int DEFAULT 7");
    expect(
        ", tax INT",
        "name",
        "total + tax",
        JOIN,
        &["recomputes the state orders-rows", "keeps the state users-rows"],
    );
    expect(", tax INT", "name", "total + tax", JOIN, &[]);

    // The remedy for a change that the log does not tell.
    server.ask("ALTER TABLE orders ALTER total TYPE real USING total * 2");
    let sql = totals(&server, ", tax INT", "name", "total + tax", JOIN);
    run(&sandbox, &sql, "").expect(2, &["changed the type of its column total", "another name"]);
    let renamed = sql.replace("TABLE orders", "TABLE sales").replace("FROM orders", "FROM sales");
    run(&sandbox, &renamed, "--drop-state orders-rows").expect(0, &[]);
    server.ask("UPDATE orders SET tax = 1 WHERE id > 40");
    run(&sandbox, &renamed, "").expect(0, &[]);
    expect_rows(
        &sandbox,
        "totals",
        &server,
        &format!("SELECT name, sum(total + tax) FROM {JOIN} GROUP BY 1"),
    );

    let logging = renamed
        + &table("log", "id INT", "debezium-json", "")
        + "INSERT INTO log SELECT id FROM sales";
    run(&sandbox, &logging, "").expect(0, &[]);
    run(&sandbox, &logging.replace("tax INT", "tax BIGINT").replace("+ tax", ""), "")
        .expect(2, &["would leave a gap"]);
}

#[test]
fn a_running_job_takes_a_new_column_and_a_new_table() {
    let (server, sandbox) = start();
    let mut job = follow(&sandbox, &totals(&server, "", "who", "total", "orders"), "");
    wait_for_rows(
        &mut job,
        &sandbox,
        "totals",
        &server,
        "SELECT who, sum(total) FROM orders GROUP BY 1",
    );
    server.ask("ALTER TABLE orders ADD tax int DEFAULT 7");
    let apply = |sql: String| {
        sandbox.write("next.sql", sql);
        leister(&sandbox, "apply next.sql --state state")
    };
    let body = "UPDATE orders SET total = total + 1 WHERE id = turn % 50;
                INSERT INTO orders VALUES (100 + turn, turn % 3, 1); DELETE FROM orders WHERE id = 90 + turn";
    while_writing(&server, body, || {
        let missing = totals(&server, "", "name", "total", JOIN).replace("'users'", "'missing'");
        apply(missing).expect(1, &["public.missing does not exist"]);
        apply(totals(&server, ", tax INT", "who", "total + tax", "orders")).expect(0, &[]);
        apply(totals(&server, ", tax INT", "name", "total + tax", JOIN)).expect(0, &[]);
    });
    server.ask("UPDATE users SET name = 'di' WHERE id = 0");
    let select = format!("SELECT name, sum(total + tax) FROM {JOIN} GROUP BY 1");
    wait_for_rows(&mut job, &sandbox, "totals", &server, &select);
}

#[test]
fn a_rehearsal_and_a_bare_select_leave_the_slot_as_it_is() {
    let (server, sandbox) = start();
    let columns = "id INT PRIMARY KEY, name STRING";
    let sql = copying(&server, "users", columns, "");
    let slots = || {
        server.ask(
            "SELECT slot_name, confirmed_flush_lsn FROM pg_replication_slots WHERE NOT temporary",
        )
    };
    run(&sandbox, &sql, "--rehearse").expect(0, &["ann"]);
    assert_eq!(slots() + &server.ask("TABLE pg_publication"), "");
    run(&sandbox, &sql, "").expect(0, &[]);
    server.ask("UPDATE users SET name = 'di' WHERE id = 0");
    let before = slots();
    run(&sandbox, &sql, "--rehearse").expect(0, &["di"]);
    for mode in ["initial", "snapshot"] {
        let mode = format!(", 'scan.startup.mode' = '{mode}'");
        sandbox.write(
            "ask.sql",
            followed(&server, "users", columns, &mode) + "SELECT name FROM users",
        );
        leister(&sandbox, "run ask.sql").expect(0, &["\"di\"", "\"bob\"", "\"cy\""]);
    }
    assert_eq!(slots(), before);
    run(&sandbox, &sql, "").expect(0, &[]);
    expect_rows(&sandbox, "copy", &server, "TABLE users");

    let later = Sandbox::default();
    let sql =
        copying(&server, "orders", "id INT PRIMARY KEY", ", 'scan.startup.mode' = 'latest-offset'");
    run(&later, &sql, "").expect(0, &[]);
    server.ask("INSERT INTO orders VALUES (51); DELETE FROM orders WHERE id = 1");
    run(&later, &sql, "").expect(0, &[]);
    assert_eq!(lines(&later.output("copy")), ["51"]);
}
