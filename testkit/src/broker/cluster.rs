//! Brokers, topics and leaders, kept in step with ZooKeeper as Kafka's controller keeps them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::log::Log;
use crate::zookeeper::{Change, Event, Mode, Tree};
use crate::{Error, Result};

const MAX_TOPIC_NAME: usize = 255;

#[derive(Debug)]
pub(crate) struct Cluster {
    pub(crate) settings: Settings,
    /// A broker's id is its index.
    brokers: Vec<Broker>,
    pub(crate) topics: BTreeMap<String, BTreeMap<i32, Partition>>,
    /// What OffsetCommit v1 stored, by group, topic and partition: an offset and its metadata.
    pub(crate) committed: BTreeMap<(String, String, i32), (i64, String)>,
    controller_epoch: i32,
}

#[derive(Debug, Clone)]
pub(crate) struct Settings {
    /// Empty, or a path with no slash at its end.
    pub(crate) chroot: String,
    pub(crate) advertised_host: String,
    pub(crate) auto_create_topics: bool,
    pub(crate) message_max_bytes: usize,
}

#[derive(Debug)]
struct Broker {
    port: u16,
    /// Its ZooKeeper session, while it runs.
    session: Option<i64>,
}

#[derive(Debug)]
pub(crate) struct Partition {
    pub(crate) replicas: Vec<i32>,
    pub(crate) leader: Option<i32>,
    pub(crate) log: Log,
    /// Set while a test keeps the partition leaderless.
    elections_barred: bool,
    leader_epoch: i32,
}

/// What a Metadata reply says about the running brokers and the leaders.
#[derive(Debug, Clone)]
pub(crate) struct MetadataView {
    /// The port of each running broker, by id.
    pub(crate) brokers: BTreeMap<i32, u16>,
    pub(crate) leaders: BTreeMap<String, BTreeMap<i32, Option<i32>>>,
}

impl Cluster {
    /// A cluster whose brokers have yet to register.
    pub(crate) fn new(settings: Settings, ports: &[u16], tree: &mut Tree) -> Result<Self> {
        let cluster = Self {
            settings,
            brokers: ports.iter().map(|&port| Broker { port, session: None }).collect(),
            topics: BTreeMap::new(),
            committed: BTreeMap::new(),
            controller_epoch: 0,
        };
        for folder in [
            "/admin/delete_topics",
            "/brokers/ids",
            "/brokers/topics",
            "/config/changes",
            "/config/topics",
            "/consumers",
        ] {
            let path = cluster.path(folder);
            tree.put(&path, None).map_err(|refusal| Error::znode(&path, refusal))?;
        }
        Ok(cluster)
    }

    /// A path as ZooKeeper has it, below the chroot.
    pub(crate) fn path(&self, path: &str) -> String {
        match path {
            "/" if !self.settings.chroot.is_empty() => self.settings.chroot.clone(),
            _ => format!("{}{path}", self.settings.chroot),
        }
    }

    /// The port of each running broker, by id.
    pub(crate) fn live_brokers(&self) -> BTreeMap<i32, u16> {
        let live = (0..).zip(&self.brokers).filter(|(_, broker)| broker.session.is_some());
        live.map(|(id, broker)| (id, broker.port)).collect()
    }

    pub(crate) fn view(&self) -> MetadataView {
        let leaders = self.topics.iter().map(|(topic, partitions)| {
            (topic.clone(), partitions.iter().map(|(id, state)| (*id, state.leader)).collect())
        });
        MetadataView { brokers: self.live_brokers(), leaders: leaders.collect() }
    }

    pub(crate) fn topic(&self, topic: &str) -> Result<&BTreeMap<i32, Partition>> {
        self.topics.get(topic).ok_or_else(|| Error::UnknownTopic { topic: topic.to_owned() })
    }

    pub(crate) fn partition(&mut self, topic: &str, partition: i32) -> Result<&mut Partition> {
        self.topic(topic)?;
        let found = self.topics.get_mut(topic).and_then(|topic| topic.get_mut(&partition));
        found.ok_or_else(|| Error::UnknownPartition { topic: topic.to_owned(), partition })
    }

    /// The topic's `max.message.bytes`, or else the brokers' limit.
    pub(crate) fn max_message_bytes(&self, tree: &Tree, topic: &str) -> usize {
        let config = self.read_json(tree, &format!("/config/topics/{topic}"));
        let own_limit = config["config"]["max.message.bytes"].as_str();
        own_limit.and_then(|text| text.parse().ok()).unwrap_or(self.settings.message_max_bytes)
    }

    pub(crate) fn start_broker(&mut self, tree: &mut Tree, index: usize, session: i64) {
        let broker = &mut self.brokers[index];
        broker.session = Some(session);
        let registration = json!({
            "version": 1,
            "host": self.settings.advertised_host,
            "port": broker.port,
            "jmx_port": -1,
            "timestamp": tree.now_ms.to_string(),
        });
        self.publish(tree, &format!("/brokers/ids/{index}"), registration, Some(session));
        self.elect(tree);
    }

    pub(crate) fn stop_broker(&mut self, tree: &mut Tree, index: usize) {
        if let Some(session) = self.brokers[index].session.take() {
            tree.delete_ephemerals(session);
            self.elect(tree);
        }
    }

    /// Imitates `AdminUtils.createTopic`, with a replica on every running broker.
    pub(crate) fn create_topic(&mut self, tree: &mut Tree, topic: &str, count: i32) -> Result<()> {
        if !is_topic_name(topic) {
            return Err(Error::InvalidTopicName { topic: topic.to_owned() });
        }
        if self.topics.contains_key(topic) {
            return Err(Error::TopicExists { topic: topic.to_owned() });
        }
        let assignment = self.assign(topic, count)?;
        let config = format!("/config/topics/{topic}");
        if tree.get(&self.path(&config)).is_err() {
            self.publish(tree, &config, json!({ "version": 1, "config": {} }), None);
        }
        self.publish(tree, &format!("/brokers/topics/{topic}"), assignment, None);
        self.adopt_partitions(tree, topic);
        Ok(())
    }

    pub(crate) fn add_partitions(&mut self, tree: &mut Tree, topic: &str, more: i32) -> Result<()> {
        self.topic(topic)?;
        self.publish(tree, &format!("/brokers/topics/{topic}"), self.assign(topic, more)?, None);
        self.adopt_partitions(tree, topic);
        Ok(())
    }

    /// Imitates `TopicDeletionManager`. The groups' offsets stay.
    pub(crate) fn delete_topic(&mut self, tree: &mut Tree, topic: &str) {
        self.topics.remove(topic);
        for folder in ["/brokers/topics", "/config/topics", "/admin/delete_topics"] {
            // Any of them may be missing.
            let _ = tree.delete_all(&self.path(&format!("{folder}/{topic}")));
        }
    }

    /// Sets the partition's leader. With `None`, it stays leaderless until the next call.
    pub(crate) fn set_leader(
        &mut self,
        tree: &mut Tree,
        topic: &str,
        id: i32,
        leader: Option<i32>,
    ) -> Result<()> {
        let partition = self.partition(topic, id)?;
        let is_new_replica = leader.is_some_and(|leader| !partition.replicas.contains(&leader));
        partition.replicas.extend(leader.filter(|_| is_new_replica));
        partition.leader = leader;
        partition.elections_barred = leader.is_none();
        if is_new_replica {
            let assignment = assignment_json(self.replicas(topic));
            self.publish(tree, &format!("/brokers/topics/{topic}"), assignment, None);
        }
        self.elect_leader(tree, topic, id);
        Ok(())
    }

    /// Imitates the controller's watches on topics and on requests to delete them.
    pub(crate) fn observe(&mut self, tree: &mut Tree, change: &Change) {
        let path = change.path.strip_prefix(&self.settings.chroot);
        match (path.and_then(|path| path.rsplit_once('/')), change.event) {
            (Some(("/brokers/topics", topic)), Event::Created | Event::DataChanged) => {
                self.adopt_partitions(tree, topic);
            }
            (Some(("/admin/delete_topics", topic)), Event::Created) => {
                self.delete_topic(tree, topic);
            }
            _ => {}
        }
    }

    /// Creates the partitions that the topic's znode lists but the cluster does not have yet.
    fn adopt_partitions(&mut self, tree: &mut Tree, topic: &str) {
        let mut node = self.read_json(tree, &format!("/brokers/topics/{topic}"));
        let assignment = node.get_mut("partitions").map(Value::take).unwrap_or_default();
        let Ok(assignment) = serde_json::from_value::<BTreeMap<i32, Vec<i32>>>(assignment) else {
            return tracing::warn!(topic, "the topic's znode lists no partitions");
        };
        for (id, replicas) in assignment {
            let partitions = self.topics.entry(topic.to_owned()).or_default();
            if partitions.contains_key(&id) {
                continue;
            }
            let log = Log::new(tree.now_ms);
            let partition =
                Partition { replicas, leader: None, log, elections_barred: false, leader_epoch: 0 };
            partitions.insert(id, partition);
            self.elect_leader(tree, topic, id);
        }
    }

    /// The topic's znode with `more` partitions, whose leaders take turns among the brokers.
    fn assign(&self, topic: &str, more: i32) -> Result<Value> {
        let live: Vec<_> = self.live_brokers().into_keys().collect();
        if live.is_empty() {
            return Err(Error::NoBrokers);
        }
        if more < 1 {
            return Err(Error::PartitionCount { topic: topic.to_owned(), count: more });
        }
        let mut assignment = self.replicas(topic);
        let first = assignment.len();
        for id in first..first + more as usize {
            let mut replicas = live.clone();
            replicas.rotate_left(id % live.len());
            assignment.entry(id as i32).or_insert(replicas);
        }
        Ok(assignment_json(assignment))
    }

    fn replicas(&self, topic: &str) -> BTreeMap<i32, Vec<i32>> {
        let partitions = self.topics.get(topic).into_iter().flatten();
        partitions.map(|(id, partition)| (*id, partition.replicas.clone())).collect()
    }

    /// Runs after a broker starts or stops. Elects a controller if there is none, and then the
    /// leaders.
    fn elect(&mut self, tree: &mut Tree) {
        let candidate = (0..).zip(&self.brokers).find_map(|(id, b)| Some((id, b.session?)));
        let Some((id, session)) = candidate else {
            let partitions = self.topics.values_mut().flat_map(BTreeMap::values_mut);
            // With no controller to write them, the state nodes go stale.
            return partitions.for_each(|partition| partition.leader = None);
        };
        if tree.get(&self.path("/controller")).is_err() {
            self.controller_epoch += 1;
            let timestamp = tree.now_ms.to_string();
            let controller = json!({ "version": 1, "brokerid": id, "timestamp": timestamp });
            self.publish(tree, "/controller", controller, Some(session));
            self.publish(tree, "/controller_epoch", json!(self.controller_epoch), None);
        }
        for topic in self.topics.keys().cloned().collect::<Vec<_>>() {
            for id in self.replicas(&topic).into_keys() {
                self.elect_leader(tree, &topic, id);
            }
        }
    }

    /// Keeps the leader if it is running, or else elects the first running replica, and writes the
    /// state node.
    fn elect_leader(&mut self, tree: &mut Tree, topic: &str, id: i32) {
        let (live, controller_epoch) = (self.live_brokers(), self.controller_epoch);
        let Ok(partition) = self.partition(topic, id) else { return };
        let mut isr = partition.replicas.clone();
        isr.retain(|replica| live.contains_key(replica) && !partition.elections_barred);
        partition.leader = partition.leader.filter(|id| isr.contains(id)).or(isr.first().copied());
        let state = json!({
            "version": 1,
            "leader": partition.leader.unwrap_or(-1),
            "leader_epoch": partition.leader_epoch,
            "controller_epoch": controller_epoch,
            "isr": isr,
        });
        partition.leader_epoch += 1;
        self.publish(tree, &format!("/brokers/topics/{topic}/partitions/{id}/state"), state, None);
    }

    /// Null if the node is missing or is not JSON.
    fn read_json(&self, tree: &Tree, path: &str) -> Value {
        let data = tree.get(&self.path(path)).ok().and_then(|znode| znode.data.as_ref());
        data.and_then(|data| serde_json::from_slice(data).ok()).unwrap_or_default()
    }

    /// Writes a znode. That can fail if a client has created a conflicting node; like the real
    /// controller, this logs the error and continues.
    fn publish(&self, tree: &mut Tree, path: &str, json: Value, owner: Option<i64>) {
        let (path, data) = (self.path(path), Some(json.to_string().into()));
        let outcome = match owner {
            Some(_) => tree.create(&path, data, Mode { owner, sequential: false }).map(drop),
            None => tree.put(&path, data),
        };
        if let Err(refusal) = outcome {
            tracing::warn!(path, %refusal, "the controller cannot write a znode");
        }
    }
}

fn assignment_json(replicas: BTreeMap<i32, Vec<i32>>) -> Value {
    json!({ "version": 1, "partitions": replicas })
}

fn is_topic_name(name: &str) -> bool {
    let is_legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    name.len() <= MAX_TOPIC_NAME && !matches!(name, "" | "." | "..") && name.chars().all(is_legal)
}
