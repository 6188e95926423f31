//! The example's receiver, behind a gate.

#[path = "../../examples/token_gate/gate.rs"]
mod example;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use example::{TokenGate, receive};
use kafka08::client::{Producer, ProducerConfig, Secret, TopicPartition};
use kafka08::consumer::{Admin, ConsumerConfig, OffsetStorage};
use kafka08::testkit::Proxy;
use parking_lot::Mutex;
use tempfile::TempDir;
use tokio::task::JoinHandle;

use crate::client::support::{numbers, quick, record_for, write};
use crate::harness::{Cluster, Servers, run, wait_until};
use crate::on_both;

on_both!(
    a_wrong_token_fails_at_once_and_leaves_no_member,
    a_member_whose_grant_is_withdrawn_leaves_and_its_peer_takes_over,
    writing_and_offsets_in_kafka_pass_the_gate_too,
);

/// A group and a topic of two partitions, behind a gateway and a permission service.
struct Company {
    zookeeper: String,
    address_map: String,
    group: String,
    topic: String,
    gateway: Office,
    service: Office,
    token_files: TempDir,
}

/// Admits the tokens on its list, for a tenth of a second at a time.
struct Office {
    proxy: Proxy,
    valid: Arc<Mutex<BTreeSet<&'static str>>>,
    shown: Arc<Mutex<Vec<String>>>,
}

struct Member {
    values: Arc<Mutex<Vec<String>>>,
    ending: JoinHandle<Result<(), String>>,
}

async fn a_wrong_token_fails_at_once_and_leaves_no_member(cluster: &Cluster) {
    let company = Company::start(cluster, &["right"]).await;
    let error = company.join("a", "wrong").failure().await;
    assert!(error.contains(&company.topic) && error.contains("denied: bad token"), "{error}");
    assert_eq!(*company.service.shown.lock(), ["wrong"]);
    assert_eq!(company.members(cluster).await, 0);

    // Only the gateway objects now. With offsets stored, it is first met after joining.
    company.service.valid.lock().insert("wrong");
    for has_offsets in [false, true] {
        for number in (0..2).filter(|_| has_offsets) {
            let path = format!("/consumers/{}/offsets/{}/{number}", company.group, company.topic);
            cluster.znodes().set(&path, "0").await;
        }
        let error = company.join("a", "wrong").failure().await;
        assert!(
            error.contains(cluster.brokers()) && error.contains("denied: bad token"),
            "{error}"
        );
        assert_eq!(company.members(cluster).await, 0);
    }
    assert!(company.gateway.shown.lock().len() <= 4, "a denial was retried");
}

async fn a_member_whose_grant_is_withdrawn_leaves_and_its_peer_takes_over(cluster: &Cluster) {
    let company = Company::start(cluster, &["ann's", "bob's"]).await;
    let (ann, bob) = (company.join("ann", "ann's"), company.join("bob", "bob's"));
    for (number, name) in ["ann", "bob"].iter().enumerate() {
        let path = format!("/consumers/{}/owners/{}/{number}", company.group, company.topic);
        let owns = async || cluster.znodes().get(&path).await.is_some_and(|it| it.contains(name));
        wait_until("each owns a partition", owns).await;
    }
    write(cluster, &company.partition(0), &["before"]).await;
    ann.wait_for(&["before".into()]).await;

    company.service.valid.lock().remove("ann's");
    let anns = ann.values.clone();
    let error = ann.failure().await;
    assert!(error.contains(&company.topic) && error.contains("denied"), "{error}");
    assert_eq!(company.members(cluster).await, 1);
    write(cluster, &company.partition(0), &["after"]).await;
    bob.wait_for(&["after".into()]).await;
    assert_eq!(*anns.lock(), ["before"]);
    bob.ending.abort();
}

async fn writing_and_offsets_in_kafka_pass_the_gate_too(cluster: &Cluster) {
    let company = Company::start(cluster, &["right"]).await;
    let (token, service) = (company.issue("a", "right"), company.service.proxy.address());
    let client = quick().address_map(company.address_map.parse().unwrap());
    let config = ConsumerConfig::new(&company.zookeeper, &company.group)
        .client(client.hook(TokenGate { token, service }))
        .offset_storage(OffsetStorage::Kafka)
        .dual_commit(false);
    let (admin, partition) = (Admin::connect(config).await.unwrap(), company.partition(0));

    let producer = Producer::new(admin.cluster().clone(), ProducerConfig::default()).unwrap();
    producer.send(record_for(&partition).value("a")).await.unwrap().await.unwrap();
    let offsets = BTreeMap::from([(partition.clone(), 1)]);
    admin.set_offsets(&company.group, &offsets).await.unwrap();
    assert_eq!(admin.stored_offsets(&company.group, &[partition]).await.unwrap(), offsets);
    assert_eq!(company.gateway.shown.lock().len(), company.gateway.proxy.connections());
    admin.close().await;
}

#[test]
#[ignore = "needs real servers"]
fn everything_is_read_across_a_brokers_restart_and_a_tokens_expiry() {
    run(async || {
        let mut servers = Servers::builder().start().await;
        let company = Company::start(servers.cluster(), &["first", "second"]).await;
        let member = company.join("a", "first");
        let flow = async |cluster: &Cluster, from| {
            write(cluster, &company.partition(0), &numbers(from..from + 500)).await;
            write(cluster, &company.partition(1), &numbers(from + 500..from + 1000)).await;
            member.wait_for(&numbers(0..from + 1000)).await;
        };
        flow(servers.cluster(), 0).await;

        company.issue("a", "second");
        servers.kill_broker(0);
        servers.restart_broker(0).await;
        flow(servers.cluster(), 1000).await;

        for office in [&company.gateway, &company.service] {
            office.valid.lock().remove("first");
            let shown = office.shown.lock().len();
            wait_until("the token is shown again", async || office.shown.lock().len() > shown)
                .await;
        }
        flow(servers.cluster(), 2000).await;
        assert_eq!(member.values.lock().len(), 3000);
        assert!(!member.ending.is_finished());
    });
}

impl Company {
    async fn start(cluster: &Cluster, tokens: &[&'static str]) -> Self {
        let [gateway, service] = [(); 2].map(|()| Office::start(cluster.brokers(), tokens));
        Self {
            zookeeper: cluster.zookeeper().to_owned(),
            address_map: format!("{}={}", cluster.brokers(), gateway.proxy.address()),
            group: cluster.unique("group"),
            topic: cluster.create_topic(2).await,
            gateway,
            service,
            token_files: tempfile::tempdir().unwrap(),
        }
    }

    fn issue(&self, member: &str, token: &str) -> Secret {
        let [draft, file] = ["draft", member].map(|name| self.token_files.path().join(name));
        std::fs::write(&draft, token).unwrap();
        std::fs::rename(draft, &file).unwrap();
        Secret::file(file)
    }

    fn join(&self, name: &str, token: &str) -> Member {
        let gate =
            TokenGate { token: self.issue(name, token), service: self.service.proxy.address() };
        let stream = kafka08::create_stream(&self.zookeeper, &self.group, [(&self.topic, 1)]);
        let stream = stream.properties([
            ("consumer.id", name),
            ("address.map", &self.address_map),
            ("auto.offset.reset", "smallest"),
            ("zookeeper.session.timeout.ms", "40000"),
            ("batch.interval.ms", "50"),
            ("spark.streaming.blockInterval", "10"),
        ]);
        let values = Arc::new(Mutex::new(Vec::new()));
        let sink = values.clone();
        let receiving = receive(gate, stream, move |value| sink.lock().push(value));
        let ending = tokio::spawn(async { receiving.await.map_err(|error| error.to_string()) });
        Member { values, ending }
    }

    fn partition(&self, number: i32) -> TopicPartition {
        TopicPartition::new(&*self.topic, number)
    }

    async fn members(&self, cluster: &Cluster) -> usize {
        cluster.znodes().children(&format!("/consumers/{}/ids", self.group)).await.len()
    }
}

impl Office {
    fn start(broker: &str, tokens: &[&'static str]) -> Self {
        let proxy = Proxy::start(broker).unwrap();
        let valid = Arc::new(Mutex::new(BTreeSet::from_iter(tokens.iter().copied())));
        let shown = Arc::new(Mutex::new(Vec::new()));
        let (list, log) = (valid.clone(), shown.clone());
        proxy.demand_handshake(move |greeting| {
            let token = str::from_utf8(greeting).unwrap().split(' ').next().unwrap();
            log.lock().push(token.to_owned());
            if list.lock().contains(token) { Ok("yes 100") } else { Err("no bad token") }
        });
        Self { proxy, valid, shown }
    }
}

impl Member {
    async fn wait_for(&self, values: &[String]) {
        wait_until("the member has every value", async || {
            let got = BTreeSet::from_iter(self.values.lock().clone());
            values.iter().all(|value| got.contains(value))
        })
        .await;
    }

    async fn failure(self) -> String {
        wait_until("the member ends", async || self.ending.is_finished()).await;
        self.ending.await.unwrap().unwrap_err()
    }
}
