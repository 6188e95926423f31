//! Records that the cluster lost before a group could read them.

use std::ops::Range;

use kafka08_client::TopicPartition;

use super::Admin;
use crate::zookeeper::Watch;
use crate::{Error, Result, ResumeToken, layout};

#[doc(hidden)]
impl Admin {
    /// The token that a member of `group` would get for `topic` now, or `None` if there is no such
    /// topic.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn resume_token(&self, group: &str, topic: &str) -> Result<Option<ResumeToken>> {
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
    ) -> Result<Option<Range<i64>>> {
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
