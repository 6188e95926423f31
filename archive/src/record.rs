//! A record as the reader of any format gives it.

use std::borrow::Cow;

use kafka08_client::Fingerprint;

/// The highest offset that is accepted, so that the offset after it does not overflow.
pub(crate) const LAST_OFFSET: i64 = i64::MAX - 1;

/// A record with its topic, partition and offset.
pub(crate) struct LocatedRecord<'a> {
    pub(crate) topic: Cow<'a, str>,
    pub(crate) partition: i32,
    pub(crate) offset: i64,
    pub(crate) key: Option<Cow<'a, [u8]>>,
    pub(crate) value: Option<Cow<'a, [u8]>>,
}

impl LocatedRecord<'_> {
    /// The hash of its key and value, as in a [`Fingerprint`].
    pub(crate) fn hash(&self) -> u64 {
        Fingerprint::of_parts(self.offset, self.key.as_deref(), self.value.as_deref()).hash()
    }
}
