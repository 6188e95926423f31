//! Verifies a whole log, and prepares it for writing after a shutdown or a crash.

use std::io;
use std::path::Path;
use std::sync::Arc;

use crate::directory::{Directory, LOCK_FILE};
use crate::error::Context;
use crate::format::{LogId, Manifest, SEGMENT_HEADER_SIZE, Span};
use crate::scan::{Ending, Scan};
use crate::segment::Segment;
use crate::{Access, Damage, Error, FileSystem, OsFileSystem, Result, Trim};

/// How many times [`check`] restarts when a writer changes the manifest during the check.
const CHECK_ATTEMPTS: usize = 16;

/// What [`Log::open`](crate::Log::open) found. [`check`] returns the same without opening the log.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Recovery {
    /// The number of intact records.
    pub records: u64,
    /// The number of segments.
    pub segments: usize,
    /// Their size in bytes, without a torn tail.
    pub bytes: u64,
    /// Whether the log was closed cleanly.
    pub sealed: bool,
    /// The torn tail, which opening the log truncates.
    pub trimmed: Option<Trim>,
    /// Whether a [repair](crate::repair_on) has changed the log, or had begun to, since the last
    /// [`Log::clear_repair_mark`](crate::Log::clear_repair_mark). Records may then be missing.
    pub repaired: bool,
}

/// Whether `dir` holds a log, intact or damaged. It reads only file names and the start of the
/// manifest.
pub fn is_log(dir: impl AsRef<Path>) -> Result<bool> {
    Directory::new(Arc::new(OsFileSystem), dir.as_ref()).holds_log()
}

/// Whether a running process has the log in `dir` open for writing. To find out it shares the log's
/// lock for a moment, if that is free, which needs only the right to read.
pub fn is_in_use(dir: impl AsRef<Path>) -> bool {
    std::fs::File::open(dir.as_ref().join(LOCK_FILE)).is_ok_and(|file| {
        let locked = file.try_lock_shared();
        let _ = file.unlock();
        matches!(locked, Err(std::fs::TryLockError::WouldBlock))
    })
}

/// Verifies every byte of the log in `dir`, and fails wherever opening it would.
///
/// It changes nothing and takes no lock. In a log that is being written, a record in mid-write
/// shows as a torn tail, and a writer that keeps releasing segments ahead of the check makes it give
/// up with [`Error::Locked`].
pub fn check(dir: impl AsRef<Path>) -> Result<Recovery> {
    check_on(Arc::new(OsFileSystem), dir)
}

/// [`check`] on another file system.
pub fn check_on(fs: Arc<dyn FileSystem>, dir: impl AsRef<Path>) -> Result<Recovery> {
    let dir = Directory::new(fs, dir.as_ref());
    for _ in 0..CHECK_ATTEMPTS {
        let manifest = load_manifest(&dir)?.ok_or_else(|| dir.no_log())?;
        match LogScan::run(&dir, manifest.clone()) {
            Err(Error::Damaged { .. }) if dir.read_manifest()? != manifest => {}
            scanned => return Ok(scanned?.report),
        }
    }
    Err(dir.in_use())
}

/// Opens or creates the log in a locked folder. On return the log is unsealed, and all of it is
/// durable.
pub(crate) fn recover(dir: &Directory) -> Result<(Manifest, Segment, Recovery)> {
    let LogScan { mut manifest, leftovers, synced, report } = match load_manifest(dir) {
        Ok(Some(manifest)) => LogScan::run(dir, manifest)?,
        Ok(None) => LogScan::of_new_log(dir)?,
        Err(Error::NoLog { .. }) => {
            let problem = "a file of that name exists and is not a log's; choose another folder";
            return Err(io::Error::other(problem)).context("create", &dir.manifest_path());
        }
        Err(error) => return Err(error),
    };
    let last = manifest.last();
    let mut segment = Segment::open(dir, manifest.id, last.base, Access::Write)?;

    // After a failed sync, Linux keeps the pages readable but never writes them again.
    segment.rewrite(synced..last.end())?;
    segment.sync()?;

    // Write the manifest first, so that it never describes bytes that are about to change.
    manifest.sealed = false;
    dir.write_manifest(&manifest)?;
    segment.truncate(last.end())?;
    if last.size == 0 {
        segment.write_header()?;
    }
    segment.sync()?;
    dir.remove_segments(leftovers)?;
    Ok((manifest, segment, report))
}

/// The manifest, or `None` if no log was ever completely created here.
pub(crate) fn load_manifest(dir: &Directory) -> Result<Option<Manifest>> {
    match dir.read_manifest() {
        Err(missing @ Error::Damaged { damage: Damage::Missing, .. }) => {
            match dir.list_segments()?[..] {
                [] => Ok(None),
                [0] if dir.size_of(&dir.segment_path(0))? == Some(0) => Ok(None),
                _ => Err(missing),
            }
        }
        // A file named `manifest` may belong to another program.
        Err(Error::Damaged { .. }) if !dir.holds_log()? => Err(dir.no_log()),
        manifest => manifest.map(Some),
    }
}

/// Whether an unlisted segment is what an interrupted release or roll leaves behind.
pub(crate) fn is_leftover(dir: &Directory, manifest: &Manifest, base: u64) -> Result<bool> {
    if manifest.sealed || (manifest.first().base..manifest.last().end()).contains(&base) {
        return Ok(false);
    }
    let mut segment = match Segment::open(dir, manifest.id, base, Access::Read) {
        // A writer has finished its release since the folder was listed.
        Err(Error::Damaged { damage: Damage::Missing, .. }) => return Ok(true),
        segment => segment?,
    };
    if segment.check_header()? == Err(Damage::Foreign) {
        return Ok(false);
    }
    // A roll writes one frame before the manifest lists the segment, and no more.
    Ok(base < manifest.first().base || segment.find_frame(segment.first_frame() + 1)?.is_none())
}

/// The outcome of reading a whole log.
pub(crate) struct LogScan {
    /// The manifest that describes the log without its torn tail.
    manifest: Manifest,
    /// Segment files that an interrupted roll or release left behind.
    leftovers: Vec<u64>,
    /// Everything before this position is known to have been synced.
    synced: u64,
    pub(crate) report: Recovery,
}

impl LogScan {
    pub(crate) fn run(dir: &Directory, mut manifest: Manifest) -> Result<Self> {
        let mut leftovers = dir.list_segments()?;
        leftovers.retain(|&base| manifest.find(base).is_none());
        for &base in &leftovers {
            if !is_leftover(dir, &manifest, base)? {
                return Err(dir.damaged(dir.segment_path(base), 0, Damage::Unlisted));
            }
        }

        let (sealed, repaired) = (manifest.sealed, dir.has_repair_mark()?);
        let mut report = Recovery { sealed, repaired, ..Recovery::default() };
        let (mut size, mut synced) = (0, 0);
        for &span in &manifest.segments {
            let mut scan = Scan::new(dir, &manifest, span, Ending::Unsealed)?;
            while scan.next(Segment::check_body)?.is_some() {
                report.records += 1;
            }
            (size, synced, report.trimmed) = (scan.cursor - span.base, scan.synced, scan.trim);
        }
        manifest.set_last_size(size);

        // A new segment whose first record is torn is dropped entirely.
        if let Some(trim) = &mut report.trimmed
            && size <= SEGMENT_HEADER_SIZE
            && manifest.segments.len() > 1
        {
            (trim.offset, trim.bytes) = (0, trim.offset + trim.bytes);
            leftovers.extend(manifest.segments.pop().map(|span| span.base));
        }
        report.segments = manifest.segments.len();
        report.bytes = manifest.segments.iter().map(|span| span.size).sum();
        Ok(Self { manifest, leftovers, synced, report })
    }

    /// Creates an empty first segment. Recovery then writes its header, as it does for a segment
    /// that was truncated to zero bytes.
    fn of_new_log(dir: &Directory) -> Result<Self> {
        let id = LogId::random();
        Segment::open(dir, id, 0, Access::Create)?;
        dir.sync()?;
        dir.sync_ancestors()?;
        Ok(Self {
            manifest: Manifest { id, sealed: false, segments: vec![Span { base: 0, size: 0 }] },
            leftovers: Vec::new(),
            synced: 0,
            report: Recovery { segments: 1, ..Recovery::default() },
        })
    }
}
