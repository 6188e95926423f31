//! The procedure of `docs/migrating.md`: two clusters with clashing names go into one, and back.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use kafka08::client::{NewRecord, ProducerConfig};

use super::support::*;
use crate::harness::jvm::{self, Consumer, Subscription};
use crate::harness::kafka4::Stored;
use crate::harness::{Kafka4, Process, Servers, Signal, Version, newer, run_within, wait_until};
use crate::program::support::{ended, on_zookeeper};

/// Writes numbers until it is told to stop, and returns them.
async fn write_until(is_over: &AtomicBool, scene: &Scene<'_>) -> Vec<Vec<u8>> {
    let (producer, mut written) = (scene.producer(ProducerConfig::default()), Vec::new());
    while !is_over.load(SeqCst) {
        written.push(written.len().to_string().into_bytes());
        producer
            .send(NewRecord::to(&scene.topic).value(&written[written.len() - 1]))
            .await
            .unwrap();
        producer.flush().await.unwrap();
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    written
}

fn values(records: Vec<Stored>) -> impl Iterator<Item = Vec<u8>> {
    records.into_iter().map(|it| it.value.unwrap())
}

#[test]
#[ignore = "needs real servers"]
fn two_clusters_are_retired_into_one_and_taken_back() {
    run_within(Duration::from_secs(600), async || {
        let newer = Version::new("3.9.2").scope(newer::builder().start());
        let (old, newer, target) =
            tokio::join!(Servers::builder().start(), newer, Kafka4::builder().start());
        let [a, b] = [&old, &newer].map(|it| Scene::of(it.cluster(), &target, "clicks".to_owned()));
        for (scene, topic) in
            [(&a, "clicks"), (&a, "web.clicks"), (&b, "clicks"), (&b, "web_clicks")]
        {
            scene.source.create_named_topic(topic.to_owned(), 1, 1, &[]).await;
        }
        let on_newer = newer::Topic::of(b.source, "3.9.2", "clicks");
        let command = |scene: &Scene<'_>, words: &str| {
            on_zookeeper(scene.source, &format!("{words} --to {}", target.brokers()))
        };
        let (is_over, mut seen) = (AtomicBool::new(false), [Vec::new(), Vec::new()]);

        let while_live = async {
            let mirrors = [(&a, ""), (&b, "--prefix b.")].map(|(scene, flags)| {
                Process::spawn(&mut command(
                    scene,
                    &format!("mirror -G to-new --include .* {flags}"),
                ))
            });
            let mut member =
                Consumer::join(a.source, "billing", Subscription::Topics(&[("clicks", 1)]), &[])
                    .await;
            member.wait_for(20).await;
            let mut coordinated = on_newer.join("billing").await;
            for scene in [&a, &b] {
                let is_in_step = async || {
                    let status = scene.status().await;
                    status["state"] == "in_step"
                        && status["is_written"] == true
                        && status["groups"][0]["state"] == "active"
                };
                wait_until("the topic is in step", is_in_step).await;
            }
            seen[0].extend(member.leave().await.into_iter().map(|it| it.value.unwrap()));
            assert!(coordinated.finish().await.status.success());
            is_over.store(true, SeqCst);
            mirrors
        };
        let (mut mirrors, first, second) =
            tokio::join!(while_live, write_until(&is_over, &a), write_until(&is_over, &b));
        let mut written = [first, second];
        let committed = written[1].len() - on_newer.read_as(Some("billing")).await.len();
        seen[1].extend_from_slice(&written[1][..committed]);

        for (scene, flags) in [(&a, ""), (&b, "--group-prefix b.")] {
            ended(command(scene, &format!("cutover --include .* --quiet-for 1s {flags}")))
                .await
                .text();
            assert!(ended(command(scene, "status")).await.text().contains("2 topics: 2 cut over."));
        }
        for (index, (topic, group)) in
            [("clicks", "billing"), ("b.clicks", "b.billing")].into_iter().enumerate()
        {
            for round in ["read", "unread"] {
                for number in 0..5 {
                    let value = [round.as_bytes(), &[b'\n', 0xff, number]].concat();
                    let record =
                        jvm::Record { partition: 0, key: None, value: Some(value.clone()) };
                    target.java().send(topic, &record, &[]).await;
                    written[index].push(value);
                }
                if round == "read" {
                    target.java().join(group, topic).await;
                    seen[index].extend(values(target.java().read_as(group).await));
                    target.java().leave(group).await;
                    assert!(seen[index] == written[index], "{topic}");
                }
            }
        }

        for scene in [&a, &b] {
            ended(command(scene, "cutback --include .* --quiet-for 1s")).await.text();
        }
        let mut member =
            Consumer::join(a.source, "billing", Subscription::Topics(&[("clicks", 1)]), &[]).await;
        member.wait_for(5).await;
        seen[0].extend(member.leave().await.into_iter().map(|it| it.value.unwrap()));
        seen[1].extend(values(on_newer.read_as(Some("billing")).await));
        assert!(seen == written);
        for mirror in &mut mirrors {
            stop(mirror, Signal::Term).await.assert(0, "");
        }
    });
}
