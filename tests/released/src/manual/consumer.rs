//! From `docs/consumer.md`.

use kafka08::{Consumer, ConsumerConfig};

pub async fn main(zookeeper: &str) -> Result<(), kafka08::consumer::Error> {
    let config = ConsumerConfig::new(zookeeper, "billing").auto_commit(false);
    let mut consumer = Consumer::connect(config).await?;
    let mut stream = consumer.create_message_streams([("orders", 1)]).await?.remove(0);
    while let Some(leased) = stream.next_chunk().await? {
        for record in leased.chunk.records() {
            println!(
                "{}/{} at {}: {:?}",
                record.topic, record.partition, record.offset, record.value
            );
        }
        leased.mark_done()?;
        consumer.commit_done().await?;
    }
    consumer.close().await
}
