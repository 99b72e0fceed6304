//! The join of two streams within an interval of event time.
//!
//! A key's first few waiting records share one row, which is all that most keys ever need. Any more
//! get a row each, in order of time. A record that matches more of those than the quota allows
//! leaves a probe, which a reminder takes up before the watermark moves on.

use super::Either;
use crate::changelog::shape::TimeDomain::Event;
use crate::codec::{Data, Key, Record};
use crate::error::Result;
use crate::operators::keyed::{Context, MapState, SideOutput, ValueState};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

const SHARED_RECORDS: usize = 16;

/// A record with its time, and whether it has had a partner.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Waiting<A, B>(i64, Either<A, B>, bool);

/// The records in a key's shared row, and how many more have rows of their own.
#[derive(Clone, Serialize, Deserialize)]
#[serde(bound = "A: Data, B: Data")]
pub(crate) struct Head<A, B>(SmallVec<[Waiting<A, B>; 1]>, u64);

/// Whether a record is a right one, its time, and a number that rises as records come.
pub(crate) type Place = (bool, i64, u128);

/// A record that is yet to meet the rows from some place on.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Probe<A, B> {
    record: Waiting<A, B>,
    from: Place,
}

/// The namespace of a reminder, unless it is for the shared row.
#[derive(Serialize, Deserialize)]
enum Errand {
    Expire(Place),
    Probe(u128),
}

pub(crate) struct IntervalJoin<A, B, R> {
    /// The bounds of a right record's time less a left one's.
    pub lower_ms: i64,
    pub upper_ms: i64,
    /// Whether a left, and a right, record with no partner is emitted.
    pub outer: [bool; 2],
    pub pair: fn(Option<&A>, Option<&B>) -> Option<R>,
    pub heads: ValueState<Head<A, B>>,
    pub more: MapState<Place, Waiting<A, B>>,
    pub probes: MapState<u128, Probe<A, B>>,
    pub late: SideOutput<Either<A, B>>,
}

impl<A, B> Waiting<A, B> {
    fn is_right(&self) -> bool {
        matches!(self.1, Either::Right(_))
    }
}

impl<A: Data, B: Data, R: Record> IntervalJoin<A, B, R> {
    /// The first and last time of a record's partners.
    fn partner_times(&self, own: &Waiting<A, B>) -> (i64, i64) {
        match own.is_right() {
            false => (own.0 + self.lower_ms, own.0 + self.upper_ms),
            true => (own.0 - self.upper_ms, own.0 - self.lower_ms),
        }
    }

    /// The first watermark at which any partner would be late.
    fn expiry(&self, own: &Waiting<A, B>) -> i64 {
        self.partner_times(own).1.max(own.0) + 1
    }

    fn joined(&self, a: &Waiting<A, B>, b: &Waiting<A, B>) -> Option<(i64, R)> {
        match (&a.1, &b.1) {
            (Either::Left(left), Either::Right(right))
            | (Either::Right(right), Either::Left(left)) => {
                Some((a.0.max(b.0), (self.pair)(Some(left), Some(right))?))
            }
            _ => None,
        }
    }

    pub fn on_record<K: Key>(
        &self,
        record: Either<A, B>,
        context: &mut Context<K, (K, R)>,
    ) -> Result<()> {
        let (time, watermark) = context.times()?;
        if time < watermark {
            return context.late(self.late, record);
        }
        let own = Waiting(time, record, false);
        let ((first, last), expiry, is_right) =
            (self.partner_times(&own), self.expiry(&own), own.is_right());
        if self.outer[usize::from(is_right)] {
            context.open_until(expiry);
        }
        let mut results = SmallVec::<[_; 1]>::new();
        let crowded = self.heads.update(context, |head| {
            let Head(shared, more) = head.get_or_insert_with(|| Head(SmallVec::new(), 0));
            let mut own = own;
            for other in shared.iter_mut().filter(|other| (first..=last).contains(&other.0)) {
                if let Some(result) = self.joined(&own, other) {
                    (own.2, other.2) = (true, true);
                    results.push(result);
                }
            }
            if *more == 0 && shared.len() < SHARED_RECORDS {
                shared.push(own);
                return None;
            }
            *more += 1;
            Some(own)
        })?;
        for (time, result) in results {
            context.emit_at(time, (context.key().clone(), result));
        }
        if let Some(mut own) = crowded {
            let place = (is_right, time, context.sequence());
            own.2 |= self.probe(
                place.2,
                Probe { record: own.clone(), from: (!is_right, first, 0) },
                context,
            )?;
            self.more.put(context, &place, own)?;
            context.set_namespace(&Errand::Expire(place))?;
        }
        context.remind(Event, expiry)
    }

    /// Joins a record with the rows that came before its `number`, and says whether there are any.
    fn probe<K: Key>(
        &self,
        number: u128,
        probe: Probe<A, B>,
        context: &mut Context<K, (K, R)>,
    ) -> Result<bool> {
        let (Probe { record, from }, mut has_partner) = (probe, false);
        let to = (from.0, self.partner_times(&record).1, u128::MAX);
        for row in self.more.range(context, from..=to)? {
            let (place, other) = row?;
            if place.2 > number {
                continue;
            }
            if std::mem::replace(&mut has_partner, true) && !context.spend() {
                let resume_at = context.watermark().min(context.timestamp()).unwrap_or(i64::MIN);
                self.probes.put(context, &number, Probe { record, from: place })?;
                context.set_namespace(&Errand::Probe(number))?;
                context.remind(Event, resume_at)?;
                context.set_namespace(&())?;
                break;
            }
            if let Some((time, result)) = self.joined(&record, &other) {
                context.emit_at(time, (context.key().clone(), result));
            }
            if !other.2 && self.outer[usize::from(place.0)] {
                self.more.put(context, &place, Waiting(other.0, other.1, true))?;
            }
        }
        Ok(has_partner)
    }

    pub fn on_timer<K: Key>(&self, time: i64, context: &mut Context<K, (K, R)>) -> Result<()> {
        let errand = context.namespace::<Option<Errand>>()?;
        context.set_namespace(&())?;
        let own_row = match errand {
            Some(Errand::Probe(number)) => {
                let probe = self.probes.remove(context, &number)?;
                return probe.map_or(Ok(()), |probe| self.probe(number, probe, context).map(drop));
            }
            Some(Errand::Expire(place)) => self.more.remove(context, &place)?,
            None => None,
        };
        let mut expired = SmallVec::<[_; 1]>::from_iter(own_row);
        self.heads.update(context, |head| {
            if let Some(Head(shared, more)) = head {
                *more -= expired.len() as u64;
                while let Some(at) = shared.iter().position(|it| self.expiry(it) <= time) {
                    expired.push(shared.remove(at));
                }
            }
            head.take_if(|Head(shared, more)| shared.is_empty() && *more == 0);
        })?;
        for alone in expired.iter().filter(|it| !it.2 && self.outer[usize::from(it.is_right())]) {
            let result = match &alone.1 {
                Either::Left(left) => (self.pair)(Some(left), None),
                Either::Right(right) => (self.pair)(None, Some(right)),
            };
            result.into_iter().for_each(|result| context.emit((context.key().clone(), result)));
        }
        Ok(())
    }
}
