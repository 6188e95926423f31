//! Sorts a batch's records by topic in fixed memory, so that one file is written at a time.
//!
//! The first topic's rows are handed out as the batch is read. Those of the other topics wait, in
//! memory while they are few and otherwise in a temporary file. So a batch of one topic needs no
//! temporary file, and row groups do not shrink as topics grow in number.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::iter::Fuse;
use std::mem;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Buf;
use kafka08_client::{Chunk, Headers, Record, Timestamp, TimestampKind};
use kafka08_protocol::Message;

use crate::error::Context;
use crate::{Result, Written};

/// A row group ends with the chunk that brings it to this size, before compression.
const ROW_GROUP_BYTES: usize = if cfg!(test) { 1 << 10 } else { 8 << 20 };
/// What the rows of all waiting topics may take in memory. No more than a row group, since the rows
/// that a topic spills at one time go into one row group.
const WAITING_BYTES: usize = ROW_GROUP_BYTES;
/// The length that stands for a null key or value.
const NULL: u32 = u32::MAX;
const KINDS: [TimestampKind; 2] = [TimestampKind::CreateTime, TimestampKind::LogAppendTime];

/// A record and the number of its partition.
type Row<'a> = (i32, Message<'a>);

/// Rows of one topic.
#[derive(Default)]
pub(super) struct RowGroup {
    /// Each row is a partition, an offset, a key and a value behind their lengths, and a byte. Unless
    /// that is 0 it gives the kind of a time, and that time and the headers follow.
    copied: Vec<u8>,
    /// The rows after those. Chunks are held only while the batch has shown no other topic, since
    /// each keeps its whole block in memory.
    held: Vec<Chunk>,
    held_bytes: usize,
}

pub(super) struct ByTopic<I> {
    chunks: Fuse<I>,
    waiting: BTreeMap<Arc<str>, WaitingRows>,
    waiting_bytes: usize,
    has_several_topics: bool,
    /// Created in `scratch` when it is first needed.
    spill: Option<File>,
    scratch: PathBuf,
    /// The counts of all the chunks that were read.
    pub(super) written: Written,
}

#[derive(Default)]
struct WaitingRows {
    /// The position and the length of each run of rows in the temporary file, oldest first.
    spilled: VecDeque<(u64, usize)>,
    /// The rows that came after those.
    in_memory: Vec<u8>,
}

impl<I: Iterator<Item = Result<Chunk>>> ByTopic<I> {
    pub(super) fn new(chunks: I, scratch: PathBuf) -> Self {
        let (chunks, waiting, written) = (chunks.fuse(), BTreeMap::new(), Written::default());
        Self {
            chunks,
            waiting,
            waiting_bytes: 0,
            has_several_topics: false,
            spill: None,
            scratch,
            written,
        }
    }

    /// A topic that has rows. Take all of them before asking for the next topic.
    pub(super) fn next_topic(&mut self) -> Result<Option<Arc<str>>> {
        while self.waiting.is_empty()
            && let Some(chunk) = self.next_chunk()?
        {
            self.keep(&chunk)?;
        }
        Ok(self.waiting.keys().next().cloned())
    }

    pub(super) fn next_row_group(&mut self, topic: &str) -> Result<Option<RowGroup>> {
        let mut group = RowGroup::default();
        let is_whole = self.take_waiting(topic, &mut group.copied);
        if is_whole.context("read a temporary file in", &self.scratch)? {
            while group.bytes() < ROW_GROUP_BYTES
                && let Some(chunk) = self.next_chunk()?
            {
                if *chunk.partition.topic == *topic {
                    group.held_bytes += chunk.messages.buffer().len();
                    group.held.push(chunk);
                } else {
                    self.has_several_topics = true;
                    self.keep(&chunk)?;
                }
                if self.has_several_topics {
                    group.copy_held();
                }
            }
        }
        Ok((group.bytes() > 0).then_some(group))
    }

    fn next_chunk(&mut self) -> Result<Option<Chunk>> {
        let is_empty = |chunk: &Result<Chunk>| chunk.as_ref().is_ok_and(|c| c.messages.is_empty());
        let chunk = self.chunks.find(|chunk| !is_empty(chunk)).transpose()?;
        Ok(chunk.inspect(|chunk| self.written.add_chunk(chunk)))
    }

    /// Moves the oldest waiting rows of `topic` to `rows`, and says whether those were all.
    fn take_waiting(&mut self, topic: &str, rows: &mut Vec<u8>) -> io::Result<bool> {
        let Some(waiting) = self.waiting.get_mut(topic) else { return Ok(true) };
        let fits = |rows: &Vec<u8>, len| rows.is_empty() || rows.len() + len <= ROW_GROUP_BYTES;
        while let (Some(&(start, len)), Some(spill)) = (waiting.spilled.front(), &mut self.spill) {
            if !fits(rows, len) {
                return Ok(false);
            }
            let filled = rows.len();
            rows.resize(filled + len, 0);
            spill.seek(SeekFrom::Start(start))?;
            spill.read_exact(&mut rows[filled..])?;
            waiting.spilled.pop_front();
        }
        if !fits(rows, waiting.in_memory.len()) {
            return Ok(false);
        }
        self.waiting_bytes -= waiting.in_memory.len();
        rows.append(&mut waiting.in_memory);
        self.waiting.remove(topic);
        Ok(true)
    }

    fn keep(&mut self, chunk: &Chunk) -> Result<()> {
        if self.waiting_bytes >= WAITING_BYTES {
            self.spill_all().context("write a temporary file in", &self.scratch)?;
        }
        let rows = &mut self.waiting.entry(chunk.partition.topic.clone()).or_default().in_memory;
        let before = rows.len();
        chunk.records().for_each(|record| append(&record, rows));
        self.waiting_bytes += rows.len() - before;
        Ok(())
    }

    fn spill_all(&mut self) -> io::Result<()> {
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert(tempfile::tempfile_in(&self.scratch)?),
        };
        for waiting in self.waiting.values_mut().filter(|each| !each.in_memory.is_empty()) {
            let rows = mem::take(&mut waiting.in_memory);
            waiting.spilled.push_back((spill.seek(SeekFrom::End(0))?, rows.len()));
            spill.write_all(&rows)?;
        }
        self.waiting_bytes = 0;
        Ok(())
    }
}

impl RowGroup {
    pub(super) fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        fn field<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
            let len = Some(rest.get_u32_ne()).filter(|&len| len != NULL)?;
            rest.split_off(..len as usize)
        }
        let mut rest = &self.copied[..];
        let copied = std::iter::from_fn(move || {
            let (partition, offset) = (rest.try_get_i32_ne().ok()?, rest.get_i64_ne());
            let mut message = Message::new(offset, field(&mut rest), field(&mut rest));
            if let Some(kind) = rest.get_u8().checked_sub(1) {
                message.timestamp = Timestamp::new(rest.get_i64_ne(), KINDS[usize::from(kind)]);
                message.headers = Headers::from_bytes(field(&mut rest)?)?;
            }
            Some((partition, message))
        });
        copied
            .chain(self.held.iter().flat_map(Chunk::records).map(|it| (it.partition, it.message())))
    }

    /// Whether any row has a time or a header.
    pub(super) fn has_extras(&self) -> bool {
        self.rows().any(|(_, it)| it.timestamp.is_some() || !it.headers.is_empty())
    }

    fn bytes(&self) -> usize {
        self.copied.len() + self.held_bytes
    }

    fn copy_held(&mut self) {
        for chunk in self.held.drain(..) {
            chunk.records().for_each(|record| append(&record, &mut self.copied));
        }
        self.held_bytes = 0;
    }
}

fn append(record: &Record<'_>, rows: &mut Vec<u8>) {
    let put_field = |field: Option<&[u8]>, rows: &mut Vec<u8>| {
        rows.extend_from_slice(&field.map_or(NULL, |bytes| bytes.len() as u32).to_ne_bytes());
        rows.extend_from_slice(field.unwrap_or_default());
    };
    rows.extend_from_slice(&record.partition.to_ne_bytes());
    rows.extend_from_slice(&record.offset.to_ne_bytes());
    put_field(record.key, rows);
    put_field(record.value, rows);
    if record.timestamp.is_none() && record.headers.is_empty() {
        return rows.push(0);
    }
    rows.push(1 + u8::from(record.timestamp.is_some_and(|it| it.kind == KINDS[1])));
    rows.extend_from_slice(&record.timestamp.map_or(Timestamp::NONE, |it| it.millis).to_ne_bytes());
    put_field(Some(record.headers.as_bytes()), rows);
}

#[cfg(test)]
mod tests {
    use kafka08_client::TopicPartition;
    use kafka08_protocol::{Codec, Limits, MessageSetBuilder};

    use super::*;

    fn chunk(partition: TopicPartition, offset: i64, value: &[u8]) -> Chunk {
        let mut set = MessageSetBuilder::new();
        set.push(offset, None, Some(value)).unwrap();
        let messages = set.finish(Codec::None).unwrap().unpack(Limits::default()).next().unwrap();
        Chunk::new(partition, messages.unwrap())
    }

    #[test]
    fn interleaved_topics_come_out_whole_in_order_and_in_bounded_row_groups() {
        for seed in 0..50 {
            let (dir, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(seed));
            let (mut expected, mut chunks) = (BTreeMap::<Arc<str>, Vec<_>>::new(), Vec::new());
            // The first topic is alone for a while, in some batches to the end.
            let alone = random.usize(..40);
            for index in 0..random.usize(..200) {
                let topic = if index < alone { 0 } else { random.u8(..5) };
                let partition = TopicPartition::new(topic.to_string(), 0);
                let values = expected.entry(partition.topic.clone()).or_default();
                let value = vec![random.u8(..); random.usize(..200)];
                chunks.push(chunk(partition, values.len() as i64, &value));
                values.push((values.len() as i64, value));
            }
            let mut topics = ByTopic::new(chunks.into_iter().map(Ok), dir.path().into());
            while let Some(topic) = topics.next_topic().unwrap() {
                let mut found = Vec::new();
                while let Some(group) = topics.next_row_group(&topic).unwrap() {
                    assert!(group.bytes() < ROW_GROUP_BYTES + 226, "seed {seed}");
                    let as_copied = group.rows().map(|(_, it)| 21 + it.value.unwrap().len());
                    assert!(as_copied.sum::<usize>() < ROW_GROUP_BYTES + 221, "seed {seed}");
                    assert!(topics.waiting_bytes < WAITING_BYTES + 221, "seed {seed}");
                    found.extend(
                        group.rows().map(|(_, it)| (it.offset, it.value.unwrap().to_vec())),
                    );
                }
                assert_eq!(expected.remove(&topic), Some(found), "seed {seed}");
            }
            assert!(expected.is_empty(), "seed {seed}");
        }
    }
}
