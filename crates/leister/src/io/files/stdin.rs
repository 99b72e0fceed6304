//! Standard input as a spout.

use super::{QueueSpout, Spout, queue};
use crate::error::{Error, Result};
use crate::io::files::text_line;
use crate::sync::spawn;
use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read};
use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};

/// Lines are handed over in blocks of about this size, of which this many may wait.
const BLOCK_BYTES: usize = 64 << 10;
const WAITING_BLOCKS: usize = 64;

/// The lines of standard input, under the rules of [`files::lines`](crate::files::lines). It is
/// at-most-once: lines that were read but not committed when the job stops are gone.
pub fn stdin() -> impl Spout<Record = String> {
    queue(Stdin { blocks: None, lines: VecDeque::new(), failure: None })
}

struct Stdin {
    blocks: Option<Receiver<Result<Vec<String>>>>,
    lines: VecDeque<String>,
    /// Reported once the lines before it have been taken.
    failure: Option<Error>,
}

impl QueueSpout for Stdin {
    type Record = String;
    type Receipt = ();

    fn redelivers(&self) -> bool {
        false
    }

    fn quote(line: &String) -> Option<Vec<u8>> {
        Some(line.as_bytes().to_vec())
    }

    fn take(&mut self, max_records: u64, records: &mut Vec<String>) -> Result<Option<()>> {
        let blocks = match &mut self.blocks {
            Some(blocks) => blocks,
            none => {
                let (sender, blocks) = mpsc::sync_channel(WAITING_BLOCKS);
                spawn("leister-stdin", move || read_blocks(&sender))?;
                none.insert(blocks)
            }
        };
        let (max_records, mut ended) = (usize::try_from(max_records).unwrap_or(usize::MAX), false);
        for _ in 0..WAITING_BLOCKS {
            if self.lines.len() >= max_records {
                break;
            }
            match blocks.try_recv() {
                Ok(Ok(lines)) => self.lines.extend(lines),
                Ok(Err(error)) => self.failure = Some(error),
                Err(why) => ended = why == TryRecvError::Disconnected,
            }
        }
        records.extend(self.lines.drain(..max_records.min(self.lines.len())));
        match &self.failure {
            Some(error) if records.is_empty() => Err(error.clone()),
            _ => Ok((!ended || !records.is_empty()).then_some(())),
        }
    }
}

fn read_blocks(blocks: &SyncSender<Result<Vec<String>>>) {
    let mut input = BufReader::with_capacity(BLOCK_BYTES, io::stdin());
    let (mut block, mut bytes) = (Vec::new(), Vec::new());
    for number in 1u64.. {
        bytes.clear();
        let line = match input.by_ref().take(text_line::TOO_LONG).read_until(b'\n', &mut bytes) {
            Ok(0) => Ok(None),
            Ok(_) => text_line::decode(&bytes, number == 1).map(|line| Some(line.to_owned())),
            Err(error) => Err(error.into()),
        };
        let is_last = !matches!(line, Ok(Some(_)));
        let failure = line.map(|line| block.extend(line)).err();
        // Before a read that may wait, so that a slow writer's lines are not held back.
        if (is_last || !input.buffer().contains(&b'\n'))
            && blocks.send(Ok(std::mem::take(&mut block))).is_err()
        {
            return;
        }
        if is_last {
            failure
                .map(|error| blocks.send(Err(error.at(format_args!("standard input:{number}")))));
            return;
        }
    }
}
