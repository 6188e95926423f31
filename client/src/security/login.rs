//! The exchange of SASL tokens on a new connection.

use std::io;
use std::time::Duration;

use kafka08_protocol::ErrorCode;
use kafka08_protocol::later_api::SaslHandshakeRequest;
use tokio::time::timeout;

use super::SecurityProtocol::{SaslPlaintext, SaslSsl};
use super::{SaslMechanism, SecurityConfig, jaas, reveal};
use crate::Error;
use crate::connection::Connection;
use crate::settings::{SettingError, Value, abridged};

/// A user and a password. It has no `Debug`.
pub(crate) struct Login {
    mechanism: SaslMechanism,
    user: String,
    password: String,
}

impl SecurityConfig {
    pub(crate) fn login(&self) -> Result<Option<Login>, SettingError> {
        self.validate()?;
        let uses_sasl = matches!(self.protocol_in_force(), SaslPlaintext | SaslSsl);
        let refuse = |key, problem: &str| Err(SettingError::new(key, problem));
        let (user, password) = match (&self.username, &self.password, &self.jaas_config) {
            (None, None, _) if !uses_sasl => return Ok(None),
            (None, _, Some(entry)) if uses_sasl => {
                let key = "sasl.jaas.config";
                jaas::credentials(&reveal(key, entry)?).map_err(|it| SettingError::new(key, it))?
            }
            (None, ..) => return refuse("sasl.username", "must be set for SASL"),
            (_, None, _) => return refuse("sasl.password", "must be set for SASL"),
            _ if !uses_sasl => {
                let problem = "with a user, must be sasl_plaintext or sasl_ssl";
                return refuse("security.protocol", problem);
            }
            (Some(user), Some(password), _) => (user.clone(), reveal("sasl.password", password)?),
        };
        if self.mechanism != SaslMechanism::Plain && cfg!(not(feature = "scram")) {
            let problem = "SCRAM is not built in; build with the cargo feature `scram`";
            return refuse("sasl.mechanism", problem);
        }
        Ok(Some(Login { mechanism: self.mechanism, user, password }))
    }
}

impl Login {
    /// Returns false if the broker hangs up on the password, which is its only way to refuse one.
    ///
    /// Kafka 0.9 never answers the handshake, so that has a timeout which expires before the caller's.
    pub(crate) async fn perform(
        &self,
        connection: &mut Connection,
        handshake_timeout: Duration,
    ) -> Result<bool, Error> {
        self.agree_on_mechanism(connection, handshake_timeout).await?;
        let exchange = match self.mechanism {
            #[cfg(feature = "scram")]
            SaslMechanism::ScramSha256 | SaslMechanism::ScramSha512 => {
                super::scram::log_in(connection, &self.mechanism_name(), &self.user, &self.password)
                    .await
            }
            _ => {
                let token = format!("\0{}\0{}", self.user, self.password);
                connection.exchange_token(token.as_bytes()).await.map(drop)
            }
        };
        match exchange {
            Err(error) if error.is_hang_up() => Ok(false),
            exchange => exchange.map(|()| true),
        }
    }

    async fn agree_on_mechanism(
        &self,
        connection: &mut Connection,
        after: Duration,
    ) -> Result<(), Error> {
        let name = self.mechanism_name();
        let handshake = SaslHandshakeRequest { mechanism: name.clone() };
        let timed_out = Error::Timeout { broker: connection.broker().clone(), after };
        let reply = timeout(after, connection.call_in(0, &handshake)).await;
        let reply = match reply.unwrap_or(Err(timed_out)) {
            Err(error) if error.is_hang_up() || matches!(error, Error::Timeout { .. }) => {
                let cause = format!(
                    "it did not answer the handshake; SASL {name} needs Kafka 0.10 or later, and \
                     a listener that fits security.protocol"
                );
                return Err(connection.io_error(io::Error::other(cause)));
            }
            reply => reply?,
        };
        let reason = match reply.error {
            ErrorCode::NONE => return Ok(()),
            ErrorCode::ILLEGAL_SASL_STATE => "that port has no SASL; use a SASL listener".into(),
            code => format!(
                "it answered the handshake for SASL {name} with {code}; set sasl.mechanism to one \
                 that it offers: {:?}",
                abridged(&reply.mechanisms.join(", ")),
            ),
        };
        Err(Error::ConnectionDenied { broker: connection.broker().clone(), reason })
    }

    fn mechanism_name(&self) -> String {
        self.mechanism.show().to_ascii_uppercase()
    }

    pub(crate) fn refusal(&self) -> String {
        let (user, name) = (&self.user, self.mechanism_name());
        format!(
            "it refused the user {user:?} with SASL {name}; check sasl.username and sasl.password, \
             or sasl.jaas.config"
        )
    }
}
