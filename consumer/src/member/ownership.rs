//! Claiming, checking and releasing one partition. Each step is safe to cancel and to repeat.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::{OptionFuture, join, try_join};
use kafka08_client::{Fingerprint, TopicPartition};

use super::state_machine::AssignedStream;
use super::{Member, MemberSession};
use crate::assignment::StreamId;
use crate::lease::LeaseParams;
use crate::offsets::OffsetWriter;
use crate::zookeeper::{Kind, Watch};
use crate::{Claim, Lease, Result};

impl MemberSession {
    /// Returns `None`, having set a watch, if another session owns the partition.
    ///
    /// The offset is read only after the claim, when the former owner has made its last commit.
    /// `sought` is the offset of a seek, which overrules every other start.
    pub(super) async fn claim(
        &self,
        partition: &TopicPartition,
        share: &AssignedStream,
        sought: Option<i64>,
    ) -> Result<Option<Lease>> {
        let Member { id, config, checkpoints, environment, .. } = &*self.member;
        let (session, path) = (self.session(), self.store.paths.owner(partition));
        let thread = StreamId { member: id, number: share.number }.to_string();
        loop {
            let is_created = session.create_all(&path, thread.as_bytes(), Kind::Ephemeral).await?;
            let owner = async {
                // Raise the node's version to 1. A delete can be conditional on a version but not
                // on a session. JVM members leave their owner nodes at version 0, so a delayed
                // delete of ours cannot remove a node that one of them has created since.
                let raise = is_created.then(|| session.set(&path, thread.as_bytes(), Some(0)));
                let raise = OptionFuture::from(raise).map(Option::transpose);
                try_join(raise, session.get(&path, Watch::Yes)).await.map(|(_, node)| node)
            };
            let read = || {
                let fingerprint = self.store.read_fingerprint(partition, share.token.topic);
                try_join(self.store.read(partition), fingerprint)
            };
            // A create that succeeded shows that the former owner has gone, so the offset can be
            // read in the same round trip.
            let (owner, early) = join(owner, OptionFuture::from(is_created.then(read))).await;
            // Only the node's ephemeral owner proves whose it is, whatever the create returned.
            let Some(node) = owner? else { continue };
            if node.stat.owner != session.id() {
                return Ok(None);
            }
            let (stored, fingerprint) = match early {
                Some(early) => early?,
                None => read().await?,
            };
            if stored.predates(share.token.topic) {
                return Err(share.token.earlier_topic(partition));
            }
            let (start_offset, checkpointed) = match sought {
                Some(offset) => (offset, None),
                None => self.start(partition, share, stored.offset()).await?,
            };
            let last_record = (fingerprint.into_iter().chain(checkpointed))
                .filter(|each| each.offset() < start_offset)
                .max_by_key(|each| each.offset());
            let fence = OffsetWriter::fence(&self.store, partition, stored, start_offset, config);
            if let Some(writer) = fence.await? {
                let params = LeaseParams {
                    partition: partition.clone(),
                    token: share.token.clone(),
                    start_offset,
                    last_record,
                    auto_commit: config.auto_commit,
                    // Checkpoints hold the fingerprint through a crash, and offsets are moved to
                    // Kafka in order to spare ZooKeeper a write for each commit.
                    stores_every_fingerprint: checkpoints.is_none() && config.stores_in_zookeeper(),
                    environment: Arc::downgrade(environment),
                };
                return Ok(Some(Lease::new(params, session.liveness().clone(), writer)));
            }
        }
    }

    /// Whether the owner node is still ours. It is watched again either way.
    pub(super) async fn owns(&self, partition: &TopicPartition) -> Result<bool> {
        let node = self.session().get(&self.store.paths.owner(partition), Watch::Yes).await?;
        Ok(node.is_some_and(|node| node.stat.owner == self.session().id()))
    }

    /// Whether any of `partitions` has no owner.
    pub(super) async fn is_any_unowned(&self, partitions: &[TopicPartition]) -> Result<bool> {
        for partition in partitions {
            if self.session().exists(&self.store.paths.owner(partition), Watch::No).await?.is_none()
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) async fn release(&self, partition: &TopicPartition) -> Result<()> {
        self.delete_if_ours(&self.store.paths.owner(partition)).await
    }

    pub(super) async fn delete_if_ours(&self, path: &str) -> Result<()> {
        while let Some(node) = self.session().exists(path, Watch::No).await?
            && node.owner == self.session().id()
            && self.session().delete(path, node.version).await?.is_err()
        {}
        Ok(())
    }

    /// Where reading starts, and the checkpoint's fingerprint if that still applies.
    async fn start(
        &self,
        partition: &TopicPartition,
        share: &AssignedStream,
        stored: Option<i64>,
    ) -> Result<(i64, Option<Fingerprint>)> {
        let claim =
            Claim { partition: partition.clone(), committed: stored, token: share.token.clone() };
        if let Some(offset) = self.member.supplied_start(claim, share.stream).await {
            return Ok((offset, None));
        }
        let (mut known, mut fingerprint) = (stored, None);
        if let Some(checkpoints) = &self.member.checkpoints
            && let Some(checkpoint) = checkpoints(partition.clone()).await
        {
            known = checkpoint.resolve(partition, &share.token, stored)?;
            fingerprint = checkpoint.fingerprint_under(&share.token);
        }
        Ok(match known {
            Some(offset) => (offset, fingerprint),
            None => (self.first_start(partition, &share.token).await?, None),
        })
    }
}
