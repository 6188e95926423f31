//! What a [`Salvage`](super::Salvage) reports.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use kafka08_protocol::{MessageErrorKind, Messages};

use crate::Error;

pub(super) type Visit<'a, E> = &'a mut dyn FnMut(Salvaged<'_>) -> Result<(), E>;

/// Records, or something to know about the files that they are in.
#[derive(Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant's description explains its fields")]
pub enum Salvaged<'a> {
    /// Intact records of one partition, in order.
    Records { topic: &'a Arc<str>, partition: i32, messages: &'a Messages },
    /// Records that were there and cannot be read.
    Lost(Damage),
    /// A file or folder that cannot be read.
    Failed(Error),
    /// The file ends with the first `bytes` of an entry, as when its broker died while writing.
    Cut { file: &'a str, bytes: u64 },
    /// The file ends in zeros, as with `log.preallocate`, and nothing shows that it held more.
    Preallocated { file: &'a str, bytes: u64 },
    /// A file or folder that is not read, and why. Indexes and checkpoints are reported only if they
    /// were asked for by name.
    LeftOut { path: &'a Path, reason: &'static str },
    /// A text file that no broker makes. It is not read. Anything else that no broker makes could hold
    /// records, and is [`Failed`](Self::Failed).
    Unknown { path: &'a Path },
}

impl<'a> Salvaged<'a> {
    /// The finding for a file or folder whose name no broker uses.
    pub(super) fn unknown(path: &'a Path) -> Self {
        // A segment starts with an offset, whose high bytes are zero. The headers of tar and of
        // compressed files have zeros too, and text has none.
        let mut head = Vec::new();
        let read = || File::open(path)?.take(512).read_to_end(&mut head);
        match path.is_file().then(read) {
            Some(Ok(_)) if !head.contains(&0) => Self::Unknown { path },
            _ => Self::Failed(Error::UnknownName { path: path.display().to_string() }),
        }
    }
}

/// Records that cannot be read. Its `Display` names the offsets, the bytes and the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Damage {
    /// The topic.
    pub topic: Arc<str>,
    /// The partition.
    pub partition: i32,
    /// The segment that holds the damage, or after which records are missing; or a missing folder.
    pub file: String,
    /// The bytes that were skipped. Empty if the records' bytes are missing too.
    pub bytes: Range<u64>,
    /// The first offset that is lost, if it is known.
    pub first_offset: Option<i64>,
    /// The offset at which the log goes on, if it is known. In a compacted topic, some offsets
    /// before it had no record.
    pub end_offset: Option<i64>,
    pub(super) cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Cause {
    #[error("the first entry there is unreadable: {0}")]
    Entry(MessageErrorKind),
    #[error("an entry of {len} bytes is above the limit max_frame_bytes ({limit})")]
    TooLarge { len: usize, limit: usize },
    #[error("the file ends inside an entry")]
    Cut,
    #[error("the file ends in zeros")]
    Zeros,
    #[error("the rest of the file cannot be read")]
    ReadError,
    #[error("the segment of this index is missing")]
    OnlyIndex,
    #[error("the next segment starts later, and nothing shows that the log was compacted there")]
    Gap,
    #[error("the log ends here, but the broker's checkpoint says that it went further")]
    BelowCheckpoint,
    #[error("the folder is missing, though the broker's checkpoint lists it")]
    NoFolder,
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}: lost ", self.topic, self.partition)?;
        match (self.first_offset, self.end_offset) {
            (Some(first), Some(end)) if end <= first => write!(f, "no offset before {first}"),
            (Some(first), Some(end)) if end - 1 == first => write!(f, "offset {first}"),
            (Some(first), Some(end)) => write!(f, "offsets {first} to {}", end - 1),
            (Some(first), None) => write!(f, "any offsets from {first} on"),
            (None, Some(end)) => write!(f, "any offsets below {end}"),
            (None, None) => write!(f, "all offsets"),
        }?;
        match self.bytes {
            Range { start, end } if start < end => write!(f, " in bytes {start} to {} of", end - 1),
            _ => write!(f, " at"),
        }?;
        write!(f, " {}: {}", self.file, self.cause)
    }
}
