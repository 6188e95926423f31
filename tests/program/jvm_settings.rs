//! The settings files and the topic filters of Kafka's own clients.

use std::collections::BTreeSet;
use std::fs;

use kafka08::client::{ClientConfig, NewRecord, Producer, ProducerConfig, Properties, Settings};
use kafka08::consumer::{Consumer, ConsumerConfig};

use super::support::*;
use crate::harness::jvm::{self, Api, Record, Subscription};
use crate::harness::{Cluster, Process, run, wait_until};
use crate::on_both;

on_both!(values_that_cannot_work_here_are_adjusted_with_a_notice);

/// These name the cluster and the group, so no other value can stand in for a bad one.
const NAMING_KEYS: [&str; 4] =
    ["group.id", "zookeeper.connect", "metadata.broker.list", "bootstrap.servers"];

#[test]
#[ignore = "needs Java"]
fn every_key_and_value_that_kafkas_classes_accept_is_accepted() {
    run(async || {
        let values = "|-2147483648|-1|0|1|2|100|400|30000|2147483647|9223372036854775807|true|false|\
                      all|sync|async|smallest|largest|KAFKA|roundrobin|Snappy|lz4|a:b c|java.lang.Long";
        let accepted = jvm::accepted_settings(&Vec::from_iter(values.split('|'))).await;
        let keys = BTreeSet::from_iter(accepted.iter().map(|[client, key, _]| (&**client, key)));
        let count = |wanted| keys.iter().filter(|(client, _)| *client == wanted).count();
        assert_eq!(["consumer", "scala", "java"].map(count), [28, 18, 23]);

        let cluster = Cluster::sandbox(1);
        let topic = cluster.create_topic(1).await;
        for [client, key, value] in accepted.iter().filter(|it| !NAMING_KEYS.contains(&&*it[1])) {
            let (case, properties) =
                (format!("{client}: {key}={value}"), Properties::from([(key, value)]));
            let known = match &**client {
                "consumer" => ConsumerConfig::describe(),
                _ => <(ClientConfig, ProducerConfig)>::describe(),
            };
            assert!(known.iter().any(|row| row.keys.contains(&&**key)), "{case}");
            if client == "consumer" {
                let mut config = ConsumerConfig::new(cluster.zookeeper(), "g");
                config.apply(&properties).expect(&case);
                // A millisecond is a valid time to connect in, and may well be too short.
                config.zookeeper.connection_timeout = Some(std::time::Duration::from_secs(60));
                Consumer::connect(config).await.expect(&case).close().await.expect(&case);
            } else {
                let (client, config) = Settings::from_properties(&properties).expect(&case);
                let brokers = kafka08::Cluster::new(cluster.brokers(), client).expect(&case);
                let producer = Producer::new(brokers, config).expect(&case);
                producer.send(NewRecord::to(&topic).key("k").value("v")).await.expect(&case);
                producer.flush().await.expect(&case);
            }
        }
    });
}

async fn values_that_cannot_work_here_are_adjusted_with_a_notice(cluster: &Cluster) {
    let (topic, group) = (cluster.create_topic(1).await, cluster.unique("group"));
    let folder = tempfile::tempdir().unwrap();
    let file = "zookeeper.session.timeout.ms=400\nzookeeper.sync.time.ms=200\n\
                topic.metadata.refresh.interval.ms=-1\nrequest.required.acks=2\n\
                request.timeout.ms=30000\npartitioner.class=com.example.ByRegion\n\
                queued.max.message.chunks=0\nzookeeper.connection.timeout.ms=30000\n";
    fs::write(folder.path().join("f"), file).unwrap();
    let call = async |arguments: String| {
        let mut command = on_zookeeper(cluster, &format!("{arguments} -t {topic} -F f"));
        let ended = ended_with_input(command.current_dir(&folder), b"a\n").await;
        assert!(!ended.stderr.contains("unknown setting"), "{}", ended.stderr);
        ended
    };
    let notice = r#"f, line 1: zookeeper.session.timeout.ms: "400" is taken as 2000"#;
    call("metadata".to_owned()).await.assert(0, notice);
    let verified = call(format!("verify . --up-to-group {group}")).await;
    assert_eq!(verified.stderr.matches(notice).count(), 1, "{}", verified.stderr);
    let produced = call("produce".to_owned()).await;
    for notice in ["only a failure", "in-sync", "raised to 60000"] {
        produced.assert(0, notice);
    }
    call("produce -X partitioner=string".to_owned()).await.text();
    assert_eq!(call(format!("consume -e -G {group}")).await.text(), "a\na\n");
    call("produce -X partitioner=strng".to_owned()).await.assert(2, "is not one of");
}

#[test]
#[ignore = "needs Java"]
fn a_scala_producers_file_puts_keys_where_that_producer_does() {
    run(async || {
        let (cluster, folder) = (Cluster::sandbox(1), tempfile::tempdir().unwrap());
        let settings =
            [("producer.type", "sync"), ("serializer.class", "kafka.serializer.StringEncoder")];
        let file = String::from_iter(settings.map(|(key, value)| format!("{key}={value}\n")));
        fs::write(folder.path().join("f"), file).unwrap();
        let keys = Vec::from_iter((0..30).map(|number| format!("customer-é{number}")));
        let placed = async |topic: &str| {
            let consume = on_brokers(&cluster, &format!(r"consume -t {topic} -e -f %k/%p\n"));
            BTreeSet::from_iter(ended(consume).await.lines())
        };

        let topic = cluster.create_topic(7).await;
        let record = |key: &String| Record {
            partition: 0,
            key: Some(key.clone().into_bytes()),
            value: Some(Vec::new()),
        };
        let mut scala = jvm::Producer::start(&cluster, Api::ScalaStrings, "none", &settings).await;
        scala.send(&topic, &Vec::from_iter(keys.iter().map(record))).await;
        let theirs = placed(&topic).await;

        let lines = String::from_iter(keys.iter().map(|key| format!("{key}:\n")));
        for (flags, agrees) in [("", true), ("-X partitioner=murmur2", false)] {
            let topic = cluster.create_topic(7).await;
            let mut produce =
                on_brokers(&cluster, &format!("produce -t {topic} -K : -F f {flags}"));
            let ended = ended_with_input(produce.current_dir(&folder), lines.as_bytes()).await;
            assert_eq!((ended.code, placed(&topic).await == theirs), (Some(0), agrees));
        }
    });
}

#[test]
#[ignore = "needs Java"]
fn a_jvm_member_reads_include_with_exclude_as_this_program_does() {
    run(async || {
        let cluster = Cluster::real().await;
        let (shared, left) = (cluster.create_topic(2).await, cluster.create_topic(2).await);
        let (group, topics) = (cluster.unique("group"), [(&*shared, 1), (&*left, 1)]);
        let filters = format!("--include {shared},{left} --exclude {left}");
        let consume = format!("consume -G {group} {filters} -X consumer.id=ours");
        let _ours = Process::spawn(&mut on_zookeeper(cluster, &consume));
        let owner = async |topic: &str, partition: i32| {
            let node = format!("/consumers/{group}/owners/{topic}/{partition}");
            cluster.znodes().get(&node).await.unwrap_or_default()
        };
        wait_until("it owns a topic", async || owner(&shared, 1).await.contains("ours")).await;
        assert_eq!(owner(&left, 0).await, "");

        let settings = [("consumer.id", "theirs"), ("rebalance.max.retries", "30")];
        let _jvm =
            jvm::Consumer::join(cluster, &group, Subscription::Topics(&topics), &settings).await;
        let expected = [
            (&shared, 0, "ours"),
            (&shared, 1, "theirs"),
            (&left, 0, "theirs"),
            (&left, 1, "theirs"),
        ];
        for (topic, partition, member) in expected {
            let what = format!("{member} owns {topic}/{partition}");
            wait_until(&what, async || owner(topic, partition).await.contains(member)).await;
        }
    });
}

#[test]
fn include_and_exclude_go_together_in_consume_and_verify() {
    run(async || {
        let (cluster, out) = (Cluster::sandbox(1), tempfile::tempdir().unwrap());
        for topic in ["a1", "a2", "b"] {
            cluster.as_sandbox().create_topic(topic, 1).unwrap();
            cluster.as_sandbox().append(topic, 0, [topic]).unwrap();
        }
        let call =
            async |arguments| ended(on_zookeeper(&cluster, arguments).current_dir(&out)).await;
        let read = call("consume -G g -e -J --include a.* --exclude .2").await.text();
        assert!(read.lines().count() == 1 && read.contains("a1"), "{read}");
        fs::write(out.path().join("a.jsonl"), read).unwrap();
        call("verify . --include a.* --exclude .2").await.text();
        assert_eq!(call("verify . --include a.* --exclude b").await.code, Some(1));
        call("consume -G g --include (?!b).* --exclude a").await.assert(2, "registers one pattern");
    });
}
