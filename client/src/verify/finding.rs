//! The ways in which a copy can differ from its source, and the words for them.

use std::fmt;
use std::ops::Range;

use crate::TopicPartition;

/// A way in which the copy of a partition does not agree with its source.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// The partition.
    pub partition: TopicPartition,
    /// The source's offsets, unless the kind says otherwise. In a compacted topic they may include
    /// offsets that compaction removed. They are empty if it is about a whole partition or topic.
    pub offsets: Range<i64>,
    /// What is the matter with them.
    pub kind: FindingKind,
    check: Check,
    /// The end of its message.
    details: String,
}

/// What a [`Finding`] is about. All but a repeat in files leave the copy incomplete.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FindingKind {
    /// The copy lacks records that the source, or the manifest, has.
    Missing,
    /// The copy lacks records that the source has deleted.
    Lost,
    /// The source's records are corrupt, so files lack them, or a target could not be checked.
    Corrupt,
    /// A key or a value in the copy is not the source's.
    Different,
    /// A timestamp in the copy is not the source's.
    OtherTime,
    /// A record's headers in the copy are not the source's.
    OtherHeaders,
    /// The copy has records of a transaction that the source aborted. A check with `read_uncommitted`
    /// accepts them.
    Aborted,
    /// The copy has these records more than once. On a target the offsets are its own, and the
    /// records may also be out of order.
    Repeated,
    /// The copy has records from past the source's end. On a target the offsets are its own.
    PastTheEnd,
    /// The source has lost these offsets after they were copied. For files, reconciling ends that.
    Diverged,
    /// The records are in no file, and the source lost them in a truncation or with their topic.
    /// The offsets may belong to other records by now.
    Replaced,
    /// The files have this many of a manifest's records too few. The range had unused offsets from
    /// the start, so the manifest cannot tell which.
    Fewer(u64),
    /// The records that a truncation superseded are not those that the manifest lists.
    SupersededDiffer,
    /// The target lacks records, with too many keys to check that compaction explains them.
    Unproven,
    /// Another producer wrote the records at these offsets of the target.
    Added,
    /// The target had records at these offsets of its own when it was read, and has lost them since.
    Cut,
    /// The mirror was told to skip records, and has remembered that.
    Skipped,
    /// The records reached the source after its cut-over, and the target does not have them yet.
    Late,
    /// The target has no such partition.
    NotOnTarget,
    /// The source has no such partition.
    NotOnSource,
    /// The target's topic will remove records that the source keeps. It is reported for partition 0.
    KeepsLess {
        /// The topic's setting, such as `retention.ms`.
        key: &'static str,
        /// Its value on the target.
        found: String,
    },
}

/// What was compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// Files, with the source.
    Files,
    /// Files, with a manifest.
    Manifest,
    /// A mirror's target, with the source.
    Target,
}

impl Check {
    /// A finding of this check.
    pub fn finding(self, of: &TopicPartition, kind: FindingKind, offsets: Range<i64>) -> Finding {
        Finding { partition: of.clone(), offsets, kind, check: self, details: String::new() }
    }
}

impl Finding {
    /// Appends `details` to its message.
    #[doc(hidden)]
    #[must_use]
    pub fn with_details(self, details: impl fmt::Display) -> Self {
        Self { details: details.to_string(), ..self }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Check::{Manifest, Target};
        use FindingKind::*;
        const ABORTED: &str =
            "of an aborted transaction; isolation.level=read_uncommitted accepts that";

        let Self { partition, offsets: Range { start, end }, kind, check, details } = self;
        let offsets = match end.saturating_sub(1) {
            last if last == *start => format!("offset {start}"),
            last => format!("offsets {start} to {last}"),
        };
        let files = |name, meaning: &str| format!("{name} at {offsets}: {meaning}");
        let source = |name, meaning| format!("{name}: the source's {offsets}: {meaning}");
        let target = |name, meaning| format!("{name}: the target's {offsets}: {meaning}");
        let text = match (kind, check) {
            (Missing, Target) => source("missing", "not on the target"),
            (Missing, Manifest) => files("hole", "in the manifest, and in no file"),
            (Missing, _) => files("hole", "on the cluster, and in no file"),
            (Lost, Target) => source("lost", "on neither cluster"),
            (Lost, _) => files("loss", "in no file, and deleted from the cluster"),
            (Corrupt, Target) => source("corrupt", "not checked"),
            (Corrupt, _) => files("loss", "in no file, and corrupt on the cluster"),
            (Different, Target) => source("changed", "another key or value on the target"),
            (Different, Manifest) => files("difference", "a record is not the one that was proved"),
            (Different, _) => files("difference", "the cluster has another key or value"),
            (OtherTime, Target) => source("changed", "another timestamp on the target"),
            (OtherTime, _) => files("difference", "the cluster has another timestamp"),
            (OtherHeaders, Target) => source("changed", "other headers on the target"),
            (OtherHeaders, _) => files("difference", "the cluster has other headers"),
            (Aborted, Target) => source("added", ABORTED),
            (Aborted, _) => files("difference", ABORTED),
            (Repeated, Target) => target("added", "copied twice or out of order"),
            (Repeated, _) => files("repeat", "in the files more than once"),
            (PastTheEnd, Target) => target("added", "copied from past the source's end"),
            (PastTheEnd, _) => files("difference", "in the files, but past the partition's end"),
            (Diverged, Target) => source("changed", "truncated after they were copied"),
            (Diverged, _) => files("truncation", "the cluster lost records after they were read"),
            (Replaced, _) => {
                files("loss", "in no file, and lost with their topic or in a truncation")
            }
            (Fewer(count), _) => {
                files("hole", &format!("{count} of the manifest's records are in no file"))
            }
            (SupersededDiffer, _) => {
                "difference: the superseded records are not those of the manifest".into()
            }
            (Unproven, _) => source("unproven", "too many keys to check the target's compaction"),
            (Added, _) => target("added", "written by another producer"),
            (Cut, _) => target("missing", "truncated while this was running"),
            (Skipped, _) => "missing: the mirror ".into(),
            (Late, _) => source("late", "written after the cut-over, and not on the target"),
            (NotOnTarget, _) => "missing: the target has no such partition".into(),
            (NotOnSource, _) => "added: the source has no such partition".into(),
            (KeepsLess { .. }, _) => {
                let text = "retention: the target keeps less than the source";
                return write!(f, "{}: {text}: {details}", partition.topic);
            }
        };
        write!(f, "{partition}: {text}{details}")
    }
}
