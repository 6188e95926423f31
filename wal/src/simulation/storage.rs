//! Files and folders in two copies: what a program sees, and what would survive a power loss.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::mem;
use std::path::{Path, PathBuf};

use fastrand::Rng;

pub(super) type FileId = usize;

#[derive(Default)]
pub(super) struct Storage {
    files: Vec<Contents>,
    names: BTreeMap<PathBuf, Node>,
    durable_names: BTreeMap<PathBuf, Node>,
    unsynced_names: Vec<NameChange>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Node {
    Folder,
    File(FileId),
}

/// A change to one folder, which survives whole or not at all.
struct NameChange {
    folder: PathBuf,
    unlink: Option<PathBuf>,
    link: Option<(PathBuf, Node)>,
}

#[derive(Default)]
struct Contents {
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Edit>,
}

enum Edit {
    Write { offset: usize, bytes: Vec<u8> },
    Resize(usize),
}

impl Storage {
    pub(super) fn files(&self) -> impl Iterator<Item = (&Path, &[u8])> {
        self.names.iter().filter_map(|(path, node)| match *node {
            Node::File(id) => Some((path.as_path(), self.contents(id))),
            Node::Folder => None,
        })
    }

    pub(super) fn used(&self) -> u64 {
        self.files().map(|(_, bytes)| bytes.len() as u64).sum()
    }

    pub(super) fn contents(&self, id: FileId) -> &[u8] {
        &self.files[id].visible
    }

    pub(super) fn put(&mut self, path: &Path, bytes: &[u8]) {
        let file = (path, Node::File(self.files.len()));
        self.files.push(Contents {
            visible: bytes.into(),
            durable: bytes.into(),
            unsynced: vec![],
        });
        for (path, node) in folders(parent(path)).map(|dir| (dir, Node::Folder)).chain([file]) {
            self.sync_names(parent(path));
            self.names.insert(path.to_owned(), node);
            self.durable_names.insert(path.to_owned(), node);
        }
    }

    pub(super) fn create_dir_all(&mut self, dir: &Path) {
        for dir in folders(dir) {
            if !self.names.contains_key(dir) {
                self.change(dir, None, Some((dir.to_owned(), Node::Folder)));
            }
        }
    }

    pub(super) fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        self.require_folder(dir)?;
        let children = self.names.keys().filter(|path| parent(path) == dir);
        Ok(children.filter_map(|path| path.file_name()).map(OsString::from).collect())
    }

    pub(super) fn open(&mut self, path: &Path, create: bool) -> io::Result<FileId> {
        match self.names.get(path) {
            Some(&Node::File(id)) => Ok(id),
            Some(Node::Folder) => Err(ErrorKind::IsADirectory.into()),
            None if create => {
                self.require_folder(parent(path))?;
                let id = self.files.len();
                self.files.push(Contents::default());
                self.change(path, None, Some((path.to_owned(), Node::File(id))));
                Ok(id)
            }
            None => Err(ErrorKind::NotFound.into()),
        }
    }

    pub(super) fn rename(&mut self, from: &Path, to: &Path) -> io::Result<()> {
        let id = self.open(from, false)?;
        self.change(to, Some(from.to_owned()), Some((to.to_owned(), Node::File(id))));
        Ok(())
    }

    pub(super) fn remove(&mut self, path: &Path) -> io::Result<()> {
        self.open(path, false)?;
        self.change(path, Some(path.to_owned()), None);
        Ok(())
    }

    pub(super) fn sync_dir(&mut self, dir: &Path) -> io::Result<()> {
        self.require_folder(dir)?;
        self.sync_names(dir);
        Ok(())
    }

    pub(super) fn write(&mut self, id: FileId, offset: usize, bytes: Vec<u8>) {
        if !bytes.is_empty() {
            self.edit(id, Edit::Write { offset, bytes });
        }
    }

    pub(super) fn truncate(&mut self, id: FileId, size: usize) {
        self.edit(id, Edit::Resize(size));
    }

    pub(super) fn sync(&mut self, id: FileId) {
        let Contents { durable, unsynced, .. } = &mut self.files[id];
        unsynced.drain(..).for_each(|edit| edit.apply(durable));
    }

    /// The file's length still reaches the disk, but the data never does.
    pub(super) fn drop_unsynced_writes(&mut self, id: FileId) {
        let Contents { visible, unsynced, .. } = &mut self.files[id];
        unsynced.retain(|edit| matches!(edit, Edit::Resize(_)));
        unsynced.push(Edit::Resize(visible.len()));
    }

    pub(super) fn lose_power(&mut self, rng: &mut Rng) {
        for change in mem::take(&mut self.unsynced_names) {
            if rng.bool() {
                change.apply(&mut self.durable_names);
            }
        }
        let names = &self.durable_names;
        let is_reachable = |path: &Path| folders(parent(path)).all(|dir| names.contains_key(dir));
        self.names = names.clone();
        self.names.retain(|path, _| is_reachable(path));
        self.durable_names = self.names.clone();

        for Contents { visible, durable, unsynced } in &mut self.files {
            let survival = [0.0, 0.5, 0.9, 1.0][rng.usize(..4)];
            unsynced.drain(..).for_each(|edit| edit.tear(durable, survival, rng));
            visible.clone_from(durable);
        }
    }

    fn require_folder(&self, dir: &Path) -> io::Result<()> {
        let exists = dir.file_name().is_none() || self.names.get(dir) == Some(&Node::Folder);
        if exists { Ok(()) } else { Err(ErrorKind::NotFound.into()) }
    }

    fn change(&mut self, path: &Path, unlink: Option<PathBuf>, link: Option<(PathBuf, Node)>) {
        let change = NameChange { folder: parent(path).to_owned(), unlink, link };
        change.apply(&mut self.names);
        self.unsynced_names.push(change);
    }

    fn sync_names(&mut self, dir: &Path) {
        for change in self.unsynced_names.extract_if(.., |change| change.folder == dir) {
            change.apply(&mut self.durable_names);
        }
    }

    fn edit(&mut self, id: FileId, edit: Edit) {
        edit.apply(&mut self.files[id].visible);
        self.files[id].unsynced.push(edit);
    }
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<PathBuf, Node>) {
        if let Some(path) = &self.unlink {
            names.remove(path);
        }
        names.extend(self.link.clone());
    }
}

impl Edit {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write { offset, bytes } => overwrite(file, *offset, bytes),
            Self::Resize(size) => file.resize(*size, 0),
        }
    }

    /// Applies each piece of the edit with the probability `survival`.
    fn tear(&self, file: &mut Vec<u8>, survival: f64, rng: &mut Rng) {
        let Self::Write { offset, bytes } = self else {
            if rng.f64() < survival {
                self.apply(file);
            }
            return;
        };
        // The new length may arrive without the data, showing zeros or what the disk held before.
        let size = file.len().max(offset + bytes.len());
        match rng.u8(..4) {
            0 if survival > 0.0 => file.resize(size, 0),
            1 if survival > 0.0 => file.resize_with(size, || rng.u8(..)),
            _ => {}
        }
        let piece_size = rng.usize(1..=bytes.len());
        for (index, piece) in bytes.chunks(piece_size).enumerate() {
            if rng.f64() < survival {
                overwrite(file, offset + index * piece_size, piece);
            }
        }
    }
}

fn overwrite(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    let end = offset + bytes.len();
    file.resize(file.len().max(end), 0);
    file[offset..end].copy_from_slice(bytes);
}

fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// A folder and its ancestors, but for `/` and `.`, which always exist.
fn folders(dir: &Path) -> impl Iterator<Item = &Path> {
    dir.ancestors().filter(|dir| dir.file_name().is_some())
}
