//! Reading what PyIceberg has written: a snapshot, and then the appends.

use super::{COLUMNS, Json, Lake, by_id, fields, ids, json, notes, stop};
use crate::{leister, table};
use leister_acceptance::kills::Kills;
use leister_acceptance::process::Process;
use leister_acceptance::seaweedfs::{Passage, Relay};
use leister_acceptance::wait_until;

impl Lake {
    /// Makes the job one that copies the table to the folder `out`.
    fn copy_table(&self, columns: &str, more: &str) {
        let sql = self.declare(columns, more) + &table("out", columns, "json", "");
        self.sandbox.write("job.sql", sql + "INSERT INTO `out` SELECT * FROM t");
    }

    fn copied(&self) -> Vec<Json> {
        by_id(self.sandbox.json_output("out"))
    }

    #[track_caller]
    fn wait_for_copy(&self, job: &mut Process, expected: &[Json]) {
        wait_until("the rows are copied", || {
            assert!(!job.has_ended(), "{}", job.said());
            self.copied() == expected
        });
    }
}

#[test]
fn a_snapshot_is_read_without_its_deleted_rows() {
    let lake = Lake::with_table(json!({"write.parquet.row-group-limit": "4"}));
    lake.call("append", json!([notes(0..10, "a")]));
    lake.call("append", json!([notes(10..20, "b")]));
    lake.call("add_deletes", json!(["positions", [0, 3, 4, 9]]));
    lake.call("add_deletes", json!(["id", [1, 15, 21]]));
    lake.call("append", json!([([notes([1, 21], "again"), notes([22], "c")].concat())]));
    lake.call("add_deletes", json!(["note", ["c"]]));
    lake.copy_table("id BIGINT", "");
    lake.run("--batch-size 3").expect(0, &[]);
    assert_eq!(ids(&lake.copied()), [1, 2, 5, 6, 7, 8, 11, 12, 16, 17, 18, 21]);
}

#[test]
fn columns_are_found_by_id_after_the_schema_has_changed() {
    let lake = Lake::new();
    let place = json!({"type": "struct", "fields": [
        {"id": 10, "name": "city", "required": false, "type": "string"},
        {"id": 11, "name": "zip", "required": false, "type": "int"},
    ]});
    let columns =
        [("id", "int"), ("a", "string"), ("b", "string"), ("old", "string"), ("x", "float")];
    let columns = [&columns.map(|(name, ty)| (name, json!(ty)))[..], &[("place", place)]].concat();
    lake.call("create", json!([fields(&columns)]));
    let first = json!({"id": 1, "a": "A", "b": "B", "old": "O", "x": 0.1, "place": {"city": "Rome", "zip": 1}});
    lake.call("append", json!([[first]]));

    let changes = json!([
        ["rename", "a", "c"],
        ["rename", "old", "a"],
        ["drop", "b"],
        ["add", "b", "string"],
        ["widen", "id", "long"],
        ["widen", "x", "double"],
        ["rename", "place.city", "town"],
    ]);
    lake.call("alter", json!([changes]));
    let last = json!({"id": 5_000_000_000_i64, "a": "1", "b": "2", "c": "3", "x": 0.1, "place": {"town": "Oslo"}});
    lake.call("append", json!([[last]]));
    lake.copy_table(
        "id BIGINT, a STRING, b STRING, c STRING, x DOUBLE, place ROW<town STRING>",
        "",
    );
    lake.run("").expect(0, &[]);
    let widened = f64::from(0.1_f32);
    let old =
        json!({"id": 1, "a": "O", "b": null, "c": "A", "x": widened, "place": {"town": "Rome"}});
    assert_eq!(lake.copied(), [old, last]);

    lake.copy_table("id BIGINT, olds STRING", "");
    std::fs::remove_dir_all(lake.sandbox.path("out")).unwrap();
    lake.run("--fresh").expect(2, &["there is no column olds"]);
}

#[test]
fn a_file_without_ids_is_read_by_the_tables_mapping_unless_that_is_ambiguous() {
    let lake = Lake::with_table(json!({}));
    lake.call("add_file_without_ids", json!([notes([1], "a")]));
    lake.call("alter", json!([[["rename", "note", "text"]]]));
    let select = |columns| {
        crate::run(&lake.sandbox, &(lake.declare(columns, "") + "SELECT * FROM t"), "--fresh")
    };
    select("id BIGINT, text STRING").expect(0, &[r#"{"id":1,"text":"a"}"#]);
    lake.call("alter", json!([[["rename", "id", "note"]]]));
    select("note BIGINT, text STRING").expect(1, &["not clear which of the table's columns"]);
}

#[test]
fn a_table_of_format_version_1_is_read_and_not_written() {
    let lake = Lake::with_table(json!({"format-version": "1"}));
    assert_eq!(lake.call("metadata", json!([]))["format-version"], 1);
    lake.copy_table(COLUMNS, "");
    for id in 0..2 {
        lake.call("append", json!([notes([id], "a")]));
        lake.run("").expect(0, &[]);
    }
    assert_eq!(lake.copied(), notes(0..2, "a"));
    lake.copy_input(COLUMNS);
    lake.run("--fresh").expect(2, &["format version 1 can only be read"]);
}

#[test]
fn appends_are_followed_through_a_compaction_a_kill_an_outage_and_a_lost_folder() {
    let mut lake = Lake::with_table(json!({}));
    let relay = Relay::to(lake.catalog.clone());
    lake.catalog.clone_from(&relay.address);
    lake.copy_table(COLUMNS, ", 'monitor-interval' = '20 ms'");
    let options = "--changelog changelog --roll-interval 10ms";
    let mut job = lake.follow(options);
    for ids in [0..3, 3..5] {
        lake.call("append", json!([notes(ids.clone(), "a")]));
        lake.wait_for_copy(&mut job, &notes(0..ids.end, "a"));
    }
    relay.set(|_| Passage::Closed);
    lake.call("append", json!([notes(5..7, "a")]));
    wait_until("the job tells of the outage", || {
        job.said().contains(&format!("{}: ", relay.address))
    });
    Kills::default().kill(job, || lake.copied().len() == 5);
    std::fs::remove_dir_all(lake.sandbox.path("state")).unwrap();
    relay.set(|_| Passage::Open);
    lake.call("compact", json!([]));
    lake.call("append", json!([notes(7..9, "a")]));
    let mut job = lake.follow(options);
    lake.wait_for_copy(&mut job, &notes(0..9, "a"));

    relay.set(|_| Passage::Closed);
    wait_until("the job tells of the outage", || {
        job.said().contains(&format!("{}: ", relay.address))
    });
    // The snapshot that the job stands at may expire, as long as the next one is there.
    lake.call("append", json!([notes([9], "a")]));
    lake.call("expire", json!([]));
    relay.set(|_| Passage::Open);
    lake.wait_for_copy(&mut job, &notes(0..10, "a"));
    stop(job);
}

#[test]
fn the_job_stops_at_a_delete_and_at_appends_that_have_expired_unread() {
    let lake = Lake::with_table(json!({}));
    lake.copy_table(COLUMNS, "");
    lake.call("append", json!([notes(0..3, "a")]));
    lake.run("").expect(0, &[]);
    lake.call("delete", json!(["id = 1"]));
    lake.call("append", json!([notes([3], "a")]));
    lake.run("").expect(2, &["deletes or changes rows", "streaming-skip-overwrite-snapshots"]);
    lake.copy_table(COLUMNS, ", 'streaming-skip-overwrite-snapshots' = 'true'");
    lake.run("").expect(0, &[]);
    assert_eq!(lake.copied(), notes(0..4, "a"));

    (4..6).for_each(|id| drop(lake.call("append", json!([notes([id], "a")]))));
    lake.call("expire", json!([]));
    lake.run("").expect(2, &["what it has yet to read has expired", "--fresh"]);
}

#[test]
fn a_value_that_does_not_fit_is_a_bad_record_and_a_damaged_file_is_named() {
    let lake = Lake::with_table(json!({}));
    lake.call("append", json!([notes([1, 2, 5_000_000_000, 4], "a")]));
    let path = lake.call("stored_files", json!(["data"]))[0].as_str().unwrap().to_owned();
    lake.call("add_deletes", json!(["positions", [0]]));
    lake.copy_table("id INT, note STRING", "");
    lake.run("").expect(1, &[&format!("{path}:3"), "column \"id\""]);
    lake.run("--dead-letters bad").expect(0, &[]);
    assert_eq!(ids(&lake.copied()), [2, 4]);
    assert_eq!(lake.sandbox.json_output("bad")[0]["record"], r#"{"id":5000000000,"note":"a"}"#);

    let lake = Lake::with_table(json!({}));
    lake.call("append", json!([notes(0..9, "a")]));
    let url = lake.call("damage", json!([]));
    lake.copy_table(COLUMNS, "");
    lake.run("--dead-letters bad").expect(1, &[url.as_str().unwrap(), "may be damaged"]);
}

#[test]
fn an_edited_job_reads_the_snapshots_again_unless_they_have_expired() {
    let lake = Lake::with_table(json!({}));
    let run = |total: &str| {
        let view = format!(
            "CREATE MATERIALIZED VIEW v AS SELECT note, {total} AS total FROM t GROUP BY note"
        );
        lake.sandbox.write("job.sql", lake.declare(COLUMNS, "") + &view);
        lake.run("--batch-size 4")
    };
    for ids in [0..5, 5..10] {
        lake.call("append", json!([notes(ids, "a")]));
        run("COUNT(*)").expect(0, &[]);
    }
    lake.call("append", json!([notes([100], "a")]));
    run("SUM(id)").expect(0, &[]);
    leister(&lake.sandbox, "state get v a --state state").expect(0, &[r#""total":145"#]);
    lake.call("expire", json!([]));
    run("MAX(id)").expect(2, &["have expired"]);
}

#[test]
fn no_row_is_late_for_its_place_within_a_snapshot() {
    let lake = Lake::new();
    lake.call("create", json!([fields(&[("id", json!("long")), ("ts", json!("timestamp"))])]));
    let rows = (0..9).map(|id| json!({"id": id, "ts": format!("2026-01-0{} 00:00:00", 9 - id)}));
    lake.call("append", json!([Vec::from_iter(rows)]));
    let sql = lake.declare("id BIGINT, ts TIMESTAMP(3), WATERMARK FOR ts AS ts", "")
        + &table("out", "id BIGINT", "json", "")
        + "INSERT INTO `out` SELECT MAX(id) FROM TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR)
           GROUP BY window_start, window_end";
    lake.sandbox.write("job.sql", sql);
    let mut job = lake.follow("--batch-size 2 --roll-interval 10ms");
    lake.wait_for_copy(&mut job, &Vec::from_iter((1..9).map(|id| json!({"id": id}))));
    stop(job);
}
