//! Asking the hook about reads with no group, lookups, raw requests and administration.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kafka08_protocol::Request;
use kafka08_protocol::api::Topic;
use parking_lot::Mutex;
use tokio::sync::Mutex as AsyncMutex;
use tokio::time::Instant;

use super::Cluster;
use crate::hook::Action;
use crate::{Error, TopicPartition};

/// Every answer stands for this long, so that the partitions of a topic share one question.
const SHORTEST_VALIDITY: Duration = Duration::from_millis(100);

/// The hook's latest answer about each action. Its lock is held while the hook is being asked.
#[derive(Default)]
pub(super) struct Answers(Mutex<HashMap<Action, Arc<AsyncMutex<Option<Answer>>>>>);

struct Answer {
    outcome: Result<(), Error>,
    /// `None` is never.
    expiry: Option<Instant>,
}

/// Whether a handle asks the hook before its lookups and raw requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lookups {
    NeedPermission,
    /// They are steps of an action about which the handle's owner asks.
    AreCovered,
}

impl Answer {
    fn is_valid(&self) -> bool {
        self.expiry.is_none_or(|expiry| Instant::now() < expiry)
    }
}

impl Cluster {
    /// Fails unless the hook allows `action`. It is asked only if its last grant has expired. If it
    /// has no answer, it is retried for `connect.timeout.ms`.
    ///
    /// Cancelling it cancels the call to the hook.
    pub async fn check_access(&self, action: &Action) -> Result<(), Error> {
        self.retrying(|| self.try_check_access(action)).await
    }

    /// As [`check_access`](Self::check_access), for looking up the partitions, leaders or offsets of
    /// `topic`. That is [`Action::DescribeTopic`], which a permission to read the topic includes.
    pub async fn check_lookup(&self, topic: &str) -> Result<(), Error> {
        self.retrying(|| self.try_check_lookup(topic)).await
    }

    /// A handle whose lookups and raw requests do not ask the hook, because they are steps of an
    /// action that the caller [checks](Self::check_access). Reading records still asks.
    #[doc(hidden)]
    #[must_use]
    pub fn for_checked_action(&self) -> Self {
        Self(self.0.clone(), Lookups::AreCovered)
    }

    /// As [`check_access`](Self::check_access) for a read with no group, with no retry.
    pub(crate) async fn try_check_read(&self, topic: &str) -> Result<(), Error> {
        if self.config().hook.is_for_group_member {
            return Ok(());
        }
        self.try_check_access(&Action::ReadWithoutGroup { topic: topic.to_owned() }).await
    }

    pub(super) async fn try_check_listing(&self) -> Result<(), Error> {
        match self.1 {
            Lookups::NeedPermission => self.try_check_access(&Action::ListTopics).await,
            Lookups::AreCovered => Ok(()),
        }
    }

    pub(super) async fn try_check_lookups(
        &self,
        partitions: &[TopicPartition],
    ) -> Result<(), Error> {
        for of_one_topic in partitions.chunk_by(|a, b| a.topic == b.topic) {
            self.try_check_lookup(&of_one_topic[0].topic).await?;
        }
        Ok(())
    }

    pub(super) async fn try_check_lookup(&self, topic: &str) -> Result<(), Error> {
        if self.1 == Lookups::AreCovered {
            return Ok(());
        }
        let read = Action::ReadWithoutGroup { topic: topic.to_owned() };
        if self.is_granted(&read) || self.is_granted(&Action::Write { topic: topic.to_owned() }) {
            return Ok(());
        }
        match self.try_check_access(&Action::DescribeTopic { topic: topic.to_owned() }).await {
            Err(denial) if denial.is_denied() => {
                let as_reader = self.try_check_access(&read).await;
                as_reader.map_err(|error| if error.is_denied() { denial } else { error })
            }
            outcome => outcome,
        }
    }

    /// Asks about all that a raw `request` would do, with no retry, and returns its version.
    pub(super) async fn try_check_request(&self, request: Request) -> Result<i16, Error> {
        fn each<T>(topics: &[Topic<T>], action: impl Fn(String) -> Action) -> Vec<Action> {
            topics.iter().map(|topic| action(topic.name.clone())).collect()
        }
        if self.1 == Lookups::AreCovered {
            return Ok(request.version());
        }
        let read = |topic| Action::ReadWithoutGroup { topic };
        let commit = |group: &str, topic| Action::SetOffsets { group: group.to_owned(), topic };
        let describe = |group: &str| vec![Action::DescribeGroup { group: group.to_owned() }];
        let actions = match &request {
            Request::Produce(it) => each(&it.topics, |topic| Action::Write { topic }),
            Request::Fetch(it) => each(&it.topics, read),
            Request::Offsets(it) => each(&it.topics, |topic| Action::DescribeTopic { topic }),
            Request::Metadata(it) if it.topics.is_empty() => vec![Action::ListTopics],
            Request::Metadata(it) => {
                it.topics.iter().cloned().map(|topic| Action::DescribeTopic { topic }).collect()
            }
            Request::OffsetCommitV0(it) => each(&it.topics, |topic| commit(&it.group, topic)),
            Request::OffsetCommitV1(it) => each(&it.topics, |topic| commit(&it.group, topic)),
            Request::OffsetFetchV0(it) => describe(&it.group),
            Request::OffsetFetchV1(it) => describe(&it.group),
            Request::ConsumerMetadata(it) => describe(&it.group),
            _ => vec![Action::ControlBrokers],
        };
        for action in actions {
            self.try_check_access(&action).await?;
        }
        Ok(request.version())
    }

    /// Whether the hook has allowed `action`, and that grant has not expired.
    fn is_granted(&self, action: &Action) -> bool {
        let answers = self.0.access.0.lock();
        let latest = answers.get(action).and_then(|slot| slot.try_lock().ok());
        latest.is_some_and(|it| it.as_ref().is_some_and(|it| it.is_valid() && it.outcome.is_ok()))
    }

    async fn try_check_access(&self, action: &Action) -> Result<(), Error> {
        if self.config().hook.is_for_group_member {
            return Ok(());
        }
        let slot = self.0.access.0.lock().entry(action.clone()).or_default().clone();
        let mut latest = slot.lock().await;
        if let Some(answer) = &*latest
            && answer.is_valid()
        {
            return answer.outcome.clone();
        }
        let grant = self.authorize(action).await;
        let soonest = Instant::now() + SHORTEST_VALIDITY;
        let expiry = match &grant {
            Ok(grant) => grant.expiry().map(|expiry| expiry.max(soonest)),
            Err(_) => Some(soonest),
        };
        latest.insert(Answer { outcome: grant.map(drop), expiry }).outcome.clone()
    }
}
