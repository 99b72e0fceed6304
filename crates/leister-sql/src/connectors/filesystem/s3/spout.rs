//! The spout of a table in S3. Its planner fetches the objects, and the workers decode them.

use super::super::decoder::FileDecoder;
use super::super::partitions::FolderFilter;
use super::download::Download;
use super::listing::Listing;
use super::place::Place;
use super::planner::{Input, Planner, Positions};
use super::positions::{self, Index, OBJECTS, Position, key_hash};
use super::reading::{Records, Split, facts};
use super::selection::{Selection, Verdict, own_folders};
use leister::files::TextStream;
use leister::format::{BlockDecoder, BlockFile};
use leister::s3::{Bytes, Object};
use leister::spout::{DeadLetter, History, Origin, Plan, Replay, Spout, SpoutContext};
use leister::{BatchInfo, Emitter, Error, Result};
use leister_formats::Batch;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

pub(in super::super) struct ObjectSpout {
    input: Input,
    first_reading: Mutex<Option<Planner>>,
    second_reading: Mutex<Option<Planner>>,
    /// The object of the last dead letter that was replayed.
    replayed: Mutex<Option<(Object, TextStream)>>,
}

impl ObjectSpout {
    pub fn new(
        place: &Place,
        decoder: FileDecoder,
        filter: Option<FolderFilter>,
        is_sequential: bool,
        monitor_interval: Option<Duration>,
    ) -> Result<Self> {
        let selection = Selection::new(place.clone(), filter)?;
        Ok(Self {
            input: Input { selection, decoder, is_sequential, monitor_interval },
            first_reading: Mutex::default(),
            second_reading: Mutex::default(),
            replayed: Mutex::default(),
        })
    }

    /// Plans with the `kept` planner, unless a failure has taken the positions back since its last plan.
    fn plan_with(
        &self,
        kept: &Mutex<Option<Planner>>,
        plan: &mut Plan<Position, Split>,
        until: Option<&Positions>,
    ) -> Result<()> {
        let kept = &mut *kept.lock().unwrap_or_else(PoisonError::into_inner);
        let token = positions::summary(plan.position(OBJECTS)).token;
        let mut planner = kept.take().filter(|planner| planner.token == token).unwrap_or_default();
        planner.token = token;
        planner.plan(&self.input, plan, until)?;
        *kept = Some(planner);
        Ok(())
    }
}

impl Split {
    fn records(&self) -> Result<Records> {
        let sent = self.sent.clone().map(Records::Text);
        self.held.clone().or(sent).ok_or_else(|| Error::stale_input("the split has no records"))
    }
}

impl Spout for ObjectSpout {
    type Record = Batch;
    type Position = Position;
    type Split = Split;

    fn replay(&self) -> Replay {
        Replay::Opaque
    }

    fn open(&self, context: &SpoutContext) -> Result<()> {
        let place = &self.input.selection.place;
        let url = format!("{}/", place.url());
        if own_folders(context).iter().any(|own| url.starts_with(own)) {
            let problem = "the input is in the job's own output or changelog; keep them apart";
            return Err(Error::usage(problem).at(place.url()));
        }
        place.client().map(drop)
    }

    fn location(&self) -> String {
        self.input.selection.place.url()
    }

    fn plan(&self, plan: &mut Plan<Position, Split>) -> Result<()> {
        self.plan_with(&self.first_reading, plan, None)
    }

    fn read(&self, split: &Split, out: &mut Emitter<Batch>, _: &BatchInfo) -> Result<()> {
        let decoder = self.input.decoder.with_facts(split.facts);
        match split.records()? {
            Records::Text(text) => text.decode(&decoder, out),
            Records::Numbered { copy, path, numbers } => copy
                .with_file(|file| decoder.decode(&BlockFile { file, path: &path }, numbers, out))
                .map_err(|error| error.at(path.display())),
        }
    }

    fn portable(&self, split: &Split) -> Option<Split> {
        let Ok(Records::Text(text)) = split.records() else { return None };
        Some(Split { sent: Some(text), ..split.clone() })
    }

    fn trace(&self, split: &Split, numbers: &[usize]) -> Vec<Origin> {
        let (copy, path, first) = match split.records() {
            Ok(Records::Numbered { copy, path, numbers }) => (copy, path, numbers.start),
            Ok(Records::Text(text)) => return text.trace(numbers),
            Err(_) => return Vec::new(),
        };
        let numbers = Vec::from_iter(numbers.iter().map(|&number| first + number as u64));
        let show = |file: &_| self.input.decoder.show(&BlockFile { file, path: &path }, &numbers);
        let mut texts = copy.with_file(show).into_iter();
        let origin = |number: &u64| {
            let origin = Origin::at(format_args!("{}:{}", path.display(), number + 1));
            texts.next().into_iter().fold(origin, Origin::with_record)
        };
        numbers.iter().map(origin).collect()
    }

    fn takes_dead_letters(&self) -> bool {
        !self.input.decoder.reads_blocks()
    }

    /// The letter's object tells its header and its delimiter.
    fn split_of(&self, letter: DeadLetter, _: &Positions) -> Result<Split> {
        let Input { selection, decoder, .. } = &self.input;
        let (url, _line) = letter.position().rsplit_once(':').unwrap_or_default();
        let key = url.strip_prefix(&selection.place.url_of(""));
        let key = key.filter(|key| matches!(selection.judge(key, &[], false), Verdict::Read));
        let unknown =
            || Error::input("its object is not in the input; add the record there instead");
        let key = key.ok_or_else(unknown)?;
        let replayed = &mut *self.replayed.lock().unwrap_or_else(PoisonError::into_inner);
        let (object, stream) = match replayed.take().filter(|(object, _)| object.key == key) {
            Some(same) => same,
            None => {
                let client = selection.place.client()?;
                let object = client.head(key)?.ok_or_else(unknown)?;
                let download = Download::new(client, &object, 0, Bytes::new());
                (object, TextStream::open(decoder, Path::new(url), download)?)
            }
        };
        let (object, stream) = replayed.insert((object, stream));
        Ok(Split {
            facts: facts(object),
            held: None,
            sent: Some(stream.split_of(letter.record())?),
        })
    }

    fn can_rewind(&self, then: &Positions, now: &Positions) -> bool {
        let forgotten = |at: &Positions| positions::summary(at.get(OBJECTS)).forgotten;
        forgotten(then) == forgotten(now)
    }

    fn history(&self, positions: &Positions, context: &SpoutContext) -> Result<History> {
        let Input { selection, decoder, .. } = &self.input;
        let mut index = Index::new(positions.iter().map(|(name, at)| (name.as_str(), at)));
        let mut listing = Listing::new(context, false);
        while !listing.is_done() {
            for object in listing.next_page(selection)? {
                index.visit(key_hash(&object.key));
            }
        }
        let summary = positions::summary(positions.get(OBJECTS));
        let unit = if decoder.reads_blocks() { "records" } else { "bytes" };
        Ok(match summary.forgotten + index.unlisted().len() as u64 {
            0 => History::Whole { amount: summary.extent, unit },
            gone => History::Gone(format!(
                "{gone} of the objects that the job has read in {} are no longer there",
                selection.place.url()
            )),
        })
    }

    fn plan_again(&self, plan: &mut Plan<Position, Split>, until: &Positions) -> Result<()> {
        self.plan_with(&self.second_reading, plan, Some(until))
    }
}
