//! The names of everything in an archive's folder.

use std::fmt::Display;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::Compression;

/// The folder of a log that holds only losses, for a writer that has no write-ahead log.
pub const LOSSES_FOLDER: &str = ".losses";
/// Where `receive` keeps its write-ahead log unless it is told otherwise.
const LOG_FOLDER: &str = ".wal";
const DRAFT_SUFFIX: &str = ".draft";
const PARQUET_SUFFIX: &str = ".parquet";
/// The object with which a writer tries out its rights in a bucket.
#[cfg(feature = "s3")]
pub(crate) const WRITE_TEST: &str = ".write-test";
const LIST_PREFIX: &str = "superseded-";
const LIST_SUFFIX: &str = ".json";

/// A batch's name, to which [`file`] and [`draft`] add.
pub(crate) fn batch(id: impl Display) -> String {
    format!("batch-{id}")
}

/// The finished file of `batch`.
pub(crate) fn file(batch: &str, compression: Compression) -> String {
    format!("{batch}{}", suffix(compression))
}

/// The Parquet file of `batch` for `topic`. Other characters than Kafka allows in a topic's name are
/// escaped as Hive does, so that no name leads out of the folder.
#[cfg(feature = "parquet")]
pub(crate) fn parquet_file(topic: &str, date: impl Display, batch: &str) -> String {
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || b"._-".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    let topic = String::from_iter(topic.bytes().map(escape));
    format!("topic={topic}/date={date}/{batch}{PARQUET_SUFFIX}")
}

/// The hidden file in which `batch` is written until it is whole.
pub(crate) fn draft(batch: &str) -> String {
    format!(".{batch}{DRAFT_SUFFIX}")
}

pub(crate) fn is_batch_draft(name: &str) -> bool {
    name.starts_with(".batch-") && name.ends_with(DRAFT_SUFFIX)
}

/// Whether a file's name says that it holds records. Under any other name, its contents decide.
pub(crate) fn is_record_file(name: &str) -> bool {
    is_parquet(name) || Compression::ALL.into_iter().any(|each| name.ends_with(suffix(each)))
}

pub(crate) fn is_parquet(name: &str) -> bool {
    name.ends_with(PARQUET_SUFFIX)
}

/// Whether a file or folder is hidden. The two folders in which logs are kept do not count.
pub(crate) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') && !is_log_folder(name)
}

/// Whether a file is one that a writer has not finished. Its records will be written again.
pub(crate) fn is_draft(name: &str) -> bool {
    name.starts_with('.') && name.ends_with(DRAFT_SUFFIX)
}

/// Whether people or their tools give this name to notes, checksums and markers beside data.
pub(crate) fn is_companion(name: &str) -> bool {
    const STEMS: [&str; 7] =
        ["readme", "license", "notes", "manifest", "sha256sums", "sha1sums", "md5sums"];
    const EXTENSIONS: [&str; 7] = ["md", "sha256", "sha1", "md5", "crc", "sig", "asc"];
    const WHOLE: [&str; 3] = ["_success", "thumbs.db", "desktop.ini"];
    let name = name.to_ascii_lowercase();
    let (stem, extension) = name.rsplit_once('.').unwrap_or((&name, ""));
    (STEMS.contains(&stem) && ["", "txt"].contains(&extension))
        || EXTENSIONS.contains(&extension)
        || WHOLE.contains(&&*name)
        || is_table_marker(&name)
}

/// Whether a file is one of Databricks' records of a commit, Hive's of a table's version, or
/// Athena's of a query.
fn is_table_marker(name: &str) -> bool {
    const STARTS: [&str; 4] = ["_started_", "_committed_", "_orc_acid_version", "_metadata_acid"];
    const AFTER_QUERY_ID: [&str; 3] = ["-manifest.csv", ".metadata", ".csv.metadata"];
    let after_id = name.trim_start_matches(|c: char| c.is_ascii_hexdigit() || c == '-');
    let has_id = name.len() - after_id.len() >= 36;
    STARTS.iter().any(|start| name.starts_with(start))
        || has_id && AFTER_QUERY_ID.iter().any(|end| name.get(36..) == Some(end))
}

/// Whether a file or folder is where Hadoop, Spark, Hive, Trino or Impala keeps output that it has
/// not committed. They do not count it as part of the table.
pub(crate) fn is_uncommitted(name: &str) -> bool {
    const STARTS: [&str; 7] = [
        ".spark-staging-",
        ".hive-staging",
        ".trino-staging",
        "_tmp.",
        "_task_tmp.",
        "__magic_job-",
        "_impala_insert_staging",
    ];
    ["_temporary", "__magic"].contains(&name)
        || name.ends_with("._COPYING_")
        || STARTS.iter().any(|start| name.starts_with(start))
}

/// Whether a folder is the log of a Delta Lake or a Hudi table.
pub(crate) fn is_table_log(name: &str) -> bool {
    ["_delta_log", ".hoodie"].contains(&name)
}

/// Whether a file is the summary of a Parquet data set, which starts as a Parquet file does.
pub(crate) fn is_parquet_summary(name: &str) -> bool {
    ["_metadata", "_common_metadata"].contains(&name)
}

pub(crate) fn is_log_folder(name: &str) -> bool {
    [LOG_FOLDER, LOSSES_FOLDER].contains(&name)
}

/// A new name for a list of superseded records. Such names sort by age.
pub(crate) fn new_superseded_list() -> String {
    let millis = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    let nonce = RandomState::new().hash_one(()) as u32;
    format!("{LIST_PREFIX}{millis:012x}{nonce:08x}{LIST_SUFFIX}")
}

pub(crate) fn is_superseded_list(name: &str) -> bool {
    name.starts_with(LIST_PREFIX) && name.ends_with(LIST_SUFFIX)
}

/// Whether `path` names an object or a prefix in a bucket, by `s3://` or by Hadoop's `s3a://`.
pub fn is_s3_url(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let scheme = text.split_once("://").unwrap_or_default().0;
    ["s3", "s3a"].iter().any(|known| scheme.eq_ignore_ascii_case(known))
}

/// The file `name` in the folder or under the prefix `dir`.
pub(crate) fn join(dir: &Path, name: &str) -> PathBuf {
    match dir.to_str().filter(|_| is_s3_url(dir)) {
        // On Windows, `Path::join` would put a backslash between them.
        Some(url) => format!("{}/{name}", url.trim_end_matches('/')).into(),
        None => dir.join(name),
    }
}

fn suffix(compression: Compression) -> &'static str {
    match compression {
        Compression::None => ".jsonl",
        Compression::Gzip => ".jsonl.gz",
    }
}
