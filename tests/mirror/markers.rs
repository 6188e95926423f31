//! A source whose partitions have transaction markers, which are offsets with no record.

use super::support::*;
use crate::harness::{Cluster, Kafka4, Version, jvm, newer, run};
use crate::program::support::ended;

#[test]
#[ignore = "needs real servers"]
fn a_marker_at_the_targets_last_offset_does_not_pass_for_another_clusters_record() {
    run(async || {
        let newer = Version::new("3.9.2").scope(newer::builder().start());
        let (first, newer, target) = tokio::join!(Cluster::real(), newer, Kafka4::shared());
        jvm::seed_3_9(newer.cluster()).await;

        // Each of these has a marker at that offset. Only the first copy has its origin recorded.
        for (topic, last, is_mirrored) in [("txnmany", 3, true), ("txnseg", 2, false)] {
            first.create_named_topic(topic.to_owned(), 1, 1, &[]).await;
            let [a, b] = [first, newer.cluster()].map(|it| Scene::of(it, target, topic.to_owned()));
            a.write(0, 0..last + 1).await;
            if is_mirrored {
                a.drain("").await.assert(0, "");
            } else {
                a.create_on_target(&[]).await;
                a.append_copies((0..=last).map(|offset| (offset, offset.to_string()))).await;
            }
            assert_refused(&b, "another cluster").await;
            assert_eq!(ended(b.verify("")).await.code, Some(1));
            a.assert_copied(0, 0..=last).await;
        }

        // Its own copy goes on behind a marker.
        let own = Scene::of(newer.cluster(), target, "txn".to_owned());
        own.drain("").await.assert(0, "copied 2 records");
        own.write(0, 3..4).await;
        own.drain("").await.assert(0, "copied 1 records");
        ended(own.verify("")).await.text();
    });
}
