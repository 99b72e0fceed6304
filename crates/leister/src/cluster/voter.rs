//! The voter: the thread that merges the votes of one member's workers, stores their state changes
//! as the member's share, and sends the leader one vote for the member.

use super::protocol::{RemoteVote, Report, SentStaged};
use super::term::{Role, Term};
use crate::changelog::commit::Share;
use crate::dataflow::sinks::Staged;
use crate::dataflow::vote::Vote;
use crate::error::{Error, Result, contain};
use crate::runtime::cancel_token::CancelToken;
use crate::runtime::message::{Failure, Message};
use crate::sync::{lock, spawn};
use crate::txn::Attempt;
use std::collections::BTreeMap;
use std::sync::Weak;
use std::sync::mpsc::Receiver;

/// The votes that have come so far for one batch.
#[derive(Default)]
struct Tally {
    count: usize,
    /// All of them merged, with the time of the slowest worker.
    vote: Vote,
}

pub(super) fn start(term: Weak<Term>, votes: Receiver<(CancelToken, Attempt, Vote)>) -> Result<()> {
    let gather = move || {
        // By generation and txid.
        let mut tallies = BTreeMap::<(u64, u64), Tally>::new();
        for (cancel_token, attempt, vote) in
            votes.iter().filter(|(cancel_token, ..)| !cancel_token.is_set())
        {
            let Some(term) = term.upgrade() else { return };
            let key = (cancel_token.number(), attempt.txid);
            tallies.retain(|(generation, _), _| *generation == cancel_token.number());
            let Tally { count, vote: all } = tallies.entry(key).or_default();
            let longest = all.time.max(vote.time);
            all.absorb(vote);
            *count += 1;
            all.time = longest;
            if *count == term.layout.threads
                && let Some(Tally { vote, .. }) = tallies.remove(&key)
                && let Err(error) =
                    contain("the job", || term.cast_vote(&cancel_token, attempt, vote))
            {
                let attempt = Some(attempt);
                let cancel_token = Some(cancel_token);
                term.tell(Message::Failed(Failure { error, attempt, cancel_token, reading: None }));
            }
        }
    };
    spawn("leister-voter", gather).map(drop)
}

impl Term {
    /// Stores the vote's state changes in the remote changelog, and sends the vote to the
    /// supervisor.
    fn cast_vote(
        &self,
        cancel_token: &CancelToken,
        attempt: Attempt,
        mut vote: Vote,
    ) -> Result<()> {
        let member = self.layout.member;
        let growth = vote.deltas.iter().map(|delta| delta.growth).sum();
        if !vote.deltas.is_empty() {
            let runs =
                Vec::from_iter(vote.deltas.iter().map(|delta| (delta.state, delta.run.bytes())));
            let place = (self.assignment.term, attempt.txid);
            let author = (cancel_token.number(), member);
            // End the term. The next one shows whether the store is down for all members, or only
            // for this one.
            let name = self.remote.put_share(place, author, &runs).map_err(|error| {
                self.end(&error);
                Error::unavailable(error)
            })?;
            let bytes = runs.iter().map(|(_, run)| run.len() as u64).sum();
            vote.shares.push(Share { name, groups: self.assignment.shares[member], bytes, growth });
        }
        let live_bytes =
            self.storage.changelog().metadata().live_bytes().saturating_add_signed(growth);
        if let Role::Leader(_) = self.role {
            lock(&self.live_bytes)[member] = live_bytes;
            self.tell(Message::Voted(attempt, member, Box::new(vote)));
            return Ok(());
        }
        let Vote {
            deltas,
            shares,
            staged,
            external,
            timer_states,
            refused_again,
            counts,
            node_counters,
            memory_bytes,
            time,
        } = vote;
        let encode_staged = |Staged { sink, split, output }| {
            let bytes = self.dataflow.parts.sinks[sink].part.encode_staged(output)?;
            Ok(SentStaged { sink, split, bytes })
        };
        let staged = staged.into_iter().map(encode_staged).collect::<Result<_>>()?;
        if let Some(share) = shares.first() {
            lock(&self.pending_shares).insert((attempt.txid, share.name.clone()), deltas);
        }
        let remote_vote = RemoteVote {
            shares,
            staged,
            external,
            timer_states,
            refused_again,
            counts,
            node_counters,
            memory_bytes,
            time,
            live_bytes,
        };
        self.report(&Report::Voted(attempt, remote_vote));
        Ok(())
    }

    /// Converts a follower's vote to the form that the supervisor takes.
    pub fn decode_vote(&self, member: usize, remote_vote: RemoteVote) -> Result<Vote> {
        let RemoteVote {
            shares,
            staged,
            external,
            timer_states,
            refused_again,
            counts,
            node_counters,
            memory_bytes,
            time,
            live_bytes,
        } = remote_vote;
        lock(&self.live_bytes)[member] = live_bytes;
        let decode_staged = |SentStaged { sink, split, bytes }| {
            Ok(Staged {
                sink,
                split,
                output: self.dataflow.parts.sinks[sink].part.decode_staged(bytes)?,
            })
        };
        let staged = staged.into_iter().map(decode_staged).collect::<Result<_>>()?;
        Ok(Vote {
            deltas: Vec::new(),
            shares,
            staged,
            external,
            timer_states,
            refused_again,
            counts,
            node_counters,
            memory_bytes,
            time,
        })
    }
}
