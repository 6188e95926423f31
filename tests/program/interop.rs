//! Records that cross between the program, Kafka's own clients and kcat.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::support::*;
use crate::harness::jvm::{self, Api, Record, Subscription};
use crate::harness::{CODECS, Cluster, Process};
use crate::on_both;

on_both!(a_copy_through_json_loses_nothing);
on_both!(ignore = "needs Java";
    what_the_jvm_producers_wrote_comes_out_byte_for_byte,
    what_produce_wrote_is_read_by_the_jvm_consumer,
);
on_both!(ignore = "needs kcat"; what_kcat_wrote_comes_out_as_kcat_prints_it);

/// Shows every byte, and tells null from empty, without the JSON code.
const EXACT: &str = r"-f %K:%k%S:%s\n";

/// Every pairing of null, empty, text and binary, and values that span a codec's blocks.
pub(crate) fn samples() -> Vec<Record> {
    let mut random = fastrand::Rng::with_seed(2);
    let kinds = [None, Some(vec![]), Some("\"é\"\t\\\n😀\0".into()), Some((0..=255).collect())];
    let pairs = kinds.iter().flat_map(|key| kinds.iter().map(|value| (key.clone(), value.clone())));
    let long = [(0..100_000).map(|_| random.u8(..)).collect(), b"long".repeat(50_000)];
    let pairs = pairs.chain(long.map(|value| (None, Some(value))));
    pairs.map(|(key, value)| Record { partition: 1, key, value }).collect()
}

fn exactly(records: &[Record]) -> Vec<u8> {
    let field = |bytes: &Option<Vec<u8>>| match bytes {
        Some(bytes) => [format!("{}:", bytes.len()).as_bytes(), bytes].concat(),
        None => b"-1:".to_vec(),
    };
    records
        .iter()
        .flat_map(|each| [field(&each.key), field(&each.value), b"\n".into()])
        .flatten()
        .collect()
}

async fn consume_exactly(cluster: &Cluster, topic: &str) -> Vec<u8> {
    ended(on_brokers(cluster, &format!("consume -t {topic} -p 1 -e {EXACT}"))).await.bytes()
}

async fn produce_samples(cluster: &Cluster, codec: &str) -> String {
    let line = |Record { partition, key, value }| {
        let [key, value] =
            [key, value].map(|bytes| bytes.map(|bytes| BASE64_STANDARD.encode(bytes)));
        let line = json!({"partition": partition, "key_base64": key, "payload": null, "payload_base64": value});
        format!("{line}\n")
    };
    let (topic, input) =
        (cluster.create_topic(2).await, String::from_iter(samples().into_iter().map(line)));
    let produce = on_brokers(cluster, &format!("produce -J -t {topic} -z {codec}"));
    ended_with_input(produce, input.as_bytes()).await.text();
    topic
}

async fn a_copy_through_json_loses_nothing(cluster: &Cluster) {
    let (source, copy) = (produce_samples(cluster, "snappy").await, cluster.create_topic(2).await);
    let script = format!(r#""$@" | "$1" produce -J -t {copy} -b {}"#, cluster.brokers());
    ended(in_shell(&script, &on_brokers(cluster, &format!("consume -t {source} -e -J"))))
        .await
        .text();
    assert!(consume_exactly(cluster, &copy).await == exactly(&samples()));
}

async fn what_the_jvm_producers_wrote_comes_out_byte_for_byte(cluster: &Cluster) {
    for api in [Api::Scala, Api::Java] {
        for codec in CODECS {
            let topic = cluster.create_topic(2).await;
            jvm::Producer::start(cluster, api, codec, &[]).await.send(&topic, &samples()).await;
            assert!(
                consume_exactly(cluster, &topic).await == exactly(&samples()),
                "{api:?} {codec}"
            );
        }
    }
}

async fn what_produce_wrote_is_read_by_the_jvm_consumer(cluster: &Cluster) {
    let mut topics = Vec::new();
    for codec in CODECS {
        topics.push(produce_samples(cluster, codec).await);
    }
    let streams: Vec<_> = topics.iter().map(|topic| (topic.as_str(), 1)).collect();
    let group = cluster.unique("group");
    let mut consumer =
        jvm::Consumer::join(cluster, &group, Subscription::Topics(&streams), &[]).await;
    let read = consumer.wait_for(CODECS.len() * samples().len()).await;
    for (topic, codec) in topics.iter().zip(CODECS) {
        let of_topic = read.iter().filter(|each| each.topic == *topic).cloned();
        let records = of_topic.map(|each| Record {
            partition: each.partition,
            key: each.key,
            value: each.value,
        });
        assert!(records.eq(samples()), "{codec}");
    }
}

async fn what_kcat_wrote_comes_out_as_kcat_prints_it(cluster: &Cluster) {
    let record = |key: Option<&[u8]>, value: Option<&[u8]>| Record {
        partition: 1,
        key: key.map(<[u8]>::to_vec),
        value: value.map(<[u8]>::to_vec),
    };
    // Long enough that kcat finds it worth compressing.
    let long = b"\xff\x01long".repeat(20_000);
    let input = [b"k=v\nk=\n=v\n", &long[..], b"\n"].concat();
    for codec in CODECS {
        let (topic, mut expected) = (cluster.create_topic(2).await, Vec::new());
        for (null_flag, nothing) in [(None, Some(&b""[..])), (Some("-Z"), None)] {
            let mut kcat = cluster.kcat();
            kcat.args(["-P", "-t", &topic, "-p", "1", "-K=", "-z", codec]).args(null_flag);
            Process::stdout_of(&mut kcat, &input).await;
            expected.extend([
                record(Some(b"k"), Some(b"v")),
                record(Some(b"k"), nothing),
                record(nothing, Some(b"v")),
                record(None, Some(&long)),
            ]);
        }
        assert!(consume_exactly(cluster, &topic).await == exactly(&expected), "{codec}");

        // Not -Z, under which kcat prints NULL for what is only empty too.
        for flags in ["", r"-K \t -D \x21", r"-f %t%p%o%k%K%s%S%R%%\r\n"] {
            let arguments = format!("-t {topic} -p 1 -e {flags}");
            let mut kcat = cluster.kcat();
            let theirs =
                Process::stdout_of(kcat.arg("-C").args(arguments.split_whitespace()), b"").await;
            let ours = ended(on_brokers(cluster, &format!("consume {arguments}"))).await.bytes();
            assert!(ours == theirs, "{codec} {flags}");
        }
    }
}
