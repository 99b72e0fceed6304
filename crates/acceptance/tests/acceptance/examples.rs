//! The examples, as commands.

use crate::WORDCOUNT;
use leister_acceptance::http::Client;
use leister_acceptance::process::Process;
use leister_acceptance::sandbox::{Sandbox, count_words, random_text};
use leister_acceptance::wait_until;
use serde_json::Value;
use std::collections::BTreeMap;

/// Kills the example three times, each just after it has written to `database`, and runs it out.
fn run_with_kills(sandbox: &Sandbox, program: &str, args: &str, database: &str) {
    let args = format!("{args} --batch-size 10");
    for workers in 1..=3 {
        let read = || std::fs::read(sandbox.path(database)).ok();
        let (before, mut job) =
            (read(), Process::start(sandbox, program, &format!("{args} --workers {workers}")));
        wait_until("it writes", || read() != before || job.has_ended());
        job.kill();
    }
    Process::start(sandbox, program, &args)
        .wait()
        .expect(0, &["guarantee: exactly-once", "does not write conditionally"]);
}

fn counts(sandbox: &Sandbox, database: &str) -> BTreeMap<String, u64> {
    let rows: BTreeMap<String, Value> =
        serde_json::from_slice(&std::fs::read(sandbox.path(database)).unwrap()).unwrap();
    rows.into_iter()
        .map(|(key, row)| (key, row["count"].as_u64().unwrap()))
        .filter(|(_, count)| *count > 0)
        .collect()
}

#[test]
fn the_global_count_is_exact() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "a line\n".repeat(500));
    run_with_kills(&sandbox, env!("CARGO_BIN_EXE_global_count"), "in db.json out", "db.json");
    assert_eq!(counts(&sandbox, "db.json")["lines"], 500);
    assert_eq!(
        sandbox.output("out"),
        String::from_iter((1..=50).map(|txid| format!("{txid},{txid}0\n")))
    );
}

#[test]
fn two_databases_stay_in_step() {
    let (sandbox, text) =
        (Sandbox::default(), random_text(&mut fastrand::Rng::with_seed(11), 500, 70));
    sandbox.write("in", &text);
    run_with_kills(
        &sandbox,
        env!("CARGO_BIN_EXE_two_databases"),
        "in words.json buckets.json",
        "words.json",
    );
    assert_eq!(counts(&sandbox, "words.json"), count_words(&text));
    let buckets =
        String::from_iter(count_words(&text).values().map(|count| format!("{} ", count / 10 * 10)));
    assert_eq!(counts(&sandbox, "buckets.json"), count_words(&buckets));
}

#[test]
fn locations_are_looked_up_over_http() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "7,Oslo\n8,Lima\n7,Pune\n");
    let job = Process::start(
        &sandbox,
        env!("CARGO_BIN_EXE_user_locations"),
        "in db.json --follow --http 0",
    );
    let mut http = Client::connect_to(&job);
    wait_until("they are found", || {
        http.get("/drpc/location/7,8,9").1 == r#"[[7,"Pune"],[8,"Lima"],[9,null]]"#
    });
    assert_eq!(http.get("/drpc/location/seven").0, 400);
}

#[test]
fn wordcount_serves_words_and_asks_for_its_token() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "the cat and the dog\n");
    let mut command = std::process::Command::new(WORDCOUNT);
    command.args("in out --follow --http 0".split(' ')).current_dir(sandbox.path(""));
    let job = Process::spawn(command.env("LEISTER_HTTP_TOKEN", "open-sesame"));
    let mut http = Client::connect_to(&job);
    let mut get = |token| {
        http.send(&format!(
            "GET /drpc/words/the%20dog HTTP/1.1\r\nAuthorization: Bearer {token}\r\n\r\n"
        ))
    };
    wait_until("it has counted", || get("open-sesame") == (200, "[[3]]".into()));
    assert_eq!(get("open").0, 401);
    crate::wordcount(&sandbox, "in new --state other --http 0.0.0.0:0")
        .expect(2, &["LEISTER_HTTP_TOKEN"]);
}
