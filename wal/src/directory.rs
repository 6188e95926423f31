//! A log's folder: the names in it, its lock and its manifest.

use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::error::Context;
use crate::format::{Invalid, MANIFEST_MAGIC, MAX_BASE, MAX_MANIFEST_SIZE, Manifest};
use crate::{Access, Damage, Error, File, FileSystem, Lock, Result};

pub(crate) const LOCK_FILE: &str = "lock";
const REPAIR_MARK: &str = "repaired";

#[derive(Clone, Debug)]
pub(crate) struct Directory {
    fs: Arc<dyn FileSystem>,
    path: Arc<Path>,
}

impl Directory {
    pub(crate) fn new(fs: Arc<dyn FileSystem>, path: &Path) -> Self {
        Self { fs, path: or_current(path).into() }
    }

    pub(crate) fn segment_path(&self, base: u64) -> PathBuf {
        self.path.join(format!("{base:020}.wal"))
    }

    pub(crate) fn manifest_path(&self) -> PathBuf {
        self.path.join("manifest")
    }

    /// Whether the folder has a segment, or a `manifest` that starts as a log's does.
    pub(crate) fn holds_log(&self) -> Result<bool> {
        let mut magic = [0; MANIFEST_MAGIC.len()];
        let manifest = self.fs.open(&self.manifest_path(), Access::Read);
        let is_ours = manifest.and_then(|mut file| file.read_at(0, &mut magic)).is_ok();
        if is_ours && magic == *MANIFEST_MAGIC {
            return Ok(true);
        }
        Ok(self.list()?.iter().any(|name| base_digits(name).is_some()))
    }

    /// Durably writes the repair mark. A repair does this before it changes the log.
    pub(crate) fn set_repair_mark(&self) -> Result<()> {
        let path = self.path.join(REPAIR_MARK);
        self.open(&path, Access::Create)?.sync().context("sync", &path)?;
        self.sync()
    }

    pub(crate) fn has_repair_mark(&self) -> Result<bool> {
        Ok(self.size_of(&self.path.join(REPAIR_MARK))?.is_some())
    }

    pub(crate) fn clear_repair_mark(&self) -> Result<()> {
        let path = self.path.join(REPAIR_MARK);
        if self.has_repair_mark()? {
            self.fs.remove(&path).context("delete", &path)?;
        }
        self.sync()
    }

    pub(crate) fn damaged(&self, file: PathBuf, offset: u64, damage: Damage) -> Error {
        Error::Damaged { dir: self.path.to_path_buf(), file, offset, damage }
    }

    pub(crate) fn no_log(&self) -> Error {
        Error::NoLog { dir: self.path.to_path_buf() }
    }

    pub(crate) fn in_use(&self) -> Error {
        Error::Locked { dir: self.path.to_path_buf() }
    }

    pub(crate) fn create(&self) -> Result<()> {
        self.fs.create_dir_all(&self.path).context("create", &self.path)
    }

    pub(crate) fn lock(&self) -> Result<Lock> {
        let path = self.path.join(LOCK_FILE);
        match self.fs.lock(&path) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(self.in_use()),
            result => result.context("lock", &path),
        }
    }

    pub(crate) fn sync(&self) -> Result<()> {
        self.fs.sync_dir(&self.path).context("sync", &self.path)
    }

    /// Makes the folder's own directory entry durable. A killed process may have created any part
    /// of the path without syncing it, so every ancestor is synced.
    pub(crate) fn sync_ancestors(&self) -> Result<()> {
        use ErrorKind::{InvalidInput, PermissionDenied, ReadOnlyFilesystem};
        for ancestor in self.path.ancestors().skip(1).map(or_current) {
            let synced = self.fs.sync_dir(ancestor);
            match synced.as_ref().map_err(std::io::Error::kind) {
                // We cannot have created such a folder, so it needs no sync.
                Err(InvalidInput | PermissionDenied | ReadOnlyFilesystem) => {}
                _ => synced.context("sync", ancestor)?,
            }
        }
        Ok(())
    }

    /// The start positions of the segment files, in order. Other files are ignored.
    pub(crate) fn list_segments(&self) -> Result<Vec<u64>> {
        let parse = |name: &OsString| base_digits(name)?.parse().ok();
        let mut bases: Vec<u64> = self.list()?.iter().filter_map(parse).collect();
        bases.retain(|&base| base <= MAX_BASE);
        bases.sort_unstable();
        Ok(bases)
    }

    fn list(&self) -> Result<Vec<OsString>> {
        match self.fs.list(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Err(self.no_log()),
            result => result.context("list", &self.path),
        }
    }

    /// Opens a file that ought to exist, or creates one.
    pub(crate) fn open(&self, path: &Path, access: Access) -> Result<Box<dyn File>> {
        match self.fs.open(path, access) {
            Err(error) if error.kind() == ErrorKind::NotFound && access != Access::Create => {
                Err(self.damaged(path.to_owned(), 0, Damage::Missing))
            }
            result => result.context("open", path),
        }
    }

    pub(crate) fn size_of(&self, path: &Path) -> Result<Option<u64>> {
        match self.open(path, Access::Read) {
            Err(Error::Damaged { .. }) => Ok(None),
            file => file?.size().map(Some).context("measure", path),
        }
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.fs.rename(from, to).context("rename", from)
    }

    /// Deletes segments that the manifest no longer lists.
    pub(crate) fn remove_segments(&self, bases: impl IntoIterator<Item = u64>) -> Result<()> {
        for path in bases.into_iter().map(|base| self.segment_path(base)) {
            self.fs.remove(&path).context("delete", &path)?;
        }
        self.sync()
    }

    pub(crate) fn read_manifest(&self) -> Result<Manifest> {
        let path = self.manifest_path();
        let mut file = self.open(&path, Access::Read)?;
        let size = file.size().context("measure", &path)?;
        if size > MAX_MANIFEST_SIZE {
            return Err(self.damaged(path, MAX_MANIFEST_SIZE, Damage::TrailingBytes));
        }
        let mut bytes = vec![0; size as usize];
        file.read_at(0, &mut bytes).context("read", &path)?;
        Manifest::decode(&bytes).map_err(|invalid| match invalid {
            Invalid::Garbled => self.damaged(path, 0, Damage::Checksum),
            Invalid::Version(version) => Error::UnsupportedVersion { file: path, version },
        })
    }

    /// Replaces the manifest durably, in one step.
    pub(crate) fn write_manifest(&self, manifest: &Manifest) -> Result<()> {
        let draft = self.path.join("manifest.new");
        let mut file = self.open(&draft, Access::Create)?;
        file.write_at(0, &[&manifest.encode()]).context("write", &draft)?;
        file.sync().context("sync", &draft)?;
        self.rename(&draft, &self.manifest_path())?;
        self.sync()
    }
}

fn base_digits(name: &OsStr) -> Option<&str> {
    let digits = name.to_str()?.strip_suffix(".wal")?;
    (digits.len() == 20 && digits.bytes().all(|byte| byte.is_ascii_digit())).then_some(digits)
}

/// The parent of a bare name is the empty path, which no system call takes.
fn or_current(path: &Path) -> &Path {
    if path.as_os_str().is_empty() { Path::new(".") } else { path }
}
