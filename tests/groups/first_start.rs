//! Where a partition starts if the group has no offset for it, and drains that pass a gap.

use kafka08::client::LossCause;
use kafka08::consumer::{Consumer, Error, Subscription, TopicFilter};
use kafka08::protocol::{ApiKey, ErrorCode};
use kafka08::testkit::Fault;

use super::support::{
    Group, KAFKA_ALONE, Pairs, admin, assert_mentions, create_topic, open, produce, take,
};
use crate::client::support::partition_holding_6_to_9;
use crate::harness::{Cluster, run};
use crate::on_both;

on_both!(
    a_new_group_starts_at_the_beginning,
    with_largest_new_members_that_start_together_skip_every_backlog,
    a_topic_that_was_created_while_a_group_with_a_filter_was_down_starts_at_its_beginning,
    a_group_with_offsets_only_in_the_other_store_is_refused,
    a_drain_that_passed_a_gap_ends_in_an_error,
);

const LARGEST: (&str, &str) = ("auto.offset.reset", "largest");

async fn a_new_group_starts_at_the_beginning(cluster: &Cluster) {
    let (group, partition) = (Group::new(cluster), partition_holding_6_to_9(cluster).await);
    let config = group.config("a", &[]).offset_reset(None);
    let (_consumer, mut stream) = open(config, &partition.topic).await.unwrap();
    group.wait_for_stored(&partition.topic, 0, "6").await;
    assert_eq!(take(&mut stream, 4).await, [6, 7, 8, 9]);
}

async fn with_largest_new_members_that_start_together_skip_every_backlog(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(12).await);
    produce(cluster, &topic, 0..12, 1).await;
    let members = ["a", "b", "c"].map(|member| group.open(member, &topic, &[LARGEST]));
    let _members = futures::future::join_all(members).await;
    for partition in 0..12 {
        group.wait_for_stored(&topic, partition, "1").await;
    }
}

#[test]
fn a_partition_that_was_added_while_the_group_was_down_starts_at_its_beginning() {
    run(async || {
        for (storage, has_older_member) in
            [(&[][..], false), (&[], true), (KAFKA_ALONE, false), (KAFKA_ALONE, true)]
        {
            let (cluster, settings) = (&Cluster::sandbox(1), [storage, &[LARGEST]].concat());
            let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
            produce(cluster, &topic, 0..1, 3).await;
            // It stands for a member of another topic, or one whose session outlasts a kill.
            let other = cluster.create_topic(1).await;
            let _older = if has_older_member {
                Some(group.join("older", &other, &settings).await)
            } else {
                None
            };
            group.join("a", &topic, &settings).await.close().await;

            cluster.as_sandbox().add_partitions(&topic, 1).unwrap();
            produce(cluster, &topic, 0..2, 2).await;
            let member = group.join("a", &topic, &settings).await;
            group.wait_for_deliveries(4).await;
            assert_eq!(
                [member.delivered(&topic, 0), member.delivered(&topic, 1)],
                [[3, 4], [0, 1]]
            );
        }
    });
}

async fn a_topic_that_was_created_while_a_group_with_a_filter_was_down_starts_at_its_beginning(
    cluster: &Cluster,
) {
    let (group, prefix) = (Group::new(cluster), cluster.unique("filtered"));
    let [named, older, newer] = ["named", "older", "newer"].map(|name| format!("{prefix}-{name}"));
    for topic in [&named, &older] {
        create_topic(cluster, topic, 1).await;
        produce(cluster, topic, 0..1, 2).await;
    }
    let first = group.join("a", &named, &[LARGEST]).await;
    group.wait_for_stored(&named, 0, "2").await;
    first.close().await;

    create_topic(cluster, &newer, 1).await;
    produce(cluster, &newer, 0..1, 2).await;
    let filter = Subscription::Filter(TopicFilter::include(&format!("{prefix}-.*")).unwrap(), 1);
    let second = group.start(group.config("a", &[LARGEST]), filter).await;
    second.wait_for(&newer, 0, 0).await;
    group.wait_for_stored(&older, 0, "2").await;
    assert!(second.delivered(&older, 0).is_empty());
}

/// The error with which a member fails, as it joins or afterwards.
async fn refusal(group: &Group, topic: &str, settings: Pairs<'_>) -> Error {
    match open(group.config("a", settings), topic).await {
        Ok((_consumer, mut stream)) => stream.next_record().await.unwrap_err(),
        Err(error) => error,
    }
}

async fn a_group_with_offsets_only_in_the_other_store_is_refused(cluster: &Cluster) {
    let topic = cluster.create_topic(1).await;
    produce(cluster, &topic, 0..1, 3).await;
    let cases: [(Pairs, Pairs, _); 2] = [
        (KAFKA_ALONE, &[], "offsets.storage=kafka"),
        (&[], KAFKA_ALONE, "offsets.storage=zookeeper"),
    ];
    for (used, other, setting) in cases {
        let group = Group::new(cluster);
        let (consumer, mut stream) = group.open("a", &topic, used).await;
        take(&mut stream, 2).await;
        consumer.close().await.unwrap();

        // A refusal stores nothing, so it is repeated.
        for _ in 0..2 {
            let error = refusal(&group, &topic, other).await;
            assert_mentions(&error, &[&format!("{topic}/0"), "offset 1", setting]);
        }
        let (_consumer, mut stream) = group.open("a", &topic, used).await;
        assert_eq!(take(&mut stream, 1).await, [1]);
    }
}

#[test]
fn a_new_group_is_refused_while_it_cannot_be_looked_up_in_kafka() {
    run(async || {
        let cluster = &Cluster::sandbox(1);
        let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
        produce(cluster, &topic, 0..1, 1).await;
        Group::new(cluster).join("a", &topic, KAFKA_ALONE).await.close().await;
        let loading = Fault::Error(ErrorCode::OFFSETS_LOAD_IN_PROGRESS);
        cluster.as_sandbox().intercept(ApiKey::OffsetFetch, usize::MAX, loading);
        let error = refusal(&group, &topic, &[("connect.timeout.ms", "500")]).await;
        assert_mentions(&error, &[&group.name, "setting its offsets in ZooKeeper only"]);
        assert_eq!(group.stored(&topic, 0).await, None);
    });
}

async fn a_drain_that_passed_a_gap_ends_in_an_error(cluster: &Cluster) {
    let partition = partition_holding_6_to_9(cluster).await;
    let cases =
        [(("auto.offset.reset", "smallest"), 2..6), (LARGEST, 2..10), (("on.gap", "skip"), 2..6)];
    for ((setting, skipped), is_lent) in cases.into_iter().zip([true, false, false]) {
        let group = Group::new(cluster);
        group.store(&partition.topic, 0, "2").await;
        let config = group.config("a", &[setting, ("auto.commit.interval.ms", "10")]);
        let mut consumer = Consumer::connect(config).await.unwrap();
        let mut stream = consumer.create_message_stream([&*partition.topic]).await.unwrap();
        let subscription = Subscription::topics([(&*partition.topic, 1)]);
        let observed =
            admin(cluster, &[]).await.drain_target(&group.name, &subscription).await.unwrap();
        let target = consumer.drain_target().await.unwrap();
        let reading = async {
            while is_lent && stream.next_record().await.unwrap().is_some() {}
            // A chunk without records needs no mark.
            while let Some(leased) = stream.next_chunk().await.unwrap() {
                if !leased.chunk.messages.is_empty() {
                    leased.mark_done().unwrap();
                }
            }
        };
        let outcome = tokio::select! {
            outcome = target.reached() => outcome,
            () = reading => panic!("the stream has ended"),
        };
        let Err(Error::DrainIncomplete { losses, .. }) = outcome else { panic!("{outcome:?}") };
        let found = Vec::from_iter(losses.into_iter().map(|loss| (loss.offsets(), loss.cause())));
        assert_eq!(found, [(skipped, Some(LossCause::Deleted))]);
        assert_mentions(&observed.reached().await.unwrap_err(), &["offsets 2 to 5"]);
    }
}
