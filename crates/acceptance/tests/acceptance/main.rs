//! Leister as its users meet it. One binary, so that it links once.

mod bad_input;
mod books;
mod changelog;
mod cluster;
mod command;
mod databases;
mod dead_letters;
mod examples;
mod files;
mod golden;
mod joins;
mod kafka;
mod keyed;
mod kill;
mod memory;
mod outside;
mod packed;
mod page;
mod queries;
mod rotation;
mod spouts;
mod streams;
mod transactions;
mod ttl;
mod typed_files;
mod upgrades;
mod watermarks;
mod why;
mod windows;

use leister_acceptance::process::{Ended, Process};
use leister_acceptance::sandbox::Sandbox;

const WORDCOUNT: &str = env!("CARGO_BIN_EXE_wordcount");

fn wordcount(sandbox: &Sandbox, args: &str) -> Ended {
    Process::start(sandbox, WORDCOUNT, args).wait()
}
