//! Rows that another thread reads ahead.

use super::cursor::Cursor;
use super::run::{Run, blocks};
use crate::error::{Error, Result};
use crate::sync::spawn;
use std::sync::mpsc::{self, Receiver};
use std::thread::JoinHandle;

const BLOCK_BYTES: usize = 32 << 10;
const BLOCKS_AHEAD: usize = 4;

/// A thread that has ended by the time that this is dropped.
pub(crate) struct Helper {
    /// The last one is empty.
    blocks: Option<Receiver<Result<Run>>>,
    thread: Option<JoinHandle<()>>,
}

impl Helper {
    pub fn start(open: impl FnOnce() -> Result<Box<dyn Cursor>> + Send + 'static) -> Result<Self> {
        let (sender, blocks) = mpsc::sync_channel(BLOCKS_AHEAD);
        let thread = spawn("leister-scan", move || {
            let read = |mut rows: Box<dyn Cursor>| loop {
                let mut block = Run::default();
                while let Some(row) = rows.row().filter(|_| block.bytes().len() < BLOCK_BYTES) {
                    block.push(row);
                    rows.advance()?;
                }
                if block.bytes().is_empty() || sender.send(Ok(block)).is_err() {
                    return Ok(Run::default());
                }
            };
            let _may_be_unwanted = sender.send(open().and_then(read));
        })?;
        Ok(Self { blocks: Some(blocks), thread: Some(thread) })
    }

    /// It waits for the first of them.
    pub fn rows(mut self) -> Result<Box<dyn Cursor>> {
        blocks(move |block| self.next_block().map(|next| *block = next))
    }

    fn next_block(&mut self) -> Result<Run> {
        let Some(blocks) = &self.blocks else { return Ok(Run::default()) };
        let block = blocks.recv().map_err(|_| Error::failed("a scan of the state broke off"))??;
        self.blocks.take_if(|_| block.bytes().is_empty());
        Ok(block)
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        self.blocks = None;
        let _reported_by_next_block = self.thread.take().map(JoinHandle::join);
    }
}
