//! What the hook's answers do to a member.

use std::io;
use std::sync::Arc;

use kafka08::client::hook::{Action, Grant, Hook, HookError, async_trait};
use kafka08::consumer::{Consumer, ConsumerConfig, Subscription, TopicFilter};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::support::{Group, assert_mentions, open, produce};
use crate::harness::{Cluster, wait_until};
use crate::on_both;
use crate::program::support::{ended, on_zookeeper};

on_both!(
    a_member_that_is_denied_never_registers,
    a_member_whose_grant_is_not_renewed_commits_and_leaves,
    a_hook_that_fails_for_now_is_asked_again,
    a_topic_that_a_filter_picks_up_later_needs_permission_too,
    delivery_is_suspended_while_an_expired_grant_cannot_be_renewed,
);

async fn a_member_that_is_denied_never_registers(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let gate = Gate::answering(Answer::Deny);
    let error = open(gate.guard(group.config("a", &[])), &topic).await.unwrap_err();
    assert_mentions(&error, &[&topic, &group.name, "not on the list"]);
    assert_eq!(cluster.znodes().get(&group.path("ids")).await, None);
}

async fn a_member_whose_grant_is_not_renewed_commits_and_leaves(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let gate = Gate::answering(Answer::AllowBriefly);
    let subscription = Subscription::topics([(&topic, 1)]);
    let mut a = group.start(gate.guard(group.config("a", &[])), subscription).await;
    let b = group.join("b", &topic, &[]).await;
    produce(cluster, &topic, 0..1, 2).await;
    a.wait_for(&topic, 0, 1).await;

    gate.0.lock().answer = Answer::Deny;
    assert_mentions(&a.failure().await, &["not on the list"]);
    assert_eq!(group.members().await, ["b"]);
    produce(cluster, &topic, 0..1, 1).await;
    b.wait_for(&topic, 0, 2).await;
    assert_eq!(group.delivered(&topic, 0), [0, 1, 2]);
}

async fn a_topic_that_a_filter_picks_up_later_needs_permission_too(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.unique("late"));
    let config = Gate::answering(Answer::Deny).guard(group.config("a", &[]));
    let mut consumer = Consumer::connect(config).await.unwrap();
    let filter = TopicFilter::include(&topic).unwrap();
    let mut stream = consumer.create_message_streams_by_filter(filter, 1).await.unwrap().remove(0);
    ended(on_zookeeper(cluster, &format!("topic create {topic}"))).await.text();
    assert_mentions(&stream.next_record().await.unwrap_err(), &[&topic, "not on the list"]);
}

async fn a_hook_that_fails_for_now_is_asked_again(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 1).await;
    let gate = Gate::answering(Answer::Fail);
    let config = gate.guard(group.config("a", &[("retry.backoff.ms", "5")]));
    let recover = async {
        wait_until("it asks again", async || gate.0.lock().questions > 1).await;
        assert!(group.members().await.is_empty());
        gate.0.lock().answer = Answer::AllowBriefly;
    };
    let (a, ()) = tokio::join!(group.start(config, Subscription::topics([(&topic, 1)])), recover);
    a.wait_for(&topic, 0, 0).await;
}

async fn delivery_is_suspended_while_an_expired_grant_cannot_be_renewed(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    let gate = Gate::answering(Answer::AllowBriefly);
    let config = gate.guard(group.config("a", &[("retry.backoff.ms", "5")]));
    let a = group.start(config, Subscription::topics([(&topic, 1)])).await;
    produce(cluster, &topic, 0..1, 1).await;
    a.wait_for(&topic, 0, 0).await;

    let ask_again = async |times| {
        let enough = gate.0.lock().questions + times;
        wait_until("it asks again", async || gate.0.lock().questions >= enough).await;
    };
    gate.0.lock().answer = Answer::Fail;
    ask_again(2).await;
    produce(cluster, &topic, 0..1, 1).await;
    ask_again(10).await;
    assert_eq!(a.delivered(&topic, 0), [0]);
    assert_eq!(group.members().await, ["a"]);

    gate.0.lock().answer = Answer::AllowBriefly;
    a.wait_for(&topic, 0, 1).await;
    assert_eq!(a.delivered(&topic, 0), [0, 1]);
}

#[derive(Clone)]
struct Gate(Arc<Mutex<State>>);

struct State {
    answer: Answer,
    questions: usize,
}

enum Answer {
    AllowBriefly,
    Deny,
    Fail,
}

impl Gate {
    fn answering(answer: Answer) -> Self {
        Self(Arc::new(Mutex::new(State { answer, questions: 0 })))
    }

    fn guard(&self, mut config: ConsumerConfig) -> ConsumerConfig {
        config.client.hook = self.clone().into();
        config
    }
}

#[async_trait]
impl Hook for Gate {
    async fn authorize(&self, _: &Action) -> Result<Grant, HookError> {
        let mut state = self.0.lock();
        state.questions += 1;
        match state.answer {
            Answer::AllowBriefly => Ok(Grant::Until(Instant::now())),
            Answer::Deny => Err(HookError::Denied("not on the list".to_owned())),
            Answer::Fail => Err(io::Error::from(io::ErrorKind::TimedOut).into()),
        }
    }
}
