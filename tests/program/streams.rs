//! Readers of the program's output that stall or leave, and input whose lines never end.
#![cfg(target_os = "linux")]

use std::io::{self, Read};
use std::process::{Child, Command, Stdio};

use super::support::*;
use crate::client::support::{new_partition, write};
use crate::harness::{Cluster, run, wait_for, wait_until};

/// A child whose pipes the test handles itself. It is killed when this is dropped.
pub(super) struct Piped(pub(super) Child);

impl Piped {
    pub(super) fn signal(&self, name: &str) {
        let kill = format!("kill -s {name} {}", self.0.id());
        assert!(Command::new("bash").args(["-c", &kill]).status().unwrap().success());
    }

    pub(super) async fn code(&mut self) -> Option<i32> {
        wait_for("it exits", async || self.0.try_wait().unwrap()).await.code()
    }
}

impl Drop for Piped {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn an_idle_read_ends_when_the_reader_of_its_output_has_gone() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        write(&cluster, &partition, &["a"]).await;
        for flags in ["", "-G g -X auto.commit.interval.ms=20"] {
            let arguments = format!("consume -t {} {flags}", partition.topic);
            let mut command = on_zookeeper(&cluster, &arguments);
            let mut consume = Piped(command.stdout(Stdio::piped()).spawn().unwrap());
            let mut reader = consume.0.stdout.take().unwrap();
            reader.read_exact(&mut [0; 2]).unwrap();
            let offset = format!("/consumers/g/offsets/{partition}");
            let is_committed = async || cluster.znodes().get(&offset).await.unwrap() == "1";
            wait_until("it is idle", async || flags.is_empty() || is_committed().await).await;
            drop(reader);
            assert_eq!(consume.code().await, Some(0));
        }
        assert!(cluster.znodes().children("/consumers/g/ids").await.is_empty());
    });
}

#[test]
fn a_signal_ends_a_command_whose_output_and_errors_are_not_read() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        write(&cluster, &partition, &["x".repeat(3 << 20)]).await;
        let (unread, pipe) = io::pipe().unwrap();
        let mut command = on_brokers(&cluster, &format!("consume -t {}", partition.topic));
        let mut consume =
            Piped(command.stdout(pipe.try_clone().unwrap()).stderr(pipe).spawn().unwrap());
        wait_until("the pipe is full", async || {
            let capacity = rustix::pipe::fcntl_getpipe_size(&unread).unwrap();
            rustix::io::ioctl_fionread(&unread).unwrap() == capacity as u64
        })
        .await;
        consume.signal("TERM");
        assert_eq!(consume.code().await, Some(1));
    });
}

#[test]
fn an_endless_line_is_refused_under_a_memory_cap() {
    run(async || {
        let (cluster, folder) = (Cluster::sandbox(1), tempfile::tempdir().unwrap());
        let topic = cluster.create_topic(1).await;
        let endless_json = r#"(printf '{"payload":"'; tr '\0' a < /dev/zero)"#;
        // Gzip members in a row are one file: this one has a line of 512 MiB.
        let make_file = r#"head -c 4194304 /dev/zero | tr '\0' a | gzip > piece
            (printf '{"payload":"' | gzip; for _ in {1..128}; do cat piece; done) > long.jsonl.gz"#;
        ended(Command::new("bash").args(["-c", make_file]).current_dir(&folder)).await.text();

        let on_topic = |arguments| on_brokers(&cluster, &format!("{arguments} -t {topic}"));
        for (input, command, problem) in [
            ("cat /dev/zero", on_topic("produce"), "line 1: the line is longer than"),
            ("cat /dev/zero", on_topic("produce -J"), "line 1: expected a JSON object"),
            (endless_json, on_topic("produce -J"), "line 1: the line is longer than"),
            ("true", on_topic("produce -J long.jsonl.gz"), "line 1: the line is longer than"),
            ("true", on_topic("verify long.jsonl.gz"), "line 1: the line is longer than"),
            ("true", kafka08("wordcount --sandbox /dev/zero"), "the line is longer than"),
        ] {
            // Each of tokio's threads takes address space, and it starts one for each core. So does
            // each of glibc's arenas, which reserves 64 MiB however little of it is used.
            let threads = "TOKIO_WORKER_THREADS=2 MALLOC_ARENA_MAX=1";
            let script = format!(r#"{input} | (ulimit -v 262144; {threads} exec "$@")"#);
            let refused = ended(in_shell(&script, &command).current_dir(&folder)).await;
            refused.assert(1, problem);
            assert!(refused.stderr.len() < 500);
        }
    });
}
