//! The `leister` command, and SQL, as users meet them.

mod alter_table;
mod apply;
mod cluster;
mod collecting_aggregates;
mod command;
mod conformance;
mod databases;
mod debezium;
mod differential;
mod edits;
mod failing_expressions;
mod file_lookups;
mod files;
mod float_sums;
mod folder;
mod function_calls;
mod function_page;
mod function_values;
mod golden;
mod group_windows;
mod history;
mod http_sink;
mod iceberg;
mod job_tests;
mod kafka;
mod kafka_topic_changes;
mod large_joins;
mod large_keys;
mod large_partitions;
mod large_windows;
mod library;
mod lookups;
mod manual;
mod monitoring;
mod nexmark;
mod partition_folders;
mod partitions;
mod patterns;
mod postgres_cdc;
mod postgres_scans;
mod random_aggregates;
mod random_edits;
mod random_joins;
mod random_patterns;
mod random_windows;
mod recompute;
mod recomputed_outputs;
mod refusals;
mod rehearsal;
mod replays;
mod replays_and_edits;
mod s3;
mod schemas;
mod secrets;
mod sorting;
mod statements;
mod subqueries;
mod table_edits;
mod time;
mod time_properties;
mod tools;
mod updating;
mod upkeep;

use leister::{Result, Topology};
use leister_acceptance::process::{Ended, Process};
use leister_acceptance::sandbox::Sandbox;
use leister_sql::SqlJob;

const LEISTER: &str = env!("CARGO_BIN_EXE_leister");

fn leister(sandbox: &Sandbox, args: &str) -> Ended {
    Process::start(sandbox, LEISTER, args).wait()
}

/// Writes `job.sql`, and runs it with the state in `state`.
fn run(sandbox: &Sandbox, sql: &str, options: &str) -> Ended {
    sandbox.write("job.sql", sql);
    leister(sandbox, &format!("run job.sql --state state {options}"))
}

/// The job in this process, where `${input}` and `${output}` are the folders `in` and `out`.
fn topology(sandbox: &Sandbox, sql: &str) -> Result<Topology> {
    let variables = [("input", "in"), ("output", "out")]
        .into_iter()
        .filter(|(name, _)| sql.contains(&format!("${{{name}}}")));
    let variables = variables
        .map(|(name, folder)| (name.into(), sandbox.path(folder).display().to_string()))
        .collect();
    let topology = Topology::new("job");
    SqlJob::new("job", "job.sql", sql, &variables)?.build(&topology, false).map(|_| topology)
}

/// A table in the file or folder that has its name. `more` are further options.
fn table(name: &str, columns: &str, format: &str, more: &str) -> String {
    format!(
        "CREATE TABLE {name} ({columns}) WITH ('connector' = 'filesystem', 'path' = '{name}', \
         'format' = '{format}'{more});\n"
    )
}

fn lines(text: &str) -> Vec<&str> {
    leister_acceptance::sorted(text.lines())
}

/// Compares `text` with the file `tests/NAME`. With `UPDATE_SNAPSHOTS=1`, it writes that file first.
fn expect_snapshot(name: &str, text: &str) {
    let path = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(name);
    if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
        std::fs::write(&path, text).unwrap();
    }
    let stored = std::fs::read_to_string(&path).unwrap_or_default();
    assert!(
        stored == text,
        "tests/{name} differs; if that is meant, run with UPDATE_SNAPSHOTS=1. It would be:\n{text}"
    );
}
