//! Ending a receiver from elsewhere: from another task, or with the last of its batches.

use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use kafka08_client::shutdown;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::source::{Controls, Reply};
use crate::{Error, Result};

/// Ends a [`Receiver`](crate::Receiver)'s batches from another task or thread, such as one that
/// handles signals. It is cheap to clone, and does not keep the receiver running.
#[derive(Clone, Debug)]
pub struct ReceiverHandle(pub(crate) Controls);

/// The outcome of stopping. The first poll starts its time limit.
pub(crate) type Stopped = Shared<BoxFuture<'static, Result<()>>>;

/// Stops the receiver when it is dropped. The receiver shares it with the batches that it has given
/// as a stream.
pub(crate) struct StopGuard {
    stop: CancellationToken,
    stopped: Stopped,
}

impl ReceiverHandle {
    /// As [`Receiver::drain`](crate::Receiver::drain).
    pub fn drain(&self) {
        self.0.drain.cancel();
    }

    /// As [`Receiver::wind_down`](crate::Receiver::wind_down).
    pub fn wind_down(&self) {
        self.0.wind_down.cancel();
    }
}

impl StopGuard {
    /// `reply` is the one that the source's thread sends once it has stopped.
    pub(crate) fn new(stop: CancellationToken, reply: Reply) -> Self {
        let stopped = async {
            match timeout(shutdown::RECEIVER_STOP, reply).await {
                Ok(Ok(outcome)) => outcome,
                Ok(Err(_)) => Err(Error::Thread("it ended without leaving the group".into())),
                Err(_) => Err(Error::StopTimedOut),
            }
        };
        Self { stop, stopped: stopped.boxed().shared() }
    }

    /// To be polled only once stopping has been asked for.
    pub(crate) fn stopped(&self) -> Stopped {
        self.stopped.clone()
    }
}

impl Drop for StopGuard {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}
