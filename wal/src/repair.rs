//! Repairs a damaged log, keeping every intact record.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crc32fast::Hasher;

use crate::directory::Directory;
use crate::error::Context;
use crate::format::{FRAME_HEADER_SIZE, Frame, Kind, LogId, Manifest, Span};
use crate::recovery::{LogScan, is_leftover, load_manifest};
use crate::segment::{CHUNK_SIZE, Segment, chunks};
use crate::{Access, Error, FileSystem, Result};

/// What [`repair_on`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Repair {
    /// Whether the log was damaged. If not, nothing was changed.
    pub repaired: bool,
    /// The number of records in the log now.
    pub records: u64,
    /// The parts of segments that were damaged or missing, in order.
    pub lost: Vec<LostBytes>,
    /// The paths of the preserved originals of the damaged files. The log ignores these files.
    pub kept: Vec<PathBuf>,
}

/// A part of a segment file that could not be recovered.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("bytes {bytes:?} of {}", file.display())]
#[non_exhaustive]
pub struct LostBytes {
    /// The file's name before the repair.
    pub file: PathBuf,
    /// The range of bytes in it.
    pub bytes: Range<u64>,
}

/// Repairs the log in `dir` so that it can be opened, with every intact record at its old position.
///
/// Any record can be lost, including the first of a segment. A log that already opens, even with a
/// torn tail, is not changed. Repair takes the lock, needs disk space for a copy of each damaged
/// file, and can be run again if it is interrupted. Before its first change it writes a repair
/// mark, which the next open reports as [`Recovery::repaired`](crate::Recovery::repaired).
pub fn repair_on(fs: Arc<dyn FileSystem>, dir: impl AsRef<Path>) -> Result<Repair> {
    let dir = Directory::new(fs, dir.as_ref());
    // Check this first: locking creates a file, and a mistyped folder should be left untouched.
    if let Ok(None) | Err(Error::NoLog { .. }) = load_manifest(&dir) {
        return Err(dir.no_log());
    }
    let _lock = dir.lock()?;
    let manifest = unless_damaged(dir.read_manifest())?;
    if let Some(manifest) = &manifest
        && let Some(scanned) = unless_damaged(LogScan::run(&dir, manifest.clone()))?
    {
        return Ok(Repair { records: scanned.report.records, ..Repair::default() });
    }

    dir.set_repair_mark()?;
    let present = dir.list_segments()?;
    let id = identify(&dir, manifest.as_ref(), &present)?;
    let report = Repair { repaired: true, ..Repair::default() };
    let repairer = Repairer { dir, id, segments: Vec::new(), report };
    repairer.run(manifest.filter(|manifest| manifest.id == id), present)
}

fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Damaged { .. }) => Ok(None),
        result => result.map(Some),
    }
}

/// The log id that most files carry. In a tie, the manifest's id wins.
fn identify(dir: &Directory, manifest: Option<&Manifest>, present: &[u64]) -> Result<LogId> {
    let unknown = LogId::random();
    let mut votes = Vec::new();
    for &base in present {
        votes.extend(Segment::open(dir, unknown, base, Access::Read)?.read_owner()?);
    }
    votes.extend(manifest.map(|manifest| manifest.id));
    let winner = votes.iter().max_by_key(|&id| votes.iter().filter(|&vote| vote == id).count());
    Ok(winner.copied().unwrap_or(unknown))
}

/// A repair in progress.
struct Repairer {
    dir: Directory,
    id: LogId,
    /// The segments that have been verified or repaired so far.
    segments: Vec<Span>,
    report: Repair,
}

impl Repairer {
    fn run(mut self, manifest: Option<Manifest>, present: Vec<u64>) -> Result<Repair> {
        let listed = manifest.iter().flat_map(|manifest| &manifest.segments).map(|span| span.base);
        let bases: BTreeSet<u64> = listed.chain(present.iter().copied()).collect();
        let mut leftovers = Vec::new();
        let mut previous_end = None;
        for &base in &bases {
            let span = manifest.as_ref().and_then(|manifest| manifest.find(base));
            match (&manifest, span) {
                (_, Some(span)) if present.binary_search(&base).is_err() => {
                    self.lose(base, base..span.end());
                    previous_end = Some(span.end());
                }
                (Some(manifest), None) if is_leftover(&self.dir, manifest, base)? => {
                    leftovers.push(base);
                }
                _ => {
                    // Without a manifest, a jump in positions is the only sign of a missing file.
                    if let (None, Some(end)) = (span, previous_end) {
                        self.lose(end, end..base);
                    }
                    let end = self.repair_segment(base, span.map_or(base, Span::end))?;
                    previous_end = previous_end.max(Some(end));
                }
            }
        }
        self.dir.remove_segments(leftovers)?;

        if self.segments.is_empty() {
            let base = bases.last().copied().unwrap_or(0);
            let mut segment = Segment::open(&self.dir, self.id, base, Access::Create)?;
            segment.write_header()?;
            segment.sync()?;
            self.segments.push(Span { base, size: segment.size() });
        }
        if manifest.is_none() && self.dir.size_of(&self.dir.manifest_path())?.is_some() {
            self.set_aside(&self.dir.manifest_path())?;
        }
        self.dir.sync()?;
        let Self { dir, id, segments, report } = self;
        dir.write_manifest(&Manifest { id, sealed: true, segments })?;
        Ok(report)
    }

    /// Repairs one segment, or moves it out of the log. Returns its end position before the repair.
    fn repair_segment(&mut self, base: u64, listed_end: u64) -> Result<u64> {
        let mut segment = Segment::open(&self.dir, self.id, base, Access::Write)?;
        let old_end = segment.end.max(listed_end);
        let header_is_intact = segment.check_header()?.is_ok();
        let Contents { records, holes, end } = Contents::of(&mut segment)?;

        let is_sound = header_is_intact && holes.is_empty() && end == old_end;
        let overlaps = self.segments.last().is_some_and(|span| base < span.end());
        if overlaps || (records == 0 && !is_sound) {
            self.lose(base, base..old_end);
            self.set_aside(&segment.path)?;
            return Ok(old_end);
        }

        if !is_sound {
            self.keep_copy(&mut segment)?;
        }
        if !header_is_intact {
            self.lose(base, base..segment.first_frame());
            segment.write_header()?;
        }
        for hole in holes {
            self.lose(base, hole.clone());
            fill(&mut segment, hole)?;
        }
        self.lose(base, end..old_end);
        segment.truncate(end)?;
        // What lies past the listed end may never have been synced; see `recover`.
        segment.rewrite(listed_end..end)?;
        segment.sync()?;
        self.segments.push(Span { base, size: segment.size() });
        self.report.records += records;
        Ok(old_end)
    }

    fn lose(&mut self, base: u64, positions: Range<u64>) {
        if !positions.is_empty() {
            let bytes = positions.start - base..positions.end - base;
            self.report.lost.push(LostBytes { file: self.dir.segment_path(base), bytes });
        }
    }

    fn set_aside(&mut self, path: &Path) -> Result<()> {
        let kept = self.claim_name_for(path)?;
        self.dir.rename(path, &kept)
    }

    fn keep_copy(&mut self, segment: &mut Segment) -> Result<()> {
        let kept = self.claim_name_for(&segment.path)?;
        let mut copy = self.dir.open(&kept, Access::Create)?;
        for chunk in chunks(segment.base..segment.end) {
            let offset = chunk.start - segment.base;
            copy.write_at(offset, &[segment.read_chunk(chunk)?]).context("write", &kept)?;
        }
        copy.sync().context("sync", &kept)?;
        self.dir.sync()
    }

    /// A name for a damaged file that no earlier repair has used.
    fn claim_name_for(&mut self, path: &Path) -> Result<PathBuf> {
        let mut number = 1;
        loop {
            let mut kept = path.to_owned();
            kept.as_mut_os_string().push(format!(".damaged-{number}"));
            if self.dir.size_of(&kept)?.is_none() {
                self.report.kept.push(kept.clone());
                return Ok(kept);
            }
            number += 1;
        }
    }
}

/// What is intact in a segment.
struct Contents {
    records: u64,
    /// The damaged ranges that have an intact frame after them.
    holes: Vec<Range<u64>>,
    /// The end of the last intact frame.
    end: u64,
}

impl Contents {
    fn of(segment: &mut Segment) -> Result<Self> {
        let mut contents = Self { records: 0, holes: Vec::new(), end: segment.first_frame() };
        let mut from = contents.end;
        while let Some(frame) = segment.find_frame(from)? {
            if frame.end() > segment.end || segment.check_body(frame)?.is_err() {
                from = frame.position + FRAME_HEADER_SIZE;
                continue;
            }
            match frame.position - contents.end {
                0 => {}
                // The hole is too small to have held a frame, so the frame after it cannot be a
                // real one.
                1..FRAME_HEADER_SIZE => {
                    from = frame.position + 1;
                    continue;
                }
                _ => contents.holes.push(contents.end..frame.position),
            }
            contents.records += u64::from(frame.kind == Kind::Record);
            (contents.end, from) = (frame.end(), frame.end());
        }
        Ok(contents)
    }
}

/// Overwrites a hole with a gap frame.
fn fill(segment: &mut Segment, hole: Range<u64>) -> Result<()> {
    let body = hole.start + FRAME_HEADER_SIZE..hole.end;
    let body_size = body.end - body.start;
    let zeros = vec![0; body_size.min(CHUNK_SIZE) as usize];
    let mut hasher = Hasher::new();
    for chunk in chunks(body) {
        let zeros = &zeros[..(chunk.end - chunk.start) as usize];
        hasher.update(zeros);
        segment.write(chunk.start, &[zeros])?;
    }
    let empty = Frame::new(Kind::Gap, hole.start, segment.base, &[]);
    segment.write_frame(Frame { body_size, body_checksum: hasher.finalize(), ..empty }, &[])
}
