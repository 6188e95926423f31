//! How a command ends, and the exit code for it.

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;

use kafka08::mirror::CopyError;
use kafka08::mirror::target::TargetError;
use kafka08::{Error, client, consumer, receiver};
use tracing::Level;

use crate::logging::render;
use crate::mapped_addresses::annotate;
use crate::printable::printable;
use crate::remedy::with_remedy;

pub(crate) type Outcome<T = ()> = Result<T, Failure>;

/// Any error of the library converts into this with `?`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The call is wrong: exit 2.
    #[error("{0}")]
    Usage(String),
    /// The work could not be done: exit 1.
    #[error("{0}")]
    Failed(String),
    /// Whoever read the output has had enough: exit 0, with no word.
    #[error("standard output is closed")]
    ClosedPipe,
}

/// Runs `work` on a thread that may block. It fails if `work` panics.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Outcome<T> {
    tokio::task::spawn_blocking(work).await.map_err(Failure::new)
}

impl Failure {
    pub(crate) fn usage(message: impl Display) -> Self {
        Self::Usage(message.to_string())
    }

    pub(crate) fn new(message: impl Display) -> Self {
        Self::Failed(message.to_string())
    }

    pub(crate) fn report(self) -> ExitCode {
        let (code, message) = match self {
            Self::ClosedPipe => return ExitCode::SUCCESS,
            Self::Failed(message) => (1, message),
            Self::Usage(message) => (2, message),
        };
        let message = annotate(message).lines().map(printable).collect::<Vec<_>>().join("\n");
        // With standard error gone too, the code is all that is left to say it with.
        let _ = writeln!(io::stderr(), "{}", render(Level::ERROR, &message));
        ExitCode::from(code)
    }
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        let message = with_remedy(&error, error.remedy());
        if is_wrong_call(&error) { Self::Usage(message) } else { Self::Failed(message) }
    }
}

fn is_wrong_call(error: &Error) -> bool {
    use consumer::Error::{Client, Filter, Invalid, Setting};
    let of_client =
        |error| matches!(error, &client::Error::Setting(_) | &client::Error::Address(_));
    match error {
        Error::Client(error) | Error::Mirror(CopyError::Target(TargetError::Client(error))) => {
            of_client(error)
        }
        Error::Consumer(error)
        | Error::Receiver(receiver::Error::Consumer(error))
        | Error::Mirror(CopyError::Source(error)) => match error {
            Client(error) => of_client(error),
            _ => matches!(error, Setting(_) | Filter { .. } | Invalid(_)),
        },
        _ => matches!(error, Error::Receiver(receiver::Error::Setting(_))),
    }
}
