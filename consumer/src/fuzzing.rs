//! The parsers of ZooKeeper's data, for the fuzz targets.

use std::collections::BTreeMap;

use crate::assignment::{Members, assign};
use crate::{OffsetFile, ResumeToken, Strategy, Subscription, layout};

/// Reads `data` as each kind of node, and panics if what was read breaks an invariant.
pub fn zookeeper_data(data: &[u8]) {
    let _ = layout::parse_broker("/", data, Default::default());
    if let Ok(partitions) = layout::parse_partitions("/", data) {
        assert!(partitions.is_sorted_by(|a, b| a < b));
    }
    if let Ok(Some(offset)) = layout::parse_offset("/", data) {
        assert!(offset >= 0);
    }
    if let Some(token) = ResumeToken::from_bytes(data) {
        assert_eq!(token.to_bytes(), data);
    }
    if let Ok(file) = OffsetFile::parse(data) {
        assert_eq!(OffsetFile::parse(file.to_string().as_bytes()), Ok(file));
    }
    if let Ok(subscription) = Subscription::from_registration("/", data) {
        check_subscription(&subscription);
    }
}

fn check_subscription(subscription: &Subscription) {
    let existing = ["a", "orders", "__consumer_offsets"].map(String::from);
    let topics = subscription.resolve(&existing, true);
    let again = Subscription::from_registration("/", &subscription.to_registration(0, true));
    assert_eq!(again.map(|again| again.resolve(&existing, true)).ok().as_ref(), Some(&topics));

    let partitions: BTreeMap<_, _> =
        topics.keys().take(3).map(|t| (t.clone(), vec![0, 1, 2])).collect();
    let members = Members::from([("g_a".to_owned(), topics)]);
    for strategy in [Strategy::Range, Strategy::RoundRobin] {
        if let Ok(owners) = assign(strategy, &members, &partitions) {
            assert_eq!(owners.len(), partitions.len() * 3);
        }
    }
}
