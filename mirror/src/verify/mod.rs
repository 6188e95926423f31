//! Proving that the target has a copy of every record of the source, and nothing else.

pub(crate) mod compare;
pub(crate) mod partition;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::{StreamExt, stream};
use kafka08_client::verify::{Check, Finding, FindingKind, Report};
use kafka08_client::{FetchConfig, TopicPartition};
use kafka08_consumer::{Admin, TopicFilter};
use parking_lot::Mutex;

use self::partition::{Job, losses};
use crate::clusters::{Clusters, RealClusters};
use crate::origin::TopicPair;
use crate::source_records::SourceRecords;
use crate::target::Target;
use crate::topics::{SourceSettings, is_compacted, shortfalls};
use crate::{CopyError, SourceDefaults};

/// With the size of a fetch, this bounds the memory.
const PARTITIONS_AT_ONCE: usize = 4;
/// A last look holds one batch of each side.
const LOOKS_AT_ONCE: usize = 8;

/// Compares topics of the source with their copies on the target. Producers and a mirror may be
/// running: it checks all that the source had at the start, and waits for a mirror that is behind
/// for as long as that makes progress.
///
/// ```no_run
/// use kafka08_consumer::{Admin, ConsumerConfig};
/// use kafka08_mirror::target::Target;
/// use kafka08_mirror::{CopyError, Verifier};
///
/// # async fn example() -> Result<(), CopyError> {
/// let source = Admin::connect(ConsumerConfig::new("zk1:2181/kafka", "")).await?;
/// let target = Target::new("new1:9092", Default::default())?;
/// let verifier = Verifier::new(source, target, ["clicks"]);
/// assert!(verifier.run(|finding| println!("{finding}")).await?.is_complete());
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Verifier {
    source: Admin,
    target: Target,
    topics: BTreeSet<String>,
    deleted_topics: Option<TopicFilter>,
    compares_contents: bool,
    fetch: FetchConfig,
    topic_config: BTreeMap<String, String>,
    source_defaults: Option<SourceDefaults>,
}

impl Verifier {
    /// A verifier of `topics`, which the source must have.
    pub fn new(
        source: Admin,
        target: Target,
        topics: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        Self {
            source,
            target,
            topics: topics.into_iter().map(Into::into).collect(),
            deleted_topics: None,
            compares_contents: true,
            fetch: FetchConfig::default(),
            topic_config: BTreeMap::new(),
            source_defaults: None,
        }
    }

    /// Also reports what a mirror is known to have missed of other topics that `filter` allows, such
    /// as those that the source has deleted.
    #[must_use]
    pub fn deleted_topics(self, filter: TopicFilter) -> Self {
        Self { deleted_topics: Some(filter), ..self }
    }

    /// Whether to compare every key, value, time and header, by their hashes, which is the default. With
    /// `false` only each partition's last copy is compared, and the source is read only where the
    /// target has a gap. That is quicker, and proves only that no offset is missing.
    #[must_use]
    pub fn contents(self, compares_contents: bool) -> Self {
        Self { compares_contents, ..self }
    }

    /// Accepts these settings on the target although they keep less than the source, as
    /// [`MirrorConfig::topic_config`](crate::MirrorConfig::topic_config) does.
    #[must_use]
    pub fn topic_config(self, topic_config: BTreeMap<String, String>) -> Self {
        Self { topic_config, ..self }
    }

    /// Sets what the source's topics keep by default, in place of what a mirror was last given.
    #[must_use]
    pub fn source_defaults(self, defaults: SourceDefaults) -> Self {
        Self { source_defaults: Some(defaults), ..self }
    }

    /// Sets how the source's records are fetched.
    #[must_use]
    pub fn fetch(self, fetch: FetchConfig) -> Self {
        Self { fetch, ..self }
    }

    /// Calls `on_finding` with each finding, as it is made. An error in one partition does not stop
    /// the others. It only reads, so it is safe to cancel.
    pub async fn run(
        &self,
        on_finding: impl FnMut(Finding),
    ) -> Result<Report<CopyError>, CopyError> {
        let findings = Mutex::new((on_finding, 0));
        let report = |finding| {
            let (on_finding, count) = &mut *findings.lock();
            *count += 1;
            on_finding(finding);
        };
        let (source, target, fetch) =
            (self.source.clone(), self.target.clone(), self.fetch.clone());
        let mut clusters = RealClusters::open(source, target, fetch).await?;
        clusters.source_defaults = self.source_defaults.clone();
        let clusters = &clusters;
        let (mut verification, mut jobs) = (Report::default(), Vec::new());
        for topic in &self.topics {
            match self.jobs_of(clusters, topic, &report).await {
                Ok(of_topic) => jobs.extend(of_topic),
                Err(error) => error.add_to(&mut verification.errors),
            }
        }
        if let Some(filter) = &self.deleted_topics {
            let is_deleted = |it: &str| !self.topics.contains(it) && filter.allows(it, false);
            for partition in clusters.all_histories(is_deleted).await? {
                losses(&partition, clusters.history(&partition).await?).for_each(report);
            }
        }
        self.wait_for_mirror(clusters, &jobs).await;
        let checks = Vec::from_iter(jobs.iter().map(|job| job.compare(clusters, &report)));
        let compared: Vec<_> = stream::iter(checks).buffered(PARTITIONS_AT_ONCE).collect().await;
        // Asking a deleted topic for its offsets would only time out.
        let replaced = &replaced_topics(clusters, &jobs).await;
        let report = &report;
        let looks = Vec::from_iter(jobs.iter().zip(compared).map(|(job, compared)| async move {
            replaced.get(&job.partition.topic).cloned().map_or(Ok(()), Err)?;
            job.look_last(clusters, compared?, report).await
        }));
        let outcomes: Vec<_> = stream::iter(looks).buffered(LOOKS_AT_ONCE).collect().await;
        let replaced = replaced_topics(clusters, &jobs).await;
        for (job, outcome) in jobs.into_iter().zip(outcomes) {
            match replaced.get(&job.partition.topic).cloned().map_or(outcome, Err) {
                Ok(tally) => drop(verification.partitions.insert(job.partition, tally)),
                Err(error) => error.add_to(&mut verification.errors),
            }
        }
        verification.findings = findings.lock().1;
        Ok(verification)
    }

    async fn jobs_of(
        &self,
        clusters: &RealClusters,
        topic: &str,
        report: &impl Fn(Finding),
    ) -> Result<Vec<Job>, CopyError> {
        let finding = |partition: &_, kind| Check::Target.finding(partition, kind, 0..0);
        let source = SourceSettings::read(clusters, topic).await?;
        let pair = Arc::new(TopicPair::read_for_comparing(clusters, topic).await?);
        let on_target = pair.target.topic.map_or(0, |topic| topic.partitions);
        let (mut shared, on_source) = (Vec::new(), source.description.partitions.len());
        for number in 0..on_source.max(on_target) {
            let partition = TopicPartition::new(topic, number as i32);
            match (number < on_source, number < on_target) {
                (true, true) => shared.push(partition),
                (true, false) => report(finding(&partition, FindingKind::NotOnTarget)),
                (false, _) => report(finding(&partition, FindingKind::NotOnSource)),
            }
        }
        if shared.is_empty() {
            return Ok(Vec::new());
        }
        let target_config = self.target.topic_config(topic).await?;
        for shortfall in shortfalls(&source.config, &target_config, &self.topic_config) {
            let kind =
                FindingKind::KeepsLess { key: shortfall.key, found: shortfall.found.clone() };
            report(finding(&shared[0], kind).with_details(shortfall));
        }
        let is_source_compacted = is_compacted(&source.config);
        let is_target_compacted = is_source_compacted && is_compacted(&target_config);
        let held = self.source.cluster().held_offsets(&shared).await?.into_iter();
        let job = |(partition, held)| Job {
            partition,
            pair: pair.clone(),
            held,
            is_source_compacted,
            is_target_compacted,
            compares_contents: self.compares_contents,
        };
        Ok(held.map(job).collect())
    }

    /// Returns once the target has each partition's last record, or none of those that lack it has
    /// grown for the target's `connect.timeout.ms`. Errors are left for the comparison to meet.
    async fn wait_for_mirror(&self, clusters: &RealClusters, jobs: &[Job]) {
        let config = self.target.config();
        let mut retry = config.retry_policy().time_limit(config.connect_timeout).start();
        let mut behind = Vec::from_iter(jobs.iter().map(|job| (job, None)));
        let mut has_logged = false;
        loop {
            let lookups = Vec::from_iter(
                behind.iter().map(|(job, earlier)| end_if_behind(clusters, job, *earlier)),
            );
            let ends: Vec<_> = stream::iter(lookups).buffered(PARTITIONS_AT_ONCE).collect().await;
            let mut still_behind = Vec::new();
            for ((job, earlier), end) in behind.into_iter().zip(ends) {
                if earlier != end {
                    retry.reset();
                }
                still_behind.extend(end.map(|end| (job, Some(end))));
            }
            behind = still_behind;
            if behind.is_empty() || retry.is_exhausted() {
                return;
            }
            if !std::mem::replace(&mut has_logged, true) {
                tracing::info!("waiting for a mirror to catch up in {} partitions", behind.len());
            }
            retry.pause().await;
        }
    }
}

/// The target partition's end, if a mirror may yet copy the source's last record. `earlier` is the
/// answer of the last call.
async fn end_if_behind(clusters: &RealClusters, job: &Job, earlier: Option<i64>) -> Option<i64> {
    let found = clusters.target_end(&job.partition).await.ok()?;
    let copied_to = found.last.map_or(Some(0), |last| Some(last.source_offset? + 1))?;
    let left = copied_to.max(job.held.start)..job.held.end;
    if earlier == Some(found.held.end) {
        // What is left may be only markers and aborted records.
        clusters
            .source_records(&job.partition, left.clone())
            .first_from(left.start)
            .await
            .ok()??;
    }
    (!left.is_empty()).then_some(found.held.end)
}

/// The topics of `jobs` that are not known to be still the same on both sides, each with the reason.
async fn replaced_topics(clusters: &RealClusters, jobs: &[Job]) -> BTreeMap<Arc<str>, CopyError> {
    let mut replaced = BTreeMap::new();
    for (topic, pair) in
        BTreeMap::from_iter(jobs.iter().map(|job| (&job.partition.topic, &job.pair)))
    {
        replaced.extend(pair.confirm(clusters).await.err().map(|error| (topic.clone(), error)));
    }
    replaced
}
