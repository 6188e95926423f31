//! Batches that are finished out of order, and records that a seek has made obsolete.

use std::sync::Arc;

use kafka08_client::TopicPartition;

use super::{Claim, Engine};
use crate::Result;
use crate::decode::Decoded;
use crate::log::state::HeldBatch;

/// The records of one partition in one block, which were fetched before a seek in that partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct RecordsBeforeSeek {
    pub(crate) block: u64,
    pub(crate) partition: TopicPartition,
    pub(crate) records: u64,
}

impl<K: Decoded, V: Decoded> Engine<K, V> {
    /// Notes that the batch `sequence` is done, and acknowledges the batches that are now done with
    /// all before them.
    pub(crate) fn mark_done(&mut self, sequence: u64) -> Result<()> {
        self.done.insert(sequence);
        let is_done = |batch: &&HeldBatch| self.done.contains(&batch.cut.sequence);
        let batches = self.state().batches.iter();
        let prefix = batches.take_while(|batch| is_done(batch) || batch.blocks.is_empty());
        let last = prefix.filter(is_done).last();
        let counts = last.map_or(self.state().acknowledged, |batch| batch.cut.counts());
        let outcome = self.acknowledge(counts);
        self.done = self.done.split_off(&counts.batches);
        outcome
    }

    pub(super) fn finish_given_up(&mut self) {
        let have_ended = |(_, claims): &mut (_, Vec<Arc<dyn Claim>>)| {
            claims.iter().all(|claim| claim.is_ended())
        };
        for (sequence, _) in Vec::from_iter(self.given_up.extract_if(.., have_ended)) {
            // If this fails, the batches end with the error.
            let _ = self.mark_done(sequence);
        }
    }

    /// The claims under which the plain receiver commits the records of `batch`.
    pub(super) fn claims_of(&self, batch: &HeldBatch) -> Vec<Arc<dyn Claim>> {
        let first = self.state().acknowledged.blocks;
        let indexes = batch.blocks.iter().filter_map(|block| block.sequence.checked_sub(first));
        let ends = indexes.filter_map(|index| self.deferred.get(index as usize));
        ends.flat_map(|ends| ends.values().map(|(claim, _)| claim.clone())).collect()
    }

    /// Finds the records of `partition` in the blocks that are held. Only the plain receiver seeks.
    pub(crate) fn records_before_seek(
        &self,
        partition: &TopicPartition,
    ) -> Result<Vec<RecordsBeforeSeek>> {
        let blocks = self.state().blocks().zip(&self.deferred);
        let blocks = blocks.filter(|(_, ends)| ends.contains_key(partition));
        let discarded = blocks.map(|(held, _)| {
            let block = self.loader.load(self.block_id(held.sequence), held.position)?;
            let records = block.only(|each| each == partition).len();
            Ok(RecordsBeforeSeek { block: held.sequence, partition: partition.clone(), records })
        });
        discarded.collect()
    }
}
