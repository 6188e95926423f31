//! `consume -G` commits only what the reader of its output has taken.
#![cfg(target_os = "linux")]

use std::fs::File;
use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use kafka08::client::TopicPartition;

use super::streams::Piped;
use super::support::*;
use crate::client::support::{new_partition, write};
use crate::harness::{Cluster, run, wait_until};
use crate::on_both;

on_both!(
    records_that_a_reader_leaves_behind_are_not_committed,
    a_slow_reader_gets_each_whole_record_committed,
    a_count_or_a_drain_ends_once_the_reader_has_taken_the_last_record,
    a_signal_commits_what_was_taken,
    the_next_owner_starts_at_the_first_record_that_was_not_taken,
);

/// With its newline.
const RECORD_BYTES: usize = 10;

#[derive(Clone, Copy, Debug)]
enum Channel {
    Pipe,
    Fifo,
    Socket,
}

struct Scene<'a> {
    cluster: &'a Cluster,
    partition: TopicPartition,
    group: String,
}

impl Channel {
    const ALL: [Self; 3] = [Self::Pipe, Self::Fifo, Self::Socket];

    /// The end to read from, and the end to write to.
    fn open(self) -> (File, OwnedFd) {
        let (reader, writer): (OwnedFd, OwnedFd) = match self {
            Self::Pipe => io::pipe().map(|(a, b)| (a.into(), b.into())).unwrap(),
            Self::Socket => UnixStream::pair().map(|(a, b)| (a.into(), b.into())).unwrap(),
            Self::Fifo => {
                let folder = tempfile::tempdir().unwrap();
                let path = folder.path().join("fifo");
                assert!(Command::new("mkfifo").arg(&path).status().unwrap().success());
                let _both = File::options().read(true).write(true).open(&path).unwrap();
                (File::open(&path).unwrap().into(), File::create(&path).unwrap().into())
            }
        };
        (reader.into(), writer)
    }
}

impl<'a> Scene<'a> {
    async fn new(cluster: &'a Cluster, records: usize) -> Self {
        let partition = new_partition(cluster).await;
        write(cluster, &partition, &Vec::from_iter((0..records).map(|n| format!("{n:09}")))).await;
        Self { cluster, partition, group: cluster.unique("group") }
    }

    fn command(&self, flags: &str) -> Command {
        let (group, topic) = (&self.group, &self.partition.topic);
        let often = "-X auto.commit.interval.ms=20";
        on_zookeeper(self.cluster, &format!("consume -G {group} -t {topic} {often} {flags}"))
    }

    /// Starts a member of a new group, and waits until it has written something.
    async fn start(&mut self, channel: Channel, flags: &str) -> (Piped, File) {
        self.group = self.cluster.unique("group");
        let (reader, writer) = channel.open();
        let member = Piped(self.command(flags).stdout(writer).spawn().unwrap());
        wait_until("it writes", async || rustix::io::ioctl_fionread(&reader).unwrap() > 0).await;
        (member, reader)
    }

    async fn committed(&self) -> usize {
        let path = format!("/consumers/{}/offsets/{}", self.group, self.partition);
        self.cluster.znodes().get(&path).await.unwrap().parse().unwrap()
    }

    async fn commits_exactly(&self, count: usize) {
        wait_until("it commits", async || self.committed().await >= count).await;
        assert_eq!(self.committed().await, count);
    }
}

fn take(reader: &mut File, bytes: usize) {
    reader.read_exact(&mut vec![0; bytes]).unwrap();
}

async fn records_that_a_reader_leaves_behind_are_not_committed(cluster: &Cluster) {
    let mut scene = Scene::new(cluster, 5000).await;
    for (channel, flags) in Channel::ALL.into_iter().zip(["", "-e", "-c 4000"]) {
        let (mut member, reader) = scene.start(channel, flags).await;
        drop(reader);
        assert_eq!((member.code().await, scene.committed().await), (Some(0), 0), "{channel:?}");
    }
}

async fn a_slow_reader_gets_each_whole_record_committed(cluster: &Cluster) {
    // More than a pipe holds, so that the member is blocked in a write.
    let mut scene = Scene::new(cluster, 18_000).await;
    for channel in Channel::ALL {
        let (_member, mut reader) = scene.start(channel, "").await;
        take(&mut reader, 7 * RECORD_BYTES + 9);
        scene.commits_exactly(7).await;
        take(&mut reader, 1 + 9000 * RECORD_BYTES);
        scene.commits_exactly(9008).await;
    }
}

async fn a_count_or_a_drain_ends_once_the_reader_has_taken_the_last_record(cluster: &Cluster) {
    let mut scene = Scene::new(cluster, 100).await;
    for (flags, count) in [("-e", 100), ("-c 60", 60)] {
        let (mut member, mut reader) = scene.start(Channel::Pipe, flags).await;
        take(&mut reader, 50 * RECORD_BYTES);
        scene.commits_exactly(50).await;
        assert!(member.0.try_wait().unwrap().is_none());
        take(&mut reader, (count - 50) * RECORD_BYTES);
        assert_eq!((member.code().await, scene.committed().await), (Some(0), count));
    }
    // As in `consume -c 1 | read line`, which must not get the same record for ever.
    for channel in [Channel::Pipe, Channel::Socket] {
        let (mut member, mut reader) = scene.start(channel, "-c 1").await;
        take(&mut reader, RECORD_BYTES);
        drop(reader);
        assert_eq!((member.code().await, scene.committed().await), (Some(0), 1), "{channel:?}");
    }
}

async fn a_signal_commits_what_was_taken(cluster: &Cluster) {
    let mut scene = Scene::new(cluster, 100).await;
    for (taken, code) in [(30, 1), (100, 0)] {
        let (mut member, mut reader) = scene.start(Channel::Pipe, "").await;
        member.signal("TERM");
        take(&mut reader, taken * RECORD_BYTES);
        assert_eq!((member.code().await, scene.committed().await), (Some(code), taken));
    }
}

async fn the_next_owner_starts_at_the_first_record_that_was_not_taken(cluster: &Cluster) {
    let mut scene = Scene::new(cluster, 100).await;
    let (_stalled, mut reader) = scene.start(Channel::Pipe, "-X consumer.id=b").await;
    take(&mut reader, 30 * RECORD_BYTES);
    let rest = ended(scene.command("-X consumer.id=a -e")).await.lines();
    assert_eq!(rest, Vec::from_iter((30..100).map(|n| format!("{n:09}"))));
}

#[test]
fn what_a_reader_took_just_before_it_died_is_not_committed() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let mut scene = Scene::new(&cluster, 100).await;
        let (mut member, mut reader) = scene.start(Channel::Pipe, "").await;
        take(&mut reader, 30 * RECORD_BYTES);
        scene.commits_exactly(30).await;
        member.signal("STOP");
        take(&mut reader, 70 * RECORD_BYTES);
        drop(reader);
        member.signal("CONT");
        assert_eq!((member.code().await, scene.committed().await), (Some(0), 30));
    });
}

#[test]
fn a_socket_that_does_not_tell_what_was_taken_is_refused() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let scene = Scene::new(&cluster, 1).await;
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let socket = OwnedFd::from(TcpStream::connect(listener.local_addr().unwrap()).unwrap());
        let member = scene.command("-e").stdout(socket).stderr(Stdio::null()).spawn();
        assert_eq!(Piped(member.unwrap()).code().await, Some(2));
        assert_eq!(cluster.znodes().get(&format!("/consumers/{}", scene.group)).await, None);
    });
}
