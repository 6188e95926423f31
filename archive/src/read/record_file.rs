//! The records of one file or object, in either format.

use std::path::PathBuf;

use super::contents;
use super::lines::Lines;
use crate::error::Context;
use crate::location::open_file;
#[cfg(feature = "parquet")]
use crate::parquet::ParquetRows;
use crate::record::LocatedRecord;
use crate::{Error, Result, names};

pub(crate) enum RecordFile {
    Lines(Lines),
    #[cfg(feature = "parquet")]
    Parquet(Box<ParquetRows>),
}

/// Calls a method that the readers of all formats have.
macro_rules! each_format {
    ($file:expr, $reader:ident => $call:expr) => {
        match $file {
            Self::Lines($reader) => $call,
            #[cfg(feature = "parquet")]
            Self::Parquet($reader) => $call,
        }
    };
}

impl RecordFile {
    /// A file is read as Parquet if its name or its first bytes say so, and else as JSON lines.
    pub(crate) fn open(path: PathBuf) -> Result<Self> {
        let mut file = open_file(&path)?;
        let has_magic = contents::is_parquet(&mut file).context("read", &path)?;
        match has_magic || names::is_parquet(&path.to_string_lossy()) {
            false => Lines::open(path, file).map(Self::Lines),
            #[cfg(feature = "parquet")]
            true => Ok(Self::Parquet(Box::new(ParquetRows::open(path, file)?))),
            #[cfg(not(feature = "parquet"))]
            true => {
                let problem = std::io::Error::other("this build lacks the feature `parquet`");
                Err(problem).context("read", &path)
            }
        }
    }

    /// Goes to the next record, and says whether there is one.
    pub(crate) fn advance(&mut self) -> Result<bool> {
        each_format!(self, reader => reader.advance())
    }

    /// The present line or row, from 1.
    pub(crate) fn number(&self) -> u64 {
        each_format!(self, reader => reader.number)
    }

    pub(crate) fn record(&self) -> Result<LocatedRecord<'_>> {
        each_format!(self, reader => reader.record())
    }

    /// An error about the present record.
    pub(crate) fn error(&self, problem: String) -> Error {
        each_format!(self, reader => reader.error(problem))
    }
}
