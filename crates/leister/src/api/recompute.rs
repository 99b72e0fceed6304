//! What a front end such as SQL adds to a job so that an edit of it can be recomputed: less input to
//! read again, and a record of what a keyed table in another system holds.

use super::process::Process;
use super::{StateTable, Stream};
use crate::codec::{Data, Key, Record, key, value};
use crate::dataflow::parts::StateFeed;
use crate::error::Result;
use crate::operators::state_scan::{ReadRow, StateScan};
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// What reaches the step of [`Stream::correct_after_changes`] for a key.
#[derive(Clone, Serialize, Deserialize)]
enum Request<V> {
    Upsert(Option<V>),
    /// The table may not hold what the recomputed state does.
    Correct,
    /// The table holds what the recomputed state does, so the state can forget the row.
    Forget,
}

/// The checksum of a key's row. The row itself is kept only from its recomputation until it is sent.
type Sent<V> = (u64, Option<V>);

impl<T: Record> Stream<T> {
    /// A feed that gives this stream's readers what `read_row` makes of the rows of `state`.
    fn feed(&self, state: &str, read_row: Arc<ReadRow<T>>) -> StateFeed {
        let make_spout = move |state, earlier| {
            Arc::new(StateScan { state, earlier, read_row: read_row.clone() }) as _
        };
        StateFeed { state: state.to_owned(), node: self.node, make_spout: Arc::new(make_spout) }
    }

    /// Says that all the records which this stream has had add up to what `result` makes of the rows
    /// of `table`, as the changes of an aggregate add up to its current results. If only later steps
    /// change, the job then recomputes them from that table, and reads no input again.
    ///
    /// The stream must be a step's main output, and the table must be local and have no time to live.
    pub fn restorable_from<K: Key, V: Data>(
        &self,
        table: &StateTable<K, V>,
        result: impl Fn(K, V) -> Result<Option<T>> + Send + Sync + 'static,
    ) {
        table.expect_local("read for a recomputation");
        let codec = table.codec.clone();
        let read_row =
            move |row: &[u8], value: &[u8]| result(key::read_row(row)?, codec.decode(value)?);
        let feed = self.feed(&table.name, Arc::new(read_row));
        let graph = &mut *self.graph.borrow_mut();
        let mut states = graph.parts.states.iter();
        let has_ttl =
            states.any(|state| state.name == table.name && state.part.shape.ttl.is_some());
        if has_ttl || self.outlet != 0 {
            graph.refuse(format!(
                "{:?}: only a step's main output can be restored, from a state with no time to live",
                table.name
            ));
        }
        graph.parts.result_feeds.push(feed);
    }
}

impl<K: Key, V: Data> Stream<(K, Option<V>)> {
    /// Passes on a stream of upserts, where `None` deletes, and keeps a checksum of each key's row in
    /// the state `name`. When that state has been recomputed, it emits the rows that differ, and
    /// deletes the keys that no longer have a row. Put it last in front of a sink that replaces rows
    /// by key.
    ///
    /// `key_form` describes the keys. If it changes, no key of the earlier form is deleted.
    /// `row_form` says how rows are written. If it changes, every row differs.
    pub fn correct_after_changes(&self, name: &str, key_form: &str, row_form: &str) -> Self {
        self.track_sent_rows(name, key_form, row_form, false)
    }

    /// As [`correct_after_changes`](Self::correct_after_changes), and drops each upsert that would
    /// change nothing: a row that equals its key's last, or the deletion of a key that has none. The
    /// sink must hold no row that has not passed through here.
    pub fn correct_and_drop_repeats(&self, name: &str, key_form: &str, row_form: &str) -> Self {
        self.track_sent_rows(name, key_form, row_form, true)
    }

    fn track_sent_rows(
        &self,
        name: &str,
        key_form: &str,
        row_form: &str,
        drops_repeats: bool,
    ) -> Self {
        let seed = xxh3_64(row_form.as_bytes());
        let label = super::process::step_label(name);
        let requests = self.map_as(&label, |(key, row)| Ok((key, Request::Upsert(row))));
        let correct = |row: &[u8], unchanged: &[u8]| {
            let request =
                if unchanged.is_empty() { Request::<V>::Correct } else { Request::Forget };
            Ok(Some((key::read_row::<K>(row)?, request)))
        };
        let feed = requests.feed(name, Arc::new(correct));
        let mut step = Process::named(name, &[requests]).without_event_time();
        step.meaning = key_form.to_owned();
        step.undoable = false;
        let sent = step.value_state::<Sent<V>>(name);
        // A rewind takes nothing back from such a table.
        step.graph().parts.exempt_states.push(name.to_owned());
        step.graph().parts.correction_feeds.push(feed);
        let corrected = step.on_record(move |request, context| {
            let take_row =
                |stored: &mut Option<Sent<V>>| stored.as_mut().map(|(_, unsent)| unsent.take());
            let row = match request {
                Request::Upsert(row) => {
                    let checksum = row.as_ref().map(value::encode).transpose()?;
                    let checksum = checksum.map(|encoded| xxh3_64_with_seed(&encoded, seed));
                    if context.is_recomputing() {
                        let unsent = checksum.map(|checksum| (checksum, row));
                        return sent.update(context, |stored| *stored = unsent);
                    }
                    let noted = checksum.map(|checksum| (checksum, None));
                    let is_repeat =
                        match sent.update(context, |stored| std::mem::replace(stored, noted))? {
                            Some((last, unsent)) => unsent.is_none() && checksum == Some(last),
                            None => checksum.is_none(),
                        };
                    if is_repeat && drops_repeats {
                        return Ok(());
                    }
                    row
                }
                Request::Correct => match sent.update(context, take_row)? {
                    // An upsert has come first.
                    Some(None) => return Ok(()),
                    unsent => unsent.flatten(),
                },
                Request::Forget => return sent.update(context, take_row).map(drop),
            };
            context.emit((context.key().clone(), row));
            Ok(())
        });
        Stream::clone(&corrected)
    }
}
