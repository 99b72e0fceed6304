//! Leister as its users meet it. One binary, so that it links once.

mod bad_input;
mod command;
mod files;
mod kill;
mod rotation;
mod transactions;

use leister_acceptance::process::{Ended, Process};
use leister_acceptance::sandbox::Sandbox;

const WORDCOUNT: &str = env!("CARGO_BIN_EXE_wordcount");

fn wordcount(sandbox: &Sandbox, args: &str) -> Ended {
    Process::start(sandbox, WORDCOUNT, args).wait()
}
