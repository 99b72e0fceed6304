//! `kill -9` at any moment, with the worker count changed in between.

use fastrand::Rng;
use leister_acceptance::process::{Process, local_points};
use leister_acceptance::sandbox::{Sandbox, random_text, totals};
use std::process::Command;
use std::time::{Duration, Instant};

fn start(sandbox: &Sandbox, rng: &mut Rng, options: &str, kill_at: &str) -> Process {
    let mut command = Command::new(env!("CARGO_BIN_EXE_killable"));
    command.current_dir(sandbox.path("")).env("KILL_AT", kill_at).args(options.split_whitespace());
    Process::spawn(command.args(["--workers", &rng.usize(1..5).to_string()]))
}

/// Says whether the fault struck. Whatever is visible afterwards must be committed input.
fn run_until(sandbox: &Sandbox, rng: &mut Rng, options: &str, kill_at: &str, text: &str) -> bool {
    let ended = start(sandbox, rng, options, kill_at).wait();
    assert!(matches!(ended.code, None | Some(0)), "at {kill_at}: {}", ended.said);
    assert!(text.starts_with(&sandbox.output("copy")), "at {kill_at}");
    ended.code.is_none()
}

fn finish_and_check(sandbox: &Sandbox, rng: &mut Rng, options: &str, text: &str) {
    start(sandbox, rng, options, "").wait().expect(0, &[]);
    assert!(sandbox.output("out") == totals(text), "the counts are wrong");
    assert!(sandbox.output("copy") == text, "the copy is wrong");
    assert!(sandbox.list("copy").iter().all(|name| !name.starts_with('.')));
}

fn with_input(text: &str) -> Sandbox {
    let sandbox = Sandbox::default();
    sandbox.write("in", text);
    sandbox
}

#[test]
fn counts_are_exact_after_kills_at_seeded_moments() {
    // So little memory that the kills also land in evictions, flushes and snapshots.
    let (rng, options) = (&mut Rng::with_seed(6), "--memory 1MiB --roll-interval 20ms");
    let mut text = random_text(rng, 5000, 20_000);
    let (sandbox, started) = (with_input(&text), Instant::now());
    finish_and_check(&sandbox, rng, options, &text);
    let (one_run, mut killed) = (started.elapsed(), 0);
    for _ in 0..30 {
        let more = random_text(rng, 2500, 20_000);
        sandbox.append("in", &more);
        text += &more;
        let job = start(&sandbox, rng, options, "");
        std::thread::sleep(one_run.mul_f64(rng.f64()).min(Duration::from_secs(1)));
        let ended = job.kill();
        assert!(matches!(ended.code, None | Some(0)), "{}", ended.said);
        killed += usize::from(ended.code.is_none());
    }
    finish_and_check(&sandbox, rng, options, &text);
    assert!(killed > 0);
    assert!(
        sandbox.list(".leister/killable/changelog").iter().any(|name| name.ends_with("snapshot"))
    );
    assert!(sandbox.path(".leister/killable/store").exists());
}

#[test]
fn counts_are_exact_after_a_kill_at_each_step_of_a_transaction() {
    let (rng, options) = (&mut Rng::with_seed(7), "--batch-size 20 --roll-interval 0s");
    let text = random_text(rng, 100, 30);
    for point in local_points() {
        let sandbox = with_input(&text);
        for txid in [1, 3, 5] {
            assert!(run_until(&sandbox, rng, options, &format!("{point:?}:{txid}"), &text));
        }
        finish_and_check(&sandbox, rng, options, &text);
    }
}

#[test]
fn counts_are_exact_after_a_kill_at_every_change_to_the_disk() {
    let rng = &mut Rng::with_seed(8);
    let text = random_text(rng, 60, 30);
    for options in ["--batch-size 20 --roll-interval 0s", "--batch-size 20"] {
        let kills = (0..).take_while(|changes| {
            let sandbox = with_input(&text);
            let killed = run_until(&sandbox, rng, options, &format!("disk:{changes}"), &text);
            finish_and_check(&sandbox, rng, options, &text);
            killed
        });
        assert!(kills.count() > 40);
    }
}

#[test]
fn counts_are_exact_after_a_kill_at_every_step_of_recovery() {
    let (rng, options) = (&mut Rng::with_seed(9), "--batch-size 20 --roll-interval 0s");
    let text = random_text(rng, 60, 30);
    for first in ["Prepared:2", "Committed:2"] {
        let kills = (0..).take_while(|changes| {
            let sandbox = with_input(&text);
            assert!(run_until(&sandbox, rng, options, first, &text));
            let killed = run_until(&sandbox, rng, options, &format!("disk:{changes}"), &text);
            finish_and_check(&sandbox, rng, options, &text);
            killed
        });
        assert!(kills.count() > 20);
    }
}

#[test]
fn the_chaos_command_finds_every_result_exact() {
    let ended = Process::start(&Sandbox::default(), env!("CARGO_BIN_EXE_chaos"), "kills 10").wait();
    ended.expect(0, &["10 kills", "is exact"]);
}
