//! Cutting over and back again and again, on real servers, with each command killed first.
//!
//! `KAFKA08_KILLS` says how many are killed.

use std::time::{Duration, Instant};

use super::support::*;
use crate::harness::{Kafka4, Process, Servers, Signal, run_within};
use crate::program::support::{ended, ended_with_input, kafka08};

const RECORDS: usize = 3000;

#[test]
#[ignore = "needs real servers"]
fn every_record_is_on_both_sides_once_through_kills() {
    let kills: usize = std::env::var("KAFKA08_KILLS").map_or(4, |count| count.parse().unwrap());
    run_within(Duration::from_secs(300 + 30 * kills as u64), async move || {
        let (source, target) = tokio::join!(Servers::builder().start(), Kafka4::builder().start());
        let (source, target) = (source.cluster(), &target);
        let scene = Scene::of(source, target, source.create_topic(2).await);
        let (reader, mut written, mut killed) = (source.unique("reader"), Vec::new(), 0);
        scene.commit(&reader, 0, 0).await;
        // How long each command has taken, so that kills fall anywhere in it.
        let mut times = [Duration::from_millis(800); 2];
        for round in 0.. {
            let (command, brokers) =
                [("cutover", source.brokers()), ("cutback", target.brokers())][round % 2];
            let lines =
                Vec::from_iter((0..RECORDS).map(|index| format!("{round}-{index}:{index:0500}\n")));
            let produce = kafka08(&format!("produce -K : -t {} -b {brokers}", scene.topic));
            ended_with_input(produce, lines.concat().as_bytes()).await.text();
            written.extend((0..RECORDS).map(|index| format!("{round}-{index}")));

            let words = format!("{command} --quiet-for 0 -X zookeeper.session.timeout.ms=2000");
            let mut victim = Process::spawn(&mut scene.command(&words));
            let (began, lifetime) = (Instant::now(), times[round % 2].mul_f64(fastrand::f64()));
            while began.elapsed() < lifetime && victim.status().is_none() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
            times[round % 2] = if victim.status().is_some() {
                began.elapsed()
            } else {
                times[round % 2].mul_f64(1.1)
            };
            victim.signal_if_running(Signal::Kill);
            killed += usize::from(victim.finish().await.status.code().is_none());
            ended(scene.command(&words)).await.text();
            if killed >= kills && command == "cutback" {
                break;
            }
        }
        written.sort();
        let mut kcat = source.kcat();
        kcat.args(["-C", "-e", "-q", "-t", &scene.topic, "-f", "%k\n"]);
        let on_source = String::from_utf8(Process::stdout_of(&mut kcat, b"").await).unwrap();
        let on_target = scene
            .java()
            .read(&scene.topic)
            .await
            .into_iter()
            .map(|it| String::from_utf8(it.key.unwrap()).unwrap());
        for mut keys in [Vec::from_iter(on_source.lines().map(String::from)), on_target.collect()] {
            keys.sort();
            assert!(keys == written, "{} records in place of {}", keys.len(), written.len());
        }
        assert_eq!(scene.java().offsets(&reader).await[&(scene.topic.clone(), 0)], 0);
        println!("{killed} kills, {} records", written.len());
    });
}
