//! Commits the offsets that the engine asks for under one lease.

use std::sync::Arc;

use kafka08_client::TopicPartition;
use kafka08_client::retry::RetryPolicy;
use kafka08_consumer::{Checkpoint, Error, Lease, ResumeToken};
use tokio::sync::watch;

use super::reporter::LogReporter;
use crate::engine::{Claim, Command, EngineHandle};
use crate::log::entry::Progress;

pub(super) struct Committer {
    pub(super) lease: Lease,
    token: Arc<[u8]>,
    commits: watch::Sender<Commits>,
    /// `None` without a log.
    reporter: Option<LogReporter>,
}

#[derive(Clone, Copy)]
struct Commits {
    wanted: i64,
    /// The offset that the lease would commit now.
    marked: i64,
    confirmed: i64,
}

impl Committer {
    pub(super) fn new(lease: Lease, reporter: Option<LogReporter>) -> Self {
        let start = lease.start_offset();
        let commits =
            watch::Sender::new(Commits { wanted: start, marked: start, confirmed: start });
        Self { token: lease.token().to_bytes().into(), lease, commits, reporter }
    }

    /// Commits what the engine asks for, until the lease ends or an error is fatal.
    pub(super) async fn run(&self, retries: RetryPolicy) -> Result<(), Error> {
        tokio::select! {
            outcome = self.keep_marking() => outcome,
            outcome = self.keep_committing(retries) => outcome,
        }
    }

    /// Marks each offset once the group knows that the log holds the records before it. That does not
    /// wait for a commit, so a rebalance stores the offset even while an earlier commit is under way.
    async fn keep_marking(&self) -> Result<(), Error> {
        let Some(reporter) = &self.reporter else { return std::future::pending().await };
        loop {
            let wanted = self.wait_for(|commits| commits.wanted != commits.marked).await.wanted;
            reporter.reported().await?;
            self.mark(wanted);
        }
    }

    fn mark(&self, next: i64) {
        self.lease.mark_all_done_before(next);
        self.commits.send_modify(|commits| commits.marked = next);
    }

    /// Commits one offset at a time, always the latest.
    async fn keep_committing(&self, retries: RetryPolicy) -> Result<(), Error> {
        let work = format!("commit {}", self.lease.partition());
        let commit_latest = || async {
            let marked = self.commits.borrow().marked;
            self.lease.commit_done().await.map(|()| marked)
        };
        loop {
            self.wait_for(|commits| commits.marked != commits.confirmed).await;
            match retries.run(&work, Error::is_retriable, commit_latest).await {
                Ok(offset) => self.commits.send_modify(|commits| commits.confirmed = offset),
                Err(Error::LeaseEnded { .. }) => return Ok(()),
                Err(error) => return Err(error),
            }
        }
    }

    pub(super) async fn settled(&self) {
        self.wait_for(|commits| commits.wanted == commits.confirmed || self.lease.is_ended()).await;
    }

    /// Waits until `offset` is committed and no other commit is under way, or the lease has ended.
    pub(super) async fn confirmed(&self, offset: i64) {
        tokio::select! {
            _ = self.wait_for(|commits| [commits.wanted, commits.marked, commits.confirmed] == [offset; 3]) => {}
            () = self.lease.ended() => {}
        }
    }

    async fn wait_for(&self, condition: impl FnMut(&Commits) -> bool) -> Commits {
        // This holds the sender, so the wait cannot fail.
        let _ = self.commits.subscribe().wait_for(condition).await;
        *self.commits.borrow()
    }
}

impl Claim for Committer {
    fn is_revoked(&self) -> bool {
        self.lease.is_revoked()
    }

    fn is_ended(&self) -> bool {
        self.lease.is_ended()
    }

    fn is_trusted(&self) -> bool {
        self.lease.is_trusted()
    }

    fn known_end(&self) -> Option<i64> {
        self.lease.known_end()
    }

    fn progress(&self, next: i64) -> Progress {
        Progress {
            partition: self.lease.partition().clone(),
            token: self.token.clone(),
            claimed: self.lease.start_offset(),
            committed: self.commits.borrow().confirmed,
            next,
        }
    }

    fn commit(&self, next: i64) {
        self.commits.send_modify(|commits| commits.wanted = next);
        if self.reporter.is_none() {
            self.mark(next);
        }
    }
}

/// The log's position in `partition`, for the consumer to resume at.
pub(super) async fn checkpoint(
    engine: EngineHandle,
    reporter: LogReporter,
    partition: TopicPartition,
) -> Option<Checkpoint> {
    let progress = engine.ask(|reply| Command::Checkpoint(partition.clone(), reply)).await;
    // The claim commits the log's position.
    let reported = reporter.reported().await;
    let reported = reported.map_err(|error| engine.stop_receiving(Some(error.into())));
    let (Ok(progress), Ok(())) = (progress, reported) else {
        // The engine has failed. Returning `None` would make the claim commit a start offset
        // that overrules the log. The member is about to leave, which cancels this wait.
        return std::future::pending().await;
    };
    let (Progress { token, committed, next, .. }, last_record) = progress?;
    let Some(token) = ResumeToken::from_bytes(&token) else {
        tracing::warn!("{partition}: the log's position is unreadable, so records may repeat");
        return None;
    };
    let mut checkpoint = Checkpoint::new(token, committed, next);
    checkpoint.last_record = last_record;
    Some(checkpoint)
}
