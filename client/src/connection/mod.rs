//! One connection to one broker.

mod pool;
mod quota;
mod versions;

use std::io;
use std::io::ErrorKind::{ConnectionReset, UnexpectedEof};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{BufMut, Bytes, BytesMut};
use futures::FutureExt;
use kafka08_protocol::api::{CLIENT_REPLICA_ID, FetchRequest, OffsetsRequest};
use kafka08_protocol::later_api::encode_sasl_token;
use kafka08_protocol::{Call, DecodeError, Limits, RequestHeader, frame_len};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::{Instant, timeout};

pub(crate) use self::pool::{ConnectionKind, Pool, Pooled};
use self::quota::Throttles;
pub(crate) use self::versions::Versions;
use crate::hook::{Dial, HookError, LookupFailed, Transport};
use crate::hook_panic::HookPanic;
use crate::security::tls;
use crate::{Address, ClientConfig, Error};

const DEFAULT_CLIENT_ID: &str = "kafka08";
/// How a TLS alert begins, which is a TLS listener's answer to a request that is not encrypted.
const TLS_ALERT: [u8; 2] = [0x15, 0x03];
/// Far more than a broker's part of a login with PLAIN or SCRAM.
const LONGEST_TOKEN_BYTES: u32 = 64 << 10;
/// The version of Fetch from which a broker leaves it to the client to wait for a quota.
const CLIENT_SIDE_THROTTLING: i16 = 8;

/// Carries one request and its reply at a time. After an error or a cancelled call, part of a frame
/// may be left on the socket, so the connection must be dropped.
pub(crate) struct Connection {
    stream: BufReader<Box<dyn Transport>>,
    dial: Dial,
    hook_panic: HookPanic,
    header: RequestHeader,
    outgoing: BytesMut,
    limits: Limits,
    socket_timeout: Duration,
    has_answered: bool,
    /// Whether a request has been begun, and its reply has not been read.
    is_mid_request: bool,
    expiry: Option<Instant>,
    /// Until when a quota keeps the broker from reading this connection.
    muted_until: Instant,
    /// Those of Kafka 0.8, unless a [`Pool`] has opened this connection.
    pub(crate) versions: Arc<Versions>,
    throttles: Arc<Throttles>,
}

impl Connection {
    /// Opens it through the hook, and adds the TLS and the login that the settings ask for.
    pub(crate) async fn open(broker: &Address, config: &ClientConfig) -> Result<Self, Error> {
        // A broker refuses a password by hanging up, which looks the same as a crash, and a refused
        // token may have a successor. So the login counts as refused only if it is twice in a row.
        let mut reason = String::new();
        for _ in 0..2 {
            let login = config.security.login(broker, config.connect_timeout / 2).await?;
            let mut connection = Self::dial(broker, config).await?;
            let Some(login) = login else { return Ok(connection) };
            match login.perform(&mut connection, config.connect_timeout / 2).await? {
                None => return Ok(connection),
                Some(refusal) => reason = refusal,
            }
        }
        Err(Error::ConnectionDenied { broker: broker.clone(), reason })
    }

    async fn dial(broker: &Address, config: &ClientConfig) -> Result<Self, Error> {
        let dial = Dial::new(broker, config);
        let (broker, after) = (broker.clone(), config.connect_timeout);
        let link = match timeout(after, config.hook.connect(&dial)).await {
            Ok(answer) => answer?.map_err(|error| match error {
                HookError::Denied(reason) => {
                    Error::ConnectionDenied { broker: broker.clone(), reason }
                }
                HookError::Unavailable(cause) => io_error(&dial, cause),
            })?,
            Err(_) => return Err(Error::Timeout { broker, after }),
        };
        let mut stream: Box<dyn Transport> =
            Box::new(config.hook.panic.guard(link.stream, broker.clone()));
        if config.security.needs_encryption() && link.is_encrypted {
            config.security.tls.check_for_hooks_encryption()?;
        } else if config.security.needs_encryption() {
            let encrypted = tls::encrypt(stream, &dial, &config.security.tls, after / 2).await;
            config.hook.panic.check()?;
            stream = encrypted?;
        }
        let client_id = link.client_id.or_else(|| config.client_id.clone());
        Ok(Self {
            stream: BufReader::new(stream),
            dial,
            hook_panic: config.hook.panic.clone(),
            header: RequestHeader {
                correlation_id: 0,
                client_id: Some(client_id.unwrap_or_else(|| DEFAULT_CLIENT_ID.to_owned())),
            },
            outgoing: BytesMut::new(),
            limits: config.limits,
            socket_timeout: config.socket_timeout,
            has_answered: false,
            is_mid_request: false,
            expiry: link.expiry,
            muted_until: Instant::now(),
            versions: Arc::default(),
            throttles: Arc::default(),
        })
    }

    pub(crate) fn broker(&self) -> &Address {
        &self.dial.advertised
    }

    /// Sets how long the broker may stay silent, in place of `socket.timeout.ms`.
    pub(crate) fn set_timeout(&mut self, socket_timeout: Duration) {
        self.socket_timeout = socket_timeout;
    }

    /// Has this connection replaced from `expiry` on, unless the hook has set an earlier time.
    pub(crate) fn expire_by(&mut self, expiry: Instant) {
        self.expiry = Some(self.expiry.map_or(expiry, |earlier| earlier.min(expiry)));
    }

    /// Whether the expiry that the hook or the login set for this connection has passed.
    pub(crate) fn has_expired(&self) -> bool {
        self.expiry.is_some_and(|expiry| expiry <= Instant::now())
    }

    fn is_muted(&self) -> bool {
        self.muted_until > Instant::now()
    }

    /// Whether the broker has hung up, as it does on connections that stay idle.
    pub(crate) fn is_stale(&mut self) -> bool {
        self.closed().now_or_never().is_some()
    }

    /// Resolves once the broker hangs up on this idle connection. It is safe to cancel.
    pub(crate) async fn closed(&mut self) {
        let _ = self.stream.fill_buf().await;
        self.versions.is_outdated.store(true, Relaxed);
    }

    /// The newest version of `C` that both the broker and this client have.
    pub(crate) fn version_of<C: Call>(&self) -> Result<i16, Error> {
        let unsupported = || Error::Unsupported { broker: self.broker().clone(), request: C::NAME };
        Ok(*self.versions.of::<C>().ok_or_else(unsupported)?.end())
    }

    /// Fails if the broker no longer serves the requests of Kafka 0.8.
    pub(crate) fn check_serves_0_8(&self) -> Result<(), Error> {
        match self.versions.has_dropped_0_8() {
            true => Err(Error::BrokerTooNew { broker: self.broker().clone() }),
            false => Ok(()),
        }
    }

    /// Sends `request` in the [newest version](Self::version_of), and reads its reply.
    pub(crate) async fn call<C: Call>(&mut self, request: &C) -> Result<C::Reply, Error> {
        self.call_in(self.version_of::<C>()?, request).await
    }

    pub(crate) async fn call_in<C: Call>(
        &mut self,
        version: i16,
        request: &C,
    ) -> Result<C::Reply, Error> {
        self.send(version, request).await?;
        let frame = self.read_reply().await?;
        let (_, reply) = C::decode_reply(version, &frame).map_err(|cause| self.bad_reply(cause))?;
        self.is_mid_request = false;
        self.note_throttle::<C>(C::throttle_time_ms(&reply));
        Ok(reply)
    }

    /// Waits until the broker has read all that it was sent, with a request that asks for nothing.
    pub(crate) async fn ping(&mut self) -> Result<(), Error> {
        self.call(&OffsetsRequest { replica_id: CLIENT_REPLICA_ID, ..<_>::default() })
            .await
            .map(drop)
    }

    /// Notes the delay that a reply demands. An older broker has delayed the reply instead.
    pub(crate) fn note_throttle<C: Call>(&mut self, millis: i32) {
        if millis <= 0 || !self.versions.serves::<FetchRequest>(CLIENT_SIDE_THROTTLING) {
            return;
        }
        let delay = Duration::from_millis(millis as u64);
        self.muted_until = Instant::now() + delay;
        if self.throttles.note(C::KEY, delay) {
            let (request, broker) = (C::NAME, self.broker());
            tracing::warn!(
                "a quota throttles this client's {request} requests to broker {broker}, so this \
                 takes longer"
            );
        }
    }

    /// Reads a whole reply, without its size.
    async fn read_reply(&mut self) -> Result<Bytes, Error> {
        let len = self.begin_reply().await?;
        let mut frame = self.header.correlation_id.to_be_bytes().to_vec();
        self.read_into(&mut frame, len.saturating_sub(4)).await?;
        Ok(frame.into())
    }

    /// Sends a SASL token, and returns the one that answers it, which may be empty.
    pub(crate) async fn exchange_token(&mut self, token: &[u8]) -> Result<Vec<u8>, Error> {
        encode_sasl_token(token, &mut self.outgoing)?;
        self.flush().await?;
        let len = u32::from_be_bytes(self.read_array().await?);
        if len > LONGEST_TOKEN_BYTES {
            let cause = format!("it answered the login with a token of {len} bytes");
            return Err(self.io_error(io::Error::other(cause)));
        }
        let mut reply = Vec::new();
        self.read_into(&mut reply, len as usize).await?;
        Ok(reply)
    }

    /// Sends `request`. The caller reads its reply.
    pub(crate) async fn send<C: Call>(&mut self, version: i16, request: &C) -> Result<(), Error> {
        // Never 0, which a broker uses for replies that it cannot match to a request.
        self.header.correlation_id = self.header.correlation_id % i32::MAX + 1;
        request.encode(version, &self.header, &mut self.outgoing)?;
        self.is_mid_request = true;
        self.flush().await?;
        // An idle connection must not keep the memory of its largest request.
        self.outgoing = BytesMut::new();
        Ok(())
    }

    /// Sends a request that the broker does not answer.
    pub(crate) async fn send_only<C: Call>(
        &mut self,
        version: i16,
        request: &C,
    ) -> Result<(), Error> {
        self.send(version, request).await?;
        self.is_mid_request = false;
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Error> {
        while !self.outgoing.is_empty() {
            let written =
                timeout(self.socket_timeout, self.stream.write_buf(&mut self.outgoing)).await;
            self.progressed(written)?;
        }
        let flushed =
            timeout(self.socket_timeout, self.stream.flush().map(|r| r.map(|()| 1))).await;
        self.progressed(flushed)
    }

    /// Reads the size and the correlation id of the reply, and returns the length of its frame.
    pub(crate) async fn begin_reply(&mut self) -> Result<usize, Error> {
        let size = self.read_array().await?;
        if !self.has_answered && size.starts_with(&TLS_ALERT) {
            let cause = "that port demands TLS; set security.protocol to ssl or sasl_ssl";
            return Err(self.io_error(io::Error::other(cause)));
        }
        let len = frame_len(size, self.limits).map_err(|cause| self.bad_reply(cause))?;
        let (id, expected) =
            (i32::from_be_bytes(self.read_array().await?), self.header.correlation_id);
        if id != expected {
            let cause = format!("it answered request {expected} with correlation id {id}");
            return Err(self.io_error(io::Error::other(cause)));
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
            let read = timeout(self.socket_timeout, self.stream.read_buf(&mut buffer)).await;
            self.progressed(read)?;
        }
        Ok(())
    }

    pub(crate) fn bad_reply(&self, cause: DecodeError) -> Error {
        Error::Reply { broker: self.broker().clone(), cause }
    }

    pub(crate) fn io_error(&self, cause: io::Error) -> Error {
        io_error(&self.dial, cause)
    }

    pub(crate) fn hung_up(&self) -> io::Error {
        match self.has_answered {
            true => io::Error::new(UnexpectedEof, "it closed the connection"),
            false => io::Error::new(UnexpectedEof, crate::error::NeverAnswered),
        }
    }

    async fn read_array(&mut self) -> Result<[u8; 4], Error> {
        let mut array = [0; 4];
        self.read_into(&mut &mut array[..], 4).await?;
        Ok(array)
    }

    fn progressed<E>(&self, outcome: Result<io::Result<usize>, E>) -> Result<(), Error> {
        if matches!(outcome, Ok(Ok(1..))) {
            return Ok(());
        }
        self.versions.is_outdated.store(true, Relaxed);
        let cause = match outcome {
            Ok(Ok(_)) => self.hung_up(),
            // The second is how TLS reports a connection that was closed without notice.
            Ok(Err(cause)) if matches!(cause.kind(), ConnectionReset | UnexpectedEof) => {
                self.hung_up()
            }
            Ok(Err(cause)) => cause,
            Err(_) => {
                return Err(Error::Timeout {
                    broker: self.broker().clone(),
                    after: self.socket_timeout,
                });
            }
        };
        self.hook_panic.check()?;
        Err(match tls::refusal(&cause) {
            Some(reason) => Error::ConnectionDenied { broker: self.broker().clone(), reason },
            None => self.io_error(cause),
        })
    }
}

/// A failure at the address that `address.map` gives in place of the advertised one.
#[derive(Debug, thiserror::Error)]
#[error("it is mapped to {address}: {source}")]
struct AtMappedAddress {
    address: Address,
    source: io::Error,
}

pub(crate) fn io_error(dial: &Dial, mut cause: io::Error) -> Error {
    let is_lookup = cause.get_ref().is_some_and(|inner| inner.is::<LookupFailed>());
    if dial.address != dial.advertised {
        let address = dial.address.clone();
        cause = io::Error::new(cause.kind(), AtMappedAddress { address, source: cause });
    }
    let (broker, cause) = (dial.advertised.clone(), Arc::new(cause));
    if is_lookup {
        Error::Unresolved { broker, cause }
    } else {
        Error::Connection { broker, cause }
    }
}
