//! A word count that also copies its lines, and kills itself where `KILL_AT` says.

use leister::aggregate::Count;
use leister::text::{self, Text};
use leister::{App, Options, files};
use leister_acceptance::process::faults_from_environment;

fn main() -> std::process::ExitCode {
    let options = Options::new().faults(&faults_from_environment());
    App::new("killable").defaults(options).main(|topology, _| {
        let lines = topology.stream("lines", files::lines("in"));
        lines.sink("copy", files::text("copy"));
        lines
            .each(|line, words| words.emit_all(text::words(line)))
            .group_by(Text::clone)
            .persistent_aggregate("counts", Count)
            .export("totals", files::csv("out"));
        Ok(())
    })
}
