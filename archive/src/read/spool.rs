//! Sorts whole records through a temporary file that has no name.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use kafka08_client::{Headers, Timestamp, TimestampKind, TopicPartition};

use super::StoredRecord;
use super::sorter::{Entry, Merge, Sorter, SorterInput, array, in_scratch};
use crate::Result;
use crate::record::LocatedRecord;

/// Small, since the next record is seldom near the last.
const READ_BYTES: usize = 1 << 10;
const NULL_LEN: u64 = u64::MAX;

/// Takes records in any order. The tag of each one's entry is its position in the file.
pub(super) struct SpoolWriter<'a> {
    file: BufWriter<File>,
    len: u64,
    index: SorterInput<'a>,
}

/// Gives them by section and then by offset. Of those that agree in both, it gives the first.
pub(super) struct Spool {
    file: BufReader<File>,
    position: u64,
    index: Merge,
    latest: Option<(u32, i64)>,
    sections: Vec<Section>,
}

/// What some records have in common.
pub(super) struct Section {
    pub(super) partition: TopicPartition,
    pub(super) is_superseded: bool,
}

impl SpoolWriter<'_> {
    /// `section` is an index into the list that [`Spool::fill`] was given.
    pub(super) fn add(
        &mut self,
        section: u32,
        record: &LocatedRecord<'_>,
        file: usize,
        line: u64,
    ) -> Result<()> {
        self.index.push(Entry::new(section, record.offset, self.len))?;
        let millis = record.timestamp.map_or(Timestamp::NONE, |it| it.millis);
        let is_log_time =
            record.timestamp.is_some_and(|it| it.kind == TimestampKind::LogAppendTime);
        let headers = record.headers.view().as_bytes();
        let fields = [record.key.as_deref(), record.value.as_deref(), Some(headers)];
        let [key, value, headers] = fields.map(|it| it.map_or(NULL_LEN, |it| it.len() as u64));
        let numbers = [file as u64, line, millis as u64, is_log_time.into(), key, value, headers];
        let numbers = numbers.map(u64::to_le_bytes);
        for bytes in [numbers.as_flattened()].into_iter().chain(fields.into_iter().flatten()) {
            in_scratch(self.file.write_all(bytes))?;
            self.len += bytes.len() as u64;
        }
        Ok(())
    }
}

impl Spool {
    pub(super) fn fill(
        sections: Vec<Section>,
        add_all: impl FnOnce(&mut SpoolWriter<'_>) -> Result<()>,
    ) -> Result<Self> {
        let (sorter, file) = (Sorter::default(), in_scratch(tempfile::tempfile())?);
        let mut writer = SpoolWriter { file: BufWriter::new(file), len: 0, index: sorter.input() };
        add_all(&mut writer)?;
        writer.index.flush()?;
        let mut file = in_scratch(writer.file.into_inner().map_err(io::Error::from))?;
        in_scratch(file.rewind())?;
        let file = BufReader::with_capacity(READ_BYTES, file);
        Ok(Self { file, position: 0, index: sorter.finish()?, latest: None, sections })
    }

    pub(super) fn next_record(&mut self) -> Result<Option<StoredRecord>> {
        while let Some(entry) = self.index.next().transpose()? {
            let place = (entry.partition, entry.offset);
            if self.latest.replace(place) != Some(place) {
                return in_scratch(self.read(entry)).map(Some);
            }
        }
        Ok(None)
    }

    fn read(&mut self, entry: Entry) -> io::Result<StoredRecord> {
        self.file.seek_relative(entry.tag.wrapping_sub(self.position) as i64)?;
        let mut numbers = [0; 7];
        for number in &mut numbers {
            *number = u64::from_le_bytes(array(&mut self.file)?);
        }
        self.position = entry.tag + size_of_val(&numbers) as u64;
        let [file, line, millis, is_log_time, key, value, headers] = numbers;
        let (key, value, headers) = (self.field(key)?, self.field(value)?, self.field(headers)?);
        let headers = headers.as_deref().and_then(Headers::from_bytes);
        let kind = match is_log_time {
            0 => TimestampKind::CreateTime,
            _ => TimestampKind::LogAppendTime,
        };
        let section = &self.sections[entry.partition as usize];
        Ok(StoredRecord {
            partition: section.partition.clone(),
            offset: entry.offset,
            key,
            value,
            timestamp: Timestamp::new(millis as i64, kind),
            headers: headers.ok_or(io::ErrorKind::InvalidData)?.into(),
            file: file as usize,
            line,
            is_superseded: section.is_superseded,
        })
    }

    fn field(&mut self, len: u64) -> io::Result<Option<Vec<u8>>> {
        if len == NULL_LEN {
            return Ok(None);
        }
        let mut bytes = vec![0; len as usize];
        self.position += len;
        self.file.read_exact(&mut bytes).map(|()| Some(bytes))
    }
}
