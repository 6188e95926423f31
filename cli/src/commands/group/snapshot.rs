//! Reading the cluster's groups at one moment.

use kafka08::consumer::{Admin, Error, GroupDescription};

use crate::failure::{Failure, Outcome};

/// Each group's name, with its description or the reason why there is none.
pub(super) type Groups = Vec<(String, Outcome<GroupDescription>)>;

/// One reading of the cluster.
pub(super) struct Snapshot {
    pub(super) groups: Groups,
    /// Why some groups may be missing from `groups`.
    pub(super) unlisted: Option<Failure>,
}

impl Snapshot {
    /// Describes `group`, or else all groups.
    pub(super) async fn read(admin: &Admin, group: Option<&String>) -> Outcome<Self> {
        let (names, unlisted) = match group {
            Some(group) => (vec![group.clone()], None),
            None => list_groups(admin).await?,
        };
        let described = admin.describe_groups(&names).await?;
        let groups = names.into_iter().zip(described).filter_map(|(name, found)| {
            let found = match found {
                Ok(found) if found.members.is_empty() && found.partitions.is_empty() => {
                    // Kafka never removes a group's node, so most old clusters have such groups.
                    Err(unknown_group(group?))
                }
                found => found.map_err(Failure::from),
            };
            Some((name, found))
        });
        Ok(Self { groups: groups.collect(), unlisted })
    }

    /// What could not be read.
    pub(super) fn troubles(&self) -> Vec<String> {
        let of_groups = self.groups.iter().filter_map(|(name, found)| match found {
            Ok(found) => Some(found.kafka_error.as_ref()?.to_string()),
            Err(failure) => Some(format!("group {name:?}: {failure}")),
        });
        self.unlisted.iter().map(Failure::to_string).chain(of_groups).collect()
    }
}

/// All groups, or those in ZooKeeper and the reason why Kafka's are missing.
pub(super) async fn list_groups(admin: &Admin) -> Outcome<(Vec<String>, Option<Failure>)> {
    match admin.all_groups().await {
        Err(error @ Error::GroupsUnknown { .. }) => Ok((admin.groups().await?, Some(error.into()))),
        all => Ok((all?, None)),
    }
}

pub(super) fn unknown_group(group: &str) -> Failure {
    Failure::new(format!(
        "there are no offsets for the group {group:?}; `group list` shows all groups"
    ))
}
