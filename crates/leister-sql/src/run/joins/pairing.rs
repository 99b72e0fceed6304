//! What a join makes of rows with the same key: which are partners, and which stand alone.

use crate::data::{Row, Value};
use crate::plan::node::{Gives, Join};
use crate::plan::relation::Step;
use crate::run::calc::Calc;
use jiff::tz::TimeZone;
use leister::internal::{self, Mapped};
use leister::{BatchInfo, Result};

/// So many pairs are put to the condition at once.
const BLOCK: usize = 1024;

pub(super) struct Pairing {
    widths: [usize; 2],
    /// With room for any change.
    capacity: usize,
    gives: Gives,
    is_kept: [bool; 2],
    condition: Option<Calc>,
}

impl Pairing {
    pub fn new(join: &Join, carried: &[usize], zone: &TimeZone) -> Result<Self> {
        let condition = join.condition.as_ref().map(|(pairs, condition)| {
            let mut pairs = pairs.clone();
            pairs.steps.push(Step::Filter(condition.clone()));
            Calc::new(&pairs, carried, &[], None, zone)
        });
        Ok(Self {
            widths: [0, 1].map(|side| join.behind(side, carried).len()),
            capacity: carried.len() + usize::from(join.change.is_some()),
            gives: join.gives,
            is_kept: join.sides.each_ref().map(|side| side.is_kept),
            condition: condition.transpose()?,
        })
    }

    pub fn gives_pairs(&self) -> bool {
        self.gives == Gives::Pairs
    }

    pub fn has_condition(&self) -> bool {
        self.condition.is_some()
    }

    /// Whether a row with so many partners is a result by itself.
    pub fn shows(&self, side: usize, partners: i64) -> bool {
        match self.gives {
            Gives::Pairs => self.is_kept[side] && partners <= 0,
            Gives::Matched => side == 0 && partners > 0,
            Gives::Unmatched => side == 0 && partners <= 0,
        }
    }

    /// Whether any row of a side can be a result by itself.
    pub fn can_show(&self, side: usize) -> bool {
        self.shows(side, 0) || self.shows(side, 1)
    }

    /// A row of `side` with its partner, or else with nulls.
    #[inline]
    pub fn pair(&self, side: usize, own: &[Value], other: Option<&Row>) -> Row {
        let mut row = Row::with_capacity(self.capacity);
        for (at, width) in self.widths.into_iter().enumerate() {
            match if at == side { Some(own) } else { other.map(|it| &it[..]) } {
                Some(values) => values[..width].iter().for_each(|value| row.push(value.clone())),
                None => row.resize(row.len() + width, Value::Null),
            }
        }
        row
    }

    /// Gives `found` each pair that meets the condition, with its tag.
    pub fn meeting<T>(
        &self,
        pairs: impl Iterator<Item = (T, Row)>,
        batch: BatchInfo,
        mut found: impl FnMut(T, Row),
    ) -> Result<()> {
        let Some(condition) = &self.condition else {
            pairs.for_each(|(tag, pair)| found(tag, pair));
            return Ok(());
        };
        let mut pairs = pairs.peekable();
        while pairs.peek().is_some() {
            let (tags, rows): (Vec<_>, Vec<_>) = pairs.by_ref().take(BLOCK).unzip();
            // A pair is no record that could be set aside.
            let passing = condition.passing(&rows, batch).map_err(internal::firm)?;
            let mut passing = passing.into_iter().peekable();
            for (at, (tag, pair)) in (0..).zip(tags.into_iter().zip(rows)) {
                if passing.next_if_eq(&at).is_some() {
                    found(tag, pair);
                }
            }
        }
        Ok(())
    }

    /// The results of a chunk of left rows, each of which comes with the right rows of its key.
    pub fn complete(&self, rows: &[(&Row, &[Row])], out: &mut Mapped<Row>) -> Result<()> {
        let pairs = (0..).zip(rows).flat_map(|(at, (left, rights))| {
            rights.iter().map(move |right| (at, self.pair(0, left, Some(right))))
        });
        let (batch, mut next) = (out.batch, 0);
        let mut emit = |at: u32, pair: Option<Row>| {
            for alone in (next..at).filter(|_| self.is_kept[0]) {
                out.records.push(self.pair(0, rows[alone as usize].0, None));
                out.origins.push(alone);
            }
            out.origins.extend(pair.as_ref().map(|_| at));
            out.records.extend(pair);
            next = at + 1;
        };
        self.meeting(pairs, batch, |at, pair| emit(at, Some(pair)))?;
        emit(rows.len() as u32, None);
        Ok(())
    }
}
