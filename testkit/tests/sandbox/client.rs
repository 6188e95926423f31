//! The least of a Kafka client: one connection, and requests for one partition of topic `t`.

use std::io::Write;
use std::net::TcpStream;

use bytes::BytesMut;
use kafka08_protocol::api::*;
use kafka08_protocol::{
    Call, Codec, ErrorCode, Limits, MessageSet, MessageSetBuilder, RequestHeader,
};
use kafka08_testkit::Sandbox;

use crate::support::{connect, read_frame};

const CORRELATION_ID: i32 = 42;

pub(crate) struct Client(pub(crate) TcpStream);

impl Client {
    pub(crate) fn to(sandbox: &Sandbox, broker: usize) -> Self {
        Self(connect(&address(sandbox, broker)))
    }

    pub(crate) fn send<C: Call>(&mut self, request: C) {
        let header = RequestHeader { correlation_id: CORRELATION_ID, client_id: None };
        let mut frame = BytesMut::new();
        request.encode(*C::VERSIONS.start(), &header, &mut frame).unwrap();
        self.0.write_all(&frame).unwrap();
    }

    pub(crate) fn receive<C: Call>(&mut self) -> C::Reply {
        let (correlation_id, reply) =
            C::decode_reply(*C::VERSIONS.start(), &read_frame(&mut self.0).unwrap()).unwrap();
        assert_eq!(correlation_id, CORRELATION_ID);
        reply
    }

    pub(crate) fn call<C: Call>(&mut self, request: C) -> C::Reply {
        self.send(request);
        self.receive::<C>()
    }

    pub(crate) fn is_closed(&mut self) -> bool {
        read_frame(&mut self.0).is_none()
    }

    pub(crate) fn produce(&mut self, messages: MessageSet) -> (ErrorCode, i64) {
        let produced = only(self.call(produce_request(messages)).topics);
        (produced.error, produced.offset)
    }

    pub(crate) fn fetch(&mut self, offset: i64, max_bytes: i32) -> FetchedPartition {
        only(self.call(fetch_request(offset, max_bytes, 0)).topics)
    }

    pub(crate) fn metadata(&mut self, topic: &str) -> TopicMetadata {
        self.call(MetadataRequest { topics: vec![topic.to_owned()], ..<_>::default() })
            .topics
            .remove(0)
    }

    /// What Metadata says of partition 0: its error and its leader.
    pub(crate) fn leader(&mut self) -> (ErrorCode, i32) {
        let partition = self.metadata("t").partitions.remove(0);
        (partition.error, partition.leader)
    }
}

/// A sandbox with topic `t` of one partition, and a client of its leader, broker 0.
pub(crate) fn cluster(brokers: usize) -> (Sandbox, Client) {
    let sandbox = Sandbox::builder().brokers(brokers).topic("t", 1).start().unwrap();
    let client = Client::to(&sandbox, 0);
    (sandbox, client)
}

pub(crate) fn address(sandbox: &Sandbox, broker: usize) -> String {
    sandbox.brokers().split(',').nth(broker).unwrap().to_owned()
}

pub(crate) fn produce_request(messages: MessageSet) -> ProduceRequest {
    let topics = Topic::group([("t", ProducePartition { partition: 0, messages })]);
    ProduceRequest { acks: -1, timeout_ms: 1000, topics, ..<_>::default() }
}

pub(crate) fn fetch_request(offset: i64, max_bytes: i32, max_wait_ms: i32) -> FetchRequest {
    let topics =
        Topic::group([("t", FetchPartition { partition: 0, offset, max_bytes, ..<_>::default() })]);
    FetchRequest {
        replica_id: CLIENT_REPLICA_ID,
        max_wait_ms,
        min_bytes: 1,
        topics,
        ..<_>::default()
    }
}

pub(crate) fn only<P>(mut topics: Vec<Topic<P>>) -> P {
    assert_eq!((topics.len(), topics[0].partitions.len()), (1, 1));
    topics.remove(0).partitions.remove(0)
}

/// Messages with the value `hi`, whose entries take 28 bytes each before compression.
pub(crate) fn set(codec: Codec, offsets: impl IntoIterator<Item = i64>) -> MessageSet {
    let mut builder = MessageSetBuilder::new();
    for offset in offsets {
        builder.push(offset, None, Some(b"hi")).unwrap();
    }
    builder.finish(codec).unwrap()
}

pub(crate) fn offsets_in(set: &MessageSet) -> Vec<i64> {
    let runs: Vec<_> = set.unpack(Limits::default()).map(Result::unwrap).collect();
    runs.iter().flatten().map(|message| message.offset).collect()
}
