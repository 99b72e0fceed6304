//! SQL in a Rust program, with its own functions.

use crate::{lines, table};
use leister::{Error, Topology};
use leister_acceptance::expect_error;
use leister_acceptance::sandbox::Sandbox;
use leister_sql::Sql;

fn job(sandbox: &Sandbox, query: &str) -> leister::Result<Topology> {
    let text = table("t", "name STRING, n INT", "csv", "").replace("'t'", "'${input}'")
        + &table("o", "text STRING, n BIGINT", "csv", "").replace("'o'", "'${output}'")
        + query;
    let half = |n: i64| match n % 2 {
        0 => Ok(n / 2),
        _ => Err(Error::input(format!("{n} is odd"))),
    };
    let topology = Topology::new("job");
    Sql::new(text)
        .var("input", sandbox.path("in").to_str().unwrap())
        .var("output", sandbox.path("out").to_str().unwrap())
        .function("half", half)
        .function("Upper", |text: String| text + "!")
        .function("tag", |name: String, n: Option<i32>, x: f64| format!("{name}:{n:?}:{x}"))
        .add_to(&topology)
        .map(|()| topology)
}

#[test]
fn own_functions_take_nulls_and_wider_types_and_make_bad_records() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "ann,4\nbob,\ncy,3\n");
    let topology =
        job(&sandbox, "INSERT INTO o SELECT TAG(upper(name), n, 2), HALF(n) FROM t").unwrap();
    expect_error(topology.run(sandbox.options()), &["in:3", "3 is odd"]);
    topology.run(sandbox.options().dead_letters(sandbox.path("dead"))).unwrap();
    assert_eq!(lines(&sandbox.output("out")), ["ann!:Some(4):2,2", "bob!:None:2,"]);
    assert_eq!(sandbox.json_output("dead").len(), 1);
}

#[test]
fn a_wrong_call_and_what_is_for_the_command_are_refused() {
    let refused = |query, phrases: &[&str]| expect_error(job(&Sandbox::default(), query), phrases);
    refused(
        "INSERT INTO o SELECT name, HALF(name) FROM t",
        &["SQL:3:28", "HALF cannot take STRING"],
    );
    refused("INSERT INTO o SELECT name, HALF(n, n) FROM t", &["SQL:3:28", "HALF"]);
    refused("INSERT INTO o SELECT name, HALFF(n) FROM t", &["there is no function HALFF"]);
    refused("SELECT name FROM t", &["MATERIALIZED VIEW"]);
}
