//! OffsetCommit, OffsetFetch and ConsumerMetadata.

use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::*;

use crate::client::{Client, cluster, only};

/// Its Java hash is 103, which picks partition 3 of the offsets topic, led by broker 1 of two.
const GROUP: &str = "g";

impl Client {
    fn commit_v0(&mut self, topic: &str, offset: i64) -> ErrorCode {
        let item = CommitPartitionV0 { partition: 0, offset, metadata: None };
        let topics = Topic::group([(topic, item)]);
        only(self.call(OffsetCommitRequestV0 { group: GROUP.into(), topics }).topics).error
    }

    fn commit_v1(&mut self, offset: i64, metadata: &str) -> ErrorCode {
        let metadata = Some(metadata.to_owned());
        let item =
            CommitPartition { partition: 0, offset, timestamp: -1, metadata, ..<_>::default() };
        let (group, topics) = (GROUP.into(), Topic::group([("t", item)]));
        let request = OffsetCommitRequest {
            group,
            generation: -1,
            consumer_id: None,
            topics,
            ..<_>::default()
        };
        only(self.call(request).topics).error
    }

    fn stored_v0(&mut self) -> (ErrorCode, i64) {
        let request =
            OffsetFetchRequestV0 { group: GROUP.into(), topics: Topic::group([("t", 0)]) };
        let stored = only(self.call(request).topics);
        (stored.error, stored.offset)
    }

    fn stored_v1(&mut self) -> (ErrorCode, i64, String) {
        let request = OffsetFetchRequest { group: GROUP.into(), topics: Topic::group([("t", 0)]) };
        let stored = only(self.call(request).topics);
        (stored.error, stored.offset, stored.metadata.unwrap())
    }

    fn coordinator(&mut self) -> (ErrorCode, i32) {
        let reply = self.call(ConsumerMetadataRequest { group: GROUP.into(), ..<_>::default() });
        (reply.error, reply.coordinator.id)
    }
}

#[test]
fn version_0_keeps_offsets_in_zookeeper() {
    let (sandbox, mut client) = cluster(1);
    assert_eq!(client.stored_v0(), (ErrorCode::UNKNOWN_TOPIC_OR_PARTITION, -1));
    assert_eq!(client.commit_v0("other", 10), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(client.commit_v0("t", 10), ErrorCode::NONE);
    assert_eq!(client.stored_v0(), (ErrorCode::NONE, 10));
    assert_eq!(sandbox.znode("/consumers/g/offsets/t/0").unwrap().text(), "10");
    assert_eq!(sandbox.offset_in_kafka(GROUP, "t", 0), None);
}

#[test]
fn version_1_keeps_offsets_with_the_coordinator_and_its_successor() {
    let (sandbox, mut other) = cluster(2);
    assert_eq!(other.coordinator(), (ErrorCode::CONSUMER_COORDINATOR_NOT_AVAILABLE, -1));
    assert_eq!(other.coordinator(), (ErrorCode::NONE, 1));
    assert_eq!(other.commit_v1(10, ""), ErrorCode::NOT_COORDINATOR_FOR_CONSUMER);
    assert_eq!(other.stored_v1().0, ErrorCode::NOT_COORDINATOR_FOR_CONSUMER);

    let mut coordinator = Client::to(&sandbox, 1);
    assert_eq!(coordinator.stored_v1(), (ErrorCode::NONE, -1, String::new()));
    assert_eq!(coordinator.commit_v1(9, &"x".repeat(4097)), ErrorCode::OFFSET_METADATA_TOO_LARGE);
    assert_eq!(coordinator.commit_v1(10, "note"), ErrorCode::NONE);
    assert_eq!(sandbox.offset_in_kafka(GROUP, "t", 0), Some(10));
    assert_eq!(sandbox.znode("/consumers/g"), None);

    sandbox.stop_broker(1).unwrap();
    assert_eq!(other.coordinator(), (ErrorCode::NONE, 0));
    assert_eq!(other.stored_v1(), (ErrorCode::NONE, 10, "note".to_owned()));
}
