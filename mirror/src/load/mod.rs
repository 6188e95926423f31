//! Loading records that were saved from the source, through the mirror's writer.

mod partition;
mod present;
mod topics;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use futures::{StreamExt, stream};
use kafka08_client::{Metadata, TopicPartition};
use kafka08_protocol::{Codec, Limits, Message, Messages, RecordBatchBuilder};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::partition::{PartitionLoad, Shared};
use self::topics::prepare_topics;
use crate::copy::memory::{LookupLimit, Memory, Reservation};
use crate::copy::sender::Sender;
use crate::copy::writer::check_producer_expiry;
use crate::run::MEMORY_BYTES;
use crate::state::{Entry, Fact, STATE_TOPIC, StateTopic};
use crate::target::{Target, TopicId};
use crate::{CopyError, CopyReport, Refusal, Routes};

/// A partition's records are passed to its task in runs of about this size.
const RUN_BYTES: usize = 256 << 10;
/// When the unfinished runs of all partitions take this much, all are passed on.
const UNFINISHED_BYTES: usize = 8 << 20;
const LOOKS_AT_ONCE: usize = 8;

/// How to load.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct LoadConfig {
    /// How to compress batches for the target.
    pub codec: Codec,
    /// Whether to skip a record that the target's topic does not take, rather than stop its partition.
    pub skip_rejected: bool,
    /// Whether each record gets the present time in place of its own.
    pub replace_timestamps: bool,
    /// Whether to go on in a partition in which a delayed batch has been written twice.
    pub accept_repeats: bool,
    /// Whether it is no error that records are left out because the target has deleted or compacted
    /// their part of the partition, and so cannot show that it ever had them.
    /// That includes records which its retention deletes before the load has ended.
    pub accept_removed: bool,
    /// Whether offsets may be missing between the target's last record and the first to be loaded, or
    /// between the records that are added to a mirror's copy.
    pub accept_gaps: bool,
    /// Whether the records are known to be from the cluster whose mirror has written their topic.
    /// Otherwise a partition of such a topic takes them only if it has one of them already.
    pub is_same_source: bool,
    /// How many partitions each topic must have. Unset, a topic needs only as many as reach the last
    /// partition that has records, and is created with that many.
    pub partitions: Option<usize>,
    /// The replicas of a topic that is created. Unset, the target's default applies.
    pub replication_factor: Option<i16>,
    /// Settings for the topics. Without any, a topic is created to keep everything, and an existing one
    /// that is compacted or has a retention limit is refused. An empty value leaves a setting to the target.
    pub topic_config: BTreeMap<String, String>,
    /// The topics' names on the target, unless an earlier load or a mirror has stored them.
    pub routes: Routes,
}

/// Writes records to the partitions that they came from, as a [`Mirror`](crate::Mirror) would have.
///
/// Records that the target already has are compared and not written again. So the same records can
/// be loaded again after any interruption, and a mirror can go on behind them.
#[derive(Debug)]
pub struct Loader {
    inputs: HashMap<TopicPartition, Input>,
    unfinished_bytes: usize,
    memory: Memory,
    tasks: JoinSet<PartitionLoad>,
}

/// The records of one partition that its task has yet to be given.
#[derive(Debug, Default)]
struct Input {
    run: RecordBatchBuilder,
    previous: Option<i64>,
    /// How many offsets between its records were left out.
    missing: u64,
    /// `None` once the partition has stopped.
    task: Option<mpsc::UnboundedSender<(Messages, Reservation)>>,
}

impl Loader {
    /// Gets ready to load `partitions`, and creates those of their topics that the target lacks. If a
    /// topic has too few partitions, it fails before it creates any.
    pub async fn start(
        target: Target,
        config: LoadConfig,
        partitions: &[TopicPartition],
    ) -> Result<Self, CopyError> {
        let names = BTreeSet::from_iter(partitions.iter().map(|partition| &*partition.topic));
        if names.contains(STATE_TOPIC) {
            return Err(CopyError::StateTopic);
        }
        config.routes.check(|topic| names.contains(topic))?;
        let target = target.unrouted();
        let (names, state) = (Vec::from_iter(names), StateTopic::new(target.clone()));
        let mut taken = BTreeMap::new();
        for &topic in &names {
            state.find_route(topic, None, config.routes.of(topic)).await?;
            if let Some(other) = taken.insert(target.name_of(topic), topic) {
                return Err(CopyError::NameTaken {
                    topic: topic.to_owned(),
                    other: other.to_owned(),
                });
            }
        }
        let earlier = target.metadata(&names).await?;
        state.check_writable().await?;
        let cutters = prepare_topics(&target, &config, partitions).await?;
        let ids = identify_topics(&target, &state, &names, &earlier).await?;
        check_producer_expiry(&target).await;
        let memory = Memory::new(MEMORY_BYTES);
        let (sender, lookups) = (Sender::new(target), LookupLimit::new());
        let shared = Arc::new(Shared { sender, state, memory: memory.clone(), lookups, config });
        let (mut inputs, mut tasks) = (HashMap::new(), JoinSet::new());
        for partition in partitions {
            let (task, inbox) = mpsc::unbounded_channel();
            let (id, cutter) = (ids[&*partition.topic], cutters[&*partition.topic]);
            let load = PartitionLoad::new(shared.clone(), partition.clone(), id, cutter, inbox);
            tasks.spawn(load.run());
            inputs.insert(partition.clone(), Input { task: Some(task), ..<_>::default() });
        }
        Ok(Self { inputs, unfinished_bytes: 0, memory, tasks })
    }

    /// Adds a record of one of the partitions given at the start, whose offsets must rise. It waits
    /// while too many records are unacknowledged.
    ///
    /// A partition that an error has stopped drops its records, and [`finish`](Self::finish) reports
    /// that. After cancelling this, drop the loader.
    pub async fn push(
        &mut self,
        partition: &TopicPartition,
        record: Message<'_>,
    ) -> Result<(), CopyError> {
        let offset = record.offset;
        let Some(input) = self.inputs.get_mut(partition) else {
            let problem = format!("{partition} was not among the partitions to load");
            return Err(kafka08_consumer::Error::Invalid(problem).into());
        };
        let previous = input.previous.unwrap_or(-1);
        if offset <= previous || offset == i64::MAX {
            return Err(Refusal::OutOfOrder { offset, previous }.of(partition));
        }
        input.missing += input.previous.replace(offset).map_or(0, |it| offset.abs_diff(it) - 1);
        if input.task.is_none() {
            return Ok(());
        }
        if !input.run.reaches(offset) {
            self.unfinished_bytes -= input.pass_on(&self.memory)?;
        }
        let before = input.bytes();
        input.run.push_stored(&record)?;
        self.unfinished_bytes += input.bytes() - before;
        if input.run.len() >= RUN_BYTES {
            self.unfinished_bytes -= input.pass_on(&self.memory)?;
        } else if self.unfinished_bytes >= UNFINISHED_BYTES {
            self.pass_all_on()?;
        } else {
            return Ok(());
        }
        self.memory.wait_until_below_limit().await;
        Ok(())
    }

    /// Waits until the target has acknowledged every record, or an error has stopped its partition.
    /// It retries through outages. Cancelling it loses and repeats nothing.
    pub async fn finish(mut self) -> CopyReport {
        let errors = Vec::from_iter(self.pass_all_on().err());
        let mut report = CopyReport { errors, has_reached_the_end: true, ..<_>::default() };
        for (partition, Input { missing, .. }) in BTreeMap::from_iter(self.inputs) {
            if missing > 0 {
                tracing::warn!(
                    "{partition}: {missing} offsets between its records are left out; unless \
                     compaction removed them or they belong to transactions, some files are missing"
                );
            }
        }
        let mut finishing = Vec::new();
        while let Some(ended) = self.tasks.join_next().await {
            match ended {
                Ok(load) => finishing.push(load.finish()),
                Err(panic) => CopyError::from(panic).add_to(&mut report.errors),
            }
        }
        let mut finished = stream::iter(finishing).buffered(LOOKS_AT_ONCE);
        while let Some(CopyReport { copied, skipped, errors, .. }) = finished.next().await {
            report.copied.extend(copied);
            report.skipped.extend(skipped);
            errors.into_iter().for_each(|error| error.add_to(&mut report.errors));
        }
        report.skipped.sort_by(|(a, _), (b, _)| a.cmp(b));
        report
    }

    fn pass_all_on(&mut self) -> Result<(), CopyError> {
        self.unfinished_bytes = 0;
        self.inputs.values_mut().try_for_each(|input| input.pass_on(&self.memory).map(drop))
    }
}

impl Input {
    fn bytes(&self) -> usize {
        if self.run.is_empty() { 0 } else { self.run.len() }
    }

    /// Gives the unfinished run to the partition's task, and returns its size.
    fn pass_on(&mut self, memory: &Memory) -> Result<usize, CopyError> {
        if self.run.is_empty() {
            return Ok(0);
        }
        let set = std::mem::take(&mut self.run).finish(Codec::None, None)?.to_set();
        for run in set.unpack(Limits::default()) {
            let run = run.map_err(|error| CopyError::Task(error.to_string()))?;
            let held = memory.reserve(run.buffer().len());
            self.task = self.task.take().filter(|task| task.send((run, held)).is_ok());
        }
        Ok(set.len())
    }
}

/// The ids of the topics called `names`. Those that `earlier` lacks are recorded as created.
async fn identify_topics<'a>(
    target: &Target,
    state: &StateTopic,
    names: &[&'a str],
    earlier: &Metadata,
) -> Result<BTreeMap<&'a str, TopicId>, CopyError> {
    let config = target.config();
    let (retries, mut ids) =
        (config.retry_policy().time_limit(config.connect_timeout), BTreeMap::new());
    for &name in names {
        let unlisted = || CopyError::Unlisted { topic: name.to_owned() };
        let look_up = || async { state.read(name).await?.id().ok_or_else(unlisted) };
        let id = retries.run("find the topics", CopyError::is_retriable, look_up).await?;
        if earlier.topic(&target.name_of(name)).is_none() {
            state.append(name, &Entry::new(id, Fact::Created)).await?;
        }
        if *target.name_of(name) != *name {
            state.append(name, &Entry::new(id, Fact::Route { topic: name.to_owned() })).await?;
        }
        ids.insert(name, id);
    }
    Ok(ids)
}
