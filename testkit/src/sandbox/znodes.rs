//! Direct access to the sandbox's ZooKeeper.

use bytes::Bytes;

use super::Sandbox;
use crate::zookeeper::Tree;
use crate::{Error, Result, Znode};

/// Znodes. Paths are below the chroot, and a change fires watches as a client's would.
impl Sandbox {
    /// A znode's data and `Stat`, if it exists.
    pub fn znode(&self, path: &str) -> Option<Znode> {
        self.at_znode(path, |tree, path| tree.get(path).ok().cloned())
    }

    /// The sorted names of a znode's children. A missing node has none.
    pub fn znode_children(&self, path: &str) -> Vec<String> {
        self.at_znode(path, |tree, path| tree.children(path).unwrap_or_default())
    }

    /// Writes a znode. It and its parents are created as persistent nodes where they are missing.
    pub fn set_znode(&self, path: &str, data: impl AsRef<[u8]>) -> Result<()> {
        let data = Some(Bytes::copy_from_slice(data.as_ref()));
        self.at_znode(path, |tree, path| tree.put(path, data)).map_err(|e| Error::znode(path, e))
    }

    /// Deletes a znode and everything below it.
    pub fn delete_znode(&self, path: &str) -> Result<()> {
        self.at_znode(path, Tree::delete_all).map_err(|refusal| Error::znode(path, refusal))
    }

    /// The ids of the clients' ZooKeeper sessions, oldest first.
    pub fn sessions(&self) -> Vec<i64> {
        self.state.with(|state| state.zookeeper.sessions.keys().copied().collect())
    }

    fn at_znode<T>(&self, path: &str, act: impl FnOnce(&mut Tree, &str) -> T) -> T {
        self.state.with(|state| act(&mut state.zookeeper.tree, &state.cluster.path(path)))
    }
}
