//! The settings of the JVM's consumer.

use kafka08::client::{Properties, Settings};
use kafka08::consumer::{Consumer, ConsumerConfig};

use super::support::{Group, assert_mentions, produce};
use crate::harness::Cluster;
use crate::on_both;

on_both!(a_member_runs_on_every_setting_of_the_jvm, a_bad_setting_is_refused_by_name);

/// Every key of Kafka 0.8.2.2, with its default where that is a value here too, and another value.
const JVM_SETTINGS: [(&str, Option<&str>, &str); 28] = [
    ("group.id", None, "g"),
    ("zookeeper.connect", None, "127.0.0.1:2181"),
    ("consumer.id", None, "me"),
    ("client.id", None, "me"),
    ("zookeeper.session.timeout.ms", Some("6000"), "30000"),
    ("zookeeper.connection.timeout.ms", None, "30000"),
    ("zookeeper.sync.time.ms", Some("2000"), "200"),
    ("socket.timeout.ms", Some("30000"), "40000"),
    ("socket.receive.buffer.bytes", Some("65536"), "1024"),
    ("fetch.message.max.bytes", Some("1048576"), "4096"),
    ("fetch.min.bytes", Some("1"), "64"),
    ("fetch.wait.max.ms", Some("100"), "10"),
    ("num.consumer.fetchers", None, "4"),
    ("queued.max.message.chunks", Some("2"), "10"),
    ("auto.commit.enable", Some("true"), "false"),
    ("auto.commit.interval.ms", Some("60000"), "1000"),
    ("auto.offset.reset", None, "smallest"),
    ("rebalance.max.retries", Some("4"), "10"),
    ("rebalance.backoff.ms", Some("2000"), "100"),
    ("refresh.leader.backoff.ms", Some("200"), "50"),
    ("consumer.timeout.ms", Some("-1"), "60000"),
    ("offsets.storage", Some("zookeeper"), "KAFKA"),
    ("dual.commit.enabled", Some("true"), "false"),
    ("offsets.channel.backoff.ms", Some("1000"), "100"),
    ("offsets.channel.socket.timeout.ms", Some("10000"), "30000"),
    ("offsets.commit.max.retries", Some("5"), "1"),
    ("exclude.internal.topics", Some("true"), "false"),
    ("partition.assignment.strategy", Some("range"), "roundrobin"),
];

#[test]
fn every_setting_of_the_jvm_takes_effect_or_says_why_not() {
    let config_with = |key, value| {
        let config = ConsumerConfig::from_properties(&Properties::from([(key, value)]));
        format!("{:?}", config.unwrap())
    };
    let (known, defaults) =
        (ConsumerConfig::describe(), format!("{:?}", ConsumerConfig::default()));
    for (key, default, other) in JVM_SETTINGS {
        let row = known.iter().find(|row| row.keys.contains(&key)).expect(key);
        assert!(!row.doc.is_empty(), "{key}");
        assert_eq!(config_with(key, other) != defaults, row.default.is_some(), "{key}");
        if let Some(default) = default {
            assert_eq!(config_with(key, default), defaults, "{key}");
        }
    }
}

async fn a_member_runs_on_every_setting_of_the_jvm(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 1).await;
    // All but the group and its ZooKeeper.
    let settings: Vec<_> = JVM_SETTINGS[2..].iter().map(|&(key, _, other)| (key, other)).collect();
    let app = group.join("overridden", &topic, &settings).await;
    app.wait_for(&topic, 0, 0).await;
    app.consumer.commit_done().await.unwrap();
    assert_eq!(group.members().await, ["me"]);
}

async fn a_bad_setting_is_refused_by_name(cluster: &Cluster) {
    let settings = [
        ("group.id", ""),
        ("group.id", "a/b"),
        ("consumer.id", ".."),
        ("zookeeper.connect", ""),
        ("fetch.memory.bytes", "0"),
    ];
    for (key, value) in settings {
        let config = Group::new(cluster).config("a", &[(key, value)]);
        assert_mentions(&Consumer::connect(config).await.unwrap_err(), &[key]);
    }
}
