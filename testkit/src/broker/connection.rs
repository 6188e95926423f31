//! One client's connection to one broker.

use std::io;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use kafka08_protocol::api::{FetchRequest, FetchResponse, Topic};
use kafka08_protocol::{ErrorCode, Limits, Request, Response};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};

use super::handler::Handler;
use super::{Fault, Matcher};
use crate::net::read_frame;
use crate::state::{SandboxState, SharedState};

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
        let take = || state.with(|state| state.interceptor.take_fault(broker, &request));
        let interception = (!is_probe).then(take).flatten();
        let forced = match &interception {
            Some((matcher, Fault::Error(code))) => Some((*code, matcher)),
            _ => None,
        };
        let response = carry_out(&state, broker, forced, &request);

        let mut reply = BytesMut::new();
        match interception.as_ref().map(|(_, fault)| fault) {
            Some(Fault::Cut) => return Ok(()),
            Some(Fault::LoseReply) => return response.await.map(drop),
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
                if let Some(response) = response.await? {
                    response.encode(header.correlation_id, &mut reply).map_err(io::Error::other)?;
                }
            }
        }
        socket.write_all(&reply).await?;
    }
}

/// Returns the response, if the request has one. An error closes the connection.
async fn carry_out(
    state: &SharedState,
    broker: i32,
    forced: Option<(ErrorCode, &Matcher)>,
    request: &Request,
) -> io::Result<Option<Response>> {
    let start = Instant::now();
    loop {
        let woken = state.woken();
        let response = state.with(|SandboxState { zookeeper, cluster, interceptor }| {
            let tree = &mut zookeeper.tree;
            Handler { cluster, tree, interceptor, broker, forced }.answer(request)
        });
        match (request, &response) {
            (_, None) => return Err(io::Error::other("the sandbox serves no controller requests")),
            (_, Some(Response::Produce(produced))) => {
                state.wake_fetches();
                let has_failed = Topic::flatten(&produced.topics).any(|(_, it)| !it.error.is_ok());
                // With `acks=0`, closing the connection is the only way to report an error to the
                // producer.
                if has_failed && !request.expects_response() {
                    return Err(io::Error::other("a produce with acks 0 failed"));
                }
            }
            (Request::Fetch(fetch), Some(Response::Fetch(fetched)))
                if !is_ready(fetch, fetched) =>
            {
                let deadline = start + Duration::from_millis(fetch.max_wait_ms.max(0) as u64);
                if Instant::now() < deadline {
                    let _ = timeout_at(deadline, woken).await;
                    continue;
                }
            }
            _ => {}
        }
        return Ok(response.filter(|_| request.expects_response()));
    }
}

/// Imitates `DelayedFetch`: the wait ends before `max_wait_ms` at `min_bytes`, or at any error.
fn is_ready(request: &FetchRequest, response: &FetchResponse) -> bool {
    let parts = || Topic::flatten(&response.topics).map(|(_, part)| part);
    let bytes: usize = parts().map(|part| part.messages.len()).sum();
    bytes >= request.min_bytes.try_into().unwrap_or(0)
        || parts().any(|part| !part.error.is_ok())
        || parts().next().is_none()
}
