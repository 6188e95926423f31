//! Loading one partition. Unlike a mirror it cannot read its records again, so it keeps them until
//! the target is seen to have them.

use std::sync::Arc;
use std::time::Duration;

use kafka08_client::retry::RetryState;
use kafka08_client::verify::Extras;
use kafka08_client::{Fingerprint, Timestamp, TopicPartition};
use kafka08_protocol::{Codec, Messages};
use tokio::sync::mpsc;

use super::present::{Presence, PresentRecords};
use crate::copy::batch::{Cutter, Queue};
use crate::copy::memory::{LookupLimit, Memory, Reservation};
use crate::copy::sender::Sender;
use crate::copy::tail::{Last, Tail, describe_repeats};
use crate::copy::writer::Writer;
use crate::copy::{Interruption, Restarts, TargetPartition};
use crate::history::add_skip;
use crate::state::{Entry, Fact, LoadStart, StateTopic};
use crate::target::TopicId;
use crate::target_records::{FETCH_BYTES, read_chunk};
use crate::{CopyError, CopyReport, LoadConfig, Refusal, Skip};

/// What all partitions of a load share.
#[derive(Debug)]
pub(super) struct Shared {
    pub(super) sender: Sender,
    pub(super) state: StateTopic,
    pub(super) memory: Memory,
    pub(super) lookups: LookupLimit,
    pub(super) config: LoadConfig,
}

#[derive(Debug)]
pub(super) struct PartitionLoad {
    shared: Arc<Shared>,
    partition: TopicPartition,
    cutter: Cutter,
    inbox: mpsc::UnboundedReceiver<(Messages, Reservation)>,
    queue: Queue,
    retry: RetryState,
    present: PresentRecords,
    /// The id of the topic that is being loaded.
    topic_id: TopicId,
    /// Whether the target knows where this load began to append.
    is_recorded: bool,
    /// The offset from which the target knows it to write the records' own times.
    whole_from: Option<i64>,
    /// Whether the topic is a mirror's copy. It is looked up before the first append.
    is_mirrored: Option<bool>,
    /// The target's offset of the first record that it was given, or was seen to have.
    first_offset: Option<i64>,
    /// The furthest end that the target has shown.
    end: i64,
    /// How many records the target had already, and how many it may have had and removed.
    found: u64,
    removed: u64,
    /// How many of those that it had lack their time or headers there.
    bare: u64,
    /// Whether the first record has been looked at.
    has_begun: bool,
    skipped: Vec<Skip>,
    report: CopyReport,
}

impl PartitionLoad {
    pub(super) fn new(
        shared: Arc<Shared>,
        partition: TopicPartition,
        topic_id: TopicId,
        cutter: Cutter,
        inbox: mpsc::UnboundedReceiver<(Messages, Reservation)>,
    ) -> Self {
        Self {
            retry: shared.sender.target.config().retry_policy().start(),
            shared,
            partition,
            cutter,
            inbox,
            queue: Queue::default(),
            present: PresentRecords::default(),
            topic_id,
            is_recorded: false,
            whole_from: None,
            is_mirrored: None,
            first_offset: None,
            end: 0,
            found: 0,
            removed: 0,
            bare: 0,
            has_begun: false,
            skipped: Vec::new(),
            report: CopyReport::default(),
        }
    }

    /// Returns once the target has all records, or an error has stopped the partition.
    pub(super) async fn run(mut self) -> Self {
        let work = format!("load {}", self.partition);
        let mut restarts = Restarts::new(self.shared.sender.target.config().socket_timeout);
        while let Err(interruption) = self.resume_and_write().await {
            match restarts.allow(&self.partition, interruption) {
                Ok(retriable) => self.retry.log_failure(&work, &retriable),
                Err(error) => {
                    error.add_to(&mut self.report.errors);
                    break;
                }
            }
            self.retry.pause().await;
        }
        // Whoever feeds the partition must not wait for it any more.
        self.inbox.close();
        while self.inbox.try_recv().is_ok() {}
        (self.queue, self.present) = Default::default();
        self
    }

    /// Looks at both ends of the partition once more, since loading the others may have taken long.
    pub(super) async fn finish(mut self) -> CopyReport {
        if self.report.errors.is_empty() {
            let work = format!("check that {} is still on the target", self.partition);
            let retries = self.shared.sender.target.config().retry_policy();
            let check = || async {
                // A request that timed out may have been appended since.
                if self.check_end().await? > self.end
                    && let Err(repeat @ Refusal::Repeated { .. }) = self.read_tail().await?
                {
                    return Err(repeat.of(&self.partition));
                }
                self.check_start().await
            };
            let checked = retries.run(&work, CopyError::is_retriable, check).await;
            self.report.errors.extend(checked.err());
        }
        let Self { shared, partition, found, removed, bare, skipped, mut report, .. } = self;
        if found > 0 {
            tracing::info!("{partition}: the target had {found} of the records already");
        }
        if bare > 0 {
            tracing::warn!(
                "{partition}: {bare} of the records that the target had lack the files' time or \
                 headers; to get those, delete the topic and load it again"
            );
        }
        if removed > 0 && !shared.config.accept_removed {
            report.errors.push(Refusal::PerhapsRemoved { count: removed }.of(&partition));
        } else if removed > 0 {
            tracing::warn!(
                "{partition}: {removed} records were not written, since the target has later ones; \
                 it has deleted or compacted that part, so it cannot show that it ever had them"
            );
        }
        report.skipped.extend(skipped.into_iter().map(|skip| (partition.clone(), skip)));
        report
    }

    /// Fails if the target has lost records that it was seen to have. If it had any, this is its end.
    async fn check_end(&self) -> Result<i64, CopyError> {
        let target = self.shared.sender.partition(self.partition.clone());
        let is_same_topic = target.topic_id(Duration::ZERO).await? == Some(self.topic_id);
        let end = if is_same_topic && self.end > 0 { target.end().await? } else { 0 };
        match is_same_topic && end >= self.end {
            true => Ok(end),
            false => Err(CopyError::Refused(self.partition.clone(), Refusal::TargetTruncated)),
        }
    }

    /// Fails if the target has deleted records that it was seen to have, unless that is accepted.
    async fn check_start(&self) -> Result<(), CopyError> {
        let Some(first) = self.first_offset else { return Ok(()) };
        let partition = &self.partition;
        let start = self.shared.sender.target.held_offsets(partition).await?.start;
        let count = start.min(self.end).saturating_sub(first).max(0).unsigned_abs();
        if count > 0 && !self.shared.config.accept_removed {
            return Err(Refusal::DeletedSinceLoaded { count }.of(partition));
        } else if count > 0 {
            tracing::warn!("{partition}: the target has already deleted {count} of the records");
        }
        Ok(())
    }

    /// Fails if the queue's records, which are to follow the one before `next`, would spoil a mirror's
    /// copy: they may be another cluster's, or leave out records that the mirror could have copied.
    async fn check_mirrored(&mut self, next: i64) -> Result<(), Interruption> {
        let shared = self.shared.clone();
        if self.is_mirrored.is_none() {
            let origin = shared.state.read(&self.partition.topic).await?.origin;
            if let Some(origin) = &origin
                && self.found == 0
                && !shared.config.is_same_source
            {
                let zookeeper = origin.zookeeper.clone();
                return Err(self.refused(Refusal::UnprovenFiles { zookeeper }));
            }
            self.is_mirrored = Some(origin.is_some());
        }
        if self.is_mirrored == Some(false)
            || self.cutter.rules.is_compacted
            || shared.config.accept_gaps
        {
            return Ok(());
        }
        let mut expected = (self.end > 0).then_some(next);
        for record in self.queue.records() {
            if let Some(from) = expected.replace(record.offset + 1).filter(|it| *it < record.offset)
            {
                return Err(self.refused(Refusal::NotInFiles { offsets: from..record.offset }));
            }
        }
        Ok(())
    }

    /// Tells the target where this load begins, before its first append. A mirror then knows which
    /// copies to compare with its source, and what an emptied partition has lost.
    async fn record_start(&mut self, source_offset: i64) -> Result<(), Interruption> {
        let Self { shared, partition, end, .. } = &*self;
        if *end == 0
            && let Some(first) = shared.state.read(&partition.topic).await?.first_loaded(partition)
            && first < source_offset
        {
            return Err(self.refused(Refusal::EarlierLoadLost { first }));
        }
        let start = LoadStart {
            partition: partition.partition,
            source_offset,
            target_offset: *end,
            whole_from: self.whole_from,
        };
        let entry = Entry::new(self.topic_id, Fact::Load(start));
        shared.lookups.run(shared.state.append(&partition.topic, &entry)).await?;
        self.is_recorded = true;
        Ok(())
    }

    /// The partition's end. A repeat there is refused, unless that is accepted.
    async fn read_tail(&self) -> Result<Result<Tail, Refusal>, CopyError> {
        let Self { shared, partition, .. } = self;
        let target = &shared.sender.target;
        let read = async |offsets| Ok(read_chunk(target, partition, offsets, FETCH_BYTES).await?);
        let writing = shared.sender.partition(partition.clone());
        let found = shared.lookups.run(writing.last_record()).await?;
        Ok(Tail::behind_repeats(found, read).await?.and_then(|(tail, repeats)| match repeats {
            Some(offsets) if !shared.config.accept_repeats => Err(Refusal::Repeated { offsets }),
            Some(offsets) => {
                tracing::warn!("{partition}: {}", describe_repeats(&offsets));
                Ok(tail)
            }
            None => Ok(tail),
        }))
    }

    async fn resume_and_write(&mut self) -> Result<(), Interruption> {
        self.check_end().await?;
        let shared = self.shared.clone();
        let target = shared.sender.partition(self.partition.clone());
        let tail @ Tail { end, last, .. } =
            self.read_tail().await?.map_err(|it| self.refused(it))?;
        let mut next = match last {
            _ if end < self.end => return Err(self.refused(Refusal::TargetTruncated)),
            Last::Copy(record) | Last::EarlierCopy(record) => record.offset() + 1,
            Last::Nothing if end == 0 => 0,
            Last::Nothing => return Err(self.refused(Refusal::Emptied { end })),
            Last::Padding => return Err(self.refused(Refusal::OtherWriter { offset: end - 1 })),
        };
        self.end = end;
        let (is_owner, id) = (Arc::new(|| true), Some(self.topic_id));
        let state = shared.state.read(&self.partition.topic).await?;
        let is_first = state.origin.is_none() && state.loads(&self.partition).next().is_none();
        let mut writer =
            Writer::new(&target, &shared.memory, is_owner, self.cutter, id, tail, is_first);
        while self.take_arrived().await {
            if !std::mem::replace(&mut self.has_begun, true) && end > 0 {
                self.check_gap(next)?;
            }
            self.compare_before(next).await?;
            if self.queue.is_empty() {
                continue;
            }
            self.check_mirrored(next).await?;
            writer.wait_for_quota(|_| {}).await;
            let skipped = &mut self.skipped;
            let cut = writer.cutter.cut(&self.queue, next, None, |offset, cause| {
                if shared.config.skip_rejected {
                    add_skip(skipped, offset..offset + 1, cause);
                }
                shared.config.skip_rejected
            })?;
            cut.refusal.map_or(Ok(()), |refusal| Err(self.refused(refusal)))?;
            if let Some((first, last)) = cut.span {
                if cut.first_timed.is_some() {
                    self.check_retention(cut.records.max_timestamp())?;
                }
                if self.whole_from.is_none() && cut.first_timed.is_some() {
                    (self.whole_from, self.is_recorded) = (cut.first_timed, false);
                }
                if !self.is_recorded {
                    self.record_start(first).await?;
                }
                self.first_offset.get_or_insert(self.end);
                let records = cut.records.record_count();
                let sent = writer.append(cut.records, cut.codec, Last::Copy(last)).await?;
                (self.cutter, self.end) = (writer.cutter, writer.end());
                if sent.is_none() {
                    continue;
                }
                self.report.count(&self.partition, first..last.offset() + 1, records);
                self.present = PresentRecords::from_offset(self.end);
            }
            next = cut.next;
            self.queue.remove_before(next);
            self.retry.reset();
        }
        Ok(())
    }

    /// Fails if the topic would soon delete a record of the time `millis`.
    fn check_retention(&self, millis: i64) -> Result<(), CopyError> {
        let times = self.cutter.rules.times;
        match times.retention_for(millis, Timestamp::now().millis).and(times.retention_ms) {
            None => Ok(()),
            Some(limit) => {
                let (topic, limit) = (self.partition.topic.to_string(), limit.to_string());
                Err(CopyError::Limited { topic, key: super::topics::TIME, limit })
            }
        }
    }

    /// Fails if the first record does not follow the target's last, which is the one before `next`,
    /// unless that is accepted.
    fn check_gap(&self, next: i64) -> Result<(), Interruption> {
        let first = self.queue.records().next().map_or(next, |first| first.offset);
        if first > next && !self.shared.config.accept_gaps {
            return Err(self.refused(Refusal::NotInFiles { offsets: next..first }));
        } else if first > next {
            tracing::warn!(
                "{}: offsets {next} to {} are left out between the target's last record and the \
                 files' first",
                self.partition,
                first - 1
            );
        }
        Ok(())
    }

    /// Waits until the queue has records. Returns false if no more are coming.
    async fn take_arrived(&mut self) -> bool {
        while self.queue.is_empty() || !self.inbox.is_empty() {
            let Some((messages, held)) = self.inbox.recv().await else { return false };
            self.queue.push(messages, held);
        }
        true
    }

    /// Takes the records below `next` from the queue, once the target is seen to have them. That it
    /// has a later one proves nothing: an earlier load may have been given fewer files.
    async fn compare_before(&mut self, next: i64) -> Result<(), Interruption> {
        loop {
            let (mut compared, mut needs_more) = (0, false);
            for record in self.queue.records().take_while(|record| record.offset < next) {
                let offset = record.offset;
                let presence =
                    self.present.find(Fingerprint::of_parts(offset, record.key, record.value));
                match presence {
                    Presence::Unread => {
                        needs_more = true;
                        break;
                    }
                    Presence::Same(copy) => {
                        let time =
                            record.timestamp.filter(|_| !self.shared.config.replace_timestamps);
                        let extras = Extras::of(time, record.headers);
                        if ![0, extras.headers].contains(&copy.headers) && extras.headers != 0 {
                            return Err(self.refused(Refusal::NotOnTarget { offset }));
                        }
                        let is_bare = !extras.is_empty() && extras.difference(copy).is_some();
                        self.bare += u64::from(is_bare);
                        self.found += 1;
                        self.first_offset.get_or_insert(self.present.target_offset());
                    }
                    absent => match self.cutter.rejection(&record, Codec::default)? {
                        Some((cause, _)) => add_skip(&mut self.skipped, offset..offset + 1, cause),
                        None if absent == Presence::PerhapsRemoved => self.removed += 1,
                        None => return Err(self.refused(Refusal::NotOnTarget { offset })),
                    },
                }
                compared = offset + 1;
            }
            self.queue.remove_before(compared);
            if !needs_more {
                return Ok(());
            }
            let read = self.present.read_on(&self.shared.sender.target, &self.partition, self.end);
            self.shared.lookups.run(read).await?;
        }
    }

    fn refused(&self, refusal: Refusal) -> Interruption {
        refusal.of(&self.partition).into()
    }
}
