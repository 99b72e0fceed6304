//! Runs the examples in the manual, and checks its links.
//!
//! Each page is followed from top to bottom in a sandbox of its own, as a reader would follow it.
//! A fenced block is run according to its language:
//!
//! ```text
//! console   Each line that starts with `$ ` is a command, and the lines below it are its output.
//! sh        Each line is a command.
//! sql       The block is a job, which must pass `leister check`.
//! rust      The block is a doctest, so a `lib.rs` must include the page.
//! ```
//!
//! An HTML comment on the line above a block changes that, and any other block needs one:
//!
//! ```text
//! <!-- file: PATH -->                 The block is written to that file. SQL is checked too.
//! <!-- topic: NAME -->                Its lines are sent to that Kafka topic.
//! <!-- tables -->                     Its SQL goes in front of the page's later SQL blocks.
//! <!-- from the checkout: PATH... --> Its commands need these files of the repository.
//! <!-- not run: REASON -->            It cannot be run.
//! ```
//!
//! A command must succeed, unless `$ echo $?` follows it with another status. If the page shows its
//! output, that must match standard output and standard error together, where `...` stands for any
//! text. A command that ends in `&` runs in the background until `kill $!`. Meanwhile, a command
//! that shows its output is repeated until it matches.
//!
//! `localhost:9092` and `localhost:5432` are replaced by a Kafka broker and a PostgreSQL server
//! that the test starts, and `8080` by a free port. `localhost:8181` and `localhost:8333` are an
//! Iceberg catalog and its storage. A page that names them has `AWS_*` keys, and PyIceberg.

use crate::LEISTER;
use leister_acceptance::kafka::Broker;
use leister_acceptance::process::{Ended, Process};
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::seaweedfs::{ACCESS_KEY, SeaweedFs};
use leister_acceptance::servers::{Kind, PASSWORD, Server, free_port, program};
use leister_acceptance::{PATIENCE, ms, sorted};
use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Instant;

/// Pages whose blocks are diagrams and benchmark commands, not examples. Their links are checked.
const INTERNALS: [&str; 3] = ["docs/architecture.md", "docs/formats.md", "docs/performance.md"];

const KAFKA_ADDRESS: &str = "localhost:9092";
const POSTGRES_ADDRESS: &str = "localhost:5432";
const POSTGRES_OPTIONS: &str = "'hostname' = 'localhost', 'port' = '5432'";
const CATALOG_ADDRESS: &str = "localhost:8181";
const S3_ADDRESS: &str = "localhost:8333";
const HTTP_PORT: &str = "8080";

fn checkout() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// A Markdown file, split into its fenced blocks and the rest.
struct Page {
    /// From the root of the checkout.
    path: String,
    blocks: Vec<Block>,
    prose: String,
}

/// A fenced block.
struct Block {
    /// `PATH:LINE` of its opening fence.
    place: String,
    /// What follows the opening fence, such as `rust,no_run`.
    language: String,
    /// The text of the HTML comment above it, or nothing.
    directive: String,
    text: String,
}

impl Page {
    fn read(path: &str) -> Self {
        let markdown = fs::read_to_string(checkout().join(path)).unwrap();
        let mut page = Self { path: path.to_owned(), blocks: Vec::new(), prose: String::new() };
        let mut lines = markdown.lines().map(str::trim_end).zip(1..);
        let mut previous = "";
        while let Some((line, number)) = lines.next() {
            if let Some(language) = line.trim_start().strip_prefix("```") {
                let comment =
                    previous.strip_prefix("<!--").and_then(|rest| rest.strip_suffix("-->"));
                let body = lines.by_ref().map(|(line, _)| line);
                let body = body.take_while(|line| line.trim_start() != "```");
                page.blocks.push(Block {
                    place: format!("{path}:{number}"),
                    language: language.to_owned(),
                    directive: comment.unwrap_or_default().trim().to_owned(),
                    text: body.flat_map(|line| [line, "\n"]).collect(),
                });
            } else {
                page.prose.extend([line, "\n"]);
            }
            previous = line;
        }
        page
    }

    /// Every page of the manual, and those at the root of the checkout.
    fn all() -> Vec<Self> {
        let mut paths = vec!["README.md".into(), "CONTRIBUTING.md".into(), "CHANGELOG.md".into()];
        let mut folders = vec![String::from("docs")];
        while let Some(folder) = folders.pop() {
            for entry in checkout().join(&folder).read_dir().unwrap().map(Result::unwrap) {
                let path = format!("{folder}/{}", entry.file_name().display());
                if entry.path().is_dir() {
                    folders.push(path);
                } else if path.ends_with(".md") {
                    paths.push(path);
                }
            }
        }
        sorted(paths).iter().map(|path| Self::read(path)).collect()
    }

    /// The targets of its links into the checkout.
    fn links(&self) -> impl Iterator<Item = &str> {
        let targets = self.prose.split("](").skip(1).filter_map(|rest| rest.split(')').next());
        targets.filter(|target| !target.contains("://"))
    }

    /// Whether a heading has this anchor, by GitHub's rule.
    fn has_anchor(&self, anchor: &str) -> bool {
        self.prose.lines().filter(|line| line.starts_with('#')).any(|heading| {
            let title = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
            let is_kept = |letter: &char| letter.is_alphanumeric() || "-_".contains(*letter);
            title.chars().filter(is_kept).eq(anchor.chars())
        })
    }

    /// Whether a crate runs its Rust blocks as doctests.
    fn is_doctested(&self) -> bool {
        let attribute = format!("#[doc = include_str!(\"../../../{}\")]", self.path);
        let crates = checkout().join("crates").read_dir().unwrap().map(Result::unwrap);
        crates
            .filter_map(|folder| fs::read_to_string(folder.path().join("src/lib.rs")).ok())
            .any(|source| source.contains(&attribute))
    }
}

/// One command of a block, and what the page says that it does.
struct Step<'a> {
    command: &'a str,
    output: String,
    status: i32,
}

/// The commands of a `console` block.
fn steps(transcript: &str) -> Vec<Step<'_>> {
    let mut steps = Vec::new();
    let mut lines = transcript.lines();
    while let Some(line) = lines.next() {
        match (line.strip_prefix("$ "), steps.last_mut()) {
            (Some("echo $?"), Some(Step { status, .. })) => {
                *status = lines.next().unwrap().parse().unwrap();
            }
            (Some(command), _) => steps.push(Step { command, output: String::new(), status: 0 }),
            (None, Some(step)) => step.output.extend([line, "\n"]),
            (None, None) => panic!("{line:?} follows no command"),
        }
    }
    steps
}

/// Whether `text` is `pattern`, in which `...` stands for any text.
fn is_match(pattern: &str, text: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once("...") else { return pattern == text };
    text.strip_prefix(start).is_some_and(|text| {
        (0..=text.len()).filter_map(|at| text.get(at..)).any(|rest| is_match(pattern, rest))
    })
}

/// The folder, the servers and the background job of someone who follows one page.
struct Reader {
    /// The first field, so that the job is killed before its servers and its folder go.
    background: Option<Process>,
    sandbox: Sandbox,
    broker: Option<Broker>,
    topics: BTreeSet<String>,
    postgres: Option<Server>,
    lake: Option<&'static SeaweedFs>,
    http_port: u16,
    /// The SQL of the page's `tables` block.
    tables: String,
}

impl Reader {
    /// Starts the servers that the page's blocks name.
    fn new(page: &Page) -> Self {
        let names = |address| page.blocks.iter().any(|block| block.text.contains(address));
        let postgres = names(POSTGRES_ADDRESS).then(|| Server::start(Kind::Postgres));
        if let Some(server) = &postgres {
            server.ask("CREATE DATABASE shop");
        }
        let sandbox = Sandbox::default();
        if names(CATALOG_ADDRESS) {
            fs::create_dir(sandbox.path(".bin")).unwrap();
            std::os::unix::fs::symlink(program("python-with-readers"), sandbox.path(".bin/python"))
                .unwrap();
        }
        Self {
            background: None,
            sandbox,
            // A shared broker would not do, since the pages give their topics fixed names.
            broker: names(KAFKA_ADDRESS).then(Broker::emulator),
            topics: BTreeSet::new(),
            postgres,
            lake: names(CATALOG_ADDRESS).then(SeaweedFs::shared),
            http_port: free_port(),
            tables: String::new(),
        }
    }

    /// Replaces the manual's addresses by the test's own.
    fn with_own_addresses(&self, text: &str) -> String {
        // In one pass, so that no new port is taken for one of the manual's.
        let parts = text.split(HTTP_PORT).map(|part| {
            let mut part = part.to_owned();
            if let Some(broker) = &self.broker {
                part = part.replace(KAFKA_ADDRESS, &broker.address);
            }
            if let Some(server) = &self.postgres {
                part = part.replace(POSTGRES_ADDRESS, &server.address());
                let own = format!("'hostname' = '127.0.0.1', 'port' = '{}'", server.port());
                part = part.replace(POSTGRES_OPTIONS, &own);
            }
            if let Some(lake) = self.lake {
                part = part.replace(CATALOG_ADDRESS, &lake.catalog_address());
                part = part.replace(S3_ADDRESS, &lake.s3_address());
            }
            part
        });
        Vec::from_iter(parts).join(&self.http_port.to_string())
    }

    fn follow(&mut self, page: &Page, block: &Block) {
        let Block { place, language, directive, .. } = block;
        let text = self.with_own_addresses(&block.text);
        let (verb, argument) = directive.split_once(": ").unwrap_or((directive, ""));
        match verb {
            "" => {}
            "not run" if !argument.is_empty() => return,
            "tables" => {
                self.tables = text;
                return;
            }
            "topic" => return self.send(argument, &text),
            "file" => self.sandbox.write(argument, &text),
            "from the checkout" => {
                for path in argument.split(' ') {
                    let link = self.sandbox.path(path);
                    std::os::unix::fs::symlink(checkout().join(path), link).unwrap();
                }
            }
            _ => panic!("{place}: the comment {directive:?} is not one that this test knows"),
        }
        match language.as_str() {
            "sql" => self.check(place, &text),
            _ if verb == "file" => {}
            "console" => steps(&text).iter().for_each(|step| self.run(place, step)),
            "sh" => {
                for command in text.lines() {
                    self.run(place, &Step { command, output: String::new(), status: 0 });
                }
            }
            "rust" | "rust,no_run" => {
                assert!(page.is_doctested(), "{place}: no lib.rs includes this page as a doctest");
            }
            _ => panic!("{place}: nothing runs this block; mark it <!-- not run: REASON -->"),
        }
    }

    fn send(&mut self, topic: &str, messages: &str) {
        let broker = self.broker.as_ref().expect("the page names no broker");
        if self.topics.insert(topic.to_owned()) {
            broker.create_topic(topic, 1, &[]);
        }
        broker.send_values(topic, 0, messages.lines());
    }

    /// Has `leister check` accept a job, in a folder that holds no state.
    fn check(&self, place: &str, sql: &str) {
        let sandbox = Sandbox::default();
        sandbox.write("job.sql", format!("{}{sql}", self.tables));
        let variables = sql.split("${").skip(1).filter_map(|rest| rest.split('}').next());
        let mut args = String::from("check job.sql");
        for name in BTreeSet::from_iter(variables) {
            args += &format!(" --var {name}={name}");
        }
        let ended = crate::leister(&sandbox, &args);
        assert_eq!(ended.code, Some(0), "{place}: leister check said:\n{}", ended.said);
    }

    fn run(&mut self, place: &str, step: &Step) {
        if let Some(command) = step.command.strip_suffix(" &") {
            self.background = Some(self.start(&format!("exec {command}")));
        } else if let Some(kill) = step.command.strip_suffix(" $!") {
            let job = self.background.take().expect("nothing runs in the background");
            self.start(&format!("{kill} {}", job.id())).wait().expect(0, &[]);
            let ended = job.wait();
            assert!(matches!(ended.code, None | Some(0)), "{place}: the job failed: {ended:?}");
        } else {
            self.run_until_as_shown(place, step);
        }
    }

    fn run_until_as_shown(&mut self, place: &str, step: &Step) {
        let shown = step.output.trim_end();
        let started = Instant::now();
        loop {
            let Ended { code, said, .. } = self.start(step.command).wait();
            if code == Some(step.status) && (shown.is_empty() || is_match(shown, said.trim_end())) {
                return;
            }
            let is_job_running = self.background.as_mut().is_some_and(|job| !job.has_ended());
            assert!(
                is_job_running && !shown.is_empty() && started.elapsed() < PATIENCE,
                "{place}: `{}` should exit with {} and print:\n{shown}\nIt exited with {code:?} \
                 and printed:\n{said}",
                step.command,
                step.status,
            );
            std::thread::sleep(ms(20));
        }
    }

    /// Starts a shell command in the sandbox, with `leister` and `psql` on its path.
    fn start(&self, command: &str) -> Process {
        let mut programs = vec![PathBuf::from(LEISTER)];
        programs.extend(self.postgres.is_some().then(|| program("psql")));
        let mut keys = Vec::new();
        if self.lake.is_some() {
            programs.push(self.sandbox.path(".bin/python"));
            keys.extend([("AWS_ACCESS_KEY_ID", ACCESS_KEY), ("AWS_SECRET_ACCESS_KEY", PASSWORD)]);
            keys.push(("AWS_REGION", "us-east-1"));
            keys.push(("AWS_EC2_METADATA_DISABLED", "true"));
        }
        let folders = programs.iter().map(|program| program.parent().unwrap().to_owned());
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let path = std::env::join_paths(folders.chain(std::env::split_paths(&inherited))).unwrap();
        Process::spawn(
            Command::new("bash")
                .args(["-o", "pipefail", "-c", command])
                .current_dir(self.sandbox.path(""))
                // No proxy, locale or login of the developer's may change what a command does.
                .env_clear()
                .env("PATH", path)
                .env("HOME", self.sandbox.path(""))
                .env("PGUSER", "leister")
                .envs(keys)
                .stdin(Stdio::null()),
        )
    }
}

#[test]
fn every_example_does_what_its_page_says() {
    let mut failed = Vec::new();
    for page in Page::all().iter().filter(|page| !INTERNALS.contains(&page.path.as_str())) {
        // Each panic is printed, so one run shows the first fault of every page.
        let outcome = std::panic::catch_unwind(|| {
            let mut reader = Reader::new(page);
            page.blocks.iter().for_each(|block| reader.follow(page, block));
        });
        if outcome.is_err() {
            failed.push(page.path.clone());
        }
    }
    assert!(failed.is_empty(), "examples failed in {failed:?}");
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let mut broken = Vec::new();
    for page in Page::all() {
        for link in page.links() {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let own = Path::new(&page.path);
            let target = if file.is_empty() { own.to_owned() } else { own.with_file_name(file) };
            let resolves = checkout().join(&target).exists()
                && (anchor.is_empty() || Page::read(target.to_str().unwrap()).has_anchor(anchor));
            if !resolves {
                broken.push(format!("{}: {link}", page.path));
            }
        }
    }
    assert!(broken.is_empty(), "these links are broken:\n{}", broken.join("\n"));
}

#[test]
fn the_index_lists_every_page() {
    let index = Page::read("docs/README.md");
    for page in Page::all() {
        if let Some(path) = page.path.strip_prefix("docs/").filter(|path| *path != "README.md") {
            assert!(index.links().any(|link| link == path), "docs/README.md lacks {path}");
        }
    }
}

#[test]
fn output_matches_only_in_full_except_where_dots_stand_for_any_text() {
    assert!(is_match("a...c...", "ab\nbcd"));
    assert!(!is_match("a...c", "abcd"));
    assert!(!is_match("b...", "ab"));
    assert!(!is_match("a", "a\nb"));
}
