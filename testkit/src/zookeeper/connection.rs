//! Carries packets between sockets and the server, and lets time pass for its sessions.

use std::io;
use std::pin::pin;
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::mpsc::{self, UnboundedReceiver};

use super::server::Ticket;
use super::wire::MAX_FRAME_BYTES;
use crate::net::read_frame;
use crate::world::Shared;

/// How long after its timeout a session may still live.
const TICK: Duration = Duration::from_millis(50);

pub(crate) async fn serve(mut socket: TcpStream, world: Shared) -> io::Result<()> {
    let (mut reader, mut writer) = socket.split();
    let (outbox, mut frames) = mpsc::unbounded_channel();
    let handshake = read_frame(&mut reader, MAX_FRAME_BYTES).await?;
    let Some(ticket) = world.with(|w| w.zookeeper.connect(handshake, outbox, Instant::now()))
    else {
        return writer.write_all(&frames.try_recv().unwrap_or_default()).await;
    };
    converse(&mut reader, &mut writer, &mut frames, &world, ticket).await
}

/// Expires silent sessions until it is dropped.
pub(crate) async fn keep_time(world: Shared) {
    loop {
        tokio::time::sleep(TICK).await;
        world.with(|w| w.zookeeper.expire_silent_sessions(Instant::now()));
    }
}

/// Takes a request only when the outbox is written, so a client that never reads cannot fill it.
async fn converse(
    reader: &mut ReadHalf<'_>,
    writer: &mut WriteHalf<'_>,
    frames: &mut UnboundedReceiver<Bytes>,
    world: &Shared,
    ticket: Ticket,
) -> io::Result<()> {
    loop {
        let mut next_packet = pin!(read_frame(reader, MAX_FRAME_BYTES));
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
        world.with(|w| w.zookeeper.receive(ticket, packet, Instant::now()));
    }
}
