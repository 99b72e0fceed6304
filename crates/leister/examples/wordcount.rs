//! Counts the words in text files. Kill it and run it again: the counts are exact.

use leister::aggregate::{Count, sum};
use leister::text::{self, Text};
use leister::{App, files};

fn main() -> std::process::ExitCode {
    App::new("wordcount")
        .about("Counts words, and remembers how far it has read")
        .arg("INPUT", "A text file, a folder or a glob")
        .arg("OUTPUT", "The folder for totals.csv")
        .main(|topology, args| {
            let counts = topology
                .stream("lines", files::lines(args.path("INPUT")?))
                .each(|line, words| words.emit_all(text::words(line)))
                .group_by_ref(|word| word)
                .persistent_aggregate("counts", Count);
            counts.export("totals", files::csv(args.path("OUTPUT")?));

            // With --http, GET /drpc/words/cat%20dog adds up the counts of those words.
            topology
                .query("words")
                .each(|line, words| words.emit_all(text::words(line)))
                .state_query(&counts, Text::clone)
                .aggregate(sum(|(_, count): &(Text, Option<u64>)| count.unwrap_or(0)))
                .reply();
            Ok(())
        })
}
