//! The step that brings each key's records of a batch together, in their order.

use crate::codec::{Key, Record};
use crate::error::Result;
use crate::runtime::operator::{Chunk, Flow, Operator, records};

pub(crate) struct Gather<K, T> {
    places: foldhash::HashMap<K, usize>,
    groups: Vec<(K, Vec<T>)>,
}

impl<K, T> Default for Gather<K, T> {
    fn default() -> Self {
        Self { places: Default::default(), groups: Vec::new() }
    }
}

impl<K: Key, T: Record> Operator for Gather<K, T> {
    fn push(&mut self, chunk: &mut dyn Chunk, _: &mut Flow) -> Result<()> {
        for (key, record) in records::<(K, T)>(chunk).drain(..) {
            match self.places.get(&key) {
                Some(&place) => self.groups[place].1.push(record),
                None => {
                    self.places.insert(key.clone(), self.groups.len());
                    self.groups.push((key, vec![record]));
                }
            }
        }
        Ok(())
    }

    fn finish(&mut self, flow: &mut Flow) -> Result<()> {
        self.places.clear();
        flow.work.vote.memory_bytes += 2 * size_of_val(&self.groups[..]);
        flow.emit_stamped(&mut self.groups, &Vec::new)
    }
}
