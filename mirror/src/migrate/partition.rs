//! Finding a group's place in one partition of the target, and reading all that it will read there.

use std::ops::Range;

use kafka08_client::verify::FindingKind;
use kafka08_client::{Fingerprint, FingerprintCheck, TopicPartition};

use super::Obstacle;
use super::translate::Facts;
use crate::CopyError;
use crate::clusters::Clusters;
use crate::copy::tail::Tail;
use crate::ends::Seen;
use crate::origin::TopicPair;
use crate::search::find_neighbours;
use crate::source_records::Unskipped;
use crate::target_records::SEARCH_BYTES;
use crate::verify::compare::{Bounds, Comparison};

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

/// Translates a group's `offset`. A group with none gets the source's first record.
pub(crate) async fn translate(
    clusters: &impl Clusters,
    pair: &TopicPair,
    partition: &TopicPartition,
    offset: Option<i64>,
) -> Result<Result<Translation, Obstacle>, CopyError> {
    // In this order, no true copy is from past the source's end, and every skip before one is stored.
    let found = clusters.target_end(partition).await?;
    let history = pair.target.history(&clusters.read_history(partition).await?);
    let held = clusters.source_offsets(partition).await?;
    let (offset, on_target) = (offset.unwrap_or(held.start), found.held.clone());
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
    // A mirror goes on copying, unless another producer has written to the partition.
    let (seen, is_final) = (Seen::of(&found), Tail::of(found).is_err());
    let gaps = check_unread(clusters, partition, &facts, held, is_final).await?;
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
) -> Result<Result<Vec<Obstacle>, Obstacle>, CopyError> {
    let Facts { offset, neighbours, on_target, history, .. } = facts;
    let skips = history.iter().flat_map(|history| &history.skipped);
    let skips = skips.filter(|skip| skip.offsets.end > *offset).cloned();
    let mut gaps = Vec::from_iter(skips.map(Obstacle::Skipped));

    let first_held = held.start.max(*offset);
    let unread =
        neighbours.before.map_or(on_target.start, |record| record.offset + 1)..on_target.end;
    let required_end = if is_final { held.end } else { first_held };
    let bounds = Bounds {
        first_copied: Some(*offset),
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
            FindingKind::Different | FindingKind::OtherHeaders => {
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
