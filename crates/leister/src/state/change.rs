//! The edits of the state tools, whose keys and values are JSON.

use super::UntypedRow;
use super::edit::{Editor, Target};
use crate::changelog::shape::RowKind;
use crate::codec::untyped::Untyped;
use crate::codec::value;
use crate::error::{Error, Result};
use serde::Serialize;

/// Keys are JSON, or bare strings. So are values.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Change {
    Put {
        state: String,
        key: String,
        entry: Option<String>,
        value: String,
    },
    Delete {
        state: String,
        keys: Vec<String>,
        entry: Option<String>,
    },
    /// With the text of a file in JSON Lines, and its name.
    Import {
        state: String,
        text: String,
        file: String,
    },
    /// With no position, to the partition's start.
    Seek {
        spout: String,
        partition: String,
        position: Option<String>,
    },
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).unwrap_or_default()
}

/// Text stays text where `like` is text, whatever it looks like.
fn parse(text: &str, like: Option<&Untyped>) -> Untyped {
    match (serde_json::from_str(text), like) {
        (Ok(string @ Untyped::String(_)), _) => string,
        (Ok(value), like) if !matches!(like, Some(Untyped::String(_))) => value,
        _ => Untyped::String(text.to_owned()),
    }
}

/// Only the job knows its types, but most slips show beside another row.
fn expect_like(what: &str, new: Option<&Untyped>, old: Option<&Untyped>) -> Result<()> {
    match new.zip(old) {
        Some((Untyped::List(new), Untyped::List(old))) if new.len() == old.len() => {
            return new
                .iter()
                .zip(old)
                .try_for_each(|(new, old)| expect_like(what, Some(new), Some(old)));
        }
        Some((Untyped::Map(new), Untyped::Map(old))) => {
            return new.iter().try_for_each(|(name, new)| {
                expect_like(what, Some(new), old.iter().find(|it| it.0 == *name).map(|it| &it.1))
            });
        }
        // Tools such as jq drop a needless point. A key would then be another.
        Some((Untyped::Unsigned(_) | Untyped::Signed(_), Untyped::Float(_))) if what == "value" => {
            return Ok(());
        }
        _ => {}
    }
    let class = |value: Option<&Untyped>| match value? {
        Untyped::Null => None,
        Untyped::Bool(_) => Some("true or false"),
        Untyped::Unsigned(_) | Untyped::Signed(_) => Some("a number"),
        Untyped::Float(_) => Some("a number with a point"),
        Untyped::List(_) | Untyped::Bytes(_) => Some("a list"),
        Untyped::String(_) | Untyped::Map(_) => Some("a string or an object"),
    };
    match class(new).zip(class(old)).filter(|(new, old)| new != old) {
        Some((class, _)) => Err(Error::usage(format!(
            "this {what} has {class} where the state's others have the like of {}",
            json(&old).chars().take(60).collect::<String>()
        ))),
        None => Ok(()),
    }
}

impl Editor {
    /// Stages a change, and says what it will do.
    pub fn change(&mut self, change: &Change) -> Result<String> {
        match change {
            Change::Put { state, key, entry, value } => {
                let (target, like) = self.sample(state)?;
                let value = Some(parse(value, like.as_ref().and_then(|it| it.value.as_ref())));
                let row = UntypedRow { value, ..named_row(key, entry.as_deref(), like.as_ref()) };
                self.put_row(target, &row, like.as_ref()).map(|()| format!("put {}", json(&row)))
            }
            Change::Delete { state, keys, entry } => {
                let (target, like) = self.sample(state)?;
                let mut count = 0;
                for key in keys {
                    let row = named_row(key, entry.as_deref(), like.as_ref());
                    let kind = if entry.is_some() { target.kind } else { RowKind::Value };
                    match self.delete(target, &row.stored_key(kind)?)? {
                        0 => {
                            return Err(Error::usage(format!(
                                "{state:?} has no row for {}",
                                json(&row.key)
                            )));
                        }
                        rows => count += rows,
                    }
                }
                Ok(format!("deleted {count} rows of {state:?}"))
            }
            Change::Import { state, text, file } => {
                let ((target, mut like), mut count) = (self.sample(state)?, 0);
                for (number, line) in
                    (1..).zip(text.lines()).filter(|(_, it)| !it.trim().is_empty())
                {
                    let at_line =
                        |error: Error| Error::usage(error).at(format_args!("{file}:{number}"));
                    let row = UntypedRow::from_json(line).map_err(at_line)?;
                    self.put_row(target, &row, like.as_ref()).map_err(at_line)?;
                    (like, count) = (like.or(Some(row).filter(|it| it.raw.is_none())), count + 1);
                }
                if count == 0 {
                    return Err(Error::usage(format!("{file}: the file has no rows")));
                }
                Ok(format!("imported {count} rows into {state:?}"))
            }
            Change::Seek { spout, partition, position } => {
                self.seek_to(spout, partition, position.as_deref())
            }
        }
    }

    fn sample(&self, state: &str) -> Result<(Target, Option<UntypedRow>)> {
        let target = self.target(state)?;
        let mut rows = self.view.range(target.id, &[], None)?;
        rows.skip_deletions()?;
        Ok((target, rows.row().map(|row| UntypedRow::read(target.kind, row)).transpose()?))
    }

    fn put_row(
        &mut self,
        target: Target,
        row: &UntypedRow,
        like: Option<&UntypedRow>,
    ) -> Result<()> {
        if let Some(like) = like.filter(|_| row.raw.is_none()) {
            expect_like("key", Some(&row.key), Some(&like.key))?;
            expect_like("entry", row.entry.as_ref(), like.entry.as_ref())?;
            expect_like("value", row.value.as_ref(), like.value.as_ref())?;
        }
        let (key, value) = row.stored(target.kind)?;
        self.put(target, key, value)
    }

    fn seek_to(&mut self, spout: &str, partition: &str, to: Option<&str>) -> Result<String> {
        let mut old: Untyped = value::decode(self.position(spout, partition)?)?;
        let new = to.map(|text| parse(text, Some(&old)));
        if let Untyped::Map(fields) = &mut old
            && let Some(offset) = fields.iter().position(|(name, _)| json(name) == "\"offset\"")
            && fields.iter().any(|(_, field)| matches!(field, Untyped::Bytes(_)))
        {
            if new.is_some() {
                return Err(Error::usage(
                    "a file is known by its bytes, so it can only go back to --start",
                ));
            }
            old = fields.swap_remove(offset).1;
        } else if let (Untyped::Unsigned(_), None) = (&old, &new) {
            return Err(Error::usage("this position is a number; give one in place of --start"));
        }
        if let (Untyped::Unsigned(_), Some(Untyped::Signed(_) | Untyped::Float(_))) = (&old, &new) {
            return Err(Error::usage("give a whole number that is not negative"));
        }
        expect_like("position", new.as_ref(), Some(&old))?;
        let outcome = match (&old, &new) {
            (Untyped::Unsigned(old), Some(Untyped::Unsigned(new))) if new > old => {
                "what lies between is never read"
            }
            (_, None) | (Untyped::Unsigned(_), _) => {
                "what lies between is read again, and counts twice"
            }
            _ => "what lies between is skipped, or counts twice",
        };
        self.seek(spout, partition, new.as_ref().map(value::encode).transpose()?)?;
        let new = new.map_or("its start".into(), |new| json(&new));
        Ok(format!("moved {spout} {partition:?} from {} to {new}: {outcome}", json(&old)))
    }
}

fn named_row(key: &str, entry: Option<&str>, like: Option<&UntypedRow>) -> UntypedRow {
    let entry = entry.map(|entry| parse(entry, like.and_then(|it| it.entry.as_ref())));
    UntypedRow { entry, ..UntypedRow::of_key(parse(key, like.map(|it| &it.key))) }
}
