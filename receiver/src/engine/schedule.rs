//! When blocks and batches are due. Times are milliseconds since the epoch.

use crate::ReceiverConfig;

/// How often to check for changes that send no event: a revoked lease, or free space in a user's
/// store.
const POLL_MS: u64 = 50;

#[derive(Debug)]
pub(super) struct Schedule {
    batch_interval: u64,
    block_interval: u64,
    pub(super) next_tick: u64,
    /// Set while a block is being gathered.
    block_due: Option<u64>,
    last_poll: u64,
}

impl Schedule {
    pub(super) fn new(config: &ReceiverConfig, now: u64) -> Self {
        let batch_interval = config.batch_interval.as_millis() as u64;
        let block_interval = config.block_interval.as_millis() as u64;
        let next_tick = (now + 1).next_multiple_of(batch_interval);
        Self { batch_interval, block_interval, next_tick, block_due: None, last_poll: now }
    }

    /// The time of the tick that is due, if one is. Ticks that were missed count as one.
    pub(super) fn take_tick(&mut self, now: u64) -> Option<u64> {
        let is_due = now >= self.next_tick;
        // Computed from the present time, so that setting the system's clock back delays nothing.
        self.next_tick = (now + 1).next_multiple_of(self.batch_interval);
        is_due.then(|| self.next_tick - self.batch_interval)
    }

    /// Whether the block interval has passed for the next block. The first call starts that
    /// interval.
    pub(super) fn is_block_due(&mut self, now: u64) -> bool {
        let latest = now + self.block_interval;
        now >= *self.block_due.insert(self.block_due.map_or(latest, |due| due.min(latest)))
    }

    pub(super) fn end_block(&mut self) {
        self.block_due = None;
    }

    /// Whether it is time to poll again.
    pub(super) fn take_poll(&mut self, now: u64) -> bool {
        let is_due = now.abs_diff(self.last_poll) >= POLL_MS;
        self.last_poll = if is_due { now } else { self.last_poll };
        is_due
    }

    pub(super) fn next_deadline(&self, now: u64, is_polling: bool) -> u64 {
        let poll = is_polling.then_some(now + POLL_MS);
        self.block_due.into_iter().chain(poll).fold(self.next_tick, u64::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ticks_fall_on_multiples_of_the_interval_and_missed_ones_count_as_one() {
        let mut clock = Schedule::new(&ReceiverConfig::default(), 5300);
        let ticks = [5999, 6000, 6001, 9500, 9999].map(|now| clock.take_tick(now));
        assert_eq!(ticks, [None, Some(6000), None, Some(9000), None]);
    }

    #[test]
    fn a_clock_that_is_put_back_delays_neither_block_nor_tick() {
        let mut clock = Schedule::new(&ReceiverConfig::default(), 900_000);
        assert!(!clock.is_block_due(900_000) && !clock.is_block_due(5000));
        assert!(clock.take_tick(5000).is_none());
        assert!(clock.is_block_due(5200));
        assert_eq!(clock.take_tick(6000), Some(6000));
    }
}
