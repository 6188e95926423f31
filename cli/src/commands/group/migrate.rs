//! `group migrate`: gives groups their positions on a current cluster.

use clap::Args;
use kafka08::client::OnGap;
use kafka08::client::hook::SharedHook;
use kafka08::consumer::ConsumerConfig;
use kafka08::mirror::{MigrateError, Migration, Migrator};

use crate::failure::{Failure, Outcome};
use crate::flags::{RouteFlags, StoreFlag, ToFlags, parse_topic_setting};
use crate::output;
use crate::remedy::with_remedy;
use crate::source::with_admin;
use crate::table::{Table, or_dash};

#[derive(Debug, Args)]
#[command(after_help = "\
Examples:
  kafka08 group migrate billing --zookeeper zk1/kafka --to new1 --dry-run
  kafka08 group migrate --all --zookeeper zk1/kafka --to new1")]
pub(super) struct Migrate {
    /// The groups
    #[arg(value_name = "GROUP", required_unless_present = "all")]
    groups: Vec<String>,
    /// Migrate every group that has offsets, except a mirror's own
    #[arg(long, conflicts_with = "groups")]
    all: bool,
    /// Migrate only the offsets in this topic; may be repeated
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// Check and show the positions, but do not commit them
    #[arg(long)]
    dry_run: bool,
    /// What to do with a group that has not read records which are gone, or which the mirror skipped
    #[arg(long, value_parser = ["stop", "skip"])]
    on_gap: Option<String>,
    /// Accept this setting on the target's topics although it keeps less than the source; may be
    /// repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_topic_setting)]
    topic_config: Vec<(String, String)>,
    #[command(flatten)]
    routes: RouteFlags,
    #[command(flatten)]
    store: StoreFlag,
    #[command(flatten)]
    to: ToFlags,
}

impl Migrate {
    pub(super) async fn run(self, source: ConsumerConfig, hook: SharedHook) -> Outcome {
        let (target, fetch) = (self.to.connect(hook)?, source.fetch.clone());
        with_admin(source, async |admin| {
            for topic in &self.topics {
                // A misspelt topic would otherwise be left out without a word.
                admin.partitions(topic).await?;
            }
            let admin = self.store.apply_to(admin);
            let in_properties = fetch.on_gap == Some(OnGap::Skip);
            let accepts_gaps = self.on_gap.as_ref().map_or(in_properties, |it| it == "skip");
            let migrator = Migrator::connect(admin, target).await?.topics(&self.topics);
            let migrator =
                migrator.fetch(fetch).accept_gaps(accepts_gaps).routes(self.routes.routes()?);
            let migrator = migrator.topic_config(self.topic_config.iter().cloned().collect());
            let groups = if self.all { migrator.groups().await? } else { self.groups.clone() };
            if groups.is_empty() {
                return Err(Failure::new("no group of the source has offsets to migrate"));
            }
            if let Some(unknown) = self.routes.renamed().find(|name| !groups.contains(name)) {
                return Err(Failure::usage(format!(
                    "--rename names {unknown:?}, which is not among the groups"
                )));
            }
            self.migrate_each(&migrator, &groups).await
        })
        .await
    }

    /// A group that is refused does not stop the others.
    async fn migrate_each(&self, migrator: &Migrator, groups: &[String]) -> Outcome {
        let mut table = Table::new(["GROUP", "TOPIC", "PARTITION", "SOURCE", "FROM", "TO"]);
        let mut failures = Vec::new();
        for group in groups {
            match self.migrate(migrator, group).await {
                Ok(Migration { positions, warnings, target_group, .. }) => {
                    if target_group != *group {
                        tracing::info!("group {group:?} is called {target_group:?} on the target");
                    }
                    warnings.iter().for_each(|it| tracing::warn!("group {group:?}: {it}"));
                    for (at, position) in positions {
                        let (from, to) = (or_dash(position.committed), position.translated);
                        table.push([group, &at.topic, &at.partition, &position.source, &from, &to]);
                    }
                }
                Err(error) => {
                    let reasons = describe(&error).replace('\n', "\n  ");
                    failures.push(format!("group {group:?} is not migrated:\n  {reasons}"));
                }
            }
        }
        if self.dry_run {
            tracing::info!("this is a dry run: nothing is changed");
        }
        let printed = if failures.len() < groups.len() { output::print(table) } else { Ok(()) };
        if failures.is_empty() { printed } else { Err(Failure::new(failures.join("\n"))) }
    }

    async fn migrate(&self, migrator: &Migrator, group: &str) -> Result<Migration, MigrateError> {
        let migration = migrator.plan(group).await?;
        if !self.dry_run {
            migrator.commit(&migration).await?;
        }
        Ok(migration)
    }
}

/// The error, and the flags that deal with it. Each remedy follows the first obstacle that has it.
pub(crate) fn describe(error: &MigrateError) -> String {
    let MigrateError::Refused(obstacles) = error else {
        return Failure::from(error.clone()).to_string();
    };
    let mut given = Vec::new();
    let lines = obstacles.iter().map(|(partition, obstacle)| {
        let remedy = obstacle.remedy().filter(|it| !given.contains(it));
        given.extend(remedy.clone());
        with_remedy(format!("{partition}: {obstacle}"), remedy)
    });
    Vec::from_iter(lines).join("\n")
}
