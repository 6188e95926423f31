//! Graceful shutdown on SIGINT and SIGTERM.

use std::sync::mpsc;
use std::{io, thread};

use kafka08_client::shutdown;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

/// Dropping one ends the thread that listens for signals.
static LISTENERS: Mutex<Vec<DropGuard>> = Mutex::new(Vec::new());

/// Returns a token that the first signal cancels. A second signal, or a command that takes too long
/// to shut down, ends the process with code 1.
///
/// The listener has its own thread and runtime for two reasons. All of the command's threads may be
/// blocked writing to pipes that nobody reads, and the command's error is printed after its runtime
/// has shut down.
pub(crate) fn stop_on_signal() -> io::Result<CancellationToken> {
    let (stop, finished) = (CancellationToken::new(), CancellationToken::new());
    LISTENERS.lock().push(finished.clone().drop_guard());
    let (token, (started, has_started)) = (stop.clone(), mpsc::channel());
    let listen = move || -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let signals = Signals::listen()?;
            let _ = started.send(());
            finished.run_until_cancelled(enforce_deadline(signals, stop)).await;
            Ok(())
        })
    };
    let listener = thread::Builder::new().name("kafka08-signals".to_owned()).spawn(listen)?;
    if has_started.recv().is_err() {
        listener.join().map_err(|_| io::Error::other("cannot listen for signals"))??;
    }
    Ok(token)
}

/// Cancels the forced exit of [`stop_on_signal`], since a program that embeds this one may keep
/// running after the command.
pub(crate) fn stop_listening() {
    LISTENERS.lock().clear();
}

async fn enforce_deadline(mut signals: Signals, stop: CancellationToken) {
    signals.next().await;
    stop.cancel();
    let _ = tokio::time::timeout(shutdown::PROGRAM_EXIT, signals.next()).await;
    // On another thread, because the write blocks if nobody reads standard error.
    let (reported, has_reported) = mpsc::channel();
    let _ = thread::Builder::new().spawn(move || {
        tracing::error!("stopped before the work in progress was finished");
        reported.send(())
    });
    let _ = has_reported.recv_timeout(shutdown::PROGRAM_LAST_MESSAGE);
    std::process::exit(1);
}

/// Awaits `work`. Returns `None` if it is still unfinished [`GRACE_PERIOD`] after `stop` is
/// cancelled.
pub(crate) async fn with_grace_period<F: Future>(
    stop: &CancellationToken,
    work: F,
) -> Option<F::Output> {
    tokio::select! {
        output = work => Some(output),
        () = async { stop.cancelled().await; tokio::time::sleep(shutdown::PROGRAM_FINISH_OUTPUT).await } => None,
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
