//! Moves packets between the sockets and the server, and expires sessions.

use std::io;
use std::pin::pin;
use std::time::{Duration, Instant};

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::wire::MAX_FRAME_BYTES;
use crate::net::read_frame;
use crate::state::SharedState;

/// How long after its timeout a session may still live.
const TICK: Duration = Duration::from_millis(50);

pub(crate) async fn serve(mut socket: TcpStream, state: SharedState) -> io::Result<()> {
    let (mut reader, mut writer) = socket.split();
    let (outbox, mut frames) = mpsc::unbounded_channel();
    let handshake = read_frame(&mut reader, MAX_FRAME_BYTES).await?;
    let Some(connection_id) =
        state.with(|state| state.zookeeper.connect(handshake, outbox, Instant::now()))
    else {
        return writer.write_all(&frames.try_recv().unwrap_or_default()).await;
    };
    // The next request is read only after the outbox is written, so that a client that never reads
    // cannot make the outbox grow.
    loop {
        let mut next_packet = pin!(read_frame(&mut reader, MAX_FRAME_BYTES));
        let packet = loop {
            tokio::select! {
                biased;
                frame = frames.recv() => match frame {
                    Some(frame) => writer.write_all(&frame).await?,
                    None => return Ok(()),
                },
                packet = &mut next_packet => break packet?,
            }
        };
        state.with(|state| state.zookeeper.receive(connection_id, packet, Instant::now()));
    }
}

/// Expires silent sessions until it is dropped.
pub(crate) async fn keep_time(state: SharedState) {
    loop {
        tokio::time::sleep(TICK).await;
        state.with(|state| state.zookeeper.expire_silent_sessions(Instant::now()));
    }
}
