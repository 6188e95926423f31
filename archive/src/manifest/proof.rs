//! Makes a manifest of the records that a verifier has compared with the cluster.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use kafka08_client::verify::{Finding, FindingKind, Report};
use kafka08_client::{Fingerprint, TopicPartition};

use super::hashing::Hashing;
use super::{Manifest, Partition, StoredCause, StoredLoss, VERSION};
use crate::check::Checked;
use crate::{Error, InOrder, Result, Verifier, run_blocking};

/// The most ranges into which a partition's offsets are divided.
const MAX_RANGES: u64 = 64;

/// What a verifier's findings leave to be put into a manifest.
#[derive(Default)]
struct Proof {
    losses: BTreeMap<TopicPartition, Vec<StoredLoss>>,
    /// Whether a record is wrong, or missing although the cluster has it.
    has_failed: bool,
}

impl Verifier {
    /// As [`run`](Self::run), with contents always compared, and then reads the files again to make
    /// a manifest of them.
    ///
    /// Records that neither the files nor the cluster have are listed in it as losses. After any
    /// other finding but a repeat there is no manifest, nor is there if a log cannot be read.
    pub async fn prove(
        &self,
        paths: impl IntoIterator<Item = impl Into<PathBuf>>,
        mut on_finding: impl FnMut(Finding),
    ) -> Result<(Report<Error>, Option<Manifest>)> {
        let paths: Vec<PathBuf> = paths.into_iter().map(Into::into).collect();
        let mut proof = Proof::default();
        let note = |finding| {
            proof.note(&finding);
            on_finding(finding);
        };
        let (report, checked) = self.clone().contents(true).check_all(paths.clone(), note).await?;
        let manifest = run_blocking(|| proof.into_manifest(paths, checked)).await??;
        let manifest = manifest.filter(|_| report.logs.values().all(Result::is_ok));
        Ok((report, manifest))
    }
}

impl Proof {
    fn note(&mut self, Finding { partition, offsets, kind, .. }: &Finding) {
        let cause = match kind {
            FindingKind::Repeated => return,
            FindingKind::Lost => StoredCause::Deleted,
            FindingKind::Corrupt => StoredCause::Corrupt,
            FindingKind::Replaced => StoredCause::Replaced,
            _ => return self.has_failed = true,
        };
        let loss = StoredLoss { first: offsets.start, next: offsets.end, cause };
        self.losses.entry(partition.clone()).or_default().push(loss);
    }

    /// Reads the files again, in order, and fails unless it finds the records that were `checked`.
    /// There is no manifest if the proof has failed. It blocks.
    fn into_manifest(
        mut self,
        paths: Vec<PathBuf>,
        checked: BTreeMap<TopicPartition, Checked>,
    ) -> Result<Option<Manifest>> {
        if self.has_failed || checked.is_empty() {
            return Ok(None);
        }
        let mut read = BTreeMap::from_iter(checked.iter().map(|(partition, checked)| {
            let again = Checked::new(checked.offsets.clone());
            (partition.clone(), (Hashing::new(VERSION, divide(&checked.offsets)), again))
        }));
        let mut bytes = Vec::new();
        for record in InOrder::with_logs(paths)?.0 {
            let record = record?;
            if let Some((hashing, again)) = read.get_mut(&record.partition)
                && hashing.add(&record, &mut bytes)
                && !record.is_superseded
            {
                let (key, value) = (record.key.as_deref(), record.value.as_deref());
                again.add(Fingerprint::of_parts(record.offset, key, value));
            }
        }
        let version =
            if read.values().any(|(hashing, _)| hashing.has_extras) { VERSION } else { 1 };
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
        Ok(Some(Manifest { version, partitions: partitions.collect::<Result<_>>()? }))
    }
}

fn divide(&Range { start, end }: &Range<i64>) -> impl Iterator<Item = Range<i64>> {
    let width = end.abs_diff(start).div_ceil(MAX_RANGES).max(1) as i64;
    let starts = std::iter::successors(Some(start), move |first| first.checked_add(width));
    starts
        .take_while(move |&first| first < end)
        .map(move |first| first..first.saturating_add(width).min(end))
}
