//! Comparing stored fingerprints with the records that the brokers hold now.

use std::collections::BTreeMap;

use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::{CLIENT_REPLICA_ID, FetchPartition, FetchRequest};
use tokio::time::timeout;

use super::Cluster;
use crate::connection::ConnectionKind;
use crate::fetch::Fetcher;
use crate::reader::collect_by_partition;
use crate::resource::by_partition;
use crate::{
    Address, Error, FetchConfig, Fingerprint, IsolationLevel, OnGap, PartitionReader,
    TopicPartition,
};

/// What to ask of each partition at first. The fetch grows for a larger message.
const CHECK_BYTES: usize = 16 << 10;

/// What a partition holds at the offset of a [`Fingerprint`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FingerprintCheck {
    /// The same record.
    Same,
    /// Another record: the partition was truncated and written again.
    Different,
    /// No record, because retention or compaction has removed it.
    Removed,
    /// No record, because the partition was truncated and has not grown that far again.
    PastTheEnd {
        /// The offset that the partition's next record will get.
        end: i64,
    },
}

type Fingerprints = BTreeMap<TopicPartition, Fingerprint>;
type Checks = BTreeMap<TopicPartition, FingerprintCheck>;

impl Cluster {
    /// Reads the record at the offset of `fingerprint` from the leader, and compares the two.
    /// Retriable errors are retried for `connect.timeout.ms`.
    ///
    /// Cancelling it closes the connections that it was using.
    pub async fn check_fingerprint(
        &self,
        partition: &TopicPartition,
        fingerprint: Fingerprint,
    ) -> Result<FingerprintCheck, Error> {
        Ok(self.check_fingerprints([(partition.clone(), fingerprint)]).await?[partition])
    }

    /// As [`check_fingerprint`](Self::check_fingerprint) for many partitions, which share their
    /// requests. The result has an entry for each. Two different fingerprints of one partition are
    /// refused.
    ///
    /// Cancelling it closes the connections that it was using.
    pub async fn check_fingerprints(
        &self,
        fingerprints: impl IntoIterator<Item = (TopicPartition, Fingerprint)>,
    ) -> Result<BTreeMap<TopicPartition, FingerprintCheck>, Error> {
        let mut left = collect_by_partition(fingerprints)?;
        for partition in left.keys() {
            self.retrying(|| self.try_check_read(&partition.topic)).await?;
        }
        let mut checks = Checks::new();
        // A partition needs another round only if it is truncated during this one.
        while !left.is_empty() {
            checks.extend(self.retrying(|| self.check_bounds(&left)).await?);
            left.retain(|partition, _| !checks.contains_key(partition));
            checks.extend(self.check_records(&left).await?);
            left.retain(|partition, _| !checks.contains_key(partition));
        }
        Ok(checks)
    }

    /// The outcome for those of `fingerprints` that lie outside their partitions.
    async fn check_bounds(&self, fingerprints: &Fingerprints) -> Result<Checks, Error> {
        let partitions = Vec::from_iter(fingerprints.keys().cloned());
        let (mut checks, mut past_the_end) = (Checks::new(), Vec::new());
        for (partition, held) in self.for_checked_action().held_offsets(&partitions).await? {
            let offset = fingerprints[&partition].offset();
            if offset < held.start {
                checks.insert(partition, FingerprintCheck::Removed);
            } else if offset >= held.end {
                past_the_end.push((partition.clone(), offset));
                checks.insert(partition, FingerprintCheck::PastTheEnd { end: held.end });
            }
        }
        if !past_the_end.is_empty() {
            self.confirm_not_in_log(&past_the_end).await?;
        }
        Ok(checks)
    }

    /// Fails with a retriable error if a leader's log has one of these offsets after all.
    ///
    /// Offsets requests give the high watermark, which on a new leader lags behind its log. Only a
    /// Fetch tells the two apart: it is out of range if it starts past the end of the log.
    pub(super) async fn confirm_not_in_log(
        &self,
        offsets: &[(TopicPartition, i64)],
    ) -> Result<(), Error> {
        for (leader, led) in self.cached_metadata().await?.by_leader(offsets, |(of, _)| of)? {
            self.confirm_at_leader(&leader, &led).await?;
        }
        Ok(())
    }

    async fn confirm_at_leader(
        &self,
        leader: &Address,
        led: &[&(TopicPartition, i64)],
    ) -> Result<(), Error> {
        let topics = TopicPartition::request(
            led.iter().map(|(of, offset)| (of, offset)),
            |partition, offset| FetchPartition::new(partition, offset.saturating_add(1), 1),
        );
        let request = FetchRequest { replica_id: CLIENT_REPLICA_ID, topics, ..<_>::default() };
        let reply = self.call_on(ConnectionKind::Calls, leader, None, &request).await?;
        let answers = by_partition(reply.topics, |answer| answer.partition);
        for (partition, _) in led {
            let code = match answers.get(partition).map(|answer| answer.error) {
                Some(ErrorCode::OFFSET_OUT_OF_RANGE) => continue,
                Some(ErrorCode::NONE) => ErrorCode::OFFSET_NOT_AVAILABLE,
                code => code.unwrap_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            };
            return Err(Error::of_read(partition, code));
        }
        Ok(())
    }

    /// Whether the leader's log has a record at `offset`, even one that its followers have yet to get.
    #[doc(hidden)]
    pub async fn log_reaches(
        &self,
        partition: &TopicPartition,
        offset: i64,
    ) -> Result<bool, Error> {
        let asked = [(partition.clone(), offset)];
        self.with_leader(partition, async |leader| {
            match self.confirm_at_leader(&leader, &[&asked[0]]).await {
                Err(error) if error.code() == Some(ErrorCode::OFFSET_NOT_AVAILABLE) => Ok(true),
                outcome => outcome.map(|()| false),
            }
        })
        .await
    }

    /// Reads and compares the records. A partition that is truncated meanwhile is left out.
    async fn check_records(&self, fingerprints: &Fingerprints) -> Result<Checks, Error> {
        let client = self.config();
        let config = FetchConfig::default()
            .partition_bytes(CHECK_BYTES)
            .max_wait(FetchConfig::default().max_wait.min(client.socket_timeout / 2))
            // The record may have been read with read_uncommitted.
            .isolation_level(IsolationLevel::ReadUncommitted)
            .on_gap(Some(OnGap::Skip));
        let fetcher = Fetcher::with_retry_limit(self.clone(), config, client.connect_timeout)?;
        let ranges = fingerprints.iter().map(|(partition, fingerprint)| {
            (partition.clone(), fingerprint.offset()..fingerprint.offset() + 1)
        });
        let mut reader = PartitionReader::on(fetcher, ranges.collect());

        // Any error shows within this time. Silence means that a partition was truncated to
        // exactly the offset that is being read, and the reader waits for a record to come.
        let silence_limit =
            client.socket_timeout.saturating_add(client.connect_timeout).saturating_mul(2);
        let mut checks = Checks::new();
        while let Ok(next) = timeout(silence_limit, reader.next_chunk()).await
            && let Some(chunk) = next?
        {
            let check = match chunk.fingerprint() {
                Some(found) if found == fingerprints[&chunk.partition] => FingerprintCheck::Same,
                Some(_) => FingerprintCheck::Different,
                None if chunk.gap.is_some_and(|gap| !gap.is_loss()) => continue,
                None if chunk.messages.transaction_offsets().next().is_some() => {
                    FingerprintCheck::Different
                }
                None => FingerprintCheck::Removed,
            };
            checks.insert(chunk.partition, check);
        }
        Ok(checks)
    }
}
