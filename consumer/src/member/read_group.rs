//! Registering the member, and reading the group from ZooKeeper to compute the member's assignment.

use std::collections::BTreeMap;

use futures::future::{try_join, try_join_all, try_join3};
use kafka08_client::{Loss, LossCause, TopicPartition};

use super::authorization::TopicGrants;
use super::state_machine::{AssignedStream, Assignment, Event};
use super::{Member, MemberSession};
use crate::assignment::{Members, assign};
use crate::zookeeper::{Kind, Stat, Watch};
use crate::{RebalanceEvent, Result, ResumeToken, Subscription, layout};

/// What ZooKeeper says of one topic.
struct TopicView {
    partitions: Vec<i32>,
    token: ResumeToken,
}

impl MemberSession {
    /// Leaves a watch on everything that its result depends on.
    pub(super) async fn read_group(&self, grants: &TopicGrants) -> Result<Event> {
        // A member that cannot use the brokers must not disturb its group by joining. Once it has
        // joined, every round trip saved shortens a rebalance.
        if self.member.first_seen.get().is_none() {
            self.read_brokers().await?;
            return self.read_assignment(grants).await;
        }
        let ((), event) = try_join(self.read_brokers(), self.read_assignment(grants)).await?;
        Ok(event)
    }

    async fn read_brokers(&self) -> Result<()> {
        let brokers = self.session().brokers(&self.member.config.client, Watch::Yes).await?;
        self.member.environment.set_brokers(brokers);
        Ok(())
    }

    async fn read_assignment(&self, grants: &TopicGrants) -> Result<Event> {
        let Member { id, config, .. } = &*self.member;
        let subscription = &self.member.subscription_in_use();
        let resolve =
            |of: &Subscription, all: &[String]| of.resolve(all, config.exclude_internal_topics);

        // Before registering, so that a member which is denied never disturbs its group.
        let mut existing = self.topics_if(subscription.is_filter()).await?;
        let own_topics = resolve(subscription, &existing);
        grants.obtain(own_topics.keys()).await?;

        let (subscriptions, topics) = loop {
            if !self.register(subscription).await? {
                return Ok(Event::IdTaken);
            }
            let topics = self.view_topics(own_topics.keys());
            let (subscriptions, topics) = try_join(self.subscriptions(), topics).await?;
            if subscriptions.contains_key(id) {
                break (subscriptions, topics);
            }
        };
        if !subscription.is_filter() {
            existing = self.topics_if(subscriptions.values().any(Subscription::is_filter)).await?;
        }
        let members: Members =
            subscriptions.iter().map(|(id, of)| (id.clone(), resolve(of, &existing))).collect();
        self.note_deletions(&topics);
        self.check_not_recreated(&topics)?;
        self.own_assignment(&members, &topics).map(Event::GroupRead)
    }

    /// Deletes our registration, if it is this session's.
    pub(super) async fn deregister(&self) -> Result<()> {
        self.delete_if_ours(&self.store.paths.id(&self.member.id)).await
    }

    /// Returns false, having set a watch, if another session holds our id.
    async fn register(&self, subscription: &Subscription) -> Result<bool> {
        let path = self.store.paths.id(&self.member.id);
        let registration = subscription
            .to_registration(self.started_ms, self.member.config.exclude_internal_topics);
        loop {
            if let Some(node) = self.session().get(&path, Watch::Yes).await? {
                let is_ours = node.stat.owner == self.session().id();
                if is_ours && node.data != registration {
                    // Peers watch only for members that come and go, so the node is made anew.
                    self.deregister().await?;
                    continue;
                }
                if !is_ours {
                    tracing::warn!(
                        "waiting for {path} to go: it belongs to an earlier session of this \
                         member, or to another member with the same consumer.id"
                    );
                }
                return Ok(is_ours);
            }
            self.session().create_all(&path, &registration, Kind::Ephemeral).await?;
        }
    }

    async fn subscriptions(&self) -> Result<BTreeMap<String, Subscription>> {
        let paths = &self.store.paths;
        let nodes = self.session().child_nodes(&paths.ids(), Watch::Yes).await?;
        let parsed = nodes.into_iter().map(|(id, node)| {
            Subscription::from_registration(&paths.id(&id), &node.data).map(|parsed| (id, parsed))
        });
        parsed.collect()
    }

    async fn topics_if(&self, is_needed: bool) -> Result<Vec<String>> {
        if is_needed {
            self.session().children(layout::TOPICS, Watch::Yes).await
        } else {
            Ok(Vec::new())
        }
    }

    /// Those of `names` that exist.
    async fn view_topics(
        &self,
        names: impl Iterator<Item = &String>,
    ) -> Result<BTreeMap<String, TopicView>> {
        let brokers = self.session().exists(layout::BROKERS, Watch::No).await?.unwrap_or_default();
        let views = names.map(|name| self.view_topic(name.clone(), brokers));
        Ok(try_join_all(views).await?.into_iter().flatten().collect())
    }

    async fn view_topic(&self, name: String, brokers: Stat) -> Result<Option<(String, TopicView)>> {
        let (session, path) = (self.session(), layout::topic(&name));
        let epoch_path = self.store.paths.epoch(&name);
        // Only `exists` watches a node that is missing.
        let watch = session.exists(&path, Watch::Yes);
        let (epoch, node) = (session.exists(&epoch_path, Watch::No), session.get(&path, Watch::No));
        let (_, epoch, Some(node)) = try_join3(watch, epoch, node).await? else {
            if self.member.first_seen.get().is_none() {
                let known = session.children(layout::TOPICS, Watch::No).await?;
                let unknown =
                    kafka08_client::Error::unknown_topic(&name, known.iter().map(|t| &**t));
                tracing::warn!("waiting for a topic to appear: {unknown}");
            }
            return Ok(None);
        };
        let token = ResumeToken::of(brokers, &self.member.config.group_id, node.stat, epoch);
        let partitions = layout::parse_partitions(&path, &node.data)?;
        Ok(Some((name, TopicView { partitions, token })))
    }

    fn note_deletions(&self, topics: &BTreeMap<String, TopicView>) {
        let lease_table = &self.member.lease_table;
        for lease in lease_table.leases().iter().filter(|lease| !lease.is_revoked()) {
            let partition = lease.partition();
            let Some(end) = lease.known_end().filter(|_| !topics.contains_key(&*partition.topic))
            else {
                continue;
            };
            let loss_from = |start| Loss {
                partition: partition.clone(),
                offsets: start..end,
                cause: LossCause::TopicDeleted,
            };
            if lease.delivered_offset() < end {
                tracing::warn!("{}", loss_from(lease.delivered_offset()));
            }
            if lease.done() < end {
                lease_table.note_deletion(lease.token().clone(), loss_from(lease.done()));
            }
        }
    }

    /// Ends the leases on a topic that has been recreated. Their last commit would make offsets of
    /// the earlier topic look like the new one's.
    fn check_not_recreated(&self, topics: &BTreeMap<String, TopicView>) -> Result<()> {
        let (lease_table, mut outcome) = (&self.member.lease_table, Ok(()));
        for lease in lease_table.leases() {
            if let Some(TopicView { token, .. }) = topics.get(&*lease.partition().topic)
                && token.topic != lease.token().topic
                && lease.delivered_offset() > 0
            {
                lease_table.end(lease.partition(), RebalanceEvent::Lost);
                outcome = outcome.and(Err(token.earlier_topic(lease.partition())));
            }
        }
        outcome
    }

    fn own_assignment(
        &self,
        members: &Members,
        topics: &BTreeMap<String, TopicView>,
    ) -> Result<Assignment> {
        let Member { id, config, first_seen, lease_table, .. } = &*self.member;
        let partitions = topics.iter().map(|(name, view)| (name.clone(), view.partitions.clone()));
        let owners = assign(config.strategy, members, &partitions.collect())?;
        first_seen.get_or_init(|| owners.keys().cloned().collect());
        let ours = owners.into_iter().filter(|(_, thread)| thread.member == id);
        let share = |partition: &TopicPartition, number| {
            let stream = lease_table.stream_for(&partition.topic, number)?;
            let token = topics.get(&*partition.topic)?.token.clone();
            Some(AssignedStream { number, stream, token })
        };
        Ok(ours.filter_map(|(p, by)| share(&p, by.number).map(|share| (p, share))).collect())
    }
}
