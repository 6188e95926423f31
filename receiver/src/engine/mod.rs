//! Turns chunks into blocks and blocks into batches, and decides when an offset is safe to commit.
//!
//! The [`Engine`] takes the time as an argument, and needs no runtime. `thread` runs it.

mod capacity;
mod out_of_order;
mod schedule;
#[cfg(test)]
mod tests;
mod thread;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use kafka08_client::retry::RetryPolicy;
use kafka08_client::{Fingerprint, Gap, TopicPartition};
use tokio::sync::watch;

use self::schedule::Schedule;
pub(crate) use self::thread::{Command, EngineHandle, EngineOutput, ReadyBatch, Status, spawn};
use crate::block_loader::BlockLoader;
use crate::decode::Decoded;
use crate::log::entry::{Amendment, BlockEntry, Commits, Counts, Entry, Progress};
use crate::log::state::{HeldBatch, LogState};
use crate::log::unacknowledged::Unacknowledged;
use crate::log::{Amender, Journal, Observation};
use crate::stored_chunk::StoredChunk;
use crate::{Block, BlockId, Error, ReceiverConfig, Result};

const STORE_RETRIES: RetryPolicy = RetryPolicy::new(Duration::from_millis(50)).max_retries(3);

/// A source's right to read and commit one partition, as far as the engine needs to know of it.
pub(crate) trait Claim: Send + Sync {
    /// Whether the partition is being handed over, so that another member is waiting for its
    /// commit.
    fn is_revoked(&self) -> bool;
    /// Whether the partition may belong to another member by now.
    fn is_ended(&self) -> bool;
    /// Whether the partition is certainly still this member's, at this very moment.
    fn is_trusted(&self) -> bool;
    /// The partition's end, as the broker last gave it.
    fn known_end(&self) -> Option<i64>;
    /// The position that the log must store in order to resume at the offset `next`.
    fn progress(&self, next: i64) -> Progress;
    /// Commits `next` in the background.
    fn commit(&self, next: i64);
}

/// A chunk on its way into a block.
pub(crate) struct IncomingChunk {
    pub(crate) chunk: StoredChunk,
    pub(crate) skipped: Option<Gap>,
    pub(crate) claim: Arc<dyn Claim>,
    /// Whether it has the last record that a drain needs of its partition.
    pub(crate) ends_drain: bool,
}

/// Why the engine is to take no more chunks, and the losses that the source has found.
#[derive(Debug, Default)]
pub(crate) struct StopReason {
    pub(crate) failure: Option<Error>,
    /// Whether a drain has reached its end.
    pub(crate) is_drained: bool,
    pub(crate) observations: Vec<Observation>,
}

impl From<Option<Error>> for StopReason {
    fn from(failure: Option<Error>) -> Self {
        let observations = failure.iter().filter_map(Observation::of_failure).collect();
        Self { failure, is_drained: false, observations }
    }
}

/// For each partition of a block, its claim and the offset that follows the block.
type Ends = BTreeMap<TopicPartition, (Arc<dyn Claim>, i64)>;

pub(crate) struct Engine<K, V> {
    config: ReceiverConfig,
    journal: Journal,
    loader: Arc<BlockLoader<K, V>>,
    schedule: Schedule,
    /// The chunks for the next block.
    gathered: VecDeque<IncomingChunk>,
    /// The total weight of all chunks received so far, and of those that have left `gathered`.
    arrived_bytes: u64,
    settled_bytes: u64,
    /// With the log: the commits that were requested, and whose confirmation is not logged yet.
    unconfirmed: Ends,
    /// Without the log: for each block, the commits to make once it is acknowledged.
    deferred: VecDeque<Ends>,
    /// The numbers of the batches that are durable and have not been taken.
    ready: std::ops::Range<u64>,
    /// The numbers of the batches that are marked done, and wait for an earlier one.
    done: BTreeSet<u64>,
    /// The batches that count as done once their claims have ended.
    given_up: Vec<(u64, Vec<Arc<dyn Claim>>)>,
    /// What the log holds. A block is in it before its commit is requested.
    pub(crate) unacknowledged: watch::Sender<Unacknowledged>,
    /// Whether the next [`Self::advance`] is to make batches of all blocks.
    is_cut_wanted: bool,
    last_time: u64,
    is_receiving: bool,
    is_drained: bool,
    /// Logged after the last block, since that block may hold records that these count as unread.
    final_observations: Vec<Observation>,
    failure: Option<Error>,
}

impl<K: Decoded, V: Decoded> Engine<K, V> {
    pub(crate) fn new(
        config: ReceiverConfig,
        journal: Journal,
        loader: Arc<BlockLoader<K, V>>,
        now: u64,
    ) -> Self {
        Self {
            schedule: Schedule::new(&config, now),
            ready: 0..journal.state().made.batches,
            last_time: journal.state().batches.back().map_or(0, |batch| batch.cut.time_ms),
            unacknowledged: watch::Sender::new(journal.state().unacknowledged(0)),
            config,
            journal,
            loader,
            gathered: VecDeque::new(),
            arrived_bytes: 0,
            settled_bytes: 0,
            unconfirmed: Ends::new(),
            deferred: VecDeque::new(),
            done: BTreeSet::new(),
            given_up: Vec::new(),
            is_cut_wanted: false,
            is_receiving: true,
            is_drained: false,
            final_observations: Vec::new(),
            failure: None,
        }
    }

    /// Puts the log's unacknowledged blocks into the store, until that is full.
    pub(crate) fn refill_store(&self) -> Result<()> {
        for held in self.state().blocks().take_while(|_| self.loader.store.room() > 0) {
            let block = self.loader.load_from_log(self.block_id(held.sequence), held.position);
            block.map_or(Ok(()), |block| self.store(&block?))?;
        }
        Ok(())
    }

    pub(crate) fn state(&self) -> &LogState {
        self.journal.state()
    }

    pub(crate) fn receive(&mut self, incoming: IncomingChunk) {
        if self.is_receiving {
            self.arrived_bytes += incoming.chunk.weight();
            self.gathered.push_back(incoming);
        }
    }

    /// Takes no more chunks. What has arrived goes into batches at the next [`Self::advance`].
    pub(crate) fn stop_receiving(&mut self, reason: impl Into<StopReason>) {
        let StopReason { failure, is_drained, observations } = reason.into();
        self.is_receiving = false;
        self.is_drained |= is_drained;
        self.final_observations.extend(observations);
        self.failure = self.failure.take().or(failure);
    }

    /// Makes `observations` durable.
    pub(crate) fn observe(&mut self, observations: Vec<Observation>) -> Result<()> {
        let outcome = self.journal.observe(observations);
        self.stop_on_error(outcome.clone());
        outcome
    }

    /// Makes the blocks and batches that are due. If the application has not yet taken its last
    /// batch, an idle tick makes no empty one.
    pub(crate) fn advance(&mut self, now: u64, application_is_behind: bool) {
        self.finish_given_up();
        let tick = self.schedule.take_tick(now);
        let stored = self.loader.check().and_then(|()| self.make_blocks(now, tick.is_some()));
        self.stop_on_error(stored);
        let cut = self.make_batches(tick, application_is_behind);
        self.stop_on_error(cut);
        // If this fails, `ending` returns the error.
        let _ = self.log_final_observations();
    }

    pub(crate) fn take_ready(&mut self) -> Vec<HeldBatch> {
        let batches = &self.journal.state().batches;
        let index = |sequence| batches.partition_point(|batch| batch.cut.sequence < sequence);
        let ready = batches.range(index(self.ready.start)..index(self.ready.end));
        self.ready.start = self.ready.end;
        ready.cloned().collect()
    }

    /// The final outcome, if no batch will follow those that are ready. Call it after
    /// [`Self::advance`].
    pub(crate) fn ending(&self) -> Option<Result<()>> {
        let skipped = &self.state().skipped;
        (!self.is_receiving).then(|| match &self.failure {
            Some(failure) => Err(failure.clone()),
            // A drain fails if anything was skipped or lost, in any run with this log.
            None if self.is_drained && !skipped.is_empty() => {
                Err(Error::RecordsMissing { skipped: skipped.clone() })
            }
            None => Ok(()),
        })
    }

    fn log_final_observations(&mut self) -> Result<()> {
        let observations = std::mem::take(&mut self.final_observations);
        self.observe(observations)
    }

    /// When [`Self::advance`] has to be called, if nothing else happens.
    pub(crate) fn next_deadline(&self, now: u64) -> u64 {
        let is_waiting = !self.gathered.is_empty() || !self.given_up.is_empty();
        self.schedule.next_deadline(now, is_waiting || self.free_bytes() == 0)
    }

    /// The source may send another chunk while the total weight that it has sent is below this.
    /// That leaves space to gather one block while another is being written.
    pub(crate) fn allowance(&self) -> u64 {
        self.settled_bytes + self.free_bytes().min(2 * self.config.step_bytes())
    }

    /// The position and the last record that the log has for a partition. After a failure this is
    /// an error, since the log on disk may hold less than the state in memory.
    pub(crate) fn checkpoint(
        &self,
        partition: &TopicPartition,
    ) -> Result<Option<(Progress, Option<Fingerprint>)>> {
        self.failure.clone().map_or(Ok(()), Err)?;
        let (logged, later) =
            (self.state().progress.get(partition), self.unconfirmed.get(partition));
        let last_record = self.state().histories.get(partition).and_then(|known| known.last_record);
        Ok(logged.map(|logged| (later.map_or_else(|| logged.clone(), progress), last_record)))
    }

    fn acknowledge(&mut self, counts: Counts) -> Result<()> {
        let outcome = self.loader.check().and_then(|()| self.free(counts));
        self.stop_on_error(outcome.clone());
        outcome
    }

    /// Seals the log.
    pub(crate) fn close(mut self) -> Result<()> {
        self.log_final_observations()?;
        self.note_commits()?;
        self.shrink_log()?;
        self.journal.close()
    }

    fn stop_on_error(&mut self, outcome: Result<()>) {
        if let Err(error) = outcome {
            // The chunks after a failed block are dropped: committing them would skip that block's
            // records.
            self.gathered.clear();
            self.schedule.end_block();
            self.stop_receiving(Some(error));
        }
    }

    fn make_blocks(&mut self, now: u64, is_tick: bool) -> Result<()> {
        while !self.gathered.is_empty() {
            let bytes = self.arrived_bytes - self.settled_bytes;
            let is_due = self.schedule.is_block_due(now) || is_tick || !self.is_receiving;
            let is_full = bytes >= self.config.step_bytes().min(self.free_bytes());
            let is_awaited = self.schedule.take_poll(now)
                && self.gathered.iter().any(|incoming| incoming.claim.is_revoked());
            // The source sends nothing more until a truncation is committed, and a drain ends only
            // with its last commit, so waiting would gain nothing.
            let last = self.gathered.back();
            let is_last = last.is_some_and(|last| last.chunk.goes_back() || last.ends_drain);
            if !(is_due || is_full || is_awaited || is_last) {
                break;
            }
            self.schedule.end_block();
            // After a pause of the whole process, another member may have read these records too.
            // They wait until ZooKeeper has either confirmed the session or ended it.
            let is_in_doubt = |IncomingChunk { claim, .. }: &IncomingChunk| {
                !claim.is_trusted() && !claim.is_ended()
            };
            if self.gathered.iter().any(is_in_doubt) {
                if !self.is_receiving {
                    self.gathered.clear();
                }
                break;
            }
            self.make_block()?;
        }
        Ok(())
    }

    fn make_block(&mut self) -> Result<()> {
        let mut entry = BlockEntry::new(self.state().made.blocks, Vec::new());
        let (mut ends, mut amender) = (Ends::new(), Amender::new(self.journal.state()));
        let enough = self.settled_bytes + self.config.step_bytes();
        while self.settled_bytes < enough
            && let Some(IncomingChunk { chunk, skipped, claim, .. }) = self.gathered.pop_front()
        {
            self.settled_bytes += chunk.weight();
            // If the claim has ended, the next owner reads the chunk again, so it must not be
            // logged here.
            if !claim.is_ended() {
                let token = claim.progress(chunk.offsets.end).token;
                amender.receive(&chunk, skipped.as_ref(), &token, claim.known_end());
                ends.insert(chunk.partition.clone(), (claim, chunk.offsets.end));
                entry.skipped.extend(skipped);
                entry.chunks.extend(Some(chunk).filter(|chunk| chunk.count > 0));
            }
        }
        if ends.is_empty() {
            return Ok(());
        }
        let mut amendment = amender.finish();
        entry.histories = std::mem::take(&mut amendment.histories);
        if amendment != Amendment::default() {
            self.journal.write(&Entry::Amendment(amendment))?;
        }
        let id = self.block_id(entry.sequence);
        let block = Block::new(id, entry.chunks.clone(), self.loader.format.clone());
        if self.config.write_ahead_log {
            entry.progress = ends.values().map(progress).collect();
            self.journal.write(&Entry::Block(entry))?;
            self.journal.sync()?;
            self.show_unacknowledged();
            self.store(&block)?;
            commit(&ends);
            self.unconfirmed.extend(ends);
        } else {
            self.store(&block)?;
            self.journal.write(&Entry::Block(entry))?;
            self.deferred.push_back(ends);
        }
        Ok(())
    }

    fn store(&self, block: &Block<K, V>) -> Result<()> {
        let stored =
            STORE_RETRIES.run_blocking("store a block", |_| true, || self.loader.store.put(block));
        stored.map_err(|cause| Error::Store { block: block.id(), cause: Arc::new(cause) })
    }

    fn make_batches(&mut self, tick: Option<u64>, application_is_behind: bool) -> Result<()> {
        let time = tick.unwrap_or(self.schedule.next_tick).max(self.last_time);
        let ReceiverConfig { batch_bytes, batch_bytes_per_topic: per_topic, .. } = self.config;
        let max_bytes = if per_topic { self.config.disk_bytes / 2 } else { batch_bytes };
        // When the log or store is full, fetching resumes only after an acknowledgement, which
        // needs a batch. If there is one already, another would only make small files.
        let needs_batch = self.free_bytes() == 0 && (!per_topic || self.state().batches.is_empty());
        let has_full_topic = per_topic && self.state().largest_topic_bytes() >= batch_bytes;
        let is_wanted = std::mem::take(&mut self.is_cut_wanted);
        let cuts_all =
            tick.is_some() || is_wanted || !self.is_receiving || needs_batch || has_full_topic;
        let mut owes_batch = tick.is_some()
            && self.is_receiving
            && !application_is_behind
            && capacity::fits_an_empty_batch(&self.journal, self.config.disk_bytes);
        while std::mem::take(&mut owes_batch)
            || self.state().waiting_bytes >= max_bytes
            || (cuts_all && !self.state().waiting.is_empty())
        {
            let cut = self.state().next_cut(time, max_bytes);
            self.journal.write(&Entry::Cut(cut))?;
            self.last_time = time;
        }
        if tick.is_some() {
            self.note_commits()?;
        }
        self.journal.sync()?;
        self.ready.end = self.state().made.batches;
        Ok(())
    }

    /// Logs the commits that have been confirmed. A restart prefers the log to a stored offset only
    /// between the last confirmed commit and the log's end, and this narrows that range.
    fn note_commits(&mut self) -> Result<()> {
        let logged = &self.journal.state().progress;
        let mut news = Vec::new();
        self.unconfirmed.retain(|partition, end| {
            let (is_ended, now) = (end.0.is_ended(), progress(end));
            let is_settled = is_ended || now.committed == now.next;
            // If the store refused the last block, the log is ahead of this claim, and must not be
            // moved back.
            let is_news = |old: &Progress| old.next == now.next && old.committed != now.committed;
            news.extend(logged.get(partition).is_some_and(is_news).then_some(now));
            !is_settled
        });
        if news.is_empty() {
            return Ok(());
        }
        let blocks = self.state().made.blocks;
        self.journal.write(&Entry::Commits(Commits { blocks, progress: news }))
    }

    fn free(&mut self, counts: Counts) -> Result<()> {
        if counts.batches <= self.state().acknowledged.batches {
            // An earlier acknowledgement already covers this one, but its sync may have failed.
            return self.journal.sync();
        }
        let blocks = self.state().blocks().map(|block| block.sequence);
        let freed: Vec<_> = blocks.take_while(|&sequence| sequence < counts.blocks).collect();
        self.journal.write(&Entry::Ack(counts))?;
        self.journal.sync()?;
        self.loader.retire(counts.batches);
        if freed.is_empty() {
            self.shrink_log()?;
        } else if self.config.write_ahead_log {
            self.show_unacknowledged();
        }
        for sequence in freed {
            self.deferred.pop_front().iter().for_each(commit);
            self.loader.store.remove(self.block_id(sequence));
        }
        self.journal.release()
    }

    fn show_unacknowledged(&self) {
        self.unacknowledged
            .send_modify(|shown| *shown = self.state().unacknowledged(shown.version + 1));
    }

    /// Frees the log's acknowledged records early. It costs eight syncs, so it is for idle moments.
    fn shrink_log(&mut self) -> Result<()> {
        self.journal.shrink(self.config.segment_bytes() / 1024)
    }

    /// How many more bytes the log and the store can take.
    fn free_bytes(&self) -> u64 {
        capacity::free_bytes(&self.journal, self.config.disk_bytes).min(self.loader.store.room())
    }

    fn block_id(&self, sequence: u64) -> BlockId {
        BlockId { source: self.state().source, sequence }
    }
}

fn progress((claim, next): &(Arc<dyn Claim>, i64)) -> Progress {
    claim.progress(*next)
}

fn commit(ends: &Ends) {
    ends.values().for_each(|(claim, next)| claim.commit(*next));
}
