//! The direct stream's settings.

use std::time::Duration;

use kafka08_client::settings::SettingError;
use kafka08_client::{ClientConfig, FetchConfig, settings};
use kafka08_consumer::OffsetReset;

use crate::rate::{BackPressureConfig, require};

const MAX_RATE_KEY: &str = "spark.streaming.kafka.maxRatePerPartition";

settings! {
    /// How to read ranges of offsets.
    pub struct DirectConfig {
        /// The bootstrap brokers: HOST:PORT,...
        "metadata.broker.list" | "bootstrap.servers" brokers: String = String::new(),
        /// The time between ticks, at each of which a batch is cut.
        "batch.interval.ms" batch_interval: Duration = Duration::from_secs(1),
        /// Where a topic with no starting offsets starts: smallest or largest. It counts only at
        /// the start, and never allows a gap to be skipped.
        "auto.offset.reset" offset_reset: OffsetReset = OffsetReset::Smallest,
        /// The most offsets that a direct stream takes from each partition in a second. 0 or less
        /// is no limit.
        "spark.streaming.kafka.maxRatePerPartition" max_rate_per_partition: f64 = 0.0,
        /// Whether a direct stream also reads, from their beginning, the partitions that are added
        /// to its topics and those that its starting offsets leave out.
        "direct.new.partitions" new_partitions: bool = true,
    }
    nested {
        /// How to reach brokers.
        client: ClientConfig,
        /// How to read partitions.
        fetch: FetchConfig,
        /// How to slow down to the pace of the application.
        back_pressure: BackPressureConfig,
    }
    without_effect {
        /// A direct stream asks again at every tick, and reads the other partitions meanwhile.
        "spark.streaming.kafka.maxRetries",
        /// A direct stream joins no group, and commits only when it is told to.
        "group.id",
        /// A direct stream needs no ZooKeeper.
        "zookeeper.connect",
    }
}

impl DirectConfig {
    /// Refuses settings under which reading could not work.
    pub fn validate(&self) -> Result<(), SettingError> {
        let has_interval = self.batch_interval.as_millis() >= 1;
        require(has_interval, "batch.interval.ms", "must be at least 1 ms")?;
        self.back_pressure.validate()?;
        self.fetch.validate(&self.client)?;
        require(!self.max_rate_per_partition.is_nan(), MAX_RATE_KEY, "must be a number")?;
        if self.max_offsets_per_batch() == Some(0) {
            let Self { max_rate_per_partition: rate, batch_interval, .. } = self;
            let problem = format!(
                "{rate} a second is less than one record in a batch of {batch_interval:?}; raise \
                 it, or batch.interval.ms"
            );
            return Err(SettingError::new(MAX_RATE_KEY, problem));
        }
        Ok(())
    }

    /// The most that a batch takes from one partition.
    pub(super) fn max_offsets_per_batch(&self) -> Option<u64> {
        let rate = self.max_rate_per_partition;
        (rate > 0.0).then(|| self.offsets_per_batch(rate))
    }

    /// It multiplies and rounds in the same steps as Spark, so that the ranges are the same.
    pub(super) fn offsets_per_batch(&self, rate: f64) -> u64 {
        (self.batch_interval.as_millis() as f64 / 1000.0 * rate) as u64
    }
}

#[cfg(test)]
mod tests {
    use kafka08_client::{Properties, Settings};

    use super::*;

    #[test]
    fn a_rate_that_would_leave_every_batch_empty_is_refused() {
        let check = |rate, interval| {
            let given = Properties::from([(MAX_RATE_KEY, rate), ("batch.interval.ms", interval)]);
            let config = DirectConfig::from_properties(&given)?;
            config.validate().map(|()| config.max_offsets_per_batch())
        };
        assert_eq!(check("7", "500"), Ok(Some(3)));
        assert_eq!(check("-1", "500"), Ok(None));
        assert_eq!(check("1", "500").unwrap_err().key, MAX_RATE_KEY);
        assert_eq!(check("0", "0").unwrap_err().key, "batch.interval.ms");
    }

    #[test]
    fn the_defaults_of_rate_control_are_the_receivers() {
        let (direct, receiver) = (DirectConfig::default(), crate::ReceiverConfig::default());
        let (direct, receiver) = (
            (direct.batch_interval, direct.back_pressure),
            (receiver.batch_interval, receiver.back_pressure),
        );
        assert_eq!(format!("{direct:?}"), format!("{receiver:?}"));
    }
}
