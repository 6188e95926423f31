//! Reading ZooKeeper's nodes by their paths, and keeping a tool's own data in them.

use crate::zookeeper::{Kind, Stat, Watch};
use kafka08_client::hook::Action;

use super::Admin;
use crate::{Error, Result, layout};

#[doc(hidden)]
impl Admin {
    /// The setting `zookeeper.connect`.
    pub fn zookeeper_connect(&self) -> &str {
        &self.config.zookeeper.connect
    }

    /// When the node whose path below the chroot has the parts `names` was created and written, if
    /// it exists.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn node_stat(&self, names: &[&str]) -> Result<Option<Stat>> {
        self.stat(&self.readable_path(names).await?).await
    }

    /// The data and the version of the node whose path below the chroot has the parts `names`, if
    /// it exists.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn read_node(&self, names: &[&str]) -> Result<Option<(Vec<u8>, i32)>> {
        let node = self.node(&self.readable_path(names).await?).await?;
        Ok(node.map(|node| (node.data, node.stat.version)))
    }

    /// The names of that node's children. A node that does not exist has none.
    ///
    /// It only reads, so it is safe to cancel.
    pub async fn node_children(&self, names: &[&str]) -> Result<Vec<String>> {
        self.children(&self.readable_path(names).await?).await
    }

    /// Writes a persistent node if it still has `version`, or with `None` if it does not exist yet,
    /// and returns its new version. Missing parents are created.
    ///
    /// `None` means that the node has changed, perhaps by this very call if a reply was lost: read
    /// it again. If the call fails or is cancelled, the node may have been written all the same.
    pub async fn write_node(
        &self,
        names: &[&str],
        data: &[u8],
        version: Option<i32>,
    ) -> Result<Option<i32>> {
        let path = &path_of(names)?;
        self.cluster.check_access(&Action::WriteNode { path: path.clone() }).await?;
        self.retrying(|session| async move { session.replace(path, data, version).await }).await
    }

    /// Makes an ephemeral node, and returns whether this session has it. It is gone when the session
    /// ends.
    pub async fn hold_node(&self, names: &[&str]) -> Result<bool> {
        let path = &path_of(names)?;
        self.cluster.check_access(&Action::WriteNode { path: path.clone() }).await?;
        self.retrying(
            |session| async move { session.create_all(path, b"", Kind::Ephemeral).await },
        )
        .await?;
        self.has_node(names).await
    }

    /// Whether this session still has the node of [`hold_node`](Self::hold_node).
    pub async fn has_node(&self, names: &[&str]) -> Result<bool> {
        let path = &path_of(names)?;
        self.retrying(|session| async move {
            Ok(session.exists(path, Watch::No).await?.is_some_and(|it| it.owner == session.id()))
        })
        .await
    }

    /// Deletes the node of [`hold_node`](Self::hold_node), if this session has it.
    pub async fn release_node(&self, names: &[&str]) -> Result<()> {
        let path = &path_of(names)?;
        self.retrying(|session| async move {
            match session.exists(path, Watch::No).await? {
                Some(it) if it.owner == session.id() => session.remove(path).await,
                _ => Ok(()),
            }
        })
        .await
    }

    /// The path with the parts `names`, if the hook allows reading it.
    async fn readable_path(&self, names: &[&str]) -> Result<String> {
        let path = path_of(names)?;
        self.cluster.check_access(&Action::ReadNode { path: path.clone() }).await?;
        Ok(path)
    }
}

pub(super) fn path_of(names: &[&str]) -> Result<String> {
    names.iter().try_for_each(|name| layout::check_name(name)).map_err(Error::Invalid)?;
    Ok(format!("/{}", names.join("/")))
}
