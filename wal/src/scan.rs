//! Walks a segment, and decides whether damage in it is a torn tail or corruption.

use std::path::PathBuf;

use crate::directory::Directory;
use crate::format::{Frame, Kind, Manifest, Span};
use crate::segment::{Checked, Segment};
use crate::{Access, Damage, Position, Result};

/// A torn tail: the end of the last segment, which a crash left incomplete.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("a torn tail of {bytes} bytes at byte {offset} of {}", file.display())]
#[non_exhaustive]
pub struct Trim {
    /// The segment file.
    pub file: PathBuf,
    /// Where in the file the tail starts.
    pub offset: u64,
    /// The tail's length. It is zero when the file is empty or ends early between two records.
    pub bytes: u64,
}

/// What is known about the end of a segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ending {
    /// It was rolled or sealed at the listed size.
    Final,
    /// It is complete up to the listed size, and anything after that is ignored.
    Growing,
    /// Its writer may have crashed, at any point past the listed size.
    Unsealed,
}

#[derive(Debug)]
pub(crate) struct Scan {
    dir: Directory,
    segment: Segment,
    ending: Ending,
    /// The end that the manifest lists.
    listed_end: u64,
    /// Everything before this position has been found intact.
    pub(crate) cursor: u64,
    /// Everything before this position is known to have been synced.
    pub(crate) synced: u64,
    /// Set when the scan has ended at a torn tail.
    pub(crate) trim: Option<Trim>,
}

impl Scan {
    /// Starts a scan of one of the manifest's segments. `tail` applies only to the last segment of
    /// an unsealed log.
    pub(crate) fn new(
        dir: &Directory,
        manifest: &Manifest,
        span: Span,
        tail: Ending,
    ) -> Result<Self> {
        let ending = if manifest.sealed || span != manifest.last() { Ending::Final } else { tail };
        Ok(Self {
            dir: dir.clone(),
            segment: Segment::open(dir, manifest.id, span.base, Access::Read)?,
            ending,
            listed_end: span.end(),
            cursor: span.base,
            synced: span.end(),
            trim: None,
        })
    }

    /// The next record, which `read` builds from its frame.
    pub(crate) fn next<T>(
        &mut self,
        read: impl Fn(&mut Segment, Frame) -> Result<Checked<T>>,
    ) -> Result<Option<(Position, T)>> {
        if self.cursor == self.segment.base {
            match self.segment.check_header()? {
                Ok(()) => self.cursor = self.segment.first_frame(),
                Err(damage) => return self.accept_torn_tail(damage).map(|()| None),
            }
        }
        while !self.is_finished()? {
            match self.step(&read)? {
                Ok(None) => {}
                Ok(record) => return Ok(record),
                Err(damage) => return self.accept_torn_tail(damage).map(|()| None),
            }
        }
        Ok(None)
    }

    fn is_finished(&self) -> Result<bool> {
        let listed_part_done = self.cursor >= self.listed_end;
        match self.ending {
            Ending::Final if listed_part_done && self.segment.end > self.listed_end => {
                Err(self.segment.damaged(&self.dir, self.listed_end, Damage::TrailingBytes))
            }
            Ending::Final | Ending::Growing => Ok(listed_part_done),
            Ending::Unsealed => Ok(listed_part_done && self.cursor == self.segment.end),
        }
    }

    /// Moves past one frame, which need not be a record.
    fn step<T>(
        &mut self,
        read: impl Fn(&mut Segment, Frame) -> Result<Checked<T>>,
    ) -> Result<Checked<Option<(Position, T)>>> {
        let frame = match self.segment.read_frame(self.cursor)? {
            Ok(frame) => frame,
            Err(damage) => return Ok(Err(damage)),
        };
        let record = match frame.kind {
            Kind::Record => {
                read(&mut self.segment, frame)?.map(|body| Some((Position(frame.position), body)))
            }
            Kind::SyncMark | Kind::Gap => self.segment.check_body(frame)?.map(|()| None),
        };
        if record.is_ok() {
            self.cursor = frame.end();
            self.synced = self.synced.max(frame.synced);
        }
        Ok(record)
    }

    /// Accepts the damage at the cursor as a torn tail, or fails.
    fn accept_torn_tail(&mut self, damage: Damage) -> Result<()> {
        let torn = self.ending == Ending::Unsealed
            && match damage {
                Damage::Truncated => true,
                Damage::Checksum => !self.cursor_was_synced()?,
                _ => false,
            };
        if !torn {
            return Err(self.segment.damaged(&self.dir, self.cursor, damage));
        }
        self.trim = Some(Trim {
            file: self.segment.path.clone(),
            offset: self.cursor - self.segment.base,
            bytes: self.segment.end - self.cursor,
        });
        Ok(())
    }

    /// Whether the damaged bytes at the cursor had been synced. An intact frame after them does not
    /// prove that, since a disk may write unsynced data in any order. A frame whose `synced`
    /// position lies past them does.
    fn cursor_was_synced(&mut self) -> Result<bool> {
        if self.synced > self.cursor {
            return Ok(true);
        }
        let mut from = self.cursor;
        while let Some(frame) = self.segment.find_frame(from)? {
            if frame.synced > self.cursor {
                return Ok(true);
            }
            from = frame.end();
        }
        Ok(false)
    }
}
