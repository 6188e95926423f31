//! Other names on the target.

use super::support::*;
use crate::harness::Cluster;
use crate::program::support::{ended, kafka08, on_zookeeper};

#[test]
#[ignore = "needs real servers"]
fn a_name_is_given_once_and_every_later_command_finds_it() {
    from_sandbox(1, &[], async |scene| {
        let (name, reader) = (&scene.topic, scene.source.unique("reader"));
        scene.write(0, 0..3).await;
        scene.drain(&format!("--rename {name}x=y")).await.assert(2, "is to be renamed");
        scene.drain(&format!("--rename {name}=__kafka08_mirror")).await.assert(1, "never copied");
        scene.drain("--prefix a.").await.assert(0, "copied 3 records");
        scene.write(0, 3..4).await;
        scene.drain("").await.assert(0, "copied 1 records");
        scene.drain("--prefix b.").await.assert(1, &format!("is copied to \"a.{name}\" already"));
        ended(scene.verify("")).await.assert(0, "complete: 4 records");
        assert!(
            !scene.java().topics().await.iter().any(|it| it == name || *it == format!("b.{name}"))
        );

        scene.commit(&reader, 0, 2).await;
        ended(scene.migrate(&format!("{reader} --prefix a."))).await.text();
        scene.commit(&reader, 0, 3).await;
        scene.cross("cutover").await.text();
        let offsets = scene.java().offsets(&format!("a.{reader}")).await;
        assert_eq!(offsets, [((format!("a.{name}"), 0), 3)].into());
        assert!(scene.java().offsets(&reader).await.is_empty());

        // Another cluster's topic of that name is not taken for it.
        let other = Cluster::sandbox(1);
        let other = Scene::of(
            &other,
            scene.target,
            other.create_named_topic(name.clone(), 1, 1, &[]).await,
        );
        other.write(0, 0..2).await;
        other.drain("--prefix a.").await.assert(1, "--rename");
        other.drain("").await.assert(0, "copied 2 records");
        other.assert_copied(0, 0..2).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn names_that_collide_or_are_swapped_get_across() {
    from_sandbox(1, &[], async |scene| {
        let [dot, bar, one, two] =
            ["web.c", "web_c", "one", "two"].map(|it| format!("{it}-{}", scene.topic));
        for (count, name) in (1..).zip([&dot, &bar, &one, &two]) {
            let name = scene.source.create_named_topic(name.clone(), 1, 1, &[]).await;
            Scene::of(scene.source, scene.target, name).write(0, 0..count).await;
        }
        let (group, to) = (&scene.group, scene.target.brokers());
        let mirror = |flags: String| {
            ended(on_zookeeper(
                scene.source,
                &format!("mirror -G {group} --include .*-topic-.* --to {to} {flags}"),
            ))
        };
        mirror("--dry-run".into()).await.assert(1, "collides");
        let flags = format!("--rename {bar}=other-{bar} --rename {one}={two} --rename {two}={one}");
        assert!(
            mirror(format!("--dry-run {flags}")).await.text().contains(&format!("as other-{bar}"))
        );
        mirror(format!("-e {flags}")).await.text();
        mirror("-e".into()).await.text();
        for (name, count) in [(dot, 1), (format!("other-{bar}"), 2), (two, 3), (one, 4)] {
            assert_eq!(scene.java().read(&name).await.len(), count, "{name}");
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_mirror_goes_on_behind_a_load_that_has_renamed_the_topic() {
    from_sandbox(1, &[], async |scene| {
        let (name, out) = (&scene.topic, tempfile::tempdir().unwrap());
        let (out, to) = (out.path().display(), scene.target.brokers());
        scene.write(0, 0..3).await;
        ended(on_zookeeper(scene.source, &format!("receive -e -G drain -t {name} --out {out}")))
            .await
            .text();
        for flags in ["--prefix loaded.", ""] {
            ended(kafka08(&format!("load {out} --to {to} {flags}"))).await.text();
        }
        scene.write(0, 3..5).await;
        scene.drain("").await.assert(0, "copied 2 records");
        assert_eq!(scene.java().read(&format!("loaded.{name}")).await.len(), 5);
        assert!(!scene.java().topics().await.contains(name));
    });
}
