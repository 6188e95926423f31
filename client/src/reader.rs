use std::collections::BTreeMap;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures::Stream;

use crate::fetch::{Fetcher, Fetching, Outlet};
use crate::{Chunk, Cluster, Error, FetchConfig, TopicPartition};

/// Reads given partitions from given offsets, with no group and no commits.
///
/// It is a [`Stream`] of chunks, in order within each partition. An error ends only the
/// partition that it names. Dropping the reader stops all fetching.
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
    outlet: Outlet<()>,
    _partitions: Vec<Fetching>,
    _fetcher: Fetcher,
}

/// Where in a partition to start reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Start {
    /// At the first record that it still holds.
    Beginning,
    /// At the next record to be produced.
    End,
    /// At this offset.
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
}

impl PartitionReader {
    /// Reads a range of offsets from each partition, and ends when all are read. A range that
    /// ends at `i64::MAX` is followed for ever. Must be called within a tokio runtime.
    pub fn new(
        cluster: Cluster,
        config: FetchConfig,
        ranges: impl IntoIterator<Item = (TopicPartition, Range<i64>)>,
    ) -> Result<Self, Error> {
        let fetcher = Fetcher::new(cluster, config, 1)?;
        let (inlet, outlet) = fetcher.stream();
        let ranges: BTreeMap<_, _> = ranges.into_iter().collect();
        let fetch = |(partition, offsets)| inlet.fetch(partition, offsets, ());
        Ok(Self { outlet, _partitions: ranges.into_iter().map(fetch).collect(), _fetcher: fetcher })
    }

    /// The next chunk, or `None` once every range is read. Cancelling it loses nothing.
    pub async fn next_chunk(&mut self) -> Result<Option<Chunk>, Error> {
        futures::TryStreamExt::try_next(self).await
    }
}

impl Stream for PartitionReader {
    type Item = Result<Chunk, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.outlet.poll_next(cx).map(|next| next.map(|((), item)| item))
    }
}
