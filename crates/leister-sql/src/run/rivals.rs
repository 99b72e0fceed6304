//! Finding each key's current row, where several may have that key and their changes may come from
//! different workers in any order. Of those that are left, the latest counts.

use super::Builder;
use super::shape::{Each, Picked};
use crate::data::{Change, Row, Value, fingerprint, types};
use crate::plan::Output;
use crate::plan::describe::{digest, list, plain_name};
use crate::plan::relation::Step;
use leister::{Result, Stream, internal};
use serde::{Deserialize, Serialize};

/// A hash of what a row was made of, how often it is there, and the row. By that hash it is known
/// when it is taken back, though it may show the clock.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Rival((u64, u64), pub i64, pub Row);

fn current(rivals: &[Rival]) -> Option<&Row> {
    rivals.iter().rfind(|rival| rival.1 > 0).map(|rival| &rival.2)
}

/// The name of the state, and each key with its new row.
type Settled = (String, Stream<(Value, Option<Row>)>);

impl Builder<'_> {
    /// An output with no key has a key for each row.
    pub(super) fn settle(&mut self, output: &Output, owner: &str) -> Result<Settled> {
        let (relation, key) = (&output.relation, output.key.as_deref());
        let mut origin = self.node(&relation.node)?.1;
        origin.retain(|&slot| Some(slot) != relation.change);
        origin.extend(relation.steps.iter().flat_map(|step| match step {
            Step::Unnest { slots, .. } => slots.clone(),
            _ => 0..0,
        }));
        let meaning = format!(
            "{} by {} of {} from {}, {}",
            list(relation.output.iter().map(|&slot| types::name(&relation.slots[slot].ty))),
            relation.texts(key.unwrap_or_default()),
            relation.texts(&origin),
            self.feeder(output),
            relation.source(true),
        );
        let mut names = (0..).map(|twin| {
            format!("{}-rivals-{}", plain_name(owner), digest(&format!("{meaning} {twin}")))
        });
        let name = names.find(|name| self.rivals.insert(name.clone())).unwrap_or_default();

        let slots =
            [relation.change.as_slice(), &origin, key.unwrap_or_default(), &relation.output]
                .concat();
        let (origins, keys) = (origin.len(), key.map(<[_]>::len));
        let rival = Each(move |row: &mut Picked| {
            let count = Change::count(row.next());
            let hash = fingerprint(&Row::from_iter(row.by_ref().take(origins)));
            (
                keys.map_or(Value::Int(hash.0 as i64), |keys| row.key(keys)),
                Rival(hash, count, row.row()),
            )
        });
        let mut step =
            internal::by_batch(&name, &[self.select(relation, &slots, None, owner, rival)?]);
        let expires = self.has_ttl() && keys.is_some();
        let all = step.value_state::<Vec<Rival>>(if expires {
            self.state(&name)
        } else {
            (&*name).into()
        });
        let upserts = step.on_record(move |mut changes: Vec<Rival>, context| {
            changes.sort_by_key(|rival| rival.1 < 0);
            let update = all.update(context, |stored| {
                let mut rivals = stored.take().unwrap_or_default();
                let before = current(&rivals).cloned();
                for Rival(hash, count, row) in changes {
                    match rivals.iter().position(|rival| rival.0 == hash) {
                        Some(at) if rivals[at].1 + count == 0 => _ = rivals.remove(at),
                        Some(at) => rivals[at].1 += count,
                        None if expires && count < 0 => {}
                        None => rivals.push(Rival(hash, count, row)),
                    }
                }
                let after = current(&rivals).cloned();
                *stored = Some(rivals).filter(|rivals| !rivals.is_empty());
                // The target still has a row that has expired here.
                (after != before || (expires && after.is_none())).then_some(after)
            });
            if let Some(row) = update.map_err(internal::firm)? {
                context.emit((context.key().clone(), row));
            }
            Ok(())
        });
        Ok((name, Stream::clone(&upserts)))
    }
}
