use std::ops::Range;
use std::time::Duration;

use crate::settings::{SettingError, refuse_misspelt};
use crate::{ClientConfig, Properties, named_values, settings};

const DEFAULT_PARTITION_BYTES: usize = 1 << 20;
const DEFAULT_BACKLOG_BYTES: usize = 4 << 20;

settings! {
    /// How to read partitions.
    pub struct FetchConfig {
        /// How much to ask of one partition at a time. A larger message is still delivered.
        "fetch.message.max.bytes" partition_bytes: usize = DEFAULT_PARTITION_BYTES,
        /// How much to ask of a partition that is further behind than that, since a broker searches
        /// its log once for each fetch. Unset, it is 4 MiB, unless fetch.message.max.bytes differs
        /// from its default: then fetches do not grow.
        "fetch.backlog.bytes" backlog_bytes: Option<usize> = None,
        /// The largest message, or compressed batch, for which a fetch grows.
        "fetch.message.limit.bytes" message_limit_bytes: usize = 64 << 20,
        /// How much data a broker waits for. More saves requests and adds delay.
        "fetch.min.bytes" min_bytes: usize = 1,
        /// How long a broker waits for that data.
        "fetch.wait.max.ms" max_wait: Duration = Duration::from_millis(100),
        /// How many connections to each broker share its partitions. A broker serves one request
        /// of a connection at a time, so with two it looks up a reply while the other is read.
        /// A partition that is added during a long poll catches up on one more connection.
        "num.consumer.fetchers" connections: usize = 2,
        /// How many replies of one partition may wait for the application.
        "queued.max.message.chunks" queued_chunks: usize = 2,
        /// The memory for records that are requested or waiting, shared evenly by the streams.
        /// A stream may exceed its share by one message.
        "fetch.memory.bytes" memory_bytes: usize = 24 << 20,
        /// What to do when the next offset is not in the partition: stop, skip, smallest or
        /// largest. Unset, it follows auto.offset.reset if that is set, and otherwise stops.
        "on.gap" on_gap: Option<OnGap> = None,
        /// Whether to report a corrupt message and read on, rather than stop with an error.
        "skip.corrupt.messages" skip_corrupt: bool = false,
        /// read_committed leaves out the records of aborted transactions, and waits for open ones to
        /// end. read_uncommitted reads them all. Brokers have transactions from 0.11.
        "isolation.level" isolation_level: IsolationLevel = IsolationLevel::ReadCommitted,
        /// How long a drain, or any read up to an end, waits for a transaction that is open below
        /// that end. It then fails, and names the transaction.
        "open.transaction.wait.ms" open_transaction_wait: Duration = Duration::from_secs(30),
    }
    adjusted_by { adjust }
    unknown_checked_by { check_unknown }
}

fn check_unknown(unknown: &Properties, all: &Properties) -> Result<(), SettingError> {
    refuse_misspelt(unknown, all, &["isolation.level", "on.gap"])
}

fn adjust(properties: &mut Properties) {
    for key in ["fetch.message.max.bytes", "num.consumer.fetchers", "queued.max.message.chunks"] {
        properties.raise_to(&[key], 1);
    }
    for key in ["fetch.min.bytes", "fetch.wait.max.ms"] {
        properties.raise_to(&[key], 0);
    }
}

/// What to do when the next offset to read is not in its partition. Any move is reported as a
/// [`Gap`](crate::Gap).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnGap {
    /// Stop with [`Error::OffsetOutOfRange`](crate::Error::OffsetOutOfRange).
    #[default]
    Stop,
    /// Go on at the nearest offset that the partition holds.
    Skip,
    /// Go on at the partition's start.
    Smallest,
    /// Go on at the partition's end.
    Largest,
}

named_values!(OnGap {
    Stop = "stop",
    Skip = "skip",
    Smallest = "smallest" | "earliest",
    Largest = "largest" | "latest",
});

impl OnGap {
    /// Where reading goes on from `offset`, which lies outside the offsets that are `held`. It is
    /// `None` if reading stops.
    pub fn resume_at(self, offset: i64, held: &Range<i64>) -> Option<i64> {
        match self {
            Self::Stop => None,
            Self::Skip if offset < held.start => Some(held.start),
            Self::Smallest => Some(held.start),
            Self::Skip | Self::Largest => Some(held.end),
        }
    }
}

/// Whether the records of transactions that were not committed may be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum IsolationLevel {
    /// They may.
    ReadUncommitted,
    /// They may not.
    ReadCommitted,
}

named_values!(IsolationLevel { ReadUncommitted = "read_uncommitted", ReadCommitted = "read_committed" });

impl FetchConfig {
    /// Lowers `fetch.message.max.bytes` and `fetch.backlog.bytes` to `bytes`, where they are above it.
    #[must_use]
    pub fn with_fetches_of_at_most(self, bytes: usize) -> Self {
        let backlog_bytes = Some(self.largest_fetch().min(bytes));
        Self { partition_bytes: self.partition_bytes.min(bytes), backlog_bytes, ..self }
    }

    /// What to ask of a partition that is about `backlog` bytes behind.
    pub(super) fn fetch_bytes(&self, backlog: usize) -> usize {
        backlog.clamp(self.partition_bytes, self.largest_fetch())
    }

    fn largest_fetch(&self) -> usize {
        let is_default = self.partition_bytes == DEFAULT_PARTITION_BYTES;
        let backlog_bytes = self.backlog_bytes.or(is_default.then_some(DEFAULT_BACKLOG_BYTES));
        backlog_bytes.unwrap_or_default().max(self.partition_bytes)
    }

    /// Refuses settings under which fetching could not work.
    pub fn validate(&self, client: &ClientConfig) -> Result<(), SettingError> {
        if self.max_wait >= client.socket_timeout {
            let problem = format!(
                "{:?} must be below socket.timeout.ms ({:?}), or every idle fetch would time out",
                self.max_wait, client.socket_timeout
            );
            return Err(SettingError::new("fetch.wait.max.ms", problem));
        }
        let sizes = [
            ("fetch.message.max.bytes", self.partition_bytes),
            ("num.consumer.fetchers", self.connections),
            ("queued.max.message.chunks", self.queued_chunks),
            ("fetch.memory.bytes", self.memory_bytes),
        ];
        match sizes.into_iter().find(|(_, size)| *size == 0) {
            Some((key, _)) => Err(SettingError::new(key, "must be at least 1")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Settings;

    const MIB: usize = 1 << 20;

    fn fetches(config: &FetchConfig) -> [usize; 3] {
        [0, 3 * MIB, usize::MAX].map(|backlog| config.fetch_bytes(backlog))
    }

    fn with<const N: usize>(properties: [(&str, &str); N]) -> FetchConfig {
        FetchConfig::from_properties(&Properties::from(properties)).unwrap()
    }

    #[test]
    fn fetches_grow_with_the_backlog_unless_their_size_was_chosen() {
        assert_eq!(fetches(&FetchConfig::default()), [MIB, 3 * MIB, 4 * MIB]);
        assert_eq!(fetches(&FetchConfig::default().partition_bytes(500)), [500; 3]);
        assert_eq!(
            fetches(&with([("fetch.message.max.bytes", "1048576")])),
            [MIB, 3 * MIB, 4 * MIB]
        );
        assert_eq!(fetches(&with([("fetch.message.max.bytes", "8388608")])), [8 * MIB; 3]);
        let both = [("fetch.backlog.bytes", "2097152"), ("fetch.message.max.bytes", "1048576")];
        assert_eq!(fetches(&with(both)), [MIB, 2 * MIB, 2 * MIB]);
    }

    #[test]
    fn a_cap_lowers_fetches_and_never_raises_them() {
        let capped = |config: FetchConfig, bytes| fetches(&config.with_fetches_of_at_most(bytes));
        assert_eq!(capped(FetchConfig::default(), 2 * MIB), [MIB, 2 * MIB, 2 * MIB]);
        assert_eq!(capped(FetchConfig::default().partition_bytes(2 * MIB), MIB), [MIB; 3]);
        assert_eq!(capped(FetchConfig::default().partition_bytes(500), MIB), [500; 3]);
    }
}
