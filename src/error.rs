//! One error type for a program that uses several parts of the library.

use crate::client::Remedy;
use crate::client::settings::SettingError;
use crate::receiver::{self, archive};
use crate::{client, consumer, protocol};

/// Any error of this library. Each part's own error converts into it with `?`.
#[derive(Debug, thiserror::Error, derive_more::From)]
#[non_exhaustive]
pub enum Error {
    /// From a broker, a setting or the hook.
    #[error(transparent)]
    #[from(client::Error, SettingError, client::AddressError, protocol::EncodeError)]
    Client(client::Error),
    /// From a group, or from administering a cluster.
    #[error(transparent)]
    #[from(consumer::Error)]
    Consumer(consumer::Error),
    /// From a receiver, its log or the direct stream.
    #[error(transparent)]
    #[from(receiver::Error, receiver::RecordError, crate::wal::Error)]
    Receiver(receiver::Error),
    /// From writing, reading or checking an archive.
    #[error(transparent)]
    Archive(archive::Error),
    /// From a mirror, a load or the verification of a target.
    #[cfg(feature = "mirror")]
    #[error(transparent)]
    #[from(crate::mirror::CopyError, crate::mirror::target::TargetError)]
    Mirror(crate::mirror::CopyError),
    /// From moving a group to the target.
    #[cfg(feature = "mirror")]
    #[error(transparent)]
    #[from(crate::mirror::MigrateError)]
    Migrate(crate::mirror::MigrateError),
    /// From reading a capture or a broker's files.
    #[cfg(feature = "replay")]
    #[error(transparent)]
    #[from(crate::replay::Error)]
    Replay(crate::replay::Error),
    /// From the sandbox.
    #[cfg(feature = "testkit")]
    #[error(transparent)]
    #[from(crate::testkit::Error)]
    Sandbox(crate::testkit::Error),
    /// A request or a response cannot be decoded.
    #[error(transparent)]
    #[from(protocol::DecodeError)]
    Decode(protocol::DecodeError),
    /// A message is damaged, or exceeds a limit.
    #[error(transparent)]
    #[from(protocol::MessageError)]
    Message(protocol::MessageError),
    /// Text is not a partition, a range of offsets or a batch id.
    #[error(transparent)]
    #[from(client::ParseError)]
    Parse(client::ParseError),
    /// A line of a file of offsets cannot be read.
    #[error(transparent)]
    #[from(consumer::OffsetFileError)]
    OffsetFile(consumer::OffsetFileError),
    /// From the application's own input or output.
    #[error(transparent)]
    #[from(std::io::Error)]
    Io(std::io::Error),
}

impl From<archive::Error> for Error {
    fn from(error: archive::Error) -> Self {
        match error {
            archive::Error::Receiver(error) => Self::Receiver(error),
            other => Self::Archive(other),
        }
    }
}

impl Error {
    /// The action that the message suggests, if a program could offer it.
    pub fn remedy(&self) -> Option<Remedy> {
        match self {
            Self::Client(error) => error.remedy(),
            Self::Consumer(error) => error.remedy(),
            Self::Receiver(error) => error.remedy(),
            Self::Archive(error) => error.remedy(),
            #[cfg(feature = "mirror")]
            Self::Mirror(error) => error.remedy(),
            #[cfg(feature = "mirror")]
            Self::Migrate(error) => error.remedy(),
            _ => None,
        }
    }
}
