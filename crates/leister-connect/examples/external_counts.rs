//! Counts words into memcached, Redis or PostgreSQL, exactly once.

use leister::aggregate::{Count, sum};
use leister::outside::Semantics;
use leister::text::{self, Text};
use leister::{App, Guarantee, files};
use leister_connect::Database;

fn main() -> std::process::ExitCode {
    App::new("external_counts")
        .about("Counts words into a database, as the state named counts")
        .arg("INPUT", "A text file, a folder or a glob")
        .option("store", "URL", "A memcached://, redis:// or postgres:// URL", None)
        .option("semantics", "KIND", "opaque, transactional or non-transactional", Some("opaque"))
        .main(|topology, args| {
            let (database, semantics): (Database, _) = (args.get("store")?, args.get("semantics")?);
            if semantics == Semantics::NonTransactional {
                topology.accept(Guarantee::AtLeastOnce);
            }
            let counts = topology
                .stream("lines", files::lines(args.path("INPUT")?))
                .each(|line, words| words.emit_all(text::words(line)))
                .group_by(Text::clone)
                .persistent_aggregate_in("counts", database.map(semantics), Count);

            topology
                .query("words")
                .each(|line, words| words.emit_all(text::words(line)))
                .state_query(&counts, Text::clone)
                .aggregate(sum(|(_, count): &(Text, Option<u64>)| count.unwrap_or(0)))
                .reply();
            Ok(())
        })
}
