//! A socket that carries ZooKeeper's frames: a 32-bit length, and that many bytes.

use std::io;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use thiserror::Error;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;

const READ_BYTES: usize = 16 << 10;

/// Why a connection cannot be used.
#[derive(Debug, Error)]
pub(super) enum ConnectionError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("it closed the connection")]
    Closed,
    #[error("it did not answer")]
    Silent,
    #[error("its reply is corrupt: {0}")]
    Corrupt(String),
    #[error("it says that the session has expired")]
    Expired,
    #[error("it says that the session has moved to another server")]
    Moved,
    #[error("it refused the credentials of zookeeper.digest")]
    CredentialsRefused,
}

pub(super) fn corrupt(problem: impl Into<String>) -> ConnectionError {
    ConnectionError::Corrupt(problem.into())
}

/// Sending only queues a frame, so that a peer which has stopped reading blocks nothing.
pub(super) struct Framed {
    socket: TcpStream,
    incoming: BytesMut,
    outgoing: BytesMut,
    pub(super) max_frame_bytes: usize,
    /// When bytes last arrived, even if they were only part of a frame.
    pub(super) last_read: Instant,
}

impl Framed {
    pub(super) fn new(socket: TcpStream, max_frame_bytes: usize) -> io::Result<Self> {
        socket.set_nodelay(true)?;
        let (incoming, outgoing) = Default::default();
        Ok(Self { socket, incoming, outgoing, max_frame_bytes, last_read: Instant::now() })
    }

    /// Queues a frame, which is written while [`next`](Self::next) is awaited.
    pub(super) fn send(&mut self, frame: &[u8]) {
        self.outgoing.put_u32(frame.len() as u32);
        self.outgoing.put_slice(frame);
    }

    /// Acknowledges what has been read. A peer without `TCP_NODELAY` holds back its next small
    /// frame until then.
    pub(super) fn acknowledge_now(&self) {
        #[cfg(target_os = "linux")]
        let _ = self.socket.set_quickack(true);
    }

    pub(super) async fn flush(&mut self) -> io::Result<()> {
        self.socket.write_all_buf(&mut self.outgoing).await
    }

    /// Writes what is queued while it waits for the next frame. It is safe to cancel.
    pub(super) async fn next(&mut self) -> Result<Bytes, ConnectionError> {
        loop {
            if let Some(frame) = self.take_frame()? {
                return Ok(frame);
            }
            self.incoming.reserve(READ_BYTES);
            let (mut reader, mut writer) = self.socket.split();
            tokio::select! {
                biased;
                written = writer.write_buf(&mut self.outgoing), if !self.outgoing.is_empty() => {
                    written?;
                }
                read = reader.read_buf(&mut self.incoming) => match read? {
                    0 => return Err(ConnectionError::Closed),
                    _ => self.last_read = Instant::now(),
                },
            }
        }
    }

    fn take_frame(&mut self) -> Result<Option<Bytes>, ConnectionError> {
        let Some(&prefix) = self.incoming.first_chunk() else { return Ok(None) };
        let (length, limit) = (u32::from_be_bytes(prefix) as usize, self.max_frame_bytes);
        if length > limit {
            return Err(corrupt(format!("it announces {length} bytes; the limit is {limit}")));
        }
        if self.incoming.len() - prefix.len() < length {
            return Ok(None);
        }
        self.incoming.advance(prefix.len());
        Ok(Some(self.incoming.split_to(length).freeze()))
    }
}
