//! The connector `http`, against a server that the test controls.

use crate::{LEISTER, leister, run, table};
use leister::testing::{Fault, Faults, Point};
use leister_acceptance::process::{Process, local_points};
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::{MockHttp, Received, Reply, wait_until};
use leister_sql::conformance::{SinkFixture, TestRow, check_sink};
use std::collections::BTreeSet;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering};

fn alerts_to(url: &str, columns: &str, more: &str) -> String {
    format!(
        "CREATE TABLE alerts ({columns})
         WITH ('connector' = 'http', 'url' = '{url}', 'format' = 'json'{more});"
    )
}

/// A job that sends each number in the file `t`.
fn job(url: &str, more: &str) -> String {
    table("t", "n INT", "csv", "")
        + &alerts_to(url, "n INT", more)
        + "INSERT INTO alerts SELECT n FROM t"
}

fn accepting() -> MockHttp {
    MockHttp::start(|_| Some(Reply::new(204, "")))
}

fn body(request: &Received) -> String {
    String::from_utf8(request.body.clone()).unwrap()
}

/// The bodies that a server would act on if it dropped each key that it had seen.
fn distinct_bodies(server: &MockHttp) -> Vec<String> {
    let mut keys = BTreeSet::new();
    let is_new =
        |request: &&Received| keys.insert(request.header("idempotency-key").unwrap().to_owned());
    server.received().iter().filter(is_new).map(body).collect()
}

fn bodies(numbers: impl IntoIterator<Item = u32>) -> Vec<String> {
    numbers.into_iter().map(|n| format!(r#"{{"n":{n}}}"#)).collect()
}

#[test]
fn each_row_is_one_request_and_a_later_run_repeats_none() {
    let server = accepting();
    let sandbox = Sandbox::default();
    let sql = job(&format!("{}/hook?a=1", server.url()), ", 'headers.X-Team' = 'ops'");
    sandbox.write("t", "1\n1\n2\n");
    run(&sandbox, &sql, "").expect(0, &["at-least-once; the sink \"alerts\" may repeat"]);
    sandbox.append("t", "3\n");
    (0..2).for_each(|_| run(&sandbox, &sql, "").expect(0, &[]));
    leister(&sandbox, "check job.sql").expect(0, &["at-least-once"]);
    sandbox.append("t", "4\n");
    run(&sandbox, &sql, "--rehearse").expect(0, &[r#"{"n":4}"#]);

    assert_eq!(distinct_bodies(&server), bodies([1, 1, 2, 3]));
    assert_eq!(server.received().len(), 4);
    let first = &server.received()[0];
    assert_eq!((&*first.method, &*first.path), ("POST", "/hook?a=1"));
    assert_eq!(first.header("x-team"), Some("ops"));
    assert_eq!(first.header("content-type"), Some("application/json"));
}

#[test]
fn nothing_is_sent_before_its_commit_and_a_crash_at_any_point_loses_nothing() {
    for point in local_points() {
        let server = accepting();
        let sandbox = Sandbox::default();
        sandbox.write("in", "1\n2\n3\n4\n");
        let sql = job(&server.url(), "").replace("'t'", "'${input}'");
        let job = crate::topology(&sandbox, &sql).unwrap();
        let options = sandbox.options().batch_size(2);
        job.run(options.clone().faults(&Faults::new().at(point, 1, Fault::Crash))).unwrap_err();
        if point == Point::Prepared {
            assert!(server.received().is_empty());
        }
        job.run(options).unwrap();
        assert_eq!(distinct_bodies(&server), bodies(1..=4), "{point:?}");
    }
}

#[test]
fn a_request_that_was_cut_off_is_sent_again_with_its_key_even_from_a_new_machine() {
    let status = Arc::new(AtomicU16::new(503));
    let answer = status.clone();
    let server = MockHttp::start(move |request| {
        let is_first = request.body == br#"{"n":1}"#;
        Some(Reply::new(if is_first { 200 } else { answer.load(Ordering::SeqCst) }, ""))
    });
    let sandbox = Sandbox::default();
    sandbox.write("t", "1\n2\n3\n");
    let sql = job(&server.url(), "");
    sandbox.write("job.sql", &sql);
    let log = format!("--changelog file://{}", sandbox.path("log").display());
    let process = Process::start(&sandbox, LEISTER, &format!("run job.sql --state state {log}"));
    wait_until("the second row has been tried twice", || server.received().len() >= 3);
    assert!(process.kill().was_killed());
    let first_tries =
        server.received().iter().filter(|request| body(request) == bodies([1])[0]).count();
    assert_eq!(first_tries, 1);

    std::fs::remove_dir_all(sandbox.path("state")).unwrap();
    status.store(200, Ordering::SeqCst);
    run(&sandbox, &sql, &log).expect(0, &[]);
    assert_eq!(distinct_bodies(&server), bodies(1..=3));
}

#[test]
fn a_job_waits_through_lost_replies_and_outages() {
    let calls = AtomicUsize::new(0);
    let server = MockHttp::start(move |_| match calls.fetch_add(1, Ordering::SeqCst) {
        0 => None,
        1 => Some(Reply::new(429, "").header("Retry-After", "1")),
        3 => Some(Reply::new(502, "")),
        _ => Some(Reply::new(200, "")),
    });
    let sandbox = Sandbox::default();
    sandbox.write("t", "1\n2\n");
    sandbox.write("job.sql", job(&server.url(), ""));
    server.set_down(true);
    let process = Process::start(&sandbox, LEISTER, "run job.sql --state state");
    wait_until("the job tells of the outage", || process.said().contains(&server.url()));
    server.set_down(false);
    process.wait().expect(0, &["has asked for a pause"]);
    assert_eq!(Vec::from_iter(server.received().iter().map(body)), bodies([1, 1, 1, 2, 2]));
    assert_eq!(distinct_bodies(&server), bodies([1, 2]));
}

#[test]
fn a_refused_request_stops_the_job_and_is_kept_until_it_is_taken_or_given_up() {
    let server = MockHttp::start(|request| {
        Some(match (&*request.path, &request.body[..]) {
            ("/old", _) => Reply::new(301, "").header("Location", "/new"),
            (_, br#"{"n":2}"#) => Reply::new(422, ""),
            _ => Reply::new(200, ""),
        })
    });
    let sandbox = Sandbox::default();
    let url = |path: &str| format!("{}/{path}", server.url());
    sandbox.write("t", "1\n2\n3\n");
    run(&sandbox, &job(&url("old"), ""), "").expect(1, &["301", "the URL that it redirects to"]);
    run(&sandbox, &job(&url("new"), ""), "")
        .expect(1, &["422", "n\\\":2", "'accept-statuses' = '422'"]);
    run(&sandbox, &job(&url("new"), ", 'accept-statuses' = '422'"), "").expect(0, &[]);
    assert_eq!(distinct_bodies(&server), bodies(1..=3));
}

#[test]
fn a_keyed_table_gets_new_rows_and_deletes_which_may_find_nothing() {
    let server = MockHttp::start(|request| {
        Some(Reply::new(if request.method == "DELETE" { 404 } else { 200 }, ""))
    });
    let sandbox = Sandbox::default();
    let sql = table("t", "k STRING, n INT", "csv", "")
        + &alerts_to(&server.url(), "k STRING, n INT, PRIMARY KEY (k) NOT ENFORCED", "")
        + "INSERT INTO alerts SELECT k, SUM(n) FROM t GROUP BY k HAVING SUM(n) > 5";
    for row in ["a,4\n", "a,4\n", "a,0\n", "a,-7\n"] {
        sandbox.append("t", row);
        run(&sandbox, &sql, "").expect(0, &[]);
    }
    let requests = server.received();
    let requests =
        Vec::from_iter(requests.iter().map(|one| format!("{} {}", one.method, body(one))));
    assert_eq!(requests, [r#"POST {"k":"a","n":8}"#, r#"DELETE {"k":"a","n":null}"#]);
}

#[test]
fn secrets_reach_a_trusted_server_and_are_in_no_message_and_no_stored_file() {
    let server = MockHttp::start_secure(|request| {
        let is_right = request.header("authorization") == Some("Bearer zk7");
        Some(Reply::new(if is_right { 200 } else { 401 }, format!("{request:?}")))
    });
    let sandbox = Sandbox::default();
    sandbox.write("t", "1\n");
    let start = |command: &str, token: &str, more: &str| {
        let header = format!(", 'headers.Authorization' = 'Bearer ${{env:TOKEN}}'{more}");
        sandbox.write("job.sql", job("${env:HOOK}", &header));
        let mut leister = Command::new(LEISTER);
        leister.args(command.split(' ')).arg("job.sql").current_dir(sandbox.path(""));
        leister.env("HOOK", format!("{}/xq9", server.url())).env("TOKEN", token);
        let ended = Process::spawn(&mut leister).wait();
        assert!(!ended.said.contains("xq9") && !ended.said.contains("zk7"), "{}", ended.said);
        ended
    };
    let trust = format!(", 'ssl.truststore.location' = '{}'", server.ca().display());
    start("check", "zk7", "").expect(0, &["json to https://127.0.0.1:"]);
    start("check", "zk7\r\nHost: other", "").expect(2, &["a line break"]);
    start("run --state state", "zk7", "").expect(2, &["certificate", "'ssl.truststore.location'"]);
    start("run --state state", "zk7-old", &trust).expect(1, &["401", "check the login"]);
    start("run --state state", "zk7", &trust).expect(0, &[]);
    assert_eq!(server.received().last().unwrap().path, "/xq9");
    assert_eq!(distinct_bodies(&server), bodies([1]));
    for (path, bytes) in sandbox.contents("state") {
        let text = String::from_utf8_lossy(&bytes);
        assert!(!text.contains("/xq9") && !text.contains("Bearer zk7"), "{}", path.display());
    }
}

/// A server that drops each key which it has seen.
#[derive(Default)]
struct IdempotentServer(Option<MockHttp>);

impl SinkFixture for IdempotentServer {
    fn create(&mut self) -> leister::Result<String> {
        let url = self.0.insert(accepting()).url();
        Ok(format!("'connector' = 'http', 'url' = '{url}', 'format' = 'json'"))
    }

    fn rows(&mut self) -> leister::Result<Vec<TestRow>> {
        let row = |body: String| {
            let row: serde_json::Value = serde_json::from_str(&body).unwrap();
            TestRow { id: row["id"].as_i64().unwrap(), note: row["note"].as_str().unwrap().into() }
        };
        Ok(self.0.iter().flat_map(distinct_bodies).map(row).collect())
    }
}

#[test]
fn the_connector_conforms_with_a_server_that_heeds_idempotency_keys() {
    check_sink(|sql| sql, &mut IdempotentServer::default()).unwrap();
}
