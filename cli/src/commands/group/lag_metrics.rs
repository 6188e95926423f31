//! `group describe --metrics`: the lag of any group, for Prometheus.
//!
//! Each reading makes a whole new page, so a value that has become unknown disappears, where a gauge
//! would keep its last value.

use std::sync::Arc;
use std::time::SystemTime;

use kafka08::consumer::GroupDescription;
use metrics::gauge;
use parking_lot::Mutex;
use tokio::net::TcpListener;

use super::snapshot::Snapshot;
use crate::prometheus;

/// The page that is being served.
pub(super) struct LagMetrics(Arc<Mutex<String>>);

impl LagMetrics {
    pub(super) fn serve(listener: TcpListener) -> Self {
        let metrics = Self(Arc::default());
        metrics.publish(None);
        let page = metrics.0.clone();
        tokio::spawn(prometheus::serve(listener, Box::new(move || page.lock().clone())));
        metrics
    }

    /// `None` means that the cluster could not be read.
    pub(super) fn publish(&self, snapshot: Option<&Snapshot>) {
        let page = prometheus::render_once(|| {
            let is_whole = snapshot.is_some_and(|snapshot| snapshot.unlisted.is_none());
            gauge!("kafka08_groups_up").set(u8::from(is_whole));
            let Some(snapshot) = snapshot else { return };
            let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
            gauge!("kafka08_groups_read_timestamp_seconds").set(now.as_secs() as f64);
            for (name, group) in &snapshot.groups {
                // With Kafka's store unknown, ZooKeeper's offsets may be long out of date.
                let group = group.as_ref().ok().filter(|group| group.kafka_error.is_none());
                gauge!("kafka08_group_up", "group" => name.clone()).set(u8::from(group.is_some()));
                group.into_iter().for_each(|group| record(name, group));
            }
        });
        *self.0.lock() = page;
    }
}

fn record(name: &str, group: &GroupDescription) {
    gauge!("kafka08_group_members", "group" => name.to_owned()).set(group.members.len() as f64);
    for each in &group.partitions {
        let labels = vec![
            ("group", name.to_owned()),
            ("topic", each.partition.topic.to_string()),
            ("partition", each.partition.partition.to_string()),
        ];
        for (metric, value) in [
            ("kafka08_group_offset", each.offset),
            ("kafka08_group_end", each.end),
            ("kafka08_group_lag", each.lag().map(|lag| lag.max(0))),
        ] {
            value.into_iter().for_each(|value| gauge!(metric, &labels).set(value as f64));
        }
        for problem in &each.problems {
            let labels = [&labels[..], &[("problem", problem.name().to_owned())]].concat();
            gauge!("kafka08_group_problem", &labels).set(1);
        }
    }
}
