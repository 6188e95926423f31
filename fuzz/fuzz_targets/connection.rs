//! A client, in virtual time, against a broker in memory whose replies are the input's parts.
//! The first byte picks what the client does. It must end, and deliver only what it was asked for.

#![no_main]

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use kafka08_client::hook::{Dial, Hook, HookError, Link, async_trait};
use kafka08_client::{
    ClientConfig, Cluster, Error, FetchConfig, NewRecord, OnGap, PartitionReader, Producer,
    ProducerConfig, TopicPartition,
};
use kafka08_fuzz::{limits, parts};
use kafka08_protocol::api::{Broker, MetadataResponse, PartitionMetadata, TopicMetadata};
use kafka08_protocol::{Request, Response};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

const TOPIC: &str = "t";
/// The key and the version of the probe for a broker's versions.
const PROBE: [u8; 4] = [0, 3, 0, 1];

// A part's tag: its low bits say how it is sent. With none of these, it gets a size and the right id.
const RAW: u8 = 1;
const THEN_HANG_UP: u8 = 2;
/// Without this, a Metadata request gets a sound answer and the part waits for the next request.
const FOR_METADATA: u8 = 4;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let Some((&choice, data)) = data.split_first() else { return };
    let replies = parts(data).take(16).map(|(tag, bytes)| (tag, bytes.to_vec())).collect();
    let mut config = ClientConfig::default();
    (config.hook, config.limits) = (Script(Arc::new(Mutex::new(replies))).into(), limits());

    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(async {
        let cluster = Cluster::new("broker.invalid:9092", config).unwrap();
        let work = async {
            match choice % 3 {
                0 => read(cluster, choice).await,
                1 => write(cluster).await,
                _ => look_up(cluster).await,
            }
        };
        let outcome = tokio::time::timeout(Duration::from_secs(3600), work).await;
        if let Err(error) = outcome.expect("the client neither ended nor failed") {
            assert!(!error.to_string().is_empty());
        }
    });
});

async fn read(cluster: Cluster, choice: u8) -> Result<(), Error> {
    let mut config = FetchConfig::default();
    (config.partition_bytes, config.message_limit_bytes) = (512, 2048);
    config.skip_corrupt = choice & 0x10 != 0;
    config.on_gap = (choice & 0x20 != 0).then_some(OnGap::Skip);
    let ranges = [0, 1].map(|partition| (TopicPartition::new(TOPIC, partition), 0..30));
    let mut reader = PartitionReader::new(cluster, config, ranges)?;
    let mut next = [0, 0];
    while let Some(chunk) = reader.next_chunk().await? {
        let next = &mut next[chunk.partition.partition as usize];
        assert_eq!(chunk.offsets().start, *next, "offsets were passed over in silence");
        for record in chunk.records() {
            assert!((*next..30).contains(&record.offset));
            *next = record.offset + 1;
        }
        assert!(chunk.gap.is_some() || *next <= chunk.offsets().end);
        *next = chunk.offsets().end;
    }
    assert!(next.iter().all(|next| *next >= 30), "the reader ended early");
    Ok(())
}

async fn write(cluster: Cluster) -> Result<(), Error> {
    let producer = Producer::on_current_runtime(cluster, ProducerConfig::default())?;
    let mut deliveries = Vec::new();
    for key in ["a", "b", "c"] {
        deliveries.push(producer.send(NewRecord::to(TOPIC).key(key).value("v")).await?);
    }
    let mut is_written = true;
    for delivery in deliveries {
        is_written &= delivery.await.is_ok();
    }
    assert_eq!(producer.flush().await.is_ok(), is_written);
    Ok(())
}

async fn look_up(cluster: Cluster) -> Result<(), Error> {
    let partitions = cluster.partitions(TOPIC).await?;
    assert!(partitions.is_sorted_by(|a, b| a < b));
    let held = cluster.held_offsets(&partitions).await?;
    assert_eq!(held.len(), partitions.len());
    Ok(())
}

type Reply = (u8, Vec<u8>);

/// Once it runs out, connections are closed and new ones denied, which a client does not retry.
#[derive(Clone)]
struct Script(Arc<Mutex<VecDeque<Reply>>>);

#[async_trait]
impl Hook for Script {
    async fn connect(&self, _: &Dial) -> Result<Link, HookError> {
        if self.0.lock().unwrap().is_empty() {
            return Err(HookError::Denied("the script is over".to_owned()));
        }
        let (client, broker) = duplex(1 << 16);
        tokio::spawn(self.clone().serve(broker));
        Ok(Link::new(client))
    }
}

impl Script {
    async fn serve(self, mut stream: DuplexStream) -> Option<()> {
        loop {
            let mut frame = vec![0; stream.read_u32().await.ok()? as usize];
            stream.read_exact(&mut frame).await.ok()?;
            // Kafka 0.8 ignores the version of that request.
            if frame.starts_with(&PROBE) {
                frame[3] = 0;
            }
            let (header, request) = Request::decode(&frame.into()).ok()?;
            let mut out = BytesMut::new();
            let (tag, bytes) = match self.next_reply(&request)? {
                Some(reply) => reply,
                None => {
                    sound_metadata().encode(header.correlation_id, &mut out).unwrap();
                    (RAW, Vec::new())
                }
            };
            if tag & RAW == 0 {
                out.put_u32(bytes.len() as u32 + 4);
                out.put_i32(header.correlation_id);
            }
            out.extend(bytes);
            stream.write_all(&out).await.ok().filter(|()| tag & THEN_HANG_UP == 0)?;
        }
    }

    /// `None` at the end of the script, and `Some(None)` where sound metadata is due.
    fn next_reply(&self, request: &Request) -> Option<Option<Reply>> {
        let mut replies = self.0.lock().unwrap();
        let is_due =
            replies.front()?.0 & FOR_METADATA != 0 || !matches!(request, Request::Metadata(_));
        Some(if is_due { replies.pop_front() } else { None })
    }
}

fn sound_metadata() -> Response {
    let brokers = vec![Broker { id: 0, host: "broker.invalid".to_owned(), port: 9092, rack: None }];
    let partitions =
        [0, 1].map(|partition| PartitionMetadata { partition, ..<_>::default() }).into();
    let topics = vec![TopicMetadata { name: TOPIC.to_owned(), partitions, ..<_>::default() }];
    Response::Metadata(MetadataResponse { brokers, topics, ..<_>::default() })
}
