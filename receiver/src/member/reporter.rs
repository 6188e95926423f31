//! Keeps the group informed of the unacknowledged records in this member's log.

use kafka08_client::retry::RetryPolicy;
use kafka08_client::shutdown;
use kafka08_consumer::{Error, LogNode, ResumeToken};
use tokio::sync::watch;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::log::unacknowledged::Unacknowledged;
use crate::source::SourceContext;

/// A handle on the task that writes the log's node in ZooKeeper.
#[derive(Clone)]
pub(super) struct LogReporter {
    unacknowledged: watch::Receiver<Unacknowledged>,
    /// The latest version that the node shows, or the error that has ended the writing.
    reported: watch::Receiver<Option<Result<u64, Error>>>,
    close: CancellationToken,
}

impl LogReporter {
    /// `None` without a log.
    pub(super) fn start(context: &SourceContext) -> Option<Self> {
        let SourceContext { config, unacknowledged, log_ends, .. } = context;
        let folder = config.log_directory.as_ref().filter(|_| config.write_ahead_log)?;
        let name = unacknowledged.borrow().source.to_string();
        let mut node = LogNode::new(&config.consumer, &name, folder, log_ends.clone());
        let ((outcomes, reported), close) = (watch::channel(None), CancellationToken::new());
        let (changes, closed) = (unacknowledged.clone(), close.clone());
        let retries = config.consumer.client.retry_policy();
        tokio::spawn(async move {
            let writing = keep_writing(&mut node, changes, &outcomes, retries);
            if let Some(Err(error)) = closed.run_until_cancelled(writing).await {
                outcomes.send_replace(Some(Err(error)));
            }
            node.close().await;
        });
        Some(Self { unacknowledged: unacknowledged.clone(), reported, close })
    }

    /// The name of the log's node.
    pub(super) fn log_name(&self) -> String {
        self.unacknowledged.borrow().source.to_string()
    }

    /// Waits until the group knows of all that the log holds now. No offset may be committed past a
    /// record in the log before then.
    pub(super) async fn reported(&self) -> Result<(), Error> {
        let (wanted, mut reported) = (self.unacknowledged.borrow().version, self.reported.clone());
        let is_final = |outcome: &Option<Result<u64, Error>>| match outcome {
            Some(Ok(version)) => *version >= wanted,
            failure => failure.is_some(),
        };
        let outcome = reported.wait_for(is_final).await.ok().and_then(|outcome| outcome.clone());
        let ended = || Err(Error::Thread("the log's node is no longer written".to_owned()));
        outcome.unwrap_or_else(ended).map(drop)
    }

    /// Reports the last acknowledgements, and that the log is no longer open.
    pub(super) async fn close(&self) {
        let has_held_records = {
            let Unacknowledged { version, offsets, .. } = &*self.unacknowledged.borrow();
            *version > 0 || !offsets.is_empty()
        };
        if has_held_records
            && !matches!(timeout(shutdown::RECEIVER_REPORT_LOG, self.reported()).await, Ok(Ok(())))
        {
            tracing::warn!(
                "the group was not told what the log holds now, so other members' drains may fail \
                 until this receiver has run again"
            );
        }
        self.close.cancel();
        // The sender is dropped once the task has closed its session.
        let _ = self.reported.clone().wait_for(|_| false).await;
    }
}

/// Returns only a fatal error, or once the engine has ended.
async fn keep_writing(
    node: &mut LogNode,
    mut changes: watch::Receiver<Unacknowledged>,
    outcomes: &watch::Sender<Option<Result<u64, Error>>>,
    retries: RetryPolicy,
) -> Result<(), Error> {
    let mut retry = retries.start();
    loop {
        let Unacknowledged { version, offsets, .. } = changes.borrow_and_update().clone();
        let offsets = offsets.into_iter().filter_map(|(partition, token, offsets)| {
            Some((partition, ResumeToken::from_bytes(&token)?, offsets))
        });
        match node.write(offsets.collect()).await {
            Ok(()) => retry.reset(),
            Err(error) if error.is_retriable() => {
                retry.log_failure("tell the group what the log holds", &error);
                retry.pause().await;
                continue;
            }
            Err(error) => return Err(error),
        }
        outcomes.send_replace(Some(Ok(version)));
        tokio::select! {
            changed = changes.changed() => if changed.is_err() { return Ok(()) },
            () = node.session_ended() => {}
        }
    }
}
