//! Looking records up in one partition of the source, in the order of their offsets.

use std::ops::Range;

use kafka08_client::verify::{Extras, Next, SourceCursor};
use kafka08_client::{Error, Fingerprint};

use crate::History;

/// What compaction goes by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Key {
    pub(crate) hash: u64,
    pub(crate) is_tombstone: bool,
}

/// The records of a source partition, up to a fixed end.
pub(crate) trait SourceRecords {
    /// The first record at or after `offset`, which must not be below that of an earlier call.
    async fn keyed_from(&mut self, offset: i64) -> Result<Option<(Fingerprint, Key)>, Error>;

    /// The same, without its key.
    async fn first_from(&mut self, offset: i64) -> Result<Option<Fingerprint>, Error> {
        Ok(self.keyed_from(offset).await?.map(|(record, _)| record))
    }

    /// Whether the source's record at the offset of `copy` is equal to it, if there is one.
    async fn is_equal(&mut self, copy: Fingerprint) -> Result<Option<bool>, Error> {
        let found = self.first_from(copy.offset()).await?;
        Ok(found.filter(|record| record.offset() == copy.offset()).map(|record| record == copy))
    }

    /// The time and the headers of the record that was found last.
    fn extras(&self) -> Extras {
        Extras::default()
    }

    /// Whether `offset`, which was asked for last and has no record, belongs to a transaction.
    fn is_aborted(&self, _offset: i64) -> bool {
        false
    }

    /// The partition's first offset. It rises if retention overtakes the reading.
    fn first_held(&self) -> i64;

    /// The first offsets that `skip.corrupt.messages` made it pass over.
    fn unreadable(&self) -> Option<Range<i64>> {
        None
    }
}

/// A partition's records without those in the ranges that its history lists as skipped.
pub(crate) struct Unskipped<'a, S>(pub(crate) S, pub(crate) Option<&'a History>);

impl<S: SourceRecords> SourceRecords for Unskipped<'_, S> {
    async fn keyed_from(&mut self, mut offset: i64) -> Result<Option<(Fingerprint, Key)>, Error> {
        let Self(source, history) = self;
        loop {
            // A corrupt message is not even read.
            offset = history.map_or(offset, |it| it.after_skips(offset.max(source.first_held())));
            match source.keyed_from(offset).await? {
                Some((record, _)) if history.is_some_and(|it| it.lists(record.offset())) => {
                    offset = record.offset() + 1;
                }
                found => return Ok(found),
            }
        }
    }

    fn extras(&self) -> Extras {
        self.0.extras()
    }

    fn is_aborted(&self, offset: i64) -> bool {
        self.0.is_aborted(offset)
    }

    fn first_held(&self) -> i64 {
        self.0.first_held()
    }
}

impl SourceRecords for SourceCursor {
    async fn keyed_from(&mut self, mut offset: i64) -> Result<Option<(Fingerprint, Key)>, Error> {
        loop {
            match self.seek(offset).await? {
                Next::Record { record, key_hash: hash, is_tombstone } => {
                    return Ok(Some((record, Key { hash, is_tombstone })));
                }
                Next::Unreadable { offsets, .. } => offset = offsets.end,
                Next::End => return Ok(None),
            }
        }
    }

    fn extras(&self) -> Extras {
        Self::extras(self)
    }

    fn is_aborted(&self, offset: i64) -> bool {
        self.transactional(&(offset..offset + 1)) > 0
    }

    fn first_held(&self) -> i64 {
        self.held().start
    }

    fn unreadable(&self) -> Option<Range<i64>> {
        self.first_unreadable()
    }
}

/// A partition's first offset and its records, for tests. Bit 1 of a record's hash marks a
/// tombstone, and the bits above it are its key.
#[cfg(test)]
pub(crate) struct ListedRecords(pub(crate) i64, pub(crate) Vec<Fingerprint>);

#[cfg(test)]
impl SourceRecords for ListedRecords {
    async fn keyed_from(&mut self, offset: i64) -> Result<Option<(Fingerprint, Key)>, Error> {
        // As in the real one, what has been passed is gone.
        self.1.retain(|record| record.offset() >= offset);
        let key = |hash: u64| Key { hash: hash >> 2, is_tombstone: hash & 2 != 0 };
        Ok(self.1.first().map(|record| (*record, key(record.hash()))))
    }

    fn first_held(&self) -> i64 {
        self.0
    }
}
