//! Threads that each run a tokio runtime of their own, which the application cannot block.

use std::io;
use std::sync::mpsc;
use std::thread::{self, JoinHandle};

use tokio::runtime::{Builder, Handle};

/// Starts the thread `name`, which runs the future that `main` makes, and any task that is spawned on
/// the returned handle. The thread ends with that future, and drops the tasks.
pub fn spawn<F: Future>(
    name: &str,
    main: impl FnOnce() -> F + Send + 'static,
) -> io::Result<(Handle, JoinHandle<()>)> {
    let (report, started) = mpsc::channel();
    // The runtime is built on its thread, because dropping it within the caller's would panic.
    let run = move || match Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let _ = report.send(Ok(runtime.handle().clone()));
            runtime.block_on(async { main().await });
            // This does not wait for a name lookup that hangs.
            runtime.shutdown_background();
        }
        Err(cause) => _ = report.send(Err(cause)),
    };
    let thread = thread::Builder::new().name(name.to_owned()).spawn(run)?;
    Ok((started.recv().map_err(io::Error::other)??, thread))
}
