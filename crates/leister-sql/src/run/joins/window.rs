//! The window joins that cannot give a result before they have the whole window.

use super::pairing::Pairing;
use super::take_key;
use crate::data::{Row, Value};
use crate::plan::node::Join;
use crate::run::shape::{Each, Picked};
use crate::run::{Builder, waiting};
use leister::{Result, Stream, internal};

impl Builder<'_> {
    pub(super) fn window_join(
        &mut self,
        join: &Join,
        name: &str,
        carried: &[usize],
    ) -> Result<Stream<Row>> {
        let mut side = |at: usize| {
            let side = &join.sides[at];
            let (slots, keys) =
                ([&side.keys[..], &join.behind(at, carried)].concat(), side.keys.len());
            let record = Each(move |row: &mut Picked| (take_key(row, keys), (at, row.row())));
            self.select(&side.input, &slots, side.time, &join.identity.owner, record)
        };
        let (mut step, rows) =
            internal::by_time::<Value, _, _, [Vec<Row>; 2]>(name, &[side(0)?, side(1)?]);
        let pairing = Pairing::new(join, carried, &self.plan.settings.zone)?;
        waiting::on_time(&mut step, rows, move |sides, _, context| {
            let [lefts, rights] = &sides;
            let mut partners = sides.each_ref().map(|rows| vec![0; rows.len()]);
            let rights = if context.key().is_null() { &[] } else { &rights[..] };
            if pairing.gives_pairs() || pairing.has_condition() {
                let pairing = &pairing;
                let pairs = lefts.iter().enumerate().flat_map(|(at, left)| {
                    let pair = move |(own, right)| ([at, own], pairing.pair(0, left, Some(right)));
                    rights.iter().enumerate().map(pair)
                });
                pairing.meeting(pairs, context.batch(), |[left, right], pair| {
                    partners[0][left] += 1;
                    partners[1][right] += 1;
                    if pairing.gives_pairs() {
                        context.emit(pair);
                    }
                })?;
            } else {
                partners[0].fill(rights.len() as i64);
            }
            for (side, (rows, partners)) in sides.iter().zip(partners).enumerate() {
                let shown = rows.iter().zip(partners).filter(|(_, it)| pairing.shows(side, *it));
                shown.for_each(|(row, _)| context.emit(pairing.pair(side, row, None)));
            }
            Ok(())
        });
        Ok(waiting::gather(step, rows, |sides, (side, row): (usize, Row)| sides[side].push(row)))
    }
}
