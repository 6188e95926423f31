//! Single requests to one bucket, each with a deadline, and the retries around them.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::File;
use std::io::{self, ErrorKind, Seek, Write};
use std::path::Path;
use std::sync::{Arc, LazyLock, mpsc};
use std::time::Duration;

use futures::TryStreamExt;
use kafka08_client::retry::RetryPolicy;
use kafka08_client::settings::SettingError;
use object_store::aws::{AmazonS3, AmazonS3ConfigKey};
use object_store::client::HttpError;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path as Key;
use object_store::{GetOptions, ObjectStore, ObjectStoreExt, PutMode, PutPayload, RetryConfig};
use parking_lot::Mutex;
use tokio::runtime::{self, Runtime};

use super::environment::configure;
use super::http::{Download, Http};
use super::keys::{self, ListPage, UnusualKey};
use super::signing::RustCrypto;

pub(super) const RETRIES: RetryPolicy = RetryPolicy::new(Duration::from_millis(250));
/// How long a reply, or the next part of a download, may take.
const REPLY_TIME: Duration = Duration::from_secs(15);
/// An upload gets a second more for each this many bytes.
const SLOWEST_UPLOAD: usize = 128 << 10;
/// The kind of every error that is worth a retry.
const RETRIABLE: ErrorKind = ErrorKind::ResourceBusy;

/// Requests run here, so that a caller needs no runtime and may be on any thread.
static RUNTIME: LazyLock<io::Result<Runtime>> = LazyLock::new(|| {
    let mut builder = runtime::Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("kafka08-s3").enable_all().build()
});
/// By bucket, so that connections and temporary credentials last from one object to the next.
static CLIENTS: Mutex<BTreeMap<String, Client>> = Mutex::new(BTreeMap::new());

#[derive(Clone)]
pub(super) struct Client {
    store: AmazonS3,
    region: Arc<str>,
}

/// Repeats `attempt` after a retriable error, for as long as `policy` and `keep_trying` allow.
pub(super) fn retry<T>(
    policy: RetryPolicy,
    url: &Path,
    keep_trying: impl Fn(&str) -> bool,
    attempt: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    let retries = |error: &io::Error| error.kind() == RETRIABLE && keep_trying(&error.to_string());
    policy.run_blocking(&format!("reach {}", url.display()), retries, attempt)
}

impl Client {
    pub(super) fn of(bucket: &str) -> Result<Self, SettingError> {
        let mut clients = CLIENTS.lock();
        if let Some(client) = clients.get(bucket) {
            return Ok(client.clone());
        }
        let builder = configure(|name| std::env::var(name).ok())?;
        let region =
            builder.get_config_value(&AmazonS3ConfigKey::Region).unwrap_or_default().into();
        let store = builder
            .with_bucket_name(bucket)
            .with_http_connector(Http::new())
            .with_crypto_provider(Arc::new(RustCrypto))
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() })
            .with_disable_bulk_delete(true)
            .build()
            .map_err(|error| SettingError::new(format!("s3://{bucket}"), error.to_string()))?;
        Ok(clients.entry(bucket.to_owned()).or_insert(Self { store, region }).clone())
    }

    /// Copies the object to a temporary file, if there is one.
    pub(super) fn get(&self, key: &str) -> io::Result<Option<File>> {
        // Signers and proxies resolve these, and would ask for another object.
        if key.split('/').any(|part| [".", ".."].contains(&part)) {
            let problem =
                "its key has `.` or `..` as a folder; copy it to another key, and delete it";
            return Err(io::Error::other(problem));
        }
        let (Self { store, region }, key) = (self.clone(), key.to_owned());
        run(async move {
            let mut options = GetOptions::default();
            options.extensions.insert(Download);
            let key = match keys::usual(&key) {
                Some(key) => key,
                None => {
                    let credential =
                        within(REPLY_TIME, store.credentials().get_credential()).await?;
                    options.extensions.insert(UnusualKey { key, credential, region });
                    Key::default()
                }
            };
            let mut parts = match within(REPLY_TIME, store.get_opts(&key, options)).await {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                object => object?.into_stream(),
            };
            let in_scratch = |error| io::Error::other(format!("in the temporary folder: {error}"));
            let mut file = tempfile::tempfile().map_err(in_scratch)?;
            while let Some(part) = within(REPLY_TIME, parts.try_next()).await? {
                file.write_all(&part).map_err(in_scratch)?;
            }
            file.rewind().map(|()| Some(file))
        })
    }

    /// Stores the object in one request, unless the key exists. Says whether it did.
    pub(super) fn create(&self, key: &Key, contents: &PutPayload) -> io::Result<bool> {
        let (store, key, contents) = (self.store.clone(), key.clone(), contents.clone());
        let time =
            REPLY_TIME + Duration::from_secs((contents.content_length() / SLOWEST_UPLOAD) as _);
        run(async move {
            match within(time, store.put_opts(&key, contents, PutMode::Create.into())).await {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
                stored => stored.map(|_| true),
            }
        })
    }

    pub(super) fn delete(&self, key: &Key) -> io::Result<()> {
        let (store, key) = (self.store.clone(), key.clone());
        run(async move { within(REPLY_TIME, store.delete(&key)).await })
    }

    pub(super) fn list(&self, prefix: &str, page_token: Option<String>) -> io::Result<ListPage> {
        let (store, prefix) = (self.store.clone(), prefix.to_owned());
        run(async move {
            let mut options = PaginatedListOptions { page_token, ..<_>::default() };
            options.extensions.insert(ListPage::default());
            let mut page = within(REPLY_TIME, store.list_paginated(Some(&prefix), options)).await?;
            page.result
                .extensions
                .remove()
                .ok_or_else(|| io::Error::other("the reply is no listing"))
        })
    }
}

fn run<T: Send + 'static>(
    request: impl Future<Output = io::Result<T>> + Send + 'static,
) -> io::Result<T> {
    let (sender, result) = mpsc::sync_channel(1);
    let runtime = RUNTIME.as_ref().map_err(io::Error::other)?;
    runtime.spawn(async move { drop(sender.send(request.await)) });
    result.recv().map_err(|_| io::Error::other("the request panicked"))?
}

async fn within<T>(
    time: Duration,
    step: impl Future<Output = object_store::Result<T>>,
) -> io::Result<T> {
    match tokio::time::timeout(time, step).await {
        Ok(result) => result.map_err(|error| classify(&error)),
        Err(_) => Err(io::Error::new(RETRIABLE, format!("no answer in {} s", time.as_secs()))),
    }
}

/// The error's kind, with its innermost message. The outer ones repeat the URL and the retries.
fn classify(error: &object_store::Error) -> io::Error {
    let chain = || std::iter::successors(Some(error as &dyn Error), |&error| error.source());
    let kind = match error {
        _ if chain().any(|cause| cause.is::<HttpError>()) => RETRIABLE,
        object_store::Error::NotFound { .. } => ErrorKind::NotFound,
        object_store::Error::AlreadyExists { .. } => ErrorKind::AlreadyExists,
        _ => ErrorKind::Other,
    };
    let message = chain().last().unwrap_or(error).to_string();
    io::Error::new(kind, message.replace("Server returned non-2xx status code:", "S3 answered"))
}
