//! Logins, prefixes and storage settings, on stand-ins for catalogs that have what SeaweedFS lacks.

use super::{ACCESS_KEY, COLUMNS, Json, Lake, PASSWORD, json, notes, pyiceberg};
use crate::{leister, run};
use leister_acceptance::process::Process;
use leister_acceptance::sandbox::Sandbox;
use leister_acceptance::{MockHttp, Received, Reply, wait_until};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

fn reply(status: u16, body: Json) -> Option<Reply> {
    Some(Reply::new(status, body.to_string()))
}

fn select(uri: &str, more: &str) -> String {
    format!(
        "CREATE TABLE t ({COLUMNS}) WITH ('connector' = 'iceberg', 'uri' = '{uri}',
         'catalog-database' = 'a b.c/d'{more}); SELECT * FROM t"
    )
}

#[test]
fn a_token_is_fetched_and_renewed_and_the_catalog_gives_the_prefix_and_the_keys() {
    let lake = Lake::with_table(json!({}));
    lake.call("append", json!([notes([1], "a")]));
    let keys = json!({"s3.access-key-id": ACCESS_KEY, "s3.secret-access-key": PASSWORD});
    let table = json!({
        "metadata": lake.call("metadata", json!([])),
        "config": {"s3.endpoint": format!("http://{}", lake.s3), "s3.access-key-id": "x", "s3.secret-access-key": "y"},
        "storage-credentials": [{"prefix": "s3://warehouse", "config": keys}],
    });
    let tokens = AtomicUsize::new(0);
    let catalog = MockHttp::start_secure(move |request| match request.path.as_str() {
        "/api/v1/oauth/tokens" => {
            reply(200, json!({"access_token": format!("token{}", tokens.fetch_add(1, SeqCst))}))
        }
        "/api/v1/config?warehouse=my%20lake%26x" => {
            reply(200, json!({"overrides": {"prefix": "p/q"}}))
        }
        _ if request.header("authorization") != Some("Bearer token1") => reply(401, json!({})),
        path if path.starts_with("/api/v1/p/q/namespaces/a%20b%1Fc%2Fd/tables/t") => {
            reply(200, table.clone())
        }
        _ => reply(400, json!({})),
    });
    lake.sandbox.write("credential", "me:pass&word");
    let more = format!(
        ", 'warehouse' = 'my lake&x', 'credential' = '${{file:credential}}', 'scope' = 'ALL',
         'header.X-Realm' = 'main', 'ssl.truststore.location' = '{}'",
        catalog.ca().display()
    );
    let ended = run(&lake.sandbox, &select(&format!("{}/api/", catalog.url()), &more), "");
    ended.expect(0, &[r#"{"id":1,"note":"a"}"#]);
    let received = catalog.received();
    let form = "grant_type=client_credentials&scope=ALL&client_id=me&client_secret=pass%26word";
    assert_eq!(String::from_utf8_lossy(&received[0].body), form);
    assert_eq!(received[1].header("x-realm"), Some("main"));
    for (path, bytes) in lake.sandbox.contents("state") {
        let text = String::from_utf8_lossy(&bytes);
        assert!(
            !["pass&word", "token1", PASSWORD].iter().any(|secret| text.contains(secret)),
            "{path:?}"
        );
    }
}

#[test]
fn requests_are_signed_as_botocore_signs_them() {
    for service in ["glue", "s3"] {
        let catalog = MockHttp::start(|request| match request.method.as_str() {
            _ if request.path.contains("config") => reply(200, json!({})),
            "GET" => reply(404, json!({})),
            _ => reply(403, json!({"error": {"message": "no rights"}})),
        });
        let more = format!(
            ", 'warehouse' = 'arn:a/b', 'rest.sigv4-enabled' = 'true', 'rest.signing-name' = '{service}',
             'rest.signing-region' = 'eu-west-1', 'rest.access-key-id' = '{ACCESS_KEY}',
             'rest.secret-access-key' = '{PASSWORD}', 'rest.session-token' = 'temporary'"
        );
        let sql = select(&catalog.url(), &more)
            .replace("SELECT * FROM t", "INSERT INTO t VALUES (1, 'a')");
        run(&Sandbox::default(), &sql, "")
            .expect(2, &["403 Forbidden (no rights)", "check the login"]);
        let received = catalog.received();
        assert!(received.iter().any(|request| request.method == "POST"));
        for request @ Received { method, path, headers, body } in &received {
            let signed =
                headers.iter().filter(|(name, _)| name == "host" || name.starts_with("x-amz"));
            let signed = Json::from_iter(signed.cloned());
            let (url, body) = (catalog.url() + path, String::from_utf8_lossy(body));
            let signature = pyiceberg(json!(["signature", service, method, url, signed, body]));
            let authorization = request.header("authorization").unwrap();
            assert!(authorization.ends_with(signature.as_str().unwrap()), "{request:?}");
        }
    }
}

#[test]
fn a_refused_token_is_not_shown() {
    let catalog = MockHttp::start(|request| {
        reply(
            401,
            json!({"error": {"message": format!("bad {:?}", request.header("authorization"))}}),
        )
    });
    let ended = run(&Sandbox::default(), &select(&catalog.url(), ", 'token' = 'sesame'"), "");
    ended.expect(2, &["401 Unauthorized", "Bearer ***", "check the login"]);
    assert!(!ended.said.contains("sesame"));
}

/// A catalog with one table, in the folder `lake`. It confirms every commit, and does not keep
/// those whose numbers are `dropped`.
fn folder_catalog(sandbox: &Sandbox, dropped: &'static [usize]) -> MockHttp {
    let fields = super::fields(&[("id", json!("long")), ("note", json!("string"))]);
    let metadata = Mutex::new(json!({
        "format-version": 2, "table-uuid": "u", "last-updated-ms": 0,
        "location": format!("file://{}", sandbox.path("lake").display()),
        "schemas": [{"schema-id": 0, "fields": fields}], "current-schema-id": 0,
        "partition-specs": [{"spec-id": 0, "fields": []}], "default-spec-id": 0,
    }));
    let commits = AtomicUsize::new(0);
    MockHttp::start(move |request| {
        let mut metadata = metadata.lock().unwrap();
        if let Ok(commit) = serde_json::from_slice::<Json>(&request.body)
            && !dropped.contains(&commits.fetch_add(1, SeqCst))
        {
            let snapshot = &commit["updates"][0]["snapshot"];
            metadata["snapshots"] = json!([snapshot]);
            metadata["current-snapshot-id"] = snapshot["snapshot-id"].clone();
            metadata["last-sequence-number"] = snapshot["sequence-number"].clone();
            metadata["properties"] = commit["updates"][2]["updates"].clone();
        }
        reply(200, json!({"metadata": *metadata}))
    })
}

#[test]
fn a_commit_that_the_catalog_confirms_and_drops_is_made_again() {
    let sandbox = Sandbox::default();
    let catalog = folder_catalog(&sandbox, &[0, 2]);
    let read = select(&catalog.url(), "");
    let write = crate::table("input", COLUMNS, "json", "")
        + &read.replace("SELECT * FROM t", "INSERT INTO t SELECT * FROM input");
    let rows = super::long_notes(0..100);
    let lines = |rows: &[Json]| String::from_iter(rows.iter().map(|row| format!("{row}\n")));
    sandbox.write("input", lines(&rows[..50]));
    sandbox.write("job.sql", &write);
    let args = "run job.sql --state state --follow --roll-interval 10ms";
    let job = Process::start(&sandbox, crate::LEISTER, args);
    wait_until("the idle job looks again", || job.said().contains("has dropped a commit"));
    super::stop(job);
    sandbox.append("input", lines(&rows[50..]));
    run(&sandbox, &write, "").expect(0, &["has dropped a commit"]);
    run(&sandbox, &read, "--fresh").expect(0, &[&lines(&rows), "100 records read"]);
    assert!(sandbox.list("lake/data/_leister/default").is_empty());
}

#[test]
fn wrong_options_are_refused_without_a_request() {
    let catalog = MockHttp::start(|_| None);
    let sandbox = Sandbox::default();
    for (more, problem) in [
        ("'catalog-type' = 'hive'", "only a REST catalog is supported"),
        ("'catalog-table' = '..'", "cannot be a name in a catalog"),
        ("'token' = 'a', 'credential' = 'b'", "give only one of"),
        ("'s3.access-key-id' = 'a'", "give both"),
        ("'write.upsert.enabled' = 'true'", "PRIMARY KEY"),
        ("'sink.writer-id' = '../x'", "letters, digits"),
        ("'header.a b' = 'c'", "cannot be the name of a header"),
        ("'warehous' = 'w'", "did you mean warehouse?"),
    ] {
        sandbox.write("job.sql", select(&catalog.url(), &format!(", {more}")));
        leister(&sandbox, "check job.sql").expect(2, &[problem]);
    }
    sandbox.write("job.sql", select(&catalog.url(), ", 'token' = 'sesame'"));
    let ended = leister(&sandbox, "check job.sql");
    ended.expect(0, &[&format!("a b.c/d.t in {}", catalog.url())]);
    assert!(!ended.said.contains("sesame") && catalog.received().is_empty());
}
