use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use futures::{Stream, StreamExt};

use crate::fetch::{FetchEvent, Fetcher, PartitionStream, Tracker};
use crate::{Chunk, Cluster, Error, FetchConfig, Monitor, Status, TopicPartition};

/// Reads given partitions from given offsets, with no group and no commits.
///
/// It is a [`Stream`] of chunks, in order within each partition. An error ends only the
/// partition that it names. Dropping the reader stops all fetching. If a task that fetches panics,
/// or the runtime on which the reader was made is shut down, each partition that was not read to
/// its end gives [`Error::TaskEnded`].
///
/// ```no_run
/// # use kafka08_client::*;
/// # async fn example() -> Result<(), Error> {
/// let cluster = Cluster::new("kafka1:9092", ClientConfig::default())?;
/// let held = cluster.held_offsets(&cluster.partitions("clicks").await?).await?;
/// let mut reader = PartitionReader::new(cluster, FetchConfig::default(), held)?;
/// while let Some(chunk) = reader.next_chunk().await? {
///     for record in chunk.records() {
///         println!("{}: {:?}", record.offset, record.value);
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct PartitionReader {
    stream: PartitionStream,
    progress: Arc<BTreeMap<TopicPartition, RangeProgress>>,
    fetcher: Fetcher,
}

/// How far the application has got in one range.
#[derive(Debug)]
struct RangeProgress {
    tracker: Arc<Tracker>,
    position: AtomicI64,
    limit: i64,
}

/// Where in a partition to start reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::From)]
#[non_exhaustive]
pub enum Start {
    /// At the first record that it still holds.
    Beginning,
    /// At the next record to be produced.
    End,
    /// At this offset.
    #[from]
    At(i64),
    /// This many offsets before the end, or at the beginning if that is nearer.
    BeforeEnd(u64),
}

impl Start {
    /// The offset that this means in a partition which holds the offsets `held`.
    pub fn resolve(self, held: &Range<i64>) -> i64 {
        match self {
            Self::Beginning => held.start,
            Self::End => held.end,
            Self::At(offset) => offset,
            Self::BeforeEnd(count) => held.end.saturating_sub_unsigned(count).max(held.start),
        }
    }

    /// The range for a [`PartitionReader`] that reads from here to the end of `held`. If the start
    /// is past the end, the range is deliberately not empty, so that the reader reports an offset
    /// out of range instead of success.
    pub fn until_end(self, held: &Range<i64>) -> Range<i64> {
        let start = self.resolve(held);
        start..if start > held.end { start.saturating_add(1) } else { held.end }
    }
}

impl PartitionReader {
    /// Reads a range of offsets from each partition, and ends when all are read. A range that
    /// ends at `i64::MAX` is followed for ever. Must be called within a tokio runtime.
    ///
    /// A range that ends before it starts is refused, and so are two different ranges of one
    /// partition. An empty range is read at once.
    pub fn new(
        cluster: Cluster,
        config: FetchConfig,
        ranges: impl IntoIterator<Item = (TopicPartition, Range<i64>)>,
    ) -> Result<Self, Error> {
        let ranges = collect_by_partition(ranges)?;
        if let Some((partition, offsets)) = ranges.iter().find(|(_, range)| range.start > range.end)
        {
            let (partition, offsets) = (partition.clone(), offsets.clone());
            return Err(Error::InvertedRange { partition, offsets });
        }
        let reader = Self::on(Fetcher::new(cluster, config, 1)?, ranges);
        let progress = reader.progress.clone();
        reader.fetcher.publish_metrics("", reader.monitor(), move |of| {
            Some(progress.get(of)?.tracker.clone())
        });
        Ok(reader)
    }

    /// A reader that publishes no gauges.
    pub(crate) fn on(fetcher: Fetcher, ranges: BTreeMap<TopicPartition, Range<i64>>) -> Self {
        let (mut stream, mut progress) = (fetcher.stream(), BTreeMap::new());
        for (partition, offsets) in ranges {
            let tracker = Arc::new(Tracker::new("", partition.clone()));
            let (position, limit) = (offsets.start.into(), offsets.end);
            stream.add_tracked(tracker.clone(), offsets, None);
            progress.insert(partition, RangeProgress { tracker, position, limit });
        }
        Self { stream, progress: Arc::new(progress), fetcher }
    }

    /// A handle for snapshots of each partition's position, lag and stall.
    pub fn monitor(&self) -> Monitor {
        let progress = self.progress.clone();
        Monitor::new(move || {
            let status =
                |at: &RangeProgress| at.tracker.status(at.position.load(Relaxed), at.limit);
            Status { partitions: progress.values().map(status).collect(), stall: None }
        })
    }

    /// The next chunk, or `None` once every range is read. Cancelling it loses nothing.
    pub async fn next_chunk(&mut self) -> Result<Option<Chunk>, Error> {
        futures::TryStreamExt::try_next(self).await
    }
}

impl Stream for PartitionReader {
    type Item = Result<Chunk, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        while let Some(event) = ready!(self.stream.poll_next_unpin(cx)) {
            match event {
                FetchEvent::Chunk(chunk) => {
                    self.progress[&chunk.partition].position.store(chunk.offsets().end, Relaxed);
                    return Poll::Ready(Some(Ok(chunk)));
                }
                FetchEvent::Failed(_, error) => return Poll::Ready(Some(Err(error))),
                FetchEvent::Finished(_) => {}
            }
        }
        Poll::Ready(None)
    }
}

/// Collects `items` by partition, and refuses two that differ for one partition.
pub(crate) fn collect_by_partition<T: PartialEq>(
    items: impl IntoIterator<Item = (TopicPartition, T)>,
) -> Result<BTreeMap<TopicPartition, T>, Error> {
    let mut collected = BTreeMap::new();
    for (partition, item) in items {
        if collected.get(&partition).is_some_and(|earlier| *earlier != item) {
            return Err(Error::RepeatedPartition { partition });
        }
        collected.insert(partition, item);
    }
    Ok(collected)
}
