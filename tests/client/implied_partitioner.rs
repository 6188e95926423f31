//! Where keys go under the settings file of another producer.

use kafka08::client::{Error, NewRecord, Partitioner, Producer, Properties, Settings};

use super::support::*;
use crate::harness::{Cluster, run};

const STRINGS: &str = "serializer.class=kafka.serializer.StringEncoder\n";
const BYTES: &str = "serializer.class=kafka.serializer.DefaultEncoder\n";
const SCALA_DEFAULT: &str = "partitioner.class=kafka.producer.DefaultPartitioner\n";

fn producer(cluster: &Cluster, file: &str) -> Producer {
    let config = Settings::from_properties(&Properties::parse("f", file.as_bytes()).unwrap());
    Producer::new(connect(cluster, quick()), config.unwrap()).unwrap()
}

#[test]
fn keys_go_where_the_files_own_producer_would_put_them() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let topic = cluster.create_topic(7).await;
        for (file, expected) in [
            (STRINGS.to_owned(), Partitioner::String),
            (format!("{BYTES}key.{STRINGS}"), Partitioner::String),
            (format!("{STRINGS}{SCALA_DEFAULT}"), Partitioner::String),
            (SCALA_DEFAULT.to_owned(), Partitioner::String),
            (
                format!("{BYTES}partitioner.class=kafka.producer.ByteArrayPartitioner"),
                Partitioner::Bytes,
            ),
            (format!("partitioner=fnv1a\n{STRINGS}partitioner.class=a.B"), Partitioner::Fnv1a),
            (format!("{STRINGS}partitioner=string-0.8.1"), Partitioner::String081),
            ("key.serializer=a.B\nacks=1".to_owned(), Partitioner::Murmur2),
        ] {
            let producer = producer(&cluster, &file);
            for key in numbers(1_000_000..1_000_010) {
                let sent = producer.send(NewRecord::to(&topic).key(&key)).await.unwrap();
                let expected = expected.partition(key.as_bytes(), 7);
                assert_eq!(sent.await.unwrap().partition, expected, "{file}");
            }
        }
    });
}

#[test]
fn a_key_is_refused_if_the_files_partitioner_cannot_be_reproduced() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (topic, single) = (cluster.create_topic(7).await, cluster.create_topic(1).await);
        for file in [
            "partitioner.class=com.example.ByRegion".to_owned(),
            "producer.type=async".to_owned(),
            BYTES.to_owned(),
            format!("{BYTES}{SCALA_DEFAULT}"),
            format!("{STRINGS}key.serializer.class=com.example.LongEncoder"),
            format!("{STRINGS}serializer.encoding=UTF-16"),
        ] {
            let producer = producer(&cluster, &file);
            let keyed = NewRecord::to(&topic).key("ann");
            let refused = producer.send(keyed).await;
            assert!(
                matches!(refused, Err(Error::Setting(it)) if it.key == "partitioner"),
                "{file}"
            );
            for record in
                [keyed.partition(3), NewRecord::to(&topic), NewRecord::to(&single).key("a")]
            {
                producer.send(record).await.unwrap().await.unwrap();
            }
        }
    });
}
