//! SASL OAUTHBEARER (RFC 7628).
//!
//! A broker closes a connection whose token has expired. So each connection is replaced when its
//! token is due for renewal.

mod command;
mod token;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

pub(super) use self::token::Token;
use super::{SecurityConfig, jaas, reveal};
use crate::connection::Connection;
use crate::settings::{Field, Secret, SettingError, abridged};
use crate::{Error, Settings, settings};

const TOKEN: &str = "sasl.oauthbearer.token";
const COMMAND: &str = "sasl.oauthbearer.token.command";
const URL: &str = "sasl.oauthbearer.token.endpoint.url";

settings! {
    /// Where the token for OAUTHBEARER comes from. The first of the three sources that is set is
    /// used. It gives the token itself, or an OAuth server's JSON with `access_token`.
    pub struct OAuthConfig {
        /// The token for oauthbearer: the text, ${file:PATH} or ${env:NAME}.
        "sasl.oauthbearer.token" token: Option<Secret> = None,
        /// A shell command that prints the token. It runs again before that expires.
        "sasl.oauthbearer.token.command" command: Option<Secret> = None,
        /// A file with the token, as Java's client names it: file:PATH.
        "sasl.oauthbearer.token.endpoint.url" endpoint_url: Option<String> = None,
        /// How long a token is taken to last if it does not state its expiry.
        "sasl.oauthbearer.token.lifetime.ms" lifetime: Duration = Duration::from_secs(300),
        /// What to send with the token: NAME=VALUE, several joined by commas. The options
        /// extension_NAME of sasl.jaas.config are sent too.
        "sasl.oauthbearer.extensions" extensions: Option<String> = None,
    }
    nested {
        #[doc(hidden)]
        cache: TokenCache,
    }
    without_effect {
        /// No class is loaded and no OAuth server is asked. Give the token or a command for it.
        "sasl.login.callback.handler.class" | "sasl.client.callback.handler.class" | "sasl.oauthbearer.method",
    }
}

/// The latest token and its source, which the clones of one configuration share.
#[derive(Clone, Default, derive_more::Debug)]
#[debug("TokenCache")]
pub struct TokenCache(Arc<Mutex<Option<(Source, Token)>>>);

impl Settings for TokenCache {
    fn visit(&mut self, _: &mut dyn FnMut(Field<'_>)) {}
}

#[derive(Clone, PartialEq)]
enum Source {
    Secret { setting: &'static str, secret: Secret },
    Command(String),
}

#[derive(Clone)]
pub(super) struct TokenLogin {
    source: Source,
    lifetime: Duration,
    /// As they are sent.
    extensions: String,
    cache: TokenCache,
}

impl TokenLogin {
    pub(super) fn new(security: &SecurityConfig) -> Result<Self, SettingError> {
        let config = &security.oauth;
        let source = match (&config.token, &config.command, &config.endpoint_url) {
            (Some(secret), ..) => Source::Secret { setting: TOKEN, secret: secret.clone() },
            (_, Some(command), _) => Source::Command(reveal(COMMAND, command)?),
            (.., Some(url)) => Source::Secret { setting: URL, secret: Secret::file(path_of(url)?) },
            _ => {
                let problem = format!("must be set for OAUTHBEARER, unless {COMMAND} is");
                return Err(SettingError::new(TOKEN, problem));
            }
        };
        let (extensions, cache) = (extensions(security)?, config.cache.clone());
        Ok(Self { source, lifetime: config.lifetime, extensions, cache })
    }

    /// The latest token, which is renewed first if that is due. The renewal has a thread of its own,
    /// because connections on other runtimes wait for it, and the caller's may be blocked or gone.
    pub(super) async fn token(&self, limit: Duration) -> Result<Token, String> {
        let login = self.clone();
        let token = tokio::task::spawn_blocking(move || login.wait_for_token(limit)).await;
        token.map_err(|error| error.to_string())?
    }

    fn wait_for_token(&self, limit: Duration) -> Result<Token, String> {
        let busy = || format!("{} gave no token in time", self.setting());
        let mut cache = self.cache.0.try_lock_for(2 * limit).ok_or_else(busy)?;
        cache.take_if(|(source, token)| *source != self.source || token.is_refused.load(Relaxed));
        let latest = cache.clone().map(|(_, token)| token);
        let token = match latest {
            Some(token) if Instant::now() < token.renewal => token,
            latest => match (self.fetch(limit), latest) {
                (Err(problem), Some(token)) if Instant::now() < token.expiry => {
                    tracing::warn!("{problem}; the last token is used until it expires");
                    token.with_later_renewal()
                }
                (fetched, _) => fetched?,
            },
        };
        *cache = Some((self.source.clone(), token.clone()));
        Ok(token)
    }

    fn fetch(&self, limit: Duration) -> Result<Token, String> {
        let text = match &self.source {
            Source::Secret { secret, .. } => secret.reveal(),
            Source::Command(line) => command::output(line, limit),
        };
        text.map_err(|error| error.to_string())
            .and_then(|text| Token::parse(&text, self.lifetime))
            .map_err(|problem| format!("{} gave no token: {problem}", self.setting()))
    }

    /// Returns the reason if the broker refuses `token`, which is then not used again.
    pub(super) async fn perform(
        &self,
        connection: &mut Connection,
        token: &Token,
    ) -> Result<Option<String>, Error> {
        let message = format!("n,,\x01auth=Bearer {}\x01{}\x01", token.text, self.extensions);
        let answer = match connection.exchange_token(message.as_bytes()).await {
            Ok(reply) if reply.is_empty() => {
                connection.expire_by(token.renewal);
                return Ok(None);
            }
            Ok(reply) => {
                let reply: serde_json::Value = serde_json::from_slice(&reply).unwrap_or_default();
                let status = reply["status"].as_str().unwrap_or_default();
                format!(" as {:?}", abridged(&status.replace(&token.text, "...")))
            }
            Err(error) if error.is_hang_up() => String::new(),
            Err(error) => return Err(error),
        };
        token.is_refused.store(true, Relaxed);
        let advice = match token.was_expired {
            true => "it has expired, so have it renewed, or check this machine's clock",
            false => "check its issuer, audience and scope, and sasl.oauthbearer.extensions",
        };
        Ok(Some(format!("it refused the token of {}{answer}; {advice}", self.setting())))
    }

    fn setting(&self) -> &'static str {
        match self.source {
            Source::Secret { setting, .. } => setting,
            Source::Command(_) => COMMAND,
        }
    }
}

fn path_of(url: &str) -> Result<&str, SettingError> {
    match url.split_once(':') {
        Some((scheme, path)) if scheme.eq_ignore_ascii_case("file") => {
            Ok(path.strip_prefix("//localhost").or(path.strip_prefix("//")).unwrap_or(path))
        }
        _ => Err(SettingError::new(
            URL,
            format!("only a file: URL is read; to ask a server, set {COMMAND} to a call of curl"),
        )),
    }
}

fn extensions(security: &SecurityConfig) -> Result<String, SettingError> {
    let encode = |setting, (name, value): (&str, &str)| {
        let is_name = !name.is_empty() && name.chars().all(|c| c.is_ascii_alphabetic());
        let is_value = value.chars().all(|c| c.is_ascii_graphic() || c.is_ascii_whitespace());
        if is_name && name != "auth" && is_value && !value.is_empty() {
            return Ok(format!("{name}={value}\x01"));
        }
        let problem = "an extension must be NAME=VALUE in ASCII, with only letters in its name";
        Err(SettingError::new(setting, problem))
    };
    let mut encoded = String::new();
    if let Some(entry) = &security.jaas_config {
        let key = "sasl.jaas.config";
        let found = jaas::extensions(&reveal(key, entry)?);
        for (name, value) in found.map_err(|problem| SettingError::new(key, problem))? {
            encoded += &encode(key, (&name, &value))?;
        }
    }
    let listed = security.oauth.extensions.as_deref().unwrap_or_default().split(',');
    for item in listed.map(str::trim).filter(|item| !item.is_empty()) {
        encoded +=
            &encode("sasl.oauthbearer.extensions", item.split_once('=').unwrap_or_default())?;
    }
    Ok(encoded)
}
