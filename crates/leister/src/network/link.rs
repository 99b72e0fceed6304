//! The sending side of a wire that is never silent, and that no sender has to wait for.

use super::wire::Wire;
use crate::error::Result;
use crate::sync::spawn;
use serde::Serialize;
use std::io::Write;
use std::marker::PhantomData;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;

const PULSE: Duration = Duration::from_millis(500);

/// What is sent is bounded by the batches in flight, so the queue needs no limit of its own.
pub(crate) struct Link<M> {
    queue: Sender<Result<Vec<u8>>>,
    messages: PhantomData<fn(M)>,
}

impl<M: Serialize> Link<M> {
    /// It cuts the wire when a write fails, or all is sent and the last handle has gone.
    pub fn new(mut wire: Wire) -> Result<Self> {
        let (queue, messages) = mpsc::channel();
        spawn("leister-link", move || {
            let next = || match messages.recv_timeout(PULSE) {
                Err(RecvTimeoutError::Timeout) => Some(vec![0; 8]),
                message => message.ok().and_then(Result::ok),
            };
            while next().is_some_and(|bytes| wire.write_all(&bytes).is_ok()) {}
            wire.cut();
        })?;
        Ok(Self { queue, messages: PhantomData })
    }

    /// Whoever reads the wire learns if this fails.
    pub fn send(&self, message: &M) {
        let _ = self.queue.send(Wire::encode(message));
    }
}

impl<M> Clone for Link<M> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), messages: PhantomData }
    }
}
