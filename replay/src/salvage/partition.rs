//! Reads the segments of a partition's folder in order, and finds what is missing between them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kafka08_protocol::Limits;

use super::checkpoints::Checkpoint;
use super::finding::{Cause, Damage, Salvaged, Visit};
use super::names::FileKind;
use super::read_file;
use super::segment::Segment;
use crate::Error;

const REPLACED: &str = "compaction has replaced it with a .swap file";

pub(super) struct Partition<'a> {
    pub(super) folder: &'a Path,
    pub(super) topic: Arc<str>,
    pub(super) number: i32,
    pub(super) checkpoint: Checkpoint,
}

impl Partition<'_> {
    /// `files` is everything in the folder.
    pub(super) fn read<E>(
        &self,
        files: &[PathBuf],
        limits: Limits,
        visit: Visit<'_, E>,
    ) -> Result<(), E> {
        let segments = choose_segments(files, visit)?;
        if segments.is_empty() {
            let folder = self.folder.display().to_string();
            return visit(Salvaged::Failed(Error::NoSegments { folder }));
        }
        let (mut gaps, mut replaced_until) = (Vec::<Damage>::new(), 0);
        let mut compacted_until = self.checkpoint.compacted_until;
        let ends = segments.keys().skip(1).map(|&base| Some(base)).chain([None]);
        for ((&base, &(path, kind)), end) in segments.iter().zip(ends) {
            let segment = Segment {
                file: path.display().to_string(),
                topic: self.topic.clone(),
                partition: self.number,
                base: Some(base),
                end: end.filter(|_| !matches!(kind, FileKind::Swap(_))),
                checkpoint: self.checkpoint.end.filter(|_| end.is_none()),
            };
            if base < replaced_until {
                visit(Salvaged::LeftOut { path, reason: REPLACED })?;
                continue;
            } else if let FileKind::Index(_) = kind {
                visit(Salvaged::Lost(segment.loss(Some(base), end, Cause::OnlyIndex)))?;
                continue;
            }
            let outcome = read_file(&segment, path, limits, visit)?;
            if let FileKind::Swap(_) = kind {
                compacted_until = compacted_until.max(end);
                replaced_until = outcome.next.filter(|_| !outcome.is_damaged).unwrap_or(0);
            } else if outcome.last_jump > compacted_until {
                compacted_until = end.or(outcome.last_jump);
            }
            match (outcome.next, end) {
                (next @ Some(_), Some(_)) if next < end => {
                    gaps.push(segment.loss(next, end, Cause::Gap));
                }
                (next @ Some(_), None) if next < segment.checkpoint => {
                    let loss = segment.loss(next, segment.checkpoint, Cause::BelowCheckpoint);
                    visit(Salvaged::Lost(loss))?;
                }
                _ => {}
            }
        }
        // Compaction works from the start of a log, so a later segment can explain an earlier gap.
        gaps.retain(|gap| gap.end_offset > compacted_until);
        gaps.into_iter().try_for_each(|gap| visit(Salvaged::Lost(gap)))
    }
}

/// The files that a starting broker would load, by base offset. An index stands for a segment that
/// is missing.
fn choose_segments<'a, E>(
    files: &'a [PathBuf],
    visit: Visit<'_, E>,
) -> Result<BTreeMap<i64, (&'a Path, FileKind)>, E> {
    let (mut segments, mut indexes, mut obsolete) = (BTreeMap::new(), Vec::new(), BTreeSet::new());
    // The files are sorted, so a .swap comes after the segment that it replaces.
    for path in files.iter().map(PathBuf::as_path) {
        match FileKind::of(path) {
            // Such as 0.log beside 00.log.
            FileKind::Segment(base) if segments.contains_key(&base) => {
                visit(Salvaged::unknown(path))?;
            }
            kind @ (FileKind::Segment(base) | FileKind::Swap(base)) => {
                if let Some((path, _)) = segments.insert(base, (path, kind)) {
                    visit(Salvaged::LeftOut { path, reason: REPLACED })?;
                }
            }
            FileKind::Index(base) => indexes.push((base, path)),
            FileKind::Obsolete(base, reason) => {
                obsolete.insert(base);
                visit(Salvaged::LeftOut { path, reason })?;
            }
            FileKind::Bookkeeping => {}
            FileKind::Unknown => visit(Salvaged::unknown(path))?,
        }
    }
    for (base, path) in indexes.into_iter().filter(|(base, _)| !obsolete.contains(base)) {
        segments.entry(base).or_insert((path, FileKind::Index(base)));
    }
    Ok(segments)
}
