//! Finds the files of records among some paths, and what lies beside them.
//!
//! No file that may hold records is passed over: it is read, or it is an error. The exception is
//! output that its writer has not finished.

use std::fs::{self, DirEntry};
use std::path::{Path, PathBuf};
use std::{io, iter};

use kafka08_client::settings::refuse_url;

use super::contents::{Contents, is_parquet};
use crate::error::{Context, invalid};
use crate::location::open_file;
use crate::{Error, Result, names};

enum Found {
    File(PathBuf),
    /// The folder of a write-ahead log.
    Log(PathBuf),
    /// A list of superseded records.
    Superseded(PathBuf),
    /// What a query engine has written and not committed.
    Uncommitted(PathBuf),
    /// A folder or a prefix, which [`walk`] goes through in its turn.
    Folder(Finds),
    /// The manifest among objects that were copied from a log's folder.
    #[cfg(feature = "s3")]
    LogInBucket(PathBuf),
}

/// What each entry of a folder is. Folders and buckets are listed as it is read.
type Finds = Box<dyn Iterator<Item = Result<Option<Found>>> + Send>;

/// What is known of a file from the folders that it is in.
#[derive(Clone, Copy)]
struct Surroundings {
    /// It is hidden, or a folder between it and the path that was given is.
    is_hidden: bool,
    is_in_log: bool,
}

/// The logs and lists beside the files of records, which have to be read first.
#[derive(Default)]
pub(crate) struct SideFiles {
    pub(crate) logs: Vec<PathBuf>,
    pub(crate) superseded: Vec<PathBuf>,
}

impl SideFiles {
    pub(crate) fn find(paths: &[PathBuf]) -> Result<Self> {
        let (mut found, mut uncommitted) = (Self::default(), None);
        for next in walk(paths.to_vec()) {
            match next? {
                Found::File(_) | Found::Folder(_) => {}
                Found::Uncommitted(path) => uncommitted = uncommitted.or(Some(path)),
                Found::Log(dir) => found.logs.push(dir),
                Found::Superseded(path) => found.superseded.push(path),
                #[cfg(feature = "s3")]
                Found::LogInBucket(path) => tracing::warn!(
                    "{} is part of a log, which is read only from a local folder; the losses that \
                     it may know of are not reported",
                    path.display()
                ),
            }
        }
        if let Some(path) = uncommitted {
            tracing::warn!(
                "a job is running or has failed, and what it has not committed is not read, such as {}",
                path.display()
            );
        }
        Ok(found)
    }
}

/// Goes through the files of records without holding a list of them.
pub(crate) fn record_files(paths: Vec<PathBuf>) -> impl Iterator<Item = Result<PathBuf>> + Send {
    walk(paths).filter_map(|found| match found {
        Ok(Found::File(path)) => Some(Ok(path)),
        other => other.err().map(Err),
    })
}

pub(crate) fn sorted_record_files(paths: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let mut files = record_files(paths).collect::<Result<Vec<_>>>()?;
    files.sort();
    Ok(files)
}

/// The open folders are in a list, so that no depth of them can overflow the stack.
fn walk(paths: Vec<PathBuf>) -> impl Iterator<Item = Result<Found>> + Send {
    let mut open: Vec<Finds> =
        vec![Box::new(paths.into_iter().map(|it| look_at_given(it).map(Some)))];
    iter::from_fn(move || {
        loop {
            match open.last_mut()?.next().map(Result::transpose) {
                None => drop(open.pop()),
                Some(None) => {}
                Some(Some(Ok(Found::Folder(below)))) => open.push(below),
                Some(found) => return found,
            }
        }
    })
}

/// A file that is named by itself is read whatever it is called.
fn look_at_given(path: PathBuf) -> Result<Found> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    match names::is_s3_url(&path) {
        #[cfg(feature = "s3")]
        true => {
            if let Some(objects) = crate::s3::list(&path)? {
                return Ok(Found::Folder(Box::new(objects.map(|object| look_at_object(object?)))));
            }
            let has_known_name = names::is_record_file(&name) || names::is_superseded_list(&name);
            if !(has_known_name || name.contains('.') && open_file(&path).is_ok()) {
                let problem = "there is no object under this prefix";
                return Err(io::Error::new(io::ErrorKind::NotFound, problem))
                    .context("list", &path);
            }
        }
        _ => {
            refuse_url("DIR", &path)?;
            if path.metadata().context("read", &path)?.is_dir() {
                return enter(path, false);
            }
        }
    }
    let found = if names::is_superseded_list(&name) { Found::Superseded } else { Found::File };
    Ok(found(path))
}

#[cfg(feature = "s3")]
fn look_at_object((url, key, size): (PathBuf, String, u64)) -> Result<Option<Found>> {
    let name = key.rsplit('/').next().unwrap_or_default();
    if key.split('/').any(names::is_uncommitted) {
        return Ok((size > 0).then_some(Found::Uncommitted(url)));
    } else if key.split('/').any(names::is_table_log) {
        return Err(refuse_table_log(&url));
    }
    let is_hidden = key.split('/').any(names::is_hidden);
    if !is_hidden && key.split('/').any(names::is_log_folder) {
        return Ok(url.ends_with("manifest").then_some(Found::LogInBucket(url)));
    }
    // Consoles make an empty object for each folder.
    if size == 0 && !names::is_record_file(name) && !names::is_superseded_list(name) {
        return Ok(None);
    }
    classify(url, name, Surroundings { is_hidden, is_in_log: false })
}

fn look_at(entry: &DirEntry, around: Surroundings) -> Result<Option<Found>> {
    let (name, path) = (entry.file_name(), entry.path());
    let name = name.to_string_lossy();
    if names::is_uncommitted(&name) {
        return Ok(Some(Found::Uncommitted(path)));
    } else if names::is_table_log(&name) {
        return Err(refuse_table_log(&path));
    }
    let is_hidden = around.is_hidden || names::is_hidden(&name);
    let found = entry.file_type().context("read", &path).and_then(|kind| {
        if kind.is_dir() {
            enter(path, is_hidden).map(Some)
        } else if kind.is_file() || path.is_file() {
            classify(path, &name, Surroundings { is_hidden, ..around })
        } else if is_hidden {
            Ok(None)
        } else if path.is_dir() {
            let problem = "a link to a folder could lead in a circle; name each folder by itself";
            Err(io::Error::other(problem)).context("follow", &path)
        } else {
            Err(invalid(&path, "it is not a regular file; move it out of the folder"))
        }
    });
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

fn enter(dir: PathBuf, is_hidden: bool) -> Result<Found> {
    let entries = fs::read_dir(&dir).context("list", &dir)?;
    let is_log = kafka08_wal::is_log(&dir).map_err(io::Error::other).context("list", &dir)?;
    let has_logs_name =
        dir.file_name().is_some_and(|name| names::is_log_folder(&name.to_string_lossy()));
    let around = Surroundings { is_hidden, is_in_log: is_log || has_logs_name };
    let log = (is_log && !is_hidden).then(|| Found::Log(dir.clone()));
    let below = entries.map(move |entry| look_at(&entry.context("list", &dir)?, around));
    Ok(Found::Folder(Box::new(iter::once(Ok(log)).chain(below))))
}

fn refuse_table_log(path: &Path) -> Error {
    let problem = "it belongs to a Delta Lake or Hudi table, whose files can hold rows that were \
                   deleted or changed; export the table as plain Parquet";
    invalid(path, problem)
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
