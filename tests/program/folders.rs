//! Every file and field that may hold records is read, or named in an error.

use std::fs;
use std::path::Path;
use std::process::Command;

use super::support::*;
use crate::client::support::{contents, new_partition, numbers};
use crate::harness::{Cluster, run};

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures");

fn line(topic: &str, offset: i64) -> String {
    format!(r#"{{"topic":"{topic}","partition":0,"offset":{offset},"payload":"{offset}"}}"#) + "\n"
}

fn save(folder: &Path, name: &str, contents: impl AsRef<[u8]>) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

async fn shell(folder: &Path, script: &str) {
    ended(Command::new("bash").args(["-c", script]).current_dir(folder)).await.text();
}

#[test]
fn a_folder_is_read_whatever_its_files_are_called() {
    run(async || {
        let (cluster, folder) = (Cluster::sandbox(1), tempfile::tempdir().unwrap());
        let (partition, dir) = (new_partition(&cluster).await, folder.path());
        let topic = &*partition.topic;
        let names = ["a.jsonl", "b.json", "c.ndjson", "D.JSONL", "sub/part-0", "f", "README.txt"];
        for (offset, name) in (0..).zip(names) {
            save(dir, name, format!("\u{feff}\r\n{}", line(topic, offset)));
        }
        shell(dir, "gzip f").await;
        for name in ["README.md", "SHA256SUMS", ".DS_Store", "._a.jsonl", ".git/config"] {
            save(dir, name, "no record");
        }
        save(dir, "_SUCCESS", "");
        save(dir, ".batch-1.draft", line(topic, 99));

        let call = |arguments: String| {
            let mut command = on_brokers(&cluster, &arguments);
            command.current_dir(dir);
            ended(command)
        };
        call("produce -J .".into()).await.text();
        assert_eq!(contents(&cluster, &partition).await, numbers(0..7));
        // The second time, the folder also holds the manifest.
        for _ in 0..2 {
            let verified = call(format!("verify . -t {topic} --write-manifest proof.json")).await;
            verified.assert(0, "7 records of 1 partitions, in 7 files");
        }
    });
}

#[test]
fn a_table_is_read_as_its_query_engine_reads_it() {
    run(async || {
        let (cluster, folder) = (Cluster::sandbox(1), tempfile::tempdir().unwrap());
        let (partition, dir) = (new_partition(&cluster).await, folder.path());
        let topic = &*partition.topic;
        let rows = [1, 0].map(|at| format!("{{\"offset\":{at},\"payload\":\"{at}\"}}\n")).concat();
        save(dir, &format!("topic={topic}/partition=0/000000_0"), rows);
        let query = "0b5c6f3e-8d1a-4c7b-9e2f-6a4d3c2b1a09";
        for name in [
            "_SUCCESS",
            "_started_123",
            "_committed_123",
            "_orc_acid_version",
            &format!("{query}-manifest.csv"),
            &format!("{query}.metadata"),
        ] {
            save(dir, name, r#"{"added":["000000_0"]}"#);
        }
        let uncommitted = ["_temporary/0/a.jsonl", ".hive-staging_hive_1/-ext-10000/000000_0"];
        for name in uncommitted.into_iter().chain([".spark-staging-1/a.jsonl", "b._COPYING_"]) {
            save(dir, name, line(topic, 2));
        }
        let sent = ended(on_brokers(&cluster, "produce -J .").current_dir(dir)).await;
        sent.assert(0, "what it has not committed is not read");
        assert_eq!(contents(&cluster, &partition).await, numbers(0..2));
    });
}

#[cfg(target_os = "linux")]
#[test]
fn folders_as_deep_as_a_path_allows_are_read_and_deeper_ones_are_an_error() {
    run(async || {
        let folder = tempfile::tempdir().unwrap();
        let deep = "d/".repeat(2000);
        let fill = format!("mkdir -p {deep} && cp {FIXTURES}/lake-v1/*/*/*.parquet {deep}a");
        shell(folder.path(), &fill).await;
        let verify = kafka08(&format!("verify d --manifest {FIXTURES}/lake-v1/manifest.json"));
        // Each level keeps a file descriptor.
        let verify = || {
            let mut command = in_shell(r#"ulimit -n 4000 -s 1024 && exec "$@""#, &verify);
            command.current_dir(&folder);
            ended(command)
        };
        let read = verify().await;
        shell(folder.path(), &format!("mkdir -p {deep}{deep}")).await;
        let refused = verify().await;
        shell(folder.path(), "rm -r d").await;
        read.assert(0, "match the manifest: 32 records");
        refused.assert(1, "too long");
    });
}

#[test]
fn a_parquet_file_is_known_by_its_contents() {
    run(async || {
        let folder = tempfile::tempdir().unwrap();
        let copy = format!(
            r#"cp -r {FIXTURES}/lake-v1/. . && find . -name '*.parquet' -exec mv {{}} {{}}.pq \;"#
        );
        shell(folder.path(), &copy).await;
        let mut verify = kafka08("verify . --manifest manifest.json --accept-known-losses");
        ended(verify.current_dir(&folder)).await.assert(0, "the files match the manifest");
    });
}

#[test]
fn a_file_that_may_hold_records_and_cannot_be_read_is_named_before_anything_is_sent() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        let (topic, second) = (&*partition.topic, line(&partition.topic, 1));
        let with = |field: &str| second.replace(r#""payload""#, &format!(r#"{field},"payload""#));
        let cases = [
            ("b.csv", b"topic,partition,offset,payload\n".to_vec(), "b.csv"),
            ("_delta_log/00000000000000000000.json", b"{}".to_vec(), "Delta Lake"),
            ("key=k/b.jsonl", second.clone().into(), "in the name of a folder"),
            ("0", format!("v1\n{second}").into(), "0: it may hold records"),
            ("results-manifest.csv", b"a,b\n".to_vec(), "results-manifest.csv"),
            ("b.txt", b"the output of consume\n".to_vec(), "b.txt"),
            ("b.jsonl.zst", b"\x28\xb5\x2f\xfd\0".to_vec(), "b.jsonl.zst"),
            ("b.json", format!("[{second}]").into(), "b.json"),
            ("b.json", r#"{"value":"a"}"#.into(), "b.json"),
            (".b.jsonl", second.clone().into(), ".b.jsonl"),
            (".old/batch-1.jsonl", second.clone().into(), "batch-1.jsonl"),
            (".old/b.json", format!("[{second}]").into(), "b.json"),
            (".b.jsonl.bz2", b"BZh91AY&SY\0".to_vec(), ".b.jsonl.bz2"),
            ("_metadata", b"no Parquet\n".to_vec(), "_metadata"),
            ("b.jsonl", with(r#""meta":["a","b"]"#).into(), r#""meta""#),
            ("b.jsonl", with(r#""Key":"k""#).into(), r#""Key""#),
            ("b.jsonl", with(r#""value":{"a":1}"#).into(), r#""value""#),
        ];
        for (name, bytes, named) in cases {
            let folder = tempfile::tempdir().unwrap();
            save(folder.path(), "a.jsonl", line(topic, 0));
            save(folder.path(), name, bytes);
            for arguments in ["produce -J .".to_owned(), format!("verify . -t {topic}")] {
                ended(on_brokers(&cluster, &arguments).current_dir(&folder)).await.assert(1, named);
            }
        }
        assert_eq!(contents(&cluster, &partition).await, numbers(0..0));
    });
}

#[test]
fn a_fifo_in_a_folder_is_named_and_not_waited_for() {
    run(async || {
        let (cluster, folder) = (Cluster::sandbox(1), tempfile::tempdir().unwrap());
        save(folder.path(), "a.jsonl", line(&cluster.create_topic(1).await, 0));
        shell(folder.path(), "mkfifo more").await;
        ended(on_brokers(&cluster, "produce -J .").current_dir(&folder)).await.assert(1, "more");
    });
}

#[test]
fn a_folder_whose_log_still_holds_records_is_not_loaded_without_them() {
    run(async || {
        let (cluster, folder) = (Cluster::sandbox(1), tempfile::tempdir().unwrap());
        shell(folder.path(), &format!("cp -r {FIXTURES}/killed-0.1.0/. .")).await;
        let refused = ended(on_brokers(&cluster, "produce -J . -p -1").current_dir(&folder)).await;
        refused.assert(1, "records that may be in no file");
    });
}

#[test]
fn dump_log_fails_on_a_file_or_folder_that_may_hold_segments() {
    run(async || {
        let segment = fs::read(format!("{FIXTURES}/segments/gzip-1.log")).unwrap();
        for name in ["gzip-1/40.log.bak", "gzip-2.old/0.log"] {
            let folder = tempfile::tempdir().unwrap();
            save(folder.path(), "gzip-1/0.log", &segment);
            save(folder.path(), name, &segment);
            let named = name.trim_end_matches("/0.log");
            ended(kafka08("dump-log .").current_dir(&folder)).await.assert(1, named);
        }
    });
}
