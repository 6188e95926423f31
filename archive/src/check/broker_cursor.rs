//! Looks up what a broker holds in one partition, at rising offsets.

use std::ops::Range;

use kafka08_client::{
    Cluster, Error, FetchConfig, Gap, LossCause, OnGap, PartitionReader, TopicPartition,
};
use kafka08_protocol::Cursor;

use super::FindingKind;

/// To reach an offset that is more than this many chunks away, a new fetch is started there.
const MAX_CHUNKS_PASSED: usize = 16;

/// What the broker has first at or after a wanted offset. Compaction has removed any in between.
#[derive(Clone, Debug)]
pub(super) enum NextOnBroker {
    Record {
        offset: i64,
        digest: u64,
    },
    /// The broker cannot give these, so any that the files lack are a finding of this kind.
    Unreadable(Range<i64>, FindingKind),
    End,
}

/// It fetches nothing until it is asked.
pub(super) struct BrokerCursor {
    cluster: Cluster,
    config: FetchConfig,
    partition: TopicPartition,
    end: i64,
    reader: Option<PartitionReader>,
    chunk: Cursor,
    next: Option<NextOnBroker>,
}

impl BrokerCursor {
    pub(super) fn new(
        cluster: Cluster,
        config: FetchConfig,
        partition: TopicPartition,
        end: i64,
    ) -> Self {
        let config = config.on_gap(Some(OnGap::Skip)).skip_corrupt(true);
        Self { cluster, config, partition, end, reader: None, chunk: <_>::default(), next: None }
    }

    /// `offset` must be no less than in the call before.
    pub(super) async fn seek(&mut self, offset: i64) -> Result<NextOnBroker, Error> {
        let mut passed = 0;
        loop {
            if let Some(next) = self.next.clone().filter(|next| !next.is_before(offset)) {
                return Ok(next);
            }
            if let Some(message) = self.chunk.advance() {
                self.next = (message.offset >= offset).then(|| NextOnBroker::Record {
                    offset: message.offset,
                    digest: kafka08_client::Fingerprint::of_parts(0, message.key, message.value)
                        .hash(),
                });
                continue;
            }
            let reader = match self.reader.take().filter(|_| passed != MAX_CHUNKS_PASSED) {
                Some(reader) => reader,
                None => {
                    let rest = [(self.partition.clone(), offset..self.end)];
                    PartitionReader::new(self.cluster.clone(), self.config.clone(), rest)?
                }
            };
            passed += 1;
            match self.reader.insert(reader).next_chunk().await? {
                Some(chunk) => {
                    self.next = chunk.gap.map(|gap| self.unreadable(gap));
                    self.chunk = chunk.messages.into_cursor();
                }
                None => self.next = Some(NextOnBroker::End),
            }
        }
    }

    fn unreadable(&self, gap: Gap) -> NextOnBroker {
        match gap {
            Gap::Loss(loss) if loss.cause == LossCause::Corrupt => {
                NextOnBroker::Unreadable(loss.offsets, FindingKind::Corrupt)
            }
            Gap::Loss(loss) => NextOnBroker::Unreadable(loss.offsets, FindingKind::Lost),
            Gap::Divergence(found) => {
                NextOnBroker::Unreadable(found.read_to..self.end, FindingKind::Lost)
            }
        }
    }
}

impl NextOnBroker {
    fn is_before(&self, wanted: i64) -> bool {
        match self {
            Self::Record { offset, .. } => *offset < wanted,
            Self::Unreadable(offsets, _) => offsets.end <= wanted,
            Self::End => false,
        }
    }
}
