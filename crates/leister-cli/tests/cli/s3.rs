//! Tables in S3, on MinIO.

use crate::partitions::lake;
use crate::{LEISTER, leister, lines, run, table};
use leister::Result;
use leister_acceptance::cluster::Cluster;
use leister_acceptance::process::Process;
use leister_acceptance::s3::S3;
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::servers::PASSWORD;
use leister_acceptance::zookeeper::ZooKeeper;
use leister_acceptance::{sorted, wait_until};
use leister_sql::conformance::{SinkFixture, SourceFixture, TestRow, check_sink, check_source};
use std::io::Write;
use std::process::{Command, Stdio};

fn options(s3: &S3, path: &str, format: &str) -> String {
    let place = format!("'path' = 's3a://bucket/{path}', {}", s3.options());
    format!("'connector' = 'filesystem', {place}, 'format' = '{format}'")
}

/// A table at `path` in the bucket. `definition` is its name, columns and partitions.
pub fn in_s3(s3: &S3, definition: &str, path: &str, format: &str) -> String {
    format!("CREATE TABLE {definition} WITH ({});\n", options(s3, path, format))
}

fn with_python(s3: &S3, args: &[&str]) -> Vec<String> {
    lake(args, |python| python.envs(s3.variables()))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut gzip =
        Command::new("gzip").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    gzip.stdin.take().unwrap().write_all(text.as_bytes()).unwrap();
    gzip.wait_with_output().unwrap().stdout
}

fn numbers(range: std::ops::Range<u32>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

struct Bucket {
    s3: S3,
    tables: usize,
}

impl Bucket {
    fn next_table(&mut self) -> Result<String> {
        self.tables += 1;
        Ok(options(&self.s3, &format!("t{}", self.tables), "json"))
    }
}

impl SourceFixture for Bucket {
    fn create(&mut self) -> Result<String> {
        self.next_table()
    }

    /// A later object's name sorts before an earlier one's.
    fn append(&mut self, rows: &[TestRow]) -> Result<()> {
        let line =
            |row: &TestRow| format!("{}\n", serde_json::json!({"id": row.id, "note": row.note}));
        let key = format!("t{}/{}.jsonl", self.tables, 99 - rows[0].id);
        self.s3.put(&key, String::from_iter(rows.iter().map(line)));
        Ok(())
    }
}

impl SinkFixture for Bucket {
    fn create(&mut self) -> Result<String> {
        self.next_table()
    }

    fn rows(&mut self) -> Result<Vec<TestRow>> {
        let row = |line: &str| {
            let json: serde_json::Value = line.parse().unwrap();
            TestRow {
                id: json["id"].as_i64().unwrap(),
                note: json["note"].as_str().unwrap().into(),
            }
        };
        Ok(self.s3.output(&format!("t{}", self.tables)).lines().map(row).collect())
    }
}

#[test]
fn s3_conforms() {
    let mut bucket = Bucket { s3: S3::start(), tables: 0 };
    check_source(|sql| sql, &mut bucket).unwrap();
    check_sink(|sql| sql, &mut bucket).unwrap();
}

#[test]
fn partitioned_parquet_is_exact_through_kills_lost_state_and_an_outage() {
    let (mut s3, sandbox) = (S3::start(), Sandbox::default());
    let sql = in_s3(&s3, "t (id INT)", "in", "csv")
        + &in_s3(&s3, "o (id INT, note STRING, p INT) PARTITIONED BY (p)", "out", "parquet")
        + "INSERT INTO o SELECT id, REPEAT('x', 40), MOD(id, 3) FROM t";
    sandbox.write("job.sql", sql);
    let args = "run job.sql --state state --changelog log";
    let start = |roll: &str| {
        let more = format!("--follow --batch-size 500 --roll-interval {roll}");
        Process::start(&sandbox, LEISTER, &format!("{args} {more}"))
    };
    let count = |s3: &S3, end| s3.keys("out/").iter().filter(|key| key.ends_with(end)).count();

    // The job is killed with committed rows that it has not published, and loses its disk.
    s3.put("in/c.csv", numbers(0..3000));
    let job = start("1h");
    wait_until("several batches are prepared", || count(&s3, ".unfinished") >= 3);
    assert!(job.kill().was_killed());
    assert_eq!(count(&s3, ".parquet"), 0);
    std::fs::remove_dir_all(sandbox.path("state")).unwrap();

    let job = start("10ms");
    wait_until("some files are published", || count(&s3, ".parquet") >= 3);
    s3.put("in/b.csv.gz", gzip(&numbers(3000..6000)));
    s3.crash();
    wait_until("the job notices", || job.said().contains("s3://bucket/"));
    s3.restart();
    let published = count(&s3, ".parquet");
    s3.put("in/a.csv", numbers(6000..9000));
    wait_until("the job goes on", || count(&s3, ".parquet") > published);
    let ended = job.kill();
    assert!(ended.was_killed() && !ended.said.contains(PASSWORD), "{}", ended.said);

    leister(&sandbox, args).expect(0, &[]);
    let expected = sorted((0..9000).map(|id| format!("[{id},\"{}\",{}]", "x".repeat(40), id % 3)));
    assert!(with_python(&s3, &["arrow", "s3://bucket/out"]) == expected);
    assert_eq!(count(&s3, ".unfinished"), 0);
    for bytes in sandbox.contents("state").values().chain(sandbox.contents("log").values()) {
        assert!(!String::from_utf8_lossy(bytes).contains(PASSWORD));
    }
    leister(&sandbox, "run job.sql --state other").expect(2, &["s3://bucket/out", "already holds"]);
}

#[test]
fn parquet_from_pyarrow_is_read_pruned_and_read_again_after_an_edit() {
    let (s3, sandbox) = (S3::start(), Sandbox::default());
    with_python(&s3, &["write", "s3://bucket/in", "900"]);
    s3.put("in/region=west/damaged.parquet", "PAR1 and no more of it");
    s3.put("in/_temporary/0/region=east/part.parquet", "not whole");
    let columns = "id BIGINT, region STRING, size BIGINT METADATA FROM 'file.size'";
    let job = |value: &str, condition: &str| {
        let sql = in_s3(&s3, &format!("t ({columns}) PARTITIONED BY (region)"), "in", "parquet")
            + &table("o", "r STRING, n BIGINT, PRIMARY KEY (r) NOT ENFORCED", "csv", "")
            + &format!(
                "INSERT INTO o SELECT COALESCE(region, 'none'), {value} FROM t \
                 WHERE size > 0 AND ({condition}) GROUP BY COALESCE(region, 'none')"
            );
        run(&sandbox, &sql, "--batch-size 70")
    };
    job("COUNT(*)", "region = 'a/b c'").expect(0, &[]);
    assert_eq!(sandbox.output("o"), "a/b c,300\n");
    job("MAX(id)", "region IS NULL OR region <> 'west'").expect(0, &[]);
    assert_eq!(sandbox.output("o"), "a/b c,898\neast,897\nnone,899\n");
    s3.client().delete(&s3.keys("in/region=east/")).unwrap();
    job("MIN(id)", "region <> 'west'").expect(2, &["1 of the objects", "no longer there"]);
    leister(&sandbox, "run job.sql --state state --fresh").expect(0, &[]);
    let all = in_s3(&s3, "t (id BIGINT)", "in", "parquet") + "SELECT COUNT(*) FROM t";
    sandbox.write("all.sql", all);
    leister(&sandbox, "run all.sql").expect(1, &["in/region=west/damaged.parquet", "cut short"]);
}

#[test]
fn a_bad_record_has_its_place_and_an_object_may_only_grow() {
    let (s3, sandbox) = (S3::start(), Sandbox::default());
    let sql = |path| {
        in_s3(&s3, "t (a INT, b INT)", path, "csv")
            + &table("o", "a INT, b INT", "csv", "")
            + "INSERT INTO o SELECT * FROM t"
    };
    let job = |options| run(&sandbox, &sql("in/*.csv"), options);
    sandbox.write("missing.sql", sql("missing"));
    leister(&sandbox, "run missing.sql").expect(2, &["s3://bucket/missing: no such object"]);
    s3.put("in/notes.txt", "not read\n");
    s3.put("in/x.csv", "b,a\n1,2\nx,4\n");
    job("--batch-size 1").expect(1, &["s3://bucket/in/x.csv:3"]);
    s3.put("in/x.csv", "b,a\n1,2\n3,4\n");
    job("").expect(0, &[]);
    s3.put("in/x.csv", "b,a\n1,2\n3,4\n5,6\ny,8\n");
    job("--dead-letters dead").expect(0, &[]);
    let letters = sandbox.output("dead");
    assert!(letters.contains("s3://bucket/in/x.csv:5"), "{letters}");
    sandbox.write("fixed.jsonl", letters.replace("y,8", "7,8"));
    leister(&sandbox, "dead-letters replay fixed.jsonl --state state").expect(0, &[]);
    job("--dead-letters dead").expect(0, &[]);
    assert_eq!(lines(&sandbox.output("o")), ["2,1", "4,3", "6,5", "8,7"]);
    s3.put("in/x.csv", "b,a\n0,2\n3,4\n5,6\ny,8\n");
    job("--dead-letters dead").expect(1, &["in/x.csv: the object has been replaced"]);
}

#[test]
fn a_backlog_in_any_order_makes_no_row_late_and_changes_go_by_their_numbers() {
    let (s3, sandbox) = (S3::start(), Sandbox::default());
    s3.put("in/a.csv", "2026-01-01 10:00:00\n2026-01-01 12:00:00\n");
    s3.put("in/b.csv", "2026-01-01 10:30:00\n2026-01-01 11:00:00\n");
    let change = |v| format!(r#"{{"op":"u","before":{{"k":1}},"after":{{"k":1,"v":{v}}}}}"#);
    [2, 10].iter().for_each(|v| s3.put(&format!("changes/{v}.json"), change(v)));
    let keyed = "k INT, v INT, PRIMARY KEY (k) NOT ENFORCED";
    let sql = in_s3(&s3, "t (ts TIMESTAMP(3), WATERMARK FOR ts AS ts)", "in", "csv")
        + &in_s3(&s3, "o (h BIGINT, n BIGINT)", "in/out", "csv")
        + &in_s3(&s3, &format!("c ({keyed})"), "changes", "debezium-json")
        + &table("latest", keyed, "csv", "")
        + "INSERT INTO o SELECT HOUR(window_start), COUNT(*) \
           FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR) GROUP BY window_start, window_end;
           INSERT INTO latest SELECT * FROM c";
    sandbox.write("job.sql", sql);
    let job = Process::start(
        &sandbox,
        LEISTER,
        "run job.sql --follow --batch-size 1 --roll-interval 10ms",
    );
    wait_until("a window closes", || {
        s3.output("in/out") == "10,2\n11,1\n" || s3.output("in/out") == "11,1\n10,2\n"
    });
    s3.put("in/0.csv", "2026-01-01 13:30:00\n");
    wait_until("a new object closes the next", || s3.output("in/out").contains("12,1"));
    job.signal("TERM");
    job.wait().expect(0, &[" 0 late"]);
    assert_eq!(sandbox.output("latest"), "1,10\n");
}

#[test]
fn many_objects_take_little_state_and_a_large_file_goes_up_in_parts() {
    let (s3, sandbox) = (S3::start(), Sandbox::default());
    let name = "n".repeat(200);
    std::thread::scope(|scope| {
        for thread in 0..10 {
            let (s3, name) = (&s3, &name);
            let put = move |n| s3.put(&format!("in/p={}/{name}{n}", n / 1050), format!("{n}\n"));
            scope.spawn(move || (thread..1100).step_by(10).for_each(put));
        }
    });
    let job = |columns: &str, query: &str, path: &str| {
        let sql = in_s3(&s3, "t (n INT, p INT) PARTITIONED BY (p)", "in", "csv")
            + &in_s3(&s3, &format!("o ({columns})"), path, "csv")
            + &format!("INSERT INTO o {query}");
        sandbox.write("job.sql", sql);
        leister(&sandbox, &format!("run job.sql --state {path} --roll-interval 1h")).expect(0, &[]);
        s3.output(path)
    };
    let wide = job("n INT, x STRING", "SELECT n, REPEAT('x', 16000) FROM t", "wide");
    let found: Vec<u32> =
        sorted(wide.lines().map(|line| line.split_once(',').unwrap().0.parse().unwrap()));
    assert_eq!(found, Vec::<u32>::from_iter(0..1100));
    assert!(s3.client().head("wide/o-00000001.csv").unwrap().unwrap().etag.ends_with("-2"));
    // The names alone would take 220 KB.
    let stored: usize = sandbox
        .contents("wide")
        .values()
        .map(|bytes| bytes.iter().filter(|&&byte| byte != 0).count())
        .sum();
    assert!(stored < 150_000, "{stored} bytes");
    // The first page of the listing ends in a folder that is left out.
    assert_eq!(job("n INT", "SELECT n FROM t WHERE p = 1", "few"), numbers(1050..1100));
}

#[test]
fn a_cluster_reads_and_writes_s3_when_its_leader_is_killed() {
    let args = "run job.sql --workers 1 --batch-size 300";
    let mut cluster = Cluster::new(LEISTER, args, ZooKeeper::start(500));
    let s3 = &cluster.s3;
    with_python(s3, &["write", "s3://bucket/blocks", "600"]);
    s3.put("text/b.gz", gzip(&numbers(600..2000)));
    let sql = in_s3(s3, "t (id BIGINT)", "text", "csv")
        + &in_s3(s3, "b (id BIGINT)", "blocks", "parquet")
        + &in_s3(s3, "o (id BIGINT, p BIGINT) PARTITIONED BY (p)", "out", "csv")
        + "INSERT INTO o SELECT id, MOD(id, 2) FROM (SELECT * FROM t UNION ALL SELECT * FROM b)";
    cluster.sandbox.write("job.sql", sql);
    (0..2).for_each(|number| cluster.start(number, "--follow --roll-interval 50ms"));
    cluster.settle(&[0, 1], 0);
    cluster.s3.put("text/c", numbers(2000..5000));
    let rows = |cluster: &Cluster| cluster.s3.output("out").lines().count();
    cluster.wait_until("the new object is begun", || rows(&cluster) > 2000);
    assert!(cluster.take(cluster.leader(&[0, 1])).kill().was_killed());
    cluster.s3.put("text/a", numbers(5000..6000));
    cluster.wait_until("all is published", || rows(&cluster) >= 6000);
    assert!(lines(&cluster.s3.output("out")) == lines(&numbers(0..6000)));
}
