//! A dead letter as a line of JSON: writing one, and reading it back for a replay.

use crate::changelog::catalog::Catalog;
use crate::changelog::metadata::JobMetadata;
use crate::changelog::replays::{ID, ReplayedLetter, letter_hash};
use crate::codec::value::Blob;
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use xxhash_rust::xxh3::xxh3_64;

/// Ends the name of a part that is not UTF-8, and so is written in hexadecimal.
const HEX_SUFFIX: &str = "_hex";

/// One line of the dead letters.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct DeadLetterLine {
    pub source: String,
    pub position: String,
    #[serde(default)]
    pub reason: String,
    record: Option<String>,
    /// The exact bytes, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    hex: Option<String>,
    /// How many recomputations the job had made when it refused the record.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub recomputations: u64,
    #[serde(flatten)]
    parts: BTreeMap<String, Value>,
}

/// The hash by which a replayed letter remembers a reason.
pub(crate) fn reason_hash(reason: &str) -> u64 {
    xxh3_64(reason.as_bytes())
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

fn from_hex(name: &str, digits: &str) -> Result<Vec<u8>> {
    hex::decode(digits).map_err(|_| Error::usage(format!("{name:?} is not hexadecimal")))
}

fn text_of(value: Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text),
        json => Some(json.to_string()),
    }
}

impl DeadLetterLine {
    pub fn new(
        source: &str,
        position: String,
        reason: String,
        record: Option<&[u8]>,
        parts: BTreeMap<String, Vec<u8>>,
    ) -> Self {
        let part = |(name, bytes): (String, Vec<u8>)| match String::from_utf8(bytes) {
            Ok(text) if !name.ends_with(HEX_SUFFIX) => (name, Value::String(text)),
            text => {
                let bytes = text.map_or_else(|error| error.into_bytes(), String::into_bytes);
                (name + HEX_SUFFIX, Value::String(hex::encode(bytes)))
            }
        };
        Self {
            source: source.to_owned(),
            position,
            reason,
            record: record.map(|bytes| String::from_utf8_lossy(bytes).into()),
            hex: record.filter(|bytes| str::from_utf8(bytes).is_err()).map(hex::encode),
            recomputations: 0,
            parts: parts.into_iter().map(part).collect(),
        }
    }

    pub fn parse(line: &[u8]) -> Result<Self> {
        serde_json::from_slice(line).map_err(|error| {
            let problem = error.to_string();
            let (problem, _place) = problem.rsplit_once(" at line ").unwrap_or((&problem, ""));
            Error::usage(format!(
                "this is not a line as `leister dead-letters list` prints it ({problem})"
            ))
        })
    }

    /// A hash of its source and its record, which is the same whenever that record is read.
    pub fn record_hash(&self) -> u64 {
        let record = self.hex.as_ref().or(self.record.as_ref()).unwrap_or(&self.position);
        xxh3_64(format!("{}\n{record}", self.source).as_bytes())
    }

    /// The part [`ID`], if it has one.
    pub fn id(&self) -> Option<&[u8]> {
        self.parts.get(ID)?.as_str().map(str::as_bytes)
    }

    /// Its [`letter_hash`].
    pub fn letter_hash(&self) -> u64 {
        letter_hash(&self.position, self.id())
    }

    /// Whether a changed job has read its record again, and accepted it. A line with no reason stands
    /// for a new record.
    pub fn is_accepted(&self, metadata: &JobMetadata) -> bool {
        let rejudged = &metadata.rejudged_letters;
        !self.reason.is_empty()
            && self.refusing_branch(&metadata.catalog).is_none()
            && rejudged.has_accepted(&self.source, self.recomputations, self.letter_hash())
    }

    /// The step that refused the record, if that is on one of several branches.
    pub fn refusing_branch<'a>(&self, catalog: &'a Catalog) -> Option<&'a String> {
        let has_refused = |step: &&String| {
            self.reason.strip_prefix(*step).is_some_and(|rest| rest.starts_with(": "))
        };
        catalog.branch_steps.get(&self.source)?.iter().find(has_refused)
    }

    /// The letter to give back to its source.
    pub fn to_replay(&self) -> Result<ReplayedLetter> {
        let Self { position, reason, record, hex, parts, .. } = self.clone();
        let exact = hex.map(|digits| from_hex("hex", &digits)).transpose()?;
        let record = match (record, exact) {
            (None, None) => return Err(Error::usage("the line has no \"record\"")),
            (None, Some(exact)) => exact,
            (Some(text), Some(exact)) if text == String::from_utf8_lossy(&exact) => exact,
            (Some(text), Some(_)) if text.contains(char::REPLACEMENT_CHARACTER) => {
                return Err(Error::usage(
                    "the edited \"record\" still has U+FFFD in place of bytes that are not UTF-8; \
                     write the characters that they stand for, or remove it and edit \"hex\"",
                ));
            }
            (Some(text), _) => text.into_bytes(),
        };
        let mut decoded = BTreeMap::new();
        for (name, value) in parts {
            let Some(text) = text_of(value) else { continue };
            match name.strip_suffix(HEX_SUFFIX) {
                Some(stem) => decoded.insert(stem.to_owned(), Blob::from(from_hex(&name, &text)?)),
                None => decoded.insert(name, Blob::from(text.into_bytes())),
            };
        }
        let reasons = Vec::from_iter((!reason.is_empty()).then(|| reason_hash(&reason)));
        Ok(ReplayedLetter { position, record: record.into(), parts: decoded, reasons })
    }
}
