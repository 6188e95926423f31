//! Describing a direct stream or a batch of given ranges, and starting it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka08_client::hook::{Action, SharedHook};
use kafka08_client::settings::SettingError;
use kafka08_client::{self as client, Properties, Settings, TopicPartition};

use super::read::{BatchRanges, ReadContext};
use super::scheduler::Scheduler;
use super::{DirectBatch, DirectConfig, DirectStream, OffsetRange};
use crate::decode::{Decoded, Decoder, StrictStringDecoder};
use crate::id::now_ms;
use crate::record::PairDecoder;
use crate::{Error, Result};

/// Spark's `createDirectStream`: a batch of ranges at every tick, from all partitions of `topics`.
///
/// It starts at their beginning, unless it is given [starting offsets](DirectBuilder::starting_offsets)
/// or `auto.offset.reset=largest`.
///
/// ```no_run
/// # use kafka08_client::TopicPartition;
/// # async fn example(stored: Vec<(TopicPartition, i64)>) -> Result<(), Box<dyn std::error::Error>> {
/// let stream = kafka08_receiver::create_direct_stream("kafka1:9092", ["clicks"]);
/// let mut stream = stream.starting_offsets(stored).start().await?;
/// while let Some(batch) = stream.next_batch().await? {
///     let mut records = batch.records();
///     while let Some(record) = records.next_record().await? {
///         println!("{:?}", record.value);
///     }
///     println!("store these with the results: {:?}", batch.offset_ranges());
/// }
/// # Ok(()) }
/// ```
pub fn create_direct_stream<T: Into<String>>(
    brokers: impl Into<String>,
    topics: impl IntoIterator<Item = T>,
) -> DirectBuilder<Topics> {
    let names = topics.into_iter().map(Into::into).collect();
    DirectBuilder::new(brokers.into(), Topics { names, offsets: Vec::new() })
}

/// Spark's `createDirectStream` with `fromOffsets`: it reads the topics that `offsets` name, and
/// starts at those offsets.
pub fn create_direct_stream_from(
    brokers: impl Into<String>,
    offsets: impl IntoIterator<Item = (TopicPartition, i64)>,
) -> DirectBuilder<Topics> {
    let offsets = Vec::from_iter(offsets);
    let names = offsets.iter().map(|(partition, _)| partition.topic.to_string()).collect();
    DirectBuilder::new(brokers.into(), Topics { names, offsets })
}

/// Spark's `createRDD`: one batch of exactly these ranges. Several ranges of one partition are read
/// one after another, in the order given.
pub fn create_rdd(
    brokers: impl Into<String>,
    ranges: impl IntoIterator<Item = OffsetRange>,
) -> DirectBuilder<Ranges> {
    DirectBuilder::new(brokers.into(), Ranges(ranges.into_iter().collect()))
}

/// A direct stream, or a batch of given ranges, that is yet to be started. It gives strings until it
/// is told otherwise. A wrong setting is reported when it is started.
#[must_use = "nothing is read until it is started or opened"]
#[derive(derive_more::Debug)]
pub struct DirectBuilder<Input, K = String, V = String> {
    config: Result<DirectConfig, SettingError>,
    input: Input,
    #[debug(skip)]
    decoder: Arc<dyn PairDecoder<K, V>>,
}

/// The input of a [`DirectBuilder`] that starts a stream.
#[derive(Debug)]
pub struct Topics {
    names: BTreeSet<String>,
    offsets: Vec<(TopicPartition, i64)>,
}

/// The input of a [`DirectBuilder`] that opens one batch.
#[derive(Debug)]
pub struct Ranges(Vec<OffsetRange>);

impl<Input> DirectBuilder<Input> {
    fn new(brokers: String, input: Input) -> Self {
        let decoder = Arc::new((StrictStringDecoder, StrictStringDecoder));
        Self { config: Ok(DirectConfig::default().brokers(brokers)), input, decoder }
    }
}

impl<Input, K: Decoded, V: Decoded> DirectBuilder<Input, K, V> {
    /// Opens every broker connection through `hook`. It is also asked before a topic is read, and
    /// again when its grant expires.
    pub fn hook(self, hook: impl Into<SharedHook>) -> Self {
        self.configure(|mut config| {
            config.client.hook = hook.into();
            config
        })
    }

    /// Changes any of the typed settings.
    pub fn configure(self, change: impl FnOnce(DirectConfig) -> DirectConfig) -> Self {
        Self { config: self.config.map(change), ..self }
    }

    /// Changes settings by Kafka's and Spark's names for them.
    pub fn properties(self, properties: impl Into<Properties>) -> Self {
        let apply = |mut config: DirectConfig| config.apply(&properties.into()).map(|()| config);
        Self { config: self.config.and_then(apply), ..self }
    }

    /// Sets the decoders of keys and values.
    pub fn decoders<A: Decoder, B: Decoder>(
        self,
        keys: A,
        values: B,
    ) -> DirectBuilder<Input, A::Output, B::Output> {
        DirectBuilder { config: self.config, input: self.input, decoder: Arc::new((keys, values)) }
    }
}

impl<K: Decoded, V: Decoded> DirectBuilder<Topics, K, V> {
    /// Sets the time between ticks.
    pub fn batch_interval(self, interval: Duration) -> Self {
        self.configure(|config| config.batch_interval(interval))
    }

    /// Starts at these offsets, which are the ends of the last ranges that were processed.
    ///
    /// A topic with none starts as `auto.offset.reset` says. If a topic has some, its other
    /// partitions start at their beginning. Offsets of topics that are not read are ignored.
    pub fn starting_offsets(
        mut self,
        offsets: impl IntoIterator<Item = (TopicPartition, i64)>,
    ) -> Self {
        self.input.offsets.extend(offsets);
        self
    }

    /// Finds the partitions, and checks the starting offsets against what they hold.
    ///
    /// The stream's tasks run on the present tokio runtime. It is safe to cancel.
    pub async fn start(self) -> Result<DirectStream<K, V>> {
        let Self { config, input: Topics { names, offsets: given }, decoder } = self;
        let config = checked(config)?;
        if names.is_empty() {
            return Err(invalid("a direct stream needs at least one topic".into()));
        }
        let mut offsets = BTreeMap::new();
        for (partition, offset) in given {
            if let Some(other) =
                offsets.insert(partition.clone(), offset).filter(|&it| it != offset)
            {
                return Err(invalid(format!(
                    "{partition} has two starting offsets, {other} and {offset}; give only the end \
                     of the last range that was processed"
                )));
            }
        }
        let context = Arc::new(ReadContext::new(&config)?);
        check_access(&context, &names).await?;
        let scheduler = Scheduler::start(config, context.clone(), names, offsets).await?;
        Ok(DirectStream::new(scheduler, context, decoder))
    }
}

impl<K: Decoded, V: Decoded> DirectBuilder<Ranges, K, V> {
    /// Checks the ranges against what the partitions hold. Retriable errors are retried for
    /// `connect.timeout.ms`.
    ///
    /// The batch is fetched on the present tokio runtime. It is safe to cancel.
    pub async fn open(self) -> Result<DirectBatch<K, V>> {
        let Self { config, input: Ranges(ranges), decoder } = self;
        let config = checked(config)?;
        if let Some(range) = ranges.iter().find(|range| range.from_offset > range.until_offset) {
            return Err(invalid(format!("the range {range} ends before it starts")));
        }
        let context = Arc::new(ReadContext::new(&config)?);
        let topics = ranges.iter().map(|range| range.topic.to_string()).collect();
        check_access(&context, &topics).await?;
        check_ranges(&context, &ranges).await?;
        let ranges = BatchRanges { number: 0, time_ms: now_ms(), ranges, skipped: <_>::default() };
        Ok(DirectBatch::new(ranges, context, decoder))
    }
}

/// Fetching asks the hook too, but a topic that is denied should not even give its ranges.
async fn check_access(context: &ReadContext, topics: &BTreeSet<String>) -> Result<()> {
    for topic in topics.iter().cloned() {
        context.cluster.check_access(&Action::ReadWithoutGroup { topic }).await?;
    }
    Ok(())
}

async fn check_ranges(context: &ReadContext, ranges: &[OffsetRange]) -> Result<()> {
    let (cluster, mut ends) = (&context.cluster, BTreeMap::new());
    for range in ranges {
        let end = ends.entry(range.topic_partition()).or_insert(range.until_offset);
        *end = range.until_offset.max(*end);
    }
    let lookup = || async {
        let answers = cluster.try_held_up_to(&ends).await.into_iter();
        let held = answers.map(|(partition, held)| Ok((partition, held?)));
        held.collect::<Result<BTreeMap<_, _>, client::Error>>()
    };
    let policy = cluster.config().retry_policy().time_limit(cluster.config().connect_timeout);
    let is_retriable = |error: &_, retry: &mut _| !cluster.is_fatal(error, retry);
    let held = policy.run_with_state("check the ranges", is_retriable, lookup).await?;
    for range in ranges.iter().filter(|_| !context.may_skip) {
        let partition = range.topic_partition();
        let held = held[&partition].clone();
        if range.from_offset < held.start || range.until_offset > held.end {
            return Err(Error::outside_log(&partition, range.offsets(), held));
        }
    }
    Ok(())
}

fn checked(config: Result<DirectConfig, SettingError>) -> Result<DirectConfig> {
    let config = config?.capped();
    config.validate()?;
    Ok(config)
}

fn invalid(problem: String) -> Error {
    kafka08_consumer::Error::Invalid(problem).into()
}
