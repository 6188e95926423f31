//! `cutover` and `cutback`, and the `status` that leads to them.

mod screen;
mod status;

use std::fmt::Write;
use std::time::Duration;

use clap::Args;
use kafka08::client::hook::SharedHook;
use kafka08::consumer::{Subscription, TopicFilter};
use kafka08::mirror::{CopyError, Cutover, CutoverConfig, CutoverReport, MirrorConfig};

pub(crate) use self::status::Status;
use super::group::migrate::describe;
use crate::failure::{Failure, Outcome};
use crate::flags::{
    ClusterFlags, GroupRouteFlags, RouteFlags, ToFlags, parse_topic_setting, topic_filter,
};
use crate::output;
use crate::printable::printable;
use crate::signals::stop_on_signal;

/// The group of a mirror that a cut-over runs for a topic that has had none.
const DEFAULT_GROUP: &str = "kafka08-cutover";
/// How many topics are named in one notice.
const TOPICS_NAMED: usize = 20;

/// Verify topics on the target, end their mirroring, and move their stopped groups
///
/// Stop the topics' producers first. With exit code 0 they may start on the target. It can be killed
/// and run again. Run later, it appends records that reached the source since, and moves the groups
/// that have stopped since.
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka08 cutover --zookeeper zk1/kafka --to new1 -t clicks --dry-run
  kafka08 cutover --zookeeper zk1/kafka --to new1 --include '.*' --quiet-for 1m")]
pub(crate) struct Forward {
    /// Append late records to a compacted topic, although they may replace newer values
    #[arg(long)]
    overwrite_compacted: bool,
    /// Accept this setting on the target's topics although it keeps less than the source; may be
    /// repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_topic_setting)]
    topic_config: Vec<(String, String)>,
    #[command(flatten)]
    routes: RouteFlags,
    #[command(flatten)]
    group_routes: GroupRouteFlags,
    #[command(flatten)]
    crossing: Crossing,
}

/// Return to the source what was written since the cut-over, with the groups
///
/// Stop the topics' producers and consumers on the target first. With exit code 0 they may start on
/// the source. It can be killed and run again.
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  kafka08 cutback --zookeeper zk1/kafka --to new1 -t clicks")]
pub(crate) struct Back {
    /// Leave out the records' headers, if the source is older than Kafka 0.11
    #[arg(long)]
    drop_headers: bool,
    #[command(flatten)]
    crossing: Crossing,
}

#[derive(Debug, Args)]
#[command(mut_arg("topics", |it| it.required_unless_present_any(["include", "exclude"])))]
struct Crossing {
    /// For how long the topics must have had no new record
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = parse_duration)]
    quiet_for: Duration,
    /// How much longer to wait for a topic that is still being written
    #[arg(long, value_name = "DURATION", default_value = "1m", value_parser = parse_duration)]
    patience: Duration,
    /// Check and show what would be done; change nothing
    #[arg(long)]
    dry_run: bool,
    /// What to do if records were skipped or are gone
    #[arg(long, value_parser = ["stop", "skip"])]
    on_gap: Option<String>,
    /// What to do if some records are there twice: stop, or keep them and go on
    #[arg(long, value_parser = ["stop", "keep"], default_value = "stop")]
    on_repeat: String,
    #[command(flatten)]
    selection: Selection,
}

/// The two clusters, and the topics and groups that count.
#[derive(Debug, Args)]
struct Selection {
    /// A topic, by its name on the source; may be repeated
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// The source's topics that match
    #[arg(long, value_name = "REGEX", conflicts_with = "topics")]
    include: Option<String>,
    /// Leave out the topics that match, from all or from those of --include
    #[arg(long, value_name = "REGEX", conflicts_with = "topics")]
    exclude: Option<String>,
    /// Leave out the groups that match, such as abandoned ones
    #[arg(long, value_name = "REGEX")]
    exclude_groups: Option<String>,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    to: ToFlags,
}

impl Forward {
    pub(crate) async fn run(self, hook: SharedHook) -> Outcome {
        let mut config = self.crossing.config(hook.clone())?;
        config.overwrite_compacted = self.overwrite_compacted;
        config.mirror.topic_config = self.topic_config.into_iter().collect();
        (config.mirror.routes, config.mirror.group_routes) =
            (self.routes.routes()?, self.group_routes.routes()?);
        let words = Words {
            done: "cut over",
            records: "late records appended",
            from: "source",
            to: "target",
        };
        self.crossing.run(config, hook, words, async |it| it.run().await).await
    }
}

impl Back {
    pub(crate) async fn run(self, hook: SharedHook) -> Outcome {
        let mut config = self.crossing.config(hook.clone())?;
        config.drop_headers = self.drop_headers;
        let words =
            Words { done: "cut back", records: "records returned", from: "target", to: "source" };
        self.crossing.run(config, hook, words, async |it| it.back().await).await
    }
}

/// How the two directions differ in what they print.
struct Words {
    done: &'static str,
    records: &'static str,
    from: &'static str,
    to: &'static str,
}

impl Crossing {
    fn config(&self, hook: SharedHook) -> Outcome<CutoverConfig> {
        let mut config = self.selection.config(hook, self.on_gap.as_deref())?;
        (config.quiet_for, config.patience, config.dry_run) =
            (self.quiet_for, self.patience, self.dry_run);
        config.mirror.accept_repeats = self.on_repeat == "keep";
        Ok(config)
    }

    async fn run(
        &self,
        config: CutoverConfig,
        hook: SharedHook,
        words: Words,
        cross: impl AsyncFnOnce(&Cutover) -> Result<CutoverReport, CopyError>,
    ) -> Outcome {
        let (stop, cutover) = (stop_on_signal()?, self.selection.connect(config, hook));
        let interrupted = || Failure::new("interrupted; run the same command to go on");
        let cutover = stop.run_until_cancelled(cutover).await.ok_or_else(interrupted)??;
        let report = stop.run_until_cancelled(cross(&cutover)).await;
        cutover.close().await;
        self.conclude(report.ok_or_else(interrupted)??, words)
    }

    fn conclude(&self, report: CutoverReport, Words { done, records, from, to }: Words) -> Outcome {
        let (mut text, would) = (String::new(), if self.dry_run { "would be " } else { "" });
        let mut line =
            |line: String| writeln!(text, "{}", printable(line)).expect("a string takes any text");
        for (topic, count) in &report.topics {
            let more = match (count, self.dry_run) {
                (0, _) => String::new(),
                (_, true) => format!("; up to {count} {records}"),
                (_, false) => format!("; {count} {records}"),
            };
            line(format!("topic {topic}: {would}{done}{more}"));
        }
        for (group, name) in &report.moved {
            line(format!(
                "group {group}: {would}moved{}",
                if group == name { String::new() } else { format!(", as {name}") }
            ));
        }
        for group in &report.active {
            line(format!("group {group}: still active on the {from}; stop it, and run this again"));
        }
        if !report.topics.is_empty() && !self.dry_run {
            let which =
                if report.errors.is_empty() { "these topics" } else { "only the topics above" };
            line(format!("The producers of {which} may start on the {to}."));
        }
        let printed = output::print(text);
        if let topics @ [_, ..] = &report.keeping_everything[..] {
            let others = topics
                .len()
                .checked_sub(TOPICS_NAMED + 1)
                .map(|it| format!(" and {} more", it + 1));
            tracing::warn!(
                "the source's retention is not known, so the target keeps everything of {}{}; give them a \
                 limit with Kafka's kafka-configs.sh",
                topics[..topics.len().min(TOPICS_NAMED)].join(", "),
                others.unwrap_or_default()
            );
        }
        if report.has_dropped_times {
            tracing::info!("the source cannot store times, so the returned records have none");
        }
        if report.is_complete() {
            return printed;
        }
        let mut problems =
            Vec::from_iter(report.errors.iter().map(|it| Failure::from(it.clone()).to_string()));
        for (group, error) in &report.refused {
            problems.push(format!(
                "group {group:?} is not moved:\n    {}",
                describe(error).replace('\n', "\n    ")
            ));
        }
        Err(Failure::new(format!("not everything is {done}:\n  {}", problems.join("\n  "))))
    }
}

impl Selection {
    fn config(&self, hook: SharedHook, on_gap: Option<&str>) -> Outcome<CutoverConfig> {
        let mut source = self.cluster.resolve(hook)?;
        // A file's group.id is an application's, whose offsets a mirror must not touch.
        source.group = Some(DEFAULT_GROUP.to_owned());
        if let Some(on_gap) = on_gap {
            source.properties.set("on.gap", on_gap);
        }
        let mut config = CutoverConfig::new(MirrorConfig::new(source.consumer_config()?));
        config.groups = self.exclude_groups.as_deref().map(TopicFilter::exclude).transpose()?;
        Ok(config)
    }

    async fn connect(&self, config: CutoverConfig, hook: SharedHook) -> Outcome<Cutover> {
        let everything = (self.topics.is_empty() && self.include.is_none()).then_some(".*");
        let subscription =
            match topic_filter(self.include.as_deref().or(everything), self.exclude.as_deref())? {
                Some(filter) => Subscription::Filter(filter, 1),
                None => Subscription::topics(self.topics.iter().map(|topic| (topic.clone(), 1))),
            };
        Ok(Cutover::connect(config, subscription, self.to.connect(hook)?).await?)
    }
}

/// As `humantime` reads it, but 0 needs no unit.
fn parse_duration(text: &str) -> Result<Duration, String> {
    const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
    match humantime::parse_duration(text) {
        _ if text == "0" => Ok(Duration::ZERO),
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err("it is above a year".to_owned()),
        Err(error) => Err(error.to_string()),
    }
}
