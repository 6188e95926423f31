//! Writing a batch as one Parquet file for each topic.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::PathBuf;
use std::time::SystemTime;

use chrono::{DateTime, Utc};
use kafka08_client::Chunk;
use parquet::basic::{self, Compression};

use super::by_topic::{ByTopic, RowGroup};
use super::encode;
use super::read::ParquetRows;
use crate::error::{invalid, refuse_to_replace};
use crate::location::Location;
use crate::{GzipLevel, Result, Written, names};

/// How the pages of a Parquet file are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum ParquetCodec {
    /// Not at all.
    None,
    /// With snappy.
    #[default]
    Snappy,
    /// With gzip, which is smaller and several times slower.
    Gzip,
}

impl ParquetCodec {
    pub(crate) fn at_level(self, level: GzipLevel) -> Compression {
        match self {
            Self::None => Compression::UNCOMPRESSED,
            Self::Snappy => Compression::SNAPPY,
            Self::Gzip => Compression::GZIP(
                basic::GzipLevel::try_new(level.get().into()).expect("Parquet has levels 1 to 9"),
            ),
        }
    }
}

/// Writes one file for each topic among `chunks`, apart from those that an earlier run wrote.
pub(crate) fn write_batch<I: Iterator<Item = Result<Chunk>>>(
    location: &Location,
    compression: Compression,
    batch: &str,
    time: SystemTime,
    chunks: impl Fn() -> I,
) -> Result<Written> {
    let date = DateTime::<Utc>::from(time).date_naive();
    let (mut topics, mut files) = (ByTopic::new(chunks(), location.scratch()), BTreeMap::new());
    // A file's layout is chosen by its first row group. If a later one has the first time or header,
    // the batch is read again, and that topic is in this set.
    let mut with_late_extras = BTreeSet::new();
    while let Some(topic) = topics.next_topic()? {
        let name = names::parquet_file(&topic, date, batch);
        let mut row_groups =
            std::iter::from_fn(|| topics.next_row_group(&topic).transpose()).peekable();
        if let Some((path, file)) = location.read(&name)? {
            check_same(path, file, &topic, row_groups)?;
            files.entry(topic).or_insert((name, false));
            continue;
        }
        let has_extras = with_late_extras.contains(&topic)
            || matches!(row_groups.peek(), Some(Ok(first)) if first.has_extras());
        let mut lacks_columns = false;
        let row_groups = row_groups.map(|group| {
            lacks_columns = !has_extras && group.as_ref().is_ok_and(RowGroup::has_extras);
            if lacks_columns { Err(invalid(name.as_ref(), "it lacks columns")) } else { group }
        });
        let published = location.publish(&names::draft(batch), &name, |out, path| {
            encode::write_file(&topic, has_extras, compression, row_groups, out, path)
        });
        if lacks_columns {
            with_late_extras.insert(topic);
            topics = ByTopic::new(chunks(), location.scratch());
        } else {
            files.insert(topic, published.map(|()| (name, true))?);
        }
    }
    location.sync(files.values().map(|(name, _)| &**name))?;
    let mut written = topics.written;
    written.0.retain(|partition, _| files.get(&partition.topic).is_some_and(|(_, is_new)| *is_new));
    Ok(written)
}

/// Whether [`write_batch`] has published the file of any topic among `chunks`.
pub(crate) fn has_any_file(
    location: &Location,
    batch: &str,
    time: SystemTime,
    chunks: impl Iterator<Item = Result<Chunk>>,
) -> Result<bool> {
    let (date, mut seen) = (DateTime::<Utc>::from(time).date_naive(), BTreeSet::new());
    for chunk in chunks {
        let topic = chunk?.partition.topic;
        if seen.insert(topic.clone())
            && location.read(&names::parquet_file(&topic, date, batch))?.is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Fails unless the file has exactly these records, with whichever codec.
fn check_same(
    path: PathBuf,
    file: File,
    topic: &str,
    row_groups: impl Iterator<Item = Result<RowGroup>>,
) -> Result<()> {
    let mut found = ParquetRows::open(path.clone(), file)?;
    for row_group in row_groups {
        for row in row_group?.rows() {
            let is_same = found.advance()? && {
                let it = found.record()?;
                it.topic == topic && (it.partition, it.message()) == row
            };
            if !is_same {
                return refuse_to_replace(&path);
            }
        }
    }
    if found.advance()? { refuse_to_replace(&path) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use kafka08_client::{OwnedHeaders, Timestamp, TimestampKind, TopicPartition};
    use kafka08_protocol::{Codec, Limits, Message, RecordBatchBuilder};

    use super::*;
    use crate::InOrder;

    #[test]
    fn times_and_headers_are_kept_wherever_in_a_batch_they_begin() {
        let mut headers = OwnedHeaders::new();
        [Some(&b"\xff"[..]), None, Some(b"")]
            .into_iter()
            .for_each(|value| headers.push("a", value));
        let record = |offset, first_with_extras| {
            let mut record = Message::new(offset, None, Some(&[7; 100]));
            if offset >= first_with_extras {
                record.timestamp = Timestamp::new(offset % 3 - 1, TimestampKind::CreateTime);
                record.headers = if offset % 2 == 0 { headers.view() } else { record.headers };
            }
            record
        };
        // Topic `b` waits in a temporary file, and each topic has several row groups.
        for firsts in [[0, 0], [40, 99], [99, 40], [40, 40]] {
            let chunk = |(topic, offset): (usize, i64)| {
                let mut batch = RecordBatchBuilder::new();
                batch.push_stored(&record(offset, firsts[topic])).unwrap();
                let set = batch.finish(Codec::None, None).unwrap().to_set();
                let run = set.unpack(Limits::default()).within(offset..offset + 1).next();
                Ok(Chunk::new(TopicPartition::new(["a", "b"][topic], 0), run.unwrap().unwrap()))
            };
            let chunks = || (0..50).flat_map(|offset| [(0, offset), (1, offset)]).map(chunk);
            let folder = tempfile::tempdir().unwrap();
            let location = Location::folder(folder.path().into()).unwrap();
            for new_records in [100, 0] {
                let written = write_batch(
                    &location,
                    Compression::SNAPPY,
                    "batch-1",
                    SystemTime::UNIX_EPOCH,
                    chunks,
                );
                assert_eq!(
                    written.unwrap().0.values().map(|it| it.records).sum::<u64>(),
                    new_records
                );
            }
            let stored =
                Vec::from_iter(InOrder::open([folder.path()]).unwrap().map(Result::unwrap));
            assert_eq!(stored.len(), 100);
            for it in stored {
                let first = firsts[usize::from(&*it.partition.topic == "b")];
                assert_eq!(it.message(), record(it.offset, first));
            }
        }
    }
}
