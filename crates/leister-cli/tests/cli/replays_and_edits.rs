//! A bad record counts once when it is both repaired and accepted by an edit, in either order.

use crate::kafka::{TOTALS, table_in};
use crate::replays::{KEEP, listed, repair, replay};
use crate::s3::in_s3;
use crate::{leister, lines, run, table};
use leister_acceptance::kafka::Broker;
use leister_acceptance::s3::S3;
use leister_acceptance::sandbox::Sandbox;
use std::process::Command;

const STRICT: &str = "CAST(n AS INT)";
/// Counts 1000 for a record that is not a number, so that an original shows in the total.
const LENIENT: &str = "COALESCE(TRY_CAST(n AS INT), 1000)";
const COLUMNS: &str = "k STRING, n STRING";

fn totals(input: &str, amount: &str) -> String {
    format!("{input}{}", table("totals", TOTALS, "csv", ""))
        + &format!("INSERT INTO totals SELECT k, SUM({amount}) FROM t GROUP BY k")
}

fn of_files(format: &str, amount: &str) -> String {
    totals(&table("t", COLUMNS, format, ""), amount)
}

/// Runs the job, and checks its totals.
#[track_caller]
fn expect_totals(sandbox: &Sandbox, sql: &str, expected: &[&str]) {
    run(sandbox, sql, KEEP).expect(0, &[]);
    assert_eq!(lines(&sandbox.output("totals")), expected);
}

#[test]
fn an_edit_reads_a_repaired_record_in_place_of_its_original() {
    for (format, input) in [
        ("csv", "a,ten\na,1\nb,ten\na,\"two\nlines\"\r\na,ten"),
        (
            "json",
            r#"[{"k":"a","n":"ten"},{"k":"a","n":"1"},{"k":"b","n":"ten"},
                {"k":"a","n":"two lines"},{"k":"a","n":"ten"}]"#,
        ),
    ] {
        let sandbox = Sandbox::default();
        sandbox.write("t", input);
        expect_totals(&sandbox, &of_files(format, STRICT), &["a,1"]);
        let letters = listed(&sandbox);
        let letters = Vec::from_iter(letters.lines());
        let fixed = [letters[0], letters[3]].map(|letter| {
            let (head, record) = letter.split_once(r#""record":"#).unwrap();
            format!(r#"{head}"record":{}"#, record.replace("ten", "10"))
        });
        let fixed = fixed.join("\n");
        replay(&sandbox, &fixed).expect(0, &["will read 2 records"]);
        expect_totals(&sandbox, &of_files(format, STRICT), &["a,21"]);
        expect_totals(&sandbox, &of_files(format, LENIENT), &["a,1021", "b,1000"]);
        assert_eq!(listed(&sandbox), "");
    }
}

#[test]
fn an_original_is_found_in_a_rotated_and_compressed_file_and_not_in_another_of_its_name() {
    let sandbox = Sandbox::default();
    let strict = of_files("csv", STRICT);
    sandbox.write("t/app.log", "a,1\na,ten\n");
    expect_totals(&sandbox, &strict, &["a,1"]);
    sandbox.rename("t/app.log", "t/app.log.1");
    sandbox.write("t/app.log", "b,2\nb,ten\n");
    expect_totals(&sandbox, &strict, &["a,1", "b,2"]);
    let second = listed(&sandbox).lines().nth(1).unwrap().replace("b,ten", "b,10");
    replay(&sandbox, &second).expect(0, &["will read 1 record"]);
    assert!(listed(&sandbox).contains("a,ten") && !listed(&sandbox).contains("b,ten"));
    sandbox.rename("t/app.log.1", "t/app.log.2");
    sandbox.rename("t/app.log", "t/app.log.1");
    assert!(Command::new("gzip").arg(sandbox.path("t/app.log.1")).status().unwrap().success());
    sandbox.write("t/app.log", "c,3\nc,100\n");
    expect_totals(&sandbox, &strict, &["a,1", "b,12", "c,103"]);
    expect_totals(&sandbox, &of_files("csv", LENIENT), &["a,1001", "b,12", "c,103"]);
}

#[test]
fn a_letter_with_no_id_replaces_the_record_in_its_line() {
    let sandbox = Sandbox::default();
    sandbox.write("t", "a,1\na,ten\na,100\n");
    expect_totals(&sandbox, &of_files("csv", STRICT), &["a,101"]);
    replay(&sandbox, r#"{"source":"t","position":"t:2","record":"a,10"}"#).expect(0, &[]);
    expect_totals(&sandbox, &of_files("csv", LENIENT), &["a,111"]);
}

#[test]
fn a_second_repair_takes_the_place_of_the_first() {
    let sandbox = Sandbox::default();
    let strict = of_files("csv", STRICT);
    sandbox.write("t", "a,1\na,ten\n");
    expect_totals(&sandbox, &strict, &["a,1"]);
    repair(&sandbox, "a,ten", "a,tem").expect(0, &[]);
    expect_totals(&sandbox, &strict, &["a,1"]);
    repair(&sandbox, "a,tem", "a,10").expect(0, &[]);
    expect_totals(&sandbox, &strict, &["a,11"]);
    expect_totals(&sandbox, &of_files("csv", LENIENT), &["a,11"]);
}

#[test]
fn a_letter_whose_original_an_edit_has_accepted_is_not_replayed() {
    let sandbox = Sandbox::default();
    sandbox.write("t", "a,1\na,ten\na,two\n");
    expect_totals(&sandbox, &of_files("csv", STRICT), &["a,1"]);
    let fixed = listed(&sandbox).replace("a,ten", "a,10").replace("a,two", "a,2");
    let edited = of_files("csv", "CAST(REPLACE(n, 'ten', '10') AS INT)");
    expect_totals(&sandbox, &edited, &["a,11"]);
    assert!(listed(&sandbox).contains("a,two") && !listed(&sandbox).contains("a,ten"));
    replay(&sandbox, &fixed).expect(0, &["read 1 record; it has accepted the originals of 1"]);
    sandbox.append("t", "a,six\n");
    expect_totals(&sandbox, &edited, &["a,13"]);
    repair(&sandbox, "a,six", "a,6").expect(0, &["will read 1 record"]);
    expect_totals(&sandbox, &edited, &["a,19"]);

    // The way back refuses the first record again.
    expect_totals(&sandbox, &of_files("csv", STRICT), &["a,9"]);
    replay(&sandbox, &fixed).expect(0, &["read 1 record; 1 record had been replayed"]);
    expect_totals(&sandbox, &of_files("csv", STRICT), &["a,19"]);
}

#[test]
fn a_letter_that_is_withdrawn_after_an_edit_is_listed_again() {
    let sandbox = Sandbox::default();
    sandbox.write("t", "a,1\na,ten\n");
    expect_totals(&sandbox, &of_files("csv", STRICT), &["a,1"]);
    let letter = listed(&sandbox);
    repair(&sandbox, "a,ten", "a,tem").expect(0, &[]);
    run(&sandbox, &of_files("csv", "2 * CAST(n AS INT)"), "").expect(1, &["replay 1"]);
    leister(&sandbox, "dead-letters withdraw --state state").expect(0, &["withdrew 1 record"]);
    assert_eq!(listed(&sandbox), letter);
}

#[test]
fn an_edit_skips_the_original_of_a_repaired_message() {
    let broker = Broker::start();
    let sandbox = Sandbox::default();
    let name = broker.topic(1);
    let options =
        "'connector' = 'kafka', 'format' = 'csv', 'scan.startup.mode' = 'earliest-offset'";
    let input = table_in(&broker, &name, "t", COLUMNS, options);
    broker.send(&name, ["a,1", "a,ten", "a,100"].map(|value| (0, None::<&str>, Some(value))));
    expect_totals(&sandbox, &totals(&input, STRICT), &["a,101"]);
    repair(&sandbox, "a,ten", "a,10").expect(0, &[]);
    expect_totals(&sandbox, &totals(&input, STRICT), &["a,111"]);
    expect_totals(&sandbox, &totals(&input, LENIENT), &["a,111"]);
}

#[test]
fn an_edit_skips_the_original_of_a_repaired_line_in_s3() {
    let (s3, sandbox) = (S3::start(), Sandbox::default());
    let input = in_s3(&s3, &format!("t ({COLUMNS})"), "in", "csv");
    s3.put("in/x.csv", "k,n\na,1\na,ten\na,100\n");
    expect_totals(&sandbox, &totals(&input, STRICT), &["a,101"]);
    repair(&sandbox, "a,ten", "a,10").expect(0, &[]);
    expect_totals(&sandbox, &totals(&input, LENIENT), &["a,111"]);
}
