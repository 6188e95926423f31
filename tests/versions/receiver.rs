//! The receivers.

use super::on_real;
use crate::client::support::{new_partition, numbers, write};
use crate::harness::Cluster;

on_real!(each_receiver_goes_on_where_it_stopped);

async fn each_receiver_goes_on_where_it_stopped(cluster: &Cluster) {
    let folder = tempfile::tempdir().unwrap();
    for log in [None, Some(folder.path())] {
        let (group, partition) = (cluster.unique("group"), new_partition(cluster).await);
        for values in [numbers(0..100), numbers(100..200)] {
            write(cluster, &partition, &values).await;
            let stream =
                kafka08::create_stream(cluster.zookeeper(), &group, [(&*partition.topic, 1)])
                    .properties([("auto.offset.reset", "smallest"), ("batch.interval.ms", "200")]);
            let stream = log.into_iter().fold(stream, |stream, log| stream.write_ahead_log(log));
            let (mut receiver, mut received) = (stream.start().await.unwrap(), Vec::new());
            receiver.drain();
            while let Some(batch) = receiver.next_batch().await.unwrap() {
                received.extend(batch.records().map(|record| record.unwrap().value.unwrap()));
                batch.ack().await.unwrap();
            }
            assert_eq!(received, values);
        }
    }
}
