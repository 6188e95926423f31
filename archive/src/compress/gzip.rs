//! Gzip, for files of lines and for Parquet pages.

use std::io::{self, Write};

use flate2::write::GzEncoder;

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

/// Makes one gzip member of `bytes`.
pub(crate) fn compress(bytes: &[u8], level: u32) -> io::Result<Vec<u8>> {
    let mut member = GzEncoder::new(Vec::new(), flate2::Compression::new(level));
    member.write_all(bytes)?;
    member.finish()
}
