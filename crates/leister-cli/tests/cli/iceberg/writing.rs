//! Appending to tables: their types, partitions, files and manifests.

use super::{COLUMNS, Lake, fields, ids, json, long_notes, notes, stop};
use crate::{leister, table};

#[test]
fn a_missing_table_is_created_and_every_type_reads_back() {
    let lake = Lake::new();
    let columns = "id BIGINT NOT NULL, flag BOOLEAN, tiny TINYINT, small FLOAT, wide DOUBLE,
        price DECIMAL(9, 2), total DECIMAL(30, 4), `day` DATE, clock TIME(3), seen TIMESTAMP(0),
        instant TIMESTAMP_LTZ(6), raw BYTES, tags ARRAY<STRING>, counts MAP<STRING, INT>,
        place ROW<city STRING, visits ARRAY<ROW<`at` TIMESTAMP(3)>>>";
    lake.copy_input(columns);
    lake.feed(&[
        json!({
            "id": 1, "flag": true, "tiny": -3, "small": 1.5, "wide": -0.25, "price": -12.34,
            "total": "12345678901234567890.5", "day": "1969-12-31", "clock": "23:59:01.250",
            "seen": "2026-01-02 03:04:05", "instant": "2026-01-02T03:04:05.000006Z", "raw": "AP8=",
            "tags": ["a", null], "counts": {"x": 1},
            "place": {"city": "Åre", "visits": [{"at": "2026-01-01 00:00:00.001"}]},
        }),
        json!({"id": 2}),
    ]);
    lake.run("").expect(0, &["exactly-once"]);
    let rows = lake.rows();
    let expected = json!({
        "id": 1, "flag": true, "tiny": -3, "small": 1.5, "wide": -0.25, "price": "-12.34",
        "total": "12345678901234567890.5000", "day": "1969-12-31", "clock": "23:59:01.250000",
        "seen": "2026-01-02T03:04:05", "instant": "2026-01-02T03:04:05.000006+00:00", "raw": "00ff",
        "tags": ["a", null], "counts": [["x", 1]],
        "place": {"city": "Åre", "visits": [{"at": "2026-01-01T00:00:00.001000"}]},
    });
    assert_eq!(rows[0], expected);
    assert!(
        rows[1].as_object().unwrap().iter().all(|(name, value)| name == "id" || value.is_null())
    );

    // A reader passes over a file by its bounds, and never over one that has the row.
    for (condition, files) in [
        ("id = 2", 1),
        ("id > 2", 0),
        ("price = -12.34", 1),
        ("price > -12.34", 0),
        ("total < 12345678901234567890.5000", 0),
        ("total > 12345678901234567890.4999", 1),
        ("day > '1969-12-31'", 0),
        ("place.city = 'Åre'", 1),
        ("place.city < 'Z'", 0),
    ] {
        assert_eq!(lake.call("files_for", json!([condition])), files, "{condition}");
    }

    let select = |table: String| {
        lake.sandbox.write("select.sql", table);
        let ended = leister(&lake.sandbox, "run select.sql --state read --fresh");
        ended.expect(0, &[]);
        Vec::from_iter(ended.said.lines().filter(|line| line.starts_with('{')).map(String::from))
    };
    let input = select(table("input", columns, "json", "") + "SELECT * FROM input");
    assert_eq!(input.len(), 2);
    assert_eq!(select(lake.declare(columns, "") + "SELECT * FROM t"), input);
}

#[test]
fn many_commits_make_one_file_and_one_snapshot_for_each_roll() {
    let lake = Lake::new();
    lake.copy_input(COLUMNS);
    lake.feed(&long_notes(0..200));
    lake.run("--batch-size 5 --roll-interval 1h").expect(0, &[]);
    assert_eq!(lake.rows(), long_notes(0..200));
    assert_eq!((lake.count("snapshots"), lake.count("data")), (1, 1));
    let summary = &lake.call("metadata", json!([]))["snapshots"][0]["summary"];
    assert_eq!(summary["operation"], "append");
    assert_eq!(summary["total-records"], "200");
    assert!(summary["leister.txid"].as_str().unwrap().parse::<u32>().unwrap() >= 40, "{summary}");
    assert_eq!(lake.call("stored_files", json!(["data"])).as_array().unwrap().len(), 1);

    lake.run("").expect(0, &[]);
    assert_eq!(lake.count("snapshots"), 1, "a run with no rows writes nothing");
}

#[test]
fn a_file_ends_at_the_size_that_the_table_asks_for() {
    let lake = Lake::with_table(json!({"write.target-file-size-bytes": "100000"}));
    lake.copy_input(COLUMNS);
    lake.feed(&long_notes(0..400));
    lake.run("--batch-size 20 --roll-interval 1h").expect(0, &[]);
    assert_eq!(lake.rows(), long_notes(0..400));
    assert_eq!(lake.count("snapshots"), 1);
    assert!((3..=5).contains(&lake.count("data")));
}

#[test]
fn manifests_are_merged_with_those_of_other_writers() {
    let lake = Lake::with_table(json!({"commit.manifest.min-count-to-merge": "4"}));
    lake.call("append", json!([notes([100], "theirs")]));
    lake.copy_input(COLUMNS);
    lake.feed(&notes(0..14, "ours"));
    lake.run("--batch-size 1 --roll-interval 0s").expect(0, &[]);
    assert_eq!(lake.rows(), [notes(0..14, "ours"), notes([100], "theirs")].concat());
    assert_eq!((lake.count("snapshots"), lake.count("data")), (15, 15));
    assert!(lake.count("manifests") <= 4);
    assert_eq!(lake.call("files_for", json!(["id = 100"])), 1, "their bounds are kept");
}

#[test]
fn partitioned_by_makes_a_file_for_each_partition() {
    let lake = Lake::new();
    let columns = "id BIGINT, region STRING, `day` DATE";
    let sql = table("input", columns, "json", "")
        + &format!(
            "CREATE TABLE t ({columns}) PARTITIONED BY (region, `day`) WITH ({});",
            lake.options()
        )
        + "INSERT INTO t SELECT * FROM input";
    lake.sandbox.write("job.sql", sql);
    let regions = [json!("north/east ../x"), json!(""), json!(null)];
    let row = |id: usize| json!({"id": id, "region": regions[id % 3], "day": format!("2026-01-0{}", 1 + id % 2)});
    let rows = Vec::from_iter((0..30).map(row));
    lake.feed(&rows);
    lake.run("--batch-size 7").expect(0, &[]);
    assert_eq!(lake.rows(), rows);
    assert_eq!(lake.count("data"), 6);
    assert_eq!(lake.call("misplaced_rows", json!([])), json!([]));
    assert_eq!(lake.call("files_for", json!(["region is null and day = '2026-01-02'"])), 1);
}

#[test]
fn rows_get_the_partitions_that_pyiceberg_computes_with_each_transform() {
    let columns = [
        ("id", "int", "INT", &["bucket[7]", "truncate[10]"][..]),
        ("name", "string", "STRING", &["bucket[16]", "truncate[2]"]),
        ("price", "decimal(12, 2)", "DECIMAL(12, 2)", &["bucket[5]", "truncate[50]", "identity"]),
        ("born", "date", "DATE", &["year", "bucket[3]"]),
        ("due", "date", "DATE", &["month"]),
        ("seen", "timestamp", "TIMESTAMP(3)", &["hour", "bucket[9]"]),
        ("sent", "timestamptz", "TIMESTAMP_LTZ(3)", &["day", "identity"]),
        ("tag", "uuid", "STRING", &["bucket[11]", "void"]),
    ];
    let lake = Lake::new();
    let transforms =
        columns.iter().flat_map(|(name, _, _, all)| all.iter().map(move |own| [name, own]));
    let fields = fields(&columns.map(|(name, ty, ..)| (name, json!(ty))));
    // Every roll merges the manifests, so the partitions are also read and written again.
    let merging = json!({"commit.manifest.min-count-to-merge": "2"});
    lake.call("create", json!([fields, Vec::from_iter(transforms), merging]));
    lake.copy_input(&columns.map(|(name, _, ty, _)| format!("{name} {ty}")).join(", "));
    let days = ["1969-12-31", "1970-01-01", "2024-02-29", "1600-03-01", "2400-12-31"];
    let row = |id: i32| {
        let day = days[id.rem_euclid(5) as usize];
        json!({
            "id": id * 7, "name": "é行x€z".chars().skip(id.rem_euclid(6) as usize).collect::<String>(),
            "price": f64::from(id * 128) / 100.0, "born": day, "due": day,
            "seen": format!("{day} 23:30:00"), "sent": format!("{day}T23:59:59.999Z"),
            "tag": format!("f79c3e09-677c-4bbd-a479-3f349cb785{:02x}", id as u8),
        })
    };
    lake.feed(&Vec::from_iter((-6..6).map(row).chain([json!({"id": 99})])));
    lake.run("--batch-size 5 --roll-interval 0s").expect(0, &[]);
    assert_eq!(lake.call("misplaced_rows", json!([])), json!([]));
    assert_eq!(lake.count("data"), 13);
    let found = lake.call("rows", json!(["price = -1.28 and due < '2401-01-01'"]));
    assert_eq!(ids(found.as_array().unwrap()), [-7]);
}

#[test]
fn a_table_that_cannot_hold_the_rows_is_refused_before_any_commit() {
    let lake = Lake::new();
    let columns = [("id!", "long"), ("note", "string"), ("n", "int"), ("tag", "uuid")];
    lake.call("create", json!([fields(&columns.map(|(name, ty)| (name, json!(ty))))]));
    lake.feed(&[json!({"id": 1, "tag": "none"})]);
    for (columns, problem) in [
        ("id BIGINT", "requires a value in the column id; declare it NOT NULL"),
        ("note STRING, id BIGINT NOT NULL, notes STRING", "no column notes; did you mean note?"),
        ("tag STRING", "requires the column id"),
        ("id BIGINT NOT NULL, n BIGINT", "n is int in the table, and the job's is long"),
        ("id BIGINT NOT NULL, seen TIMESTAMP(9)", "declare a precision of 6"),
    ] {
        lake.copy_input(columns);
        lake.run("--fresh").expect(2, &[problem]);
    }
    lake.copy_input("ID INT NOT NULL, tag STRING");
    lake.run("--fresh").expect(1, &["column \"tag\"", "is not a UUID"]);
    let tag = "f79c3e09-677c-4bbd-a479-3f349cb785e7";
    lake.sandbox.write("input", format!("{}\n", json!({"id": 1, "tag": tag})));
    lake.run("").expect(0, &[]);
    assert_eq!(lake.rows(), [json!({"id": 1, "note": null, "n": null, "tag": tag})]);
}

#[test]
fn a_column_that_is_renamed_while_the_job_runs_still_gets_its_values() {
    let lake = Lake::new();
    lake.copy_input(COLUMNS);
    lake.feed(&notes([1], "before"));
    let mut job = lake.follow("--roll-interval 10ms");
    lake.wait_for_rows(&mut job, &notes([1], "before"));
    lake.call("alter", json!([[["rename", "note", "text"], ["add", "more", "long"]]]));
    lake.feed(&notes([2], "after"));
    let row = |id, text| json!({"id": id, "text": text, "more": null});
    lake.wait_for_rows(&mut job, &[row(1, "before"), row(2, "after")]);
    stop(job);
}

#[test]
fn a_rehearsal_shows_the_rows_and_creates_nothing() {
    let lake = Lake::new();
    lake.copy_input(COLUMNS);
    lake.feed(&notes([7], "tried"));
    lake.run("--rehearse").expect(0, &[r#"+ {"id":7,"note":"tried"}"#]);
    assert_eq!(lake.call("exists", json!([])), false);
}
