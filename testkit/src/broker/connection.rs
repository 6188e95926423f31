//! One client's connection to one broker.

use std::io;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use kafka08_protocol::api::{FetchRequest, FetchResponse, Topic};
use kafka08_protocol::{Limits, Request, Response};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};

use super::Fault;
use super::handler::Handler;
use super::intercept::Interception;
use crate::net::read_frame;
use crate::state::SharedState;

/// Imitates `SocketServer`: one request at a time, and a closed connection with no reply for any
/// that cannot be parsed.
pub(crate) async fn serve(
    mut socket: TcpStream,
    broker: i32,
    state: SharedState,
) -> io::Result<()> {
    loop {
        let frame = read_frame(&mut socket, Limits::default().max_frame_bytes).await?;
        state.with(|state| state.interceptor.count(&frame));
        // A broker ignores the version of a Metadata request. Clients ask for its release with
        // version 1, so no fault is spent on that.
        let probe = frame.strip_prefix(&[0, 3, 0, 1]).map(|rest| [&[0, 3, 0, 0], rest].concat());
        let is_probe = probe.is_some();
        let frame = probe.map_or(frame, Into::into);
        let (header, request) = Request::decode(&frame).map_err(io::Error::other)?;
        let take = || state.with(|state| state.interceptor.take_interception(broker, &request));
        let interception = (!is_probe).then(take).flatten();
        let call = Call { state: &state, broker, interception: interception.as_ref() };

        let mut reply = BytesMut::new();
        match call.interception.map(|interception| &interception.fault) {
            Some(Fault::Cut) => return Ok(()),
            Some(Fault::LoseReply) => return call.carry_out(&request).await.map(drop),
            Some(Fault::Raw(bytes)) => reply.put_slice(bytes),
            Some(Fault::Body(body)) => {
                reply.put_i32(i32::try_from(4 + body.len()).map_err(io::Error::other)?);
                reply.put_i32(header.correlation_id);
                reply.put_slice(body);
            }
            fault @ (None | Some(Fault::Error(_) | Fault::Delay(_))) => {
                if let Some(Fault::Delay(delay)) = fault {
                    sleep(*delay).await;
                }
                if let Some(response) = call.carry_out(&request).await? {
                    response.encode(header.correlation_id, &mut reply).map_err(io::Error::other)?;
                }
            }
        }
        socket.write_all(&reply).await?;
    }
}

/// The context in which one request is handled.
struct Call<'a> {
    state: &'a SharedState,
    broker: i32,
    interception: Option<&'a Interception>,
}

impl Call<'_> {
    /// Imitates `KafkaApis`. An error closes the connection.
    async fn carry_out(&self, request: &Request) -> io::Result<Option<Response>> {
        use Response::{ConsumerMetadata, Metadata, OffsetCommit, OffsetFetch, Offsets};

        Ok(Some(match request {
            Request::Produce(body) => {
                let response = self.handle(|h| h.produce(body));
                self.state.wake_fetches();
                if request.expects_response() {
                    Response::Produce(response)
                } else if Topic::flatten(&response.topics).all(|(_, item)| item.error.is_ok()) {
                    return Ok(None);
                } else {
                    // With `acks=0`, closing the connection is the only way to report an error to
                    // the producer.
                    return Err(io::Error::other("a produce with acks 0 failed"));
                }
            }
            Request::Fetch(body) => Response::Fetch(self.long_poll(body).await),
            Request::Offsets(body) => Offsets(self.handle(|h| h.offsets(body))),
            Request::Metadata(body) => Metadata(self.handle(|h| h.metadata(body))),
            Request::OffsetCommitV0(body) => OffsetCommit(self.handle(|h| h.commit_v0(body))),
            Request::OffsetCommitV1(body) => OffsetCommit(self.handle(|h| h.commit_v1(body))),
            Request::OffsetFetchV0(body) => OffsetFetch(self.handle(|h| h.stored_v0(body))),
            Request::OffsetFetchV1(body) => OffsetFetch(self.handle(|h| h.stored_v1(body))),
            Request::ConsumerMetadata(body) => {
                ConsumerMetadata(self.handle(|h| h.consumer_metadata(body)))
            }
            _ => return Err(io::Error::other("the sandbox serves no controller requests")),
        }))
    }

    /// Imitates `DelayedFetch`: the wait ends at `min_bytes`, at any error, or at `max_wait_ms`.
    async fn long_poll(&self, request: &FetchRequest) -> FetchResponse {
        let max_wait = Duration::from_millis(request.max_wait_ms.try_into().unwrap_or(0));
        let deadline = Instant::now() + max_wait;
        loop {
            let woken = self.state.woken();
            let response = self.handle(|h| h.fetch(request));
            let parts = || Topic::flatten(&response.topics).map(|(_, part)| part);
            let bytes: usize = parts().map(|part| part.messages.len()).sum();
            let is_ready = bytes >= request.min_bytes.try_into().unwrap_or(0)
                || parts().any(|part| !part.error.is_ok())
                || parts().next().is_none();
            if is_ready || Instant::now() >= deadline {
                return response;
            }
            let _ = timeout_at(deadline, woken).await;
        }
    }

    fn handle<T>(&self, act: impl FnOnce(&mut Handler<'_>) -> T) -> T {
        self.state.with(|state| act(&mut Handler::new(state, self.broker, self.interception)))
    }
}
