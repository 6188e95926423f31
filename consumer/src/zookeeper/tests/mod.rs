//! Each known fault of `zookeeper-async`, and that the session does not have it.

mod corrupt;

use std::time::Duration;

use futures::future::join_all;
use kafka08_testkit::{Proxy, Sandbox};
use tokio::time::{sleep, timeout};

use super::*;
use crate::ZooKeeperConfig;

const PATIENCE: Duration = Duration::from_secs(60);

/// A session that holds the ephemeral node `/mine`, behind a proxy.
struct Rig {
    sandbox: Sandbox,
    proxy: Proxy,
    session: Arc<dyn Session>,
    session_events: SessionEvents,
}

impl Rig {
    async fn start(session_secs: u64) -> Self {
        let sandbox = Sandbox::start().unwrap();
        let proxy = Proxy::start(sandbox.zookeeper()).unwrap();
        let config = config(&proxy.address()).session_timeout(Duration::from_secs(session_secs));
        let (session, session_events) = open(&config).await.unwrap();
        assert!(session.create_all("/mine", b"", Kind::Ephemeral).await.unwrap());
        Self { sandbox, proxy, session, session_events }
    }

    async fn session_event(&mut self, is_wanted: impl Fn(&Option<SessionEvent>) -> bool) {
        let search = async { while !is_wanted(&self.session_events.recv().await) {} };
        timeout(PATIENCE, search).await.expect("the hint should come");
    }

    async fn resumed(&mut self) {
        self.session_event(|session_event| {
            matches!(session_event.as_ref().unwrap(), SessionEvent::Resumed { .. })
        })
        .await;
    }
}

fn config(connect: &str) -> ZooKeeperConfig {
    ZooKeeperConfig::default().connect(connect.to_owned()).connection_timeout(Some(PATIENCE))
}

async fn refusal(connect: &str) -> String {
    let config = config(connect).connection_timeout(Some(Duration::from_millis(500)));
    open(&config).await.err().expect("it should be refused").to_string()
}

pub(super) async fn until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(PATIENCE, poll).await.expect("the condition should come to hold");
}

#[tokio::test]
async fn a_reconnect_keeps_the_session_and_says_that_watches_are_lost() {
    let mut rig = Rig::start(30).await;
    let owner = rig.session.exists("/mine", Watch::Yes).await.unwrap().unwrap().owner;
    assert!(rig.sandbox.sessions().contains(&owner));
    assert_eq!(rig.session.id(), owner);
    rig.proxy.cut();
    rig.resumed().await;

    assert_eq!(rig.session.exists("/mine", Watch::Yes).await.unwrap().unwrap().owner, owner);
    rig.sandbox.set_znode("/mine", "changed").unwrap();
    rig.session_event(|session_event| {
        *session_event == Some(SessionEvent::Changed("/mine".into()))
    })
    .await;
}

#[tokio::test]
async fn a_black_hole_ends_trust_before_the_server_ends_the_session() {
    let mut rig = Rig::start(6).await;
    rig.proxy.black_hole();
    until(|| rig.sandbox.znode("/mine").is_none()).await;
    assert!(!rig.session.liveness().is_trusted() && rig.session.liveness().is_doubted());
    rig.session_event(Option::is_none).await;
}

#[tokio::test]
async fn after_expiry_no_new_session_is_opened_and_no_write_lands() {
    let mut rig = Rig::start(30).await;
    rig.sandbox.set_znode("/offset", "0").unwrap();
    rig.proxy.refuse();
    rig.sandbox.expire_owner_of("/mine").unwrap();
    let others = rig.sandbox.sessions();

    let session = rig.session.clone();
    let writes = join_all((0..40).map(|_| session.set("/offset", b"stale", None)));
    let (outcomes, ()) = tokio::join!(writes, async { rig.proxy.heal().unwrap() });
    rig.session_event(Option::is_none).await;

    assert!(outcomes.iter().all(Result::is_err));
    assert!(session.set("/offset", b"stale", None).await.is_err());
    assert_eq!(rig.sandbox.znode("/offset").unwrap().text(), "0");
    assert_eq!(rig.sandbox.sessions(), others);
}

#[tokio::test]
async fn a_write_that_was_cancelled_is_not_sent_after_the_reconnect() {
    let mut rig = Rig::start(30).await;
    let before = rig.proxy.connections();
    rig.proxy.hang_up();
    until(|| rig.proxy.connections() > before).await;
    let abandoned = futures::FutureExt::now_or_never(rig.session.set("/mine", b"late", None));
    assert!(abandoned.is_none());
    rig.proxy.heal().unwrap();
    rig.resumed().await;
    assert_eq!(rig.session.get("/mine", Watch::No).await.unwrap().unwrap().data, b"");
}

#[tokio::test]
async fn a_server_that_hangs_up_is_not_hammered() {
    let mut rig = Rig::start(2).await;
    rig.proxy.hang_up();
    rig.session_event(Option::is_none).await;
    // Bare, the crate makes thousands of connections in each of these four seconds.
    assert!((2..500).contains(&rig.proxy.connections()), "{}", rig.proxy.connections());
}

#[tokio::test]
async fn a_burst_of_calls_never_fills_the_queue_on_which_the_crate_deadlocks() {
    let rig = Rig::start(30).await;
    // The calls that are lost with this connection are those that the crate had been given.
    rig.proxy.delay(Duration::from_millis(100));
    rig.proxy.lose_reply_to("/brokers");
    let reads = join_all((0..500).map(|_| rig.session.get("/brokers", Watch::No))).await;
    let lost = reads.iter().filter(|read| read.is_err()).count();
    assert!((1..=32).contains(&lost), "{lost}");
}

#[tokio::test]
async fn closing_ends_the_session_at_once_and_dropping_stops_its_heartbeats() {
    let Rig { sandbox, session, proxy: _proxy, .. } = Rig::start(60).await;
    session.close().await;
    let soon = timeout(PATIENCE / 2, until(|| sandbox.znode("/mine").is_none()));
    soon.await.expect("the node should go before the session could time out");

    let Rig { sandbox, session, proxy: _proxy, .. } = Rig::start(2).await;
    drop(session);
    until(|| sandbox.znode("/mine").is_none()).await;
}

#[tokio::test]
async fn bad_servers_in_the_list_are_passed_over() {
    let sandbox = Sandbox::builder().chroot("/k/prod").start().unwrap();
    let server = sandbox.zookeeper().replace("/k/prod", "");
    let (silent, refusing) = (Proxy::start(&server).unwrap(), Proxy::start(&server).unwrap());
    silent.black_hole();
    refusing.refuse();
    let connect = format!("no..such:1,{},{},{server}/k/prod", silent.address(), refusing.address());
    for opened in join_all([(); 4].map(|()| async { open(&config(&connect)).await })).await {
        let (session, _) = opened.unwrap();
        let brokers = session.brokers(&Default::default(), Watch::No).await.unwrap();
        assert_eq!(brokers[0].to_string(), sandbox.brokers());
    }
}

#[tokio::test]
async fn with_no_server_connecting_ends_in_an_error_that_names_it() {
    let sandbox = Sandbox::start().unwrap();
    let proxy = Proxy::start(sandbox.zookeeper()).unwrap();
    proxy.refuse();
    for connect in [&proxy.address(), &sandbox.brokers(), "no..such:1"] {
        let error = refusal(connect).await;
        assert!(error.starts_with(&format!("cannot reach ZooKeeper at {connect}")), "{error}");
    }
}

#[tokio::test]
async fn watches_under_a_chroot_name_their_own_paths() {
    let sandbox = Sandbox::builder().chroot("/k").start().unwrap();
    let (session, mut session_events) = open(&config(&sandbox.zookeeper())).await.unwrap();
    session.children(layout::TOPICS, Watch::Yes).await.unwrap();
    sandbox.create_topic("t", 1).unwrap();
    let changed = async {
        while session_events.recv().await.unwrap() != SessionEvent::Changed(layout::TOPICS.into()) {
        }
    };
    timeout(PATIENCE, changed).await.unwrap();
}

#[tokio::test]
async fn a_session_too_short_to_change_servers_in_is_refused() {
    let config = config("127.0.0.1:1").session_timeout(Duration::from_secs(1));
    assert!(matches!(open(&config).await, Err(Error::Setting(_))));
}

#[tokio::test]
async fn a_silent_server_is_left_for_another_and_the_session_is_kept() {
    let sandbox = Sandbox::start().unwrap();
    let [first, second] = [(); 2].map(|()| Proxy::start(sandbox.zookeeper()).unwrap());
    second.refuse();
    let config = config(&format!("{},{}", first.address(), second.address()));
    let (session, session_events) = open(&config).await.unwrap();
    assert!(session.create_all("/mine", b"", Kind::Ephemeral).await.unwrap());
    second.heal().unwrap();

    first.black_hole();
    let mut rig = Rig { sandbox, proxy: first, session, session_events };
    rig.resumed().await;
    assert!(rig.session.liveness().is_trusted());
    assert!(rig.session.exists("/mine", Watch::No).await.unwrap().is_some());
    assert_eq!(second.connections(), 1);
}
