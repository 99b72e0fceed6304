//! The commands that change, copy or restore a job's state.

use crate::tools::{self, key, tool};
use clap::{Arg, ArgAction, ArgMatches, Command, value_parser};
use leister::internal::{self, Change, Question};
use leister::stored::Restore;
use leister::{Error, Result};
use leister_sql::internal::ExportFormat;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

pub fn commands() -> Vec<Command> {
    let name = Arg::new("NAME").required(true).help("The state's name");
    let file = Arg::new("FILE").required(true).value_parser(value_parser!(PathBuf));
    let flag = |id: &'static str, help: &'static str| {
        Arg::new(id).long(id).action(ArgAction::SetTrue).help(help)
    };
    let changelog = Arg::new("changelog").long("changelog").value_name("URL");
    let edit = |name, about| {
        let help = "The job's changelog, if its URL has settings";
        tool(name, about).arg(changelog.clone().help(help))
    };
    let entry = key("entry", "One entry of a map state").long("entry");
    let text = "JSON, or a bare string";
    vec![
        tool("export", "Writes a state's rows to a file").args([
            name.clone(),
            file.clone().help(
                "Its name ends in .jsonl, .csv or .parquet; - is JSON Lines on standard output",
            ),
            flag("escape-formulas", "In CSV, put a ' before text that a spreadsheet would run"),
        ]),
        edit("import", "Sets the rows in a file, in a stopped job's state")
            .args([name.clone(), file.help("JSON Lines, as `export` writes them")]),
        edit("put", "Sets one row in a stopped job's state, or adds to a list").args([
            name.clone(),
            key("KEY", text).required(true),
            key("VALUE", text).value_name("VALUE").required(true),
            entry.clone(),
        ]),
        edit("delete", "Deletes the rows of some keys in a stopped job's state").args([
            name,
            key("KEY", text).required(true).num_args(1..),
            entry,
        ]),
        edit("seek", "Moves a stopped job's position in one partition of a spout").args([
            Arg::new("SPOUT").required(true).help("As `leister status` shows it"),
            Arg::new("PARTITION").required(true).help("Likewise"),
            key("POSITION", "Such as the Kafka offset to read next")
                .value_name("POSITION")
                .required_unless_present("start"),
            flag("start", "Read a file again from its start").conflicts_with("POSITION"),
            flag("yes", "Do not ask"),
        ]),
        tool("savepoint", "Keeps a copy of the state under a name").args([
            Arg::new("NAME").required(true).help("The savepoint's name"),
            changelog
                .clone()
                .help("Where to keep it [default: the job's changelog, or else its state folder]"),
        ]),
        Command::new("savepoints").about("Lists the savepoints, or removes one").args([
            Arg::new("state")
                .long("state")
                .value_name("DIR")
                .help("The job's state folder")
                .value_parser(value_parser!(PathBuf)),
            changelog.clone().help("Where they are kept").required_unless_present("state"),
            Arg::new("remove").long("remove").value_name("NAME").help("Remove this one"),
        ]),
        tool("restore", "Makes a state folder from a changelog or a savepoint")
            .mut_arg("state", |it| it.help("A new or empty folder"))
            .args([
                changelog.required(true).help("The changelog, or wherever the savepoint is kept"),
                Arg::new("txid")
                    .long("txid")
                    .value_name("N")
                    .value_parser(value_parser!(u64))
                    .help("Stop at this earlier commit"),
                Arg::new("savepoint")
                    .long("savepoint")
                    .value_name("NAME")
                    .conflicts_with("txid")
                    .help("Restore this savepoint"),
            ]),
    ]
}

pub fn run(command: &str, args: &ArgMatches) -> Result<()> {
    internal::log_to_stderr();
    let optional = |id| args.get_one::<String>(id).cloned();
    let text = |id| optional(id).unwrap_or_default();
    let path = |id| args.get_one::<PathBuf>(id).cloned().unwrap_or_default();
    let folder = path("state");
    let change = match command {
        "export" => {
            return export(&folder, text("NAME"), &path("FILE"), args.get_flag("escape-formulas"));
        }
        "restore" => return restore(&folder, args),
        "savepoint" => return savepoint(&folder, text("NAME"), optional("changelog")),
        "savepoints" => {
            let place =
                optional("changelog").map_or_else(|| internal::savepoint_place(&folder), Ok)?;
            return tools::print(|out| {
                internal::savepoints(&place, optional("remove").as_deref(), out)
            });
        }
        "import" => {
            let (text, file) =
                (internal::read_import(&path("FILE"))?, internal::show(&path("FILE")).to_string());
            Change::Import { state: optional("NAME").unwrap_or_default(), text, file }
        }
        "put" => Change::Put {
            state: text("NAME"),
            key: text("KEY"),
            entry: optional("entry"),
            value: text("VALUE"),
        },
        "delete" => Change::Delete {
            state: text("NAME"),
            keys: args.get_many("KEY").into_iter().flatten().cloned().collect(),
            entry: optional("entry"),
        },
        _ => Change::Seek {
            spout: text("SPOUT"),
            partition: text("PARTITION"),
            position: optional("POSITION"),
        },
    };
    let (edit, effect) = internal::stage(&folder, optional("changelog").as_deref(), &change)?;
    if command == "seek" && !args.get_flag("yes") {
        confirm(&effect.replacen("moved", "this moves", 1))?;
    }
    eprintln!("txid {}: {effect}", edit.commit()?);
    Ok(())
}

fn confirm(effect: &str) -> Result<()> {
    if !io::stdin().is_terminal() {
        return Err(Error::usage(format!("{effect}; pass --yes to agree")));
    }
    eprint!("{effect}. Go on? [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match &*answer.trim().to_lowercase() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::usage("nothing has been changed")),
    }
}

fn export(folder: &Path, state: String, file: &Path, escapes_formulas: bool) -> Result<()> {
    let question = Question::Export { state };
    if file == Path::new("-") {
        return tools::print(|out| internal::inspect(folder, &question, out));
    }
    let format = match &*file.extension().unwrap_or_default().to_string_lossy().to_lowercase() {
        "jsonl" | "json" | "ndjson" => ExportFormat::JsonLines,
        "csv" => ExportFormat::Csv { escapes_formulas },
        "parquet" => ExportFormat::Parquet,
        _ => {
            return Err(Error::usage(format!(
                "{}: end the name in .jsonl, .csv or .parquet",
                file.display()
            )));
        }
    };
    let rows = leister_sql::internal::export(file, format, |out| {
        internal::inspect(folder, &question, out)
    })?;
    eprintln!("wrote {rows} rows to {}", file.display());
    Ok(())
}

fn savepoint(folder: &Path, name: String, place: Option<String>) -> Result<()> {
    // A running job has another working folder.
    let absolute = |url: String| internal::absolute_location(&url);
    let (question, mut txid) =
        (Question::Savepoint { name: name.clone(), place: place.map(absolute) }, Vec::new());
    internal::inspect(folder, &question, &mut txid)?;
    eprintln!("the savepoint {name:?} has txid {}", String::from_utf8_lossy(&txid).trim());
    Ok(())
}

fn restore(folder: &Path, args: &ArgMatches) -> Result<()> {
    let restore =
        Restore::from_changelog(args.get_one::<String>("changelog").map_or("", |url| url));
    let (restore, is_earlier) = match (args.get_one("txid"), args.get_one::<String>("savepoint")) {
        (Some(&txid), _) => (restore.txid(txid), true),
        (_, Some(name)) => (restore.savepoint(name), true),
        _ => (restore, false),
    };
    let restored = restore.run(folder)?;
    eprintln!("restored {} at txid {} into {}", restored.job(), restored.txid(), folder.display());
    if is_earlier {
        eprintln!(
            "to go on from there, run the job on this folder with a new --changelog, or with none"
        );
    }
    Ok(())
}
