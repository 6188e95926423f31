//! Noticing that the application has let go of a chunk.

use std::ops::Range;
use std::sync::Arc;

use kafka08_client::Chunk;
use parking_lot::Mutex;

use super::Lease;
use crate::member::StreamGuard;

/// Shared by the lease that comes with one chunk, and by that lease's clones. The chunk can be
/// marked for as long as any of them exists.
pub(super) struct ChunkGuard {
    lease: Lease,
    offsets: Range<i64>,
    has_records: bool,
    is_gap: bool,
    /// Held until the chunk is done, so that a dropped stream keeps its partitions for that long.
    stream: Mutex<Option<Arc<StreamGuard>>>,
}

impl Lease {
    /// The lease to give to the application with `chunk`.
    pub(crate) fn guarding(&self, chunk: &Chunk, stream: Arc<StreamGuard>) -> Self {
        let guard = ChunkGuard {
            lease: self.unguarded(),
            offsets: chunk.offsets(),
            has_records: !chunk.messages.is_empty(),
            is_gap: chunk.gap.is_some(),
            stream: Mutex::new(Some(stream)),
        };
        Self { shared: self.shared.clone(), chunk: Some(Arc::new(guard)) }
    }

    pub(super) fn unguarded(&self) -> Self {
        Self { shared: self.shared.clone(), chunk: None }
    }
}

impl ChunkGuard {
    /// Whether `offsets` are this chunk's, and it was marked before. After a truncation a second
    /// mark would otherwise finish the records that took those offsets.
    pub(super) fn has_finished(&self, offsets: &Range<i64>) -> bool {
        self.offsets == *offsets && self.stream.lock().is_none()
    }

    /// To be called after `offsets` were marked through this chunk's lease.
    pub(super) fn note_marked(&self, offsets: &Range<i64>) {
        if self.offsets == *offsets || self.lease.is_finished(&self.offsets) {
            let stream = self.stream.lock().take();
            if stream.is_some() && self.is_gap {
                self.lease.commit_past_gap();
            }
        }
    }
}

impl Drop for ChunkGuard {
    fn drop(&mut self) {
        let Some(stream) = self.stream.get_mut().clone() else { return };
        if !self.has_records {
            self.lease.finish(self.offsets.clone());
            self.note_marked(&self.offsets);
        } else if !self.lease.is_finished(&self.offsets) {
            self.lease.update(|state| state.progress.note_dropped(self.offsets.clone()));
            if !self.lease.is_revoked() {
                stream.note_dropped_chunk(&self.lease, self.offsets.clone());
            }
        }
    }
}
