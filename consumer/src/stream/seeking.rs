//! A stream whose application says where each partition is read from.

use std::collections::HashMap;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures::{Stream, StreamExt};
use kafka08_client::fetch::FetchEvent;
use kafka08_client::{Fingerprint, TopicPartition};

use super::{LeasedChunk, MessageStream};
use crate::member::Notice;
use crate::{Lease, Result};

/// A [`MessageStream`] for an application that keeps its own positions, and may have to go back to
/// them at any time. It announces each claim, and reads a partition only after a
/// [`seek`](Self::seek). Nothing is done until [`Lease::mark_all_done_before`] says so.
///
/// It is a [`Stream`] of [`SeekingEvent`]s. An error means that the member has left its group.
#[doc(hidden)]
#[derive(Debug)]
pub struct SeekingStream {
    inner: MessageStream,
    claims: HashMap<TopicPartition, Claim>,
}

/// What a [`SeekingStream`] reports.
#[doc(hidden)]
#[derive(Debug)]
#[non_exhaustive]
pub enum SeekingEvent {
    /// The member now owns a partition, until the lease [has ended](Lease::ended).
    Claimed(Lease),
    /// The next records since the partition's latest seek.
    Chunk(LeasedChunk),
    /// An error has stopped the partition until its next seek.
    Failed(Lease, kafka08_client::Error),
}

#[derive(Debug)]
struct Claim {
    lease: Lease,
    is_wanted: bool,
}

impl MessageStream {
    /// Leaves it to the application to say where each partition is read from. Call it before
    /// reading.
    #[doc(hidden)]
    pub fn seeking(self) -> SeekingStream {
        SeekingStream { inner: self.untracked(), claims: HashMap::new() }
    }
}

impl SeekingStream {
    /// Reads the partition of `lease` from `offset`, and marks everything before that as done. If
    /// `last_record` is given, the partition fails unless that record is unchanged or removed.
    ///
    /// The lease stays the same. So stop all work on earlier chunks first: marking one as done after
    /// a seek backwards would commit past records that have not been processed again.
    ///
    /// It does nothing if the lease has ended or is another stream's.
    pub fn seek(&mut self, lease: &Lease, offset: i64, last_record: Option<Fingerprint>) {
        if self.restart(lease, true) {
            lease.move_to(offset, last_record);
            self.inner.follow(lease.clone());
        }
    }

    /// Stops reading the partition of `lease` until its next seek. Records that were delivered and
    /// are not done count as unread again, so a rebalance does not wait for them.
    pub fn suspend(&mut self, lease: &Lease) {
        if self.restart(lease, false) {
            let done = lease.done();
            lease.move_to(done, lease.fingerprint_before(done));
        }
    }

    /// Ends the partition's present fetch. Returns whether `lease` is this stream's.
    fn restart(&mut self, lease: &Lease, is_wanted: bool) -> bool {
        let Some(claim) = self.claim_of(lease) else { return false };
        claim.is_wanted = is_wanted;
        self.inner.partitions.remove(lease.partition());
        self.inner.fetches.remove(lease.partition());
        true
    }

    fn claim_of(&mut self, lease: &Lease) -> Option<&mut Claim> {
        self.claims.get_mut(lease.partition()).filter(|claim| claim.lease == *lease)
    }

    /// Follows a change in `lease`, and returns whether it is a new claim.
    fn follow(&mut self, lease: &Lease) -> bool {
        match self.claim_of(lease).map(|claim| claim.is_wanted) {
            Some(_) if lease.is_ended() => {
                self.restart(lease, false);
                self.claims.remove(lease.partition());
            }
            Some(true) => self.inner.follow(lease.clone()),
            None if !lease.is_ended() => {
                let claim = Claim { lease: lease.clone(), is_wanted: false };
                self.claims.insert(lease.partition().clone(), claim);
                return self.restart(lease, false);
            }
            _ => {}
        }
        false
    }
}

impl Stream for SeekingStream {
    type Item = Result<SeekingEvent>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            while let Poll::Ready(notice) = self.inner.notices.poll_recv(cx) {
                match notice {
                    Some(Notice::Changed(lease)) if self.follow(&lease) => {
                        return Poll::Ready(Some(Ok(SeekingEvent::Claimed(lease))));
                    }
                    Some(Notice::Changed(_) | Notice::ChunkDropped(_)) => {}
                    Some(Notice::Failed(error)) => return Poll::Ready(Some(Err(error))),
                    None => return Poll::Ready(None),
                }
            }
            let Some(event) = ready!(self.inner.fetches.poll_next_unpin(cx)) else {
                return Poll::Pending;
            };
            let Some(claim) = self.claims.get(event.partition()) else { continue };
            let lease = claim.lease.clone();
            match event {
                FetchEvent::Chunk(chunk) => {
                    let leased = LeasedChunk { chunk, lease };
                    if self.inner.hand_out(&leased, false) {
                        return Poll::Ready(Some(Ok(SeekingEvent::Chunk(leased))));
                    }
                }
                FetchEvent::Failed(_, error) if !lease.is_ended() => {
                    self.restart(&lease, false);
                    return Poll::Ready(Some(Ok(SeekingEvent::Failed(lease, error))));
                }
                _ => {}
            }
        }
    }
}
