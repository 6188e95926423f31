//! Some files, and what the logs beside them know about the records that they must hold.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kafka08_client::TopicPartition;
use kafka08_protocol::Limits;
use kafka08_receiver::log::{self, ReadHistory, Summary};

use crate::Result;
use crate::read::superseded::Superseded;
use crate::read::walk::SideFiles;

/// The files of one or more receivers, ready to be compared with a cluster.
#[derive(Debug)]
pub(super) struct Archive {
    pub(super) paths: Vec<PathBuf>,
    /// Each log's summary, or why it cannot be read.
    pub(super) logs: BTreeMap<PathBuf, Result<Summary>>,
    pub(super) superseded: Arc<Superseded>,
    /// Has an entry for every partition that a log or a list of superseded records names.
    pub(super) expected: BTreeMap<TopicPartition, Expected>,
}

/// What the logs know about one partition, which the cluster may no longer be able to tell.
#[derive(Clone, Debug, Default)]
pub(super) struct Expected {
    /// The files must have the records at these offsets, even if the cluster has deleted them.
    pub(super) received: Option<Range<i64>>,
    /// The partition was seen to hold these offsets, and they are not known to have been read.
    pub(super) unread: Option<Range<i64>>,
    /// These records are lost, and other records may have their offsets by now.
    pub(super) lost: Vec<Range<i64>>,
    /// The truncations that have not been reconciled. Each range goes backwards, from the offset
    /// that had been reached to one at or above the point of truncation.
    pub(super) truncations: Vec<Range<i64>>,
}

impl Archive {
    /// Reads the logs and the lists of superseded records among `paths`. `expects_unread` says
    /// whether the records that a history has as unread must be in the files. It blocks.
    pub(super) fn open(
        paths: Vec<PathBuf>,
        limits: Limits,
        expects_unread: impl Fn(&ReadHistory) -> bool,
    ) -> Result<Self> {
        let SideFiles { logs, superseded } = SideFiles::find(&paths)?;
        let superseded = Arc::new(Superseded::read(superseded)?);
        let expected = superseded.partitions().map(|each| (each, Expected::default())).collect();
        let mut archive = Self { paths, logs: BTreeMap::new(), expected, superseded };
        for dir in logs {
            let summary = archive.read_log(&dir, limits, &expects_unread);
            archive.logs.insert(dir, summary);
        }
        Ok(archive)
    }

    pub(super) fn expected(&self, partition: &TopicPartition) -> Expected {
        self.expected.get(partition).cloned().unwrap_or_default()
    }

    pub(super) fn expected_mut(&mut self, partition: &TopicPartition) -> &mut Expected {
        self.expected.entry(partition.clone()).or_default()
    }

    fn read_log(
        &mut self,
        dir: &Path,
        limits: Limits,
        expects_unread: impl Fn(&ReadHistory) -> bool,
    ) -> Result<Summary> {
        let summary = log::check(dir)?;
        for history @ ReadHistory { partition, received, last_record, unread, .. } in
            &summary.histories
        {
            // Such a log was not there when the files were reconciled, and knows only the old offsets.
            if last_record.is_some_and(|last| self.superseded.contains(partition, last)) {
                continue;
            }
            let expected = self.expected_mut(partition);
            widen(&mut expected.received, received);
            if expects_unread(history) {
                widen(&mut expected.unread, unread);
            }
        }
        for skipped in &summary.skipped {
            let (expected, offsets) = (self.expected_mut(skipped.partition()), &skipped.offsets());
            match skipped.cause() {
                None => add_once(&mut expected.truncations, offsets),
                Some(cause) if cause.offsets_may_be_reused() => {
                    add_once(&mut expected.lost, offsets)
                }
                // Another drain may have got these records in time.
                Some(_) => widen(&mut expected.received, offsets),
            }
        }
        if summary.records > 0 {
            // A log of release 0.1.0 has no complete history, but it has the records themselves.
            for chunk in log::unacknowledged(dir, limits)? {
                let chunk = chunk?;
                if let Some(first) = chunk.records().next().map(|first| first.offset) {
                    widen(&mut self.expected_mut(&chunk.partition).received, &(first..first + 1));
                }
            }
        }
        Ok(summary)
    }
}

impl Expected {
    /// The lowest offset that was received.
    pub(super) fn first(&self) -> Option<i64> {
        self.received.as_ref().map(|received| received.start)
    }

    /// The offset up to which the files must reach, wherever the partition ends now.
    pub(super) fn end(&self) -> Option<i64> {
        self.received.iter().chain(&self.unread).map(|offsets| offsets.end).max()
    }
}

/// Several logs may have recorded the same event.
pub(super) fn add_once(events: &mut Vec<Range<i64>>, offsets: &Range<i64>) {
    if !events.contains(offsets) {
        events.push(offsets.clone());
    }
}

fn widen(known: &mut Option<Range<i64>>, more: &Range<i64>) {
    if !more.is_empty() {
        let Range { start, end } = known.take().unwrap_or(more.clone());
        *known = Some(start.min(more.start)..end.max(more.end));
    }
}
