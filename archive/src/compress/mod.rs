//! Compressing files and Parquet pages.

pub(crate) mod gzip;
pub(crate) mod pool;

use std::io::Read;

use flate2::read::MultiGzDecoder;

/// How files are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None,
    /// With gzip, on all cores. The names end in `.jsonl.gz`.
    Gzip,
}

impl Compression {
    pub(crate) const ALL: [Self; 2] = [Self::None, Self::Gzip];

    pub(crate) fn decoder<'a>(self, input: impl Read + 'a) -> Box<dyn Read + 'a> {
        match self {
            Self::None => Box::new(input),
            Self::Gzip => Box::new(MultiGzDecoder::new(input)),
        }
    }
}
