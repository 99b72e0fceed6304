//! Tables with a key, alone and beside a writer that appends, deletes and compacts.

use super::{Json, KEYED_COLUMNS, Lake, call_on, json, notes, stop};
use crate::{leister, table};
use leister_acceptance::seaweedfs::{Passage, Relay};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

#[test]
fn random_changes_leave_the_right_rows_in_few_files() {
    let lake = Lake::new();
    lake.upsert_input();
    let mut rng = fastrand::Rng::with_seed(3);
    let mut expected = BTreeMap::from_iter((0..600).zip(notes(0..600, "first")));
    lake.feed(&notes(0..600, "first"));
    lake.run("").expect(0, &[]);
    for round in 0..3 {
        for change in 0..100 {
            let id = rng.i64(..650).rem_euclid(650);
            let note = if rng.u8(..4) == 0 { "gone".into() } else { format!("{round}.{change}") };
            let row = json!({"id": id, "note": note});
            lake.feed(std::slice::from_ref(&row));
            expected.insert(id, row);
        }
        expected.retain(|_, row| row["note"] != "gone");
        lake.run("--batch-size 8 --roll-interval 0s").expect(0, &[]);
        assert_eq!(lake.rows(), Vec::from_iter(expected.values().cloned()));
    }
    let layout = lake.call("layout", json!([]));
    let count = |what: &str| layout[what].as_u64().unwrap();
    assert!(count("snapshots") > 36 && count("deletes") > 0, "{layout}");
    assert!(count("data") <= 7 && count("deletes") <= 16 && count("manifests") <= 24, "{layout}");

    lake.sandbox.write("sum.sql", lake.declare(KEYED_COLUMNS, "") + "SELECT SUM(id) AS s FROM t");
    let sum = format!("{{\"s\":{}}}", expected.keys().sum::<i64>());
    leister(&lake.sandbox, "run sum.sql --state sum").expect(0, &[&sum]);
    let schema = &lake.call("metadata", json!([]))["schemas"][0];
    assert_eq!(schema["identifier-field-ids"], json!([1]));
}

#[test]
fn folding_keeps_the_values_of_every_type() {
    let lake = Lake::new();
    let columns = "id DECIMAL(20, 2), `day` DATE, clock TIME(3), seen TIMESTAMP_LTZ(3), x FLOAT,
        times MAP<TIME(3), ARRAY<ROW<note STRING>>>, PRIMARY KEY (id, `day`) NOT ENFORCED";
    let input = table("input", columns.split(", PRIMARY").next().unwrap(), "json", "");
    lake.sandbox
        .write("job.sql", input + &lake.declare(columns, "") + "INSERT INTO t SELECT * FROM input");
    let row = |id: i64, x: f64| {
        json!({
            "id": id, "day": "2026-01-01", "clock": "01:02:03.004", "seen": "2026-01-01T00:00:00.001Z",
            "x": x, "times": {"01:00:00": [{"note": "é"}, null], "02:00:00": null},
        })
    };
    lake.feed(&[row(-1, 0.5), row(2, 0.5)]);
    lake.run("").expect(0, &[]);
    let mut expected = lake.rows();
    expected.iter_mut().filter(|row| row["id"] == "-1.00").for_each(|row| row["x"] = json!(1.5));
    lake.feed(&[row(-1, 1.5)]);
    lake.run("").expect(0, &[]);
    let texts = |rows: Vec<Json>| leister_acceptance::sorted(rows.iter().map(Json::to_string));
    assert_eq!(texts(lake.rows()), texts(expected));
    assert_eq!((lake.count("data"), lake.count("deletes")), (1, 0));
}

#[test]
fn a_row_moves_to_another_partition() {
    let lake = Lake::new();
    let sql = table("input", "id BIGINT NOT NULL, shop STRING NOT NULL", "json", "")
        + "CREATE TABLE t (id BIGINT, shop STRING, n BIGINT, PRIMARY KEY (shop, id) NOT ENFORCED)"
        + &format!("PARTITIONED BY (n) WITH ({});", lake.options())
        + "INSERT INTO t SELECT id, shop, COUNT(*) FROM input GROUP BY id, shop";
    lake.sandbox.write("job.sql", sql);
    for ids in [0..5, 0..2, 1..3] {
        lake.feed(&Vec::from_iter(ids.map(|id| json!({"id": id, "shop": "a"}))));
        lake.run("").expect(0, &[]);
    }
    let counts =
        [2, 3, 2, 1, 1].iter().zip(0..).map(|(n, id)| json!({"id": id, "shop": "a", "n": n}));
    assert_eq!(lake.rows(), Vec::from_iter(counts));
}

#[test]
fn upserts_replace_rows_that_another_writer_has_written_or_moved_at_the_last_moment() {
    let mut lake = Lake::with_table(json!({}));
    let relay = Relay::to(lake.catalog.clone());
    lake.catalog.clone_from(&relay.address);
    // Each of these calls comes between the job's look at the table and its commit.
    let calls = Arc::new(Mutex::new(Vec::<(&str, Json)>::new()));
    let (namespace, due) = (lake.namespace.clone(), calls.clone());
    relay.set(move |request| {
        if let Some((function, arguments)) =
            due.lock().unwrap().pop_if(|_| request.contains("add-snapshot"))
        {
            call_on(&namespace, function, arguments);
        }
        Passage::Open
    });
    lake.call("append", json!([notes(0..40, "theirs")]));
    lake.upsert_input();
    lake.feed(&notes(30..60, "first"));
    let mut job = lake.follow("--roll-interval 10ms");
    lake.wait_for_rows(&mut job, &[notes(0..30, "theirs"), notes(30..60, "first")].concat());

    *calls.lock().unwrap() = vec![
        ("append", json!([notes([100], "theirs")])),
        ("append", json!([notes([60, 101], "theirs")])),
        ("compact", json!([])),
    ];
    lake.feed(&[notes([0], "second"), notes(31..40, "gone"), notes(50..61, "second")].concat());
    let mut expected = [
        notes([0], "second"),
        notes(1..30, "theirs"),
        notes([30].into_iter().chain(40..50), "first"),
        notes(50..61, "second"),
        notes([100, 101], "theirs"),
    ]
    .concat();
    lake.wait_for_rows(&mut job, &expected);
    assert!(calls.lock().unwrap().is_empty());

    // Folding a small file must not bring back a row that the other writer has just deleted in it.
    *calls.lock().unwrap() = vec![("delete", json!(["id = 55"]))];
    lake.feed(&notes(70..90, "third"));
    expected.retain(|row| row["id"] != 55);
    let expected = super::by_id([expected, notes(70..90, "third")].concat());
    lake.wait_for_rows(&mut job, &expected);
    stop(job);
}

#[test]
fn rows_that_another_writer_has_deleted_by_value_stay_deleted() {
    let lake = Lake::new();
    lake.upsert_input();
    lake.feed(&notes(0..4, "first"));
    lake.run("").expect(0, &[]);
    lake.call("add_deletes", json!(["id", [1]]));
    lake.feed(&notes(3..9, "second"));
    lake.run("").expect(0, &[]);
    lake.sandbox.write(
        "ids.sql",
        lake.declare(KEYED_COLUMNS, "")
            + "SELECT LISTAGG(CAST(id AS STRING)) AS ids FROM (SELECT id FROM t WHERE id < 4)",
    );
    leister(&lake.sandbox, "run ids.sql --state ids").expect(0, &[r#"{"ids":"0,2,3"}"#]);
}

#[test]
fn an_edit_of_the_job_corrects_the_table() {
    let lake = Lake::new();
    let job = |total: &str| {
        table("input", "id BIGINT NOT NULL, note STRING", "json", "")
            + &lake.declare(KEYED_COLUMNS, "")
            + &format!("INSERT INTO t SELECT id, MAX(note) FROM input WHERE {total} GROUP BY id")
    };
    lake.feed(&[notes(0..3, "a"), notes(2..4, "b")].concat());
    lake.sandbox.write("job.sql", job("note <> ''"));
    lake.run("").expect(0, &[]);
    assert_eq!(lake.rows(), [notes(0..2, "a"), notes(2..4, "b")].concat());
    lake.sandbox.write("job.sql", job("note <> 'b'"));
    lake.run("").expect(0, &[]);
    assert_eq!(lake.rows(), notes(0..3, "a"));
}
