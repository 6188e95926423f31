//! A group that reads on while a broker or a ZooKeeper is killed or frozen, or a member is suspended.

use kafka08::client::TopicPartition;
use kafka08::consumer::{RebalanceEvent, Subscription};
use kafka08_protocol::api::ConsumerMetadataRequest;
use kafka08_testkit::Proxy;

use super::support::{Group, KAFKA_ALONE, Pairs, SHORT_SESSION, admin};
use super::traffic::{Arrival, Traffic, arrivals_in};
use crate::harness::{Cluster, Process, Servers, Signal, Znodes, run, wait_until};
use crate::on_both;
use crate::program::support::on_zookeeper;

on_both!(a_member_suspended_past_its_session_commits_nothing_for_what_it_lost);

const FREQUENT_COMMITS: (&str, &str) = ("auto.commit.interval.ms", "100");

#[test]
#[ignore = "needs real servers"]
fn nothing_is_lost_when_a_leader_is_killed() {
    run(async || {
        let mut servers = Servers::builder()
            .brokers(3)
            .set("min.insync.replicas", "2")
            .set("unclean.leader.election.enable", "false")
            .set("zookeeper.session.timeout.ms", "10000")
            .start()
            .await;
        let cluster = servers.cluster();
        let (group, topic) = (Group::new(cluster), cluster.create_topic_with(3, 3, &[]).await);
        let patient = ("offsets.channel.socket.timeout.ms", "60000");
        let settings = [KAFKA_ALONE, &[FREQUENT_COMMITS, patient]].concat();
        let mut apps =
            [group.join("a", &topic, &settings).await, group.join("b", &topic, &settings).await];
        let (mut traffic, mut arrived) =
            (Traffic::start(cluster, &[(&topic, 3)]), arrivals_in(&group));
        traffic.flows_to(&mut arrived).await;

        // Each broker leads a partition. This one also keeps the group's offsets.
        let admin = admin(cluster, KAFKA_ALONE).await;
        let request = ConsumerMetadataRequest { group: group.name.clone(), ..<_>::default() };
        let victim = admin.cluster().call_any(request).await.unwrap().coordinator.id;
        assert_eq!(cluster.leader(&topic, victim).await, Some(victim as usize));
        servers.kill_broker(victim as usize);

        traffic.flows_to(&mut arrived).await;
        traffic.finish(arrived).await.check();
        // Any repeats are the producer's retries, which have offsets of their own.
        for offsets in (0..3).map(|partition| group.delivered(&topic, partition)) {
            assert_eq!(offsets, Vec::from_iter(0..offsets.len() as i64));
        }
        for app in &mut apps {
            app.commit().await;
            assert!(!app.events().iter().any(|event| matches!(event, RebalanceEvent::Lost(_))));
        }
        let partitions = admin.describe_group(&group.name).await.unwrap().partitions;
        assert!(partitions.iter().all(|each| each.lag() == Some(0)), "{partitions:?}");
    });
}

#[test]
#[ignore = "needs real servers"]
fn nothing_is_lost_when_the_leader_of_zookeeper_is_killed() {
    run(async || {
        let servers = Servers::builder().zookeepers(3).set("zookeeper.session.timeout.ms", "60000");
        let mut servers = servers.start().await;
        let cluster = servers.cluster();
        let (group, topic) = (Group::new(cluster), cluster.create_topic(3).await);
        let mut a = group.join("a", &topic, &[FREQUENT_COMMITS]).await;
        let mut b = group.join("b", &topic, &[FREQUENT_COMMITS]).await;
        let (mut traffic, mut arrived) =
            (Traffic::start(cluster, &[(&topic, 3)]), arrivals_in(&group));
        traffic.flows_to(&mut arrived).await;

        servers.kill_zookeeper(servers.zookeeper_leader().await);
        let _c = group.join("c", &topic, &[FREQUENT_COMMITS]).await;
        group.wait_for_owners(&topic, &["a-0", "b-0", "c-0"]).await;

        traffic.flows_to(&mut arrived).await;
        traffic.finish(arrived).await.check();
        for event in [a.events(), b.events()].concat() {
            assert!(!matches!(event, RebalanceEvent::Lost(_)), "{event:?}");
        }
        for partition in 0..3 {
            let end = group.delivered(&topic, partition).last().unwrap() + 1;
            group.wait_for_stored(&topic, partition, &end.to_string()).await;
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_member_keeps_its_session_when_its_zookeeper_follower_is_frozen() {
    run(async || {
        let servers = Servers::builder().zookeepers(3).set("zookeeper.session.timeout.ms", "60000");
        let mut servers = servers.start().await;
        let leader = servers.zookeeper_leader().await;
        let (frozen, spare) = ((leader + 1) % 3, (leader + 2) % 3);
        let cluster = servers.cluster();
        let addresses = Vec::from_iter(cluster.zookeeper().split(',').map(str::to_owned));
        let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);

        // The other follower refuses at first, so that the member is on the one to be frozen.
        let to_spare = Proxy::start(&addresses[spare]).unwrap();
        to_spare.refuse();
        let connect = format!("{},{}", addresses[frozen], to_spare.address());
        let settings = [("zookeeper.connect", &*connect), ("zookeeper.session.timeout.ms", "6000")];
        let mut a = group.join("a", &topic, &settings).await;
        to_spare.heal().unwrap();
        let (mut traffic, mut arrived) =
            (Traffic::start(cluster, &[(&topic, 1)]), arrivals_in(&group));
        traffic.flows_to(&mut arrived).await;
        a.events();

        // This member has no other server, so its expiry shows that a session timeout has passed.
        let (witnesses, znodes) = (Group::new(cluster), Znodes { servers: &addresses[leader] });
        let settings = [("zookeeper.connect", &*addresses[frozen]), settings[1]];
        let _witness = witnesses.open("w", &topic, &settings).await;
        let ids = witnesses.path("ids");
        wait_until("the witness is there", async || znodes.children(&ids).await.len() == 1).await;
        servers.freeze_zookeeper(frozen);
        wait_until("the witness expires", async || znodes.children(&ids).await.is_empty()).await;
        assert_eq!(znodes.children(&group.path("ids")).await, [a.consumer.id()]);

        traffic.flows_to(&mut arrived).await;
        servers.thaw_zookeeper(frozen);
        traffic.finish(arrived).await.check();
        a.commit().await;
        assert_eq!(a.events(), []);
        let offsets = group.delivered(&topic, 0);
        assert_eq!(offsets, Vec::from_iter(0..offsets.len() as i64));
    });
}

async fn a_member_suspended_past_its_session_commits_nothing_for_what_it_lost(cluster: &Cluster) {
    tokio::join!(suspend_a_member(cluster, &[]), suspend_a_member(cluster, KAFKA_ALONE));
}

async fn suspend_a_member(cluster: &Cluster, storage: Pairs<'_>) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(2).await);
    let mut traffic = Traffic::start(cluster, &[(&topic, 2)]);
    // It has something to commit when it wakes, and its next commit is due by then.
    let own = [("consumer.id", "z"), SHORT_SESSION, ("auto.commit.interval.ms", SHORT_SESSION.1)];
    let mut command = on_zookeeper(cluster, &format!("consume -G {} -t {topic}", group.name));
    command.args(["-f", "%p %s\n"]);
    command.args(storage.iter().chain(&own).map(|(key, value)| format!("-X{key}={value}")));
    let mut sleeper = Process::spawn(&mut command);
    traffic.flows_to(|| new_lines(&mut sleeper, &topic)).await;

    sleeper.signal(Signal::Stop);
    wait_until("its session expires", async || group.members().await.is_empty()).await;
    // With a stream for each partition and the first name, this one keeps both from now on.
    let heir = group.start(group.config("a", storage), Subscription::topics([(&topic, 2)])).await;
    let mut inherited = arrivals_in(&group);
    traffic.flows_to(|| [new_lines(&mut sleeper, &topic), inherited()].concat()).await;
    traffic.finish(inherited).await.check();
    heir.commit().await;
    let admin = admin(cluster, storage).await;
    let committed = admin.group_offsets(&group.name).await.unwrap();

    sleeper.signal(Signal::Cont);
    wait_until("it registers again", async || group.members().await == ["a", "z"]).await;
    sleeper.signal(Signal::Term);
    assert!(sleeper.finish().await.status.success());
    assert_eq!((committed.len(), admin.group_offsets(&group.name).await.unwrap()), (2, committed));
    // At most the chunk that it was printing, which holds one partition's records.
    let late = new_lines(&mut sleeper, &topic);
    assert!(late.iter().all(|(partition, _)| *partition == late[0].0), "{late:?}");
}

fn new_lines(member: &mut Process, topic: &str) -> Vec<Arrival> {
    let parse = |line: String| {
        let (partition, round) = line.split_once(' ').unwrap();
        (TopicPartition::new(topic, partition.parse().unwrap()), round.parse().unwrap())
    };
    std::iter::from_fn(|| member.try_line()).map(parse).collect()
}
