//! What brokers after 0.8 send when they convert records, imitated so that the default tests see
//! it. `client::newer_brokers` has the same cases on real ones.

use bytes::BufMut;
use kafka08::client::{
    self, Error, FetchConfig, ProducerConfig, Properties, Settings, TopicPartition,
};
use kafka08::protocol::{ApiKey, Codec, MessageSetBuilder};
use kafka08::testkit::Fault;
use tokio::io::{self, AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

use crate::client::faults::fetch_reply;
use crate::client::support::*;
use crate::harness::{Cluster, run};

#[test]
fn a_marker_is_passed_and_a_batch_that_did_not_fit_is_not() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (sandbox, partition) = (cluster.as_sandbox(), new_partition(&cluster).await);
        write(&cluster, &partition, &numbers(0..2)).await;
        let config = FetchConfig::default().partition_bytes(2000).message_limit_bytes(10_000);
        let padding = [&[0xff; 8][..], &[0, 0, 0, 61]].concat();
        for (is_marker, len, expected) in
            [(true, 78, &["1"][..]), (false, 5000, &["0", "1"]), (false, 20_000, &[])]
        {
            sandbox.intercept(ApiKey::Fetch, 2, fetch_reply(&partition, 2, padding.clone()));
            let client = as_newer_broker(&cluster, &partition, batch_at_0(is_marker, len)).await;
            let (chunks, error) = drain(reader_on(client, config.clone(), &partition, 0..2)).await;
            assert_eq!(values(&chunks), expected);
            assert_eq!(matches!(error, Some(Error::Unconverted { .. })), expected.is_empty());
        }
    });
}

#[test]
fn a_batch_below_the_offset_and_a_repeated_one_are_delivered_once() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        for offsets in [[0, 1, 4, 5, 6, 7].as_slice(), &[4, 5, 6, 4, 5, 6, 7]] {
            let reply = fetch_reply(&partition, 8, plain_set(offsets.iter().copied()));
            cluster.as_sandbox().intercept(ApiKey::Fetch, 1, reply);
            let client = as_newer_broker(&cluster, &partition, Vec::new()).await;
            let reader = reader_on(client, FetchConfig::default(), &partition, 2..8);
            assert_eq!(read_all(reader).await, numbers(4..8));
        }
    });
}

#[test]
fn an_error_with_a_null_message_set_names_its_cause() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        for (code, cause) in [(35, "message.downconversion.enable"), (76, "zstd")] {
            let mut body = topic_and_partition(&partition, code);
            body.put_i32(-1);
            cluster.as_sandbox().intercept(ApiKey::Fetch, 1, Fault::Body(body));
            let (_, error) =
                drain(reader(&cluster, FetchConfig::default(), &partition, 0..1)).await;
            assert!(error.unwrap().to_string().contains(cause));
        }
    });
}

#[test]
fn a_wrapper_that_inflates_too_far_is_corrupt_only_if_a_smaller_fetch_brings_it_too() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let mut config = quick();
        config.apply(&Properties::from([("limit.decompressed.bytes", "1000")])).unwrap();
        let mut merged = MessageSetBuilder::new();
        for (offset, value) in (0..).zip(numbers(0..100)) {
            merged.push(offset, None, Some(value.as_bytes())).unwrap();
        }
        let merged = merged.finish(Codec::Gzip).unwrap().as_bytes().to_vec();
        for stored_batch in [10, 100] {
            let partition = new_partition(&cluster).await;
            let gzip =
                ProducerConfig::default().codec(Codec::Gzip).batch_records(Some(stored_batch));
            write_with(&cluster, gzip, &partition, &numbers(0..100)).await;
            cluster.as_sandbox().intercept(
                ApiKey::Fetch,
                1,
                fetch_reply(&partition, 100, merged.clone()),
            );
            let client = connect(&cluster, config.clone());
            let (chunks, error) =
                drain(reader_on(client, FetchConfig::default(), &partition, 0..100)).await;
            match stored_batch {
                10 => assert_eq!(values(&chunks), numbers(0..100), "{error:?}"),
                _ => assert!(matches!(error, Some(Error::Corrupt { .. })), "{error:?}"),
            }
        }
    });
}

#[test]
fn a_reply_above_the_frame_limit_is_an_error_only_once_the_fetch_cannot_shrink() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        write(&cluster, &partition, &["a"]).await;
        for (times, expected) in [(3, &["a"][..]), (100, &[])] {
            let size = Fault::Raw(153_000_000_u32.to_be_bytes().into());
            cluster.as_sandbox().intercept(ApiKey::Fetch, times, size);
            let client = as_newer_broker(&cluster, &partition, Vec::new()).await;
            let (chunks, error) =
                drain(reader_on(client, FetchConfig::default(), &partition, 0..1)).await;
            assert_eq!(values(&chunks), expected);
            assert_eq!(matches!(error, Some(Error::ReplyTooLarge { .. })), expected.is_empty());
        }
    });
}

/// A client that reaches the sandbox through a relay, which answers ApiVersions itself, and version
/// 4 of Fetch with `stored`.
async fn as_newer_broker(
    cluster: &Cluster,
    partition: &TopicPartition,
    stored: Vec<u8>,
) -> client::Cluster {
    // The throttle time first; then the last stable offset, and no aborted transactions.
    let mut fetched = [vec![0; 4], topic_and_partition(partition, 0)].concat();
    fetched.put_i64(2);
    fetched.put_i32(-1);
    fetched.put_u32(stored.len() as u32);
    fetched.extend(stored);

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let map = format!("{}={}", cluster.brokers(), listener.local_addr().unwrap());
    let sandbox = cluster.brokers().to_owned();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let broker = TcpStream::connect(&sandbox).await.unwrap();
            tokio::spawn(relay(client, broker, fetched.clone()));
        }
    });
    connect(cluster, quick().address_map(map.parse().unwrap()))
}

async fn relay(mut client: TcpStream, mut broker: TcpStream, fetched: Vec<u8>) -> io::Result<()> {
    loop {
        let mut request = vec![0; client.read_u32().await? as usize];
        client.read_exact(&mut request).await?;
        let body = match request[..4] {
            // No broker, controller 0 and no topic.
            [0, 3, 0, 1] => &[0; 12][..],
            // No error, and three rows: Fetch has versions 0 to 17, and the lookups version 0.
            [0, 18, 0, 0] => {
                &[0, 0, 0, 0, 0, 3, 0, 1, 0, 0, 0, 17, 0, 2, 0, 0, 0, 0, 0, 3, 0, 0, 0, 0]
            }
            [0, 1, 0, 4] => &fetched[..],
            _ => {
                broker.write_all(&framed(&request)).await?;
                let len = broker.read_u32().await?;
                client.write_u32(len).await?;
                io::copy(&mut (&mut broker).take(len.into()), &mut client).await?;
                continue;
            }
        };
        client.write_all(&framed(&[&request[4..8], body].concat())).await?;
    }
}

fn framed(frame: &[u8]) -> Vec<u8> {
    [&(frame.len() as u32).to_be_bytes(), frame].concat()
}

/// A Fetch response for one partition, up to its high watermark, which is 2.
fn topic_and_partition(partition: &TopicPartition, error: i16) -> Vec<u8> {
    let mut body = vec![0, 0, 0, 1];
    body.put_u16(partition.topic.len() as u16);
    body.extend(partition.topic.bytes());
    body.put_i32(1);
    body.put_i32(partition.partition);
    body.put_i16(error);
    body.put_i64(2);
    body
}

/// A record batch of `len` bytes that has offset 0 and one record. Only its header is filled in.
fn batch_at_0(is_marker: bool, len: usize) -> Vec<u8> {
    let mut batch = vec![0; len];
    batch[8..12].copy_from_slice(&(len as u32 - 12).to_be_bytes());
    (batch[16], batch[22], batch[60]) = (2, if is_marker { 0x30 } else { 0 }, 1);
    batch
}
