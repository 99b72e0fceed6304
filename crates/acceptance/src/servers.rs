//! Real database servers on free loopback ports, read back with their own tools.

use crate::process::Process;
use crate::sandbox::Sandbox;
use crate::wait_until;
use leister_connect::Database;
use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

/// The password of a secure server.
pub const PASSWORD: &str = "s3cr3t-w0rd";
pub(crate) const NOBODY: u32 = 65534;

/// Which database a server is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// memcached.
    Memcached,
    /// Redis.
    Redis,
    /// PostgreSQL.
    Postgres,
}

/// A running server. Dropping it stops it.
pub struct Server {
    kind: Kind,
    port: u16,
    secure: bool,
    /// Whether it may evict, and lose its last writes in a crash.
    has_defaults: bool,
    process: Option<Process>,
    files: Sandbox,
}

/// The variable with the servers' address, which is set in a test's own network namespace.
pub(crate) const HOST_VARIABLE: &str = "LEISTER_TEST_HUB";

/// Where MinIO, ZooKeeper and Redis listen.
pub(crate) fn host() -> String {
    std::env::var(HOST_VARIABLE).unwrap_or("127.0.0.1".into())
}

/// A free loopback port. It is below the ports that the system hands to clients, one of which could take it meanwhile.
pub fn free_port() -> u16 {
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(|| fastrand::u16(12_000..32_000)).find(is_free).unwrap()
}

/// Where a program is installed.
pub fn program(name: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders: Vec<_> =
        std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default()).collect();
    let home = || std::env::home_dir().unwrap_or_default().join(".cache");
    let installed =
        std::env::var_os("XDG_CACHE_HOME").map_or_else(home, PathBuf::from).join("leister/bin");
    let versions = versions.map(|version| version.path().join("bin"));
    let mut places = versions
        .chain([installed])
        .chain(folders)
        .chain(["/usr/sbin".into()])
        .map(|dir| dir.join(name));
    places.find(|path| path.is_file()).unwrap_or_else(|| {
        panic!("{name} is not installed; scripts/test installs it, or says how to")
    })
}

impl Server {
    /// Starts a server with no password.
    pub fn start(kind: Kind) -> Self {
        Self::new(kind, false, false)
    }

    /// Starts a server that demands TLS and [`PASSWORD`].
    pub fn start_secure(kind: Kind) -> Self {
        Self::new(kind, true, false)
    }

    /// Starts a server with the settings that it is installed with: memcached evicts, Redis keeps
    /// only a dump, and PostgreSQL's log cannot be decoded.
    pub fn start_with_defaults(kind: Kind) -> Self {
        Self::new(kind, false, true)
    }

    fn new(kind: Kind, secure: bool, has_defaults: bool) -> Self {
        let mut this = Self {
            kind,
            port: free_port(),
            secure,
            has_defaults,
            process: None,
            files: Sandbox::default(),
        };
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        this.files.write("cert.pem", identity.cert.pem());
        this.files.write("key.pem", identity.signing_key.serialize_pem());
        this.files.write("password", PASSWORD);
        this.files.write("users", format!("leister:{PASSWORD}\n"));
        fs::set_permissions(this.files.path("key.pem"), Permissions::from_mode(0o600)).unwrap();
        if this.needs_other_user() {
            ["", "key.pem"]
                .iter()
                .for_each(|name| chown(this.files.path(name), Some(NOBODY), None).unwrap());
        }
        if kind == Kind::Postgres {
            let login = if secure { "scram-sha-256" } else { "trust" };
            this.run(
                "initdb",
                &format!(
                    "-D data -U leister -E UTF8 --locale C --no-sync --pwfile password -A {login}"
                ),
                &[],
            );
        }
        this.restart();
        this
    }

    fn needs_other_user(&self) -> bool {
        fs::metadata(self.files.path("users")).unwrap().uid() == 0 && self.kind != Kind::Redis
    }

    /// A command in its folder, as `nobody` for the two servers that refuse to run as root.
    fn command(&self, name: &str, args: &str) -> Command {
        let mut command = Command::new(program(name));
        command.args(args.split_whitespace()).current_dir(self.files.path(""));
        if self.needs_other_user() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn run(&self, name: &str, args: &str, more: &[&str]) -> String {
        let ended =
            Process::spawn(self.command(name, args).args(more).env("HOME", self.files.path("")))
                .wait();
        ended.expect(0, &[]);
        ended.said
    }

    /// Stops it with no chance to save anything.
    pub fn crash(&mut self) {
        if let Some(mut process) = self.process.take()
            && !process.has_ended()
        {
            // For PostgreSQL this ends its children too, and needs a recovery just the same.
            process.signal(if self.kind == Kind::Postgres { "QUIT" } else { "KILL" });
            process.wait();
        }
    }

    /// Crashes it if it is running, and starts it on the same port and files.
    pub fn restart(&mut self) {
        self.crash();
        let port = self.port;
        let dir = self.files.path("").display().to_string();
        let safely = |settings| if self.has_defaults { "" } else { settings };
        let (name, plain, secure) = match self.kind {
            Kind::Memcached => (
                "memcached",
                format!("-l 127.0.0.1 -p {port} -U 0 {}", safely("-M -m 512")),
                "-Y users -Z -o ssl_chain_cert=cert.pem,ssl_key=key.pem".into(),
            ),
            Kind::Redis => (
                "redis-server",
                format!(
                    "--bind {} --protected-mode no --repl-diskless-sync-delay 0 {} --port {}",
                    host(),
                    safely("--appendonly yes --appendfsync always"),
                    if self.secure { 0 } else { port }
                ),
                format!(
                    "--tls-port {port} --tls-cert-file cert.pem --tls-key-file key.pem \
                     --tls-auth-clients no --requirepass {PASSWORD}"
                ),
            ),
            Kind::Postgres => (
                "postgres",
                format!(
                    "-D data -h 127.0.0.1 -p {port} -k {dir} {}",
                    safely("-c wal_level=logical")
                ),
                format!("-l -c ssl_cert_file={dir}cert.pem -c ssl_key_file={dir}key.pem"),
            ),
        };
        let mut process = Process::spawn(
            &mut self.command(name, &format!("{plain} {}", if self.secure { &secure } else { "" })),
        );
        wait_until("the server is up", || {
            assert!(!process.has_ended(), "{name} did not start: {}", process.said());
            let is_ready = self.kind == Kind::Memcached
                || process.said().to_lowercase().contains("ready to accept");
            is_ready && TcpStream::connect(self.address()).is_ok()
        });
        self.process = Some(process);
    }

    /// Keeps what it holds now for [`go_back`](Self::go_back). PostgreSQL restarts for that, and
    /// Redis must have its default settings.
    pub fn back_up(&mut self) {
        match self.kind {
            Kind::Memcached => {}
            Kind::Redis => assert_eq!(self.ask("SAVE"), "OK\n"),
            Kind::Postgres => {
                self.crash();
                self.run("cp", "-a data backup", &[]);
                self.restart();
            }
        }
    }

    /// Crashes it, and starts it with what it held at the backup. memcached comes back empty.
    pub fn go_back(&mut self) {
        self.crash();
        if self.kind == Kind::Postgres {
            fs::remove_dir_all(self.files.path("data")).unwrap();
            self.files.rename("backup", "data");
        }
        self.restart();
    }

    /// One of its files, such as `cert.pem`. The empty name is its folder, which has its socket.
    pub fn file(&self, name: &str) -> PathBuf {
        self.files.path(name)
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Sends it a signal, such as `STOP`.
    pub fn signal(&self, name: &str) {
        self.process.as_ref().unwrap().signal(name);
    }

    /// `HOST:PORT`.
    pub fn address(&self) -> String {
        format!("{}:{}", host(), self.port)
    }

    /// Its URL, with the password and the certificate if it is secure.
    pub fn url(&self) -> String {
        let address = self.address();
        let ca = self.files.path("cert.pem").display().to_string();
        match (self.kind, self.secure) {
            (Kind::Memcached, false) => format!("memcached://{address}"),
            (Kind::Memcached, true) => format!("memcacheds://leister:{PASSWORD}@{address}?ca={ca}"),
            (Kind::Redis, false) => format!("redis://{address}"),
            (Kind::Redis, true) => format!("rediss://:{PASSWORD}@{address}?ca={ca}"),
            (Kind::Postgres, false) => format!("postgres://leister@{address}/postgres"),
            (Kind::Postgres, true) => {
                format!("postgres://leister:{PASSWORD}@{address}/postgres?sslmode=require&ca={ca}")
            }
        }
    }

    /// The database at its URL.
    pub fn database(&self) -> Database {
        Database::from_url(&self.url()).unwrap()
    }

    /// Deletes a state's data as an operator would, leaving connections open.
    pub fn empty(&self, state: &str) {
        self.ask(&match self.kind {
            Kind::Redis => "FLUSHALL".into(),
            Kind::Postgres => format!("DROP TABLE {state}"),
            Kind::Memcached => "flush_all".into(),
        });
    }

    /// Sends a statement, or a command whose words are split at spaces, with the server's own client.
    /// Returns what that prints.
    pub fn ask(&self, request: &str) -> String {
        match self.kind {
            Kind::Redis => self.run(
                "redis-cli",
                &format!("-h {} -p {} --raw {request}", host(), self.port),
                &[],
            ),
            Kind::Postgres => self.run(
                "psql",
                "-X -A -t",
                &[&self.url().replace("&ca=", "&sslrootcert="), "-c", request],
            ),
            Kind::Memcached => self.ask_memcached(&format!("{request}\r\n")),
        }
    }

    fn ask_memcached(&self, requests: &str) -> String {
        let mut stream = TcpStream::connect(self.address()).unwrap();
        let mut reply = String::new();
        stream.write_all(format!("{requests}quit\r\n").as_bytes()).unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }

    /// The stored text of some plain keys of a state; empty for one that is missing.
    pub fn rows(&self, state: &str, keys: &[&str]) -> Vec<String> {
        let items: Vec<_> = keys.iter().map(|key| format!("{state}:{key}")).collect();
        let lines = match self.kind {
            Kind::Redis => self.ask(&format!("MGET {}", items.join(" "))),
            Kind::Postgres => {
                let select = format!(
                    "SELECT value FROM unnest('{{{}}}'::text[]) WITH ORDINALITY k (key, n) LEFT \
                     JOIN \"{state}\" USING (key) ORDER BY n",
                    keys.join(",")
                );
                self.ask(&select)
            }
            Kind::Memcached => {
                let requests: String = items.iter().map(|item| format!("get {item}\r\n")).collect();
                let reply = self.ask_memcached(&requests);
                let value = |item: &str| format!("{}\n", item.lines().nth(1).unwrap_or_default());
                reply.split_terminator("END\r\n").map(value).collect()
            }
        };
        lines.lines().map(str::to_owned).collect()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
    }
}
