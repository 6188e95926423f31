//! SIGINT and SIGTERM, for the commands that have something to finish.

use std::io;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

/// The program is gone within 5 s of a signal, whatever it waits for.
const TIME_TO_FINISH: Duration = Duration::from_millis(4500);
/// The part of that for the work in hand. The rest is for committing and leaving.
const PATIENCE: Duration = Duration::from_secs(2);

/// From now on, a signal cancels the token that this returns. A second one, or a command that
/// takes too long to finish, ends the process with code 1.
pub(crate) fn stop_on_signal() -> io::Result<CancellationToken> {
    let (mut signals, stop) = (Signals::listen()?, CancellationToken::new());
    let token = stop.clone();
    tokio::spawn(async move {
        signals.next().await;
        stop.cancel();
        let _ = tokio::time::timeout(TIME_TO_FINISH, signals.next()).await;
        tracing::error!("stopped before the work in hand was finished");
        std::process::exit(1);
    });
    Ok(token)
}

/// The result of `work`, unless it is still unfinished a while after `stop` was cancelled.
pub(crate) async fn with_patience<F: Future>(
    stop: &CancellationToken,
    work: F,
) -> Option<F::Output> {
    tokio::select! {
        output = work => Some(output),
        () = async { stop.cancelled().await; tokio::time::sleep(PATIENCE).await } => None,
    }
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    fn listen() -> io::Result<Self> {
        use tokio::signal::unix::{SignalKind, signal};
        Ok(Self([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(windows)]
struct Signals(tokio::signal::windows::CtrlC);

#[cfg(windows)]
impl Signals {
    fn listen() -> io::Result<Self> {
        tokio::signal::windows::ctrl_c().map(Self)
    }

    async fn next(&mut self) {
        self.0.recv().await;
    }
}
