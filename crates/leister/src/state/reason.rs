//! What a job is waiting for, as `leister why` says it.

use crate::changelog::ledger::Ledger;
use crate::error::{Error, Result};
use crate::text::harmless;
use serde::Serialize;
use std::io::Write;

#[derive(Serialize)]
pub(crate) struct Reason {
    /// A word for scripts, which later versions keep.
    pub cause: &'static str,
    pub what: String,
    remedy: String,
}

impl Reason {
    pub fn new(cause: &'static str, what: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause, what: what.into(), remedy: remedy.into() }
    }

    pub(super) fn stopped(ledger: &Ledger) -> Self {
        let has_timers = ledger.agendas.values().any(|agenda| agenda.first_timer.is_some());
        let open = if has_timers { ", with windows or timers open" } else { "" };
        Self::new(
            "stopped",
            format!("The job is not running; it stands at txid {}{open}.", ledger.txid),
            "Run it again, with --follow to keep it running. If it failed, its log says why.",
        )
    }

    pub fn print(all: &[Self], json: bool, out: &mut dyn Write) -> Result<()> {
        if json {
            return Ok(writeln!(out, "{}", serde_json::to_string(all).map_err(Error::failed)?)?);
        }
        all.iter().try_for_each(|it| Ok(writeln!(out, "{}\n  {}", harmless(&it.what), it.remedy)?))
    }
}
