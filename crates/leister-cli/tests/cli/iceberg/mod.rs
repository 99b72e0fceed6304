//! The connector `iceberg`, on SeaweedFS's catalog and storage. PyIceberg is the other reader and
//! writer.

mod catalogs;
mod conformance;
mod failures;
mod reading;
mod upserts;
mod writing;

use crate::{LEISTER, leister};
use leister_acceptance::process::{Ended, Process};
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::seaweedfs::{ACCESS_KEY, SeaweedFs};
use leister_acceptance::servers::PASSWORD;
use leister_acceptance::{ms, python, sorted, wait_until};
use serde_json::{Value as Json, json};
use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::{Mutex, OnceLock, PoisonError};

/// Calls a function of `iceberg_tables.py`. All tests share one process, which ends with them.
#[track_caller]
fn pyiceberg(call: Json) -> Json {
    static PYTHON: OnceLock<Mutex<Child>> = OnceLock::new();
    let start = || {
        let server = SeaweedFs::shared();
        let mut command = python();
        command
            .arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/python/iceberg_tables.py"))
            .args([server.catalog_address(), server.s3_address()].map(|at| format!("http://{at}")))
            .args([ACCESS_KEY, PASSWORD])
            .env_clear()
            .envs([("AWS_ACCESS_KEY_ID", ACCESS_KEY), ("AWS_SECRET_ACCESS_KEY", PASSWORD)])
            .envs([("AWS_EC2_METADATA_DISABLED", "true"), ("AWS_REGION", "us-east-1")]);
        Mutex::new(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
    };
    let mut python = PYTHON.get_or_init(start).lock().unwrap_or_else(PoisonError::into_inner);
    python.stdin.as_mut().unwrap().write_all(format!("{call}\n").as_bytes()).unwrap();
    let mut line = String::new();
    BufReader::new(python.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    let mut reply: Json = serde_json::from_str(&line).expect("Python has ended");
    if let Some(error) = reply["error"].as_str() {
        panic!("PyIceberg's {} has failed:\n{error}", call[0]);
    }
    reply["result"].take()
}

/// The columns of most tables here.
const COLUMNS: &str = "id BIGINT, note STRING";
const KEYED_COLUMNS: &str = "id BIGINT, note STRING, PRIMARY KEY (id) NOT ENFORCED";

/// A table in a namespace of its own, and a folder for a job.
struct Lake {
    namespace: String,
    /// Where the job reaches the catalog and the storage.
    catalog: String,
    s3: String,
    sandbox: Sandbox,
}

impl Lake {
    /// Neither the namespace nor the table is created.
    fn new() -> Self {
        let server = SeaweedFs::shared();
        let (catalog, s3) = (server.catalog_address(), server.s3_address());
        Self { namespace: server.new_namespace(), catalog, s3, sandbox: Sandbox::default() }
    }

    /// Has PyIceberg create a table with the [`COLUMNS`].
    fn with_table(properties: Json) -> Self {
        let lake = Self::new();
        let fields = fields(&[("id", json!("long")), ("note", json!("string"))]);
        lake.call("create", json!([fields, [], properties]));
        lake
    }

    /// Calls a function of PyIceberg with the table's name, and then `arguments`.
    #[track_caller]
    fn call(&self, function: &str, arguments: Json) -> Json {
        call_on(&self.namespace, function, arguments)
    }

    /// What goes in the brackets of the table's `WITH`.
    fn options(&self) -> String {
        let Self { namespace, catalog, s3, .. } = self;
        format!(
            "'connector' = 'iceberg', 'catalog-type' = 'rest', 'uri' = 'http://{catalog}',
             'warehouse' = 's3://warehouse', 'catalog-database' = '{namespace}', 'catalog-table' = 't',
             'rest.sigv4-enabled' = 'true', 'rest.signing-name' = 's3', 's3.endpoint' = 'http://{s3}',
             's3.access-key-id' = '{ACCESS_KEY}', 's3.secret-access-key' = '{PASSWORD}'"
        )
    }

    /// The statement that declares the table as `t`. `more` are further options.
    fn declare(&self, columns: &str, more: &str) -> String {
        format!("CREATE TABLE t ({columns}) WITH ({}{more});\n", self.options())
    }

    /// Makes the job one that copies the JSON in the file `input` to the table.
    fn copy_input(&self, columns: &str) {
        let input = crate::table("input", columns, "json", "");
        self.sandbox.append("input", "");
        self.sandbox.write(
            "job.sql",
            input + &self.declare(columns, "") + "INSERT INTO t SELECT * FROM input",
        );
    }

    /// Makes the job one that keeps each id's last note in the table, unless that is `gone`.
    fn upsert_input(&self) {
        let query = "INSERT INTO t SELECT id, note FROM (
              SELECT *, ROW_NUMBER() OVER (PARTITION BY id ORDER BY PROCTIME() DESC) AS place FROM input
            ) WHERE place = 1 AND note <> 'gone'";
        let input = crate::table("input", "id BIGINT NOT NULL, note STRING", "json", "");
        self.sandbox.append("input", "");
        self.sandbox.write("job.sql", input + &self.declare(KEYED_COLUMNS, "") + query);
    }

    /// Adds rows to the file `input`.
    fn feed(&self, rows: &[Json]) {
        self.sandbox.append("input", String::from_iter(rows.iter().map(|row| format!("{row}\n"))));
    }

    fn run(&self, options: &str) -> Ended {
        leister(&self.sandbox, &format!("run job.sql --state state {options}"))
    }

    fn follow(&self, options: &str) -> Process {
        Process::start(
            &self.sandbox,
            LEISTER,
            &format!("run job.sql --state state --follow {options}"),
        )
    }

    /// The table's rows as PyIceberg reads them, by their ids.
    #[track_caller]
    fn rows(&self) -> Vec<Json> {
        by_id(self.call("rows", json!([])).as_array().unwrap().clone())
    }

    #[track_caller]
    fn wait_for_rows(&self, job: &mut Process, expected: &[Json]) {
        wait_until("the table has the rows", || {
            assert!(!job.has_ended(), "{}", job.said());
            std::thread::sleep(ms(30));
            self.rows() == expected
        });
    }

    /// How many `snapshots`, `manifests`, `data` files or files of `deletes` the table has.
    fn count(&self, what: &str) -> u64 {
        self.call("layout", json!([]))[what].as_u64().unwrap()
    }
}

#[track_caller]
fn call_on(namespace: &str, function: &str, arguments: Json) -> Json {
    let start = [json!(function), json!(format!("{namespace}.t"))];
    pyiceberg(start.iter().chain(arguments.as_array().unwrap()).cloned().collect())
}

/// The fields of an Iceberg schema. A name that ends in `!` is required.
fn fields(columns: &[(&str, Json)]) -> Json {
    let fields = columns.iter().zip(1..).map(|((name, ty), id)| {
        json!({"id": id, "name": name.trim_end_matches('!'), "required": name.ends_with('!'), "type": ty})
    });
    fields.collect()
}

/// Rows of the [`COLUMNS`], all with one note.
fn notes(ids: impl IntoIterator<Item = i64>, note: &str) -> Vec<Json> {
    ids.into_iter().map(|id| json!({"id": id, "note": note})).collect()
}

/// Rows whose notes cannot be compressed, so that a few do not fit in the sink's position.
fn long_notes(ids: std::ops::Range<i64>) -> Vec<Json> {
    let note = |id| {
        let mut rng = fastrand::Rng::with_seed(id as u64);
        String::from_iter((0..1000).map(|_| rng.alphanumeric()))
    };
    ids.map(|id| json!({"id": id, "note": note(id)})).collect()
}

fn by_id(mut rows: Vec<Json>) -> Vec<Json> {
    rows.sort_by_key(|row| row["id"].as_i64());
    rows
}

/// The ids of some rows, in order.
fn ids(rows: &[Json]) -> Vec<i64> {
    sorted(rows.iter().map(|row| row["id"].as_i64().unwrap()))
}

/// Stops a job cleanly, and returns what it has said.
#[track_caller]
fn stop(job: Process) -> String {
    job.signal("TERM");
    let ended = job.wait();
    ended.expect(0, &[]);
    ended.said
}
