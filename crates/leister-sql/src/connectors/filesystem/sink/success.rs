//! Flink's *partition commit*: an empty file, `_SUCCESS`, that marks a partition as ready.

use super::super::partitions::Partitions;
use crate::data::types;
use crate::functions::date_patterns::{Dialect, Pattern};
use crate::functions::zones;
use jiff::tz::TimeZone;
use leister::{Error, Result};
use leister_formats::{Options, Subject, TableError};
use std::sync::Arc;

const POLICY: &str = "sink.partition-commit.policy.kind";
const ZONE: &str = "sink.partition-commit.watermark-time-zone";
const PATTERN: &str = "partition.time-extractor.timestamp-pattern";
const FORMATTER: &str = "partition.time-extractor.timestamp-formatter";
/// The times that Flink reads if it is given no formatter.
const DEFAULT_FORMATTER: &str = "yyyy-M-d[ H:m:s[.SSSSSSSSS]]";

/// When a partition gets its success file.
#[derive(Clone)]
pub(in super::super) struct SuccessFile {
    pub(super) name: String,
    delay_ms: i64,
    /// With the trigger `partition-time`: how to find that time.
    extractor: Option<Arc<TimeExtractor>>,
}

struct TimeExtractor {
    /// The pattern: its text, and where it says `$COLUMN`, the place of that partition column.
    parts: Vec<(String, Option<usize>)>,
    formatter: Pattern,
    zone: TimeZone,
}

/// Cuts a pattern such as `$day $hour:00:00` at the names of the columns.
fn parse_pattern(
    mut pattern: &str,
    partitions: &Partitions,
) -> Result<Vec<(String, Option<usize>)>, TableError> {
    let mut parts = Vec::new();
    while let Some((text, rest)) = pattern.split_once('$') {
        let named = partitions.names().enumerate().filter(|(_, name)| rest.starts_with(name));
        let (place, name) = named.max_by_key(|(_, name)| name.len()).ok_or_else(|| {
            let name = rest.split(|c: char| c != '_' && !c.is_alphanumeric()).next();
            TableError::unknown("partition column", name.unwrap_or(rest), partitions.names())
        })?;
        parts.push((text.to_owned(), Some(place)));
        pattern = &rest[name.len()..];
    }
    parts.push((pattern.to_owned(), None));
    Ok(parts)
}

fn parse_formatter(text: &str) -> Result<Pattern, TableError> {
    Pattern::for_reading(text, Dialect::DateTimeFormatter).map_err(TableError::new)
}

impl SuccessFile {
    /// Takes the options `sink.partition-commit.*` and `partition.time-extractor.*`.
    pub fn new(
        partitions: &Partitions,
        job_zone: &TimeZone,
        options: &mut Options,
    ) -> Result<Option<Self>, TableError> {
        let is_wanted = options.get(POLICY, |kinds| {
            match kinds.split(',').map(str::trim).find(|k| !k.eq_ignore_ascii_case("success-file"))
            {
                Some(kind) => Err(TableError::new(format!(
                    "the policy {kind} is not supported; the only one is success-file"
                ))),
                None if partitions.is_empty() => {
                    Err(TableError::new("only a table with PARTITIONED BY has success files"))
                }
                None => Ok(()),
            }
        })?;
        let name = options.get("sink.partition-commit.success-file.name", |name| {
            if ["", ".", ".."].contains(&name) || name.contains('/') {
                return Err(TableError::new("give the name of a file, such as _SUCCESS"));
            }
            Ok(name.to_owned())
        })?;
        let delay = options.duration("sink.partition-commit.delay")?.unwrap_or_default();
        let triggers = ["process-time", "partition-time"];
        let trigger = options.choice("sink.partition-commit.trigger", &triggers)?;
        options.choice("partition.time-extractor.kind", &["default"])?;
        let parts = options.get(PATTERN, |pattern| parse_pattern(pattern, partitions))?;
        let formatter = options.get(FORMATTER, parse_formatter)?;
        let zone = options.get(ZONE, |name| zones::named(name).map_err(TableError::new))?;
        if is_wanted.is_none() {
            return Ok(None);
        }
        let mut extractor = None;
        if trigger == Some("partition-time") {
            if zone.is_none() && !is_utc(job_zone) {
                let message = format!(
                    "the job is not in UTC, so give '{ZONE}': the job's time zone if the watermark \
                     is on a TIMESTAMP_LTZ, and UTC if it is on a TIMESTAMP"
                );
                return Err(TableError::new(message).about(Subject::Key(POLICY.into())));
            }
            extractor = Some(Arc::new(TimeExtractor {
                parts: parts.unwrap_or(vec![(String::new(), Some(0))]),
                formatter: formatter.map_or_else(|| parse_formatter(DEFAULT_FORMATTER), Ok)?,
                zone: zone.unwrap_or(TimeZone::UTC),
            }));
        }
        let delay_ms = delay.as_millis().try_into().unwrap_or(i64::MAX);
        Ok(Some(Self { name: name.unwrap_or("_SUCCESS".into()), delay_ms, extractor }))
    }

    pub(super) fn needs_watermark(&self) -> bool {
        self.extractor.is_some()
    }

    /// The time of the partition in `folder`. It has none if a value is null, or the trigger is
    /// `process-time`.
    pub(super) fn time_ms(&self, partitions: &Partitions, folder: &str) -> Result<Option<i64>> {
        let Some(extractor) = &self.extractor else { return Ok(None) };
        let values = partitions.texts(folder);
        let mut text = String::new();
        for (before, place) in &extractor.parts {
            text.push_str(before);
            match place.map(|place| values.get(place)) {
                Some(Some(Some(value))) => text.push_str(value),
                Some(_) => return Ok(None),
                None => {}
            }
        }
        let instant = types::timestamp(types::unit(3), true);
        extractor.formatter.read(&text, &instant, &extractor.zone).map(Some).ok_or_else(|| {
            Error::usage(format!(
                "the partition {folder} gives {text:?}, which is not a time; set '{PATTERN}' to \
                 something like '$day $hour:00:00', or set '{FORMATTER}'"
            ))
        })
    }

    /// Whether a partition is ready, whose first new file appeared at `since_ms`.
    pub(super) fn is_due(
        &self,
        partitions: &Partitions,
        (folder, since_ms): (&str, i64),
        now_ms: i64,
        watermark_ms: Option<i64>,
    ) -> bool {
        if !self.needs_watermark() {
            return now_ms >= since_ms.saturating_add(self.delay_ms);
        }
        let times = self.time_ms(partitions, folder).ok().flatten().zip(watermark_ms);
        times.is_some_and(|(time, watermark)| watermark > time.saturating_add(self.delay_ms))
    }
}

fn is_utc(zone: &TimeZone) -> bool {
    zone.to_fixed_offset().is_ok_and(|offset| offset.is_zero()) || zone.iana_name() == Some("UTC")
}
