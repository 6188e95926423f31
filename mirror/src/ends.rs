//! Looking at both ends of a target partition, which retention and a failover can cut at any time.

use std::ops::Range;

use kafka08_client::verify::FindingKind;
use kafka08_client::{Fingerprint, FingerprintCheck, TopicPartition};

use crate::clusters::Clusters;
use crate::copy::tail::Tail;
use crate::origin::TopicPair;
use crate::source_records::Unskipped;
use crate::target_records::{SEARCH_BYTES, TargetRecord};
use crate::verify::compare::{Bounds, Comparison};
use crate::{CopyError, History};

/// A target partition as it was before its records were read.
#[derive(Clone, Debug)]
pub(crate) struct Seen {
    pub(crate) offsets: Range<i64>,
    /// The target's offset of its last record, if that is a copy, and the copy.
    pub(crate) last_copy: Option<(i64, Fingerprint)>,
}

/// A truncation that has made some of what was read untrue.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Truncation {
    /// The target has lost its record at this offset.
    Target(i64),
    /// The source has lost its record at this offset.
    Source(i64),
}

impl Seen {
    /// The partition up to its end, or up to its cut-over. It also returns whether no more will be
    /// copied there, as after a cut-over or another producer's record.
    pub(crate) async fn read(
        clusters: &impl Clusters,
        pair: &TopicPair,
        partition: &TopicPartition,
    ) -> Result<(Self, bool), CopyError> {
        let Some(seal) = pair.target.seal(partition) else {
            let found = clusters.target_end(partition).await?;
            let last_copy = found.last.as_ref().and_then(|last| Some((last.offset, last.copy()?)));
            return Ok((Self { offsets: found.held.clone(), last_copy }, Tail::of(found).is_err()));
        };
        let held = clusters.target_offsets(partition).await?;
        let offsets = held.start.min(seal.target)..held.end.min(seal.target);
        let last =
            first_record(clusters, partition, (offsets.end - 1).max(offsets.start)..offsets.end)
                .await?;
        Ok((Self { offsets, last_copy: last.and_then(|it| Some((it.offset, it.copy?))) }, true))
    }

    /// Whether either side has been truncated since. It may have grown again, so this looks at the
    /// last record as well as at the target's offsets, which are `now`.
    pub(crate) async fn truncation(
        &self,
        clusters: &impl Clusters,
        partition: &TopicPartition,
        now: &Range<i64>,
    ) -> Result<Option<Truncation>, CopyError> {
        if now.end < self.offsets.end {
            return Ok(Some(Truncation::Target(now.end)));
        }
        let Some((offset, copy)) = self.last_copy else { return Ok(None) };
        let there = first_record(clusters, partition, offset.max(now.start)..offset + 1).await?;
        if there.is_some_and(|record| record.copy != Some(copy)) {
            return Ok(Some(Truncation::Target(offset)));
        }
        Ok(match clusters.check_record(partition, copy).await? {
            FingerprintCheck::Same | FingerprintCheck::Removed => None,
            _ => Some(Truncation::Source(copy.offset())),
        })
    }
}

/// The first record at the target's offsets `unread`.
pub(crate) async fn first_record(
    clusters: &impl Clusters,
    partition: &TopicPartition,
    mut unread: Range<i64>,
) -> Result<Option<TargetRecord>, CopyError> {
    while !unread.is_empty() {
        let chunk = clusters.read_target(partition, unread.clone(), SEARCH_BYTES).await?;
        if let Some(first) = chunk.records.first() {
            return Ok(Some(*first));
        }
        unread.start = chunk.offsets.end;
    }
    Ok(None)
}

/// The span of the source's records whose copies the target has deleted from its start, without those
/// that were skipped. All records below `copied_to` are known to have been copied.
pub(crate) async fn expired_copies(
    clusters: &impl Clusters,
    partition: &TopicPartition,
    history: Option<&History>,
    copied_to: i64,
) -> Result<Option<Range<i64>>, CopyError> {
    let on_target = clusters.target_offsets(partition).await?;
    if on_target.start == 0 {
        return Ok(None);
    }
    let first = first_record(clusters, partition, on_target.clone()).await?;
    let first_copy = first.and_then(|record| record.copy);
    let required_end = first_copy.map_or(copied_to, |copy| copy.offset().min(copied_to));
    let held = clusters.source_offsets(partition).await?;
    if held.start >= required_end {
        return Ok(None);
    }
    // The offsets before the first record were emptied by compaction, which may explain some records.
    let emptied = on_target.start..first.map_or(on_target.end, |record| record.offset);
    let is_compacted = clusters.is_source_compacted(&partition.topic).await?;
    let bounds = Bounds::new(emptied, required_end, held.end, is_compacted);
    let source = Unskipped(clusters.source_records(partition, held), history);
    let mut expired: Option<Range<i64>> = None;
    let note = |kind, offsets: Range<i64>| {
        if let FindingKind::Missing | FindingKind::Unproven = kind {
            let span = expired.get_or_insert(offsets.clone());
            *span = span.start.min(offsets.start)..span.end.max(offsets.end);
        }
    };
    Comparison::new(bounds, source, note).finish().await?;
    Ok(expired)
}
