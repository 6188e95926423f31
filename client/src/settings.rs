//! Typed settings that can also be filled from Kafka's and Spark's own property names.
//!
//! Most of these are the items of the crate `kafka08-settings`.

use kafka08_settings::is_misspelling;
pub use kafka08_settings::{
    Description, Field, Properties, Secret, SettingError, Settings, Value, abridged, read_at_most,
    refuse_url, similar_names,
};

/// Spark, Kafka Connect, Spring and container images put one of these words before a client's keys.
const PREFIX_WORDS: [&str; 5] = ["kafka", "consumer", "producer", "admin", "properties"];

/// Refuses an `unknown` key that looks meant for one of the `safeguards`, which would stay off if the
/// key were passed over. `all` has the known keys too.
///
/// A misspelt key passes if the right one has the same value. A key with another program's prefix,
/// as in `consumer.security.protocol`, passes if the right one is set at all.
pub fn refuse_misspelt(
    unknown: &Properties,
    all: &Properties,
    safeguards: &[&str],
) -> Result<(), SettingError> {
    for (name, value) in unknown.iter() {
        let lowercase = name.to_lowercase();
        let unprefixed =
            PREFIX_WORDS.iter().filter_map(|word| Some(lowercase.rsplit_once(word)?.1));
        let is_meant = |key: &&&str| match all.get(key) {
            Some(given) => !given.eq_ignore_ascii_case(value) && is_misspelling(name, key),
            None => unprefixed.clone().chain([name]).any(|name| is_misspelling(name, key)),
        };
        if let Some(key) = safeguards.iter().find(is_meant) {
            let problem = format!("there is no such setting; correct it to {key}, or remove it");
            return Err(unknown.error(name, problem));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::{ClientConfig, FetchConfig};

    #[test]
    fn properties_fill_nested_and_paired_settings() {
        let properties = Properties::from([
            ("client.id", "a"),
            ("limit.nesting", "2"),
            ("fetch.wait.max.ms", "1.5s "),
            ("no.such.key", "x"),
        ]);
        let (client, fetch) = <(ClientConfig, FetchConfig)>::from_properties(&properties).unwrap();
        assert_eq!((client.client_id.as_deref(), client.limits.max_nesting), (Some("a"), 2));
        assert_eq!(fetch.max_wait, Duration::from_millis(1500));
    }

    #[test]
    fn a_bad_value_is_refused_with_its_file_and_line() {
        let properties = Properties::parse("c.properties", b"\non.gap = never").unwrap();
        assert_eq!(
            FetchConfig::from_properties(&properties).unwrap_err().to_string(),
            r#"c.properties, line 2: on.gap: "never" is not one of stop, skip, smallest, largest"#
        );
    }
}
