//! Where a mirror goes on in a partition. The target's last record decides. If the target has
//! deleted that, the history and the group's offset stand in for it, provided that they agree.

use std::ops::Range;

use kafka08_client::{Fingerprint, FingerprintCheck, LossCause, TopicPartition};

use super::holes::Loaded;
use super::tail::{Last, Tail};
use crate::clusters::Clusters;
use crate::history::{Anchor, StoredHistory};
use crate::origin::TopicPair;
use crate::target_records::FETCH_BYTES;
use crate::{CopyError, History, Refusal};

/// The choices of the mirror's user.
#[derive(Clone, Debug, Default)]
pub(crate) struct Policy {
    pub(crate) group: String,
    pub(crate) keeps_offsets: bool,
    pub(crate) skips_gaps: bool,
    pub(crate) skips_rejected: bool,
    pub(crate) keeps_times: bool,
    pub(crate) accepts_repeats: bool,
}

/// How far the group is known to have mirrored.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct GroupPosition {
    pub(crate) next: i64,
    pub(crate) last: Option<Fingerprint>,
}

/// Where to go on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Resume {
    /// The target partition's end.
    pub(crate) end: i64,
    /// The source's offset of the next record to copy.
    pub(crate) next: i64,
    /// A copied record that the source must still have, unless it has removed it.
    pub(crate) last: Option<Fingerprint>,
    /// Whether the target must first be padded up to `next`, and that padding deleted.
    pub(crate) pads: bool,
    /// What must be stored before anything is written.
    pub(crate) history: History,
}

/// A partition as it was found on both sides.
#[derive(Debug)]
pub(crate) struct Found {
    pub(crate) resume: Resume,
    /// A loss that the policy does not allow.
    pub(crate) refusal: Option<Refusal>,
    pub(crate) held: Range<i64>,
    pub(crate) tail: Tail,
    pub(crate) stored: StoredHistory,
}

/// Looks at both sides of a partition of `pair`, and changes nothing.
pub(crate) async fn find(
    clusters: &impl Clusters,
    pair: &TopicPair,
    partition: &TopicPartition,
    policy: &Policy,
    group: GroupPosition,
) -> Result<Found, CopyError> {
    pair.check_not_cut_over()?;
    // Another member may be copying meanwhile. In this order, a record that is below `held` and not
    // in the tail was really missed, and padding in the tail is always explained by the history.
    let held = clusters.source_offsets(partition).await?;
    let read = |offsets| clusters.read_target(partition, offsets, FETCH_BYTES);
    let tail = match pair.target.has(partition) {
        true => Box::pin(Tail::behind_repeats(clusters.target_end(partition).await?, read)).await?,
        false => Ok((Tail::EMPTY, None)),
    };
    let repeats = tail.as_ref().ok().and_then(|(_, repeats)| repeats.clone());
    let tail = tail.map(|(tail, _)| tail);
    let stored = clusters.read_history(partition).await?;
    // A partition that ends as its history says needs no second look at the topic. Anything else may
    // be the work of a recreation or a load since `pair` was read.
    let is_as_known = pair.target.history(&stored).zip(tail.as_ref().ok()).is_some_and(|(known, tail)| {
        matches!(tail.last, Last::Copy(last) if known.next_at(tail.end) == Some(last.offset() + 1))
    });
    let state =
        if is_as_known { pair.target.clone() } else { pair.confirm(clusters).await?.target };
    let known = state.history(&stored);
    let first_owed = state.first_loaded(partition).map_or(held.start, |it| it.min(held.start));
    let after = |tail| Ok((tail, Resume::after(tail, known.clone(), group, first_owed, policy)?));
    let (tail, mut resume) = tail.and_then(after).map_err(|refusal| refusal.of(partition))?;
    resume.history.topic_id = state.id();
    if let Some(Range { start, end }) = repeats {
        resume.history.repeated.get_or_insert(start..end).end = end;
    }
    resume.history.loads_checked_to = resume.history.loads_checked_to.min(tail.end);
    if let Some(record) = resume.record_to_check(&held) {
        let offset = record.offset();
        match clusters.check_record(partition, record).await? {
            FingerprintCheck::PastTheEnd { end } => {
                resume.history.note_truncation(end..resume.next)
            }
            FingerprintCheck::Different if resume.last.is_some() => {
                resume.history.note_truncation(offset..resume.next);
            }
            _ => {}
        }
    }
    let loaded = Loaded { partition, state: &state, known: known.as_ref(), tail };
    let checked = loaded.check(clusters, &mut resume.history, policy.skips_gaps).await?;
    // A topic that was recreated meanwhile would look truncated.
    if checked.is_err() || resume.history.has_truncation() {
        pair.confirm(clusters).await?;
    }
    // The history must not be stored, since it would then vouch for these copies.
    checked.map_err(|refusal| refusal.of(partition))?;
    let had_more =
        known.is_some_and(|it| (it.is_written && tail.end == 0) || it.anchor.target > tail.end);
    let had_more = had_more || (tail.end == 0 && first_owed < held.start);
    let refusal = resume.pass_losses(held.start, policy).err().map(|refusal| match refusal {
        Refusal::Deleted { offsets } if had_more && !resume.pads => {
            Refusal::LostOnTarget { offsets }
        }
        other => other,
    });
    let repeated = resume.history.repeated.clone().filter(|_| !policy.accepts_repeats);
    let refusal = refusal.or(repeated.map(|offsets| Refusal::Repeated { offsets }));
    Ok(Found { resume, refusal, held, tail, stored })
}

/// How far the copy has got in a partition whose last record is deleted. The target's end alone
/// could count another producer's records, and the group's offset alone could be behind, or be left
/// from another target.
fn agreed(history: &History, end: i64, group: GroupPosition) -> Result<i64, Refusal> {
    match history.next_at(end) {
        Some(next) if next == group.next || end == history.anchor.target => Ok(next),
        Some(expected) => Err(Refusal::Unaccounted { expected, committed: group.next }),
        None => Err(Refusal::Emptied { end }),
    }
}

impl Resume {
    /// `stored` is about this very topic. An empty partition is owed every record from `first_held`.
    fn after(
        Tail { end, last, .. }: Tail,
        stored: Option<History>,
        group: GroupPosition,
        first_held: i64,
        policy: &Policy,
    ) -> Result<Self, Refusal> {
        let Policy { group: name, keeps_offsets, .. } = policy;
        let (next, last, mut history) = match (last, stored) {
            (Last::Copy(record) | Last::EarlierCopy(record), stored) => {
                let mut next = record.offset() + 1;
                if matches!(last, Last::EarlierCopy(_)) {
                    let reached =
                        stored.as_ref().and_then(|stored| agreed(stored, end, group).ok());
                    next = next.max(reached.unwrap_or(0));
                }
                // The markers behind the last copy are no loss, once the source has deleted them.
                let passed = stored.as_ref().filter(|it| it.anchor.target == end);
                next = next.max(passed.map_or(0, |it| it.gaps_known_to(end).min(first_held)));
                let history = stored.unwrap_or_else(|| History::new(name, (next - end).max(0)));
                (next, Some(record), History { is_written: true, ..history })
            }
            (_, stored) if end == 0 => {
                // The history says what is owed, whichever group began it and with whichever flags.
                // If it is written, the partition has lost its whole log, and is owed all that again.
                let mut history = stored.unwrap_or_else(|| History::new(name, first_held));
                history.first_offset = history.first_offset.min(first_held);
                history.padded_to = keeps_offsets.then_some(history.first_offset);
                if *keeps_offsets && first_held > 0 {
                    history.is_written = false;
                    return Ok(Self::padding(end, name, history));
                }
                (history.first_offset, None, history)
            }
            (_, Some(history @ History { padded_to: Some(_), is_written, .. }))
                if !is_written || last == Last::Padding =>
            {
                return Ok(Self::padding(end, name, history));
            }
            (Last::Padding, _) => return Err(Refusal::OtherWriter { offset: end - 1 }),
            (_, Some(history)) if history.is_written => {
                (agreed(&history, end, group)?, group.last, history)
            }
            _ => return Err(Refusal::Emptied { end }),
        };
        if *keeps_offsets && next != end {
            return Err(Refusal::OffsetsDiffer { source_offset: next, target_offset: end });
        }
        history.group.clone_from(name);
        history.note_position(next, end);
        history.padded_to = keeps_offsets.then(|| history.padded_to.unwrap_or(0));
        let last = last.filter(|last| {
            last.offset() < next && !history.has_skipped(last.offset(), LossCause::OffsetsReused)
        });
        Ok(Self { end, next, last, pads: false, history })
    }

    fn padding(end: i64, group: &str, history: History) -> Self {
        let next = history.padded_to.unwrap_or(0).max(end);
        let history = History { group: group.to_owned(), ..history };
        let mut resume = Self { end, next, last: None, pads: true, history };
        resume.move_to(next);
        resume
    }

    /// Goes on at `next`, up to which any padding then has to reach.
    fn move_to(&mut self, next: i64) {
        self.next = next;
        if self.pads {
            self.history.padded_to = Some(next);
            self.history.anchor = Anchor { source: next, target: next };
        }
    }

    /// The record whose presence shows that the source was not truncated under the target.
    fn record_to_check(&self, held: &Range<i64>) -> Option<Fingerprint> {
        let is_past_the_end = self.next > held.end
            && !self.history.has_skipped(self.next - 1, LossCause::OffsetsReused);
        // For an offset past the end, any hash will do.
        self.last.or(is_past_the_end.then(|| Fingerprint::new(self.next - 1, 0)))
    }

    /// Moves past what the source has lost, as far as that is allowed or was allowed before.
    fn pass_losses(&mut self, first_held: i64, policy: &Policy) -> Result<(), Refusal> {
        if let Some(offsets) = self.history.truncated.clone() {
            if !policy.skips_gaps {
                return Err(Refusal::Diverged { offsets });
            }
            self.history.skip(offsets, LossCause::OffsetsReused)?;
            (self.history.truncated, self.last) = (None, None);
        }
        self.move_to(self.history.after_skips(self.next));
        if self.next < first_held {
            let offsets = self.next..first_held;
            if !policy.skips_gaps {
                return Err(Refusal::Deleted { offsets });
            }
            // Padding can be deleted only while no record lies before it.
            if policy.keeps_offsets && !self.pads {
                let (source_offset, target_offset) = (first_held, self.end);
                return Err(Refusal::OffsetsDiffer { source_offset, target_offset });
            }
            self.history.skip(offsets, LossCause::Deleted)?;
            self.move_to(first_held);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(group: &str, keeps_offsets: bool, skips_gaps: bool) -> Policy {
        Policy { group: group.to_owned(), keeps_offsets, skips_gaps, ..Policy::default() }
    }

    fn resume(
        tail: Tail,
        stored: Option<&History>,
        first_held: i64,
        policy: &Policy,
    ) -> Result<Resume, Refusal> {
        let group = GroupPosition::default();
        let mut resume = Resume::after(tail, stored.cloned(), group, first_held, policy)?;
        resume.pass_losses(first_held, policy).map(|()| resume)
    }

    #[test]
    fn what_expires_during_the_padding_is_refused_or_stored_as_skipped() {
        let (stops, skips) = (policy("g", true, false), policy("g", true, true));
        let begun = resume(Tail::EMPTY, None, 100, &stops).unwrap().history;
        for (end, last) in [(0, Last::Nothing), (40, Last::Padding), (100, Last::Nothing)] {
            let tail = Tail { end, last, generation: 0 };
            let refused = resume(tail, Some(&begun), 130, &stops);
            assert_eq!(refused, Err(Refusal::Deleted { offsets: 100..130 }));
            let skipped = resume(tail, Some(&begun), 130, &skips).unwrap();
            assert!(skipped.pads && skipped.history.has_skipped(100, LossCause::Deleted));
            assert_eq!((skipped.next, skipped.history.padded_to), (130, Some(130)));
            assert_eq!(resume(tail, Some(&skipped.history), 130, &stops), Ok(skipped));
        }
        let copied = Tail { end: 110, last: Last::Copy(Fingerprint::new(109, 0)), generation: 0 };
        let differ = Refusal::OffsetsDiffer { source_offset: 130, target_offset: 110 };
        assert_eq!(resume(copied, Some(&begun), 130, &skips), Err(differ));
    }

    #[test]
    fn another_group_or_flag_forgets_no_loss_before_the_first_record() {
        for (kept, keeps) in [(false, false), (false, true), (true, false), (true, true)] {
            let begun = resume(Tail::EMPTY, None, 100, &policy("a", kept, false)).unwrap().history;
            let other = policy("b", keeps, false);
            let refused = resume(Tail::EMPTY, Some(&begun), 130, &other);
            assert_eq!(refused, Err(Refusal::Deleted { offsets: 100..130 }));
            let skipped = resume(Tail::EMPTY, Some(&begun), 130, &policy("a", kept, true)).unwrap();
            let later = resume(Tail::EMPTY, Some(&skipped.history), 130, &other).unwrap();
            assert_eq!((later.next, later.pads, &*later.history.group), (130, keeps, "b"));
            assert_eq!(later.history.skipped, skipped.history.skipped);
        }
    }
}
