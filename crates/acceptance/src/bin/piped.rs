//! Copies standard input to the folder `copy`.

use leister::{App, Guarantee, files};

fn main() -> std::process::ExitCode {
    App::new("piped").main(|topology, _| {
        topology.accept(Guarantee::AtMostOnce);
        topology.stream("lines", files::stdin()).sink("copy", files::text("copy"));
        Ok(())
    })
}
