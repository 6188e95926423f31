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
    let watch = move || -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let next_signal = listen()?;
            let _ = started.send(());
            finished.run_until_cancelled(enforce_deadline(next_signal, stop)).await;
            Ok(())
        })
    };
    let listener = thread::Builder::new().name("kafka08-signals".to_owned()).spawn(watch)?;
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

async fn enforce_deadline(mut next_signal: impl AsyncFnMut(), stop: CancellationToken) {
    next_signal().await;
    stop.cancel();
    let _ = tokio::time::timeout(shutdown::PROGRAM_EXIT, next_signal()).await;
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

/// Starts listening, and returns a function that waits for the next signal.
#[cfg(unix)]
fn listen() -> io::Result<impl AsyncFnMut()> {
    use tokio::signal::unix::{SignalKind, signal};

    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move || {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

#[cfg(windows)]
fn listen() -> io::Result<impl AsyncFnMut()> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move || _ = interrupt.recv().await)
}
