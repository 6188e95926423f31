//! From a connect string to a session that has been seen to work.

use std::io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use kafka08_client::settings::SettingError;
use kafka08_client::{Address, RetryPolicy};
use tokio::net::{TcpSocket, lookup_host};
use tokio::time::{Instant, timeout, timeout_at};

use super::framed::ConnectionError::{self, *};
use super::session::GuardedSession;
use super::{Session, SessionEvents, Watch};
use crate::Error::{ZooKeeperCorrupt, ZooKeeperLost};
use crate::config::SHORTEST_SESSION;
use crate::{Error, Result, ZooKeeperConfig, layout};

const DEFAULT_PORT: u16 = 2181;
/// How long one server may take before the next is tried.
const ATTEMPT: Duration = Duration::from_secs(2);
/// For the pauses between rounds over all servers.
const CONNECT_RETRIES: RetryPolicy = RetryPolicy::new(Duration::from_millis(100));
/// How many of the root's children are searched for a Kafka, to say which chroot was meant.
const MOST_CHROOTS: usize = 200;

/// Opens a session, trying the servers in random order for the connection timeout. It creates
/// nothing, and refuses a chroot under which there is no Kafka.
pub(crate) async fn open(config: &ZooKeeperConfig) -> Result<(Arc<dyn Session>, SessionEvents)> {
    let (servers, chroot) = parse(&config.connect)
        .map_err(|problem| SettingError::new("zookeeper.connect", problem))?;
    if config.session_timeout < SHORTEST_SESSION {
        let problem = "must be at least 2000";
        return Err(SettingError::new("zookeeper.session.timeout.ms", problem).into());
    }
    let digest = config.credentials()?;
    let digest = digest.as_deref();
    let deadline = Instant::now() + config.connection_timeout.unwrap_or(config.session_timeout);
    let mut cause = describe(Silent);
    let attempts = async {
        let mut retry = CONNECT_RETRIES.start();
        loop {
            let mut addresses = resolve(&servers, &mut cause).await;
            for _ in 0..addresses.len() {
                addresses.rotate_left(1);
                let attempt = async {
                    let (session, events) =
                        GuardedSession::open(&addresses, chroot, digest, config).await?;
                    let brokers = session.exists(layout::BROKERS, Watch::No).await;
                    if let Ok(None) = brokers {
                        session.close().await;
                    }
                    Ok((brokers, (Arc::new(session) as Arc<dyn Session>, events)))
                };
                let Ok(outcome) = timeout(ATTEMPT, attempt).await else { continue };
                match outcome {
                    Ok((Ok(Some(_)), opened)) => return Ok(opened),
                    Ok((Ok(None), _)) => {
                        let time_limit = (deadline - Instant::now()).min(ATTEMPT) / 2;
                        let found = timeout(time_limit, find_chroots(&addresses, digest, config));
                        return Err(Error::NoKafka {
                            connect: config.connect.clone(),
                            path: format!("{chroot}{}", layout::BROKERS),
                            chroots: found.await.ok().flatten().unwrap_or_default(),
                        });
                    }
                    Ok((Err(error @ (ZooKeeperLost { .. } | ZooKeeperCorrupt { .. })), _)) => {
                        cause = (error.to_string(), false);
                    }
                    Ok((Err(error), _)) => return Err(error),
                    Err(fault) => cause = describe(fault),
                }
            }
            retry.pause().await;
        }
    };
    let outcome = timeout_at(deadline, attempts).await;
    let (connect, (cause, suggests_wrong_port)) = (config.connect.clone(), cause);
    outcome.map_err(|_| Error::ZooKeeperUnreachable { connect, cause, suggests_wrong_port })?
}

/// What went wrong, and whether another kind of server, or none, would behave like that.
fn describe(fault: ConnectionError) -> (String, bool) {
    let suggests_wrong_port = match &fault {
        Closed | Silent | Corrupt(_) => true,
        Io(error) => matches!(error.kind(), BrokenPipe | ConnectionRefused | ConnectionReset),
        Expired | Moved | CredentialsRefused => false,
    };
    (fault.to_string(), suggests_wrong_port)
}

/// Those of the root and its children under which a Kafka has registered.
async fn find_chroots(
    addresses: &[SocketAddr],
    digest: Option<&str>,
    config: &ZooKeeperConfig,
) -> Option<Vec<String>> {
    let session = &GuardedSession::open(addresses, "", digest, config).await.ok()?.0;
    let children = session.children("/", Watch::No).await.ok()?.into_iter().take(MOST_CHROOTS);
    let candidates = children.map(|child| format!("/{child}")).chain([String::new()]);
    let found = join_all(candidates.map(async |chroot| {
        let node = session.exists(&format!("{chroot}{}", layout::BROKER_IDS), Watch::No).await;
        node.ok()?.map(|_| chroot)
    }));
    let found = found.await.into_iter().flatten().collect();
    session.close().await;
    Some(found)
}

/// Every address of every server whose name resolves, shuffled.
async fn resolve(servers: &[Address], last: &mut (String, bool)) -> Vec<SocketAddr> {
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
        // The resolver reports a lack of file descriptors as an unknown name.
        let cause = TcpSocket::new_v4().map_or_else(|error| error.to_string(), |_| failure);
        *last = (cause, false);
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
