use std::time::Duration;

use kafka08_client::settings::{Properties, SettingError, Value, refuse_misspelt};
use kafka08_client::{ClientConfig, FetchConfig, OnGap, Secret, named_values, settings, shutdown};

use crate::Strategy;
use crate::layout::check_name;

settings! {
    /// How to be a member of a group.
    pub struct ConsumerConfig {
        /// The group. Its members share the partitions and the stored offsets.
        "group.id" group_id: String = String::new(),
        /// Names this member within the group. Unset, a name is made from the host and the time.
        "consumer.id" consumer_id: Option<String> = None,
        /// Whether a record that a stream lends counts as done once the next is asked for. A chunk
        /// or a batch is done only when the application says so.
        "auto.commit.enable" | "enable.auto.commit" auto_commit: bool = true,
        /// How often what is done is committed. It also is at every rebalance, and on closing.
        "auto.commit.interval.ms" commit_interval: Duration = Duration::from_secs(60),
        /// How long a partition that is to move waits for the records in hand to be done. Beside
        /// JVM members with their default settings, keep it at 4000 or less.
        "rebalance.grace.ms" rebalance_grace: Duration = shutdown::REVOKE_GRACE,
        /// Where a group with no stored offset starts: smallest or largest. Unset, it starts at
        /// smallest. Setting it also allows a reset when the stored offset is out of range.
        "auto.offset.reset" offset_reset: Option<OffsetReset> = None,
        /// How long a stream waits for a record before it gives an error. Unset, for ever.
        "consumer.timeout.ms" timeout: Option<Duration> = None,
        /// range or roundrobin. Every member of the group must use the same.
        "partition.assignment.strategy" strategy: Strategy = Strategy::Range,
        /// Whether topic filters leave out __consumer_offsets and __transaction_state. Every
        /// member must agree.
        "exclude.internal.topics" exclude_internal_topics: bool = true,
        /// Where offsets are stored: zookeeper, or kafka (from 0.8.2).
        "offsets.storage" offset_storage: OffsetStorage = OffsetStorage::ZooKeeper,
        /// With offsets in Kafka, whether they go to ZooKeeper too. The larger of the two is read.
        "dual.commit.enabled" dual_commit: bool = true,
        /// How long a commit is retried before it is an error.
        "offsets.channel.socket.timeout.ms" commit_timeout: Duration = Duration::from_secs(10),
    }
    nested {
        /// How to reach ZooKeeper.
        zookeeper: ZooKeeperConfig,
        /// How to reach brokers.
        client: ClientConfig,
        /// How to read partitions.
        fetch: FetchConfig,
    }
    without_effect {
        /// A rebalance waits on a watch for each contested partition, and never gives up.
        "rebalance.max.retries" | "rebalance.backoff.ms" | "zookeeper.sync.time.ms",
        /// A commit is retried as retry.backoff.ms says, for offsets.channel.socket.timeout.ms.
        "offsets.commit.max.retries" | "offsets.channel.backoff.ms",
        /// auto.commit.enable decides when a record is done. While that is true, false here is an error.
        "enable.auto.offset.store",
    }
    adjusted_by { adjust_consumer }
    checked_by { check_consumer }
    unknown_checked_by { check_unknown_for_consumer }
}

fn check_consumer(config: &ConsumerConfig, properties: &Properties) -> Result<(), SettingError> {
    let key = "enable.auto.offset.store";
    if config.auto_commit && properties.flag(key)? == Some(false) {
        let problem =
            "to commit only what the application has marked, set enable.auto.commit=false";
        return Err(properties.error(key, problem));
    }
    Ok(())
}

fn check_unknown_for_consumer(unknown: &Properties, all: &Properties) -> Result<(), SettingError> {
    refuse_misspelt(unknown, all, &["auto.commit.enable", "enable.auto.commit"])
}

fn adjust_consumer(properties: &mut Properties) {
    properties.raise_to(&["auto.commit.interval.ms"], 1);
    let usual = ConsumerConfig::default().commit_timeout.as_millis() as i64;
    let (keys, reason) = (["offsets.channel.socket.timeout.ms"], "since a commit needs a limit");
    properties.adjust_number(&keys, reason, |millis| (millis <= 0).then_some(usual));

    // These are Java's and librdkafka's words for never resetting.
    let reason = "so an offset out of range is an error, but a new group starts at the beginning";
    properties.adjust(&["auto.offset.reset"], reason, |name| {
        ["none", "error"].iter().any(|word| name.eq_ignore_ascii_case(word)).then(String::new)
    });

    let (key, reason) = ("partition.assignment.strategy", "as the JVM takes any unknown name");
    properties.adjust(&[key], reason, |name| {
        { Strategy::Range }.read(name).is_err().then(|| Strategy::Range.show())
    });
    if let Some(name) = properties.get(key)
        && name != "roundrobin"
        && name.eq_ignore_ascii_case("roundrobin")
    {
        tracing::warn!("{key}: {name:?} is roundrobin here, but JVM members take it as range");
    }
    properties.adjust(&["consumer.id"], "since it becomes part of a node's name", |id| {
        let legal = id.replace(|c: char| !(c.is_ascii_alphanumeric() || "._-".contains(c)), "_");
        (legal != id).then_some(legal)
    });
}

settings! {
    /// How to reach ZooKeeper.
    pub struct ZooKeeperConfig {
        /// The servers, and the brokers' chroot if they have one: HOST:PORT,.../CHROOT.
        "zookeeper.connect" connect: String = String::new(),
        /// How long a silent member keeps its partitions. Less than 2 s is raised to that. The servers grant 2 to 20
        /// times their tickTime; if they grant less than this, the member goes by that.
        "zookeeper.session.timeout.ms" session_timeout: Duration = Duration::from_secs(6),
        /// How long the first connection is tried. Unset, as long as the session timeout.
        "zookeeper.connection.timeout.ms" connection_timeout: Option<Duration> = None,
        /// USER:PASSWORD, for ZooKeeper's digest authentication: the text, ${file:PATH} or
        /// ${env:NAME}.
        "zookeeper.digest" digest: Option<Secret> = None,
        /// Who may use the nodes that are created for a group: anyone (open), the digest's user
        /// (private), or that user and, for reading, anyone (readable). With auto and a digest, a
        /// new group is readable, and nodes in an existing group get their parent's ACL.
        "zookeeper.acl" acl: NodeAcl = NodeAcl::Auto,
    }
    without_effect {
        /// Connections to ZooKeeper have no TLS or SASL, so true is an error.
        "zookeeper.ssl.client.enable" | "zookeeper.client.secure" | "zookeeper.sasl.client",
        /// zookeeper.digest and zookeeper.acl guard the nodes. If they do not, true is an error.
        "zookeeper.set.acl",
    }
    adjusted_by { adjust_zookeeper }
    checked_by { check_zookeeper }
    unknown_checked_by { check_unknown_for_zookeeper }
}

fn check_zookeeper(config: &ZooKeeperConfig, properties: &Properties) -> Result<(), SettingError> {
    let is_guarded = config.digest.is_some() && config.acl != NodeAcl::Open;
    let no_tls = "this client has no TLS for ZooKeeper; use a tunnel";
    for (key, is_met, problem) in [
        ("zookeeper.ssl.client.enable", false, no_tls),
        ("zookeeper.client.secure", false, no_tls),
        (
            "zookeeper.sasl.client",
            false,
            "this client has no SASL for ZooKeeper; use zookeeper.digest",
        ),
        (
            "zookeeper.set.acl",
            is_guarded,
            "needs zookeeper.digest, and a zookeeper.acl that is not open",
        ),
    ] {
        if !is_met && properties.flag(key)? == Some(true) {
            return Err(properties.error(key, problem));
        }
    }
    Ok(())
}

fn check_unknown_for_zookeeper(unknown: &Properties, all: &Properties) -> Result<(), SettingError> {
    refuse_misspelt(
        unknown,
        all,
        &["zookeeper.digest", "zookeeper.acl", "zookeeper.ssl.client.enable", "zookeeper.set.acl"],
    )
}

/// A shorter session would leave too little time to notice a silent server and move to another.
pub(crate) const SHORTEST_SESSION: Duration = Duration::from_secs(2);

fn adjust_zookeeper(properties: &mut Properties) {
    let shortest = SHORTEST_SESSION.as_millis() as i64;
    properties.raise_to(&["zookeeper.session.timeout.ms"], shortest);
    let (keys, reason) = (["zookeeper.connection.timeout.ms"], "since connecting takes some time");
    properties.adjust_number(&keys, reason, |millis| (millis == 0).then_some(shortest));
}

/// Where a group with no stored offset starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetReset {
    /// At the first record that a partition still holds.
    #[default]
    Smallest,
    /// At the next record to be produced.
    Largest,
}

named_values!(OffsetReset {
    Smallest = "smallest" | "earliest" | "beginning",
    Largest = "largest" | "latest" | "end",
});

/// Where a group's offsets are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum OffsetStorage {
    /// In ZooKeeper, where a former owner's commit cannot overwrite a newer one.
    ZooKeeper,
    /// In the offsets topic, where it can, which causes repeats.
    Kafka,
}

named_values!(OffsetStorage { ZooKeeper = "zookeeper", Kafka = "kafka" });

/// Who may use the nodes that are created under `/consumers/GROUP`. Other nodes are always open,
/// since brokers and other groups must write below them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NodeAcl {
    /// Anyone, as with the JVM consumer.
    Open,
    /// The user of `zookeeper.digest`, and anyone for reading.
    Readable,
    /// Only the user of `zookeeper.digest`.
    Private,
    /// With no digest, [`Open`](Self::Open). With one, a group that this client creates is
    /// [`Readable`](Self::Readable), and a node in a group gets the ACL of its parent. So a group that
    /// JVM members created stays open to them.
    Auto,
}

named_values!(NodeAcl { Auto = "auto", Open = "open", Readable = "readable", Private = "private" });

impl ConsumerConfig {
    /// The defaults, for the group `group_id` at the ZooKeeper `HOST:PORT,.../CHROOT`.
    pub fn new(zookeeper: impl Into<String>, group_id: impl Into<String>) -> Self {
        let zookeeper = ZooKeeperConfig::default().connect(zookeeper.into());
        Self::default().zookeeper(zookeeper).group_id(group_id.into())
    }

    /// Checks the settings, and fills in those whose defaults follow from others.
    pub(crate) fn resolved(mut self) -> Result<Self, SettingError> {
        check_name(&self.group_id).map_err(|problem| SettingError::new("group.id", problem))?;
        if let Some(id) = &self.consumer_id {
            check_name(id).map_err(|problem| SettingError::new("consumer.id", problem))?;
        }
        if self.commit_interval.is_zero() {
            return Err(SettingError::new("auto.commit.interval.ms", "must be at least 1"));
        }
        self.client.security.validate()?;
        self.fetch.validate(&self.client)?;
        self.client.client_id.get_or_insert_with(|| self.group_id.clone());
        self.fetch.on_gap = self.fetch.on_gap.or(self.offset_reset.map(|reset| match reset {
            OffsetReset::Smallest => OnGap::Smallest,
            OffsetReset::Largest => OnGap::Largest,
        }));
        Ok(self)
    }

    pub(crate) fn stores_in_kafka(&self) -> bool {
        self.offset_storage == OffsetStorage::Kafka
    }

    pub(crate) fn stores_in_zookeeper(&self) -> bool {
        !self.stores_in_kafka() || self.dual_commit
    }
}

impl ZooKeeperConfig {
    /// The digest as it is now, if there is one.
    pub(crate) fn credentials(&self) -> Result<Option<String>, SettingError> {
        let problem = match self.digest.as_ref().map(Secret::reveal) {
            Some(Ok(digest)) if digest.contains(':') => return Ok(Some(digest)),
            None if matches!(self.acl, NodeAcl::Open | NodeAcl::Auto) => return Ok(None),
            Some(Ok(_)) => "must have the form USER:PASSWORD".to_owned(),
            Some(Err(error)) => error.to_string(),
            None => "must be set if zookeeper.acl is readable or private".to_owned(),
        };
        Err(SettingError::new("zookeeper.digest", problem))
    }
}
