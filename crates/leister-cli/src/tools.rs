//! The commands that read a job's state.

use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use leister::internal::{Question, inspect};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

/// A command that takes a state folder.
pub fn tool(name: &'static str, about: &'static str) -> Command {
    let folder = Arg::new("state").long("state").value_name("DIR").required(true);
    let folder = folder.help("The job's state folder").value_parser(value_parser!(PathBuf));
    Command::new(name).about(about).arg(folder)
}

pub fn key(id: &'static str, help: &'static str) -> Arg {
    Arg::new(id).value_name("KEY").help(help).allow_negative_numbers(true)
}

pub fn commands() -> [Command; 3] {
    let name = Arg::new("NAME").required(true).help("The state's name");
    let json = Arg::new("json").long("json").action(ArgAction::SetTrue).help("Print JSON");
    let limit = Arg::new("limit").long("limit").value_name("N").help("Print at most N rows");
    let state = Command::new("state")
        .about("Reads, changes and restores a job's committed state")
        .subcommands([
            tool("list", "Prints the names of the states"),
            tool("get", "Prints the rows of some keys").args([
                name.clone(),
                key("KEY", "JSON, or a bare string").required(true).num_args(1..),
            ]),
            tool("scan", "Prints rows in key order").args([
                name,
                key("from", "Start at this key").long("from"),
                key("to", "Stop before this key").long("to"),
                limit.value_parser(value_parser!(u64)),
            ]),
            tool("verify", "Checks every checksum and decodes every row"),
        ]);
    let example = "Example:\n  leister state get counts the --state .leister/wordcount";
    [
        tool("status", "Prints the txid, lag, sizes, positions and counts of records").arg(&json),
        tool("why", "Says what the job is waiting for, and what to do about it").arg(json),
        state.subcommand_required(true).arg_required_else_help(true).after_help(example),
    ]
}

/// The innermost subcommand's question and state folder.
fn read(name: &str, args: &ArgMatches) -> (Question, PathBuf) {
    if let Some((name, args)) = args.subcommand() {
        return read(name, args);
    }
    let text = |id| args.get_one::<String>(id).cloned();
    let state = || text("NAME").unwrap_or_default();
    let question = match name {
        "status" => Question::Status { json: args.get_flag("json") },
        "why" => Question::Why { json: args.get_flag("json") },
        "get" => Question::Get {
            state: state(),
            keys: args.get_many("KEY").into_iter().flatten().cloned().collect(),
        },
        "scan" => Question::Scan {
            state: state(),
            from: text("from"),
            to: text("to"),
            limit: args.get_one("limit").copied(),
        },
        "verify" => Question::Verify,
        _ => Question::List,
    };
    (question, args.get_one("state").cloned().unwrap_or_default())
}

/// Standard output, which notes when its reader, such as `head`, has had enough.
struct Output {
    is_closed: bool,
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let written = io::stdout().write(bytes);
        written.inspect_err(|error| self.is_closed |= error.kind() == io::ErrorKind::BrokenPipe)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}

pub fn answer(name: &str, args: &ArgMatches) -> leister::Result<()> {
    let (question, folder) = read(name, args);
    print(|out| inspect(&folder, &question, out))
}

/// It is no error if nobody reads what `write` writes.
pub fn print(write: impl FnOnce(&mut dyn Write) -> leister::Result<()>) -> leister::Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, Output { is_closed: false });
    let written = write(&mut out).and(out.flush().map_err(Into::into));
    if out.get_ref().is_closed { Ok(()) } else { written }
}
