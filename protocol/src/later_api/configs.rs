//! Reading and changing the settings of topics and brokers.

use crate::ErrorCode;
use crate::call::calls;
use crate::wire::structures;

/// The `resource_type` of a topic.
pub const TOPIC_RESOURCE: i8 = 2;
/// The `resource_type` of a broker, whose name is its id. Only that broker answers for it.
pub const BROKER_RESOURCE: i8 = 4;
/// The `operation` that gives a setting a value.
pub const SET_OPERATION: i8 = 0;

calls! {
    32 DescribeConfigs [1..=2] DescribeConfigsRequest -> DescribeConfigsResponse.throttle_time_ms;
    44 IncrementalAlterConfigs [0..=1, flexible 1] IncrementalAlterConfigsRequest -> IncrementalAlterConfigsResponse.throttle_time_ms;
}

structures! {
    /// Asks for the settings in force.
    pub struct DescribeConfigsRequest {
        /// Whose settings.
        resources: Vec<ConfigQuery>,
        /// Whether to list the settings that each value overrides.
        include_synonyms: bool,
    }

    /// The settings wanted of one topic or broker.
    pub struct ConfigQuery {
        /// [`TOPIC_RESOURCE`] or [`BROKER_RESOURCE`].
        resource_type: i8,
        /// The topic, or the broker's id.
        name: String,
        /// Null means all.
        keys: Option<Vec<String>>,
    }

    /// Answers a [`DescribeConfigsRequest`].
    pub struct DescribeConfigsResponse {
        throttle_time_ms: i32,
        resources: Vec<DescribedConfig>,
    }

    /// The settings of one topic or broker.
    pub struct DescribedConfig {
        error: ErrorCode,
        message: Option<String>,
        resource_type: i8,
        name: String,
        entries: Vec<ConfigEntry>,
    }

    /// One setting.
    pub struct ConfigEntry {
        name: String,
        /// Null if it is unset or secret.
        value: Option<String>,
        /// Whether it cannot be changed while the broker runs.
        is_read_only: bool,
        /// Where the value comes from: 1 is the topic, and 5 Kafka's default.
        source: i8,
        is_sensitive: bool,
        /// The value's sources, the strongest first.
        synonyms: Vec<ConfigSynonym>,
    }

    /// Changes some settings, and leaves the others as they are.
    pub struct IncrementalAlterConfigsRequest {
        /// Whose settings.
        resources: Vec<ConfigChanges>,
        /// Whether only to check that they could be changed.
        validate_only: bool,
    }

    /// The changes to one topic or broker.
    pub struct ConfigChanges {
        /// [`TOPIC_RESOURCE`] or [`BROKER_RESOURCE`].
        resource_type: i8,
        /// The topic, or the broker's id.
        name: String,
        changes: Vec<ConfigChange>,
    }

    /// The change of one setting.
    pub struct ConfigChange {
        name: String,
        /// What to do, such as [`SET_OPERATION`].
        operation: i8,
        /// The new value.
        value: Option<String>,
    }

    /// Answers an [`IncrementalAlterConfigsRequest`].
    pub struct IncrementalAlterConfigsResponse {
        throttle_time_ms: i32,
        resources: Vec<ChangedConfig>,
    }

    /// The outcome for one topic or broker.
    pub struct ChangedConfig {
        error: ErrorCode,
        message: Option<String>,
        resource_type: i8,
        name: String,
    }

    /// One source of a setting's value.
    pub struct ConfigSynonym {
        /// The setting's name there.
        name: String,
        /// Its value there.
        value: Option<String>,
        /// As [`ConfigEntry::source`].
        source: i8,
    }
}
