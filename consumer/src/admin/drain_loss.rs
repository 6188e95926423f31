//! Records that the cluster lost before a group could read them.

use std::fmt;
use std::ops::Range;

use kafka08_client::{Gap, GapCause, TopicPartition};

use super::Admin;
use crate::zookeeper::Watch;
use crate::{Error, Lease, ResumeToken, layout};

/// Offsets that keep a drain from being complete.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DrainLoss {
    /// The partition.
    pub partition: TopicPartition,
    /// Says which of the topics that have had this name is meant.
    pub token: ResumeToken,
    /// What these are depends on the cause.
    pub offsets: Range<i64>,
    /// What happened.
    pub cause: DrainLossCause,
}

/// The cause of a [`DrainLoss`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DrainLossCause {
    /// The topic was deleted before the group had committed the offsets. The range is empty if the
    /// partition never had a leader to say where it ended.
    TopicDeleted,
    /// The partition was truncated before the group had committed the offsets.
    Truncated,
    /// The group has read the record at the range's one offset, and the cluster now has another
    /// record there, or none. Records that were written after the truncation may be unread.
    Diverged,
    /// Retention had deleted the first of the offsets, and the member went on behind them, as
    /// `on.gap` or `auto.offset.reset` allowed.
    Deleted,
    /// The member skipped the offsets as corrupt, as `skip.corrupt.messages` allowed.
    Corrupt,
}

impl DrainLoss {
    pub(crate) fn new(
        partition: &TopicPartition,
        token: &ResumeToken,
        offsets: Range<i64>,
        cause: DrainLossCause,
    ) -> Self {
        Self { partition: partition.clone(), token: token.clone(), offsets, cause }
    }

    pub(crate) fn of_gap(lease: &Lease, gap: &Gap) -> Self {
        let (offsets, cause) = match gap.cause {
            GapCause::Diverged { offset } => (offset..offset + 1, DrainLossCause::Diverged),
            GapCause::Truncated => (gap.expected - 1..gap.expected, DrainLossCause::Diverged),
            GapCause::Corrupt(_) => (gap.expected..gap.resumed, DrainLossCause::Corrupt),
            _ => (gap.expected..gap.resumed, DrainLossCause::Deleted),
        };
        Self::new(lease.partition(), lease.token(), offsets, cause)
    }
}

impl fmt::Display for DrainLoss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { partition, offsets: Range { start, end }, cause, .. } = self;
        let last = end.saturating_sub(1);
        match cause {
            DrainLossCause::TopicDeleted if start >= end => write!(
                f,
                "{partition}: the topic was deleted while the partition had no leader, and any \
                 records from offset {start} on were not read"
            ),
            DrainLossCause::TopicDeleted => write!(
                f,
                "{partition}: the topic was deleted before offsets {start} to {last} were read"
            ),
            DrainLossCause::Truncated => write!(
                f,
                "{partition}: the partition was truncated before offsets {start} to {last} were read"
            ),
            DrainLossCause::Deleted => write!(
                f,
                "{partition}: offsets {start} to {last} were skipped, because offset {start} was \
                 deleted before it was read"
            ),
            DrainLossCause::Corrupt => {
                write!(f, "{partition}: offsets {start} to {last} were skipped as corrupt")
            }
            DrainLossCause::Diverged => write!(
                f,
                "{partition}: the partition was truncated after offset {last} was read, and records \
                 written since at that offset or below were not read"
            ),
        }
    }
}

impl Admin {
    /// The token that a member of `group` would get for `topic` now, or `None` if there is no such
    /// topic.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn resume_token(
        &self,
        group: &str,
        topic: &str,
    ) -> Result<Option<ResumeToken>, Error> {
        layout::check_name(group).and(layout::check_name(topic)).map_err(Error::Invalid)?;
        self.check_group_access(group).await?;
        self.retrying(|session| async move { ResumeToken::read(&*session, group, topic).await })
            .await
    }

    /// If the topic that `token` was given for has been deleted, and perhaps recreated: those of
    /// `offsets` that the token's group is not known to have committed, which may be none. `None` if
    /// the topic is still there, or the token is another cluster's.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn unread_at_deletion(
        &self,
        partition: &TopicPartition,
        token: &ResumeToken,
        offsets: Range<i64>,
    ) -> Result<Option<Range<i64>>, Error> {
        let (group, offsets) = (&*token.group, &offsets);
        let now = self.resume_token(group, &partition.topic).await?;
        if now.as_ref().is_some_and(|now| !now.is_recreated_since(token)) {
            return Ok(None);
        }
        let recreated = now.map(|now| now.topic);
        self.retrying(|session| async move {
            let brokers = session.exists(layout::BROKERS, Watch::No).await?.unwrap_or_default();
            if (brokers.czxid, brokers.ctime) != token.cluster {
                return Ok(None);
            }
            let stored =
                self.store(session, group, &self.config).zookeeper_only().read(partition).await?;
            let committed = stored.before_deletion(recreated).unwrap_or(offsets.start);
            Ok(Some(committed.max(offsets.start).min(offsets.end)..offsets.end))
        })
        .await
    }
}
