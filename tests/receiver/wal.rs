//! `kafka08 wal`.

use std::fs;

use super::support::*;
use crate::harness::Cluster;
use crate::on_both;
use crate::program::support::{Ended, ended, kafka08};

on_both!(check_and_dump_show_what_waits_and_repair_names_what_damage_took);

async fn wal(scene: &Scene<'_>, arguments: &str) -> Ended {
    ended(kafka08(&format!("wal {arguments}")).arg(scene.path("out/.wal"))).await
}

async fn check_and_dump_show_what_waits_and_repair_names_what_damage_took(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    for command in ["check", "dump", "repair"] {
        wal(&scene, command).await.assert(1, "there is no log in");
    }
    let mut receiver = scene.plain().write_ahead_log(scene.path("out/.wal")).start().await.unwrap();
    scene.write(0, 0..2).await;
    ack(take(&mut receiver, 2).await).await;
    let mut in_hand = Vec::new();
    for value in ["2", "doomed", "4"] {
        scene.write_values(0, [value]).await;
        in_hand.extend(take(&mut receiver, 1).await);
    }
    assert_eq!(wal(&scene, "dump -f %o:%s,").await.text(), "2:2,3:doomed,4:4,");
    wal(&scene, "repair").await.assert(1, "is in use");
    receiver.stop().await.unwrap();
    let summary = wal(&scene, "check").await.text();
    for fact in ["closed cleanly", "not acknowledged: 3 records", "/0: next offset 5"] {
        assert!(summary.contains(fact), "{summary}");
    }
    assert!(wal(&scene, "repair").await.text().contains("nothing was changed"));

    let segment = scene.path("out/.wal/00000000000000000000.wal");
    let mut bytes = fs::read(&segment).unwrap();
    let place = bytes.windows(6).position(|window| window == b"doomed").unwrap();
    bytes[place] ^= 1;
    fs::write(&segment, &bytes).unwrap();
    let refusal = format!("{} is damaged at byte", segment.display());
    wal(&scene, "check").await.assert(1, &refusal);
    wal(&scene, "dump").await.assert(1, &refusal);
    ended(scene.receive("out", "-e")).await.assert(1, "kafka08 wal repair");

    let loss = format!("{}/0: offsets 3 to 3 were lost", scene.topic);
    let report = wal(&scene, "repair").await.text();
    assert!(report.contains(&loss), "{report}");
    assert_eq!(fs::read(segment.with_extension("wal.damaged-1")).unwrap(), bytes);
    assert!(wal(&scene, "check").await.text().contains(&loss));
    ended(scene.receive("out", "-e")).await.assert(1, &loss);
    assert_eq!(scene.output("out")[&0], [2, 4]);
}
