//! Rows as the hashes `PREFIX:KEY`. Their stamp is the hash `leister.sink:PREFIX`.

use super::{Redis, failure};
use crate::address::Address;
use crate::overtaken;
use crate::table::{Change, Stamp, TableShape, TableWriter};
use leister::{Error, Result};
use redis::Pipeline;
use std::sync::Arc;

pub(crate) struct RedisTable {
    redis: Redis,
    transaction: Option<Pipeline>,
}

fn stamp_key(shape: &TableShape) -> String {
    format!("leister.sink:{}", shape.name)
}

impl RedisTable {
    pub fn connect(address: Arc<Address>) -> Result<Self> {
        Ok(Self { redis: Redis::connect(address)?, transaction: None })
    }
}

impl TableWriter for RedisTable {
    fn claim_table(&mut self, shape: &TableShape) -> Result<()> {
        match self.begin(shape)?.owner {
            0 => Ok(()),
            _ => Err(Error::usage(format!(
                "{}: another job, or an earlier state of this one, has filled {}:*; pass the \
                 --state that wrote it, or delete the key {} to write over it",
                self.redis.address,
                shape.name,
                stamp_key(shape)
            ))),
        }
    }

    fn begin(&mut self, shape: &TableShape) -> Result<Stamp> {
        let (key, mut commands) = (stamp_key(shape), redis::pipe());
        commands
            .cmd("UNWATCH")
            .ignore()
            .cmd("WATCH")
            .arg(&key)
            .ignore()
            .hget(&key, "owner")
            .hget(&key, "number");
        let read: (Option<i64>, Option<i64>) = commands
            .query(&mut self.redis.connection)
            .map_err(|error| failure(&self.redis.address, error))?;
        Ok(Stamp { owner: read.0.unwrap_or(0), number: read.1.unwrap_or(0) })
    }

    fn apply(&mut self, shape: &TableShape, changes: &[Change], stamp: Stamp) -> Result<()> {
        let transaction = self.transaction.insert(redis::pipe()).atomic();
        for change in changes {
            // In a key of several parts, a colon that is data has a backslash before it.
            let escape = |part: &str| {
                if shape.key.len() == 1 {
                    part.into()
                } else {
                    part.replace('\\', "\\\\").replace(':', "\\:")
                }
            };
            let key = format!(
                "{}:{}",
                shape.name,
                Vec::from_iter(change.key(shape).into_iter().map(escape)).join(":")
            );
            transaction.del(&key).ignore();
            if let Change::Put(cells) = change {
                let fields = shape
                    .columns
                    .iter()
                    .zip(cells)
                    .filter_map(|(name, cell)| Some((name, cell.as_ref()?)));
                transaction.hset_multiple(&key, &Vec::from_iter(fields)).ignore();
            }
        }
        transaction
            .hset_multiple(stamp_key(shape), &[("owner", stamp.owner), ("number", stamp.number)])
            .ignore();
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        let Some(transaction) = self.transaction.take() else { return Ok(()) };
        let Redis { address, connection, .. } = &mut self.redis;
        let done: Option<()> =
            transaction.query(connection).map_err(|error| failure(address, error))?;
        done.ok_or_else(|| overtaken(address))
    }
}
