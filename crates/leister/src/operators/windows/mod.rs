//! Windows, as callbacks of a keyed step.
//!
//! A window fires when the watermark reaches its last millisecond, and closes when the watermark is
//! past that by the allowed lateness. A record is late if all its windows have closed.

pub(crate) mod assign;
pub(crate) mod combine;
pub(crate) mod count;
pub(crate) mod fixed;
pub(crate) mod fold;
pub(crate) mod panes;
pub(crate) mod sessions;

use super::keyed::{Context, SideOutput};
use crate::codec::{Data, Key};
use crate::error::{Error, Result};
use fold::Fold;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A span of time in epoch milliseconds, from `start` up to but not including `end`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Window {
    /// The first millisecond in it.
    pub start: i64,
    /// The first millisecond after it.
    pub end: i64,
}

/// What comes to a window's step: a record, or several that were combined before the shuffle and
/// that none of their windows has fired without.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Piece<T, A> {
    Record(T),
    Partial(A),
}

type Out<'a, K, T, F> = Context<'a, K, (K, Window, <F as Fold<T>>::Output)>;

/// What all kinds of time window have in common.
pub(crate) struct Firing<T, F> {
    pub fold: Arc<F>,
    pub lateness_ms: i64,
    /// Whether a result covers only what came since the window last fired.
    pub purge: bool,
    pub late: SideOutput<T>,
}

impl<T: Data, F: Fold<T>> Firing<T, F> {
    fn add(
        &self,
        value: &mut Option<F::Value>,
        piece: &Piece<T, F::Value>,
        at: fold::At,
    ) -> Result<()> {
        match piece {
            Piece::Record(record) => self.fold.add(value, record, at),
            Piece::Partial(partial) => self.fold.merge(value, partial.clone()).map_err(Error::firm),
        }
    }

    fn emit<K: Key>(
        &self,
        window: Window,
        value: F::Value,
        context: &mut Out<K, T, F>,
    ) -> Result<()> {
        self.emit_at(window.end - 1, window, value, context)
    }

    fn emit_at<K: Key>(
        &self,
        time: i64,
        window: Window,
        mut value: F::Value,
        context: &mut Out<K, T, F>,
    ) -> Result<()> {
        if context.keeps_letters() {
            self.fold.screen(&mut value, context.batch(), &mut |error, record| {
                context.set_aside(error, record)
            })?;
        }
        self.fold.finish(value, context.batch(), &mut |output| {
            context.emit_at(time, (context.key().clone(), window, output));
        })
    }

    /// For a piece that no window took. One that falls between two windows is not late.
    fn refuse<K>(&self, piece: Piece<T, F::Value>, context: &mut Out<K, T, F>) -> Result<()> {
        match (piece, context.times()?) {
            (Piece::Record(record), (time, watermark)) if time + self.lateness_ms <= watermark => {
                context.late(self.late, record)
            }
            _ => Ok(()),
        }
    }
}
