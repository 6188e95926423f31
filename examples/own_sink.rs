//! A sink of one's own, which adds up the bytes of each topic and counts each batch once.
//!
//! Run it with `cargo run --example own_sink --features testkit`.

use std::collections::BTreeMap;
use std::error::Error;
use std::sync::Arc;

use kafka08::receiver::{Batch, BatchId, Sink};
use kafka08::testkit::Sandbox;

/// A real sink would keep both fields in a database, and change them in one transaction.
#[derive(Debug, Default)]
struct Totals {
    bytes: BTreeMap<Arc<str>, usize>,
    last_batch: Option<BatchId>,
}

impl Sink for Totals {
    type Output = ();
    type Error = Box<dyn Error + Send + Sync>;

    async fn write_batch(&mut self, batch: Arc<Batch>) -> Result<(), Self::Error> {
        // After a crash, a batch that was not acknowledged comes again under the same id.
        if Some(batch.id()) > self.last_batch {
            for record in batch.records() {
                let record = record?;
                *self.bytes.entry(record.topic).or_default() += record.value.map_or(0, |v| v.len());
            }
            self.last_batch = Some(batch.id());
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let (sandbox, log) = (Sandbox::builder().topic("orders", 1).start()?, tempfile::tempdir()?);
    sandbox.append("orders", 0, ["tea", "bread"])?;

    let stream = kafka08::create_stream(sandbox.zookeeper(), "totals", [("orders", 1)]);
    let stream = stream.write_ahead_log(log.path());
    let (mut receiver, mut totals) = (stream.start().await?, Totals::default());
    receiver.drain();
    receiver.write_to(&mut totals, std::future::pending()).await?;
    receiver.stop().await?;

    println!("{:?}", totals.bytes);
    assert_eq!(totals.bytes["orders"], 8);
    Ok(())
}

#[test]
fn it_adds_up_every_record() {
    main().unwrap();
}
