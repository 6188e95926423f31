//! Taking part in the group: a task for each claimed partition, and the chunks that feed them.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::future::poll_fn;
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::task::{self, Poll};
use std::time::Duration;

use futures::StreamExt;
use kafka08_client::retry::QUIET_PERIOD;
use kafka08_client::{Fingerprint, Stall, TopicPartition};
use kafka08_consumer::Error::{ForeignCheckpoint, Uncommitted};
use kafka08_consumer::{Consumer, Lease, LeasedChunk, SeekingEvent, SeekingStream};
use metrics::{Counter, counter};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::follow::follow_settings;
use super::progress::Progress;
use super::sync_groups::sync_groups;
use super::verify_behind::verify_behind;
use super::{Context, CopyReport, drain, plan};
use crate::CopyError;
use crate::clusters::Clusters;
use crate::copy::IsOwner;
use crate::copy::partition::{Arrival, Claim, Inbox, PartitionCopy};
use crate::copy::resume::GroupPosition;
use crate::origin::TopicPair;
use crate::verify::remembered::Remembered;

/// How often the errors that have stopped partitions are logged again.
const REMINDER_INTERVAL: Duration = Duration::from_secs(60);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(100);
/// How often a partition that was cut over looks whether the target has deleted its topic.
const CUT_OVER_CHECK_INTERVAL: Duration = Duration::from_secs(30);
/// Counted for each chunk beside its bytes, so that tiny ones cannot pile up without limit.
const CHUNK_OVERHEAD_BYTES: usize = 512;

type Outbox = mpsc::UnboundedSender<Arrival>;

/// What a partition's task asks of the streams.
enum Request {
    Seek { lease: Lease, offset: i64, last: Option<Fingerprint>, outbox: Outbox },
    Suspend(Lease),
}

/// Passes the streams' chunks to the partitions' tasks.
struct Dispatcher {
    context: Arc<Context>,
    streams: VecDeque<SeekingStream>,
    outboxes: HashMap<TopicPartition, (Lease, Outbox)>,
    tasks: JoinSet<()>,
    requests: mpsc::UnboundedReceiver<Request>,
    requester: mpsc::UnboundedSender<Request>,
    pace: Pace,
}

/// Spaces out chunks so that they keep to a rate.
pub(super) struct Pace {
    bytes_per_second: Option<u64>,
    next: Instant,
}

struct RealClaim {
    context: Arc<Context>,
    lease: Lease,
    requester: mpsc::UnboundedSender<Request>,
    records: Counter,
    bytes: Counter,
}

pub(super) async fn run(
    context: Arc<Context>,
    is_drain: bool,
    stop: impl Future<Output = ()>,
) -> CopyReport {
    let (mut consumer, mut dispatcher, mut beside) = (None, None, JoinSet::new());
    // Verifying reads the source again, which a limit on the rate does not allow for.
    if !is_drain && context.config.max_byte_rate.is_none() {
        beside.spawn(verify_behind(context.clone()));
    }
    if !is_drain && context.config.sync_groups {
        beside.spawn(sync_groups(context.clone()));
    }
    let work = async {
        let mut end = pin!(async {
            match is_drain {
                true => Box::pin(drain::run(&context)).await.map(Some),
                false => Ok(all_partitions_stopped(&context).await),
            }
        });
        let mut recreated = Vec::new();
        loop {
            let error = match join(&context, &mut consumer).await {
                Ok((joined, streams)) => {
                    let dispatcher = dispatcher.insert(Dispatcher::new(context.clone(), streams));
                    tokio::select! {
                        error = dispatcher.run() => error,
                        ended = &mut end => return ended,
                        never = keep_logging_errors(&context, joined, is_drain) => match never {},
                        never = Box::pin(follow_settings(&context)) => match never {},
                    }
                }
                Err(error) => error,
            };
            // A consumer leaves its group when it meets an offset of an earlier topic of the same name.
            // A mirror goes by the target instead, and that topic's trouble must not stop the others.
            let CopyError::Source(ForeignCheckpoint { partition, .. }) = &error else {
                return Err(error);
            };
            let found = context.clusters.source_topic(&partition.topic).await?;
            let Some(topic) = found.filter(|topic| !recreated.contains(topic)) else {
                return Err(error);
            };
            if let Some(left) =
                stop_copying(&context, &mut dispatcher, &mut consumer, is_drain).await
            {
                // It can only repeat the error that has ended it.
                let _ = left.close().await;
            }
            Box::pin(context.clear_earlier_offsets(&topic)).await?;
            recreated.push(topic);
        }
    };
    let outcome = tokio::select! {
        outcome = work => outcome,
        Some(Err(panic)) = beside.join_next() => Err(panic.into()),
        () = stop => Ok(None),
    };
    beside.shutdown().await;
    if let Some(consumer) = stop_copying(&context, &mut dispatcher, &mut consumer, is_drain).await {
        match tokio::join!(consumer.close(), context.admin.clone().close()).0 {
            // The target says where the next owner goes on, so a missed commit repeats nothing.
            Ok(()) | Err(Uncommitted { .. }) => {}
            Err(error) => context.progress.add_error(error.into()),
        }
    }
    let mut report = context.progress.take_report();
    match outcome {
        Ok(Some(skipped)) => (report.skipped, report.has_reached_the_end) = (skipped, true),
        Ok(None) => {}
        Err(error) => error.add_to(&mut report.errors),
    }
    report
}

/// Ends the partitions' tasks, and returns the consumer if there is one to close.
async fn stop_copying(
    context: &Context,
    dispatcher: &mut Option<Dispatcher>,
    consumer: &mut Option<Consumer>,
    is_drain: bool,
) -> Option<Consumer> {
    if let Some(dispatcher) = dispatcher {
        dispatcher.stop().await;
    }
    note_deletions(context, consumer.as_ref()?, is_drain).await;
    consumer.take()
}

async fn join<'a>(
    context: &Context,
    slot: &'a mut Option<Consumer>,
) -> Result<(&'a Consumer, VecDeque<SeekingStream>), CopyError> {
    if context.config.keep_offsets {
        Box::pin(plan::log_padding(context)).await;
    }
    let consumer = slot.insert(Consumer::connect(context.config.member_config()).await?);
    context.progress.watch(consumer.monitor());
    let streams = consumer.subscribe(context.subscription.clone()).await?;
    Ok((consumer, streams.into_iter().map(|stream| stream.seeking()).collect()))
}

/// Waits until the member has partitions, and an error has stopped each of them.
async fn all_partitions_stopped<T>(context: &Context) -> Option<T> {
    loop {
        sleep(IDLE_CHECK_INTERVAL).await;
        if !context.progress.errors().is_empty() {
            let partitions = context.progress.monitor().status().partitions;
            let mut progress = partitions.iter().map(|it| context.progress.of(&it.partition));
            if !partitions.is_empty() && progress.all(|it| matches!(it, Some(Progress::Stopped))) {
                return None;
            }
        }
    }
}

/// Logs errors only if the run goes on after them, since its report has them too.
async fn keep_logging_errors(context: &Context, consumer: &Consumer, is_drain: bool) -> Infallible {
    let (mut logged, mut reminder) = (0, Instant::now() + REMINDER_INTERVAL);
    loop {
        note_deletions(context, consumer, is_drain).await;
        let errors = context.progress.errors();
        sleep(QUIET_PERIOD / 2).await;
        if reminder <= Instant::now() {
            (logged, reminder) = (0, Instant::now() + REMINDER_INTERVAL);
        }
        for error in errors.iter().skip(logged) {
            tracing::error!(error = error as &dyn std::error::Error, "the other partitions go on");
        }
        logged = errors.len();
    }
}

/// A drain finds these by itself, and from the target rather than from the group's offsets.
async fn note_deletions(context: &Context, consumer: &Consumer, is_drain: bool) {
    if is_drain {
        return;
    }
    for (_, loss) in consumer.unfinished_at_deletion() {
        context.note_loss(loss.partition, loss.offsets).await;
    }
}

impl Dispatcher {
    fn new(context: Arc<Context>, streams: VecDeque<SeekingStream>) -> Self {
        let (requester, requests) = mpsc::unbounded_channel();
        let pace = Pace::new(context.config.max_byte_rate);
        let (outboxes, tasks) = (HashMap::new(), JoinSet::new());
        Self { context, streams, outboxes, tasks, requests, requester, pace }
    }

    /// Runs until the member leaves its group, or a task panics.
    async fn run(&mut self) -> CopyError {
        loop {
            let next_event = async {
                self.pace.wait().await;
                self.context.shared.memory.wait_until_below_limit().await;
                poll_fn(|cx| poll_in_turn(&mut self.streams, cx)).await
            };
            tokio::select! {
                biased;
                Some(request) = self.requests.recv() => self.serve(request),
                Some(ended) = self.tasks.join_next() => if let Err(panic) = ended {
                    return panic.into();
                },
                event = next_event => match event {
                    Some(Ok(event)) => self.dispatch(event),
                    Some(Err(error)) => return error.into(),
                    None => return CopyError::Task("the consumer ended without saying why".into()),
                },
            }
        }
    }

    /// Ends the tasks, so that leaving the group waits for none of their records.
    async fn stop(&mut self) {
        self.tasks.shutdown().await;
        for (lease, _) in std::mem::take(&mut self.outboxes).into_values() {
            self.serve(Request::Suspend(lease));
        }
    }

    fn serve(&mut self, request: Request) {
        match request {
            Request::Seek { lease, offset, last, outbox } if !lease.is_ended() => {
                self.streams.iter_mut().for_each(|stream| stream.seek(&lease, offset, last));
                self.outboxes.insert(lease.partition().clone(), (lease, outbox));
            }
            Request::Seek { .. } => {}
            Request::Suspend(lease) => {
                self.streams.iter_mut().for_each(|stream| stream.suspend(&lease));
                if self.outboxes.get(lease.partition()).is_some_and(|(held, _)| *held == lease) {
                    self.outboxes.remove(lease.partition());
                }
            }
        }
    }

    fn dispatch(&mut self, event: SeekingEvent) {
        let (lease, item) = match event {
            SeekingEvent::Claimed(lease) => return self.start(lease),
            SeekingEvent::Chunk(LeasedChunk { chunk, lease, .. }) => {
                let (packed, inflated) =
                    (chunk.messages.packed().len(), chunk.messages.inflated_len());
                self.pace.add(packed);
                let held =
                    self.context.shared.memory.reserve(packed + inflated + CHUNK_OVERHEAD_BYTES);
                (lease, Ok((chunk, held)))
            }
            SeekingEvent::Failed(lease, error) => (lease, Err(error.into())),
            _ => return,
        };
        if let Some((_, outbox)) = self.outboxes.get(lease.partition()) {
            // A task that has dropped its inbox seeks before it reads again.
            let _ = outbox.send(item);
        }
    }

    fn start(&mut self, lease: Lease) {
        let (context, partition) = (self.context.clone(), lease.partition());
        let labels = [
            ("group", context.shared.policy.group.clone()),
            ("topic", partition.topic.to_string()),
            ("partition", partition.partition.to_string()),
        ];
        context.progress.set(&lease, Progress::Starting);
        let claim = RealClaim {
            records: counter!("kafka08_mirrored_records_total", &labels),
            bytes: counter!("kafka08_mirrored_bytes_total", &labels),
            requester: self.requester.clone(),
            context,
            lease,
        };
        self.tasks.spawn(claim.copy());
    }
}

/// Polls every stream, and not only those that were woken, since a seek wakes none.
fn poll_in_turn(
    streams: &mut VecDeque<SeekingStream>,
    cx: &mut task::Context<'_>,
) -> Poll<Option<Result<SeekingEvent, kafka08_consumer::Error>>> {
    for _ in 0..streams.len() {
        streams.rotate_left(1);
        if let Poll::Ready(event) = streams[0].poll_next_unpin(cx) {
            return Poll::Ready(event);
        }
    }
    Poll::Pending
}

impl Pace {
    pub(super) fn new(bytes_per_second: Option<u64>) -> Self {
        Self { bytes_per_second, next: Instant::now() }
    }

    pub(super) fn add(&mut self, bytes: usize) {
        if let Some(rate) = self.bytes_per_second {
            // Timers are coarse, so a little time that has passed unused still counts.
            let earliest = Instant::now().checked_sub(IDLE_CHECK_INTERVAL).unwrap_or(self.next);
            let time = Duration::from_secs_f64(bytes as f64 / rate.max(1) as f64);
            self.next = self.next.max(earliest) + time;
        }
    }

    pub(super) async fn wait(&self) {
        if self.bytes_per_second.is_some() && self.next > Instant::now() {
            sleep_until(self.next).await;
        }
    }
}

impl RealClaim {
    async fn copy(self) {
        tokio::select! {
            biased;
            () = self.lease.ended() => self.suspend(),
            error = self.copy_until_stopped() => {
                self.report_stall(Some(Stall::Failed(error.to_string())));
                self.context.progress.add_error(error);
                self.context.progress.set(&self.lease, Progress::Stopped);
            }
        }
    }

    async fn copy_until_stopped(&self) -> CopyError {
        let (context, partition) = (&*self.context, self.lease.partition());
        let (clusters, target) = (&*context.clusters, context.sender.partition(partition.clone()));
        loop {
            let error =
                PartitionCopy::new(clusters, &context.topics, &target, self, &context.shared)
                    .run()
                    .await;
            // The new producers' records can show before the cut-over does.
            let pair = Box::pin(TopicPair::read(clusters, &partition.topic)).await;
            match pair {
                Ok(pair) if pair.target.cut_over.is_some() => {}
                _ if matches!(error, CopyError::CutOver { .. }) => {}
                Ok(pair) => {
                    let problem = error.to_string();
                    let note = |it: &mut Remembered| it.note_problem(partition.partition, &problem);
                    Box::pin(Remembered::update(clusters, &pair, note)).await;
                    return error;
                }
                Err(_) => return error,
            }
            self.report_stall(None);
            context.progress.set(&self.lease, Progress::CutOver);
            sleep(CUT_OVER_CHECK_INTERVAL).await;
        }
    }
}

impl Claim for RealClaim {
    fn is_owner(&self) -> IsOwner {
        let lease = self.lease.clone();
        Arc::new(move || lease.is_trusted())
    }

    fn group_position(&self) -> GroupPosition {
        let next = match self.context.progress.of(self.lease.partition()) {
            Some(Progress::Reached(next)) => next,
            _ => self.lease.start_offset(),
        };
        GroupPosition { next, last: self.lease.fingerprint_before(next) }
    }

    fn seek(&self, offset: i64, last: Option<Fingerprint>) -> Inbox {
        let (outbox, inbox) = mpsc::unbounded_channel();
        let _ =
            self.requester.send(Request::Seek { lease: self.lease.clone(), offset, last, outbox });
        inbox
    }

    fn suspend(&self) {
        let _ = self.requester.send(Request::Suspend(self.lease.clone()));
    }

    fn advance(&self, next: i64) {
        self.lease.mark_all_done_before(next);
        self.context.progress.set(&self.lease, Progress::Reached(next));
    }

    fn count(&self, offsets: Range<i64>, records: usize, bytes: usize) {
        self.records.increment(records as u64);
        self.bytes.increment(bytes as u64);
        self.context.progress.count(self.lease.partition(), offsets, records);
    }

    fn report_stall(&self, stall: Option<Stall>) {
        self.lease.report_stall(stall);
    }
}
