//! `kafka08 wordcount`.

use std::process::Command;

use super::support::*;
use crate::harness::{Cluster, Process, Signal, run};
use crate::on_both;
use crate::program::support::{Ended, ended, kafka08};

on_both!(
    with_the_log_a_kill_leaves_the_counts_as_they_would_have_been,
    words_leave_the_window_and_the_log,
);

fn wordcount(scene: &Scene<'_>, flags: &str) -> Command {
    let (Scene { group, topic, .. }, zookeeper) = (scene, scene.cluster.zookeeper());
    let quick = "-X batch.interval.ms=50 -X auto.offset.reset=smallest";
    let mut command = kafka08(&format!("wordcount {zookeeper} {group} {topic} 2 {quick} {flags}"));
    command.arg("--wal").arg(scene.path("log"));
    command
}

/// The word lines of the last report, joined.
fn last_counts(output: &str) -> String {
    output.rsplit("--\n").next().unwrap().lines().collect()
}

async fn wait_for_counts(process: &mut Process, expected: &str) {
    for _ in 0..1000 {
        let mut report = String::new();
        while !report.ends_with("\n\n") {
            report += &(process.line().await + "\n");
        }
        if last_counts(&report) == expected {
            return;
        }
    }
    panic!("the counts never came to {expected}");
}

async fn with_the_log_a_kill_leaves_the_counts_as_they_would_have_been(cluster: &Cluster) {
    let scene = Scene::new(cluster, 2).await;
    for (round, counts) in [(0, "(b,2)(a,1)"), (1, "(b,4)(a,2)"), (0, "(b,6)(a,3)")] {
        let mut process = Process::spawn(&mut wordcount(&scene, ""));
        scene.write_values(round, ["a b", "b"]).await;
        wait_for_counts(&mut process, counts).await;
        scene.write_values(round, [" "]).await;
        process.signal(Signal::Kill);
        process.finish().await;
        scene.clear_dead_members().await;
    }
    scene.write_values(1, ["c a"]).await;
    let after_kills = last_counts(&ended(wordcount(&scene, "-e")).await.text());
    let undisturbed = Scene::of(cluster, scene.topic.clone());
    assert_eq!(after_kills, last_counts(&ended(wordcount(&undisturbed, "-e")).await.text()));
    assert_eq!(after_kills, "(b,6)(a,4)(c,1)");
}

async fn words_leave_the_window_and_the_log(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    scene.write_values(0, ["brief"]).await;
    let mut process = Process::spawn(&mut wordcount(&scene, "--window 1"));
    for counts in ["(brief,1)", "", ""] {
        wait_for_counts(&mut process, counts).await;
    }
    process.signal(Signal::Int);
    Ended::of(&mut process).await.text();
    assert_eq!(kafka08_receiver::log::check(scene.path("log")).unwrap().records, 0);
}

#[test]
fn against_the_sandbox_it_counts_a_built_in_text_or_a_file_and_ends() {
    run(async || {
        let output = ended(kafka08("wordcount --sandbox")).await.text();
        assert!(output.starts_with(&format!("{}\nTime: ", "-".repeat(43))), "{output}");
        let counts = last_counts(&output);
        assert!(counts.starts_with("(the,16)(and,5)(a,4)") && counts.ends_with("..."), "{counts}");

        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("text");
        let on_file = || {
            ended(kafka08(&format!(
                "wordcount -X batch.interval.ms=50 --sandbox {}",
                file.display()
            )))
        };
        on_file().await.assert(1, "cannot read");
        std::fs::write(&file, b"to be or\r\nnot to b\xff").unwrap();
        assert_eq!(last_counts(&on_file().await.text()), "(to,2)(be,1)(b\u{fffd},1)(not,1)(or,1)");
        ended(kafka08("wordcount zk group topic")).await.assert(2, "THREADS");
    });
}
