//! The crate's errors.

use std::io;
use std::path::{Path, PathBuf};

use crate::{MAX_RECORD_SIZE, Position};

/// The result of an operation on a log.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why an operation on a log failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file system refused an operation.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was tried, such as `sync`.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// What the file system said.
        cause: io::Error,
    },
    /// The log is open for writing elsewhere.
    #[error("the log in {} is in use: stop the process that has it open, or choose another folder", dir.display())]
    Locked {
        /// The log's folder.
        dir: PathBuf,
    },
    /// The folder holds no log.
    #[error("there is no log in {}", dir.display())]
    NoLog {
        /// The folder.
        dir: PathBuf,
    },
    /// The log is damaged in a way that a crash does not explain.
    #[error(
        "{} is damaged at byte {offset}: {damage}; repair the log in {} to salvage the rest",
        file.display(),
        dir.display()
    )]
    Damaged {
        /// The log's folder.
        dir: PathBuf,
        /// The damaged file.
        file: PathBuf,
        /// Where in the file the first damaged header or record starts.
        offset: u64,
        /// What is wrong there.
        damage: Damage,
    },
    /// The log was written in a later format.
    #[error("{} has log format {version}: open it with a newer kafka08", file.display())]
    UnsupportedVersion {
        /// The file that names the format.
        file: PathBuf,
        /// Its format version.
        version: u32,
    },
    /// The record is larger than [`MAX_RECORD_SIZE`]. Nothing was written.
    #[error("a record of {size} bytes is above the log's limit of {MAX_RECORD_SIZE}")]
    RecordTooLarge {
        /// The record's size in bytes.
        size: u64,
    },
    /// The segment that held the position was released.
    #[error("the log's segment with position {position} was released")]
    Released {
        /// The position that was to be read.
        position: Position,
    },
    /// No record starts at the position: either none ever did, or it was lost in a repair.
    #[error("the log has no record at position {position}")]
    NoRecord {
        /// The position that was to be read.
        position: Position,
    },
    /// An earlier failure left the files in an unknown state, so the log takes no more writes.
    #[error("the log stopped after a failure ({cause}): fix that, then open the log again")]
    Stopped {
        /// The message of that failure.
        cause: String,
    },
}

/// The kind of damage in an [`Error::Damaged`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Damage {
    /// The bytes differ from those that were written.
    #[error("the checksum does not match")]
    Checksum,
    /// The file is shorter than it was.
    #[error("the file ends too early")]
    Truncated,
    /// The file is longer than it was when it was finished.
    #[error("the file is longer than its recorded size")]
    TrailingBytes,
    /// The file is gone.
    #[error("the file is missing")]
    Missing,
    /// The file is a segment of another log, or was renamed.
    #[error("the file belongs to another log, or was renamed")]
    Foreign,
    /// The file is named like a segment, but the manifest does not know it.
    #[error("the manifest does not list this segment")]
    Unlisted,
}

/// Adds the action and the path to an I/O error.
pub(crate) trait Context<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause })
    }
}
