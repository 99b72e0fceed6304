//! Combining a window's rows before the shuffle, when they come by column.

use super::assign::Grid;
use super::combine::{ceiling, event_time_step};
use super::{Window, WindowInput};
use crate::changelog::times::NO_TIME;
use crate::codec::key;
use crate::connector::CHUNK_RECORDS;
use crate::dataflow::chunk::{Chunk, records};
use crate::dataflow::operator::{Flow, Operator};
use crate::dataflow::record_info::{self, RecordInfo};
use crate::dataflow::setup::Setup;
use crate::error::{Error, Result};
use crate::operators::column_groups::ColumnGroups;
use crate::operators::columns::{ColumnCombiner, Columns, row_count};
use crate::operators::keyed::no_event_time;
use std::sync::Arc;

/// What [`CombinePanes`](super::combine::CombinePanes) is for single records.
pub(crate) struct CombineColumnPanes<B, C: ColumnCombiner<B>> {
    /// The groups. Each key is followed by the number of its pane.
    groups: ColumnGroups<B, C>,
    panes: PaneNumbers,
    /// The index of the window's step among the timed steps, or `None` for processing time.
    step: Option<usize>,
}

/// Numbers the panes that a batch's rows are in, since a number makes a shorter key than a time.
struct PaneNumbers {
    grid: Grid,
    numbers: foldhash::HashMap<i64, usize>,
    /// The last millisecond of each pane, by its number.
    last_times: Vec<i64>,
    /// The pane of the previous row, and its number.
    current: Option<(Window, usize)>,
}

impl PaneNumbers {
    #[inline]
    fn of(&mut self, time: i64) -> Result<usize> {
        match self.current {
            Some((pane, number)) if (pane.start..pane.end).contains(&time) => Ok(number),
            _ => self.move_to(time),
        }
    }

    fn move_to(&mut self, time: i64) -> Result<usize> {
        let pane = self.grid.last(time).map_err(Error::fatal)?;
        let number = *self.numbers.entry(pane.end).or_insert_with(|| {
            self.last_times.push(pane.end - 1);
            self.last_times.len() - 1
        });
        self.current = Some((pane, number));
        Ok(number)
    }

    /// Forgets the panes, and returns the last millisecond of each.
    fn take_last_times(&mut self) -> Vec<i64> {
        self.numbers.clear();
        self.current = None;
        std::mem::take(&mut self.last_times)
    }
}

impl<B: Columns, C: ColumnCombiner<B>> CombineColumnPanes<B, C> {
    pub fn new(combiner: Arc<C>, grid: Grid, name: &str, setup: &Setup) -> Self {
        let panes = PaneNumbers {
            grid,
            numbers: Default::default(),
            last_times: Vec::new(),
            current: None,
        };
        let groups = ColumnGroups::new(combiner, setup);
        Self { groups, panes, step: event_time_step(name, setup) }
    }

    /// Passes on the rows that may be late, or may make a window fire again. Returns their indexes.
    fn pass_on_old(
        &self,
        columns: &B,
        infos: &[RecordInfo],
        flow: &mut Flow,
    ) -> Result<Vec<usize>> {
        let ceiling = ceiling(self.step, flow);
        let old = Vec::from_iter((0..infos.len()).filter(|&row| infos[row].time <= ceiling));
        if old.iter().any(|&row| infos[row].time == NO_TIME) {
            return Err(no_event_time());
        }
        if !old.is_empty() {
            let mut inputs = Vec::from_iter(old.iter().map(|&row| {
                let (key, row) = self.groups.combiner.row(columns, row);
                (key, WindowInput::<C::Row, C::Partial>::Record(row))
            }));
            flow.emit_with_infos(&mut inputs, &|| old.iter().map(|&row| infos[row]).collect())?;
        }
        Ok(old)
    }
}

impl<B: Columns, C: ColumnCombiner<B>> Operator for CombineColumnPanes<B, C> {
    fn push(&mut self, chunk: &mut dyn Chunk, flow: &mut Flow) -> Result<()> {
        let records = records::<B>(chunk);
        let infos = match self.step {
            Some(_) => record_info::filled(flow.infos, row_count(records)),
            None => vec![RecordInfo::at(flow.work.batch.clock_ms as i64); row_count(records)],
        };
        let mut first_row = 0;
        for columns in records.iter() {
            let infos = &infos[first_row..][..columns.row_count()];
            let old = self.pass_on_old(columns, infos, flow)?;
            self.groups.add(
                columns,
                &old,
                |row, key| key::write(&self.panes.of(infos[row].time)?, key),
                |row, error| flow.reject(first_row + row, error),
            )?;
            first_row += infos.len();
        }
        if self.groups.is_full() { self.finish(flow) } else { Ok(()) }
    }

    fn finish(&mut self, flow: &mut Flow) -> Result<()> {
        let last_times = self.panes.take_last_times();
        let mut inputs = Vec::new();
        let mut infos = Vec::new();
        let mut pass_on = |inputs: &mut Vec<_>, infos: &mut Vec<RecordInfo>| {
            flow.emit_with_infos(inputs, &|| infos.clone())?;
            inputs.clear();
            infos.clear();
            Ok(())
        };
        self.groups.drain(|key, mut pane, partial| {
            inputs.push((key, WindowInput::<C::Row, C::Partial>::Partial(partial)));
            // The pane may have begun before the watermark, though none of these rows has.
            infos.push(RecordInfo::at(last_times[key::read::<usize>(&mut pane)?]));
            if inputs.len() < CHUNK_RECORDS { Ok(()) } else { pass_on(&mut inputs, &mut infos) }
        })?;
        if inputs.is_empty() { Ok(()) } else { pass_on(&mut inputs, &mut infos) }
    }

    fn reads(&self) -> bool {
        true
    }
}
