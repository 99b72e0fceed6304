//! Kills, lost folders, outages, lost replies and second writers.

use super::{COLUMNS, Lake, call_on, ids, json, long_notes, notes, stop};
use crate::{LEISTER, leister};
use leister_acceptance::cluster::Cluster;
use leister_acceptance::kills::Kills;
use leister_acceptance::process::Process;
use leister_acceptance::seaweedfs::{Passage, Relay};
use leister_acceptance::wait_until;
use leister_acceptance::zookeeper::ZooKeeper;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};

fn is_commit(request: &str) -> bool {
    request.contains("add-snapshot")
}

/// Has the job reach the catalog through a relay.
fn relay_catalog(lake: &mut Lake) -> Relay {
    let relay = Relay::to(lake.catalog.clone());
    lake.catalog.clone_from(&relay.address);
    relay
}

/// Waits until the job in `state` has committed `count` rows of its view `n`.
fn wait_for_commit(lake: &Lake, count: usize) {
    wait_until("the rows are committed", || {
        std::thread::sleep(leister_acceptance::ms(20));
        leister(&lake.sandbox, "state get n 1 --state state")
            .said
            .contains(&format!("\"n\":{count}}}"))
    });
}

fn count_input(lake: &Lake) {
    lake.sandbox.append("job.sql", "; CREATE MATERIALIZED VIEW n AS SELECT SIGN(id + 1) AS k, COUNT(*) AS n FROM input GROUP BY SIGN(id + 1)");
}

#[test]
fn committed_rows_outlive_kills_and_the_loss_of_the_state_folder() {
    let lake = Lake::new();
    lake.copy_input(COLUMNS);
    count_input(&lake);
    let mut kills = Kills::default();
    // The first and the last rows wait in the position, and the others in the storage.
    for rows in [0..3, 3..120, 120..250, 250..252] {
        lake.feed(&long_notes(rows.clone()));
        let job = lake.follow("--changelog changelog --batch-size 30 --roll-interval 1h");
        wait_for_commit(&lake, rows.end as usize);
        kills.kill(job, || lake.rows().len() < rows.end as usize);
        std::fs::remove_dir_all(lake.sandbox.path("state")).unwrap();
    }
    let mut job = lake.follow("--changelog changelog --roll-interval 10ms");
    lake.wait_for_rows(&mut job, &long_notes(0..252));
    wait_until("the waiting rows are removed", || {
        lake.call("stored_files", json!(["data/_leister"])) == json!([])
    });
    stop(job);

    // With no changelog, the job would write all its rows again.
    std::fs::remove_dir_all(lake.sandbox.path("state")).unwrap();
    lake.run("").expect(2, &["another job has written it", "drop the table", "sink.writer-id"]);
    lake.run("--fresh").expect(2, &["another job has written it"]);
    assert_eq!(lake.rows().len(), 252);
}

#[test]
fn upserts_are_exact_through_kills_at_any_request() {
    let mut lake = Lake::new();
    let relays = [relay_catalog(&mut lake), Relay::to(lake.s3.clone())];
    lake.s3.clone_from(&relays[1].address);
    lake.upsert_input();
    let requests = Arc::new(AtomicUsize::new(0));
    for relay in &relays {
        let requests = requests.clone();
        relay.set(move |part| {
            requests.fetch_add(usize::from(part.contains(" HTTP/1.1\r\n")), SeqCst);
            Passage::Open
        });
    }
    let mut kills = Kills::default();
    for round in 0..8 {
        lake.feed(&notes(round..round + 40, &round.to_string()));
        let job = lake.follow("--batch-size 10 --roll-interval 0s");
        let last = requests.load(SeqCst) + 8 + 3 * round as usize;
        wait_until("the job has got that far", || requests.load(SeqCst) >= last);
        kills.kill(job, || lake.rows().len() < round as usize + 40);
    }
    lake.run("").expect(0, &[]);
    let expected = (0..47).map(|id| json!({"id": id, "note": id.min(7).to_string()}));
    assert_eq!(lake.rows(), Vec::from_iter(expected));
}

#[test]
fn a_commit_whose_reply_is_lost_is_not_repeated_even_if_its_snapshot_has_expired() {
    let mut lake = Lake::new();
    let relay = relay_catalog(&mut lake);
    lake.copy_input(COLUMNS);
    lake.feed(&notes(0..5, "ours"));
    let (namespace, step) = (lake.namespace.clone(), AtomicUsize::new(0));
    relay.set(move |request| {
        if step.compare_exchange(1, 2, SeqCst, SeqCst).is_ok() {
            call_on(&namespace, "append", json!([notes([5], "theirs")]));
            call_on(&namespace, "expire", json!([]));
        }
        let is_first = is_commit(request) && step.compare_exchange(0, 1, SeqCst, SeqCst).is_ok();
        if is_first { Passage::ReplyLost } else { Passage::Open }
    });
    let mut job = lake.follow("--roll-interval 10ms");
    let first = [notes(0..5, "ours"), notes([5], "theirs")].concat();
    lake.wait_for_rows(&mut job, &first);
    lake.feed(&notes([6], "ours"));
    lake.wait_for_rows(&mut job, &[first, notes([6], "ours")].concat());
    stop(job);
    assert_eq!(lake.count("snapshots"), 2);
}

#[test]
fn the_job_waits_through_outages_of_the_catalog_and_the_storage() {
    let mut lake = Lake::new();
    let relays = [relay_catalog(&mut lake), Relay::to(lake.s3.clone())];
    lake.s3.clone_from(&relays[1].address);
    lake.copy_input(COLUMNS);
    lake.feed(&long_notes(0..1));
    let mut job = lake.follow("--roll-interval 10ms");
    lake.wait_for_rows(&mut job, &long_notes(0..1));
    for (relay, rows) in relays.iter().zip([1..60, 60..120]) {
        let said = job.said().len();
        relay.set(|_| Passage::Closed);
        lake.feed(&long_notes(rows.clone()));
        wait_until("the job tells of the outage", || job.said()[said..].contains(&lake.namespace));
        relay.set(|_| Passage::Open);
        lake.wait_for_rows(&mut job, &long_notes(0..rows.end));
    }
    assert!(!stop(job).contains(super::PASSWORD));
}

#[test]
fn an_old_writer_that_wakes_in_its_commit_adds_nothing() {
    let mut lake = Lake::new();
    let relay = relay_catalog(&mut lake);
    lake.copy_input(COLUMNS);
    lake.feed(&notes(0..5, "a"));
    let (held, commits) = (Arc::new(Barrier::new(2)), Arc::new(AtomicUsize::new(0)));
    let (release, seen) = (held.clone(), commits.clone());
    relay.set(move |request| {
        if is_commit(request) && seen.fetch_add(1, SeqCst) == 0 {
            held.wait();
        }
        Passage::Open
    });
    let old = lake.follow("--changelog changelog --roll-interval 10ms");
    wait_until("the old writer commits", || commits.load(SeqCst) == 1);
    old.signal("STOP");
    lake.feed(&notes(5..9, "a"));
    let args = "run job.sql --state other --changelog changelog --follow --roll-interval 10ms";
    let mut new = Process::start(&lake.sandbox, LEISTER, args);
    lake.wait_for_rows(&mut new, &notes(0..9, "a"));
    release.wait();
    old.signal("CONT");
    let ended = old.wait();
    assert_ne!(ended.code, Some(0), "{}", ended.said);
    stop(new);
    assert_eq!(lake.rows(), notes(0..9, "a"));
}

#[test]
fn a_second_job_writes_beside_the_first_under_an_id_of_its_own() {
    let lake = Lake::new();
    lake.copy_input(COLUMNS);
    lake.feed(&notes(0..3, "first"));
    lake.run("").expect(0, &[]);
    let second = lake.declare(COLUMNS, ", 'sink.writer-id' = 'second'")
        + "INSERT INTO t VALUES (9, 'second')";
    lake.sandbox.write("second.sql", second);
    leister(&lake.sandbox, "run second.sql --state second").expect(0, &[]);
    lake.feed(&notes([3], "first"));
    lake.run("").expect(0, &[]);
    assert_eq!(ids(&lake.rows()), [0, 1, 2, 3, 9]);
}

#[test]
fn the_job_stops_if_the_table_or_its_own_state_has_gone_back() {
    let lake = Lake::new();
    lake.copy_input(COLUMNS);
    lake.feed(&notes([1], "a"));
    lake.run("").expect(0, &[]);
    let mut copy = std::process::Command::new("cp");
    Process::spawn(copy.args(["-a", "state", "old"]).current_dir(lake.sandbox.path("")))
        .wait()
        .expect(0, &[]);
    lake.feed(&notes([2], "a"));
    lake.run("").expect(0, &[]);
    leister(&lake.sandbox, "run job.sql --state old").expect(2, &["ahead of the job's state"]);

    lake.call("roll_back", json!([]));
    lake.run("").expect(2, &["has lost rows", "rolled back"]);
    lake.call("drop", json!([]));
    lake.run("").expect(2, &["has been dropped", "--fresh"]);
    lake.run("--fresh").expect(0, &[]);
    assert_eq!(ids(&lake.rows()), [1, 2]);
}

#[test]
fn a_cluster_copies_a_table_exactly_when_its_leader_is_killed() {
    let (source, target) = (Lake::with_table(json!({})), Lake::new());
    source.call("append", json!([notes(0..50, "a")]));
    source.call("add_deletes", json!(["positions", [0]]));
    let args = "run job.sql --workers 1 --batch-size 20 --roll-interval 10ms";
    let mut cluster = Cluster::new(LEISTER, args, ZooKeeper::start(500));
    let read =
        source.declare(COLUMNS, ", 'monitor-interval' = '20 ms'").replace("TABLE t", "TABLE s");
    let sql = read
        + &target.declare(super::KEYED_COLUMNS, "")
        + "INSERT INTO t SELECT id, MAX(note) || CAST(COUNT(*) AS STRING) FROM s GROUP BY id";
    cluster.sandbox.write("job.sql", sql);
    let members = [0, 1];
    members.iter().for_each(|&number| cluster.start(number, "--follow"));
    cluster.settle(&members, 0);
    cluster.wait_until("the snapshot is copied", || target.rows() == notes(1..50, "a1"));
    let leader = cluster.take(cluster.leader(&members));
    Kills::default().kill_amid_input(leader);
    source.call("append", json!([notes(40..60, "b")]));
    let expected = [notes(1..40, "a1"), notes(40..50, "b2"), notes(50..60, "b1")].concat();
    cluster.wait_until("the appended rows are copied", || target.rows() == expected);
}
