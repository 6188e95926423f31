//! The flags that say where `receive` writes, in which format, and when a file ends.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, ValueEnum, value_parser};
use kafka08::receiver::ReceiverConfig;
use kafka08::receiver::archive::{Compression, FileSink, GzipLevel, ParquetCodec};
use kafka08_archive::is_s3_url;

use crate::failure::{Failure, Outcome};
use crate::format::Format;
use crate::source::Source;

const PARQUET_ROLL: Duration = Duration::from_secs(600);
const PARQUET_BATCH_BYTES: u64 = 64 << 20;
/// An upload is held in memory, so fewer blocks are. The others are read from the log.
const BLOCK_MEMORY_BESIDE_UPLOAD: u64 = 16 << 20;
/// An object is uploaded in one request, which S3 limits to 5 GiB. JSON can take six times the
/// records' size.
const MAX_S3_BATCH_BYTES: u64 = 512 << 20;
const ROLL_RANGE: std::ops::RangeInclusive<Duration> =
    Duration::from_millis(1)..=Duration::from_secs(86_400);

#[derive(Debug, Args)]
pub(super) struct FileFlags {
    /// The folder for the files, or s3://BUCKET/PREFIX
    #[arg(long, value_name = "DIR")]
    pub(super) out: PathBuf,
    /// The format of the files
    #[arg(long, value_name = "FORMAT", default_value = "jsonl")]
    file_format: FileFormat,
    /// Start a new file once the records of one take this much [default: 16777216, and for Parquet
    /// 67108864]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    batch_bytes: Option<u64>,
    /// The longest time that a file stays open, such as 30s or 1h [default: 1s, and for Parquet 10min]
    #[arg(long, value_name = "DURATION", value_parser = parse_roll)]
    roll: Option<Duration>,
    /// Compress the files, on all cores [default: none, and for Parquet snappy]
    #[arg(long, value_name = "CODEC")]
    compress: Option<Codec>,
    /// The level of --compress gzip, from 1, the fastest, to 9, the smallest [default: 2]
    #[arg(long, value_name = "N", value_parser = parse_level)]
    compress_level: Option<GzipLevel>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum FileFormat {
    Jsonl,
    Parquet,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Codec {
    None,
    Gzip,
    Snappy,
}

impl FileFlags {
    pub(super) fn is_bucket(&self) -> bool {
        is_s3_url(&self.out)
    }

    /// Whether the flags let a file gather records for longer than the usual second.
    pub(super) fn stay_open(&self) -> bool {
        self.roll.is_some() || self.file_format == FileFormat::Parquet
    }

    /// Sets when batches are cut. A flag overrides its property, and that the format's default.
    pub(super) fn apply_to(&self, config: &mut ReceiverConfig, source: &Source) -> Outcome {
        let is_unset = |key| source.properties.get(key).is_none();
        if self.file_format == FileFormat::Parquet {
            if is_unset("batch.interval.ms") {
                config.batch_interval = PARQUET_ROLL;
            }
            if is_unset("batch.bytes") {
                config.batch_bytes = PARQUET_BATCH_BYTES;
            }
            if self.is_bucket() && is_unset("receiver.memory.bytes") && is_unset("storage.level") {
                config.memory_bytes = BLOCK_MEMORY_BESIDE_UPLOAD;
            }
            config.batch_bytes_per_topic |= is_unset("batch.bytes.per.topic");
        }
        config.batch_interval = self.roll.unwrap_or(config.batch_interval);
        config.batch_bytes = self.batch_bytes.unwrap_or(config.batch_bytes);
        if self.is_bucket() && config.batch_bytes > MAX_S3_BATCH_BYTES {
            return Err(Failure::usage(format!(
                "with a bucket, --batch-bytes can be at most {MAX_S3_BATCH_BYTES}"
            )));
        }
        Ok(())
    }

    /// `lines` is the form of each record that other flags have chosen.
    pub(super) fn open(&self, lines: Option<Format>) -> Outcome<FileSink> {
        if self.compress_level.is_some() && !matches!(self.compress, Some(Codec::Gzip)) {
            return Err(Failure::usage("--compress-level needs --compress gzip"));
        }
        let open = || {
            let sink = match self.is_bucket() {
                true => FileSink::open_s3(&self.out),
                false => FileSink::open(&self.out),
            };
            sink.map(|sink| sink.gzip_level(self.compress_level.unwrap_or_default()))
        };
        if self.file_format == FileFormat::Parquet {
            if lines.is_some() {
                return Err(Failure::usage(
                    "-f, -J, -K, -D and -Z shape lines, and Parquet has none",
                ));
            }
            return Ok(open()?.parquet(match self.compress {
                None | Some(Codec::Snappy) => ParquetCodec::Snappy,
                Some(Codec::None) => ParquetCodec::None,
                Some(Codec::Gzip) => ParquetCodec::Gzip,
            }));
        }
        let compression = match self.compress {
            None | Some(Codec::None) => Compression::None,
            Some(Codec::Gzip) => Compression::Gzip,
            Some(Codec::Snappy) => {
                return Err(Failure::usage("--compress snappy needs --file-format parquet"));
            }
        };
        let sink = open()?.compression(compression);
        Ok(match lines {
            Some(lines) => sink.format(move |record, out| lines.append(record, out)),
            None => sink,
        })
    }
}

fn parse_roll(text: &str) -> Result<Duration, &'static str> {
    let roll = humantime::parse_duration(text).ok().filter(|roll| ROLL_RANGE.contains(roll));
    roll.ok_or("expected a time from 1ms to 24h, with its unit, such as 30s or 10min")
}

fn parse_level(text: &str) -> Result<GzipLevel, &'static str> {
    text.parse().ok().and_then(GzipLevel::new).ok_or("expected a number from 1 to 9")
}
