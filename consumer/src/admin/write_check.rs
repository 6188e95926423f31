//! Finds out whether ZooKeeper's ACLs allow a write, without changing anything.
//!
//! A server checks the ACL before it looks at versions or at the names that exist. So a write that
//! is certain to fail for those reasons still shows whether it would be allowed.

use kafka08_client::TopicPartition;
use kafka08_client::hook::Action;

use super::Admin;
use super::nodes::path_of;
use crate::layout::{self, GroupPaths};
use crate::zookeeper::{Kind, Session, Watch};
use crate::{ConsumerConfig, Error, Result};

/// No node has this version. -1 would match any.
const NO_VERSION: i32 = -2;
/// A name that is no member's id and no partition's number.
const NEW_CHILD: &str = "-";

#[doc(hidden)]
impl Admin {
    /// Fails if [`write_node`](Self::write_node) would be refused for these `names`.
    ///
    /// It changes nothing, so it is safe to cancel.
    pub async fn check_node_writable(&self, names: &[&str]) -> Result<()> {
        let path = &path_of(names)?;
        self.cluster.check_access(&Action::WriteNode { path: path.clone() }).await?;
        self.retrying(|session| async move { check_writable(&*session, path).await }).await
    }

    /// Fails if the hook or ZooKeeper's ACLs would keep a member of `group` from registering, or from
    /// claiming and committing `partition`, or if its offset is only in the store that is not configured.
    ///
    /// It changes nothing, so it is safe to cancel.
    pub async fn check_can_join(&self, group: &str, partition: &TopicPartition) -> Result<()> {
        layout::check_name(group).map_err(Error::Invalid)?;
        let read = Action::Read { group: group.to_owned(), topic: partition.topic.to_string() };
        self.cluster.check_access(&read).await?;
        let paths = GroupPaths::new(group);
        let mut written = vec![
            format!("{}/{NEW_CHILD}", paths.ids()),
            format!("{}/{}/{NEW_CHILD}", paths.owners(), partition.topic),
        ];
        written.extend(self.config.stores_in_zookeeper().then(|| paths.offset(partition)));
        for path in &written {
            self.retrying(|session| async move { check_writable(&*session, path).await }).await?;
        }
        self.check_other_store(group, partition).await
    }

    async fn check_other_store(&self, group: &str, partition: &TopicPartition) -> Result<()> {
        let (wanted, is_in_kafka) =
            (std::slice::from_ref(partition), !self.config.stores_in_kafka());
        if !self.read_offsets(group, wanted, &self.config).await?.is_empty() {
            return Ok(());
        }
        let mut other = match is_in_kafka {
            true => self.look_in_kafka(group, wanted).await?.unwrap_or_default(),
            false => self.read_offsets(group, wanted, &ConsumerConfig::default()).await?,
        };
        other.remove(partition).map_or(Ok(()), |offset| {
            Err(Error::OffsetInOtherStore { partition: partition.clone(), offset, is_in_kafka })
        })
    }
}

async fn check_writable(session: &dyn Session, path: &str) -> Result<()> {
    if session.exists(path, Watch::No).await?.is_some() {
        return session.set(path, b"", Some(NO_VERSION)).await.map(drop);
    }
    let mut missing = path;
    while let Some((parent, _)) = missing.rsplit_once('/') {
        if parent.is_empty() || session.exists(parent, Watch::No).await?.is_some() {
            return check_can_create_in(session, parent).await.map_err(|error| match error {
                Error::ZooKeeperRefused { reason, .. } => {
                    let path =
                        if missing.ends_with(&format!("/{NEW_CHILD}")) { parent } else { missing };
                    Error::ZooKeeperRefused { path: path.to_owned(), reason }
                }
                other => other,
            });
        }
        missing = parent;
    }
    Ok(())
}

/// Creates a child that exists. Without a persistent one, the right to write `parent` stands for the
/// right to create in it.
async fn check_can_create_in(session: &dyn Session, parent: &str) -> Result<()> {
    let child = match parent {
        "" => Some("brokers".to_owned()),
        _ => session.children(parent, Watch::No).await?.pop(),
    };
    if let Some(path) = child.map(|child| format!("{parent}/{child}"))
        && session.exists(&path, Watch::No).await?.is_some_and(|stat| stat.owner == 0)
    {
        if session.create(&path, b"", Kind::Ephemeral).await?.is_ok() {
            // Someone deleted the child just before.
            let _ = session.delete(&path, 0).await?;
        }
        return Ok(());
    }
    session.set(parent, b"", Some(NO_VERSION)).await.map(drop)
}
