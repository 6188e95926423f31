//! `verify --write-manifest`, `--manifest` and `--up-to-group`.

use std::fs;

use kafka08::protocol::{Codec, MessageSetBuilder};

use super::support::*;
use crate::harness::{Cluster, Process, Signal, run};
use crate::on_both;
use crate::program::support::{Ended, ended, kafka08, on_zookeeper};

on_both!(
    damage_is_named_with_and_without_the_cluster,
    up_to_a_group_the_moving_tail_is_no_hole_and_a_missing_file_is,
);

async fn check(scene: &Scene<'_>, dir: &str) -> Ended {
    ended(in_folder(scene, &format!("verify {dir} --manifest proof.json"))).await
}

async fn damage_is_named_with_and_without_the_cluster(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    add_file(&scene, 0..20).await;
    fill(&scene, 1, 20..40).await;
    ended(receive(&scene, &format!("-e --out out {PARQUET} --compress none"))).await.text();
    ended(scene.verify("out --write-manifest proof.json")).await.assert(0, "wrote the manifest");
    let both = async || [ended(scene.verify("out --contents")).await, check(&scene, "out").await];
    both().await.iter().for_each(|run| run.assert(0, "40 records of 1 partitions"));

    let files = parquet_files(&scene.path("out"));
    let (name, whole) = (files[1].file_name().unwrap().display(), fs::read(&files[1]).unwrap());
    fs::write(&files[1], &whole[..whole.len() - 1]).unwrap();
    both().await.iter().for_each(|run| run.assert(1, &format!("{name}: it is truncated")));

    let mut changed = whole.clone();
    changed[whole.windows(4).position(|bytes| bytes == b"\n\x0022").unwrap()] = b'!';
    fs::write(&files[1], changed).unwrap();
    both().await.iter().for_each(|run| assert_finding(run, "/0: difference at offset 22:"));

    fs::write(&files[1], &whole).unwrap();
    fs::remove_file(&files[0]).unwrap();
    both().await.iter().for_each(|run| assert_finding(run, "/0: hole at offsets 0 to 19:"));
    ended(scene.verify("out --write-manifest other.json")).await.assert(1, "was not written");
    assert!(!scene.path("other.json").exists());

    fs::remove_file(&files[1]).unwrap();
    assert_finding(&check(&scene, "out").await, "/0: hole at offsets 0 to 39:");
}

#[test]
fn a_manifest_holds_for_moved_files_and_for_the_other_format() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let mut scene = Scene::new(&cluster, 1).await;
        add_file(&scene, 0..20).await;
        ended(scene.verify("out --write-manifest proof.json")).await.text();
        let file = parquet_files(&scene.path("out")).remove(0);
        fs::rename(file, scene.path("moved.parquet")).unwrap();
        check(&scene, "moved.parquet").await.assert(0, "the files match");
        let onto_records = scene.verify("moved.parquet --write-manifest moved.parquet");
        ended(onto_records).await.assert(1, "not that of a file of records");

        fill(&scene, 1, 20..25).await;
        scene.group = cluster.unique("group");
        ended(receive(&scene, "-e --out lines --compress gzip")).await.text();
        let text = fs::read_to_string(scene.path("proof.json")).unwrap();
        let save = |text: String| fs::write(scene.path("proof.json"), text).unwrap();
        save(format!("\u{feff}{}", text.replace('\n', "\r\n")));
        check(&scene, "lines").await.assert(0, "5 records are outside the manifest");

        let sha256 = &text.split_once("\"sha256\":\"").unwrap().1[..64];
        for (wrong, notice) in [
            (text.replace(sha256, &"0".repeat(64)), "do not match"),
            (text.replace("\"version\":1", "\"version\":3"), "use a newer kafka08"),
            (text.replace("\"records\":20", "\"records\":19"), "do not add up"),
            (text[..text.len() / 2].to_owned(), "cannot read the manifest"),
            (r#"{"version":1,"partitions":[]}"#.to_owned(), "no partitions"),
        ] {
            save(wrong);
            check(&scene, "lines").await.assert(1, notice);
        }
    });
}

#[test]
fn up_to_a_group_that_stands_before_a_gap_the_gap_is_a_loss() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let scene = Scene::new(&cluster, 1).await;
        add_file(&scene, 0..10).await;
        fill(&scene, 1, 10..30).await;
        cluster.as_sandbox().drop_offsets_before(&scene.topic, 0, 20).unwrap();
        let arguments = format!("verify out -t {} --up-to-group {}", scene.topic, scene.group);
        let verified = ended(on_zookeeper(&cluster, &arguments).current_dir(scene.path(""))).await;
        assert_finding(&verified, "loss at offsets 10 to 19");
    });
}

#[test]
fn a_manifest_keeps_the_losses_that_were_known() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let scene = Scene::new(&cluster, 1).await;
        add_file(&scene, 0..10).await;
        fill(&scene, 1, 10..30).await;
        cluster.as_sandbox().drop_offsets_before(&scene.topic, 0, 20).unwrap();
        let skipping = receive(&scene, &format!("-e --out out {PARQUET} --on-gap skip"));
        ended(skipping).await.assert(1, "records are missing");
        let proved = ended(scene.verify("out --write-manifest proof.json")).await;
        proved.assert(1, "which lists the losses");

        check(&scene, "out").await.assert(1, "already lost when the manifest was made");
        let checked = check(&scene, "out --accept-known-losses").await;
        checked.assert(0, "already lost when the manifest was made");
        assert!(checked.text().contains("/0: loss at offsets 10 to 19"));
        fs::remove_file(&parquet_files(&scene.path("out"))[0]).unwrap();
        assert_finding(
            &check(&scene, "out --accept-known-losses").await,
            "/0: hole at offsets 0 to 9:",
        );
    });
}

#[test]
fn in_a_compacted_topic_a_manifest_finds_a_missing_and_an_added_record() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (scene, mut set) = (Scene::new(&cluster, 1).await, MessageSetBuilder::new());
        (0..=630).step_by(7).for_each(|offset| set.push(offset, None, Some(b"kept")).unwrap());
        let set = set.finish(Codec::None).unwrap();
        cluster.as_sandbox().append_raw(&scene.topic, 0, set.as_bytes()).unwrap();
        ended(receive(&scene, "-e --out out --roll 24h")).await.text();
        ended(scene.verify("out --write-manifest proof.json")).await.text();
        check(&scene, "out").await.assert(0, "match the manifest: 91 records");

        let file = scene.files("out").remove(0);
        let text = fs::read_to_string(&file).unwrap();
        let line = text.split_inclusive('\n').find(|line| line.contains(":14,")).unwrap();
        let added = text.clone() + &line.replace(":14,", ":15,");
        for (wrong, finding) in [
            (text.replace(line, ""), "hole at offsets 10 to 19: 1 of the manifest's records"),
            (added, "difference at offsets 10 to 19"),
        ] {
            fs::write(&file, wrong).unwrap();
            assert_finding(&check(&scene, "out").await, finding);
        }
    });
}

#[test]
fn the_fixture_of_version_1_matches_its_manifest() {
    run(async || {
        let dir = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/lake-v1");
        let mut verify = kafka08("verify . --manifest manifest.json");
        ended(verify.current_dir(dir)).await.assert(0, "match the manifest: 32 records of 2");
        assert_same(&read_back(dir.as_ref()), &expected(&["clicks"], 2, 0..16));
    });
}

async fn up_to_a_group_the_moving_tail_is_no_hole_and_a_missing_file_is(cluster: &Cluster) {
    let scene = Scene::new(cluster, 1).await;
    let verify = async |group: &str, flags: &str| {
        let arguments = format!("verify out -t {} --up-to-group {group} {flags}", scene.topic);
        ended(on_zookeeper(cluster, &arguments).current_dir(scene.path(""))).await
    };
    add_file(&scene, 0..10).await;
    add_file(&scene, 10..20).await;
    fill(&scene, 1, 20..30).await;
    assert_finding(&ended(scene.verify("out")).await, "hole at offsets 20 to 29");
    verify(&scene.group, "").await.assert(0, "has written: 20 records");
    verify("misspelt", "").await.assert(1, "has no offsets");

    // The member commits the records that wait in its log for the next file.
    let flags = format!("--out out {PARQUET}");
    let mut member = Process::spawn(&mut receive(&scene, &flags));
    scene.wait_for_commit(0, 30).await;
    verify(&scene.group, "--write-manifest proof.json").await.assert(0, "has written: 20 records");
    check(&scene, "out").await.assert(0, "20 records");
    fs::remove_file(&parquet_files(&scene.path("out"))[1]).unwrap();
    assert_finding(&verify(&scene.group, "").await, "hole at offsets 10 to 19:");

    member.signal(Signal::Kill);
    member.finish().await;
    assert_finding(&verify(&scene.group, "").await, "hole at offsets 10 to 29:");
}
