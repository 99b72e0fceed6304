//! The connector `postgres-cdc`, on a real PostgreSQL. `psql` says what the rows should be.

mod changes;
mod edits;
mod recovery;
mod refusals;

use crate::{LEISTER, lines, table};
use leister_acceptance::process::Process;
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::servers::Server;
use leister_acceptance::wait_until;

/// The options of the table `name`, with the slot `slot`.
fn options(server: &Server, name: &str, slot: &str) -> String {
    format!(
        "'connector' = 'postgres-cdc', 'hostname' = '127.0.0.1', 'port' = '{}', 'username' = \
         'leister', 'database-name' = 'postgres', 'schema-name' = 'public', 'table-name' = \
         '{name}', 'slot.name' = '{slot}'",
        server.port()
    )
}

/// A table that follows the one of its name, with a slot of that name. `more` are further options.
fn followed(server: &Server, name: &str, columns: &str, more: &str) -> String {
    format!("CREATE TABLE {name} ({columns}) WITH ({}{more});\n", options(server, name, name))
}

/// A job that keeps the rows of the table `name` in the folder `copy`.
fn copying(server: &Server, name: &str, columns: &str, more: &str) -> String {
    followed(server, name, columns, more)
        + &table("copy", columns, "csv", "")
        + &format!("INSERT INTO copy SELECT * FROM {name};\n")
}

fn follow(sandbox: &Sandbox, sql: &str, options: &str) -> Process {
    sandbox.write("job.sql", sql);
    Process::start(sandbox, LEISTER, &format!("run job.sql --state state --follow {options}"))
}

/// The rows of `select`, as CSV has them if they need no quotes.
fn rows_of(server: &Server, select: &str) -> String {
    server.ask(select).replace('|', ",")
}

#[track_caller]
fn expect_rows(sandbox: &Sandbox, folder: &str, server: &Server, select: &str) {
    assert_eq!(lines(&sandbox.output(folder)), lines(&rows_of(server, select)));
}

/// Waits until `condition` holds, and fails at once if `job` ends first.
#[track_caller]
fn wait_for(job: &mut Process, what: &str, mut condition: impl FnMut() -> bool) {
    wait_until(what, || {
        assert!(!job.has_ended(), "the job has ended before {what}: {}", job.said());
        condition()
    });
}

#[track_caller]
fn wait_for_rows(
    job: &mut Process,
    sandbox: &Sandbox,
    folder: &str,
    server: &Server,
    select: &str,
) {
    let expected = rows_of(server, select);
    wait_for(job, "it has the rows", || lines(&sandbox.output(folder)) == lines(&expected));
}

/// Runs `work` while the PL/pgSQL `body` runs again and again, each time as one transaction. It can
/// use `turn`, which counts those.
fn while_writing(server: &Server, body: &str, work: impl FnOnce()) {
    /// Ends the writer, even if `work` panics.
    struct Stop<'a>(&'a Server);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.ask("INSERT INTO stop DEFAULT VALUES");
        }
    }
    server.ask(
        "DROP TABLE IF EXISTS stop; CREATE TABLE stop (); CREATE SEQUENCE IF NOT EXISTS turns",
    );
    let writer = format!(
        "DO $$ DECLARE turn int; BEGIN WHILE NOT EXISTS (SELECT FROM stop) LOOP
             turn := nextval('turns'); SET LOCAL synchronous_commit = off; {body}; COMMIT;
             PERFORM pg_sleep(0.002);
         END LOOP; END $$"
    );
    std::thread::scope(|scope| {
        scope.spawn(|| server.ask(&writer));
        let _stop = Stop(server);
        work();
    });
}
