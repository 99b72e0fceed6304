//! All that a command says on standard error: logs, progress and the closing summary.

use super::http::Server;
use crate::error::{Error, Result};
use crate::job::Job;
use crate::observe::Summary;
use crate::options::Options;
use indicatif::{HumanCount, ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::io::{self, IsTerminal, Write};
use std::time::Duration;
use tracing::Level;
use tracing::subscriber::set_global_default;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::layer::SubscriberExt;

const REDRAW: Duration = Duration::from_millis(250);

/// The writer of standard error, as text or as JSON Lines.
pub(super) struct Reporter {
    job: String,
    bar: ProgressBar,
    as_json: bool,
}

/// Standard error, written to without tearing the progress bar.
struct AboveBar {
    bar: ProgressBar,
}

impl Write for AboveBar {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bar.suspend(|| io::stderr().write_all(bytes)).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn rate(summary: &Summary) -> HumanCount {
    HumanCount((summary.records_read as f64 / summary.elapsed.as_secs_f64().max(1e-6)) as u64)
}

impl Reporter {
    pub fn new(job: &str, as_json: bool) -> Self {
        // It is hidden until there is progress, so that a short job leaves none among its rows.
        let bar = ProgressBar::with_draw_target(Some(1), ProgressDrawTarget::hidden());
        if let Ok(style) = ProgressStyle::with_template("{bar:24} {percent:>3}% {wide_msg}") {
            bar.set_style(style);
        }
        let for_logs = bar.clone();
        let logs = tracing_subscriber::fmt()
            .with_writer(move || AboveBar { bar: for_logs.clone() })
            .with_target(false)
            .log_internal_errors(false);
        // Leister reports ZooKeeper's and S3's failures itself, with a remedy.
        let levels = Targets::new()
            .with_default(Level::INFO)
            .with_target("object_store", LevelFilter::OFF)
            .with_target("zookeeper_client", LevelFilter::OFF);
        // A job that has set up its own logging keeps it.
        let _ = if as_json {
            set_global_default(logs.json().flatten_event(true).finish().with(levels))
        } else {
            set_global_default(logs.finish().with(levels))
        };
        Self { job: job.to_owned(), bar, as_json }
    }

    /// Prints a line. A closed standard error is no reason to stop a job.
    pub fn say(&self, line: impl std::fmt::Display) {
        if self.as_json {
            return tracing::info!(job = self.job, "{line}");
        }
        let mut stderr = AboveBar { bar: self.bar.clone() };
        let _ = stderr.write_all(format!("{}: {line}\n", self.job).as_bytes());
    }

    pub fn started(&self, job: &Job, guarantee: &str, server: Option<&Server>) {
        self.say(format!("guarantee: {guarantee}"));
        if let Some(server) = server {
            self.say(format!("serving on http://{}", server.address()));
        }
        let txid = job.summary().resumed_txid;
        let state = job.instance.options.state_folder(&self.job);
        if txid > 0 && !job.instance.options.rehearses {
            self.say(format!("resuming after txid {txid}, from the state in {}", state.display()));
        }
    }

    pub fn stopping(&self) {
        self.say("stopping after a last commit; a second signal ends it now, with nothing lost");
    }

    /// Waits for the job to end, with a progress bar if there is a terminal to draw on.
    pub fn watch(&self, job: &Job) -> Result<Summary> {
        if self.as_json || !io::stderr().is_terminal() {
            return job.wait();
        }
        let mut most_backlog = 1;
        let mut drawn_txid = None;
        loop {
            if let Some(outcome) = job.wait_timeout(REDRAW) {
                self.bar.finish_and_clear();
                return outcome;
            }
            let summary = job.summary();
            if drawn_txid.is_none() {
                self.bar.set_draw_target(ProgressDrawTarget::stderr());
            }
            if drawn_txid.replace(summary.txid) == Some(summary.txid) {
                continue;
            }
            most_backlog = summary.backlog.max(most_backlog);
            self.bar.set_length(most_backlog);
            self.bar.set_position(most_backlog - summary.backlog);
            let read = format!("{} read, txid {}", HumanCount(summary.records_read), summary.txid);
            self.bar.set_message(match summary.backlog {
                0 => format!("{read}, caught up"),
                _ => format!("{read}, {}/s", rate(&summary)),
            });
        }
    }

    pub fn finished(&self, summary: &Summary, options: &Options) {
        let Summary { txid, resumed_txid, gaps, retries, .. } = *summary;
        let ending = if summary.stopped {
            "stopped"
        } else if txid != resumed_txid {
            "done"
        } else if txid > 0 {
            "nothing new"
        } else {
            "no input"
        };
        let mut line = format!(
            "{ending}: {} records read, {} written, {} late, {} dead; txid {txid}; {:.2} s, {} records/s",
            HumanCount(summary.records_read),
            HumanCount(summary.records_written),
            HumanCount(summary.records_late),
            HumanCount(summary.records_dead),
            summary.elapsed.as_secs_f64(),
            rate(summary)
        );
        for (count, what) in [
            (summary.records_skipped, "skipped"),
            (retries, "retries"),
            (gaps, "gaps in the input"),
        ] {
            if count > 0 {
                line += &format!("; {what}: {count}");
            }
        }
        if options.rehearses {
            line += "; it was a rehearsal, so nothing is changed";
        }
        let Summary { records_read, records_written, records_late, records_dead, .. } = *summary;
        if self.as_json {
            tracing::info!(
                job = self.job,
                txid,
                records_read,
                records_written,
                records_late,
                records_dead,
                "{line}"
            );
        } else {
            self.say(line);
        }
        if summary.records_late > 0 {
            let delay = humantime::format_duration(summary.max_lateness);
            let place = match &options.dead_letters {
                Some(folder) => format!("they are in {}", folder.display()),
                None => {
                    let state = options.state_folder(&self.job);
                    format!("`leister dead-letters list --state {}` shows them", state.display())
                }
            };
            self.say(format!(
                "late records came up to {delay} behind the watermark; {place}; a longer delay \
                 would count the next ones"
            ));
        }
    }

    pub fn failed(&self, error: &Error) {
        self.bar.finish_and_clear();
        if self.as_json {
            tracing::error!(job = self.job, "{error}");
        } else {
            self.say(format!("error: {error}"));
        }
    }
}
