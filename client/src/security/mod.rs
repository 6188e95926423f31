//! Kafka's own security, which later brokers have: TLS, and logins with SASL.

mod intent;
mod jaas;
mod login;
mod oauth;
#[cfg(feature = "scram")]
mod scram;
#[cfg_attr(not(feature = "tls"), path = "no_tls.rs")]
pub(crate) mod tls;
mod tls_config;

use self::intent::SecurityKeyGiven;
pub use self::oauth::OAuthConfig;
pub use self::tls_config::TlsConfig;
use crate::settings::{Secret, SettingError, Value};
use crate::{Properties, named_values, settings};

settings! {
    /// How to encrypt connections to brokers, and to log in. By default there is neither.
    pub struct SecurityConfig {
        /// The brokers' listener to use: plaintext, sasl_plaintext, ssl or sasl_ssl. Unset, it is
        /// plaintext, and any other setting of TLS or SASL is an error.
        "security.protocol" protocol: Option<SecurityProtocol> = None,
        /// How to log in: plain (from Kafka 0.10), scram-sha-256 or scram-sha-512 (from 0.10.2), or
        /// oauthbearer (from 2.0).
        "sasl.mechanism" | "sasl.mechanisms" mechanism: SaslMechanism = SaslMechanism::Plain,
        /// The user, for SASL.
        "sasl.username" username: Option<String> = None,
        /// The user's password: the text, ${file:PATH} or ${env:NAME}.
        "sasl.password" password: Option<Secret> = None,
        /// The user and the password as a Java client has them. It is read if security.protocol
        /// has SASL and sasl.username is not set.
        "sasl.jaas.config" jaas_config: Option<Secret> = None,
    }
    nested {
        /// The certificates for the protocols `ssl` and `sasl_ssl`.
        tls: TlsConfig,
        /// The token for the mechanism `oauthbearer`.
        oauth: OAuthConfig,
        #[doc(hidden)]
        key_given: SecurityKeyGiven,
    }
    adjusted_by { adjust }
    unknown_checked_by { intent::check_unknown }
}

/// Other clients' default is GSSAPI, so files name it even where there is no login.
fn adjust(properties: &mut Properties) {
    let protocol = properties.get("security.protocol").and_then(intent::parse_protocol);
    if matches!(protocol, Some(SecurityProtocol::Plaintext | SecurityProtocol::Ssl)) {
        let (keys, usual) = (["sasl.mechanism", "sasl.mechanisms"], SaslMechanism::Plain);
        let (shown, reason) = (usual.show(), "since security.protocol has no SASL");
        properties
            .adjust(&keys, reason, |name| { usual }.read(name).is_err().then(|| shown.clone()));
    }
}

/// A kind of listener. Brokers before 0.9 have only the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SecurityProtocol {
    /// No login and no encryption.
    #[default]
    Plaintext,
    /// A login, with no encryption.
    SaslPlaintext,
    /// TLS. It needs the cargo feature `tls`, or a hook that encrypts.
    Ssl,
    /// A login inside TLS.
    SaslSsl,
}

named_values!(SecurityProtocol {
    Plaintext = "plaintext",
    SaslPlaintext = "sasl_plaintext",
    Ssl = "ssl",
    SaslSsl = "sasl_ssl",
});

/// A way to log in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum SaslMechanism {
    /// The user and the password are sent as they are.
    Plain,
    /// Each side proves that it knows the password, with SHA-256. It needs the cargo feature `scram`.
    ScramSha256,
    /// The same with SHA-512.
    ScramSha512,
    /// A token is sent, which [`OAuthConfig`] gets.
    OAuthBearer,
}

named_values!(SaslMechanism {
    Plain = "plain",
    ScramSha256 = "scram-sha-256",
    ScramSha512 = "scram-sha-512",
    OAuthBearer = "oauthbearer",
});

impl SecurityConfig {
    /// Logs in with SASL PLAIN. Also set the [`protocol`](Self::protocol()), which decides whether the
    /// password is encrypted on its way.
    pub fn plain(user: impl Into<String>, password: impl Into<Secret>) -> Self {
        Self::default().username(Some(user.into())).password(Some(password.into()))
    }

    /// The protocol that is set, or else plaintext.
    pub fn protocol_in_force(&self) -> SecurityProtocol {
        self.protocol.unwrap_or_default()
    }

    pub(crate) fn needs_encryption(&self) -> bool {
        matches!(self.protocol, Some(SecurityProtocol::Ssl | SecurityProtocol::SaslSsl))
    }
}

fn reveal(setting: &str, secret: &Secret) -> Result<String, SettingError> {
    secret.reveal().map_err(|error| SettingError::new(setting, error.to_string()))
}
