use std::path::{Path, PathBuf};
use std::{env, fmt, io};

use super::{Value, read_at_most};

/// Far more than any password, and an end to reading a path such as `/dev/zero`.
const LONGEST_BYTES: u64 = 64 << 10;
const FORMS: &str = "${file:PATH} or ${env:NAME}, unless config.providers declares its provider";

/// Text that never shows in logs, errors or `Debug`.
///
/// As a property it is the text itself, `${file:PATH}` or `${env:NAME}`.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret(Source);

#[derive(Clone, PartialEq, Eq)]
enum Source {
    Text(String),
    File(PathBuf),
    Variable(String),
}

impl Secret {
    /// The contents of a file, less a final line break. It is read at each use, so it can be
    /// replaced while the program runs.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Source::File(path.into()))
    }

    /// The value of an environment variable.
    pub fn env(name: impl Into<String>) -> Self {
        Self(Source::Variable(name.into()))
    }

    /// The text, which is never empty. An error names the file or the variable.
    pub fn reveal(&self) -> io::Result<String> {
        let (text, source) = match &self.0 {
            Source::Text(text) => (Ok(text.clone()), "the secret".to_owned()),
            Source::File(path) => (read_file(path), format!("the file {}", path.display())),
            // The error of `env::var` would show a value that is not Unicode.
            Source::Variable(name) => (
                env::var(name).map_err(|_| io::Error::other("it is not set, or not UTF-8")),
                format!("the environment variable {name}"),
            ),
        };
        match text {
            Ok(text) if text.is_empty() => Err(io::Error::other(format!("{source} is empty"))),
            Ok(text) => Ok(text),
            Err(cause) => Err(io::Error::other(format!("cannot read {source}: {cause}"))),
        }
    }
}

fn read_file(path: &Path) -> io::Result<String> {
    let text = io::read_to_string(&read_at_most(path, LONGEST_BYTES)?[..])?;
    Ok(text.trim_end_matches(['\r', '\n']).to_owned())
}

impl<T: Into<String>> From<T> for Secret {
    fn from(text: T) -> Self {
        Self(Source::Text(text.into()))
    }
}

impl Default for Secret {
    fn default() -> Self {
        "".into()
    }
}

impl Value for Secret {
    fn read(&mut self, text: &str) -> Result<(), String> {
        let reference = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
        *self = match reference.map(|reference| reference.split_once(':')) {
            None => text.into(),
            Some(Some(("file", path))) => Self::file(path),
            Some(Some(("env", name))) => Self::env(name),
            Some(_) => return Err(format!("a reference is {FORMS}")),
        };
        self.reveal().map(drop).map_err(|error| match text.matches(':').count() {
            0 | 1 => error.to_string(),
            _ => format!("{error}; a reference is {FORMS}"),
        })
    }

    fn show(&self) -> String {
        "(hidden)".to_owned()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.show())
    }
}
