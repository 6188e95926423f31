//! Where a receiver's chunks come from, and the thread that runs a source from start to stop.
//!
//! The source has a thread of its own, so that an application which blocks delays no fetch and no
//! commit.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use kafka08_client::settings::SettingError;
use kafka08_client::{Monitor, Start, TopicPartition, runtime, shutdown};
use kafka08_consumer::Consumer;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::engine::{EngineHandle, Status, StopReason};
use crate::log::unacknowledged::Unacknowledged;
use crate::{Error, ReceiverConfig, Result};

/// Describes a source before the receiver starts.
pub(crate) trait SourceSpec: Debug + Send + Sync {
    /// Called on the source's thread, within its runtime. It does no I/O.
    fn build(self: Box<Self>, context: SourceContext, positions: Positions)
    -> Box<dyn ChunkSource>;
}

/// Feeds chunks to the engine, each with the [`Claim`](crate::engine::Claim) that commits it.
///
/// The methods are called once each, in this order. The first two are cancelled when the receiver
/// stops, and `deliver` is not called if `connect` has failed.
#[async_trait(?Send)]
pub(crate) trait ChunkSource {
    /// Gets ready to deliver. An error here is the error of starting the receiver.
    async fn connect(&mut self) -> Result<()>;

    /// Sends chunks for as long as the engine's [`Status::allowance`] permits. It returns `Ok` only
    /// when a drain was asked for and has reached its end.
    async fn deliver(&mut self) -> Result<()>;

    /// Adds what the source has learnt about losses, which the engine logs before the batches end.
    async fn explain_stop(&mut self, reason: &mut StopReason);

    /// Waits until every commit that the engine has asked for is confirmed.
    async fn commits_confirmed(&self);

    /// Gives up its partitions at once. It may then wait for the receiver to be stopped.
    async fn close(&mut self) -> Result<()>;
}

/// What a source works with.
#[derive(Clone)]
pub(crate) struct SourceContext {
    pub(crate) config: ReceiverConfig,
    pub(crate) engine: EngineHandle,
    pub(crate) status: watch::Receiver<Status>,
    pub(crate) unacknowledged: watch::Receiver<Unacknowledged>,
    /// How far the log had got in each partition when it was opened.
    pub(crate) log_ends: BTreeMap<TopicPartition, i64>,
    pub(crate) controls: Controls,
}

/// How the application steers the source.
#[derive(Clone, Debug, Default)]
pub(crate) struct Controls {
    pub(crate) drain: CancellationToken,
    pub(crate) wind_down: CancellationToken,
    pub(crate) stop: CancellationToken,
    /// Back-pressure's estimate in records a second, or 0 if there is none.
    pub(crate) rate: watch::Sender<f64>,
    /// Set by the source once it has connected.
    pub(crate) monitor: Arc<OnceLock<Monitor>>,
}

/// Where the application wants partitions to be read.
pub(crate) struct Positions {
    pub(crate) start_from: Option<StartFrom>,
    pub(crate) seeks: mpsc::UnboundedReceiver<Seek>,
}

/// Gives the application's function to [`Consumer::start_from`].
pub(crate) type StartFrom = Box<dyn FnOnce(&mut Consumer) + Send + Sync>;

/// A call of [`Receiver::seek`](crate::Receiver::seek).
pub(crate) struct Seek {
    pub(crate) partition: TopicPartition,
    pub(crate) to: Start,
    pub(crate) reply: oneshot::Sender<Result<()>>,
}

/// The error for `call`, which sets a position, on a receiver that has a log.
pub(crate) fn log_conflicts_with(call: &str) -> SettingError {
    let problem = format!(
        "cannot be used with {call}, since the log would deliver its batches from the old position; \
         an application that stores its own offsets needs no log"
    );
    SettingError::new("spark.streaming.receiver.writeAheadLog.enable", problem)
}

/// The outcome of connecting or of stopping, which the source's thread sends.
pub(crate) type Reply = oneshot::Receiver<Result<()>>;

/// Closes the engine when the source's thread ends, even by a panic.
struct SourceThread(SourceContext);

/// Starts the source's thread. The replies are those to connecting and to stopping.
pub(crate) fn spawn(
    spec: Box<dyn SourceSpec>,
    context: SourceContext,
    positions: Positions,
) -> Result<(Reply, Reply)> {
    let ((connected, has_connected), (stopped, has_stopped)) =
        (oneshot::channel(), oneshot::channel());
    let thread = SourceThread(context);
    let main = async move || stopped.send(thread.run(spec, positions, connected).await);
    runtime::spawn("kafka08-source", main).map_err(|error| Error::Thread(error.to_string()))?;
    Ok((has_connected, has_stopped))
}

impl SourceThread {
    async fn run(
        &self,
        spec: Box<dyn SourceSpec>,
        positions: Positions,
        connected: oneshot::Sender<Result<()>>,
    ) -> Result<()> {
        let SourceContext { config, engine, controls, .. } = &self.0;
        let mut source = spec.build(self.0.clone(), positions);
        let receiving = async {
            let outcome = source.connect().await;
            let _ = connected.send(outcome.clone());
            outcome?;
            source.deliver().await
        };
        let outcome = tokio::select! {
            outcome = receiving => Some(outcome),
            () = controls.stop.cancelled() => None,
            () = controls.wind_down.cancelled() => None,
            () = self.engine_has_ended() => None,
        };
        let is_drained = matches!(outcome, Some(Ok(())));
        let mut reason = StopReason { is_drained, ..outcome.and_then(Result::err).into() };
        source.explain_stop(&mut reason).await;
        engine.stop_receiving(reason);

        // The plain receiver commits on each acknowledgement, so it keeps its partitions until then.
        if !config.write_ahead_log {
            controls.stop.cancelled().await;
        }
        let settled = async {
            self.engine_has_ended().await;
            source.commits_confirmed().await;
        };
        let _ = timeout(shutdown::RECEIVER_LAST_BLOCK, settled).await;
        let closed = source.close().await;

        controls.stop.cancelled().await;
        // An engine that does not reply has panicked, and the batches have ended with that error.
        engine.close().await.unwrap_or(Ok(())).and(closed)
    }

    async fn engine_has_ended(&self) {
        let _ = self.0.status.clone().wait_for(|status| status.has_ended).await;
    }
}

impl Drop for SourceThread {
    fn drop(&mut self) {
        drop(self.0.engine.close());
    }
}
