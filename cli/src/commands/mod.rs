//! The commands, with one module for each.

mod completions;
mod consume;
mod cutover;
mod dump_log;
mod group;
mod load;
mod man;
mod metadata;
mod mirror;
mod produce;
mod receive;
mod reconcile;
mod replay;
mod sandbox;
mod topic;
mod verify;
mod wal;
mod wordcount;

use clap::Subcommand;
use kafka08::client::hook::SharedHook;

use crate::failure::Outcome;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    Wordcount(wordcount::Wordcount),
    Mirror(mirror::Mirror),
    Status(cutover::Status),
    Cutover(cutover::Forward),
    Cutback(cutover::Back),
    Load(load::Load),
    Receive(receive::Receive),
    Verify(verify::Verify),
    Reconcile(reconcile::Reconcile),
    Consume(consume::Consume),
    Produce(produce::Produce),
    Metadata(metadata::Metadata),
    #[command(subcommand)]
    Topic(topic::Topic),
    Group(group::Group),
    #[command(subcommand)]
    Wal(wal::Wal),
    Replay(replay::Replay),
    DumpLog(dump_log::DumpLog),
    Sandbox(sandbox::Sandbox),
    Completions(completions::Completions),
    Man(man::Man),
}

impl Command {
    pub(crate) async fn run(self, hook: SharedHook) -> Outcome {
        match self {
            Self::Wordcount(command) => command.run(hook).await,
            Self::Mirror(command) => command.run(hook).await,
            Self::Status(command) => command.run(hook).await,
            Self::Cutover(command) => command.run(hook).await,
            Self::Cutback(command) => command.run(hook).await,
            Self::Load(command) => command.run(hook).await,
            Self::Receive(command) => command.run(hook).await,
            Self::Verify(command) => command.run(hook).await,
            Self::Reconcile(command) => command.run(hook).await,
            Self::Consume(command) => command.run(hook).await,
            Self::Produce(command) => command.run(hook).await,
            Self::Metadata(command) => command.run(hook).await,
            Self::Topic(topic::Topic::Create(command)) => command.run(hook).await,
            Self::Topic(topic::Topic::Describe(command)) => command.run(hook).await,
            Self::Group(command) => command.run(hook).await,
            Self::Wal(command) => command.run(),
            Self::Replay(command) => command.run(),
            Self::DumpLog(command) => command.run(),
            Self::Sandbox(command) => command.run().await,
            Self::Completions(command) => command.run(),
            Self::Man(command) => command.run(),
        }
    }
}
