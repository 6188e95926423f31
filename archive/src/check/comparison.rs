//! Decides where the files and the cluster diverge in one partition.

use std::ops::Range;

use kafka08_client::Fingerprint;

use super::expected::Expected;

/// What the cluster has at an offset that is in the files.
#[derive(Clone, Copy, Debug)]
pub(super) enum OnCluster {
    /// A record with this digest.
    Record(u64),
    /// The partition ends at or before the offset.
    PastTheEnd,
    /// Retention or compaction has removed the record, or it is corrupt.
    Unknown,
}

/// Takes in the offsets that the files have of one partition, in rising order.
#[derive(Debug, Default)]
pub(super) struct Comparison {
    first_in_files: Option<i64>,
    first_match: Option<i64>,
    /// The last record on which files and cluster agree, below any offset at which they do not.
    pub(super) last_common: Option<Fingerprint>,
    /// The offsets above `last_common` that the files have.
    present: Vec<Range<i64>>,
    /// The offset and digest of each record that the cluster has lost.
    pub(super) superseded: Vec<(i64, u64)>,
}

impl Comparison {
    /// `in_files` has the distinct digests of the lines at `offset`.
    pub(super) fn add(&mut self, offset: i64, in_files: &[u64], on_cluster: OnCluster) {
        let is_superseded = |digest: u64| match on_cluster {
            OnCluster::Record(current) => digest != current,
            OnCluster::PastTheEnd => true,
            // At most one of several was the cluster's last, and there is no telling which.
            OnCluster::Unknown => in_files.len() > 1,
        };
        let lost = in_files.iter().copied().filter(|&digest| is_superseded(digest));
        self.superseded.extend(lost.map(|digest| (offset, digest)));
        self.first_in_files.get_or_insert(offset);
        if self.superseded.is_empty()
            && let OnCluster::Record(digest) = on_cluster
        {
            self.first_match.get_or_insert(offset);
            self.last_common = Some(Fingerprint::new(offset, digest));
            self.present.clear();
            return;
        }
        match self.present.last_mut() {
            Some(last) if last.end == offset => last.end += 1,
            _ => self.present.push(offset..offset + 1),
        }
    }

    /// Where the group has to read on, so that it gets every record that the files may lack.
    pub(super) fn resume_at(&self, held: &Range<i64>) -> i64 {
        self.last_common.map_or(held.start, |common| common.offset() + 1)
    }

    /// The offsets whose records neither the files nor the cluster can be shown to have.
    pub(super) fn missing(&self, held: &Range<i64>, expected: &Expected) -> Vec<Range<i64>> {
        let Some(first) = self.first_in_files.into_iter().chain(expected.first()).min() else {
            return Vec::new();
        };
        let mut missing = Vec::new();

        // Only a match below the truncation shows that it went no deeper than retention has.
        let lowest = expected.truncations.iter().map(|each| each.end.min(each.start - 1)).min();
        if self.first_match.is_none_or(|found| lowest.is_some_and(|lowest| found >= lowest)) {
            missing.push(first..held.start);
        }

        // Records that were received before the truncation, and whose files are not here.
        let superseded_end = self.superseded.last().map(|(offset, _)| offset + 1);
        let received_end = expected.received.as_ref().map(|received| received.end);
        let end = superseded_end.max(received_end).unwrap_or(first);
        let mut next = self.resume_at(held).max(first);
        for present in self.present.iter().chain([&(end..end)]) {
            missing.push(next..present.start.min(end));
            next = next.max(present.end);
        }

        // Records that the partition was seen to have, and lost before they were read.
        missing.push(next.max(held.end)..expected.unread.as_ref().map_or(0, |unread| unread.end));
        missing.retain(|offsets| !offsets.is_empty());
        missing
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OLD: u64 = 1;
    const NEW: u64 = 2;

    /// Files with `offsets` of the old records, and a cluster that has new ones from `diverged` on.
    fn compare(
        offsets: impl IntoIterator<Item = i64>,
        held: &Range<i64>,
        diverged: i64,
    ) -> Comparison {
        let mut comparison = Comparison::default();
        for offset in offsets {
            let on_cluster = match offset {
                _ if offset < held.start => OnCluster::Unknown,
                _ if offset >= held.end => OnCluster::PastTheEnd,
                _ => OnCluster::Record(if offset < diverged { OLD } else { NEW }),
            };
            comparison.add(offset, &[OLD], on_cluster);
        }
        comparison
    }

    fn received(offsets: Range<i64>) -> Expected {
        Expected { received: Some(offsets), ..Expected::default() }
    }

    #[test]
    fn the_group_resumes_at_the_first_record_that_differs() {
        for held in [0..10, 0..15, 5..25] {
            let found = compare(0..20, &held, 10);
            assert_eq!(found.superseded, Vec::from_iter((10..20).map(|offset| (offset, OLD))));
            assert_eq!(
                (found.resume_at(&held), found.missing(&held, &received(0..20))),
                (10, vec![])
            );
        }
    }

    #[test]
    fn old_records_whose_files_are_not_there_are_missing() {
        let found = compare((0..8).chain(12..15), &(0..25), 10);
        assert_eq!(found.resume_at(&(0..25)), 8);
        assert_eq!(found.missing(&(0..25), &received(0..20)), [8..12, 15..20]);
    }

    #[test]
    fn a_divergence_that_retention_has_passed_cannot_be_found() {
        let found = compare(0..20, &(15..25), 10);
        assert_eq!(found.resume_at(&(15..25)), 15);
        assert_eq!(found.missing(&(15..25), &received(0..20)), vec![0..15; 1]);
    }
}
