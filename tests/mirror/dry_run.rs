//! `mirror --dry-run` refuses what a run would, and changes nothing.

use std::time::Duration;

use zookeeper_async::{Acl, Permission, ZooKeeper};

use super::settings::{bob, on_real_servers};
use super::support::*;
use crate::harness::{Cluster, Kafka4, Servers, run, wait_for, wait_until};
use crate::program::support::{ended, on_zookeeper};

async fn set_acl(cluster: &Cluster, path: &str, acl: &[Acl]) {
    let session = ZooKeeper::connect(cluster.zookeeper(), Duration::from_secs(30), |_| {});
    let session = session.await.unwrap();
    session.set_acl(path, acl.to_vec(), None).await.unwrap();
    session.close().await.unwrap();
}

#[test]
#[ignore = "needs real servers"]
fn names_that_collide_are_refused_and_each_warning_is_printed_once() {
    on_real_servers(&[], async |scene| {
        let Scene { source, group, topic, .. } = &scene;
        for name in ["a.b", "a_b", "c"] {
            let create = format!("topic create {topic}-{name} --config flush.ms=5");
            ended(on_zookeeper(source, &create)).await.text();
        }
        for mode in ["--dry-run", "-e", "--dry-run"] {
            let to = scene.target.brokers();
            let mirror = format!("mirror -G {group} --include {topic}-.* --to {to} {mode}");
            let ended = ended(on_zookeeper(source, &mirror)).await;
            ended.assert(1, "collides with");
            let printed = String::from_utf8_lossy(&ended.stdout) + &*ended.stderr;
            for warning in ["flush.ms=5 is not carried over", "cannot be read"] {
                assert_eq!(printed.matches(warning).count(), 1, "{printed}");
            }
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_zookeeper_node_that_cannot_be_written_is_refused() {
    run(async || {
        let (servers, target) = tokio::join!(Servers::builder().start(), Kafka4::shared());
        let source = servers.cluster();
        let scene = Scene::of(source, target, source.create_topic(1).await);
        scene.write(0, 0..3).await;
        let group = format!("/consumers/{}", scene.group);
        source.znodes().set(&format!("{group}/other"), "").await;
        let anyone = |permission| Acl::new(permission, "world", "anyone");
        let closed = [anyone(Permission::READ), anyone(Permission::ADMIN)];
        for (path, named) in [(&*group, &*group), ("/", "/kafka08")] {
            set_acl(source, path, &closed).await;
            ended(scene.mirror("--dry-run")).await.assert(1, named);
            scene.drain("").await.assert(1, named);
            set_acl(source, path, Acl::open_unsafe()).await;
        }
        let before = source.znodes().children("/").await;
        ended(scene.mirror("--dry-run")).await.assert(0, "");
        assert_eq!(source.znodes().children("/").await, before);
        scene.drain("").await.assert(0, "copied 3 records");
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_group_whose_offsets_are_in_the_other_store_is_refused() {
    from_sandbox(1, &[], async |scene| {
        scene.write(0, 0..3).await;
        scene.drain("-X offsets.storage=kafka -X dual.commit.enabled=false").await.assert(0, "");
        scene.write(0, 3..6).await;
        for mode in ["--dry-run", "-e"] {
            ended(scene.mirror(mode)).await.assert(1, "offsets.storage");
        }
    });
}

/// It leaves `bob` with ACLs on the state topic, so `target` cannot be the shared one.
pub(super) async fn every_acl_that_a_run_needs_is_asked_for(target: &Kafka4) {
    let source = &Cluster::sandbox(1);
    let topic = source.create_topic_with(1, 1, &[("retention.ms", "86400000")]).await;
    let scene = Scene::of(source, target, topic);
    let Scene { group, topic, .. } = &scene;
    scene.write(0, 0..3).await;
    let mirror = |mode| {
        ended(on_zookeeper(source, &format!("mirror -G {group} -t {topic} {} {mode}", bob(target))))
    };
    let grant_until_the_dry_run_passes = async || {
        let mut granted = Vec::new();
        wait_for("the dry run passes", async || {
            let ended = mirror("--dry-run").await;
            let Some((_, rest)) = ended.stderr.split_once("the operation ") else {
                return Some(ended.text());
            };
            let (operation, name) = (rest.split(' ').next()?, rest.split('"').nth(1)?);
            let acl = format!("{operation} {}", name.replace(topic, "TOPIC"));
            if !granted.contains(&acl) {
                let operation = operation.replace("Configs", "_Configs");
                scene.java().allow("bob", &operation, "topic", name).await;
                granted.push(acl);
            }
            None
        })
        .await;
        // The other broker applies the last ACL a moment later.
        wait_until("a run passes", async || mirror("-e").await.code == Some(0)).await;
        granted
    };
    assert!(grant_until_the_dry_run_passes().await.contains(&"Write TOPIC".to_owned()));
    source.as_sandbox().add_partitions(topic, 1).unwrap();
    assert_eq!(grant_until_the_dry_run_passes().await, ["Alter TOPIC"]);
    let longer = r#"{"version":1,"config":{"retention.ms":"172800000"}}"#;
    source.znodes().set(&format!("/config/topics/{topic}"), longer).await;
    assert_eq!(grant_until_the_dry_run_passes().await, ["AlterConfigs TOPIC"]);
}
