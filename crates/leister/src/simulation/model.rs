//! The job that is simulated, and a naive account of what its state must be.

use fastrand::Rng;
use std::collections::BTreeMap;

#[derive(Clone, Copy)]
pub(super) struct Record {
    pub key: i32,
    number: u32,
}

impl Record {
    /// The result shows any record that was lost, repeated or out of order.
    pub fn apply(self, value: &mut Option<String>) {
        let before = value.as_deref().unwrap_or_default().as_bytes();
        let after = xxhash_rust::xxh3::xxh3_64_with_seed(before, self.number.into());
        *value = (!self.number.is_multiple_of(5)).then(|| after.to_string());
    }
}

pub(super) struct Model {
    pub input: Vec<Record>,
    /// By txid, how far it has read: for each that any process has seen committed.
    pub offsets: Vec<usize>,
    /// As of the last of them.
    rows: BTreeMap<i32, Option<String>>,
    /// How many processes have started. Only the last may commit.
    pub starts: usize,
}

impl Model {
    pub fn new(rng: &mut Rng) -> Self {
        let mut this =
            Self { input: Vec::new(), offsets: vec![0], rows: BTreeMap::new(), starts: 0 };
        (0..3).for_each(|_| this.extend_input(rng));
        this
    }

    pub fn extend_input(&mut self, rng: &mut Rng) {
        self.input.extend((0..100).map(|_| Record { key: rng.i32(-20..20), number: rng.u32(..) }));
    }

    pub fn is_done(&self) -> bool {
        self.offsets.last() == Some(&self.input.len())
    }

    /// Checks what a process shows after a start or a commit. A commit that seemed to fail may
    /// turn up, but one that has been seen can never go.
    pub fn check(&mut self, txid: u64, offset: usize, rows: &[(i32, String)]) {
        let last = self.offsets.len() as u64 - 1;
        assert!(txid >= last, "txid {last} was lost: the state is at {txid}");
        let before = self.offsets[last as usize];
        assert!(offset == before || (txid > last && offset > before), "txid {last} has changed");
        self.offsets.resize(txid as usize + 1, offset);
        self.input[before..offset]
            .iter()
            .for_each(|it| it.apply(self.rows.entry(it.key).or_default()));
        let expected = self.rows.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        assert!(
            rows.iter().map(|(key, value)| (key, value)).eq(expected),
            "the rows of txid {txid} are wrong"
        );
    }
}
