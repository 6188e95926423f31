//! Who talks to the brokers in a capture, in any version of Kafka.

mod kind;
mod request;
mod tally;

use std::collections::BTreeMap;
use std::net::IpAddr;

pub use self::kind::RequestKind;
pub(crate) use self::request::RawRequest;
pub(crate) use self::tally::{ConnectionNotes, Tally};
use crate::{Error, Replay, Skip, Summary};

/// The clients in a capture, by address and then by client id. [`Replay::clients`] makes it.
///
/// The whole capture is read before the first client is yielded, and all errors come first. After
/// any error, clients may be missing: it stands for traffic that is lost, encrypted or unreadable.
///
/// ```
/// use kafka08_replay::{Options, Replay};
///
/// # let path = "../tests/fixtures/captures/snappy.pcap";
/// for client in Replay::new(Options::default()).file(path).clients() {
///     let client = client?;
///     for request in client.refused_by_kafka4() {
///         println!("{} {:?} sends {request}", client.address, client.client_id);
///     }
/// }
/// # Ok::<(), kafka08_replay::Error>(())
/// ```
#[derive(derive_more::Debug)]
#[debug("Clients {{ summary: {:?}, .. }}", self.summary())]
#[must_use]
pub struct Clients {
    replay: Replay,
    /// What is left to yield, once the capture has been read.
    results: Option<Box<dyn Iterator<Item = Result<Client, Error>> + Send>>,
}

/// All that one host has sent under one client id, on any connection and to any broker.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Client {
    /// The host.
    pub address: IpAddr,
    /// `None` if it is null. Here and in topics, bytes that are not UTF-8 become U+FFFD, and control
    /// characters are kept.
    pub client_id: Option<String>,
    /// How often it sent each request.
    pub requests: BTreeMap<RequestKind, u64>,
    /// The topics that it names in Produce, Fetch and Metadata requests.
    pub topics: BTreeMap<String, TopicUse>,
    /// Whether it may write or read more than [`topics`](Self::topics) says: it uses topic ids, its
    /// fetch session began before the capture, or a request is cut short or malformed.
    pub has_unnamed_topics: bool,
}

/// What a [`Client`] does with a topic. If neither is set, it only asked for the topic's metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicUse {
    /// Whether a Produce request names the topic.
    pub writes: bool,
    /// Whether a Fetch request names the topic.
    pub reads: bool,
}

impl Clients {
    pub(crate) fn new(mut replay: Replay) -> Self {
        replay.connections.output.tally = Some(Tally::new(&replay.connections.options));
        Self { replay, results: None }
    }

    /// What has been read and skipped so far.
    pub fn summary(&self) -> &Summary {
        self.replay.summary()
    }

    fn finish(&mut self) -> Option<impl Iterator<Item = Result<Client, Error>> + Send + use<>> {
        let tally = self.replay.connections.output.tally.take()?;
        let limit = self.replay.connections.options.max_client_bytes;
        let mut errors = Vec::from_iter(tally.is_full().then_some(Error::TooManyClients { limit }));
        // A connection that lies wholly in these leaves no other trace.
        for cause in [Skip::Fragment, Skip::UnknownBlock] {
            let count = self.summary().skipped.get(&cause);
            errors.extend(count.map(|&count| Error::UnreadablePackets { count, cause }));
        }
        Some(errors.into_iter().map(Err).chain(tally.finish()))
    }
}

impl Iterator for Clients {
    type Item = Result<Client, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.results.is_none() {
            if let Some(error) = self.replay.find_map(Result::err) {
                return Some(Err(error));
            }
            self.results = Some(Box::new(self.finish()?));
        }
        self.results.as_mut()?.next()
    }
}

impl Client {
    fn new(address: IpAddr, client_id: Option<String>) -> Self {
        let (requests, topics) = Default::default();
        Self { address, client_id, requests, topics, has_unnamed_topics: false }
    }

    /// Those of its requests that Kafka 4 would refuse.
    pub fn refused_by_kafka4(&self) -> impl Iterator<Item = RequestKind> {
        self.requests.keys().copied().filter(|kind| kind.is_refused_by_kafka4())
    }

    /// Whether it sent ApiVersions. Such a client may use old versions only because its broker is
    /// old, and choose later ones with Kafka 4.
    pub fn negotiates_versions(&self) -> bool {
        self.requests.keys().any(|kind| kind.key == request::API_VERSIONS)
    }
}
