//! The tree of znodes and the rules for changing it.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;

/// A znode's contents at one moment.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Znode {
    /// The data. Null, which differs from empty, is `None`.
    pub data: Option<Bytes>,
    /// What ZooKeeper records about the node.
    pub stat: Stat,
}

impl Znode {
    /// The data as text: empty if null, with U+FFFD for bytes that are not UTF-8.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(self.data.as_deref().unwrap_or_default()).into_owned()
    }
}

/// ZooKeeper's record of a znode's history.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stat {
    /// The transaction that created the node.
    pub czxid: i64,
    /// The transaction that last wrote its data.
    pub mzxid: i64,
    /// The transaction that last added or removed a child.
    pub pzxid: i64,
    /// When it was created, in milliseconds since 1970.
    pub ctime: i64,
    /// When its data was last written, in milliseconds since 1970.
    pub mtime: i64,
    /// How often its data was rewritten.
    pub version: i32,
    /// How often a child was added or removed.
    pub cversion: i32,
    /// The session whose end removes the node, or 0 if it is persistent.
    pub ephemeral_owner: i64,
    /// The length of its data.
    pub data_length: i32,
    /// The number of its children.
    pub num_children: i32,
}

/// Why ZooKeeper refuses an operation, with the code it sends.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(crate) enum ZnodeError {
    /// It is never sent: the connection is closed instead.
    #[error("the packet ends early, or holds a string that is not UTF-8")]
    Malformed = -5,
    #[error("the operation is not implemented")]
    Unimplemented = -6,
    #[error("the path is not valid")]
    BadArguments = -8,
    #[error("the node does not exist")]
    NoNode = -101,
    #[error("the node has another version")]
    BadVersion = -103,
    #[error("an ephemeral node cannot have children")]
    NoChildrenForEphemerals = -108,
    #[error("the node exists")]
    NodeExists = -110,
    #[error("the node has children")]
    NotEmpty = -111,
    #[error("the access list is empty")]
    InvalidAcl = -114,
}

/// The kind of a watch event, with its code on the wire.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Event {
    Created = 1,
    Deleted = 2,
    DataChanged = 3,
    ChildrenChanged = 4,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Change {
    pub(crate) event: Event,
    pub(crate) path: String,
}

/// How a node is created. The default is persistent, under the name given.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Mode {
    pub(crate) owner: Option<i64>,
    pub(crate) sequential: bool,
}

#[derive(Debug)]
pub(crate) struct Tree {
    nodes: BTreeMap<String, Node>,
    /// The id of the last transaction.
    pub(super) zxid: i64,
    /// The time with which changes are stamped, in milliseconds since 1970.
    pub(crate) now_ms: i64,
    pub(super) changes: Vec<Change>,
}

#[derive(Debug, Default)]
struct Node {
    znode: Znode,
    children: BTreeSet<String>,
    /// The next sequence number. Unlike `cversion`, it does not count deletions.
    children_created: u32,
}

impl Tree {
    /// A fresh server's tree. The epoch is the upper half of every transaction id.
    pub(crate) fn new(epoch: i32) -> Self {
        let node = |child: Option<&str>| {
            let mut node = Node::default();
            node.znode.data = Some(Bytes::new());
            node.children.extend(child.map(str::to_owned));
            node.znode.stat.num_children = i32::from(child.is_some());
            node
        };
        let nodes = BTreeMap::from([
            ("/".to_owned(), node(Some("zookeeper"))),
            ("/zookeeper".to_owned(), node(Some("quota"))),
            ("/zookeeper/quota".to_owned(), node(None)),
        ]);
        Self { nodes, zxid: i64::from(epoch) << 32, now_ms: 0, changes: Vec::new() }
    }

    /// What changed since the last call, in order.
    pub(crate) fn take_changes(&mut self) -> Vec<Change> {
        std::mem::take(&mut self.changes)
    }

    pub(crate) fn get(&self, path: &str) -> Result<&Znode, ZnodeError> {
        self.nodes.get(path).map(|node| &node.znode).ok_or(ZnodeError::NoNode)
    }

    pub(crate) fn children(&self, path: &str) -> Result<Vec<String>, ZnodeError> {
        let node = self.nodes.get(path).ok_or(ZnodeError::NoNode)?;
        Ok(node.children.iter().cloned().collect())
    }

    /// Creates a node and returns its path, which for a sequential node ends in a number.
    pub(crate) fn create(
        &mut self,
        path: &str,
        data: Option<Bytes>,
        mode: Mode,
    ) -> Result<String, ZnodeError> {
        let (parent_path, _) = split(path)?;
        let parent = self.nodes.get(parent_path).ok_or(ZnodeError::NoNode)?;
        let path = match mode.sequential {
            true => format!("{path}{:010}", parent.children_created),
            false => path.to_owned(),
        };
        if self.nodes.contains_key(&path) {
            return Err(ZnodeError::NodeExists);
        }
        check_path(&path)?;
        if parent.znode.stat.ephemeral_owner != 0 {
            return Err(ZnodeError::NoChildrenForEphemerals);
        }

        self.zxid += 1;
        let stat = Stat {
            czxid: self.zxid,
            mzxid: self.zxid,
            pzxid: self.zxid,
            ctime: self.now_ms,
            mtime: self.now_ms,
            ephemeral_owner: mode.owner.unwrap_or(0),
            data_length: length(data.as_ref()),
            ..Stat::default()
        };
        self.nodes.insert(path.clone(), Node { znode: Znode { data, stat }, ..Node::default() });
        self.record(Event::Created, &path);
        self.update_parent(&path, |parent, name| {
            parent.children.insert(name.to_owned());
            parent.children_created += 1;
        })?;
        Ok(path)
    }

    pub(crate) fn set(
        &mut self,
        path: &str,
        data: Option<Bytes>,
        expected_version: Option<i32>,
    ) -> Result<Stat, ZnodeError> {
        let znode = &mut self.nodes.get_mut(path).ok_or(ZnodeError::NoNode)?.znode;
        check_version(znode, expected_version)?;

        self.zxid += 1;
        let stat = Stat {
            mzxid: self.zxid,
            mtime: self.now_ms,
            version: znode.stat.version.wrapping_add(1),
            data_length: length(data.as_ref()),
            ..znode.stat
        };
        *znode = Znode { data, stat };
        self.record(Event::DataChanged, path);
        Ok(stat)
    }

    pub(crate) fn delete(
        &mut self,
        path: &str,
        expected_version: Option<i32>,
    ) -> Result<(), ZnodeError> {
        if matches!(path, "/" | "/zookeeper" | "/zookeeper/quota") {
            return Err(ZnodeError::BadArguments);
        }
        let node = self.nodes.get(path).ok_or(ZnodeError::NoNode)?;
        check_version(&node.znode, expected_version)?;
        if !node.children.is_empty() {
            return Err(ZnodeError::NotEmpty);
        }

        self.zxid += 1;
        self.nodes.remove(path);
        self.record(Event::Deleted, path);
        self.update_parent(path, |parent, name| {
            parent.children.remove(name);
        })
    }

    /// Writes a node, first creating it and its parents as persistent nodes where they are missing.
    pub(crate) fn put(&mut self, path: &str, data: Option<Bytes>) -> Result<(), ZnodeError> {
        if self.nodes.contains_key(path) {
            return self.set(path, data, None).map(drop);
        }
        check_path(path)?;
        for (end, _) in path.match_indices('/').skip(1) {
            if !self.nodes.contains_key(&path[..end]) {
                self.create(&path[..end], None, Mode::default())?;
            }
        }
        self.create(path, data, Mode::default()).map(drop)
    }

    /// Deletes a node and everything below it.
    pub(crate) fn delete_all(&mut self, path: &str) -> Result<(), ZnodeError> {
        let below = format!("{path}/");
        let descendants = self.nodes.range(below.clone()..).map(|(path, _)| path.clone());
        let descendants: Vec<_> = descendants.take_while(|path| path.starts_with(&below)).collect();
        if path != "/" {
            // A child sorts after its parent.
            descendants.iter().rev().try_for_each(|path| self.delete(path, None))?;
        }
        self.delete(path, None)
    }

    pub(crate) fn delete_ephemerals(&mut self, owner: i64) {
        let owned = self.nodes.iter().filter(|(_, node)| node.znode.stat.ephemeral_owner == owner);
        for path in owned.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            self.delete(&path, None).expect("an ephemeral node has no children");
        }
    }

    fn update_parent(
        &mut self,
        child: &str,
        update: impl FnOnce(&mut Node, &str),
    ) -> Result<(), ZnodeError> {
        let (path, name) = split(child)?;
        let parent = self.nodes.get_mut(path).ok_or(ZnodeError::NoNode)?;
        update(parent, name);
        let stat = &mut parent.znode.stat;
        stat.pzxid = self.zxid;
        stat.cversion = stat.cversion.wrapping_add(1);
        stat.num_children = parent.children.len() as i32;
        self.record(Event::ChildrenChanged, path);
        Ok(())
    }

    fn record(&mut self, event: Event, path: &str) {
        self.changes.push(Change { event, path: path.to_owned() });
    }
}

/// A path's parent and last name.
fn split(path: &str) -> Result<(&str, &str), ZnodeError> {
    match path.rsplit_once('/') {
        Some(("", name)) => Ok(("/", name)),
        Some(parts) => Ok(parts),
        None => Err(ZnodeError::BadArguments),
    }
}

fn check_path(path: &str) -> Result<(), ZnodeError> {
    let is_name = |name: &str| !matches!(name, "" | "." | "..") && !name.contains(char::is_control);
    match path.strip_prefix('/') {
        Some(names) if names.split('/').all(is_name) => Ok(()),
        _ => Err(ZnodeError::BadArguments),
    }
}

fn check_version(znode: &Znode, expected: Option<i32>) -> Result<(), ZnodeError> {
    match expected {
        Some(version) if version != znode.stat.version => Err(ZnodeError::BadVersion),
        _ => Ok(()),
    }
}

fn length(data: Option<&Bytes>) -> i32 {
    data.map_or(0, |data| data.len() as i32)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sequence_numbers_count_creations_only() {
        let mut tree = Tree::new(1);
        tree.put("/queue/first", None).unwrap();
        tree.delete("/queue/first", None).unwrap();
        let sequential = Mode { owner: None, sequential: true };
        assert_eq!(tree.create("/queue/", None, sequential).unwrap(), "/queue/0000000001");
        assert_eq!(tree.get("/queue").unwrap().stat.cversion, 3);
    }

    #[test]
    fn a_malformed_path_creates_nothing() {
        let mut tree = Tree::new(1);
        for path in ["", "a", "/a/", "/a//b", "/a/../b", "/a/\0"] {
            assert_eq!(tree.put(path, None), Err(ZnodeError::BadArguments), "{path:?}");
        }
        assert_eq!(tree.take_changes(), []);
    }

    #[test]
    fn deleting_a_subtree_spares_siblings_with_a_longer_name() {
        let mut tree = Tree::new(1);
        for path in ["/a/b/c", "/a/b-c", "/a-b/c", "/ab"] {
            tree.put(path, None).unwrap();
        }
        tree.delete_all("/a").unwrap();
        assert_eq!(tree.children("/").unwrap(), ["a-b", "ab", "zookeeper"]);
        assert_eq!(tree.children("/a-b").unwrap(), ["c"]);
    }
}
