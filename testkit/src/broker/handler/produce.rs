//! The Produce request.

use kafka08_protocol::api::{ProducePartition, ProduceRequest, ProduceResponse, ProducedPartition};
use kafka08_protocol::{Codec, ErrorCode, Limits, MessageSet, MessageSetBuilder};

use super::{Handler, OFFSETS_TOPIC, code_and_value, each_partition};

impl Handler<'_> {
    /// Imitates `KafkaApis.appendToLocalLog`: each partition succeeds or fails alone and as a
    /// whole, and no topic is created. Replicas are never behind, so `acks` causes no wait.
    pub(super) fn produce(&mut self, request: &ProduceRequest) -> ProduceResponse {
        let topics = each_partition(&request.topics, |topic, item| {
            let (error, offset) = code_and_value(self.append(topic, item), -1);
            ProducedPartition { partition: item.partition, error, offset, ..<_>::default() }
        });
        ProduceResponse { topics, ..<_>::default() }
    }

    /// Imitates `Log.append`: the size limit holds for each top-level entry, before and after the
    /// set is numbered. Returns the first offset, or -1 for an empty set.
    fn append(&mut self, topic: &str, item: &ProducePartition) -> Result<i64, ErrorCode> {
        if topic == OFFSETS_TOPIC {
            return Err(ErrorCode::INVALID_TOPIC);
        }
        let (limit, now_ms) = (self.cluster.max_message_bytes(self.tree, topic), self.tree.now_ms);
        let check_size =
            |set: &MessageSet| match set.entries().any(|entry| entry.bytes.len() > limit) {
                true => Err(ErrorCode::MESSAGE_SIZE_TOO_LARGE),
                false => Ok(()),
            };
        let log = self.leader_log(topic, item.partition)?;
        let first = log.offsets().end;
        check_size(&item.messages)?;
        let numbered = renumber(&item.messages, first).ok_or(ErrorCode::INVALID_MESSAGE)?;
        check_size(&numbered)?;
        log.append(numbered.as_bytes().clone(), now_ms).map_err(|_| ErrorCode::UNKNOWN)?;
        Ok(if numbered.is_empty() { -1 } else { first })
    }
}

/// Imitates `ByteBufferMessageSet.assignOffsets`: if any entry is compressed, all messages go into
/// one wrapper with the last codec seen. A fragment at the end is dropped. `None` if it is corrupt.
fn renumber(set: &MessageSet, first: i64) -> Option<MessageSet> {
    if set.entries().any(|entry| entry.is_batch()) {
        return None;
    }
    let mut numbered = MessageSetBuilder::new();
    let mut offsets = first..=i64::MAX;
    for run in set.unpack(Limits::default()) {
        for message in &run.ok()? {
            numbered.push(offsets.next()?, message.key, message.value).ok()?;
        }
    }
    let codecs = set.entries().filter_map(|entry| entry.codec());
    numbered.finish(codecs.filter(|codec| *codec != Codec::None).last().unwrap_or_default()).ok()
}
