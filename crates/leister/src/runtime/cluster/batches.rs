//! A batch's way from the leader to the other members.

use super::protocol::{Order, SentBatch};
use super::term::{Role, Term};
use crate::codec::value;
use crate::error::{Result, contain};
use crate::runtime::dataflow::Source;
use crate::runtime::spouts::{Batch, Input};

impl Term {
    /// Deals the splits out in turn, as far as they are `spread` and can be read elsewhere.
    pub fn send_batch(&self, batch: &Batch, spread: bool) -> Result<()> {
        let Role::Leader(links) = &self.role else { return Ok(()) };
        if links.is_empty() {
            return Ok(());
        }
        let mut inputs = vec![Vec::new(); links.len()];
        for (spout, input) in batch.inputs.iter().enumerate() {
            let is_its = |source: &Source| matches!(source, Source::Spout(at) if *at == spout);
            let stage = self.dataflow.stages.iter().find(|stage| is_its(&stage.source));
            let workers = stage.map_or(1, |stage| stage.width.partitions(self.layout.workers()));
            let readers = if spread { workers.div_ceil(self.layout.threads) } else { 1 };
            let (mut own, mut lent) = (Vec::new(), vec![Vec::new(); links.len()]);
            for split in 0..input.splits.len() {
                let member = (input.first_split + split + batch.attempt.txid as usize) % readers;
                let lend =
                    || (member > 0).then(|| input.splits.portable(split)).flatten().transpose();
                match contain(&self.dataflow.parts.spouts[spout].name, lend)? {
                    Some(portable) => lent[member - 1].push((split, portable)),
                    None => own.push(split),
                }
            }
            input.own.get_or_init(|| own);
            let all = input.splits.encode()?;
            inputs.iter_mut().zip(lent).for_each(|(inputs, lent)| inputs.push((all.clone(), lent)));
        }
        let (attempt, clock_ms, time) =
            (batch.attempt, batch.clock_ms, value::encode(&batch.time)?);
        for (link, inputs) in links.iter().zip(inputs) {
            link.send(&Order::Batch(SentBatch { attempt, clock_ms, time: time.clone(), inputs }));
        }
        Ok(())
    }

    pub fn receive_batch(&self, sent: SentBatch) -> Result<Batch> {
        let (mut inputs, mut first_split) = (Vec::<Input>::new(), 0);
        for (spout, (all, own)) in self.dataflow.parts.spouts.iter().zip(&sent.inputs) {
            let mut input = spout.part.clone().adopt(all, own)?;
            (input.first_split, first_split) = (first_split, first_split + input.splits.len());
            inputs.push(input);
        }
        let (SentBatch { attempt, clock_ms, .. }, time) = (&sent, value::decode(&sent.time)?);
        Ok(Batch {
            attempt: *attempt,
            clock_ms: *clock_ms,
            inputs,
            time,
            allowance_bytes: 0,
            backlog: 0,
            gaps: Vec::new(),
            planned: std::time::Instant::now(),
        })
    }
}
