//! Redis. A state's rows are the strings `NAME:KEY`. The hash `leister.fence:NAME` holds its owner
//! and the newest attempt that has written, and a script refuses the writes of any older one.

mod table;

pub(crate) use table::RedisTable;

use crate::address::Address;
use crate::{overtaken, tls};
use leister::outside::{BackingMap, Put, StateContext, Stored};
use leister::{Error, Result};
use redis::{
    Client, Cmd, Connection, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, RedisError,
    TlsCertificates,
};
use std::sync::Arc;

/// Keys in one command. Redis serves nobody else meanwhile, and Lua unpacks 8,000 values at most.
const KEYS_PER_COMMAND: usize = 1000;

/// KEYS: the fence, then the rows. ARGV: owner, txid and attempt, then the rows' values.
const PUT: &str = "
local owner, txid, attempt = unpack(redis.call('HMGET', KEYS[1], 'owner', 'txid', 'attempt'))
local newer = (tonumber(txid) or 0) - tonumber(ARGV[2])
if newer == 0 then newer = (tonumber(attempt) or 0) - tonumber(ARGV[3]) end
if owner ~= ARGV[1] or newer > 0 then return 0 end
if newer < 0 then redis.call('HSET', KEYS[1], 'txid', ARGV[2], 'attempt', ARGV[3]) end
local rows = {}
for i = 2, #KEYS do
  rows[2 * i - 3] = KEYS[i]
  rows[2 * i - 2] = ARGV[i + 2]
end
redis.call('MSET', unpack(rows))
return 1";

pub(crate) struct Redis {
    address: Arc<Address>,
    connection: Connection,
    row_key: String,
}

fn failure(address: &Address, error: RedisError) -> Error {
    let first = error.clone().into_server_errors().and_then(|errors| errors.first().cloned());
    let error = first.map_or(error, |(_, first)| first.into());
    match error.code() {
        _ if error.kind() == redis::ErrorKind::AuthenticationFailed => address.refused_login(),
        Some("NOAUTH" | "WRONGPASS") => address.refused_login(),
        Some(
            "LOADING" | "BUSY" | "READONLY" | "MASTERDOWN" | "NOREPLICAS" | "OOM" | "MISCONF"
            | "TRYAGAIN",
        ) => address.down(error),
        Some("MOVED" | "CROSSSLOT") => {
            Error::usage(format!("{address}: Redis Cluster is not supported; use one server"))
        }
        _ if error.is_io_error()
            || error.is_unrecoverable_error()
            || error.to_string().contains("max number of clients") =>
        {
            address.broken(error)
        }
        _ => Error::failed(format!("{address}: {error}")),
    }
}

fn fence_key(context: &StateContext) -> String {
    format!("leister.fence:{}", context.name())
}

impl Redis {
    pub fn connect(address: Arc<Address>) -> Result<Self> {
        let (host, port) = address.servers[0].clone();
        let server = match address.tls {
            true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
            false => ConnectionAddr::Tcp(host, port),
        };
        let number = address.database.as_ref().and_then(|number| number.parse().ok());
        let mut login = RedisConnectionInfo::default().set_db(number.unwrap_or(0));
        if let Some(user) = &address.user {
            login = login.set_username(user);
        }
        if let Some(password) = &address.password {
            login = login.set_password(password);
        }
        let root_cert = tls::ca_pem(&address)?;
        let connect = || {
            let info = server.into_connection_info()?.set_redis_settings(login);
            let client = match address.tls {
                true => {
                    Client::build_with_tls(info, TlsCertificates { client_tls: None, root_cert })?
                }
                false => Client::open(info)?,
            };
            let connection = client.get_connection_with_timeout(address.timeout)?;
            connection.set_read_timeout(Some(address.timeout))?;
            connection.set_write_timeout(Some(address.timeout))?;
            Ok(connection)
        };
        let connection = connect().map_err(|error| failure(&address, error))?;
        Ok(Self { address, connection, row_key: String::new() })
    }

    fn add_row_key(&mut self, command: &mut Cmd, key: &str, context: &StateContext) {
        self.row_key.clear();
        self.row_key.extend([context.name(), ":", key]);
        command.arg(&self.row_key);
    }

    /// Sends all commands before it reads any reply.
    fn run<T: redis::FromRedisValue>(
        &mut self,
        commands: impl IntoIterator<Item = Cmd>,
    ) -> Result<Vec<T>> {
        let mut pipeline = redis::pipe();
        commands.into_iter().for_each(|command| _ = pipeline.add_command(command));
        pipeline.query(&mut self.connection).map_err(|error| failure(&self.address, error))
    }
}

impl BackingMap for Redis {
    fn multi_get(&mut self, keys: &[&str], context: &StateContext) -> Result<Vec<Option<Stored>>> {
        let commands = keys.chunks(KEYS_PER_COMMAND).map(|keys| {
            let mut command = redis::cmd("MGET");
            keys.iter().for_each(|key| self.add_row_key(&mut command, key, context));
            command
        });
        let commands: Vec<_> = commands.collect();
        let replies: Vec<Vec<Option<String>>> = self.run(commands)?;
        Ok(replies.into_iter().flatten().map(|value| value.map(Stored::new)).collect())
    }

    fn multi_put(&mut self, puts: &mut [Put], context: &StateContext) -> Result<()> {
        let commands = puts.chunks(KEYS_PER_COMMAND).map(|puts| {
            let (mut command, batch) = (redis::cmd("EVAL"), context.batch());
            command.arg(PUT).arg(puts.len() + 1).arg(fence_key(context));
            puts.iter().for_each(|put| self.add_row_key(&mut command, put.key(), context));
            command.arg(context.job_id()).arg(batch.txid()).arg(batch.attempt());
            puts.iter().for_each(|put| _ = command.arg(put.value()));
            command
        });
        let commands: Vec<_> = commands.collect();
        let accepted: Vec<bool> = self.run(commands)?;
        if accepted.contains(&false) { Err(overtaken(&self.address)) } else { Ok(()) }
    }

    fn owner(&mut self, context: &StateContext) -> Result<Option<u64>> {
        Ok(self.run([Cmd::hget(fence_key(context), "owner")])?.pop().flatten())
    }

    fn claim(&mut self, context: &StateContext) -> Result<()> {
        self.run::<bool>([Cmd::hset_nx(fence_key(context), "owner", context.job_id())]).map(drop)
    }
}
