//! Asking the hook whether the group may read a topic, at first and when a grant expires.

use std::collections::BTreeSet;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use kafka08_client::hook::Action;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::Member;
use crate::{Error, Result};

/// Keeps a hook that grants no time at all from being asked without pause.
const SHORTEST_GRANT: Duration = Duration::from_millis(100);

pub(super) struct TopicGrants {
    member: Arc<Member>,
    granted: Mutex<BTreeSet<String>>,
    renewals: Mutex<JoinSet<()>>,
    denials: mpsc::UnboundedSender<Error>,
}

impl TopicGrants {
    /// Also returns the channel on which a grant that could not be renewed is reported.
    pub(super) fn new(member: Arc<Member>) -> (Self, mpsc::UnboundedReceiver<Error>) {
        let (denials, denied) = mpsc::unbounded_channel();
        let (granted, renewals) = Default::default();
        (Self { member, granted, renewals, denials }, denied)
    }

    /// Asks about the topics that are new, and from then on keeps their grants fresh.
    pub(super) async fn obtain(&self, topics: impl Iterator<Item = &String>) -> Result<()> {
        for topic in topics.filter(|topic| !self.granted.lock().contains(*topic)) {
            let group = self.member.config.group_id.clone();
            let action = Action::Read { group, topic: topic.clone() };
            let grant = self.member.environment.authorize(&action).await?;
            self.granted.lock().insert(topic.clone());
            if let Some(expiry) = grant.expiry() {
                let (member, denials) = (self.member.clone(), self.denials.clone());
                let topic = topic.clone();
                self.renewals.lock().spawn(async move {
                    let suspend =
                        |is_suspended| member.lease_table.set_suspended(&topic, is_suspended);
                    // If this task died unnoticed, the topic would be read with no grant.
                    let renewal = AssertUnwindSafe(renew(&member, &action, expiry, suspend));
                    let died =
                        |_| Err(Error::Thread(format!("renewing the grant to {action} panicked")));
                    if let Err(denial) = renewal.catch_unwind().await.unwrap_or_else(died) {
                        let _ = denials.send(denial);
                    }
                });
            }
        }
        Ok(())
    }
}

/// Delivery goes on while the hook is first asked, which `connect.timeout.ms` bounds. If that
/// brings no grant, it is suspended until a retry does.
async fn renew(
    member: &Member,
    action: &Action,
    first_expiry: Instant,
    suspend: impl Fn(bool),
) -> Result<()> {
    let mut next = Some(first_expiry);
    while let Some(expiry) = next {
        sleep_until(expiry.max(Instant::now() + SHORTEST_GRANT)).await;
        let ask = || async {
            let answer = member.environment.authorize(action).await;
            suspend(answer.is_err());
            answer
        };
        next = member.retry(ask).await?.expiry();
    }
    Ok(())
}
