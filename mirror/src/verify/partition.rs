//! Verifying one partition.

use std::ops::Range;
use std::sync::Arc;

use kafka08_client::verify::{Check, Finding, FindingKind, Tally};
use kafka08_client::{Timestamp, TopicPartition};

use super::compare::{Bounds, Comparison};
use super::remembered::Verified;
use crate::clusters::Clusters;
use crate::ends::{Seen, Truncation, expired_copies};
use crate::origin::TopicPair;
use crate::source_records::{SourceRecords, Unskipped};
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
    /// How far it was verified before.
    pub(crate) earlier: Option<Verified>,
    /// Whether the skips and repeats that its history lists are no findings.
    pub(crate) accepts_listed: bool,
}

/// A partition whose records have been read.
pub(crate) struct Compared {
    tally: Tally,
    seen: Seen,
    /// The losses that its history had then.
    losses: Vec<Finding>,
    /// What may be remembered if nothing is found.
    pub(crate) verified: Verified,
}

impl Job {
    pub(crate) async fn compare(
        &self,
        clusters: &impl Clusters,
        report: &impl Fn(Finding),
    ) -> Result<Compared, CopyError> {
        let Self { partition, pair, .. } = self;
        let (mut seen, _) = Seen::read(clusters, pair, partition).await?;
        let on_target = seen.offsets.clone();
        let history = pair.target.history(&clusters.read_history(partition).await?);
        let held = pair.source_offsets(clusters, partition).await?;
        let required_end = self.required_end();
        if held.end < required_end {
            let offsets = held.end..required_end;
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
        let losses = Vec::from_iter(self.losses(history.clone()));
        losses.iter().cloned().for_each(report);
        let listed = history.as_ref().filter(|_| self.accepts_listed);
        let note = |kind, offsets: Range<i64>| {
            let is_listed = listed.is_some_and(|it| match kind {
                FindingKind::Lost => it.after_skips(offsets.start) >= offsets.end,
                FindingKind::Repeated => {
                    it.repeated.as_ref().is_some_and(|it| it.contains(&offsets.start))
                }
                _ => false,
            });
            if !is_listed {
                report(Check::Target.finding(partition, kind, offsets));
            }
        };
        let mut bounds = Bounds {
            first_copied,
            whole_from,
            gaps_known_to,
            is_target_compacted: self.is_target_compacted,
            compares_contents: self.compares_contents,
            ..Bounds::new(on_target.clone(), required_end, held.end, self.is_source_compacted)
        };
        // It may have been verified with the listed losses accepted, and this is to name each of them.
        let lists_any =
            history.as_ref().is_some_and(|it| !it.skipped.is_empty() || it.repeated.is_some());
        let mut earlier = self.earlier.as_ref().filter(|_| self.accepts_listed || !lists_any);
        let mut unread = held.clone();
        match earlier {
            Some(it) if it.holds(clusters, partition, (held.end, &on_target)).await? => {
                let deleted = on_target.start.abs_diff(it.target.start);
                (bounds.first_copied, bounds.on_target.start) = (Some(it.source), it.target.end);
                bounds.records_before = it.records.saturating_sub(deleted);
                unread.start = unread.start.max(it.source);
                // The last look then checks what the target has deleted since.
                seen.offsets.start = it.target.start;
            }
            _ => earlier = None,
        }
        let source = Unskipped(clusters.source_records(partition, unread), listed);
        let (mut tally, source) =
            Comparison::new(bounds, source, note).run(clusters, partition).await?;
        if let Some(offsets) = source.0.unreadable() {
            note(FindingKind::Corrupt, offsets);
        }
        tally.whole_from = tally.whole_from.or(earlier.and_then(|it| it.whole_from));
        tally.offsets.start = if earlier.is_some() { held.start } else { tally.offsets.start };
        let unchanged = earlier.filter(|it| it.source == tally.offsets.end);
        let verified = Verified {
            source: tally.offsets.end,
            target: on_target,
            records: tally.records,
            last: seen.last_copy.map(|(at, copy)| (at, copy.offset(), copy.hash())),
            whole_from: tally.whole_from,
            at: unchanged.map_or_else(|| Timestamp::now().millis, |it| it.at),
        };
        if let Some(seal) = pair.target.seal(partition)
            && let Some(first) = seal.first_late(clusters, partition, &self.held).await?
        {
            tally.missing += seal.late_offsets(self.held.end);
            note(FindingKind::Late, first..self.held.end);
        }
        Ok(Compared { tally, seen, losses, verified })
    }

    /// The target must have every record below this offset, before those of any other producer.
    pub(crate) fn required_end(&self) -> i64 {
        self.pair.target.seal(&self.partition).map_or(self.held.end, |seal| seal.source)
    }

    fn losses(&self, history: Option<History>) -> impl Iterator<Item = Finding> {
        losses(&self.partition, history)
            .filter(|it| !(self.accepts_listed && it.kind == FindingKind::Skipped))
    }

    /// Reports what the partition has lost at either end since it was read, which may be hours ago.
    /// The caller must then [confirm](TopicPair::confirm) the topic.
    pub(crate) async fn look_last(
        &self,
        clusters: &impl Clusters,
        Compared { mut tally, seen, losses: reported, .. }: Compared,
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
            let expired =
                expired_copies(clusters, partition, history.as_ref(), self.required_end());
            if let Some(offsets) = expired.await? {
                tally.missing += offsets.end.abs_diff(offsets.start);
                note(FindingKind::Missing, offsets);
            }
        }
        self.losses(history).filter(|it| !reported.contains(it)).for_each(report);
        Ok(tally)
    }
}

/// What a mirror has stored of the records that the target lacks.
pub(crate) fn losses(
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
