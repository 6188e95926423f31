//! Reads every intact record in a broker's files, and names those that are lost.

mod checkpoints;
mod finding;
mod lookahead;
mod names;
mod partition;
mod scanner;
mod segment;
mod transactions;
mod window;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub use finding::{Damage, Salvaged};
use kafka08_protocol::Limits;
pub(crate) use names::partition_of;

use self::checkpoints::Checkpoints;
use self::finding::{Cause, Visit};
use self::names::{FileKind, FolderName};
use self::partition::Partition;
use self::segment::{Outcome, Segment};
use self::transactions::{Markers, committed};
use crate::Error;

/// Reads a segment, a partition's folder or a broker's whole log folder. After damage it goes on at
/// the next entry with a valid CRC. It takes time linear in the files' size, and changes nothing.
///
/// ```
/// use kafka08_replay::{Salvaged, Salvage};
///
/// # let path = "../tests/fixtures/segments/gzip-0.log";
/// Salvage::default().read(path, |finding| match finding {
///     Salvaged::Records { messages, .. } => Ok(println!("{} records", messages.len())),
///     Salvaged::Lost(loss) => Ok(eprintln!("{loss}")),
///     Salvaged::Failed(error) => Err(error),
///     _ => Ok(()),
/// })?;
/// # Ok::<(), kafka08_replay::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Salvage {
    /// The codec's limits.
    pub limits: Limits,
    /// The topics to read. If empty, all are read, apart from Kafka's own in a whole log folder.
    pub topics: Vec<String>,
    /// The partitions to read. If empty, all are read.
    pub partitions: Vec<i32>,
    /// Whether to give the records of aborted and open transactions too.
    pub read_uncommitted: bool,
}

impl Salvage {
    /// Calls `visit` with all that it finds at `path`, and stops only if `visit` returns an error.
    /// Returns the topic and number of each partition that it read.
    pub fn read<E>(
        &self,
        path: impl AsRef<Path>,
        mut visit: impl FnMut(Salvaged<'_>) -> Result<(), E>,
    ) -> Result<Vec<(String, i32)>, E> {
        let (path, visit): (_, Visit<'_, E>) = (path.as_ref(), &mut visit);
        if !path.is_dir() {
            return self.read_segment(path, visit).map(Vec::from_iter);
        }
        // A broker may be running. Its checkpoints are read first, so that they are not ahead.
        let whole_path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let [own, parents] = [Some(path), whole_path.parent()]
            .map(|folder| folder.map(Checkpoints::read).unwrap_or_default());
        let Some(files) = list(path, visit)? else { return Ok(Vec::new()) };
        if !files.iter().any(|file| FileKind::of(file).base().is_some()) {
            return self.read_log_folder(path, &files, &own, visit);
        }
        let Some(name) = folder_name(path).or_else(|| folder_name(&whole_path)) else {
            visit(Salvaged::Failed(Error::FolderName { folder: path.display().to_string() }))?;
            return Ok(Vec::new());
        };
        self.read_partition(path, name, &parents, visit).map(Vec::from_iter)
    }

    /// As [`read`](Self::read), for one segment in a pipe or any other reader, which findings call
    /// `name`. It cannot look ahead, so every transaction counts as open.
    pub fn read_from<E>(
        &self,
        name: &str,
        (topic, partition): (&str, i32),
        input: impl Read,
        mut visit: impl FnMut(Salvaged<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (file, topic) = (name.to_owned(), topic.into());
        let segment = Segment { file, topic, partition, base: None, end: None, checkpoint: None };
        segment
            .read(input, self.limits, &mut self.committed(Markers::default, &mut visit))
            .map(drop)
    }

    fn read_segment<E>(
        &self,
        path: &Path,
        visit: Visit<'_, E>,
    ) -> Result<Option<(String, i32)>, E> {
        let (kind, (topic, partition)) = (FileKind::of(path), partition_of(path));
        if matches!(kind, FileKind::Index(_) | FileKind::Bookkeeping) && path.exists() {
            let reason = "a broker keeps no records in such a file";
            return visit(Salvaged::LeftOut { path, reason }).map(|()| None);
        } else if !self.wants(&topic, partition) && path.exists() {
            return Ok(None);
        }
        // A broker writes 20 digits. A shorter number is a name that a person gave the file.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let is_brokers = |base: &i64| name.starts_with(&format!("{base:020}."));
        let segment = Segment {
            file: path.display().to_string(),
            topic: topic.as_str().into(),
            partition,
            base: kind.base().filter(is_brokers),
            end: None,
            checkpoint: None,
        };
        let markers = || match path.is_file() {
            true => Markers::find(|visit| read_file(&segment, path, self.limits, visit).map(drop)),
            false => Markers::default(),
        };
        read_file(&segment, path, self.limits, &mut self.committed(markers, visit))
            .map(|_| Some((topic, partition)))
    }

    fn read_log_folder<E>(
        &self,
        folder: &Path,
        files: &[PathBuf],
        checkpoints: &Checkpoints,
        visit: Visit<'_, E>,
    ) -> Result<Vec<(String, i32)>, E> {
        let mut partitions = Vec::new();
        for path in files {
            match folder_name(path).filter(|_| !path.is_file()) {
                Some(name) => partitions.push((path, name)),
                None if FileKind::of(path) == FileKind::Bookkeeping => {}
                None => visit(Salvaged::unknown(path))?,
            }
        }
        if partitions.is_empty() {
            visit(Salvaged::Failed(Error::NoSegments { folder: folder.display().to_string() }))?;
        }
        let present =
            BTreeSet::from_iter(partitions.iter().map(|(_, it)| (&it.topic, it.partition)));
        for ((topic, partition), end) in checkpoints.ends() {
            let is_left_out = names::is_internal(topic) && self.topics.is_empty();
            if self.wants(topic, *partition)
                && !is_left_out
                && !present.contains(&(topic, *partition))
            {
                visit(Salvaged::Lost(Damage {
                    topic: topic.as_str().into(),
                    partition: *partition,
                    file: folder.join(format!("{topic}-{partition}")).display().to_string(),
                    bytes: 0..0,
                    first_offset: None,
                    end_offset: Some(end),
                    cause: Cause::NoFolder,
                }))?;
            }
        }
        partitions.retain(|(_, name)| self.wants(&name.topic, name.partition));
        partitions.sort_by(|(_, a), (_, b)| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        let mut read = Vec::new();
        for (path, name) in partitions {
            let is_internal = names::is_internal(&name.topic) && self.topics.is_empty();
            match name.obsolete.or(is_internal.then_some("its topic is Kafka's own")) {
                Some(reason) => visit(Salvaged::LeftOut { path, reason })?,
                None => read.extend(self.read_partition(path, name, checkpoints, visit)?),
            }
        }
        Ok(read)
    }

    fn read_partition<E>(
        &self,
        folder: &Path,
        FolderName { topic, partition: number, obsolete }: FolderName,
        checkpoints: &Checkpoints,
        visit: Visit<'_, E>,
    ) -> Result<Option<(String, i32)>, E> {
        if !self.wants(&topic, number) {
            return Ok(None);
        }
        // The checkpoints are about the folder that took an obsolete one's place.
        let checkpoint =
            if obsolete.is_some() { Default::default() } else { checkpoints.of(&topic, number) };
        if let Some(files) = list(folder, visit)? {
            let partition = Partition { folder, topic: topic.as_str().into(), number, checkpoint };
            let markers = || Markers::find(|visit| partition.read(&files, self.limits, visit));
            partition.read(&files, self.limits, &mut self.committed(markers, visit))?;
        }
        Ok(Some((topic, number)))
    }

    fn committed<E>(
        &self,
        markers: impl Fn() -> Markers,
        visit: Visit<'_, E>,
    ) -> impl FnMut(Salvaged<'_>) -> Result<(), E> {
        committed((!self.read_uncommitted).then_some(markers), visit)
    }

    fn wants(&self, topic: &str, partition: i32) -> bool {
        (self.topics.is_empty() || self.topics.iter().any(|wanted| wanted == topic))
            && (self.partitions.is_empty() || self.partitions.contains(&partition))
    }
}

fn folder_name(folder: &Path) -> Option<FolderName> {
    FolderName::parse(&folder.file_name()?.to_string_lossy())
}

/// Everything in `folder`, sorted, or `None` once its error has been reported.
fn list<E>(folder: &Path, visit: Visit<'_, E>) -> Result<Option<Vec<PathBuf>>, E> {
    let paths = fs::read_dir(folder)
        .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>());
    match paths {
        Ok(mut paths) => {
            paths.sort();
            Ok(Some(paths))
        }
        Err(cause) => fail(folder, cause, visit).map(|()| None),
    }
}

fn read_file<E>(
    segment: &Segment,
    path: &Path,
    limits: Limits,
    visit: Visit<'_, E>,
) -> Result<Outcome, E> {
    match File::open(path) {
        Ok(file) => segment.read(file, limits, visit),
        Err(cause) => fail(path, cause, visit).map(|()| Outcome::default()),
    }
}

fn fail<E>(path: &Path, cause: io::Error, visit: Visit<'_, E>) -> Result<(), E> {
    visit(Salvaged::Failed(Error::Io { file: path.display().to_string(), cause }))
}
