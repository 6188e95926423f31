//! Watches the requests that reach the brokers, and picks those that a test wants to fail.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka08_protocol::api::Topic;
use kafka08_protocol::{ApiKey, ErrorCode, Request};

use super::cluster::MetadataView;

/// How many pairs of API key and version are counted.
const MAX_REQUEST_KINDS: usize = 256;

/// What a broker does with a request that was [intercepted](crate::Sandbox::intercept).
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Answers with this error code for each matching partition, and does not process those
    /// partitions.
    ///
    /// In Metadata the code is the topic's, except that [`ErrorCode::REPLICA_NOT_AVAILABLE`] goes
    /// on the partitions and leaves their leaders in place.
    Error(ErrorCode),
    /// Answers with this body, after a correct size and correlation id, without processing the
    /// request.
    Body(Vec<u8>),
    /// Writes exactly these bytes, without processing the request. If there are none, the request
    /// is never answered.
    Raw(Vec<u8>),
    /// Serves the request after this time. Later requests on its connection wait behind it.
    Delay(Duration),
    /// Closes the connection without processing the request.
    Cut,
    /// Processes the request, and closes the connection instead of replying.
    LoseReply,
}

/// Which requests to [intercept](crate::Sandbox::intercept). An [`ApiKey`] converts to the matcher
/// for all requests of its kind.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Matcher {
    api: ApiKey,
    broker: Option<i32>,
    topic: Option<String>,
    partition: Option<i32>,
}

impl Matcher {
    /// Requests of this kind, in any version.
    pub fn api(api: ApiKey) -> Self {
        Self { api, broker: None, topic: None, partition: None }
    }

    /// Only those sent to this broker.
    pub fn broker(self, broker: i32) -> Self {
        Self { broker: Some(broker), ..self }
    }

    /// Only those that name this topic. Metadata for all topics names every one.
    pub fn topic(self, topic: impl Into<String>) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    /// Only those that name this partition. Metadata names every partition of its topics.
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    pub(super) fn covers_topic(&self, topic: &str) -> bool {
        self.topic.as_ref().is_none_or(|wanted| wanted == topic)
    }

    pub(super) fn covers(&self, topic: &str, partition: i32) -> bool {
        self.covers_topic(topic) && self.partition.is_none_or(|wanted| wanted == partition)
    }

    fn covers_any<P>(&self, topics: &[Topic<P>], id: impl Fn(&P) -> i32) -> bool {
        Topic::flatten(topics).any(|(topic, item)| self.covers(topic, id(item)))
    }

    fn matches(&self, broker: i32, request: &Request) -> bool {
        if self.api != request.api_key() || self.broker.is_some_and(|wanted| wanted != broker) {
            return false;
        }
        match request {
            _ if self.topic.is_none() && self.partition.is_none() => true,
            Request::Produce(body) => self.covers_any(&body.topics, |item| item.partition),
            Request::Fetch(body) => self.covers_any(&body.topics, |item| item.partition),
            Request::Offsets(body) => self.covers_any(&body.topics, |item| item.partition),
            Request::OffsetCommitV0(body) => self.covers_any(&body.topics, |item| item.partition),
            Request::OffsetCommitV1(body) => self.covers_any(&body.topics, |item| item.partition),
            Request::OffsetFetchV0(body) => self.covers_any(&body.topics, |id| *id),
            Request::OffsetFetchV1(body) => self.covers_any(&body.topics, |id| *id),
            Request::Metadata(body) => {
                body.topics.is_empty() || body.topics.iter().any(|topic| self.covers_topic(topic))
            }
            _ => false,
        }
    }
}

impl From<ApiKey> for Matcher {
    fn from(api: ApiKey) -> Self {
        Self::api(api)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Interceptor {
    /// Each interception, with the number of requests that it has yet to affect, which is never 0.
    interceptions: Vec<(Matcher, Fault, usize)>,
    frozen: Option<(MetadataView, usize)>,
    pub(crate) counts: BTreeMap<(i16, i16), usize>,
}

impl Interceptor {
    pub(crate) fn add(&mut self, matcher: Matcher, times: usize, fault: Fault) {
        self.interceptions.extend((times > 0).then_some((matcher, fault, times)));
    }

    pub(crate) fn freeze(&mut self, view: MetadataView, replies: usize) {
        self.frozen = (replies > 0).then_some((view, replies));
    }

    pub(crate) fn pending(&self) -> usize {
        let frozen = self.frozen.as_ref().map_or(0, |(_, replies)| *replies);
        self.interceptions.iter().fold(frozen, |sum, (.., times)| sum.saturating_add(*times))
    }

    pub(crate) fn clear(&mut self) {
        self.interceptions.clear();
        self.frozen = None;
    }

    /// Counts a request before it is decoded, so that one which 0.8 lacks is seen too.
    pub(super) fn count(&mut self, frame: &[u8]) {
        let [k0, k1, v0, v1, ..] = *frame else { return };
        let kind = (i16::from_be_bytes([k0, k1]), i16::from_be_bytes([v0, v1]));
        if self.counts.len() < MAX_REQUEST_KINDS || self.counts.contains_key(&kind) {
            *self.counts.entry(kind).or_default() += 1;
        }
    }

    pub(super) fn take_fault(
        &mut self,
        broker: i32,
        request: &Request,
    ) -> Option<(Matcher, Fault)> {
        let (matcher, fault, times) =
            self.interceptions.iter_mut().find(|(matcher, ..)| matcher.matches(broker, request))?;
        *times -= 1;
        let taken = (matcher.clone(), fault.clone());
        self.interceptions.retain(|(.., times)| *times > 0);
        Some(taken)
    }

    /// The view for one Metadata reply, while metadata is frozen.
    pub(super) fn frozen_view(&mut self) -> Option<MetadataView> {
        let (view, replies) = self.frozen.take()?;
        self.freeze(view.clone(), replies - 1);
        Some(view)
    }
}
