//! Connect strings, chroots and credentials.

use std::time::Duration;

use kafka08::consumer::{Consumer, Error};
use zookeeper_async::{Acl, CreateMode, Permission, ZooKeeper, ZooKeeperExt};

use super::support::{Group, assert_mentions, open, produce, take, zookeeper_proxy};
use crate::harness::{Cluster, run, wait_until};
use crate::on_both;

on_both!(
    several_servers_share_the_chroot_at_the_end,
    a_chroot_on_each_server_is_refused,
    a_missing_chroot_is_an_error_and_is_not_created,
    an_unreachable_zookeeper_is_named,
);

async fn several_servers_share_the_chroot_at_the_end(cluster: &Cluster) {
    let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
    produce(cluster, &topic, 0..1, 1).await;
    // To a consumer, a copy of these nodes is as good as a broker that has the chroot.
    let (znodes, chroot) = (cluster.znodes(), format!("/{}/prod", cluster.unique("k")));
    for path in ["/brokers/ids/0", &format!("/brokers/topics/{topic}")] {
        znodes.set(&format!("{chroot}{path}"), &znodes.get(path).await.unwrap()).await;
    }
    let (down, address) = zookeeper_proxy(cluster);
    down.refuse();

    let connect = format!("{address},{}{chroot}", cluster.zookeeper());
    let b = group.join("b", &topic, &[("zookeeper.connect", &connect)]).await;
    b.wait_for(&topic, 0, 0).await;
    let (a, mut stream) = group.open("a", &topic, &[("zookeeper.connect", &connect)]).await;
    wait_until("the partition has moved", async || !a.assignment().is_empty()).await;
    produce(cluster, &topic, 0..1, 1).await;
    while take(&mut stream, 1).await != [1] {}
    assert_eq!(znodes.children(&format!("{chroot}{}", group.path("ids"))).await.len(), 2);
    assert!(group.members().await.is_empty());
}

async fn a_chroot_on_each_server_is_refused(cluster: &Cluster) {
    let connect = format!("{0}/k,{0}/k", cluster.zookeeper());
    let error = connect_to(cluster, &connect).await;
    assert_mentions(&error, &["zookeeper.connect", "chroot once, at the end"]);
}

async fn a_missing_chroot_is_an_error_and_is_not_created(cluster: &Cluster) {
    let chroot = format!("/{}", cluster.unique("missing"));
    let error = connect_to(cluster, &format!("{}{chroot}", cluster.zookeeper())).await;
    assert_mentions(&error, &[&chroot, "the chroot is wrong"]);
    assert_eq!(cluster.znodes().get(&chroot).await, None);
}

async fn an_unreachable_zookeeper_is_named(cluster: &Cluster) {
    let (proxy, address) = zookeeper_proxy(cluster);
    proxy.refuse();
    let settings = [("zookeeper.connect", &*address), ("zookeeper.connection.timeout.ms", "200")];
    let error = Consumer::connect(Group::new(cluster).config("a", &settings)).await.unwrap_err();
    assert_mentions(&error, &["cannot reach ZooKeeper", &address]);
}

#[test]
#[ignore = "needs real servers"]
fn digest_credentials_outlast_a_reconnect() {
    run(async || {
        const DIGEST: &str = "reader:secret";
        let cluster = Cluster::real().await;
        let (group, topic) = (Group::new(cluster), cluster.create_topic(1).await);
        produce(cluster, &topic, 0..1, 3).await;
        create_guarded(cluster, DIGEST, &group.path(&format!("offsets/{topic}/0")), "0").await;

        let error = match open(group.config("stranger", &[]), &topic).await {
            Ok((_consumer, mut stream)) => stream.next_record().await.unwrap_err(),
            Err(error) => error,
        };
        assert_mentions(&error, &[&group.path("offsets"), "zookeeper.digest"]);

        let (proxy, address) = zookeeper_proxy(cluster);
        let settings = [("zookeeper.connect", &*address), ("zookeeper.digest", DIGEST)];
        let (_a, mut stream) = group.open("a", &topic, &settings).await;
        for stored in ["1", "2", "3"] {
            take(&mut stream, 1).await;
            proxy.cut();
            stream.commit_all_lent().await.unwrap();
            assert_eq!(group.stored(&topic, 0).await.unwrap(), stored);
        }
    });
}

/// Creates a node that all may read, and only `digest` may write.
async fn create_guarded(cluster: &Cluster, digest: &str, path: &str, data: &str) {
    let timeout = Duration::from_secs(30);
    let zk = ZooKeeper::connect(cluster.zookeeper(), timeout, |_| {}).await.unwrap();
    zk.add_auth("digest", digest.into()).await.unwrap();
    zk.ensure_path(path.rsplit_once('/').unwrap().0).await.unwrap();
    let acl =
        vec![Acl::new(Permission::ALL, "auth", ""), Acl::new(Permission::READ, "world", "anyone")];
    zk.create(path, data.into(), acl, CreateMode::Persistent).await.unwrap();
    zk.close().await.unwrap();
}

async fn connect_to(cluster: &Cluster, connect: &str) -> Error {
    let config = Group::new(cluster).config("a", &[("zookeeper.connect", connect)]);
    Consumer::connect(config).await.unwrap_err()
}
