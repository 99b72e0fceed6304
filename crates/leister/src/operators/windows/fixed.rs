//! Windows on a grid, each with a row of its own whose namespace is its start or, if they share
//! that, its last millisecond.

use super::assign::Grid;
use super::fold::Fold;
use super::{Firing, Out, Piece};
use crate::changelog::shape::TimeDomain::Event;
use crate::codec::{Data, Key};
use crate::error::Result;
use crate::operators::keyed::ValueState;

pub(crate) struct Fixed<T, F: Fold<T>> {
    pub firing: Firing<T, F>,
    pub grid: Grid,
    pub values: ValueState<F::Value>,
}

impl<T: Data, F: Fold<T>> Fixed<T, F> {
    pub fn on_record<K: Key>(
        &self,
        piece: Piece<T, F::Value>,
        context: &mut Out<K, T, F>,
    ) -> Result<()> {
        let (Self { firing, values, .. }, (time, watermark)) = (self, context.times()?);
        let (at, mut is_taken) = ((time, context.batch()), false);
        for window in self.grid.windows(time)? {
            let fires_at = self.grid.last_time(window);
            let closes_at = fires_at + firing.lateness_ms;
            if closes_at <= watermark {
                continue;
            }
            is_taken = true;
            context.set_namespace(&self.grid.id(window))?;
            let is_new = values.update(context, |value| {
                let is_new = value.is_none();
                firing.add(value, &piece, at).map(|()| is_new)
            })??;
            let has_fired = fires_at <= watermark;
            if is_new {
                context.remind(Event, if has_fired { closes_at } else { fires_at })?;
                context.open_until(closes_at);
            }
            if has_fired {
                let value = if firing.purge {
                    values.take(context)?
                } else {
                    values.get(context)?.cloned()
                };
                value.map_or(Ok(()), |value| firing.emit_at(fires_at, window, value, context))?;
            }
        }
        if is_taken { Ok(()) } else { firing.refuse(piece, context) }
    }

    pub fn on_timer<K: Key>(&self, time: i64, context: &mut Out<K, T, F>) -> Result<()> {
        let (Self { firing, values, .. }, window) =
            (self, self.grid.with_id(context.namespace()?)?);
        let fires_at = self.grid.last_time(window);
        let value = if time > fires_at {
            values.take(context).map(|_fired| None)?
        } else if firing.lateness_ms == 0 || firing.purge {
            values.take(context)?
        } else {
            context.remind(Event, fires_at + firing.lateness_ms)?;
            values.get(context)?.cloned()
        };
        value.map_or(Ok(()), |value| firing.emit_at(fires_at, window, value, context))
    }
}
