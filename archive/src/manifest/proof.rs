//! Makes a manifest of the records that a verifier has compared with the cluster.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use kafka08_client::TopicPartition;

use super::hashing::Hashing;
use super::{Loss, LossCause, Manifest, Partition};
use crate::check::Checked;
use crate::read::lines::digest;
use crate::{Error, Finding, FindingKind, InOrder, Result};

/// The most ranges into which a partition's offsets are divided.
const MAX_RANGES: u64 = 64;

/// What a verifier's findings leave to be put into a manifest.
#[derive(Default)]
pub(crate) struct Proof {
    losses: BTreeMap<TopicPartition, Vec<Loss>>,
    /// Whether a record is wrong, or missing although the cluster has it.
    has_failed: bool,
}

impl Proof {
    pub(crate) fn note(&mut self, Finding { partition, offsets, kind }: &Finding) {
        let cause = match kind {
            FindingKind::Repeat => return,
            FindingKind::Lost => LossCause::Deleted,
            FindingKind::Corrupt => LossCause::Corrupt,
            FindingKind::Replaced => LossCause::Replaced,
            _ => return self.has_failed = true,
        };
        let loss = Loss { first: offsets.start, next: offsets.end, cause };
        self.losses.entry(partition.clone()).or_default().push(loss);
    }

    /// Reads the files again, in order, and fails unless it finds the records that were `checked`.
    /// There is no manifest if the proof has failed. It blocks.
    pub(crate) fn into_manifest(
        mut self,
        paths: Vec<PathBuf>,
        checked: BTreeMap<TopicPartition, Checked>,
    ) -> Result<Option<Manifest>> {
        if self.has_failed || checked.is_empty() {
            return Ok(None);
        }
        let mut read = BTreeMap::from_iter(checked.iter().map(|(partition, checked)| {
            let again = Checked::new(checked.offsets.clone());
            (partition.clone(), (Hashing::new(divide(&checked.offsets)), again))
        }));
        let mut bytes = Vec::new();
        for record in InOrder::with_logs(paths)?.0 {
            let record = record?;
            if let Some((hashing, again)) = read.get_mut(&record.partition)
                && hashing.add(&record, &mut bytes)
                && !record.is_superseded
            {
                again.add(record.offset, digest(record.key.as_deref(), record.value.as_deref()));
            }
        }
        let partitions = read.into_iter().map(|(name, (hashing, again))| {
            if again != checked[&name] {
                return Err(Error::Changed(name));
            }
            Ok(Partition {
                topic: name.topic.to_string(),
                partition: name.partition,
                first: again.offsets.start,
                next: again.offsets.end,
                current: hashing.current.contents(),
                losses: self.losses.remove(&name).unwrap_or_default(),
                superseded: hashing.superseded.contents_if_any(),
                ranges: hashing.ranges.into_iter().map(|range| range.checksum).collect(),
            })
        });
        Ok(Some(Manifest { partitions: partitions.collect::<Result<_>>()? }))
    }
}

fn divide(&Range { start, end }: &Range<i64>) -> impl Iterator<Item = Range<i64>> {
    let width = end.abs_diff(start).div_ceil(MAX_RANGES).max(1) as i64;
    let starts = std::iter::successors(Some(start), move |first| first.checked_add(width));
    starts
        .take_while(move |&first| first < end)
        .map(move |first| first..first.saturating_add(width).min(end))
}
