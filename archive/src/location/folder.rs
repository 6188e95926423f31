//! A local folder in which files are published whole or not at all.

use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use kafka08_client::settings::refuse_url;
use kafka08_wal::{FileSystem, OsFileSystem};

use crate::error::Context;
use crate::{Result, names};

#[derive(Clone, Debug)]
pub(crate) struct Folder(pub(super) PathBuf);

/// A file whose `flush` syncs it, so that a format can wait for the disk while other threads compress.
struct Draft(File);

impl Folder {
    /// Creates it if it is missing, and deletes the drafts that no running writer holds.
    pub(crate) fn open(dir: PathBuf) -> Result<Self> {
        refuse_url("the folder for the files", &dir)?;
        fs::create_dir_all(&dir).context("create", &dir)?;
        for parent in fs::canonicalize(&dir).context("open", &dir)?.ancestors().skip(1) {
            // Each parent may just have been created. One that cannot be synced was not.
            let _ = OsFileSystem.sync_dir(parent);
        }
        for entry in fs::read_dir(&dir).context("list", &dir)? {
            let entry = entry.context("list", &dir)?;
            if names::is_batch_draft(&entry.file_name().to_string_lossy()) {
                remove_if_abandoned(&entry.path()).context("delete", &entry.path())?;
            }
        }
        Ok(Self(dir))
    }

    /// Opens the published file `name`, if there is one.
    pub(crate) fn read(&self, name: &str) -> Result<Option<(PathBuf, File)>> {
        let path = self.0.join(name);
        match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            opened => opened.context("read", &path).map(|file| Some((path, file))),
        }
    }

    /// Has `fill` write the file `draft`, and then syncs that and renames it to `name`.
    pub(crate) fn publish<T>(
        &self,
        draft: &str,
        name: &str,
        fill: impl FnOnce(&mut (dyn Write + Send), &Path) -> Result<T>,
    ) -> Result<T> {
        let draft = self.0.join(draft);
        let mut file = Draft(create_locked(&draft).context("create", &draft)?);
        let filled = fill(&mut file, &draft).and_then(|filled| {
            file.0.sync_data().context("sync", &draft)?;
            Ok(filled)
        });
        let filled = filled.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        let path = self.0.join(name);
        if let Some(dir) = path.parent().filter(|_| name.contains('/')) {
            fs::create_dir_all(dir).context("create", dir)?;
        }
        fs::rename(&draft, path).context("rename", &draft)?;
        Ok(filled)
    }

    /// Makes `names` durable, and the names of the folders on the way to them.
    pub(crate) fn sync<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let dirs = names.into_iter().flat_map(|name| Path::new(name).ancestors().skip(1));
        for dir in BTreeSet::from_iter(dirs).into_iter().map(|dir| self.0.join(dir)) {
            match OsFileSystem.sync_dir(&dir) {
                // Finished files may be moved away at any time, with their folders.
                Err(error) if error.kind() == ErrorKind::NotFound && dir != self.0 => {}
                synced => synced.context("sync", &dir)?,
            }
        }
        Ok(())
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.sync_data()
    }
}

/// The lock tells other writers that the draft is not abandoned.
fn create_locked(path: &Path) -> io::Result<File> {
    loop {
        let file = File::create(path)?;
        // Another writer may have deleted the draft just before it was locked. If the file system
        // has no locks, that cannot happen, because a draft is deleted only under its lock.
        if file.lock().is_err() || path.try_exists()? {
            return Ok(file);
        }
    }
}

fn remove_if_abandoned(path: &Path) -> io::Result<()> {
    let removed = File::open(path).and_then(|file| match file.try_lock() {
        Ok(()) => fs::remove_file(path),
        Err(TryLockError::WouldBlock | TryLockError::Error(_)) => Ok(()),
    });
    removed.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
