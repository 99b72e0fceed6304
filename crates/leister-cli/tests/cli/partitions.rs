//! `PARTITIONED BY` on the local disk.

use crate::{LEISTER, leister, lines, run};
use leister_acceptance::process::Process;
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::{python, sorted, wait_until};
use leister_sql::conformance::{SinkFixture, TestRow, check_sink};
use std::collections::BTreeMap;
use std::process::Command;

/// A table in the folder that has its name, partitioned `by` some columns unless that is empty.
pub fn table(name: &str, columns: &str, by: &str, format: &str, more: &str) -> String {
    let table = crate::table(name, columns, format, more);
    if by.is_empty() {
        return table;
    }
    table.replacen(") WITH (", &format!(") PARTITIONED BY ({by}) WITH ("), 1)
}

/// Runs `tests/python/lake.py` after `prepare`, and returns its lines in order.
pub fn lake(args: &[&str], prepare: impl FnOnce(&mut Command) -> &mut Command) -> Vec<String> {
    let mut command = python();
    command.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/lake.py")).args(args);
    let output = prepare(command.env("AWS_EC2_METADATA_DISABLED", "true")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    sorted(String::from_utf8(output.stdout).unwrap().lines().map(String::from))
}

/// The text of each file below `folder` that is not hidden, by its path from there.
fn visible(sandbox: &Sandbox, folder: &str) -> BTreeMap<String, String> {
    let mut files = BTreeMap::new();
    for name in sandbox.list(folder).into_iter().filter(|name| !name.starts_with('.')) {
        let path = format!("{folder}/{name}");
        if let Ok(bytes) = std::fs::read(sandbox.path(&path)) {
            files.insert(name, String::from_utf8_lossy(&bytes).into());
        } else {
            let below = visible(sandbox, &path).into_iter();
            files.extend(below.map(|(rest, text)| (format!("{name}/{rest}"), text)));
        }
    }
    files
}

/// Each line of those files, after the path of its folder.
fn rows(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let files = visible(sandbox, folder);
    sorted(files.iter().flat_map(|(path, text)| {
        text.lines().map(|line| format!("{} {line}", path.rsplit_once('/').unwrap().0))
    }))
}

#[test]
fn folders_are_named_as_in_hive_and_read_back_from_csv_with_no_header() {
    let sandbox = Sandbox::default();
    let names = ["east", "a/b=c:d%", "..", "行 x", "__DEFAULT_PARTITION__", "line\nbreak", ""];
    let row = |(id, name)| serde_json::json!({"id": id, "name": name, "day": "2026-03-14"});
    let input = names.iter().enumerate().map(|named| format!("{}\n", row(named)));
    sandbox.write("t", String::from_iter(input) + "{\"id\":7}\n");
    let columns = "name STRING, id INT, `day` DATE";
    let parted = table("parted", columns, "`day`, name", "csv", "");
    let sql = table("t", columns, "", "json", "") + &parted + "INSERT INTO parted SELECT * FROM t";
    run(&sandbox, &sql, "").expect(0, &[]);
    let files = visible(&sandbox, "parted");
    for (folder, text) in [
        ("day=2026-03-14/name=east", "0\n"),
        ("day=2026-03-14/name=a%2Fb%3Dc%3Ad%25", "1\n"),
        ("day=2026-03-14/name=行 x", "3\n"),
        ("day=2026-03-14/name=", "6\n"),
        ("day=__HIVE_DEFAULT_PARTITION__/name=__HIVE_DEFAULT_PARTITION__", "7\n"),
    ] {
        assert_eq!(files[&format!("{folder}/parted-00000001.csv")], text);
    }

    let sql = parted + &table("o", columns, "", "json", "") + "INSERT INTO o SELECT * FROM parted";
    sandbox.write("back.sql", &sql);
    leister(&sandbox, "run back.sql").expect(0, &[]);
    let mut found = sandbox.json_output("o");
    found.sort_by_key(|row| row["id"].as_i64());
    assert_eq!(found[..7], Vec::from_iter(names.iter().enumerate().map(row)));
    assert_eq!(found[7], serde_json::json!({"id": 7, "name": null, "day": null}));

    sandbox.write("parted/stray.csv", "7\n");
    leister(&sandbox, "run back.sql").expect(1, &["stray.csv", "in no folder named"]);
}

#[test]
fn duckdb_reads_partitioned_parquet() {
    let sandbox = Sandbox::default();
    sandbox.write("t", "1,a/b\n2,\n3,a/b\n4,x y\n");
    let sql = table("t", "id INT, name STRING", "", "csv", "")
        + &table("o", "id INT, name STRING", "name", "parquet", "")
        + "INSERT INTO o SELECT id, NULLIF(name, 'x y') FROM t";
    run(&sandbox, &sql, "").expect(0, &[]);
    let found = lake(&["duckdb", "o/**/*.parquet"], |python| python.current_dir(sandbox.path("")));
    assert_eq!(found, [r#"[1,"a/b"]"#, r#"[2,""]"#, r#"[3,"a/b"]"#, "[4,null]"]);
}

#[test]
fn no_name_of_a_table_hides_its_files_from_readers() {
    for name in ["_raw", "événements", "订单"] {
        let sandbox = Sandbox::default();
        let parted = table("o", "id INT, d STRING", "d", "parquet", "");
        let named = parted.replacen("TABLE o", &format!("TABLE `{name}`"), 1);
        run(&sandbox, &format!("{named}INSERT INTO `{name}` VALUES (1, 'a')"), "").expect(0, &[]);
        let found = lake(&["arrow", "o"], |python| python.current_dir(sandbox.path("")));
        assert_eq!(found, [r#"[1,"a"]"#], "{name}");

        let ids = table("ids", "id INT", "", "csv", "");
        sandbox.write("back.sql", parted + &ids + "INSERT INTO ids SELECT id FROM o");
        leister(&sandbox, "run back.sql").expect(0, &["1 written"]);
    }
}

#[test]
fn a_filter_leaves_folders_unread_until_an_edit_wants_them() {
    let sandbox = Sandbox::default();
    for (folder, text) in [("d=1/r=a", "1\n"), ("d=2/r=a", "2\n"), ("d=2/r=b", "4\n")] {
        sandbox.write(&format!("t/{folder}/x.csv"), text);
    }
    sandbox.write("t/d=3/r=bad/x.csv", "not a number\n");
    let sum = |condition: &str| {
        let sql = table("t", "n INT, d INT, r STRING", "d, r", "csv", "")
            + &table("o", "k INT, n INT, PRIMARY KEY (k) NOT ENFORCED", "", "csv", "")
            + &format!("INSERT INTO o SELECT 0, SUM(n) FROM t WHERE {condition}");
        run(&sandbox, &sql, "")
    };
    let expect = |condition: &str, total: &str| {
        sum(condition).expect(0, &[]);
        assert_eq!(sandbox.output("o"), format!("0,{total}\n"), "{condition}");
    };
    expect("d + 1 = 3 AND n > 0 AND UPPER(r) = 'A'", "2");
    expect("d < 3", "7");
    expect("d = 1 OR r = 'b'", "5");
    expect("r IN ('a', 'b')", "7");
    sum("d < 3 OR n > 0").expect(1, &["r=bad/x.csv:1"]);
}

#[test]
fn a_folder_is_read_if_any_query_wants_it() {
    let sandbox = Sandbox::default();
    ["a", "b"].iter().for_each(|r| sandbox.write(&format!("t/r={r}/x.csv"), "1\n"));
    sandbox.write("t/r=c/x.csv", "not a number\n");
    let sql = table("t", "n INT, r STRING", "r", "csv", "")
        + &table("o", "n INT, r STRING", "", "csv", "")
        + "INSERT INTO o SELECT * FROM t WHERE r = 'a' UNION ALL SELECT * FROM t WHERE r = 'b'";
    run(&sandbox, &sql, "").expect(0, &[]);
    assert_eq!(lines(&sandbox.output("o")), ["1,a", "1,b"]);
}

const EVENTS: &str = "ts TIMESTAMP(3), WATERMARK FOR ts AS ts";
const HOURLY: &str = "INSERT INTO o SELECT COUNT(*), DATE_FORMAT(window_start, 'yyyy-MM-dd'), \
    DATE_FORMAT(window_start, 'HH') FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR) \
    GROUP BY window_start, window_end";
const SUCCESS: &str = ", 'sink.partition-commit.policy.kind' = 'success-file'";

fn hourly(query: &str, more: &str) -> String {
    table("t", EVENTS, "", "csv", "")
        + &table("o", "n BIGINT, dt STRING, h STRING", "dt, h", "csv", more)
        + query
}

fn add_times(sandbox: &Sandbox, times: &[&str]) {
    sandbox.append("t", String::from_iter(times.iter().map(|at| format!("2026-01-01 {at}:00\n"))));
}

#[test]
fn a_later_run_corrects_the_open_windows_of_a_partition() {
    let sandbox = Sandbox::default();
    // The third row is behind the watermark, so the run goes back to its start.
    add_times(&sandbox, &["10:00", "11:10", "10:30", "11:20"]);
    run(&sandbox, &hourly(HOURLY, ""), "--batch-size 1").expect(0, &[]);
    assert_eq!(rows(&sandbox, "o"), ["dt=2026-01-01/h=10 2", "dt=2026-01-01/h=11 2"]);
    add_times(&sandbox, &["11:30", "12:00"]);
    run(&sandbox, &hourly(HOURLY, ""), "").expect(0, &[]);
    let expected = ["dt=2026-01-01/h=10 2", "dt=2026-01-01/h=11 3", "dt=2026-01-01/h=12 1"];
    assert_eq!(rows(&sandbox, "o"), expected);
}

#[test]
fn a_success_file_waits_for_the_watermark_even_through_a_kill() {
    let more = format!(
        "{SUCCESS}, 'sink.partition-commit.trigger' = 'partition-time', \
         'sink.partition-commit.delay' = '1 h', \
         'partition.time-extractor.timestamp-pattern' = '$dt $h:00:00'"
    );
    let copy = "INSERT INTO o SELECT 1, DATE_FORMAT(ts, 'yyyy-MM-dd'), DATE_FORMAT(ts, 'HH') \
                FROM t WHERE MINUTE(ts) <> 5";
    for (query, expected) in [(HOURLY, "2\n"), (copy, "1\n1\n")] {
        let sandbox = Sandbox::default();
        sandbox.write("job.sql", hourly(query, &more));
        let start =
            || Process::start(&sandbox, LEISTER, "run job.sql --follow --roll-interval 20ms");
        let is_marked = |hour| sandbox.path(&format!("o/dt=2026-01-01/h={hour}/_SUCCESS")).exists();
        add_times(&sandbox, &["09:00", "10:00", "10:59"]);
        let job = start();
        wait_until("the first hour is complete", || is_marked("09"));
        assert!(!is_marked("10"));
        job.kill();
        let job = start();
        add_times(&sandbox, &["11:05"]);
        wait_until("the second hour is complete", || is_marked("10"));
        assert_eq!(sandbox.output("o/dt=2026-01-01/h=10"), expected);
        job.signal("TERM");
        job.wait().expect(0, &[]);
        assert!(!is_marked("11"));
    }
}

#[test]
fn the_end_of_the_input_marks_every_partition_unless_more_is_to_come() {
    let sandbox = Sandbox::default();
    sandbox.write("t", "1,a\n");
    let more = format!(
        "{SUCCESS}, 'sink.partition-commit.delay' = '1 d', \
         'sink.partition-commit.success-file.name' = '_DONE'"
    );
    let sql = table("t", "n INT, r STRING", "", "csv", "")
        + &table("o", "n INT, r STRING", "r", "csv", &more)
        + "INSERT INTO o SELECT * FROM t";
    run(&sandbox, &sql, "--keep-open").expect(0, &[]);
    assert_eq!(sandbox.list("o/r=a"), ["o-00000001.csv"]);
    run(&sandbox, &sql, "").expect(0, &[]);
    assert_eq!(sandbox.list("o/r=a"), ["_DONE", "o-00000001.csv"]);
}

#[test]
fn a_success_file_that_waits_for_the_clock_needs_no_more_input() {
    let sandbox = Sandbox::default();
    sandbox.write("t", "1,a\n");
    let more = format!("{SUCCESS}, 'sink.partition-commit.delay' = '300 ms'");
    let sql = table("t", "n INT, r STRING", "", "csv", "")
        + &table("o", "n INT, r STRING", "r", "csv", &more)
        + "INSERT INTO o SELECT * FROM t";
    sandbox.write("job.sql", sql);
    let _job = Process::start(&sandbox, LEISTER, "run job.sql --follow --roll-interval 10ms");
    wait_until("the partition is marked", || sandbox.path("o/r=a/_SUCCESS").exists());
    assert_eq!(sandbox.output("o/r=a"), "1\n");
}

#[test]
fn ten_thousand_partitions_need_few_open_files_and_little_memory() {
    let sandbox = Sandbox::default();
    sandbox.write("t", String::from_iter((0..30_000).map(|n| format!("{n},{}\n", n % 10_000))));
    let sql = table("t", "n INT, p INT", "", "csv", "")
        + &table("o", "n INT, p INT", "p", "csv", "")
        + "INSERT INTO o SELECT * FROM t";
    sandbox.write("job.sql", sql);
    let limited = r#"ulimit -n 128; exec "$0" run job.sql --follow --roll-interval 1s"#;
    let mut command = Command::new("sh");
    let mut job =
        Process::spawn(command.args(["-c", limited, LEISTER]).current_dir(sandbox.path("")));
    wait_until("the last partition is there", || {
        assert!(!job.has_ended(), "{}", job.said());
        sandbox.output("o/p=9999").lines().count() == 3
    });
    assert!(job.peak_mib() < 250, "{} MiB", job.peak_mib());
    job.signal("TERM");
    job.wait().expect(0, &[]);
    assert_eq!(rows(&sandbox, "o"), sorted((0..30_000).map(|n| format!("p={} {n}", n % 10_000))));
}

#[test]
fn files_that_a_reader_has_taken_do_not_come_back_and_an_older_state_is_refused() {
    let sandbox = Sandbox::default();
    let sql = table("t", "n INT, r STRING", "", "csv", "")
        + &table("o", "n INT, r STRING", "r", "csv", "")
        + "INSERT INTO o SELECT * FROM t";
    sandbox.write("t", "1,a\n");
    run(&sandbox, &sql, "").expect(0, &[]);
    let copied =
        Command::new("cp").args(["-a", "state", "old"]).current_dir(sandbox.path("")).status();
    assert!(copied.unwrap().success());
    sandbox.rename("o", "taken");
    sandbox.append("t", "2,a\n");
    run(&sandbox, &sql, "").expect(0, &[]);
    assert_eq!(rows(&sandbox, "o"), ["r=a 2"]);
    leister(&sandbox, "run job.sql --state old").expect(2, &["ahead of the job's state"]);
    leister(&sandbox, "run job.sql --state new").expect(2, &["already holds \"r=a\""]);
    sandbox.write("o/r=a/o-00000003.csv", "another's\n");
    sandbox.append("t", "3,a\n");
    run(&sandbox, &sql, "").expect(2, &["o-00000003.csv: there is another file"]);
    sandbox.rename("o/r=a/o-00000003.csv", "another");
    run(&sandbox, &sql, "").expect(0, &[]);
    assert_eq!(rows(&sandbox, "o"), ["r=a 2", "r=a 3"]);
    sandbox.append("t", format!("4,{}\n", "x".repeat(300)));
    run(&sandbox, &sql, "").expect(1, &["t:4", "over 255 bytes"]);
}

#[test]
fn what_cannot_be_laid_out_is_refused() {
    let sandbox = Sandbox::default();
    let by_time = format!("{SUCCESS}, 'partition.time-extractor.timestamp-pattern' = '$dai'");
    let metastore = ", 'sink.partition-commit.policy.kind' = 'metastore,success-file'";
    for (key, by, format, more, phrase) in [
        ("", "n, dt", "csv", "", "a column that is in its files"),
        ("", "dt, dt", "csv", "", "twice"),
        ("", "dt", "debezium-json", "", "lose their order"),
        (" PRIMARY KEY NOT ENFORCED", "dt", "csv", "", "cannot have a PRIMARY KEY"),
        ("", "", "csv", SUCCESS, "only a table with PARTITIONED BY"),
        ("", "dt", "csv", &by_time, "partition column"),
        ("", "dt", "csv", metastore, "metastore is not supported"),
    ] {
        let table = table("o", &format!("n INT{key}, dt STRING"), by, format, more);
        run(&sandbox, &(table + "INSERT INTO o VALUES (1, 'a')"), "").expect(2, &[phrase]);
    }
}

/// A folder for each note.
#[derive(Default)]
struct ByNote(Sandbox);

impl SinkFixture for ByNote {
    fn create(&mut self) -> leister::Result<String> {
        self.0 = Sandbox::default();
        let path = self.0.path("rows");
        Ok(format!("'connector' = 'filesystem', 'path' = '{}', 'format' = 'csv'", path.display()))
    }

    fn rows(&mut self) -> leister::Result<Vec<TestRow>> {
        let row = |row: &String| {
            let (folder, id) = row.rsplit_once(' ').unwrap();
            let note = folder.strip_prefix("note=").unwrap().replace("%22", "\"");
            TestRow { id: id.parse().unwrap(), note }
        };
        Ok(rows(&self.0, "rows").iter().map(row).collect())
    }

    fn partitioned_by(&self) -> Option<&str> {
        Some("note")
    }
}

#[test]
fn a_partitioned_folder_conforms() {
    check_sink(|sql| sql, &mut ByNote::default()).unwrap();
}

#[test]
fn a_table_with_no_partitions_has_visible_files_too() {
    let sandbox = Sandbox::default();
    let plain = table("o", "id INT", "", "csv", "");
    let named = plain.replacen("TABLE o", "TABLE `订单`", 1);
    run(&sandbox, &format!("{named}INSERT INTO `订单` VALUES (1)"), "").expect(0, &[]);
    sandbox.write("back.sql", plain + "SELECT * FROM o");
    leister(&sandbox, "run back.sql").expect(0, &[r#"{"id":1}"#]);
}
