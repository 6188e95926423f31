//! From a connect string to a session that has been seen to work.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use kafka08_client::settings::SettingError;
use kafka08_client::{Address, Backoff};
use tokio::net::lookup_host;
use tokio::time::{Instant, timeout, timeout_at};

use super::session::GuardedSession;
use super::{Hints, Session, Watch};
use crate::{Error, ZooKeeperConfig, layout};

const DEFAULT_PORT: u16 = 2181;
/// `zookeeper-async` rounds to whole seconds, and reconnects without pause below this.
const SHORTEST_SESSION: Duration = Duration::from_secs(2);
/// How long one server may take before the next is tried.
const ATTEMPT: Duration = Duration::from_secs(2);
/// How many of the root's children are searched for a Kafka, to say which chroot was meant.
const MOST_CHROOTS: usize = 200;
const WRONG_PORT: &str = "Is that a ZooKeeper port? Those are usually 2181; a broker's belongs in \
                          bootstrap.servers (-b)";

/// Opens a session, trying the servers in random order for the connection timeout. It creates
/// nothing, and refuses a chroot under which there is no Kafka.
pub(crate) async fn open(config: &ZooKeeperConfig) -> Result<(Arc<dyn Session>, Hints), Error> {
    let (servers, chroot) = parse(&config.connect)
        .map_err(|problem| SettingError::new("zookeeper.connect", problem))?;
    if config.session_timeout < SHORTEST_SESSION {
        return Err(
            SettingError::new("zookeeper.session.timeout.ms", "must be at least 2000").into()
        );
    }
    let deadline = Instant::now() + config.connection_timeout.unwrap_or(config.session_timeout);
    let mut cause = format!("it did not answer. {WRONG_PORT}");
    let attempts = async {
        let mut backoff = Backoff::new(Duration::from_millis(100));
        loop {
            let mut addresses = resolve(&servers, &mut cause).await;
            for _ in 0..addresses.len() {
                addresses.rotate_left(1);
                match timeout(ATTEMPT, attempt(&addresses, chroot, config)).await {
                    Ok(Err(Error::ZooKeeperLost { .. })) => {
                        cause = format!("it closed the connection. {WRONG_PORT}");
                    }
                    Ok(Err(Error::NoKafka { connect, path, .. })) => {
                        let patience = (deadline - Instant::now()).min(ATTEMPT) / 2;
                        let found = timeout(patience, find_chroots(&addresses, config)).await;
                        let chroots = found.ok().and_then(Result::ok).unwrap_or_default();
                        return Err(Error::NoKafka { connect, path, chroots });
                    }
                    Ok(outcome) => return outcome,
                    Err(_) => {}
                }
            }
            backoff.pause().await;
        }
    };
    let outcome = timeout_at(deadline, attempts).await;
    outcome.map_err(|_| Error::ZooKeeperUnreachable { connect: config.connect.clone(), cause })?
}

async fn attempt(
    addresses: &[SocketAddr],
    chroot: &str,
    config: &ZooKeeperConfig,
) -> Result<(Arc<dyn Session>, Hints), Error> {
    let (session, hints) = GuardedSession::start(addresses, chroot, config)?;
    if session.exists(layout::BROKERS, Watch::No).await?.is_none() {
        session.close().await;
        let (connect, path) = (config.connect.clone(), format!("{chroot}{}", layout::BROKERS));
        return Err(Error::NoKafka { connect, path, chroots: Vec::new() });
    }
    Ok((Arc::new(session), hints))
}

/// Those of the root and its children under which a Kafka has registered.
async fn find_chroots(
    addresses: &[SocketAddr],
    config: &ZooKeeperConfig,
) -> Result<Vec<String>, Error> {
    let session = &GuardedSession::start(addresses, "", config)?.0;
    let children = session.children("/", Watch::No).await?.into_iter().take(MOST_CHROOTS);
    let candidates = children.map(|child| format!("/{child}")).chain([String::new()]);
    let found = join_all(candidates.map(async |chroot| {
        let node = session.exists(&format!("{chroot}{}", layout::BROKER_IDS), Watch::No).await;
        node.ok()?.map(|_| chroot)
    }));
    let found = found.await.into_iter().flatten().collect();
    session.close().await;
    Ok(found)
}

/// Every address of every server whose name resolves, shuffled.
async fn resolve(servers: &[Address], cause: &mut String) -> Vec<SocketAddr> {
    let lookups = servers.iter().map(|server| lookup_host((&*server.host, server.port)));
    let mut addresses = Vec::new();
    let mut failure = None;
    for (server, found) in servers.iter().zip(join_all(lookups.map(|l| timeout(ATTEMPT, l))).await)
    {
        match found.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(found) => addresses.extend(found),
            Err(error) => {
                failure = Some(format!("the name of {server} does not resolve ({error})"))
            }
        }
    }
    if let Some(failure) = failure.filter(|_| addresses.is_empty()) {
        *cause = failure;
    }
    fastrand::shuffle(&mut addresses);
    addresses
}

fn parse(connect: &str) -> Result<(Vec<Address>, &str), String> {
    let connect = connect.trim();
    let (servers, chroot) = connect.split_at(connect.find('/').unwrap_or(connect.len()));
    let chroot = chroot.trim_end_matches('/');
    if chroot.contains([',', ':']) || chroot.contains("//") {
        return Err(format!(
            "{connect:?} must have its chroot once, at the end, as in a:2181,b:2181/kafka"
        ));
    }
    let servers = Address::parse_list(servers, DEFAULT_PORT).map_err(|error| error.to_string())?;
    Ok((servers, chroot))
}
