//! A prefix in a bucket, under which objects are published whole and never replaced.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use object_store::path::Path as Key;
use object_store::{PutPayload, PutPayloadMut};

use super::client::{Client, RETRIES, retry};
use super::{FIRST_REQUEST_TIME, READ_TIME, Url, keys};
use crate::error::Context;
use crate::{Result, names};

/// An upload is collected in blocks of this size, so that it is never copied as it grows.
const BLOCK_BYTES: usize = 256 << 10;

#[derive(Clone, derive_more::Debug)]
#[debug("Bucket({url:?})")]
pub(crate) struct Bucket {
    client: Client,
    url: Url,
    /// Gets the message of each retriable error, and says whether to go on.
    pub(crate) keep_trying: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

struct Upload(PutPayloadMut);

impl Bucket {
    /// Fails unless the credentials may list the prefix, write below it, and read that back.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let url = Url::parse(path)?;
        let client = Client::of(&url.bucket)?;
        let bucket = Self { client: client.clone(), url, keep_trying: Arc::new(|_| true) };
        let (key, _) = bucket.locate(names::WRITE_TEST)?;
        let test = || {
            client.list(key.as_ref(), None)?;
            refuses_to_replace(&client, &key)?;
            client.get(key.as_ref())
        };
        retry(RETRIES.time_limit(FIRST_REQUEST_TIME), path, |_| true, test)
            .context("write to", path)?;
        // The right to delete is not required. If the object stays, its name hides it from readers.
        let _ = client.delete(&key);
        Ok(bucket)
    }

    /// Gives up on an outage as a reader does, for a command that has no log to wait with.
    pub(crate) fn with_deadline(self) -> Self {
        let deadline = Instant::now() + READ_TIME;
        Self { keep_trying: Arc::new(move |_| Instant::now() < deadline), ..self }
    }

    /// Downloads the object `name`, if there is one.
    pub(crate) fn read(&self, name: &str) -> Result<Option<(PathBuf, File)>> {
        let (key, path) = self.locate(name)?;
        let file = retry(RETRIES, &path, &*self.keep_trying, || self.client.get(key.as_ref()));
        Ok(file.context("read", &path)?.map(|file| (path, file)))
    }

    /// Returns once the object `name` holds what `fill` has written, which is kept in memory.
    pub(crate) fn publish<T>(
        &self,
        name: &str,
        fill: impl FnOnce(&mut (dyn Write + Send), &Path) -> Result<T>,
    ) -> Result<T> {
        let (key, path) = self.locate(name)?;
        let mut upload = Upload(PutPayloadMut::new().with_block_size(BLOCK_BYTES));
        let filled = fill(&mut upload, &path)?;
        let contents = upload.0.freeze();
        let created =
            retry(RETRIES, &path, &*self.keep_trying, || self.client.create(&key, &contents));
        // The key exists if an earlier attempt succeeded, and only its reply was lost.
        if !created.context("write", &path)? {
            let is_ours = self.read(name)?.map_or(Ok(false), |(_, file)| has(file, &contents));
            if !is_ours.context("read", &path)? {
                let problem = "it exists with other contents, and an object is never replaced";
                let refusal = io::Error::new(io::ErrorKind::AlreadyExists, problem);
                return Err(refusal).context("write", &path);
            }
        }
        Ok(filled)
    }

    fn locate(&self, name: &str) -> Result<(Key, PathBuf)> {
        let key = self.url.prefix() + name;
        let path = self.url.of_key(&key);
        let problem =
            "choose a prefix without `//`, `.` or `..` as a folder, and control characters";
        let key = keys::usual(&key).ok_or_else(|| io::Error::other(problem));
        Ok((key.context("write", &path)?, path))
    }
}

/// Creates `key` until the store says that it exists. Two attempts would do, except that members
/// which start at the same time delete it in between.
fn refuses_to_replace(client: &Client, key: &Key) -> io::Result<()> {
    for _ in 0..8 {
        if !client.create(key, &PutPayload::from_static(b"kafka08\n"))? {
            return Ok(());
        }
    }
    Err(io::Error::other("the store ignores If-None-Match, so it could replace an object"))
}

/// Whether `file` has exactly these `contents`.
fn has(mut file: File, contents: &PutPayload) -> io::Result<bool> {
    if file.metadata()?.len() != contents.content_length() as u64 {
        return Ok(false);
    }
    let mut found = Vec::new();
    for block in contents {
        found.resize(block.len(), 0);
        file.read_exact(&mut found)?;
        if found != *block {
            return Ok(false);
        }
    }
    Ok(true)
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.extend_from_slice(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
