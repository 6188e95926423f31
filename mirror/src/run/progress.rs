//! How far a member has got in each partition, for its drain, its monitor and its report.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use kafka08_client::{Monitor, Stall, Status, TopicPartition};
use kafka08_consumer::Lease;
use parking_lot::Mutex;

use super::CopyReport;
use crate::CopyError;

#[derive(Debug, Default)]
pub(super) struct MemberProgress {
    state: Mutex<State>,
    monitor: Arc<Mutex<Option<Monitor>>>,
}

#[derive(Debug, Default)]
struct State {
    /// The latest claim of each partition, and its progress under that claim.
    claims: BTreeMap<TopicPartition, (Lease, Progress)>,
    report: CopyReport,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Progress {
    Starting,
    /// Every record before this offset is on the target, or stored as skipped.
    Reached(i64),
    /// An error has stopped it, and is in the report.
    Stopped,
    /// Its topic has been cut over.
    CutOver,
}

impl MemberProgress {
    /// A monitor that shows whatever is being [watched](Self::watch) at the time.
    pub(super) fn monitor(&self) -> Monitor {
        let watched = self.monitor.clone();
        let joining = || {
            let mut status = Status::default();
            status.stall = Some(Stall::Joining);
            status
        };
        Monitor::new(move || watched.lock().as_ref().map_or_else(joining, Monitor::status))
    }

    pub(super) fn watch(&self, monitor: Monitor) {
        *self.monitor.lock() = Some(monitor);
    }

    pub(super) fn set(&self, lease: &Lease, progress: Progress) {
        if !lease.is_ended() {
            self.state.lock().claims.insert(lease.partition().clone(), (lease.clone(), progress));
        }
    }

    /// `None` unless the member owns the partition.
    pub(super) fn of(&self, partition: &TopicPartition) -> Option<Progress> {
        let state = self.state.lock();
        let (lease, progress) = state.claims.get(partition)?;
        (!lease.is_ended()).then_some(*progress)
    }

    /// How far the member has got in each partition that it is copying.
    pub(super) fn reached(&self) -> BTreeMap<TopicPartition, i64> {
        let state = self.state.lock();
        let owned = state.claims.iter().filter(|(_, (lease, _))| !lease.is_ended());
        let reached = owned.filter_map(|(partition, (_, progress))| match progress {
            Progress::Reached(next) => Some((partition.clone(), *next)),
            _ => None,
        });
        reached.collect()
    }

    pub(super) fn has_stopped_partition(&self) -> bool {
        let state = self.state.lock();
        state.claims.values().any(|(_, progress)| matches!(progress, Progress::Stopped))
    }

    pub(super) fn count(&self, partition: &TopicPartition, offsets: Range<i64>, records: usize) {
        self.state.lock().report.count(partition, offsets, records);
    }

    pub(super) fn add_error(&self, error: CopyError) {
        error.add_to(&mut self.state.lock().report.errors);
    }

    pub(super) fn errors(&self) -> Vec<CopyError> {
        self.state.lock().report.errors.clone()
    }

    pub(super) fn take_report(&self) -> CopyReport {
        std::mem::take(&mut *self.state.lock()).report
    }
}
