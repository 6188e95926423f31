//! The sink that writes each batch to a file.

use std::path::PathBuf;
use std::sync::Arc;

use either::Either;
use kafka08_archive::{ArchiveWriter, Compression, GzipLevel, Written};
use kafka08_client::{Monitor, Record, Stall, Status};
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

use crate::decode::Decoded;
use crate::{Batch, Error, Result, Sink, run_blocking};

/// Writes each batch that has records to `batch-<id>.jsonl` in one folder, or with the features
/// `parquet` and `s3` to Parquet files or to a bucket.
///
/// A file is whole or absent. With the reliable receiver, acknowledging each batch after it is
/// written puts every record in the files exactly once. No two receivers make the same name, so
/// they may share a folder. Finished files may be moved away at any time: one that is written
/// again after a crash has the same name and records.
#[derive(Clone, Debug)]
pub struct FileSink {
    writer: ArchiveWriter,
    /// The error that the write in progress is retrying.
    retrying: Arc<Mutex<Option<String>>>,
    /// A write goes on after its future is dropped. One that repeats a batch takes this lock
    /// exclusively, so that the two never share a file.
    writing: Arc<RwLock<()>>,
}

impl FileSink {
    /// Creates the folder if it is missing, and deletes the drafts that a crash left in it. A URL is
    /// refused.
    pub fn open(dir: impl Into<PathBuf>) -> Result<Self> {
        Ok(Self::with(ArchiveWriter::open(dir)?))
    }

    /// Writes to `s3://BUCKET/PREFIX`, with the credentials and the endpoint of the AWS environment
    /// variables. It blocks, and fails unless it can list the prefix and write to it.
    ///
    /// A write holds one object in memory, and waits out any outage of the store.
    #[cfg(feature = "s3")]
    pub fn open_s3(url: impl AsRef<std::path::Path>) -> Result<Self> {
        Ok(Self::with(ArchiveWriter::open_s3(url)?))
    }

    /// Writes `topic=TOPIC/date=YYYY-MM-DD/batch-<id>.parquet` in place of lines, one file for each
    /// topic of a batch. For files of a useful size, raise the receiver's `batch.interval.ms` and
    /// `batch.bytes`, and set `batch.bytes.per.topic`.
    #[cfg(feature = "parquet")]
    #[must_use]
    pub fn parquet(self, codec: crate::ParquetCodec) -> Self {
        Self { writer: self.writer.parquet(codec), ..self }
    }

    /// Has `format` append each record to a buffer, in place of
    /// [`json_lines::write`](crate::json_lines::write).
    #[must_use]
    pub fn format(
        self,
        format: impl Fn(&Record<'_>, &mut Vec<u8>) + Send + Sync + 'static,
    ) -> Self {
        Self { writer: self.writer.format(format), ..self }
    }

    /// Sets how files are compressed from now on.
    #[must_use]
    pub fn compression(self, compression: Compression) -> Self {
        Self { writer: self.writer.compression(compression), ..self }
    }

    /// Sets the level at which gzip compresses lines or Parquet pages, where it is chosen.
    #[must_use]
    pub fn gzip_level(self, level: GzipLevel) -> Self {
        Self { writer: self.writer.gzip_level(level), ..self }
    }

    /// A handle for snapshots, whose [`stall`](Status::stall) is set from a write's first retry to
    /// its end.
    pub fn monitor(&self) -> Monitor {
        let retrying = self.retrying.clone();
        Monitor::new(move || {
            let mut status = Status::default();
            status.stall = retrying.lock().clone().map(Stall::Retrying);
            status
        })
    }

    /// Writes and syncs the batch's file, unless an earlier run did. It blocks.
    ///
    /// A file of that name with other contents is an error, and is never replaced.
    pub fn write<K: Decoded, V: Decoded>(&self, batch: &Batch<K, V>) -> Result<Written> {
        self.write_while(batch, || true)
    }

    fn with(writer: ArchiveWriter) -> Self {
        Self { writer, retrying: Arc::default(), writing: Arc::default() }
    }

    /// Retries only for as long as `is_wanted` says so.
    fn write_while<K: Decoded, V: Decoded>(
        &self,
        batch: &Batch<K, V>,
        is_wanted: impl Fn() -> bool + Send + Sync + 'static,
    ) -> Result<Written> {
        if batch.is_empty() {
            return Ok(Written::default());
        }
        let _writing = match batch.is_replayed() {
            true => Either::Left(self.writing.write()),
            false => Either::Right(self.writing.read()),
        };
        let retrying = self.retrying.clone();
        let writer = self.writer.clone().on_retry(move |error| {
            *retrying.lock() = Some(error.to_owned());
            is_wanted()
        });
        let write = || {
            #[cfg(feature = "parquet")]
            let writer = match batch.is_replayed() {
                true => writer.resuming(batch.id(), batch.time(), batch.chunks())?,
                false => writer,
            };
            writer.write(batch.id(), batch.time(), batch.chunks())
        };
        let written = write();
        *self.retrying.lock() = None;
        written
    }
}

impl<K: Decoded, V: Decoded> Sink<K, V> for FileSink {
    type Output = Written;
    type Error = Error;

    async fn write_batch(&mut self, batch: Arc<Batch<K, V>>) -> Result<Written> {
        // A runtime waits for its blocking calls when it shuts down, so retries end with this future.
        let (sink, dropped) = (self.clone(), CancellationToken::new());
        let _guard = dropped.clone().drop_guard();
        run_blocking(move || sink.write_while(&batch, move || !dropped.is_cancelled())).await?
    }
}
