//! Telling librdkafka's files from Java's. They look alike, but only Java's have escapes.

/// Keys that Java's client lacks, and whose values are users, passwords or paths.
const LIBRDKAFKA_TEXTS: [&str; 6] = [
    "sasl.password",
    "sasl.username",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.crl.location",
    "ssl.key.location",
];
const OTHER_LIBRDKAFKA_KEYS: [&str; 2] = ["enable.ssl.certificate.verification", "sasl.mechanisms"];
/// Keys with such values that both clients have.
const SHARED_TEXTS: [&str; 4] =
    ["client.id", "ssl.key.password", "ssl.keystore.location", "ssl.keystore.password"];
/// How the keys begin that librdkafka lacks.
const JAVA_PREFIXES: [&str; 6] = [
    "config.providers",
    "sasl.jaas.config",
    "ssl.keystore.certificate",
    "ssl.keystore.key",
    "ssl.keystore.type",
    "ssl.truststore.",
];

/// Whose file it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Dialect {
    Java,
    Librdkafka,
    /// It has keys of both clients, or of neither.
    Unknown,
}

impl Dialect {
    pub(crate) fn of<'a>(keys: impl Iterator<Item = &'a str> + Clone) -> Self {
        let is_javas = |key: &str| JAVA_PREFIXES.iter().any(|prefix| key.starts_with(prefix));
        let is_librdkafkas =
            |key| LIBRDKAFKA_TEXTS.contains(&key) || OTHER_LIBRDKAFKA_KEYS.contains(&key);
        match (keys.clone().any(is_javas), keys.into_iter().any(is_librdkafkas)) {
            (true, false) => Self::Java,
            (false, true) => Self::Librdkafka,
            _ => Self::Unknown,
        }
    }

    pub(crate) fn has_no_escapes_in(self, key: &str) -> bool {
        (self != Self::Java && LIBRDKAFKA_TEXTS.contains(&key))
            || (self == Self::Librdkafka && SHARED_TEXTS.contains(&key))
    }

    /// Whether the two clients read `value` differently, and nothing shows which one is meant.
    pub(crate) fn is_unsure_of(self, key: &str, value: &str) -> bool {
        self == Self::Unknown && SHARED_TEXTS.contains(&key) && as_kcat_reads(value).contains('\\')
    }
}

/// kcat drops only the backslashes that Java writes before separators.
pub(crate) fn as_kcat_reads(value: &str) -> String {
    let mut read = String::new();
    for c in value.chars() {
        if c == ':' || c == '=' {
            read.truncate(read.trim_end_matches('\\').len());
        }
        read.push(c);
    }
    read
}
