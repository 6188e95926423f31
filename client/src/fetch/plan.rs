//! Decides what the next request to one broker asks for.

use std::collections::HashMap;
use std::time::Duration;

use kafka08_protocol::api::{CLIENT_REPLICA_ID, FetchPartition, FetchRequest, Topic};
use tokio::time::Instant;

use super::cursor::{Blocked, Cursor, PartitionRequest, Priority};
use super::{FetchConfig, IsolationLevel};
use crate::TopicPartition;

pub(super) struct Plan {
    /// What is asked of each partition, with the index of its cursor.
    pub(super) partition_requests: HashMap<TopicPartition, (usize, PartitionRequest)>,
    pub(super) request: FetchRequest,
}

/// Builds the next request from those `cursors` for which memory can be reserved, starting with the
/// ones that have waited longest.
pub(super) fn plan(
    cursors: &mut [Cursor],
    config: &FetchConfig,
    max_frame_bytes: usize,
    now: Instant,
) -> Plan {
    cursors.sort_by_key(|cursor| (cursor.priority, cursor.last_turn));
    let mut partition_requests = HashMap::new();
    let mut wanted = Vec::new();
    let mut reply_bytes = 0;
    let mut max_wait = config.max_wait;

    for (index, cursor) in cursors.iter_mut().enumerate() {
        if partition_requests.contains_key(&cursor.partition) {
            continue;
        }
        let least_bytes = if cursor.priority == Priority::Alone { max_frame_bytes } else { 0 };
        let likely_bytes = |requested: &PartitionRequest| requested.max_bytes.max(least_bytes);
        match cursor.prepare_request(config, now) {
            // The other half of the frame is left for names and headers.
            Ok(requested)
                if partition_requests.is_empty()
                    || reply_bytes + likely_bytes(&requested) <= max_frame_bytes / 2 =>
            {
                reply_bytes += likely_bytes(&requested);
                cursor.watched_until = now;
                if cursor.is_new || cursor.is_checking() {
                    max_wait = Duration::ZERO;
                }
                if !cursor.is_checking() {
                    cursor.last_turn = now;
                }
                let TopicPartition { topic, partition } = &cursor.partition;
                let (offset, max_bytes) = (requested.offset, saturate(requested.max_bytes));
                wanted.push((&**topic, FetchPartition::new(*partition, offset, max_bytes)));
                partition_requests.insert(cursor.partition.clone(), (index, requested));
            }
            Ok(_) | Err(Blocked::NoMemory) if !cursor.is_behind => {}
            // This partition has records to fetch but no free memory. Shorten the broker's wait, so
            // that idle partitions do not delay it once memory is freed. The longer it has been
            // blocked, the longer the wait may be.
            _ => {
                max_wait = max_wait.min((now - cursor.watched_until).max(Duration::from_millis(1)))
            }
        }
    }
    let request = FetchRequest {
        replica_id: CLIENT_REPLICA_ID,
        max_wait_ms: saturate(max_wait.as_millis()),
        min_bytes: saturate(config.min_bytes),
        max_bytes: saturate(reply_bytes.min(max_frame_bytes / 2).max(1)),
        read_committed: config.isolation_level == IsolationLevel::ReadCommitted,
        topics: Topic::group(wanted),
        ..FetchRequest::default()
    };
    Plan { partition_requests, request }
}

fn saturate(number: impl TryInto<i32>) -> i32 {
    number.try_into().unwrap_or(i32::MAX)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::sync::mpsc;

    use super::super::budget::{Budget, StreamMemory};
    use super::*;
    use crate::RetryPolicy;
    use crate::fetch::Tracker;

    const MIB: usize = 1 << 20;

    fn cursors(count: i32, memory_bytes: usize, is_behind: bool) -> Vec<Cursor> {
        let memory = Arc::new(StreamMemory::new(memory_bytes, Arc::default()));
        let new = |partition| {
            let mut cursor = Cursor::new(
                Arc::new(Tracker::new("", TopicPartition::new("t", partition))),
                0..i64::MAX,
                memory.clone(),
                Budget::new(2, Arc::default()),
                mpsc::unbounded_channel().0,
                RetryPolicy::new(Duration::ZERO),
            );
            (cursor.is_new, cursor.is_behind) = (false, is_behind);
            cursor
        };
        (0..count).map(new).collect()
    }

    fn plan_after(cursors: &mut [Cursor], millis: u64) -> Plan {
        let latest = cursors.iter().map(|cursor| cursor.last_turn).max().unwrap();
        plan(cursors, &FetchConfig::default(), 100 * MIB, latest + Duration::from_millis(millis))
    }

    fn asked(plan: &Plan) -> Vec<i32> {
        Topic::flatten(&plan.request.topics).map(|(_, each)| each.partition).collect()
    }

    #[test]
    fn busy_partitions_take_turns_within_the_budget() {
        let mut cursors = cursors(9, 8 * MIB, true);
        assert_eq!(asked(&plan_after(&mut cursors, 1)), [0, 1, 2, 3, 4, 5]);
        assert_eq!(asked(&plan_after(&mut cursors, 1)), [6, 7, 8, 0, 1, 2]);
    }

    #[test]
    fn a_partition_that_was_left_out_goes_first_and_one_with_too_large_a_reply_goes_alone() {
        let mut cursors = cursors(3, 24 * MIB, true);
        cursors[2].priority = Priority::First;
        assert_eq!(asked(&plan_after(&mut cursors, 1)), [2, 0, 1]);
        cursors[2].priority = Priority::Alone;
        assert_eq!(asked(&plan_after(&mut cursors, 1)), [1]);
    }

    #[test]
    fn a_thousand_idle_partitions_fit_in_one_request() {
        let plan = plan_after(&mut cursors(1000, 24 * MIB, false), 1);
        assert_eq!((plan.partition_requests.len(), plan.request.max_wait_ms), (1000, 100));
        assert!(
            plan.partition_requests
                .values()
                .map(|(_, requested)| requested.max_bytes)
                .sum::<usize>()
                <= 6 * MIB
        );
    }

    #[test]
    fn a_partition_that_waits_for_its_stream_shortens_the_wait_for_the_others() {
        let mut cursors = cursors(1, 24 * MIB, true);
        let _queued = [plan_after(&mut cursors, 1), plan_after(&mut cursors, 1)];
        for (held_up, max_wait) in [(0, 1), (20, 20), (5000, 100)] {
            let plan = plan_after(&mut cursors, held_up);
            assert_eq!((plan.partition_requests.len(), plan.request.max_wait_ms), (0, max_wait));
        }
    }
}
