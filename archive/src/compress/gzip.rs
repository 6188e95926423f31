//! Compresses one file on all cores.

use std::io::{self, Write};

use flate2::write::GzEncoder;

use super::pool::OrderedJobs;

/// How hard gzip works, from 1, the fastest, to 9, which gives the smallest files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GzipLevel(u8);

impl GzipLevel {
    /// `None` unless `level` is from 1 to 9.
    pub fn new(level: u8) -> Option<Self> {
        (1..=9).contains(&level).then_some(Self(level))
    }

    pub(crate) fn get(self) -> u8 {
        self.0
    }
}

/// Level 2.
impl Default for GzipLevel {
    fn default() -> Self {
        Self(2)
    }
}

/// Compresses each buffer into a gzip member of its own. Members in a row are one gzip file.
pub(crate) struct ParallelGzip<W> {
    members: OrderedJobs<io::Result<Vec<u8>>>,
    level: u32,
    out: W,
}

impl<W: Write> ParallelGzip<W> {
    pub(crate) fn new(out: W, level: GzipLevel) -> io::Result<Self> {
        Ok(Self { members: OrderedJobs::new()?, level: level.get().into(), out })
    }

    /// Starts compressing `buffer`, and writes earlier members once every thread has enough to do.
    pub(crate) fn push(&mut self, buffer: Vec<u8>) -> io::Result<()> {
        let level = self.level;
        self.members.start(move || compress(&buffer, level));
        self.write_all_but(2 * self.members.threads())
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.write_all_but(0)
    }

    fn write_all_but(&mut self, newest: usize) -> io::Result<()> {
        self.members.finish_all_but(newest, |member| self.out.write_all(&member?))
    }
}

/// Makes one gzip member of `bytes`.
pub(crate) fn compress(bytes: &[u8], level: u32) -> io::Result<Vec<u8>> {
    let mut member = GzEncoder::new(Vec::new(), flate2::Compression::new(level));
    member.write_all(bytes)?;
    member.finish()
}
