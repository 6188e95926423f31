//! The sink that writes each batch to a file.
//!
//! `lines` or `parquet` turns records into bytes, `names` says what a file is called, and a
//! `Location` is where it is published. [`FileSink`] joins the three.

mod lines;

use std::path::PathBuf;
use std::sync::Arc;

use either::Either;
use kafka08_client::{Monitor, Record, Stall, Status};
use kafka08_receiver::decode::Decoded;
use kafka08_receiver::{Batch, Sink};
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

use self::lines::Format;
use crate::error::refuse_to_replace;
use crate::location::Location;
#[cfg(feature = "parquet")]
use crate::parquet::{self, ParquetCodec};
use crate::{Compression, Error, GzipLevel, Result, Written, names, run_blocking};

/// Writes each batch that has records to `batch-<id>.jsonl` in one folder, or with the features
/// `parquet` and `s3` to Parquet files or to a bucket.
///
/// A file is whole or absent. With the reliable receiver, acknowledging each batch after it is
/// written puts every record in the files exactly once. No two receivers make the same name, so
/// they may share a folder. Finished files may be moved away at any time: one that is written
/// again after a crash has the same name and records.
#[derive(Clone, derive_more::Debug)]
#[debug("FileSink({location:?})")]
pub struct FileSink {
    location: Location,
    format: Format,
    #[cfg(feature = "parquet")]
    parquet: Option<ParquetCodec>,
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
        Ok(Self::at(Location::folder(dir.into())?))
    }

    /// Writes to `s3://BUCKET/PREFIX`, with the credentials and the endpoint of the AWS environment
    /// variables. It blocks, and fails unless it can list the prefix and write to it.
    ///
    /// A write holds one object in memory, and waits out any outage of the store.
    #[cfg(feature = "s3")]
    pub fn open_s3(url: impl AsRef<std::path::Path>) -> Result<Self> {
        Ok(Self::at(Location::Bucket(crate::s3::Bucket::open(url.as_ref())?)))
    }

    /// Writes `topic=TOPIC/date=YYYY-MM-DD/batch-<id>.parquet` in place of lines, one file for each
    /// topic of a batch. For files of a useful size, raise the receiver's `batch.interval.ms` and
    /// `batch.bytes`, and set `batch.bytes.per.topic`.
    #[cfg(feature = "parquet")]
    #[must_use]
    pub fn parquet(self, codec: ParquetCodec) -> Self {
        Self { parquet: Some(codec), ..self }
    }

    /// Has `format` append each record to a buffer, in place of a line of JSON.
    #[must_use]
    pub fn format(
        self,
        format: impl Fn(&Record<'_>, &mut Vec<u8>) + Send + Sync + 'static,
    ) -> Self {
        Self { format: Format { append: Arc::new(format), ..self.format }, ..self }
    }

    /// Sets how files are compressed from now on.
    #[must_use]
    pub fn compression(self, compression: Compression) -> Self {
        Self { format: Format { compression, ..self.format }, ..self }
    }

    /// Sets the level at which gzip compresses lines or Parquet pages, where it is chosen.
    #[must_use]
    pub fn gzip_level(self, level: GzipLevel) -> Self {
        Self { format: Format { gzip_level: level, ..self.format }, ..self }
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

    fn at(location: Location) -> Self {
        Self {
            location,
            format: Format::default(),
            #[cfg(feature = "parquet")]
            parquet: None,
            retrying: Arc::default(),
            writing: Arc::default(),
        }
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
        let location = self.location.on_retry(move |error| {
            *retrying.lock() = Some(error.to_owned());
            is_wanted()
        });
        let written = self.write_files(&location, batch);
        *self.retrying.lock() = None;
        written
    }

    /// A file that exists with the same records is not written again.
    fn write_files<K: Decoded, V: Decoded>(
        &self,
        location: &Location,
        batch: &Batch<K, V>,
    ) -> Result<Written> {
        let stem = names::batch(batch.id());
        let chunks = || batch.chunks().map(|chunk| Ok(chunk?));
        // If an earlier run began the batch in Parquet, lines would repeat some of its records.
        #[cfg(feature = "parquet")]
        let codec = match self.parquet {
            None if batch.is_replayed() => {
                parquet::has_any_file(location, &stem, batch.time(), chunks())?
                    .then(ParquetCodec::default)
            }
            chosen => chosen,
        };
        // An earlier run may have used another compression, or lines where this one uses Parquet.
        for compression in Compression::ALL {
            let name = names::file(&stem, compression);
            let Some((path, file)) = location.read(&name)? else { continue };
            // The name alone proves nothing: a log that was restored from a copy gives out ids again.
            if !self.format.matches(chunks(), compression.decoder(file), &path)? {
                return refuse_to_replace(&path);
            }
            location.sync([&*name])?;
            return Ok(Written::default());
        }
        #[cfg(feature = "parquet")]
        if let Some(codec) = codec {
            let compression = codec.at_level(self.format.gzip_level);
            return parquet::write_batch(location, compression, &stem, batch.time(), chunks);
        }
        let name = names::file(&stem, self.format.compression);
        let written = location.publish(&names::draft(&stem), &name, |mut file, path| {
            self.format.write(chunks(), &mut file, path)
        })?;
        location.sync([&*name])?;
        Ok(written)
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
