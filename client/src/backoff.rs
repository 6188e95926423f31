use std::time::Duration;

/// The longest pause, as a multiple of the first.
const CEILING: u32 = 8;

/// Pauses between attempts that double up to a ceiling. They are jittered, so that clients which
/// failed together do not retry together.
#[derive(Clone, Debug)]
pub struct Backoff {
    first: Duration,
    factor: u32,
}

impl Backoff {
    /// Starts with a pause of about `first`.
    pub fn new(first: Duration) -> Self {
        // A pause of nothing would never grow.
        Self { first: first.max(Duration::from_millis(1)), factor: 1 }
    }

    /// The next pause.
    pub fn next_pause(&mut self) -> Duration {
        let pause = self.first.saturating_mul(self.factor);
        self.factor = (self.factor * 2).min(CEILING);
        pause.mul_f64(0.75 + fastrand::f64() / 4.0)
    }

    /// Sleeps for the next pause.
    pub async fn pause(&mut self) {
        tokio::time::sleep(self.next_pause()).await;
    }

    /// Starts over, after a success.
    pub fn reset(&mut self) {
        self.factor = 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_a_ceiling() {
        let mut backoff = Backoff::new(Duration::from_millis(100));
        for most in [100, 200, 400, 800, 800] {
            assert!((most * 3 / 4..=most).contains(&backoff.next_pause().as_millis()));
        }
        backoff.reset();
        assert!(backoff.next_pause().as_millis() <= 100);
    }
}
