//! The `wordcount` command from one run to the next.

use crate::{WORDCOUNT, wordcount};
use leister_acceptance::process::Process;
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::wait_until;

#[test]
fn a_second_run_reads_only_what_is_new_and_says_so() {
    let sandbox = Sandbox::default();
    sandbox.write("in/a.txt", "to be or\nnot to be\n");
    wordcount(&sandbox, "in out")
        .expect(0, &["done: 2 records read, 4 written, 0 late, 0 dead; txid 1"]);
    assert_eq!(sandbox.output("out"), "be,2\nnot,1\nor,1\nto,2\n");

    let state = sandbox.contents(".leister/wordcount");
    wordcount(&sandbox, "./in/ out").expect(0, &["resuming after txid 1", "nothing new"]);
    assert_eq!(sandbox.contents(".leister/wordcount"), state);

    sandbox.append("in/a.txt", "be\n");
    sandbox.write("in/deep/b.txt", "say \"a,b\"\n");
    sandbox.write("in/.hidden", "not input\n");
    wordcount(&sandbox, "in out --workers 3 --backend memory").expect(0, &["done: 2 records read"]);
    assert_eq!(sandbox.list("out"), ["totals.csv"]);
    assert_eq!(sandbox.output("out"), "\"\"\"a,b\"\"\",1\nbe,3\nnot,1\nor,1\nsay,1\nto,2\n");
}

#[test]
fn a_changed_path_is_refused_and_fresh_starts_again() {
    let sandbox = Sandbox::default();
    sandbox.write("a.txt", "a\n");
    sandbox.write("b.txt", "b\n");
    wordcount(&sandbox, "a.txt out").expect(0, &[]);
    let state = sandbox.contents(".leister");
    wordcount(&sandbox, "b.txt out").expect(2, &["a.txt in earlier runs", "--fresh", "--state"]);
    wordcount(&sandbox, "a.txt elsewhere").expect(2, &["the export \"totals\" was"]);
    wordcount(&sandbox, "b.txt out --state other").expect(2, &["already holds \"totals.csv\""]);
    assert_eq!(sandbox.contents(".leister"), state);
    wordcount(&sandbox, "b.txt out --fresh").expect(0, &["txid 1"]);
    assert_eq!(sandbox.output("out"), "b,1\n");
}

#[test]
fn a_job_never_reads_its_own_output() {
    let sandbox = Sandbox::default();
    sandbox.write("a.txt", "a\n");
    for _ in 0..2 {
        wordcount(&sandbox, ". out --state state").expect(0, &[]);
        assert_eq!(sandbox.output("out"), "a,1\n");
    }
    wordcount(&sandbox, "out out").expect(2, &["own output"]);
    wordcount(&sandbox, "a.txt new --state new/state").expect(2, &["keep the two apart"]);
}

#[test]
fn a_job_whose_state_is_deleted_commits_nothing_more() {
    let sandbox = Sandbox::default();
    sandbox.write("in", "a\n");
    let job = Process::start(&sandbox, WORDCOUNT, "in out --follow");
    wait_until("the line is exported", || sandbox.output("out") == "a,1\n");
    std::fs::remove_dir_all(sandbox.path(".leister")).unwrap();
    sandbox.append("in", "a\n");
    job.wait().expect(1, &["removed or moved while the job was running", "--fresh"]);
    assert_eq!(sandbox.output("out"), "a,1\n");
}

#[test]
fn a_signal_ends_a_following_job_with_a_last_export_and_the_lock_keeps_others_out() {
    for signal in ["INT", "TERM"] {
        let sandbox = Sandbox::default();
        sandbox.write("in/a.txt", "one\ntw");
        let job = Process::start(&sandbox, WORDCOUNT, "in out --follow");
        wait_until("the first line is exported", || sandbox.output("out") == "one,1\n");
        wordcount(&sandbox, "in out").expect(1, &["another process is running on this state"]);

        sandbox.append("in/a.txt", "o\nunfinished");
        sandbox.write("in/b.txt", "one\n");
        wait_until("the new lines are exported", || sandbox.output("out") == "one,2\ntwo,1\n");
        std::fs::remove_file(sandbox.path("out/totals.csv")).unwrap();
        job.signal(signal);
        job.wait().expect(0, &["stopped: 3 records read"]);
        assert_eq!(sandbox.output("out"), "one,2\ntwo,1\n");
    }
}

#[test]
fn wrong_options_end_with_status_2_and_the_rule() {
    let sandbox = Sandbox::default();
    sandbox.write("a.txt", "a\n");
    wordcount(&sandbox, "--help").expect(0, &["<INPUT> <OUTPUT>", "--max-pending <N>"]);
    for (option, rule) in [
        ("--workers 0", "from 1 to 256"),
        ("--workers 100000", "from 1 to 256"),
        ("--batch-size 0", "at least 1"),
        ("--max-pending 0", "from 1 to 1024"),
        ("--memory 12", "at least 1MiB"),
        ("--memory lots", "256MiB"),
        ("--batch-timeout 5", "with its unit"),
        ("--folow", "--follow"),
    ] {
        wordcount(&sandbox, &format!("a.txt out {option}")).expect(2, &[rule]);
    }
    assert_eq!(sandbox.list(""), ["a.txt"]);
}
