//! Batches that finish out of order, the receiver as a `Stream`, and `examples/concurrent.rs`.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use futures::{StreamExt, TryStreamExt};
use kafka08::Stall;
use kafka08::receiver::{Batch, Error, Receiver};

use super::support::*;
use crate::harness::{Cluster, Process, Signal, wait_until};
use crate::on_both;

on_both!(
    the_plain_receiver_commits_only_the_finished_prefix,
    the_log_keeps_an_unfinished_batch_and_those_after_it,
    batches_of_a_stream_are_acknowledged_after_it_has_ended_or_was_dropped,
    a_stream_ends_only_after_its_last_commit,
    a_stream_gives_its_error_once,
);

/// Writes the offsets below `count` one by one, and so gets a batch for each. It drops empty batches.
async fn one_batch_each(
    scene: &Scene<'_>,
    receiver: &mut Receiver,
    count: i64,
) -> Vec<Option<Batch>> {
    let mut batches = Vec::new();
    for offset in 0..count {
        scene.write(0, offset..offset + 1).await;
        batches.push(take(receiver, 1).await.pop());
    }
    batches
}

async fn the_plain_receiver_commits_only_the_finished_prefix(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    let mut receiver = scene.plain().start().await.unwrap();
    let mut batches = one_batch_each(&scene, &mut receiver, 5).await;
    for (finished, unacknowledged) in [(2, 5), (0, 4), (4, 4), (1, 2)] {
        batches[finished].take().unwrap().mark_done().await.unwrap();
        assert_eq!(receiver.unacknowledged_records(), unacknowledged);
    }
    receiver.stop().await.unwrap();
    assert_eq!(scene.stored(0).await, Some(3));
    assert!(matches!(batches[3].take().unwrap().mark_done().await, Err(Error::Stopped)));
}

async fn the_log_keeps_an_unfinished_batch_and_those_after_it(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    let mut receiver = scene.reliable().start().await.unwrap();
    let mut batches = one_batch_each(&scene, &mut receiver, 4).await;
    for finished in [3, 0, 2] {
        batches[finished].take().unwrap().mark_done().await.unwrap();
    }
    receiver.stop().await.unwrap();
    assert_eq!(drain(scene.reliable()).await, exactly(1, 1..4));
}

async fn batches_of_a_stream_are_acknowledged_after_it_has_ended_or_was_dropped(cluster: &Cluster) {
    for (has_log, is_read_to_its_end) in [(false, true), (false, false), (true, true)] {
        let scene = Scene::new(cluster, 1).await;
        scene.write(0, 0..10).await;
        let stream = if has_log { scene.reliable() } else { scene.plain() };
        let mut receiver = stream.start().await.unwrap();
        let (handle, monitor, mut batches) = (receiver.handle(), receiver.monitor(), Vec::new());
        while offsets_of(&batches) != exactly(1, 0..10) {
            batches.push(receiver.next().await.unwrap().unwrap());
        }
        if is_read_to_its_end {
            std::thread::spawn(move || handle.wind_down());
            batches.extend(receiver.try_collect::<Vec<_>>().await.unwrap());
        } else {
            drop(receiver);
        }
        wait_until("it stops fetching", async || monitor.status().stall == Some(Stall::Stopped))
            .await;
        for batch in batches.into_iter().rev() {
            batch.mark_done().await.unwrap();
        }
        // The last call has waited for the receiver to stop.
        assert_eq!((scene.stored(0).await, scene.members().await), (Some(10), vec![]));
        if has_log {
            assert_eq!(drain(scene.reliable()).await, Offsets::new());
        }
    }
}

async fn a_stream_ends_only_after_its_last_commit(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    scene.write(0, 0..10).await;
    let mut receiver = scene.plain().start().await.unwrap();
    let (handle, mut records) = (receiver.handle(), 0);
    while let Some(batch) = receiver.try_next().await.unwrap() {
        records += batch.len();
        batch.ack().await.unwrap();
        if records == 10 {
            handle.wind_down();
        }
    }
    assert_eq!((scene.stored(0).await, scene.members().await), (Some(10), vec![]));
}

async fn a_stream_gives_its_error_once(cluster: &Cluster) {
    let partition = crate::client::support::partition_holding_6_to_9(cluster).await;
    let scene = Scene::of(cluster, partition.topic.to_string());
    let stream = scene.plain().start_from(|_| async { Ok(Some(2.into())) });
    let items: Vec<_> = stream.start().await.unwrap().collect().await;
    let errors = Vec::from_iter(items.iter().filter_map(|item| item.as_ref().err()));
    assert!(matches!(errors[..], [error] if error.is_gap()), "{errors:?}");
}

/// `KAFKA08_KILLS` gives the number of kills, so only each step has a time limit.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs real servers"]
async fn the_example_loses_nothing_when_it_is_killed() {
    let kills = std::env::var("KAFKA08_KILLS").map_or(3, |count| count.parse().unwrap());
    let cluster = Cluster::real().await;
    tokio::join!(
        kill_while_out_of_order(cluster, kills, false),
        kill_while_out_of_order(cluster, kills, true)
    );
}

/// Each kill comes when a batch is written and an earlier one is not.
async fn kill_while_out_of_order(cluster: &Cluster, kills: i64, has_log: bool) {
    const PER_ROUND: i64 = 1500;
    let scene = Scene::new(cluster, 2).await;
    let example = |rate: u32| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_example-concurrent"));
        command.args([cluster.zookeeper(), &scene.group, &scene.topic]).arg(scene.path("out"));
        command.args(["batch.interval.ms=20", "spark.streaming.blockInterval=5"]);
        command.arg(format!("spark.streaming.receiver.maxRate={rate}"));
        command.arg(format!("spark.streaming.receiver.writeAheadLog.enable={has_log}"));
        command
            .arg(format!("spark.streaming.checkpoint.directory={}", scene.path("state").display()));
        command
    };
    let files = || -> BTreeSet<_> {
        let paths =
            fs::read_dir(scene.path("out")).into_iter().flatten().map(|e| e.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|end| end == "txt")).collect()
    };
    let places = || {
        let texts = Vec::from_iter(files().iter().map(|path| fs::read_to_string(path).unwrap()));
        Vec::from_iter(texts.iter().flat_map(|text| text.lines()).map(|line| {
            let [partition, offset, value] = Vec::from_iter(line.split(' '))[..] else {
                panic!("{line}")
            };
            assert_eq!(value, format!("Some({offset:?})"));
            (partition.parse::<i32>().unwrap(), offset.parse::<i64>().unwrap())
        }))
    };
    // Whether some partition's output has a hole, which is an earlier batch that is still in hand.
    let has_hole = || {
        let written = BTreeSet::from_iter(places());
        written
            .iter()
            .any(|&(partition, offset)| offset > 0 && !written.contains(&(partition, offset - 1)))
    };
    let (mut end, mut kills_with_hole) = (0, 0);
    while kills_with_hole < kills {
        // Enough that the example cannot reach the end first.
        end = top_up(
            &scene,
            end,
            places().iter().map(|place| place.1).max().unwrap_or(0) + PER_ROUND,
        )
        .await;
        let (before, mut process) = (files(), Process::spawn(&mut example(500)));
        wait_until("later batches are written first", async || {
            // On a busy machine it can reach the end first. That round does not count.
            process.status().is_some() || (files().difference(&before).count() >= 5 && has_hole())
        })
        .await;
        process.signal_if_running(Signal::Kill);
        let status = process.finish().await.status;
        assert!(status.code().is_none_or(|code| code == 0), "{status}");
        kills_with_hole += i64::from(has_hole());
        scene.clear_dead_members().await;
    }
    Process::stdout_of(&mut example(0), b"").await;

    let written = places();
    let expected =
        BTreeSet::from_iter((0..2).flat_map(|p| (0..end).map(move |offset| (p, offset))));
    assert!(BTreeSet::from_iter(written.iter().copied()) == expected, "records are missing");
    let repeats = written.len() - expected.len();
    println!("log: {has_log}, {kills} kills, {} records, {repeats} repeats", expected.len());
    assert_eq!(repeats == 0, has_log);
}

/// Makes both partitions, which end at `end`, reach at least `wanted`. Returns their new end.
async fn top_up(scene: &Scene<'_>, end: i64, wanted: i64) -> i64 {
    for partition in 0..2 {
        scene.write(partition, end..wanted).await;
    }
    end.max(wanted)
}
