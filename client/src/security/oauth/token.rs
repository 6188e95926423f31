//! A bearer token, and when to renew it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::Value;
use tokio::time::Instant;

/// How much of its remaining life a token is used for. It is the default of Kafka's own clients.
const USED_SHARE: f64 = 0.8;
/// Keeps a source that goes on giving the same token from being asked without pause.
const SHORTEST_USE: Duration = Duration::from_secs(1);
/// A longer life could overflow an instant.
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 86_400);

/// It has no `Debug`.
#[derive(Clone)]
pub(in crate::security) struct Token {
    pub(super) text: String,
    pub(super) renewal: Instant,
    pub(super) expiry: Instant,
    /// Whether it had expired when it was read. The broker's clock decides, so it is still sent.
    pub(super) was_expired: bool,
    /// Whether a broker has refused it. Its clones share this.
    pub(super) is_refused: Arc<AtomicBool>,
}

impl Token {
    /// Reads a token, or an OAuth server's reply (RFC 6749, section 5.1). A token that states no
    /// expiry is taken to last `usual_life`. No error quotes `text`.
    pub(super) fn parse(text: &str, usual_life: Duration) -> Result<Self, String> {
        let text = text.trim_start_matches('\u{feff}').trim();
        let reply: Value = serde_json::from_str(text).unwrap_or_default();
        let text = reply["access_token"].as_str().unwrap_or(text);
        let text = text.strip_prefix("Bearer ").unwrap_or(text);
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "-._~+/=".contains(c);
        if text.is_empty() || !text.chars().all(is_legal) {
            return Err("it must give the token alone, or JSON that has access_token".to_owned());
        }
        let stated = seconds_left_of_jwt(text).or_else(|| number(&reply["expires_in"]));
        let was_expired = stated.is_some_and(|seconds| seconds <= 0.0);
        let life = stated.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
        let now = Instant::now();
        let expiry = now + life.unwrap_or(usual_life).min(LONGEST_LIFE);
        let (text, is_refused) = (text.to_owned(), Arc::default());
        Ok(Self { text, renewal: now, expiry, was_expired, is_refused }.with_later_renewal())
    }

    /// Sets the renewal by the life that is left now.
    pub(super) fn with_later_renewal(self) -> Self {
        let now = Instant::now();
        let used = self.expiry.saturating_duration_since(now).mul_f64(USED_SHARE);
        Self { renewal: now + used.max(SHORTEST_USE), ..self }
    }
}

fn seconds_left_of_jwt(token: &str) -> Option<f64> {
    let claims = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('='));
    let claims: Value = serde_json::from_slice(&claims.ok()?).ok()?;
    Some(number(&claims["exp"])? - SystemTime::UNIX_EPOCH.elapsed().ok()?.as_secs_f64())
}

/// Some servers quote their numbers.
fn number(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    const USUAL: Duration = Duration::from_secs(300);

    fn jwt(seconds_left: f64) -> String {
        let expiry = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64() + seconds_left;
        format!("e30.{}.", BASE64_URL_SAFE_NO_PAD.encode(format!(r#"{{"exp":{expiry}}}"#)))
    }

    #[tokio::test(start_paused = true)]
    async fn a_token_is_renewed_after_four_fifths_of_its_life() {
        for (text, minutes) in [
            (format!("{}\r\n", jwt(3030.0)), 40),
            (format!(r#"{{"access_token":"{}","expires_in":9}}"#, jwt(3030.0)), 40),
            (r#"{"access_token":"a","expires_in":"600"}"#.to_owned(), 8),
            (r#"{"access_token":"a","expires_in":1e300}"#.to_owned(), 4),
            (r#"{"access_token":"a","expires_in":1e18}"#.to_owned(), 27_648),
            ("Bearer b3BhcXVl==".to_owned(), 4),
            (jwt(-5.0), 4),
        ] {
            let token = Token::parse(&text, USUAL).unwrap();
            assert_eq!((token.renewal - Instant::now()).as_secs() / 60, minutes, "{text}");
        }
    }

    #[test]
    fn what_is_no_token_is_refused_and_not_quoted() {
        for text in [" ", "hunter2\nagain", "hunter2\x01a=b", r#"{"error":"hunter2"}"#] {
            assert!(Token::parse(text, USUAL).is_err_and(|problem| !problem.contains("hunter2")));
        }
    }
}
