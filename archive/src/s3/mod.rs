//! Files as objects in an S3 bucket. `docs/archives.md` is the manual. Every call blocks.

mod bucket;
mod client;
mod connector;
mod environment;
mod http;
mod keys;
mod listing;
mod signing;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(crate) use bucket::Bucket;
use kafka08_client::settings::SettingError;
pub(crate) use listing::list;

use self::client::{Client, RETRIES};
use crate::Result;
use crate::error::Context;

/// How long the first request to a bucket is retried, so that a wrong endpoint is soon an error.
const FIRST_REQUEST_TIME: Duration = Duration::from_secs(10);
/// How long each later request of a reader is retried.
const READ_TIME: Duration = Duration::from_secs(60);

/// `s3://BUCKET/KEY`, where the key is taken as it is typed and may be empty.
#[derive(Clone, Debug)]
struct Url {
    bucket: String,
    key: String,
}

/// Copies the object at `url` to a temporary file.
pub(crate) fn download(url: &Path) -> Result<File> {
    let Url { bucket, key } = Url::parse(url)?;
    let client = Client::of(&bucket)?;
    let file = client::retry(RETRIES.time_limit(READ_TIME), url, |_| true, || client.get(&key));
    let missing = || io::Error::new(io::ErrorKind::NotFound, "there is no such object");
    file.and_then(|file| file.ok_or_else(missing)).context("read", url)
}

impl Url {
    fn parse(url: &Path) -> Result<Self, SettingError> {
        let invalid = |problem: &str| SettingError::new(url.display().to_string(), problem);
        let text = url.to_str().filter(|_| crate::is_s3_url(url));
        let (_, rest) = text
            .and_then(|text| text.split_once("://"))
            .ok_or_else(|| invalid("expected s3://BUCKET/PREFIX"))?;
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if !bucket.starts_with(|c: char| c.is_ascii_alphanumeric())
            || !bucket.chars().all(is_allowed)
        {
            return Err(invalid("expected s3://BUCKET/PREFIX, with a bucket's name and no host"));
        }
        Ok(Self { bucket: bucket.to_owned(), key: key.to_owned() })
    }

    /// What the keys below this one start with.
    fn prefix(&self) -> String {
        let is_whole = self.key.is_empty() || self.key.ends_with('/');
        if is_whole { self.key.clone() } else { format!("{}/", self.key) }
    }

    /// The URL of another `key` in this bucket.
    fn of_key(&self, key: &str) -> PathBuf {
        format!("s3://{}/{key}", self.bucket).into()
    }
}
