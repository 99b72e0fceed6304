//! The commands `dead-letters replay` and `dead-letters withdraw`.

use crate::maintenance::edit_command;
use clap::{Arg, ArgMatches, Command, value_parser};
use leister::Result;
use leister::files::read_text;
use leister::stored::{DeadLetters, Replayed};
use std::path::{Path, PathBuf};

pub fn commands() -> [Command; 2] {
    let file = Arg::new("FILE").required(true).value_parser(value_parser!(PathBuf));
    [
        edit_command("replay", "Feeds repaired records back into a running or stopped job, once")
            .arg(file.help("Lines as `list` prints them, perhaps edited; - is standard input")),
        edit_command("withdraw", "Takes back the replayed records that a stopped job has not read"),
    ]
}

pub fn run(command: &str, args: &ArgMatches) -> Result<()> {
    let path = |id| args.get_one::<PathBuf>(id).cloned().unwrap_or_default();
    let mut dead_letters = DeadLetters::new(path("state"));
    if let Some(url) = args.get_one::<String>("changelog") {
        dead_letters = dead_letters.with_changelog(url);
    }
    if command == "withdraw" {
        eprintln!("withdrew {}", records(dead_letters.withdraw()?));
        return Ok(());
    }
    let file = path("FILE");
    let (name, file) = if file == Path::new("-") {
        ("standard input".to_owned(), PathBuf::from("/dev/stdin"))
    } else {
        (file.display().to_string(), file)
    };
    let lines = read_text(file, DeadLetters::MAX_BYTES + 1)?;
    let Replayed { added, known, accepted, .. } = dead_letters.replay(&name, &lines)?;
    let mut message = format!("the job will read {}", records(added));
    if known > 0 {
        message += &format!("; {} had been replayed before", records(known));
    }
    if accepted > 0 {
        message +=
            &format!("; it has accepted the originals of {} since an edit", records(accepted));
    }
    eprintln!("{message}");
    Ok(())
}

fn records(count: u64) -> String {
    format!("{count} record{}", if count == 1 { "" } else { "s" })
}
