//! Bringing a state folder up to a remote changelog. Nothing here writes to the bucket.

use super::bucket::Remote;
use super::piece::{self, Base, Head, Piece};
use super::rows::SNAPSHOTS;
use super::share::SHARES;
use crate::changelog::ledger::{Entry, Ledger, Link};
use crate::changelog::snapshot::Runs;
use crate::changelog::{Changelog, Recovered};
use crate::codec::key::GroupSet;
use crate::error::{Error, ErrorKind, Result};
use crate::progress::Progress;
use bytes::Bytes;
use std::collections::BTreeMap;

/// How far to go.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Wanted {
    #[default]
    Latest,
    Txid(u64),
    Savepoint(String),
}

/// How much of the state a folder keeps.
#[derive(Clone, Copy)]
pub(crate) struct Portion {
    pub groups: GroupSet,
    /// Gives the folder's rows of some key groups, which are then not downloaded.
    pub own_rows: Option<fn(&Recovered, GroupSet) -> Result<Runs>>,
    /// Whether it needs the output that is not published yet.
    pub publishes: bool,
}

impl Portion {
    pub const WHOLE: Self = Self { groups: GroupSet::ALL, own_rows: None, publishes: true };
}

/// What a changelog held at one moment.
pub(super) struct Survey {
    pub sizes: BTreeMap<u64, u64>,
    /// Its last piece that is no fence.
    pub last: Link,
    pub base_at: u64,
    pub base: Base,
    /// The size of the largest share.
    shared_bytes: u64,
}

impl Remote {
    /// `None` if no job has started there. With `is_forgiving`, damaged pieces at the end are
    /// passed over.
    pub(super) fn survey(&self, is_forgiving: bool) -> Result<Option<Survey>> {
        let sizes = self.pieces()?;
        let end = sizes.last_key_value().map_or(0, |(&number, _)| number);
        if end == 0 && !self.call(|bucket| bucket.list(SNAPSHOTS))?.is_empty() {
            return Err(self.damaged(piece::PIECES, "there is a snapshot, but no piece"));
        }
        for number in (1..=end).rev().filter(|it| !is_forgiving || sizes.contains_key(it)) {
            let (writer, base_at) = match self.read(&piece::name(number)) {
                Ok((Head::Piece(piece), _)) => (piece.writer, piece.base_at),
                Err(error) if !is_forgiving || error.kind() != ErrorKind::State => {
                    return Err(error);
                }
                _ => continue,
            };
            let name = piece::name(base_at);
            let base = match self.read(&name)?.0 {
                Head::Piece(piece) => piece.base,
                _ => None,
            };
            let base = base.ok_or_else(|| self.damaged(&name, "it announces no snapshot"))?;
            let shared_bytes = self.call(|it| it.list(SHARES))?.into_values().max().unwrap_or(0);
            let last = Link { number, writer };
            return Ok(Some(Survey { sizes, last, base_at, base, shared_bytes }));
        }
        Ok(None)
    }

    /// Gives `take` the pieces in a range but for fences, until it returns false. `unload` makes
    /// each one's cargo ready, for several at once.
    fn each_piece(
        &self,
        numbers: std::ops::Range<u64>,
        survey: &Survey,
        unload: impl Fn(u64, &mut Piece, Bytes) -> Result<Bytes> + Sync,
        mut take: impl FnMut(u64, Piece, &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let sizes = survey.sizes.range(numbers.start..).map(|(_, &bytes)| bytes);
        let read = |number| match self.read(&piece::name(number))? {
            (Head::Piece(mut piece), cargo) => {
                unload(number, &mut piece, cargo).map(|cargo| Some((piece, cargo)))
            }
            _ => Ok(None),
        };
        let largest = sizes.max().unwrap_or(0).max(survey.shared_bytes);
        self.in_order(numbers, largest, read, |number, found| {
            found.map_or(Ok(true), |(piece, cargo)| take(number, *piece, &cargo))
        })
    }
}

/// Makes the folder a copy of the changelog, if a job has started there.
///
/// It never discards a commit that only the folder has.
pub(crate) fn fetch(remote: &Remote, folder: &mut Recovered, wanted: &Wanted) -> Result<()> {
    fetch_portion(remote, folder, wanted, Portion::WHOLE).map(drop)
}

/// As `fetch`. It says whether a job has started there.
pub(crate) fn fetch_portion(
    remote: &Remote,
    folder: &mut Recovered,
    wanted: &Wanted,
    portion: Portion,
) -> Result<bool> {
    // A writer that is still running may clean up what is being read, but only for a newer base.
    let mut failed = None::<(u64, Error)>;
    loop {
        let end = || Ok::<_, Error>(remote.pieces()?.last_key_value().map_or(0, |(&at, _)| at));
        match fetch_once(remote, folder, wanted, portion) {
            Err(error) if error.kind() == ErrorKind::State => {
                let (end, is_same) = (end()?, |it: &Error| it.to_string() == error.to_string());
                if failed.is_some_and(|(before, it)| before == end || is_same(&it)) {
                    return Err(error);
                }
                failed = Some((end, error));
            }
            outcome => return outcome,
        }
    }
}

fn fetch_once(
    remote: &Remote,
    folder: &mut Recovered,
    wanted: &Wanted,
    portion: Portion,
) -> Result<bool> {
    if let Wanted::Savepoint(name) = wanted {
        let base = super::savepoint::find(remote, name)?;
        let mut progress = Progress::new(format!("restoring {name:?}"), base.bytes());
        restore(remote, folder, &base, (GroupSet::ALL, None), &mut progress)?;
        progress.finish();
        return Ok(true);
    }
    let (location, root) = (&remote.location, folder.root().display().to_string());
    let Some(survey) = remote.survey(*wanted != Wanted::Latest)? else {
        return match (folder.copy_of(), folder.ledger().link) {
            (Some(original), Some(_)) => Err(Error::usage(format!(
                "{location} holds no changelog, and {root} is a copy of the one at {original}; \
                 check the URL, or if that changelog is lost for good, make a savepoint of this \
                 folder with --changelog FOLDER, and restore that"
            ))),
            _ => Ok(false),
        };
    };
    let Survey { last, base, .. } = &survey;
    expect_same_job(remote, &base.job, folder.job())?;
    let ledger = folder.ledger();
    if ledger.link.is_none() && folder.copy_of().is_none() && (ledger.txid > 0 || ledger.bound) {
        return Err(Error::usage(format!(
            "{root} has commits of its own, and so has {location}; pass an empty --state folder \
             to go on from that changelog, or a new --changelog to go on from this folder"
        )));
    }
    if let Wanted::Txid(txid) = *wanted
        && txid < base.ledger.txid
    {
        return Err(Error::usage(format!(
            "{location} no longer has txid {txid}; its oldest is {}, and savepoints keep older ones",
            base.ledger.txid
        )));
    }
    let own = ledger.link.filter(|link| folder.id() == base.id && link.number + 1 >= base.end());
    if own.is_some_and(|own| own.number >= last.number && own != *last) {
        let what = format!("it is missing or another, and {root} has txid {} from it", ledger.txid);
        return Err(remote.damaged(&piece::name(own.map_or(0, |it| it.number)), what));
    }
    let (groups, held) = (portion.groups, !ledger.lacking);
    let reused = own.filter(|_| held != groups && held.overlaps(groups)).zip(portion.own_rows);
    let own = own.filter(|_| held == groups);
    let first = own.map_or(base.end(), |link| link.number + 1);
    let bytes: u64 = survey.sizes.range(first..).map(|(_, bytes)| bytes).sum();
    let bytes = bytes + if own.is_none() { base.bytes() } else { 0 };
    let (mut progress, before) =
        (Progress::new(format!("restoring from {location}"), bytes), ledger.txid);
    if own.is_none() {
        let rows = reused.map(|(_, rows)| rows(folder, held & groups)).transpose()?;
        let lacking = if reused.is_some() { groups & !held } else { groups };
        restore(remote, folder, base, (lacking, rows), &mut progress)?;
    }
    // The rows that the folder had are ahead of the base, and skip the pieces up to their own.
    let groups_in = |number: u64| match reused {
        Some((link, _)) if number <= link.number => groups & !held,
        _ => groups,
    };
    if folder.ledger().link != Some(*last) || reused.is_some() {
        folder.write(|changelog| {
            catch_up(remote, changelog, &survey, (wanted, &groups_in), &mut progress)?;
            reused.map_or(Ok(()), |_| changelog.append(Entry::Hold(groups), &[]))
        })?;
    }
    if reused.is_some() {
        let (kept, lacking) = ((held & groups).count(), (groups & !held).count());
        tracing::info!("kept {kept} key groups from this disk, and restored {lacking}");
    }
    match *wanted {
        Wanted::Txid(txid) if txid != folder.ledger().txid => Err(Error::usage(format!(
            "{location} has no txid {txid}; its latest is {}",
            folder.ledger().txid
        ))),
        _ => {
            if portion.publishes {
                fetch_output(remote, folder, &survey)?;
            }
            if reused.is_none() && (own.is_none() || folder.ledger().txid != before) {
                progress.finish();
            }
            Ok(true)
        }
    }
}

pub(super) fn expect_same_job(remote: &Remote, found: &str, job: &str) -> Result<()> {
    if job.is_empty() || found == job {
        return Ok(());
    }
    Err(Error::usage(format!(
        "{}: this is the changelog of the job {found:?}, not of {job:?}; use another --changelog",
        remote.location
    )))
}

/// Fills the folder with the base's rows of `groups`, and with the `others`. Until it has caught up
/// with those, it counts as holding none.
fn restore(
    remote: &Remote,
    folder: &mut Recovered,
    base: &Base,
    (groups, others): (GroupSet, Option<Runs>),
    progress: &mut Progress,
) -> Result<()> {
    let lacking = if others.is_some() { GroupSet::ALL } else { !groups };
    folder.refill(&base.job, base.id, Ledger { lacking, ..base.ledger.clone() }, |push| {
        for run in others.into_iter().flatten() {
            run.and_then(|(state, run)| push(state, run.bytes()))?;
        }
        base.rows.iter().try_for_each(|parts| {
            remote.download(parts, groups, |state, run| {
                progress.add(run.len() as u64);
                push(state, run)
            })
        })
    })
}

fn catch_up(
    remote: &Remote,
    changelog: &mut Changelog,
    survey: &Survey,
    (wanted, groups_in): (&Wanted, &(dyn Fn(u64) -> GroupSet + Sync)),
    progress: &mut Progress,
) -> Result<()> {
    let is_done = |ledger: &Ledger| match *wanted {
        Wanted::Txid(txid) => ledger.txid >= txid,
        _ => false,
    };
    if is_done(changelog.ledger()) {
        return Ok(());
    }
    let first = changelog.ledger().link.map_or(0, |link| link.number) + 1;
    let unload = |number, piece: &mut Piece, cargo: Bytes| {
        let (runs, groups) = (cargo.slice(..piece.unload(&cargo).0.len()), groups_in(number));
        match piece.entries.iter_mut().find_map(Entry::as_commit) {
            Some(record) if groups != GroupSet::ALL || !record.shares.is_empty() => {
                remote.changes_to(groups, (&piece::name(number), record), &runs).map(Bytes::from)
            }
            _ => Ok(runs),
        }
    };
    remote.each_piece(first..survey.last.number + 1, survey, unload, |number, piece, runs| {
        if piece.previous != changelog.ledger().link {
            let what = "it does not follow the piece before it, or the state folder's last";
            return Err(remote.damaged(&piece::name(number), what));
        }
        progress.add(survey.sizes.get(&number).copied().unwrap_or(0));
        let link = Link { number, writer: piece.writer };
        changelog.append(Entry::Shipped(link, piece.entries), &[runs])?;
        Ok(!is_done(changelog.ledger()))
    })
}

/// Puts the output that is committed but not published where the sinks will look for it.
fn fetch_output(remote: &Remote, folder: &Recovered, survey: &Survey) -> Result<()> {
    let Ledger { unpublished, link, .. } = folder.ledger();
    let (Some(&first), Some(link)) = (unpublished.values().min(), link) else { return Ok(()) };
    folder.write_output(|push| {
        let as_it_is = |_, _: &mut Piece, cargo| Ok(cargo);
        remote.each_piece(first..link.number + 1, survey, as_it_is, |number, piece, cargo| {
            let is_wanted =
                |sink: &str| unpublished.get(sink).is_some_and(|&since| since <= number);
            let mut output = piece.unload(cargo).1.into_iter().filter(|(sink, _)| is_wanted(sink));
            output.try_for_each(|(sink, bytes)| push(sink, bytes)).map(|()| true)
        })
    })
}
