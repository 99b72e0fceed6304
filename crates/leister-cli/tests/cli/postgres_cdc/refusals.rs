//! What stops a job that follows tables, and logging in.

use super::{copying, expect_rows, follow, followed};
use crate::{leister, run};
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::servers::{Kind, PASSWORD, Server};

const COLUMNS: &str = "id INT PRIMARY KEY, n INT";

#[test]
fn a_table_whose_log_would_not_do_is_refused_before_anything_is_made() {
    let server = Server::start(Kind::Postgres);
    server.ask(
        "CREATE TABLE keyed (id int PRIMARY KEY, n int); CREATE TABLE bare (id int, n int);
         CREATE TABLE late (id int PRIMARY KEY DEFERRABLE, n int); CREATE VIEW shown AS TABLE keyed;
         CREATE TABLE made (id int PRIMARY KEY, n int GENERATED ALWAYS AS (id) STORED);
         CREATE TABLE parted (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
         CREATE TABLE parent (id int PRIMARY KEY, n int); CREATE TABLE child () INHERITS (parent)",
    );
    for (name, columns, remedy) in [
        ("missing", COLUMNS, "public.missing does not exist"),
        ("keyed", "id INT PRIMARY KEY, m INT", "has no column m"),
        ("keyed", "id INT, n INT", "give it PRIMARY KEY (`id`) NOT ENFORCED"),
        ("bare", COLUMNS, "ALTER TABLE public.bare REPLICA IDENTITY FULL"),
        ("late", COLUMNS, "not DEFERRABLE"),
        ("shown", COLUMNS, "read it once with jdbc"),
        ("made", COLUMNS, "compute it in the job"),
        ("parted", COLUMNS, "scan.include-partitioned-tables.enabled"),
        ("parent", COLUMNS, "has tables that inherit from it"),
    ] {
        let sql = followed(&server, name, columns, "") + &format!("SELECT * FROM {name}");
        run(&Sandbox::default(), &sql, "").expect(2, &[remedy]);
    }
    assert_eq!(server.ask("TABLE pg_replication_slots") + &server.ask("TABLE pg_publication"), "");

    let sql = copying(&server, "keyed", COLUMNS, "");
    run(&Sandbox::default(), &sql.replace("'slot.name' = 'keyed'", "'slot.name' = 'a b'"), "")
        .expect(2, &["lower-case letters"]);
    let plain = Server::start_with_defaults(Kind::Postgres);
    run(&Sandbox::default(), &copying(&plain, "keyed", COLUMNS, ""), "")
        .expect(2, &["ALTER SYSTEM SET wal_level = logical"]);
}

#[test]
fn a_lost_slot_or_a_change_that_the_log_does_not_tell_stops_the_job() {
    let server = Server::start(Kind::Postgres);
    let drop_slot = "SELECT pg_drop_replication_slot('t')";
    let sql = copying(&server, "t", COLUMNS, "");
    let sandbox = Sandbox::default();
    let make = "DROP TABLE IF EXISTS t; CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)";
    for (statements, why) in [
        (drop_slot, "the slot t has gone"),
        (
            "SELECT pg_replication_slot_advance('t', pg_current_wal_flush_lsn())",
            "something else has read it",
        ),
        ("ALTER TABLE t DROP n", "has lost its column n"),
        ("ALTER TABLE t DROP n, ADD n int", "another column in the place of n"),
        (
            "ALTER TABLE t RENAME n TO m; UPDATE t SET m = 5; ALTER TABLE t RENAME m TO n",
            "has lost its column n",
        ),
        (make, "has been replaced"),
        (
            "ALTER PUBLICATION leister_t DROP TABLE t; ALTER PUBLICATION leister_t ADD TABLE t",
            "has not always been in the publication",
        ),
    ] {
        server.ask(make);
        run(&sandbox, &sql, "--fresh").expect(0, &[]);
        expect_rows(&sandbox, "copy", &server, "TABLE t");
        server.ask("INSERT INTO t VALUES (2, 2)");
        server.ask(statements);
        run(&sandbox, &sql, "").expect(2, &[why, "--fresh"]);
        std::fs::remove_dir_all(sandbox.path("copy")).unwrap();
    }

    // The state folder is lost, and there is no changelog elsewhere.
    std::fs::remove_dir_all(sandbox.path("state")).unwrap();
    run(&sandbox, &sql, "").expect(2, &["belongs to another job", drop_slot]);
    server.ask(drop_slot);
    let mut job = follow(&sandbox, &sql, "");
    super::wait_for_rows(&mut job, &sandbox, "copy", &server, "TABLE t");
    server.ask("ALTER TABLE t ALTER n TYPE text; UPDATE t SET n = 'x'");
    job.wait().expect(2, &["changed the type of its column n"]);
}

#[test]
fn a_user_with_few_rights_logs_in_over_tls_and_the_password_is_never_shown_or_stored() {
    let server = Server::start_secure(Kind::Postgres);
    let sandbox = Sandbox::default();
    server.ask(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1);
         CREATE ROLE reader LOGIN REPLICATION PASSWORD '{PASSWORD}'; GRANT SELECT ON t TO reader"
    ));
    let more = format!(
        ", 'password' = '{PASSWORD}', 'debezium.database.sslmode' = 'verify-full', \
         'debezium.database.sslrootcert' = '{}'",
        server.file("cert.pem").display()
    );
    let sql = copying(&server, "t", COLUMNS, &more).replace("'leister'", "'reader'");
    let wrong = run(&sandbox, &sql.replace(PASSWORD, &format!("{PASSWORD}!")), "");
    wrong.expect(2, &["refused the login"]);
    let unpublished = run(&sandbox, &sql, "");
    unpublished.expect(2, &["have the tables' owner run: "]);
    let (_, statement) = unpublished.said.split_once("owner run: ").unwrap();
    server.ask(statement.lines().next().unwrap());
    run(&sandbox, &sql, "").expect(0, &[]);
    server.ask("UPDATE t SET n = 2");
    let last = run(&sandbox, &sql, "");
    last.expect(0, &[]);
    expect_rows(&sandbox, "copy", &server, "TABLE t");

    let said = [wrong, unpublished, last, leister(&sandbox, "check job.sql --state state")];
    let stored = sandbox.contents("state").into_values();
    let mut texts = stored.chain(said.map(|ended| ended.said.into_bytes()));
    assert!(texts.all(|text| !String::from_utf8_lossy(&text).contains(PASSWORD)));
}

#[test]
fn a_new_job_leaves_the_slot_of_another_alone_whatever_its_publication() {
    let server = Server::start(Kind::Postgres);
    server.ask("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)");
    let sql = copying(&server, "t", COLUMNS, ", 'debezium.publication.name' = 'shared'");
    let first = Sandbox::default();
    run(&first, &sql, "").expect(0, &[]);
    server.ask("UPDATE t SET n = 2");
    for second in [&sql, &copying(&server, "t", COLUMNS, "")] {
        run(&Sandbox::default(), second, "").expect(2, &["the slot t belongs to another job"]);
    }
    let mut job = follow(&first, &sql, "");
    super::wait_for_rows(&mut job, &first, "copy", &server, "TABLE t");
    run(&Sandbox::default(), &sql, "--fresh").expect(2, &["is reading it now", "'slot.name'"]);
    server.ask("UPDATE t SET n = 3");
    super::wait_for_rows(&mut job, &first, "copy", &server, "TABLE t");
}

#[test]
fn a_publication_must_have_the_columns_that_the_job_reads() {
    let server = Server::start(Kind::Postgres);
    server.ask(
        "CREATE TABLE t (id int PRIMARY KEY, n int, m int); INSERT INTO t VALUES (1, 2, 3);
         CREATE PUBLICATION leister_t FOR TABLE t (id, n)",
    );
    run(&Sandbox::default(), &copying(&server, "t", "id INT PRIMARY KEY, m INT", ""), "")
        .expect(2, &["publication leister_t", "every column that the job reads"]);
    let sandbox = Sandbox::default();
    run(&sandbox, &copying(&server, "t", COLUMNS, ""), "").expect(0, &[]);
    expect_rows(&sandbox, "copy", &server, "SELECT id, n FROM t");
}

#[test]
fn an_enum_may_gain_a_value_but_a_renamed_one_stops_the_job() {
    let server = Server::start(Kind::Postgres);
    let sandbox = Sandbox::default();
    server.ask(
        "CREATE TYPE status AS ENUM ('new'); CREATE TABLE t (id int PRIMARY KEY, s status);
         INSERT INTO t VALUES (1, 'new')",
    );
    let sql = copying(&server, "t", "id INT PRIMARY KEY, s STRING", "");
    run(&sandbox, &sql, "").expect(0, &[]);
    server.ask("ALTER TYPE status ADD VALUE 'paid'");
    server.ask("INSERT INTO t VALUES (2, 'paid')");
    run(&sandbox, &sql, "").expect(0, &[]);
    expect_rows(&sandbox, "copy", &server, "TABLE t");
    server.ask("ALTER TYPE status RENAME VALUE 'paid' TO 'settled'");
    run(&sandbox, &sql, "").expect(2, &["\"paid\" of its column s renamed", "--fresh"]);
}
