//! A batch of offset ranges.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use kafka08_client::Gap;
use kafka08_consumer::Admin;

use super::read::{BatchRanges, ReadContext};
use super::{Chunks, OffsetRange, Records};
use crate::Result;
use crate::decode::Decoded;
use crate::record::PairDecoder;

/// Ranges of offsets, from a [`DirectStream`](super::DirectStream) or from
/// [`create_rdd`](super::create_rdd).
///
/// It holds no records. Each reading fetches them from the leaders, within `fetch.memory.bytes`
/// however large the ranges are. Clones are cheap.
#[derive(Clone, derive_more::Debug)]
#[debug("DirectBatch({})", Vec::from_iter(ranges.ranges.iter().map(|it| it.to_string())).join(", "))]
#[doc(alias = "KafkaRDD", alias = "HasOffsetRanges")]
pub struct DirectBatch<K = String, V = String> {
    ranges: Arc<BatchRanges>,
    context: Arc<ReadContext>,
    pub(super) decoder: Arc<dyn PairDecoder<K, V>>,
    _guard: Arc<DropGuard>,
}

/// Shared by a batch's clones. It notes when the batch can no longer be committed.
struct DropGuard(Arc<BatchRanges>, Arc<ReadContext>);

impl<K: Decoded, V: Decoded> DirectBatch<K, V> {
    pub(super) fn new(
        ranges: BatchRanges,
        context: Arc<ReadContext>,
        decoder: Arc<dyn PairDecoder<K, V>>,
    ) -> Self {
        context.commits.lock().note_new(ranges.number, &ranges.ranges);
        ranges.skipped.lock().iter().for_each(|skipped| context.note_skipped(skipped.clone()));
        let ranges = Arc::new(ranges);
        let _guard = Arc::new(DropGuard(ranges.clone(), context.clone()));
        Self { ranges, context, decoder, _guard }
    }

    /// Its ranges. A stream's batch has one for each partition, empty ones too, sorted by topic and
    /// partition. Store their ends with the batch's results, and start from those in the next run.
    pub fn offset_ranges(&self) -> &[OffsetRange] {
        &self.ranges.ranges
    }

    /// The time of its tick, a multiple of the batch interval. Times never go back.
    pub fn time(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + Duration::from_millis(self.ranges.time_ms)
    }

    /// How many offsets its ranges have. After compaction it has fewer records than that.
    pub fn count(&self) -> u64 {
        self.offset_ranges().iter().map(OffsetRange::count).fold(0, u64::saturating_add)
    }

    /// Whether all its ranges are empty, as after an idle tick.
    pub fn is_empty(&self) -> bool {
        self.count() == 0
    }

    /// The offsets that `on.gap` or `skip.corrupt.messages` allowed to be skipped, before its ranges
    /// or within them. Ask after reading it, since some are found only then.
    pub fn skipped(&self) -> Vec<Gap> {
        self.ranges.skipped.lock().clone()
    }

    /// Starts fetching its records. They come decoded, and in order within each partition.
    pub fn records(&self) -> Records<K, V> {
        Records::new(self.chunks(), self.decoder.clone())
    }

    /// Starts fetching its records. They come undecoded and a chunk at a time, which is the fastest
    /// way to read them.
    pub fn chunks(&self) -> Chunks {
        Chunks::new(self.context.clone(), self.ranges.clone())
    }

    /// Says that this batch is done, and stores the progress as the offsets of `group`, so that lag
    /// monitors show it. They go where the `offsets.storage` of `admin` says.
    ///
    /// Batches may be committed in any order: what is stored are the ends of the latest batch that is
    /// committed with all before it. Empty batches need no commit.
    ///
    /// It refuses a group that has members. It fails if this batch or an earlier one could not be
    /// read, or an earlier one was dropped without a commit. If it fails or is cancelled, some offsets
    /// may be stored; it can be called again.
    pub async fn commit(&self, admin: &Admin, group: &str) -> Result<()> {
        self.context.check_no_failure_up_to(self.ranges.number)?;
        self.context.commits.lock().commit(self.ranges.number, self.offset_ranges())?;
        let _storing = self.context.storing.lock().await;
        let Some(ranges) = self.context.commits.lock().ranges_to_store() else { return Ok(()) };
        let mut ends = Vec::from_iter(
            ranges.iter().map(|range| (range.topic_partition(), range.until_offset)),
        );
        // Of several ranges of one partition, the map keeps the last.
        ends.sort();
        let admin = admin.clone().configured_store_only(true);
        Ok(admin.set_reached_offsets(group, &ends.into_iter().collect()).await?)
    }
}

impl Drop for DropGuard {
    fn drop(&mut self) {
        let Self(batch, context) = self;
        context.commits.lock().note_dropped(batch.number, &batch.ranges);
    }
}
