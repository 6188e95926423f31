//! Turns async functions into tests with a time limit.

use std::pin::pin;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{panic, thread};

const TIME_LIMIT: Duration = Duration::from_secs(300);
const TIME_TO_UNWIND: Duration = Duration::from_secs(5);

/// Makes the tests `NAME::sandbox` and `NAME::real` of each `async fn NAME(cluster: &Cluster)`.
///
/// `on_both!(ignore = "needs Java"; a, b)` keeps the sandbox runs out of the default tests too.
#[macro_export]
macro_rules! on_both {
    (ignore = $reason:literal; $($name:ident),+ $(,)?) => {
        $($crate::on_both!(@tests $name #[ignore = $reason]);)+
    };
    ($($name:ident),+ $(,)?) => {
        $($crate::on_both!(@tests $name);)+
    };
    (@tests $name:ident $(#[$ignore:meta])?) => {
        mod $name {
            use $crate::{Cluster, run};

            #[test]
            $(#[$ignore])?
            fn sandbox() {
                run(async || super::$name(&Cluster::sandbox(1)).await);
            }

            #[test]
            #[ignore = "needs real servers"]
            fn real() {
                run(async || super::$name(Cluster::real().await).await);
            }
        }
    };
}

/// The seeds that `KAFKA08_SEEDS=FROM..TO` gives, or else `usual`.
pub fn seeds_or(usual: impl IntoIterator<Item = u64>) -> Vec<u64> {
    let Ok(chosen) = std::env::var("KAFKA08_SEEDS") else { return Vec::from_iter(usual) };
    let (from, to) = chosen.split_once("..").expect("KAFKA08_SEEDS is FROM..TO");
    Vec::from_iter(from.parse().unwrap()..to.parse().unwrap())
}

/// Runs `test` on a multi-thread runtime, and fails it after five minutes even if it blocks.
pub fn run(test: impl AsyncFnOnce() + Send + 'static) {
    run_within(TIME_LIMIT, test);
}

/// As [`run`], with another time limit.
pub fn run_within(limit: Duration, test: impl AsyncFnOnce() + Send + 'static) {
    let (running, ended) = mpsc::channel::<()>();
    let thread = thread::spawn(move || {
        let _running = running;
        tokio::runtime::Runtime::new().expect("a runtime").block_on(async {
            // The future is pinned here so that a panic drops it, which makes its processes print
            // their logs.
            let mut test = pin!(test());
            let outcome = tokio::time::timeout(limit, &mut test).await;
            assert!(outcome.is_ok(), "the test did not end within {limit:?}");
        });
    });
    if ended.recv_timeout(limit + TIME_TO_UNWIND) == Err(RecvTimeoutError::Timeout) {
        panic!("the test still blocked its thread after {limit:?}");
    }
    if let Err(failure) = thread.join() {
        panic::resume_unwind(failure);
    }
}
