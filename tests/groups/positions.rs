//! Start positions and seeks that the application supplies.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use kafka08::consumer::{Claim, Consumer, Error, MessageStream, Start, StartError};
use kafka08::{Stall, TopicPartition};
use parking_lot::Mutex;

use super::support::{Group, MANUAL_COMMIT, Pairs, assert_mentions, commit_up_to, produce, take};
use crate::client::support::partition_holding_6_to_9;
use crate::harness::{Cluster, wait_until};
use crate::on_both;

on_both!(
    a_restored_database_wins_over_a_group_that_is_ahead,
    the_application_is_asked_at_every_claim,
    a_start_that_cannot_be_had_holds_up_only_its_partition,
    a_start_that_retention_has_passed_is_a_gap,
    a_seek_moves_delivery_and_the_commit_and_fences_earlier_chunks,
    a_seek_outside_the_partition_changes_nothing,
);

const QUICK: Pairs = &[MANUAL_COMMIT, ("retry.backoff.ms", "5")];

async fn open_from(
    group: &Group,
    topic: &str,
    settings: Pairs<'_>,
    answer: impl Fn(Claim) -> Result<Option<Start>, StartError> + Send + Sync + 'static,
) -> (Consumer, MessageStream) {
    let mut consumer = Consumer::connect(group.config("z", settings)).await.unwrap();
    consumer.start_from(move |claim| std::future::ready(answer(claim)));
    let stream = consumer.create_message_streams([(topic, 1)]).await.unwrap().remove(0);
    (consumer, stream)
}

async fn a_restored_database_wins_over_a_group_that_is_ahead(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(3).await);
    produce(cluster, &topic, 0..3, 100).await;
    for partition in 0..3 {
        group.store(&topic, partition, "60").await;
    }
    let (consumer, mut stream) = open_from(&group, &topic, QUICK, |claim| {
        assert_eq!(claim.committed, Some(60));
        Ok([Some(Start::At(20)), Some(Start::Beginning), None][claim.partition.partition as usize])
    })
    .await;
    let mut firsts = BTreeMap::new();
    for _ in 0..80 + 100 + 40 {
        let record = stream.next_record().await.unwrap().unwrap();
        firsts.entry(record.partition).or_insert(record.offset);
    }
    assert_eq!(firsts, [(0, 20), (1, 0), (2, 60)].into());
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "20");
    consumer.close().await.unwrap();
}

async fn the_application_is_asked_at_every_claim(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 10).await;
    let saved = Arc::new(Mutex::new(10));
    let database = saved.clone();
    let (_consumer, mut stream) =
        open_from(&group, &topic, QUICK, move |_| Ok(Some(Start::At(*database.lock())))).await;
    let other = group.join("a", &topic, &[]).await;
    group.wait_for_owners(&topic, &["a-0"]).await;
    *saved.lock() = 4;
    other.close().await;
    assert_eq!(take(&mut stream, 2).await, [4, 5]);
}

async fn a_start_that_cannot_be_had_holds_up_only_its_partition(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(4).await);
    produce(cluster, &topic, 0..4, 1).await;
    let is_down = Arc::new(AtomicBool::new(true));
    let database = is_down.clone();
    let (consumer, mut stream) =
        open_from(&group, &topic, QUICK, move |claim| match claim.partition.partition {
            1 if database.load(SeqCst) => Err(io::Error::other("the database is down").into()),
            2 => Err(StartError::fatal("its row is damaged")),
            3 => Ok(Some(Start::At(2))),
            _ => Ok(Some(Start::At(0))),
        })
        .await;
    let (mut errors, mut read) = (Vec::new(), Vec::new());
    while errors.len() < 2 || read.is_empty() {
        match stream.next_record().await {
            Ok(record) => read.push(record.unwrap().partition),
            Err(error) => errors.push(error),
        }
    }
    assert_eq!(read, [0]);
    assert_mentions(&errors[0], &[&format!("{topic}/2"), "its row is damaged"]);
    assert_mentions(&errors[1], &[&format!("{topic}/3 from offset 2"), "ends at 1"]);
    let stall = |partition: usize| consumer.monitor().status().partitions[partition].stall.clone();
    assert_eq!(stall(1), Some(Stall::Retrying("the database is down".into())));
    assert_eq!(stall(2), Some(Stall::Failed(errors[0].to_string())));
    for partition in 1..4 {
        assert_eq!(group.stored(&topic, partition).await, None);
    }

    is_down.store(false, SeqCst);
    assert_eq!(stream.next_record().await.unwrap().unwrap().partition, 1);
    stream.commit_all_lent().await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(group.owner(&topic, 2).await, None);
}

async fn a_start_that_retention_has_passed_is_a_gap(cluster: &Cluster) {
    let (group, partition) = (Group::new(cluster), partition_holding_6_to_9(cluster).await);
    let (consumer, mut stream) =
        open_from(&group, &partition.topic, &[("on.gap", "stop")], |_| Ok(Some(Start::At(2))))
            .await;
    let error = stream.next_record().await.unwrap_err();
    assert_mentions(&error, &["offsets 2 to 5 were deleted"]);
    assert!(error.is_gap() && !error.is_retriable() && !error.is_denied());

    assert!(consumer.seek(&partition, 5).await.unwrap_err().is_gap());
    consumer.seek(&partition, Start::Beginning).await.unwrap();
    assert_eq!(take(&mut stream, 4).await, [6, 7, 8, 9]);
}

async fn a_seek_moves_delivery_and_the_commit_and_fences_earlier_chunks(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let partition = TopicPartition::new(&*topic, 0);
    produce(cluster, &topic, 0..1, 10).await;
    let (consumer, mut stream) = group.open("a", &topic, QUICK).await;
    let earlier = stream.next_chunk().await.unwrap().unwrap();

    consumer.seek(&partition, 3).await.unwrap();
    earlier.mark_done().unwrap();
    assert!(matches!(commit_up_to(&earlier.lease, 10).await, Err(Error::LeaseEnded { .. })));
    consumer.commit_done().await.unwrap();
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "3");

    // Each of these leaves the rest of a chunk unread.
    assert_eq!(take(&mut stream, 2).await, [3, 4]);
    consumer.seek(&partition, 7).await.unwrap();
    assert_eq!(take(&mut stream, 1).await, [7]);
    tokio::try_join!(biased; consumer.seek(&partition, 5), consumer.seek(&partition, 1)).unwrap();
    assert_eq!(take(&mut stream, 9).await, Vec::from_iter(1..10));
    stream.commit_all_lent().await.unwrap();
    consumer.close().await.unwrap();
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "10");
}

async fn a_seek_outside_the_partition_changes_nothing(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(2).await);
    produce(cluster, &topic, 0..1, 3).await;
    let _other = group.join("b", &topic, &[]).await;
    let (consumer, mut stream) = group.open("a", &topic, QUICK).await;
    let [ours, theirs] = [0, 1].map(|number| TopicPartition::new(&*topic, number));
    wait_until("a has claimed", async || consumer.assignment() == [ours.clone()]).await;
    consumer.seek(&ours, 0).await.unwrap();
    assert_eq!(take(&mut stream, 1).await, [0]);

    assert!(matches!(consumer.seek(&ours, -1).await, Err(Error::InvalidStart { .. })));
    assert!(matches!(consumer.seek(&theirs, 0).await, Err(Error::NotAssigned { .. })));
    assert_eq!(take(&mut stream, 2).await, [1, 2]);
    assert_eq!(group.stored(&topic, 0).await.unwrap(), "0");
}
