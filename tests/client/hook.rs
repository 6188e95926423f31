//! The permission hook.

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use kafka08::client::hook::{Action, Dial, Grant, Hook, HookError, Link, async_trait};
use kafka08::client::{Error, FetchConfig, Producer, ProducerConfig};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::io::InspectWriter;

use super::support::*;
use crate::harness::Cluster;
use crate::on_both;

on_both!(
    every_connection_and_reconnection_goes_through_the_hook,
    an_expired_link_is_replaced_with_a_new_client_id,
    a_denied_connection_is_not_retried,
    a_denied_reconnection_ends_the_reader,
    a_hook_that_is_unavailable_is_retried,
    writing_is_authorized_again_when_the_grant_expires,
);

/// Answers as its functions say, given how many such calls came before.
#[derive(Clone)]
struct Scripted {
    connect: fn(usize) -> Result<(), HookError>,
    authorize: fn(usize) -> Result<Grant, HookError>,
    connections: Arc<AtomicUsize>,
    authorizations: Arc<AtomicUsize>,
}

#[async_trait]
impl Hook for Scripted {
    async fn connect(&self, broker: &Dial) -> Result<Link, HookError> {
        (self.connect)(self.connections.fetch_add(1, SeqCst))?;
        Ok(Link::new(broker.tcp().await?).client_id("scripted"))
    }

    async fn authorize(&self, _: &Action) -> Result<Grant, HookError> {
        (self.authorize)(self.authorizations.fetch_add(1, SeqCst))
    }
}

fn allowing() -> Scripted {
    let (connections, authorizations) = Default::default();
    Scripted { connect: |_| Ok(()), authorize: |_| Ok(Grant::Always), connections, authorizations }
}

fn denied<T>() -> Result<T, HookError> {
    Err(HookError::Denied("no ticket".into()))
}

fn unavailable<T>() -> Result<T, HookError> {
    Err(io::Error::other("the ticket office is closed").into())
}

async fn every_connection_and_reconnection_goes_through_the_hook(cluster: &Cluster) {
    let (partition, (proxy, config)) = (new_partition(cluster).await, behind_proxy(cluster));
    let hook = allowing();
    let client = connect(cluster, config.hook(hook.clone()));
    let producer = Producer::new(client.clone(), ProducerConfig::default()).unwrap();
    let mut reader = reader_on(client, FetchConfig::default(), &partition, 0..i64::MAX);
    for value in numbers(0..3) {
        proxy.cut();
        producer.send(record_for(&partition).value(&value)).await.unwrap().await.unwrap();
        while !read(&mut reader, 1).await.contains(&value) {}
    }
    // One for fetching and one for the rest, each time.
    assert!(proxy.connections() >= 6);
    // The hook counts a connection a moment before the proxy has accepted it.
    let are_equal = async || hook.connections.load(SeqCst) == proxy.connections();
    crate::harness::wait_until("the hook has opened every connection", are_equal).await;
    // Once to write, and once to read.
    assert_eq!(hook.authorizations.load(SeqCst), 2);
}

async fn an_expired_link_is_replaced_with_a_new_client_id(cluster: &Cluster) {
    /// Each link has expired at once, and notes what is sent over it.
    #[derive(Clone, Default)]
    struct Tickets(Arc<Mutex<Vec<Vec<u8>>>>);

    #[async_trait]
    impl Hook for Tickets {
        async fn connect(&self, broker: &Dial) -> Result<Link, HookError> {
            let (read, write) = broker.tcp().await?.into_split();
            let (links, mut sent) = (self.0.clone(), self.0.lock());
            let number = sent.len();
            sent.push(Vec::new());
            let write = InspectWriter::new(write, move |bytes| links.lock()[number].extend(bytes));
            let link = Link::new(tokio::io::join(read, write));
            Ok(link.client_id(format!("ticket-{number}.")).until(Instant::now()))
        }
    }

    let (partition, tickets) = (new_partition(cluster).await, Tickets::default());
    let client = connect(cluster, quick().hook(tickets.clone()));
    let producer = Producer::new(client.clone(), ProducerConfig::default()).unwrap();
    let mut reader = reader_on(client, FetchConfig::default(), &partition, 0..i64::MAX);
    for value in numbers(0..3) {
        producer.send(record_for(&partition).value(&value)).await.unwrap().await.unwrap();
        assert_eq!(read(&mut reader, 1).await, [value]);
    }
    let links = tickets.0.lock();
    let used: Vec<_> = links.iter().enumerate().filter(|(_, sent)| !sent.is_empty()).collect();
    assert!(used.len() > 6);
    for (number, sent) in used {
        let sent = String::from_utf8_lossy(sent);
        // A link may carry the probe for the broker's versions before its one request.
        let probes = usize::from(sent.contains("\0\x03\0\x01\0\0\0\x01"));
        assert!(
            sent.matches("ticket-").count() == 1 + probes && sent.contains(&format!("-{number}."))
        );
    }
}

async fn a_denied_connection_is_not_retried(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    let hook = Scripted { connect: |_| denied(), ..allowing() };
    let client = connect(cluster, quick().hook(hook.clone()));
    let producer = Producer::new(client.clone(), ProducerConfig::default()).unwrap();
    for error in [
        client.metadata().await.unwrap_err(),
        producer.send(record_for(&partition)).await.unwrap_err(),
        drain(reader_on(client, FetchConfig::default(), &partition, 0..1)).await.1.unwrap(),
    ] {
        assert!(matches!(error, Error::ConnectionDenied { reason, .. } if reason == "no ticket"));
    }
    assert_eq!(hook.connections.load(SeqCst), 3);
}

async fn a_denied_reconnection_ends_the_reader(cluster: &Cluster) {
    let (partition, (proxy, config)) = (new_partition(cluster).await, behind_proxy(cluster));
    write(cluster, &partition, &["a"]).await;
    let hook = Scripted { connect: |nth| if nth < 2 { Ok(()) } else { denied() }, ..allowing() };
    let client = connect(cluster, config.hook(hook.clone()));
    let mut reader = reader_on(client, FetchConfig::default(), &partition, 0..i64::MAX);
    assert_eq!(read(&mut reader, 1).await, ["a"]);
    proxy.cut();
    assert!(matches!(drain(reader).await.1, Some(Error::ConnectionDenied { .. })));
    assert_eq!(hook.connections.load(SeqCst), 3);
}

async fn a_hook_that_is_unavailable_is_retried(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    let hook = Scripted {
        connect: |nth| if nth % 3 == 2 { Ok(()) } else { unavailable() },
        authorize: |nth| if nth % 3 == 2 { Ok(Grant::Always) } else { unavailable() },
        ..allowing()
    };
    let client = connect(cluster, quick().hook(hook));
    let producer = Producer::new(client.clone(), ProducerConfig::default()).unwrap();
    producer.send(record_for(&partition).value("a")).await.unwrap().await.unwrap();
    assert_eq!(read_all(reader_on(client, FetchConfig::default(), &partition, 0..1)).await, ["a"]);
}

async fn writing_is_authorized_again_when_the_grant_expires(cluster: &Cluster) {
    let partition = new_partition(cluster).await;
    let authorize = |nth| if nth < 2 { Ok(Grant::Until(Instant::now())) } else { denied() };
    let hook = Scripted { authorize, ..allowing() };
    let client = connect(cluster, quick().hook(hook.clone()));
    let producer = Producer::new(client, ProducerConfig::default()).unwrap();
    for value in ["a", "b"] {
        producer.send(record_for(&partition).value(value)).await.unwrap();
    }
    let error = producer.send(record_for(&partition).value("c")).await.unwrap_err();
    let expected = format!("permission to write topic {:?} is denied: no ticket", partition.topic);
    assert_eq!((error.to_string(), hook.authorizations.load(SeqCst)), (expected, 3));
    producer.flush().await.unwrap();
    assert_eq!(contents(cluster, &partition).await, ["a", "b"]);
}
