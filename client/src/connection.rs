//! One connection to one broker.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use futures::FutureExt;
use kafka08_protocol::{Call, DecodeError, Limits, Request, RequestHeader, frame_len};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use crate::hook::{Dial, HookError, LookupFailed, Transport};
use crate::{Address, ClientConfig, Error};

const DEFAULT_CLIENT_ID: &str = "kafka08";

/// Carries one exchange at a time. After an error or a cancelled call it may be in mid-frame,
/// so whoever holds it must drop it then.
pub(crate) struct Connection {
    stream: BufReader<Box<dyn Transport>>,
    broker: Address,
    header: RequestHeader,
    outgoing: BytesMut,
    limits: Limits,
    silence: Duration,
    has_answered: bool,
}

impl Connection {
    pub(crate) async fn open(broker: &Address, config: &ClientConfig) -> Result<Self, Error> {
        let address = config.address_map.route(broker).clone();
        let dial = Dial { advertised: broker.clone(), address };
        let (broker, after) = (broker.clone(), config.connect_timeout);
        let link = match timeout(after, config.hook.0.connect(&dial)).await {
            Ok(Ok(link)) => link,
            Ok(Err(HookError::Denied(reason))) => {
                return Err(Error::ConnectionDenied { broker, reason });
            }
            Ok(Err(HookError::Unavailable(cause))) => return Err(io_error(broker, cause)),
            Err(_) => return Err(Error::Timeout { broker, after }),
        };
        let client_id = link.client_id.or_else(|| config.client_id.clone());
        Ok(Self {
            stream: BufReader::new(link.stream),
            broker,
            header: RequestHeader {
                correlation_id: 0,
                client_id: Some(client_id.unwrap_or_else(|| DEFAULT_CLIENT_ID.to_owned())),
            },
            outgoing: BytesMut::new(),
            limits: config.limits,
            silence: config.socket_timeout,
            has_answered: false,
        })
    }

    /// Whether the broker has hung up, as it does on connections that stay idle.
    pub(crate) fn is_stale(&mut self) -> bool {
        self.stream.fill_buf().now_or_never().is_some()
    }

    pub(crate) async fn call<C: Call>(&mut self, request: C) -> Result<C::Reply, Error> {
        self.send(request.into()).await?;
        let len = self.begin_reply().await?;
        let mut frame = self.header.correlation_id.to_be_bytes().to_vec();
        self.read_into(&mut frame, len.saturating_sub(4)).await?;
        let (_, reply) = C::decode_reply(&frame.into()).map_err(|cause| self.bad_reply(cause))?;
        Ok(reply)
    }

    pub(crate) async fn send(&mut self, request: Request) -> Result<(), Error> {
        // Never 0, which a broker uses for replies that it cannot match to a request.
        self.header.correlation_id = self.header.correlation_id % i32::MAX + 1;
        request.encode(&self.header, &mut self.outgoing)?;
        while !self.outgoing.is_empty() {
            let written = timeout(self.silence, self.stream.write_buf(&mut self.outgoing)).await;
            self.progressed(written)?;
        }
        let flushed = timeout(self.silence, self.stream.flush().map(|r| r.map(|()| 1))).await;
        self.progressed(flushed)
    }

    /// Reads the size and the correlation id of the reply, and returns the length of its frame.
    pub(crate) async fn begin_reply(&mut self) -> Result<usize, Error> {
        let size = self.read_array().await?;
        let len = frame_len(size, self.limits).map_err(|cause| self.bad_reply(cause))?;
        let (id, expected) =
            (i32::from_be_bytes(self.read_array().await?), self.header.correlation_id);
        if id != expected {
            let cause = format!("it answered request {expected} with correlation id {id}");
            return Err(io_error(self.broker.clone(), io::Error::other(cause)));
        }
        self.has_answered = true;
        Ok(len)
    }

    /// Appends `len` bytes to `buffer`, which grows only as they arrive.
    pub(crate) async fn read_into(
        &mut self,
        buffer: &mut (impl BufMut + Send),
        len: usize,
    ) -> Result<(), Error> {
        let mut buffer = buffer.limit(len);
        while buffer.has_remaining_mut() {
            let read = timeout(self.silence, self.stream.read_buf(&mut buffer)).await;
            self.progressed(read)?;
        }
        Ok(())
    }

    pub(crate) fn bad_reply(&self, cause: DecodeError) -> Error {
        Error::Reply { broker: self.broker.clone(), cause }
    }

    fn hung_up(&self) -> io::Error {
        let hint = if self.has_answered { "" } else { " unanswered, as a ZooKeeper's port would" };
        io::Error::new(io::ErrorKind::UnexpectedEof, format!("it closed the connection{hint}"))
    }

    async fn read_array(&mut self) -> Result<[u8; 4], Error> {
        let mut array = [0; 4];
        self.read_into(&mut &mut array[..], 4).await?;
        Ok(array)
    }

    fn progressed<E>(&self, outcome: Result<io::Result<usize>, E>) -> Result<(), Error> {
        let cause = match outcome {
            Ok(Ok(1..)) => return Ok(()),
            Ok(Ok(0)) => self.hung_up(),
            Ok(Err(cause)) if cause.kind() == io::ErrorKind::ConnectionReset => self.hung_up(),
            Ok(Err(cause)) => cause,
            Err(_) => {
                return Err(Error::Timeout { broker: self.broker.clone(), after: self.silence });
            }
        };
        Err(io_error(self.broker.clone(), cause))
    }
}

fn io_error(broker: Address, cause: io::Error) -> Error {
    let is_lookup = cause.get_ref().is_some_and(|inner| inner.is::<LookupFailed>());
    let cause = Arc::new(cause);
    if is_lookup {
        Error::Unresolved { broker, cause }
    } else {
        Error::Connection { broker, cause }
    }
}
