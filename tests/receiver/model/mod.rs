//! Runs `receive`, `verify` and `reconcile` through random sequences of faults, beside a model.
//!
//! Exit 0 must mean that every record is in the files, and exit 1 must have a true cause. The model
//! excuses only records that came and went without any trace that a client could see.
//!
//! `KAFKA08_SEEDS=FROM..TO` chooses the seeds, and `KAFKA08_PROGRAM` another build of the program. A
//! seed fixes the steps, but not how far a running member has got when each is taken.

mod cluster;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;
use std::{env, fs};

use kafka08::protocol::Codec;
use kafka08_archive::json_lines;
use kafka08_receiver::log;
use tempfile::TempDir;

use self::cluster::{BROKERS, Fate, Model, Partition, TOPICS};
use crate::harness::{Process, Signal, run, wait_until};
use crate::program::support::{Ended, ended};

const STEPS: usize = 14;
/// Seeds in which a partition is truncated, and the file that would show it is removed.
const TRUNCATED_WITHOUT_FILE: [u64; 2] = [10104, 10232];
const QUICK: &str = "-X batch.interval.ms=20 -X spark.streaming.blockInterval=5 \
                     -X retry.backoff.ms=10 -X fetch.wait.max.ms=20";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    Write,
    Truncate,
    Expire,
    DeleteOrRecreate,
    LoseLeader,
    ExpireSession,
    RemoveFile,
    StartOrTerminate,
    StartOrKill,
    Check,
}

/// A `receive` that is running while the steps are taken.
struct Member {
    process: Process,
    is_drain: bool,
    /// What was owed, how many records had been written, and where the log stood, at its start.
    owed: BTreeSet<usize>,
    written: usize,
    logged: BTreeMap<Partition, (usize, i64)>,
}

struct Episode {
    random: fastrand::Rng,
    model: Model,
    dir: TempDir,
    member: Option<Member>,
    /// Every record that has ever been in a file.
    received: BTreeSet<usize>,
    /// Whether a partition was truncated or a topic recreated since the last reconciliation.
    has_diverged: bool,
    /// Whether a loss can no longer be ruled out: `reconcile` was told to record what it could not
    /// account for, or a topic was deleted under a drain that may not have learnt its end.
    may_have_lost: bool,
    /// The partitions in which the group has an offset for the present topic.
    positioned: BTreeSet<Partition>,
    trace: Vec<String>,
}

#[test]
fn exit_0_means_that_every_record_is_in_the_files_and_exit_1_has_a_cause() {
    for seed in crate::harness::seeds_or((0..12).chain(TRUNCATED_WITHOUT_FILE)) {
        eprintln!("seed {seed}");
        run(async move || Episode::new(seed).play().await);
    }
}

impl Episode {
    fn new(seed: u64) -> Self {
        Self {
            random: fastrand::Rng::with_seed(seed),
            model: Model::new(),
            dir: tempfile::tempdir().unwrap(),
            member: None,
            received: BTreeSet::new(),
            has_diverged: false,
            may_have_lost: false,
            positioned: BTreeSet::new(),
            trace: Vec::new(),
        }
    }

    async fn play(mut self) {
        use Step::*;
        // After one loss every run fails, so most episodes leave out most kinds of fault.
        let faults =
            [Truncate, Truncate, Expire, DeleteOrRecreate, LoseLeader, ExpireSession, RemoveFile];
        let mut steps = vec![Write, Write, Check, Check, StartOrTerminate, StartOrKill];
        for fault in faults {
            steps.extend([fault; 2].iter().filter(|_| self.random.u8(..4) == 0));
        }
        fs::create_dir(self.dir.path().join("out")).unwrap();
        for partition in self.model.partitions() {
            self.model.write(partition, 10, Codec::None);
        }
        for _ in 0..STEPS {
            let step = self.random.choice(&steps).copied().unwrap();
            self.take(step).await;
        }
        self.take(Check).await;
    }

    async fn take(&mut self, step: Step) {
        let partition @ (topic, number) = self.random.choice(self.model.partitions()).unwrap();
        let Range { start, end } = self.model.sandbox.offsets(topic, number).unwrap();
        let (offset, count, coin) =
            (self.random.i64(start..=end), self.random.usize(..40), self.random.bool());
        self.trace
            .push(format!("{step:?}: {partition:?} {start}..{end}, {offset}, {count}, {coin}"));
        match step {
            Step::Write => self.model.write(
                partition,
                count + 1,
                if coin { Codec::Snappy } else { Codec::None },
            ),
            Step::Truncate => {
                self.model.truncate(partition, offset, if coin { count } else { 0 });
                self.has_diverged = true;
            }
            Step::Expire => {
                self.model.expire(partition, offset, self.positioned.contains(&partition))
            }
            Step::DeleteOrRecreate => {
                let topic = TOPICS[1].0;
                if !self.model.deleted.contains(topic) {
                    self.model.delete(topic);
                    self.may_have_lost |=
                        self.member.as_ref().is_some_and(|member| member.is_drain);
                    self.positioned.retain(|partition| partition.0 != topic);
                }
                if coin {
                    self.model.recreate(topic);
                    self.model.write((topic, 0), count + 1, Codec::None);
                    self.has_diverged = true;
                }
            }
            Step::LoseLeader if coin => self.model.sandbox.remove_leader(topic, number).unwrap(),
            Step::LoseLeader => {
                self.model.sandbox.move_leader(topic, number, count as i32 % BROKERS).unwrap()
            }
            Step::ExpireSession => self.expire_sessions(),
            Step::RemoveFile => {
                // Listed before they are read, or a file that a running member publishes between
                // the two could be removed without its records being counted as received.
                let files = self.files();
                self.read_files();
                if !files.is_empty() {
                    fs::remove_file(&files[count % files.len()]).unwrap();
                }
            }
            Step::StartOrTerminate | Step::StartOrKill if self.member.is_none() => {
                self.start(coin).await
            }
            Step::StartOrTerminate => self.end_member(Some(Signal::Term)).await,
            Step::StartOrKill => self.end_member(Some(Signal::Kill)).await,
            Step::Check => self.check(coin).await,
        }
    }

    /// Starts a slow member, and returns once it has logged something or has nothing to do.
    async fn start(&mut self, is_drain: bool) {
        self.elect_leaders();
        let slowly = "-X spark.streaming.receiver.maxRate=300 -X fetch.message.max.bytes=1024";
        self.spawn(is_drain, slowly);
        let before = self.logged();
        wait_until("the member is under way", async || {
            let is_at_end = |&(topic, number): &Partition| {
                let stored =
                    self.model.sandbox.znode(&format!("/consumers/g/offsets/{topic}/{number}"));
                let end = self.model.sandbox.offsets(topic, number).unwrap().end;
                stored.is_some_and(|stored| stored.text() == end.to_string())
            };
            let has_joined = !self.model.sandbox.znode_children("/consumers/g/ids").is_empty();
            let is_idle = has_joined && self.model.partitions().iter().all(is_at_end);
            is_idle
                || self.logged() != before
                || self.member.as_mut().unwrap().process.status().is_some()
        })
        .await;
    }

    fn spawn(&mut self, is_drain: bool, flags: &str) {
        let drain = if is_drain { "-e" } else { "" };
        let (owed, written, logged) = (self.model.owed(), self.model.records.len(), self.logged());
        let process =
            Process::spawn(&mut self.command(&format!("receive -G g --out out {drain} {flags}")));
        self.member = Some(Member { process, is_drain, owed, written, logged });
    }

    /// Ends the member with `signal`, or waits for a drain to end, and judges its exit code.
    async fn end_member(&mut self, signal: Option<Signal>) {
        let Some(mut member) = self.member.take() else { return };
        let signal = signal.or((!member.is_drain).then_some(Signal::Term));
        match signal {
            Some(signal) => member.process.signal_if_running(signal),
            None => self.elect_leaders(),
        }
        let run = Ended::of(&mut member.process).await;
        self.trace.push(format!("  receive: {:?} {}", run.code, run.stderr));
        self.expire_sessions();
        self.read_files();
        self.note_what_it_has_seen(&member);
        match run.code {
            Some(0) => {
                let in_log = log::check(self.dir.path().join("out/.wal")).unwrap().records;
                self.require(in_log == 0, "receive exited 0 with records only in its log");
                let still_owed = self.model.owed();
                let missing = Vec::from_iter(
                    member.owed.difference(&self.received).filter(|it| still_owed.contains(it)),
                );
                if member.is_drain {
                    self.require(
                        missing.is_empty(),
                        &format!("the drain exited 0 without {missing:?}"),
                    );
                }
            }
            Some(1) if member.is_drain && signal.is_some() => {}
            Some(1) => {
                let is_lost = |index: usize| {
                    self.model.records[index].fate != Fate::Held && !self.received.contains(&index)
                };
                let has_cause = (0..self.model.records.len()).any(is_lost)
                    || self.has_diverged
                    || self.may_have_lost;
                self.require(has_cause, "receive exited 1 with no cause");
            }
            code => {
                self.require(code.is_none() && signal.is_some(), "receive ended in another way")
            }
        }
    }

    /// A member that has logged a record has also been told where that partition ended.
    fn note_what_it_has_seen(&mut self, member: &Member) {
        for (partition, (rewrites, next)) in self.logged() {
            let (rewrites_before, next_before) = member.logged[&partition];
            if rewrites == rewrites_before && next > next_before && !self.has_diverged {
                self.positioned.insert(partition);
                let earlier = self.model.records[..member.written].iter_mut();
                let held = earlier
                    .filter(|record| (record.partition, record.fate) == (partition, Fate::Held));
                held.for_each(|record| record.is_known = true);
            }
        }
    }

    /// Drains and verifies, and then does what the manual tells an operator to do about a failure.
    async fn check(&mut self, is_repaired: bool) {
        self.end_member(None).await;
        self.drain_and_verify("").await;
        if !is_repaired {
            return;
        }
        if self.has_diverged {
            let mut run = self.run("reconcile out -G g").await;
            if run.code != Some(0) {
                let in_files = self.read_files();
                let is_doubtful = |(index, record): (usize, &cluster::Record)| {
                    record.fate == Fate::Expired
                        || (!in_files.contains(&index)
                            && (record.fate != Fate::Held || self.received.contains(&index)))
                };
                let has_cause = self.model.records.iter().enumerate().any(is_doubtful);
                self.require(
                    has_cause && run.stderr.contains("--on-gap skip"),
                    "reconcile failed with no cause",
                );
                run = self.run("reconcile out -G g --on-gap skip").await;
                self.may_have_lost = true;
            }
            self.require(run.code == Some(0), "reconcile failed");
            // A topic that was recreated and then deleted again cannot be compared with anything.
            self.has_diverged = !self.model.deleted.is_empty();
        }
        self.drain_and_verify("--on-gap skip").await;
        let missing = Vec::from_iter((0..self.model.records.len()).filter(|index| {
            self.model.records[*index].fate == Fate::Held && !self.received.contains(index)
        }));
        self.require(missing.is_empty(), &format!("there was no way on to {missing:?}"));
    }

    async fn drain_and_verify(&mut self, flags: &str) {
        self.spawn(true, flags);
        self.end_member(None).await;
        self.model.records.iter_mut().for_each(|record| record.is_known |= record.leaves_gap);
        let contents = if self.random.bool() { "" } else { "--no-contents" };
        let run = self.run(&format!("verify out {contents}")).await;
        let in_files = self.read_files();
        if run.code == Some(0) {
            let owed = &self.model.owed() | &self.received;
            let missing = Vec::from_iter(owed.difference(&in_files));
            self.require(missing.is_empty(), &format!("verify exited 0 without {missing:?}"));
        } else {
            let has_cause = in_files.len() < self.model.records.len()
                || self.has_diverged
                || self.may_have_lost;
            self.require(run.code == Some(1) && has_cause, "verify failed with no cause");
        }
    }

    fn elect_leaders(&self) {
        for (topic, number) in self.model.partitions() {
            if self.model.sandbox.leader(topic, number).unwrap().is_none() {
                self.model.sandbox.move_leader(topic, number, 0).unwrap();
            }
        }
    }

    fn expire_sessions(&self) {
        for session in self.model.sandbox.sessions() {
            // It may have been closed meanwhile.
            let _ = self.model.sandbox.expire_session(session);
        }
    }

    /// For each partition, how often it was rewritten and the next offset in the log.
    fn logged(&self) -> BTreeMap<Partition, (usize, i64)> {
        let in_log = log::check(self.dir.path().join("out/.wal"))
            .map(|log| log.uncommitted)
            .unwrap_or_default();
        let all =
            TOPICS.iter().flat_map(|&(topic, count)| (0..count).map(move |number| (topic, number)));
        all.map(|partition| {
            let found = in_log.iter().find(|(each, _)| (&*each.topic, each.partition) == partition);
            let rewrites = self.model.rewrites.get(&partition).copied().unwrap_or(0);
            (partition, (rewrites, found.map_or(0, |(_, offsets)| offsets.end)))
        })
        .collect()
    }

    fn files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.dir.path().join("out")).unwrap();
        let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
        paths.sort();
        paths
    }

    /// The records that are in the files now.
    fn read_files(&mut self) -> BTreeSet<usize> {
        let text =
            String::from_iter(self.files().iter().map(|file| fs::read_to_string(file).unwrap()));
        let index = |line: &str| {
            let value = json_lines::read(line.as_bytes()).unwrap().value.unwrap();
            str::from_utf8(&value).unwrap().parse::<usize>().unwrap()
        };
        let in_files = BTreeSet::from_iter(text.lines().map(index));
        self.received.extend(&in_files);
        in_files
    }

    fn command(&self, arguments: &str) -> Command {
        let program = env::var_os("KAFKA08_PROGRAM");
        let mut command =
            Command::new(program.unwrap_or_else(|| env!("CARGO_BIN_EXE_kafka08-tested").into()));
        command.args(arguments.split_whitespace().chain(QUICK.split_whitespace()));
        command.args(["--include", ".*", "--zookeeper", &self.model.sandbox.zookeeper()]);
        command.current_dir(&self.dir);
        command
    }

    async fn run(&mut self, arguments: &str) -> Ended {
        let run = ended(self.command(arguments)).await;
        let stdout = String::from_utf8_lossy(&run.stdout);
        self.trace.push(format!("  {arguments}: {:?} {stdout} {}", run.code, run.stderr));
        run
    }

    #[track_caller]
    fn require(&self, holds: bool, otherwise: &str) {
        assert!(holds, "{}\n{otherwise}", self.trace.join("\n"));
    }
}
