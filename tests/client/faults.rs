//! Reading from brokers that die, move, fall silent or lie.

use std::time::Duration;

use kafka08::client::{self, Error, FetchConfig, Producer, ProducerConfig, TopicPartition};
use kafka08::protocol::api::{FetchResponse, FetchedPartition, Topic};
use kafka08::protocol::{ApiKey, ErrorCode, Response};
use kafka08::testkit::{Fault, Matcher, Proxy, Sandbox};

use super::support::*;
use crate::harness::{Cluster, Servers, run, wait_until};
use crate::on_both;

on_both!(
    reading_goes_on_through_cut_refused_and_silent_connections,
    a_cluster_that_never_answered_is_an_error_that_names_its_address,
    a_silent_seed_does_not_hide_one_that_answers,
    zookeepers_port_given_as_a_brokers_is_an_error_that_says_so,
);

async fn reading_goes_on_through_cut_refused_and_silent_connections(cluster: &Cluster) {
    let (partition, (proxy, config)) = (new_partition(cluster).await, behind_proxy(cluster));
    let client = connect(cluster, config.socket_timeout(Duration::from_millis(300)));
    let mut reader = reader_on(client, FetchConfig::default(), &partition, 0..i64::MAX);
    for (step, value) in numbers(0..5).into_iter().enumerate() {
        let connections = proxy.connections();
        match step {
            0 => {}
            1 => proxy.cut(),
            2 => proxy.hang_up(),
            3 => proxy.black_hole(),
            _ => proxy.lose_reply(),
        }
        write(cluster, &partition, &[&value]).await;
        wait_until("it dials again", async || step == 0 || proxy.connections() > connections).await;
        proxy.heal().unwrap();
        assert_eq!(read(&mut reader, 1).await, [value]);
    }
}

async fn a_cluster_that_never_answered_is_an_error_that_names_its_address(cluster: &Cluster) {
    let (proxy, _) = behind_proxy(cluster);
    for fault in [Proxy::refuse, Proxy::black_hole] {
        proxy.heal().unwrap();
        fault(&proxy);
        let client = client::Cluster::new(&proxy.address(), impatient()).unwrap();
        let partition = TopicPartition::new("t", 0);
        let producer = Producer::new(client.clone(), ProducerConfig::default()).unwrap();
        let reader = reader_on(client.clone(), FetchConfig::default(), &partition, 0..1);
        let (asked, sent, (_, read)) =
            tokio::join!(client.metadata(), producer.send(record_for(&partition)), drain(reader));
        for error in [asked.unwrap_err(), sent.unwrap_err(), read.unwrap()] {
            assert!(error.to_string().contains(&proxy.address()), "{error}");
        }
    }
}

async fn a_silent_seed_does_not_hide_one_that_answers(cluster: &Cluster) {
    let (partition, (proxy, _)) = (new_partition(cluster).await, behind_proxy(cluster));
    proxy.black_hole();
    let seeds = format!("{},{}", proxy.address(), cluster.brokers());
    // The order of the seeds is random.
    while proxy.connections() == 0 {
        let config = quick().connect_timeout(Duration::from_secs(3600));
        let client = client::Cluster::new(&seeds, config).unwrap();
        assert_eq!(client.partitions(&partition.topic).await.unwrap().len(), 1);
    }
}

async fn zookeepers_port_given_as_a_brokers_is_an_error_that_says_so(cluster: &Cluster) {
    let config = quick().connect_timeout(Duration::from_secs(1));
    let client = client::Cluster::new(cluster.zookeeper(), config).unwrap();
    let error = client.metadata().await.unwrap_err().to_string();
    assert!(error.contains(cluster.zookeeper()) && error.contains("ZooKeeper"), "{error}");
}

#[test]
#[ignore = "needs real servers"]
fn records_flow_through_the_death_of_a_real_leader() {
    run(async || {
        let mut servers = Servers::builder().brokers(2).start().await;
        let mut flow = Flow::start(servers.cluster()).await;
        servers.kill_broker(0);
        flow.finish(servers.cluster()).await;

        // The dead replica makes this error 9.
        let metadata = connect(servers.cluster(), quick()).metadata().await.unwrap();
        let known = &metadata.partitions(&flow.partition.topic).unwrap()[0];
        assert_eq!((known.error, known.leader), (ErrorCode::REPLICA_NOT_AVAILABLE, 1));
    });
}

#[test]
fn records_flow_while_brokers_still_name_a_dead_leader() {
    run(async || {
        let cluster = Cluster::sandbox(2);
        let mut flow = Flow::start(&cluster).await;
        cluster.as_sandbox().freeze_metadata(3);
        cluster.as_sandbox().stop_broker(0).unwrap();
        flow.finish(&cluster).await;
        assert_eq!(cluster.as_sandbox().pending_faults(), 0);
    });
}

#[test]
fn records_flow_through_a_move_of_the_leader() {
    run(async || {
        let cluster = Cluster::sandbox(2);
        let mut flow = Flow::start(&cluster).await;
        cluster.as_sandbox().move_leader(&flow.partition.topic, 0, 1).unwrap();
        flow.finish(&cluster).await;
    });
}

#[test]
fn a_silent_leader_is_left_once_another_broker_names_its_successor() {
    run(async || {
        let cluster = Cluster::sandbox(2);
        let sandbox = cluster.as_sandbox();
        let partition = TopicPartition::new(cluster.create_topic_with(1, 2, &[]).await, 0);
        write(&cluster, &partition, &["a"]).await;
        sandbox.intercept(Matcher::api(ApiKey::Fetch).broker(0), 1, Fault::Raw(Vec::new()));
        let client = connect(&cluster, quick().socket_timeout(Duration::from_secs(3600)));
        let reader = reader_on(client, FetchConfig::default(), &partition, 0..1);
        wait_until("it has asked the leader", async || sandbox.pending_faults() == 0).await;
        sandbox.move_leader(&partition.topic, 0, 1).unwrap();
        assert_eq!(read_all(reader).await, ["a"]);
    });
}

#[test]
fn a_broker_that_comes_back_from_a_long_outage_may_at_first_know_no_topic() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (sandbox, partition) = (cluster.as_sandbox(), new_partition(&cluster).await);
        let client = connect(&cluster, impatient());
        let mut reader = reader_on(client, FetchConfig::default(), &partition, 0..2);
        sandbox.append(&partition.topic, 0, ["0"]).unwrap();
        assert_eq!(read(&mut reader, 1).await, ["0"]);

        // The pauses between these add up to more than the client's patience.
        sandbox.intercept(ApiKey::Metadata, 14, Fault::Cut);
        sandbox.intercept(ApiKey::Metadata, 1, Fault::Body(vec![0; 8]));
        sandbox.intercept(ApiKey::Fetch, 1, Fault::Cut);
        wait_until("it has met every fault", async || sandbox.pending_faults() == 0).await;
        sandbox.append(&partition.topic, 0, ["1"]).unwrap();
        assert_eq!(read_all(reader).await, ["1"]);
    });
}

#[test]
fn records_flow_under_metadata_error_9() {
    run(async || {
        let cluster = Cluster::sandbox(2);
        let fault = Fault::Error(ErrorCode::REPLICA_NOT_AVAILABLE);
        let partition = TopicPartition::new(cluster.create_topic_with(1, 2, &[]).await, 0);
        cluster.as_sandbox().intercept(ApiKey::Metadata, 1000, fault);
        write(&cluster, &partition, &["a"]).await;
        assert_eq!(contents(&cluster, &partition).await, ["a"]);
        assert!((1..1000).contains(&cluster.as_sandbox().pending_faults()));
    });
}

/// A producer and a reader in mid-work on a partition that broker 0 leads and broker 1 follows.
struct Flow {
    partition: TopicPartition,
    producer: Producer,
    reader: client::PartitionReader,
}

impl Flow {
    async fn start(cluster: &Cluster) -> Self {
        let partition = TopicPartition::new(cluster.create_topic_with(1, 2, &[]).await, 0);
        let config = ProducerConfig::default().batch_records(Some(10));
        let producer = Producer::new(connect(cluster, quick()), config).unwrap();
        let reader = reader(cluster, FetchConfig::default(), &partition, 0..i64::MAX);
        let mut flow = Self { partition, producer, reader };
        flow.send(0..100).await;
        assert_eq!(read(&mut flow.reader, 100).await, numbers(0..100));
        flow.send(100..500).await;
        flow
    }

    async fn send(&self, range: std::ops::Range<i64>) {
        for value in numbers(range) {
            self.producer.send(record_for(&self.partition).value(&value)).await.unwrap();
        }
    }

    /// A retry may write a batch twice, but the reader must give exactly what the log holds.
    async fn finish(&mut self, cluster: &Cluster) {
        self.send(500..1000).await;
        self.producer.flush().await.unwrap();
        let log = contents(cluster, &self.partition).await;
        assert_eq!(read(&mut self.reader, log.len() - 100).await, log[100..]);
        assert_eq!(first_deliveries(log), numbers(0..1000));
    }
}

#[test]
fn a_host_name_that_does_not_resolve_is_named_and_can_be_mapped() {
    run(async || {
        // With an empty label it is no name at all, so no name server is asked.
        let sandbox = Sandbox::builder().advertised_host("no..name").topic("t", 1).start().unwrap();
        sandbox.append("t", 0, ["a"]).unwrap();
        let advertised = sandbox.brokers().replace("127.0.0.1", "no..name");
        let reader = |config| {
            let client = client::Cluster::new(&sandbox.brokers(), config).unwrap();
            reader_on(client, FetchConfig::default(), &TopicPartition::new("t", 0), 0..1)
        };
        let error = drain(reader(impatient())).await.1.unwrap().to_string();
        assert!(error.contains(&format!("address.map={advertised}=")), "{error}");

        let map = format!("{advertised}={}", sandbox.brokers()).parse().unwrap();
        assert_eq!(read_all(reader(quick().address_map(map))).await, ["a"]);
    });
}

#[test]
fn garbage_and_silence_are_retried_and_never_delivered() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        write(&cluster, &partition, &numbers(0..3)).await;
        let mut random = fastrand::Rng::with_seed(8);
        let mut faults = vec![
            Fault::Raw(Vec::new()),
            Fault::Raw(b"HTTP/1.1 400 Bad Request\r\n\r\n".to_vec()),
            Fault::Raw(vec![0xff; 8]),
            Fault::Raw(vec![0, 0, 0, 8, 0, 0, 0, 0, 0, 0, 0, 0]),
            Fault::Body(Vec::new()),
            Fault::Body(i32::MAX.to_be_bytes().to_vec()),
        ];
        faults
            .extend((1..10).map(|len| Fault::Body((0..len * 7).map(|_| random.u8(..)).collect())));
        for fault in faults {
            for api in [ApiKey::Metadata, ApiKey::Offsets, ApiKey::Fetch] {
                cluster.as_sandbox().intercept(api, 1, fault.clone());
            }
            let client = connect(&cluster, quick().socket_timeout(Duration::from_millis(200)));
            let held = client.held_offsets(std::slice::from_ref(&partition)).await.unwrap();
            let reader =
                reader_on(client, FetchConfig::default(), &partition, held[&partition].clone());
            assert_eq!(read_all(reader).await, numbers(0..3), "{fault:?}");
            assert_eq!(cluster.as_sandbox().pending_faults(), 0);
        }
    });
}

#[test]
fn replies_that_miss_the_question_are_retried() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        write(&cluster, &partition, &numbers(0..3)).await;
        for fault in [
            fetch_reply(&TopicPartition::new("other", 0), 9, plain_set(0..9)),
            fetch_reply(&TopicPartition::new(partition.topic.clone(), 1), 9, plain_set(0..9)),
            fetch_reply(&partition, 3, Vec::new()),
            Fault::Error(ErrorCode::OFFSET_OUT_OF_RANGE),
            Fault::Error(ErrorCode::UNKNOWN),
        ] {
            cluster.as_sandbox().intercept(ApiKey::Fetch, 3, fault);
            assert_eq!(contents(&cluster, &partition).await, numbers(0..3));
            assert_eq!(cluster.as_sandbox().pending_faults(), 0);
        }
    });
}

#[test]
fn an_unknown_error_while_finding_the_ends_is_retried() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        cluster.as_sandbox().intercept(ApiKey::Offsets, 5, Fault::Error(ErrorCode::UNKNOWN));
        assert_eq!(held(&cluster, &partition).await, 0..0);
        assert_eq!(cluster.as_sandbox().pending_faults(), 0);
    });
}

#[test]
fn a_single_lookup_asks_twice_more_after_an_unknown_error_and_then_reports_it() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let topic = cluster.create_topic(3).await;
        let partitions = [0, 1, 2].map(|number| TopicPartition::new(&*topic, number));
        for (count, partition) in (1..).zip(&partitions) {
            write(&cluster, partition, &numbers(0..count)).await;
        }
        let client = connect(&cluster, quick());
        for (times, expected) in [(2, Ok(2)), (3, Err(ErrorCode::UNKNOWN))] {
            let lookups = Matcher::api(ApiKey::Offsets).partition(1);
            cluster.as_sandbox().intercept(lookups, times, Fault::Error(ErrorCode::UNKNOWN));
            let held =
                client.try_held_up_to(&partitions.iter().map(|it| (it.clone(), 0)).collect()).await;
            let ends = held.into_values().map(|held| match held {
                Err(Error::ReadFailed { .. }) => Err(ErrorCode::UNKNOWN),
                held => Ok(held.unwrap().end),
            });
            assert_eq!(Vec::from_iter(ends), [Ok(1), expected, Ok(3)]);
            assert_eq!(cluster.as_sandbox().pending_faults(), 0);
        }
    });
}

#[test]
fn offsets_that_go_back_are_an_error_even_when_skipping() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        for (offsets, sound) in [
            (vec![1, 2], vec![]),
            (vec![5, 6, 5, 6], vec!["5", "6"]),
            (vec![5, 6, 6], vec!["5", "6"]),
        ] {
            let fault = fetch_reply(&partition, 9, plain_set(offsets));
            cluster.as_sandbox().intercept(ApiKey::Fetch, 1, fault);
            let config = FetchConfig::default().skip_corrupt(true).queued_chunks(1);
            let (chunks, error) = drain(reader(&cluster, config, &partition, 5..9)).await;
            assert_eq!(values(&chunks), sound);
            assert!(matches!(error, Some(Error::Corrupt { .. })), "{error:?}");
        }
    });
}

#[test]
fn a_broker_that_withholds_what_it_claims_to_hold_is_left_for_the_new_leader() {
    run(async || {
        let cluster = Cluster::sandbox(2);
        let (sandbox, partition) = (cluster.as_sandbox(), new_partition(&cluster).await);
        write(&cluster, &partition, &numbers(0..3)).await;
        let fetches = Matcher::api(ApiKey::Fetch).broker(0);
        sandbox.intercept(fetches, 1000, fetch_reply(&partition, 3, Vec::new()));
        let reader = reader(&cluster, FetchConfig::default(), &partition, 0..3);
        wait_until("it has asked again", async || sandbox.pending_faults() < 998).await;
        sandbox.move_leader(&partition.topic, 0, 1).unwrap();
        assert_eq!(read_all(reader).await, numbers(0..3));
        assert!(sandbox.pending_faults() > 900);
    });
}

pub(crate) fn fetch_reply(about: &TopicPartition, high_watermark: i64, set: Vec<u8>) -> Fault {
    let (partition, error, messages) = (about.partition, ErrorCode::NONE, set.into());
    let part = FetchedPartition { partition, error, high_watermark, messages, ..<_>::default() };
    answer_with(Response::Fetch(FetchResponse {
        topics: Topic::group([(&*about.topic, part)]),
        ..<_>::default()
    }))
}
