//! Verifying one partition.

use std::ops::Range;
use std::sync::Arc;

use kafka08_client::TopicPartition;
use kafka08_client::verify::{Check, Finding, FindingKind, Tally};

use super::compare::{Bounds, Comparison};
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
    losses: Vec<Finding>,
}

impl Job {
    pub(crate) async fn compare(
        &self,
        clusters: &impl Clusters,
        report: &impl Fn(Finding),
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
        let whole_from = pair.target.whole_from(partition, history.as_ref());
        let gaps_known_to = history.as_ref().map_or(0, |it| it.gaps_known_to(on_target.end));
        let losses = Vec::from_iter(losses(partition, history));
        losses.iter().cloned().for_each(report);
        let note = |kind, offsets| report(Check::Target.finding(partition, kind, offsets));
        let bounds = Bounds {
            first_copied,
            whole_from,
            gaps_known_to,
            is_target_compacted: self.is_target_compacted,
            compares_contents: self.compares_contents,
            ..Bounds::new(on_target.clone(), self.held.end, held.end, self.is_source_compacted)
        };
        let source = clusters.source_records(partition, held);
        let comparison = Comparison::new(bounds, source, note);
        let (tally, source) = comparison.run(clusters, partition).await?;
        if let Some(offsets) = source.unreadable() {
            note(FindingKind::Corrupt, offsets);
        }
        Ok(Compared { tally, seen, losses })
    }

    /// Reports what the partition has lost at either end since it was read, which may be hours ago.
    /// The caller must then [confirm](TopicPair::confirm) the topic.
    pub(crate) async fn look_last(
        &self,
        clusters: &impl Clusters,
        Compared { mut tally, seen, losses: reported }: Compared,
        report: &impl Fn(Finding),
    ) -> Result<Tally, CopyError> {
        let partition = &self.partition;
        let note = |kind, offsets| report(Check::Target.finding(partition, kind, offsets));
        let now = clusters.target_offsets(partition).await?;
        let history = self.pair.target.history(&clusters.read_history(partition).await?);
        match seen.truncation(clusters, partition, &now).await? {
            Some(Truncation::Target(first)) => note(FindingKind::Cut, first..seen.offsets.end),
            // Otherwise the comparison has found that already.
            Some(Truncation::Source(offset)) if tally.different + tally.added == 0 => {
                note(FindingKind::Diverged, offset..offset + 1);
            }
            _ => {}
        }
        if now.start > seen.offsets.start && tally.missing == 0 {
            let expired = expired_copies(clusters, partition, history.as_ref(), self.held.end);
            if let Some(offsets) = expired.await? {
                tally.missing += offsets.end.abs_diff(offsets.start);
                note(FindingKind::Missing, offsets);
            }
        }
        losses(partition, history).filter(|it| !reported.contains(it)).for_each(report);
        Ok(tally)
    }
}

/// What a mirror has stored of the records that the target lacks.
pub(super) fn losses(
    of: &TopicPartition,
    history: Option<History>,
) -> impl Iterator<Item = Finding> {
    let finding = |kind, offsets| Check::Target.finding(of, kind, offsets);
    history.into_iter().flat_map(move |History { truncated, skipped, .. }| {
        let truncated = truncated.map(|offsets| finding(FindingKind::Diverged, offsets));
        let skipped = skipped.into_iter();
        let skipped = skipped
            .map(move |it| finding(FindingKind::Skipped, it.offsets.clone()).with_details(it));
        truncated.into_iter().chain(skipped)
    })
}
