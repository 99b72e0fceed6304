//! Steps for records that hold many rows by column, such as Arrow batches.
//!
//! A front end such as SQL is built on these. A job that is written in Rust seldom needs them,
//! since its records are as cheap as its own types make them.

use super::aggregate::Combiner;
use super::aggregate::kinds::{PlanWindow, persist_partials};
use super::process::{Process, step_label};
use super::processed::WithLate;
use super::stream::label;
use super::time::{Watermarks, Windows};
use super::{StateSpec, StateTable, Stream};
use crate::codec::Record;
use crate::connector::sink::Sink;
use crate::error::Error;
use crate::operators::column_groups::ColumnGroups;
use crate::operators::columns::row_count;
use crate::operators::event_time::RowTimes;
use crate::operators::windows::Window;
use crate::operators::windows::assign::{Even, Grid};
use crate::operators::windows::combine_columns::CombineColumnPanes;
use crate::operators::windows::fold::Fold;
use std::marker::PhantomData;
use std::sync::Arc;

pub use crate::operators::columns::{ColumnCombiner, Columns};

/// The rows in a stream of `B`, grouped by the keys that `C` finds. It has the aggregations of a
/// [`GroupedStream`](crate::GroupedStream), with `C` doing their work before the shuffle.
#[must_use = "grouping does nothing until the groups are used"]
pub struct GroupedRows<B, C> {
    stream: Stream<B>,
    column_combiner: Arc<C>,
}

impl<B: Columns> Stream<B> {
    /// As [`event_time`](Self::event_time), for rows. `times_ms` appends the time of each row of a
    /// record.
    #[track_caller]
    pub fn event_time_of_rows(
        &self,
        watermarks: Watermarks,
        times_ms: impl Fn(&B, &mut Vec<i64>) + Send + Sync + 'static,
    ) -> Self {
        let times_of = Arc::new(times_ms);
        self.timed(&label("event_time"), watermarks, move |times| RowTimes {
            times_of: times_of.clone(),
            times,
            records: PhantomData::<B>,
        })
    }

    /// As [`sink`](Self::sink), and counts rows as written.
    pub fn sink_rows(&self, name: &str, sink: impl Sink<B>) {
        self.add_sink(name, sink, row_count);
    }

    /// Groups the rows by the keys that `column_combiner` finds.
    pub fn group_rows<C: ColumnCombiner<B>>(&self, column_combiner: C) -> GroupedRows<B, C> {
        GroupedRows { stream: self.clone(), column_combiner: Arc::new(column_combiner) }
    }
}

impl<B: Columns, C: ColumnCombiner<B>> GroupedRows<B, C> {
    /// Each partition's partial result for each key.
    fn partials(&self, label: &str) -> Stream<(C::Key, C::Partial)> {
        let combiner = self.column_combiner.clone();
        self.stream.step(label, move |setup| Ok(ColumnGroups::new(combiner.clone(), setup)))
    }

    /// As [`GroupedStream::persistent_aggregate`](crate::GroupedStream::persistent_aggregate).
    pub fn persistent_aggregate(
        &self,
        state: impl Into<StateSpec<C::Partial>>,
        combiner: impl Combiner<C::Row, Value = C::Partial>,
    ) -> StateTable<C::Key, C::Partial> {
        let spec: StateSpec<C::Partial> = state.into();
        let partials = self.partials(&format!("state {:?}", spec.name));
        persist_partials(Arc::new(combiner), &partials, spec, None)
    }

    /// As [`GroupedStream::process_combined`](crate::GroupedStream::process_combined).
    pub fn process_combined<U: Record>(
        &self,
        name: &str,
        combiner: impl Combiner<C::Row, Value = C::Partial>,
    ) -> Process<C::Key, C::Partial, U> {
        Process::merging(name, self.partials(&step_label(name)), Arc::new(combiner))
    }

    /// As [`GroupedStream::window`](crate::GroupedStream::window), for any windows but sessions.
    /// `aggregator` is a combiner, which may be [`spilling`](crate::aggregate::spilling).
    pub fn window<Kind, A>(
        &self,
        name: &str,
        windows: Windows,
        aggregator: A,
    ) -> WithLate<(C::Key, Window, C::Partial), C::Row>
    where
        A: PlanWindow<C::Row, Kind, C::Partial, Fold: Fold<C::Row, Value = C::Partial>>,
    {
        const { assert!(A::Fold::MERGES, "rows can be aggregated only with a combiner") };
        let label = step_label(name);
        let grid = windows.grid().and_then(|grid| {
            grid.ok_or_else(|| Error::usage("sessions take single records, and not columns"))
        });
        let grid = grid.unwrap_or_else(|mistake| {
            // The job is refused, so any grid will do.
            self.stream.graph.borrow_mut().refuse(format!("{label}: {mistake}"));
            Grid::Even(Even { size: 1, slide: 1, offset: 0 })
        });
        let combiner = self.column_combiner.clone();
        let panes = grid.panes();
        let own_name = name.to_owned();
        let inputs = self.stream.step(&label, move |setup| {
            Ok(CombineColumnPanes::new(combiner.clone(), panes.clone(), &own_name, setup))
        });
        windows.on_grid(name, inputs, grid, Arc::new(aggregator.fold()))
    }
}

impl<B, C> std::fmt::Debug for GroupedRows<B, C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("GroupedRows").field(&self.stream).finish()
    }
}
