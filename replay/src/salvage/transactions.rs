//! Leaves out the records of transactions that were not committed.
//!
//! A transaction's outcome is in a marker that follows its records. So at the first record of a
//! transaction, the partition is read once more, for its markers alone.

use std::collections::{BTreeMap, HashSet};

use super::finding::{Salvaged, Visit};
use crate::Error;

/// The markers of one partition.
#[derive(Default)]
pub(super) struct Markers {
    /// By producer id and offset, whether the marker commits.
    commits: BTreeMap<(i64, i64), bool>,
    /// The offsets at which reading went on behind damage, which may have taken a marker.
    damage: Vec<i64>,
}

impl Markers {
    /// Those that `read` comes upon.
    pub(super) fn find(read: impl FnOnce(Visit<'_, ()>) -> Result<(), ()>) -> Self {
        let mut markers = Self::default();
        let _never_fails = read(&mut |found| {
            match found {
                Salvaged::Records { messages, .. } => {
                    if let Some(entry) = messages.packed().entries().next()
                        && let Some((producer, commits)) = entry.marker()
                    {
                        markers.commits.insert((producer, entry.offset), commits);
                    }
                }
                Salvaged::Lost(damage) => markers.damage.extend(damage.end_offset),
                _ => {}
            }
            Ok(())
        });
        markers.damage.sort_unstable();
        markers
    }

    /// Whether the producer's record at `offset` was committed, if that is known.
    fn outcome(&self, producer: i64, offset: i64) -> Option<bool> {
        let (&(_, at), &commits) =
            self.commits.range((producer, offset)..=(producer, i64::MAX)).next()?;
        let next_damage = self.damage.get(self.damage.partition_point(|end| *end <= offset));
        next_damage.is_none_or(|end| *end > at).then_some(commits)
    }
}

/// Passes on to `visit` all that is found in one partition. Unless `find_markers` is `None`, it leaves
/// out the markers, and the records that are not known to be committed.
pub(super) fn committed<E>(
    find_markers: Option<impl Fn() -> Markers>,
    visit: Visit<'_, E>,
) -> impl FnMut(Salvaged<'_>) -> Result<(), E> {
    let (mut markers, mut undecided) = (None, HashSet::new());
    move |found| {
        let Salvaged::Records { topic, partition, messages } = found else { return visit(found) };
        let batch = messages.packed().entries().next().and_then(|entry| entry.batch());
        let transactional = batch.filter(|it| it.is_transactional);
        let start = transactional.and_then(|it| Some((it.producer?.producer_id, it.offsets.start)));
        let (Some((producer, offset)), Some(find)) = (start, &find_markers) else {
            return visit(found);
        };
        if messages.is_empty() {
            undecided.remove(&producer);
            return Ok(());
        }
        match markers.get_or_insert_with(find).outcome(producer, offset) {
            Some(true) => visit(found),
            None if undecided.insert(producer) => {
                let topic = topic.to_string();
                visit(Salvaged::Failed(Error::OpenTransaction { topic, partition, offset }))
            }
            _ => Ok(()),
        }
    }
}
