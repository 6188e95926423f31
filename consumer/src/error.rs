use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kafka08_client::settings::SettingError;
use kafka08_client::{Remedy, TopicPartition};
use thiserror::Error;

/// The reason of an [`Error::ZooKeeperRefused`] that is a denial.
pub(crate) const REFUSED_BY_ACL: &str = "its ACL does not allow it; check zookeeper.digest";

const WRONG_PORT: &str =
    ". Is that a ZooKeeper port? Those are usually 2181; a broker's belongs in bootstrap.servers";

/// The result of a consumer's or an administrator's operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What can go wrong in a group, or in administering a cluster.
#[derive(Clone, Debug, Error)]
#[non_exhaustive]
pub enum Error {
    /// An error from a broker, a message or the hook.
    #[error(transparent)]
    Client(#[from] kafka08_client::Error),
    /// A setting is invalid.
    #[error(transparent)]
    Setting(#[from] SettingError),
    /// A name, a count or a call is invalid.
    #[error("{0}")]
    Invalid(String),
    /// A topic filter might match differently here and in the JVM.
    #[error("the topic filter {pattern:?} cannot be used: {reason}")]
    Filter {
        /// The regular expression.
        pattern: String,
        /// What is wrong with it.
        reason: String,
    },
    /// No ZooKeeper server answered.
    #[error("cannot reach ZooKeeper at {connect}: {cause}{}", if *.suggests_wrong_port { WRONG_PORT } else { "" })]
    #[non_exhaustive]
    ZooKeeperUnreachable {
        /// The connect string.
        connect: String,
        /// What happened on the last attempt.
        cause: String,
        /// Whether another kind of server, or none, would behave like this.
        suggests_wrong_port: bool,
    },
    /// The chroot is missing, or no Kafka has ever registered under it.
    #[error("ZooKeeper at {connect} has no node {path}; {}", suggest(.connect, .chroots))]
    #[non_exhaustive]
    NoKafka {
        /// The connect string.
        connect: String,
        /// The node that was looked for.
        path: String,
        /// The chroots under which a Kafka was found instead. The root is the empty one.
        chroots: Vec<String>,
    },
    /// The connection to ZooKeeper broke during a call, which may or may not have taken effect.
    #[error("the connection to ZooKeeper was lost during a call on {path}")]
    ZooKeeperLost {
        /// The node.
        path: String,
    },
    /// ZooKeeper refused a call.
    #[error("ZooKeeper refused a call on {path}: {reason}")]
    ZooKeeperRefused {
        /// The node.
        path: String,
        /// Its answer.
        reason: String,
    },
    /// A ZooKeeper server sent something that its protocol does not allow. The call may or may not
    /// have taken effect.
    #[error("ZooKeeper at {server} sent a corrupt reply during a call on {path}: {problem}")]
    #[non_exhaustive]
    ZooKeeperCorrupt {
        /// The server's address.
        server: String,
        /// The node.
        path: String,
        /// What is wrong with the reply.
        problem: String,
    },
    /// A node does not hold what Kafka puts there.
    #[error("the ZooKeeper node {path:?} cannot be interpreted: {reason}")]
    BadNode {
        /// The node.
        path: String,
        /// What is wrong with it.
        reason: String,
    },
    /// A group's offset node does not hold a number.
    #[error(
        "the ZooKeeper node {path:?} cannot be interpreted: {text:?} is not an offset; replace it by \
         resetting the group's offsets"
    )]
    #[non_exhaustive]
    BadOffset {
        /// The node.
        path: String,
        /// The start of its data.
        text: String,
    },
    /// Round-robin has no result for this group, here or in the JVM.
    #[error(
        "round-robin needs the same streams for every topic, but {first:?} and {second:?} differ; \
         give all members the same topics, with one stream count each, or use the range strategy"
    )]
    UnevenSubscriptions {
        /// One topic.
        first: String,
        /// A topic with other streams.
        second: String,
    },
    /// The offsets topic could not be read, so the groups that use only Kafka are not known.
    #[error("cannot list the groups that keep their offsets in Kafka: {problem}")]
    #[non_exhaustive]
    GroupsUnknown {
        /// Why.
        problem: String,
    },
    /// Offsets were not read or set, because the brokers could not say whether the group keeps them
    /// in Kafka. See [`Admin::configured_store_only`](crate::Admin::configured_store_only).
    #[error("cannot tell whether the group {group:?} keeps its offsets in Kafka: {cause}")]
    #[non_exhaustive]
    OffsetStoreUnknown {
        /// The group.
        group: String,
        /// Why the brokers could not be asked.
        cause: Box<Error>,
    },
    /// The group has an offset for the partition only in the store that this member does not read.
    #[error(
        "{partition}: the group has offset {offset} in {}, and this member would start afresh; set {}",
        if *.is_in_kafka { "Kafka but none in ZooKeeper" } else { "ZooKeeper but none in Kafka" },
        if *.is_in_kafka { "offsets.storage=kafka" } else { "offsets.storage=zookeeper, or dual.commit.enabled=true to move the offsets to Kafka" }
    )]
    #[non_exhaustive]
    OffsetInOtherStore {
        /// The partition.
        partition: TopicPartition,
        /// The offset in the other store.
        offset: i64,
        /// Whether that store is Kafka.
        is_in_kafka: bool,
    },
    /// The group has no offset in ZooKeeper, and the brokers could not say whether it has one in Kafka.
    #[error(
        "the group {group:?} has no offset in ZooKeeper, and cannot be looked up in Kafka: {cause}. \
         If it is new, say where it starts by setting its offsets in ZooKeeper only"
    )]
    #[non_exhaustive]
    StartUnknown {
        /// The group.
        group: String,
        /// Why the brokers could not be asked.
        cause: Box<Error>,
    },
    /// The partition is no longer this member's, so nothing was committed.
    #[error("{partition} is no longer this member's; its next owner reads from the last commit")]
    LeaseEnded {
        /// The partition.
        partition: TopicPartition,
    },
    /// The application dropped a chunk without marking it as done, so no commit can pass it. The
    /// partition is not read any further until a [seek](crate::Consumer::seek) or a new claim.
    #[error(
        "{partition}: the chunk with offsets {} to {} was dropped before it was marked done, so \
         nothing from there on is committed; call mark_done on every chunk, and to read this one \
         again, seek to it or start again",
        .offsets.start, .offsets.end - 1
    )]
    #[non_exhaustive]
    ChunkDropped {
        /// The partition.
        partition: TopicPartition,
        /// The chunk's offsets.
        offsets: Range<i64>,
    },
    /// A commit was not confirmed in time. It may have been stored.
    #[error("the commit for {partition} was not confirmed within {after:?}")]
    CommitTimeout {
        /// The partition.
        partition: TopicPartition,
        /// How long it was tried.
        after: Duration,
    },
    /// The consumer has left its group, but its last commit was not confirmed.
    #[error("the last commit for {partition} was not confirmed, so some records may be read again")]
    Uncommitted {
        /// One partition for which that is so.
        partition: TopicPartition,
    },
    /// A [`Checkpoint`](crate::Checkpoint) was made somewhere else, or a stored offset is older
    /// than its topic.
    #[error("the saved position of {partition} belongs to {origin}")]
    #[non_exhaustive]
    ForeignCheckpoint {
        /// The partition.
        partition: TopicPartition,
        /// Where it was made, and what to do.
        origin: String,
        /// The same as a value, if a program could offer it.
        remedy: Option<Remedy>,
    },
    /// No record came within `consumer.timeout.ms`. The stream can be read again.
    #[error("no record came within consumer.timeout.ms ({0:?})")]
    Timeout(Duration),
    /// The topic to be created exists.
    #[error("the topic {0:?} already exists")]
    TopicExists(String),
    /// Offsets cannot be changed under running members.
    #[error("the group {group:?} has members ({}); stop them first", .members.join(", "))]
    GroupActive {
        /// The group.
        group: String,
        /// The ids of its members.
        members: Vec<String>,
    },
    /// The offset to be committed is not in the partition, so nothing was stored.
    #[error(
        "cannot commit offset {offset} for {partition}: it must be from 0 to the partition's end, {end}"
    )]
    #[non_exhaustive]
    InvalidCommit {
        /// The partition.
        partition: TopicPartition,
        /// The offset that was refused.
        offset: i64,
        /// The partition's end, as far as it is known.
        end: i64,
    },
    /// The application could not say where a partition starts, so it is not read.
    #[error("{partition} is not read, since its start is unknown: {cause}")]
    #[non_exhaustive]
    NoStart {
        /// The partition.
        partition: TopicPartition,
        /// What was given to [`StartError::fatal`](crate::StartError::fatal).
        cause: Arc<dyn std::error::Error + Send + Sync>,
    },
    /// The application named an offset that is not in the partition, as its start or in a seek.
    /// Nothing was committed.
    #[error(
        "cannot read {partition} from offset {offset}: the partition starts at {} and ends at {}",
        .held.start, .held.end
    )]
    #[non_exhaustive]
    InvalidStart {
        /// The partition.
        partition: TopicPartition,
        /// The offset that was refused.
        offset: i64,
        /// The offsets that the partition holds.
        held: Range<i64>,
    },
    /// A seek found that the partition is not this member's, or is being claimed or handed over.
    #[error("cannot seek in {partition}: this member is not reading it")]
    #[non_exhaustive]
    NotAssigned {
        /// The partition.
        partition: TopicPartition,
    },
    /// A drain cannot end, because nobody reads one of its partitions.
    #[error(
        "the drain cannot reach the end of {partition}: this member has dropped every stream of \
         that topic, and no other member subscribes to it"
    )]
    #[non_exhaustive]
    NotRead {
        /// The partition.
        partition: TopicPartition,
    },
    /// The group has committed records that are still unacknowledged in the write-ahead log of a
    /// member that has gone.
    #[error(
        "the group has committed records that only the log of a departed member holds:{}\n\
         Run that member again. If its log is lost, drain again after you have stopped the group \
         and rewound it, which takes those records from Kafka again",
        .logs.iter().map(|log| format!("\n  {log}")).collect::<String>()
    )]
    #[non_exhaustive]
    UnfinishedLogs {
        /// The logs.
        logs: Vec<crate::UnfinishedLog>,
        /// The group, for [`Admin::rewind`](crate::Admin::rewind).
        group: String,
        /// Its `zookeeper.connect`.
        zookeeper: String,
    },
    /// A rewind was refused, because the cluster no longer has records that a log holds.
    #[error(
        "the cluster no longer has these records:{}\nRun the member that has their log again, or \
         to go on, set on.gap=skip",
        .lost.iter().map(|log| format!("\n  {log}")).collect::<String>()
    )]
    #[non_exhaustive]
    RewindIncomplete {
        /// The logs, each with only those offsets.
        lost: Vec<crate::UnfinishedLog>,
    },
    /// A drain has got as far as it can, but records were skipped or lost on the way.
    #[error("the drain is incomplete:{}", .losses.iter().map(|loss| format!("\n  {loss}")).collect::<String>())]
    #[non_exhaustive]
    DrainIncomplete {
        /// What was lost, by partition.
        losses: Vec<kafka08_client::Gap>,
    },
    /// The consumer's thread could not be started, or has died.
    #[error("the consumer's thread is not running: {0}")]
    Thread(String),
}

impl Error {
    /// Whether the same call may succeed later. An error that is not retriable is fatal.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Client(error) => error.is_retriable(),
            Self::OffsetStoreUnknown { cause, .. } => cause.is_retriable(),
            Self::ZooKeeperUnreachable { .. }
            | Self::ZooKeeperLost { .. }
            | Self::CommitTimeout { .. }
            | Self::Timeout(_) => true,
            _ => false,
        }
    }

    /// Whether the hook, a broker or a ZooKeeper node's ACL refused a login or a permission.
    pub fn is_denied(&self) -> bool {
        match self {
            Self::Client(error) => error.is_denied(),
            Self::OffsetStoreUnknown { cause, .. } | Self::StartUnknown { cause, .. } => {
                cause.is_denied()
            }
            Self::ZooKeeperRefused { reason, .. } => reason == REFUSED_BY_ACL,
            _ => false,
        }
    }

    /// Whether records that were to be read are not in the cluster, because of retention, a
    /// truncation or the deletion of their topic.
    pub fn is_gap(&self) -> bool {
        match self {
            Self::Client(error) => error.is_gap(),
            Self::InvalidStart { offset, .. } => *offset >= 0,
            Self::DrainIncomplete { .. } | Self::RewindIncomplete { .. } => true,
            _ => false,
        }
    }

    /// The action that the message suggests, if a program could offer it.
    pub fn remedy(&self) -> Option<Remedy> {
        match self {
            Self::Client(error) => error.remedy(),
            Self::ZooKeeperUnreachable { suggests_wrong_port: true, .. } => {
                Some(Remedy::UseAsBroker)
            }
            Self::BadOffset { .. } => Some(Remedy::ResetGroup),
            Self::OffsetStoreUnknown { cause, .. } => cause.remedy(),
            Self::StartUnknown { .. } => Some(Remedy::ResetNewGroup),
            Self::ForeignCheckpoint { remedy, .. } => remedy.clone(),
            Self::UnfinishedLogs { group, zookeeper, .. } => {
                Some(Remedy::RewindGroup { group: group.clone(), zookeeper: zookeeper.clone() })
            }
            Self::RewindIncomplete { .. } => Some(Remedy::SkipGap),
            _ => None,
        }
    }

    pub(crate) fn bad_node(path: &str, reason: impl ToString) -> Self {
        Self::BadNode { path: path.to_owned(), reason: reason.to_string() }
    }
}

fn suggest(connect: &str, chroots: &[String]) -> String {
    if chroots.is_empty() {
        return "use the same chroot as the brokers' zookeeper.connect, as in HOST:PORT/CHROOT"
            .into();
    }
    let servers = connect.split('/').next().unwrap_or(connect).trim();
    let found: Vec<_> =
        chroots.iter().map(|at| format!("{servers}{}", at.escape_debug())).collect();
    format!("the chroot is wrong or missing: there is a Kafka at {}", found.join(" and at "))
}
