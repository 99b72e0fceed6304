//! Rows looked up in real PostgreSQL and Redis.

use crate::{lines, run, table, topology};
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::servers::{Kind, Server};
use leister_acceptance::wait_until;
use std::time::Duration;

struct Users(Server, Kind);

impl Users {
    fn start(kind: Kind) -> Self {
        let server = Server::start(kind);
        if kind == Kind::Postgres {
            server.ask("CREATE TABLE users (id text PRIMARY KEY, age text)");
        }
        Self(server, kind)
    }

    fn set(&self, id: &str, age: &str) {
        self.0.ask(&match self.1 {
            Kind::Redis => format!("HSET users:{id} id {id} age {age}"),
            _ => format!(
                "INSERT INTO users VALUES ('{id}', '{age}') ON CONFLICT (id) DO UPDATE SET age = '{age}'"
            ),
        });
    }

    fn job(&self, join: &str, options: &str) -> String {
        let connector = match self.1 {
            Kind::Redis => "'redis'",
            _ => "'jdbc', 'table-name' = 'users'",
        };
        table("t", "id STRING, now AS PROCTIME()", "csv", "").replace("'t'", "'${input}'")
            + &table("o", "id STRING, age INT", "csv", "").replace("'o'", "'${output}'")
            + &format!(
                "CREATE TABLE users (id STRING, age INT, PRIMARY KEY (id) NOT ENFORCED)
                 WITH ('url' = '{}', 'connector' = {connector}{options});
                 INSERT INTO o SELECT t.id, age FROM t {join} users FOR SYSTEM_TIME AS OF t.now AS u
                 ON t.id = u.id AND age > 17",
                self.0.url()
            )
    }
}

fn rows_are_looked_up(kind: Kind) {
    let mut users = Users::start(kind);
    [("ann", "30"), ("bob", "7")].iter().for_each(|(id, age)| users.set(id, age));
    for (join, rows) in [
        ("JOIN", &["ann,30", "ann,30"][..]),
        ("LEFT JOIN", &["ann,30", "ann,30", "bob,", "x' OR ''=',", "zed,"]),
    ] {
        let sandbox = Sandbox::default();
        sandbox.write("in", "ann\nbob\nzed\nann\nx' OR ''='\n");
        topology(&sandbox, &users.job(join, "")).unwrap().run(sandbox.options()).unwrap();
        assert_eq!(lines(&sandbox.output("out")), rows);
    }

    let cache = ", 'lookup.cache' = 'PARTIAL', 'lookup.partial-cache.max-rows' = '10', \
                 'lookup.partial-cache.cache-missing-key' = 'false'";
    let brief = ", 'lookup.cache.ttl' = '1 ms'";
    for (id, options, second) in [("cy", "", 41), ("di", cache, 40), ("ed", brief, 41)] {
        let sandbox = Sandbox::default();
        sandbox.write("in", "");
        let run = sandbox.options().follow(true).roll_interval(Duration::ZERO);
        let job = topology(&sandbox, &users.job("LEFT JOIN", options)).unwrap().start(run).unwrap();
        let mut expected = String::new();
        let mut ask = |answer: String| {
            sandbox.append("in", format!("{id}\n"));
            expected += &format!("{id},{answer}\n");
            expected.clone()
        };
        let arrives = |all: String| wait_until(&all, || sandbox.output("out") == all);
        arrives(ask(String::new()));
        users.set(id, "40");
        arrives(ask("40".into()));
        users.set(id, "41");
        arrives(ask(second.to_string()));
        if options.is_empty() {
            users.0.crash();
            let all = ask("41".into());
            wait_until("the job tries again", || job.summary().retries > 0);
            users.0.restart();
            arrives(all);
        }
    }

    let sandbox = Sandbox::default();
    sandbox.write("in", "odd\n");
    users.set("odd", "unknown");
    run(&sandbox, &users.job("JOIN", ""), "--var input=in --var output=out")
        .expect(1, &["age", "\"odd\"", "\"unknown\" is not an INT"]);
}

#[test]
fn rows_are_looked_up_in_postgresql() {
    rows_are_looked_up(Kind::Postgres);
}

#[test]
fn rows_are_looked_up_in_redis() {
    rows_are_looked_up(Kind::Redis);
}

#[test]
fn many_keys_take_few_requests_and_a_key_may_have_many_rows() {
    let (server, sandbox) = (Server::start(Kind::Postgres), Sandbox::default());
    server.ask(
        "CREATE TABLE parts AS SELECT n / 2 AS id, n FROM generate_series(0, 19999) AS n;
         CREATE SEQUENCE requests;
         CREATE VIEW counted AS SELECT * FROM parts WHERE (SELECT nextval('requests')) > 0",
    );
    sandbox.write("t", String::from_iter((0..10_000).map(|id| format!("{id}\n"))));
    let sql = table("t", "id BIGINT, now AS PROCTIME()", "csv", "")
        + &format!(
            "CREATE TABLE parts (id INT, n INT) WITH ('connector' = 'jdbc', 'url' = '{}', \
             'table-name' = 'counted');
             SELECT COUNT(*) AS c, SUM(n) AS s FROM t JOIN parts FOR SYSTEM_TIME AS OF t.now AS p ON t.id = p.id",
            server.url()
        );
    run(&sandbox, &sql, "").expect(0, &[r#"{"c":20000,"s":199990000}"#]);
    let requests: u32 = server.ask("SELECT last_value FROM requests").trim().parse().unwrap();
    assert!(requests < 100, "{requests} requests");
}
