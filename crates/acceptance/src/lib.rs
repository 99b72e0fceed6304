//! The harness of the acceptance tests and the benchmarks: child processes, real servers, scratch
//! folders, and inputs whose right results are known.

pub mod browser;
pub mod cluster;
pub mod counting;
pub mod crashes;
pub mod http;
pub mod kafka;
pub mod kills;
pub mod log;
pub mod machines;
mod mock_http;
pub mod nexmark;
pub mod pgbouncer;
pub mod process;
pub mod s3;
pub mod sample_files;
pub mod sandbox;
pub mod seaweedfs;
pub mod servers;
pub mod traffic;
pub mod zookeeper;

pub use mock_http::{MockHttp, Received, Reply};

use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

/// How long anything may take before it counts as a hang.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits until `condition` holds, and panics if it never does.
#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// A duration in milliseconds.
pub const fn ms(milliseconds: u64) -> Duration {
    Duration::from_millis(milliseconds)
}

/// Checks that a job fails, and that its error has each of `phrases`.
#[track_caller]
pub fn expect_error<T: std::fmt::Debug>(result: leister::Result<T>, phrases: &[&str]) {
    let error = result.unwrap_err().to_string();
    phrases
        .iter()
        .for_each(|phrase| assert!(error.contains(phrase), "{phrase:?} is not in: {error}"));
}

/// How many rows a state has, whatever their types.
pub fn row_count(job: &leister::Job, state: &str) -> usize {
    job.rows::<serde::de::IgnoredAny, serde::de::IgnoredAny>(state)
        .unwrap()
        .map(Result::unwrap)
        .count()
}

/// The items in order, to compare where order is not promised.
pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

/// The median, the 99th percentile and the worst of some times.
pub fn percentiles(times: Vec<Duration>) -> String {
    let times = sorted(times);
    let ms_at = |share: f64| times[((times.len() - 1) as f64 * share) as usize].as_secs_f64() * 1e3;
    format!(
        "median {:.2} ms, 99th percentile {:.2} ms, worst {:.2} ms",
        ms_at(0.5),
        ms_at(0.99),
        ms_at(1.0)
    )
}

/// A Python with other makers' readers and writers, such as pyarrow, fastavro and PyIceberg.
pub fn python() -> Command {
    let mut command = Command::new(servers::program("python-with-readers"));
    command.env("PYTHONDONTWRITEBYTECODE", "1").env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

/// The input of one of the benchmark kit's workloads.
pub fn kit_input(workload: &str) -> PathBuf {
    let kit = concat!(env!("CARGO_MANIFEST_DIR"), "/../../bench/bench.py");
    assert!(Command::new(kit).args(["data", workload]).output().unwrap().status.success());
    let default = || std::env::home_dir().unwrap().join(".cache/stream-bench");
    let root = std::env::var_os("BENCH_DIR").map_or_else(default, PathBuf::from);
    root.join(format!("data/{workload}-1/input"))
}

/// The Rust in the manual is compiled and run with the tests.
#[cfg(doctest)]
#[doc = include_str!("../../../README.md")]
#[doc = include_str!("../../../docs/reference/rust-api.md")]
#[doc = include_str!("../../../docs/reference/rust-keyed-state.md")]
#[doc = include_str!("../../../docs/reference/rust-windows-and-joins.md")]
#[doc = include_str!("../../../docs/reference/rust-patterns.md")]
#[doc = include_str!("../../../docs/reference/extending.md")]
struct Manual;
