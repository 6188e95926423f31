//! SASL PLAIN, and ZooKeeper's digest authentication.

use kafka08::client::{Error, Producer, ProducerConfig, SecurityConfig, SecurityProtocol};
use kafka08::consumer::{self, Admin, ConsumerConfig};
use kafka08::testkit::Proxy;

use super::{is_before, join, next_value, on_real};
use crate::client::support::*;
use crate::harness::{Cluster, Servers, run, wait_until};

on_real!(a_digest_guards_a_groups_nodes_across_a_reconnect);

fn ann() -> SecurityConfig {
    SecurityConfig::plain("ann", "hunter2").protocol(Some(SecurityProtocol::SaslPlaintext))
}

async fn a_digest_guards_a_groups_nodes_across_a_reconnect(cluster: &Cluster) {
    for (acl, others_can_read) in [("readable", true), ("private", false)] {
        let (group, partition) = (cluster.unique("group"), new_partition(cluster).await);
        let (names, proxy) =
            ((&*group, &*partition.topic), Proxy::start(cluster.zookeeper()).unwrap());
        let settings = [
            ("zookeeper.connect", &*proxy.address()),
            ("zookeeper.digest", "ann:hunter2"),
            ("zookeeper.acl", acl),
        ];
        let (member, mut stream) = join(cluster, names, &settings).await.unwrap();
        for value in ["a", "b"] {
            let connections = proxy.connections();
            proxy.cut();
            wait_until("it reconnects", async || proxy.connections() > connections).await;
            write(cluster, &partition, &[value]).await;
            assert_eq!(next_value(&mut stream).await, value);
            stream.commit_all_lent().await.unwrap();
        }

        for stranger in ["", "ann:wrong"] {
            let error = join(cluster, names, &[("zookeeper.digest", stranger)]).await.unwrap_err();
            assert!(error.to_string().contains("check zookeeper.digest"), "{error}");
        }
        let admin = Admin::connect(ConsumerConfig::new(cluster.zookeeper(), "")).await.unwrap();
        assert_eq!(admin.describe_group(&group).await.is_ok(), others_can_read);
        admin.close().await;
        member.close().await.unwrap();

        write(cluster, &partition, &["c"]).await;
        let (successor, mut stream) = join(cluster, names, &settings).await.unwrap();
        assert_eq!(next_value(&mut stream).await, "c");
        successor.close().await.unwrap();
    }
}

#[test]
#[ignore = "needs real servers"]
fn sasl_plain_logs_in_again_after_a_reconnect() {
    run(async || {
        if is_before("0.10") {
            let config = impatient().security(ann());
            let error = connect(Cluster::real().await, config).metadata().await.unwrap_err();
            assert!(error.to_string().contains("needs Kafka 0.10 or later"), "{error}");
        } else {
            log_in(Servers::builder().sasl_user("ann", "hunter2").start().await.cluster()).await;
        }
    });
}

async fn log_in(cluster: &Cluster) {
    let node = cluster.znodes().get("/brokers/ids/0").await.unwrap();
    let listener = node.split("SASL_PLAINTEXT://").nth(1).unwrap().split('"').next().unwrap();
    let proxy = Proxy::start(listener).unwrap();
    let map = format!("{listener}={}", proxy.address());
    let (group, partition) = (cluster.unique("group"), new_partition(cluster).await);
    let names = (&*group, &*partition.topic);

    let config = quick().address_map(map.parse().unwrap());
    let as_ann = config.clone().security(ann());
    let client = |config| kafka08::client::Cluster::new(listener, config).unwrap();
    let producer = Producer::new(client(as_ann.clone()), ProducerConfig::default()).unwrap();
    let settings = |password| {
        [
            ("security.protocol", "sasl_plaintext"),
            ("sasl.username", "ann"),
            ("sasl.password", password),
            ("address.map", &map),
        ]
    };
    let (member, mut stream) = join(cluster, names, &settings("hunter2")).await.unwrap();
    for value in numbers(0..3) {
        proxy.cut();
        let connections = proxy.connections();
        producer.send(record_for(&partition).value(&value)).await.unwrap().await.unwrap();
        while next_value(&mut stream).await != value {}
        assert!(proxy.connections() >= connections + 2);
    }
    member.close().await.unwrap();

    let other = cluster.unique("group");
    let wrong = join(cluster, (&other, names.1), &settings("hunter3")).await.unwrap_err();
    assert!(matches!(wrong, consumer::Error::Client(Error::ConnectionDenied { .. })), "{wrong}");
    // The error is the last attempt's, so each needs time to fail even on a busy machine.
    let soon = quick().connect_timeout(std::time::Duration::from_secs(3));
    let anonymous = client(soon).metadata().await.unwrap_err();
    assert!(anonymous.to_string().contains("demands SASL"), "{anonymous}");
    let plain_port = connect(cluster, as_ann).metadata().await.unwrap_err();
    assert!(plain_port.to_string().contains("that port has no SASL"), "{plain_port}");
}
