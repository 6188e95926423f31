//! The file system operations that the log needs, behind traits so that tests can simulate faults.

use std::ffi::OsString;
use std::fmt::Debug;
use std::fs::{self, OpenOptions};
use std::io::{self, IoSlice, Read, Seek, SeekFrom, Write};
#[cfg(unix)]
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::thread;

const LARGE_BYTES: u64 = 16 << 20;
/// Linux caches a larger write in huge pages, and a virtual machine is slow to supply those.
const MAX_WRITE_BYTES: usize = 1 << 20;

/// A file system. No change to a folder is durable before [`sync_dir`](Self::sync_dir).
pub trait FileSystem: Debug + Send + Sync {
    /// Creates a folder and its parents, unless they exist.
    fn create_dir_all(&self, dir: &Path) -> io::Result<()>;
    /// The names in a folder, in any order.
    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>>;
    /// Opens a file.
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>>;
    /// Renames a file within its folder, replacing `to` in one step.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Deletes a file.
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Makes the names in a folder durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Locks a file, creating it if needed. Fails with [`io::ErrorKind::WouldBlock`] if it is locked.
    fn lock(&self, path: &Path) -> io::Result<Lock>;
}

/// An open file. No change to it is durable before [`sync`](Self::sync).
pub trait File: Debug + Send + Sync {
    /// The length in bytes.
    fn size(&mut self) -> io::Result<u64>;
    /// Fills `buffer` with the bytes at `offset`.
    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Writes all the parts, one after another, from `offset`. A failure may leave some written.
    fn write_at(&mut self, offset: u64, parts: &[&[u8]]) -> io::Result<()>;
    /// Truncates the file to `size` bytes.
    fn truncate(&mut self, size: u64) -> io::Result<()>;
    /// Makes the contents and the length durable.
    fn sync(&mut self) -> io::Result<()>;
}

/// How to open a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    /// Read a file that exists.
    Read,
    /// Read and write a file that exists.
    Write,
    /// Read and write an empty file, discarding what it held if it exists.
    Create,
}

/// An exclusive lock, held until it is dropped or its process ends.
pub type Lock = Box<dyn Debug + Send + Sync>;

/// The operating system's files. On Unix, the folder and the files that it creates are for their
/// owner alone. A new folder's parents follow the umask.
#[derive(Clone, Copy, Debug, Default)]
pub struct OsFileSystem;

impl FileSystem for OsFileSystem {
    fn create_dir_all(&self, dir: &Path) -> io::Result<()> {
        // The parents may hold an archive, which others are to read.
        dir.parent().map_or(Ok(()), fs::create_dir_all)?;
        let mut folder = fs::DirBuilder::new();
        #[cfg(unix)]
        folder.mode(0o700);
        folder.recursive(true).create(dir)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<OsString>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect()
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn File>> {
        let (write, create) = (access != Access::Read, access == Access::Create);
        let file =
            for_owner_only().read(true).write(write).create(create).truncate(create).open(path)?;
        Ok(Box::new(file))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        // Unix frees a deleted file's space when it is last closed. For a whole segment that takes
        // as long as several synced writes, so another thread closes it.
        let is_large = cfg!(unix) && fs::metadata(path).is_ok_and(|it| it.len() >= LARGE_BYTES);
        let file = is_large.then(|| fs::File::open(path));
        fs::remove_file(path)?;
        if let Some(Ok(file)) = file {
            // If no thread can be started, the file is closed here.
            let _ = thread::Builder::new().name("kafka08-delete".into()).spawn(|| drop(file));
        }
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        // Only Unix lets a folder be opened as a file.
        if cfg!(unix) { fs::File::open(dir)?.sync_all() } else { Ok(()) }
    }

    fn lock(&self, path: &Path) -> io::Result<Lock> {
        let file = for_owner_only().write(true).create(true).truncate(false).open(path)?;
        file.try_lock()?;
        Ok(Box::new(OsLock(file)))
    }
}

/// Files get a mode of their own, because the log may be given a folder that exists.
fn for_owner_only() -> OpenOptions {
    #[cfg_attr(not(unix), expect(unused_mut))]
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    options.mode(0o600);
    options
}

#[derive(Debug)]
struct OsLock(fs::File);

impl Drop for OsLock {
    fn drop(&mut self) {
        // Unlock explicitly. Closing would not release the lock while a child process that another
        // thread is spawning still shares the descriptor.
        let _ = self.0.unlock();
    }
}

impl File for fs::File {
    fn size(&mut self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read_at(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.seek(SeekFrom::Start(offset))?;
        self.read_exact(buffer)
    }

    fn write_at(&mut self, offset: u64, parts: &[&[u8]]) -> io::Result<()> {
        self.seek(SeekFrom::Start(offset))?;
        let pieces = parts.iter().flat_map(|part| part.chunks(MAX_WRITE_BYTES));
        let mut slices = Vec::from_iter(pieces.map(IoSlice::new));
        let mut left = slices.as_mut_slice();
        while !left.is_empty() {
            let mut bytes = 0;
            let fitting = left.iter().take_while(|slice| {
                bytes += slice.len();
                bytes <= MAX_WRITE_BYTES
            });
            match self.write_vectored(&left[..fitting.count()]) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(written) => IoSlice::advance_slices(&mut left, written),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn truncate(&mut self, size: u64) -> io::Result<()> {
        self.set_len(size)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}
