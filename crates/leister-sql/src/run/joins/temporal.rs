//! Running `FOR SYSTEM_TIME AS OF`: each left row meets the right rows that its key has then.

use super::pairing::Pairing;
use super::take_key;
use crate::connectors::Connector;
use crate::data::{Row, Value};
use crate::plan::node::{Join, Node};
use crate::plan::table::Table;
use crate::run::calc::Calc;
use crate::run::shape::{Each, Picked};
use crate::run::{Builder, waiting};
use leister::internal::{self, Machinery, Mapped};
use leister::keyed::{Either, TimeDomain};
use leister::time::TableLoad;
use leister::{Result, Stream};
use std::collections::VecDeque;

/// A key with its row, or with none from when it is deleted.
type Versions = Stream<(Value, Option<Row>)>;

fn conclude(out: &mut Mapped<Row>, results: impl FnOnce(&mut Mapped<Row>) -> Result<()>) {
    out.records.clear();
    if let Err(error) = results(out) {
        out.bad.push((0, internal::firm(error)));
    }
}

impl Builder<'_> {
    fn left_rows(&mut self, join: &Join, carried: &[usize]) -> Result<Stream<(Value, Row)>> {
        let side = &join.sides[0];
        let (slots, keys) = ([&side.keys[..], &join.behind(0, carried)].concat(), side.keys.len());
        let record = Each(move |row: &mut Picked| (take_key(row, keys), row.row()));
        self.select(&side.input, &slots, side.time, &join.identity.owner, record)
    }

    pub(super) fn lookup_join(
        &mut self,
        join: &Join,
        table: &Table,
        carried: &[usize],
    ) -> Result<Stream<Row>> {
        let Connector::Database(target) = &table.connector else {
            unreachable!("only a database is asked")
        };
        let (lookup, columns) = (target.lookup(&join.sides[1].keys), join.behind(1, carried));
        let pairing = Pairing::new(join, carried, &self.plan.settings.zone)?;
        let name = format!("looking up {}", table.schema.name);
        Ok(internal::map_chunks(&self.left_rows(join, carried)?, &name, false, move |rows, out| {
            conclude(out, |out| {
                let keys = foldhash::HashSet::from_iter(rows.iter().map(|(key, _)| key));
                let keys = Vec::from_iter(keys.into_iter().filter(|key| !key.is_null()));
                let narrow = |row: &Row| Row::from_iter(columns.iter().map(|&at| row[at].clone()));
                let found = lookup
                    .get(&keys)?
                    .into_iter()
                    .map(|rows| Vec::from_iter(rows.iter().map(narrow)));
                let found = foldhash::HashMap::from_iter(keys.into_iter().zip(found));
                let rights = |key| found.get(key).map_or(&[][..], |rows| rows);
                pairing.complete(
                    &Vec::from_iter(rows.iter().map(|(key, row)| (row, rights(key)))),
                    out,
                )
            })
        }))
    }

    pub(super) fn version_join(
        &mut self,
        join: &Join,
        name: &str,
        carried: &[usize],
        is_live: usize,
        by_clock: bool,
    ) -> Result<Stream<Row>> {
        let (left, side, zone) =
            (self.left_rows(join, carried)?, &join.sides[1], &self.plan.settings.zone);
        let (slots, keys) =
            ([&[is_live], &side.keys[..], &join.behind(1, carried)].concat(), side.keys.len());
        let version = Each(move |row: &mut Picked| {
            let is_live = row.next() == Some(Value::Bool(true));
            let key = take_key(row, keys);
            let row = Some(row.row()).filter(|_| is_live && !key.is_null());
            (key, row)
        });
        let owner = &join.identity.owner;
        let versions: Versions = match &*side.input.node {
            Node::Table(table) if table.connector.updates() => {
                let held = Vec::from_iter(0..=table.schema.columns.len());
                let calc = Calc::new(&side.input, &held, &slots, None, zone)?;
                calc.apply(&self.versions(table)?, &format!("in {owner}"), version)
            }
            _ => self.select(&side.input, &slots, side.time, owner, version)?,
        };
        let found = match by_clock {
            true => left
                .group_by_ref(|(key, _)| key)
                .join_latest(self.state(name), &versions, TableLoad::First)
                .map(|((_, left), right)| (left, right)),
            false => as_of(name, &left, &versions),
        };
        let pairing = Pairing::new(join, carried, zone)?;
        Ok(internal::map_chunks(&found, &format!("in {owner}"), false, move |rows, out| {
            let rows = Vec::from_iter(rows.iter().map(|(left, right)| (left, right.as_slice())));
            conclude(out, |out| pairing.complete(&rows, out))
        }))
    }
}

/// A left row waits for the watermark. A key keeps the version that holds there, and later ones.
fn as_of(
    name: &str,
    left: &Stream<(Value, Row)>,
    versions: &Versions,
) -> Stream<(Row, Option<Row>)> {
    let inputs = [
        left.map(|(key, row)| (key, Either::Left(row))),
        versions.map(|(key, row)| (key, Either::Right(row))),
    ];
    let (mut step, rows) = internal::by_time::<_, _, _, Vec<Row>>(name, &inputs);
    let (history, late) =
        (step.value_state::<VecDeque<(i64, Option<Row>)>>(name), step.side_output());
    step.on_timer(move |timer, context| {
        let rows = rows.take(context)?.unwrap_or_default();
        context.set_namespace(&())?;
        let (past, current) = history.get(context)?.map_or((0, None), |all| {
            let past = all.partition_point(|(time, _)| *time <= timer.time_ms);
            (past, past.checked_sub(1).and_then(|last| all[last].1.clone()))
        });
        let outdated = past - usize::from(current.is_some());
        if outdated > 0 {
            history.update(context, |all| {
                all.take_if(|all| {
                    all.drain(..outdated);
                    all.is_empty()
                });
            })?;
        }
        rows.into_iter().for_each(|row| context.emit((row, current.clone())));
        Ok(())
    });
    let found = step.on_record(move |record, context| match record {
        Either::Left(row) => waiting::wait(rows, late, row, context, Vec::push),
        Either::Right(row) => {
            let (time, _) = context.times()?;
            let time = history.update(context, |all| {
                let all = all.get_or_insert_default();
                // A deletion that has no time undoes the latest version.
                let time =
                    all.back().filter(|_| time == 0 && row.is_none()).map_or(time, |it| it.0);
                match all.binary_search_by_key(&time, |it| it.0) {
                    Ok(at) => all[at].1 = row,
                    Err(at) => all.insert(at, (time, row)),
                }
                time
            })?;
            context.set_namespace(&time)?;
            context.remind(TimeDomain::Event, time)
        }
    });
    Stream::clone(&found)
}
