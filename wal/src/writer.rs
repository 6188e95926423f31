//! The order of writes and syncs that makes a log durable.

use crate::directory::Directory;
use crate::format::{Frame, Kind, Manifest, Span};
use crate::segment::Segment;
use crate::{Access, Position, Result};

/// After any error but that of [`Self::append`], the files are in an unknown state and the writer
/// must not be used again.
#[derive(Debug)]
pub(crate) struct Writer {
    dir: Directory,
    /// The manifest as it is on disk.
    pub(crate) manifest: Manifest,
    /// The last segment.
    segment: Segment,
    /// Everything before this position is durable.
    synced: u64,
    has_unsynced_records: bool,
}

impl Writer {
    pub(crate) fn new(dir: Directory, manifest: Manifest, segment: Segment) -> Self {
        Self { dir, manifest, synced: segment.end, segment, has_unsynced_records: false }
    }

    pub(crate) fn segment_size(&self) -> u64 {
        self.segment.size()
    }

    /// After an error, [`Self::truncate_failed_write`] must succeed before anything else is written.
    pub(crate) fn append(&mut self, kind: Kind, parts: &[&[u8]]) -> Result<Position> {
        let frame = Frame::new(kind, self.segment.end, self.synced, parts);
        self.segment.write_frame(frame, parts)?;
        self.has_unsynced_records |= kind == Kind::Record;
        Ok(Position(frame.position))
    }

    /// Durably removes the bytes of a failed write, so that a crash cannot mix them with the next
    /// frame.
    pub(crate) fn truncate_failed_write(&mut self) -> Result<()> {
        self.segment.truncate(self.segment.end)?;
        self.flush()
    }

    pub(crate) fn sync(&mut self) -> Result<()> {
        if !self.has_unsynced_records {
            return Ok(());
        }
        self.flush()?;
        // The sync mark only helps recovery to classify damage. The records are durable without it.
        match self.append(Kind::SyncMark, &[]) {
            Ok(_) => Ok(()),
            Err(_) => self.truncate_failed_write(),
        }
    }

    pub(crate) fn roll(&mut self, first_record: &[u8]) -> Result<Position> {
        self.flush()?;
        self.manifest.set_last_size(self.segment.size());

        let base = self.segment.end;
        let mut next = Segment::open(&self.dir, self.manifest.id, base, Access::Create)?;
        next.write_header()?;
        let frame = Frame::new(Kind::Record, next.end, base, &[first_record]);
        next.write_frame(frame, &[first_record])?;
        next.sync()?;
        self.dir.sync()?;

        self.manifest.segments.push(Span { base, size: next.size() });
        (self.synced, self.segment) = (next.end, next);
        self.dir.write_manifest(&self.manifest)?;
        Ok(Position(frame.position))
    }

    /// Deletes the oldest `count` segments, which must not include the last.
    pub(crate) fn release(&mut self, count: usize) -> Result<()> {
        // Sync first: the newer records that supersede the deleted ones must already be durable.
        self.sync()?;
        let released: Vec<_> = self.manifest.segments.drain(..count).collect();
        self.dir.write_manifest(&self.manifest)?;
        self.dir.remove_segments(released.iter().map(|span| span.base))
    }

    pub(crate) fn seal(&mut self) -> Result<()> {
        self.flush()?;
        self.manifest.set_last_size(self.segment.size());
        self.manifest.sealed = true;
        self.dir.write_manifest(&self.manifest)
    }

    fn flush(&mut self) -> Result<()> {
        self.segment.sync()?;
        (self.synced, self.has_unsynced_records) = (self.segment.end, false);
        Ok(())
    }
}
