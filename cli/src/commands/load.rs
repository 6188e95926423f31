use std::path::PathBuf;

use clap::{Args, value_parser};
use kafka08::client::hook::SharedHook;
use kafka08::mirror::target::Target;
use kafka08::mirror::{CopyReport, LoadConfig, Loader};
use kafka08::protocol::Codec;
use kafka08::receiver::archive::InOrder;

use super::mirror::report::conclude;
use crate::failure::{Failure, Outcome, blocking};
use crate::flags::{CopyFlags, ToFlags};
use crate::signals::stop_on_signal;
use crate::stored_records::StoredRecords;

/// Write the files of `receive` into a current cluster, each record once and in order
///
/// Each record goes to the topic and partition that it came from, as `mirror` would write it.
/// Missing topics are created, and keep everything. After an interruption the same command goes on, and running it
/// again writes nothing twice.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka08 load clicks --to new1
  kafka08 load from-a from-b --to new1 --partitions 12 -z lz4")]
pub(crate) struct Load {
    /// The folders, files or s3://BUCKET/PREFIX of all members that received the topics
    #[arg(required = true, value_name = "DIR")]
    paths: Vec<PathBuf>,
    /// How many partitions each topic had [default: up to the last that has records in the files]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i32::MAX as i64))]
    partitions: Option<u32>,
    /// Accept that the records which `reconcile` listed as lost by the cluster are left out
    #[arg(long)]
    without_superseded: bool,
    /// Accept that records are left out where the target has deleted or compacted its own
    #[arg(long)]
    without_removed: bool,
    /// What to do if offsets are missing behind the target's last record
    #[arg(long, value_parser = ["stop", "skip"], default_value = "stop")]
    on_gap: String,
    /// The files are from the cluster that a topic was mirrored from, though they have no record in
    /// common with its copy
    #[arg(long)]
    same_source: bool,
    #[command(flatten)]
    copy: CopyFlags,
    #[command(flatten)]
    to: ToFlags,
}

impl Load {
    pub(crate) async fn run(self, hook: SharedHook) -> Outcome {
        let (target, compression_type) = self.to.connect_to_write(hook)?;
        let (codec, stop) =
            (self.copy.codec(compression_type)?.unwrap_or_default(), stop_on_signal()?);
        let loaded = stop.run_until_cancelled(self.load(target, codec)).await.transpose()?;
        let (report, superseded) = loaded.unwrap_or_default();
        conclude(report, true)?;
        if superseded > 0 && !self.without_superseded {
            return Err(Failure::new(format!(
                "{superseded} superseded records were left out, since others have their offsets; \
                 keep the files, and give --without-superseded to accept that"
            )));
        }
        Ok(())
    }

    /// Also returns how many superseded records it left out.
    async fn load(&self, target: Target, codec: Codec) -> Outcome<(CopyReport, u64)> {
        // Before the files are read, which can take long.
        target.metadata(&[]).await?;
        let paths = self.paths.clone();
        let archive = blocking(|| InOrder::open(paths)).await??;
        if archive.files().is_empty() {
            return Err(Failure::new("there is no file of `receive` to load"));
        }
        let mut config = LoadConfig::default();
        (config.codec, config.replication_factor) = (codec, self.copy.replication_factor);
        config.topic_config = self.copy.topic_config();
        config.routes = self.copy.routes.routes()?;
        config.skip_rejected = self.copy.skips_rejected();
        config.replace_timestamps = !self.copy.keeps_timestamps();
        config.accept_repeats = self.copy.accepts_repeats();
        config.accept_removed = self.without_removed;
        (config.accept_gaps, config.is_same_source) = (self.on_gap == "skip", self.same_source);
        config.partitions = self.partitions.map(|count| count as usize);
        let mut loader = Loader::start(target, config, archive.partitions()).await?;

        let (mut records, mut superseded) = (StoredRecords::read(archive), 0);
        while let Some(group) = records.next_group().await.map_err(Failure::new)? {
            for stored in group {
                let stored = stored?;
                if stored.is_superseded {
                    superseded += 1;
                    continue;
                }
                loader.push(&stored.partition, stored.message()).await?;
            }
        }
        Ok((loader.finish().await, superseded))
    }
}
