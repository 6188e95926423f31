//! Refusing to connect in plaintext when the settings show that security was intended.

use super::{SecurityConfig, SecurityProtocol};
use crate::settings::{Field, SettingError, Value, refuse_misspelt};
use crate::{Properties, Settings};

const PROTOCOL: &str = "security.protocol";
const NEEDS_PROTOCOL: &str = "this needs security.protocol, which is not set. Set that to ssl or \
    sasl_ssl; or, to connect with no encryption, to sasl_plaintext or plaintext";
/// An unknown key is about security if it starts with one of these words, after any `IGNORED_WORDS`.
const TLS_WORDS: [&str; 4] = ["keystore", "ssl", "tls", "truststore"];
const OTHER_SECURITY_WORDS: [&str; 3] = ["jaas", "sasl", "security"];
/// These include the start of the JVM's system properties, such as `javax.net.ssl.trustStore`.
const IGNORED_WORDS: [&str; 6] = ["", "enable", "java", "javax", "net", "use"];
const SECURE_LISTENER_WORDS: [&str; 4] = ["https", "sasl", "ssl", "tls"];
/// Keys that make a client's TLS no stricter: they choose an implementation, or are a broker's.
const HARMLESS_TLS_KEYS: [&str; 11] = [
    "ssl.allow.dn.changes",
    "ssl.allow.san.changes",
    "ssl.ca.certificate.stores",
    "ssl.client.auth",
    "ssl.engine.id",
    "ssl.keymanager.algorithm",
    "ssl.principal.mapping.rules",
    "ssl.provider",
    "ssl.providers",
    "ssl.secure.random.implementation",
    "ssl.trustmanager.algorithm",
];
const DEFAULT_ENGINE: (&str, &str) =
    ("ssl.engine.factory.class", "org.apache.kafka.common.security.ssl.DefaultSslEngineFactory");

/// The error for the first property about security that was applied. The fields cannot show one that
/// has its default value or no effect, and the protocol may still be set afterwards.
#[derive(Clone, Debug, Default)]
pub struct SecurityKeyGiven(Option<SettingError>);

impl Settings for SecurityKeyGiven {
    fn visit(&mut self, _: &mut dyn FnMut(Field<'_>)) {}

    fn check_applied(&mut self, properties: &Properties) -> Result<(), SettingError> {
        if properties.get(PROTOCOL) == Some("") {
            return Err(properties.error(PROTOCOL, "it is empty; state the protocol, or remove it"));
        }
        let known = security_keys();
        let is_given = |key: &&str| properties.get(key) != Some("");
        let mut given = properties.iter().map(|(key, _)| key).filter(is_given);
        let first = given.find(|key| *key != PROTOCOL && known.contains(key));
        self.0 = self.0.take().or(first.map(|key| properties.error(key, NEEDS_PROTOCOL)));
        Ok(())
    }
}

impl SecurityConfig {
    /// Refuses settings of TLS or SASL while no protocol is stated. Every connection checks this.
    pub fn validate(&self) -> Result<(), SettingError> {
        if self.protocol.is_some() {
            return Ok(());
        }
        let (defaults, mut error) = (Self::describe(), self.key_given.0.clone());
        let mut defaults = defaults.into_iter().map(|setting| setting.default);
        self.clone().visit(&mut |Field { keys, value, .. }| {
            if Some(value.map(|value| value.show())) != defaults.next() {
                error.get_or_insert_with(|| SettingError::new(keys[0], NEEDS_PROTOCOL));
            }
        });
        error.map_or(Ok(()), Err)
    }

    /// As [`validate`](Self::validate), and also refuses an address such as `SSL://HOST:PORT` among
    /// `brokers` while no protocol is stated. The name before an address does not choose the protocol.
    pub(crate) fn validate_for(&self, brokers: &str) -> Result<(), SettingError> {
        self.validate()?;
        for (name, _) in brokers.split(',').filter_map(|item| item.split_once("://")) {
            let is_secure = SECURE_LISTENER_WORDS.iter().any(|it| name.to_lowercase().contains(it));
            if is_secure && self.protocol.is_none() {
                let problem = format!("{:?}: {NEEDS_PROTOCOL}", name.trim());
                return Err(SettingError::new("bootstrap.servers", problem));
            }
        }
        Ok(())
    }
}

pub(super) fn check_unknown(unknown: &Properties, all: &Properties) -> Result<(), SettingError> {
    refuse_misspelt(unknown, all, &security_keys())?;
    let protocol = all.get(PROTOCOL).and_then(parse_protocol);
    for (key, value) in unknown.iter() {
        let lowercase = key.to_lowercase();
        let mut words = lowercase.split(|c: char| !c.is_alphanumeric());
        let first = words.find(|word| !IGNORED_WORDS.contains(word)).unwrap_or_default();
        let is_about_tls = TLS_WORDS.contains(&first);
        let is_about_security = is_about_tls || OTHER_SECURITY_WORDS.contains(&first);
        let names_protocol =
            parse_protocol(value).is_some_and(|it| it != SecurityProtocol::Plaintext);
        let is_harmless =
            value.is_empty() || HARMLESS_TLS_KEYS.contains(&key) || (key, value) == DEFAULT_ENGINE;
        let problem = match protocol {
            None if names_protocol || is_about_security => {
                "there is no such setting, and it seems to ask for security; remove it, or state \
                 security.protocol"
            }
            Some(SecurityProtocol::Ssl | SecurityProtocol::SaslSsl)
                if is_about_tls && !is_harmless =>
            {
                "there is no such setting, so TLS would not do what it asks; correct or remove it"
            }
            _ => continue,
        };
        return Err(unknown.error(key, problem));
    }
    Ok(())
}

fn security_keys() -> Vec<&'static str> {
    SecurityConfig::describe().iter().flat_map(|setting| setting.keys).copied().collect()
}

pub(super) fn parse_protocol(text: &str) -> Option<SecurityProtocol> {
    let mut protocol = SecurityProtocol::default();
    protocol.read(text).is_ok().then_some(protocol)
}
