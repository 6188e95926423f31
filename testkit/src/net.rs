//! What the brokers, ZooKeeper and the proxy have in common: a loopback port, and frames.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::thread;
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{JoinHandle, JoinSet};

use crate::background::Background;

const BACKLOG: u32 = 1024;
/// The pause after a failed accept, which usually means that file descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);
/// How long a port that was closed may stay in use.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(5);

/// A loopback port that can be opened and closed any number of times.
#[derive(Debug)]
pub(crate) struct Port {
    address: SocketAddr,
    /// Bound but not listening, so that no other test is given the port while it is closed.
    /// Only Linux lets a listener share the port with it.
    _claim: Option<TcpSocket>,
    listener: Mutex<Option<Listener>>,
}

#[derive(Debug)]
struct Listener {
    /// Sending on this channel closes all connections. The message is dropped once that is done.
    cuts: mpsc::UnboundedSender<oneshot::Sender<()>>,
    task: JoinHandle<()>,
}

impl Port {
    /// Port 0 stands for any free one.
    pub(crate) fn claim(port: u16) -> io::Result<Self> {
        let socket = bind((Ipv4Addr::LOCALHOST, port).into())?;
        Ok(Self {
            address: socket.local_addr()?,
            _claim: cfg!(target_os = "linux").then_some(socket),
            listener: Mutex::new(None),
        })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves each connection with `serve`. Does nothing if the port is open.
    pub(crate) fn open<F>(
        &self,
        background: &Background,
        serve: impl Fn(TcpStream) -> F + Send + 'static,
    ) -> io::Result<()>
    where
        F: Future<Output = io::Result<()>> + Send + 'static,
    {
        let mut listener = self.listener.lock();
        if listener.is_some() {
            return Ok(());
        }
        let _context = background.handle().enter();
        let socket = listen(self.address)?;
        let (cuts, cut_requests) = mpsc::unbounded_channel();
        *listener =
            Some(Listener { cuts, task: tokio::spawn(accept(socket, cut_requests, serve)) });
        Ok(())
    }

    /// Closes the connections, and goes on accepting new ones.
    pub(crate) fn cut(&self, background: &Background) {
        if let Some(listener) = &*self.listener.lock() {
            let (done, is_done) = oneshot::channel();
            let _ = listener.cuts.send(done);
            background.wait(async { _ = is_done.await });
        }
    }

    /// Closes the connections, and refuses new ones.
    pub(crate) fn close(&self, background: &Background) {
        let mut listener = self.listener.lock();
        if let Some(Listener { cuts, task }) = listener.take() {
            drop(cuts);
            background.wait(async { _ = task.await });
        }
    }
}

/// Reads a length and then that many bytes, as both Kafka and ZooKeeper frame their requests.
pub(crate) async fn read_frame(
    reader: &mut (impl AsyncRead + Unpin),
    max_bytes: usize,
) -> io::Result<Bytes> {
    let claimed = reader.read_i32().await?;
    let size = usize::try_from(claimed).ok().filter(|size| (1..=max_bytes).contains(size));
    let size = size.ok_or_else(|| {
        let problem = format!("a frame of {claimed} bytes is not between 1 and {max_bytes}");
        io::Error::new(io::ErrorKind::InvalidData, problem)
    })?;
    // The buffer grows with the bytes that arrive, not with the size that was claimed.
    let mut frame = Vec::new();
    if reader.take(size as u64).read_to_end(&mut frame).await? < size {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(frame.into())
}

fn bind(address: SocketAddr) -> io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    Ok(socket)
}

/// A child process that another thread is spawning holds a copy of a closed listener until it calls
/// `exec`, so the port may be in use for a moment.
fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let deadline = Instant::now() + RELEASE_TIMEOUT;
    loop {
        match bind(address).and_then(|socket| socket.listen(BACKLOG)) {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && Instant::now() < deadline => {
                thread::sleep(Duration::from_millis(5))
            }
            result => return result,
        }
    }
}

async fn accept<F>(
    listener: TcpListener,
    mut cuts: mpsc::UnboundedReceiver<oneshot::Sender<()>>,
    serve: impl Fn(TcpStream) -> F,
) where
    F: Future<Output = io::Result<()>> + Send + 'static,
{
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            biased;
            cut = cuts.recv() => match cut {
                Some(_done) => connections.shutdown().await,
                None => break,
            },
            Some(ended) = connections.join_next() => {
                if let Ok(Err(error)) = ended {
                    tracing::debug!(%error, "a connection ended");
                }
            }
            accepted = listener.accept() => match accepted {
                Ok((socket, _)) => {
                    let _ = socket.set_nodelay(true);
                    connections.spawn(serve(socket));
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(ACCEPT_BACKOFF).await;
                }
            },
        }
    }
    drop(listener);
    connections.shutdown().await;
}
