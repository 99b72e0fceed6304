//! The thread that gathers the votes of a member's workers, stores its share, and votes for it.

use super::protocol::{Ballot, Report};
use super::term::{Role, Term};
use crate::changelog::ledger::Share;
use crate::error::{Error, Result, contain};
use crate::runtime::halt::Halt;
use crate::runtime::message::{Failure, Message};
use crate::runtime::sinks::Staged;
use crate::runtime::vote::Vote;
use crate::state::Delta;
use crate::sync::{lock, spawn};
use crate::txn::Attempt;
use std::collections::BTreeMap;
use std::sync::mpsc::Receiver;
use std::sync::{Mutex, Weak};

/// A follower's shares that are not committed yet, by txid and name. The leader may go on with a
/// commit after it has discarded the generation, so they stay until their txid is settled.
pub(super) type Stash = Mutex<BTreeMap<(u64, String), Vec<Delta>>>;

pub(super) fn start(term: Weak<Term>, votes: Receiver<(Halt, Attempt, Vote)>) -> Result<()> {
    let gather = move || {
        let mut tallies = BTreeMap::<(u64, u64), (usize, Vote)>::new();
        for (halt, attempt, vote) in votes.iter().filter(|(halt, ..)| !halt.is_set()) {
            let (Some(term), key) = (term.upgrade(), (halt.number(), attempt.txid)) else { return };
            tallies.retain(|(generation, _), _| *generation == key.0);
            let (count, all) = tallies.entry(key).or_default();
            let longest = all.time.max(vote.time);
            all.absorb(vote);
            (*count, all.time) = (*count + 1, longest);
            if *count == term.layout.threads
                && let Some((_, vote)) = tallies.remove(&key)
                && let Err(error) = contain("the job", || term.cast(&halt, attempt, vote))
            {
                let (attempt, halt) = (Some(attempt), Some(halt));
                term.tell(Message::Failed(Failure { error, attempt, halt, reading: None }));
            }
        }
    };
    spawn("leister-voter", gather).map(drop)
}

impl Term {
    fn cast(&self, halt: &Halt, attempt: Attempt, mut vote: Vote) -> Result<()> {
        let (member, growth) = (self.layout.member, vote.deltas.iter().map(|it| it.growth).sum());
        if !vote.deltas.is_empty() {
            let runs = Vec::from_iter(vote.deltas.iter().map(|it| (it.state, it.run.bytes())));
            let (place, author) = ((self.charter.term, attempt.txid), (halt.number(), member));
            // A new term shows whether the store is down for all, or for this member alone.
            let name = self.remote.put_share(place, author, &runs).map_err(|error| {
                self.end(&error);
                Error::unavailable(error)
            })?;
            let bytes = runs.iter().map(|(_, run)| run.len() as u64).sum();
            vote.shares.push(Share { name, groups: self.charter.shares[member], bytes, growth });
        }
        let live_bytes =
            self.storage.changelog().ledger().live_bytes().saturating_add_signed(growth);
        if let Role::Leader(_) = self.role {
            lock(&self.live_bytes)[member] = live_bytes;
            self.tell(Message::Voted(attempt, member, vote));
            return Ok(());
        }
        let Vote { deltas, shares, staged, agendas, counts, postings, memory_bytes, time } = vote;
        let pack = |Staged { sink, split, output }| {
            Ok((sink, split, self.dataflow.parts.sinks[sink].part.pack(output)?))
        };
        let staged = staged.into_iter().map(pack).collect::<Result<_>>()?;
        if let Some(share) = shares.first() {
            lock(&self.stash).insert((attempt.txid, share.name.clone()), deltas);
        }
        let ballot =
            Ballot { shares, staged, agendas, counts, postings, memory_bytes, time, live_bytes };
        self.report(&Report::Voted(attempt, ballot));
        Ok(())
    }

    /// Another member's vote, as the supervisor takes it.
    pub fn open_ballot(&self, member: usize, ballot: Ballot) -> Result<Vote> {
        let Ballot { shares, staged, agendas, counts, postings, memory_bytes, time, live_bytes } =
            ballot;
        lock(&self.live_bytes)[member] = live_bytes;
        let unpack = |(sink, split, bytes): (usize, _, _)| {
            Ok(Staged { sink, split, output: self.dataflow.parts.sinks[sink].part.unpack(bytes)? })
        };
        let staged = staged.into_iter().map(unpack).collect::<Result<_>>()?;
        Ok(Vote {
            deltas: Vec::new(),
            shares,
            staged,
            agendas,
            counts,
            postings,
            memory_bytes,
            time,
        })
    }
}
