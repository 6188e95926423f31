//! Proving that the target has a copy of every record of the source, and nothing else.

pub(crate) mod compare;
pub(crate) mod partition;
pub(crate) mod remembered;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use kafka08_client::verify::{Check, Finding, FindingKind, Report};
use kafka08_client::{FetchConfig, TopicPartition};
use kafka08_consumer::{Admin, TopicFilter};
use parking_lot::Mutex;

use self::partition::{Job, losses};
use self::remembered::{Remembered, Verified};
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

/// How far each partition is verified that was checked with no finding.
pub(crate) type Progress = BTreeMap<TopicPartition, Verified>;

/// Compares topics of the source with their copies on the target. Producers and a mirror may be
/// running: it checks all that the source had at the start, and waits for a mirror that is behind
/// for as long as that makes progress. What it has verified is remembered in the source's ZooKeeper, so
/// the next run reads only what is new.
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
    is_full: bool,
    pub(crate) accepts_listed: bool,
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
            is_full: false,
            accepts_listed: false,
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

    /// Whether to read again the records that were verified earlier.
    #[must_use]
    pub fn full(self, is_full: bool) -> Self {
        Self { is_full, ..self }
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
    /// the others. It is safe to cancel.
    pub async fn run(
        &self,
        on_finding: impl FnMut(Finding),
    ) -> Result<Report<CopyError>, CopyError> {
        let (source, target, fetch) =
            (self.source.clone(), self.target.clone(), self.fetch.clone());
        let mut clusters = RealClusters::open(source, target, fetch).await?;
        clusters.source_defaults = self.source_defaults.clone();
        Ok(self.run_on(&clusters, true, on_finding).await?.0)
    }

    /// With `waits`, it waits for a mirror that is behind.
    pub(crate) async fn run_on(
        &self,
        clusters: &RealClusters,
        waits: bool,
        on_finding: impl FnMut(Finding),
    ) -> Result<(Report<CopyError>, Progress), CopyError> {
        let findings = Mutex::new((on_finding, 0));
        let report = &|finding| {
            let (on_finding, count) = &mut *findings.lock();
            *count += 1;
            on_finding(finding);
        };
        let (mut jobs, mut errors) = (Vec::new(), Vec::new());
        let lookups =
            Vec::from_iter(self.topics.iter().map(|it| self.jobs_of(clusters, it, report)));
        for found in stream::iter(lookups).buffered(LOOKS_AT_ONCE).collect::<Vec<_>>().await {
            match found {
                Ok(of_topic) => jobs.extend(of_topic),
                Err(error) => error.add_to(&mut errors),
            }
        }
        if let Some(filter) = &self.deleted_topics {
            let is_deleted = |it: &str| !self.topics.contains(it) && filter.allows(it, false);
            for partition in clusters.all_histories(is_deleted).await? {
                losses(&partition, clusters.history(&partition).await?).for_each(report);
            }
        }
        if waits {
            self.wait_for_mirror(clusters, &jobs).await;
        }
        let (mut verification, progress) = check(clusters, jobs, report).await;
        std::mem::replace(&mut verification.errors, errors)
            .into_iter()
            .for_each(|error| error.add_to(&mut verification.errors));
        verification.findings = findings.lock().1;
        Ok((verification, progress))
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
                (false, _) if pair.target.cut_over.is_some() => {}
                (false, _) => report(finding(&partition, FindingKind::NotOnSource)),
            }
        }
        if shared.is_empty() {
            return Ok(Vec::new());
        }
        let target_config = clusters.target.topic_config(topic).await?;
        // After a cut-over, what the target keeps is for its operator to say.
        let shortfalls = shortfalls(&source.config, &target_config, &self.topic_config);
        for shortfall in shortfalls.into_iter().filter(|_| pair.target.cut_over.is_none()) {
            let kind =
                FindingKind::KeepsLess { key: shortfall.key, found: shortfall.found.clone() };
            report(finding(&shared[0], kind).with_details(shortfall));
        }
        let is_source_compacted = is_compacted(&source.config);
        let is_target_compacted = is_source_compacted && is_compacted(&target_config);
        let held = try_join_all(shared.iter().map(|it| clusters.source_offsets(it))).await?;
        let mut remembered = match self.is_full {
            true => Remembered::default(),
            false => Remembered::read(clusters, &pair).await?,
        };
        let job = |(partition, held): (TopicPartition, _)| Job {
            earlier: remembered.partitions.remove(&partition.partition),
            partition,
            pair: pair.clone(),
            held,
            is_source_compacted,
            is_target_compacted,
            compares_contents: self.compares_contents,
            accepts_listed: self.accepts_listed,
        };
        Ok(shared.into_iter().zip(held).map(job).collect())
    }

    /// Returns once the target has each partition's last record, or none of those that lack it has
    /// grown for the target's `connect.timeout.ms`. Errors are left for the comparison to meet.
    async fn wait_for_mirror(&self, clusters: &RealClusters, jobs: &[Job]) {
        let config = self.target.config();
        let mut retry = config.retry_policy().time_limit(config.connect_timeout).start();
        let mut behind = jobs
            .iter()
            .filter(|job| job.pair.target.cut_over.is_none())
            .map(|job| (job, None))
            .collect::<Vec<_>>();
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

/// Compares each partition, takes a last look at it, and remembers the outcome. The jobs of a topic
/// must be adjacent. The report's count of findings is left to the caller.
pub(crate) async fn check(
    clusters: &RealClusters,
    jobs: Vec<Job>,
    report: &impl Fn(Finding),
) -> (Report<CopyError>, Progress) {
    // For each partition with findings, the first that cannot be due to a mirror that is behind.
    let found = Mutex::new(BTreeMap::<_, Option<String>>::new());
    let report = &|finding: Finding| {
        let mut found = found.lock();
        let lasting = found.entry(finding.partition.clone()).or_default();
        if !matches!(finding.kind, FindingKind::Missing | FindingKind::Late) {
            lasting.get_or_insert_with(|| finding.to_string());
        }
        report(finding);
    };
    let checks = Vec::from_iter(jobs.iter().map(|job| job.compare(clusters, report)));
    let compared: Vec<_> = stream::iter(checks).buffered(PARTITIONS_AT_ONCE).collect().await;
    // Asking a deleted topic for its offsets would only time out.
    let replaced = &replaced_topics(clusters, &jobs).await;
    let looks = Vec::from_iter(jobs.iter().zip(compared).map(|(job, compared)| async move {
        replaced.get(&job.partition.topic).cloned().map_or(Ok(()), Err)?;
        let compared = compared?;
        let verified = compared.verified.clone();
        Ok((job.look_last(clusters, compared, report).await?, verified))
    }));
    let outcomes: Vec<_> = stream::iter(looks).buffered(LOOKS_AT_ONCE).collect().await;
    let (replaced, found) =
        (replaced_topics(clusters, &jobs).await, std::mem::take(&mut *found.lock()));
    let (mut verification, mut progress) = (Report::default(), Progress::new());
    for (Job { partition, compares_contents, accepts_listed, .. }, outcome) in
        jobs.iter().zip(outcomes)
    {
        match replaced.get(&partition.topic).cloned().map_or(outcome, Err) {
            Ok((tally, verified)) => {
                if *compares_contents
                    && !found.contains_key(partition)
                    && (*accepts_listed || tally.is_complete())
                {
                    progress.insert(partition.clone(), verified);
                }
                verification.partitions.insert(partition.clone(), tally);
            }
            Err(error) => error.add_to(&mut verification.errors),
        }
    }
    let (known, found) = (&progress, &found);
    let topics = jobs.chunk_by(|a, b| a.partition.topic == b.partition.topic);
    let updates = Vec::from_iter(topics.map(|jobs| {
        Remembered::update(clusters, &jobs[0].pair, move |remembered| {
            for Job { partition, earlier, .. } in jobs {
                let (number, problem) = (partition.partition, found.get(partition));
                known.get(partition).inspect(|it| remembered.advance(number, (*it).clone()));
                if problem.is_some_and(|lasting| lasting.is_some() || earlier.is_none()) {
                    remembered.partitions.remove(&number);
                }
                problem.into_iter().flatten().for_each(|it| remembered.note_problem(number, it));
            }
        })
    }));
    stream::iter(updates).buffer_unordered(LOOKS_AT_ONCE).collect::<()>().await;
    (verification, progress)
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
    let pairs = BTreeMap::from_iter(jobs.iter().map(|job| (&job.partition.topic, &job.pair)));
    let looks = Vec::from_iter(pairs.into_iter().map(|(topic, pair)| async move {
        pair.confirm(clusters).await.err().map(|error| (topic.clone(), error))
    }));
    let replaced: Vec<_> = stream::iter(looks).buffered(LOOKS_AT_ONCE).collect().await;
    replaced.into_iter().flatten().collect()
}
