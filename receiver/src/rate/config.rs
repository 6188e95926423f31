//! The settings of back-pressure, which the receivers and the direct stream share.

use kafka08_client::settings::SettingError;
use kafka08_client::{named_values, settings};

settings! {
    /// How to slow down to the pace of the application.
    pub struct BackPressureConfig {
        /// Whether to slow down to the pace at which the application gets through its batches.
        "spark.streaming.backpressure.enabled" enabled: bool = false,
        /// How that pace is estimated. There is only pid.
        "spark.streaming.backpressure.rateEstimator" rate_estimator: RateEstimator = RateEstimator::Pid,
        /// The weight of the difference between the rate and the application's pace.
        "spark.streaming.backpressure.pid.proportional" pid_proportional: f64 = 1.0,
        /// The weight of the backlog.
        "spark.streaming.backpressure.pid.integral" pid_integral: f64 = 0.2,
        /// The weight of the change in that difference.
        "spark.streaming.backpressure.pid.derived" pid_derivative: f64 = 0.0,
        /// The least rate that back-pressure sets, in records a second.
        "spark.streaming.backpressure.pid.minRate" pid_min_rate: f64 = 100.0,
    }
}

/// How back-pressure estimates the application's pace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RateEstimator {
    /// Spark's PID estimator.
    Pid,
}

named_values!(RateEstimator { Pid = "pid" });

impl BackPressureConfig {
    pub(crate) fn validate(&self) -> Result<(), SettingError> {
        let pid = |name| format!("spark.streaming.backpressure.pid.{name}");
        for (name, gain) in [
            ("proportional", self.pid_proportional),
            ("integral", self.pid_integral),
            ("derived", self.pid_derivative),
        ] {
            require(gain.is_finite() && gain >= 0.0, &pid(name), "must be 0 or more")?;
        }
        require(self.pid_min_rate > 0.0, &pid("minRate"), "must be above 0")
    }
}

pub(crate) fn require(holds: bool, key: &str, problem: &str) -> Result<(), SettingError> {
    if holds { Ok(()) } else { Err(SettingError::new(key, problem)) }
}
