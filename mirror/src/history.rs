//! What a mirror must remember of a partition that the target's records cannot say.

use std::fmt;
use std::ops::Range;

use kafka08_client::{LossCause, TopicPartition};
use kafka08_consumer::Admin;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

use crate::clusters::{Clusters, RealClusters};
use crate::target::{Target, TopicId};
use crate::{CopyError, Refusal};

/// Version 1 lacked the fields that have defaults.
const VERSION: u32 = 2;
/// Keeps the node far below ZooKeeper's limit of 1 MiB.
pub(crate) const MAX_SKIPS: usize = 5000;
/// From this many ranges on, a rejected record widens the latest range of its cause.
const MAX_EXACT_REJECTIONS: usize = 100;

/// The skips and the padding of one partition on one target cluster. It is stored in the source's
/// ZooKeeper, and ends when the topic is deleted on the target.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct History {
    pub(crate) version: u32,
    /// The target's topic that it is about, unless that was not known when it was written.
    #[serde(default)]
    pub(crate) topic_id: Option<TopicId>,
    /// The group that mirrored it last.
    pub group: String,
    /// The source's offset at which mirroring began.
    pub first_offset: i64,
    /// If offsets are kept, the offset up to which the target partition is padded.
    pub padded_to: Option<i64>,
    /// Whether the target has had a mirrored record, or its padding is written and deleted.
    pub is_written: bool,
    /// Mirrored offsets that the source has since lost, unless that is among the skips by now.
    pub truncated: Option<Range<i64>>,
    /// The records that the target lacks, in the order in which they were skipped.
    pub skipped: Vec<Skip>,
    pub(crate) anchor: Anchor,
    /// The loads that began below this offset of the target have been compared with the source.
    #[serde(default)]
    pub(crate) loads_checked_to: i64,
    /// The source's offset at which a mirror that keeps times and headers first went on.
    #[serde(default)]
    pub(crate) whole_from: Option<i64>,
    /// Below this offset of the source, a mirror may have replaced the records' times.
    #[serde(default)]
    pub(crate) stamped_below: i64,
    /// Whether the mirror has passed the markers of transactions, which leave gaps between copies.
    #[serde(default)]
    pub(crate) has_transactions: bool,
    /// From the first to the last of the target's offsets at which a copy was written again.
    #[serde(default)]
    pub repeated: Option<Range<i64>>,
}

/// An offset of the source, and the target's end when the copy had reached it. It moves only when
/// the distance between the two changes, so the target's later records follow it one for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) struct Anchor {
    pub(crate) source: i64,
    pub(crate) target: i64,
}

/// The stored form of a [`Loss`](kafka08_client::Loss): records of the source that were not copied.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Skip {
    /// The source's offsets, from the first that was skipped to the one after the last.
    pub offsets: Range<i64>,
    /// How many of those offsets were skipped. It is all of them, unless there were too many
    /// rejected records to list each.
    pub count: u64,
    /// Why.
    #[serde(serialize_with = "write_cause", deserialize_with = "read_cause")]
    pub cause: LossCause,
}

/// A history as it was read. `version` is its node's, and `None` if there is no node.
#[derive(Clone, Debug, Default)]
pub(crate) struct StoredHistory {
    pub(crate) history: Option<History>,
    pub(crate) version: Option<i32>,
}

impl History {
    /// The history of `partition` on `target`, from the ZooKeeper of `source`. It is `None` if no
    /// mirror has claimed the partition for the topic that the target has now.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn read(
        source: &Admin,
        target: &Target,
        partition: &TopicPartition,
    ) -> Result<Option<Self>, CopyError> {
        let clusters = RealClusters::open(source.clone(), target.clone(), <_>::default()).await?;
        clusters.history(partition).await
    }

    pub(crate) fn new(group: &str, first_offset: i64) -> Self {
        Self {
            version: VERSION,
            topic_id: None,
            group: group.to_owned(),
            first_offset,
            padded_to: None,
            is_written: false,
            truncated: None,
            skipped: Vec::new(),
            anchor: Anchor { source: first_offset, target: 0 },
            loads_checked_to: 0,
            whole_from: None,
            stamped_below: 0,
            has_transactions: false,
            repeated: None,
        }
    }

    /// Notes that the copy has reached the source's offset `next`, with the target ending at `end`.
    pub(crate) fn note_position(&mut self, next: i64, end: i64) {
        if self.next_at(end) != Some(next) {
            self.anchor = Anchor { source: next, target: end };
        }
    }

    /// Notes whether the records from `next` on are to keep their times.
    pub(crate) fn note_times(&mut self, next: i64, keeps_times: bool) {
        self.whole_from.get_or_insert(next);
        if !keeps_times {
            self.stamped_below = i64::MAX;
        } else if self.stamped_below == i64::MAX {
            self.stamped_below = next;
        }
    }

    /// The source's offset below which any gap between copies is a skip, or belongs to transactions.
    /// It is 0 unless the partition has those, and the target still reaches as far as it did.
    pub(crate) fn gaps_known_to(&self, target_end: i64) -> i64 {
        if self.has_transactions && self.anchor.target <= target_end {
            self.anchor.source
        } else {
            0
        }
    }

    /// The source's offset that the copy has reached if the target ends at `end`.
    pub(crate) fn next_at(&self, end: i64) -> Option<i64> {
        let since = end.checked_sub(self.anchor.target).filter(|since| *since >= 0)?;
        self.anchor.source.checked_add(since)
    }

    pub(crate) fn from_json(json: &[u8]) -> Result<Self, Refusal> {
        let bad = Refusal::BadHistory;
        let history: Self = serde_json::from_slice(json).map_err(|error| bad(error.to_string()))?;
        let mut ranges = history.skipped.iter().map(|skip| &skip.offsets).chain(&history.truncated);
        if !(1..=VERSION).contains(&history.version) {
            Err(bad(format!("it has version {}, which a later release wrote", history.version)))
        } else if ranges.any(|range| range.start < 0 || range.is_empty())
            || history.first_offset.min(history.padded_to.unwrap_or(0)) < 0
            || history.anchor.source.min(history.anchor.target) < 0
        {
            Err(bad("it has an offset that is negative or out of order".to_owned()))
        } else {
            Ok(Self { version: VERSION, ..history })
        }
    }

    pub(crate) fn to_json(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("strings and numbers always serialize")
    }

    /// Adds skipped offsets, unless they are listed already.
    pub(crate) fn skip(&mut self, offsets: Range<i64>, cause: LossCause) -> Result<(), Refusal> {
        if self.skipped.len() >= MAX_SKIPS && !is_rejection(cause) {
            return Err(Refusal::TooManySkips { count: self.skipped.len() });
        }
        add_skip(&mut self.skipped, offsets, cause);
        Ok(())
    }

    /// Notes that the source no longer has the records that were mirrored from `offsets`.
    pub(crate) fn note_truncation(&mut self, offsets: Range<i64>) {
        if !offsets.is_empty() {
            self.truncated.get_or_insert(offsets);
        }
    }

    /// Whether the target may have records that the source has lost and replaced.
    pub(crate) fn has_truncation(&self) -> bool {
        self.truncated.is_some()
            || self.skipped.iter().any(|it| it.cause == LossCause::OffsetsReused)
    }

    /// Whether `offset` lies in a range that was skipped for `cause`.
    pub(crate) fn has_skipped(&self, offset: i64, cause: LossCause) -> bool {
        self.skipped.iter().rev().any(|skip| skip.cause == cause && skip.offsets.contains(&offset))
    }

    /// Whether `offset` lies in a range that was skipped for any cause.
    pub(crate) fn lists(&self, offset: i64) -> bool {
        self.skipped.iter().any(|skip| skip.offsets.contains(&offset))
    }

    /// The first offset from `next` on that is not known to be skipped.
    pub(crate) fn after_skips(&self, mut next: i64) -> i64 {
        // New records may have taken the offsets of lost ones.
        let is_whole = |skip: &&Skip| {
            skip.cause != LossCause::TruncatedOrTopicDeleted
                && skip.count == skip.offsets.end.abs_diff(skip.offsets.start)
        };
        while let Some(skip) =
            self.skipped.iter().filter(is_whole).find(|skip| skip.offsets.contains(&next))
        {
            next = skip.offsets.end;
        }
        next
    }
}

/// Adds skipped offsets to a list that stays short, unless it has them already.
pub(crate) fn add_skip(skipped: &mut Vec<Skip>, offsets: Range<i64>, cause: LossCause) {
    let is_listed = |skip: &Skip| {
        skip.cause == cause
            && skip.offsets.start <= offsets.start
            && offsets.end <= skip.offsets.end
    };
    if offsets.is_empty() || skipped.iter().rev().any(is_listed) {
        return;
    }
    let count = offsets.end.abs_diff(offsets.start);
    let widens = is_rejection(cause) && skipped.len() >= MAX_EXACT_REJECTIONS;
    match skipped.iter_mut().rfind(|skip| skip.cause == cause) {
        Some(latest) if widens || latest.offsets.end == offsets.start => {
            let Range { start, end } = latest.offsets;
            latest.offsets = start.min(offsets.start)..end.max(offsets.end);
            latest.count = latest.count.saturating_add(count);
        }
        _ => skipped.push(Skip { offsets, count, cause }),
    }
}

/// Whether the source has the record, and the target does not take it.
fn is_rejection(cause: LossCause) -> bool {
    matches!(cause, LossCause::TooLarge | LossCause::NullKey)
}

fn write_cause<S: Serializer>(cause: &LossCause, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(match cause {
        LossCause::Deleted => "deleted",
        LossCause::Corrupt => "corrupt",
        LossCause::OffsetsReused => "truncated",
        LossCause::TooLarge => "too_large",
        LossCause::NullKey => "null_key",
        LossCause::NotLoaded => "not_loaded",
        LossCause::TruncatedOrTopicDeleted => "lost",
        LossCause::Truncated | LossCause::TopicDeleted | LossCause::LogDamaged => {
            return Err(ser::Error::custom("a mirror has no such cause"));
        }
    })
}

fn read_cause<'de, D: Deserializer<'de>>(input: D) -> Result<LossCause, D::Error> {
    Ok(match &*String::deserialize(input)? {
        "deleted" => LossCause::Deleted,
        "corrupt" => LossCause::Corrupt,
        "truncated" => LossCause::OffsetsReused,
        "too_large" => LossCause::TooLarge,
        "null_key" => LossCause::NullKey,
        "not_loaded" => LossCause::NotLoaded,
        "lost" => LossCause::TruncatedOrTopicDeleted,
        name => return Err(de::Error::custom(format!("unknown cause `{name}`"))),
    })
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (first, last, count) = (self.offsets.start, self.offsets.end - 1, self.count);
        match count {
            1 => write!(f, "skipped offset {first}")?,
            _ if count > last.abs_diff(first) => write!(f, "skipped offsets {first} to {last}")?,
            _ => write!(f, "skipped {count} of the offsets {first} to {last}")?,
        }
        f.write_str(match self.cause {
            LossCause::Deleted => ": deleted by the source's retention",
            LossCause::Corrupt => ": corrupt in the source",
            LossCause::OffsetsReused => {
                ", and perhaps earlier ones: the source was truncated, and the target has the \
                 records from before that"
            }
            LossCause::TooLarge => ": above the target's max.message.bytes",
            LossCause::NullKey => ": a null key in a compacted topic",
            LossCause::NotLoaded => ": left out by a load",
            LossCause::TruncatedOrTopicDeleted | LossCause::Truncated | LossCause::TopicDeleted => {
                ": the source's topic was deleted or truncated first"
            }
            LossCause::LogDamaged => ": lost to damage in a log",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_stored_form_is_read_and_the_latest_is_written() {
        let first = include_str!("../fixtures/history-v1.json");
        let json = include_str!("../fixtures/history-v2.json").trim_end();
        let mut history = History::new("to-new", 100);
        history.is_written = true;
        history.skip(120..200, LossCause::Deleted).unwrap();
        history.skip(205..206, LossCause::TooLarge).unwrap();
        history.truncated = Some(290..300);
        history.note_position(210, 29);
        history.note_position(300, 119);
        assert_eq!(History::from_json(first.as_bytes()), Ok(history.clone()));
        history.topic_id = Some(TopicId(0x0123_4567_89ab_cdef_0123_4567_89ab_cdef));
        (history.loads_checked_to, history.has_transactions) = (1, true);
        (history.whole_from, history.stamped_below, history.repeated) =
            (Some(200), 210, Some(7..9));
        assert_eq!(History::from_json(json.as_bytes()), Ok(history.clone()));
        assert_eq!(history.to_json(), json.as_bytes());
    }

    #[test]
    fn a_damaged_or_later_node_is_refused() {
        let json = include_str!("../fixtures/history-v1.json");
        for bad in
            ["", &json.replace("\"version\":1", "\"version\":3"), &json.replace("120", "999")]
        {
            assert!(matches!(History::from_json(bad.as_bytes()), Err(Refusal::BadHistory(_))));
        }
    }

    #[test]
    fn any_number_of_rejected_records_is_counted_once_in_a_short_list() {
        let mut history = History::new("g", 0);
        for offset in (0..20_000).step_by(2).chain((0..20_000).step_by(2)) {
            history.skip(offset..offset + 1, LossCause::NullKey).unwrap();
        }
        assert_eq!(history.skipped.len(), MAX_EXACT_REJECTIONS);
        assert_eq!(history.skipped.iter().map(|skip| skip.count).sum::<u64>(), 10_000);
        // The widened range has records that are still to be copied.
        assert_eq!([4, 5, 1000].map(|next| history.after_skips(next)), [5, 5, 1000]);
    }
}
