//! Rows as the hashes `PREFIX:KEY`. Their stamp is the hash `leister.sink:PREFIX`.

use super::{Redis, failure};
use crate::address::Address;
use crate::lookup::TableReader;
use crate::overtaken;
use crate::table::{Cells, Change, Stamp, TableShape, TableWriter};
use leister::{Error, Result};
use redis::Pipeline;
use std::collections::HashMap;
use std::sync::Arc;

pub(crate) struct RedisTable {
    redis: Redis,
    transaction: Option<Pipeline>,
}

fn stamp_key(shape: &TableShape) -> String {
    format!("leister.sink:{}", shape.name)
}

/// In a key of several parts, a colon that is data has a backslash before it.
fn row_key(shape: &TableShape, parts: Vec<&str>) -> String {
    let escape = |part: &str| match shape.key.len() {
        1 => part.into(),
        _ => part.replace('\\', "\\\\").replace(':', "\\:"),
    };
    format!("{}:{}", shape.name, Vec::from_iter(parts.into_iter().map(escape)).join(":"))
}

impl RedisTable {
    pub fn connect(address: Arc<Address>) -> Result<Self> {
        Ok(Self { redis: Redis::connect(address)?, transaction: None })
    }
}

impl TableReader for RedisTable {
    /// A hash need not repeat its key among its fields.
    fn look_up(&mut self, shape: &TableShape, keys: &[Vec<String>]) -> Result<Vec<(usize, Cells)>> {
        let (mut commands, Redis { address, connection, .. }) = (redis::pipe(), &mut self.redis);
        for key in keys {
            commands.hgetall(row_key(shape, key.iter().map(String::as_str).collect()));
        }
        let hashes: Vec<HashMap<String, String>> =
            commands.query(connection).map_err(|error| failure(address, error))?;
        let row = |(index, mut hash): (usize, HashMap<_, _>)| {
            let mut cells = Cells::from_iter(shape.columns.iter().map(|name| hash.remove(name)));
            shape
                .key
                .iter()
                .zip(&keys[index])
                .for_each(|(&at, part)| cells[at] = Some(part.clone()));
            (index, cells)
        };
        Ok(hashes.into_iter().enumerate().filter(|(_, hash)| !hash.is_empty()).map(row).collect())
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
            let key = row_key(shape, change.key(shape));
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
