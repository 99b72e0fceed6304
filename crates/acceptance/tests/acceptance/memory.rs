//! The one memory budget, in real processes.

use leister_acceptance::process::Process;
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::{sorted, wait_until};

const STRAIN: &str = env!("CARGO_BIN_EXE_strain");

/// Runs `strain` to its end, checks that each number came out once, and returns its peak in MiB.
fn peak_mib(sandbox: &Sandbox, kind: &str, count: u64, options: &str) -> u64 {
    let ended =
        Process::start(sandbox, STRAIN, &format!("{kind} {count} --memory 16MiB {options}")).wait();
    ended.expect(0, &[]);
    let numbers = sorted(sandbox.output("out").lines().map(|line| line.parse::<u64>().unwrap()));
    assert!(numbers.into_iter().eq(0..count));
    let (_, peak) = ended.said.split_once("VmHWM:").unwrap();
    peak.split_whitespace().next().unwrap().parse::<u64>().unwrap() >> 10
}

#[test]
fn state_of_ten_times_the_budget_stays_near_it_with_any_partitions_and_a_stalled_sink() {
    let empty = peak_mib(&Sandbox::default(), "rows", 4, "--workers 2");
    for partitions in [4, 64] {
        let peak = peak_mib(
            &Sandbox::default(),
            "rows",
            160_000,
            &format!("--workers 2 --partitions {partitions}"),
        );
        assert!(peak < empty + 48, "{peak} MiB, against {empty} MiB with no state");
    }
}

#[test]
fn timers_that_are_due_at_once_fire_once_through_a_kill() {
    let sandbox = Sandbox::default();
    let job = Process::start(&sandbox, STRAIN, "timers 100000 --memory 16MiB --roll-interval 0s");
    wait_until("the first have fired", || !sandbox.output("out").is_empty());
    job.kill();
    peak_mib(&sandbox, "timers", 100_000, "--workers 3");
}
