//! Whether a topic with no recorded origin is a copy of this source's. A load may have written it,
//! or release 0.1.0, so only its records and the source's histories can tell.

use std::ops::Range;

use futures::{StreamExt, TryStreamExt, stream};
use kafka08_client::{FingerprintCheck, TopicPartition};

use super::TopicPair;
use crate::clusters::Clusters;
use crate::copy::tail::Tail;
use crate::search::find_neighbours;
use crate::source_records::{SourceRecords, Unskipped};
use crate::target_records::{FETCH_BYTES, SEARCH_BYTES};
use crate::{CopyError, History, Refusal};

/// Of a partition that this source's mirror has written, only this many offsets at each end are
/// compared, so that an upgrade does not hold up a large mirror.
const SAMPLE: i64 = 10_000;
const PARTITIONS_AT_ONCE: usize = 4;

/// How to look for evidence.
#[derive(Clone, Copy, Debug)]
struct Search {
    skips_gaps: bool,
    /// Whether a history or an equal last record ends it, because the caller goes on to compare all.
    stops_early: bool,
}

/// What one partition has shown. A record that differs ends the search.
#[derive(Default)]
struct Evidence {
    has_copy: bool,
    has_equal_record: bool,
    has_history: bool,
    /// The source has a record that the target should have, and lacks.
    lacking: Option<CopyError>,
    /// It has had records, and has deleted them all.
    emptied: Option<CopyError>,
}

/// Fails if the topic is not this source's copy. Unless the user `is_adopting` it, it also fails if
/// nothing shows that it is, since recording this source would then lock out the right one.
pub(super) async fn check(
    clusters: &impl Clusters,
    pair: &TopicPair,
    skips_gaps: bool,
    is_adopting: bool,
) -> Result<(), CopyError> {
    check_histories(clusters, pair).await?;
    let all = gather_all(clusters, pair, Search { skips_gaps, stops_early: false }).await?;
    if all.iter().any(|evidence| evidence.has_equal_record) {
        return Ok(());
    }
    let lacking = all.iter().find_map(|evidence| evidence.lacking.clone());
    let has_history = all.iter().any(|evidence| evidence.has_history);
    let emptied = all.iter().find_map(|evidence| evidence.emptied.clone()).filter(|_| !has_history);
    let unproven = unproven(pair, &all).filter(|_| !is_adopting);
    lacking.or(emptied).or(unproven).map_or(Ok(()), Err)
}

/// As [`check`], for a caller that compares every record itself and reports those that differ.
pub(super) async fn check_before_comparing(
    clusters: &impl Clusters,
    pair: &TopicPair,
) -> Result<(), CopyError> {
    check_histories(clusters, pair).await?;
    match gather_all(clusters, pair, Search { skips_gaps: false, stops_early: true }).await {
        Ok(all) => unproven(pair, &all).map_or(Ok(()), Err),
        Err(CopyError::Refused(_, Refusal::Differs { .. })) => Ok(()),
        Err(error) => Err(error),
    }
}

/// The error for a topic that has copies, none of which is known to be from this source.
fn unproven(pair: &TopicPair, all: &[Evidence]) -> Option<CopyError> {
    let is_proven = all.iter().any(|evidence| evidence.has_equal_record || evidence.has_history);
    (!is_proven && all.iter().any(|evidence| evidence.has_copy))
        .then(|| CopyError::Unproven { topic: pair.source.topic.clone() })
}

async fn gather_all(
    clusters: &impl Clusters,
    pair: &TopicPair,
    search: Search,
) -> Result<Vec<Evidence>, CopyError> {
    let searches = Vec::from_iter(partitions(pair).into_iter().map(|partition| async move {
        let mut evidence = Evidence::default();
        evidence.gather(clusters, pair, &partition, search).await.map(|()| evidence)
    }));
    stream::iter(searches).buffered(PARTITIONS_AT_ONCE).try_collect().await
}

/// Fails if a partition's records were copied before the source's topic was created.
async fn check_histories(clusters: &impl Clusters, pair: &TopicPair) -> Result<(), CopyError> {
    for partition in partitions(pair) {
        let written_at = clusters.history_written_at(&partition).await?;
        if written_at.is_some_and(|zxid| zxid < pair.source.incarnation.czxid)
            && let Some(history) = pair.target.history(&clusters.read_history(&partition).await?)
            && history.is_written
            && clusters.target_offsets(&partition).await?.end > 0
        {
            return Err(CopyError::Recreated { topic: pair.source.topic.clone() });
        }
    }
    Ok(())
}

fn partitions(pair: &TopicPair) -> Vec<TopicPartition> {
    let numbers = 0..pair.target.topic.map_or(0, |topic| topic.partitions as i32);
    numbers.map(|number| TopicPartition::new(&*pair.source.topic, number)).collect()
}

impl Evidence {
    async fn gather(
        &mut self,
        clusters: &impl Clusters,
        pair: &TopicPair,
        partition: &TopicPartition,
        Search { skips_gaps, stops_early }: Search,
    ) -> Result<(), CopyError> {
        let refused = |refusal| CopyError::Refused(partition.clone(), refusal);
        let found = clusters.target_end(partition).await?;
        let on_target = found.held.clone();
        // Another producer's record stops its own partition.
        let Some(tail) = Tail::of(found).ok().filter(|tail| tail.end > 0) else { return Ok(()) };
        let history = pair.target.history(&clusters.read_history(partition).await?);
        // Release 0.1.0 stored a history with a truncation when it refused another source's copy.
        let is_ours = history.as_ref().is_some_and(|it| it.truncated.is_none());
        self.has_history = is_ours;
        let Some(last) = tail.last.copy() else {
            self.emptied = Some(refused(Refusal::Emptied { end: tail.end }));
            return Ok(());
        };
        if is_ours && history.as_ref().is_some_and(History::has_truncation) {
            return Ok(());
        }
        let check = clusters.check_record(partition, last).await?;
        if let FingerprintCheck::Different | FingerprintCheck::PastTheEnd { .. } = check {
            // The partition's owner goes on to store this as a truncation.
            let is_accepted = skips_gaps && history.is_some();
            let differs = refused(Refusal::Differs { offset: last.offset() });
            return if is_accepted { Ok(()) } else { Err(differs) };
        }
        // A history that never had a record, or that begins behind them, is not about these copies.
        self.has_history &=
            history.as_ref().is_some_and(|it| it.is_written && it.first_offset <= last.offset());
        (self.has_copy, self.has_equal_record) = (true, check == FingerprintCheck::Same);
        if stops_early && (self.has_equal_record || self.has_history) {
            return Ok(());
        }
        let held = clusters.source_offsets(partition).await?;
        let read = |offsets| clusters.read_target(partition, offsets, SEARCH_BYTES);
        let Some(first) = find_neighbours(on_target, held.start, read).await?.after else {
            return Ok(());
        };
        let head_end =
            if is_ours { tail.end.min(first.offset.saturating_add(SAMPLE)) } else { tail.end };
        for offsets in [first.offset..head_end, head_end.max(tail.end - SAMPLE)..tail.end] {
            let source = clusters.source_records(partition, held.clone());
            self.compare(clusters, partition, offsets, Unskipped(source, history.as_ref())).await?;
        }
        Ok(())
    }

    /// Compares the copies at the target's offsets `unread`.
    async fn compare(
        &mut self,
        clusters: &impl Clusters,
        partition: &TopicPartition,
        mut unread: Range<i64>,
        mut source: impl SourceRecords,
    ) -> Result<(), CopyError> {
        let differs = |offset| CopyError::Refused(partition.clone(), Refusal::Differs { offset });
        let mut next = None;
        while !unread.is_empty() {
            let chunk = clusters.read_target(partition, unread.clone(), FETCH_BYTES).await?;
            for copy in chunk.records.iter().filter_map(|record| record.copy) {
                let offset = copy.offset();
                let from = next.replace(offset + 1).unwrap_or(offset);
                if let Some(passed) = source.first_from(from).await?
                    && passed.offset() < offset
                {
                    self.lacking.get_or_insert_with(|| differs(passed.offset()));
                }
                match source.is_equal(copy).await? {
                    Some(true) => self.has_equal_record = true,
                    Some(false) => return Err(differs(offset)),
                    None => {}
                }
            }
            unread.start = chunk.offsets.end;
        }
        Ok(())
    }
}
