//! One error type for a program that uses several parts of the library.

use crate::client::Remedy;
use crate::{archive, client, consumer, protocol, receiver};

/// Any error of this library. Each part's own error converts into it with `?`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// From a broker, a setting or the hook.
    #[error(transparent)]
    Client(#[from] client::Error),
    /// From a group, or from administering a cluster.
    #[error(transparent)]
    Consumer(#[from] consumer::Error),
    /// From a receiver, its log or the direct stream.
    #[error(transparent)]
    Receiver(#[from] receiver::Error),
    /// From writing, reading or checking an archive.
    #[error(transparent)]
    Archive(archive::Error),
    /// From a mirror, a load or the verification of a target.
    #[cfg(feature = "mirror")]
    #[error(transparent)]
    Mirror(#[from] crate::mirror::CopyError),
    /// From moving a group to the target.
    #[cfg(feature = "mirror")]
    #[error(transparent)]
    Migrate(#[from] crate::mirror::MigrateError),
    /// From reading a capture or a broker's files.
    #[cfg(feature = "replay")]
    #[error(transparent)]
    Replay(#[from] crate::replay::Error),
    /// From the sandbox.
    #[cfg(feature = "testkit")]
    #[error(transparent)]
    Sandbox(#[from] crate::testkit::Error),
    /// A request or a response cannot be decoded.
    #[error(transparent)]
    Decode(#[from] protocol::DecodeError),
    /// A message is damaged, or exceeds a limit.
    #[error(transparent)]
    Message(#[from] protocol::MessageError),
    /// From the application's own input or output.
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// Converts each narrower error by way of the error of the part that it belongs to.
macro_rules! convert {
    ($part:ty: $($narrower:ty),+) => {$(
        impl From<$narrower> for Error {
            fn from(error: $narrower) -> Self {
                <$part>::from(error).into()
            }
        }
    )+};
}

convert!(client::Error: client::settings::SettingError, client::AddressError, protocol::EncodeError);
convert!(receiver::Error: crate::wal::Error, receiver::RecordError);
#[cfg(feature = "mirror")]
convert!(crate::mirror::CopyError: crate::mirror::target::TargetError);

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
            Self::Mirror(error) | Self::Migrate(crate::mirror::MigrateError::Cluster(error)) => {
                error.remedy()
            }
            _ => None,
        }
    }
}
