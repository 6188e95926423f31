//! What can go wrong with the files.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kafka08_client::TopicPartition;
use kafka08_client::settings::SettingError;

/// The result of an operation on files.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why files cannot be written, read or checked.
#[derive(Clone, Debug, thiserror::Error, derive_more::From)]
#[non_exhaustive]
pub enum Error {
    /// A path or a setting is invalid, or the cluster, a receiver or its log has failed.
    #[error(transparent)]
    #[from(kafka08_receiver::Error, kafka08_consumer::Error, kafka08_client::Error, SettingError)]
    Receiver(kafka08_receiver::Error),
    /// The file system refused an operation.
    #[error("cannot {action} {}: {cause}", path.display())]
    Io {
        /// What was tried, such as `write`.
        action: &'static str,
        /// The file or folder.
        path: PathBuf,
        /// The system's error.
        cause: Arc<io::Error>,
    },
    /// A line of a file is not a record.
    #[error("{}, line {line}: {problem}", path.display())]
    Line {
        /// The file.
        path: PathBuf,
        /// The line's number, from 1.
        line: u64,
        /// What is wrong with it.
        problem: String,
    },
    /// A write-ahead log beside the files holds records that they may lack.
    #[error(
        "the log in {} holds {records} records that may be in no file; run its receiver until it \
         has written them, or name the files to read without the log",
        dir.display()
    )]
    Unacknowledged {
        /// The log's folder.
        dir: PathBuf,
        /// How many unacknowledged records it holds.
        records: u64,
    },
    /// The files have two records at one offset, and neither is listed as superseded.
    #[error(
        "{partition}: the files have different records at offset {offset}. If they come from two \
         clusters, load each one's files by themselves; if the partition was truncated or the topic \
         recreated, reconcile the files with the cluster first, and give their whole folder"
    )]
    Conflict {
        /// The partition.
        partition: TopicPartition,
        /// The first such offset.
        offset: i64,
    },
    /// The files were changed between two readings.
    #[error("{0}: the files changed while they were read; try again")]
    Changed(TopicPartition),
    /// A new leader has not yet made all of its log readable.
    #[error("{0}: the partition's end is moving, as it does after a change of leader; try again")]
    EndIsMoving(TopicPartition),
    /// More records differ from the cluster's than one list of superseded records can hold.
    #[error(
        "more than {0} records in the files are not the cluster's; if this is the right \
         cluster, keep these files apart, and receive the topic into a new folder with a new group"
    )]
    TooManyDiffer(usize),
    /// No path to reconcile is a folder in which the list of superseded records could be kept.
    #[error("give the folder that the receiver writes to, and not only single files or logs")]
    NoFolder,
    /// The files to reconcile are in a bucket, and no path is a log in which to record losses.
    #[error("beside a bucket, give the folder of the receiver's log")]
    NoLog,
    /// A log to reconcile holds records that may be in no file yet.
    #[error("the log in {} holds records that may be in no file; run its receiver again first", .0.display())]
    UnfinishedLog(PathBuf),
    /// A log to reconcile was written by a member of another group, or on another cluster.
    #[error("the log in {} belongs to another group or cluster", .0.display())]
    ForeignLog(PathBuf),
    /// A thread could not be started, or has panicked.
    #[error("a thread failed: {0}")]
    Thread(String),
}

/// Lets a function that returns the receiver's error use `?` on a sink of files.
impl From<Error> for kafka08_receiver::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::Receiver(error) => error,
            other => Self::Sink { is_retriable: other.is_retriable(), cause: Arc::new(other) },
        }
    }
}

impl Error {
    /// The action that the message suggests, if a program could offer it.
    pub fn remedy(&self) -> Option<kafka08_client::Remedy> {
        if let Self::Receiver(error) = self { error.remedy() } else { None }
    }

    /// Whether the same call may succeed later.
    pub fn is_retriable(&self) -> bool {
        match self {
            Self::Receiver(error) => error.is_retriable(),
            Self::EndIsMoving(_) => true,
            _ => false,
        }
    }

    /// Whether the hook or a server refused a login or a permission.
    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Receiver(error) if error.is_denied())
    }

    /// Whether records that were to be read are not in the cluster.
    pub fn is_gap(&self) -> bool {
        matches!(self, Self::Receiver(error) if error.is_gap())
    }
}

/// The error for a file that has the name of the one to be written, and other contents.
pub(crate) fn refuse_to_replace<T>(path: &Path) -> Result<T> {
    let problem = "it holds something else. Either the format has changed, or the log was restored \
                   from a copy; move the files away, and start again";
    Err(io::Error::new(io::ErrorKind::AlreadyExists, problem)).context("write", path)
}

/// The error for a file whose contents cannot be read as records.
pub(crate) fn invalid(path: &Path, problem: impl Into<String>) -> Error {
    let cause = Arc::new(io::Error::new(io::ErrorKind::InvalidData, problem.into()));
    Error::Io { action: "read", path: path.to_owned(), cause }
}

/// Adds the action and the path to an I/O error.
pub(crate) trait Context<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Context<T> for io::Result<T> {
    fn context(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::Io { action, path: path.to_owned(), cause: Arc::new(cause) })
    }
}
