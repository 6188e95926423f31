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
    let mut cause = "it did not answer; is that a ZooKeeper port?".to_owned();
    let attempts = async {
        let mut backoff = Backoff::new(Duration::from_millis(100));
        loop {
            let mut addresses = resolve(&servers, &mut cause).await;
            for _ in 0..addresses.len() {
                addresses.rotate_left(1);
                match timeout(ATTEMPT, attempt(&addresses, chroot, config)).await {
                    Ok(Err(Error::ZooKeeperLost { .. })) => {
                        cause = "it closed the connection; is that a ZooKeeper port?".to_owned();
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
        return Err(Error::NoKafka { connect, path });
    }
    Ok((Arc::new(session), hints))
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
