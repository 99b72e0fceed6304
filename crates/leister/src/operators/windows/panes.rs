//! Sliding windows with a combiner. A record updates one pane, and a window merges its panes when
//! it fires.
//!
//! A timer in the default namespace fires a window and sets the next. One in a pane's namespace
//! removes that pane.

use super::assign::Even;
use super::fold::Fold;
use super::{Firing, Out, Piece, Window};
use crate::changelog::shape::TimeDomain::Event;
use crate::codec::{Data, Key};
use crate::error::Result;
use crate::operators::keyed::MapState;

/// Up to this many panes are looked up one by one, which beats a scan while they are in the cache.
const FEW_PANES: i64 = 32;

pub(crate) struct Panes<T, F: Fold<T>> {
    pub firing: Firing<T, F>,
    pub grid: Even,
    pub panes: MapState<i64, F::Value>,
}

impl<T: Data, F: Fold<T>> Panes<T, F> {
    pub fn on_record<K: Key>(
        &self,
        piece: Piece<T, F::Value>,
        context: &mut Out<K, T, F>,
    ) -> Result<()> {
        let (Self { firing, grid, .. }, (time, watermark)) = (self, context.times()?);
        let (pane, last) = (grid.panes().last_start(time), grid.last_start(time));
        let closes_at = last + grid.size - 1 + firing.lateness_ms;
        if closes_at <= watermark {
            return firing.refuse(piece, context);
        }
        let at = (time, context.batch());
        let is_new = self.panes.update(context, &pane, |value| {
            let is_new = value.is_none();
            firing.add(value, &piece, at).map(|()| is_new)
        })??;

        let mut start =
            grid.first_start(time.max(watermark.saturating_sub(firing.lateness_ms) + 1));
        while start <= last && start + grid.size - 1 <= watermark {
            self.fire(start, context)?;
            start += grid.slide;
        }
        if is_new {
            if start <= last {
                context.set_timer(Event, start + grid.size - 1)?;
            }
            context.set_namespace(&pane)?;
            // A millisecond later, so that it follows the firing of the pane's last window.
            context.set_timer(Event, closes_at + 1)?;
        }
        Ok(())
    }

    pub fn on_timer<K: Key>(&self, time: i64, context: &mut Out<K, T, F>) -> Result<()> {
        if let Some(pane) = context.namespace::<Option<i64>>()? {
            context.set_namespace(&())?;
            return self.panes.remove(context, &pane).map(drop);
        }
        let start = time + 1 - self.grid.size;
        if self.fire(start, context)?.is_some_and(|pane| pane >= start + self.grid.slide) {
            context.set_timer(Event, time + self.grid.slide)?;
        }
        Ok(())
    }

    /// Emits a window's result, and returns its last pane.
    fn fire<K: Key>(&self, start: i64, context: &mut Out<K, T, F>) -> Result<Option<i64>> {
        let (window, step) =
            (Window { start, end: start + self.grid.size }, self.grid.panes().size);
        let (mut value, mut last) = (None, None);
        let mut merge = |(pane, partial)| {
            last = Some(pane);
            self.firing.fold.merge(&mut value, partial)
        };
        if self.grid.size / step <= FEW_PANES {
            for pane in (start..window.end).step_by(step as usize) {
                self.panes.get(context, &pane)?.map_or(Ok(()), |it| merge((pane, it.clone())))?;
            }
        } else {
            self.panes.range(context, start..window.end)?.try_for_each(|pane| merge(pane?))?;
        }
        value.map_or(Ok(()), |value| self.firing.emit(window, value, context)).map(|()| last)
    }
}
