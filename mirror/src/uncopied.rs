//! Which of the source's records without a copy the target may have had, and removed.

use std::ops::Range;

use kafka08_client::Error;

use crate::History;
use crate::source_records::{Key, SourceRecords};

/// A count of offsets in a row at which the target has no record.
///
/// A mirror or a load leaves none of the target's offsets out, so each of these had a copy that has
/// been removed. It explains one record without a copy, and no more.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Emptied(u64);

/// Goes through the source's records at offsets from which the target has no copy.
pub(crate) struct Uncopied<'a> {
    pub(crate) offsets: Range<i64>,
    /// The target's emptied offsets where the copies would be.
    pub(crate) emptied: Emptied,
    /// The records that this lists as skipped are passed over.
    pub(crate) history: Option<&'a History>,
}

/// A record of the source that has no copy.
pub(crate) struct Absent {
    pub(crate) offset: i64,
    pub(crate) key: Key,
    /// Whether an emptied offset was left to explain it.
    pub(crate) is_explained: bool,
}

impl Emptied {
    /// Counts the target's `offsets` as emptied too.
    pub(crate) fn and(self, offsets: Range<i64>) -> Self {
        Self(self.0 + offsets.end.max(offsets.start).abs_diff(offsets.start))
    }

    pub(crate) fn is_used_up(self) -> bool {
        self.0 == 0
    }

    /// Uses up an offset for each of `count` records, and says whether there were enough.
    pub(crate) fn explain(&mut self, count: u64) -> bool {
        let left = self.0.checked_sub(count);
        self.0 = left.unwrap_or(0);
        left.is_some()
    }
}

impl Uncopied<'_> {
    pub(crate) async fn next(
        &mut self,
        source: &mut impl SourceRecords,
    ) -> Result<Option<Absent>, Error> {
        let Self { offsets, emptied, history } = self;
        loop {
            offsets.start = history.map_or(offsets.start, |it| it.after_skips(offsets.start));
            if offsets.is_empty() {
                return Ok(None);
            }
            let found = source.keyed_from(offsets.start).await?;
            let Some((record, key)) = found.filter(|(it, _)| it.offset() < offsets.end) else {
                return Ok(None);
            };
            let offset = record.offset();
            offsets.start = offset + 1;
            if !history.is_some_and(|history| history.lists(offset)) {
                return Ok(Some(Absent { offset, key, is_explained: emptied.explain(1) }));
            }
        }
    }
}
