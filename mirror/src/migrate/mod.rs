//! Giving a group of the source its position on the target.

mod error;
pub(crate) mod partition;
mod translate;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use kafka08_client::{Committed, FetchConfig, FingerprintCheck, TopicPartition};
use kafka08_consumer::{Admin, GroupDescription};

pub use self::error::{MigrateError, Obstacle};
use self::partition::{Translation, translate};
use crate::clusters::{Clusters, RealClusters};
use crate::origin::{Origins, TopicPair};
use crate::state::{Entry, Fact, GroupMove};
use crate::target::Target;
use crate::topics::{SourceSettings, shortfalls};
use crate::verify::Progress;
use crate::verify::remembered::{Remembered, Verified};
use crate::{CopyError, Routes};

/// With the size of a fetch, this bounds the memory.
const PARTITIONS_AT_ONCE: usize = 4;

/// Moves groups to a target that a [`Mirror`](crate::Mirror) or a [`Loader`](crate::Loader) writes.
///
/// ```no_run
/// use kafka08_consumer::{Admin, ConsumerConfig};
/// use kafka08_mirror::target::Target;
/// use kafka08_mirror::{MigrateError, Migrator};
///
/// # async fn example() -> Result<(), MigrateError> {
/// let source = Admin::connect(ConsumerConfig::new("zk1:2181/kafka", "")).await?;
/// let migrator = Migrator::connect(source, Target::new("new1:9092", Default::default())?).await?;
/// let migration = migrator.plan("billing").await?;
/// migrator.commit(&migration).await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Migrator {
    clusters: Arc<RealClusters>,
    origins: Arc<Origins>,
    routes: Routes,
    /// What the caller has only just verified, and seen to hold.
    pub(crate) just_verified: Arc<Progress>,
    topics: BTreeSet<String>,
    topic_config: BTreeMap<String, String>,
    accepts_gaps: bool,
}

/// A group's exact positions on the target.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Migration {
    /// The group.
    pub group: String,
    /// Its name on the target.
    pub target_group: String,
    /// Every partition of the topics in which it has an offset.
    pub positions: BTreeMap<TopicPartition, Position>,
    /// What its operator should know, such as the gaps that were accepted.
    pub warnings: Vec<String>,
    /// The group's offsets in the source, and the metadata of those that have any.
    offsets: BTreeMap<TopicPartition, i64>,
    metadata: BTreeMap<TopicPartition, String>,
    /// What was seen of the clusters, which must still hold at the commit.
    pairs: BTreeMap<String, TopicPair>,
    translations: BTreeMap<TopicPartition, Translation>,
}

/// A group's next offset to read in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Position {
    /// In the source.
    pub source: i64,
    /// The same place in the target.
    pub translated: i64,
    /// What the group had committed on the target when the plan was made.
    pub committed: Option<i64>,
}

impl Migrator {
    /// Checks that the target answers. It changes nothing, so it is safe to cancel.
    pub async fn connect(source: Admin, target: Target) -> Result<Self, MigrateError> {
        Ok(Self::on(Arc::new(RealClusters::open(source, target, FetchConfig::default()).await?)))
    }

    pub(crate) fn on(clusters: Arc<RealClusters>) -> Self {
        // Whether a gap concerns a group depends on where that group is.
        let origins = Arc::new(Origins::new(true));
        let (routes, just_verified, topics, topic_config) = Default::default();
        Self { clusters, origins, routes, just_verified, topics, topic_config, accepts_gaps: false }
    }

    /// Gives groups other names on the target. A group keeps the name that it was last moved under.
    #[must_use]
    pub fn routes(self, routes: Routes) -> Self {
        Self { routes, ..self }
    }

    /// Migrates only the offsets in these topics. With none, it migrates all.
    #[must_use]
    pub fn topics(self, topics: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { topics: topics.into_iter().map(Into::into).collect(), ..self }
    }

    /// Sets how the source's records are fetched. A corrupt message is never skipped.
    #[must_use]
    pub fn fetch(self, fetch: FetchConfig) -> Self {
        Self { clusters: Arc::new(self.clusters.fetching(fetch.skip_corrupt(false))), ..self }
    }

    /// Whether to move a group although it has not read records that neither cluster has, or that
    /// the mirror has skipped. Each such gap is then a warning.
    #[must_use]
    pub fn accept_gaps(self, accepts_gaps: bool) -> Self {
        Self { accepts_gaps, ..self }
    }

    /// Accepts these settings on the target although they keep less than the source, as
    /// [`MirrorConfig::topic_config`](crate::MirrorConfig::topic_config) does.
    #[must_use]
    pub fn topic_config(self, topic_config: BTreeMap<String, String>) -> Self {
        Self { topic_config, ..self }
    }

    /// The source's groups that have an offset in the chosen topics, without the mirrors' own.
    /// It only reads, so it is safe to cancel.
    pub async fn groups(&self) -> Result<Vec<String>, MigrateError> {
        let mut groups = Vec::new();
        for group in self.clusters.source.all_groups().await? {
            // A group that cannot be read is kept, so that its plan gives the error.
            let is_left_out = match self.clusters.source.group_offsets(&group).await {
                Ok(offsets) => {
                    self.is_mirror(&group, &offsets).await? || self.chosen(offsets).is_empty()
                }
                Err(_) => false,
            };
            groups.extend((!is_left_out).then_some(group));
        }
        Ok(groups)
    }

    /// Finds the group's positions, from its offsets in ZooKeeper and in Kafka, and compares every
    /// record that it has yet to read on the target with the source's. It fails unless the group is
    /// stopped, and would read each of them once. It only reads, so it is safe to cancel.
    pub async fn plan(&self, group: &str) -> Result<Migration, MigrateError> {
        self.plan_for(group, self.clusters.source.describe_group(group).await?).await
    }

    /// As [`plan`](Self::plan), for a group that has just been `described`.
    pub(crate) async fn plan_for(
        &self,
        group: &str,
        described: GroupDescription,
    ) -> Result<Migration, MigrateError> {
        let (offsets, target_group) = self.check_stopped(group, &described).await?;
        let mut migration =
            Migration { group: group.to_owned(), target_group, offsets, ..<_>::default() };
        let mut obstacles = Vec::new();
        let stored = &described.stored;
        for partition in stored.conflicts().filter(|it| migration.offsets.contains_key(it)) {
            let (in_zookeeper, in_kafka) =
                (stored.in_zookeeper[partition], stored.in_kafka[partition]);
            obstacles.push((partition.clone(), Obstacle::StoresDiffer { in_zookeeper, in_kafka }));
        }
        let (mut partitions, mut remembered) = (Vec::new(), BTreeMap::new());
        for topic in BTreeSet::from_iter(migration.offsets.keys().map(|it| it.topic.to_string())) {
            let pair = self.origins.check(&*self.clusters, &topic).await?;
            for partition in self.clusters.source.partitions(&topic).await? {
                match pair.target.has(&partition) {
                    true => partitions.push(partition),
                    false => obstacles.push((partition, Obstacle::NotOnTarget)),
                }
            }
            // After a cut-over, what the target keeps is for its operator to say.
            if pair.target.topic.is_some() && pair.target.cut_over.is_none() {
                let first = TopicPartition::new(&*topic, 0);
                let found = self.check_settings(&topic).await?;
                obstacles.extend(found.into_iter().map(|it| (first.clone(), it)));
            }
            remembered.insert(topic.clone(), Remembered::read(&self.clusters, &pair).await?);
            migration.pairs.insert(topic, pair);
        }
        let committed =
            self.clusters.target.group_offsets(&migration.target_group, &partitions).await?;
        // Without an offset on the source, any that the group has on the target stands.
        partitions.retain(|it| migration.offsets.contains_key(it) || !committed.contains_key(it));
        let lookups = Vec::from_iter(partitions.iter().map(|it| {
            let offset = migration.offsets.get(it).copied();
            let verified = remembered[&*it.topic].partitions.get(&it.partition);
            self.find_position(group, &migration.pairs[&*it.topic], it, offset, verified)
        }));
        let found: Vec<_> =
            stream::iter(lookups).buffered(PARTITIONS_AT_ONCE).try_collect().await?;
        for (partition, translation) in partitions.into_iter().zip(found) {
            let committed = committed.get(&partition).map(|it| it.offset);
            let in_the_way = match translation {
                Ok(found) => migration.add(&partition, found, committed, self.accepts_gaps),
                Err(obstacle) => vec![obstacle],
            };
            obstacles.extend(in_the_way.into_iter().map(|it| (partition.clone(), it)));
        }
        refuse(obstacles)?;
        let in_kafka = self.chosen(described.stored.in_kafka);
        if !in_kafka.is_empty() {
            let (source, asked) =
                (self.clusters.source.cluster(), Vec::from_iter(in_kafka.keys().cloned()));
            let found = source.group_offsets(group, &asked).await?.into_iter();
            let unchanged = found.filter(|(partition, it)| in_kafka[partition] == it.offset);
            migration.metadata =
                unchanged.map(|(partition, it)| (partition, it.metadata)).collect();
        }
        Ok(migration)
    }

    /// Commits the positions, each with the metadata that it had in the source. It first checks that
    /// the group is still stopped where it was, and that the target still has the records. No group
    /// is moved backwards. If it fails or is cancelled, some may be committed; call it again.
    pub async fn commit(&self, migration: &Migration) -> Result<(), MigrateError> {
        let Migration { group, target_group, positions, metadata, .. } = migration;
        let described = self.clusters.source.describe_group(group).await?;
        if self.check_stopped(group, &described).await?.0 != migration.offsets {
            return Err(MigrateError::Moved);
        }
        self.look_last(migration).await?;
        let partitions = Vec::from_iter(positions.keys().cloned());
        let committed = self.clusters.target.group_offsets(target_group, &partitions).await?;
        let (mut offsets, mut obstacles) = (Vec::new(), Vec::new());
        // An equal offset is committed again, so that the target keeps it for longer.
        for (partition, position) in positions {
            let now =
                Position { committed: committed.get(partition).map(|it| it.offset), ..*position };
            obstacles.extend(now.obstacle().map(|obstacle| (partition.clone(), obstacle)));
            let metadata = metadata.get(partition).cloned().unwrap_or_default();
            offsets.push((partition.clone(), Committed { offset: position.translated, metadata }));
        }
        refuse(obstacles)?;
        self.record(migration).await?;
        Ok(self.clusters.target.commit_offsets(target_group, &offsets).await?)
    }

    /// Stores the group's name and positions in the target's state topic.
    async fn record(&self, migration: &Migration) -> Result<(), CopyError> {
        let Migration { group, target_group, offsets, .. } = migration;
        for (topic, TopicPair { source, target }) in &migration.pairs {
            let own = migration.positions.iter().filter(|(of, _)| *of.topic == **topic);
            let positions = own
                .map(|(of, it)| (of.partition, offsets.get(of).copied(), it.translated))
                .collect();
            let (group, target_group) = (group.clone(), target_group.clone());
            let moved = GroupMove { cluster: source.cluster, group, target_group, positions };
            if let Some(id) = target.id().filter(|_| !target.groups.contains(&moved)) {
                self.clusters.add_to_state(topic, &Entry::new(id, Fact::Group(moved))).await?;
            }
        }
        Ok(())
    }

    /// Translates the group's `offset`, unless that is a position in a log which the source has lost.
    async fn find_position(
        &self,
        group: &str,
        pair: &TopicPair,
        partition: &TopicPartition,
        offset: Option<i64>,
        verified: Option<&Verified>,
    ) -> Result<Result<Translation, Obstacle>, CopyError> {
        let mut last_read = None;
        if let Some(offset) = offset {
            let origin = self.clusters.source.offset_origin(group, partition, offset).await?;
            if origin.is_earlier_topic {
                return Ok(Err(Obstacle::EarlierTopic { offset }));
            }
            last_read = origin.last_record;
        }
        let found = match self.just_verified.get(partition).filter(|it| Some(it.source) == offset) {
            Some(it) => Ok(Translation::at_the_end_of(it)),
            None => translate(&*self.clusters, pair, partition, offset, verified).await?,
        };
        let (Ok(translation), Some(read)) = (&found, last_read) else { return Ok(found) };
        if translation.last_passed == Some(read) {
            return Ok(found);
        }
        let is_lost = match self.clusters.check_record(partition, read).await? {
            FingerprintCheck::Same => false,
            // The target may still have the record that took its offset.
            FingerprintCheck::Removed => {
                translation.last_passed.is_some_and(|it| it.offset() == read.offset() && it != read)
            }
            _ => true,
        };
        Ok(if is_lost { Err(Obstacle::Diverged { offset: read.offset() }) } else { found })
    }

    /// An obstacle for each setting with which the target keeps less of `topic` than the source.
    async fn check_settings(&self, topic: &str) -> Result<Vec<Obstacle>, CopyError> {
        let source = SourceSettings::read(&self.clusters, topic).await?;
        let on_target = self.clusters.target.topic_config(topic).await?;
        let found = shortfalls(&source.config, &on_target, &self.topic_config);
        Ok(found.into_iter().map(Obstacle::KeepsLess).collect())
    }

    /// Fails if the group has members on either cluster, or an unfinished log. Returns its offsets in
    /// the chosen topics, and its name on the target.
    async fn check_stopped(
        &self,
        group: &str,
        described: &GroupDescription,
    ) -> Result<(BTreeMap<TopicPartition, i64>, String), MigrateError> {
        described.kafka_error.clone().map_or(Ok(()), Err)?;
        let offsets = self.chosen(described.stored.merged());
        let Some(first) = offsets.keys().next() else { return Err(MigrateError::NoOffsets) };
        let topic = self.clusters.source_topic(&first.topic).await?.ok_or(MigrateError::Moved)?;
        let name = self.clusters.group_name(&self.routes, &topic, group).await?;
        let members = described.members.len();
        match (members, self.clusters.target.coordinated_group(&name).await?.members.len()) {
            (0, 0) => self.check_logs(group).await.map(|()| (offsets, name)),
            (members, 0) => Err(MigrateError::ActiveOnSource { members }),
            (_, members) => Err(MigrateError::Active { members }),
        }
    }

    async fn check_logs(&self, group: &str) -> Result<(), MigrateError> {
        let mut logs = self.clusters.source.unfinished_logs(group).await?;
        logs.retain(|log| log.offsets.keys().any(|partition| self.is_chosen(partition)));
        if logs.is_empty() { Ok(()) } else { Err(MigrateError::UnfinishedLogs { logs }) }
    }

    /// Fails if the target has lost any of what was read for `migration`.
    async fn look_last(&self, migration: &Migration) -> Result<(), MigrateError> {
        let was_read = |(of, it): &(_, &Translation)| {
            self.just_verified.get(*of).is_none_or(|end| end.source != it.source)
        };
        let looks = Vec::from_iter(migration.translations.iter().filter(was_read).map(
            |(partition, found)| async {
                let holds = found.still_holds(&*self.clusters, partition).await?;
                Ok::<_, CopyError>((!holds).then(|| (partition.clone(), Obstacle::Changed)))
            },
        ));
        let changed: Vec<_> =
            stream::iter(looks).buffered(PARTITIONS_AT_ONCE).try_collect().await?;
        for pair in migration.pairs.values() {
            pair.confirm(&*self.clusters).await?;
        }
        refuse(changed.into_iter().flatten().collect())
    }

    fn chosen(&self, mut offsets: BTreeMap<TopicPartition, i64>) -> BTreeMap<TopicPartition, i64> {
        offsets.retain(|partition, _| self.is_chosen(partition));
        offsets
    }

    fn is_chosen(&self, partition: &TopicPartition) -> bool {
        self.topics.is_empty() || self.topics.contains(&*partition.topic)
    }

    async fn is_mirror(
        &self,
        group: &str,
        offsets: &BTreeMap<TopicPartition, i64>,
    ) -> Result<bool, CopyError> {
        let Some(partition) = offsets.keys().next() else { return Ok(false) };
        let stored = self.clusters.read_history(partition).await?;
        Ok(stored.history.is_some_and(|it| it.group == group))
    }
}

fn refuse(mut obstacles: Vec<(TopicPartition, Obstacle)>) -> Result<(), MigrateError> {
    obstacles.sort_by(|(a, _), (b, _)| a.cmp(b));
    if obstacles.is_empty() { Ok(()) } else { Err(MigrateError::Refused(obstacles)) }
}

impl Migration {
    /// Adds a partition's position, and returns what stands in its way.
    fn add(
        &mut self,
        partition: &TopicPartition,
        mut translation: Translation,
        committed: Option<i64>,
        accepts_gaps: bool,
    ) -> Vec<Obstacle> {
        let Translation { source, target: translated, .. } = translation;
        if !self.offsets.contains_key(partition) {
            let start = "it has no offset, so it starts at the source's first record";
            self.warnings.push(format!("{partition}: {start}"));
        }
        let mut obstacles = std::mem::take(&mut translation.gaps);
        if accepts_gaps {
            self.warnings.extend(obstacles.drain(..).map(|gap| format!("{partition}: {gap}")));
        }
        let position = Position { source, translated, committed };
        obstacles.extend(position.obstacle());
        self.positions.insert(partition.clone(), position);
        self.translations.insert(partition.clone(), translation);
        obstacles
    }
}

impl Position {
    fn obstacle(&self) -> Option<Obstacle> {
        let committed = self.committed.filter(|committed| *committed > self.translated)?;
        Some(Obstacle::AheadOnTarget { committed, translated: self.translated })
    }
}
