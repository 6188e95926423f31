//! Writing records.
//!
//! Each partition has a task that sends its batches one at a time, which keeps their order
//! through retries. Each broker has a task that joins the batches waiting for it into one request.

mod batch;
mod broker_sender;
mod config;
mod delivery;
mod failures;
mod once;
mod partition_sender;
mod partitioner;
mod queues;
mod records;
mod runtime;
mod topic;

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

pub use config::{Acks, ProducerConfig, ProducerType};
pub use delivery::{Delivered, Delivery};
pub use failures::FailedRecord;
use kafka08_protocol::{Codec, Headers, MessageSetBuilder};
use parking_lot::Mutex;
pub use partitioner::{Partitioner, java_string_hash};

use self::broker_sender::{BrokerSender, UnconfirmedSends};
use self::failures::{Failures, NextFailure};
use self::queues::{FinishOnDrop, Queues};
use self::records::Format;
use self::runtime::ProducerRuntime;
use crate::settings::SettingError;
use crate::{Address, Cluster, Error, Settings};

/// Writes records in batches, in order within each partition, in bounded memory.
///
/// It has a thread and connections of its own. Clones share those, and their batches and memory.
///
/// Dropping the last clone blocks until every queued record is written or has failed, and so does
/// the end of the tokio runtime that sends its records. Neither can return a failure, so they log
/// it, or print it to standard error if there is no subscriber. [`close`](Self::close) waits without
/// blocking, and returns it.
///
/// ```no_run
/// # use kafka08_client::*;
/// # async fn example(cluster: Cluster) -> Result<(), Error> {
/// let producer = Producer::new(cluster, ProducerConfig::default())?;
/// for word in ["to", "be"] {
///     producer.send(NewRecord::to("words").key(word).value("1")).await?;
/// }
/// producer.close().await?;
/// # Ok(()) }
/// ```
pub struct Producer {
    queues: Arc<FinishOnDrop>,
    /// The first failure since this clone's last flush.
    failure: Mutex<NextFailure>,
}

/// A record to be written. Its bytes are copied when it is sent.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct NewRecord<'a> {
    /// The topic. Brokers create an unknown one, unless they are told not to.
    pub topic: &'a str,
    /// If unset the key decides, and records with no key fill one partition's batch after another.
    pub partition: Option<i32>,
    /// `None` is null, which differs from empty.
    pub key: Option<&'a [u8]>,
    /// `None` is null, which differs from empty.
    pub value: Option<&'a [u8]>,
    /// Milliseconds since the epoch, which needs Kafka 0.10. If unset, a broker that has timestamps
    /// gets the time at which the record was queued.
    pub timestamp: Option<i64>,
    /// They need Kafka 0.11.
    pub headers: Headers<'a>,
}

struct Shared {
    cluster: Cluster,
    config: ProducerConfig,
    broker_senders: Mutex<HashMap<Address, BrokerSender>>,
    unconfirmed_sends: UnconfirmedSends,
    failures: Arc<Failures>,
    /// The format of the broker that was sent to last, in which new batches are built.
    format: Mutex<Format>,
    runtime: ProducerRuntime,
}

impl<'a> NewRecord<'a> {
    /// A record for `topic`, with a null key and a null value.
    pub fn to(topic: &'a str) -> Self {
        Self {
            topic,
            partition: None,
            key: None,
            value: None,
            timestamp: None,
            headers: Headers::default(),
        }
    }

    /// Sets the partition.
    #[must_use]
    pub fn partition(self, partition: i32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Sets the key.
    #[must_use]
    pub fn key(self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { key: Some(key.as_ref()), ..self }
    }

    /// Sets the value.
    #[must_use]
    pub fn value(self, value: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        Self { value: Some(value.as_ref()), ..self }
    }

    /// Sets the time, in milliseconds since the epoch.
    #[must_use]
    pub fn timestamp(self, millis: i64) -> Self {
        Self { timestamp: Some(millis), ..self }
    }

    /// Sets the headers: another record's, or `&OwnedHeaders`.
    #[must_use]
    pub fn headers(self, headers: impl Into<Headers<'a>>) -> Self {
        Self { headers: headers.into(), ..self }
    }

    /// What it counts for in `batch.size` and `buffer.memory`.
    fn size(&self) -> usize {
        MessageSetBuilder::entry_len(self.key, self.value) + self.headers.as_bytes().len()
    }
}

impl Producer {
    /// A producer for `cluster`. Nothing is opened until the first record is sent.
    pub fn new(cluster: Cluster, config: ProducerConfig) -> Result<Self, Error> {
        Self::start(&cluster, config, ProducerRuntime::start)
    }

    /// A producer whose tasks run on the caller's runtime, for fuzzing in virtual time.
    #[cfg(feature = "fuzzing")]
    #[doc(hidden)]
    pub fn on_current_runtime(cluster: Cluster, config: ProducerConfig) -> Result<Self, Error> {
        Self::start(&cluster, config, || Ok(ProducerRuntime::current()))
    }

    fn start(
        cluster: &Cluster,
        config: ProducerConfig,
        runtime: fn() -> Result<ProducerRuntime, Error>,
    ) -> Result<Self, Error> {
        let config = config.capped();
        if !(1..=i32::MAX as usize).contains(&config.memory_bytes) {
            return Err(SettingError::new("buffer.memory", "must be from 1 byte to 2 GiB").into());
        }
        if config.request_timeout >= cluster.config().socket_timeout {
            let problem = "must be below socket.timeout.ms";
            return Err(SettingError::new("request.timeout.ms", problem).into());
        }
        let format = if config.codec == Codec::Zstd { Format::Headers } else { Format::Plain };
        let shared = Shared {
            format: format.into(),
            cluster: cluster.with_own_connections(),
            config,
            broker_senders: Mutex::default(),
            unconfirmed_sends: UnconfirmedSends::default(),
            failures: Arc::default(),
            runtime: runtime()?,
        };
        let failure = Mutex::new(shared.failures.next());
        Ok(Self { queues: Arc::new(FinishOnDrop(Queues::new(shared))), failure })
    }

    /// Queues `record`, waiting while the memory is full or its topic is being looked up.
    /// If it is cancelled before that, the record is not sent. With [`ProducerType::Sync`], it then
    /// waits for the record's result too.
    ///
    /// If an earlier record has failed and its [`Delivery`] was dropped unseen, this returns
    /// [`Error::EarlierRecord`] and queues nothing. The next call goes ahead again.
    pub async fn send(&self, record: NewRecord<'_>) -> Result<Delivery, Error> {
        let mut delivery = self.queues.0.push(&record).await?;
        if self.shared().config.producer_type == ProducerType::Sync {
            (&mut delivery).await?;
        }
        Ok(delivery)
    }

    /// Waits until every record queued so far is written or has failed, and returns the first
    /// failure since the last flush, even if its delivery or a `send` has returned that already.
    /// Cancelling it does not stop the records.
    ///
    /// It covers the records of all clones, and each clone's flush reports a failure once.
    pub async fn flush(&self) -> Result<(), Error> {
        self.queues.0.settle().await?;
        let failure = self.shared().failures.report(&mut self.failure.lock());
        failure.map_or(Ok(()), |(first, _)| Err(first))
    }

    /// [Flushes](Self::flush) and drops this clone. A record that failed unseen is returned as
    /// [`Error::EarlierRecord`]. Other clones can go on.
    ///
    /// If it is cancelled, the records are still written, and the runtime's end waits for them.
    pub async fn close(self) -> Result<(), Error> {
        // In a task, so that cancelling this does not drop the producer here, which would block.
        let settling = tokio::spawn(async move { (self.queues.0.settle().await, self) });
        let ended = |_| Error::TaskEnded { work: "closes the producer".to_owned() };
        let (settled, producer) = settling.await.map_err(ended)?;
        settled?;
        let failure = producer.shared().failures.report(&mut producer.failure.lock());
        failure.map_or(Ok(()), |(first, unseen)| Err(unseen.map_or(first, Error::EarlierRecord)))
    }

    /// Stops the producer and all of its clones without waiting. Records that are not yet
    /// acknowledged fail with [`Error::ProducerDropped`], and may or may not be written.
    pub fn abort(self) {
        self.shared().failures.ignore_unseen();
        self.shared().runtime.stop.cancel();
    }

    /// For the blocking producer, whose callers have no runtime that ends.
    pub(crate) fn finish_with_this_thread(&self) {
        self.queues.0.watch_callers_thread();
    }

    fn shared(&self) -> &Shared {
        &self.queues.0.shared
    }
}

impl Shared {
    /// Has new batches built in the `format` that a broker takes, if that can hold the codec.
    fn note_format(&self, format: Format) {
        if self.config.codec != Codec::Zstd {
            *self.format.lock() = format;
        }
    }

    /// The error for those who waited on a task that is gone. `work` completes "the task that".
    fn task_ended(&self, work: String) -> Error {
        match self.runtime.stop.is_cancelled() {
            true => Error::ProducerDropped,
            false => Error::TaskEnded { work },
        }
    }
}

impl Clone for Producer {
    fn clone(&self) -> Self {
        Self { queues: self.queues.clone(), failure: Mutex::new(self.shared().failures.next()) }
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").field("cluster", &self.shared().cluster).finish_non_exhaustive()
    }
}
