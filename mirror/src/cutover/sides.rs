//! What taking records across after a cut-over asks of the two clusters. It asks only through
//! [`Sides`], so the simulation runs the same code.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use kafka08_client::{NewRecord, PartitionReader, TopicPartition};
use kafka08_protocol::{Message, Messages, OwnedHeaders, ProducerSequence, RecordBatch, Timestamp};
use tokio::time::{Instant, sleep, timeout};

use super::{CutOver, Hindrance};
use crate::CopyError;
use crate::clusters::{Clusters, RealClusters};
use crate::copy::tail::writes_copies;
use crate::header::original_of;
use crate::origin::TopicPair;
use crate::state::{Entry, Fact};
use crate::target::TargetError;

/// How long a broker is given for a request whose fate is not known.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// The name of a topic's lock, beside its histories.
pub(super) const LOCK: &str = "lock";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Source,
    Target,
}

/// One topic on both clusters.
pub(super) trait Sides {
    async fn held(&self, side: Side, partition: i32) -> Result<Range<i64>, CopyError>;

    /// The committed records at `offsets`, which are not empty.
    fn read(
        &self,
        side: Side,
        partition: i32,
        offsets: Range<i64>,
    ) -> BoxStream<'_, Result<Messages, CopyError>>;

    /// Makes one attempt. After an error the batch may be appended or not.
    async fn append_to_target(&self, partition: i32, batch: RecordBatch) -> Result<(), CopyError>;

    /// The same. It is appended as often as it is sent.
    async fn append_to_source(&self, partition: i32, rows: &[Row]) -> Result<(), CopyError>;

    /// Waits until the requests that were made of `side` before `since` have taken effect, if they will.
    async fn settle(&self, side: Side, partition: i32, since: Instant) -> Result<(), CopyError>;

    async fn store(&self, state: &CutOver) -> Result<(), CopyError>;

    /// As [`read`](Self::read), record by record. The range may be empty.
    fn rows(
        &self,
        side: Side,
        partition: i32,
        offsets: Range<i64>,
    ) -> BoxStream<'_, Result<Row, CopyError>> {
        self.rows_in(side, partition, vec![offsets])
    }

    /// The same for several ranges.
    fn rows_in(
        &self,
        side: Side,
        partition: i32,
        ranges: Vec<Range<i64>>,
    ) -> BoxStream<'_, Result<Row, CopyError>> {
        let ranges = ranges.into_iter().filter(|it| !it.is_empty());
        let reads = Vec::from_iter(ranges.map(|offsets| self.read(side, partition, offsets)));
        let rows = stream::iter(reads)
            .flatten()
            .map_ok(move |run| stream::iter(Row::all(side, &run)).map(Ok));
        rows.try_flatten().boxed()
    }
}

/// A record of either side.
#[derive(Clone, Debug)]
pub(super) struct Row {
    pub(super) offset: i64,
    pub(super) key: Option<Bytes>,
    pub(super) value: Option<Bytes>,
    pub(super) timestamp: Option<Timestamp>,
    pub(super) headers: OwnedHeaders,
    /// If it is a copy on the target: the source's offset, and who wrote it.
    pub(super) copy_of: Option<(i64, ProducerSequence)>,
}

impl Side {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Source => "source",
            Self::Target => "target",
        }
    }
}

impl Row {
    /// A new producer may pass the offset header on, so a copy is known by who wrote it.
    fn all(side: Side, run: &Messages) -> Vec<Self> {
        let mut batches = run.packed().entries().filter_map(|entry| entry.batch()).peekable();
        let own = |field: Option<&[u8]>| field.map(|bytes| run.buffer().slice_ref(bytes));
        let row = |record @ Message { offset, timestamp, .. }| {
            while batches.next_if(|batch| batch.offsets.end <= offset).is_some() {}
            let writer = batches.peek().and_then(|batch| batch.sequence_at(offset));
            let writer = writer.filter(|it| side == Side::Target && writes_copies(*it));
            let copy_of = writer.and_then(|writer| Some((original_of(&record)?.0, writer)));
            let (key, value, headers) = (own(record.key), own(record.value), record.headers.into());
            Self { offset, key, value, timestamp, headers, copy_of }
        };
        run.iter().map(row).collect()
    }

    pub(super) fn message(&self) -> Message<'_> {
        let mut message = Message::new(self.offset, self.key.as_deref(), self.value.as_deref());
        (message.timestamp, message.headers) = (self.timestamp, self.headers.view());
        message
    }

    pub(super) fn has_contents_of(&self, other: &Self) -> bool {
        (&self.key, &self.value) == (&other.key, &other.value)
    }
}

/// A topic whose lock this process has taken.
pub(super) struct RealSides<'a> {
    pub(super) clusters: &'a RealClusters,
    pub(super) pair: &'a TopicPair,
}

impl RealSides<'_> {
    fn partition(&self, number: i32) -> TopicPartition {
        TopicPartition::new(&*self.pair.source.topic, number)
    }

    /// The lock is lost with the ZooKeeper session, as when the process is frozen.
    async fn check_lock(&self) -> Result<(), CopyError> {
        let topic = &self.pair.source.topic;
        match self.clusters.source.has_node(&self.clusters.history_path(topic, LOCK)).await? {
            true => Ok(()),
            false => Err(Hindrance::Locked.of(topic)),
        }
    }
}

impl Sides for RealSides<'_> {
    async fn held(&self, side: Side, partition: i32) -> Result<Range<i64>, CopyError> {
        match side {
            Side::Source => self.clusters.source_offsets(&self.partition(partition)).await,
            Side::Target => self.clusters.target_offsets(&self.partition(partition)).await,
        }
    }

    fn read(
        &self,
        side: Side,
        partition: i32,
        offsets: Range<i64>,
    ) -> BoxStream<'_, Result<Messages, CopyError>> {
        let (partition, RealClusters { source, target, fetch, .. }) =
            (self.partition(partition), self.clusters);
        let of_side = move |error| match side {
            Side::Source => CopyError::from(error),
            Side::Target => TargetError::from(error).into(),
        };
        // A reader waits for ever for a partition's leader.
        let silence = source.cluster().config().socket_timeout * 2;
        let open = async move {
            let range = (partition.clone(), offsets.clone());
            let reader = match side {
                Side::Source => {
                    PartitionReader::new(source.cluster().clone(), fetch.clone(), [range])?
                }
                Side::Target => target.reader(&partition, offsets.clone())?,
            };
            Ok::<_, CopyError>(stream::try_unfold(reader, move |mut reader| {
                let withheld = kafka08_client::Error::withheld(&partition, offsets.clone());
                async move {
                    let chunk =
                        timeout(silence, reader.next_chunk()).await.unwrap_or(Err(withheld));
                    Ok(chunk.map_err(of_side)?.map(|chunk| (chunk.messages, reader)))
                }
            }))
        };
        stream::once(open).try_flatten().boxed()
    }

    async fn append_to_target(&self, partition: i32, batch: RecordBatch) -> Result<(), CopyError> {
        let (target, partition) = (&self.clusters.target, self.partition(partition));
        sleep(target.write_delay(&partition).unwrap_or_default()).await;
        let leader = target.leader(&partition).await?;
        self.check_lock().await?;
        Ok(target.produce(&leader, &[(partition, batch)], || true).await.remove(0).map(drop)?)
    }

    async fn append_to_source(&self, partition: i32, rows: &[Row]) -> Result<(), CopyError> {
        let partition = self.partition(partition);
        let records = Vec::from_iter(rows.iter().map(|row| {
            let mut record = NewRecord::to(&partition.topic);
            (record.key, record.value) = (row.key.as_deref(), row.value.as_deref());
            (record.timestamp, record.headers) =
                (row.timestamp.map(|it| it.millis), row.headers.view());
            record
        }));
        self.check_lock().await?;
        Ok(self.clusters.source.cluster().append_once(&partition, &records).await?)
    }

    async fn settle(&self, side: Side, partition: i32, since: Instant) -> Result<(), CopyError> {
        tokio::time::sleep_until(since + SETTLING_TIME).await;
        // The leader may have a batch that its followers have yet to get. On the target the sequence
        // numbers deal with that.
        let (cluster, of) = (self.clusters.source.cluster(), self.partition(partition));
        let mut retry =
            cluster.config().retry_policy().time_limit(cluster.config().socket_timeout).start();
        let end = self.held(side, partition).await?.end;
        while side == Side::Source
            && cluster.log_reaches(&of, end).await?
            && self.held(side, partition).await?.end == end
        {
            if retry.is_exhausted() {
                return Err(Hindrance::NotWritten { partition, side: side.name() }.of(&of.topic));
            }
            retry.pause().await;
        }
        Ok(())
    }

    async fn store(&self, state: &CutOver) -> Result<(), CopyError> {
        let topic = &self.pair.source.topic;
        let id =
            self.pair.target.id().ok_or_else(|| CopyError::Replaced { topic: topic.clone() })?;
        self.check_lock().await?;
        self.clusters.add_to_state(topic, &Entry::new(id, Fact::CutOver(state.clone()))).await
    }
}
