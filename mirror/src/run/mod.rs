//! The mirror: a member of a ZooKeeper group that copies its partitions to the target.

mod drain;
mod follow;
mod member;
mod plan;
mod progress;
mod source;
mod sync_groups;
mod verify_behind;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use kafka08_client::settings::SettingError;
use kafka08_client::{Monitor, OnGap, TopicPartition};
use kafka08_consumer::{Admin, ConsumerConfig, OffsetReset, Subscription};
use kafka08_protocol::Codec;

pub use self::plan::{PartitionPlan, Plan, TopicPlan};
use self::progress::MemberProgress;
use crate::clusters::RealClusters;
use crate::copy::memory::{LookupLimit, Memory};
use crate::copy::partition::Shared;
use crate::copy::resume::Policy;
use crate::copy::sender::Sender;
use crate::copy::writer::check_producer_expiry;
use crate::origin::Origins;
use crate::target::Target;
use crate::topics::Topics;
use crate::{CopyError, Routes, Skip, SourceDefaults};

/// The records that are waiting for the target, and the batches made of them.
pub(crate) const MEMORY_BYTES: usize = 32 << 20;
/// The group's offsets show the lag, so they are never left further behind.
const MAX_COMMIT_INTERVAL: Duration = Duration::from_secs(1);
const SMALLEST_FETCH: usize = 1 << 10;

/// How to mirror.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct MirrorConfig {
    /// The source and the group. With `on.gap=skip`, records that the source has lost are skipped.
    pub consumer: ConsumerConfig,
    /// The codec to compress every batch with. With [`Codec::None`], the default, each batch keeps the
    /// codec that it has in the source.
    pub codec: Codec,
    /// Whether to write every batch uncompressed, whatever the source and [`codec`](Self::codec) have.
    pub decompress: bool,
    /// Whether each record gets the offset that it has in the source. A partition is then first
    /// padded up to the source's first offset, and a compacted topic is refused.
    pub keep_offsets: bool,
    /// Whether to skip a record that the target's topic does not take, rather than stop its partition.
    pub skip_rejected: bool,
    /// Whether each copy has its record's timestamp, which is the default. Otherwise it gets the present
    /// time, as the copy of a record that has none always does.
    pub keep_timestamps: bool,
    /// Whether to go on in a partition in which a delayed batch has been written twice.
    pub accept_repeats: bool,
    /// The most bytes to read in a second, counted as the source stores them.
    pub max_byte_rate: Option<u64>,
    /// The replicas of a topic that is created. Unset, it has the target's default, or as many as on
    /// the source if that is more and the target has the brokers.
    pub replication_factor: Option<i16>,
    /// Settings for the target's topics, in place of the source's. An empty value leaves a setting to
    /// the target. A topic may keep less than the source only by a value that is given here. A value
    /// that would make a topic with records keep less than it does is refused.
    pub topic_config: BTreeMap<String, String>,
    /// What the source's topics keep by default. Unset, those apply that a mirror of the topic was
    /// last given. A limit that is not known is left out, so that the copy keeps everything.
    pub source_defaults: Option<SourceDefaults>,
    /// Topics on the target that are known to be this source's copies, though the source has none of
    /// their records left to show that. A topic with another origin or other records is still refused.
    pub adopt: BTreeSet<String>,
    /// The topics' names on the target, unless an earlier run has stored them.
    pub routes: Routes,
    /// Whether to keep the target's offsets of the source's groups current. A group that is active on
    /// the target is left alone, and none is moved backwards.
    pub sync_groups: bool,
    /// Those groups' names on the target.
    pub group_routes: Routes,
}

/// Copies topics to the same partitions of a current cluster, each record once and in
/// order. Any number of mirrors in one group share the partitions, and none keeps anything on disk.
///
/// ```no_run
/// use kafka08_consumer::{ConsumerConfig, Subscription};
/// use kafka08_mirror::target::Target;
/// use kafka08_mirror::{CopyError, Mirror, MirrorConfig};
///
/// # async fn example() -> Result<(), CopyError> {
/// let config = MirrorConfig::new(ConsumerConfig::new("zk1:2181/kafka", "to-new"));
/// let target = Target::new("new1:9092", Default::default())?;
/// let mirror = Mirror::connect(config, Subscription::topics([("clicks", 1)]), target).await?;
/// let report = mirror.drain(std::future::pending()).await;
/// assert!(report.is_complete(), "{report:?}");
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Mirror(Arc<Context>);

/// What one run of a mirror or a load did, and what it left.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
#[must_use]
pub struct CopyReport {
    /// The records that the target acknowledged in this run.
    pub copied: BTreeMap<TopicPartition, Copied>,
    /// The records that the target lacks, also those that an earlier run skipped. Only a run that
    /// has reached the end lists them.
    pub skipped: Vec<(TopicPartition, Skip)>,
    /// Why partitions, or the whole run, stopped. Each error is listed once.
    pub errors: Vec<CopyError>,
    /// Whether the run copied all that it could up to the ends, and was not stopped before that.
    pub has_reached_the_end: bool,
}

/// Records of one partition that the target acknowledged.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Copied {
    /// How many.
    pub records: u64,
    /// The source's offsets, from the first to the one after the last.
    pub offsets: Range<i64>,
}

/// What the parts of a mirror share.
#[derive(Debug)]
struct Context {
    config: MirrorConfig,
    subscription: Subscription,
    admin: Admin,
    sender: Sender,
    clusters: Arc<RealClusters>,
    topics: Topics,
    shared: Shared,
    progress: MemberProgress,
}

impl MirrorConfig {
    /// The defaults, for the source and the group of `consumer`.
    pub fn new(consumer: ConsumerConfig) -> Self {
        Self {
            consumer,
            codec: Codec::None,
            decompress: false,
            keep_offsets: false,
            skip_rejected: false,
            keep_timestamps: true,
            accept_repeats: false,
            max_byte_rate: None,
            replication_factor: None,
            topic_config: BTreeMap::new(),
            source_defaults: None,
            adopt: BTreeSet::new(),
            routes: Routes::default(),
            sync_groups: false,
            group_routes: Routes::default(),
        }
    }

    /// The codec of every batch, unless each keeps its own.
    fn chosen_codec(&self) -> Option<Codec> {
        match self.codec {
            _ if self.decompress => Some(Codec::None),
            Codec::None => None,
            codec => Some(codec),
        }
    }

    fn policy(&self) -> Result<Policy, kafka08_consumer::Error> {
        let ConsumerConfig { group_id, fetch, offset_reset, .. } = &self.consumer;
        let skips_gaps = match fetch.on_gap.unwrap_or_default() {
            OnGap::Stop => false,
            OnGap::Skip => true,
            _ => return Err(SettingError::new("on.gap", "a mirror takes stop or skip").into()),
        };
        if self.keep_offsets && (fetch.skip_corrupt || self.skip_rejected) {
            let problem = "offsets cannot be kept if records are skipped; choose one of the two";
            return Err(kafka08_consumer::Error::Invalid(problem.to_owned()));
        }
        if *offset_reset == Some(OffsetReset::Largest) {
            tracing::warn!("auto.offset.reset is ignored: a mirror starts at the first record");
        }
        Ok(Policy {
            group: group_id.clone(),
            keeps_offsets: self.keep_offsets,
            skips_gaps,
            skips_rejected: self.skip_rejected,
            keeps_times: self.keep_timestamps,
            accepts_repeats: self.accept_repeats,
        })
    }

    /// The consumer stops at every gap, so that the mirror can store a loss before it goes on.
    fn member_config(&self) -> ConsumerConfig {
        let mut config = self.consumer.clone().auto_commit(false);
        (config.offset_reset, config.timeout) = (Some(OffsetReset::Smallest), None);
        config.commit_interval = config.commit_interval.min(MAX_COMMIT_INTERVAL);
        config.fetch.on_gap = Some(OnGap::Stop);
        if let Some(rate) = self.max_byte_rate {
            let slice = usize::try_from(rate / 10).unwrap_or(usize::MAX).max(SMALLEST_FETCH);
            config.fetch = config.fetch.with_fetches_of_at_most(slice);
        }
        config
    }
}

impl Mirror {
    /// Checks the settings, that both clusters answer, and that the source has each topic that is
    /// named. It changes nothing, so it is safe to cancel.
    pub async fn connect(
        config: MirrorConfig,
        subscription: Subscription,
        target: Target,
    ) -> Result<Self, CopyError> {
        let policy = config.policy()?;
        let admin = Admin::connect(config.member_config()).await?;
        let fetch = config.member_config().fetch;
        let mut clusters = RealClusters::open(admin.clone(), target.clone(), fetch).await?;
        clusters.source_defaults = config.source_defaults.clone();
        clusters.routes = config.routes.clone();
        let (target, clusters) = (clusters.target.clone(), Arc::new(clusters));
        check_producer_expiry(&target).await;
        let mut origins = Origins::new(policy.skips_gaps);
        origins.adopted = config.adopt.clone();
        let context = Context {
            shared: Shared {
                origins,
                socket_timeout: target.config().socket_timeout,
                policy,
                codec: config.chosen_codec(),
                retries: target.config().retry_policy(),
                memory: Memory::new(MEMORY_BYTES),
                lookups: LookupLimit::new(),
            },
            topics: Topics::new(clusters.clone(), &config),
            sender: Sender::new(target),
            progress: MemberProgress::default(),
            config,
            subscription,
            admin,
            clusters,
        };
        let topics = context.source_topics().await?;
        context.config.routes.check(|name| topics.iter().any(|(topic, _)| topic == name))?;
        Ok(Self(Arc::new(context)))
    }

    /// A handle for snapshots of each partition's position, lag and stall.
    pub fn monitor(&self) -> Monitor {
        self.0.progress.monitor()
    }

    /// What a run would do now, and all that would stand in its way. It reads every record that is
    /// yet to be copied, and changes nothing, so it is safe to cancel.
    pub async fn plan(&self) -> Result<Plan, CopyError> {
        plan::make(&self.0).await
    }

    /// Joins the group and follows the topics until `stop` completes.
    ///
    /// It retries through outages on either side. An error in a partition is logged and stops only
    /// that partition; the run ends by itself if that leaves the member with none. Cancelling it,
    /// like killing the process, loses and repeats nothing.
    pub async fn run(self, stop: impl Future<Output = ()>) -> CopyReport {
        member::run(self.0, false, stop).await
    }

    /// Like [`run`](Self::run), but also ends once the target has every record that the source had
    /// at the start, whichever members copied them.
    pub async fn drain(self, stop: impl Future<Output = ()>) -> CopyReport {
        member::run(self.0, true, stop).await
    }

    /// Ends the ZooKeeper session of a mirror that is not going to run.
    pub async fn close(self) {
        self.0.admin.clone().close().await;
    }
}

impl CopyReport {
    /// Whether the target was seen to have every record up to the end.
    pub fn is_complete(&self) -> bool {
        self.has_reached_the_end && self.errors.is_empty() && self.skipped.is_empty()
    }

    pub(crate) fn count(
        &mut self,
        partition: &TopicPartition,
        offsets: Range<i64>,
        records: usize,
    ) {
        let copied = self.copied.entry(partition.clone());
        let copied = copied.or_insert(Copied { records: 0, offsets: offsets.clone() });
        (copied.records, copied.offsets.end) = (copied.records + records as u64, offsets.end);
    }
}
