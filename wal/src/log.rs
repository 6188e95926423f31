//! A log that is open for writing, and the order of writes and syncs that makes it durable.

use std::path::Path;
use std::sync::Arc;

use crate::directory::Directory;
use crate::format::{Frame, Kind, Manifest, Span};
use crate::recovery::recover;
use crate::scan::Ending;
use crate::segment::Segment;
use crate::{
    Access, Error, FileSystem, Lock, MAX_RECORD_SIZE, OsFileSystem, Position, Reader, Records,
    Recovery, Result,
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
    /// The manifest as it is on disk.
    manifest: Manifest,
    /// The last segment.
    segment: Segment,
    /// Everything before this position is durable.
    synced: u64,
    has_unsynced_records: bool,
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
        let log = Self {
            reader: Reader::new(dir.clone(), &manifest),
            synced: segment.end,
            dir,
            manifest,
            segment,
            has_unsynced_records: false,
            segment_size,
            stopped: None,
            _lock: lock,
        };
        Ok((log, recovery))
    }

    /// The records that the log holds now, synced or not, oldest first.
    pub fn records(&self) -> Records {
        let mut manifest = self.manifest.clone();
        manifest.set_last_size(self.segment.size());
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
        self.write(|log| match log.append_frame(Kind::Record, parts) {
            Ok(position) => Ok(Ok(position)),
            Err(error) => log.truncate_failed_write().map(|()| Err(error)),
        })?
    }

    /// Makes every record durable. It does no I/O if they all are.
    pub fn sync(&mut self) -> Result<()> {
        self.write(|log| {
            if !log.has_unsynced_records {
                return Ok(());
            }
            log.flush()?;
            // The sync mark only helps recovery to classify damage. The records are durable without it.
            log.append_frame(Kind::SyncMark, &[]).map(drop).or_else(|_| log.truncate_failed_write())
        })
    }

    /// Whether it is time to [`roll`](Self::roll). The log never rolls by itself.
    pub fn is_segment_full(&self) -> bool {
        self.segment.size() >= self.segment_size
    }

    /// Starts a new segment with the given first record. After a crash, either both exist or
    /// neither does.
    ///
    /// On success that record and all before it are durable. The old segment need not be full.
    pub fn roll(&mut self, first_record: &[u8]) -> Result<Position> {
        check_size(&[first_record])?;
        self.write(|log| {
            log.flush()?;
            log.manifest.set_last_size(log.segment.size());

            let base = log.segment.end;
            let mut next = Segment::open(&log.dir, log.manifest.id, base, Access::Create)?;
            next.write_header()?;
            let frame = Frame::new(Kind::Record, next.end, base, &[first_record]);
            next.write_frame(frame, &[first_record])?;
            next.sync()?;
            log.dir.sync()?;

            log.manifest.segments.push(Span { base, size: next.size() });
            (log.synced, log.segment) = (next.end, next);
            log.dir.write_manifest(&log.manifest)?;
            log.reader.add_segment(base);
            Ok(Position(frame.position))
        })
    }

    /// Durably deletes the segments before the one that holds `position`, oldest first.
    ///
    /// If there are any, it first syncs the log. If not, it does no I/O.
    pub fn release_before(&mut self, position: Position) -> Result<()> {
        let count = self.manifest.segments[1..].partition_point(|span| span.base <= position.0);
        self.write(|log| {
            if count == 0 {
                return Ok(());
            }
            log.reader.forget_segments_before(log.manifest.segments[count].base);
            // Sync first: the newer records that supersede the deleted ones must already be durable.
            log.sync()?;
            let released: Vec<_> = log.manifest.segments.drain(..count).collect();
            log.dir.write_manifest(&log.manifest)?;
            log.dir.remove_segments(released.iter().map(|span| span.base))
        })
    }

    /// The size of the segment files in bytes.
    pub fn size(&self) -> u64 {
        let finished = self.manifest.segments.iter().rev().skip(1);
        finished.map(|span| span.size).sum::<u64>() + self.segment.size()
    }

    /// Syncs the log, and then removes the mark that a [repair](crate::repair_on) left. Call it once
    /// you have appended whatever compensates for the records that the repair may have lost.
    pub fn clear_repair_mark(&mut self) -> Result<()> {
        self.sync()?;
        self.dir.clear_repair_mark()
    }

    /// Syncs and seals the log. Until it is next opened, any change to it counts as damage.
    pub fn close(mut self) -> Result<()> {
        self.write(Self::flush)?;
        self.manifest.set_last_size(self.segment.size());
        self.manifest.sealed = true;
        self.dir.write_manifest(&self.manifest)
    }

    /// Runs an operation unless the log has stopped, and stops the log if it fails.
    fn write<T>(&mut self, operation: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if let Some(cause) = &self.stopped {
            return Err(Error::Stopped { cause: cause.clone() });
        }
        operation(self).inspect_err(|error| self.stopped = Some(error.to_string()))
    }

    /// After an error, [`Self::truncate_failed_write`] must succeed before anything else is written.
    fn append_frame(&mut self, kind: Kind, parts: &[&[u8]]) -> Result<Position> {
        let frame = Frame::new(kind, self.segment.end, self.synced, parts);
        self.segment.write_frame(frame, parts)?;
        self.has_unsynced_records |= kind == Kind::Record;
        Ok(Position(frame.position))
    }

    /// Durably removes the bytes of a failed write, so that a crash cannot mix them with the next
    /// frame.
    fn truncate_failed_write(&mut self) -> Result<()> {
        self.segment.truncate(self.segment.end)?;
        self.flush()
    }

    fn flush(&mut self) -> Result<()> {
        self.segment.sync()?;
        (self.synced, self.has_unsynced_records) = (self.segment.end, false);
        Ok(())
    }
}

fn check_size(parts: &[&[u8]]) -> Result<()> {
    let size = parts.iter().map(|part| part.len() as u64).sum();
    if size > MAX_RECORD_SIZE { Err(Error::RecordTooLarge { size }) } else { Ok(()) }
}
