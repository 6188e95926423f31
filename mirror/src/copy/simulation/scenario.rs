//! The kinds of run: what happens to the clusters, and what the mirror may answer.

use std::time::Duration;

use fastrand::Rng;
use kafka08_client::LossCause;
use kafka08_protocol::{Codec, Message, OwnedHeaders, RecordBatchBuilder};
use tokio::time::Instant;

use super::World;
use crate::copy::resume::Policy;
use crate::copy::tail::sequence_at;
use crate::header::headers_of_copy;
use crate::state::{Entry, Fact, LoadStart};
use crate::{CopyError, Refusal};

/// Produce requests name a topic and not its id, so one that is sent to a deleted topic lands in the
/// next of that name. The mirror relies on no other source's copy being begun that soon.
const RECREATION_TIME: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Scenario {
    Plain,
    /// Members read different records for the same place, since the source is compacted meanwhile.
    Compacted,
    /// The source's retention overtakes the mirror, which may skip.
    Expiring,
    KeptOffsets,
    /// Some records are too large or have no key, and may be skipped.
    Rejected,
    /// The source is truncated once, and written again.
    Truncated,
    /// Another producer writes to the target once.
    OtherWriter,
    /// The target's retention deletes some or all of what it has, again and again.
    TargetRetention,
    /// Both sides are compacted, and the target may also have a retention.
    TargetCompacted,
    /// Two compacted sources with many equal records are mirrored into one topic, which may be deleted.
    TwoSources,
    /// As that, but the first source's copy is one of release 0.1.0, with no origin and no topic id.
    Upgraded,
    /// The source's topic is deleted and written again, with many equal records.
    SourceRecreated,
    /// The target's topic is deleted again and again, while the source's retention goes on.
    TargetRecreated,
    /// The target loses its last records or all, while the source's retention goes on.
    TargetLoss,
    /// A load begins the copy. It may leave records out, and its files may be the other source's.
    Loaded,
}

use Scenario::*;

pub(super) const SCENARIOS: [Scenario; 15] = [
    Plain,
    Compacted,
    Expiring,
    KeptOffsets,
    Rejected,
    Truncated,
    OtherWriter,
    TargetRetention,
    TargetCompacted,
    TwoSources,
    Upgraded,
    SourceRecreated,
    TargetRecreated,
    TargetLoss,
    Loaded,
];

impl Scenario {
    pub(super) fn policy(self, rng: &mut Rng) -> Policy {
        Policy {
            group: "g".to_owned(),
            keeps_offsets: self == KeptOffsets || (self == TargetLoss && rng.u8(..4) == 0),
            skips_gaps: self == Expiring
                || (matches!(self, Truncated | TargetRecreated | TargetLoss | Loaded)
                    && rng.bool()),
            skips_rejected: self == Rejected,
            keeps_times: true,
            accepts_repeats: false,
        }
    }

    pub(super) fn is_compacted(self) -> bool {
        matches!(self, Compacted | TargetCompacted | TwoSources)
    }

    pub(super) fn has_heartbeats(self) -> bool {
        matches!(self, TwoSources | Upgraded | SourceRecreated | Loaded)
    }

    /// Whether nothing is ever lost, so that every command must succeed in the end.
    pub(super) fn ends_well(self) -> bool {
        matches!(self, Plain | Compacted | KeptOffsets)
    }

    /// What happens at each step. One step of a run `is_special`.
    pub(super) fn disturb(self, world: &mut World, rng: &mut Rng, is_special: bool) {
        let World { sources, broker, .. } = world;
        for source in &mut *sources {
            (0..rng.usize(..12)).for_each(|_| source.produce(rng, self == Rejected));
            if self.is_compacted() {
                source.compact(rng);
            }
        }
        let source = &mut sources[0];
        match self {
            Expiring if rng.u8(..8) == 0 => source.expire(rng),
            // It spares what is not copied yet, so that the target's losses are the only ones.
            TargetRetention | TargetRecreated | TargetLoss if rng.u8(..12) == 0 => {
                source.held.start = source.held.start.max(source.group_offset - rng.i64(0..20));
            }
            Truncated if is_special => source.truncate(rng),
            SourceRecreated if is_special => source.recreate(rng),
            _ => {}
        }
        let Some(broker) = broker else { return };
        let end = broker.held().end;
        let some_place = if rng.bool() { end - rng.i64(0..30) } else { rng.i64(0..=end) };
        match self {
            OtherWriter if is_special => broker.append_as_another(rng.bool()),
            TargetRetention if rng.u8(..4) == 0 => {
                broker.expire_before(if rng.bool() { end } else { some_place });
            }
            TargetCompacted if is_special && rng.bool() => broker.expire_before(some_place),
            TargetCompacted => broker.compact_before(some_place),
            TargetLoss if is_special || rng.u8(..40) == 0 => {
                broker.lose_from(if rng.bool() { 0 } else { some_place.max(0) });
            }
            TwoSources | TargetRecreated if rng.u8(..30) == 0 => {
                (world.broker, world.absent_until) = (None, Instant::now() + RECREATION_TIME);
            }
            _ => {}
        }
    }

    /// Whether a member may stop with `error`.
    pub(super) fn explains(self, error: &CopyError, world: &World, policy: &Policy) -> bool {
        let refusal = match error {
            CopyError::OtherSource { .. } => return matches!(self, TwoSources | Upgraded),
            CopyError::Recreated { .. } => return self == SourceRecreated,
            CopyError::Unproven { .. } => return matches!(self, Upgraded | Loaded),
            CopyError::Refused(_, refusal) => refusal,
            _ => return false,
        };
        match refusal {
            // A leader that has lost the producer's state takes a batch that was under way.
            Refusal::OtherWriter { .. } | Refusal::Misplaced { .. } => {
                matches!(self, OtherWriter | TargetLoss)
            }
            Refusal::Diverged { .. } => matches!(self, Truncated | Loaded) && !policy.skips_gaps,
            Refusal::Differs { .. } => matches!(self, Truncated | Upgraded | Loaded),
            Refusal::NotLoaded { .. } => self == Loaded && !policy.skips_gaps,
            Refusal::Deleted { .. } | Refusal::LostOnTarget { .. } => {
                matches!(self, TargetRecreated | TargetLoss) && !policy.skips_gaps
            }
            Refusal::OffsetsDiffer { .. } => self == TargetLoss && policy.keeps_offsets,
            // The new leader ends within the padding, which is deleted.
            Refusal::Emptied { .. } if self == TargetLoss => policy.keeps_offsets,
            // The very first batch was deleted before any member had stored that there was one.
            Refusal::Emptied { .. } => {
                matches!(self, TargetRetention | TargetCompacted)
                    && world.sources[0].history().is_some_and(|it| !it.is_written)
            }
            _ => false,
        }
    }

    pub(super) fn may_skip(self, cause: LossCause) -> bool {
        match cause {
            LossCause::Deleted => matches!(self, Expiring | TargetRecreated | TargetLoss),
            LossCause::TooLarge | LossCause::NullKey => self == Rejected,
            LossCause::OffsetsReused => matches!(self, Truncated | Loaded),
            LossCause::NotLoaded => self == Loaded,
            _ => false,
        }
    }
}

/// Writes the first records of one of the sources to a new topic, as a load would.
pub(super) fn load(world: &mut World, rng: &mut Rng) {
    world.create_topic();
    let World { sources, broker: Some(broker), state, .. } = world else { unreachable!() };
    for source in &mut *sources {
        (0..30).for_each(|_| source.produce(rng, false));
    }
    let source = &sources[usize::from(rng.u8(..3) == 0)];
    let left_out = source.held.start + rng.i64(0..40);
    let mut records = source.records(source.held.start..source.held.start + 20).peekable();
    records.next_if(|(offset, _)| *offset == left_out);
    // Release 0.1.0 recorded no loads.
    if let Some(&(source_offset, _)) = records.peek().filter(|_| rng.bool()) {
        let start = LoadStart { partition: 0, source_offset, target_offset: 0, whole_from: None };
        state.push(Entry::new(broker.id, Fact::Load(start)));
    }
    for (offset, (key, value)) in records.filter(|(offset, _)| *offset != left_out) {
        let (mut batch, mut headers, end) =
            (RecordBatchBuilder::new(), OwnedHeaders::new(), broker.held().end);
        let mut copy = Message::new(offset, key.as_deref(), Some(value));
        headers_of_copy(&copy, &mut headers);
        copy.headers = headers.view();
        batch.push(&copy).unwrap();
        broker.append(&batch.finish(Codec::None, Some(sequence_at(end, 0))).unwrap());
        broker.replicate(end as usize + 1);
    }
}
