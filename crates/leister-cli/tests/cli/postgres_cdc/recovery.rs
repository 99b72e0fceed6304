//! Exactness through crashes and outages, whole transactions, and how the slot advances.

use super::{expect_rows, follow, followed, options, wait_for, wait_for_rows, while_writing};
use crate::{LEISTER, run, table, topology};
use leister::Result;
use leister::testing::{Fault, Faults, Point};
use leister_acceptance::cluster::Cluster;
use leister_acceptance::kills::Kills;
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::servers::{Kind, Server};
use leister_acceptance::zookeeper::ZooKeeper;
use leister_acceptance::{expect_error, wait_until};
use leister_sql::conformance::{SourceFixture, TestRow, check_source};

struct Tables {
    server: Server,
    count: usize,
}

impl SourceFixture for Tables {
    fn create(&mut self) -> Result<String> {
        self.count += 1;
        let name = format!("t{}", self.count);
        self.server.ask(&format!(
            "CREATE TABLE {name} (id bigint PRIMARY KEY, note text);
             ALTER TABLE {name} REPLICA IDENTITY FULL"
        ));
        Ok(options(&self.server, &name, &name))
    }

    fn append(&mut self, rows: &[TestRow]) -> Result<()> {
        let insert = |TestRow { id, note }: &TestRow| {
            format!("BEGIN; INSERT INTO t{} VALUES ({id}, '{note}'); COMMIT;", self.count)
        };
        self.server.ask(&String::from_iter(rows.iter().map(insert)));
        Ok(())
    }
}

#[test]
fn the_connector_conforms() {
    let mut tables = Tables { server: Server::start(Kind::Postgres), count: 0 };
    check_source(|sql| sql, &mut tables).unwrap();
}

/// `body`, for a writer that pauses while the job is behind, however slow the machine is.
fn paced(body: &str) -> String {
    format!(
        "IF NOT EXISTS (SELECT FROM pg_replication_slots
                        WHERE pg_current_wal_insert_lsn() - confirmed_flush_lsn > 40000)
         THEN {body}; END IF"
    )
}

/// The job's tables `tallies` and `heap` have no key, so a row that is read twice counts twice.
#[test]
fn a_snapshot_of_tables_that_keep_changing_is_exact_through_kills() {
    let server = Server::start(Kind::Postgres);
    let sandbox = Sandbox::default();
    server.ask(
        "CREATE TABLE items (shelf text COLLATE \"und-x-icu\", id int, n int, body text, PRIMARY KEY (shelf, id));
         ALTER TABLE items ALTER body SET STORAGE EXTERNAL;
         INSERT INTO items SELECT (ARRAY['a', 'B', 'c', 'D'])[i % 4 + 1], i, 0, repeat(i::text, 2500 * (i % 2))
         FROM generate_series(0, 999) i;
         CREATE TABLE tallies (id int PRIMARY KEY, n int); ALTER TABLE tallies REPLICA IDENTITY FULL;
         INSERT INTO tallies SELECT i, 1 FROM generate_series(0, 999) i;
         CREATE TABLE heap (n int); ALTER TABLE heap REPLICA IDENTITY FULL;
         INSERT INTO heap SELECT i % 9 FROM generate_series(0, 99) i",
    );
    let key = "PRIMARY KEY (id, shelf) NOT ENFORCED";
    let sql =
        followed(&server, "items", &format!("id INT, shelf STRING, n INT, body STRING, {key}"), "")
            + &followed(&server, "tallies", "n INT", "")
            + &followed(&server, "heap", "n INT", "")
            + &table(
                "copy",
                &format!("id INT, shelf STRING, n INT, body STRING, {key}"),
                "csv",
                "",
            )
            + &table("counts", "n INT PRIMARY KEY, copies BIGINT", "csv", "")
            + "INSERT INTO copy SELECT id, shelf, n, MD5(body) FROM items;
           INSERT INTO counts SELECT n, COUNT(*)
           FROM (SELECT n FROM tallies UNION ALL SELECT n FROM heap) GROUP BY n";
    let body = "UPDATE items SET n = n + 1 WHERE id = turn * 389 % 1000;
        UPDATE items SET shelf = (ARRAY['a', 'B', 'c', 'D'])[turn % 4 + 1] WHERE id = turn * 131 % 1000;
        UPDATE tallies SET n = n + 1 WHERE id = turn * 577 % 1000;
        DELETE FROM tallies WHERE id = turn * 37 % 3000; INSERT INTO tallies VALUES (-turn, 5);
        INSERT INTO heap VALUES (turn % 9)";
    let copied = || sandbox.output("copy").lines().count();
    while_writing(&server, &paced(body), || {
        let mut kills = Kills::default();
        for rows in [100, 300, 500] {
            let mut job = follow(&sandbox, &sql, "--batch-size 20 --roll-interval 0s");
            wait_for(&mut job, "it has read more", || copied() >= rows);
            kills.kill(job, || copied() < 1000);
        }
        run(&sandbox, &sql, "--batch-size 20").expect(0, &[]);
    });
    run(&sandbox, &sql, "").expect(0, &[]);
    expect_rows(&sandbox, "copy", &server, "SELECT id, shelf, n, md5(body) FROM items");
    let counts =
        "SELECT n, count(*) FROM (SELECT n FROM tallies UNION ALL TABLE heap) t GROUP BY n";
    expect_rows(&sandbox, "counts", &server, counts);
    assert_eq!(server.ask("SELECT slot_name FROM pg_replication_slots"), "heap\n");
}

#[test]
fn a_commit_that_is_in_the_log_and_that_no_query_sees_yet_is_not_missed_by_the_snapshot() {
    let server = Server::start(Kind::Postgres);
    let sandbox = Sandbox::default();
    server.ask("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 30), 0");
    let sql = followed(&server, "t", "id INT PRIMARY KEY, n INT", ", 'connect.timeout' = '2 s'")
        + "CREATE MATERIALIZED VIEW sums AS SELECT n, COUNT(*) AS ids FROM t GROUP BY n";
    let crash = Faults::new().at(Point::Committed, 3, Fault::Crash);
    let options = sandbox.options().batch_size(5);
    expect_error(topology(&sandbox, &sql).unwrap().run(options.clone().faults(&crash)), &["crash"]);
    let set_standby = |name: &str| {
        server.ask(&format!("ALTER SYSTEM SET synchronous_standby_names = '{name}'"));
        server.ask("SELECT pg_reload_conf()");
    };
    set_standby("absent");
    // The checkpointer is the process that makes commits heed the setting.
    wait_until("it is set", || server.ask("SHOW synchronous_standby_names") == "absent\n");
    server.ask("CHECKPOINT");
    std::thread::scope(|scope| {
        scope.spawn(|| server.ask("UPDATE t SET n = 1 WHERE id = 30"));
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        wait_until("the commit waits", || server.ask(waiting) == "1\n");
        let job = topology(&sandbox, &sql).unwrap().start(options.follow(true)).unwrap();
        wait_until("the job waits too", || job.summary().retries > 0);
        set_standby("");
        let ids = |n: i64| {
            job.get::<serde_json::Value>("sums", &n).unwrap().map(|row| row["ids"].clone())
        };
        wait_until("it has the rows", || [ids(0), ids(1)] == [Some(29.into()), Some(1.into())]);
    });
}

/// Orders and their lines, with a log of each change to the orders whose lines do not add up.
fn shop(server: &Server) -> String {
    server.ask(
        "CREATE TABLE orders (id int PRIMARY KEY, total int);
         CREATE TABLE lines (id int, line int, amount int, PRIMARY KEY (id, line))",
    );
    followed(server, "orders", "id INT PRIMARY KEY, total INT", "")
        + &followed(
            server,
            "lines",
            "id INT, line INT, amount INT, PRIMARY KEY (id, line) NOT ENFORCED",
            "",
        )
        + &table("torn", "id INT, difference INT", "debezium-json", "")
        + &table("joined", "n INT PRIMARY KEY, lines BIGINT, amount INT", "csv", "")
        + "INSERT INTO torn SELECT id, SUM(n) FROM (
               SELECT id, total AS n FROM orders UNION ALL SELECT id, -amount FROM lines
           ) GROUP BY id HAVING SUM(n) <> 0;
           INSERT INTO joined SELECT MOD(o.id, 5), COUNT(*), SUM(amount)
           FROM orders o JOIN lines l ON o.id = l.id GROUP BY MOD(o.id, 5)"
}

const SELL: &str = "INSERT INTO orders VALUES (turn, 6);
    INSERT INTO lines SELECT turn, i, i FROM generate_series(1, 3) i;
    UPDATE lines SET amount = amount + 1 WHERE id = turn / 2; UPDATE orders SET total = total + 3 WHERE id = turn / 2;
    DELETE FROM orders WHERE id = turn - 50 AND turn % 3 = 0; DELETE FROM lines WHERE id = turn - 50 AND turn % 3 = 0";
const JOINED: &str =
    "SELECT id % 5, count(*), sum(amount) FROM orders JOIN lines USING (id) GROUP BY 1";

#[test]
fn no_commit_has_a_part_of_a_transaction_through_kills_an_outage_and_a_lost_state_folder() {
    let mut server = Server::start(Kind::Postgres);
    let sandbox = Sandbox::default();
    let sql = shop(&server);
    let flags = "--changelog changelog --batch-size 5 --roll-interval 0s";
    run(&sandbox, &sql, flags).expect(0, &[]);
    let has_moved = || {
        let before = sandbox.output("joined");
        let sandbox = &sandbox;
        move || sandbox.output("joined") != before
    };
    while_writing(&server, &paced(SELL), || {
        let mut kills = Kills::default();
        for loses_folder in [false, true, false] {
            let mut job = follow(&sandbox, &sql, flags);
            (0..5).for_each(|_| wait_for(&mut job, "it commits", has_moved()));
            kills.kill_amid_input(job);
            if loses_folder {
                std::fs::remove_dir_all(sandbox.path("state")).unwrap();
            }
        }
    });
    let mut job = follow(&sandbox, &sql, &flags.replace("size 5", "size 500"));
    wait_for_rows(&mut job, &sandbox, "joined", &server, JOINED);
    server.crash();
    wait_until("the job has noticed", || job.said().contains("postgres at"));
    server.restart();
    server.ask(
        "BEGIN; DELETE FROM orders WHERE id % 2 = 0; DELETE FROM lines WHERE id % 2 = 0; COMMIT",
    );
    wait_for_rows(&mut job, &sandbox, "joined", &server, JOINED);
    server.ask("TRUNCATE orders, lines; INSERT INTO orders VALUES (1, 2); INSERT INTO lines VALUES (1, 1, 2)");
    wait_for_rows(&mut job, &sandbox, "joined", &server, JOINED);
    assert_eq!(sandbox.output("torn"), "");

    server.ask("UPDATE orders SET total = 3");
    wait_for(&mut job, "a wrong order shows", || {
        sandbox.output("torn").contains("\"difference\":1")
    });
}

#[test]
fn a_cluster_goes_on_when_its_leader_is_killed() {
    let server = Server::start(Kind::Postgres);
    let sql = shop(&server);
    let command = "run job.sql --workers 1 --follow --roll-interval 0s";
    let mut cluster = Cluster::new(LEISTER, command, ZooKeeper::start(500));
    cluster.sandbox.write("job.sql", sql);
    let mut members = vec![0, 1, 2];
    members.iter().for_each(|&number| cluster.start(number, ""));
    cluster.settle(&members, 0);
    let expect_rows = |cluster: &Cluster| {
        let expected = super::rows_of(&server, &format!("{JOINED} ORDER BY 1"));
        cluster.wait_until("it has the rows", || cluster.sandbox.output("joined") == expected);
    };
    server.ask("INSERT INTO orders VALUES (-5, 2); INSERT INTO lines VALUES (-5, 1, 2)");
    expect_rows(&cluster);
    while_writing(&server, &paced(SELL), || {
        cluster.wait_until("orders come", || cluster.sandbox.output("joined").lines().count() == 5);
        let leader = cluster.leader(&members);
        Kills::default().kill_amid_input(cluster.take(leader));
        members.retain(|&number| number != leader);
    });
    expect_rows(&cluster);
    server.ask("TRUNCATE orders, lines; INSERT INTO orders VALUES (1, 2); INSERT INTO lines VALUES (1, 1, 2)");
    expect_rows(&cluster);
}

#[test]
fn the_slot_advances_only_after_a_commit_and_also_while_the_tables_are_quiet() {
    let server = Server::start(Kind::Postgres);
    let sandbox = Sandbox::default();
    server.ask("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE other (n int)");
    let sql = followed(&server, "t", "id INT PRIMARY KEY", ", 'heartbeat.interval.ms' = '50'")
        + "CREATE MATERIALIZED VIEW ids AS SELECT id FROM t GROUP BY id";
    let job = || topology(&sandbox, &sql).unwrap();
    let last_txid = job().run(sandbox.options()).unwrap().txid;
    // Inserts a row, and returns a check of whether the slot has passed it.
    let insert = |table: &str| {
        let lsn = server.ask(&format!(
            "WITH new AS (INSERT INTO {table} VALUES (1) RETURNING 1) SELECT pg_current_wal_insert_lsn() FROM new"
        ));
        let select =
            format!("SELECT confirmed_flush_lsn > '{}' FROM pg_replication_slots", lsn.trim());
        let server = &server;
        move || server.ask(&select) == "t\n"
    };

    let is_confirmed = insert("t");
    let crash = Faults::new().at(Point::Prepared, last_txid + 1, Fault::Crash);
    expect_error(job().run(sandbox.options().faults(&crash)), &["crash"]);
    assert!(!is_confirmed(), "a change that was read and not committed stays in the slot");
    assert_eq!(job().run(sandbox.options()).unwrap().records_read, 1);
    assert!(is_confirmed(), "a run confirms its last commit");
    let _running = job().start(sandbox.options().follow(true)).unwrap();
    wait_until("the slot has passed another table's change", insert("other"));
}
