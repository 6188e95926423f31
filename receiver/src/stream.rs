//! Describing a receiver, and starting it.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use kafka08_client::hook::SharedHook;
use kafka08_client::settings::SettingError;
use kafka08_client::{Properties, Settings};
use kafka08_consumer::{Claim, ConsumerConfig, Start, StartError, Subscription};
use kafka08_wal::{FileSystem, Options, Trim};
use tokio::sync::mpsc;

use crate::block::BlockDecoder;
use crate::block_loader::BlockLoader;
use crate::decode::{Decoded, Decoder, StrictStringDecoder};
use crate::engine::{self, Engine};
use crate::handle::StopGuard;
use crate::id::now_ms;
use crate::log::{Journal, Opened};
use crate::rate::BackPressure;
use crate::record::PairDecoder;
use crate::source::{self, Controls, Positions, SourceContext, SourceSpec, StartFrom};
use crate::store::{BlockStore, StorageLevel, TieredStore};
use crate::{Error, Receiver, ReceiverConfig, ReceiverKind, Result};

/// Spark's simple `createStream`: strings, from the topics of a group, each read in so many streams.
///
/// A key or value that is not UTF-8 is an error for its record. A new group starts at the beginning.
pub fn create_stream<T: Into<String>>(
    zookeeper: impl Into<String>,
    group: impl Into<String>,
    topics: impl IntoIterator<Item = (T, usize)>,
) -> KafkaInputStream {
    let mut consumer = ConsumerConfig::new(zookeeper, group);
    consumer.zookeeper.connection_timeout = Some(Duration::from_secs(10));
    let config = ReceiverConfig::default().consumer(consumer);
    KafkaInputStream::new(config, Subscription::topics(topics))
}

/// Spark's general `createStream`: Kafka's and Spark's properties, which must name
/// `zookeeper.connect` and `group.id`, and a decoder each for keys and values.
pub fn create_stream_with<T: Into<String>, K: Decoder, V: Decoder>(
    properties: impl Into<Properties>,
    topics: impl IntoIterator<Item = (T, usize)>,
    keys: K,
    values: V,
) -> KafkaInputStream<K::Output, V::Output> {
    KafkaInputStream::new(ReceiverConfig::default(), Subscription::topics(topics))
        .properties(properties)
        .decoders(keys, values)
}

/// A receiver that is yet to be started. A wrong setting is reported by [`start`](Self::start).
#[must_use = "nothing is received until it is started"]
#[doc(alias = "KafkaInputDStream")]
#[derive(derive_more::Debug)]
#[debug("KafkaInputStream({source:?}, {config:?})")]
pub struct KafkaInputStream<K = String, V = String> {
    config: Result<ReceiverConfig, SettingError>,
    source: Box<dyn SourceSpec>,
    decoder: Arc<dyn PairDecoder<K, V>>,
    store: Option<Box<dyn BlockStore<K, V>>>,
    log_options: Options,
    start_from: Option<StartFrom>,
}

impl KafkaInputStream {
    /// From typed settings, and any subscription. It gives strings until it is told otherwise.
    pub fn new(config: ReceiverConfig, subscription: Subscription) -> Self {
        Self::from_source(config, Box::new(subscription))
    }

    pub(crate) fn from_source(config: ReceiverConfig, source: Box<dyn SourceSpec>) -> Self {
        let decoder = Arc::new((StrictStringDecoder, StrictStringDecoder));
        Self {
            config: Ok(config),
            source,
            decoder,
            store: None,
            log_options: Options::default(),
            start_from: None,
        }
    }
}

impl<K: Decoded, V: Decoded> KafkaInputStream<K, V> {
    /// Makes it the reliable receiver, with its log in the folder `dir`.
    pub fn write_ahead_log(self, dir: impl Into<PathBuf>) -> Self {
        self.configure(|config| config.write_ahead_log(true).log_directory(Some(dir.into())))
    }

    /// Picks the built-in block store.
    pub fn storage_level(self, level: StorageLevel) -> Self {
        self.configure(|config| config.storage_level(level))
    }

    /// Sets the time between ticks.
    pub fn batch_interval(self, interval: Duration) -> Self {
        self.configure(|config| config.batch_interval(interval))
    }

    /// Opens every broker connection through `hook`, and asks it before reading a topic.
    pub fn hook(self, hook: impl Into<SharedHook>) -> Self {
        self.configure(|mut config| {
            config.consumer.client.hook = hook.into();
            config
        })
    }

    /// Lets `start` say where each partition starts at every claim, whatever the group has stored:
    /// see [`Consumer::start_from`](kafka08_consumer::Consumer::start_from).
    ///
    /// It is for the plain receiver; with a write-ahead log, [`start`](Self::start) fails. A fatal or
    /// invalid answer ends the batches with an error.
    pub fn start_from<F>(self, start: impl Fn(Claim) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Option<Start>, StartError>> + Send + 'static,
    {
        Self { start_from: Some(Box::new(|consumer| consumer.start_from(start))), ..self }
    }

    /// Changes any of the typed settings.
    pub fn configure(self, change: impl FnOnce(ReceiverConfig) -> ReceiverConfig) -> Self {
        Self { config: self.config.map(change), ..self }
    }

    /// Changes settings by Kafka's and Spark's names for them.
    pub fn properties(self, properties: impl Into<Properties>) -> Self {
        let apply = |mut config: ReceiverConfig| config.apply(&properties.into()).map(|()| config);
        Self { config: self.config.and_then(apply), ..self }
    }

    /// Sets the decoders of keys and values. Call it before [`block_store`](Self::block_store).
    pub fn decoders<A: Decoder, B: Decoder>(
        self,
        keys: A,
        values: B,
    ) -> KafkaInputStream<A::Output, B::Output> {
        let Self { config, source, store, log_options, start_from, .. } = self;
        let config = match store {
            Some(_) => Err(SettingError::new("decoders", "must be set before the block store")),
            None => config,
        };
        let decoder = Arc::new((keys, values));
        KafkaInputStream { config, source, decoder, store: None, log_options, start_from }
    }

    /// Keeps blocks in `store`, whatever the storage level.
    pub fn block_store(self, store: impl BlockStore<K, V>) -> Self {
        Self { store: Some(Box::new(store)), ..self }
    }

    /// Keeps the log on another file system than the operating system's.
    pub fn log_file_system(self, file_system: Arc<dyn FileSystem>) -> Self {
        Self { log_options: self.log_options.file_system(file_system), ..self }
    }

    /// Opens the log, if any, and joins the group.
    ///
    /// If the log holds records, it joins in the background: they are delivered even with the
    /// cluster down, and a failure to join comes behind them. It is safe to cancel.
    pub async fn start(self) -> Result<Receiver<K, V>> {
        let Self { config, source, decoder, store, log_options, start_from } = self;
        let config = config?.capped();
        config.validate()?;
        if config.write_ahead_log && start_from.is_some() {
            return Err(source::log_conflicts_with("start_from").into());
        }
        let own_config = config.clone();
        let (engine, trimmed) =
            tokio::task::spawn_blocking(|| open_engine(own_config, decoder, store, log_options))
                .await
                .map_err(|error| Error::Thread(error.to_string()))??;
        let holds_records = engine.state().held_blocks > 0;

        let kind = match config.write_ahead_log {
            true => ReceiverKind::ReliableKafkaReceiver,
            false => ReceiverKind::KafkaReceiver,
        };
        let back_pressure = BackPressure::new(&config.back_pressure, config.batch_interval);
        let (unacknowledged, log_ends) = (engine.unacknowledged.subscribe(), engine.state().ends());
        let (engine, output) = engine::spawn(engine)?;
        let (status, controls) = (output.status.clone(), Controls::default());
        let context = SourceContext {
            config,
            engine,
            status,
            unacknowledged,
            log_ends,
            controls: controls.clone(),
        };
        let (seeks, requested_seeks) = mpsc::unbounded_channel();
        let positions = Positions { start_from, seeks: requested_seeks };
        let (connected, stopped) = source::spawn(source, context, positions)?;
        let stop_guard = StopGuard::new(controls.stop.clone(), stopped);
        let receiver = Receiver {
            kind,
            trimmed,
            output,
            controls,
            seeks,
            stopped: Some(stop_guard.stopped()),
            stop_guard: Some(Arc::new(stop_guard)),
            back_pressure,
            handed_out: Arc::default(),
            final_wait: None,
            unwritten: None,
            ending: None,
            has_stream_ended: false,
        };

        // If there is no reply, the engine has ended first, and the batches end with its error.
        if !holds_records && let Ok(Err(error)) = connected.await {
            let _ = receiver.stop().await;
            return Err(error);
        }
        Ok(receiver)
    }
}

/// Opens the log and the block store. It blocks.
fn open_engine<K: Decoded, V: Decoded>(
    config: ReceiverConfig,
    decoder: Arc<dyn PairDecoder<K, V>>,
    store: Option<Box<dyn BlockStore<K, V>>>,
    log_options: Options,
) -> Result<(Engine<K, V>, Option<Trim>)> {
    let options = log_options.segment_size(config.segment_bytes());
    let (journal, opened) = match config.log_folder()? {
        Some(dir) => Journal::open_when_free(dir, &options)?,
        None => (Journal::without_log(), Opened::default()),
    };
    opened.trimmed.iter().for_each(|trim| tracing::warn!("trimmed {trim}"));
    opened.lost.iter().for_each(|lost| tracing::warn!("{lost}"));

    let has_own_store = store.is_some();
    let store = store.unwrap_or_else(|| Box::new(TieredStore::new(&config)));
    let format = BlockDecoder { decoder, limits: config.consumer.client.limits };
    let loader = Arc::new(BlockLoader::new(store, format, journal.reader()));
    let engine = Engine::new(config, journal, loader, now_ms());
    if has_own_store {
        engine.refill_store()?;
    }
    Ok((engine, opened.trimmed))
}
