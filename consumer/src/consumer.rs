use std::sync::Arc;

use futures::future::try_join_all;
use kafka08_client::fetch::Fetcher;
use kafka08_client::{Cluster, Loss, Monitor, Settings, Start, TopicPartition, runtime};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::member::{Driver, LeaseTable, Member, RealEnvironment, Seek, member_id};
use crate::resume::CheckpointSource;
use crate::start::StartSource;
use crate::zookeeper::{self, Session, SessionEvents};
use crate::{
    Admin, Checkpoint, Claim, ConsumerConfig, DrainTarget, Error, MessageStream, RebalanceEvents,
    Result, ResumeToken, StartError, Subscription, TopicFilter,
};

/// A member of a consumer group: the JVM's `ConsumerConnector`.
///
/// It keeps its session, rebalances and fetches on a thread of its own, so the application may
/// block for as long as it likes. Dropping it leaves the group in the background; call
/// [`close`](Self::close) to be sure of the last commit.
#[derive(derive_more::Debug)]
#[debug("Consumer({id})")]
pub struct Consumer {
    id: String,
    config: ConsumerConfig,
    checkpoints: Option<CheckpointSource>,
    start_source: Option<StartSource>,
    pub(crate) lease_table: Arc<LeaseTable>,
    stage: Stage,
    /// Where the member runs, unless that is a thread of its own.
    runtime: Option<Handle>,
}

enum Stage {
    Connected(Arc<dyn Session>, SessionEvents),
    Joined {
        subscription: Subscription,
        seeks: mpsc::UnboundedSender<Seek>,
        leave: DropGuard,
        left: Left,
    },
    Failed,
}

type Left = oneshot::Receiver<Result<()>>;

impl Consumer {
    /// Checks the settings and opens a ZooKeeper session, without yet joining the group.
    ///
    /// Cancelling it leaves at most a session with no nodes, which expires.
    pub async fn connect(config: ConsumerConfig) -> Result<Self> {
        let mut config = config.capped().resolved()?;
        config.client.hook = config.client.hook.for_group_member();
        let (session, session_events) = zookeeper::open(&config.zookeeper).await?;
        let (id, stage) = (member_id(&config), Stage::Connected(session, session_events));
        Ok(Self {
            id,
            config,
            checkpoints: None,
            start_source: None,
            lease_table: Arc::default(),
            stage,
            runtime: None,
        })
    }

    /// This member's name in the group.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Lets `checkpoint` say where each partition resumes, from a position that the application keeps
    /// beside its data. Call it before subscribing. It is asked at every claim, on the consumer's thread.
    ///
    /// A checkpoint yields to a group that has moved on. If the application's own offsets are to win
    /// in every case, use [`start_from`](Self::start_from).
    pub fn resume_from<F>(
        &mut self,
        checkpoint: impl Fn(TopicPartition) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Option<Checkpoint>> + Send + 'static,
    {
        self.checkpoints = Some(Arc::new(move |partition| Box::pin(checkpoint(partition))));
    }

    /// Lets `start` say where each partition starts, whatever the group has stored. Call it before
    /// subscribing.
    ///
    /// It is asked at every claim, once the former owner has let go. Its answer is committed before
    /// the first fetch. `None` leaves the choice to the group's offset, so an application that keeps
    /// its own offsets should answer [`Start::Beginning`] where it has none. An offset past the
    /// partition's end is an [`Error::InvalidStart`]; one below its start is a gap.
    ///
    /// It runs on the consumer's thread, so it must not block, and it is cancelled if the partition
    /// moves. While it waits or fails, the other partitions are read.
    ///
    /// ```no_run
    /// # use kafka08_consumer::{Consumer, Start};
    /// # async fn saved_offset(_: &kafka08_client::TopicPartition) -> std::io::Result<Option<i64>> { Ok(None) }
    /// # fn example(consumer: &mut Consumer) {
    /// consumer.start_from(|claim| async move {
    ///     let saved = saved_offset(&claim.partition).await?;
    ///     Ok(Some(saved.map_or(Start::Beginning, Start::At)))
    /// });
    /// # }
    /// ```
    pub fn start_from<F>(&mut self, start: impl Fn(Claim) -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<Option<Start>, StartError>> + Send + 'static,
    {
        self.start_source = Some(Arc::new(move |claim| Box::pin(start(claim))));
        self.lease_table.note_application_moves_offsets();
    }

    /// Runs the member's rebalances, commits and fetches on `runtime`, in place of a thread of its
    /// own. Call it before subscribing.
    ///
    /// Nothing may block that runtime, or partitions are handed over late. It must have its timers
    /// and I/O enabled, and should outlive [`close`](Self::close). If it is shut down earlier,
    /// nothing more is committed, and the streams and `close` fail with [`Error::Thread`].
    pub fn run_on(&mut self, runtime: Handle) {
        self.runtime = Some(runtime);
    }

    /// The changes in what this member owns from now on. Call it before subscribing to see all.
    pub fn rebalance_events(&self) -> RebalanceEvents {
        RebalanceEvents(self.lease_table.add_listener())
    }

    /// Subscribes to named topics, each with its number of streams. It joins the group, once, and
    /// returns the streams in the order in which their topics were given.
    ///
    /// By then it has claimed those of its partitions that were free, and stored where they start.
    /// If it is cancelled, the consumer leaves the group and cannot subscribe again.
    pub async fn create_message_streams<T: Into<String>>(
        &mut self,
        topics: impl IntoIterator<Item = (T, usize)>,
    ) -> Result<Vec<MessageStream>> {
        self.subscribe(Subscription::topics(topics)).await
    }

    /// Subscribes to named topics, with one stream for all of them.
    ///
    /// See [`create_message_streams`](Self::create_message_streams), also for what cancelling does.
    pub async fn create_message_stream<T: Into<String>>(
        &mut self,
        topics: impl IntoIterator<Item = T>,
    ) -> Result<MessageStream> {
        let subscription = Subscription::topics(topics.into_iter().map(|topic| (topic, 1)));
        subscription.validate()?;
        Ok(self.join(subscription, &[None]).await?.remove(0))
    }

    /// Subscribes to the topics that `filter` allows, which share `streams` streams.
    ///
    /// See [`create_message_streams`](Self::create_message_streams), also for what cancelling does.
    pub async fn create_message_streams_by_filter(
        &mut self,
        filter: TopicFilter,
        streams: usize,
    ) -> Result<Vec<MessageStream>> {
        self.subscribe(Subscription::Filter(filter, streams)).await
    }

    #[doc(hidden)]
    pub async fn subscribe(&mut self, subscription: Subscription) -> Result<Vec<MessageStream>> {
        subscription.validate()?;
        self.join(subscription.clone(), &subscription.stream_topics()).await
    }

    /// `topics` has the topic of each stream, or `None` for one that takes every topic.
    async fn join(
        &mut self,
        subscription: Subscription,
        topics: &[Option<&str>],
    ) -> Result<Vec<MessageStream>> {
        let session = match std::mem::replace(&mut self.stage, Stage::Failed) {
            Stage::Connected(session, session_events) => (session, session_events),
            stage => {
                self.stage = stage;
                return Err(Error::Invalid("a consumer can subscribe only once".to_owned()));
            }
        };
        // A thread of the member's own ends when this sender is dropped.
        let (keeps_thread, thread_released) = oneshot::channel::<()>();
        let runtime = match self.runtime.clone() {
            Some(handle) => handle,
            None => runtime::spawn("kafka08-consumer", || thread_released).map_err(thread_error)?.0,
        };
        let (ready, is_ready) = oneshot::channel();
        let (driver, fetcher, streams) = {
            let _context = runtime.enter();
            self.assemble(&subscription, topics, session, ready)?
        };

        let leave = CancellationToken::new();
        let (outcome, left) = oneshot::channel();
        let seeks = driver.seeks();
        let member = driver.run(leave.clone());
        let mut streams_guard = CloseStreams {
            lease_table: self.lease_table.clone(),
            failure: Some(runtime_shut_down()),
            _fetcher: fetcher,
        };
        runtime.spawn(async move {
            let _keeps_thread = keeps_thread;
            let ended = match tokio::spawn(member).await {
                Ok(ended) => ended,
                Err(error) if error.is_cancelled() => return,
                Err(panic) => Err(thread_error(panic)),
            };
            streams_guard.failure =
                ended.clone().err().filter(|error| !matches!(error, Error::Uncommitted { .. }));
            drop(streams_guard);
            let _ = outcome.send(ended);
        });
        let leave = leave.drop_guard();
        if is_ready.await.is_err() {
            left.await.map_err(|_| runtime_shut_down())??;
            return Err(thread_error("it ended before it had joined"));
        }
        self.stage = Stage::Joined { subscription, seeks, leave, left };
        Ok(streams)
    }

    /// The partitions that this member is reading now.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        let active = self.lease_table.leases().into_iter().filter(|lease| !lease.is_revoked());
        active.map(|lease| lease.partition().clone()).collect()
    }

    /// The partitions whose topic was deleted while this member was reading it, each with that topic's
    /// token, and the offsets that the broker had announced and that were not yet done.
    #[doc(hidden)]
    pub fn unfinished_at_deletion(&self) -> Vec<(ResumeToken, Loss)> {
        self.lease_table.deletions()
    }

    /// A handle for snapshots of each partition's position, lag and stall.
    pub fn monitor(&self) -> Monitor {
        let lease_table = self.lease_table.clone();
        Monitor::new(move || lease_table.status())
    }

    /// Stops delivering `partition`, also after a rebalance, while keeping it and committing it.
    pub fn pause(&self, partition: &TopicPartition) {
        self.lease_table.set_paused(partition, true);
    }

    /// Goes on after the last record of `partition` that was handed out.
    pub fn resume(&self, partition: &TopicPartition) {
        self.lease_table.set_paused(partition, false);
    }

    /// Moves a partition that this member is reading to an offset or a [`Start`], and commits that.
    /// Once it has returned, the partition's next record comes from there.
    ///
    /// The partition gets a new lease, so chunks from before the seek can commit nothing. An offset
    /// that the partition does not hold is an [`Error::InvalidStart`], and changes nothing. If the
    /// partition is not this member's, or moves meanwhile, the error is [`Error::NotAssigned`].
    /// Cancelling does not stop it.
    pub async fn seek(&self, partition: &TopicPartition, to: impl Into<Start>) -> Result<()> {
        self.lease_table.note_application_moves_offsets();
        let (reply, outcome) = oneshot::channel();
        let seek = Seek { partition: partition.clone(), to: to.into(), reply };
        match &self.stage {
            Stage::Joined { seeks, .. } => drop(seeks.send(seek)),
            _ => drop(seek),
        }
        outcome.await.unwrap_or_else(|_| Err(Error::NotAssigned { partition: partition.clone() }))
    }

    /// Stores what is done, at once. It finishes nothing itself. Partitions that have been lost are
    /// left out. It fails with [`Error::ChunkDropped`] if such a chunk holds a commit back.
    /// Cancelling does not stop it.
    pub async fn commit_done(&self) -> Result<()> {
        let leases = self.lease_table.leases();
        try_join_all(leases.iter().map(|lease| lease.commit_unless_ended())).await?;
        // These cover the partitions that were given up with their stream.
        self.lease_table.check_committed()?;
        self.lease_table.check_no_chunk_dropped(true)
    }

    /// The present ends of the subscribed topics, for waiting until the group has reached them.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn drain_target(&self) -> Result<DrainTarget> {
        let Stage::Joined { subscription, .. } = &self.stage else {
            return Err(Error::Invalid("subscribe before asking for a drain target".to_owned()));
        };
        let admin = Admin::connect(self.config.clone()).await?;
        admin.drain_target_of(&self.config.group_id, subscription, Some(self), &[]).await
    }

    /// Ends the streams, commits what is done and leaves the group, within four seconds even if
    /// nothing answers. Work in hand gets one second at most, whatever `rebalance.grace.ms` says, so
    /// finish it first. What is not done by then is read again by the next owner.
    ///
    /// It returns the error that ended the member, if one did, or [`Error::Uncommitted`], or
    /// [`Error::ChunkDropped`] if that chunk's stream was dropped before it could give the error.
    /// If it is cancelled, the member goes on leaving in the background.
    pub async fn close(self) -> Result<()> {
        match self.stage {
            Stage::Connected(session, _) => session.close().await,
            Stage::Joined { leave, left, .. } => {
                drop(leave);
                left.await.map_err(|_| runtime_shut_down())??;
            }
            Stage::Failed => {}
        }
        self.lease_table.check_no_chunk_dropped(true)
    }

    fn assemble(
        &self,
        subscription: &Subscription,
        topics: &[Option<&str>],
        session: (Arc<dyn Session>, SessionEvents),
        ready: oneshot::Sender<()>,
    ) -> Result<(Driver, Fetcher, Vec<MessageStream>)> {
        let Self { id, config, checkpoints, start_source, lease_table, .. } = self;
        let cluster = Cluster::with_seeds(Vec::new(), config.client.clone());
        let fetcher = Fetcher::new(cluster.clone(), config.fetch.clone(), topics.len())?;
        let tracked = lease_table.clone();
        fetcher.publish_metrics(&config.group_id, self.monitor(), move |of| {
            Some(tracked.get(of)?.tracker())
        });
        let open = |topic| {
            MessageStream::new(topic, lease_table.add_stream(topic), fetcher.stream(), config)
        };
        let streams = topics.iter().copied().map(open).collect();

        let member = Member {
            id: id.clone(),
            config: config.clone(),
            subscription: subscription.clone(),
            checkpoints: checkpoints.clone(),
            start_source: start_source.clone(),
            environment: Arc::new(RealEnvironment::new(config, cluster)),
            lease_table: lease_table.clone(),
            first_seen: <_>::default(),
        };
        Ok((Driver::new(member, session, ready), fetcher, streams))
    }
}

/// Ends the member's streams when it is dropped. The member's task owns it, so the streams also end
/// if the runtime drops that task unfinished.
struct CloseStreams {
    lease_table: Arc<LeaseTable>,
    /// The error with which the streams end, unless the member left normally.
    failure: Option<Error>,
    _fetcher: Fetcher,
}

impl Drop for CloseStreams {
    fn drop(&mut self) {
        // Leases remain only if the member did not get to leave. One that the application still
        // holds would keep its session open, and so its partition owned.
        self.lease_table.leases().iter().for_each(crate::Lease::end_session);
        self.lease_table.close(self.failure.as_ref());
    }
}

fn runtime_shut_down() -> Error {
    thread_error("the runtime that it ran on was shut down")
}

fn thread_error(cause: impl ToString) -> Error {
    Error::Thread(cause.to_string())
}
