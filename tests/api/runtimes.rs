//! A consumer that runs on the application's runtime.

use std::thread;
use std::time::Duration;

use kafka08::consumer::Error;
use kafka08::{Consumer, ConsumerConfig, client};
use tokio::runtime::Builder;
use tokio::sync::oneshot;

use crate::client::support::write;
use crate::harness::{Cluster, run, wait_until};

#[test]
fn shutting_down_the_members_runtime_fails_its_streams_and_frees_its_partitions() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let topic = cluster.create_topic(1).await;
        write(&cluster, &client::TopicPartition::new(&*topic, 0), &["a"]).await;
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let (handle, (shut_down, is_shut_down)) = (runtime.handle().clone(), oneshot::channel());
        let runner = thread::spawn(move || runtime.block_on(is_shut_down).unwrap());

        let mut config = ConsumerConfig::new(cluster.zookeeper(), "g");
        config.zookeeper.session_timeout = Duration::from_secs(2);
        let mut consumer = Consumer::connect(config).await.unwrap();
        consumer.run_on(handle);
        // The second stream gets no partition, so no fetch task can tell it of the shutdown.
        let mut streams = consumer.create_message_streams([(&*topic, 2)]).await.unwrap();
        let held = streams[0].next_chunk().await.unwrap().unwrap();
        shut_down.send(()).unwrap();
        runner.join().unwrap();

        for stream in &mut streams {
            let first = stream.next_chunk().await;
            assert!(matches!(first, Err(Error::Thread(_))), "{first:?}");
            assert!(stream.next_chunk().await.unwrap().is_none());
        }
        assert!(matches!(consumer.close().await, Err(Error::Thread(_))));
        let owner = format!("/consumers/g/owners/{topic}/0");
        let is_free = async || cluster.as_sandbox().znode(&owner).is_none();
        wait_until("the partition has no owner", is_free).await;
        assert!(held.lease.is_ended());
    });
}
