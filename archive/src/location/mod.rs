//! Where files are kept: in a local folder, or under a prefix in an S3 bucket.

mod folder;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use kafka08_client::settings::refuse_url;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use self::folder::Folder;
use crate::error::Context;
#[cfg(feature = "s3")]
use crate::s3::Bucket;
use crate::{Result, names};

/// A folder or a bucket, in which files are published whole or not at all. Names have `/` between their folders.
#[derive(Clone, Debug)]
pub(crate) enum Location {
    Folder(Folder),
    #[cfg(feature = "s3")]
    Bucket(Bucket),
}

/// Opens the file or the object at `path` for reading.
pub(crate) fn open_file(path: &Path) -> Result<File> {
    #[cfg(feature = "s3")]
    if names::is_s3_url(path) {
        return crate::s3::download(path);
    }
    refuse_url("the file", path)?;
    File::open(path).context("read", path)
}

/// Parses a JSON `file` of under `max_bytes`, whose field `version` must be this one.
pub(crate) fn read_json<T: DeserializeOwned>(
    file: File,
    version: u32,
    max_bytes: u64,
) -> io::Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let mut text = Vec::new();
    if file.take(max_bytes).read_to_end(&mut text)? as u64 == max_bytes {
        return Err(io::Error::other(format!("it is above {} MiB", max_bytes >> 20)));
    }
    if text.starts_with(b"\xff\xfe") || text.starts_with(b"\xfe\xff") {
        return Err(io::Error::other("it is in UTF-16; save it as UTF-8"));
    }
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let malformed = |error: serde_json::Error| {
        io::Error::other(format!(
            "it is not the JSON that kafka08 writes: {:.300}",
            error.to_string()
        ))
    };
    match serde_json::from_slice::<Versioned>(text).map_err(malformed)?.version {
        found if (1..=version).contains(&found) => serde_json::from_slice(text).map_err(malformed),
        later => Err(io::Error::other(format!("it has version {later}; use a newer kafka08"))),
    }
}

/// Durably stores what `fill` writes as the file or the object at `path`. A file is replaced, and
/// an object is not.
pub(crate) fn save_file(
    path: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let (Some(dir), Some(name)) = (path.parent(), path.file_name().and_then(|name| name.to_str()))
    else {
        return Err(io::Error::other("it needs a file name in UTF-8")).context("write", path);
    };
    // The rename would put a regular file in the place of `/dev/stdout`, or destroy records.
    if names::is_record_file(name) || path.symlink_metadata().is_ok_and(|old| !old.is_file()) {
        let problem = "it needs the name of a regular file, and not that of a file of records";
        return Err(io::Error::other(problem)).context("write", path);
    }
    let location = match dir {
        #[cfg(feature = "s3")]
        _ if names::is_s3_url(path) => Location::Bucket(Bucket::open(dir)?.with_deadline()),
        _ if dir == Path::new("") => Location::folder(".".into())?,
        _ => Location::folder(dir.into())?,
    };
    location.publish(&names::draft(name), name, |file, path| {
        let mut file = io::BufWriter::new(file);
        fill(&mut file).and_then(|()| file.flush()).context("write", path)
    })?;
    location.sync([name])
}

impl Location {
    pub(crate) fn folder(dir: PathBuf) -> Result<Self> {
        Folder::open(dir).map(Self::Folder)
    }

    /// A copy that calls `keep_trying` with the message of each retriable error of a bucket, and
    /// fails with that error if it returns false.
    #[cfg_attr(not(feature = "s3"), expect(unused))]
    pub(crate) fn on_retry(
        &self,
        keep_trying: impl Fn(&str) -> bool + Send + Sync + 'static,
    ) -> Self {
        let mut location = self.clone();
        #[cfg(feature = "s3")]
        if let Self::Bucket(bucket) = &mut location {
            bucket.keep_trying = std::sync::Arc::new(keep_trying);
        }
        location
    }

    /// Opens the published file `name`, if there is one.
    pub(crate) fn read(&self, name: &str) -> Result<Option<(PathBuf, File)>> {
        match self {
            Self::Folder(folder) => folder.read(name),
            #[cfg(feature = "s3")]
            Self::Bucket(bucket) => bucket.read(name),
        }
    }

    /// Publishes what `fill` writes as `name`, which is durable after [`Self::sync`]. In a folder
    /// the file is called `draft` until it is whole.
    pub(crate) fn publish<T>(
        &self,
        draft: &str,
        name: &str,
        fill: impl FnOnce(&mut (dyn Write + Send), &Path) -> Result<T>,
    ) -> Result<T> {
        match self {
            Self::Folder(folder) => folder.publish(draft, name, fill),
            #[cfg(feature = "s3")]
            Self::Bucket(bucket) => bucket.publish(name, fill),
        }
    }

    /// Makes the published files with these `names` durable.
    pub(crate) fn sync<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Result<()> {
        match self {
            Self::Folder(folder) => folder.sync(names),
            #[cfg(feature = "s3")]
            Self::Bucket(_) => Ok(()),
        }
    }

    /// The folder for temporary files.
    #[cfg(feature = "parquet")]
    pub(crate) fn scratch(&self) -> PathBuf {
        match self {
            Self::Folder(folder) => folder.0.clone(),
            #[cfg(feature = "s3")]
            Self::Bucket(_) => tempfile::env::temp_dir(),
        }
    }
}
