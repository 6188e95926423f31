//! What a user can do about an error.

/// The action that an error's message suggests, as a value.
///
/// Messages name settings and actions, and never a program's flags or commands. A program adds its
/// own words for the remedy, or acts on it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Remedy {
    /// Give the address as `zookeeper.connect`, since it seems to be a ZooKeeper's.
    UseAsZooKeeper,
    /// Give the address as `bootstrap.servers`, since it seems to be a broker's.
    UseAsBroker,
    /// Reroute the broker's advertised address with `address.map`.
    MapAddress,
    /// Go on without the missing records, with `on.gap=skip`.
    SkipGap,
    /// Go on without the records that the target rejects.
    SkipRejected,
    /// Go on behind records that the target has twice.
    AcceptRepeats,
    /// Give the records the present time in place of their own.
    DropTimestamps,
    /// Write the records without their headers.
    DropHeaders,
    /// Accept that the target has removed some of the loaded records.
    AcceptRemoved,
    /// Set the group's offsets.
    ResetGroup,
    /// Say where the group starts in a topic that was deleted and created again.
    ResetTopic {
        /// The group.
        group: String,
        /// The topic.
        topic: String,
    },
    /// Set a new group's offsets, in the configured store only.
    ResetNewGroup,
    /// Move the group back to the first record that a lost write-ahead log held.
    RewindGroup {
        /// The group.
        group: String,
        /// Its `zookeeper.connect`.
        zookeeper: String,
    },
    /// Repair the write-ahead log in this folder.
    RepairLog(std::path::PathBuf),
    /// State that the target's topic of this name is a copy of this source.
    AdoptCopy(String),
    /// State that the files are from the cluster that the target's topic is a copy of.
    ConfirmSameSource,
    /// Ask for -1 as the value of this retention setting of the target's topic.
    KeepEverything(&'static str),
    /// Change these settings of the target's topic, or accept them by asking for these, its values.
    AcceptSettings(Vec<(&'static str, String)>),
    /// Move a group that is to be migrated back to the first record that its receivers' logs hold.
    RewindSourceGroup,
    /// Let the group read on the source what is still there, and migrate it without the rest.
    MigrateWithGaps,
    /// Give this topic another name on the target.
    Rename(String),
    /// Cut the topic over, or do so again.
    CutOver,
    /// Finish taking the topic back to the source.
    CutBack,
    /// Append late records to a compacted topic, although they may replace newer values.
    OverwriteCompacted,
    /// Read a group's offsets only from the store that its members use.
    ChooseStore,
}
