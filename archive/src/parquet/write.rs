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
use crate::error::refuse_to_replace;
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
pub(crate) fn write_batch(
    location: &Location,
    compression: Compression,
    batch: &str,
    time: SystemTime,
    chunks: impl Iterator<Item = Result<Chunk>>,
) -> Result<Written> {
    let date = DateTime::<Utc>::from(time).date_naive();
    let (mut topics, mut files) = (ByTopic::new(chunks, location.scratch()), BTreeMap::new());
    while let Some(topic) = topics.next_topic()? {
        let name = names::parquet_file(&topic, date, batch);
        let row_groups = std::iter::from_fn(|| topics.next_row_group(&topic).transpose());
        let existing = location.read(&name)?;
        let is_new = existing.is_none();
        match existing {
            Some((path, file)) => check_same(path, file, &topic, row_groups)?,
            None => location.publish(&names::draft(batch), &name, |out, path| {
                encode::write_file(&topic, compression, row_groups, out, path)
            })?,
        }
        files.insert(topic, (name, is_new));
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
                it.topic == topic
                    && (it.partition, it.offset, it.key.as_deref(), it.value.as_deref()) == row
            };
            if !is_same {
                return refuse_to_replace(&path);
            }
        }
    }
    if found.advance()? { refuse_to_replace(&path) } else { Ok(()) }
}
