//! `produce`.

use std::fs;

use kafka08::client::TopicPartition;

use super::support::*;
use crate::client::support::{contents, held, new_partition};
use crate::harness::{Cluster, Process, Signal, wait_until};
use crate::on_both;

on_both!(
    flags_cut_the_input_into_keys_and_values,
    files_and_standard_input_are_sent_in_order,
    json_lines_keep_their_topic_and_partition_unless_told,
    a_bad_file_is_refused_before_anything_is_sent,
    a_bad_line_on_standard_input_says_how_far_it_got,
    a_refused_record_is_named_by_its_line,
    lines_are_sent_as_they_come_until_a_signal,
);

async fn flags_cut_the_input_into_keys_and_values(cluster: &Cluster) {
    for (flags, input, expected) in [
        ("", "a:b\r\n\nlast", "-1 4 a:b\r|-1 0 |-1 4 last|"),
        ("-K ::", "k::a::b\nplain\n::\n", "1k 4 a::b|-1 5 plain|0 0 |"),
        ("-K : -Z", "k:\n:v\n\n", "1k -1 |-1 1 v|-1 -1 |"),
        (r"-D \x00\x00 -z gzip", "a\nb\0\0c\0\0", "-1 3 a\nb|-1 1 c|"),
    ] {
        let topic = cluster.create_topic(1).await;
        let produce = on_brokers(cluster, &format!("produce -t {topic} {flags}"));
        assert_eq!(ended_with_input(produce, input.as_bytes()).await.text(), "");
        let consume = on_brokers(cluster, &format!(r"consume -t {topic} -e -f %K%k\x20%S\x20%s|"));
        assert_eq!(ended(consume).await.text(), expected, "{flags}");
    }
}

async fn files_and_standard_input_are_sent_in_order(cluster: &Cluster) {
    let (topic, folder) = (cluster.create_topic(2).await, tempfile::tempdir().unwrap());
    fs::write(folder.path().join("first"), "a\nb").unwrap();
    fs::write(folder.path().join("last"), "d\n").unwrap();
    let mut produce = on_brokers(cluster, &format!("produce -t {topic} -p 1 first - last"));
    ended_with_input(produce.current_dir(&folder), b"c\n").await.text();
    assert_eq!(contents(cluster, &TopicPartition::new(topic, 1)).await, ["a", "b", "c", "d"]);
}

async fn json_lines_keep_their_topic_and_partition_unless_told(cluster: &Cluster) {
    let (own, other) = (cluster.create_topic(3).await, cluster.create_topic(3).await);
    // As an editor on Windows saves it. The key's own partition is 1.
    let line = format!(r#"{{"topic":"{own}","partition":2,"key":"a","payload":"v"}}"#);
    let input = format!("\u{feff}{line}\r\n\r\n");
    for (flags, topic, partition) in [
        ("", &own, 2),
        ("-p 0", &own, 0),
        ("-p -1 -X partitioner=string", &own, 1),
        (&format!("-t {other}"), &other, 2),
    ] {
        let produce = on_brokers(cluster, &format!("produce -J {flags}"));
        ended_with_input(produce, input.as_bytes()).await.text();
        assert_eq!(contents(cluster, &TopicPartition::new(&**topic, partition)).await, ["v"]);
    }
}

async fn a_bad_file_is_refused_before_anything_is_sent(cluster: &Cluster) {
    let (partition, folder) = (new_partition(cluster).await, tempfile::tempdir().unwrap());
    let good = format!("{{\"topic\":\"{}\",\"payload\":\"a\"}}\n", partition.topic);
    fs::write(folder.path().join("good"), &good).unwrap();
    fs::write(folder.path().join("cut"), format!("{good}\n{{\"payload\":")).unwrap();
    fs::write(folder.path().join("homeless"), "{\"payload\":null}").unwrap();
    for (file, notice) in [
        ("cut", "cut, line 3: EOF while parsing"),
        ("homeless", "homeless, line 1: there is no \"topic\""),
        ("absent", "cannot read absent"),
        (".", r#"cut, line 1: it needs a "topic", and a "partition""#),
    ] {
        let mut produce = on_brokers(cluster, &format!("produce -J good {file}"));
        ended(produce.current_dir(&folder)).await.assert(1, notice);
    }
    assert_eq!(held(cluster, &partition).await, 0..0);
}

async fn a_bad_line_on_standard_input_says_how_far_it_got(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    let produce = on_brokers(cluster, &format!("produce -J -t {}", partition.topic));
    let input =
        b"{\"payload\":\"a\"}\n\n{\"partition\":4,\"payload\":\"b\"}\n{\"payload\":\"c\"}\n";
    let ended = ended_with_input(produce, input).await;
    ended.assert(1, "standard input, line 3: there is no partition");
    ended.assert(1, "all 1 before this line, and 0 after it");
    assert_eq!(contents(cluster, &partition).await, ["a"]);
}

async fn a_refused_record_is_named_by_its_line(cluster: &Cluster) {
    let topic = cluster.create_topic_with(1, 1, &[("max.message.bytes", "100")]).await;
    let mut produce = Process::spawn(&mut on_brokers(cluster, &format!("produce -t {topic}")));
    produce.write(format!("a\nb\n{}\nd\n", "c".repeat(100)).as_bytes());
    wait_until("it ends with its input still open", async || produce.status().is_some()).await;
    let ended = Ended::of(&mut produce).await;
    ended.assert(1, &format!("standard input, line 3: {topic}/0: "));
    ended.assert(1, "all 2 before this line, and 1 after it");
    assert_eq!(contents(cluster, &TopicPartition::new(topic, 0)).await, ["a", "b", "d"]);
}

async fn lines_are_sent_as_they_come_until_a_signal(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    let arguments = format!("produce -t {}", partition.topic);
    let mut produce = Process::spawn(&mut on_brokers(cluster, &arguments));
    produce.write(b"a\nb\n");
    wait_until("both are written", async || held(cluster, &partition).await.end == 2).await;
    produce.signal(Signal::Int);
    wait_until("it ends", async || produce.status().is_some()).await;
    Ended::of(&mut produce).await.assert(1, "line 3: interrupted. Records written: all 2 before");
}
