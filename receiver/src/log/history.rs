//! What a log remembers of each partition in order to notice losses.

use std::ops::Range;
use std::sync::Arc;

use kafka08_client::{Fingerprint, TopicPartition};
use kafka08_consumer::ResumeToken;

/// What a log has received of one partition, and what it knows to be waiting there.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ReadHistory {
    /// The partition.
    pub partition: TopicPartition,
    /// The consumer's resume token, which tells this topic from a later one of the same name.
    pub(crate) token: Arc<[u8]>,
    /// From the lowest record that was received to just after the highest. Empty if none was.
    pub received: Range<i64>,
    /// The record that was received last.
    pub last_record: Option<Fingerprint>,
    /// Offsets that the partition was seen to hold, and that the group is not known to have read.
    pub unread: Range<i64>,
}

impl ReadHistory {
    /// The token that the consumer gave with the last of these records.
    pub fn resume_token(&self) -> Option<ResumeToken> {
        ResumeToken::from_bytes(&self.token)
    }

    pub(super) fn empty(partition: &TopicPartition, token: &Arc<[u8]>, next: i64) -> Self {
        let (partition, token) = (partition.clone(), token.clone());
        Self { partition, token, received: 0..0, last_record: None, unread: next..next }
    }

    pub(super) fn is_of_the_topic_of(&self, token: &[u8]) -> bool {
        *self.token == *token
            || self.resume_token().zip(ResumeToken::from_bytes(token)).is_some_and(|(a, b)| {
                a.has_same_group(&b) && !a.is_recreated_since(&b) && !b.is_recreated_since(&a)
            })
    }
}

/// The smallest range that holds both. An empty one adds nothing.
pub(super) fn union(a: Range<i64>, b: Range<i64>) -> Range<i64> {
    match (a.is_empty(), b.is_empty()) {
        (_, true) => a,
        (true, false) => b,
        (false, false) => a.start.min(b.start)..a.end.max(b.end),
    }
}
