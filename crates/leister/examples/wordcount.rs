//! Counts the words in text files. Kill it and run it again: the counts are exact.

use leister::aggregate::Count;
use leister::text::{self, Text};
use leister::{App, files};

fn main() -> std::process::ExitCode {
    App::new("wordcount")
        .about("Counts words, and remembers how far it has read")
        .arg("INPUT", "A text file, a folder or a glob")
        .arg("OUTPUT", "The folder for totals.csv")
        .main(|topology, args| {
            topology
                .stream("lines", files::lines(args.path("INPUT")?))
                .each(|line, words| words.emit_all(text::words(line)))
                .group_by(Text::clone)
                .persistent_aggregate("counts", Count)
                .export("totals", files::csv(args.path("OUTPUT")?));
            Ok(())
        })
}
