//! Brokers that keep their sockets open and answer nothing.

use std::time::{Duration, Instant};

use kafka08::client::{self, ClientConfig, Error, Producer, ProducerConfig, TopicPartition};
use kafka08::protocol::ApiKey;
use kafka08::protocol::api::MetadataRequest;
use kafka08::testkit::{Fault, Matcher};
use tokio::time::timeout;

use super::support::*;
use crate::harness::{Cluster, Process, Servers, run, wait_for, wait_until};
use crate::program::support::{Ended, on_brokers};

/// Below every timeout that could also end the wait for a silent broker.
const BEFORE_ANY_TIMEOUT: Duration = Duration::from_secs(9);

fn silence() -> Fault {
    Fault::Raw(Vec::new())
}

/// Runs `work` while broker 0 ignores its `api`, and makes broker 1 the leader once it has asked.
async fn across_an_election<T>(
    cluster: &Cluster,
    partition: &TopicPartition,
    api: ApiKey,
    work: impl Future<Output = T>,
) -> T {
    across_an_election_after(cluster, partition, api, || {}, work).await
}

/// The same, and calls `prepare` just before the election.
async fn across_an_election_after<T>(
    cluster: &Cluster,
    partition: &TopicPartition,
    api: ApiKey,
    prepare: impl FnOnce(),
    work: impl Future<Output = T>,
) -> T {
    let sandbox = cluster.as_sandbox();
    sandbox.move_leader(&partition.topic, 0, 0).unwrap();
    sandbox.intercept(Matcher::api(api).broker(0), 1, silence());
    let elect = async {
        wait_until("the fault has fired", async || sandbox.pending_faults() == 0).await;
        prepare();
        sandbox.move_leader(&partition.topic, 0, 1).unwrap();
    };
    let (outcome, ()) = tokio::join!(timeout(BEFORE_ANY_TIMEOUT, work), elect);
    outcome.expect("it should leave the silent broker")
}

#[test]
fn a_producer_leaves_a_silent_leader_that_was_replaced() {
    run(async || {
        let cluster = Cluster::sandbox(3);
        let (partition, sent) = (new_partition(&cluster).await, numbers(0..10));
        let singly = ProducerConfig::default().batch_records(Some(1));
        let writing = write_with(&cluster, singly, &partition, &sent);
        across_an_election(&cluster, &partition, ApiKey::Produce, writing).await;
        assert_eq!(contents(&cluster, &partition).await, sent);
    });
}

#[test]
fn offset_lookups_leave_a_silent_leader_that_was_replaced() {
    run(async || {
        let cluster = Cluster::sandbox(3);
        let (partition, api) = (new_partition(&cluster).await, ApiKey::Offsets);
        write(&cluster, &partition, &["a"]).await;
        let held = across_an_election(&cluster, &partition, api, held(&cluster, &partition));
        assert_eq!(held.await, 0..1);

        let client = connect(&cluster, quick());
        let tried =
            across_an_election(&cluster, &partition, api, client.try_held_offsets(&partition));
        assert_eq!(tried.await.unwrap(), 0..1);
    });
}

#[test]
fn the_new_leader_is_found_while_all_metadata_still_names_the_old_one() {
    run(async || {
        let cluster = Cluster::sandbox(3);
        let partition = TopicPartition::new(cluster.create_topic_with(1, 3, &[]).await, 0);
        let sandbox = cluster.as_sandbox();
        let freeze = || sandbox.freeze_metadata(1000);
        let writing = write(&cluster, &partition, &["a"]);
        across_an_election_after(&cluster, &partition, ApiKey::Produce, freeze, writing).await;
        assert_eq!(sandbox.offsets(&partition.topic, 0).unwrap(), 0..1);
    });
}

#[test]
fn a_new_client_finds_the_leader_while_all_metadata_names_none() {
    run(async || {
        let cluster = Cluster::sandbox(3);
        let partition = TopicPartition::new(cluster.create_topic_with(1, 3, &[]).await, 0);
        let sandbox = cluster.as_sandbox();
        sandbox.remove_leader(&partition.topic, 0).unwrap();
        sandbox.freeze_metadata(1000);
        sandbox.move_leader(&partition.topic, 0, 1).unwrap();
        let write_and_read = async {
            write(&cluster, &partition, &["a"]).await;
            contents(&cluster, &partition).await
        };
        assert_eq!(timeout(BEFORE_ANY_TIMEOUT, write_and_read).await.unwrap(), ["a"]);
    });
}

#[test]
fn a_slow_leader_is_waited_for_and_gets_each_record_once() {
    run(async || {
        let cluster = Cluster::sandbox(3);
        let partition = TopicPartition::new(cluster.create_topic_with(1, 3, &[]).await, 0);
        cluster.as_sandbox().intercept(ApiKey::Produce, 1, Fault::Delay(Duration::from_secs(4)));
        write(&cluster, &partition, &["a"]).await;
        assert_eq!(requests(&cluster, ApiKey::Produce), 1);
        assert_eq!(cluster.as_sandbox().pending_faults(), 0);
    });
}

#[test]
fn one_dead_connection_does_not_use_the_whole_deadline() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (partition, sandbox) = (new_partition(&cluster).await, cluster.as_sandbox());
        let client = connect(&cluster, quick().connect_timeout(Duration::from_secs(4)));
        sandbox.intercept(ApiKey::Metadata, 1, silence());
        client.metadata().await.unwrap();
        assert_eq!(sandbox.pending_faults(), 0);

        let config = ProducerConfig::default()
            .request_timeout(Duration::from_secs(1))
            .delivery_timeout(Duration::from_secs(10));
        sandbox.intercept(ApiKey::Produce, 1, silence());
        let producer = Producer::new(connect(&cluster, quick()), config).unwrap();
        producer.send(record_for(&partition).value("a")).await.unwrap().await.unwrap();
        assert_eq!(sandbox.pending_faults(), 0);
    });
}

#[test]
fn metadata_does_not_wait_behind_a_write() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (partition, sandbox) = (new_partition(&cluster).await, cluster.as_sandbox());
        let client = connect(&cluster, quick().connect_timeout(Duration::from_secs(60)));
        let producer = Producer::new(client.clone(), ProducerConfig::default()).unwrap();
        sandbox.intercept(ApiKey::Produce, 1, silence());
        producer.send(record_for(&partition)).await.unwrap();
        wait_until("the write is under way", async || sandbox.pending_faults() == 0).await;
        timeout(BEFORE_ANY_TIMEOUT, client.metadata()).await.unwrap().unwrap();
    });
}

#[test]
fn a_seed_that_dropped_out_is_not_asked_first_when_it_returns() {
    run(async || {
        let cluster = Cluster::sandbox(2);
        let (_, sandbox) = (new_partition(&cluster).await, cluster.as_sandbox());
        let seed = cluster.brokers().split(',').next().unwrap();
        let client = client::Cluster::new(seed, quick()).unwrap();
        client.metadata().await.unwrap();
        sandbox.stop_broker(0).unwrap();
        assert_eq!(client.metadata().await.unwrap().brokers().len(), 1);

        sandbox.restart_broker(0).unwrap();
        // It answers, with no broker and no topic.
        sandbox.intercept(Matcher::api(ApiKey::Metadata).broker(0), 1, Fault::Body(vec![0; 8]));
        assert_eq!(client.metadata().await.unwrap().brokers().len(), 2);
        assert_eq!(sandbox.pending_faults(), 1);
        // The fault does fire for a client that asks the seed.
        let seed = seed.parse().unwrap();
        assert!(client.call(&seed, MetadataRequest::default()).await.unwrap().brokers.is_empty());
    });
}

#[test]
#[ignore = "needs real servers"]
fn writes_and_lookups_go_on_when_a_frozen_leader_is_replaced() {
    run(async || {
        let mut servers = Servers::builder().brokers(3).start().await;
        let topic = servers.cluster().create_topic_with(1, 3, &[]).await;
        let (partition, sent) = (TopicPartition::new(&*topic, 0), numbers(0..2000));
        let leader = servers.cluster().leader(&topic, 0).await.unwrap();
        let client = connect(servers.cluster(), ClientConfig::default());
        let end = async || {
            let held = client.held_offsets(std::slice::from_ref(&partition)).await?;
            Ok::<_, Error>(held[&partition].end)
        };
        let mut produce =
            Process::spawn(&mut on_brokers(servers.cluster(), &format!("produce -t {topic}")));
        produce.write((sent[..1000].join("\n") + "\n").as_bytes());
        wait_until("the first half is written", async || end().await.unwrap() >= 1000).await;

        servers.freeze_broker(leader);
        produce.write(sent[1000..].join("\n").as_bytes());
        let znodes = servers.cluster().znodes();
        let election = wait_for("another leader is elected", async || {
            let state = znodes.partition_state(&topic, 0).await?;
            (state["leader"] != leader).then(Instant::now)
        });
        let one_try = async {
            // It does not retry, and the partition can be without a leader for a moment.
            let end = client.try_held_offsets(&partition).await;
            assert!(matches!(end, Ok(_) | Err(Error::Partition { .. })), "{end:?}");
            Instant::now()
        };
        let (elected, written, looked_up, ends_found) = tokio::join!(
            election,
            async { (Ended::of(&mut produce).await.text(), Instant::now()).1 },
            async { (end().await.unwrap(), Instant::now()).1 },
            one_try,
        );
        let delays = [written, looked_up, ends_found].map(|done| done.duration_since(elected));
        println!("after the election, produce, held_offsets and one_try took {delays:?}");
        // Waiting for any timeout of the frozen broker's connection would take longer.
        assert!(delays.iter().all(|delay| *delay < Duration::from_secs(5)), "{delays:?}");

        servers.thaw_broker(leader);
        let offsets = 0..end().await.unwrap();
        let log = read_all(reader_on(client, Default::default(), &partition, offsets)).await;
        assert_eq!(first_deliveries(log), sent);
    });
}
