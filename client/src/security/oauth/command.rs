//! Running the command that prints a token.
//!
//! It uses threads, because tokio's processes would put a signal handler into the user's program.

use std::io::{self, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Far more than any token, and an end to a command that never stops printing.
const LONGEST_OUTPUT_BYTES: u64 = 64 << 10;
const EXIT_POLL_INTERVAL: Duration = Duration::from_millis(2);

/// What the shell prints for `line`, which is killed after `limit`. Its standard error is this
/// process's own. No error quotes the command or its output.
pub(super) fn output(line: &str, limit: Duration) -> io::Result<String> {
    let (shell, flag) = if cfg!(windows) { ("cmd", "/C") } else { ("sh", "-c") };
    let mut command = Command::new(shell);
    let mut child =
        command.args([flag, line]).stdin(Stdio::null()).stdout(Stdio::piped()).spawn()?;
    let output = wait_for(&mut child, limit);
    if child.kill().is_ok() {
        child.wait()?;
    }
    output
}

fn wait_for(child: &mut Child, limit: Duration) -> io::Result<String> {
    let started = Instant::now();
    let too_slow = || {
        io::Error::other(format!(
            "it took more than {limit:?}, which is half of connect.timeout.ms"
        ))
    };
    let (stdout, (sender, receiver)) = (child.stdout.take().expect("it is piped"), mpsc::channel());
    let read = move || sender.send(io::read_to_string(stdout.take(LONGEST_OUTPUT_BYTES + 1)));
    thread::Builder::new().spawn(read)?;
    let output = receiver.recv_timeout(limit).map_err(|_| too_slow())??;
    if output.len() as u64 > LONGEST_OUTPUT_BYTES {
        return Err(io::Error::other(format!("it printed more than {LONGEST_OUTPUT_BYTES} bytes")));
    }
    loop {
        match child.try_wait()? {
            Some(status) if status.success() => return Ok(output),
            Some(status) => return Err(io::Error::other(format!("it ended with {status}"))),
            None if started.elapsed() > limit => return Err(too_slow()),
            None => thread::sleep(EXIT_POLL_INTERVAL),
        }
    }
}
