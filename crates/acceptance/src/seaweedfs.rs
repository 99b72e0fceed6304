//! A real Iceberg REST catalog with its S3 storage, SeaweedFS, on free loopback ports.
//!
//! It is slow to start, so all tests of a process share one, and each uses a namespace of its own.

use crate::process::Process;
use crate::servers::{PASSWORD, free_port, program};
use crate::wait_until;
use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

/// The id of the access key, whose secret is [`PASSWORD`].
pub const ACCESS_KEY: &str = "leister";

/// Runs the server until its standard input closes, as that does when the tests end in any way.
/// Then it removes the server's folder, and the sockets that the server puts in `/tmp`.
const WATCHER: &str = r#""$@" >log 2>&1 & read -r _; kill -9 $!; wait; rm -rf "$PWD" $SOCKETS"#;

/// The running server, with the warehouse `warehouse`.
pub struct SeaweedFs {
    catalog_port: u16,
    s3_port: u16,
    namespaces: AtomicU32,
    _watcher: Child,
}

impl SeaweedFs {
    /// The server, which is started if it is not running.
    pub fn shared() -> &'static Self {
        static SERVER: OnceLock<SeaweedFs> = OnceLock::new();
        SERVER.get_or_init(Self::start)
    }

    fn start() -> Self {
        let folder = tempfile::Builder::new().prefix("leister-").tempdir().unwrap().keep();
        let keys = serde_json::json!([{"accessKey": ACCESS_KEY, "secretKey": PASSWORD}]);
        let identity =
            serde_json::json!({"name": "admin", "credentials": keys, "actions": ["Admin"]});
        let identities = serde_json::json!({"identities": [identity]});
        std::fs::write(folder.join("s3.json"), identities.to_string()).unwrap();
        let mut ports = BTreeSet::new();
        while ports.len() < 9 {
            ports.insert(free_port());
        }
        let ports = Vec::from_iter(ports);
        let (mut args, mut sockets) = (Vec::new(), String::new());
        for (part, ports) in ["master", "volume", "filer", "s3"].iter().zip(ports.chunks(2)) {
            args.push(format!("-{part}.port={}", ports[0]));
            args.push(format!("-{part}.port.grpc={}", ports[1]));
            sockets += &format!("/tmp/seaweedfs-{part}-grpc-{}.sock ", ports[1]);
        }
        let (s3_port, catalog_port) = (ports[6], ports[8]);
        let settings = format!(
            "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false \
             -master.volumeSizeLimitMB=256 -volume.max=50 -volume.minFreeSpace=0 \
             -filer.localSocket=filer.sock -s3 -s3.ip.bind=127.0.0.1 -s3.config=s3.json \
             -s3.localSocket=s3.sock -s3.port.iceberg={catalog_port}"
        );
        let in_folder = |command: &mut Command| {
            command.current_dir(&folder).env_clear().env("PATH", "/usr/bin:/bin");
            command.env("HOME", &folder).env("TMPDIR", &folder);
        };
        let mut command = Command::new("sh");
        in_folder(command.args(["-c", WATCHER, "sh"]).arg(program("weed")));
        command.args(settings.split_whitespace()).args(args).env("SOCKETS", sockets);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        let _watcher = command.spawn().unwrap();
        let is_up = |port: &u16| TcpStream::connect(("127.0.0.1", *port)).is_ok();
        let started = format!("SeaweedFS is up; its log is in {}", folder.display());
        wait_until(&started, || [s3_port, catalog_port].iter().all(is_up));

        let script = "s3tables.bucket -create -name warehouse -account 000000000000\n";
        std::fs::write(folder.join("script"), script).unwrap();
        let mut shell = Command::new(program("weed"));
        in_folder(shell.args(["shell", &format!("-master=127.0.0.1:{}.{}", ports[0], ports[1])]));
        shell.arg(format!("-filer=127.0.0.1:{}.{}", ports[4], ports[5]));
        shell.stdin(std::fs::File::open(folder.join("script")).unwrap());
        Process::spawn(&mut shell).wait().expect(0, &["bucket/warehouse"]);
        Self { catalog_port, s3_port, namespaces: AtomicU32::new(0), _watcher }
    }

    /// The catalog's `HOST:PORT`.
    pub fn catalog_address(&self) -> String {
        format!("127.0.0.1:{}", self.catalog_port)
    }

    /// The storage's `HOST:PORT`.
    pub fn s3_address(&self) -> String {
        format!("127.0.0.1:{}", self.s3_port)
    }

    /// The name of a namespace that no other test has. It is not created.
    pub fn new_namespace(&self) -> String {
        format!("test{}", self.namespaces.fetch_add(1, Ordering::Relaxed))
    }
}

/// Is given each part of a request, and says what becomes of it.
type Inspect = dyn Fn(&str) -> Passage + Send + Sync;

/// What a [`Relay`] does with a part of a request.
#[derive(Clone, Copy, PartialEq)]
pub enum Passage {
    /// It is passed on, and so is the reply.
    Open,
    /// The connection is closed, as in an outage.
    Closed,
    /// It is passed on, and the connection is closed in place of the reply.
    ReplyLost,
}

/// A way to a shared server on which one test can delay or lose requests.
pub struct Relay {
    /// Its `HOST:PORT`.
    pub address: String,
    inspect: Arc<Mutex<Arc<Inspect>>>,
}

impl Relay {
    /// Starts to pass everything on to the `HOST:PORT` `server`.
    pub fn to(server: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let inspect = Arc::new(Mutex::new(Arc::new(|_: &str| Passage::Open) as Arc<Inspect>));
        let shared = Arc::downgrade(&inspect);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Some(inspect) = shared.upgrade() else { break };
                let server = TcpStream::connect(&server).unwrap();
                std::thread::spawn(move || relay(client, server, &inspect));
            }
        });
        Self { address, inspect }
    }

    /// Has `inspect` decide from now on. It may take its time, and the request waits.
    pub fn set(&self, inspect: impl Fn(&str) -> Passage + Send + Sync + 'static) {
        *self.inspect.lock().unwrap() = Arc::new(inspect);
    }
}

fn relay(mut client: TcpStream, mut server: TcpStream, inspect: &Mutex<Arc<Inspect>>) {
    let [mut to_client, mut from_server] = [&client, &server].map(|end| end.try_clone().unwrap());
    let _ = (client.set_nodelay(true), server.set_nodelay(true));
    let passage = Arc::new(Mutex::new(Passage::Open));
    let last = passage.clone();
    std::thread::spawn(move || {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(count @ 1..) = from_server.read(&mut buffer)
            && *last.lock().unwrap() == Passage::Open
            && to_client.write_all(&buffer[..count]).is_ok()
        {}
        let _ = to_client.shutdown(Shutdown::Both);
    });
    let mut buffer = vec![0; 1 << 16];
    while let Ok(count @ 1..) = client.read(&mut buffer) {
        let inspect = inspect.lock().unwrap().clone();
        match inspect(&String::from_utf8_lossy(&buffer[..count])) {
            Passage::Open => {}
            Passage::Closed => break,
            Passage::ReplyLost => *passage.lock().unwrap() = Passage::ReplyLost,
        }
        if server.write_all(&buffer[..count]).is_err() {
            break;
        }
    }
    let _ = server.shutdown(Shutdown::Both);
}
