//! Times in `consume -o` and `group reset --to`, on segments whose files have known times.

use std::fs::File;
use std::time::{Duration, SystemTime};

use kafka08::{ProducerConfig, TopicPartition};

use super::support::*;
use crate::client::support::{numbers, write_with};
use crate::harness::{Servers, jvm, run};

/// 2016-03-01T09:00:00Z.
const NINE_O_CLOCK_MS: u64 = 1_456_822_800_000;
const HOUR_MS: u64 = 3_600_000;

#[test]
#[ignore = "needs real servers"]
fn a_time_starts_at_its_segment_and_never_later() {
    run(async || {
        let servers = Servers::builder().start().await;
        let cluster = servers.cluster();
        // Two records of 27 bytes in each segment, which are kept for ever.
        let config = [("segment.bytes", "60"), ("retention.ms", "9000000000000")];
        let topic = cluster.create_topic_with(1, 1, &config).await;
        let singly = ProducerConfig::default().batch_records(Some(1));
        write_with(cluster, singly, &TopicPartition::new(&*topic, 0), &numbers(0..10)).await;
        // The segments were last written at 9, 10, 11 and 12 o'clock, and now.
        for hour in 0..4 {
            let path = servers.partition_folder(0, &topic, 0).join(format!("{:020}.log", 2 * hour));
            let time =
                SystemTime::UNIX_EPOCH + Duration::from_millis(NINE_O_CLOCK_MS + hour * HOUR_MS);
            File::open(path).unwrap().set_modified(time).unwrap();
        }
        let half_past_ten = NINE_O_CLOCK_MS + 3 * HOUR_MS / 2;
        let consume =
            |flags: &str| ended(on_brokers(cluster, &format!("consume -t {topic} {flags}")));
        for (flags, expected) in [
            (&*format!("-e -o s@{half_past_ten}"), 4..10),
            ("-e -o 2016-03-01T11:00:00+01:00", 2..10),
            ("-e -o s@0", 0..10),
            ("-e -o 2100-01-01T00:00:00Z", 10..10),
            (&format!("-o e@{half_past_ten}"), 0..6),
            ("-o s@2016-03-01T09:30:00Z -o e@2016-03-01T11:30:00Z", 2..8),
        ] {
            let consumed = consume(flags).await;
            // Before or after all segments, there is no doubt.
            let is_exact = [0..10, 10..10].contains(&expected);
            consumed.assert(0, if is_exact { "" } else { "knows times only by segment" });
            assert_eq!(consumed.lines(), numbers(expected), "{flags}");
        }

        // Kafka's tool names the last segment that ends before the time, which has no record
        // of that time. The right one is the next.
        let time = half_past_ten.to_string();
        let arguments = ["--broker-list", cluster.brokers(), "--topic", &topic, "--time", &time];
        let theirs = jvm::tool("kafka.tools.GetOffsetShell", &arguments, b"").await;
        assert_eq!(theirs.trim(), format!("{topic}:0:2"));

        let on_group = |arguments: String| ended(on_zookeeper(cluster, &arguments));
        let reset = on_group(format!("group reset g -t {topic} --to 2016-03-01T10:30:00Z")).await;
        reset.assert(0, "starts early: up to 2 records");
        assert_eq!(on_group(format!("consume -G g -t {topic} -e")).await.lines(), numbers(4..10));
    });
}
