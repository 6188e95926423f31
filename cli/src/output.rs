//! Writes records and text to standard output, and detects when its reader has gone.

use std::fmt::Display;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use kafka08::client::{Chunk, Record};
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::failure::{Failure, Outcome};
use crate::format::Format;
use crate::signals::with_grace_period;
use crate::unread::Channel;

/// Small enough to still be in the processor's cache when the kernel copies it.
const WRITE_BYTES: usize = 128 << 10;
/// A pipe takes a write of this length whole or not at all.
const SHORT_WRITE_BYTES: usize = 4 << 10;

/// Prints records. Nothing is certain to be written until [`flush`](Self::flush) has returned.
#[derive(Debug)]
pub(crate) struct Output {
    format: Format,
    buffer: Vec<u8>,
    /// Whether each record is written by itself.
    pub(crate) is_unbuffered: bool,
    /// The key of the records that [`chunk`](Self::chunk) prints, if it does not print all.
    pub(crate) only_key: Option<Vec<u8>>,
    /// How many records it has been given to print.
    pub(crate) printed: usize,
    pub(crate) meter: Option<Arc<Meter>>,
}

/// Counts the bytes that an [`Output`] has written, for a task that compares them with what the reader
/// has taken.
#[derive(Debug)]
pub(crate) struct Meter {
    pub(crate) channel: Channel,
    written: AtomicU64,
}

/// Prints and flushes `text`. Unlike `print!`, it does not panic on a closed pipe or a full disk.
pub(crate) fn print(text: impl Display) -> Outcome {
    write(text.to_string().as_bytes(), None)
}

/// If standard output is a pipe, enlarges it to hold a whole fetch, so that writer and reader block
/// less often. A group member does not call this: what is in the pipe at a rebalance or a signal
/// is printed again by the partition's next owner.
pub(crate) fn widen_pipe() {
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(io::stdout(), 1 << 20);
}

/// Resolves once the reader of standard output has closed it. A write would detect that too, but a
/// command may have nothing to write for days.
#[cfg(target_os = "linux")]
pub(crate) async fn closed() {
    use std::io::IsTerminal;
    use std::time::Duration;

    const CHECK_INTERVAL: Duration = Duration::from_millis(250);

    if io::stdout().is_terminal() {
        return std::future::pending().await;
    }
    loop {
        tokio::time::sleep(CHECK_INTERVAL).await;
        if !crate::unread::hangup_events().is_empty() {
            return;
        }
    }
}

/// Never resolves. On other systems, only the next write detects that the reader has gone.
#[cfg(not(target_os = "linux"))]
pub(crate) async fn closed() {
    std::future::pending().await
}

/// The failure of a command that was stopped while it waited for the reader of its output.
pub(crate) fn stalled() -> Failure {
    Failure::new("stopped while the output was not being read, so the output is incomplete")
}

impl Meter {
    pub(crate) fn new(channel: Channel) -> Self {
        Self { channel, written: AtomicU64::new(0) }
    }

    pub(crate) fn written(&self) -> u64 {
        self.written.load(Ordering::Acquire)
    }

    fn write_all(&self, stdout: &mut impl Write, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            let is_short = bytes.len() <= SHORT_WRITE_BYTES;
            let len = if is_short { bytes.len() } else { self.channel.next_write_len() };
            let (part, rest) = bytes.split_at(len.min(bytes.len()));
            stdout.write_all(part)?;
            self.written.fetch_add(part.len() as u64, Ordering::Release);
            bytes = rest;
        }
        Ok(())
    }
}

impl Output {
    pub(crate) fn new(format: Format) -> Self {
        let (buffer, is_unbuffered) = (Vec::new(), false);
        Self { format, buffer, is_unbuffered, only_key: None, printed: 0, meter: None }
    }

    #[inline]
    pub(crate) fn record(&mut self, record: &Record<'_>) -> Outcome {
        self.format.append(record, &mut self.buffer);
        self.printed += 1;
        if self.is_unbuffered || self.buffer.len() >= WRITE_BYTES { self.flush() } else { Ok(()) }
    }

    /// Prints a line that is not a record.
    pub(crate) fn json_line(&mut self, line: &impl serde::Serialize) -> Outcome {
        serde_json::to_writer(&mut self.buffer, line).map_err(Failure::new)?;
        self.buffer.push(b'\n');
        if self.buffer.len() >= WRITE_BYTES { self.flush() } else { Ok(()) }
    }

    pub(crate) fn flush(&mut self) -> Outcome {
        let written = write(&self.buffer, self.meter.as_deref());
        self.buffer.clear();
        written
    }

    /// Prints and flushes the records of `chunk`, `count` at most. It does so on another thread, so
    /// that it can give up on a reader that has stalled once `stop` is cancelled.
    pub(crate) async fn chunk(
        mut self,
        chunk: Chunk,
        count: usize,
        stop: &CancellationToken,
    ) -> Outcome<Self> {
        let key = self.only_key.clone();
        let printing = spawn_blocking(move || {
            let wanted = chunk.records().filter(|it| key.is_none() || it.key == key.as_deref());
            wanted.take(count).try_for_each(|record| self.record(&record))?;
            self.flush().map(|()| self)
        });
        with_grace_period(stop, printing).await.ok_or_else(stalled)?.map_err(Failure::new)?
    }
}

fn write(bytes: &[u8], meter: Option<&Meter>) -> Outcome {
    let written = with_stdout(|mut stdout| match meter {
        Some(meter) => meter.write_all(&mut stdout, bytes),
        None => stdout.write_all(bytes),
    });
    written.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
        // The reader of a Unix socket has closed it with bytes unread.
        io::ErrorKind::ConnectionReset if meter.is_some() => Failure::ClosedPipe,
        _ => Failure::new(format!("cannot write to standard output: {error}")),
    })
}

/// Writes through a `File`, because `Stdout` reports success even if the descriptor is not open for
/// writing.
#[cfg(unix)]
fn with_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let stdout = io::stdout().lock();
    write(&mut std::fs::File::from(std::os::fd::AsFd::as_fd(&stdout).try_clone_to_owned()?))
}

#[cfg(not(unix))]
fn with_stdout(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    write(&mut stdout).and_then(|()| stdout.flush())
}
