//! The certificates and the keys that the settings name, in whichever format.
//!
//! Each format's errors complete a sentence such as "the file ... has no certificate". They never
//! quote the contents, which may hold a key.

use std::fs;
use std::path::Path;

use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::CertificateDer;

use super::identity::Identity;
use super::jks::{self, Jks};
use super::pkcs12::{self, Pkcs12};
use super::{TlsConfig, pem};
use crate::security::reveal;
use crate::settings::{Secret, SettingError, abridged, read_at_most};

/// Several times the size of a bundle of all public certificate authorities.
const LONGEST_BYTES: u64 = 4 << 20;
const TYPES: [&str; 4] = ["JKS", "JCEKS", "PKCS12", "PEM"];
const TRUST_STORE: &str = "ssl.truststore.location";
/// librdkafka's name for the system's certificate authorities.
const PROBE: &str = "probe";

/// A file or a setting's text.
pub(super) struct Store {
    setting: &'static str,
    /// The subject of its errors.
    origin: String,
    bytes: Vec<u8>,
}

/// The value of a password's setting. It has no `Debug`.
pub(super) struct Password {
    setting: &'static str,
    pub(super) text: Option<String>,
}

/// The certificate authorities to trust, if the settings name any.
pub(super) fn trusted(config: &TlsConfig) -> Result<Option<RootCertStore>, SettingError> {
    let mut roots = RootCertStore::empty();
    let mut add =
        |store: &Store, certificates: Vec<_>| match roots.add_parsable_certificates(certificates) {
            (0, _) => Err(store.error("has no certificate that can be trusted")),
            _ => Ok(()),
        };
    if let Some(text) = &config.trusted {
        let store = Store::inline("ssl.truststore.certificates", text);
        add(&store, store.parsed(pem::certificates)?)?;
    }
    match config.trusted_file.as_deref().filter(|path| *path != Path::new(PROBE)) {
        None => {}
        Some(folder) if folder.is_dir() => {
            let (setting, origin) = (TRUST_STORE, format!("the folder {folder:?}"));
            let store = Store { setting, origin, bytes: Vec::new() };
            add(&store, store.parsed(|_| certificates_in(folder))?)?;
        }
        Some(path) => {
            check_type("ssl.truststore.type", &config.truststore_type)?;
            let store = Store::read(TRUST_STORE, path)?;
            let password = Password::of("ssl.truststore.password", &config.truststore_password)?;
            let certificates = store.parsed(|bytes| match bytes {
                _ if jks::is_one(bytes) => Ok(Jks::open(bytes, &password)?.trusted()),
                _ if pkcs12::is_one(bytes) => Ok(Pkcs12::open(bytes, &password)?.trusted()),
                _ => pem::certificates(bytes),
            })?;
            add(&store, certificates)?;
        }
    }
    Ok((!roots.is_empty()).then_some(roots))
}

/// As OpenSSL does, this passes over the files that are not certificates.
fn certificates_in(folder: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let entries = fs::read_dir(folder).map_err(|cause| format!("cannot be read: {cause}"))?;
    let files = entries.flatten().map(|entry| entry.path()).filter(|path| path.is_file());
    let contents = files.filter_map(|path| read_at_most(&path, LONGEST_BYTES).ok());
    Ok(contents.flat_map(|bytes| pem::certificates(&bytes).unwrap_or_default()).collect())
}

/// The client's keys with their chains, and the store of those keys, if the settings name any.
pub(super) fn identities(
    config: &TlsConfig,
) -> Result<Option<(Store, Vec<Identity>)>, SettingError> {
    let keystore = || {
        config.keystore_file.as_ref().map(|path| {
            check_type("ssl.keystore.type", &config.keystore_type)?;
            Store::read("ssl.keystore.location", path)
        })
    };
    let chain = match (&config.certificate, &config.certificate_file) {
        (Some(text), _) => Some(Ok(Store::inline("ssl.keystore.certificate.chain", text))),
        (None, Some(path)) => Some(Store::read("ssl.certificate.location", path)),
        (None, None) => keystore(),
    };
    let keys = match (&config.key, &config.key_file) {
        (Some(secret), _) => {
            let setting = "ssl.keystore.key";
            Some(reveal(setting, secret).map(|text| Store::inline(setting, &text)))
        }
        (None, Some(path)) => Some(Store::read("ssl.key.location", path)),
        (None, None) => keystore(),
    };
    let (chain, keys) = match (chain.transpose()?, keys.transpose()?) {
        (None, None) => return Ok(None),
        (Some(chain), None) => return Err(chain.error("needs its key too: set ssl.key.location")),
        (None, Some(keys)) => {
            return Err(keys.error("needs its certificate too: set ssl.certificate.location"));
        }
        (Some(chain), Some(keys)) => (chain, keys),
    };
    let password = Password::of("ssl.keystore.password", &config.keystore_password)?;
    let mut key_password = Password::of("ssl.key.password", &config.key_password)?;
    key_password.text = key_password.text.or(password.text.clone());
    let identities = if jks::is_one(&keys.bytes) {
        keys.parsed(|bytes| Jks::open(bytes, &password)?.identities(&key_password))?
    } else if pkcs12::is_one(&keys.bytes) {
        keys.parsed(|bytes| Pkcs12::open(bytes, &password))?.identities()
    } else {
        let chain = chain.parsed(pem::certificates)?;
        vec![Identity { chain, key: keys.parsed(|bytes| pem::private_key(bytes, &key_password))? }]
    };
    Ok(Some((keys, identities)))
}

/// The type does not choose the format, because Java too reads PKCS12 as JKS and the reverse.
fn check_type(setting: &str, name: &Option<String>) -> Result<(), SettingError> {
    match name {
        Some(name) if !TYPES.iter().any(|known| known.eq_ignore_ascii_case(name)) => {
            let problem = format!(
                "{:?} is not one of {}; convert the store with `keytool -importkeystore`",
                abridged(name),
                TYPES.join(", ")
            );
            Err(SettingError::new(setting, problem))
        }
        _ => Ok(()),
    }
}

impl Store {
    fn inline(setting: &'static str, text: &str) -> Self {
        Self { setting, origin: "the text".to_owned(), bytes: text.into() }
    }

    fn read(setting: &'static str, path: &Path) -> Result<Self, SettingError> {
        let origin = format!("the file {path:?}");
        match read_at_most(path, LONGEST_BYTES) {
            Ok(bytes) => Ok(Self { setting, origin, bytes }),
            Err(cause) => Err(SettingError::new(setting, format!("cannot read {origin}: {cause}"))),
        }
    }

    fn parsed<T>(&self, parse: impl FnOnce(&[u8]) -> Result<T, String>) -> Result<T, SettingError> {
        parse(&self.bytes).map_err(|predicate| self.error(&predicate))
    }

    pub(super) fn error(&self, predicate: &str) -> SettingError {
        SettingError::new(self.setting, format!("{} {predicate}", self.origin))
    }
}

impl Password {
    fn of(setting: &'static str, secret: &Option<Secret>) -> Result<Self, SettingError> {
        Ok(Self { setting, text: secret.as_ref().map(|it| reveal(setting, it)).transpose()? })
    }

    /// An unset password is the empty one, which a properties file cannot tell from it.
    pub(super) fn or_empty(&self) -> &str {
        self.text.as_deref().unwrap_or_default()
    }

    /// The error for a store that this password does not open.
    pub(super) fn does_not_open(&self) -> String {
        match self.text {
            Some(_) => {
                format!("does not open with {}; it is wrong, or the file is damaged", self.setting)
            }
            None => format!("has a password: set {}", self.setting),
        }
    }

    /// The error for a key that this password does not decrypt.
    pub(super) fn does_not_decrypt(&self) -> String {
        match self.text {
            Some(_) => {
                format!("has a key that the password does not decrypt; check {}", self.setting)
            }
            None => format!("has an encrypted key: set {}", self.setting),
        }
    }
}
