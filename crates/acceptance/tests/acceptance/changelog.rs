//! `--changelog`: losing the machine, a second writer, damage and outages.

use fastrand::Rng;
use leister::aggregate::Count;
use leister::keyed::StateSpec;
use leister::outside::Semantics;
use leister::spout::Replay;
use leister::stored::{Restore, StoredState};
use leister::testing::{Fault, Faults, MemoryMap, Point, ScriptedSpout};
use leister::{ErrorKind, Job, Options, Topology, files};
use leister_acceptance::counting::{count_in, count_into, expected_counts};
use leister_acceptance::kafka::{Broker, texts};
use leister_acceptance::kills::kill_at_every_disk_change;
use leister_acceptance::process::{Process, local_points};
use leister_acceptance::s3::S3;
use leister_acceptance::sandbox::{Sandbox, random_text, totals};
use leister_acceptance::servers::PASSWORD;
use leister_acceptance::{PATIENCE, expect_error, wait_until};
use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

fn start(sandbox: &Sandbox, options: &str, kill_at: &str) -> Process {
    let mut command = Command::new(env!("CARGO_BIN_EXE_killable"));
    command.current_dir(sandbox.path("")).env("KILL_AT", kill_at).args(options.split_whitespace());
    Process::spawn(&mut command)
}

fn in_folder(sandbox: &Sandbox) -> String {
    format!("file://{}", sandbox.path("log").display())
}

/// Loses all but the published output.
fn wipe(sandbox: &Sandbox) {
    let _ = fs::remove_dir_all(sandbox.path("state"));
    for name in sandbox.list("copy").iter().filter(|name| name.starts_with('.')) {
        fs::remove_file(sandbox.path("copy").join(name)).unwrap();
    }
}

fn check(sandbox: &Sandbox, text: &str) {
    assert!(sandbox.output("out") == totals(text), "the counts are wrong");
    assert!(sandbox.output("copy") == text, "the copy is wrong");
    assert!(sandbox.list("copy").iter().all(|name| !name.starts_with('.')));
}

/// Each kill is followed by an empty disk or by another machine's stale one.
fn kill_and_wipe(sandbox: &Sandbox, url: &str) {
    // The emulator hides what follows an aborted transaction, so no kill may find one open.
    let is_emulated = url.starts_with("kafka") && std::env::var_os("LEISTER_TEST_KAFKA").is_none();
    let (points, memory) = if is_emulated {
        (vec![Point::Prepared, Point::Committed, Point::Published], "1GiB")
    } else {
        (local_points().collect(), "2MiB")
    };
    let rng = &mut Rng::with_seed(1);
    let text = random_text(rng, 12_000, 8000);
    sandbox.write("in", &text);
    for (round, point) in (1..=12).zip(points.iter().cycle()) {
        let state = ["state", "a", "state", "b"][round % 4];
        let roll = ["0s", "1h", "1h"][round % 3];
        let options = format!(
            "--changelog {url} --state {state} --batch-size 300 --memory {memory} --roll-interval {roll} --workers {}",
            rng.usize(1..4)
        );
        let ended = start(sandbox, &options, &format!("{point:?}:{}", 3 * round)).wait();
        assert!(ended.was_killed(), "{}", ended.said);
        assert!(text.starts_with(&sandbox.output("copy")), "after {point:?}");
        if state == "state" {
            wipe(sandbox);
        }
    }
    let ended =
        start(sandbox, &format!("--changelog {url} --state state --memory 2MiB"), "").wait();
    ended.expect(0, &["restoring from", "resuming after txid 36"]);
    assert!(!ended.said.contains(PASSWORD));
    check(sandbox, &text);
    let secret = PASSWORD.as_bytes();
    assert!(
        !sandbox
            .contents("state")
            .values()
            .any(|file| file.windows(secret.len()).any(|bytes| bytes == secret))
    );
}

#[test]
fn a_job_goes_on_exactly_from_an_empty_or_stale_disk_with_a_folder() {
    let sandbox = Sandbox::default();
    kill_and_wipe(&sandbox, &in_folder(&sandbox));
}

#[test]
fn a_job_goes_on_exactly_from_an_empty_or_stale_disk_with_s3() {
    let s3 = S3::start();
    kill_and_wipe(&Sandbox::default(), &s3.url("jobs/count"));
}

#[test]
fn a_job_goes_on_exactly_from_an_empty_or_stale_disk_with_kafka() {
    let broker = Broker::start();
    let topic = broker.name();
    kill_and_wipe(&Sandbox::default(), &format!("kafka://{}/{topic}", broker.address));
    let records = broker.read(&topic);
    let mut latest = BTreeMap::new();
    let size = |record| rdkafka::Message::payload(record).map_or(0, <[u8]>::len);
    latest.extend(
        records
            .iter()
            .map(|record| (texts(record).0.expect("compaction needs keys"), size(record))),
    );
    let (written, kept): (usize, usize) = (records.iter().map(size).sum(), latest.values().sum());
    assert!(kept < written / 3, "tombstones leave {kept} of {written} bytes");

    let sandbox = Sandbox::default();
    let url = format!("kafka://{}/{topic}", broker.address);
    let restored = Restore::from_changelog(&url).run(sandbox.path("a")).unwrap();
    let restored = restored.with_changelog(&url);
    restored.savepoint("kept").unwrap();
    let saved = Restore::from_changelog(&url).savepoint("kept").run(sandbox.path("b")).unwrap();
    let rows =
        |state: &StoredState| Vec::from_iter(state.rows("counts").unwrap().map(Result::unwrap));
    let expected: Vec<(String, u64)> = rows(&restored);
    assert!(expected.len() > 7000 && rows(&saved) == expected);
}

#[test]
fn a_kill_at_any_change_to_the_disk_of_a_restore_loses_nothing() {
    let text = random_text(&mut Rng::with_seed(2), 60, 30);
    kill_at_every_disk_change(60, |kill_at| {
        let sandbox = Sandbox::default();
        sandbox.write("in", &text);
        let options = format!("--changelog {} --state state --batch-size 20", in_folder(&sandbox));
        assert!(start(&sandbox, &options, "Committed:2").wait().was_killed());
        wipe(&sandbox);
        let killed = start(&sandbox, &options, kill_at).wait().was_killed();
        start(&sandbox, &options, "").wait().expect(0, &[]);
        check(&sandbox, &text);
        killed
    });
}

#[test]
fn a_file_that_a_reader_has_taken_away_is_not_published_again() {
    kill_at_every_disk_change(30, |kill_at| {
        let sandbox = Sandbox::default();
        sandbox.write("in", "a\nb\n");
        let options = format!("--changelog {} --state state", in_folder(&sandbox));
        let killed = start(&sandbox, &options, kill_at).wait().was_killed();
        let taken = sandbox.output("copy");
        for name in sandbox.list("copy").iter().filter(|name| !name.starts_with('.')) {
            fs::remove_file(sandbox.path("copy").join(name)).unwrap();
        }
        let _ = fs::remove_dir_all(sandbox.path("state"));
        start(&sandbox, &options, "").wait().expect(0, &[]);
        assert_eq!(taken + &sandbox.output("copy"), "a\nb\n", "at {kill_at}");
        assert!(sandbox.list("copy").iter().all(|name| !name.starts_with('.')));
        killed
    });
}

fn fence_a_paused_writer(sandbox: &Sandbox, url: &str) {
    let rng = &mut Rng::with_seed(3);
    let mut text = String::new();
    let mut add = |lines| {
        let more = random_text(rng, lines, 5000);
        sandbox.append("in", &more);
        text += &more;
        totals(&text)
    };
    let follow = |state| {
        format!("--changelog {url} --state {state} --follow --memory 1MiB --roll-interval 1h")
    };
    let expected = add(50);
    let first = start(sandbox, &follow("a"), "");
    wait_until("the first has committed", || sandbox.output("out") == expected);
    first.signal("STOP");
    // Enough for snapshots and clean-up, which must not free the number that the first needs.
    let expected = add(8000);
    let second = start(sandbox, &follow("b"), "");
    wait_until("the second has caught up", || sandbox.output("out") == expected);
    first.signal("CONT");
    first.wait().expect(1, &["another process has taken over the changelog"]);

    add(10);
    start(sandbox, &format!("--changelog {url} --state c"), "").wait().expect(0, &[]);
    second.wait().expect(1, &["another process has taken over the changelog"]);
    check(sandbox, &text);
}

#[test]
fn a_second_writer_fences_one_that_was_paused_or_is_idle() {
    let s3 = S3::start();
    let broker = Broker::start();
    let sandbox = Sandbox::default();
    fence_a_paused_writer(&sandbox, &in_folder(&sandbox));
    fence_a_paused_writer(&Sandbox::default(), &s3.url("fenced"));
    fence_a_paused_writer(
        &Sandbox::default(),
        &format!("kafka://{}/{}", broker.address, broker.name()),
    );
}

#[test]
fn an_outage_pauses_the_job_and_loses_nothing() {
    let mut s3 = S3::start();
    let sandbox = Sandbox::default();
    sandbox.write("in", "a b\n");
    let options = format!(
        "--changelog {} --state state --follow --batch-timeout 200ms --max-attempts 3",
        s3.url("job")
    );
    let job = start(&sandbox, &options, "");
    wait_until("it has committed", || sandbox.output("out") == "a,1\nb,1\n");
    s3.crash();
    sandbox.append("in", "a\n");
    wait_until("it is paused", || job.said().contains("the job is paused until it is back"));
    let mut status = Vec::new();
    leister::stored::Inspector::new(sandbox.path("state"))
        .status(leister::stored::ReportFormat::Text, &mut status)
        .unwrap();
    assert!(String::from_utf8(status).unwrap().contains("txid       1,"));
    s3.restart();
    wait_until("it goes on", || sandbox.output("out") == "a,2\nb,1\n");

    s3.crash();
    sandbox.append("in", "b\n");
    wait_until("it is paused again", || job.said().matches("is paused").count() == 2);
    job.signal("TERM");
    job.wait().expect(1, &["is back", "without a last commit, and nothing is lost"]);
    s3.restart();
    wipe(&sandbox);
    start(&sandbox, &options.replace("--follow", ""), "").wait().expect(0, &[]);
    check(&sandbox, "a b\na\nb\n");
}

#[test]
fn a_wrong_bucket_or_login_is_refused_without_the_secret() {
    let s3 = S3::start();
    let sandbox = Sandbox::default();
    sandbox.write("in", "a\n");
    let run = |url: String| start(&sandbox, &format!("--changelog {url}"), "").wait();
    run(s3.url("job").replace("//bucket", "//other"))
        .expect(2, &["s3://other/job: there is no such bucket"]);
    let ended = run(s3.url("job").replace(PASSWORD, "wr0ng-s3cret"));
    ended.expect(2, &["check the keys"]);
    assert!(!ended.said.contains("wr0ng"));
    let ended = run(s3.url("job").replacen("//", "/", 1));
    ended.expect(2, &["give file:///FOLDER"]);
    assert!(!ended.said.contains(PASSWORD));
    run("ftp://host/path".into()).expect(2, &["give file:///FOLDER"]);
    let mut command = Command::new(env!("CARGO_BIN_EXE_killable"));
    command.current_dir(sandbox.path("")).envs(s3.variables()).args(["--changelog", "s3://bucket"]);
    Process::spawn(&mut command).wait().expect(0, &["done: 1 records"]);
}

/// Each record sets a key to a value of 200 bytes, or deletes it.
fn setting(spout: &ScriptedSpout<(u32, bool)>, spec: StateSpec<String>) -> Topology {
    let topology = Topology::new("job");
    let mut step =
        topology.stream("changes", spout.clone()).group_by(|&(key, _)| key).process::<()>("step");
    let rows = step.value_state(spec);
    step.on_record(move |(_, is_set), context| {
        rows.update(context, |row| *row = is_set.then(|| "x".repeat(200)))
    });
    topology
}

fn keys(job: &Job) -> Vec<u32> {
    job.rows::<u32, String>("rows").unwrap().map(|row| row.unwrap().0).collect()
}

fn run(topology: &Topology, options: Options) -> leister::Result<Job> {
    let job = topology.start(options)?;
    job.wait().map(|_| job)
}

fn logged(sandbox: &Sandbox, state: &str) -> Options {
    sandbox.options().state(sandbox.path(state)).memory(4 << 20).changelog(&in_folder(sandbox))
}

fn bytes(sandbox: &Sandbox, folder: &str) -> usize {
    sandbox.contents(folder).values().map(Vec::len).sum()
}

#[test]
fn a_commit_costs_what_changed_and_the_changelog_stays_near_twice_the_state() {
    let sandbox = Sandbox::default();
    let spout = ScriptedSpout::new();
    let topology = setting(&spout, "rows".into());
    (0..40).for_each(|round| _ = spout.push((0..1000).map(|key| (round % 5 * 1000 + key, true))));
    drop(run(&topology, logged(&sandbox, "a")).unwrap());
    let live = 5000 * 210;
    let before = sandbox.contents("log");
    assert!(bytes(&sandbox, "log") < live * 22 / 10, "{} bytes", bytes(&sandbox, "log"));
    spout.push([(7, true)]);
    drop(run(&topology, logged(&sandbox, "a")).unwrap());
    let new = sandbox.contents("log").into_iter().filter(|(path, _)| !before.contains_key(path));
    assert!(new.map(|(_, file)| file.len()).sum::<usize>() < 2000);
}

#[test]
fn a_key_that_was_deleted_and_compacted_stays_gone_on_an_old_disk() {
    let sandbox = Sandbox::default();
    let spout = ScriptedSpout::new();
    let topology = setting(&spout, "rows".into());
    spout.push((0..3000).map(|key| (key, true)));
    drop(run(&topology, logged(&sandbox, "old")).unwrap());
    spout.push((2..3000).map(|key| (key, false)));
    drop(run(&topology, logged(&sandbox, "new")).unwrap());
    assert!(bytes(&sandbox, "log") < 10_000, "the deletions are compacted away");
    assert_eq!(keys(&run(&topology, logged(&sandbox, "old")).unwrap()), [0, 1]);
}

#[test]
fn clean_up_keeps_the_output_of_a_file_that_stays_open_across_many_snapshots() {
    let sandbox = Sandbox::default();
    let topology = Topology::new("job");
    let lines = Vec::from_iter((0..20_000).map(|number| format!("{:0>100}", number % 700)));
    let stream =
        topology.stream("lines", ScriptedSpout::from_batches(lines.chunks(500).map(<[_]>::to_vec)));
    stream.sink("copy", files::text(sandbox.path("copy")));
    stream.group_by_ref(|line| line).persistent_aggregate("counts", Count);
    // The first file is published, so that there is something to clean up.
    for (txid, roll) in [(15, std::time::Duration::ZERO), (38, PATIENCE * 60)] {
        let faults = Faults::new().at(Point::Published, txid, Fault::Crash);
        let options = logged(&sandbox, "state").memory(1 << 20).roll_interval(roll).faults(&faults);
        assert_eq!(run(&topology, options).unwrap_err().kind(), ErrorKind::Crashed);
        wipe(&sandbox);
    }
    assert!(
        !sandbox.list("log/snapshot").is_empty() && !sandbox.list("log/log")[0].ends_with("001")
    );
    assert_eq!(sandbox.output("copy").lines().count(), 15 * 500);
    run(&topology, logged(&sandbox, "state")).unwrap();
    assert!(sandbox.output("copy") == lines.join("\n") + "\n");
}

#[test]
fn a_piece_that_is_missing_cut_short_or_changed_is_named_and_never_restored() {
    let sandbox = Sandbox::default();
    let spout = ScriptedSpout::new();
    let topology = setting(&spout, "rows".into());
    for (batches, size) in [(8, 1000), (3, 1)] {
        (0..batches).for_each(|_| _ = spout.push((0..size).map(|key| (key, true))));
        drop(run(&topology, logged(&sandbox, "state")).unwrap());
    }
    let files = sandbox.contents("log");
    let url = in_folder(&sandbox);
    let restore =
        |restore: Restore| restore.run(Sandbox::default().path("copy")).map(|state| state.txid());
    let last = sandbox.path("log/log").join(sandbox.list("log/log").pop().unwrap());
    assert!(
        files.len() > 6 && files.keys().any(|path| path.to_str().unwrap().contains("snapshot"))
    );
    for (path, whole) in &files {
        let name = path.strip_prefix(sandbox.path("")).unwrap().to_str().unwrap();
        let mut changed = whole.clone();
        changed[whole.len() / 2] ^= 1;
        let other = files.values().find(|other| *other != whole).unwrap();
        for damaged in
            [Some(&whole[..whole.len() - 1]), Some(&changed), Some(other), Some(&[]), None]
        {
            damaged.map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes)).unwrap();
            match restore(Restore::from_changelog(&url)) {
                // It only marks the end of a run.
                Ok(txid) => assert!(*path == last && damaged.is_none() && txid == 11, "{name}"),
                Err(error) => expect_error::<()>(Err(error), &[name, "is damaged"]),
            }
        }
        fs::write(path, whole).unwrap();
    }

    let pieces = sandbox.list("log/log");
    pieces[pieces.len() - 2..]
        .iter()
        .for_each(|name| fs::remove_file(sandbox.path("log/log").join(name)).unwrap());
    expect_error(run(&topology, logged(&sandbox, "state")), &["is damaged", "has txid 11 from it"]);
    sandbox.write(&format!("log/log/{}", pieces[pieces.len() - 3]), "torn");
    assert_eq!(restore(Restore::from_changelog(&url).txid(9)).unwrap(), 9);
}

#[test]
fn a_changelog_can_be_added_later_and_no_mix_up_loses_a_commit() {
    let sandbox = Sandbox::default();
    let topology = Topology::new("job");
    let spout = ScriptedSpout::new();
    let stream = topology.stream("lines", spout.clone());
    stream.sink("copy", files::text(sandbox.path("copy")));
    stream.group_by_ref(|line: &String| line).persistent_aggregate("counts", Count);
    let crash = |txid| Faults::new().at(Point::Committed, txid, Fault::Crash);
    spout.push(["a".to_owned()]);
    run(&topology, sandbox.options().faults(&crash(1))).unwrap_err();
    spout.push(["a".to_owned()]);
    run(&topology, logged(&sandbox, "state").faults(&crash(2))).unwrap_err();

    expect_error(
        run(&topology, sandbox.options()),
        &["only a copy of a changelog", "pass --changelog file://"],
    );
    fs::create_dir(sandbox.path("typo")).unwrap();
    let typo = sandbox.options().changelog(sandbox.path("typo").to_str().unwrap());
    expect_error(run(&topology, typo), &["holds no changelog"]);
    let other = Topology::new("other");
    other.stream("lines", spout.clone());
    for fresh in [false, true] {
        expect_error(
            run(&other, logged(&sandbox, "other").fresh(fresh)),
            &["changelog of the job \"job\""],
        );
    }

    wipe(&sandbox);
    drop(Restore::from_changelog(&in_folder(&sandbox)).run(sandbox.path("state")).unwrap());
    spout.push(["a".to_owned()]);
    assert_eq!(run(&topology, sandbox.options()).unwrap().get("counts", "a").unwrap(), Some(3));
    assert_eq!(sandbox.output("copy"), "a\na\na\n");
    expect_error(run(&topology, logged(&sandbox, "state")), &["has commits of its own"]);
}

#[test]
fn a_migration_and_a_fresh_start_reach_every_copy_and_a_job_that_is_refused_fences_nobody() {
    let sandbox = Sandbox::default();
    let spout = ScriptedSpout::from_batches([[(1, true), (2, true)]]);
    let running = setting(&spout, "rows".into()).start(logged(&sandbox, "a").follow(true)).unwrap();
    running.wait_for_commit(1, PATIENCE).unwrap();
    expect_error(
        run(&setting(&spout, "renamed".into()), logged(&sandbox, "b")),
        &["--drop-state rows"],
    );
    running.wait_for_commit(spout.push([(3, true)]), PATIENCE).unwrap();
    drop(running);

    let second = || StateSpec::new("rows").version(1);
    let shortening = second().migrate_from(0, |old: String| Ok(old[..2].to_owned()));
    drop(run(&setting(&spout, shortening), logged(&sandbox, "b")).unwrap());
    for state in ["a", "b", "c"] {
        let job = run(&setting(&spout, second()), logged(&sandbox, state)).unwrap();
        assert_eq!(job.get("rows", &3).unwrap(), Some("xx".to_owned()));
    }
    let anew = setting(&ScriptedSpout::from_batches([[(9, true)]]), "rows".into());
    drop(run(&anew, logged(&sandbox, "b").fresh(true)).unwrap());
    assert_eq!(keys(&run(&anew, logged(&sandbox, "a")).unwrap()), [9]);
}

#[test]
fn an_external_state_stays_exact_when_the_machine_is_lost_after_a_write_to_it() {
    for (replay, semantics) in
        [(Replay::Transactional, Semantics::Transactional), (Replay::Opaque, Semantics::Opaque)]
    {
        let sandbox = Sandbox::default();
        let map = MemoryMap::new();
        for txid in [1, 3, 4, 7, u64::MAX] {
            let topology = Topology::new("job");
            let faults = Faults::new().at(Point::AfterOutsideWrite, txid, Fault::Crash);
            count_into(&topology, replay, txid, "counts", map.map(semantics));
            assert_eq!(
                run(&topology, logged(&sandbox, "state").faults(&faults)).is_ok(),
                txid == u64::MAX
            );
            wipe(&sandbox);
        }
        let rows = map.rows();
        let count = |word: &String| rows.get(word).map_or(0, |row| count_in(row));
        assert!(
            expected_counts().iter().all(|(word, expected)| count(word) == *expected),
            "{rows:?}"
        );
    }
}
