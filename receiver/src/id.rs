//! The names of batches and blocks.

use std::fmt;
use std::time::{Duration, SystemTime};

/// Names one log, or one run of the plain receiver. Sources sort by their time of creation, and so
/// do the 20 hex digits that they print as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Source {
    pub(crate) created_ms: u64,
    pub(crate) nonce: u32,
}

/// Names a batch. It prints as the source, a dash and 12 digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct BatchId {
    /// The log or run that it comes from.
    pub source: Source,
    /// Its number there, from 0.
    pub sequence: u64,
}

/// Names a block. It prints as the source, a dash and 12 digits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct BlockId {
    /// The log or run that it comes from.
    pub source: Source,
    /// Its number there, from 0.
    pub sequence: u64,
}

impl Source {
    pub(crate) fn new() -> Self {
        // Not the thread's generator, which an application may have seeded.
        let nonce = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()) as u32;
        Self { created_ms: now_ms(), nonce }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:012x}{:08x}", self.created_ms, self.nonce)
    }
}

impl fmt::Display for BatchId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:012}", self.source, self.sequence)
    }
}

impl fmt::Display for BlockId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{:012}", self.source, self.sequence)
    }
}

/// Milliseconds since the epoch.
pub(crate) fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or(Duration::ZERO).as_millis() as u64
}
