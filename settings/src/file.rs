//! Checking the paths that settings name, and reading and quoting files that should be small.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::Path;

use crate::SettingError;

/// In characters. Enough to recognize a line by.
const LONGEST_QUOTE: usize = 200;

/// The contents of a file, or an error as soon as there are more than `limit` bytes.
pub fn read_at_most(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    // Reserved at once, because a buffer that doubles as it grows would take twice the limit.
    let length = Some(file.metadata()?).filter(Metadata::is_file).map_or(limit, |file| file.len());
    let mut contents = Vec::new();
    contents.try_reserve_exact(length.min(limit) as usize + 1)?;
    file.take(limit + 1).read_to_end(&mut contents)?;
    if contents.len() as u64 > limit {
        return Err(io::Error::other(format!("it is longer than {limit} bytes")));
    }
    Ok(contents)
}

/// Refuses a `path` that is a URL, with an error that names the `setting`.
///
/// A URL is also a valid relative path, so it would otherwise become a local folder named `s3:`.
/// Hadoop's form `hdfs:/dir` counts as a URL, and a drive letter does not.
pub fn refuse_url(setting: &str, path: &Path) -> Result<(), SettingError> {
    let is_in_scheme = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
    match path.to_string_lossy().split_once(":/") {
        Some((scheme, _)) if scheme.len() > 1 && scheme.chars().all(is_in_scheme) => {
            let problem = format!("needs a local folder, and {} is a URL", path.display());
            Err(SettingError::new(setting, problem))
        }
        _ => Ok(()),
    }
}

/// Shortens `text` for an error message: after 200 characters, the rest becomes "...".
pub fn abridged(text: &str) -> String {
    abridged_to(text, LONGEST_QUOTE)
}

pub(crate) fn abridged_to(text: &str, characters: usize) -> String {
    match text.char_indices().nth(characters) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
