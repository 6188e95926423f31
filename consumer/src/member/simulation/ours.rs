//! One of our members, with an application that is sometimes slow.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use kafka08_client::hook::{Action, Grant};
use kafka08_client::retry::RetryState;
use kafka08_client::{Address, TopicPartition};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{GROUP, Peer, Shared, millis, session};
use crate::member::{Driver, Environment, LeaseTable, Member};
use crate::offsets::Coordinator;
use crate::zookeeper::{Session, SessionEvents};
use crate::{ConsumerConfig, Error, Lease, OffsetReset, Strategy, Subscription};

struct SimulatedWorld {
    ensemble: Shared,
    id: String,
}

pub(super) fn join(
    ensemble: Shared,
    id: String,
    subscription: Subscription,
    strategy: Strategy,
) -> Peer {
    let auto_commit = fastrand::bool();
    let config = ConsumerConfig::new("", GROUP)
        .strategy(strategy)
        .auto_commit(auto_commit)
        .commit_interval(millis(1000..10_000))
        .offset_reset(Some(OffsetReset::Smallest));
    let lease_table = Arc::<LeaseTable>::default();
    let streams = Vec::from_iter(
        subscription.stream_topics().iter().map(|topic| lease_table.add_stream(*topic)),
    );
    let first_session = session::open(&ensemble, &id, true);
    let environment = SimulatedWorld { ensemble: ensemble.clone(), id: id.clone() };
    let member = Member {
        id: id.clone(),
        config,
        subscription,
        checkpoints: None,
        start_source: None,
        environment: Arc::new(environment),
        lease_table: lease_table.clone(),
        first_seen: <_>::default(),
    };
    let driver = Driver::new(member, first_session, oneshot::channel().0);

    let (leave, mut tasks) = (CancellationToken::new(), JoinSet::new());
    let (run, failures) = (driver.run(leave.clone()), ensemble.clone());
    tasks.spawn(async move {
        let _streams = streams;
        match run.await {
            Ok(()) | Err(Error::Uncommitted { .. }) => {}
            Err(error) => {
                failures.lock().checker.violations.push(format!("a member gave up: {error}"))
            }
        }
    });
    tasks.spawn(application(ensemble, lease_table.clone(), auto_commit));
    let reading = Box::new(move || {
        let flowing = lease_table.leases().into_iter().filter(Lease::is_delivering);
        flowing.map(|lease| lease.partition().clone()).collect()
    });
    Peer { id, is_ours: true, leave, reading, _tasks: tasks }
}

async fn application(ensemble: Shared, lease_table: Arc<LeaseTable>, auto_commit: bool) {
    loop {
        // Once the faults have stopped there is little left to find, and a run should be quick.
        let pace = if ensemble.lock().has_faults { 300 } else { 5000 };
        sleep(millis(0..pace)).await;
        let Some(lease) = fastrand::choice(lease_table.leases()) else { continue };
        // With auto commit, a record that is being lent; without, a chunk.
        let (from, to) =
            (lease.delivered_offset(), lease.delivered_offset() + if auto_commit { 1 } else { 10 });
        if !lease.hand_out(to, auto_commit, None) {
            continue;
        }
        sleep(millis(if fastrand::u8(..8) == 0 { 0..4000 } else { 0..300 })).await;
        ensemble.lock().checker.process(lease.partition(), from, to);
        lease.take_back();
        if !auto_commit {
            lease.mark_all_done_before(to);
            let _ = lease.commit_done().await;
        }
    }
}

#[async_trait]
impl Environment for SimulatedWorld {
    async fn open_session(&self) -> Result<(Arc<dyn Session>, SessionEvents), Error> {
        Ok(session::open(&self.ensemble, &self.id, true))
    }

    async fn held_offsets(&self, _: &TopicPartition) -> Result<Range<i64>, Error> {
        sleep(millis(0..20)).await;
        Ok(0..i64::MAX)
    }

    async fn authorize(&self, _: &Action) -> Result<Grant, Error> {
        Ok(Grant::Always)
    }

    fn is_fatal(&self, error: &Error, _: &mut RetryState) -> bool {
        !error.is_retriable()
    }

    fn set_brokers(&self, _: Vec<Address>) {}

    fn coordinator(&self) -> Option<Coordinator> {
        None
    }
}
