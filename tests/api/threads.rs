//! Compiles only while the public types and futures can move between threads.

use std::collections::BTreeMap;

use kafka08::client::{self, Chunk, Delivery};
use kafka08::consumer::{self, DrainTarget, Lease, MessageStream, NewTopic, RebalanceEvents};
use kafka08::protocol::api::MetadataRequest;
use kafka08::receiver::{self, Batch, FileSink};
use kafka08::*;

macro_rules! have {
    ($bound:path: $($type:ty),+) => {
        const _: () = {
            const fn check<T: $bound + 'static>() {}
            $(check::<$type>();)+
        };
    };
}

trait Shared: Send + Sync {}
impl<T: Send + Sync> Shared for T {}

have!(Shared: Cluster, PartitionReader, Producer, Delivery, Chunk, Monitor, Status, Properties);
have!(Shared: Consumer, MessageStream, Lease, RebalanceEvents, Admin, DrainTarget, Subscription);
have!(Shared: KafkaInputStream, Receiver, Batch, FileSink, ReceiverConfig, ProducerConfig);
have!(Shared: blocking::Consumer, blocking::MessageStream, blocking::Producer);
have!(Shared: blocking::Receiver, blocking::Batch, testkit::Sandbox, testkit::Proxy, kafka08_wal::Log);
have!(Shared: client::Error, consumer::Error, receiver::Error, wal::Error, replay::Error);
have!(Shared: receiver::ReceiverHandle, testkit::SimulatedDisk, bytes::Bytes);
have!(Clone: Producer, blocking::Producer, receiver::ReceiverHandle);
have!(Send: replay::Replay);

/// A future is `Send` only if all that it awaits are.
#[expect(dead_code, reason = "only its type matters")]
fn futures_are_send(
    cluster: Cluster,
    config: ConsumerConfig,
    input: KafkaInputStream,
) -> impl Future<Output = Result<(), Box<dyn std::error::Error + Send + Sync>>> + Send {
    let request = MetadataRequest { topics: Vec::new(), ..<_>::default() };
    async move {
        cluster.metadata().await?;
        cluster.call(&"a".parse()?, request.clone()).await?;
        cluster.call_any(request).await?;
        let held = cluster.held_offsets(&cluster.partitions("t").await?).await?;
        PartitionReader::new(cluster.clone(), FetchConfig::default(), held)?.next_chunk().await?;
        let producer = Producer::new(cluster, ProducerConfig::default())?;
        producer.send(NewRecord::to("t")).await?.await?;
        producer.flush().await?;

        let admin = Admin::connect(config.clone()).await?;
        admin.create_topic(&NewTopic::new("t", 1, 1)).await?;
        admin.groups().await?;
        admin.describe_group("g").await?;
        admin.group_offsets("g").await?;
        admin.set_offsets("g", &BTreeMap::new()).await?;
        admin.close().await;

        let mut consumer = Consumer::connect(config).await?;
        consumer.create_message_streams_by_filter(TopicFilter::include("t")?, 1).await?;
        consumer.create_message_streams([("t", 1)]).await?;
        let mut stream = consumer.create_message_stream(["t"]).await?;
        stream.next_record().await?;
        stream.next_chunk().await?.ok_or("closed")?.lease.commit_done().await?;
        stream.commit_all_lent().await?;
        consumer.rebalance_events().next().await;
        consumer.drain_target().await?.reached().await?;
        consumer.commit_done().await?;
        consumer.close().await?;

        let mut receiver = input.start().await?;
        receiver.next_batch().await?.ok_or("ended")?.ack().await?;
        receiver.next_batch().await?.ok_or("ended")?.mark_done().await?;
        receiver.seek(&"t/0".parse()?, 0).await?;
        Ok(receiver.stop().await?)
    }
}
