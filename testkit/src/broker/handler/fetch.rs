//! The Fetch and Offsets requests.

use kafka08_protocol::api::{
    FetchPartition, FetchRequest, FetchResponse, FetchedPartition, OffsetsQuery, OffsetsRequest,
    OffsetsResponse, PartitionOffsets,
};
use kafka08_protocol::{ErrorCode, MessageSet};

use super::{Handler, code_and_value, each_partition};

impl Handler<'_> {
    /// Imitates `ReplicaManager.readMessageSets`: raw bytes from the first entry at or past the
    /// offset, up to `max_bytes`. So a wrapper comes with its earlier messages, the last entry may
    /// be cut, and one above `max_bytes` is only ever a fragment.
    pub(super) fn fetch(&mut self, request: &FetchRequest) -> FetchResponse {
        let topics = each_partition(&request.topics, |topic, item| {
            let (error, (high_watermark, messages)) =
                code_and_value(self.read(topic, item), (-1, MessageSet::default()));
            let partition = item.partition;
            FetchedPartition { partition, error, high_watermark, messages, ..<_>::default() }
        });
        FetchResponse { topics, ..<_>::default() }
    }

    /// Imitates `KafkaApis.fetchOffsetsBefore`: segment boundaries, descending, and none at all if
    /// no segment is as old as the time.
    pub(super) fn offsets(&mut self, request: &OffsetsRequest) -> OffsetsResponse {
        let topics = each_partition(&request.topics, |topic, query| {
            let (error, offsets) = code_and_value(self.boundaries(topic, query), Vec::new());
            PartitionOffsets { partition: query.partition, error, offsets, ..<_>::default() }
        });
        OffsetsResponse { topics, ..<_>::default() }
    }

    fn read(&mut self, topic: &str, item: &FetchPartition) -> Result<(i64, MessageSet), ErrorCode> {
        let log = self.leader_log(topic, item.partition)?;
        let max_bytes = usize::try_from(item.max_bytes).map_err(|_| ErrorCode::UNKNOWN)?;
        let set = log.read(item.offset, max_bytes).ok_or(ErrorCode::OFFSET_OUT_OF_RANGE)?;
        Ok((log.offsets().end, set.into()))
    }

    fn boundaries(&mut self, topic: &str, query: &OffsetsQuery) -> Result<Vec<i64>, ErrorCode> {
        let now_ms = self.tree.now_ms;
        let mut offsets =
            self.leader_log(topic, query.partition)?.boundaries_before(query.time, now_ms);
        offsets.truncate(usize::try_from(query.max_offsets).map_err(|_| ErrorCode::UNKNOWN)?);
        Ok(offsets)
    }
}
