//! Rate control: a token bucket, and Spark's PID estimator to set its rate.

mod back_pressure;
mod config;
mod limiter;

pub(crate) use back_pressure::BackPressure;
pub(crate) use config::require;
pub use config::{BackPressureConfig, RateEstimator};
pub(crate) use limiter::Limiter;
