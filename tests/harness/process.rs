//! Child processes that cannot outlive their test.

use std::io::{Read, Write};
use std::process::{Child, Command, ExitStatus, Output, Stdio};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::Mutex;

use super::watchdog::Watchdog;
use super::{wait_for, wait_until};

const LOG_LINES_SHOWN: usize = 40;

/// A child process, killed when this is dropped or the tests end.
///
/// Its output is collected in memory as it comes, so it never waits for the test to read. If the
/// test fails, the end of its standard error is printed.
#[derive(Debug)]
pub struct Process {
    name: String,
    child: Child,
    stdout: Capture,
    stderr: Capture,
    /// How much of the standard output has been returned as lines.
    consumed: usize,
    /// Removed once the child is reaped, because its pid may then be reused.
    watchdog: Option<Watchdog>,
}

/// A signal for [`Process::signal`].
#[derive(Clone, Copy, Debug)]
pub enum Signal {
    Kill,
    Term,
    Int,
    Stop,
    Cont,
}

impl Process {
    /// Starts `command` with pipes for all three standard streams.
    pub fn spawn(command: &mut Command) -> Self {
        Self::spawn_as(format!("{command:?}"), command)
    }

    /// Runs `command` on `input` and returns its standard output. It must succeed.
    pub async fn stdout_of(command: &mut Command, input: &[u8]) -> Vec<u8> {
        let mut process = Self::spawn(command);
        process.write(input);
        let output = process.finish().await;
        assert!(output.status.success(), "{} ended with {}", process.name, output.status);
        output.stdout
    }

    /// Writes to its standard input.
    pub fn write(&mut self, input: &[u8]) {
        let stdin = self.child.stdin.as_mut().expect("the input is still open");
        stdin.write_all(input).unwrap_or_else(|error| panic!("writing to {}: {error}", self.name));
    }

    /// The next line of its standard output, if a whole one has arrived.
    pub fn try_line(&mut self) -> Option<String> {
        let stdout = self.stdout.bytes.lock();
        let unread = &stdout[self.consumed..];
        let length = unread.iter().position(|&byte| byte == b'\n')?;
        self.consumed += length + 1;
        Some(String::from_utf8_lossy(&unread[..length]).into_owned())
    }

    /// Waits for the next line of its standard output.
    pub async fn line(&mut self) -> String {
        wait_for(&format!("{} prints a line", self.name), async || {
            let ended = self.stdout.ended();
            let line = self.try_line();
            assert!(line.is_some() || !ended, "{} ended early:\n{}", self.name, self.stderr());
            line
        })
        .await
    }

    /// Its standard error so far.
    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&self.stderr.bytes.lock()).into_owned()
    }

    pub fn signal(&mut self, signal: Signal) {
        assert!(self.status().is_none(), "{} ended before the signal {signal:?}", self.name);
        self.signal_if_running(signal);
    }

    /// As [`Self::signal`], for a process that may end by itself at any moment.
    pub fn signal_if_running(&mut self, signal: Signal) {
        if self.status().is_none() {
            self.send_signal(signal);
        }
    }

    /// The process must not have been reaped, since its id may then be another's.
    pub(crate) fn send_signal(&self, signal: Signal) {
        assert!(self.watchdog.is_some(), "{} has ended", self.name);
        let kill = format!("kill -s {} {}", format!("{signal:?}").to_uppercase(), self.child.id());
        let status = Command::new("bash").args(["-c", &kill]).status();
        assert!(status.is_ok_and(|status| status.success()), "`{kill}` failed");
    }

    /// How it ended, or `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("the child's status")?;
        self.watchdog = None;
        Some(status)
    }

    /// Closes its input, waits for it to end, and returns everything it printed.
    pub async fn finish(&mut self) -> Output {
        self.child.stdin = None;
        let what = format!("{} ends", self.name);
        wait_until(&what, async || self.stdout.ended() && self.stderr.ended()).await;
        Output {
            status: wait_for(&what, async || self.status()).await,
            stdout: self.stdout.bytes.lock().clone(),
            stderr: self.stderr.bytes.lock().clone(),
        }
    }

    pub(super) fn spawn_as(name: String, command: &mut Command) -> Self {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().unwrap_or_else(|error| {
            panic!("cannot start {:?}: {error}. Is it installed?", command.get_program())
        });
        Self {
            name,
            watchdog: Some(Watchdog::killing(child.id())),
            stdout: Capture::start(child.stdout.take().expect("a pipe")),
            stderr: Capture::start(child.stderr.take().expect("a pipe")),
            consumed: 0,
            child,
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        self.watchdog = None;
        let _ = self.child.wait();

        let log = self.stderr();
        if thread::panicking() && !log.is_empty() {
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("--- standard error of {} ---\n{}", self.name, tail.join("\n"));
        }
    }
}

/// Drains a pipe on a thread, since a process may outlive the runtime that started it.
#[derive(Debug)]
struct Capture {
    bytes: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Capture {
    fn start(mut pipe: impl Read + Send + 'static) -> Self {
        let bytes = Arc::new(Mutex::new(Vec::new()));
        let sink = Arc::clone(&bytes);
        let reader = thread::spawn(move || {
            let mut buffer = [0; 64 * 1024];
            while let Ok(length @ 1..) = pipe.read(&mut buffer) {
                sink.lock().extend_from_slice(&buffer[..length]);
            }
        });
        Self { bytes, reader }
    }

    fn ended(&self) -> bool {
        self.reader.is_finished()
    }
}
