//! A real S3 server, MinIO, on a free loopback port.

use crate::process::Process;
use crate::sandbox::Sandbox;
use crate::servers::{PASSWORD, free_port, host, program};
use crate::wait_until;
use leister::s3::Client;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::OnceLock;

/// A running MinIO, with the one bucket `bucket`. Dropping it stops it.
pub struct S3 {
    port: u16,
    process: Option<Process>,
    files: Sandbox,
    client: OnceLock<Client>,
}

impl S3 {
    /// Starts MinIO, and waits until it serves.
    pub fn start() -> Self {
        let mut this = Self {
            port: free_port(),
            process: None,
            files: Sandbox::default(),
            client: OnceLock::new(),
        };
        std::fs::create_dir_all(this.files.path("data/bucket")).unwrap();
        this.restart();
        this
    }

    /// Stops it with no chance to save anything.
    pub fn crash(&mut self) {
        self.process = None;
    }

    /// Starts it on the same port and files.
    pub fn restart(&mut self) {
        self.crash();
        let address = format!("{}:{}", host(), self.port);
        let mut command = Command::new(program("minio"));
        command
            .args(["server", "--quiet", "--certs-dir", "certs", "--address", &address, "data"])
            .envs([("MINIO_ROOT_USER", "leister"), ("MINIO_ROOT_PASSWORD", PASSWORD)])
            .envs(
                ["UPDATE", "BROWSER", "CALLHOME_ENABLE"]
                    .map(|name| (format!("MINIO_{name}"), "off")),
            )
            .current_dir(self.files.path(""));
        let mut process = Process::spawn(&mut command);
        wait_until("MinIO is up", || {
            assert!(!process.has_ended(), "MinIO did not start: {}", process.said());
            let mut reply = String::new();
            let asked = TcpStream::connect(&address).and_then(|mut stream| {
                stream
                    .write_all(b"GET /minio/health/cluster HTTP/1.0\r\nHost: localhost\r\n\r\n")?;
                stream.read_to_string(&mut reply)
            });
            asked.is_ok() && reply.contains(" 200 ")
        });
        self.process = Some(process);
    }

    /// What its bucket takes on the disk.
    pub fn disk_bytes(&self) -> u64 {
        self.files.disk_bytes("data/bucket")
    }

    /// The environment variables that give a client its address and keys.
    pub fn variables(&self) -> [(&'static str, String); 3] {
        [
            ("AWS_ENDPOINT_URL", format!("http://{}:{}", host(), self.port)),
            ("AWS_ACCESS_KEY_ID", "leister".into()),
            ("AWS_SECRET_ACCESS_KEY", PASSWORD.into()),
        ]
    }

    /// The options that give a table its address and keys.
    pub fn options(&self) -> String {
        let [endpoint, key, secret] = self.variables().map(|(_, value)| value);
        format!(
            "'s3.endpoint' = '{endpoint}', 's3.access-key' = '{key}', 's3.secret-key' = '{secret}'"
        )
    }

    /// A client of the bucket.
    pub fn client(&self) -> &Client {
        let settings = self.variables().map(|(name, value)| (name.to_lowercase(), value));
        self.client.get_or_init(|| Client::open("bucket", settings.into()).unwrap())
    }

    /// Writes an object.
    pub fn put(&self, key: &str, content: impl Into<Vec<u8>>) {
        self.client().put(key, content.into()).unwrap();
    }

    /// The first 1,000 keys that start with `prefix`.
    pub fn keys(&self, prefix: &str) -> Vec<String> {
        let page = self.client().list(prefix, true, None).unwrap();
        page.objects.into_iter().map(|object| object.key).collect()
    }

    /// The objects below `folder` that are not hidden, joined in order.
    pub fn output(&self, folder: &str) -> String {
        let keys = self.keys(&format!("{folder}/")).into_iter().filter(|key| !key.contains("/."));
        let text = |key: String| self.client().get(&key).unwrap().unwrap_or_default().into();
        keys.map(|key| String::from_utf8(text(key)).unwrap()).collect()
    }

    /// The URL of a changelog in the bucket, with the address and the keys as settings.
    pub fn url(&self, prefix: &str) -> String {
        let settings =
            self.variables().map(|(name, value)| format!("{}={value}", name.to_lowercase()));
        format!("s3://bucket/{prefix}?{}", settings.join("&"))
    }
}
