//! `status`: whether the source can be switched off.

use std::io::IsTerminal;
use std::time::Duration;

use clap::Args;
use kafka08::client::hook::SharedHook;
use kafka08::mirror::{Cutover, TopicStatus};
use serde_json::json;

use super::Selection;
use super::screen::{Commands, screen, steps_left};
use crate::failure::{Failure, Outcome};
use crate::output;
use crate::signals::stop_on_signal;

/// Each look takes a second as well.
const PAUSE: Duration = Duration::from_secs(1);

/// Show what is left to move before the source can be switched off
///
/// It exits with 0 only if nothing is left. Without -t or --include it shows all topics.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka08 status --zookeeper zk1/kafka --to new1
  kafka08 status --zookeeper zk1/kafka --to new1 -t clicks --watch")]
pub(crate) struct Status {
    /// Show it again and again, until nothing is left
    #[arg(long)]
    watch: bool,
    /// Print it as one line of JSON
    #[arg(short = 'J')]
    json: bool,
    #[command(flatten)]
    selection: Selection,
}

impl Status {
    pub(crate) async fn run(self, hook: SharedHook) -> Outcome {
        let (config, stop) = (self.selection.config(hook.clone(), None)?, stop_on_signal()?);
        let interrupted = || Failure::new("interrupted while something may be left to do");
        let cutover = self.selection.connect(config, hook);
        let cutover = stop.run_until_cancelled(cutover).await.ok_or_else(interrupted)??;
        let outcome = stop.run_until_cancelled(self.show(&cutover)).await;
        cutover.close().await;
        outcome.ok_or_else(interrupted)?
    }

    async fn show(&self, cutover: &Cutover) -> Outcome {
        let commands = Commands::of(&self.selection);
        loop {
            match cutover.status().await {
                Err(error) if self.watch && error.is_retriable() => tracing::warn!("{error}"),
                topics => {
                    let topics = topics?;
                    let printed = self.print(&topics, &commands);
                    // A closed pipe exits with 0, which must not pass for an answer.
                    match topics.iter().filter(|it| !it.is_finished()).count() {
                        0 => return printed,
                        _ if self.watch && printed.is_ok() => {}
                        left => {
                            return Err(Failure::new(format!(
                                "the source is still needed for {left} of {} topics",
                                topics.len()
                            )));
                        }
                    }
                }
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    fn print(&self, topics: &[TopicStatus], commands: &Commands) -> Outcome {
        let steps = steps_left(topics, commands);
        if self.json {
            let is_finished = topics.iter().all(TopicStatus::is_finished);
            return output::print(format_args!(
                "{}\n",
                json!({"is_finished": is_finished, "topics": topics, "left": steps})
            ));
        }
        let clear =
            if self.watch && std::io::stdout().is_terminal() { "\x1b[H\x1b[2J" } else { "" };
        output::print(format_args!("{clear}{}", screen(topics, &steps)))
    }
}
