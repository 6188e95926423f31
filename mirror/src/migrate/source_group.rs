//! What only a source group's coordinator knows: its commits' metadata, and members that never
//! register in ZooKeeper.

use std::collections::BTreeMap;

use kafka08_client::{Address, Cluster, NegotiatedConnection, TopicPartition};
use kafka08_consumer::Error;
use kafka08_protocol::ErrorCode;
use kafka08_protocol::api::{ConsumerMetadataRequest, OffsetFetchRequestV1, Topic};
use kafka08_protocol::newer::api::DescribeGroupsRequest;

/// A group that has offsets in Kafka.
pub(super) struct SourceGroup<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) name: &'a str,
}

impl SourceGroup<'_> {
    /// The metadata of those of `offsets` that are still what the group has committed.
    pub(super) async fn metadata(
        &self,
        offsets: &BTreeMap<TopicPartition, i64>,
    ) -> Result<BTreeMap<TopicPartition, String>, Error> {
        let topics = Topic::group(offsets.keys().map(|it| (&*it.topic, it.partition)));
        let request = &OffsetFetchRequestV1 { group: self.name.to_owned(), topics };
        self.with_coordinator(|coordinator| async move {
            let reply = self.cluster.call(&coordinator, request.clone()).await?;
            let mut metadata = BTreeMap::new();
            for (topic, stored) in Topic::flatten(&reply.topics) {
                self.check(stored.error)?;
                let partition = TopicPartition::new(topic, stored.partition);
                if offsets.get(&partition) == Some(&stored.offset) {
                    metadata.extend(stored.metadata.clone().map(|text| (partition, text)));
                }
            }
            Ok(metadata)
        })
        .await
    }

    /// How many members the coordinator has. The source must be Kafka 0.10 or later.
    pub(super) async fn member_count(&self) -> Result<usize, Error> {
        let groups = vec![self.name.to_owned()];
        let request = &DescribeGroupsRequest { groups, include_operations: false };
        self.with_coordinator(|coordinator| async move {
            let mut connection =
                NegotiatedConnection::open(&coordinator, self.cluster.config()).await?;
            let described = connection.call(request).await?.and_then(|mut it| it.groups.pop());
            let described = described.ok_or_else(|| self.error(ErrorCode::UNSUPPORTED_VERSION))?;
            self.check(described.error).map(|()| described.members.len())
        })
        .await
    }

    async fn with_coordinator<T, F: Future<Output = Result<T, Error>>>(
        &self,
        request: impl Fn(Address) -> F,
    ) -> Result<T, Error> {
        let attempt = || async {
            let find = ConsumerMetadataRequest { group: self.name.to_owned() };
            let found = self.cluster.call_any(find).await?;
            self.check(found.error)?;
            let missing = || self.error(ErrorCode::CONSUMER_COORDINATOR_NOT_AVAILABLE);
            request(Address::of(&found.coordinator).ok_or_else(missing)?).await
        };
        let config = self.cluster.config();
        let policy = config.retry_policy().time_limit(config.connect_timeout);
        policy.run("ask the group's coordinator", Error::is_retriable, attempt).await
    }

    fn check(&self, code: ErrorCode) -> Result<(), Error> {
        if code.is_ok() { Ok(()) } else { Err(self.error(code)) }
    }

    fn error(&self, code: ErrorCode) -> Error {
        Error::Coordinator { group: self.name.to_owned(), code }
    }
}
