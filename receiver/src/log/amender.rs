//! How records, gaps and deleted topics change what a log remembers of each partition.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use futures::future::try_join_all;
use kafka08_client::{Fingerprint, Gap, Loss, LossCause, OnGap, TopicPartition};
use kafka08_consumer::{Admin, ResumeToken};

use super::entry::Amendment;
use super::history::{ReadHistory, union};
use super::state::LogState;
use crate::stored_chunk::StoredChunk;
use crate::{Error, Result};

/// Something that was learnt about a partition other than by receiving its records.
#[derive(Clone, Debug)]
pub enum Observation {
    /// It holds these offsets, and a drain is about to read them.
    Holds(TopicPartition, ResumeToken, Range<i64>),
    /// The group has read it up to this offset.
    ReadUpTo(TopicPartition, ResumeToken, i64),
    /// The cluster has lost these offsets before the group read them.
    LostUnread(ResumeToken, Loss),
    /// Reading stopped at this gap.
    Gap(Gap),
    /// A member has committed past this gap. If it was this one, the log has the gap already.
    PassedByGroup(Gap),
    /// Its truncations are dealt with: the sink keeps the earlier records, apart from the missing
    /// ones, and the group reads the cluster's from where the two diverged.
    Reconciled {
        /// The partition.
        partition: TopicPartition,
        /// The token that a claim would get now.
        token: ResumeToken,
        /// Where the group reads on.
        resumed: i64,
        /// The last record that the sink and the cluster share.
        last_common: Option<Fingerprint>,
        /// The offsets whose records neither of them has.
        missing: Vec<Range<i64>>,
    },
}

/// Works out the [`Amendment`] that some events make to a state.
pub(crate) struct Amender<'a> {
    state: &'a LogState,
    histories: BTreeMap<TopicPartition, ReadHistory>,
    amendment: Amendment,
}

impl Observation {
    /// The gap that `failure` reports, if it reports one.
    pub(crate) fn of_failure(failure: &Error) -> Option<Self> {
        use kafka08_client::Error::{Diverged, OffsetOutOfRange};
        let Error::Consumer(kafka08_consumer::Error::Client(error)) = failure else { return None };
        Some(Self::Gap(match error {
            OffsetOutOfRange { partition, offset, held } => {
                Gap::out_of_range(partition, *offset, held, OnGap::Skip.resume_at(*offset, held)?)
            }
            Diverged { partition, offset, .. } => {
                Gap::divergence(partition, offset + 1, offset + 1)
            }
            _ => return None,
        }))
    }
}

impl<'a> Amender<'a> {
    pub(crate) fn new(state: &'a LogState) -> Self {
        Self { state, histories: BTreeMap::new(), amendment: Amendment::default() }
    }

    /// Takes in a chunk that goes into a block, and the partition's end as the broker last gave it.
    pub(crate) fn receive(
        &mut self,
        chunk: &StoredChunk,
        skipped: Option<&Gap>,
        token: &Arc<[u8]>,
        known_end: Option<i64>,
    ) {
        let (partition, next) = (&chunk.partition, chunk.offsets.end);
        let truncation = skipped.filter(|skipped| !skipped.is_loss());
        self.history_under(partition, token, next).token = token.clone();
        if let Some(truncation) = truncation {
            self.note_truncation(truncation);
        }
        let history = self.history_under(partition, token, next);
        if let Some((first, last)) = chunk.first_and_last() {
            history.received = union(history.received.clone(), first..last.offset() + 1);
            history.last_record = Some(last);
        }
        history.unread = match truncation {
            Some(_) => next..next,
            None => next..history.unread.end.max(known_end.unwrap_or(next)).max(next),
        };
        history.last_record = history.last_record.filter(|_| truncation.is_none());
    }

    pub(crate) fn observe(&mut self, observation: Observation) {
        match observation {
            Observation::Reconciled { partition, token, resumed, last_common, missing } => {
                if self.history(&partition).is_some() {
                    let known = self.history_under(&partition, &token.to_bytes().into(), resumed);
                    known.received.end = known.received.end.min(resumed).max(known.received.start);
                    (known.last_record, known.unread) = (last_common, resumed..resumed);
                }
                self.rewrite_skips(&partition, |gap| match gap {
                    Gap::Divergence(_) => None,
                    Gap::Loss(loss)
                        if loss.offsets.end > resumed && !loss.cause.offsets_may_be_reused() =>
                    {
                        Some(Gap::Loss(Loss { cause: LossCause::Truncated, ..loss }))
                    }
                    Gap::Loss(_) => Some(gap),
                });
                let lose = |offsets| Gap::loss(&partition, offsets, LossCause::Truncated);
                self.amendment.skipped.extend(missing.into_iter().map(lose));
            }
            Observation::Holds(partition, token, held) => {
                let known = self.history(&partition).and_then(|known| known.resume_token());
                // A log that is pointed at the wrong cluster by mistake must not forget anything.
                if known.is_none_or(|known| known.has_same_group(&token)) {
                    let token = token.to_bytes().into();
                    let unread = &mut self.history_under(&partition, &token, held.start).unread;
                    if held.end > unread.end {
                        if unread.is_empty() {
                            unread.start = unread.end.max(held.start);
                        }
                        unread.end = held.end;
                    }
                }
            }
            Observation::ReadUpTo(partition, token, offset) => {
                if let Some(ReadHistory { unread, .. }) = self.history_of(&partition, &token) {
                    unread.start = offset.min(unread.end).max(unread.start);
                }
            }
            Observation::LostUnread(token, mut lost) => {
                let has_known_end = !lost.offsets.is_empty();
                if let Some(ReadHistory { unread, .. }) = self.history_of(&lost.partition, &token) {
                    // The group's offset can be behind what this log has received.
                    lost.offsets.start = lost.offsets.start.max(unread.start);
                    if !has_known_end {
                        lost.offsets.end = lost.offsets.start.max(unread.end);
                    }
                    unread.end = unread.end.min(lost.offsets.start);
                }
                if !(has_known_end && lost.offsets.is_empty()) {
                    self.amendment.skipped.push(Gap::Loss(lost));
                }
            }
            Observation::PassedByGroup(gap) if self.state.skipped.contains(&gap) => {}
            Observation::Gap(gap) | Observation::PassedByGroup(gap) => {
                if !gap.is_loss() {
                    self.note_truncation(&gap);
                }
                self.amendment.skipped.push(gap);
            }
        }
    }

    pub(crate) fn finish(self) -> Amendment {
        Amendment { histories: self.histories.into_values().collect(), ..self.amendment }
    }

    /// A partition that ends before the position has also lost all that was unread above that.
    fn note_truncation(&mut self, divergence: &Gap) {
        let (partition, offsets) = (divergence.partition(), divergence.offsets());
        let Some(ReadHistory { unread, .. }) = self.history(partition) else { return };
        let lost = offsets.start.max(unread.start)..unread.end;
        if offsets.end < offsets.start && !lost.is_empty() {
            unread.end = lost.start;
            self.amendment.skipped.push(Gap::loss(partition, lost, LossCause::Truncated));
        }
    }

    fn history(&mut self, partition: &TopicPartition) -> Option<&mut ReadHistory> {
        if !self.histories.contains_key(partition) {
            self.histories.insert(partition.clone(), self.state.histories.get(partition)?.clone());
        }
        self.histories.get_mut(partition)
    }

    fn history_of(
        &mut self,
        partition: &TopicPartition,
        token: &ResumeToken,
    ) -> Option<&mut ReadHistory> {
        self.history(partition).filter(|known| known.is_of_the_topic_of(&token.to_bytes()))
    }

    /// The history for the topic of `token`. If that is a new one, it starts with nothing unread
    /// below `next`, and what was missing of the topic that it replaces is lost permanently.
    fn history_under(
        &mut self,
        partition: &TopicPartition,
        token: &Arc<[u8]>,
        next: i64,
    ) -> &mut ReadHistory {
        let replaced = self.history(partition).filter(|known| !known.is_of_the_topic_of(token));
        let replaced = replaced
            .map(|known| std::mem::replace(known, ReadHistory::empty(partition, token, next)));
        if let Some(replaced) = replaced
            && let Some((now, then)) = ResumeToken::from_bytes(token).zip(replaced.resume_token())
            && now.is_recreated_since(&then)
        {
            self.rewrite_skips(partition, |gap| match gap {
                Gap::Loss(loss) if !loss.cause.offsets_may_be_reused() => {
                    Some(Gap::Loss(Loss { cause: LossCause::TopicDeleted, ..loss }))
                }
                gap => Some(gap),
            });
            if !replaced.unread.is_empty() {
                let lost = Gap::loss(partition, replaced.unread, LossCause::TopicDeleted);
                self.amendment.skipped.push(lost);
            }
        }
        let empty = || ReadHistory::empty(partition, token, next);
        self.histories.entry(partition.clone()).or_insert_with(empty)
    }

    fn rewrite_skips(&mut self, partition: &TopicPartition, rewrite: impl Fn(Gap) -> Option<Gap>) {
        let Amendment { cleared, skipped, .. } = &mut self.amendment;
        let is_ours = |each: &Gap| each.partition() == partition;
        let mut ours = Vec::from_iter(skipped.extract_if(.., |each| is_ours(each)));
        if !cleared.contains(partition) {
            cleared.push(partition.clone());
            ours.splice(..0, self.state.skipped.iter().filter(|each| is_ours(each)).cloned());
        }
        skipped.extend(ours.into_iter().filter_map(rewrite));
    }
}

/// What has become of the unread records of those `histories` whose topic has been deleted.
pub async fn find_deletions(admin: &Admin, histories: &[ReadHistory]) -> Result<Vec<Observation>> {
    let mut checks = Vec::new();
    for history @ ReadHistory { partition, unread, .. } in histories {
        let Some(token) = history.resume_token().filter(|_| !unread.is_empty()) else { continue };
        checks.push(async move {
            let lost = admin.unread_at_deletion(partition, &token, unread.clone()).await?;
            let Some(lost) = lost else { return Ok::<_, Error>(Vec::new()) };
            let mut found =
                vec![Observation::ReadUpTo(partition.clone(), token.clone(), lost.start)];
            if !lost.is_empty() {
                let (partition, cause) = (partition.clone(), LossCause::TopicDeleted);
                found
                    .push(Observation::LostUnread(token, Loss { partition, offsets: lost, cause }));
            }
            Ok(found)
        });
    }
    Ok(try_join_all(checks).await?.concat())
}
