//! Avro's object container files.

use super::*;
use crate::{LEISTER, leister, run, table};
use leister_acceptance::kills::Kills;
use leister_acceptance::process::Process;
use leister_acceptance::s3::S3;
use leister_acceptance::{sorted, wait_until};

const CODECS: [&str; 6] = ["null", "deflate", "snappy", "zstandard", "bzip2", "xz"];

fn numbers_schema() -> Json {
    record("Row", json!([{"name": "n", "type": "long"}, {"name": "note", "type": "string"}]))
}

/// The step that writes a file of rows with these numbers.
fn numbers_file(sandbox: &Sandbox, name: &str, numbers: std::ops::Range<i64>, codec: &str) -> Json {
    sandbox.write(name, "");
    let rows = Vec::from_iter(numbers.map(|n| json!({"n": n, "note": format!("row number {n}")})));
    json!({"do": "write_avro_file", "path": sandbox.path(name), "schema": numbers_schema(), "rows": rows,
           "codec": codec, "block_bytes": 1000})
}

/// The steps that read each finished file of a folder.
fn reading(sandbox: &Sandbox, folder: &str) -> Vec<Json> {
    let names = sandbox.list(folder).into_iter().filter(|name| !name.starts_with('.'));
    names.map(|name| json!({"do": "read_avro_file", "path": sandbox.path(&format!("{folder}/{name}"))})).collect()
}

#[test]
fn every_type_and_codec_goes_from_fastavro_through_a_job_and_back() {
    let sandbox = Sandbox::default();
    sandbox.write("t/_SUCCESS", "");
    python(CODECS.map(|codec| {
        json!({"do": "write_avro_file", "path": sandbox.path(&format!("t/{codec}.avro")), "codec": codec,
               "schema": all_types(), "rows": [all_values()]})
    }));
    let source = without_empty_list(table("t", "", "avro", ""));
    let ended = select(&sandbox, &format!("{source}SELECT * FROM t"));
    assert_eq!(ended.said.matches(ALL_PRINTED).count(), CODECS.len(), "{}", ended.said);

    let copy = |codec| {
        format!(
            "CREATE TABLE to_{codec} WITH ('path' = '{codec}', 'avro.codec' = '{codec}',
             'avro.timestamp_mapping.legacy' = 'false') LIKE t; INSERT INTO to_{codec} SELECT * FROM t;"
        )
    };
    run(&sandbox, &(source + &CODECS.map(copy).concat()), "").expect(0, &["exactly-once"]);
    let read = python_steps(&CODECS.map(|codec| reading(&sandbox, codec)).concat());
    assert_eq!(
        read,
        CODECS.map(|codec| json!({"codec": codec, "rows": vec![all_read(); CODECS.len()]}))
    );
}

#[test]
fn a_large_file_is_copied_once_through_kills_and_an_edit_that_adds_a_column() {
    const ROWS: i64 = 40_000;
    let sandbox = Sandbox::default();
    python([numbers_file(&sandbox, "t/part=a/rows.avro", 0..ROWS, "null")]);
    let source = table("t", "n BIGINT, note STRING, part STRING", "avro", "");
    let sql = |columns, list| {
        format!("{source}{}INSERT INTO o SELECT {list} FROM t", table("o", columns, "avro", ""))
    };
    sandbox.write("job.sql", sql("n BIGINT", "n"));
    let mut kills = Kills::default();
    let path = sandbox.path("o/.o-00000001.avro.unfinished");
    let unfinished = || path.metadata().map_or(0, |file| file.len());
    for _ in 0..2 {
        let before = unfinished();
        let process =
            Process::start(&sandbox, LEISTER, "run job.sql --state state --batch-size 97 --follow");
        wait_until("several batches are written", || unfinished() > before + 2000);
        kills.kill(process, || unfinished() < 2 * ROWS as u64);
    }
    run(&sandbox, &sql("part STRING, n BIGINT", "part, n"), "--workers 3").expect(0, &[]);
    let files = python_steps(&reading(&sandbox, "o"));
    let rows = Vec::from_iter(files.iter().flat_map(|file| file["rows"].as_array().unwrap()));
    assert_eq!(sorted(rows.iter().map(|row| row["n"].as_i64().unwrap())), Vec::from_iter(0..ROWS));
    assert!(
        [json!(null), json!("a")].iter().all(|part| rows.iter().any(|row| row["part"] == *part))
    );
}

#[test]
fn a_damaged_block_costs_only_its_own_records_and_other_damage_stops_the_job() {
    let sandbox = Sandbox::default();
    python([
        numbers_file(&sandbox, "snappy", 0..1000, "snappy"),
        numbers_file(&sandbox, "null", 0..1000, "null"),
    ]);
    let [snappy, null] = ["snappy", "null"].map(|name| std::fs::read(sandbox.path(name)).unwrap());
    let sql = table("t", "n BIGINT, note STRING", "avro", "")
        + "CREATE MATERIALIZED VIEW v AS SELECT COUNT(note) AS c FROM t; SELECT COUNT(note) AS c FROM t";
    let attempt = |file: &[u8]| {
        let sandbox = Sandbox::default();
        sandbox.write("t/a.avro", file);
        let ended = run(&sandbox, &sql, "--dead-letters dead");
        (ended, leister(&sandbox, "dead-letters list --state state").said)
    };
    let changed = |file: &[u8], at: usize, bytes: &[u8]| {
        [&file[..at], bytes, &file[at + bytes.len()..]].concat()
    };
    let find = |file: &[u8], bytes: &[u8]| {
        file.windows(bytes.len()).position(|part| part == bytes).unwrap()
    };

    let (ended, letters) =
        attempt(&changed(&snappy, snappy.len() - 17, &[!snappy[snappy.len() - 17]]));
    let lost = letters.lines().count();
    assert!(
        (1..100).contains(&lost) && letters.contains("a.avro:1000") && letters.contains("checksum"),
        "{letters}"
    );
    assert_eq!(rows(ended), json!([{"c": 1000 - lost}]));

    let place = find(&null, b"row number 500");
    let (ended, letters) = attempt(&changed(&null, place, b"\xff"));
    assert!(
        letters.lines().count() == 1
            && letters.contains("a.avro:501")
            && letters.contains("not UTF-8"),
        "{letters}"
    );
    assert_eq!(rows(ended), json!([{"c": 999}]));
    let (ended, letters) = attempt(&changed(&null, place - 1, &long(i64::MAX)));
    assert!(letters.contains("a.avro:501") && letters.contains("goes past the end"), "{letters}");
    assert_eq!(rows(ended), json!([{"c": 1000 - letters.lines().count()}]));

    let header = &null[..find(&null, &null[null.len() - 16..]) + 16];
    let with_block = |count, size, data: &[u8]| {
        [header, &long(count), &long(size), data, &null[null.len() - 16..]].concat()
    };
    for (file, reason) in [
        (with_block(1, 1 << 40, b""), "claims over 128 MiB"),
        (with_block(1 << 26, 2, b"\0\0"), "claims too many records"),
        (with_block(1, 4, b"\0\0\0\0"), "has more than its records"),
        (changed(&null, null.len() - 1, &[!null[null.len() - 1]]), "does not end where it says"),
        (null[..null.len() - 5].to_vec(), "cut short"),
        (b"n,note\n".to_vec(), "not an Avro container file"),
    ] {
        attempt(&file).0.expect(1, &["a.avro", reason]);
    }
}

#[test]
fn a_table_that_avro_cannot_hold_is_refused_before_it_runs() {
    let sandbox = Sandbox::default();
    let schema = |fields: Json| format!(", 'avro.schema' = '{}'", record("R", fields));
    for (columns, more, reason) in [
        ("`a b` INT", String::new(), "Avro cannot name a field \"a b\""),
        ("m MAP<INT, INT>", String::new(), "keys of a map in Avro are strings"),
        ("n INT", ", 'avro.codec' = 'lzo'".into(), "there is no avro.codec lzo"),
        ("n INT", ", 'avro.schema' = '\"nothing\"'".into(), "there is no type \"nothing\""),
        ("nane INT", schema(json!([{"name": "name", "type": "int"}])), "did you mean \"name\""),
        (
            "n DOUBLE",
            schema(json!([{"name": "n", "type": "int"}])),
            "DOUBLE cannot be written as int",
        ),
        (
            "n INT",
            schema(json!([{"name": "n", "type": "int"}, {"name": "m", "type": "int"}])),
            "\"m\" of R has no default",
        ),
    ] {
        let sql = table("o", columns, "avro", &more) + "INSERT INTO o SELECT * FROM o";
        run(&sandbox, &sql, "").expect(2, &[reason]);
    }
    select(&sandbox, &(without_empty_list(table("t", "", "avro", "")) + "SELECT * FROM t"))
        .expect(2, &["no local file with a schema"]);
    select(&sandbox, &(without_empty_list(table("t", "", "csv", "")) + "SELECT * FROM t"))
        .expect(2, &["has no schema to take columns from"]);
    select(&sandbox, &(table("t", "n INT", "avro-confluent", "") + "SELECT * FROM t"))
        .expect(2, &["a schema registry is for messages"]);
}

#[test]
fn partitioned_tables_on_disk_and_in_s3_read_back_as_they_were_written() {
    let (s3, sandbox) = (S3::start(), Sandbox::default());
    sandbox.write("row.proto", "message Row { optional int32 n = 1; }");
    let avro = "'format' = 'avro'";
    let protobuf = "'format' = 'protobuf', 'protobuf.schema' = 'row.proto'";
    let places = [("lake", avro), ("s3://bucket/a", avro), ("s3://bucket/p", protobuf)];
    let lake = |name: usize, columns: &str| {
        let (path, format) = places[name];
        format!(
            "CREATE TABLE t{name} {columns} PARTITIONED BY (part)
             WITH ('connector' = 'filesystem', 'path' = '{path}', {format}, {});",
            s3.options()
        )
    };
    let declared = "(n INT, part STRING)";
    let insert = |name| {
        lake(name, declared) + &format!("INSERT INTO t{name} VALUES (1, 'a'), (2, 'b'), (4, 'b');")
    };
    run(&sandbox, &[0, 1, 2].map(insert).concat(), "").expect(0, &["exactly-once"]);
    let files = python_steps(&reading(&sandbox, "lake/part=a"));
    assert_eq!(files, [json!({"codec": "snappy", "rows": [{"n": 1}]})]);
    for (name, columns) in [(0, ""), (1, declared), (2, "")] {
        let sql =
            lake(name, columns) + &format!("SELECT SUM(n) AS n FROM t{name} WHERE part = 'b'");
        assert_eq!(rows(select(&sandbox, &sql)), json!([{"n": 6}]));
    }
}
