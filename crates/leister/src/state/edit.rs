//! Changing a stopped job's rows and positions, in a transaction of its own.

use super::restore::read_only_view;
use super::schedule::{Due, EXPIRY, PAGE_ENTRIES, write_page};
use super::table::check_size;
use super::ttl::{UNSTAMPED, append_stamp};
use super::view::View;
use crate::changelog::cursor::Row;
use crate::changelog::ledger::{Catalog, CommitRecord, Entry, Item, Moves, RunInfo, StateId};
use crate::changelog::remote::{Output, Remote, Shipper, Wanted, fetch};
use crate::changelog::run::Run;
use crate::changelog::shape::RowKind;
use crate::changelog::{Recorder, Recovered};
use crate::codec::key;
use crate::codec::value::Blob;
use crate::error::{Error, Result};
use std::collections::BTreeMap;
use std::sync::Arc;

/// A transaction is held in memory, and is one piece of a changelog.
pub(crate) const MAX_EDIT_BYTES: usize = 1 << 30;

pub(crate) struct Editor {
    pub(super) folder: Recovered,
    pub(super) view: Arc<View>,
    remote: Option<Remote>,
    rows: BTreeMap<StateId, BTreeMap<Vec<u8>, Option<Vec<u8>>>>,
    moves: BTreeMap<String, Moves>,
    bytes: usize,
    appended: u32,
    may_expire: bool,
}

/// A state that may be changed.
#[derive(Clone, Copy)]
pub(crate) struct Target {
    pub(super) id: StateId,
    pub kind: RowKind,
    has_ttl: bool,
}

impl Editor {
    /// `changelog` gives the settings of the one that the folder is a copy of.
    pub fn new(mut folder: Recovered, changelog: Option<&str>) -> Result<Self> {
        let remote =
            changelog.or(folder.copy_of()).map(|url| Remote::for_tool(url, false)).transpose()?;
        if let Some(remote) = &remote {
            fetch(remote, &mut folder, &Wanted::Latest)?;
        }
        if folder.ledger().bound {
            return Err(Error::usage(format!(
                "{}: the job ended while it was writing to an outside database; run it until it \
                 has committed, stop it, and try again",
                folder.root().display()
            )));
        }
        let (view, (rows, moves)) = (read_only_view(&folder)?, Default::default());
        Ok(Self { folder, view, remote, rows, moves, bytes: 0, appended: 0, may_expire: false })
    }

    fn catalog(&self) -> &Catalog {
        &self.folder.ledger().catalog
    }

    pub fn target(&self, name: &str) -> Result<Target> {
        let (id, shape) = self.catalog().state(name)?;
        let is_part = |it: &String| {
            it.strip_prefix(name).is_some_and(|it| it.starts_with('.') && it != EXPIRY)
        };
        if name.contains('.')
            || (!shape.meaning.is_empty() && self.catalog().items.keys().any(is_part))
        {
            return Err(Error::usage(format!(
                "{name:?} is {}, whose rows go together with timers or other states, so it cannot \
                 be edited",
                shape.describe()
            )));
        }
        Ok(Target { id, kind: shape.kind, has_ttl: shape.ttl.is_some() })
    }

    fn set(&mut self, target: Target, row: Vec<u8>, value: Option<Vec<u8>>) -> Result<()> {
        self.bytes += row.len() + value.as_ref().map_or(0, Vec::len);
        if self.bytes > MAX_EDIT_BYTES {
            return Err(Error::usage("one transaction can change 1 GiB at most; split it"));
        }
        self.rows.entry(target.id).or_default().insert(row, value);
        Ok(())
    }

    /// Sets a row or, given the start of a list's rows, appends one. Its time to live starts anew.
    pub fn put(&mut self, target: Target, mut row: Vec<u8>, mut value: Vec<u8>) -> Result<()> {
        check_size(&value)?;
        if target.kind == RowKind::List {
            self.appended += 1;
            key::extend_row(
                &(u128::from(self.view.txid + 1) << 32 | u128::from(self.appended)),
                &mut row,
            )?;
        }
        if target.has_ttl {
            append_stamp(UNSTAMPED, &mut value);
            self.may_expire = true;
        }
        self.set(target, row, Some(value))
    }

    /// Deletes every row that starts with `prefix`, and counts them.
    pub fn delete(&mut self, target: Target, prefix: &[u8]) -> Result<usize> {
        let end = key::end_of(prefix);
        let (mut stored, mut doomed) =
            (self.view.range(target.id, prefix, Some(&end))?, Vec::new());
        while let Some(row) = stored.row() {
            doomed.extend(row.value.map(|_| row.key.to_vec()));
            stored.advance()?;
        }
        let (count, staged) = (doomed.len(), self.rows.entry(target.id).or_default());
        doomed.extend(staged.range(prefix.to_vec()..end).map(|(row, _)| row.clone()));
        doomed.into_iter().try_for_each(|row| self.set(target, row, None)).map(|()| count)
    }

    pub fn position(&self, spout: &str, partition: &str) -> Result<&Blob> {
        if !matches!(self.catalog().items.get(spout), Some(Item::Spout { .. })) {
            let spouts =
                self.catalog().items.iter().filter(|(_, it)| matches!(it, Item::Spout { .. }));
            let names = Vec::from_iter(spouts.map(|(name, _)| name));
            return Err(Error::usage(format!("the job has no spout {spout:?}; it has {names:?}")));
        }
        self.folder.ledger().positions.get(spout).and_then(|all| all.get(partition)).ok_or_else(
            || {
                Error::usage(format!(
                    "{spout:?} has no partition {partition:?}; `leister status` lists them"
                ))
            },
        )
    }

    /// With `None`, the partition is new to the spout again.
    pub fn seek(&mut self, spout: &str, partition: &str, to: Option<Blob>) -> Result<()> {
        self.position(spout, partition)?;
        self.moves.entry(spout.to_owned()).or_default().insert(partition.to_owned(), to);
        Ok(())
    }

    /// The runs of the transaction, and by how much the live rows grow.
    fn seal(&self, txid: u64) -> Result<(Vec<(StateId, Run)>, i64)> {
        let (mut runs, mut growth, mut old) = (Vec::new(), 0, Vec::new());
        for (name, state) in self.catalog().states() {
            let (Some(rows), mut run) = (self.rows.get(&state), Run::default()) else { continue };
            for (key, value) in rows {
                let before = self.view.get(state, key, &mut old)?.then_some(&old[..]);
                let [before, after] = [before, value.as_deref()].map(|value| Row { key, value });
                growth += after.stored_bytes() as i64 - before.stored_bytes() as i64;
                run.push(after);
            }
            runs.push((state, run));
            if let Ok(schedule) = self.catalog().state_id(&format!("{name}{EXPIRY}")) {
                let put = rows.iter().filter(|(_, value)| value.is_some());
                let due = Vec::from_iter(
                    put.map(|(row, _)| Due { time: UNSTAMPED, row: row[..].into() }),
                );
                let groups = due.chunk_by(|a, b| key::group_in(&a.row) == key::group_in(&b.row));
                let mut pages = Run::default();
                for (count, page) in groups.flat_map(|it| it.chunks(PAGE_ENTRIES)).enumerate() {
                    growth += write_page(page, (txid, count), &mut pages)?;
                }
                runs.push((schedule, pages));
            }
        }
        Ok((runs, growth))
    }

    /// Returns the txid.
    pub fn commit(self) -> Result<u64> {
        let txid = self.view.txid + 1;
        let (runs, growth) = self.seal(txid)?;
        let Self { mut folder, view, remote, moves, may_expire, .. } = self;
        drop(view);
        let expect_unchanged = |folder: &Recovered| match folder.ledger() {
            ledger if ledger.txid + 1 == txid && !ledger.bound => Ok(()),
            _ => Err(Error::usage("the job is running elsewhere on this changelog; stop it first")),
        };
        let take_over = |remote: Remote| {
            fetch(&remote, &mut folder, &Wanted::Latest)
                .and_then(|()| expect_unchanged(&folder))?;
            let shipper = Shipper::take_over(remote, &mut folder, false)?;
            shipper.stop_waiting();
            match shipper.has_base() {
                true => expect_unchanged(&folder).map(|()| shipper),
                false => {
                    Err(Error::usage("no job has run on this changelog; leave out --changelog"))
                }
            }
        };
        let shipper = remote.map(take_over).transpose()?;
        let (mut ledger, nothing) = (folder.ledger().clone(), Output::new());
        if may_expire {
            // The step's next batch starts the rows' time to live, whether input comes or not.
            ledger.agendas.values_mut().for_each(|agenda| agenda.wake_ms = Some(0));
        }
        let recorder = Recorder::start(folder, shipper)?;
        if !runs.is_empty() {
            // The next start then tries every row on the job's types.
            recorder.append(
                Entry::Catalog(Catalog { checked_by: 0, ..ledger.catalog }),
                &[],
                &nothing,
            )?;
        }
        recorder.append(Entry::Release, &[], &nothing)?;
        let info = |(state, run): &(StateId, Run)| RunInfo {
            state: *state,
            bytes: run.bytes().len() as u64,
        };
        let record = CommitRecord {
            txid,
            epoch: ledger.epoch + 1,
            clock_ms: ledger.clock_ms,
            backlog: ledger.backlog,
            moves,
            agendas: ledger.agendas,
            runs: runs.iter().map(info).collect(),
            growth,
            ..CommitRecord::default()
        };
        let runs = Vec::from_iter(runs.iter().map(|(_, run)| run.bytes()));
        recorder.append(Entry::Commit(record), &runs, &nothing)?;
        recorder.seal().map(|()| txid)
    }
}
