//! The ways of other releases, imitated so that the default tests see them.

use kafka08::client::{Error, Producer, ProducerConfig};
use kafka08::protocol::{ApiKey, Codec, ErrorCode};
use kafka08::testkit::Fault;

use super::join;
use crate::client::support::*;
use crate::harness::{Cluster, run};

#[test]
fn lz4_is_not_sent_to_a_broker_before_0_8_2() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        // As 0.8.0 and 0.8.1 answer the probe.
        for fault in [Fault::Cut, Fault::Error(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)] {
            cluster.as_sandbox().intercept(ApiKey::OffsetFetch, 1, fault);
            let config = ProducerConfig::default().codec(Codec::Lz4);
            let producer = Producer::new(connect(&cluster, quick()), config).unwrap();
            let outcome = producer.send(record_for(&partition)).await.unwrap().await;
            assert!(matches!(outcome, Err(Error::BrokerTooOld { .. })), "{outcome:?}");
        }
        assert_eq!(requests(&cluster, ApiKey::Produce), 0);
    });
}

#[test]
fn one_hang_up_does_not_make_a_broker_too_old_for_offsets_in_kafka() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let topic = cluster.create_topic(1).await;
        for (hang_ups, joins) in [(1, true), (2, false)] {
            cluster.as_sandbox().intercept(ApiKey::ConsumerMetadata, hang_ups, Fault::Cut);
            let group = cluster.unique("group");
            let outcome = join(&cluster, (&group, &topic), &[("offsets.storage", "kafka")]).await;
            let is_too_old = outcome.is_err_and(|error| error.to_string().contains("0.8.2"));
            assert_eq!(is_too_old, !joins);
        }
    });
}
