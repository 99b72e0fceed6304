//! Shares: what each member of a cluster changed in a transaction. A share counts only once a
//! commit record names it.

use super::bucket::Remote;
use super::piece::encode;
use crate::changelog::ledger::{CommitRecord, RunInfo, Share, StateId};
use crate::changelog::run;
use crate::codec::key::GroupSet;
use crate::error::Result;

pub(super) const SHARES: &str = "share";

/// Names sort by the leader's fence and then by txid, which is what clean-up goes by.
pub(super) fn prefix(fence: u64, txid: u64) -> String {
    format!("{SHARES}/{fence:020}-{txid:020}")
}

impl Remote {
    /// Stores some runs, and returns their name. `author` tells it from others of that txid.
    pub fn put_share(
        &self,
        (fence, txid): (u64, u64),
        author: (u64, usize),
        runs: &[(StateId, &[u8])],
    ) -> Result<String> {
        let name = format!("{}-{}-{}", prefix(fence, txid), author.0, author.1);
        let info = |&(state, run): &(StateId, &[u8])| RunInfo { state, bytes: run.len() as u64 };
        let cargo = Vec::from_iter(runs.iter().map(|(_, run)| *run));
        let bytes = encode(&name, &Vec::from_iter(runs.iter().map(info)), &cargo)?;
        // If the name is taken, the client's own earlier try did get through.
        self.call(|bucket| bucket.create(&name, bytes)).map(|_| name)
    }

    /// Makes `record`, which came with `cargo`, describe its changes to `groups`, and returns those.
    pub(super) fn changes_to(
        &self,
        groups: GroupSet,
        (name, record): (&str, &mut CommitRecord),
        cargo: &[u8],
    ) -> Result<Vec<u8>> {
        let (mut infos, mut bytes) = (Vec::new(), Vec::new());
        let mut take = |state, run: &[u8]| {
            let run = run::only(run, groups);
            infos.extend((!run.is_empty()).then(|| RunInfo { state, bytes: run.len() as u64 }));
            bytes.extend_from_slice(&run);
            Ok(())
        };
        self.each_run(name, &record.runs, cargo, &mut take)?;
        let part_of = |growth: i64, all: GroupSet| {
            growth * i64::from((all & groups).count()) / i64::from(all.count().max(1))
        };
        record.growth = part_of(record.growth, GroupSet::ALL);
        for Share { name, groups: own, growth, .. } in &record.shares {
            if own.overlaps(groups) {
                let (head, cargo) = self.read::<Vec<RunInfo>>(name)?;
                self.each_run(name, &head, &cargo, &mut take)?;
                record.growth += part_of(*growth, *own);
            }
        }
        record.runs = infos;
        Ok(bytes)
    }
}
