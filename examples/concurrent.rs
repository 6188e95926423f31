//! Processes several batches at once, and loses no record when it is killed.
//!
//! `cargo run --example concurrent -- ZOOKEEPER GROUP TOPIC FOLDER [KEY=VALUE...]` writes each batch
//! to a file in `FOLDER`, and ends once the group has read what the topic held. With
//! `spark.streaming.receiver.writeAheadLog.enable=true` and `spark.streaming.checkpoint.directory=DIR`
//! each record is in the files exactly once, because a batch that comes again has the same id.
//! Otherwise it is there at least once.

use std::error::Error;
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures::TryStreamExt;
use kafka08::receiver::Batch;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const CONCURRENT_BATCHES: usize = 4;

#[tokio::main]
async fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [zookeeper, group, topic, folder, settings @ ..] = &arguments[..] else {
        return Err("usage: concurrent ZOOKEEPER GROUP TOPIC FOLDER [KEY=VALUE...]".into());
    };
    fs::create_dir_all(folder)?;
    let mut stream = kafka08::create_stream(zookeeper, group, [(topic, 1)]);
    for setting in settings {
        stream = stream.properties([setting.split_once('=').ok_or("a setting is KEY=VALUE")?]);
    }

    let receiver = stream.start().await?;
    receiver.drain();
    let work = |batch| process(batch, folder.into());
    receiver.err_into().try_for_each_concurrent(CONCURRENT_BATCHES, work).await
}

async fn process(batch: Batch, folder: PathBuf) -> Result<()> {
    // Stands for a call to a service that is sometimes slow, so that later batches finish first.
    static CALLS: AtomicU64 = AtomicU64::new(0);
    if !batch.is_empty() && CALLS.fetch_add(1, Ordering::Relaxed) % 4 == 3 {
        tokio::time::sleep(Duration::from_millis(400)).await;
    }

    let written = tokio::task::spawn_blocking(move || write(&batch, &folder).map(|()| batch));
    Ok(written.await??.ack().await?)
}

/// Writes a line with the partition, offset and value of each record. The file is whole or absent.
fn write(batch: &Batch, folder: &Path) -> Result<()> {
    if batch.is_empty() {
        return Ok(());
    }
    let draft = folder.join(format!("{}.draft", batch.id()));
    let mut file = BufWriter::new(File::create(&draft)?);
    for record in batch.records() {
        let record = record?;
        writeln!(file, "{} {} {:?}", record.partition, record.offset, record.value)?;
    }
    file.into_inner()?.sync_all()?;
    fs::rename(&draft, draft.with_extension("txt"))?;
    if cfg!(unix) {
        File::open(folder)?.sync_all()?;
    }
    Ok(())
}
