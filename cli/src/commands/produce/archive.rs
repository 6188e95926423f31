//! Loading what `receive` wrote: each record once, in the order of its offsets.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use kafka08::client::hook::Action;
use kafka08::client::{self, Cluster, NewRecord, TopicPartition};
use kafka08::receiver::archive::InOrder;
use kafka08_archive::{is_parquet, is_s3_url};

use super::pending_sends::{InputLine, PendingSends};
use super::whole_producer::WholeProducer;
use super::{Produce, nothing_written};
use crate::failure::{Outcome, blocking};
use crate::input::{Input, is_stdin};
use crate::stored_records::StoredRecords;

impl Produce {
    /// Reads all the input once, if any of it is `receive`'s. The names of its files do not sort by offset
    /// once a partition has changed hands, so they are not loaded one after another.
    pub(super) async fn open_archive(&self) -> Outcome<Option<InOrder>> {
        let paths = self.files.clone();
        if !(self.json && paths.iter().any(|path| is_archive(path))) {
            return Ok(None);
        }
        // Ordering reads each file twice.
        let is_stream = |path: &&PathBuf| {
            is_stdin(path) || path.metadata().is_ok_and(|it| !it.is_dir() && !it.is_file())
        };
        if let Some(stream) = paths.iter().find(is_stream) {
            return Err(nothing_written(format!(
                "{} can be read only once, so it cannot be put in order with the files of \
                 `receive`; save it to a file, or load it by itself",
                Input(stream.clone())
            )));
        }
        let archive = blocking(|| InOrder::open(paths)).await?.map_err(nothing_written)?;
        if archive.files().is_empty() {
            return Err(nothing_written("there is no file of records in the folder"));
        }
        if let count @ 1.. = archive.repeats() {
            tracing::info!("leaving out {count} lines that repeat a topic, partition and offset");
        }
        Ok(Some(archive))
    }

    /// Refuses topics that lack a partition, before a broker makes them with its default number.
    pub(super) async fn check_partitions(&self, archive: &InOrder, cluster: &Cluster) -> Outcome {
        let mut needed = BTreeMap::new();
        for record in archive.partitions().iter().map(|from| self.destination(from)) {
            let count = needed.entry(record.topic).or_insert(0);
            *count = record.partition.map_or(1, |last| last as usize + 1).max(*count);
        }
        for topic in needed.keys() {
            cluster.check_access(&Action::Write { topic: (*topic).to_owned() }).await?;
        }
        let metadata = cluster.for_checked_action().metadata().await?;
        for (topic, needed) in needed.into_iter().filter(|(_, needed)| *needed > 1) {
            let problem = match metadata.partitions(topic).map(<[_]>::len) {
                Ok(count) if count < needed => {
                    format!("it has {count}; add some, or let the keys decide with -p -1")
                }
                Err(client::Error::UnknownTopic { .. }) => {
                    "it does not exist; make it with `kafka08 topic create`".to_owned()
                }
                _ => continue,
            };
            return Err(nothing_written(format!(
                "topic {topic:?} needs {needed} partitions, but {problem}"
            )));
        }
        Ok(())
    }

    /// As [`Self::send_all`], with the archive's files as `inputs`.
    pub(super) async fn send_archive<'a>(
        &self,
        archive: InOrder,
        inputs: &'a [Input],
        producer: &mut WholeProducer,
        sends: &mut PendingSends<'a>,
    ) -> Result<(), String> {
        let mut records = StoredRecords::read(archive);
        while let Some(next) = sends.unless_failed(records.next_group()).await
            && let Some(group) = next?
        {
            for stored in group {
                let stored = stored.map_err(|error| error.to_string())?;
                let mut record = self.destination(&stored.partition);
                (record.key, record.value) = (stored.key.as_deref(), stored.value.as_deref());
                let record = self.with_extras(record, stored.timestamp, stored.headers.view());
                sends.next = InputLine { input: &inputs[stored.file], line: stored.line };
                sends.add(producer.send(record).await?);
                sends.next.line += 1;
            }
            sends.wait_for_capacity().await;
        }
        Ok(())
    }

    fn destination<'a>(&'a self, from: &'a TopicPartition) -> NewRecord<'a> {
        let mut record = NewRecord::to(self.topic.as_deref().unwrap_or(&from.topic));
        record.partition = self.partition_or(Some(from.partition));
        record
    }
}

fn is_archive(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_batch = name.starts_with("batch-") && name.trim_end_matches(".gz").ends_with(".jsonl");
    // Opening a FIFO would wait for its writer.
    let starts_as_parquet = || {
        path.is_file() && File::open(path).and_then(|mut it| is_parquet(&mut it)).unwrap_or(false)
    };
    is_batch
        || name.ends_with(".parquet")
        || is_s3_url(path)
        || path.is_dir()
        || starts_as_parquet()
}
