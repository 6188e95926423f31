//! Finds the files of records among some paths, and what lies beside them.
//!
//! No file that may hold records is passed over: it is read, or it is an error.

use std::fs::{self, DirEntry, ReadDir};
use std::io;
use std::path::PathBuf;

use kafka08_client::settings::refuse_url;

use super::contents::{Contents, is_parquet};
use crate::error::{Context, invalid};
use crate::location::open_file;
#[cfg(feature = "s3")]
use crate::s3::Listing;
use crate::{Error, Result, names};

enum Found {
    File(PathBuf),
    /// The folder of a write-ahead log.
    Log(PathBuf),
    /// A list of superseded records.
    Superseded(PathBuf),
    /// An object that was copied from a log's folder.
    #[cfg(feature = "s3")]
    PartOfLog(PathBuf),
}

/// What is known of a file from the folders that it is in.
#[derive(Clone, Copy, Default)]
struct Surroundings {
    /// It is hidden, or a folder between it and the path that was given is.
    is_hidden: bool,
    is_in_log: bool,
}

/// Goes through the paths without holding a list of their files.
#[derive(Default)]
pub(crate) struct Walk {
    given: std::vec::IntoIter<PathBuf>,
    /// The folders that are being listed, the innermost last.
    open: Vec<(PathBuf, ReadDir, Surroundings)>,
    #[cfg(feature = "s3")]
    bucket: Option<Listing>,
}

/// The logs and lists beside the files of records, which have to be read first.
#[derive(Default)]
pub(crate) struct SideFiles {
    pub(crate) logs: Vec<PathBuf>,
    pub(crate) superseded: Vec<PathBuf>,
}

impl SideFiles {
    pub(crate) fn find(paths: &[PathBuf]) -> Result<Self> {
        let (mut walk, mut found) = (Walk::new(paths.to_vec()), Self::default());
        while let Some(next) = walk.next()? {
            match next {
                Found::File(_) => {}
                Found::Log(dir) => found.logs.push(dir),
                Found::Superseded(path) => found.superseded.push(path),
                #[cfg(feature = "s3")]
                Found::PartOfLog(path) if path.ends_with("manifest") => tracing::warn!(
                    "{} is part of a log, which is read only from a local folder; the losses that \
                     it may know of are not reported",
                    path.display()
                ),
                #[cfg(feature = "s3")]
                Found::PartOfLog(_) => {}
            }
        }
        Ok(found)
    }
}

impl Walk {
    pub(crate) fn new(paths: Vec<PathBuf>) -> Self {
        Self { given: paths.into_iter(), ..Self::default() }
    }

    /// The next file of records.
    pub(crate) fn next_file(&mut self) -> Result<Option<PathBuf>> {
        loop {
            match self.next()? {
                Some(Found::File(path)) => return Ok(Some(path)),
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    /// All the files of records, sorted.
    pub(crate) fn into_files(mut self) -> Result<Vec<PathBuf>> {
        let files = std::iter::from_fn(|| self.next_file().transpose());
        let mut files = files.collect::<Result<Vec<_>>>()?;
        files.sort();
        Ok(files)
    }

    fn next(&mut self) -> Result<Option<Found>> {
        loop {
            #[cfg(feature = "s3")]
            if let Some(found) = self.next_object()? {
                return Ok(Some(found));
            }
            let found = if let Some((dir, entries, around)) = self.open.last_mut() {
                let around = *around;
                match entries.next().transpose().context("list", dir)? {
                    Some(entry) => self.look_at(&entry, around)?,
                    None => self.open.pop().and(None),
                }
            } else {
                let Some(path) = self.given.next() else { return Ok(None) };
                self.look_at_given(path)?
            };
            if found.is_some() {
                return Ok(found);
            }
        }
    }

    /// A file that is named by itself is read whatever it is called.
    fn look_at_given(&mut self, path: PathBuf) -> Result<Option<Found>> {
        let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
        match names::is_s3_url(&path) {
            #[cfg(feature = "s3")]
            true => {
                self.bucket = Listing::open(&path)?;
                if self.bucket.is_some() {
                    return Ok(None);
                }
                let has_known_name =
                    names::is_record_file(&name) || names::is_superseded_list(&name);
                if !(has_known_name || name.contains('.') && open_file(&path).is_ok()) {
                    let problem = "there is no object under this prefix";
                    return Err(io::Error::new(io::ErrorKind::NotFound, problem))
                        .context("list", &path);
                }
            }
            _ => {
                refuse_url("DIR", &path)?;
                if path.metadata().context("read", &path)?.is_dir() {
                    return self.enter(path, false);
                }
            }
        }
        let found = if names::is_superseded_list(&name) { Found::Superseded } else { Found::File };
        Ok(Some(found(path)))
    }

    /// The next object of interest under the prefix that is being listed, if one is.
    #[cfg(feature = "s3")]
    fn next_object(&mut self) -> Result<Option<Found>> {
        while let Some(listing) = &mut self.bucket
            && let Some((url, key, size)) = listing.next()?
        {
            let name = key.rsplit('/').next().unwrap_or_default();
            let is_hidden = key.split('/').any(names::is_hidden);
            if !is_hidden && key.split('/').any(names::is_log_folder) {
                return Ok(Some(Found::PartOfLog(url)));
            }
            // Consoles make an empty object for each folder, which cannot be fetched by its name.
            if size == 0 && !names::is_record_file(name) && !names::is_superseded_list(name) {
                continue;
            }
            if let Some(found) = classify(url, name, Surroundings { is_hidden, is_in_log: false })?
            {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn look_at(&mut self, entry: &DirEntry, around: Surroundings) -> Result<Option<Found>> {
        let (name, path) = (entry.file_name(), entry.path());
        let name = name.to_string_lossy();
        let is_hidden = around.is_hidden || names::is_hidden(&name);
        let found = match entry.file_type().context("read", &path) {
            Ok(kind) if kind.is_dir() => self.enter(path, is_hidden),
            Ok(kind) if kind.is_file() || path.is_file() => {
                classify(path, &name, Surroundings { is_hidden, ..around })
            }
            Ok(_) if is_hidden => Ok(None),
            Ok(_) if path.is_dir() => {
                let problem =
                    "a link to a folder could lead in a circle; name each folder by itself";
                Err(io::Error::other(problem)).context("follow", &path)
            }
            Ok(_) => Err(invalid(&path, "it is not a regular file; move it out of the folder")),
            Err(error) => Err(error),
        };
        match found {
            // Temporary files and a running log's segments come and go.
            Err(Error::Io { cause, .. })
                if cause.kind() == io::ErrorKind::NotFound && (is_hidden || around.is_in_log) =>
            {
                Ok(None)
            }
            found => found,
        }
    }

    fn enter(&mut self, dir: PathBuf, is_hidden: bool) -> Result<Option<Found>> {
        let entries = fs::read_dir(&dir).context("list", &dir)?;
        let is_log = kafka08_wal::is_log(&dir).map_err(io::Error::other).context("list", &dir)?;
        let has_logs_name =
            dir.file_name().is_some_and(|name| names::is_log_folder(&name.to_string_lossy()));
        let around = Surroundings { is_hidden, is_in_log: is_log || has_logs_name };
        self.open.push((dir.clone(), entries, around));
        Ok((is_log && !is_hidden).then_some(Found::Log(dir)))
    }
}

/// What a regular file or an object in a folder is, or `None` if it holds no records.
fn classify(path: PathBuf, name: &str, around: Surroundings) -> Result<Option<Found>> {
    let is_summary = names::is_parquet_summary(name)
        && is_parquet(&mut open_file(&path)?).context("read", &path)?;
    if names::is_draft(name) || is_summary {
        return Ok(None);
    }
    if !around.is_hidden && names::is_superseded_list(name) {
        return Ok(Some(Found::Superseded(path)));
    }
    if !around.is_hidden && names::is_record_file(name) {
        return Ok(Some(Found::File(path)));
    }
    match Contents::of(open_file(&path)?).context("read", &path)? {
        Contents::NoRecords => Ok(None),
        // It may be an unfinished copy, or one that was put aside.
        Contents::Records if around.is_hidden => Err(invalid(
            &path,
            "it holds records, but it or its folder is hidden; rename it to have it read, or move \
             it out of the folder",
        )),
        Contents::Records => Ok(Some(Found::File(path))),
        Contents::Unknown if around.is_hidden && !has_data_extension(name) => Ok(None),
        Contents::Unknown if around.is_in_log || names::is_companion(name) => Ok(None),
        Contents::Unknown => Err(invalid(
            &path,
            "it may hold records, but not as Parquet or as the JSON lines of `consume -J`, plain or \
             gzipped; convert it, or move it out of the folder",
        )),
    }
}

/// Whether the name says that a file holds data, perhaps compressed. macOS keeps a file's attributes
/// beside it, under its name with `._` in front.
fn has_data_extension(name: &str) -> bool {
    const EXTENSIONS: [&str; 16] = [
        "avro", "bz2", "csv", "gz", "json", "jsonl", "lz4", "ndjson", "orc", "parquet", "snappy",
        "tar", "tsv", "xz", "zip", "zst",
    ];
    let extension = name.rsplit_once('.').unwrap_or_default().1;
    !name.starts_with("._") && EXTENSIONS.iter().any(|known| extension.eq_ignore_ascii_case(known))
}
