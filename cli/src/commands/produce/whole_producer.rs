//! A producer that refuses a record whose time or headers its topic would drop.

use std::collections::HashMap;

use kafka08::client::{Cluster, Delivery, Error, NewRecord, Producer};

use super::pending_sends::explain;

pub(super) struct WholeProducer {
    cluster: Cluster,
    producer: Producer,
    /// By topic: the error for a record with a time, and that for one with headers.
    refusals: HashMap<String, [Option<Error>; 2]>,
}

impl WholeProducer {
    pub(super) fn new(cluster: Cluster, producer: Producer) -> Self {
        Self { cluster, producer, refusals: HashMap::new() }
    }

    pub(super) async fn send(&mut self, record: NewRecord<'_>) -> Result<Delivery, String> {
        let has = [record.timestamp.is_some(), !record.headers.is_empty()];
        if has.contains(&true) {
            if !self.refusals.contains_key(record.topic) {
                let found = Box::pin(self.cluster.not_kept_in(record.topic)).await;
                self.refusals.insert(record.topic.to_owned(), found.map_err(|it| explain(&it))?);
            }
            let mut refusals = self.refusals[record.topic].iter().zip(has);
            if let Some(error) = refusals.find_map(|(error, has)| error.as_ref().filter(|_| has)) {
                return Err(explain(error));
            }
        }
        self.producer.send(record).await.map_err(|error| explain(&error))
    }
}
