use std::time::Duration;

use tokio::time::Instant;

use super::BackPressureConfig;

/// Times the application's batches, each from its delivery until the next is asked for.
///
/// Acknowledgements are not used for this, since a sliding window sends them long after the work is
/// done.
#[derive(Debug)]
pub(crate) struct BackPressure {
    estimator: Estimator,
    origin: Instant,
    /// The record count of the batch being processed, and the times at which it was cut and
    /// delivered.
    in_hand: Option<(u64, Instant, Instant)>,
}

/// Estimates the rate that the application can keep up with, as Spark's `PIDRateEstimator` does.
#[derive(Debug)]
struct Estimator {
    interval_ms: f64,
    config: BackPressureConfig,
    last: Option<Estimate>,
}

/// How a batch went, in milliseconds.
#[derive(Clone, Copy, Debug)]
struct Sample {
    ended: f64,
    records: f64,
    processing: f64,
    waiting: f64,
}

#[derive(Clone, Copy, Debug)]
struct Estimate {
    time: f64,
    rate: f64,
    error: f64,
}

impl BackPressure {
    /// `None` with back-pressure off.
    pub(crate) fn new(config: &BackPressureConfig, batch_interval: Duration) -> Option<Self> {
        let estimator = Estimator::new(config, batch_interval);
        config.enabled.then(|| Self { estimator, origin: Instant::now(), in_hand: None })
    }

    pub(crate) fn begin_batch(&mut self, records: u64, cut: Instant, now: Instant) {
        self.in_hand = Some((records, cut, now));
    }

    /// The new rate, in whole records a second.
    pub(crate) fn end_batch(&mut self, now: Instant) -> Option<f64> {
        let (records, cut, delivered) = self.in_hand.take()?;
        let millis = |duration: Duration| duration.as_secs_f64() * 1000.0;
        let sample = Sample {
            ended: millis(now - self.origin),
            records: records as f64,
            processing: millis(now - delivered),
            waiting: millis(delivered - cut),
        };
        self.estimator.estimate(sample).map(f64::trunc)
    }
}

impl Estimator {
    fn new(config: &BackPressureConfig, batch_interval: Duration) -> Self {
        Self {
            interval_ms: batch_interval.as_secs_f64() * 1000.0,
            config: config.clone(),
            last: None,
        }
    }

    /// The new rate, in records a second. The first sample gives none.
    fn estimate(&mut self, sample: Sample) -> Option<f64> {
        let Sample { ended: time, records, processing, waiting } = sample;
        if records <= 0.0 || processing <= 0.0 || self.last.is_some_and(|last| time <= last.time) {
            return None;
        }
        let speed = records / processing * 1000.0;
        let Some(last) = self.last else {
            self.last = Some(Estimate { time, rate: speed, error: 0.0 });
            return None;
        };
        let error = last.rate - speed;
        let backlog = waiting * speed / self.interval_ms;
        let slope = (error - last.error) / ((time - last.time) / 1000.0);
        let gains = &self.config;
        let correction = gains.pid_proportional * error
            + gains.pid_integral * backlog
            + gains.pid_derivative * slope;
        let rate = (last.rate - correction).max(gains.pid_min_rate);
        self.last = Some(Estimate { time, rate, error });
        Some(rate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The outputs of an estimator with Spark's five parameters, for samples of its four numbers.
    fn outputs(
        (interval, [proportional, integral, derivative], min_rate): (u64, [f64; 3], f64),
        samples: impl IntoIterator<Item = [i32; 4]>,
    ) -> Vec<Option<i64>> {
        let config = BackPressureConfig::default()
            .pid_proportional(proportional)
            .pid_integral(integral)
            .pid_derivative(derivative)
            .pid_min_rate(min_rate);
        let mut estimator = Estimator::new(&config, Duration::from_millis(interval));
        let rates = samples.into_iter().map(|sample| {
            let [ended, records, processing, waiting] = sample.map(f64::from);
            estimator.estimate(Sample { ended, records, processing, waiting })
        });
        rates.map(|rate| rate.map(|rate| rate as i64)).collect()
    }

    fn none_then(rates: impl IntoIterator<Item = i64>) -> Vec<Option<i64>> {
        [None].into_iter().chain(rates.into_iter().map(Some)).collect()
    }

    #[test]
    fn samples_with_no_new_time_no_records_or_no_duration_give_no_estimate() {
        let outputs = |samples| outputs((20, [1.0, 0.0, 0.0], 10.0), samples);
        let repeated = outputs([[0, 10, 10, 0], [10, 10, 10, 0], [10, 10, 10, 0]]);
        assert_eq!(repeated, [None, Some(1000), None]);
        assert_eq!(outputs([[0, 10, 10, 0], [10, 0, 10, 0], [20, -10, 10, 0]]), [None; 3]);
        assert_eq!(outputs([[0, 10, 10, 0], [10, 10, 0, 0], [20, 10, -10, 0]]), [None; 3]);
    }

    #[test]
    fn the_estimate_never_falls_below_the_least_rate() {
        let rates = outputs((20, [1.0, 1.0, 0.0], 5.0), (0..50).map(|i| [20 * i, 1, 20, 100]));
        assert_eq!(rates, none_then([5; 49]));
    }

    #[test]
    fn without_a_backlog_the_estimate_follows_the_speed() {
        let pid = (20, [1.0, 1.0, 0.0], 10.0);
        let rising = outputs(pid, (0..50).map(|i| [20 * i, 20 * (i + 1), 20, 0]));
        assert_eq!(rising, none_then((2..=50).map(|n| n * 1000)));
        let falling = outputs(pid, (0..50).map(|i| [20 * i, 20 * (50 - i), 20, 0]));
        assert_eq!(falling, none_then((1..50).rev().map(|n| n * 1000)));
    }

    #[test]
    fn with_a_backlog_the_estimate_stays_below_the_speed() {
        let mut rng = fastrand::Rng::with_seed(1);
        let samples: Vec<_> =
            (0..50).map(|i| [20 * i, rng.i32(1000..2000), 20, rng.i32(1..20)]).collect();
        let rates = outputs((20, [1.0, 0.01, 0.0], 10.0), samples.clone());
        for (rate, [_, records, ..]) in rates.into_iter().zip(samples).skip(1) {
            assert!((10..i64::from(records) * 50).contains(&rate.unwrap()));
        }
    }

    #[test]
    fn each_gain_weighs_as_in_sparks_formula() {
        let start = [[1000, 5000, 1000, 0], [2000, 5000, 2000, 1000]];
        let samples = start.into_iter().chain([[3000, 2000, 500, 0], [4000, 10, 1000, 0]]);
        assert_eq!(outputs((1000, [1.0, 0.2, 0.0], 100.0), samples), none_then([2000, 4000, 100]));
        let samples = start.into_iter().chain([[4000, 2000, 500, 0]]);
        assert_eq!(outputs((1000, [0.5, 0.2, 0.1], 100.0), samples), none_then([3000, 3675]));
    }
}
