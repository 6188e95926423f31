//! Rate control: a token bucket, and Spark's PID estimator to set its rate.

mod limiter;
mod pace;

pub(crate) use limiter::Limiter;
pub(crate) use pace::Pace;
