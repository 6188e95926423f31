//! Publishes snapshots as gauges, and keeps the ends of partitions that nobody fetches up to date.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join;
use metrics::{Gauge, Label, gauge};
use tokio::time::sleep;

use super::Fetcher;
use super::tracker::{Tracker, labels};
use crate::{Cluster, Monitor, PartitionStatus, Stall, Status, TopicPartition};

const PUBLISH_INTERVAL: Duration = Duration::from_millis(500);
const REFRESH_INTERVAL: Duration = Duration::from_secs(5);

/// The gauges that must fall to 0 once they no longer apply, since the facade cannot remove one.
#[derive(Default)]
struct Gauges(HashMap<(&'static str, Vec<Label>), Gauge>);

impl Fetcher {
    /// Publishes the snapshots of `monitor` as gauges labelled with `group`, until the fetcher is
    /// dropped. `tracker` finds a partition's tracker, so that the end of a partition which is
    /// paused or not being read can be kept up to date.
    #[doc(hidden)]
    pub fn publish_metrics(
        &self,
        group: &str,
        monitor: Monitor,
        tracker: impl Fn(&TopicPartition) -> Option<Arc<Tracker>> + Send + Sync + 'static,
    ) {
        let (group, cluster) = (group.to_owned(), self.shared.cluster.clone());
        self.shared.spawn(async move {
            join(publish(&group, &monitor), refresh_ends(&cluster, &monitor, tracker)).await;
        });
    }
}

async fn publish(group: &str, monitor: &Monitor) {
    let mut shown = Gauges::default();
    loop {
        let now = Gauges::of(group, monitor.status());
        shown.0.retain(|key, _| !now.0.contains_key(key));
        shown = now;
        sleep(PUBLISH_INTERVAL).await;
    }
}

/// Requests the ends of partitions that are not being fetched. Only fetch replies update an end
/// otherwise, so the lag of a stuck application would appear constant.
async fn refresh_ends(
    cluster: &Cluster,
    monitor: &Monitor,
    tracker: impl Fn(&TopicPartition) -> Option<Arc<Tracker>>,
) {
    loop {
        sleep(REFRESH_INTERVAL).await;
        let idle = monitor.status().partitions.into_iter();
        let idle = idle.filter(|each| {
            matches!(each.stall, Some(Stall::NotRead | Stall::Paused | Stall::Target(_)))
        });
        let idle: Vec<_> = idle.map(|each| each.partition).collect();
        if !idle.is_empty()
            && let Ok(held) = cluster.held_offsets(&idle).await
        {
            for (partition, held) in held {
                tracker(&partition).inspect(|tracker| tracker.note_end(held.end));
            }
        }
    }
}

impl Gauges {
    fn of(group: &str, status: Status) -> Self {
        let mut gauges = Self::default();
        let member = vec![Label::new("group", group.to_owned())];
        gauges.set("kafka08_partitions", member.clone(), status.partitions.len() as f64);
        gauges.set_stall("kafka08_member_stalled", member, status.stall.as_ref());
        status.partitions.iter().for_each(|each| gauges.set_partition(group, each));
        gauges
    }

    fn set_partition(&mut self, group: &str, status: &PartitionStatus) {
        let labels = labels(group, &status.partition);
        for (name, offset) in [
            ("kafka08_position", status.position),
            ("kafka08_committed", status.committed),
            ("kafka08_end", status.end),
        ] {
            offset.inspect(|&offset| gauge!(name, labels.clone()).set(offset as f64));
        }
        status.lag().inspect(|&lag| self.set("kafka08_lag", labels.clone(), lag as f64));
        self.set_stall("kafka08_stalled", labels, status.stall.as_ref());
    }

    fn set_stall(&mut self, name: &'static str, mut labels: Vec<Label>, stall: Option<&Stall>) {
        if let Some(stall) = stall {
            labels.push(Label::new("reason", stall.name()));
            self.set(name, labels, 1.0);
        }
    }

    fn set(&mut self, name: &'static str, labels: Vec<Label>, value: f64) {
        let gauge = gauge!(name, labels.clone());
        gauge.set(value);
        self.0.insert((name, labels), gauge);
    }
}

impl Drop for Gauges {
    fn drop(&mut self) {
        self.0.values().for_each(|gauge| gauge.set(0.0));
    }
}
