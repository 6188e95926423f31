//! A request paired with its reply.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use kafka08_protocol::api::{ReplicaOutcome, Topic};
use kafka08_protocol::{ErrorCode, Request, RequestHeader, Response};

use crate::Batch;
use crate::batch::Numbering;

/// A Kafka 0.8 request, and its reply.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the names explain the others")]
pub struct Exchange {
    /// When the request's last byte was captured, since the Unix epoch.
    pub time: Duration,
    pub client: SocketAddr,
    pub broker: SocketAddr,
    pub header: RequestHeader,
    pub request: Request,
    /// The request as sent, without its size.
    pub frame: Bytes,
    /// `None` if the request expects no reply, or if the capture lacks the complete reply.
    pub reply: Option<Reply>,
}

/// What a broker answered.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reply {
    /// When its last byte was captured, since the Unix epoch.
    pub time: Duration,
    /// `None` if it does not decode, which was reported as an [`Error::Frame`](crate::Error::Frame).
    pub response: Option<Response>,
    /// The reply as sent, without its size.
    pub frame: Bytes,
}

impl Reply {
    /// The bytes after the correlation id, with which a sandbox can answer another request.
    pub fn body(&self) -> &[u8] {
        self.frame.get(4..).unwrap_or_default()
    }
}

impl Exchange {
    /// The reply, if there is one and it decodes.
    pub fn response(&self) -> Option<&Response> {
        self.reply.as_ref()?.response.as_ref()
    }

    /// From the end of the request to the end of the reply.
    pub fn latency(&self) -> Option<Duration> {
        Some(self.reply.as_ref()?.time.saturating_sub(self.time))
    }

    /// The messages of a Fetch reply, from the offsets that were asked for.
    pub fn fetched(&self) -> Vec<Batch> {
        let (Request::Fetch(request), Some(Response::Fetch(response))) =
            (&self.request, self.response())
        else {
            return Vec::new();
        };
        let asked: HashMap<_, _> = Topic::flatten(&request.topics)
            .map(|(topic, item)| ((topic, item.partition), item.offset))
            .collect();
        let sent = Topic::flatten(&response.topics).filter(|(_, item)| !item.messages.is_empty());
        Vec::from_iter(sent.map(|(topic, item)| {
            let from = asked.get(&(topic, item.partition)).copied().unwrap_or(0);
            let (messages, numbering) = (item.messages.clone(), Numbering::Stored { from });
            Batch { topic: topic.into(), partition: item.partition, messages, numbering }
        }))
    }

    /// The messages of a Produce request, at the offsets that the reply gave them, or else at -1.
    pub fn produced(&self) -> Vec<Batch> {
        let Request::Produce(request) = &self.request else { return Vec::new() };
        let outcomes = match self.response() {
            Some(Response::Produce(response)) => &response.topics[..],
            _ => &[],
        };
        let given: HashMap<_, _> = Topic::flatten(outcomes)
            .filter(|(_, item)| item.error.is_ok() && item.offset >= 0)
            .map(|(topic, item)| ((topic, item.partition), item.offset))
            .collect();
        let sent = Topic::flatten(&request.topics).filter(|(_, item)| !item.messages.is_empty());
        Vec::from_iter(sent.map(|(topic, item)| {
            let first = given.get(&(topic, item.partition)).copied();
            let (messages, numbering) = (item.messages.clone(), Numbering::Produced { first });
            Batch { topic: topic.into(), partition: item.partition, messages, numbering }
        }))
    }

    /// The topics that the exchange concerns, each with a partition where one is named.
    pub fn subjects(&self) -> Vec<(&str, Option<i32>)> {
        fn each<P>(topics: &[Topic<P>], id: fn(&P) -> i32) -> Vec<(&str, Option<i32>)> {
            Topic::flatten(topics).map(|(topic, item)| (topic, Some(id(item)))).collect()
        }
        macro_rules! flat {
            ($items:expr) => {
                $items.iter().map(|item| (&*item.topic, Some(item.partition))).collect()
            };
        }
        match (&self.request, self.response()) {
            (Request::Produce(body), _) => each(&body.topics, |item| item.partition),
            (Request::Fetch(body), _) => each(&body.topics, |item| item.partition),
            (Request::Offsets(body), _) => each(&body.topics, |item| item.partition),
            (Request::OffsetCommitV0(body), _) => each(&body.topics, |item| item.partition),
            (Request::OffsetCommitV1(body), _) => each(&body.topics, |item| item.partition),
            (Request::OffsetFetchV0(body), _) => each(&body.topics, |id| *id),
            (Request::OffsetFetchV1(body), _) => each(&body.topics, |id| *id),
            (Request::LeaderAndIsr(body), _) => flat!(body.partitions),
            (Request::StopReplica(body), _) => flat!(body.partitions),
            (Request::UpdateMetadata(body), _) => flat!(body.partitions),
            (_, Some(Response::ControlledShutdown(body))) => flat!(body.remaining),
            (Request::Metadata(body), _) if !body.topics.is_empty() => {
                body.topics.iter().map(|topic| (&**topic, None)).collect()
            }
            (_, Some(Response::Metadata(body))) => {
                body.topics.iter().map(|topic| (&*topic.name, None)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// The error codes anywhere in the reply, each once, in the order of their numbers.
    pub fn errors(&self) -> Vec<ErrorCode> {
        fn each<P>(topics: &[Topic<P>], code: fn(&P) -> ErrorCode) -> Vec<ErrorCode> {
            Topic::flatten(topics).map(|(_, item)| code(item)).collect()
        }
        fn flat(whole: ErrorCode, items: &[ReplicaOutcome]) -> Vec<ErrorCode> {
            items.iter().map(|item| item.error).chain([whole]).collect()
        }
        let mut codes = match self.response() {
            Some(Response::Produce(body)) => each(&body.topics, |item| item.error),
            Some(Response::Fetch(body)) => each(&body.topics, |item| item.error),
            Some(Response::Offsets(body)) => each(&body.topics, |item| item.error),
            Some(Response::OffsetCommit(body)) => each(&body.topics, |item| item.error),
            Some(Response::OffsetFetch(body)) => each(&body.topics, |item| item.error),
            Some(Response::LeaderAndIsr(body)) => flat(body.error, &body.partitions),
            Some(Response::StopReplica(body)) => flat(body.error, &body.partitions),
            Some(Response::UpdateMetadata(body)) => vec![body.error],
            Some(Response::ControlledShutdown(body)) => vec![body.error],
            Some(Response::ConsumerMetadata(body)) => vec![body.error],
            Some(Response::Metadata(body)) => {
                let partitions = body.topics.iter().flat_map(|topic| &topic.partitions);
                let of_topics = body.topics.iter().map(|topic| topic.error);
                of_topics.chain(partitions.map(|item| item.error)).collect()
            }
            _ => Vec::new(),
        };
        codes.retain(|code| !code.is_ok());
        codes.sort_unstable_by_key(|code| code.0);
        codes.dedup();
        codes
    }

    /// Whether encoding the request, and the reply if it decoded, gives the captured bytes again.
    pub fn encodes_back(&self) -> bool {
        let mut out = BytesMut::new();
        if self.request.encode(&self.header, &mut out).is_err() || out[4..] != self.frame {
            return false;
        }
        let Some(Reply { response: Some(response), frame, .. }) = &self.reply else { return true };
        out.clear();
        response.encode((&frame[..]).get_i32(), &mut out).is_ok() && out[4..] == frame[..]
    }
}
