//! The exchange of SASL tokens on a new connection.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use kafka08_protocol::ErrorCode;
use kafka08_protocol::later_api::SaslHandshakeRequest;
use tokio::time::timeout;

use super::SecurityProtocol::{SaslPlaintext, SaslSsl};
use super::oauth::{Token, TokenLogin};
use super::{SaslMechanism, SecurityConfig, jaas, reveal};
use crate::connection::Connection;
use crate::settings::{SettingError, Value, abridged};
use crate::{Address, Error};

/// What one connection logs in with. It has no `Debug`.
pub(crate) struct Login {
    mechanism: SaslMechanism,
    credentials: Credentials,
}

enum Credentials {
    Password { user: String, password: String },
    Token(TokenLogin, Token),
}

impl SecurityConfig {
    /// The login for a connection to `broker`, if there is one. Getting a token may take `limit`.
    pub(crate) async fn login(
        &self,
        broker: &Address,
        limit: Duration,
    ) -> Result<Option<Login>, Error> {
        self.validate()?;
        let uses_sasl = matches!(self.protocol_in_force(), SaslPlaintext | SaslSsl);
        let credentials = if uses_sasl && self.mechanism == SaslMechanism::OAuthBearer {
            let login = TokenLogin::new(self)?;
            // It is retriable, since the token's issuer may be down only for a moment.
            let token = login.token(limit).await.map_err(|cause| Error::Connection {
                broker: broker.clone(),
                cause: Arc::new(io::Error::other(cause)),
            })?;
            Some(Credentials::Token(login, token))
        } else {
            self.user_and_password(uses_sasl)?
        };
        Ok(credentials.map(|credentials| Login { mechanism: self.mechanism, credentials }))
    }

    fn user_and_password(&self, uses_sasl: bool) -> Result<Option<Credentials>, SettingError> {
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
        Ok(Some(Credentials::Password { user, password }))
    }
}

impl Login {
    /// Returns the reason if the broker refuses the credentials. For a password it only hangs up.
    ///
    /// Kafka 0.9 never answers the handshake, so that has a timeout which expires before the caller's.
    pub(crate) async fn perform(
        &self,
        connection: &mut Connection,
        handshake_timeout: Duration,
    ) -> Result<Option<String>, Error> {
        self.agree_on_mechanism(connection, handshake_timeout).await?;
        let name = self.mechanism_name();
        let (user, password) = match &self.credentials {
            Credentials::Token(login, token) => return login.perform(connection, token).await,
            Credentials::Password { user, password } => (user, password),
        };
        let exchange = match self.mechanism {
            #[cfg(feature = "scram")]
            SaslMechanism::ScramSha256 | SaslMechanism::ScramSha512 => {
                super::scram::log_in(connection, &name, user, password).await
            }
            _ => {
                let token = format!("\0{user}\0{password}");
                connection.exchange_token(token.as_bytes()).await.map(drop)
            }
        };
        match exchange {
            Err(error) if error.is_hang_up() => Ok(Some(format!(
                "it refused the user {user:?} with SASL {name}; check sasl.username and \
                 sasl.password, or sasl.jaas.config"
            ))),
            exchange => exchange.map(|()| None),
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
}
