//! The books: how many records have gone which way. A commit record has those of its batch, and
//! the ledger their sums.

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::ops::AddAssign;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Books {
    pub spouts: BTreeMap<String, SpoutBook>,
    pub steps: BTreeMap<String, StepBook>,
    pub sinks: BTreeMap<String, SinkBook>,
}

macro_rules! book {
    ($(#[$doc:meta])* $name:ident { $($field:ident),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default)]
        pub(crate) struct $name {
            $(pub $field: u64),*
        }

        impl AddAssign for $name {
            fn add_assign(&mut self, other: Self) {
                $(self.$field += other.$field;)*
            }
        }
    };
}

book! {
    /// A record that is read is in exactly one of the others, however many steps set it aside.
    SpoutBook { read, passed, late, dead, skipped }
}
book! { StepBook { records_in, records_out, late, dead } }
book! { SinkBook { written } }

fn add<B: AddAssign + Default>(
    all: &mut BTreeMap<String, B>,
    more: BTreeMap<String, B>,
    is_whole: bool,
) {
    all.retain(|name, _| !is_whole || more.contains_key(name));
    more.into_iter().for_each(|(name, book)| *all.entry(name).or_default() += book);
}

impl Books {
    /// If `more` names all that the job has, any other book is closed.
    pub fn add(&mut self, more: Self, is_whole: bool) {
        add(&mut self.spouts, more.spouts, is_whole);
        add(&mut self.steps, more.steps, is_whole);
        add(&mut self.sinks, more.sinks, is_whole);
    }

    pub fn drop_empty(&mut self) {
        self.spouts.retain(|_, book| *book != SpoutBook::default());
        self.steps.retain(|_, book| *book != StepBook::default());
        self.sinks.retain(|_, book| *book != SinkBook::default());
    }
}
