//! A group's offsets: version 0 keeps them in ZooKeeper, version 1 with the group's coordinator.

use kafka08_protocol::api::{
    Broker, CommittedPartition, ConsumerMetadataRequest, ConsumerMetadataResponse,
    OffsetCommitRequest, OffsetCommitRequestV0, OffsetCommitResponse, OffsetFetchRequest,
    OffsetFetchRequestV0, OffsetFetchResponse, StoredOffset, Topic,
};
use kafka08_protocol::{Codec, ErrorCode, MessageSetBuilder};

use super::{Handler, OFFSETS_TOPIC, code_and_value, each_partition};

/// `offset.metadata.max.bytes`, which in fact counts characters.
const MAX_METADATA_CHARS: usize = 4096;
/// The offset and metadata that stand for "nothing is stored".
const NOTHING: (i64, String) = (-1, String::new());

impl Handler<'_> {
    /// Imitates OffsetCommit v0: any broker writes the znode of a partition that exists, and drops
    /// the metadata.
    pub(super) fn commit_v0(&mut self, request: &OffsetCommitRequestV0) -> OffsetCommitResponse {
        let topics = each_partition(&request.topics, |topic, item| {
            committed(item.partition, || {
                self.check_exists(topic, item.partition)?;
                check_metadata(item.metadata.as_deref())?;
                let path = self.offset_path(&request.group, topic, item.partition);
                let data = item.offset.to_string().into();
                self.tree.put(&path, Some(data)).map_err(|_| ErrorCode::UNKNOWN)
            })
        });
        OffsetCommitResponse { topics, ..<_>::default() }
    }

    /// Imitates OffsetCommit v1: only the coordinator accepts it, for any topic, and whatever the
    /// generation and consumer id are.
    pub(super) fn commit_v1(&mut self, request: &OffsetCommitRequest) -> OffsetCommitResponse {
        let topics = each_partition(&request.topics, |topic, item| {
            committed(item.partition, || {
                self.check_forced(topic, item.partition)?;
                let metadata = check_metadata(item.metadata.as_deref())?;
                if self.coordinator(&request.group)? != self.broker {
                    return Err(ErrorCode::NOT_COORDINATOR_FOR_CONSUMER);
                }
                let key = (request.group.clone(), topic.to_owned(), item.partition);
                self.log_commit(&key, item.offset, metadata);
                self.cluster.committed.insert(key, (item.offset, metadata.to_owned()));
                Ok(())
            })
        });
        OffsetCommitResponse { topics, ..<_>::default() }
    }

    /// Imitates OffsetFetch v0: a missing znode gives offset -1 and error 3.
    pub(super) fn stored_v0(&mut self, request: &OffsetFetchRequestV0) -> OffsetFetchResponse {
        stored(&request.topics, |topic, partition| {
            self.check_exists(topic, partition)?;
            let znode = self.tree.get(&self.offset_path(&request.group, topic, partition));
            let text = znode.map_err(|_| ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?.text();
            Ok((text.parse().map_err(|_| ErrorCode::UNKNOWN)?, String::new()))
        })
    }

    /// Imitates OffsetFetch v1: only the coordinator answers, with offset -1 and no error if
    /// nothing is stored.
    pub(super) fn stored_v1(&mut self, request: &OffsetFetchRequest) -> OffsetFetchResponse {
        stored(&request.topics, |topic, partition| {
            self.check_exists(topic, partition)?;
            if self.coordinator(&request.group) != Ok(self.broker) {
                return Err(ErrorCode::NOT_COORDINATOR_FOR_CONSUMER);
            }
            let key = (request.group.clone(), topic.to_owned(), partition);
            Ok(self.cluster.committed.get(&key).cloned().unwrap_or(NOTHING))
        })
    }

    /// Imitates ConsumerMetadata: the first request creates the offsets topic, even with
    /// auto-creation off, and is answered with error 15.
    pub(super) fn consumer_metadata(
        &mut self,
        request: &ConsumerMetadataRequest,
    ) -> ConsumerMetadataResponse {
        let outcome = match self.forced {
            Some((code, _)) => Err(code),
            None => self.coordinator(&request.group),
        };
        self.auto_create(OFFSETS_TOPIC);
        let (error, id) = code_and_value(outcome, -1);
        let coordinator = match self.cluster.live_brokers().remove_entry(&id) {
            Some(broker) => self.advertise(broker),
            None => Broker { id: -1, host: String::new(), port: -1, ..<_>::default() },
        };
        ConsumerMetadataResponse { error, coordinator, ..<_>::default() }
    }

    /// Appends a commit to the group's partition of the offsets topic, in the layout of 0.8.2.
    fn log_commit(&mut self, key: &(String, String, i32), offset: i64, metadata: &str) {
        let (group, topic, partition) = key;
        let string = |text: &str| [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat();
        let (version, now_ms) = (&[0, 0][..], self.tree.now_ms);
        let key = [version, &string(group), &string(topic), &partition.to_be_bytes()].concat();
        let value =
            [version, &offset.to_be_bytes(), &string(metadata), &now_ms.to_be_bytes()].concat();
        let Some(partitions) = self.cluster.topics.get_mut(OFFSETS_TOPIC) else { return };
        let Some(own) = partitions.get_mut(&partition_of(group, partitions.len())) else { return };
        let mut set = MessageSetBuilder::new();
        // These fail only if a test has moved the log's end to the largest offset.
        if set.push(own.log.offsets().end, Some(&key), Some(&value)).is_ok()
            && let Ok(set) = set.finish(Codec::None)
        {
            let _ = own.log.append(set.as_bytes().clone(), now_ms);
        }
    }

    /// The leader of the group's partition of the offsets topic.
    fn coordinator(&self, group: &str) -> Result<i32, ErrorCode> {
        let leader =
            self.cluster.topics.get(OFFSETS_TOPIC).and_then(|partitions| {
                partitions.get(&partition_of(group, partitions.len()))?.leader
            });
        leader.ok_or(ErrorCode::CONSUMER_COORDINATOR_NOT_AVAILABLE)
    }

    fn check_exists(&mut self, topic: &str, partition: i32) -> Result<(), ErrorCode> {
        self.check_forced(topic, partition)?;
        let found = self.cluster.partition(topic, partition);
        found.map(drop).map_err(|_| ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
    }

    fn offset_path(&self, group: &str, topic: &str, partition: i32) -> String {
        self.cluster.path(&format!("/consumers/{group}/offsets/{topic}/{partition}"))
    }
}

fn committed(partition: i32, store: impl FnOnce() -> Result<(), ErrorCode>) -> CommittedPartition {
    CommittedPartition { partition, error: store().err().unwrap_or(ErrorCode::NONE) }
}

fn stored(
    topics: &[Topic<i32>],
    mut look_up: impl FnMut(&str, i32) -> Result<(i64, String), ErrorCode>,
) -> OffsetFetchResponse {
    let topics = each_partition(topics, |topic, &partition| {
        let (error, (offset, metadata)) = code_and_value(look_up(topic, partition), NOTHING);
        StoredOffset { partition, offset, metadata: Some(metadata), error, ..<_>::default() }
    });
    OffsetFetchResponse { topics, ..<_>::default() }
}

fn check_metadata(metadata: Option<&str>) -> Result<&str, ErrorCode> {
    let metadata = metadata.unwrap_or_default();
    let fits = metadata.encode_utf16().count() <= MAX_METADATA_CHARS;
    fits.then_some(metadata).ok_or(ErrorCode::OFFSET_METADATA_TOO_LARGE)
}

/// Which of the `count` partitions of the offsets topic holds the group's commits.
fn partition_of(group: &str, count: usize) -> i32 {
    java_hash(group).checked_abs().unwrap_or(0) % count as i32
}

/// Java's `String.hashCode`.
fn java_hash(text: &str) -> i32 {
    text.encode_utf16().fold(0, |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(unit.into()))
}
