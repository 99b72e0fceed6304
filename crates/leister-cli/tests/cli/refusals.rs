//! Mistakes, and SQL that is not supported: each is refused by name and place before anything runs.

use crate::{leister, run, table, topology};
use leister::ErrorKind;
use leister_acceptance::sandbox::Sandbox;

fn tables() -> String {
    table(
        "hits",
        "name STRING, n INT, r ROW<inner_n INT>, seen TIMESTAMP(3), ts TIMESTAMP(3), WATERMARK \
         FOR ts AS ts",
        "json",
        "",
    ) + &table("names", "name STRING, n BIGINT", "csv", "")
        + &table("keyed", "name STRING, n BIGINT, PRIMARY KEY (name) NOT ENFORCED", "csv", "")
}

/// In each statement, `^` stands where the caret must.
const MISTAKES: &[(&str, &str)] = &[
    ("SELECT ^nmae FROM hits", "no column nmae; did you mean name?"),
    ("SELECT UPPER(^h.Name) FROM hits h", "did you mean h.name?"),
    ("SELECT name FROM hits WHERE ^nn > 1", "did you mean n?"),
    ("SELECT ^r.iner_n FROM hits", "no field iner_n; did you mean inner_n?"),
    ("SELECT n FROM ^hitz", "no table hitz; did you mean hits?"),
    ("INSERT INTO ^nmes SELECT name, n FROM hits", "did you mean names?"),
    ("^SELECT r.* FROM hits", "name each, as in r.field"),
    ("SELECT ^UPER(name) FROM hits", "no function UPER; did you mean UPPER?"),
    ("SELECT 1 + ^UPPER(n) FROM hits", "UPPER cannot take INT"),
    ("SELECT n FROM hits WHERE ^name = 1", "cannot mix STRING and INT"),
    ("SELECT n FROM hits WHERE ^n", "must be a BOOLEAN"),
    ("SELECT n FROM hits WHERE ^COUNT(n) > 1", "ggregate"),
    ("SELECT ^name, COUNT(*) FROM hits GROUP BY n", "GROUP BY"),
    ("SELECT name FROM hits GROUP BY ^1", "not their numbers"),
    ("SELECT ^name FROM hits, names", "several tables have a column name"),
    ("SELECT CASE WHEN n > 1 THEN 1 ^2 END FROM hits", "expected END"),
    ("SELECT n FROM hits WHERE (^n, name) < (1, 'a')", "have no order"),
    ("SELECT n FROM ^hits WITH ORDINALITY", "not supported"),
    (
        "CREATE TABLE t (x FLOAT PRIMARY KEY, n BIGINT) WITH ('connector' = 'redis', 'url' = \
         'redis://h'); INSERT INTO ^t SELECT n * 1e0, COUNT(*) FROM hits GROUP BY n * 1e0",
        "could become one",
    ),
    ("SELECT n, ^FROM hits", "expected an expression"),
    ("SELECT n FROM hits WHERE name = ^\"ann\"", "single quotes"),
    ("SELECT ^'open FROM hits", "nterminated"),
    ("^SELCT n FROM hits", "did you mean SELECT?"),
    ("SELECT CAST(n AS ^BIGNIT) FROM hits", "did you mean BIGINT?"),
    ("SELECT ^CAST('x' AS INT) FROM hits", "\"x\" is not an INT"),
    ("SELECT ^CAST(n AS TIMESTAMP(3)) FROM hits", "TO_TIMESTAMP_LTZ"),
    ("SELECT ts + INTERVAL ^'5 minutes' FROM hits", "INTERVAL '5' MINUTE"),
    ("SELECT ^REGEXP(name, 'a(?=b)') FROM hits", "look-around"),
    ("SELECT ^DATE_FORMAT(ts, 'yyyy-MM-ddTHH') FROM hits", "T is not supported in a pattern"),
    ("SELECT ^JSON_VALUE(name, '$[?(@.a)]') FROM hits", "not supported"),
    ("SELECT ^LISTAGG(name, name) FROM hits", "argument 2 of LISTAGG must be a constant"),
    ("SELECT ^ARRAY_AGG(DISTINCT n ORDER BY name) FROM hits", "can have only its argument"),
    ("SELECT ^STDDEV_POP(name) FILTER (WHERE n > 0) FROM hits", "STDDEV_POP cannot take STRING"),
    ("SELECT ^PERCENTILE(n, 95) FROM hits", "a fraction from 0 to 1"),
    ("SELECT ^PERCENTILE(DISTINCT n, 0.5) FROM hits", "does not take DISTINCT"),
    ("SELECT ^BITMAP_OR_AGG(n) FROM hits", "BITMAP_OR_AGG is not supported"),
    ("SELECT n FROM hits, LATERAL TABLE(^words(name))", "there is no table function WORDS"),
    ("SELECT n FROM hits WHERE (^n, name) IN ((1, 'a', 2))", "compares 2 values with a row of 3"),
    ("SELECT n FROM hits WHERE (^n, name) NOT IN (SELECT n FROM names)", "it has 1 for 2"),
    ("SELECT name FROM hits JOIN names USING (^ts)", "right side of this join has no column ts"),
    (
        "^SELECT COUNT(*) FROM SESSION(TABLE hits, DESCRIPTOR(ts), INTERVAL '1' DAY) WHERE \
         window_start > seen GROUP BY window_start, window_end",
        "known only after",
    ),
    ("^SELECT ROW_NUMBER() OVER (ORDER BY n) FROM hits", "needs a limit"),
    ("SELECT ^SUM(n) OVER (PARTITION BY name) FROM hits", "OVER needs an ORDER BY"),
    ("SELECT SUM(^n) OVER (ORDER BY seen) FROM hits", "has no watermark"),
    (
        "SELECT COUNT(*) OVER (ORDER BY ^ts) FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY \
         window_start, window_end ORDER BY n) AS place FROM TUMBLE(TABLE hits, DESCRIPTOR(ts), \
         INTERVAL '1' HOUR)) WHERE place = 1",
        "window_time after a window",
    ),
    (
        "SELECT SUM(^n) OVER (ORDER BY window_time), SUM(n) OVER (ORDER BY ts) FROM TUMBLE(TABLE \
         hits, DESCRIPTOR(ts), INTERVAL '1' HOUR)",
        "has no watermark",
    ),
    ("^SELECT RANK() OVER (ORDER BY n) FROM hits", "this RANK needs a limit"),
    ("SELECT ^NTILE(4) OVER (ORDER BY ts) FROM hits", "NTILE is not supported"),
    ("SELECT LEAD(^n) OVER (ORDER BY PROCTIME()) FROM hits", "order by an event time"),
    (
        "SELECT LEAD(^n) OVER (ORDER BY ts), LEAD(n) OVER (PARTITION BY name ORDER BY ts) FROM hits",
        "the same PARTITION BY",
    ),
    (
        "SELECT ^SUM(n) OVER (ORDER BY ts ROWS BETWEEN 1 FOLLOWING AND CURRENT ROW) FROM hits",
        "FOLLOWING is not supported",
    ),
    (
        "^SELECT n FROM (SELECT n, ROW_NUMBER() OVER (ORDER BY n) AS r FROM hits) WHERE r < 999999",
        "from 1 to 100000 rows",
    ),
    (
        "INSERT INTO ^names SELECT name, n FROM hits ORDER BY n",
        "must start with a rising event time",
    ),
    ("INSERT INTO ^names SELECT name, n FROM hits ORDER BY n LIMIT 3", "result of a LIMIT"),
    ("^SELECT n FROM hits ORDER BY n OFFSET 3", "OFFSET needs a LIMIT"),
    ("^SELECT n FROM hits ORDER BY n LIMIT 100001", "100000 rows at most"),
    ("^SELECT n FROM hits LIMIT -1", "a constant whole number"),
    ("SELECT n FROM hits ORDER BY n FETCH FIRST ^3 ROWS WITH TIES", "a limit on RANK()"),
    ("^SELECT n FROM hits EXCEPT SELECT name FROM hits", "the EXCEPT's column n is INT, STRING"),
    ("^SELECT (SELECT r FROM hits) FROM names", "use LEFT JOIN LATERAL"),
    ("^SELECT (SELECT SUM(h.n) FROM names) FROM hits h", "goes in that query"),
    ("^SELECT (SELECT 1 FROM names WHERE n = h.n) FROM hits h GROUP BY name", "read h.n only if"),
    ("SELECT GROUPING(^name) FROM hits GROUP BY ROLLUP (n)", "takes keys of the GROUP BY"),
    ("^SELECT 1 FROM hits GROUP BY CUBE (n, n, n, n, n, n, n, n, n, n, n)", "1024 grouping sets"),
    (
        "SELECT TUMBLE_END(^ts, INTERVAL '2' HOUR) FROM hits GROUP BY TUMBLE(ts, INTERVAL '1' HOUR)",
        "TUMBLE_END needs a GROUP BY with TUMBLE(…) of the same column and intervals",
    ),
    ("SELECT COUNT(*) FROM hits GROUP BY ^HOP(ts, INTERVAL '1' HOUR)", "HOP(column, slide, size)"),
    ("SELECT COUNT(*) FROM hits GROUP BY TUMBLE(^seen, INTERVAL '1' HOUR)", "has no watermark"),
    ("^SELECT TUMBLE(ts, INTERVAL '1' HOUR) FROM hits", "a whole key of a GROUP BY"),
    (
        "^SELECT CURRENT_WATERMARK(ts) FROM (SELECT ts FROM hits UNION ALL SELECT ts FROM hits)",
        "a table's own event time",
    ),
    ("SELECT n FROM hits /*+ OPTIONS(^'pth' = 'b') */", "did you mean path?"),
    (
        "INSERT INTO ^names SELECT h.name, k.n FROM hits h LEFT JOIN keyed k ON h.name = k.name",
        "the updating result of a join; give names a PRIMARY KEY",
    ),
    (
        "SELECT a.n FROM hits a LEFT JOIN hits b ON ^a.n = b.n AND a.seen < LOCALTIMESTAMP",
        "the clock cannot decide",
    ),
    (
        "SELECT h.n FROM hits h JOIN names FOR SYSTEM_TIME AS OF ^h.ts AS k ON h.name = k.name",
        "takes a table with a PRIMARY KEY",
    ),
    (
        "SELECT h.n FROM hits h JOIN keyed FOR SYSTEM_TIME AS OF ^h.ts AS k ON h.name = k.name",
        "give that table a WATERMARK",
    ),
    (
        "SELECT a.n FROM hits a LEFT JOIN hits b ON ^b.ts BETWEEN a.ts AND a.ts AND a.n < b.n",
        "the ON of an outer join",
    ),
    (
        "^SELECT LAG(c) OVER (ORDER BY PROCTIME()) FROM (SELECT COUNT(*) AS c FROM hits GROUP BY n)",
        "OVER over the updating result",
    ),
    ("^SELECT name FROM hits UNION ALL SELECT n FROM hits", "CAST them to one type"),
    ("SELECT n FROM TUMBLE(TABLE hits, DESCRIPTOR(^seen), INTERVAL '1' HOUR)", "has no watermark"),
    ("SELECT n FROM ^TUMBLE(TABLE hits, DESCRIPTOR(ts), INTERVAL '1' MONTH)", "days or less"),
    ("SELECT n FROM ^TUMBEL(TABLE hits, DESCRIPTOR(ts), INTERVAL '1' DAY)", "did you mean TUMBLE?"),
    (
        "SELECT n FROM ^HOP(TABLE hits, DESCRIPTOR(ts), INTERVAL '1' SECOND, INTERVAL '1' DAY)",
        "86400 windows, and the limit is 10000",
    ),
    (
        "^SELECT n FROM SESSION(TABLE hits, DESCRIPTOR(ts), INTERVAL '1' DAY)",
        "SESSION needs a GROUP BY",
    ),
    (
        "^SELECT MAX(window_end) FROM SESSION(TABLE hits, DESCRIPTOR(ts), INTERVAL '1' DAY) GROUP \
         BY window_start, window_end",
        "known only after",
    ),
    (
        "INSERT INTO ^names SELECT name, COUNT(*) FROM hits GROUP BY name",
        "give names a PRIMARY KEY",
    ),
    (
        "INSERT INTO ^keyed SELECT name, COUNT(*) FROM hits GROUP BY name, n",
        "would overwrite one another",
    ),
    ("INSERT INTO ^names SELECT n, name FROM hits", "the column name of names is STRING"),
    ("INSERT INTO ^names SELECT name FROM hits", "takes 2 columns"),
    ("^INSERT OVERWRITE names SELECT name, n FROM hits", "INSERT OVERWRITE is not supported"),
    ("^ALTER VIEW hits RENAME TO views", "ALTER is not supported"),
    ("SELECT n FROM hits; ^WHERE n > 1", "remove the semicolon before it"),
    ("CREATE MATERIALIZED VIEW ^v AS SELECT n FROM hits", "needs a GROUP BY"),
    ("CREATE VIEW ^hits AS SELECT 1", "already"),
    ("SET ^'table.local-timezone' = 'UTC'", "did you mean table.local-time-zone?"),
    ("SET 'table.local-time-zone' = ^'Europe/Pariss'", "did you mean Europe/Paris?"),
    ("SELECT ^'${day}' FROM hits", "pass --var day=VALUE"),
    ("CREATE TABLE t (n INT) WITH ('connector' = ^'filesytem')", "did you mean filesystem?"),
    (
        "CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', ^'pth' = 'a')",
        "did you mean path?",
    ),
    (
        "CREATE TABLE t (n INT) WITH ('connector' = 'filesystem', 'path' = ^'gs://a')",
        "gs:// is not supported",
    ),
    (
        "CREATE TABLE t (n INT) WITH ('connector' = 'stdin', 'format' = 'csv', ^'csv.heder' = \
         'true')",
        "did you mean csv.header?",
    ),
    (
        "CREATE TABLE t (n INT) WITH ('connector' = 'stdin', 'format' = 'csv', \
         ^'csv.ignore-parse-errors' = 'true')",
        "--dead-letters",
    ),
    (
        "CREATE TABLE t (n INT) WITH ('connector' = 'datagen', ^'fields.m.min' = '1')",
        "did you mean fields.n.min?",
    ),
    (
        "CREATE TABLE t (^n ARRAY<INT>) WITH ('connector' = 'stdin', 'format' = 'csv')",
        "CSV cannot hold a nested type",
    ),
    (
        "CREATE TABLE ^t (n INT) PARTITIONED BY (n) WITH ('connector' = 'datagen')",
        "no use for PARTITIONED BY",
    ),
    (
        "CREATE TABLE t (n INT, PRIMARY KEY (^m) NOT ENFORCED) WITH ('connector' = 'print')",
        "no column m",
    ),
    (
        "CREATE TABLE t (n BIGINT, WATERMARK FOR ^n AS n) WITH ('connector' = 'datagen')",
        "TO_TIMESTAMP_LTZ(n, 3)",
    ),
];

#[test]
fn a_mistake_is_named_with_its_line_and_column() {
    let mut misses = Vec::new();
    for (marked, phrase) in MISTAKES {
        let column = marked.find('^').unwrap() + 1;
        let sql = marked.replace('^', "");
        let error = topology(&Sandbox::default(), &(tables() + &sql)).expect_err(marked);
        let message = error.to_string();
        let place = format!("job.sql:4:{column}: ");
        assert_eq!(error.kind(), ErrorKind::Usage);
        if !message.starts_with(&place) || !message.contains(phrase) {
            misses.push(format!("{marked}\n{message}"));
        }
    }
    assert!(misses.is_empty(), "{}", misses.join("\n\n"));
}

#[test]
fn the_command_shows_a_caret_exits_with_2_and_writes_nothing() {
    let sandbox = Sandbox::default();
    let ended =
        run(&sandbox, &(tables() + "INSERT INTO names\n\tSELECT '日本', nn FROM hits;"), "");
    ended.expect(
        2,
        &["job.sql:5:15: ", "\n 5 |  SELECT '日本', nn FROM hits;\n   |                 ^\n"],
    );
    assert_eq!(sandbox.list(""), ["job.sql"]);
    leister(&sandbox, "check missing.sql").expect(2, &["missing.sql", "check the path"]);
    run(&sandbox, "SELECT 1", "--var day=1").expect(2, &["the job has no ${day}"]);
}

#[test]
fn a_password_is_not_shown_with_its_line() {
    for login in [
        "'url' = 'redis://:hunter2@h'",
        "'url' = 'redis://h', 'password' = 'hunter2'",
        "'url' = 'redis://h?password=hunter2'",
    ] {
        let sql = format!(
            "CREATE TABLE t (n INT PRIMARY KEY) WITH ('connector' = 'redis',\n{login}, 'x' = '')"
        );
        let message = topology(&Sandbox::default(), &sql).unwrap_err().to_string();
        assert!(message.contains("*******") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn sql_past_a_limit_is_refused_and_sql_within_it_runs() {
    let sandbox = Sandbox::default();
    let doubled = (1..40)
        .map(|n| format!(", t{n} AS (SELECT * FROM t{0} UNION ALL SELECT * FROM t{0})", n - 1));
    for (sql, phrase) in [
        (format!("SELECT {}1{}", "(".repeat(5000), ")".repeat(5000)), "nested too deeply"),
        (format!("SELECT 1{}", " + 1".repeat(9000)), "100 deep at most"),
        (
            format!("SELECT {}1{}", "CAST(".repeat(3000), " AS INT)".repeat(3000)),
            "nested too deeply",
        ),
        (format!("SELECT 1{}", ", 1".repeat(10_000)), "20000 words and signs"),
        (format!("SELECT 1{}", " UNION ALL SELECT 1".repeat(4000)), "400 selects and tables"),
        (
            format!("WITH t0 AS (SELECT 1){} SELECT * FROM t39", String::from_iter(doubled)),
            "400 selects and tables",
        ),
        (
            tables() + &format!("SELECT {}n{} FROM hits", "NULLIF(".repeat(40), ", 1)".repeat(40)),
            "too large",
        ),
        (
            format!("SELECT CAST(NULL AS {}INT{})", "ARRAY<".repeat(900), ">".repeat(900)),
            "16 deep at most",
        ),
        (" ".repeat(2 << 20), "1 MiB long at most"),
    ] {
        run(&sandbox, &sql, "").expect(2, &[phrase]);
    }
    let deep = format!(
        "SELECT n{} AS total FROM (VALUES (2)) AS t (n) WHERE n = 2{}",
        " + n".repeat(95),
        " OR n = 9".repeat(1000)
    );
    run(&sandbox, &deep, "").expect(0, &[r#"{"total":192}"#]);
}
