//! Narrowing what is offered to `ssl.enabled.protocols` and `ssl.cipher.suites`.

use tokio_rustls::rustls::version::{TLS12, TLS13};
use tokio_rustls::rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use super::TlsConfig;
use crate::settings::{SettingError, abridged};

const VERSIONS: [(&str, &SupportedProtocolVersion); 2] = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)];

/// Keeps those of `suites` that the settings allow, and returns the versions that they belong to.
pub(super) fn restrict(
    config: &TlsConfig,
    suites: &mut Vec<SupportedCipherSuite>,
) -> Result<Vec<&'static SupportedProtocolVersion>, SettingError> {
    if let Some(list) = &config.versions {
        let is_listed = |name: &str| items(list).any(|item| item.eq_ignore_ascii_case(name));
        let listed = VERSIONS.iter().filter(|(name, _)| is_listed(name));
        suites.retain(|suite| listed.clone().any(|(_, version)| *version == suite.version()));
        if suites.is_empty() {
            let problem = format!("{:?} lists neither TLSv1.2 nor TLSv1.3", abridged(list));
            return Err(SettingError::new("ssl.enabled.protocols", problem));
        }
    }
    if let Some(list) = &config.cipher_suites {
        let available = Vec::from_iter(suites.iter().map(iana_name)).join(", ");
        let listed = Vec::from_iter(items(list).map(comparable));
        suites.retain(|suite| listed.contains(&comparable(&iana_name(suite))));
        // With these, OpenSSL takes suites out of the list again.
        let has_exclusion = items(list).any(|item| item.starts_with(['!', '-', '@']));
        if suites.is_empty() || has_exclusion {
            let problem = format!("must be a plain list of names, with one or more of {available}");
            return Err(SettingError::new("ssl.cipher.suites", problem));
        }
    }
    let versions = VERSIONS.into_iter().map(|(_, version)| version);
    Ok(versions.filter(|version| suites.iter().any(|suite| suite.version() == *version)).collect())
}

/// Java separates a list with commas, and OpenSSL with colons or blanks.
fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ':', ' ', '\t']).filter(|item| !item.is_empty())
}

fn iana_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

/// The same text for a suite's names in Java and in OpenSSL.
fn comparable(name: &str) -> String {
    let name = name.to_ascii_uppercase().replace("_WITH_", "").replace(['_', '-'], "");
    name.replace("TLSECDHE", "ECDHE").replace("POLY1305SHA256", "POLY1305")
}
