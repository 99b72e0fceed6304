//! Handles to the states that a job keeps.

use super::Stream;
use crate::codec::{Data, Key, key, value};
use crate::error::Result;
use crate::io::files::{Format, Output};
use crate::operators::output::{Export, Row};
use crate::operators::persist::{Apply, Persist};
use crate::operators::send;
use crate::runtime::dataflow::{Named, Width};
use std::marker::PhantomData;
use std::sync::Arc;

/// A value of type `V` for each key of type `K`, kept across batches and runs.
#[derive(Clone, Debug)]
pub struct MapState<K, V> {
    name: String,
    new_values: Stream<(K, V)>,
}

impl<K: Key, V: Data> MapState<K, V> {
    /// Sends each update to its key's partition, and applies it there.
    pub(super) fn persist<U: Data>(
        updates: &Stream<(K, U)>,
        name: &str,
        apply: impl Fn(&mut Option<V>, U) -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        let name = updates.graph.borrow_mut().reserve(name);
        let fits = |key: &[u8], value: &[u8]| {
            key::read_row::<K>(key).and(value::decode::<V>(value)).map(drop)
        };
        updates
            .graph
            .borrow_mut()
            .parts
            .states
            .push(Named { name: name.clone(), part: Arc::new(fits) });

        let (step, state, apply) =
            (format!("state {name:?}"), name.clone(), Arc::new(apply) as Arc<Apply<U, V>>);
        let new_values = updates
            .exchange(&step, Some(Width::ALL), send::by_key)
            .step(&step, move |setup| Persist::<K, U, V>::new(&state, apply.clone(), setup));
        Self { name, new_values }
    }

    /// Each key of a batch with its value after that batch.
    pub fn new_values_stream(&self) -> Stream<(K, V)> {
        self.new_values.clone()
    }

    /// Keeps the state's current rows, in key order, in the file `NAME.csv` or `NAME.jsonl` of a
    /// folder. The file is replaced at every clean end and, while following, as often as a tenth of
    /// the time allows.
    pub fn export<F: Format<Row<K, V>>>(&self, name: &str, output: Output<F>) {
        let graph = &mut *self.new_values.graph.borrow_mut();
        let export = Export::<K, V, F> { state: self.name.clone(), output, rows: PhantomData };
        let export = Named { name: graph.reserve(name), part: Arc::new(export) as _ };
        graph.parts.exports.push(export);
    }
}
