//! A block store of one's own, which is fed decoded pairs while the log keeps them safe.
//!
//! It keeps the latest price of each product and no blocks at all: with the log on, a store is only
//! a cache. Run it with `cargo run --example own_store --features testkit`.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use kafka08::protocol::Codec;
use kafka08::receiver::decode::{JsonDecoder, StrictStringDecoder};
use kafka08::receiver::store::Stored;
use kafka08::receiver::{Block, BlockId, BlockStore, Record, RecordError};
use kafka08::testkit::Sandbox;

#[derive(Clone, Default)]
struct Prices(Arc<Mutex<BTreeMap<String, f64>>>);

impl BlockStore<String, f64> for Prices {
    /// After a crash a block may come a second time, which changes nothing here.
    fn put(&self, block: &Block<String, f64>) -> io::Result<()> {
        let mut prices = self.0.lock().expect("no holder panics");
        for record in block.records() {
            match record {
                Ok(Record { key: Some(product), value: Some(price), .. }) => {
                    prices.insert(product, price);
                }
                Ok(Record { offset, .. }) => {
                    eprintln!("offset {offset} has no product or no price")
                }
                Err(RecordError::Undecodable(bad)) => eprintln!("{bad}"),
                Err(error) => return Err(io::Error::other(error)),
            }
        }
        Ok(())
    }

    fn get(&self, _: BlockId) -> io::Result<Option<Stored<String, f64>>> {
        Ok(None)
    }

    fn remove(&self, _: BlockId) {}
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let sandbox = Sandbox::builder().topic("prices", 1).start()?;
    let changes = [("tea", "3.5"), ("jam", "4.25"), ("jam", "dear"), ("tea", "3.75")];
    let records = changes.map(|(key, value)| (Some(key.as_bytes()), Some(value.as_bytes())));
    sandbox.append_records("prices", 0, Codec::Snappy, records)?;

    let (prices, log) = (Prices::default(), tempfile::tempdir()?);
    let mut receiver = kafka08::create_stream(sandbox.zookeeper(), "shop", [("prices", 1)])
        .write_ahead_log(log.path())
        .decoders(StrictStringDecoder, JsonDecoder::new())
        .block_store(prices.clone())
        .start()
        .await?;

    receiver.drain();
    while let Some(batch) = receiver.next_batch().await? {
        batch.ack().await?;
    }
    println!("{:?}", prices.0.lock().expect("no holder panics"));
    Ok(())
}
