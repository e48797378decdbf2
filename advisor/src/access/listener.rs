//! Accepts connections. No client, however slow, silent or numerous, holds up another's.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{sleep, sleep_until, timeout_at};
use tokio_stream::Stream;
use tokio_stream::wrappers::UnboundedReceiverStream;

use super::connection::Connection;
use super::{Gate, Peer};

/// Room for a whole fleet that reconnects at once. The kernel caps it at `net.core.somaxconn`.
const BACKLOG: u32 = 4096;
/// Descriptors that connections leave to the store, reports and mail.
const RESERVED_FILES: u64 = 256;
/// How long a connection has for its handshake and its first admitted request.
const PROBATION: Duration = Duration::from_secs(30);
/// How long it has when its place is wanted.
const SHORT_PROBATION: Duration = Duration::from_secs(2);
/// The pause after a failed accept, which would otherwise fail again at once.
const PAUSE: Duration = Duration::from_millis(100);

type Opened = mpsc::UnboundedSender<Result<Connection, Infallible>>;

pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    gate: Arc<Gate>,
    pub(super) probation: Duration,
    most: usize,
    places: Arc<Semaphore>,
    /// Recent arrivals, the oldest first.
    arrivals: VecDeque<Arc<Peer>>,
}

impl Listener {
    pub fn bind(address: SocketAddr, gate: Arc<Gate>) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let (socket, most) = (socket.listen(BACKLOG)?, most_connections());
        let (places, arrivals) = (Arc::new(Semaphore::new(most)), VecDeque::new());
        let address = socket.local_addr()?;
        Ok(Self { socket, address, gate, probation: PROBATION, most, places, arrivals })
    }

    /// The connections, and the work that yields them. Dropping the work closes the port.
    pub fn split(
        mut self,
    ) -> (impl Stream<Item = Result<Connection, Infallible>>, impl Future<Output = ()>) {
        let (opened, connections) = mpsc::unbounded_channel();
        let accepting = async move {
            loop {
                match self.socket.accept().await {
                    Ok((socket, address)) => self.receive(socket, address, &opened).await,
                    Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                    Err(error) => {
                        let line = || format!("cannot accept a connection for now: {error}");
                        self.gate.notices.warn("accept", line);
                        sleep(PAUSE).await;
                    }
                }
            }
        };
        (UnboundedReceiverStream::new(connections), accepting)
    }

    async fn receive(&mut self, socket: TcpStream, address: SocketAddr, opened: &Opened) {
        let Some(place) = self.place().await else {
            let most = self.most;
            return self.gate.notices.warn("full", || {
                format!(
                    "refused a connection from {}: {most} are open, which is all that the limit on \
                     open files allows; raise it with `ulimit -n` or LimitNOFILE",
                    address.ip()
                )
            });
        };
        let peer = Arc::new(Peer::new(address));
        while self.arrivals.pop_front_if(|peer| !peer.is_stranger()).is_some() {}
        self.arrivals.push_back(peer.clone());
        let (gate, opened, probation) = (self.gate.clone(), opened.clone(), self.probation);
        tokio::spawn(async move {
            let visit = async {
                let opening = Connection::open(&gate, socket, peer.clone(), place);
                attend(&gate, &peer, opening, opened, probation).await;
            };
            peer.closed.run_until_cancelled(visit).await;
            peer.closed.cancel();
        });
    }

    /// A free place, or else that of the stranger who has been here longest.
    async fn place(&mut self) -> Option<OwnedSemaphorePermit> {
        loop {
            if let Ok(place) = self.places.clone().try_acquire_owned() {
                return Some(place);
            }
            let oldest = self.arrivals.front()?.clone();
            if oldest.is_stranger() {
                let freed = self.places.clone().acquire_owned();
                if let Ok(place) = timeout_at(oldest.arrived + SHORT_PROBATION, freed).await {
                    return place.ok();
                }
            }
            self.arrivals.pop_front();
            if oldest.is_stranger() {
                oldest.closed.cancel();
                return self.places.clone().acquire_owned().await.ok();
            }
        }
    }
}

/// Hands a connection to the server, and returns when it is to be cut.
async fn attend(
    gate: &Gate,
    peer: &Peer,
    opening: impl Future<Output = anyhow::Result<Option<Connection>>>,
    opened: Opened,
    probation: Duration,
) {
    let (deadline, from) = (peer.arrived + probation, peer.address.ip());
    match timeout_at(deadline, opening).await {
        Ok(Ok(Some(connection))) => drop(opened.send(Ok(connection))),
        Ok(Err(error)) => {
            let line = || format!("a TLS handshake with {from} failed: {error}");
            return gate.notices.warn("handshake", line);
        }
        Ok(Ok(None)) | Err(_) => return,
    }
    let overstay = async {
        sleep_until(deadline).await;
        if !peer.is_stranger() {
            pending::<()>().await;
        }
    };
    let Some(keyring) = gate.keyring.clone() else { return overstay.await };
    tokio::select! {
        () = overstay => {}
        why = peer.lapse(keyring) => {
            gate.notices.warn("lapse", || format!("closed a connection from {from}: {why}"));
        }
    }
}

/// Raises the soft limit on open files, whose usual 1,024 is less than a fleet, and shares it out.
fn most_connections() -> usize {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    // A sandbox may forbid this, and then the limit is whatever it set.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let most = files - RESERVED_FILES.min(files / 2);
    usize::try_from(most).unwrap_or(usize::MAX).min(Semaphore::MAX_PERMITS)
}
