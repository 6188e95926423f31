//! `group describe`: reads groups once, or again and again for a live view or for metrics.

use std::pin::pin;
use std::time::Duration;

use clap::Args;
use kafka08::consumer::{Admin, ConsumerConfig};
use kafka08_client::settings::Value;
use tokio::time::{Instant, MissedTickBehavior, interval, timeout};

use super::lag_metrics::LagMetrics;
use super::report;
use super::snapshot::Snapshot;
use super::watch::LiveView;
use crate::failure::{Failure, Outcome};
use crate::flags::{MetricsFlags, StoreFlag};
use crate::output;
use crate::signals::stop_on_signal;
use crate::source::with_admin;

const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const SLOW_READING: Duration = Duration::from_secs(5);

/// Show a group's members, its owner, offset and lag in each partition, and why it is stuck
#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka08 group describe billing --zookeeper zk1 -J
  kafka08 group describe billing --zookeeper zk1 --watch
  kafka08 group describe --all --zookeeper zk1 --metrics 127.0.0.1:9308")]
pub(super) struct Describe {
    /// The group
    #[arg(required_unless_present = "all")]
    group: Option<String>,
    /// Every group, with a row for each of its topics
    #[arg(long, conflicts_with = "group")]
    all: bool,
    /// Print a JSON object for each partition
    #[arg(short = 'J', conflicts_with_all = ["watch", "metrics"])]
    json: bool,
    /// Show a live view with rates and the time to catch up, until interrupted
    #[arg(long)]
    watch: bool,
    /// How often --watch and --metrics ask the cluster [default: 2s with --watch, or else 15s]
    #[arg(long, value_name = "DURATION", value_parser = parse_interval)]
    interval: Option<Duration>,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    metrics: MetricsFlags,
}

impl Describe {
    pub(super) async fn run(self, config: ConsumerConfig) -> Outcome {
        let metrics = self.metrics.listen().await?.map(LagMetrics::serve);
        if !self.watch && metrics.is_none() {
            if self.interval.is_some() {
                return Err(Failure::usage("--interval needs --watch or --metrics"));
            }
            return self.print(with_admin(config, async |admin| self.read(admin).await).await?);
        }
        let stop = stop_on_signal()?;
        let following = with_admin(config, async |admin| self.follow(admin, metrics).await);
        tokio::select! {
            outcome = following => outcome,
            () = stop.cancelled() => Ok(()),
            () = output::closed(), if self.watch => Ok(()),
        }
    }

    async fn read(&self, admin: &Admin) -> Outcome<Snapshot> {
        Snapshot::read(&self.store.apply_to(admin), self.group.as_ref()).await
    }

    fn print(&self, Snapshot { mut groups, unlisted }: Snapshot) -> Outcome {
        if !self.all
            && let Some((name, found)) = groups.pop()
        {
            let found = found?;
            report::store_warnings(&name, &found).for_each(|warning| tracing::warn!("{warning}"));
            return output::print(match self.json {
                true => report::json(None, &found),
                false => report::tables(&found),
            });
        }
        let mut incomplete = 0;
        for (name, found) in &groups {
            match found {
                Ok(found) => {
                    report::store_warnings(name, found).for_each(|text| tracing::warn!("{text}"));
                    incomplete += usize::from(found.kafka_error.is_some());
                    if self.json {
                        output::print(report::json(Some(name), found))?;
                    }
                }
                Err(failure) => {
                    tracing::error!("group {name:?}: {failure}");
                    incomplete += 1;
                }
            }
        }
        if !self.json {
            output::print(report::summary(&groups))?;
        }
        match (unlisted, incomplete) {
            (Some(failure), _) => Err(failure),
            (None, 0) => Ok(()),
            (None, _) => {
                Err(Failure::new(format!("groups that could not be read whole: {incomplete}")))
            }
        }
    }

    /// Ends only if the first reading fails, or the view cannot be printed.
    async fn follow(&self, admin: &Admin, metrics: Option<LagMetrics>) -> Outcome {
        let default = Duration::from_secs(if self.watch { 2 } else { 15 });
        let mut ticks = interval(self.interval.unwrap_or(default));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let (mut view, mut is_first) = (self.watch.then(|| LiveView::new(self.all)), true);
        loop {
            ticks.tick().await;
            let mut snapshot = warning_if_slow(self.read(admin)).await;
            if std::mem::take(&mut is_first) {
                let mut first = snapshot?;
                if let Some((_, Err(failure))) =
                    first.groups.pop_if(|(_, it)| !self.all && it.is_err())
                {
                    return Err(failure);
                }
                snapshot = Ok(first);
            }
            if let Some(metrics) = &metrics {
                metrics.publish(snapshot.as_ref().ok());
            }
            let troubles =
                snapshot.as_ref().map_or_else(|it| vec![it.to_string()], Snapshot::troubles);
            let groups = snapshot.map(|snapshot| snapshot.groups).unwrap_or_default();
            match &mut view {
                Some(view) => output::print(view.frame(&groups, &troubles, Instant::now()))?,
                None => troubles.iter().for_each(|trouble| tracing::warn!("{trouble}")),
            }
        }
    }
}

/// Retries can take many seconds, during which the last figures would pass for current ones.
async fn warning_if_slow<T>(reading: impl Future<Output = T>) -> T {
    let mut reading = pin!(reading);
    if let Ok(read) = timeout(SLOW_READING, &mut reading).await {
        return read;
    }
    tracing::warn!("the cluster is slow to answer, so the figures are not current");
    reading.await
}

fn parse_interval(text: &str) -> Result<Duration, String> {
    let mut interval = Duration::ZERO;
    interval.read(text)?;
    let too_short = || "it must be at least 100ms; give a unit, as in 5s".to_owned();
    (interval >= SHORTEST_INTERVAL).then_some(interval).ok_or_else(too_short)
}
