//! One test for each feature that `docs/versions.md` lists, on the release that
//! `KAFKA08_KAFKA_VERSION` names. Where that lacks a feature, the test expects the error.

mod chroots;
mod groups;
mod imitations;
mod logins;
mod probe;
mod receiver;
mod records;
mod resets;

use kafka08::client::{Properties, Settings};
use kafka08::consumer::{Consumer, ConsumerConfig, Error, MessageStream};

use crate::harness::{Cluster, Version};

fn is_before(version: &str) -> bool {
    Version::under_test().is_before(version)
}

/// A member with one stream, which starts at the smallest offset.
async fn join(
    cluster: &Cluster,
    (group, topic): (&str, &str),
    settings: &[(&str, &str)],
) -> Result<(Consumer, MessageStream), Error> {
    let usual = [("auto.offset.reset", "smallest"), ("zookeeper.session.timeout.ms", "40000")];
    let mut config = ConsumerConfig::new(cluster.zookeeper(), group);
    config.apply(&usual.iter().chain(settings).copied().collect::<Properties>())?;
    let mut consumer = Consumer::connect(config).await?;
    let stream = consumer.create_message_streams([(topic, 1)]).await?.remove(0);
    Ok((consumer, stream))
}

async fn next_value(stream: &mut MessageStream) -> String {
    let record = stream.next_record().await.unwrap().expect("another record");
    String::from_utf8_lossy(record.value.unwrap()).into_owned()
}

/// Makes an ignored test of each `async fn NAME(cluster: &Cluster)`, on the shared real broker.
macro_rules! on_real {
    ($($name:ident),+ $(,)?) => {
        mod real {$(
            #[test]
            #[ignore = "needs real servers"]
            fn $name() {
                use $crate::harness::{Cluster, run};
                run(async || super::$name(Cluster::real().await).await);
            }
        )+}
    };
}
use on_real;
