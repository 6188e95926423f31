//! Temporary files for blocks that do not fit in memory.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::Mutex;

/// Appends blocks to files that have no name, so that not even a crash leaves one behind. A file
/// gives its space back when the last of its blocks is dropped.
#[derive(Debug)]
pub(super) struct Spill {
    dir: PathBuf,
    file_bytes: u64,
    files: Vec<Weak<Mutex<SpillFile>>>,
}

/// One block's place in a file.
#[derive(Clone, Debug)]
pub(super) struct Spilled {
    file: Arc<Mutex<SpillFile>>,
    offset: u64,
    len: usize,
}

#[derive(Debug)]
struct SpillFile {
    file: File,
    size: u64,
}

impl Spill {
    pub(super) fn new(dir: PathBuf, file_bytes: u64) -> Self {
        Self { dir, file_bytes, files: Vec::new() }
    }

    pub(super) fn size(&self) -> u64 {
        self.files.iter().filter_map(Weak::upgrade).map(|file| file.lock().size).sum()
    }

    pub(super) fn write(&mut self, bytes: &[u8]) -> io::Result<Spilled> {
        self.append(bytes).map_err(|error| {
            let problem =
                format!("cannot spill to {} (spark.local.dir): {error}", self.dir.display());
            io::Error::new(error.kind(), problem)
        })
    }

    fn append(&mut self, bytes: &[u8]) -> io::Result<Spilled> {
        let shared = match self.files.last().and_then(Weak::upgrade) {
            Some(last) if last.lock().size < self.file_bytes => last,
            _ => self.start_file()?,
        };
        let SpillFile { file, size } = &mut *shared.lock();
        let offset = file.seek(SeekFrom::Start(*size))?;
        file.write_all(bytes)?;
        *size += bytes.len() as u64;
        Ok(Spilled { file: shared.clone(), offset, len: bytes.len() })
    }

    fn start_file(&mut self) -> io::Result<Arc<Mutex<SpillFile>>> {
        std::fs::create_dir_all(&self.dir)?;
        let file = tempfile::tempfile_in(&self.dir)?;
        let file = Arc::new(Mutex::new(SpillFile { file, size: 0 }));
        self.files.retain(|file| file.strong_count() > 0);
        self.files.push(Arc::downgrade(&file));
        Ok(file)
    }
}

impl Spilled {
    pub(super) fn read(&self) -> io::Result<Bytes> {
        let mut bytes = vec![0; self.len];
        let file = &mut self.file.lock().file;
        file.seek(SeekFrom::Start(self.offset))?;
        file.read_exact(&mut bytes)?;
        Ok(bytes.into())
    }
}
