//! Collecting a line from a file or a pipe in bounded memory.

use std::io;

use crate::json_lines;

/// Above the base64 of 100 MiB, which is the largest request that a broker takes by default.
const MAX_LINE_BYTES: usize = 140 << 20;
/// Room for 64 MiB, the largest message that is fetched by default, with every byte as `\u0000`.
const MAX_ESCAPED_LINE_BYTES: usize = 400 << 20;
/// A line of this length is refused at once if it does not start as a JSON object does.
const CHECK_START_BYTES: usize = 1 << 20;

/// Grows the buffer of one line, and refuses a line that is too long before memory runs out.
///
/// Use a fresh copy for each line.
#[derive(Clone, Copy, Debug)]
pub struct LineLimit {
    max_bytes: usize,
    is_json: bool,
    /// How much of the line has been searched for escapes.
    searched: usize,
    /// How much shorter that part would be if each escape were one byte.
    escape_overhead: usize,
}

impl LineLimit {
    /// For a line of any bytes that becomes a record.
    pub const PLAIN: Self = Self::plain(MAX_LINE_BYTES);
    /// For a line of JSON, in which an escape counts as one byte.
    pub const JSON: Self = Self { is_json: true, ..Self::PLAIN };

    /// For a line of any bytes, with another limit.
    pub const fn plain(max_bytes: usize) -> Self {
        Self { max_bytes, is_json: false, searched: 0, escape_overhead: 0 }
    }

    /// Appends `more` to the unfinished `line`. It fails with [`io::ErrorKind::FileTooLarge`] if
    /// that line is already past the limit, or if there is no memory for more of it.
    pub fn extend(&mut self, line: &mut Vec<u8>, more: &[u8]) -> io::Result<()> {
        let mut grow = || {
            self.check(line)?;
            if line.capacity() - line.len() < more.len() {
                // Doubling could ask for far more than the longest line needs.
                line.try_reserve_exact(more.len().max(line.len() / 4)).map_err(|_| {
                    let len = line.len() >> 20;
                    format!("the line is longer than {len} MiB, and there is no memory for more")
                })?;
            }
            Ok(())
        };
        grow().map_err(|problem: String| io::Error::new(io::ErrorKind::FileTooLarge, problem))?;
        line.extend_from_slice(more);
        Ok(())
    }

    fn check(&mut self, line: &[u8]) -> Result<(), String> {
        if self.is_json && line.len() >= CHECK_START_BYTES {
            if self.searched == 0 {
                json_lines::check_start(line)?;
            }
            self.count_escapes(line);
        }
        let limit = match line.len() {
            len if len > MAX_ESCAPED_LINE_BYTES => MAX_ESCAPED_LINE_BYTES,
            len if len - self.escape_overhead > self.max_bytes => self.max_bytes,
            _ => return Ok(()),
        };
        Err(format!("the line is longer than {} MiB; check what ends the lines", limit >> 20))
    }

    fn count_escapes(&mut self, line: &[u8]) {
        // An escape that starts in the last five bytes may be unfinished, and is counted next time.
        let end = line.len() - 5;
        while self.searched < end {
            let Some(skipped) = memchr::memchr(b'\\', &line[self.searched..end]) else {
                self.searched = end;
                break;
            };
            let len = if line[self.searched + skipped + 1] == b'u' { 6 } else { 2 };
            self.searched += skipped + len;
            self.escape_overhead += len - 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Collects a payload of `count` times `unit`, in pieces that cut through escapes.
    fn collect(unit: &str, count: usize) -> io::Result<()> {
        let mut limit = LineLimit { max_bytes: 2 << 20, ..LineLimit::JSON };
        let (text, mut line) = (format!(r#"{{"payload":"{}"#, unit.repeat(count)), Vec::new());
        text.as_bytes().chunks(10_007).try_for_each(|more| limit.extend(&mut line, more))
    }

    #[test]
    fn an_escape_counts_as_one_byte() {
        for unit in ["a", r"\n", r"\\", r"\u0000"] {
            collect(unit, (2 << 20) - 20).unwrap();
            let error = collect(unit, (2 << 20) + 20_000).unwrap_err();
            assert!(error.to_string().contains("longer than 2 MiB"), "{unit}: {error}");
        }
    }
}
