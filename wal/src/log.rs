//! A log that is open for writing.

use std::path::Path;
use std::sync::Arc;

use crate::directory::Directory;
use crate::format::Kind;
use crate::recovery::recover;
use crate::scan::Ending;
use crate::writer::Writer;
use crate::{
    Error, FileSystem, Lock, MAX_RECORD_SIZE, OsFileSystem, Position, Reader, Records, Recovery,
    Result,
};

/// How to open a [`Log`].
#[derive(Clone, Debug)]
pub struct Options {
    segment_size: u64,
    file_system: Arc<dyn FileSystem>,
}

impl Default for Options {
    fn default() -> Self {
        Self { segment_size: 64 << 20, file_system: Arc::new(OsFileSystem) }
    }
}

impl Options {
    /// The size at which [`Log::is_segment_full`] becomes true. The default is 64 MiB.
    ///
    /// Smaller segments free space sooner; each costs five syncs to roll and three to release.
    #[must_use]
    pub fn segment_size(self, bytes: u64) -> Self {
        Self { segment_size: bytes, ..self }
    }

    /// Where the files live. The default is [`OsFileSystem`].
    #[must_use]
    pub fn file_system(self, file_system: Arc<dyn FileSystem>) -> Self {
        Self { file_system, ..self }
    }
}

/// A log that is open for writing. It holds its folder's lock until it is closed or dropped.
///
/// A failed [`append`](Self::append) is undone. Any other I/O failure stops the log, since a second
/// sync can succeed after the first one lost the data: later writes fail with [`Error::Stopped`]
/// until the log is opened again. Dropping a log neither syncs nor seals it.
#[derive(Debug)]
pub struct Log {
    dir: Directory,
    writer: Writer,
    reader: Reader,
    segment_size: u64,
    /// The failure that stopped the log.
    stopped: Option<String>,
    _lock: Lock,
}

impl Log {
    /// Opens the log in `dir`, creating the folder and an empty log if needed.
    ///
    /// Every byte is verified, in constant memory. A torn tail is truncated and reported. Any other
    /// damage is an [`Error::Damaged`], and leaves the log unchanged. Every record that remains is
    /// durable.
    pub fn open(dir: impl AsRef<Path>, options: Options) -> Result<(Self, Recovery)> {
        let Options { segment_size, file_system } = options;
        let dir = Directory::new(file_system, dir.as_ref());
        dir.create()?;
        let lock = dir.lock()?;
        let (manifest, segment, recovery) = recover(&dir)?;
        let reader = Reader::new(dir.clone(), &manifest);
        let writer = Writer::new(dir.clone(), manifest, segment);
        Ok((Self { dir, writer, reader, segment_size, stopped: None, _lock: lock }, recovery))
    }

    /// The records that the log holds now, synced or not, oldest first.
    pub fn records(&self) -> Records {
        let mut manifest = self.writer.manifest.clone();
        manifest.set_last_size(self.writer.segment_size());
        Records::new(self.dir.clone(), manifest, Ending::Growing)
    }

    /// A handle that reads records by position, from any thread.
    pub fn reader(&self) -> Reader {
        self.reader.clone()
    }

    /// Writes one record, made of the parts in order, without copying them.
    ///
    /// It can be read at once, and is durable after the next [`sync`](Self::sync).
    pub fn append(&mut self, parts: &[&[u8]]) -> Result<Position> {
        check_size(parts)?;
        // A failed write is returned to the caller. The log stops only if undoing the write fails
        // too.
        self.write(|writer| match writer.append(Kind::Record, parts) {
            Ok(position) => Ok(Ok(position)),
            Err(error) => writer.truncate_failed_write().map(|()| Err(error)),
        })?
    }

    /// Makes every record durable. It does no I/O if they all are.
    pub fn sync(&mut self) -> Result<()> {
        self.write(Writer::sync)
    }

    /// Whether it is time to [`roll`](Self::roll). The log never rolls by itself.
    pub fn is_segment_full(&self) -> bool {
        self.writer.segment_size() >= self.segment_size
    }

    /// Starts a new segment with the given first record. After a crash, either both exist or
    /// neither does.
    ///
    /// On success that record and all before it are durable. The old segment need not be full.
    pub fn roll(&mut self, first_record: &[u8]) -> Result<Position> {
        check_size(&[first_record])?;
        let position = self.write(|writer| writer.roll(first_record))?;
        self.reader.add_segment(self.writer.manifest.last().base);
        Ok(position)
    }

    /// Durably deletes the segments before the one that holds `position`, oldest first.
    ///
    /// If there are any, it first syncs the log. If not, it does no I/O.
    pub fn release_before(&mut self, position: Position) -> Result<()> {
        let later = &self.writer.manifest.segments[1..];
        let count = later.partition_point(|span| span.base <= position.0);
        let reader = self.reader();
        self.write(|writer| {
            if count == 0 {
                return Ok(());
            }
            reader.forget_segments_before(writer.manifest.segments[count].base);
            writer.release(count)
        })
    }

    /// The size of the segment files in bytes.
    pub fn size(&self) -> u64 {
        let finished = self.writer.manifest.segments.iter().rev().skip(1);
        finished.map(|span| span.size).sum::<u64>() + self.writer.segment_size()
    }

    /// Syncs the log, and then removes the mark that a [`repair`](crate::repair) left. Call it once
    /// you have appended whatever compensates for the records that the repair may have lost.
    pub fn clear_repair_mark(&mut self) -> Result<()> {
        self.sync()?;
        self.dir.clear_repair_mark()
    }

    /// Syncs and seals the log. Until it is next opened, any change to it counts as damage.
    pub fn close(mut self) -> Result<()> {
        self.write(Writer::seal)
    }

    /// Runs an operation unless the log has stopped, and stops the log if it fails.
    fn write<T>(&mut self, operation: impl FnOnce(&mut Writer) -> Result<T>) -> Result<T> {
        if let Some(cause) = &self.stopped {
            return Err(Error::Stopped { cause: cause.clone() });
        }
        operation(&mut self.writer).inspect_err(|error| self.stopped = Some(error.to_string()))
    }
}

fn check_size(parts: &[&[u8]]) -> Result<()> {
    let size = parts.iter().map(|part| part.len() as u64).sum();
    if size > MAX_RECORD_SIZE { Err(Error::RecordTooLarge { size }) } else { Ok(()) }
}
