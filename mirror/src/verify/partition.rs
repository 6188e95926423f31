//! Verifying one partition.

use std::ops::Range;
use std::sync::Arc;

use kafka08_client::TopicPartition;

use super::compare::{Bounds, Comparison};
use super::{FindingKind, Tally};
use crate::clusters::Clusters;
use crate::ends::{Seen, Truncation, expired_copies};
use crate::origin::TopicPair;
use crate::source_records::SourceRecords;
use crate::{CopyError, History, Refusal};

/// A partition that both clusters have.
pub(crate) struct Job {
    pub(crate) partition: TopicPartition,
    pub(crate) pair: Arc<TopicPair>,
    /// The source's offsets at the start.
    pub(crate) held: Range<i64>,
    pub(crate) is_source_compacted: bool,
    pub(crate) is_target_compacted: bool,
    pub(crate) compares_contents: bool,
}

/// A partition whose records have been read.
pub(crate) struct Compared {
    tally: Tally,
    seen: Seen,
    /// The losses that its history had then.
    losses: Vec<FindingKind>,
}

impl Job {
    pub(crate) async fn compare(
        &self,
        clusters: &impl Clusters,
        report: &impl Fn(&TopicPartition, FindingKind),
    ) -> Result<Compared, CopyError> {
        let Self { partition, pair, .. } = self;
        let seen = Seen::of(&clusters.target_end(partition).await?);
        let on_target = &seen.offsets;
        let history = pair.target.history(&clusters.read_history(partition).await?);
        let held = clusters.source_offsets(partition).await?;
        if held.end < self.held.end {
            let offsets = held.end..self.held.end;
            return Err(CopyError::Refused(partition.clone(), Refusal::Lost { offsets }));
        }
        let first_copied = match (on_target.start, &history) {
            (0, _) => {
                let first_mirrored = history.as_ref().map(|history| history.first_offset);
                first_mirrored.into_iter().chain(pair.target.first_loaded(partition)).min()
            }
            (start, Some(history)) if history.is_written => history.next_at(start),
            (_, history) => history.as_ref().and_then(|history| history.padded_to),
        };
        let losses = Vec::from_iter(losses(history));
        losses.iter().for_each(|kind| report(partition, kind.clone()));
        let bounds = Bounds {
            first_copied,
            is_target_compacted: self.is_target_compacted,
            compares_contents: self.compares_contents,
            ..Bounds::new(on_target.clone(), self.held.end, held.end, self.is_source_compacted)
        };
        let source = clusters.source_records(partition, held);
        let comparison = Comparison::new(bounds, source, |kind| report(partition, kind));
        let (tally, source) = comparison.run(clusters, partition).await?;
        if let Some(offsets) = source.unreadable() {
            report(partition, FindingKind::Unreadable(offsets));
        }
        Ok(Compared { tally, seen, losses })
    }

    /// Reports what the partition has lost at either end since it was read, which may be hours ago.
    /// The caller must then [confirm](TopicPair::confirm) the topic.
    pub(crate) async fn look_last(
        &self,
        clusters: &impl Clusters,
        Compared { mut tally, seen, losses: reported }: Compared,
        report: &impl Fn(&TopicPartition, FindingKind),
    ) -> Result<Tally, CopyError> {
        let partition = &self.partition;
        let now = clusters.target_offsets(partition).await?;
        let history = self.pair.target.history(&clusters.read_history(partition).await?);
        match seen.truncation(clusters, partition, &now).await? {
            Some(Truncation::Target(first)) => {
                report(partition, FindingKind::Cut(first..seen.offsets.end))
            }
            // Otherwise the comparison has found that already.
            Some(Truncation::Source(offset)) if tally.changed + tally.added == 0 => {
                report(partition, FindingKind::Truncated(offset..offset + 1));
            }
            _ => {}
        }
        if now.start > seen.offsets.start && tally.missing == 0 {
            let expired = expired_copies(clusters, partition, history.as_ref(), self.held.end);
            if let Some(offsets) = expired.await? {
                tally.missing += offsets.end.abs_diff(offsets.start);
                report(partition, FindingKind::Missing(offsets));
            }
        }
        losses(history).filter(|it| !reported.contains(it)).for_each(|it| report(partition, it));
        Ok(tally)
    }
}

/// What a mirror has stored of the records that the target lacks.
pub(super) fn losses(history: Option<History>) -> impl Iterator<Item = FindingKind> {
    history.into_iter().flat_map(|History { truncated, skipped, .. }| {
        let skipped = skipped.into_iter().map(FindingKind::Skipped);
        truncated.map(FindingKind::Truncated).into_iter().chain(skipped)
    })
}
