//! The names of the files and folders that a broker leaves in its log folder.

use std::path::Path;

pub(super) const CLEANER_CHECKPOINT: &str = "cleaner-offset-checkpoint";
/// The offsets up to which each log was flushed, and was replicated.
pub(super) const END_CHECKPOINTS: [&str; 2] =
    ["recovery-point-offset-checkpoint", "replication-offset-checkpoint"];

const OTHER_FILES: [&str; 11] = [
    CLEANER_CHECKPOINT,
    ".lock",
    ".kafka_cleanshutdown",
    "meta.properties",
    "log-start-offset-checkpoint",
    "leader-epoch-checkpoint",
    "partition.metadata",
    "bootstrap.checkpoint",
    "remote-log-index-cache",
    "lost+found",
    ".DS_Store",
];
const OTHER_EXTENSIONS: [&str; 4] = ["index", "timeindex", "txnindex", "snapshot"];
const INTERNAL_TOPICS: [&str; 4] =
    ["__consumer_offsets", "__transaction_state", "__cluster_metadata", "__remote_log_metadata"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FileKind {
    /// `BASE.log`.
    Segment(i64),
    /// `BASE.log.swap`: a whole compacted segment that was about to replace one or more others.
    Swap(i64),
    /// `BASE.index`.
    Index(i64),
    /// A segment that the broker would delete at its next start, and why.
    Obsolete(i64, &'static str),
    /// Any other file of a broker. It holds no records.
    Bookkeeping,
    Unknown,
}

impl FileKind {
    pub(super) fn of(path: &Path) -> Self {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let plain = name.strip_suffix(".tmp").unwrap_or(&name);
        if OTHER_FILES.contains(&plain) || END_CHECKPOINTS.contains(&plain) {
            return Self::Bookkeeping;
        }
        let Some((Some(base), suffix)) = name.split_once('.').map(|(a, b)| (number(a), b)) else {
            return Self::Unknown;
        };
        match suffix {
            "log" => Self::Segment(base),
            "log.swap" => Self::Swap(base),
            "index" => Self::Index(base),
            "log.deleted" => Self::Obsolete(base, "retention or compaction has deleted it"),
            "log.cleaned" => Self::Obsolete(base, "it is an unfinished copy made by compaction"),
            _ if OTHER_EXTENSIONS.contains(&suffix.split('.').next().unwrap_or(suffix)) => {
                Self::Bookkeeping
            }
            _ => Self::Unknown,
        }
    }

    /// The offset in the name of a segment or its index.
    pub(super) fn base(self) -> Option<i64> {
        match self {
            Self::Segment(base) | Self::Swap(base) | Self::Index(base) => Some(base),
            Self::Obsolete(base, _) => Some(base),
            Self::Bookkeeping | Self::Unknown => None,
        }
    }
}

/// What the name of a partition's folder says: `TOPIC-N`, or `TOPIC-N.ID-STATE`.
pub(super) struct FolderName {
    pub(super) topic: String,
    pub(super) partition: i32,
    /// Why the broker does not serve it.
    pub(super) obsolete: Option<&'static str>,
}

impl FolderName {
    pub(super) fn parse(name: &str) -> Option<Self> {
        let obsolete = match name.rsplit_once('-')?.1 {
            "delete" => Some("its topic was deleted, or the partition moved to another broker"),
            "future" => Some("it is an unfinished copy from another of the broker's folders"),
            "stray" => Some("the partition no longer belongs to this broker"),
            _ => None,
        };
        let name = if obsolete.is_some() { name.rsplit_once('.')?.0 } else { name };
        let (topic, partition) = name.rsplit_once('-').filter(|(topic, _)| !topic.is_empty())?;
        Some(Self { topic: topic.to_owned(), partition: number(partition)?, obsolete })
    }
}

pub(super) fn is_internal(topic: &str) -> bool {
    INTERNAL_TOPICS.contains(&topic)
}

/// The topic and partition of a segment: from its folder's name, or else from its own. If neither
/// has them, they are the file's stem and 0.
pub(crate) fn partition_of(file: &Path) -> (String, i32) {
    let folder = Path::new(".").join(file).with_file_name("").canonicalize().unwrap_or_default();
    let [folder, stem] = [folder.file_name(), file.file_stem()].map(|it| it.unwrap_or_default());
    let (folder, stem) = (folder.to_string_lossy(), stem.to_string_lossy());
    let name = FolderName::parse(&folder).or_else(|| FolderName::parse(&stem));
    name.map_or((stem.into_owned(), 0), |name| (name.topic, name.partition))
}

fn number<T: std::str::FromStr>(digits: &str) -> Option<T> {
    digits.parse().ok().filter(|_| digits.bytes().all(|byte| byte.is_ascii_digit()))
}
