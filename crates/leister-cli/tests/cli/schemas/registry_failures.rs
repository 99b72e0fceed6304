//! A schema registry that is down, wants a login, or refuses a schema.

use super::stand_in::Registry;
use super::*;
use crate::{LEISTER, leister, run};
use leister_acceptance::kills::Kills;
use leister_acceptance::process::Process;
use leister_acceptance::{sorted, wait_until};

const FORMAT: &str = "avro-confluent";

/// A job that copies a topic of numbers.
struct Copying {
    broker: Broker,
    registry: Registry,
    sandbox: Sandbox,
    input: String,
    output: String,
}

impl Copying {
    fn new(registry: Registry) -> Self {
        let broker = Broker::start();
        let [input, output] = [(); 2].map(|()| broker.topic(1));
        Self { broker, registry, sandbox: Sandbox::default(), input, output }
    }

    /// Sends numbers, with a schema that has this name.
    fn send(&self, name: &str, numbers: std::ops::Range<i64>) {
        let id =
            self.registry.add("numbers", &record(name, json!([{"name": "n", "type": "long"}])));
        send_values(
            &self.broker,
            &self.input,
            &Vec::from_iter(numbers.map(|n| framed(id, &[&long(n)]))),
        );
    }

    /// `more` are further options of both tables.
    fn sql(&self, more: &str) -> String {
        let table = |topic, name| {
            self.registry.table(&self.broker, topic, [name, "n BIGINT NOT NULL", FORMAT, more])
        };
        table(&self.input, "t") + &table(&self.output, "o") + "INSERT INTO o SELECT n FROM t"
    }

    fn copied(&self) -> usize {
        self.broker.read(&self.output).len()
    }
}

#[test]
fn an_outage_pauses_reading_and_writing_and_makes_no_dead_letter() {
    let job = Copying::new(Registry::start());
    let Copying { registry, sandbox, .. } = &job;
    job.send("First", 0..3);
    sandbox.write("job.sql", job.sql(""));
    registry.server.set_down(true);
    let process =
        Process::start(sandbox, LEISTER, "run job.sql --state state --follow --dead-letters dead");
    wait_until("the job says why it waits", || process.said().contains("the schema registry"));
    registry.server.set_down(false);
    wait_until("the first are copied", || job.copied() == 3);

    registry.contents().failure = Some(503);
    let asked = registry.server.received().len();
    job.send("First", 3..5);
    wait_until("a known schema needs no registry", || job.copied() == 5);
    assert_eq!(registry.server.received().len(), asked);
    job.send("Second", 5..7);
    wait_until("the job has tried twice", || registry.server.received().len() >= asked + 2);
    registry.contents().failure = None;
    wait_until("all are copied", || job.copied() >= 7);
    process.signal("TERM");
    process.wait().expect(0, &[]);
    assert_eq!((job.copied(), sandbox.output("dead")), (7, String::new()));

    // A sink asks the registry too.
    registry.contents().failure = Some(500);
    let asked = registry.server.received().len();
    sandbox.write("job.sql", job.sql("").replace("SELECT n FROM t", "VALUES (7)"));
    let process = Process::start(sandbox, LEISTER, "run job.sql --state other --dead-letters more");
    wait_until("the job has tried twice", || registry.server.received().len() >= asked + 2);
    registry.contents().failure = None;
    process.wait().expect(0, &[]);
    assert_eq!((job.copied(), sandbox.output("more")), (8, String::new()));
}

#[test]
fn each_row_is_written_once_through_kills_that_lose_the_disk() {
    let job = Copying::new(Registry::start());
    job.sandbox.write("job.sql", job.sql(""));
    let args = "run job.sql --state state --batch-size 20 --changelog log";
    let mut kills = Kills::default();
    for round in 0..2 {
        job.send(&format!("Round{round}"), round * 1000..(round + 1) * 1000);
        let before = job.copied();
        let process = Process::start(&job.sandbox, LEISTER, &format!("{args} --follow"));
        wait_until("more is written", || job.copied() > before);
        kills.kill(process, || job.copied() < (round as usize + 1) * 1000);
        std::fs::remove_dir_all(job.sandbox.path("state")).unwrap();
    }
    leister(&job.sandbox, &args.replace("20", "1000")).expect(0, &["restoring from"]);
    let [_, messages] = written(&job.broker, &job.output);
    let [read] = python([
        json!({"do": "read_avro", "url": job.registry.url(), "topic": job.output, "messages": messages}),
    ]);
    let numbers = read.as_array().unwrap().iter().map(|row| row["n"].as_i64().unwrap());
    assert_eq!(sorted(numbers), Vec::from_iter(0..2000));
}

#[test]
fn logins_and_certificates_are_checked_and_no_secret_is_shown_or_stored() {
    let job = Copying::new(Registry::start_secure());
    let Copying { registry, sandbox, .. } = &job;
    job.send("Row", 0..1);
    let trust =
        format!(", '{FORMAT}.ssl.truststore.location' = '{}'", registry.server.ca().display());
    let source =
        |more: &str| registry.table(&job.broker, &job.input, ["t", "n BIGINT", FORMAT, more]);
    let attempt = |source: String, code, phrase: &str| {
        let view = "CREATE MATERIALIZED VIEW v AS SELECT n, COUNT(*) AS c FROM t GROUP BY n; SHOW CREATE TABLE t";
        let ended = run(sandbox, &(source + view), "--fresh --dead-letters dead");
        ended.expect(code, &[phrase]);
        let stored = sandbox
            .contents("state")
            .into_values()
            .map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        assert!(!stored.chain([ended.said]).any(|text| text.contains("sesame")));
        assert_eq!(sandbox.output("dead"), "");
    };
    registry.contents().login = Some("Basic YW5uOnNlc2FtZTol");
    let basic = |value: &str| {
        format!(
            "{trust}, '{FORMAT}.basic-auth.credentials-source' = 'USER_INFO', '{FORMAT}.basic-auth.user-info' = '{value}'"
        )
    };
    attempt(source(""), 2, "avro-confluent.ssl.truststore.location");
    attempt(source(&basic("ann:sesame")), 2, "401 Unauthorized");
    attempt(source(&basic("sesame")), 2, "USER:PASSWORD");
    attempt(source(&basic("ann:sesame:%")), 0, "exactly-once");
    sandbox.write("password", "sesame:%");
    attempt(source(&basic("ann:${file:password}")), 0, "exactly-once");
    attempt(source(&trust).replace("https://", "https://ann:${file:password}@"), 0, "exactly-once");
    registry.contents().login = Some("Bearer sesame");
    attempt(
        source(&format!("{trust}, '{FORMAT}.bearer-auth.token' = 'sesame'")),
        0,
        "exactly-once",
    );
}

#[test]
fn a_registry_that_refuses_stops_the_job_and_a_rehearsal_registers_nothing() {
    let job = Copying::new(Registry::start());
    let Copying { registry, sandbox, .. } = &job;
    job.send("Row", 0..2);
    let attempt = |sql: &str, code, phrases: &[&str]| {
        run(sandbox, sql, "--dead-letters dead").expect(code, phrases);
        assert_eq!(sandbox.output("dead"), "");
    };
    let sql = job.sql("");
    run(sandbox, &sql, "--rehearse").expect(0, &["rehearsal"]);
    leister(sandbox, "check job.sql").expect(0, &[]);
    let no_adding = job.sql(&format!(", '{FORMAT}.properties.auto.register.schemas' = 'false'"));
    attempt(&no_adding, 2, &["does not have the table's schema"]);
    assert_eq!(registry.contents().schemas.len(), 1);

    attempt(
        &sql.replace(&registry.url(), &format!("{}/elsewhere", registry.url())),
        2,
        &["404", "check 'avro-confluent.url'"],
    );
    registry.contents().failure = Some(200);
    attempt(&sql, 2, &["not as a registry does"]);
    registry.contents().failure = None;
    registry.add(&format!("{}-value", job.output), &json!("string"));
    registry.contents().refuses_changes = true;
    attempt(&sql, 2, &["incompatible", "READER_FIELD_MISSING_DEFAULT_VALUE"]);
    assert_eq!(job.copied(), 0);

    // The second server answers, and the subject stays one part of the path.
    let down = Registry::start();
    down.server.set_down(true);
    let sql = job.sql(&format!(", '{FORMAT}.subject' = 'a/b c'"));
    attempt(&sql.replace(&registry.url(), &format!("{},{}", down.url(), registry.url())), 0, &[]);
    assert_eq!((job.copied(), registry.contents().subjects["a/b c"].len()), (2, 1));
}
