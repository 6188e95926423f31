//! `--metrics`: as much of a recorder and of HTTP as Prometheus needs.
//!
//! An application would use `metrics-exporter-prometheus`. Its histograms and its server would
//! double what the program has to compile, and it takes a backslash in a label for an escape.

mod registry;

use std::io;
use std::time::Duration;

use futures::StreamExt;
pub(crate) use registry::Registry;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::{sleep, timeout};

const MAX_SCRAPES: usize = 32;
const MAX_REQUEST_BYTES: u64 = 16 << 10;
const SCRAPE_TIMEOUT: Duration = Duration::from_secs(10);
/// For when the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) async fn serve(listener: TcpListener, registry: Registry) {
    let accepted = futures::stream::poll_fn(|cx| listener.poll_accept(cx).map(Some));
    let scrape = async |accepted| match accepted {
        Ok((socket, _)) => drop(timeout(SCRAPE_TIMEOUT, answer(socket, &registry)).await),
        Err(_) => sleep(ACCEPT_PAUSE).await,
    };
    accepted.for_each_concurrent(MAX_SCRAPES, scrape).await;
}

async fn answer(mut socket: TcpStream, registry: &Registry) -> io::Result<()> {
    let mut lines = BufReader::new((&mut socket).take(MAX_REQUEST_BYTES)).lines();
    let request = lines.next_line().await?.unwrap_or_default();
    // Closing with headers unread would reset the connection, and could lose the reply.
    while lines.next_line().await?.is_some_and(|header| !header.is_empty()) {}

    let (status, body) = match request.split([' ', '?']).take(2).collect::<Vec<_>>()[..] {
        ["GET", "/metrics" | "/"] => ("200 OK", registry.to_string()),
        _ => ("404 Not Found", "GET /metrics\n".to_owned()),
    };
    let reply = format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        body.len()
    );
    socket.write_all(reply.as_bytes()).await?;
    socket.shutdown().await
}
