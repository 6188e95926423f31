//! The commands, a file each.

mod completions;
mod consume;
mod group;
mod metadata;
mod produce;
mod sandbox;
mod topic;

use clap::Subcommand;
use kafka08::client::hook::SharedHook;

use crate::failure::Outcome;

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    Consume(consume::Consume),
    Produce(produce::Produce),
    Metadata(metadata::Metadata),
    #[command(subcommand)]
    Topic(topic::Topic),
    Group(group::Group),
    Sandbox(sandbox::Sandbox),
    Completions(completions::Completions),
}

impl Command {
    pub(crate) async fn run(self, hook: SharedHook) -> Outcome {
        match self {
            Self::Consume(command) => command.run(hook).await,
            Self::Produce(command) => command.run(hook).await,
            Self::Metadata(command) => command.run(hook).await,
            Self::Topic(command) => command.run(hook).await,
            Self::Group(command) => command.run(hook).await,
            Self::Sandbox(command) => command.run().await,
            Self::Completions(command) => command.run(),
        }
    }
}
