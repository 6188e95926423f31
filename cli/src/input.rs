//! Reads lines from files or standard input. Reading happens on its own thread, so that a blocked
//! read does not delay the response to a signal.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};

use kafka08_archive::{LineLimit, json_lines};
use memchr::memmem::Finder;
use tokio::sync::mpsc;

type Reader = Box<dyn Read + Send>;
type LineBuffers = mpsc::Receiver<io::Result<LineBuffer>>;

const READ_BYTES: usize = 256 << 10;

/// Where lines come from. The path `-` is standard input.
#[derive(Clone, Debug)]
pub(crate) struct Input(pub(crate) PathBuf);

/// A buffer of complete lines.
pub(crate) struct LineBuffer {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    delimiter_len: usize,
}

impl Input {
    /// Whether this is a regular file, which can be read twice. Fails if it cannot be read at all.
    pub(crate) fn is_regular_file(&self) -> io::Result<bool> {
        if is_stdin(&self.0) {
            return Ok(false);
        }
        match self.0.metadata()? {
            found if found.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            found if found.is_file() => File::open(&self.0).map(|_| true),
            _ => Ok(false),
        }
    }

    /// Yields lines as soon as they arrive. `delimiter` must not be empty. The last line need not
    /// end with it.
    pub(crate) fn lines(&self, delimiter: &[u8], limit: LineLimit) -> LineBuffers {
        self.read(delimiter, limit, Ok)
    }

    /// Like [`lines`](Self::lines), but accepts gzip. Plain input cannot, because a plain line may
    /// start with any bytes, including gzip's magic number.
    pub(crate) fn json_lines(&self) -> LineBuffers {
        self.read(b"\n", LineLimit::JSON, json_lines::uncompressed)
    }

    fn read(
        &self,
        delimiter: &[u8],
        limit: LineLimit,
        unwrap: fn(Reader) -> io::Result<Reader>,
    ) -> LineBuffers {
        let (sender, blocks) = mpsc::channel(2);
        let (input, delimiter) = (self.clone(), Finder::new(delimiter).into_owned());
        let failures = sender.clone();
        let read = move || {
            let emit = |block| sender.blocking_send(Ok(block)).is_ok();
            let read = || split(input.open().and_then(unwrap)?, &delimiter, limit, emit);
            // Report a panic as an error. Otherwise the closed channel would look like the end of
            // the input.
            let died = |_| Err(io::Error::other("the thread that reads it panicked"));
            if let Err(error) = catch_unwind(AssertUnwindSafe(read)).unwrap_or_else(died) {
                let _ = sender.blocking_send(Err(error));
            }
        };
        if let Err(error) = std::thread::Builder::new().spawn(read) {
            let _ = failures.try_send(Err(error));
        }
        blocks
    }

    fn open(&self) -> io::Result<Reader> {
        Ok(if is_stdin(&self.0) { Box::new(io::stdin()) } else { Box::new(File::open(&self.0)?) })
    }
}

pub(crate) fn is_stdin(path: &Path) -> bool {
    path == Path::new("-")
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if is_stdin(&self.0) { f.write_str("standard input") } else { self.0.display().fmt(f) }
    }
}

impl LineBuffer {
    /// The lines, without their delimiters.
    pub(crate) fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let mut next = 0;
        self.ends.iter().map(move |&end| {
            &self.bytes[std::mem::replace(&mut next, end + self.delimiter_len)..end]
        })
    }
}

/// Passes buffers of lines to `emit`, until the input ends or `emit` returns false.
fn split(
    mut input: impl Read,
    delimiter: &Finder<'_>,
    limit: LineLimit,
    mut emit: impl FnMut(LineBuffer) -> bool,
) -> io::Result<()> {
    let delimiter_len = delimiter.needle().len();
    let (mut bytes, mut scratch) = (Vec::new(), vec![0; READ_BYTES]);
    let mut this_line = limit;
    loop {
        // The previous read may have ended in the middle of a delimiter.
        let unsearched = bytes.len().saturating_sub(delimiter_len - 1);
        match input.read(&mut scratch) {
            Ok(0) => break,
            Ok(len) => this_line.extend(&mut bytes, &scratch[..len])?,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => return Err(error),
        }
        let ends = delimiter.find_iter(&bytes[unsearched..]).map(|end| unsearched + end);
        let ends: Vec<_> = ends.collect();
        if let Some(last) = ends.last() {
            this_line = limit;
            let rest = bytes.split_off(last + delimiter_len);
            if !emit(LineBuffer { bytes: std::mem::replace(&mut bytes, rest), ends, delimiter_len })
            {
                return Ok(());
            }
        }
    }
    if !bytes.is_empty() {
        emit(LineBuffer { ends: vec![bytes.len()], bytes, delimiter_len });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_of_the_reading_thread_is_not_the_end_of_the_input() {
        let mut blocks = Input("-".into()).read(b"\n", LineLimit::PLAIN, |_| panic!("a bug"));
        assert!(matches!(blocks.blocking_recv(), Some(Err(_))));
    }

    #[test]
    fn lines_are_the_same_wherever_a_read_ends() {
        let text = b"a||||b|c|||d";
        for cut in 0..text.len() {
            let mut lines = Vec::new();
            let collect = |block: LineBuffer| {
                lines.extend(block.lines().map(|line| String::from_utf8_lossy(line).into_owned()));
                true
            };
            split(text[..cut].chain(&text[cut..]), &Finder::new("||"), LineLimit::PLAIN, collect)
                .unwrap();
            assert_eq!(lines, ["a", "", "b|c", "|d"], "cut at {cut}");
        }
    }
}
