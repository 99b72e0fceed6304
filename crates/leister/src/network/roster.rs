//! Who is in the cluster and who leads it, as ZooKeeper says.
//!
//! Each process holds a *seat*: an ephemeral, sequential node under `members`, with its address.
//! The lowest seat leads, and writes `leader` and `status` on condition that its seat still exists.

use super::wire::SILENCE;
use crate::error::{Error, Result};
use crate::sync::{lock, spawn};
use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::{sleep, timeout};
use zookeeper_client::{Acls, Client, CreateMode, Error as Failure, MultiWriteResult};

const PAUSE: Duration = Duration::from_millis(200);
/// Moving to another server of an ensemble takes less than this, and pauses nothing.
const GRACE: Duration = Duration::from_secs(2);
const REMINDER: Duration = Duration::from_secs(30);

/// The name of its node. Later ones sort after earlier ones.
pub(crate) type Seat = String;

#[derive(Clone)]
pub(crate) struct Seats {
    pub own: Seat,
    pub addresses: BTreeMap<Seat, String>,
}

impl Seats {
    pub fn leader(&self) -> Option<(&Seat, &String)> {
        self.addresses.first_key_value()
    }

    pub fn is_leading(&self) -> bool {
        self.leader().is_some_and(|(seat, _)| *seat == self.own)
    }
}

enum Request {
    /// The answer is the node's new version.
    Write {
        seat: Seat,
        node: &'static str,
        data: Vec<u8>,
        answer: mpsc::Sender<i32>,
    },
    Leave,
}

pub(crate) struct Roster {
    seats: Arc<Mutex<Option<Seats>>>,
    requests: UnboundedSender<Request>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct Session {
    hosts: String,
    path: String,
    address: String,
    seats: Arc<Mutex<Option<Seats>>>,
    /// When it last said that ZooKeeper is down, if that is so.
    warned: Option<Instant>,
}

fn parse(url: &str) -> Option<(String, String)> {
    let (hosts, path) = url.strip_prefix("zk://")?.trim_end_matches('/').split_once('/')?;
    let is_host = |host: &str| host.rsplit_once(':').is_some_and(|it| it.1.parse::<u16>().is_ok());
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    let is_name = |name: &str| !name.trim_matches('.').is_empty() && name.bytes().all(is_plain);
    (hosts.split(',').all(is_host) && !hosts.contains('@') && path.split('/').all(is_name))
        .then(|| (hosts.into(), format!("/{path}")))
}

impl Roster {
    /// It keeps trying for a seat in the background.
    pub fn join(url: &str, address: &str) -> Result<Self> {
        let (hosts, path) = parse(url).ok_or_else(|| {
            Error::usage("--cluster: give zk://HOST:PORT/PATH, with commas between several hosts")
        })?;
        let (seats, (requests, received)) = (Arc::<Mutex<_>>::default(), unbounded_channel());
        let session =
            Session { hosts, path, address: address.into(), seats: seats.clone(), warned: None };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let thread = spawn("leister-roster", move || runtime.block_on(session.run(received)))?;
        Ok(Self { seats, requests, thread: Mutex::new(Some(thread)) })
    }

    /// `None` while ZooKeeper is out of reach.
    pub fn seats(&self) -> Option<Seats> {
        lock(&self.seats).clone()
    }

    fn write(&self, seat: &Seat, node: &'static str, data: Vec<u8>) -> mpsc::Receiver<i32> {
        let (answer, answered) = mpsc::channel();
        // Dropping `answer` says that it failed.
        let _ = self.requests.send(Request::Write { seat: seat.clone(), node, data, answer });
        answered
    }

    /// Has ZooKeeper confirm that `seat`, which was seen to lead, still does. It returns the epoch.
    pub fn confirm(&self, seat: &Seat, address: &str) -> Result<i32> {
        let answer = self.write(seat, "leader", address.into()).recv_timeout(SILENCE);
        answer.map_err(|_| Error::unavailable("ZooKeeper does not confirm that this member leads"))
    }

    /// For people to read. Nothing depends on it.
    pub fn show_status(&self, seat: &Seat, status: Vec<u8>) {
        self.write(seat, "status", status);
    }

    /// Gives up the seat at once, so that nobody waits for it to expire.
    pub fn leave(&self) {
        let _ = self.requests.send(Request::Leave);
        // It has nothing to report.
        let _ = lock(&self.thread).take().map(JoinHandle::join);
    }
}

impl Session {
    async fn run(mut self, mut requests: UnboundedReceiver<Request>) {
        loop {
            let connector = Client::connector().with_session_timeout(SILENCE).with_fail_eagerly();
            let connected = tokio::select! {
                client = connector.connect(&self.hosts) => client,
                () = refuse_all(&mut requests) => return,
            };
            let failure = match connected {
                Ok(client) => match self.hold_seat(&client, &mut requests).await {
                    Ok(()) => return,
                    Err(failure) => failure,
                },
                Err(failure) => failure,
            };
            self.pause(&failure);
            if timeout(PAUSE, refuse_all(&mut requests)).await.is_ok() {
                return;
            }
        }
    }

    fn pause(&mut self, failure: &Failure) {
        *lock(&self.seats) = None;
        if self.warned.is_none_or(|at| at.elapsed() > REMINDER) {
            self.warned = Some(Instant::now());
            tracing::warn!(
                "ZooKeeper at {}: {failure}; the job is paused until it is back; if it is up, \
                 check its address",
                self.hosts
            );
        }
    }

    /// Returns well when it is told to leave.
    async fn hold_seat(
        &mut self,
        client: &Client,
        requests: &mut UnboundedReceiver<Request>,
    ) -> Result<(), Failure> {
        let (members, open) = (format!("{}/members", self.path), Acls::anyone_all());
        for node in ["members", "leader", "status"] {
            let path = format!("{}/{node}", self.path);
            client.mkdir(&path, &CreateMode::Persistent.with_acls(open)).await?;
        }
        let (name, mode) = (format!("{members}/seat-"), CreateMode::EphemeralSequential);
        let (_, number) =
            client.create(&name, self.address.as_bytes(), &mode.with_acls(open)).await?;
        let mut seats = Seats { own: format!("seat-{number}"), addresses: BTreeMap::new() };
        let mut state = client.state_watcher();
        loop {
            let started = Instant::now();
            let watcher = loop {
                match timeout(GRACE, read_seats(client, &members, &mut seats)).await {
                    Ok(Ok(watcher)) => break watcher,
                    Ok(Err(Failure::ConnectionLoss)) | Err(_) if started.elapsed() < SILENCE => {
                        sleep(PAUSE).await
                    }
                    Ok(Err(failure)) => return Err(failure),
                    Err(_) => return Err(Failure::Timeout),
                }
                if started.elapsed() > GRACE {
                    self.pause(&Failure::ConnectionLoss);
                }
            };
            if !seats.addresses.contains_key(&seats.own) {
                return Err(Failure::SessionExpired);
            }
            *lock(&self.seats) = Some(seats.clone());
            self.warned.take().inspect(|_| tracing::info!("ZooKeeper is back"));
            let mut changed = std::pin::pin!(watcher.changed());
            loop {
                let request = tokio::select! {
                    _ = &mut changed => break,
                    _ = state.changed() => break,
                    request = requests.recv() => request,
                };
                let Some(Request::Write { seat, node, data, answer }) = request else {
                    // Otherwise it expires.
                    let _ =
                        timeout(GRACE, client.delete(&format!("{members}/{}", seats.own), None))
                            .await;
                    return Ok(());
                };
                let mut writer = client.new_multi_writer();
                writer.add_check_version(&format!("{members}/{seat}"), -1)?;
                writer.add_set_data(&format!("{}/{node}", self.path), &data, None)?;
                if let Ok(Ok(results)) = timeout(GRACE, writer.commit()).await
                    && let Some(MultiWriteResult::SetData { stat }) = results.last()
                {
                    let _ = answer.send(stat.version);
                }
            }
        }
    }
}

/// Returns when it is told to leave.
async fn refuse_all(requests: &mut UnboundedReceiver<Request>) {
    while let Some(Request::Write { .. }) = requests.recv().await {}
}

async fn read_seats(
    client: &Client,
    members: &str,
    seats: &mut Seats,
) -> Result<zookeeper_client::OneshotWatcher, Failure> {
    let (names, watcher) = client.list_and_watch_children(members).await?;
    seats.addresses.retain(|seat, _| names.contains(seat));
    for name in names {
        if let Entry::Vacant(seat) = seats.addresses.entry(name) {
            match client.get_data(&format!("{members}/{}", seat.key())).await {
                Ok((data, _)) => _ = seat.insert(String::from_utf8_lossy(&data).into()),
                Err(Failure::NoNode) => {}
                Err(failure) => return Err(failure),
            }
        }
    }
    Ok(watcher)
}
