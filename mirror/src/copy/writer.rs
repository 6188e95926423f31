//! The conditional append.
//!
//! A broker takes an idempotent producer's batch only if its sequence number follows that of the
//! producer's last batch. All writers share one producer id and use the offset as the sequence
//! number, so a batch is appended where its writer believes the partition to end, or not at all.
//! That leaves four holes:
//!
//! | The broker | So the writer |
//! |---|---|
//! | Takes any batch if it has no state for the producer: before the first write, and after `producer.id.expiration.ms` without one | Sends only within [`MAX_AGE`] of seeing the end, and never repeats a request. Whatever was appended since then has made the state anew |
//! | Acknowledges a batch whose sequence numbers it has seen, without comparing the records, which can differ if the source was compacted meanwhile | Reads the last record back after such a reply, and has one batch in flight, so that none can follow another writer's unchecked |
//! | Ignores other producers | Looks at the end again after a pause, and checks the offset in every reply |
//! | Finds the topic by its name, which another source's copy may have taken since | Looks at the topic's id whenever it looks at the end |

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use kafka08_protocol::{Codec, RecordBatch, RecordBatchBuilder};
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
    /// When the request that last showed the end was made, and when it was answered.
    seen: Option<(Instant, Instant)>,
}

impl<'a> Writer<'a> {
    /// A writer for a partition that was found to have `end`, in the topic with `topic_id`.
    pub(crate) fn new(
        target: &'a dyn TargetPartition,
        memory: &'a Memory,
        is_owner: IsOwner,
        cutter: Cutter,
        topic_id: Option<TopicId>,
        end: i64,
    ) -> Self {
        Self { target, memory, is_owner, cutter, topic_id, end, seen: None }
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
        let (raw_bytes, _held) = (records.len(), self.memory.reserve(records.len()));
        let batch = self.seal(records, codec).await?;
        let (bytes, count) = (batch.len(), batch.record_count());
        let permit = self.permit().await?;
        let (asked, end) = (Instant::now(), self.end + count as i64);
        match self.target.append(batch, permit).await? {
            Reply::Appended(offset) if offset == self.end => {}
            Reply::Appended(found) => {
                let misplaced = Refusal::Misplaced { expected: self.end, found };
                return Err(misplaced.of(self.target.partition()).into());
            }
            Reply::PerhapsRepeated if self.target.tail().await? == (Tail { end, last }) => {}
            Reply::PerhapsRepeated => return Err(moved()),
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
        // The broker ages a producer's state by the time in its last batch, so that must be now.
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let (is_quick, sequence) =
            (codec == Codec::None || records.len() < 16 << 10, sequence_at(self.end));
        let finish = move || records.finish(codec, now as i64, Some(sequence));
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
