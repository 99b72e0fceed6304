//! `leister dead-letters replay`: repaired records enter a job once.

use crate::kafka::{TOTALS, UPSERT, table_in};
use crate::{LEISTER, leister, lines, run, table};
use leister::testing::{Fault, Faults};
use leister_acceptance::cluster::Cluster;
use leister_acceptance::kafka::Broker;
use leister_acceptance::process::{Ended, Process, local_points};
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::wait_until;
use leister_acceptance::zookeeper::ZooKeeper;

pub const KEEP: &str = "--dead-letters dead";

fn totals_of(format: &str) -> String {
    table("t", "k STRING, n INT", format, "")
        + &table("totals", TOTALS, "csv", "")
        + "INSERT INTO totals SELECT k, SUM(n) FROM t GROUP BY k"
}

pub fn listed(sandbox: &Sandbox) -> String {
    let ended = leister(sandbox, "dead-letters list --state state");
    ended.expect(0, &[]);
    ended.said
}

pub fn replay(sandbox: &Sandbox, letters: &str) -> Ended {
    sandbox.write("fixed.jsonl", letters);
    leister(sandbox, "dead-letters replay fixed.jsonl --state state")
}

/// Replays all the listed letters, with `from` replaced by `to`.
pub fn repair(sandbox: &Sandbox, from: &str, to: &str) -> Ended {
    replay(sandbox, &listed(sandbox).replace(from, to))
}

#[test]
fn a_repaired_row_is_read_by_the_header_of_its_own_file_and_counts_once() {
    let sandbox = Sandbox::default();
    sandbox.write("t/a.csv", "k,n\nann,30\nbob,twelve\n");
    sandbox.write("t/b.csv", "n;k\n1;ann\ntwelve;\"c;y\"\n");
    let sql = totals_of("csv");
    run(&sandbox, &sql, KEEP).expect(0, &[]);
    let fixed = listed(&sandbox).replace("bob,twelve", "bob,12").replace("twelve;", "12;");
    replay(&sandbox, &fixed.repeat(2)).expect(0, &["will read 2 records"]);
    assert_eq!(listed(&sandbox), "");
    for _ in 0..2 {
        replay(&sandbox, &fixed).expect(0, &["0 records; 2 records had been replayed"]);
        run(&sandbox, &sql, "").expect(0, &[]);
        assert_eq!(lines(&sandbox.output("totals")), ["ann,31", "bob,12", "c;y,12"]);
    }
}

#[test]
fn a_replayed_record_counts_once_through_a_crash_at_any_point() {
    for point in local_points() {
        let sandbox = Sandbox::default();
        sandbox.write("in", "{\"k\":\"a\",\"n\":1}\n{\"k\":\"a\",\"n\":\"ten\"}\n");
        let sql = totals_of("json").replace("'t'", "'${input}'").replace("'totals'", "'${output}'");
        let job = crate::topology(&sandbox, &sql).unwrap();
        let options = sandbox.options().dead_letters(sandbox.path("dead"));
        let txid = job.run(options.clone()).unwrap().txid;
        repair(&sandbox, "ten", "10").expect(0, &[]);
        sandbox.append("in", "{\"k\":\"a\",\"n\":100}\n");
        let faults = Faults::new().at(point, txid + 1, Fault::Crash);
        job.run(options.clone().faults(&faults)).unwrap_err();
        job.run(options).unwrap();
        assert_eq!(sandbox.output("out"), "a,111\n", "{point:?}");
    }
}

#[test]
fn a_changelog_has_the_records_that_a_running_or_stopped_job_was_given() {
    let sandbox = Sandbox::default();
    sandbox.write("t", "a,1\na,ten\na,hundred\n");
    sandbox.write("job.sql", totals_of("csv"));
    let options = format!("{KEEP} --changelog file://{}", sandbox.path("log").display());
    let job =
        Process::start(&sandbox, LEISTER, &format!("run job.sql --state state --follow {options}"));
    wait_until("the letters are published", || sandbox.output("dead").lines().count() == 2);
    let fixed = listed(&sandbox).replace("a,ten", "a,10").replace("a,hundred", "a,100");
    let (first, _) = fixed.split_once('\n').unwrap();
    replay(&sandbox, first).expect(0, &["will read 1 record"]);
    wait_until("the record counts", || sandbox.output("totals") == "a,11\n");
    assert!(job.kill().was_killed());

    replay(&sandbox, &fixed).expect(0, &["will read 1 record; 1 record had been"]);
    std::fs::remove_dir_all(sandbox.path("state")).unwrap();
    run(&sandbox, &totals_of("csv"), &options).expect(0, &[]);
    assert_eq!(sandbox.output("totals"), "a,111\n");
}

#[test]
fn any_member_of_a_cluster_takes_a_record_and_the_next_leader_knows_it() {
    let mut cluster = Cluster::new(LEISTER, "run job.sql --workers 1", ZooKeeper::start(500));
    cluster.sandbox.write("t", "a,1\n");
    cluster.sandbox.write("job.sql", totals_of("csv"));
    cluster.sandbox.write("fixed.jsonl", r#"{"source":"t","position":"t:1","record":"a,10"}"#);
    (0..2).for_each(|number| cluster.start(number, "--follow"));
    cluster.settle(&[0, 1], 0);
    cluster.wait_until("it has read all", || cluster.sandbox.output("totals") == "a,1\n");
    let leader = cluster.leader(&[0, 1]);
    let command = format!("dead-letters replay fixed.jsonl --state state{}", 1 - leader);
    leister(&cluster.sandbox, &command).expect(0, &["will read 1 record"]);
    cluster.take(leader).kill();
    cluster.sandbox.append("t", "a,100\n");
    cluster.wait_until("both count", || cluster.sandbox.output("totals") == "a,111\n");
    leister(&cluster.sandbox, &command).expect(0, &["1 record had been replayed before"]);
}

#[test]
fn a_record_that_is_still_bad_stops_the_job_until_it_is_withdrawn_or_set_aside() {
    let sandbox = Sandbox::default();
    sandbox.write("t", "a,1\na,ten\n");
    let sql = totals_of("csv");
    run(&sandbox, &sql, KEEP).expect(0, &[]);
    let letter = listed(&sandbox);
    repair(&sandbox, "a,ten", "a,tem").expect(0, &[]);
    run(&sandbox, &sql, "").expect(1, &["t:2, replay 1", "\"tem\"", "dead-letters withdraw"]);
    leister(&sandbox, "dead-letters withdraw --state state").expect(0, &["withdrew 1 record"]);
    run(&sandbox, &sql, "").expect(0, &[]);
    assert_eq!(listed(&sandbox), letter);

    // In a file, an open quote would stop the job even with --dead-letters.
    repair(&sandbox, "a,ten", r#"a,\"10"#).expect(0, &[]);
    run(&sandbox, &sql, KEEP).expect(0, &[]);
    assert!(listed(&sandbox).starts_with(r#"{"source":"t","position":"t:2, replay 1""#));
    repair(&sandbox, r#"a,\"10"#, "a,10").expect(0, &[]);
    run(&sandbox, &sql, KEEP).expect(0, &[]);
    assert_eq!((sandbox.output("totals"), listed(&sandbox)), ("a,11\n".into(), String::new()));
}

#[test]
fn one_wrong_line_is_named_and_nothing_is_written() {
    let sandbox = Sandbox::default();
    sandbox.write("t", "a,1\n");
    let generated = "CREATE TABLE g (n INT) WITH ('connector' = 'datagen', 'number-of-rows' = '1');
        CREATE MATERIALIZED VIEW v AS SELECT COUNT(*) AS n FROM g;";
    run(&sandbox, &format!("{generated}{}", totals_of("csv")), KEEP).expect(0, &[]);
    let before = sandbox.contents("state");
    let good = r#"{"source":"t","position":"t:1","record":"a,5"}"#;
    for (bad, problem) in [
        ("a,5", "not a line as `leister dead-letters list` prints it"),
        (r#"{"source":"t","position":"t:1","record":null}"#, "has no \"record\""),
        (r#"{"source":"u","position":"t:1","record":"a,5"}"#, "no source \"u\""),
        (r#"{"source":"g","position":"txid 1","record":"5"}"#, "cannot decode a single record"),
        (r#"{"source":"t","position":"t:1","record":"\ufffd,5","hex":"ff"}"#, "U+FFFD"),
    ] {
        replay(&sandbox, &format!("{good}\n\n{bad}\n")).expect(2, &["fixed.jsonl:3: ", problem]);
        assert_eq!(sandbox.contents("state"), before);
    }
}

#[test]
fn a_replayed_record_counts_in_its_window_and_neither_moves_nor_holds_the_watermark() {
    let sandbox = Sandbox::default();
    let sql = table("t", "ts TIMESTAMP(3), n INT, WATERMARK FOR ts AS ts", "csv", "")
        + &table("hours", "h BIGINT, n INT", "csv", "")
        + "INSERT INTO hours SELECT HOUR(window_start), SUM(n)
           FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR) GROUP BY window_start, window_end";
    let options = format!("{KEEP} --keep-open");
    sandbox.write("t", "2026-01-01 01:00:00,1\n2026-01-01 05:00:00,ten\n");
    run(&sandbox, &sql, &options).expect(0, &[]);
    repair(&sandbox, ",ten", ",10").expect(0, &[]);
    run(&sandbox, &sql, &options).expect(0, &[]);
    assert_eq!(sandbox.output("hours"), "");
    sandbox.append("t", "2026-01-01 01:30:00,2\n2026-01-01 07:00:00,4\n");
    run(&sandbox, &sql, &options).expect(0, &[]);
    assert_eq!(lines(&sandbox.output("hours")), ["1,3", "5,10"]);
}

#[test]
fn a_replayed_message_has_its_key_and_its_timestamp_again() {
    let broker = Broker::start();
    let sandbox = Sandbox::default();
    let name = broker.topic(1);
    let columns = "k STRING, n BIGINT, at TIMESTAMP_LTZ(3) METADATA FROM 'timestamp',
        PRIMARY KEY (k) NOT ENFORCED";
    let sql = table_in(&broker, &name, "t", columns, UPSERT)
        + &table("totals", TOTALS, "csv", "")
        + "INSERT INTO totals SELECT k, n FROM t WHERE YEAR(at) > 2000";
    broker.send(&name, [(0, Some("a"), Some(r#"{"n":1}"#)), (0, Some("a"), Some(r#"{"n":two}"#))]);
    run(&sandbox, &sql, KEEP).expect(0, &[]);
    repair(&sandbox, "two", "2").expect(0, &["will read 1 record"]);
    run(&sandbox, &sql, "").expect(0, &[]);
    assert_eq!(sandbox.output("totals"), "a,2\n");
}

#[test]
fn the_dead_letter_of_a_computed_row_holds_that_row() {
    let sandbox = Sandbox::default();
    sandbox.write("t", "{\"n\":7}\n{\"k\":\"a\",\"n\":1}\n");
    run(&sandbox, &totals_of("json"), KEEP).expect(0, &[]);
    let letters = sandbox.json_output("dead");
    assert!(letters.len() == 1 && letters[0]["record"] == "[null,7]", "{letters:?}");
    repair(&sandbox, "null", "1").expect(2, &["a computed row cannot be replayed"]);
}

#[test]
fn the_dead_letter_of_a_computed_row_whose_key_is_too_long_holds_that_key() {
    let sandbox = Sandbox::default();
    sandbox.write("t", "a,2026-01-01 01:00:00\n");
    let sql = table("t", "k STRING, ts TIMESTAMP(3), WATERMARK FOR ts AS ts", "csv", "")
        + "CREATE MATERIALIZED VIEW v AS SELECT REPEAT(k, 40000) AS long_key, SUM(n) AS n FROM (
               SELECT k, COUNT(*) AS n FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR)
               GROUP BY k, window_start, window_end)
           GROUP BY REPEAT(k, 40000)";
    run(&sandbox, &sql, KEEP).expect(0, &[]);
    let letters = sandbox.json_output("dead");
    assert_eq!(letters.len(), 1);
    assert!(letters[0]["record"].as_str().unwrap().contains(&"a".repeat(40000)));
}

#[test]
fn a_second_repair_of_one_letter_is_refused() {
    let sandbox = Sandbox::default();
    sandbox.write("t", "a,1\na,ten\n");
    let sql = totals_of("csv");
    run(&sandbox, &sql, KEEP).expect(0, &[]);
    let letter = listed(&sandbox);
    replay(&sandbox, &letter.replace("a,ten", "a,10")).expect(0, &[]);
    replay(&sandbox, &letter.replace("a,ten", "a,11")).expect(2, &["t:2 has been replayed before"]);
    run(&sandbox, &sql, KEEP).expect(0, &[]);
    assert_eq!(sandbox.output("totals"), "a,11\n");
}
