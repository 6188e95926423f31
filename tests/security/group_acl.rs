//! Who may use a group's nodes when `zookeeper.digest` is set and `zookeeper.acl` is not.

use kafka08::{Admin, Consumer, ConsumerConfig};
use zookeeper_async::{Acl, Permission, ZooKeeper};

use crate::client::support::new_partition;
use crate::harness::{Cluster, run, wait_for};

#[test]
#[ignore = "needs real servers"]
fn a_digest_guards_a_group_that_we_create_and_leaves_an_open_one_open() {
    run(async || {
        let cluster = Cluster::real().await;
        let stranger =
            ZooKeeper::connect(cluster.zookeeper(), std::time::Duration::from_secs(10), |_| {});
        let stranger = stranger.await.unwrap();
        for is_ours in [true, false] {
            let (group, partition) = (cluster.unique("group"), new_partition(cluster).await);
            let (root, topic) = (format!("/consumers/{group}"), &*partition.topic);
            if !is_ours {
                cluster.znodes().set(&root, "").await;
            }
            let mut config = ConsumerConfig::new(cluster.zookeeper(), &group);
            config.zookeeper.digest = Some("ann:hunter2".into());
            let admin = Admin::connect(config.clone()).await.unwrap();
            admin.set_offsets(&group, &[(partition.clone(), 0)].into()).await.unwrap();
            // A later session follows what the first one decided.
            let mut member = Consumer::connect(config).await.unwrap();
            let _streams = member.create_message_streams([(topic, 1)]).await.unwrap();

            for node in ["", "/ids", &format!("/owners/{topic}/0"), &format!("/offsets/{topic}/0")]
            {
                let path = format!("{root}{node}");
                let (acl, _) = wait_for(&path, async || stranger.get_acl(&path).await.ok()).await;
                let for_anyone = if is_ours { Permission::READ } else { Permission::ALL };
                assert!(acl.contains(&Acl::new(for_anyone, "world", "anyone")), "{path}: {acl:?}");
                assert_eq!(acl.len(), 1 + usize::from(is_ours), "{path}: {acl:?}");
            }
            let offset = format!("{root}/offsets/{topic}/0");
            assert_eq!(stranger.set_data(&offset, b"0".into(), None).await.is_err(), is_ours);
            member.close().await.unwrap();
        }
    });
}
