//! `consume -G`.

use kafka08::client::TopicPartition;

use super::support::*;
use crate::client::support::{new_partition, numbers, partition_holding_6_to_9, write};
use crate::harness::jvm::check_offsets;
use crate::harness::{Cluster, Process, Signal, run, wait_until};
use crate::on_both;

on_both!(
    a_count_commits_exactly_that_many,
    a_drain_ends_at_the_ends_of_all_streams,
    a_drain_waits_for_the_partitions_of_other_members,
    filters_choose_the_topics,
    a_signal_commits_and_leaves,
    a_gap_stops_a_drain_and_skipping_it_is_still_no_success,
    output_that_was_not_written_is_not_committed,
);
on_both!(ignore = "needs Java"; kafkas_offset_checker_sees_no_lag_after_a_drain);

/// Only the commit on leaving can then have stored anything.
const NO_PERIODIC_COMMIT: &str = "-X auto.commit.interval.ms=1h";

async fn stored(cluster: &Cluster, group: &str, partition: &TopicPartition) -> Option<String> {
    cluster.znodes().get(&format!("/consumers/{group}/offsets/{partition}")).await
}

async fn members(cluster: &Cluster, group: &str) -> usize {
    cluster.znodes().children(&format!("/consumers/{group}/ids")).await.len()
}

async fn a_count_commits_exactly_that_many(cluster: &Cluster) {
    let (partition, group) = (new_partition(cluster).await, cluster.unique("group"));
    write(cluster, &partition, &numbers(0..25)).await;
    let arguments = format!("consume -t {} -X group.id={group} -c 10", partition.topic);
    for expected in [0..10, 10..20] {
        assert_eq!(
            ended(on_zookeeper(cluster, &arguments)).await.lines(),
            numbers(expected.clone())
        );
        assert_eq!(stored(cluster, &group, &partition).await, Some(expected.end.to_string()));
        assert_eq!(members(cluster, &group).await, 0);
    }
}

async fn a_drain_ends_at_the_ends_of_all_streams(cluster: &Cluster) {
    let (topic, group) = (cluster.create_topic(3).await, cluster.unique("group"));
    write(cluster, &TopicPartition::new(&*topic, 0), &numbers(10..20)).await;
    write(cluster, &TopicPartition::new(&*topic, 2), &numbers(20..30)).await;
    let arguments = format!("consume -G {group} -t {topic}:2 -e {NO_PERIODIC_COMMIT}");
    let mut read = ended(on_zookeeper(cluster, &arguments)).await.lines();
    read.sort();
    assert_eq!(read, numbers(10..30));
    assert_eq!(ended(on_zookeeper(cluster, &arguments)).await.text(), "");
    let mistyped = format!("consume -G {group} -t {topic}x -e");
    ended(on_zookeeper(cluster, &mistyped)).await.assert(1, "has no topic");
}

async fn a_drain_waits_for_the_partitions_of_other_members(cluster: &Cluster) {
    let (topic, group) = (cluster.create_topic(2).await, cluster.unique("group"));
    let [first, second] = [0, 1].map(|number| TopicPartition::new(&*topic, number));
    let member = |flags| {
        Process::spawn(&mut on_zookeeper(
            cluster,
            &format!("consume -G {group} -t {topic} {flags}"),
        ))
    };
    // The member "a" keeps the first partition, and commits nothing more until it leaves.
    let mut other = member(format!("-X consumer.id=a {NO_PERIODIC_COMMIT}"));
    write(cluster, &first, &["a"]).await;
    assert_eq!(other.line().await, "a");
    let mut drain = member("-X consumer.id=b -e".to_owned());
    let owner = format!("/consumers/{group}/owners/{second}");
    let is_b = |owner: String| owner.ends_with("_b-0");
    wait_until("b has its share", async || cluster.znodes().get(&owner).await.is_some_and(is_b))
        .await;
    write(cluster, &second, &["b"]).await;
    assert_eq!(drain.line().await, "b");
    assert_eq!((drain.status(), stored(cluster, &group, &first).await), (None, Some("0".into())));

    other.signal(Signal::Term);
    assert_eq!(Ended::of(&mut drain).await.text(), "b\n");
}

async fn filters_choose_the_topics(cluster: &Cluster) {
    let (wanted, other) = (new_partition(cluster).await, new_partition(cluster).await);
    write(cluster, &wanted, &["wanted"]).await;
    write(cluster, &other, &["other"]).await;
    let consume = |flags: String| {
        ended(on_zookeeper(cluster, &format!("consume -G {} -e {flags}", cluster.unique("group"))))
    };
    assert_eq!(consume(format!("--include {}.*", wanted.topic)).await.text(), "wanted\n");
    consume("--include (".to_owned()).await.assert(2, "cannot be used");
    // The real broker also holds the topics of all other tests.
    if cluster.is_sandbox() {
        assert_eq!(consume(format!("--exclude {}", other.topic)).await.text(), "wanted\n");
    }
}

async fn a_signal_commits_and_leaves(cluster: &Cluster) {
    let (partition, group) = (new_partition(cluster).await, cluster.unique("group"));
    for (signal, offset) in [(Signal::Int, "1"), (Signal::Term, "2")] {
        write(cluster, &partition, &[offset]).await;
        let arguments = format!("consume -G {group} -t {} {NO_PERIODIC_COMMIT}", partition.topic);
        let mut member = Process::spawn(&mut on_zookeeper(cluster, &arguments));
        assert_eq!(member.line().await, offset);
        member.signal(signal);
        Ended::of(&mut member).await.text();
        assert_eq!(stored(cluster, &group, &partition).await.as_deref(), Some(offset));
        assert_eq!(members(cluster, &group).await, 0);
    }
}

#[test]
fn a_signal_ends_a_member_whose_zookeeper_is_down() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        write(&cluster, &partition, &["a"]).await;
        let arguments = format!("consume -G g -t {} {NO_PERIODIC_COMMIT}", partition.topic);
        let mut member = Process::spawn(&mut on_zookeeper(&cluster, &arguments));
        assert_eq!(member.line().await, "a");
        cluster.as_sandbox().stop_zookeeper();
        member.signal(Signal::Term);
        Ended::of(&mut member).await.assert(1, "may be read again");
    });
}

async fn a_gap_stops_a_drain_and_skipping_it_is_still_no_success(cluster: &Cluster) {
    let (partition, group) = (partition_holding_6_to_9(cluster).await, cluster.unique("group"));
    cluster.znodes().set(&format!("/consumers/{group}/offsets/{partition}"), "2").await;
    let drain = |flags| {
        ended(on_zookeeper(
            cluster,
            &format!("consume -G {group} -t {} -e {flags}", partition.topic),
        ))
    };
    drain("").await.assert(1, "offsets 2 to 5 were deleted");
    assert_eq!(stored(cluster, &group, &partition).await.as_deref(), Some("2"));
    let skipped = drain("--on-gap skip").await;
    skipped.assert(1, "skipped offsets 2 to 5");
    assert_eq!(skipped.stdout, b"6\n7\n8\n9\n");
    assert_eq!(drain("").await.text(), "");
}

async fn output_that_was_not_written_is_not_committed(cluster: &Cluster) {
    let (partition, group) = (new_partition(cluster).await, cluster.unique("group"));
    write(cluster, &partition, &["x".repeat(3 << 20)]).await;
    let member = on_zookeeper(cluster, &format!("consume -G {group} -t {} -e", partition.topic));
    ended(in_shell(r#""$@" | head -c 1"#, &member)).await.assert(0, "");
    ended(in_shell(r#""$@" 1< /dev/null"#, &member)).await.assert(1, "cannot write");
    if cfg!(target_os = "linux") {
        ended(in_shell(r#""$@" > /dev/full"#, &member)).await.assert(1, "No space left");
    }
    assert_eq!(stored(cluster, &group, &partition).await.as_deref(), Some("0"));
    assert_eq!(members(cluster, &group).await, 0);
}

async fn kafkas_offset_checker_sees_no_lag_after_a_drain(cluster: &Cluster) {
    let (partition, group) = (new_partition(cluster).await, cluster.unique("group"));
    write(cluster, &partition, &numbers(0..10)).await;
    ended(on_zookeeper(cluster, &format!("consume -G {group} -t {} -e", partition.topic)))
        .await
        .text();
    let rows = check_offsets(cluster, &group, &partition.topic).await;
    assert_eq!((rows[0].offset, rows[0].lag), (10, Some(0)));
}
