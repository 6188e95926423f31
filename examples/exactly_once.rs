//! Counts words into a database, and counts each record once however often it is killed.
//!
//! The counts and the offsets change in one transaction, so the offsets always say what the counts
//! cover. Any database with transactions will do; this one is a single file.
//!
//! Run it with `cargo run --example exactly_once -- BROKERS TOPIC DATABASE`.

use std::error::Error;
use std::time::Duration;

use kafka08::TopicPartition;
use kafka08::blocking::{DirectBatch, DirectStream};
use redb::{Database, ReadableTable, TableDefinition};

const COUNTS: TableDefinition<&str, u64> = TableDefinition::new("counts");
/// The next offset to read, by topic and partition.
const OFFSETS: TableDefinition<(&str, i32), i64> = TableDefinition::new("offsets");

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [brokers, topic, path] = &arguments[..] else {
        return Err("usage: exactly_once BROKERS TOPIC DATABASE".into());
    };
    // The file is locked, so a second copy of this program cannot count the same records.
    let database = Database::create(path)?;
    let stream = kafka08::create_direct_stream(brokers, [topic])
        // This keeps a transaction small even if there is a large backlog.
        .properties([("spark.streaming.kafka.maxRatePerPartition", "10000")])
        .batch_interval(Duration::from_millis(100))
        .starting_offsets(stored_offsets(&database)?);

    for batch in DirectStream::start(stream)? {
        let batch = batch?;
        if !batch.is_empty() {
            store(&database, &batch)?;
            println!("stored {batch:?}");
        }
    }
    Ok(())
}

fn stored_offsets(database: &Database) -> Result<Vec<(TopicPartition, i64)>, Box<dyn Error>> {
    // Unlike a read transaction, this also opens a table that does not exist yet.
    let transaction = database.begin_write()?;
    let mut offsets = Vec::new();
    for row in transaction.open_table(OFFSETS)?.iter()? {
        let (key, offset) = row?;
        let (topic, partition) = key.value();
        offsets.push((TopicPartition::new(topic, partition), offset.value()));
    }
    Ok(offsets)
}

fn store(database: &Database, batch: &DirectBatch) -> Result<(), Box<dyn Error>> {
    let transaction = database.begin_write()?;
    let mut counts = transaction.open_table(COUNTS)?;
    for record in batch.records() {
        for word in record?.value.unwrap_or_default().split_whitespace() {
            let count = counts.get(word)?.map_or(0, |count| count.value());
            counts.insert(word, count + 1)?;
        }
    }
    let mut offsets = transaction.open_table(OFFSETS)?;
    for range in batch.offset_ranges() {
        offsets.insert((&*range.topic, range.partition), range.until_offset)?;
    }
    drop((counts, offsets));
    Ok(transaction.commit()?)
}
