//! Sinks with their types erased.

use crate::codec::value::{self, Blob};
use crate::error::Result;
use crate::io::sink::{Sink, SinkContext};
use std::any::{Any, TypeId};
use std::marker::PhantomData;
use std::path::PathBuf;
use std::sync::Arc;

/// What one worker staged for one sink from one split.
pub(crate) struct Staged {
    pub sink: usize,
    pub split: u64,
    pub output: Box<dyn Any + Send>,
}

/// Positions are encoded, and `None` is the default.
pub(crate) trait AnySink: Send + Sync {
    fn location(&self) -> String;
    fn folder(&self) -> Option<PathBuf>;
    fn claim(&self, context: &SinkContext) -> Result<()>;
    /// What a worker staged, for the way to a cluster's leader.
    fn pack(&self, output: Box<dyn Any + Send>) -> Result<Blob>;
    fn unpack(&self, bytes: Blob) -> Result<Box<dyn Any + Send>>;
    fn show(&self, staged: Staged) -> Result<Vec<String>>;
    /// Returns the new position if it moved.
    fn prepare(
        &self,
        staged: Vec<Staged>,
        position: Option<&Blob>,
        context: &SinkContext,
    ) -> Result<Option<Blob>>;
    fn publish(&self, position: Option<&Blob>, context: &SinkContext) -> Result<()>;
    fn recover(&self, position: Option<&Blob>, context: &SinkContext) -> Result<()>;
}

pub(crate) fn erase<T: 'static, S: Sink<T>>(sink: Arc<S>) -> Arc<dyn AnySink> {
    Arc::new(Typed(sink, PhantomData))
}

struct Typed<S, T>(Arc<S>, PhantomData<fn(T)>);

fn typed<S: 'static>(staged: Staged) -> S {
    *staged.output.downcast().expect("a sink gets what it staged")
}

fn decode<P: crate::Data + Default>(position: Option<&Blob>) -> Result<P> {
    position.map_or_else(|| Ok(P::default()), |bytes| value::decode(bytes))
}

impl<T, S: Sink<T>> AnySink for Typed<S, T> {
    fn location(&self) -> String {
        self.0.location()
    }

    fn folder(&self) -> Option<PathBuf> {
        self.0.folder()
    }

    fn claim(&self, context: &SinkContext) -> Result<()> {
        self.0.claim(context)
    }

    // Serde would take bytes one by one.
    fn pack(&self, output: Box<dyn Any + Send>) -> Result<Blob> {
        match output.downcast::<Vec<u8>>() {
            Ok(bytes) => Ok(Blob::from(*bytes)),
            Err(other) => value::encode(&other.downcast_ref::<S::Staged>()),
        }
    }

    fn unpack(&self, bytes: Blob) -> Result<Box<dyn Any + Send>> {
        Ok(match TypeId::of::<S::Staged>() == TypeId::of::<Vec<u8>>() {
            true => Box::new(bytes.into_vec()),
            false => Box::new(value::decode::<S::Staged>(&bytes)?),
        })
    }

    fn show(&self, staged: Staged) -> Result<Vec<String>> {
        self.0.show(typed(staged))
    }

    fn prepare(
        &self,
        staged: Vec<Staged>,
        position: Option<&Blob>,
        context: &SinkContext,
    ) -> Result<Option<Blob>> {
        let mut position = decode(position)?;
        let before = value::encode(&position)?;
        self.0.prepare(staged.into_iter().map(typed).collect(), &mut position, context)?;
        Ok(Some(value::encode(&position)?).filter(|after| *after != before))
    }

    fn publish(&self, position: Option<&Blob>, context: &SinkContext) -> Result<()> {
        self.0.publish(&decode(position)?, context)
    }

    fn recover(&self, position: Option<&Blob>, context: &SinkContext) -> Result<()> {
        self.0.recover(&decode(position)?, context)
    }
}
