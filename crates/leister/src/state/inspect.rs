//! What the state tools print. A running job and a tool that opens a stopped one share this code.

use super::View;
use crate::changelog::Recovered;
use crate::changelog::cursor::{Cursor, Row};
use crate::changelog::ledger::{Item, StateId};
use crate::codec::key::{self, GROUP_BYTES};
use crate::codec::untyped::Untyped;
use crate::codec::value;
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

/// A question about a job's state. Keys are JSON, or bare strings.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Question {
    Status { json: bool },
    List,
    Get { state: String, keys: Vec<String> },
    Scan { state: String, from: Option<String>, to: Option<String>, limit: Option<u64> },
    Verify,
}

#[derive(Serialize)]
struct Status<'a> {
    job: &'a str,
    running: bool,
    txid: u64,
    /// The last batch's clock reading.
    time: Option<String>,
    lag: u64,
    positions: BTreeMap<&'a str, BTreeMap<&'a str, Untyped>>,
    sizes: Sizes,
}

#[derive(Serialize)]
struct Sizes {
    changelog_bytes: u64,
    live_bytes: u64,
}

pub(crate) struct Inspection<'a> {
    pub changelog: &'a Recovered,
    /// Opens the rows, which not every question needs.
    pub view: &'a dyn Fn() -> Result<Arc<View>>,
    pub running: bool,
}

fn print(out: &mut dyn Write, row: &impl Serialize) -> Result<()> {
    let line = serde_json::to_string(row).map_err(Error::failed)?;
    Ok(writeln!(out, "{line}")?)
}

impl Inspection<'_> {
    pub fn answer(&self, question: &Question, out: &mut dyn Write) -> Result<()> {
        let catalog = &self.changelog.ledger().catalog;
        match question {
            Question::Status { json: true } => print(out, &self.status()?),
            Question::Status { json: false } => describe(&self.status()?, out),
            Question::List => catalog.items.iter().try_for_each(|(name, item)| match item {
                Item::State { .. } => Ok(writeln!(out, "{name}")?),
                Item::OutsideState { .. } => Ok(writeln!(out, "{name} (in an outside database)")?),
                _ => Ok(()),
            }),
            Question::Get { state, keys } => {
                let (state, view) = (catalog.state_id(state)?, (self.view)()?);
                keys.iter().try_for_each(|key| print(out, &view.browse_key(state, key)?))
            }
            Question::Scan { state, from, to, limit } => {
                let (state, mut left) = (catalog.state_id(state)?, 0..limit.unwrap_or(u64::MAX));
                (self.view)()?.browse(state, from.as_deref(), to.as_deref(), |row, _| {
                    left.next().map_or(Ok(false), |_| print(out, &row).map(|()| true))
                })
            }
            Question::Verify => self.verify(out),
        }
    }

    fn status(&self) -> Result<Status<'_>> {
        let ledger = self.changelog.ledger();
        let mut positions = BTreeMap::<_, BTreeMap<_, _>>::new();
        for (spout, partitions) in &ledger.positions {
            for (partition, position) in partitions {
                let mut position = value::decode(position)?;
                // Such as the sample by which a file is known.
                if let Untyped::Map(fields) = &mut position {
                    fields.retain(|(_, field)| !matches!(field, Untyped::Bytes(_)));
                }
                positions.entry(spout.as_str()).or_default().insert(partition.as_str(), position);
            }
        }
        let time =
            humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(ledger.clock_ms));
        Ok(Status {
            job: self.changelog.job(),
            running: self.running,
            txid: ledger.txid,
            time: (ledger.txid > 0).then(|| time.to_string()),
            lag: ledger.backlog,
            positions,
            sizes: Sizes {
                changelog_bytes: self.changelog.bytes()?,
                live_bytes: ledger.live_bytes(),
            },
        })
    }

    /// Reads every frame of the changelog, and then every live row through the store.
    fn verify(&self, out: &mut dyn Write) -> Result<()> {
        let root = self.changelog.root();
        let check = |state: StateId, mut rows: Box<dyn Cursor>| {
            let (mut live, mut previous) = (0u64, Vec::new());
            while let Some(row) = rows.row() {
                if row.key <= &previous[..] || !is_sound(row) {
                    return Err(Error::damaged(root, format!("state {state} has a malformed row")));
                }
                row.key.clone_into(&mut previous);
                live += u64::from(row.value.is_some());
                rows.advance()?;
            }
            Ok(live)
        };
        self.changelog
            .replay(None, |state, run| check(state, Arc::new(run).range(&[], None)).map(drop))?;
        let view = (self.view)()?;
        for (name, state) in self.changelog.ledger().catalog.states() {
            writeln!(out, "{name}: {} rows", check(state, view.range(state, &[], None)?)?)?;
        }
        Ok(writeln!(out, "sound at txid {}", view.txid)?)
    }
}

fn is_sound(Row { key, value }: Row) -> bool {
    key.split_first_chunk::<GROUP_BYTES>()
        .is_some_and(|(group, own)| *group == key::group_of(own).to_be_bytes())
        && key::read_row::<Untyped>(key).is_ok()
        && value.is_none_or(|value| value::decode::<Untyped>(value).is_ok())
}

fn describe(status: &Status, out: &mut dyn Write) -> Result<()> {
    let Status { job, txid, lag, sizes, .. } = status;
    let size = bytesize::ByteSize::b;
    writeln!(out, "job        {job} ({})", if status.running { "running" } else { "stopped" })?;
    writeln!(out, "txid       {txid}, at {}", status.time.as_deref().unwrap_or("no time yet"))?;
    writeln!(out, "lag        {lag}")?;
    writeln!(
        out,
        "changelog  {}, for about {} of rows",
        size(sizes.changelog_bytes),
        size(sizes.live_bytes)
    )?;
    for (spout, partitions) in &status.positions {
        for (partition, position) in partitions {
            let offset = Untyped::String("offset".into());
            let brief = match position {
                Untyped::Map(fields) => {
                    fields.iter().find(|(name, _)| *name == offset).map(|it| &it.1)
                }
                _ => None,
            };
            write!(out, "position   {spout} {partition:?}: ")?;
            print(out, brief.unwrap_or(position))?;
        }
    }
    Ok(())
}
