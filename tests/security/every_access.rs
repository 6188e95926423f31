//! The hook is asked about every access.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::SystemTime;

use futures::FutureExt;
use kafka08::client::Fingerprint;
use kafka08::client::hook::{Action, Grant, Hook, HookError, SharedHook, async_trait};
use kafka08::consumer::{Error, NewTopic};
use kafka08::protocol::api::{
    FetchPartition, FetchRequest, MetadataRequest, OffsetCommitRequestV0, ProducePartition,
    ProduceRequest, Topic,
};
use kafka08::receiver::archive::Verifier;
use kafka08::{Admin, ConsumerConfig, FetchConfig, Stall, TopicPartition};
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::client::support::{connect, new_partition, quick, read_all, reader_on, write};
use crate::harness::{Cluster, wait_until};
use crate::on_both;

on_both!(
    a_hook_can_deny_every_access,
    lookups_raw_requests_and_nodes_need_permission_too,
    permission_to_read_a_topic_covers_looking_up_its_offsets,
    a_reader_delivers_only_while_its_grant_is_renewed,
    a_member_and_its_drain_need_only_the_grant_to_read,
);

type Answer = fn(&Action) -> Result<Grant, HookError>;

const DENY: Answer = |_| Err(HookError::Denied("not on the list".into()));
const ALLOW_BRIEFLY: Answer = |_| Ok(Grant::Until(Instant::now()));

struct Gate {
    answer: Mutex<Answer>,
    asked: Mutex<HashSet<Action>>,
}

impl Gate {
    fn new(answer: Answer) -> Arc<Self> {
        Arc::new(Self { answer: answer.into(), asked: Mutex::default() })
    }
}

#[async_trait]
impl Hook for Gate {
    async fn authorize(&self, action: &Action) -> Result<Grant, HookError> {
        self.asked.lock().insert(action.clone());
        self.answer.lock()(action)
    }
}

/// Whether each kind of access was denied. Any other failure fails the test.
async fn denials(cluster: &Cluster, partition: &TopicPartition, hook: SharedHook) -> Vec<bool> {
    write(cluster, partition, &["secret"]).await;
    let (group, config) = (cluster.unique("group"), quick().hook(hook));
    let client = connect(cluster, config.clone());
    let admin = ConsumerConfig::new(cluster.zookeeper(), "").client(config);
    let admin = Admin::connect(admin).await.unwrap();
    let mut reader = reader_on(client.clone(), FetchConfig::default(), partition, 0..1);
    let outcomes: [Result<(), Error>; 10] = [
        reader.next_chunk().await.map(drop).map_err(Error::from),
        admin.topics().await.map(drop),
        admin.groups().await.map(drop),
        admin.create_topic(&NewTopic::new(format!("{group}-topic"), 1, 1)).await,
        admin.set_offsets(&group, &[(partition.clone(), 0)].into()).await,
        admin.describe_group(&group).await.map(drop),
        admin.describe_topic(&partition.topic).await.map(drop),
        admin.all_groups().await.map(drop),
        admin.group_offsets(&group).await.map(drop),
        admin.stored_offsets(&group, std::slice::from_ref(partition)).await.map(drop),
    ];
    let mut denials = Vec::from_iter(outcomes.map(|outcome| match outcome {
        Err(error) if !error.is_denied() => panic!("{error}"),
        outcome => outcome.is_err(),
    }));
    let stored = cluster.znodes().get(&format!("/consumers/{group}/offsets")).await;
    let created = cluster.znodes().get(&format!("/brokers/topics/{group}-topic")).await;
    denials.extend([stored.is_none(), created.is_none()]);

    let folder = tempfile::tempdir().unwrap();
    let verifier = Verifier::new(client, [&*partition.topic]);
    let verified = verifier.run([folder.path()], drop).await;
    denials.push(verified.is_err_and(|error| error.is_denied()));
    denials
}

async fn a_hook_can_deny_every_access(cluster: &Cluster) {
    let (partition, gate) = (new_partition(cluster).await, Gate::new(DENY));
    let boxed: Box<dyn Hook> = Box::new(gate.clone());
    assert_eq!(denials(cluster, &partition, boxed.into()).await, [true; 13]);
    let read = Action::ReadWithoutGroup { topic: partition.topic.to_string() };
    assert!(gate.asked.lock().contains(&read));
    assert_eq!(gate.asked.lock().len(), 7);

    *gate.answer.lock() = ALLOW_BRIEFLY;
    assert_eq!(denials(cluster, &partition, gate.into()).await, [false; 13]);
}

async fn lookups_raw_requests_and_nodes_need_permission_too(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    write(cluster, &partition, &["secret"]).await;
    let (topic, one) = (&*partition.topic, std::slice::from_ref(&partition));
    let broker = &connect(cluster, quick()).metadata().await.unwrap().leader(&partition).unwrap();
    for (answer, is_denied) in [(DENY, true), (ALLOW_BRIEFLY, false)] {
        let (gate, name) = (Gate::new(answer), cluster.unique("name"));
        let config =
            ConsumerConfig::new(cluster.zookeeper(), "").client(quick().hook(gate.clone()));
        let admin = Admin::connect(config).await.unwrap();
        let client = admin.cluster();
        let from = FetchPartition { partition: 0, offset: 0, max_bytes: 100, ..<_>::default() };
        let fetch = FetchRequest { topics: Topic::group([(topic, from)]), ..<_>::default() };
        let topics = Topic::group([(topic, ProducePartition::default())]);
        let produce = ProduceRequest { acks: 1, timeout_ms: 1000, topics, ..<_>::default() };
        let topics = Topic::group([(topic, Default::default())]);
        let commit = OffsetCommitRequestV0 { group: name.clone(), topics };
        let fingerprint = Fingerprint::new(5, 0);
        let on_brokers = [
            client.metadata().await.err(),
            client.recent_metadata().await.err(),
            client.partitions(topic).await.err(),
            client.held_offsets(one).await.err(),
            client.try_held_offsets(&partition).await.err(),
            client.end_offset(&partition).await.err(),
            client.try_held_up_to(&[(partition.clone(), 0)].into()).await[&partition].clone().err(),
            client.offsets_around(one, SystemTime::now()).await.err(),
            client.check_fingerprint(&partition, fingerprint).await.err(),
            client.call(broker, fetch).await.err(),
            client.call(broker, produce).await.err(),
            client.call(broker, commit).await.err(),
            client.call_any(MetadataRequest::default()).await.err(),
        ];
        let in_zookeeper = [
            admin.partitions(topic).await.err(),
            admin.read_node(&["brokers", "topics", topic]).await.err(),
            admin.node_stat(&["brokers"]).await.err(),
            admin.node_children(&["brokers", "topics"]).await.err(),
            admin.write_node(&[&name], b"", None).await.err(),
            admin.describe_groups(std::slice::from_ref(&name)).await.unwrap().remove(0).err(),
        ];
        let errors = on_brokers.into_iter().map(|it| it.map(Error::from)).chain(in_zookeeper);
        for (index, error) in errors.enumerate() {
            let denial = error.as_ref().map(Error::is_denied);
            assert_eq!(denial, is_denied.then_some(true), "call {index}: {error:?}");
        }
        let direct = kafka08::create_direct_stream(cluster.brokers(), [topic]).hook(gate);
        assert_eq!(direct.start().await.is_err_and(|error| error.is_denied()), is_denied);
    }
}

async fn permission_to_read_a_topic_covers_looking_up_its_offsets(cluster: &Cluster) {
    let gate = Gate::new(|action| match action {
        Action::ReadWithoutGroup { .. } => Ok(Grant::Always),
        other => DENY(other),
    });
    let (partition, client) = (new_partition(cluster).await, connect(cluster, quick().hook(gate)));
    write(cluster, &partition, &["a"]).await;
    let partitions = client.partitions(&partition.topic).await.unwrap();
    let held = client.held_offsets(&partitions).await.unwrap().remove(&partition).unwrap();
    assert!(client.metadata().await.unwrap_err().is_denied());
    assert_eq!(read_all(reader_on(client, FetchConfig::default(), &partition, held)).await, ["a"]);
}

async fn a_reader_delivers_only_while_its_grant_is_renewed(cluster: &Cluster) {
    let (partition, gate) = (new_partition(cluster).await, Gate::new(ALLOW_BRIEFLY));
    let client = connect(cluster, quick().hook(gate.clone()));
    let mut reader = reader_on(client.clone(), FetchConfig::default(), &partition, 0..i64::MAX);
    write(cluster, &partition, &["0"]).await;
    assert_eq!(reader.next_chunk().await.unwrap().unwrap().offsets(), 0..1);

    *gate.answer.lock() = |_| Err(io::Error::other("the directory is down").into());
    let (monitor, mut written, mut position) = (reader.monitor(), 1, 1);
    wait_until("the reader waits for the hook", async || {
        write(cluster, &partition, &["more"]).await;
        written += 1;
        while let Some(chunk) = reader.next_chunk().now_or_never() {
            position = chunk.unwrap().unwrap().offsets().end;
        }
        let stall = monitor.status().partitions[0].stall.clone();
        matches!(stall, Some(Stall::Retrying(cause)) if cause.contains("the directory is down"))
    })
    .await;

    *gate.answer.lock() = DENY;
    let error = loop {
        match reader.next_chunk().await {
            Ok(chunk) => position = chunk.unwrap().offsets().end,
            Err(error) => break error,
        }
    };
    assert!(error.is_denied() && position < written, "{error} at {position} of {written}");
}

async fn a_member_and_its_drain_need_only_the_grant_to_read(cluster: &Cluster) {
    let (partition, gate) = (new_partition(cluster).await, Gate::new(ALLOW_BRIEFLY));
    let (group, topic) = (cluster.unique("group"), partition.topic.to_string());
    write(cluster, &partition, &["0"]).await;
    let stream = kafka08::create_stream(cluster.zookeeper(), &group, [(&topic, 1)])
        .properties([("auto.offset.reset", "smallest")])
        .batch_interval(std::time::Duration::from_millis(20));
    let mut receiver = stream.hook(gate.clone()).start().await.unwrap();
    receiver.drain();
    while let Some(batch) = receiver.next_batch().await.unwrap() {
        batch.ack().await.unwrap();
    }
    assert_eq!(*gate.asked.lock(), [Action::Read { group, topic }].into());
}
