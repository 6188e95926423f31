//! What the target remembers about its topics, in a small compacted topic.
//!
//! Every source's mirror can read it, and it outlives the copies' retention and the source.

mod entry;
mod routes;
mod topic;

use kafka08_client::TopicPartition;

pub(crate) use self::entry::{Creation, Entry, Fact, GroupMove, LoadStart, SourceTopic};
pub use self::topic::STATE_TOPIC;
pub(crate) use self::topic::StateTopic;
use crate::History;
use crate::cutover::{CutOver, Seal};
use crate::history::StoredHistory;
use crate::target::{TargetTopic, TopicId};

/// The topic that has a name on the target now, and what is recorded of it.
#[derive(Clone, Debug, Default)]
pub(crate) struct TopicState {
    pub(crate) topic: Option<TargetTopic>,
    /// Whose copy it is. A load does not know that, and release 0.1.0 did not record it.
    pub(crate) origin: Option<SourceTopic>,
    pub(crate) is_created: bool,
    loads: Vec<LoadStart>,
    pub(crate) cut_over: Option<CutOver>,
    pub(crate) groups: Vec<GroupMove>,
}

impl TopicState {
    /// `entries` are those for the topic's name, in the order of the log.
    pub(crate) fn new(topic: TargetTopic, entries: Vec<Entry>) -> Self {
        let mut state = Self { topic: Some(topic), ..Self::default() };
        for entry in entries.into_iter().filter(|entry| entry.topic_id == topic.id) {
            match entry.fact {
                Fact::Origin(source) => drop(state.origin.get_or_insert(source)),
                Fact::Created => state.is_created = true,
                Fact::Load(start) => state.loads.push(start),
                Fact::Route { .. } => {}
                Fact::CutOver(it) => state.cut_over = Some(it),
                Fact::Group(it) => state.groups.push(it),
            }
        }
        state
    }

    pub(crate) fn id(&self) -> Option<TopicId> {
        self.topic.map(|topic| topic.id)
    }

    pub(crate) fn has(&self, partition: &TopicPartition) -> bool {
        self.topic.is_some_and(|topic| (partition.partition as usize) < topic.partitions)
    }

    /// Where the partition was cut over, if its topic was. One that was added since has no copies.
    pub(crate) fn seal(&self, partition: &TopicPartition) -> Option<Seal> {
        let seals = &self.cut_over.as_ref()?.partitions;
        Some(seals.get(partition.partition as usize).cloned().unwrap_or_default())
    }

    pub(crate) fn loads(&self, partition: &TopicPartition) -> impl Iterator<Item = LoadStart> {
        let number = partition.partition;
        self.loads.iter().copied().filter(move |start| start.partition == number)
    }

    /// The source's offset of the partition's first record, if a load wrote that.
    pub(crate) fn first_loaded(&self, partition: &TopicPartition) -> Option<i64> {
        let firsts = self.loads(partition).filter(|start| start.target_offset == 0);
        firsts.map(|start| start.source_offset).min()
    }

    /// The source's offset from which the partition's copies must have the records' times and headers.
    pub(crate) fn whole_from(&self, of: &TopicPartition, history: Option<&History>) -> i64 {
        let loaded = self.loads(of).filter_map(|load| load.whole_from);
        let first = loaded.chain(history.and_then(|it| it.whole_from)).min().unwrap_or(i64::MAX);
        first.max(history.map_or(0, |it| it.stamped_below))
    }

    /// The stored history, unless it is that of a topic which the target has deleted since.
    pub(crate) fn history(&self, stored: &StoredHistory) -> Option<History> {
        let applies = |history: &History| match history.topic_id {
            Some(id) => Some(id) == self.id(),
            None if self.topic.is_some() && !self.is_created => true,
            // It says what is still owed to whichever topic gets the first record.
            None => !history.is_written && self.loads.is_empty(),
        };
        stored.history.clone().filter(applies)
    }
}
