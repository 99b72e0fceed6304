//! The replication slot, by which the server keeps its log for the job: making it, checking it, and
//! starting to read it.

use super::publication;
use super::wire::{TICK, Wire};
use crate::database::Database;
use crate::postgres::Postgres;
use crate::postgres::connection::{literal, quoted};
use crate::postgres::rows::Lsn;
use leister::{Error, Result};
use std::fmt::Display;

/// The first version whose publications and slots have all that is used here.
const MIN_VERSION: u32 = 130_000;
/// How often to try a slot that is in use. A connection that has just ended may still have it.
const START_TRIES: u32 = 40;

pub(super) struct Slot {
    pub name: String,
    pub publication: String,
    pub kind: SlotKind,
}

pub(super) enum SlotKind {
    /// The slot of that name, which lasts from run to run.
    Durable,
    /// For a rehearsal: a copy of that slot, which ends with its connection.
    Copy,
    /// For a job that keeps no state: a slot of another name, which ends with its connection. That is
    /// here, with the name, from when the slot is made until it is read.
    Temporary(Option<(Wire, String)>),
    /// For the rehearsal of a job that has no slot yet, and so reads only snapshots.
    Absent,
}

/// What the server says of a slot.
struct SlotState {
    /// Whether it decodes this database with pgoutput.
    is_usable: bool,
    /// Whether the server has removed log that it needs.
    is_invalid: bool,
    /// Whether something is reading it.
    is_active: bool,
    confirmed: Lsn,
}

/// Refuses a server whose log cannot be read. Returns the identifier of its installation.
pub(super) fn check_server(server: &Postgres) -> Result<String> {
    let select = "SELECT current_setting('server_version_num'), current_setting('wal_level'),
                      pg_is_in_recovery(), (SELECT system_identifier FROM pg_control_system())";
    let [version, level, is_standby, system] = server.texts(select)?.pop().unwrap_or_default();
    let address = &server.address;
    if server.parsed::<u32>(&version)? < MIN_VERSION {
        Err(Error::usage(format!("{address}: changes are read from PostgreSQL 13 or later")))
    } else if level != "logical" {
        Err(Error::usage(format!(
            "{address}: wal_level is {level}, so the log does not have the changes; run ALTER SYSTEM \
             SET wal_level = logical, and restart the server"
        )))
    } else if is_standby == "t" {
        Err(address.unavailable("the server is a standby, and changes are read from the primary"))
    } else {
        Ok(system)
    }
}

/// A place in the log that is after every commit so far, and that the server will soon send.
pub(super) fn log_end(server: &Postgres) -> Result<Lsn> {
    // The server sends only what is on its disk, and a commit that has an empty message puts it there.
    let select = "SELECT CASE WHEN pg_current_wal_flush_lsn() >= inserted THEN inserted
                      ELSE pg_logical_emit_message(true, 'leister', '') END
                  FROM pg_current_wal_insert_lsn() AS inserted";
    let [lsn] = server.texts(select)?.pop().unwrap_or_default();
    server.parsed(&lsn)
}

/// How far the server has written its log.
pub(super) fn log_place(server: &Postgres) -> Result<Lsn> {
    let [lsn] = server.texts("SELECT pg_current_wal_insert_lsn()")?.pop().unwrap_or_default();
    server.parsed(&lsn)
}

fn temporary_name() -> String {
    format!("leister_temporary_{:016x}", fastrand::u64(..))
}

impl Slot {
    fn state(&self, server: &Postgres, name: &str) -> Result<Option<SlotState>> {
        let select = format!(
            "SELECT plugin = 'pgoutput' AND database = current_database(),
                 wal_status = 'lost' OR restart_lsn IS NULL, active,
                 coalesce(confirmed_flush_lsn, '0/0')
             FROM pg_replication_slots WHERE slot_name = {}",
            literal(name)
        );
        let state = |[usable, invalid, active, confirmed]: [String; 4]| {
            let confirmed = server.parsed(&confirmed)?;
            Ok(SlotState {
                is_usable: usable == "t",
                is_invalid: invalid == "t",
                is_active: active == "t",
                confirmed,
            })
        };
        server.texts(&select)?.pop().map(state).transpose()
    }

    fn drop_statement(&self) -> String {
        format!("SELECT pg_drop_replication_slot({})", literal(&self.name))
    }

    /// Refuses a slot that a new job must not take. With `is_fresh`, it may take one that nothing
    /// is reading.
    pub fn expect_free(&self, server: &Postgres, is_fresh: bool) -> Result<()> {
        let mut state = self.state(server, &self.name)?;
        for _ in 0..START_TRIES {
            if state.as_ref().is_some_and(|state| state.is_active) {
                std::thread::sleep(TICK);
                state = self.state(server, &self.name)?;
            }
        }
        let Some(state) = state else { return Ok(()) };
        let why = if !state.is_usable {
            "is for another database, or for another decoder than pgoutput"
        } else if state.is_active {
            "belongs to another job, which is reading it now"
        } else if !is_fresh {
            "belongs to another job, or to an earlier state of this one, whose --state may be missing"
        } else {
            return Ok(());
        };
        Err(Error::usage(format!(
            "{}: the slot {} {why}; give this job another 'slot.name' or, if nothing needs that \
             slot, run {}",
            server.address,
            self.name,
            self.drop_statement()
        )))
    }

    /// Before a new job publishes its tables: drops a slot that could not be read. The log from
    /// before a publication was created cannot be decoded with it.
    pub fn drop_if_useless(&self, server: &Postgres) -> Result<()> {
        if matches!(self.kind, SlotKind::Durable)
            && let Some(state) = self.state(server, &self.name)?.filter(|state| state.is_usable)
            && (state.is_invalid || !publication::exists(server, &self.publication)?)
        {
            server.texts::<0>(&self.drop_statement())?;
        }
        Ok(())
    }

    /// Makes the slot of a new job, unless it is there. The server first waits for the transactions
    /// that are writing.
    pub fn create(&mut self, server: &Postgres, database: &Database) -> Result<()> {
        let create = |name: &str, is_temporary: bool| {
            let name = literal(name);
            format!("SELECT pg_create_logical_replication_slot({name}, 'pgoutput', {is_temporary})")
        };
        let created = match self.kind {
            SlotKind::Durable if self.state(server, &self.name)?.is_none() => {
                server.texts::<0>(&create(&self.name, false)).map(drop)
            }
            SlotKind::Temporary(_) => {
                let (mut wire, name) = (Wire::connect(database)?, temporary_name());
                let created = run(&mut wire, &create(&name, true));
                self.kind = SlotKind::Temporary(Some((wire, name)));
                created
            }
            _ => Ok(()),
        };
        created.map_err(|error| error.at("making a slot, which waits for all open transactions"))
    }

    fn lost(&self, server: &Postgres, why: impl Display) -> Error {
        Error::usage(format!(
            "{}: the slot {} {why}, so the job would miss changes; pass --fresh to read the tables \
             anew",
            server.address, self.name
        ))
    }

    /// Fails unless the slot `name` still has the log from `from` on.
    fn expect_log(&self, server: &Postgres, name: &str, from: Lsn) -> Result<()> {
        let why = match self.state(server, name)?.filter(|state| state.is_usable) {
            None => "has gone, as after a drop, a restore or a failover".into(),
            Some(state) if state.is_invalid => {
                "has fallen behind by more than max_slot_wal_keep_size".into()
            }
            Some(SlotState { confirmed, .. }) if confirmed > from => format!(
                "is at {confirmed} and the job only at {from}: something else has read it or made \
                 it again, or the job's state is an older copy"
            ),
            Some(_) if log_place(server)? < from => "is on a server that has lost commits".into(),
            Some(_) => return Ok(()),
        };
        Err(self.lost(server, why))
    }

    /// A connection on which the server sends the transactions that commit at `from` or later.
    pub fn stream(&mut self, server: &Postgres, database: &Database, from: Lsn) -> Result<Wire> {
        let (mut wire, name) = if let SlotKind::Temporary(made) = &mut self.kind {
            made.take().ok_or_else(|| {
                Error::usage(format!(
                    "{}: a job that keeps no state cannot go back in the log; pass --state DIR",
                    server.address
                ))
            })?
        } else {
            self.expect_log(server, &self.name, from)?;
            (Wire::connect(database)?, self.name.clone())
        };
        let name = if matches!(self.kind, SlotKind::Copy) {
            let copy = temporary_name();
            let names = format!("{}, {}", literal(&name), literal(&copy));
            run(&mut wire, &format!("SELECT pg_copy_logical_replication_slot({names}, true)"))?;
            copy
        } else {
            name
        };
        // A replication command has no escapes but doubled quotes.
        let start = format!(
            "START_REPLICATION SLOT {} LOGICAL {from} (proto_version '1', publication_names '{}')",
            quoted(&name),
            quoted(&self.publication).replace('\'', "''")
        );
        for _ in 0..START_TRIES {
            match wire.run(&start)? {
                // The server starts where the slot is, and another reader may just have moved it.
                None => return self.expect_log(server, &name, from).map(|()| wire),
                Some(refusal) if refusal.field(b'C') == "55006" => std::thread::sleep(TICK),
                Some(refusal) => return Err(wire.refusal(&refusal)),
            }
        }
        Err(server.address.unavailable(format_args!(
            "the slot {name} is in use; each job needs a 'slot.name' of its own"
        )))
    }
}

fn run(wire: &mut Wire, command: &str) -> Result<()> {
    wire.run(command)?.map_or(Ok(()), |refusal| Err(wire.refusal(&refusal)))
}
