//! Aggregators made of other aggregators, or of closures.

use super::{Aggregation, Aggregator, Combiner, Reducer};
use crate::codec::Data;
use crate::error::Result;
use crate::io::{BatchInfo, Emitter};
use std::marker::PhantomData;
use std::sync::Arc;

/// A combiner as a general aggregator.
pub struct Combining<C>(pub(super) Arc<C>);

impl<T, C: Combiner<T>> Aggregator<T> for Combining<C> {
    type State = Option<C::Value>;
    type Output = C::Value;

    fn init(&self, _: &BatchInfo, _: &mut Emitter<C::Value>) -> Result<Self::State> {
        Ok(None)
    }

    #[inline]
    fn aggregate(
        &self,
        state: &mut Self::State,
        record: &T,
        _: &mut Emitter<C::Value>,
    ) -> Result<()> {
        match state {
            Some(value) => self.0.add(value, record),
            None => self.0.init(record).map(|value| *state = Some(value)),
        }
    }

    fn complete(&self, state: Self::State, out: &mut Emitter<C::Value>) -> Result<()> {
        out.emit(state.unwrap_or_else(|| self.0.zero()));
        Ok(())
    }
}

/// A reducer as a general aggregator.
pub struct Reducing<R>(pub(super) R);

impl<T, R: Reducer<T>> Aggregator<T> for Reducing<R> {
    type State = R::Value;
    type Output = R::Value;

    fn init(&self, _: &BatchInfo, _: &mut Emitter<R::Value>) -> Result<R::Value> {
        Ok(self.0.init())
    }

    fn aggregate(&self, value: &mut R::Value, record: &T, _: &mut Emitter<R::Value>) -> Result<()> {
        self.0.reduce(value, record)
    }

    fn complete(&self, value: R::Value, out: &mut Emitter<R::Value>) -> Result<()> {
        out.emit(value);
        Ok(())
    }
}

/// A combiner of `T`, for records of type `P` that each carry one of its partial results.
pub(super) struct Merging<T, C: Combiner<T>, P> {
    combiner: Arc<C>,
    partial: fn(&P) -> C::Value,
}

impl<T, C: Combiner<T>, P> Merging<T, C, P> {
    pub fn new(combiner: Arc<C>, partial: fn(&P) -> C::Value) -> Self {
        Self { combiner, partial }
    }
}

impl<T: 'static, C: Combiner<T>, P: 'static> Combiner<P> for Merging<T, C, P> {
    type Value = C::Value;

    fn zero(&self) -> C::Value {
        self.combiner.zero()
    }

    fn init(&self, record: &P) -> Result<C::Value> {
        Ok((self.partial)(record))
    }

    fn combine(&self, value: &mut C::Value, other: C::Value) -> Result<()> {
        self.combiner.combine(value, other)
    }
}

/// A reducer that starts from `initial`, and takes in each record with `reduce`.
pub fn reducer<T: 'static, V: Data + Sync>(
    initial: V,
    reduce: impl Fn(&mut V, &T) -> Result<()> + Send + Sync + 'static,
) -> impl Reducer<T, Value = V> {
    struct Closure<T, V, F>(V, F, PhantomData<fn(&T)>);

    impl<T: 'static, V: Data + Sync, F: Fn(&mut V, &T) -> Result<()> + Send + Sync + 'static>
        Reducer<T> for Closure<T, V, F>
    {
        type Value = V;

        fn init(&self) -> V {
            self.0.clone()
        }

        fn reduce(&self, value: &mut V, record: &T) -> Result<()> {
            self.1(value, record)
        }
    }

    Closure(initial, reduce, PhantomData)
}

/// Runs two aggregators of any kind on the same records, and emits every pair of their outputs,
/// the second varying fastest. Nest it for more. Nothing runs before the shuffle, so for combiners
/// a tuple is better.
pub fn chain<T, KindA, KindB, A: Aggregation<T, KindA>, B: Aggregation<T, KindB>>(
    first: A,
    second: B,
) -> impl Aggregator<T, Output = (A::Output, B::Output)> {
    Chain(first.general(), second.general())
}

struct Chain<A, B>(A, B);

/// One aggregator's state, and what it has emitted so far.
type Link<T, A> = (<A as Aggregator<T>>::State, Vec<<A as Aggregator<T>>::Output>);

impl<T, A: Aggregator<T>, B: Aggregator<T>> Aggregator<T> for Chain<A, B> {
    type State = (Link<T, A>, Link<T, B>);
    type Output = (A::Output, B::Output);

    fn init(&self, batch: &BatchInfo, _: &mut Emitter<Self::Output>) -> Result<Self::State> {
        let (mut a, mut b) = (Vec::new(), Vec::new());
        Ok((
            (Emitter::collect(&mut a, |out| self.0.init(batch, out))?, a),
            (Emitter::collect(&mut b, |out| self.1.init(batch, out))?, b),
        ))
    }

    fn aggregate(
        &self,
        (a, b): &mut Self::State,
        record: &T,
        _: &mut Emitter<Self::Output>,
    ) -> Result<()> {
        Emitter::collect(&mut a.1, |out| self.0.aggregate(&mut a.0, record, out))?;
        Emitter::collect(&mut b.1, |out| self.1.aggregate(&mut b.0, record, out))
    }

    fn complete(&self, (mut a, mut b): Self::State, out: &mut Emitter<Self::Output>) -> Result<()> {
        Emitter::collect(&mut a.1, |out| self.0.complete(a.0, out))?;
        Emitter::collect(&mut b.1, |out| self.1.complete(b.0, out))?;
        for first in a.1 {
            out.emit_all(b.1.iter().map(|second| (first.clone(), second.clone())));
        }
        Ok(())
    }
}

/// A combiner made of its three functions, which the built-in ones are.
pub(super) fn combiner<T: 'static, V: Data>(
    zero: impl Fn() -> V + Send + Sync + 'static,
    init: impl Fn(&T) -> V + Send + Sync + 'static,
    combine: impl Fn(&mut V, V) -> Result<()> + Send + Sync + 'static,
) -> impl Combiner<T, Value = V> {
    struct Closures<Z, I, C>(Z, I, C);

    impl<T, V: Data, Z, I, C> Combiner<T> for Closures<Z, I, C>
    where
        Z: Fn() -> V + Send + Sync + 'static,
        I: Fn(&T) -> V + Send + Sync + 'static,
        C: Fn(&mut V, V) -> Result<()> + Send + Sync + 'static,
    {
        type Value = V;

        fn zero(&self) -> V {
            self.0()
        }

        #[inline]
        fn init(&self, record: &T) -> Result<V> {
            Ok(self.1(record))
        }

        #[inline]
        fn combine(&self, value: &mut V, other: V) -> Result<()> {
            self.2(value, other)
        }
    }

    Closures(zero, init, combine)
}
