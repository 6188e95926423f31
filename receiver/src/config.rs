//! The receivers' settings.

use std::path::{Path, PathBuf};
use std::time::Duration;

use kafka08_client::settings;
use kafka08_client::settings::{Properties, SettingError, refuse_misspelt, refuse_url};
use kafka08_consumer::ConsumerConfig;

use crate::rate::{BackPressureConfig, require};
use crate::store::StorageLevel;

const SMALLEST_BUDGET: u64 = 64 << 10;
const LARGEST_SEGMENT: u64 = 64 << 20;
/// A budget holds at least this many blocks, segments or fetches.
const PARTS: u64 = 8;
const SPARKS_LOG_CLASS: &str = "org.apache.spark.streaming.util.FileBasedWriteAheadLog";

settings! {
    /// How to receive.
    pub struct ReceiverConfig {
        /// The time between ticks, at each of which a batch is cut.
        "batch.interval.ms" batch_interval: Duration = Duration::from_secs(1),
        /// The size of uncompressed messages from which a batch is cut before its tick.
        "batch.bytes" batch_bytes: u64 = 16 << 20,
        /// Whether batch.bytes counts for each topic apart, for a sink that writes a file for each.
        /// A batch then also ends at half of receiver.disk.bytes.
        "batch.bytes.per.topic" batch_bytes_per_topic: bool = false,
        /// How long records are gathered into a block. Each block costs a sync and a commit.
        "spark.streaming.blockInterval" block_interval: Duration = Duration::from_millis(200),
        /// The size from which a block is cut before its time.
        "block.bytes" block_bytes: u64 = 4 << 20,
        /// Where blocks wait for their acknowledgement, by Spark's name for the level.
        "storage.level" storage_level: StorageLevel = StorageLevel::default(),
        /// The memory for stored blocks. That of fetch.memory.bytes comes on top.
        "receiver.memory.bytes" memory_bytes: u64 = 64 << 20,
        /// The cap on the log, or with no log on spilled blocks. Fetching pauses there.
        "receiver.disk.bytes" disk_bytes: u64 = 1 << 30,
        /// The folder for spilled blocks, or the first of a list. Unset, it is the system's for
        /// temporary files.
        "spark.local.dir" spill_directory: Option<PathBuf> = None,
        /// Whether to run the reliable receiver, which needs a folder for its log.
        "spark.streaming.receiver.writeAheadLog.enable" write_ahead_log: bool = false,
        /// The log's folder. It must be local, and outlive the process.
        "spark.streaming.checkpoint.directory" log_directory: Option<PathBuf> = None,
        /// Spark's choice of another log. With the log on, any class but Spark's own is an error.
        "spark.streaming.receiver.writeAheadLog.class" | "spark.streaming.driver.writeAheadLog.class" log_class: Option<String> = None,
        /// Nothing on disk is encrypted, so true is an error with a log or with blocks that spill.
        "spark.io.encryption.enabled" encrypts_disk: bool = false,
        /// The most records to take in a second. 0 or less is no limit.
        "spark.streaming.receiver.maxRate" max_rate: f64 = 0.0,
        /// The most bytes to fetch in a second, counted as the brokers store them. 0 is no limit.
        "receiver.max.byte.rate" max_byte_rate: u64 = 0,
    }
    nested {
        /// The group, the cluster and fetching. Its `auto_commit` is ignored.
        consumer: ConsumerConfig,
        /// How to slow down to the pace of the application.
        back_pressure: BackPressureConfig,
    }
    without_effect {
        /// Queues are bounded in bytes, by receiver.memory.bytes.
        "spark.streaming.blockQueueSize",
        /// A receiver never restarts: retriable errors are retried, and fatal ones are returned.
        "spark.streaming.receiverRestartDelay",
        /// A slow store only pauses fetching.
        "spark.streaming.receiver.blockStoreTimeout",
        /// There is one log, which rolls by size, syncs in groups and stops at its first failure.
        "spark.streaming.receiver.writeAheadLog.rollingIntervalSecs"
            | "spark.streaming.receiver.writeAheadLog.maxFailures"
            | "spark.streaming.receiver.writeAheadLog.closeFileAfterWrite"
            | "spark.streaming.driver.writeAheadLog.rollingIntervalSecs"
            | "spark.streaming.driver.writeAheadLog.maxFailures"
            | "spark.streaming.driver.writeAheadLog.closeFileAfterWrite"
            | "spark.streaming.driver.writeAheadLog.allowBatching"
            | "spark.streaming.driver.writeAheadLog.batchingTimeout",
        /// The application runs its batches, frees them by acknowledging, and stops as it likes.
        "spark.streaming.concurrentJobs"
            | "spark.streaming.unpersist"
            | "spark.streaming.gracefulStopTimeout"
            | "spark.streaming.stopGracefullyOnShutdown"
            | "spark.streaming.stopSparkContextByDefault",
    }
    unknown_checked_by { check_unknown }
}

fn check_unknown(unknown: &Properties, all: &Properties) -> Result<(), SettingError> {
    refuse_misspelt(unknown, all, &["spark.streaming.receiver.writeAheadLog.enable"])
}

impl ReceiverConfig {
    /// Refuses settings under which receiving could not work.
    pub fn validate(&self) -> Result<(), SettingError> {
        let millisecond = Duration::from_millis(1);
        for (key, interval) in [
            ("batch.interval.ms", self.batch_interval),
            ("spark.streaming.blockInterval", self.block_interval),
        ] {
            require(interval >= millisecond, key, "must be at least 1 ms")?;
        }
        for (key, size) in [("batch.bytes", self.batch_bytes), ("block.bytes", self.block_bytes)] {
            require(size > 0, key, "must be at least 1")?;
        }
        for (key, budget) in
            [("receiver.memory.bytes", self.memory_bytes), ("receiver.disk.bytes", self.disk_bytes)]
        {
            require(budget >= SMALLEST_BUDGET, key, "must be at least 65536")?;
        }
        self.back_pressure.validate()?;
        require(!self.max_rate.is_nan(), "spark.streaming.receiver.maxRate", "must be a number")?;
        let is_sparks_log = self.log_class.as_deref().is_none_or(|class| class == SPARKS_LOG_CLASS);
        require(
            is_sparks_log || !self.write_ahead_log,
            "spark.streaming.receiver.writeAheadLog.class",
            "a class cannot run here, and the log is a local folder; remove this and the driver's class",
        )?;
        require(
            !(self.encrypts_disk && (self.write_ahead_log || self.storage_level.uses_disk())),
            "spark.io.encryption.enabled",
            "the log and spilled blocks are not encrypted; put them on an encrypted volume and remove this",
        )?;
        refuse_url("spark.local.dir", &self.spill_folder())?;
        self.log_folder().map(drop)
    }

    /// The log's folder, if the log is on.
    pub(crate) fn log_folder(&self) -> Result<Option<&Path>, SettingError> {
        let key = "spark.streaming.checkpoint.directory";
        match self.log_directory.as_deref().filter(|dir| !dir.as_os_str().is_empty()) {
            _ if !self.write_ahead_log => Ok(None),
            None => {
                Err(SettingError::new(key, "the write-ahead log is on, so name a folder for it"))
            }
            Some(dir) => refuse_url(key, dir).map(|()| Some(dir)),
        }
    }

    pub(crate) fn spill_folder(&self) -> PathBuf {
        let Some(given) = &self.spill_directory else { return std::env::temp_dir() };
        let listed = given.to_str().and_then(|list| list.split_once(','));
        listed.map_or_else(|| given.clone(), |(first, _)| first.trim().into())
    }

    /// The size at which a log segment or a spill file is left for a new one.
    pub(crate) fn segment_bytes(&self) -> u64 {
        (self.disk_bytes / PARTS).min(LARGEST_SEGMENT)
    }

    /// The most that is taken in at a time, so that small budgets are kept too.
    pub(crate) fn step_bytes(&self) -> u64 {
        let share = self.memory_bytes.min(self.disk_bytes / 2) / PARTS;
        self.block_bytes.min(self.batch_bytes).min(share).min(LARGEST_SEGMENT)
    }
}

#[cfg(test)]
mod tests {
    use kafka08_client::Settings;

    use super::*;

    fn check(properties: &[(&str, &str)]) -> Result<ReceiverConfig, SettingError> {
        let properties: Properties = properties.iter().copied().collect();
        let config = ReceiverConfig::from_properties(&properties)?;
        config.validate().map(|()| config)
    }

    #[test]
    fn sparks_keys_work_by_name() {
        let config = check(&[
            ("spark.streaming.blockInterval", "50ms"),
            ("spark.streaming.receiver.maxRate", "-1"),
            ("spark.streaming.receiver.writeAheadLog.enable", "true"),
            ("spark.streaming.checkpoint.directory", "state"),
            ("spark.streaming.backpressure.pid.derived", "0.1"),
        ])
        .unwrap();
        assert_eq!(config.block_interval, Duration::from_millis(50));
        assert_eq!(config.log_folder().unwrap(), Some(Path::new("state")));
        assert_eq!((config.max_rate, config.back_pressure.pid_derivative), (-1.0, 0.1));
    }

    #[test]
    fn settings_that_cannot_work_are_refused_by_name() {
        for (key, value) in [
            ("batch.interval.ms", "0"),
            ("spark.streaming.blockInterval", "0"),
            ("batch.bytes", "0"),
            ("receiver.disk.bytes", "100"),
            ("storage.level", "OFF_HEAP"),
            ("spark.streaming.backpressure.rateEstimator", "magic"),
            ("spark.streaming.backpressure.pid.proportional", "-1"),
            ("spark.streaming.backpressure.pid.integral", "-1"),
            ("spark.streaming.backpressure.pid.derived", "-1"),
            ("spark.streaming.backpressure.pid.minRate", "0"),
            ("spark.streaming.backpressure.pid.minRate", "-10"),
        ] {
            assert_eq!(check(&[(key, value)]).unwrap_err().key, key);
        }
    }

    #[test]
    fn the_log_needs_a_local_folder() {
        let on = ("spark.streaming.receiver.writeAheadLog.enable", "true");
        assert!(check(&[on]).unwrap_err().problem.contains("name a folder"));
        for url in ["hdfs://namenode/state", "hdfs:/state", "s3a://bucket"] {
            let error = check(&[on, ("spark.streaming.checkpoint.directory", url)]).unwrap_err();
            assert!(error.problem.contains("is a URL"), "{error}");
        }
    }

    #[test]
    fn sparks_own_file_is_read_as_it_is() {
        let file = "\u{feff}# Defaults\r\n\
                    spark.local.dir    /one, /two\r\n\
                    spark.streaming.blockInterval\t50000us  \r\n\
                    batch.interval.ms 2min\r\n\
                    auto.commit.interval.ms 1d\r\n\
                    consumer.timeout.ms -5\r\n\
                    consumer.id -1\r\n\
                    auto.offset.reset earliest\r\n";
        let properties = kafka08_client::Properties::parse("spark-defaults.conf", file.as_bytes());
        let config = ReceiverConfig::from_properties(&properties.unwrap()).unwrap();
        assert_eq!(config.spill_folder(), Path::new("/one"));
        let ReceiverConfig { block_interval, batch_interval, consumer, .. } = config;
        let times = [block_interval, batch_interval, consumer.commit_interval];
        assert_eq!(times.map(|time| time.as_millis()), [50, 120_000, 86_400_000]);
        assert_eq!((consumer.timeout, consumer.consumer_id.as_deref()), (None, Some("-1")));
        assert_eq!(consumer.offset_reset, Some(kafka08_consumer::OffsetReset::Smallest));
    }
}
