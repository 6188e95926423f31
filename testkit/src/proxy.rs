//! Network faults in front of any TCP server.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{mpsc, watch};
use tokio::time::Instant;

use crate::Result;
use crate::background::Background;
use crate::net::{Port, read_frame};

const PIECE_BYTES: usize = 64 * 1024;
/// How many pieces one direction of a connection holds before it stops reading.
const PIECES_HELD: usize = 64;
const LONGEST_GREETING: usize = 64 * 1024;

/// A TCP proxy on a free loopback port, which injects network faults in front of one server.
///
/// It knows no protocol, so the server may be a real one. Like [`Sandbox`](crate::Sandbox), it runs
/// on a thread of its own until it is dropped.
///
/// ```
/// use kafka08_testkit::{Proxy, Sandbox};
///
/// let sandbox = Sandbox::start()?;
/// let proxy = Proxy::start(sandbox.zookeeper())?;
/// // Point a client at `proxy.address()`, and then:
/// proxy.black_hole();
/// proxy.heal()?;
/// # Ok::<(), kafka08_testkit::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("Proxy({} to {:?})", self.address(), route.server)]
pub struct Proxy {
    background: Background,
    port: Port,
    route: Arc<Route>,
}

/// What the proxy shares with its connections.
#[derive(Default)]
struct Route {
    server: Vec<SocketAddr>,
    conditions: watch::Sender<Conditions>,
    /// The bytes that mark the request whose reply is to be lost.
    marker: Mutex<Option<Vec<u8>>>,
    accepted: AtomicUsize,
    gate: Mutex<Option<Arc<HandshakeCheck>>>,
}

type HandshakeCheck = dyn Fn(&[u8]) -> std::result::Result<Vec<u8>, Vec<u8>> + Send + Sync;

#[derive(Debug, Default)]
struct Conditions {
    delay: Duration,
    black_hole: bool,
    hang_up: bool,
}

impl Proxy {
    /// Starts a proxy for `server`, which need not be up yet.
    pub fn start(server: impl ToSocketAddrs) -> Result<Self> {
        let route = Route { server: server.to_socket_addrs()?.collect(), ..Route::default() };
        let background = Background::start("kafka08-proxy")?;
        let proxy = Self { background, port: Port::claim(0)?, route: Arc::new(route) };
        proxy.heal()?;
        Ok(proxy)
    }

    /// Where clients connect, as `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        self.port.address().to_string()
    }

    /// How many connections it has accepted since it started.
    pub fn connections(&self) -> usize {
        self.route.accepted.load(Ordering::Relaxed)
    }

    /// Makes each new connection open with a handshake, as a company's gateway might.
    ///
    /// The client sends one frame: a 32-bit big-endian length, and that many bytes. `judge` is
    /// called with those bytes, and the bytes that it returns are sent back as a frame. After `Ok`
    /// the connection is forwarded to the server; after `Err` it is closed. [`heal`](Self::heal)
    /// does not remove the handshake.
    pub fn demand_handshake<R: Into<Vec<u8>>>(
        &self,
        judge: impl Fn(&[u8]) -> std::result::Result<R, R> + Send + Sync + 'static,
    ) {
        let judge = move |greeting: &[u8]| judge(greeting).map(R::into).map_err(R::into);
        *self.route.gate.lock() = Some(Arc::new(judge));
    }

    /// Delays all bytes by `delay` in each direction, until [`heal`](Self::heal).
    pub fn delay(&self, delay: Duration) {
        self.route.conditions.send_modify(|conditions| conditions.delay = delay);
    }

    /// Closes the open connections. New ones are served.
    pub fn cut(&self) {
        self.port.cut(&self.background);
    }

    /// Closes the open connections and refuses new ones, until [`heal`](Self::heal).
    pub fn refuse(&self) {
        self.port.close(&self.background);
    }

    /// Closes the open connections, and each new one once it is accepted and counted, until
    /// [`heal`](Self::heal).
    pub fn hang_up(&self) {
        self.route.conditions.send_modify(|conditions| conditions.hang_up = true);
        self.cut();
    }

    /// Holds back all bytes, and does not tell either side when the other closes, until
    /// [`heal`](Self::heal) delivers what was held. New connections are accepted but get no answer.
    pub fn black_hole(&self) {
        self.route.conditions.send_modify(|conditions| conditions.black_hole = true);
    }

    /// Forwards the next request, and closes its connection instead of forwarding the reply.
    pub fn lose_reply(&self) {
        self.lose_reply_to([]);
    }

    /// As [`lose_reply`](Self::lose_reply), for the next request that contains `marker`, such as a
    /// znode's path or a topic's name.
    pub fn lose_reply_to(&self, marker: impl Into<Vec<u8>>) {
        *self.route.marker.lock() = Some(marker.into());
    }

    /// Ends every fault. It fails only if the port cannot be opened again.
    pub fn heal(&self) -> Result<()> {
        *self.route.marker.lock() = None;
        self.route.conditions.send_replace(Conditions::default());
        let route = Arc::clone(&self.route);
        self.port.open(&self.background, move |client| Arc::clone(&route).serve(client))?;
        Ok(())
    }
}

impl Route {
    async fn serve(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        self.accepted.fetch_add(1, Ordering::Relaxed);
        if self.conditions.borrow().hang_up {
            return Ok(());
        }
        self.passable().await;
        let gate = self.gate.lock().clone();
        if let Some(judge) = gate {
            let verdict = judge(&read_frame(&mut client, LONGEST_GREETING).await?);
            let (Ok(reply) | Err(reply)) = &verdict;
            client.write_all(&[&(reply.len() as u32).to_be_bytes(), &reply[..]].concat()).await?;
            if verdict.is_err() {
                return Ok(());
            }
        }
        let mut server = TcpStream::connect(&self.server[..]).await?;
        server.set_nodelay(true)?;

        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        let doomed = AtomicBool::new(false);
        let mut previous = Vec::new();
        let requests = self.relay(from_client, to_server, |piece| {
            doomed.fetch_or(self.take_marker(&previous, piece), Ordering::Relaxed);
            piece.clone_into(&mut previous);
            true
        });
        let replies = self.relay(from_server, to_client, |_| !doomed.load(Ordering::Relaxed));
        tokio::try_join!(requests, replies).map(drop)
    }

    /// Forwards one direction of a connection, and fails when a fault requires closing it.
    async fn relay(
        &self,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
        mut may_pass: impl FnMut(&[u8]) -> bool,
    ) -> io::Result<()> {
        let (held, mut pieces) = mpsc::channel(PIECES_HELD);
        let read = async move {
            let mut buffer = vec![0; PIECE_BYTES];
            // A reset counts as the end of the stream, so that a black hole hides it too.
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                let due = Instant::now() + self.conditions.borrow().delay;
                if held.send((due, buffer[..length].to_vec())).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        let write = async {
            while let Some((due, piece)) = pieces.recv().await {
                if due > Instant::now() {
                    tokio::time::sleep_until(due).await;
                }
                self.passable().await;
                if !may_pass(&piece) {
                    return Err(io::Error::other("a reply was lost on purpose"));
                }
                to.write_all(&piece).await?;
            }
            self.passable().await;
            to.shutdown().await
        };
        tokio::try_join!(read, write).map(drop)
    }

    async fn passable(&self) {
        let _ = self.conditions.subscribe().wait_for(|conditions| !conditions.black_hole).await;
    }

    /// Whether the marker ends in `piece`. It may begin in the piece before.
    fn take_marker(&self, previous: &[u8], piece: &[u8]) -> bool {
        let found = |marker: &mut Vec<u8>| {
            let Some(overlap) = marker.len().checked_sub(1) else { return true };
            let recent = [&previous[previous.len().saturating_sub(overlap)..], piece].concat();
            recent.windows(marker.len()).any(|window| window == marker)
        };
        self.marker.lock().take_if(found).is_some()
    }
}
