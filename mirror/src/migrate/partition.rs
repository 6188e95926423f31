//! Finding a group's place in one partition of the target, and reading all that it will read there.

use std::ops::Range;

use kafka08_client::verify::FindingKind;
use kafka08_client::{Fingerprint, FingerprintCheck, TopicPartition};

use super::Obstacle;
use super::translate::Facts;
use crate::CopyError;
use crate::clusters::Clusters;
use crate::ends::Seen;
use crate::origin::TopicPair;
use crate::search::find_neighbours;
use crate::source_records::{SourceRecords, Unskipped};
use crate::target_records::SEARCH_BYTES;
use crate::verify::compare::{Bounds, Comparison};
use crate::verify::remembered::Verified;

/// The most gaps that are listed for one partition.
const MAX_GAPS: usize = 100;

/// A place in the target from which a group reads each of its unread records once and in order,
/// apart from `gaps`.
#[derive(Clone, Debug)]
pub(crate) struct Translation {
    /// The group's offset in the source, and the same place in the target.
    pub(crate) source: i64,
    pub(crate) target: i64,
    /// The records that the group will never get on the target, since they are gone or were skipped.
    pub(crate) gaps: Vec<Obstacle>,
    pub(crate) seen: Seen,
    /// The last copy before the place.
    pub(crate) last_passed: Option<Fingerprint>,
}

/// Translates a group's `offset`. A group with none gets the source's first record. What was
/// `verified` is not compared again.
pub(crate) async fn translate(
    clusters: &impl Clusters,
    pair: &TopicPair,
    partition: &TopicPartition,
    offset: Option<i64>,
    verified: Option<&Verified>,
) -> Result<Result<Translation, Obstacle>, CopyError> {
    // In this order, no true copy is from past the source's end, and every skip before one is stored.
    let (seen, is_final) = Seen::read(clusters, pair, partition).await?;
    let history = pair.target.history(&clusters.read_history(partition).await?);
    let held = pair.source_offsets(clusters, partition).await?;
    let (offset, on_target) = (offset.unwrap_or(held.start), seen.offsets.clone());
    if let Some(seal) = pair.target.seal(partition).filter(|seal| offset > seal.source) {
        let end = clusters.source_offsets(partition).await?.end;
        let mut unread = clusters.source_records(partition, offset..seal.late_to.max(offset));
        let is_at_the_end = offset <= seal.late_to && unread.first_from(offset).await?.is_none();
        return Ok(match seal.place_after_late().filter(|_| is_at_the_end) {
            _ if offset > end => Err(Obstacle::PastEnd { offset, end }),
            Some(target) => Ok(Translation {
                source: offset,
                target,
                gaps: Vec::new(),
                seen,
                last_passed: None,
            }),
            None => Err(Obstacle::ReadLate { offset, cut_over_at: seal.source }),
        });
    }
    let verified = match verified {
        Some(it)
            if it.source > offset
                && it.holds(clusters, partition, (held.end, &on_target)).await? =>
        {
            Some(it)
        }
        _ => None,
    };
    let read = |offsets| clusters.read_target(partition, offsets, SEARCH_BYTES);
    let neighbours = find_neighbours(on_target.clone(), offset, read).await?;
    let is_source_compacted = clusters.is_source_compacted(&partition.topic).await?;
    let facts =
        Facts { offset, source_end: held.end, is_source_compacted, on_target, neighbours, history };
    let last_passed = neighbours.before.and_then(|record| record.copy);
    if let Some(copy) = last_passed
        && let FingerprintCheck::Different | FingerprintCheck::PastTheEnd { .. } =
            clusters.check_record(partition, copy).await?
    {
        return Ok(Err(Obstacle::Differs { offset: copy.offset() }));
    }
    let target =
        match facts.translate(&mut clusters.source_records(partition, held.clone())).await? {
            Ok(target) => target,
            Err(obstacle) => return Ok(Err(obstacle)),
        };
    let gaps = check_unread(clusters, partition, &facts, held, is_final, verified).await?;
    Ok(gaps.map(|gaps| Translation { source: offset, target, gaps, seen, last_passed }))
}

/// Compares all that follows the group's place, and returns the gaps in it. If the copy `is_final`,
/// it must reach the source's end.
async fn check_unread(
    clusters: &impl Clusters,
    partition: &TopicPartition,
    facts: &Facts,
    held: Range<i64>,
    is_final: bool,
    verified: Option<&Verified>,
) -> Result<Result<Vec<Obstacle>, Obstacle>, CopyError> {
    let Facts { offset, neighbours, on_target, history, .. } = facts;
    let skips = history.iter().flat_map(|history| &history.skipped);
    let skips = skips.filter(|skip| skip.offsets.end > *offset).cloned();
    let mut gaps = Vec::from_iter(skips.map(Obstacle::Skipped));

    // It may have been verified with the listed losses accepted.
    let lists_any =
        history.as_ref().is_some_and(|it| !it.skipped.is_empty() || it.repeated.is_some());
    let place = neighbours.before.map_or(on_target.start, |record| record.offset + 1);
    // A group that stands before the first copy may have missed what no copy was made of.
    let verified =
        verified.filter(|_| !lists_any && (neighbours.before.is_some() || *offset >= held.start));
    let (from, place) = verified.map_or((*offset, place), |it| (it.source, it.target.end));
    let (first_held, unread) = (held.start.max(from), place..on_target.end);
    let required_end = if is_final { held.end } else { first_held };
    let bounds = Bounds {
        first_copied: Some(from),
        records_before: verified.map_or(0, |it| it.records),
        gaps_known_to: history.as_ref().map_or(0, |it| it.gaps_known_to(on_target.end)),
        ..Bounds::new(unread, required_end, held.end, facts.is_source_compacted)
    };
    let source =
        Unskipped(clusters.source_records(partition, first_held..held.end), history.as_ref());
    let (mut obstacle, mut other_writer) = (None, None);
    let note = |kind, offsets: Range<i64>| {
        let found = match kind {
            FindingKind::Added => {
                other_writer.get_or_insert(offsets.start);
                return;
            }
            FindingKind::Lost => {
                let is_skipped =
                    history.as_ref().is_some_and(|it| it.after_skips(offsets.start) >= offsets.end);
                let is_news = !is_skipped && gaps.len() < MAX_GAPS;
                return gaps.extend(is_news.then_some(Obstacle::Gone { offsets }));
            }
            FindingKind::Missing | FindingKind::Unproven => match other_writer {
                Some(target_offset) => {
                    Obstacle::OtherWriter { target_offset, uncopied: offsets.start }
                }
                None => Obstacle::NotCopied { offset: offsets.start },
            },
            FindingKind::Repeated => Obstacle::Repeated { target_offset: offsets.start },
            FindingKind::Different | FindingKind::OtherHeaders | FindingKind::Aborted => {
                Obstacle::Differs { offset: offsets.start }
            }
            _ => Obstacle::Differs { offset: held.end },
        };
        obstacle.get_or_insert(found);
    };
    Comparison::new(bounds, source, note).run(clusters, partition).await?;
    Ok(obstacle.map_or(Ok(gaps), Err))
}

impl Translation {
    /// For a group that has read just as far as is `verified`.
    pub(crate) fn at_the_end_of(verified: &Verified) -> Self {
        let (source, target, seen) = (verified.source, verified.target.end, verified.seen());
        let last_passed = seen.last_copy.map(|(_, copy)| copy);
        Self { source, target, gaps: Vec::new(), seen, last_passed }
    }

    /// Whether the target still has both ends of what was read. The caller then confirms the topic.
    pub(crate) async fn still_holds(
        &self,
        clusters: &impl Clusters,
        partition: &TopicPartition,
    ) -> Result<bool, CopyError> {
        let now = clusters.target_offsets(partition).await?;
        Ok(now.start <= self.target
            && self.seen.truncation(clusters, partition, &now).await?.is_none())
    }
}
