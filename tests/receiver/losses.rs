//! `receive -e`, `verify` and `reconcile` on a cluster that loses records.

use std::fs::{self, OpenOptions};
use std::ops::Range;
use std::path::PathBuf;
use std::process::Command;

use kafka08::client::{ProducerConfig, TopicPartition};
use kafka08_archive::json_lines;
use tempfile::TempDir;

use crate::client::support::{held, write_with};
use crate::harness::{Cluster, Process, Servers, Signal, run, wait_until};
use crate::program::support::{Ended, ended, kafka08, on_brokers};
use crate::status::{get, metrics_address};

/// What a record from [`values`] takes in a segment.
const RECORD_BYTES: u64 = 26 + 9;

/// Makes a test on a sandbox of each scenario, and one test that runs all on one real broker.
macro_rules! scenarios {
    ($($name:ident),+ $(,)?) => {
        mod sandbox {
            use super::{Cluster, Host, run};
            $(#[test]
            fn $name() {
                run(async || super::$name(&mut Host::Sandbox(Cluster::sandbox(1))).await);
            })+
        }

        #[test]
        #[ignore = "needs real servers"]
        fn a_real_broker_goes_through_every_fault() {
            run(async || {
                let servers = Servers::builder().set("zookeeper.session.timeout.ms", "3000");
                let mut host = Host::Real(servers.start().await);
                $(eprintln!("{}", stringify!($name)); $name(&mut host).await;)+
            });
        }
    };
}

scenarios!(
    a_truncation_fails_every_run_until_the_files_are_reconciled,
    a_truncation_between_runs_is_noticed_by_any_member,
    a_truncation_under_a_running_member_stops_it,
    a_truncation_of_unread_records_ends_the_drain,
    a_removed_file_is_a_loss_even_below_what_retention_has_left,
    a_topic_that_is_deleted_in_mid_drain_is_named_then_and_later,
    a_recreated_topic_is_received_beside_the_old_one,
);

/// A cluster of one broker that the test may crash.
enum Host {
    Sandbox(Cluster),
    Real(Servers),
}

/// A topic of one partition, a group, and a folder to work in.
struct Job {
    partition: TopicPartition,
    zookeeper: String,
    dir: TempDir,
}

impl Host {
    fn cluster(&self) -> &Cluster {
        match self {
            Self::Sandbox(cluster) => cluster,
            Self::Real(servers) => servers.cluster(),
        }
    }

    async fn job(&self, config: &[(&str, &str)]) -> Job {
        let topic = self.cluster().create_topic_with(1, 1, config).await;
        let zookeeper = self.cluster().zookeeper().to_owned();
        Job {
            partition: TopicPartition::new(topic, 0),
            zookeeper,
            dir: tempfile::tempdir().unwrap(),
        }
    }

    async fn write(&self, job: &Job, kind: &str, offsets: Range<i64>) {
        let by_hundreds = ProducerConfig::default().batch_records(Some(100));
        write_with(self.cluster(), by_hundreds, &job.partition, &values(kind, offsets)).await;
    }

    /// Crashes the broker, which comes back with only the first `kept` records of each job.
    async fn truncate(&mut self, jobs: &[&Job], kept: i64) {
        match self {
            Self::Sandbox(cluster) => {
                let sandbox = cluster.as_sandbox();
                sandbox.stop_broker(0).unwrap();
                for job in jobs {
                    sandbox.drop_offsets_from(job.topic(), 0, kept).unwrap();
                }
                sandbox.restart_broker(0).unwrap();
            }
            Self::Real(servers) => {
                servers.kill_broker(0);
                for job in jobs {
                    let segment =
                        servers.partition_folder(0, job.topic(), 0).join(format!("{:020}.log", 0));
                    let segment = OpenOptions::new().write(true).open(segment).unwrap();
                    segment.set_len(kept as u64 * RECORD_BYTES).unwrap();
                }
                servers.restart_broker(0).await;
            }
        }
        for job in jobs {
            self.wait_for_leader(job).await;
            assert_eq!(held(self.cluster(), &job.partition).await, 0..kept);
        }
    }

    async fn wait_for_leader(&self, job: &Job) {
        let has_leader = async || self.cluster().leader(job.topic(), 0).await.is_some();
        wait_until("the partition has a leader", has_leader).await;
    }

    async fn delete(&self, job: &Job) {
        let znodes = self.cluster().znodes();
        znodes.set(&format!("/admin/delete_topics/{}", job.topic()), "").await;
        let is_gone = async || znodes.children("/admin/delete_topics").await.is_empty();
        wait_until("the topic is deleted", is_gone).await;
    }

    /// Does what the expiry of a killed member's session would do in a while.
    async fn clear_dead_member(&self, job: &Job) {
        let (znodes, group) = (self.cluster().znodes(), format!("/consumers/{}", job.topic()));
        let mut parents = vec![format!("{group}/ids")];
        let topics = znodes.children(&format!("{group}/owners")).await;
        parents.extend(topics.iter().map(|topic| format!("{group}/owners/{topic}")));
        for parent in parents {
            for child in znodes.children(&parent).await {
                znodes.delete(&format!("{parent}/{child}")).await;
            }
        }
    }
}

impl Job {
    fn topic(&self) -> &str {
        &self.partition.topic
    }

    /// A command on this job's cluster. `TOPIC` stands for its topic, which names its group too.
    fn command(&self, arguments: &str) -> Command {
        let arguments = arguments.replace("TOPIC", self.topic());
        let mut command = kafka08(&format!("{arguments} --zookeeper {}", self.zookeeper));
        command.args(["-X", "batch.interval.ms=50", "-X", "spark.streaming.blockInterval=10"]);
        command.current_dir(&self.dir);
        command
    }

    async fn run(&self, arguments: &str) -> Ended {
        ended(self.command(arguments)).await
    }

    async fn drain(&self, flags: &str) -> Ended {
        self.run(&format!("receive -e -G TOPIC -t TOPIC {flags}")).await
    }

    fn files(&self) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.dir.path().join("out")).into_iter().flatten();
        let mut paths = Vec::from_iter(entries.map(|entry| entry.unwrap().path()));
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "jsonl"));
        paths.sort();
        paths
    }

    fn values_in_files(&self) -> Vec<String> {
        let text =
            String::from_iter(self.files().iter().map(|file| fs::read_to_string(file).unwrap()));
        let value = |line: &str| json_lines::read(line.as_bytes()).unwrap().value.unwrap().to_vec();
        text.lines().map(|line| String::from_utf8(value(line)).unwrap()).collect()
    }

    /// What another cluster holds once the folder `out` has been loaded into it.
    async fn loaded(&self) -> Vec<String> {
        let other = Cluster::sandbox(1);
        ended(on_brokers(&other, "produce -J out").current_dir(&self.dir)).await.text();
        ended(on_brokers(&other, &format!("consume -e -t {}", self.topic()))).await.lines()
    }
}

fn values(kind: &str, offsets: Range<i64>) -> Vec<String> {
    offsets.map(|offset| format!("{kind}-{offset:05}")).collect()
}

#[track_caller]
fn assert_finds(verified: Ended, finding: &str) {
    verified.assert(1, "not complete");
    let found = String::from_utf8_lossy(&verified.stdout);
    assert!(found.contains(finding), "expected {finding:?} in {found}");
}

async fn a_truncation_fails_every_run_until_the_files_are_reconciled(host: &mut Host) {
    let jobs = [host.job(&[]).await, host.job(&[]).await];
    let flags = ["--out out", "--out out --no-wal"];
    for (job, flags) in jobs.iter().zip(flags) {
        host.write(job, "old", 0..20).await;
        job.drain(flags).await.assert(0, "wrote 20 records");
    }
    host.truncate(&[&jobs[0], &jobs[1]], 10).await;
    for (job, flags) in jobs.iter().zip(flags) {
        job.drain(flags).await.assert(1, "lost offsets 10 to 19");
        host.write(job, "new", 10..25).await;
        for _ in 0..2 {
            let later = job.drain(flags).await;
            later.assert(1, "lost offsets 10 to 19");
            later.assert(1, "kafka08 reconcile");
        }
        assert_finds(job.run("verify out -t TOPIC").await, "truncation at offsets 10 to 19");

        let reconcile = "reconcile out -G TOPIC -t TOPIC";
        let plan = job.run(&format!("{reconcile} --dry-run")).await.lines();
        assert_eq!(Vec::from_iter(plan[1].split_whitespace().skip(1)), ["10", "10", "10"]);
        job.drain(flags).await.assert(1, "lost offsets 10 to 19");
        job.run(reconcile).await.assert(0, "superseded-");
        assert_finds(job.run("verify out -t TOPIC").await, "hole at offsets 10 to 24");

        job.drain(flags).await.assert(0, "wrote 15 records, offsets 10 to 24");
        let both = [values("old", 0..20), values("new", 10..25)].concat();
        assert_eq!((job.values_in_files(), job.loaded().await), (both.clone(), both));
        for verify in ["verify out -t TOPIC", "verify out -t TOPIC --no-contents"] {
            job.run(verify).await.assert(0, ": 25 records");
        }
        job.run(reconcile).await.assert(0, "have not diverged");

        fs::remove_file(&job.files()[0]).unwrap();
        assert_finds(job.run("verify out -t TOPIC").await, "loss at offsets 10 to 19");
    }
}

async fn a_truncation_between_runs_is_noticed_by_any_member(host: &mut Host) {
    let [longer, same_length] = [host.job(&[]).await, host.job(&[]).await];
    for job in [&longer, &same_length] {
        host.write(job, "old", 0..20).await;
        job.drain("--out out").await.assert(0, "wrote 20 records");
    }
    host.truncate(&[&longer, &same_length], 10).await;
    for (job, end) in [(&longer, 25), (&same_length, 20)] {
        host.write(job, "new", 10..end).await;
        // Before any run has put the truncation into a log.
        assert_finds(job.run("verify out -t TOPIC --no-contents").await, "difference at offset 19");
        job.run("consume -e -G TOPIC -t TOPIC").await.assert(1, "offset 19");
        for flags in ["--out other-machine", "--out plain --no-wal", "--out out"] {
            job.drain(flags).await.assert(1, "after offset 19 was read");
        }
        assert_eq!(job.values_in_files(), values("old", 0..20));
    }
}

async fn a_truncation_under_a_running_member_stops_it(host: &mut Host) {
    let job = host.job(&[]).await;
    host.write(&job, "old", 0..20).await;
    let receive = "receive -G TOPIC -t TOPIC --out out -X zookeeper.session.timeout.ms=60000";
    let mut member = Process::spawn(&mut job.command(receive));
    wait_until("all is written", async || job.values_in_files().len() == 20).await;
    // So that it does not see the partition while that is short.
    member.signal(Signal::Stop);
    host.truncate(&[&job], 10).await;
    host.write(&job, "new", 10..25).await;
    member.signal(Signal::Cont);
    Ended::of(&mut member).await.assert(1, "after offset 19 was read");
    assert_eq!(job.values_in_files(), values("old", 0..20));
}

async fn a_truncation_of_unread_records_ends_the_drain(host: &mut Host) {
    let job = host.job(&[]).await;
    host.write(&job, "old", 0..5000).await;
    let mut drain = start_slowly(&job, "-t TOPIC").await;
    drain.signal(Signal::Kill);
    drain.finish().await;
    host.clear_dead_member(&job).await;
    host.truncate(&[&job], 4000).await;
    for _ in 0..2 {
        job.drain("--out out").await.assert(1, "offsets 4000 to 4999 were lost");
    }
    assert_eq!(job.values_in_files(), values("old", 0..4000));
    assert_finds(job.run("verify out -t TOPIC").await, "loss at offsets 4000 to 4999");
}

async fn a_removed_file_is_a_loss_even_below_what_retention_has_left(host: &mut Host) {
    // A segment for each hundred records, and room for twenty segments.
    let job = host.job(&[("segment.bytes", "3500"), ("retention.bytes", "70000")]).await;
    host.write(&job, "old", 0..1000).await;
    job.drain("--out out").await.text();
    let first_files = job.files();
    for (start, end) in [(1000, 2000), (2000, 3000), (3000, 3500)] {
        host.write(&job, "old", start..end).await;
        job.drain("--out out").await.text();
    }
    if let Host::Sandbox(cluster) = host {
        cluster.as_sandbox().drop_offsets_before(job.topic(), 0, 1500).unwrap();
    }
    let has_run = async || held(host.cluster(), &job.partition).await.start == 1500;
    wait_until("retention has run", has_run).await;
    job.run("verify out -t TOPIC --contents").await.assert(0, "complete: 3500 records");
    first_files.iter().for_each(|file| fs::remove_file(file).unwrap());
    assert_finds(job.run("verify out -t TOPIC --contents").await, "loss at offsets 0 to 999");
}

/// A drain that has written its first file, and needs about a minute for 20,000 records.
async fn start_slowly(job: &Job, flags: &str) -> Process {
    let slowly =
        "--max-byte-rate 10000 -X fetch.message.max.bytes=1024 -X fetch.memory.bytes=65536";
    let receive = format!("receive -e -G TOPIC --out out {slowly} {flags}");
    let drain = Process::spawn(&mut job.command(&receive));
    let has_begun =
        async || job.values_in_files().iter().filter(|it| it.starts_with("old")).count() > 50;
    wait_until("the drain is under way", has_begun).await;
    drain
}

async fn a_topic_that_is_deleted_in_mid_drain_is_named_then_and_later(host: &mut Host) {
    for (flags, is_killed) in [("", false), ("--no-wal", false), ("", true)] {
        let (job, other) = (host.job(&[]).await, host.job(&[]).await);
        host.write(&job, "old", 0..20_000).await;
        host.write(&other, "own", 0..100).await;
        let both = format!("--include TOPIC,{}", other.topic());
        let mut drain = start_slowly(&job, &format!("{both} {flags}")).await;
        if is_killed {
            drain.signal(Signal::Kill);
            drain.finish().await;
            host.clear_dead_member(&job).await;
        }
        host.delete(&job).await;
        let unread = "to 19999 were deleted with their topic";
        if !is_killed {
            Ended::of(&mut drain).await.assert(1, unread);
        }
        assert_finds(job.run(&format!("verify out {both}")).await, "to 19999: in no file");

        let later = job.run(&format!("receive -e -G TOPIC --out out {both} {flags}")).await;
        let all = job.values_in_files();
        let count = |kind| all.iter().filter(|value| value.starts_with(kind)).count();
        later.assert(1, &format!("offsets {} {unread}", count("old")));
        assert_eq!(count("own"), 100);
        for topics in [&*both, "-t TOPIC"] {
            let loss = format!("loss at offsets {} to 19999", count("old"));
            assert_finds(job.run(&format!("verify out {topics}")).await, &loss);
        }
    }
}

async fn a_recreated_topic_is_received_beside_the_old_one(host: &mut Host) {
    let job = host.job(&[]).await;
    host.write(&job, "old", 0..20).await;
    job.drain("--out out").await.text();
    host.delete(&job).await;
    job.run("topic create TOPIC").await.text();
    host.write(&job, "new", 0..30).await;
    job.drain("--out out").await.assert(1, "an earlier topic of the same name");
    assert_finds(job.run("verify out -t TOPIC --no-contents").await, "difference at offset 19");

    job.run("reconcile out -G TOPIC -t TOPIC").await.text();
    job.drain("--out out").await.assert(0, "wrote 30 records");
    job.run("verify out -t TOPIC --contents").await.assert(0, "complete: 30 records");
    assert_eq!(job.loaded().await, [values("old", 0..20), values("new", 0..30)].concat());
}

#[test]
fn several_truncations_are_all_kept_and_loaded() {
    run(async || {
        for is_reconciled_each_time in [true, false] {
            let mut host = Host::Sandbox(Cluster::sandbox(1));
            let (job, mut written) = (host.job(&[]).await, Vec::new());
            job.drain("--out out").await.text();
            for (kind, offsets) in
                [("one", 0..20), ("two", 10..25), ("3rd", 15..30), ("4th", 5..8), ("5th", 6..40)]
            {
                host.truncate(&[&job], offsets.start).await;
                if is_reconciled_each_time {
                    job.run("reconcile out -G TOPIC -t TOPIC").await.text();
                }
                job.drain("--out out --on-gap skip").await;
                host.write(&job, kind, offsets.clone()).await;
                written.extend(values(kind, offsets));
                job.drain("--out out").await;
            }
            job.run("reconcile out -G TOPIC -t TOPIC").await.text();
            job.drain("--out out").await.text();
            job.run("verify out -t TOPIC --contents").await.assert(0, "complete: 40 records");
            let mut loaded = job.loaded().await;
            if !is_reconciled_each_time {
                loaded.sort();
                written.sort();
            }
            assert_eq!(loaded, written);
        }
    });
}

#[test]
fn reconciling_without_all_the_files_is_refused_or_recorded_as_a_loss() {
    run(async || {
        let mut host = Host::Sandbox(Cluster::sandbox(1));
        let job = host.job(&[]).await;
        for offsets in [0..15, 15..20] {
            host.write(&job, "old", offsets).await;
            job.drain("--out out").await.text();
        }
        fs::remove_file(job.files().pop().unwrap()).unwrap();
        host.truncate(&[&job], 10).await;
        host.write(&job, "new", 10..25).await;
        job.run("reconcile out -G other -t TOPIC").await.assert(1, "another group");
        job.run("reconcile out -G TOPIC -t TOPIC").await.assert(1, "offsets 15 to 19");
        job.run("reconcile out -G TOPIC -t TOPIC --on-gap skip").await.assert(0, "as lost");
        job.drain("--out out").await.assert(1, "offsets 15 to 19 were lost");
        assert_eq!(job.values_in_files(), [values("old", 0..15), values("new", 10..25)].concat());
        assert_finds(job.run("verify out -t TOPIC").await, "loss at offsets 15 to 19");
    });
}

#[test]
fn a_last_record_that_retention_has_removed_raises_no_alarm() {
    run(async || {
        let host = Host::Sandbox(Cluster::sandbox(1));
        let job = host.job(&[]).await;
        for offsets in [0..20, 20..30] {
            host.write(&job, "old", offsets.clone()).await;
            host.cluster().as_sandbox().drop_offsets_before(job.topic(), 0, offsets.start).unwrap();
            job.drain("--out out").await.text();
        }
        job.run("verify out -t TOPIC").await.assert(0, "complete: 30 records");
    });
}

#[test]
fn a_gap_is_remembered_even_if_the_group_is_reset_past_it() {
    run(async || {
        let host = Host::Sandbox(Cluster::sandbox(1));
        for flags in ["--out out", "--out out --no-wal"] {
            let job = host.job(&[]).await;
            job.drain(flags).await.text();
            host.write(&job, "old", 0..20).await;
            host.cluster().as_sandbox().drop_offsets_before(job.topic(), 0, 5).unwrap();
            job.drain(flags).await.assert(1, "offsets 0 to 4 were deleted");
            job.run("group reset TOPIC -t TOPIC --to beginning").await.text();
            job.drain(flags).await.assert(1, "offsets 0 to 4 were deleted");
            assert_finds(job.run("verify out -t TOPIC").await, "loss at offsets 0 to 4");
        }
    });
}

#[test]
fn a_deletion_is_remembered_even_if_nothing_of_the_topic_was_logged() {
    run(async || {
        let host = Host::Sandbox(Cluster::sandbox(1));
        let job = host.job(&[]).await;
        host.write(&job, "old", 0..20).await;
        let receive = "receive -G TOPIC -t TOPIC --out out --metrics 127.0.0.1:0 \
                       -X spark.streaming.receiver.maxRate=0.0001";
        let mut member = Process::spawn(&mut job.command(receive));
        let address = metrics_address(&member).await;
        let knows_the_end = |line: &str| line.starts_with("kafka08_end") && line.ends_with(" 20");
        wait_until("it has fetched", async || get(&address, "/metrics").lines().any(knows_the_end))
            .await;
        host.delete(&job).await;
        let owners = format!("/consumers/{0}/owners/{0}", job.topic());
        wait_until("it has let go", async || {
            host.cluster().znodes().children(&owners).await.is_empty()
        })
        .await;
        member.signal(Signal::Term);
        member.finish().await;
        job.drain("--out out").await.assert(1, "offsets 0 to 19 were deleted with their topic");
    });
}
