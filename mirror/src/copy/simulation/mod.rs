//! Members that mirror one partition on virtual time, against a model of the broker's rules, while
//! `mirror -e`, `verify` and `group migrate` run again and again.
//!
//! Each seed picks a scenario and a run of faults. `KAFKA08_SEEDS=FROM..TO` runs other seeds.

mod broker;
mod commands;
mod member;
mod network;
mod scenario;
mod source;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use kafka08_client::LossCause;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::broker::{Broker, PRODUCER_EXPIRY};
use self::commands::{Command, KINDS, Kind};
use self::member::Member;
use self::network::Network;
use self::scenario::{SCENARIOS, Scenario};
use self::source::Source;
use super::batch::TopicRules;
use super::resume::Policy;
use crate::state::{Entry, TopicState};
use crate::target::{TargetTopic, TopicId};
use crate::{CopyError, Refusal};

const SESSION_TIMEOUT: Duration = Duration::from_secs(6);
const STEPS: usize = 60;

/// All that outlives a member.
struct World {
    rng: Rng,
    /// Whether requests fail, and are delayed for long.
    has_faults: bool,
    rules: TopicRules,
    is_compacted: bool,
    sources: [Source; 2],
    /// The leader of the target's topic, if there is such a topic.
    broker: Option<Broker>,
    absent_until: Instant,
    throttled_until: Instant,
    state: Vec<Entry>,
    /// What has stopped members, each with the member's source.
    refusals: Vec<(usize, CopyError)>,
}

type SharedWorld = Arc<Mutex<World>>;

/// How often each command has failed and succeeded.
type Outcomes = BTreeMap<(Kind, bool), usize>;

/// One seed's run.
struct Run {
    world: SharedWorld,
    rng: Rng,
    scenario: Scenario,
    policy: Policy,
    /// The partition's owner for each source that is being mirrored.
    owners: Vec<Member>,
    former_owners: Vec<Member>,
    commands: Vec<Command>,
}

#[test]
fn every_record_arrives_once_and_in_order_or_is_reported() {
    let seeds = std::env::var("KAFKA08_SEEDS").unwrap_or_else(|_| "0..90".to_owned());
    let (from, to) = seeds.split_once("..").expect("KAFKA08_SEEDS is FROM..TO");
    let (mut outcomes, mut problems) = (Outcomes::new(), Vec::new());
    let seeds = from.parse::<u64>().unwrap()..to.parse().unwrap();
    for seed in seeds.clone() {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        let scenario = SCENARIOS[seed as usize % SCENARIOS.len()];
        let run = async { Run::new(seed, scenario).simulate(&mut outcomes).await };
        if let Err(problem) = runtime.block_on(run) {
            problems.push(format!("seed {seed}, {scenario:?}: {problem}"));
        }
    }
    println!("{outcomes:?}");
    assert!(problems.is_empty(), "{}", problems.join("\n"));
    // A command that never succeeded would pass every check.
    assert!(seeds.count() < SCENARIOS.len() || outcomes.len() == 2 * KINDS.len());
}

impl World {
    fn is_fault(&mut self, one_in: u32) -> bool {
        self.has_faults && self.rng.u32(..one_in) == 0
    }

    /// How long a message takes one way. It is always well below the producer's expiry.
    fn delay(&mut self, is_faulty: bool) -> Duration {
        let longest = if is_faulty && self.is_fault(8) { 20_000 } else { 30 };
        Duration::from_millis(self.rng.u64(1..longest))
    }

    /// Returns whether the target has the topic now.
    fn create_topic(&mut self) -> bool {
        let Self { rng, broker, .. } = self;
        if broker.is_none() && self.absent_until <= Instant::now() {
            let id = TopicId(rng.u128(1..));
            *broker = Some(Broker::new(id, rng.usize(250..450), rng.u8(..4) == 0));
        }
        broker.is_some()
    }

    /// Sets the group's offset if a refusal says to. Returns whether one did.
    fn follow_advice(&mut self) -> bool {
        let count = self.refusals.len();
        self.refusals.retain(|(source, error)| match error {
            CopyError::Refused(_, Refusal::Unaccounted { expected, .. }) => {
                self.sources[*source].group_offset = *expected;
                false
            }
            _ => true,
        });
        self.refusals.len() < count
    }
}

impl Run {
    fn new(seed: u64, scenario: Scenario) -> Self {
        let mut rng = Rng::with_seed(seed);
        let first_offset = rng.i64(0..3) * 100;
        let mut world = World {
            rng: rng.fork(),
            has_faults: true,
            rules: TopicRules {
                max_batch_bytes: 400,
                is_compacted: scenario == Scenario::Rejected,
                times: <_>::default(),
            },
            is_compacted: scenario.is_compacted(),
            sources: [0, 1].map(|it| Source::new(it, first_offset, scenario.has_heartbeats())),
            broker: None,
            absent_until: Instant::now(),
            throttled_until: Instant::now(),
            state: Vec::new(),
            refusals: Vec::new(),
        };
        match scenario {
            Scenario::Loaded => scenario::load(&mut world, &mut rng),
            Scenario::OtherWriter => assert!(world.create_topic()),
            _ => {}
        }
        let (world, policy) = (Arc::new(Mutex::new(world)), scenario.policy(&mut rng));
        let (owners, former_owners, commands) = Default::default();
        Self { world, rng, scenario, policy, owners, former_owners, commands }
    }

    async fn simulate(mut self, outcomes: &mut Outcomes) -> Result<(), String> {
        self.owners.push(self.claim(0));
        // In a quarter of the runs the two sources race for a new topic.
        let is_race = self.scenario == Scenario::TwoSources && self.rng.u8(..4) == 0;
        let special_step = if is_race { 0 } else { self.rng.usize(..STEPS) };
        for step in 0..STEPS {
            self.scenario.disturb(&mut self.world.lock(), &mut self.rng, step == special_step);
            if step == special_step {
                self.change_members().await;
            }
            self.run_commands(outcomes).await?;
            self.disturb_members().await;
            sleep(Duration::from_millis(self.rng.u64(..300))).await;
        }

        self.world.lock().has_faults = false;
        sleep(PRODUCER_EXPIRY * 4).await;
        // One more record and one more owner, to which any damage must show.
        self.world.lock().sources.iter_mut().for_each(|it| it.produce(&mut self.rng, false));
        for _ in 0..2 {
            self.world.lock().follow_advice();
            self.restart_owners();
            sleep(PRODUCER_EXPIRY).await;
        }
        for (source, kind) in (0..self.owners.len()).flat_map(|it| KINDS.map(|kind| (it, kind))) {
            let command = Command::start(kind, Network::new(&self.world, source, false));
            if let Err(failure) = command.finish(&self.policy).await?
                && self.scenario.ends_well()
            {
                return Err(format!("{kind:?} fails on a whole copy: {failure}"));
            }
        }
        self.check(&self.world.lock())
    }

    fn claim(&self, source: usize) -> Member {
        Member::claim(&self.world, source, &self.policy)
    }

    /// A killed member's requests are still on their way.
    fn restart_owners(&mut self) {
        self.owners = (0..self.owners.len()).map(|source| self.claim(source)).collect();
    }

    /// What the members see of the scenario's special step.
    async fn change_members(&mut self) {
        match self.scenario {
            // The owner sleeps through it, and ZooKeeper never tells it.
            Scenario::SourceRecreated => self.owners[0].freeze_for(Duration::from_secs(1)),
            Scenario::TwoSources => self.owners.push(self.claim(1)),
            Scenario::Upgraded => {
                (self.owners, self.former_owners, self.commands) = Default::default();
                sleep(PRODUCER_EXPIRY).await;
                let mut world = self.world.lock();
                world.state.clear();
                world.sources[0].stored.history.iter_mut().for_each(|it| it.topic_id = None);
                drop(world);
                self.owners = vec![self.claim(0), self.claim(1)];
            }
            _ => {}
        }
    }

    async fn disturb_members(&mut self) {
        if self.world.lock().follow_advice() {
            self.restart_owners();
        }
        match self.rng.u8(..16) {
            0 | 1 => self.restart_owners(),
            2 | 3 => {
                let source = self.rng.usize(..self.owners.len());
                let time = PRODUCER_EXPIRY.mul_f64(self.rng.f64() * 3.0) + SESSION_TIMEOUT;
                self.owners[source].freeze_for(time);
                sleep(SESSION_TIMEOUT).await;
                let successor = self.claim(source);
                let frozen = std::mem::replace(&mut self.owners[source], successor);
                self.former_owners.push(frozen.lose_session());
            }
            4 => self.world.lock().broker.iter_mut().for_each(Broker::fail_over),
            5 => sleep(PRODUCER_EXPIRY * 2).await,
            6 => {
                let delay = Duration::from_millis(self.rng.u64(..15_000));
                self.world.lock().throttled_until = Instant::now() + delay;
            }
            // A calm spell lets the mirror catch up, so that commands have successes to lose.
            7 | 8 => {
                self.world.lock().has_faults = false;
                sleep(SESSION_TIMEOUT * 4).await;
                self.world.lock().has_faults = true;
            }
            _ => {}
        }
    }

    /// Lets some commands take their last look, and starts another.
    async fn run_commands(&mut self, outcomes: &mut Outcomes) -> Result<(), String> {
        let is_due = |command: &mut Command| command.awaits_last_look() && self.rng.bool();
        for command in Vec::from_iter(self.commands.extract_if(.., is_due)) {
            let kind = command.kind;
            *outcomes.entry((kind, command.finish(&self.policy).await?.is_ok())).or_default() += 1;
        }
        let network = Network::new(&self.world, self.rng.usize(..self.owners.len()), false);
        self.commands.push(Command::start(KINDS[self.rng.usize(..KINDS.len())], network));
        Ok(())
    }

    /// Checks the target's log against the source whose copy it is said to be.
    fn check(&self, world: &World) -> Result<(), String> {
        let Self { scenario, policy, .. } = self;
        let mut errors = world.refusals.iter().map(|(_, error)| error);
        if let Some(error) = errors.find(|error| !scenario.explains(error, world, policy)) {
            return Err(format!("it failed: {error}"));
        }
        let broker = world.broker.as_ref().ok_or("the target has no topic")?;
        let topic = TargetTopic { id: broker.id, partitions: 1 };
        let Some(origin) = TopicState::new(topic, world.state.clone()).origin else {
            return (!world.refusals.is_empty()).then_some(()).ok_or("there is no origin".into());
        };
        let owner = origin.cluster.ctime as usize;
        let source = &world.sources[owner];

        let mut copied = BTreeMap::new();
        for (place, record) in broker.ever_visible().filter(|(_, record)| !record.is_anothers()) {
            let Some(offset) = record.source_offset else {
                // A mirror that was stopped while it padded an emptied partition leaves some.
                if *scenario == Scenario::TargetLoss && !world.refusals.is_empty() {
                    continue;
                }
                return Err(format!("padding is left at {place}"));
            };
            if copied.last_key_value().is_some_and(|(last, _)| *last >= offset) {
                return Err(format!("offset {offset} is repeated or out of order at {place}"));
            }
            if !source.has_ever_had(&origin, offset, &record.key, &record.value) {
                return Err(format!("offset {offset} was changed, or is another topic's"));
            }
            if policy.keeps_offsets && place != offset && world.refusals.is_empty() {
                return Err(format!("offset {offset} became {place}"));
            }
            copied.insert(offset, &record.value);
        }
        if *scenario == Scenario::OtherWriter {
            let batches = broker.batches_behind_another();
            let is_sound = !world.refusals.is_empty() && batches <= 1;
            return is_sound
                .then_some(())
                .ok_or(format!("{batches} batches follow another's record"));
        }
        if world.refusals.iter().any(|(stopped, error)| {
            *stopped == owner && !matches!(error, CopyError::OtherSource { .. })
        }) {
            return Ok(());
        }

        let history = source.history().ok_or("there is no history")?;
        if let Some(skip) = history.skipped.iter().find(|skip| !scenario.may_skip(skip.cause)) {
            return Err(format!("it {skip}"));
        }
        let first = broker.first_copied.unwrap_or(i64::MAX).min(history.first_offset);
        for (offset, (_, value)) in source.records(first..source.held.end) {
            let is_reported = history.skipped.iter().any(|skip| {
                skip.offsets.contains(&offset)
                    || (skip.cause == LossCause::OffsetsReused && offset < skip.offsets.start)
            });
            if copied.get(&offset).is_none_or(|copy| copy.as_ref() != Some(value)) && !is_reported {
                return Err(format!("offset {offset} is missing, and that is not reported"));
            }
        }
        // Otherwise retention had moved the source's start when the copy began, or a load began it.
        let may_begin_later =
            source.held.start > source.first_offset() || *scenario == Scenario::Loaded;
        match may_begin_later || history.first_offset == source.first_offset() {
            true => Ok(()),
            false => Err(format!("it began at {}", history.first_offset)),
        }
    }
}
