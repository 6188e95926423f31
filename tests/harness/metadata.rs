//! Asking one broker what it knows.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::BytesMut;
use kafka08_protocol::api::{MetadataRequest, MetadataResponse};
use kafka08_protocol::{Call, Limits, Request, RequestHeader, split_frame};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The broker's metadata, or `None` if it does not answer.
pub(super) async fn metadata(broker: &str) -> Option<MetadataResponse> {
    // Naming no topic asks for all of them, and creates none.
    let request = Request::from(MetadataRequest { topics: Vec::new(), ..<_>::default() });
    let header = RequestHeader { correlation_id: 0, client_id: Some("harness".to_owned()) };
    let mut buffer = BytesMut::new();
    request.encode(&header, &mut buffer).expect("a valid request");

    let exchange = async {
        let mut stream = TcpStream::connect(broker).await.ok()?;
        stream.write_all_buf(&mut buffer).await.ok()?;
        while let Ok(1..) = stream.read_buf(&mut buffer).await {
            if let Some(frame) = split_frame(&mut buffer, Limits::default()).expect("a frame") {
                return Some(MetadataRequest::decode_reply(0, &frame).expect("metadata").1);
            }
        }
        None
    };
    tokio::time::timeout(Duration::from_secs(5), exchange).await.ok()?
}

/// The leader of each partition that has one, or `None` if the broker does not answer.
pub(super) async fn leaders(broker: &str, topic: &str) -> Option<BTreeMap<i32, usize>> {
    let topics = metadata(broker).await?.topics;
    let partitions = topics.iter().filter(|t| t.name == topic).flat_map(|t| &t.partitions);
    Some(partitions.filter_map(|p| Some((p.partition, p.leader.try_into().ok()?))).collect())
}
