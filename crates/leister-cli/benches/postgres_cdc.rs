//! `postgres-cdc` beside PostgreSQL's own `pg_recvlogical`, and how soon a change is in a view.
//!
//! The variable `CHANGES` sets how many changes each reader gets. The default is 1,000,000.

use leister::Topology;
use leister_acceptance::process::Process;
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::servers::{Kind, Server, program};
use leister_acceptance::{ms, percentiles};
use leister_sql::Sql;
use std::process::Command;
use std::time::{Duration, Instant, SystemTime};

/// How many changes one call of `psql` makes, so that it ends within the harness's patience.
const CHANGES_PER_CALL: u64 = 100_000;

fn main() {
    let changes = std::env::var("CHANGES").map_or(1_000_000, |count| count.parse().unwrap());
    rate(changes, 1);
    rate(changes, 1000);
    latency((changes / 500).clamp(10, 2000));
}

/// A server with the table `orders`, and the job's definition of that.
fn start() -> (Server, String) {
    let server = Server::start(Kind::Postgres);
    server.ask(
        "CREATE TABLE orders (id bigint PRIMARY KEY, customer int, total numeric(9, 2), note text,
                              placed timestamptz)",
    );
    let table = format!(
        "CREATE TABLE orders (id BIGINT PRIMARY KEY, customer INT, total DECIMAL(9, 2), note STRING,
                              placed TIMESTAMP_LTZ(6), op_ts TIMESTAMP_LTZ(3) METADATA VIRTUAL)
         WITH ('connector' = 'postgres-cdc', 'hostname' = '127.0.0.1', 'port' = '{}',
               'username' = 'leister', 'database-name' = 'postgres', 'table-name' = 'orders',
               'slot.name' = 'job');",
        server.port()
    );
    (server, table)
}

/// Inserts the orders with these `ids`, `size` in each transaction, which also runs `more`.
fn insert(server: &Server, ids: std::ops::Range<u64>, size: u64, more: &str) {
    let (first, last) = (ids.start, ids.end - 1);
    server.ask(&format!(
        "DO $$ BEGIN FOR n IN {first}..{last} BY {size} LOOP
             {more};
             INSERT INTO orders SELECT i, i % 1000, i % 9973 / 100.0, md5(i::text), now()
             FROM generate_series(n, least(n + {size} - 1, {last})) i;
             COMMIT;
         END LOOP; END $$"
    ));
}

/// Both read the same log from slots of their own. The job keeps each row, and a sum of them.
fn rate(changes: u64, size: u64) {
    let (server, table) = start();
    let sandbox = Sandbox::default();
    let view = "CREATE MATERIALIZED VIEW totals AS SELECT customer, SUM(total), COUNT(*) FROM orders \
                GROUP BY customer";
    sandbox.write("job.sql", table + view);
    let run = |state: &str| {
        let args = format!("run {state}.sql --state {state}");
        let started = Instant::now();
        Process::start(&sandbox, env!("CARGO_BIN_EXE_leister"), &args).wait().expect(0, &[]);
        changes as f64 / started.elapsed().as_secs_f64()
    };
    run("job");
    server.ask("SELECT pg_copy_logical_replication_slot('job', 'peer')");
    for first in (0..changes).step_by(CHANGES_PER_CALL as usize) {
        let ids = first..changes.min(first + CHANGES_PER_CALL);
        insert(&server, ids, size, "SET LOCAL synchronous_commit = off");
    }
    let end = server.ask("SELECT pg_logical_emit_message(true, 'end', '')");

    let options = format!(
        "--slot peer --start --no-loop --endpos {end} --file /dev/null --fsync-interval 0 \
         -o proto_version=1 -o publication_names=leister_job --dbname {}",
        server.url()
    );
    let started = Instant::now();
    Process::spawn(Command::new(program("pg_recvlogical")).args(options.split_whitespace()))
        .wait()
        .expect(0, &[]);
    let peer = changes as f64 / started.elapsed().as_secs_f64();
    let own = run("job");
    let text = std::fs::read_to_string(sandbox.path("job.sql")).unwrap();
    sandbox.write("new.sql", text.replace("'job'", "'new'"));
    println!(
        "{size} in a transaction: {own:.0} changes/s, pg_recvlogical {peer:.0}, so {:.0}%; the \
         snapshot {:.0} rows/s",
        100.0 * own / peer,
        run("new")
    );
}

/// A writer commits a row every 5 ms. A reader polls the view for each, and compares its clock with
/// the time of the commit, which PostgreSQL takes before it syncs that.
fn latency(changes: u64) {
    let (server, table) = start();
    let sandbox = Sandbox::default();
    let topology = Topology::new("latency");
    let view = "CREATE MATERIALIZED VIEW times AS SELECT id, MAX(op_ts) AS committed FROM orders \
                GROUP BY id";
    Sql::new(table + view).add_to(&topology).unwrap();
    topology.run(sandbox.options()).unwrap();
    let job = topology.start(sandbox.options().follow(true)).unwrap();
    let seen = |id: u64| loop {
        if let Some(row) = job.get::<serde_json::Value>("times", &id).unwrap() {
            return (row["committed"].as_str().unwrap().to_owned(), SystemTime::now());
        }
        std::thread::sleep(Duration::from_micros(500));
    };
    insert(&server, 0..1, 1, "NULL");
    seen(0);
    let times = std::thread::scope(|scope| {
        scope.spawn(|| insert(&server, 1..changes + 1, 1, "PERFORM pg_sleep(0.005)"));
        Vec::from_iter((1..=changes).map(seen))
    });
    let texts = Vec::from_iter(times.iter().map(|(committed, _)| format!("'{committed}'")));
    let committed_ms = server.ask(&format!(
        "SELECT (extract(epoch FROM unnest(ARRAY[{}]::timestamptz[])) * 1000)::bigint",
        texts.join(",")
    ));
    let delays = committed_ms.lines().zip(&times).map(|(committed_ms, (_, seen))| {
        seen.duration_since(SystemTime::UNIX_EPOCH + ms(committed_ms.parse().unwrap())).unwrap()
    });
    println!("from the commit to the view: {}", percentiles(delays.collect()));
}
