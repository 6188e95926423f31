//! Rebuilds partition logs from captured or stored batches.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use kafka08_protocol::{Limits, MessageSet};

use crate::batch::Numbering;
use crate::salvage::partition_of;
use crate::{Batch, Error};

/// Rebuilds partition logs in memory, for a sandbox to serve.
#[derive(Debug, Default)]
pub struct Logs {
    limits: Limits,
    partitions: BTreeMap<(Arc<str>, i32), PartialLog>,
}

/// What is known of one partition's log.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Log {
    /// The topic.
    pub topic: Arc<str>,
    /// The partition.
    pub partition: i32,
    /// The offset of its first record, which may lie inside the first entry.
    pub first_offset: i64,
    /// The entries as they were stored, corrupt ones included, each once and in order.
    pub messages: MessageSet,
    /// How many entries were left out because a different one had come first at their offset.
    pub conflicts: usize,
}

#[derive(Debug)]
struct PartialLog {
    first_offset: i64,
    entries: BTreeMap<i64, Bytes>,
    conflicts: usize,
}

impl Logs {
    /// Creates an empty collection.
    pub fn new(limits: Limits) -> Self {
        Self { limits, partitions: BTreeMap::new() }
    }

    /// Adds the whole entries of a batch that was fetched. A produced batch adds nothing: its
    /// entries do not carry their offsets.
    pub fn add(&mut self, batch: &Batch) {
        let (Numbering::Stored { .. }, Some(entry)) =
            (batch.numbering, batch.messages.entries().next())
        else {
            return;
        };
        let stop_at_first = batch.read(self.limits, |message| Err(message.map(|m| m.offset).ok()));
        let first_offset = stop_at_first.err().flatten().unwrap_or(entry.offset);

        let pieces = self.partitions.entry((batch.topic.clone(), batch.partition));
        let pieces =
            pieces.or_insert(PartialLog { first_offset, entries: BTreeMap::new(), conflicts: 0 });
        pieces.first_offset = pieces.first_offset.min(first_offset);
        for entry in batch.messages.entries() {
            let bytes = || batch.messages.as_bytes().slice_ref(entry.bytes);
            let kept = pieces.entries.entry(entry.offset).or_insert_with(bytes);
            pieces.conflicts += usize::from(*kept != entry.bytes);
        }
    }

    /// Adds the whole entries of a broker's `.log` file, whose partition is named as for
    /// [`Salvage`](crate::Salvage). It fails at an impossible size, but not at the zeros that end a
    /// preallocated file. It refuses the record batches of Kafka 0.11 and later.
    ///
    /// Returns the number of bytes after the last whole entry. A broker that is still writing, or
    /// that crashed, leaves such bytes.
    pub fn add_segment(&mut self, path: impl AsRef<Path>) -> Result<usize, Error> {
        let (path, file) = (path.as_ref(), path.as_ref().display().to_string());
        let mut rest = match std::fs::read(path) {
            Ok(bytes) => Bytes::from(bytes),
            Err(cause) => return Err(Error::Io { file, cause }),
        };
        let extent = MessageSet::from(rest.clone()).extent();
        let (entries, position) = (rest.split_to(extent.len), extent.len as u64);
        let (needed, limit) = (extent.fragment_needs.unwrap_or(0), self.limits.max_frame_bytes);
        if extent.is_damaged && rest.iter().any(|byte| *byte != 0) {
            let problem = "the entry there has an impossible size".to_owned();
            return Err(Error::Damaged { file, position, problem });
        } else if needed > limit {
            let problem =
                format!("an entry of {needed} bytes is above the limit max_frame_bytes ({limit})");
            return Err(Error::Damaged { file, position, problem });
        }
        let messages = MessageSet::from(entries);
        if messages.entries().any(|entry| entry.is_batch()) {
            return Err(Error::RecordBatches { file });
        }
        let (topic, partition) = partition_of(path);
        let numbering = Numbering::Stored { from: 0 };
        self.add(&Batch { topic: topic.into(), partition, messages, numbering });
        Ok(if extent.is_damaged { 0 } else { rest.len() })
    }

    /// The logs, by topic and partition.
    pub fn finish(self) -> impl Iterator<Item = Log> {
        self.partitions.into_iter().map(|((topic, partition), pieces)| {
            let PartialLog { first_offset, entries, conflicts } = pieces;
            let messages = entries.into_values().collect::<Vec<_>>().concat().into();
            Log { topic, partition, first_offset, messages, conflicts }
        })
    }
}
