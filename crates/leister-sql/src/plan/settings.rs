//! What `SET` can say.

use crate::data::time::duration;
use crate::functions::dates::zone_named;
use crate::mistake::{At, Mistake, Result, refuse};
use crate::syntax::statements::Setting;
use jiff::tz::TimeZone;
use std::time::Duration;

const KEYS: [&str; 7] = [
    "execution.runtime-mode",
    "parallelism.default",
    "pipeline.name",
    "table.exec.source.advance-when-quiet",
    "table.exec.source.idle-timeout",
    "table.exec.state.ttl",
    "table.local-time-zone",
];

pub(crate) struct Settings {
    pub zone: TimeZone,
    /// Zero is for ever.
    pub state_ttl: Duration,
    /// Zero is never.
    pub idle_timeout: Option<Duration>,
    /// Zero is never.
    pub advance_when_quiet: Duration,
    pub name: Option<String>,
    pub workers: Option<usize>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            zone: TimeZone::UTC,
            state_ttl: Duration::ZERO,
            idle_timeout: None,
            advance_when_quiet: Duration::ZERO,
            name: None,
            workers: None,
        }
    }
}

impl Settings {
    pub(super) fn set(
        &mut self,
        Setting { key, value, key_place, value_place }: &Setting,
    ) -> Result<()> {
        let mut set = || {
            match &**key {
                "table.local-time-zone" => self.zone = zone_named(value)?,
                "table.exec.state.ttl" => self.state_ttl = duration(value)?,
                "table.exec.source.idle-timeout" => self.idle_timeout = Some(duration(value)?),
                "table.exec.source.advance-when-quiet" => {
                    self.advance_when_quiet = duration(value)?
                }
                "pipeline.name" => self.name = Some(value.clone()),
                "parallelism.default" => {
                    self.workers =
                        Some(value.parse().map_err(|_| Mistake::new("give a number of workers"))?)
                }
                "execution.runtime-mode" if value.eq_ignore_ascii_case("streaming") => {}
                "execution.runtime-mode" => {
                    refuse!("every job streams, and ends with its input; remove this setting")
                }
                _ if key.starts_with("execution.checkpointing") => {
                    return Err(Mistake::new(format!(
                        "{key} is not needed, since every batch commits; remove it"
                    ))
                    .at(*key_place));
                }
                _ => return Err(Mistake::unknown("setting", key, KEYS).at(*key_place)),
            }
            Ok(())
        };
        set().at(*value_place)
    }
}
