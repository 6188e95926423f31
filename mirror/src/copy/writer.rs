//! The conditional append.
//!
//! A broker takes an idempotent producer's batch only if its sequence number follows that of the
//! producer's last batch. All writers share one producer id and use the offset as the sequence
//! number, so a batch is appended where its writer believes the partition to end, or not at all.
//! That leaves five holes:
//!
//! | The broker | So the writer |
//! |---|---|
//! | Takes any batch if it has no state for the producer: before the first write, and after `producer.id.expiration.ms` without one | Sends only within [`MAX_AGE`] of seeing the end, and never repeats a request. Whatever was appended since then has made the state anew |
//! | Dates that state by the latest time in the last batch, so with old records it may forget at any moment | First waits [`SETTLING_TIME`] for any request of an earlier writer, and requires that the leader's log ends at the high watermark. A batch that comes later still is a repeat, which [`Tail`] shows |
//! | Acknowledges a batch whose sequence numbers it has seen, without comparing the records, which can differ if the source was compacted meanwhile | Reads the last record back after such a reply, and has one batch in flight, so that none can follow another writer's unchecked |
//! | Ignores other producers | Looks at the end again after a pause, and checks the offset in every reply |
//! | Finds the topic by its name, which another source's copy may have taken since | Looks at the topic's id whenever it looks at the end |

use std::time::Duration;

use kafka08_protocol::{Codec, RecordBatch, RecordBatchBuilder, Timestamp};
use tokio::time::{Instant, sleep};

use super::batch::Cutter;
use super::memory::Memory;
use super::tail::{Last, Tail, sequence_at};
use super::{Interruption, IsOwner, Permit, Reply, TargetPartition};
use crate::target::{Target, TopicId};
use crate::{CopyError, Refusal};

/// How long after the partition's end was seen a batch may be sent for it.
const MAX_AGE: Duration = Duration::from_secs(10);
/// A target that forgets producers sooner than this may take a delayed request for a new one.
const MIN_PRODUCER_EXPIRY: Duration = Duration::from_secs(60);
/// How long a broker that answers again is given for the requests that it had received before.
const SETTLING_TIME: Duration = Duration::from_secs(1);
/// After a pause of this length, the end is looked at again before the next batch.
const MAX_PAUSE: Duration = Duration::from_millis(250);
/// For this long, the partitions of a topic share one look at its id.
const MAX_ID_AGE: Duration = Duration::from_millis(50);

/// Appends to one partition. After an [`Interruption`] it must not be used again.
pub(crate) struct Writer<'a> {
    target: &'a dyn TargetPartition,
    memory: &'a Memory,
    is_owner: IsOwner,
    pub(crate) cutter: Cutter,
    topic_id: Option<TopicId>,
    end: i64,
    generation: u16,
    /// Whether a request of an earlier writer may still be under way.
    is_unsettled: bool,
    /// When the request that last showed the end was made, and when it was answered.
    seen: Option<(Instant, Instant)>,
}

impl<'a> Writer<'a> {
    /// A writer for a partition that was found to have `tail`, in the topic with `topic_id`. With
    /// `is_first`, nobody has ever sent it a batch.
    pub(crate) fn new(
        target: &'a dyn TargetPartition,
        memory: &'a Memory,
        is_owner: IsOwner,
        cutter: Cutter,
        topic_id: Option<TopicId>,
        Tail { end, generation, .. }: Tail,
        is_first: bool,
    ) -> Self {
        let is_unsettled = !is_first;
        Self {
            target,
            memory,
            is_owner,
            cutter,
            topic_id,
            end,
            generation,
            is_unsettled,
            seen: None,
        }
    }

    pub(crate) fn end(&self) -> i64 {
        self.end
    }

    /// Appends `records`, of which `last` describes the last, and returns the size that was sent.
    /// `None` means that nothing was appended, because of a quota, or because the topic takes less
    /// than the cutter thought until now: [wait for the quota](Self::wait_for_quota), and cut again.
    pub(crate) async fn append(
        &mut self,
        records: RecordBatchBuilder,
        codec: Codec,
        last: Last,
    ) -> Result<Option<usize>, Interruption> {
        let age = Timestamp::now().millis.saturating_sub(records.max_timestamp());
        if self.is_unsettled && age > MIN_PRODUCER_EXPIRY.as_millis() as i64 / 2 {
            self.settle().await?;
        }
        let (raw_bytes, _held) = (records.len(), self.memory.reserve(records.len()));
        let batch = self.seal(records, codec).await?;
        let (bytes, count) = (batch.len(), batch.record_count());
        let permit = self.permit().await?;
        let (asked, end) = (Instant::now(), self.end + count as i64);
        match self.target.append(batch, permit).await? {
            Reply::Appended(offset) if offset == self.end => {}
            // Starting over shows whether what came between is another producer's or a repeat.
            Reply::Appended(found) if found > self.end => return Err(moved()),
            Reply::Appended(found) => {
                let misplaced = Refusal::Misplaced { expected: self.end, found };
                return Err(misplaced.of(self.target.partition()).into());
            }
            Reply::PerhapsRepeated => {
                let expected = Tail { end, last, generation: self.generation };
                if Tail::of(self.target.last_record().await?) != Ok(expected) {
                    return Err(moved());
                }
            }
            Reply::OutOfSequence => return Err(Interruption::OutOfSequence(self.end)),
            Reply::Throttled => return Ok(None),
            Reply::TooLarge(error) => {
                let Cutter { rules, batch_bytes, .. } = &mut self.cutter;
                if count > 1 {
                    *batch_bytes = raw_bytes / 2;
                } else if bytes <= rules.max_batch_bytes {
                    rules.max_batch_bytes = bytes - 1;
                } else {
                    return Err(error.into());
                }
                return Ok(None);
            }
        }
        (self.end, self.seen) = (end, Some((asked, Instant::now())));
        Ok(Some(bytes))
    }

    /// Fails unless the partition still ends where this writer left it.
    pub(crate) async fn check_end(&self) -> Result<(), Interruption> {
        let same_topic = async {
            match self.target.topic_id(MAX_ID_AGE).await? == self.topic_id {
                true => Ok(()),
                false => Err(Interruption::outdated("the topic was deleted on the target")),
            }
        };
        let same_end =
            async { if self.target.end().await? == self.end { Ok(()) } else { Err(moved()) } };
        tokio::try_join!(same_topic, same_end).map(drop)
    }

    /// Waits for as long as a quota forbids the next append. `on_wait` is called if there is a wait.
    pub(crate) async fn wait_for_quota(&self, mut on_wait: impl FnMut(Duration)) {
        while let Some(delay) = self.target.write_delay() {
            on_wait(delay);
            sleep(delay).await;
        }
    }

    /// Waits out the requests whose fate is not known. The partition's end was seen before this.
    async fn settle(&mut self) -> Result<(), Interruption> {
        sleep(SETTLING_TIME).await;
        if self.target.log_reaches(self.end).await? {
            return Err(Interruption::outdated(
                "an earlier batch has reached the partition's leader",
            ));
        }
        (self.is_unsettled, self.seen) = (false, None);
        Ok(())
    }

    async fn permit(&mut self) -> Result<Permit, Interruption> {
        let is_recent = |(asked, answered): &(Instant, Instant)| {
            asked.elapsed() < MAX_AGE / 2 && answered.elapsed() < MAX_PAUSE
        };
        let asked = match self.seen.filter(is_recent) {
            Some((asked, _)) => asked,
            None => {
                let asked = Instant::now();
                self.check_end().await?;
                asked
            }
        };
        Ok(Permit { until: asked + MAX_AGE, is_owner: self.is_owner.clone() })
    }

    async fn seal(
        &self,
        records: RecordBatchBuilder,
        codec: Codec,
    ) -> Result<RecordBatch, CopyError> {
        let (is_quick, sequence) = (
            codec == Codec::None || records.len() < 16 << 10,
            sequence_at(self.end, self.generation),
        );
        let finish = move || records.finish(codec, Some(sequence));
        Ok(if is_quick { finish() } else { tokio::task::spawn_blocking(finish).await? }?)
    }
}

/// Warns of a target on which the append is not conditional for long enough.
pub(crate) async fn check_producer_expiry(target: &Target) {
    // Reading the setting takes a permission on the cluster, which a writer need not have.
    let settings = target.broker_config().await.unwrap_or_default();
    if let Some(Ok(millis)) = settings.get("producer.id.expiration.ms").map(|it| it.parse())
        && Duration::from_millis(millis) < MIN_PRODUCER_EXPIRY
    {
        tracing::warn!(
            "the target has producer.id.expiration.ms={millis}, so a request that is delayed for \
             that long can repeat records, which stops their partition; raise it to a minute or more"
        );
    }
}

fn moved() -> Interruption {
    Interruption::outdated("the partition's end on the target has moved")
}
