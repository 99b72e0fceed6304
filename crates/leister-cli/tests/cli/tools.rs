//! The state tools, on running and stopped jobs.

use crate::{LEISTER, leister};
use leister::aggregate::{Count, max};
use leister::testing::{Fault, Faults, Point, ScriptedSpout};
use leister::{Topology, files};
use leister_acceptance::process::Process;
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::wait_until;
use serde_json::{Value, json};
use std::process::Command;

#[track_caller]
fn rows(sandbox: &Sandbox, args: &str) -> Vec<Value> {
    let ended = leister(sandbox, args);
    ended.expect(0, &[]);
    ended.said.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn row(key: impl Into<Value>, value: impl Into<Value>) -> Value {
    json!({"key": key.into(), "value": value.into()})
}

#[derive(Clone, Hash, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
enum Sign {
    Zero,
    Other { negative: bool },
}

#[test]
fn any_key_is_read_alike_from_a_running_and_a_stopped_job_and_only_if_committed() {
    let (sandbox, topology) = (Sandbox::default(), Topology::new("job"));
    let numbers =
        topology.stream("numbers", ScriptedSpout::from_batches([vec![-2, 0, 7, 7, 10], vec![7]]));
    numbers.group_by(|n: &i32| *n).persistent_aggregate("counts", Count);
    numbers.group_by(i32::to_string).persistent_aggregate("words", Count);
    let sign =
        |&n: &i32| (n % 2, if n == 0 { Sign::Zero } else { Sign::Other { negative: n < 0 } });
    numbers.group_by(sign).persistent_aggregate("signs", (Count, max(|n: &i32| *n)));
    // Longer than a socket's path may be.
    let state = "deep/".repeat(30);
    let faults = Faults::new().at(Point::Prepared, 2, Fault::Crash);
    let options = sandbox.options().state(sandbox.path(&state)).faults(&faults);
    let mut job = Some(topology.start(options).unwrap());
    job.as_ref().unwrap().wait().unwrap_err();

    for running in [true, false] {
        let (before, rows) =
            (sandbox.contents(&state), |args| rows(&sandbox, &format!("{args} --state {state}")));
        assert_eq!(rows("state get counts 7 -2 99"), [row(7, 2), row(-2, 1), row(99, ())]);
        assert_eq!(rows("state get words 7 \"10\""), [row("7", 2), row("10", 1)]);
        let key = json!([1, {"Other": [false]}]);
        assert_eq!(
            rows(r#"state get signs [1,{"Other":[false]}] [0,"Zero"]"#),
            [row(key, [2, 7]), row(json!([0, "Zero"]), [1, 0])]
        );
        assert_eq!(rows("state scan counts"), [row(-2, 1), row(0, 1), row(7, 2), row(10, 1)]);
        assert_eq!(rows("state scan counts --from -1 --to 10"), [row(0, 1), row(7, 2)]);
        assert_eq!(rows("state scan words --from 1 --limit 1"), [row("10", 1)]);
        let status = rows("status --json").remove(0);
        assert_eq!(
            [&status["txid"], &status["lag"], &status["running"]],
            [&json!(1), &json!(1), &json!(running)]
        );
        assert_eq!(status["positions"], json!({"numbers": {"script": 1}}));

        let run = |args| leister(&sandbox, &format!("{args} --state {state}"));
        assert_eq!(run("state list").said, "counts\nsigns\nwords\n");
        run("state verify").expect(0, &["counts: 4 rows", "sound at txid 1"]);
        run("state get count 7").expect(2, &["no local state \"count\"; it has [\"counts\""]);
        assert_eq!(sandbox.contents(&state), before);
        job = None;
    }
    assert!(job.is_none() && !sandbox.path(&state).join("socket").exists());
}

/// A state too large for its budget, so that most of it is in the store.
fn large_job(sandbox: &Sandbox) -> Topology {
    sandbox.write("in", String::from_iter((0..30_000).map(|n| format!("word{n}\n"))));
    let topology = Topology::new("job");
    let lines = topology.stream("lines", files::lines(sandbox.path("in")));
    lines.group_by_ref(|line| line).persistent_aggregate("counts", Count);
    topology
}

#[test]
fn a_large_state_is_read_with_or_without_its_store_and_through_a_pipe() {
    let sandbox = Sandbox::default();
    large_job(&sandbox).run(sandbox.options().memory(1 << 20)).unwrap();
    leister(&sandbox, "status --state state").expect(0, &["job (stopped)", "/in\": 288890\n"]);
    for _ in 0..2 {
        assert_eq!(rows(&sandbox, "state scan counts --state state").len(), 30_000);
        assert_eq!(rows(&sandbox, "state get counts word7 --state state"), [row("word7", 1)]);
        std::fs::remove_dir_all(sandbox.path("state/store")).ok();
    }
    let (mut shell, script) =
        (Command::new("sh"), "(\"$0\" state scan counts --state state; echo $? >&2) | head -1");
    let ended =
        Process::spawn(shell.args(["-c", script, LEISTER]).current_dir(sandbox.path(""))).wait();
    assert_eq!(
        leister_acceptance::sorted(ended.said.lines()),
        ["0", r#"{"key":"word0","value":1}"#]
    );
}

#[test]
fn verify_finds_damage_that_a_start_does_not_read() {
    let sandbox = Sandbox::default();
    let topology = large_job(&sandbox);
    topology.run(sandbox.options().memory(1 << 20)).unwrap();
    let oldest = format!("state/changelog/{}", sandbox.list("state/changelog")[0]);
    let mut bytes = std::fs::read(sandbox.path(&oldest)).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    sandbox.write(&oldest, bytes);
    leister(&sandbox, "state verify --state state").expect(1, &[&oldest, "damaged"]);
    let _running = topology.start(sandbox.options()).unwrap();
    leister(&sandbox, "state verify --state state").expect(1, &[&oldest, "damaged"]);
}

#[test]
fn a_folder_with_no_state_is_refused_and_left_alone() {
    let sandbox = Sandbox::default();
    sandbox.write("photos/cat.jpg", "");
    for folder in ["photos", "missing"] {
        leister(&sandbox, &format!("status --state {folder}")).expect(2, &["no state here"]);
    }
    assert_eq!([sandbox.list(""), sandbox.list("photos")], [["photos"], ["cat.jpg"]]);
}

#[test]
fn maps_lists_namespaces_timers_and_watermarks_are_shown() {
    use leister::keyed::{StateSpec, TimeDomain, Ttl};
    use std::time::Duration;

    let (sandbox, topology) = (Sandbox::default(), Topology::new("job"));
    let mut step = topology
        .stream("times", ScriptedSpout::from_batches([[2000, 1000]]))
        .event_time(leister::time::Watermarks::delayed_by(Duration::ZERO), |time: &i64| *time)
        .group_by(|_| 7)
        .process::<()>("step");
    let ttl = Ttl::processing_time(Duration::from_secs(3600));
    let map = step.map_state::<i64, bool>(StateSpec::new("map").ttl(ttl));
    let (list, value) = (step.list_state("list"), step.value_state("value"));
    step.on_timer(|_, _| Ok(()));
    step.on_record(move |time, context| {
        map.put(context, &time, true)?;
        list.push(context, time)?;
        context.set_timer(TimeDomain::Event, time + 500)?;
        context.set_namespace("inner")?;
        value.set(context, time)
    });
    let job = topology.start(sandbox.options().keep_open(true)).unwrap();
    job.wait().unwrap();
    let entries = job.entries::<i64, bool>("map", &7).unwrap().map(Result::unwrap);
    assert_eq!(Vec::from_iter(entries), [(1000, true), (2000, true)]);
    assert!(job.get::<bool>("map", &7).unwrap_err().to_string().contains("map state"));
    let entry = |entry| json!({"key": 7, "entry": entry, "value": true});
    let server = job.serve("0").unwrap();
    let mut http = leister_acceptance::http::Client::connect(server.address());
    let mut get = |path| serde_json::from_str::<Value>(&http.get(path).1).unwrap();
    assert_eq!(get("/state/map/7")["value"], json!([entry(1000), entry(2000)]));
    assert_eq!(get("/state/map?limit=1")["rows"], json!([entry(1000), entry(2000)]));
    drop((server, job));

    let state = |args: &str| rows(&sandbox, &format!("state {args} --state state"));
    assert_eq!(state("get map 7 8"), [entry(1000), entry(2000), row(8, Value::Null)]);
    assert_eq!(state("scan list"), [row(7, 2000), row(7, 1000)]);
    assert_eq!(state("scan value"), [json!({"key": 7, "namespace": "inner", "value": 1000})]);
    assert_eq!(
        state("scan step.timers"),
        [json!({"key": 7, "entry": ["Event", 2500], "value": null})]
    );
    let listed = leister(&sandbox, "state list --state state").said;
    assert_eq!(listed, "list (list state)\nmap (map state)\nstep.timers (timers)\nvalue\n");
    leister(&sandbox, "state verify --state state").expect(0, &["map: 2 rows", "sound"]);
    let status = &rows(&sandbox, "status --json --state state")[0];
    assert_eq!(status["watermarks"]["times"]["watermark"], 1999);
    assert_eq!(status["steps"]["step"]["next_event_timer"], 2500);
    leister(&sandbox, "status --state state").expect(0, &["(1999), held by \"script\""]);
}

#[test]
fn a_job_that_starts_waits_for_a_tool_to_finish_reading() {
    let sandbox = Sandbox::default();
    let sql = "CREATE MATERIALIZED VIEW v AS SELECT COUNT(*) AS n FROM (VALUES (1)) AS t (a)";
    crate::run(&sandbox, sql, "").expect(0, &[]);
    let lock = std::fs::File::open(sandbox.path("state/lock")).unwrap();
    lock.lock().unwrap();
    let job = Process::start(&sandbox, crate::LEISTER, "run job.sql --state state");
    wait_until("the job waits", || job.said().contains("waiting for another process"));
    lock.unlock().unwrap();
    job.wait().expect(0, &[]);
}
