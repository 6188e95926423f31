//! Keeps the target's topics in step with the source's settings while a member runs.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Context;
use crate::CopyError;

/// How often each topic's settings are read in the source's ZooKeeper.
const SOURCE_INTERVAL: Duration = Duration::from_secs(3);
/// How often they are compared with the target's although they have not changed.
const TARGET_INTERVAL: Duration = Duration::from_secs(60);

pub(super) async fn follow_settings(context: &Context) -> Infallible {
    // For each topic, the version of its settings at the last comparison, and the time of that.
    let mut compared = HashMap::new();
    loop {
        sleep(SOURCE_INTERVAL).await;
        for topic in context.topics.prepared_topics() {
            let node = context.admin.read_node(&["config", "topics", &topic]).await;
            let version = node.ok().flatten().map(|(_, version)| version);
            let is_recent =
                |(then, at): &(_, Instant)| *then == version && at.elapsed() < TARGET_INTERVAL;
            if compared.get(&topic).is_some_and(is_recent) {
                continue;
            }
            match context.topics.follow(&topic).await {
                Err(error) if error.is_retriable() => continue,
                Err(error @ (CopyError::KeepsLess { .. } | CopyError::Target(_))) => {
                    context.progress.add_error(error);
                }
                // The partitions meet every other error themselves.
                _ => {}
            }
            compared.insert(topic, (version, Instant::now()));
        }
    }
}
