//! The certificates and the key that the settings name.
//!
//! Errors never quote the text, which may hold a key.

use std::path::Path;

use pkcs8::{EncryptedPrivateKeyInfo, SecretDocument};
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

use super::TlsConfig;
use crate::security::reveal;
use crate::settings::{Secret, SettingError, abridged, read_at_most};

/// Several times the size of a bundle of all public certificate authorities.
const LONGEST_BYTES: u64 = 4 << 20;
const CONVERSION: &str = "a PKCS12 store becomes PEM with `openssl pkcs12 -in STORE -out FILE`, \
    and a JKS store becomes PKCS12 with `keytool -importkeystore`";
const REENCRYPTION: &str = "encrypt it again with `openssl pkcs8 -topk8 -v2 aes-256-cbc`";

/// What the client shows to a broker that asks for a certificate.
pub(super) struct Identity {
    pub(super) chain: Vec<CertificateDer<'static>>,
    pub(super) key: PrivateKeyDer<'static>,
    /// The setting that gave the key.
    pub(super) key_setting: &'static str,
}

/// PEM text, and where it came from.
struct Pem {
    setting: &'static str,
    /// Completes a sentence such as "... holds no certificate".
    origin: String,
    text: String,
}

/// The certificate authorities to trust, if the settings name any.
pub(super) fn trusted(config: &TlsConfig) -> Result<Option<RootCertStore>, SettingError> {
    let inline =
        config.trusted.as_ref().map(|text| Pem::inline("ssl.truststore.certificates", text));
    let file = config.trusted_file.as_ref().map(|path| {
        demand_pem("ssl.truststore.type", &config.truststore_type)?;
        Pem::read("ssl.truststore.location", path)
    });
    let mut roots = RootCertStore::empty();
    for pem in inline.into_iter().chain(file.transpose()?) {
        for certificate in pem.certificates()? {
            let unusable = |error| pem.error(&format!("has an unusable certificate: {error}"));
            roots.add(certificate).map_err(unusable)?;
        }
    }
    Ok((!roots.is_empty()).then_some(roots))
}

/// The client's certificate chain and key, if the settings name them.
pub(super) fn identity(config: &TlsConfig) -> Result<Option<Identity>, SettingError> {
    let keystore = || {
        config.keystore_file.as_ref().map(|path| {
            demand_pem("ssl.keystore.type", &config.keystore_type)?;
            Pem::read("ssl.keystore.location", path)
        })
    };
    let chain = match (&config.certificate, &config.certificate_file) {
        (Some(text), _) => Some(Ok(Pem::inline("ssl.keystore.certificate.chain", text))),
        (None, Some(path)) => Some(Pem::read("ssl.certificate.location", path)),
        (None, None) => keystore(),
    };
    let key = match (&config.key, &config.key_file) {
        (Some(secret), _) => {
            let setting = "ssl.keystore.key";
            Some(reveal(setting, secret).map(|text| Pem::inline(setting, &text)))
        }
        (None, Some(path)) => Some(Pem::read("ssl.key.location", path)),
        (None, None) => keystore(),
    };
    match (chain.transpose()?, key.transpose()?) {
        (None, None) => Ok(None),
        (Some(chain), None) => Err(chain.error("needs its key too: set ssl.key.location")),
        (None, Some(key)) => {
            Err(key.error("needs its certificate too: set ssl.certificate.location"))
        }
        (Some(chain), Some(key)) => Ok(Some(Identity {
            chain: chain.certificates()?,
            key: key.private_key(config.key_password.as_ref())?,
            key_setting: key.setting,
        })),
    }
}

fn demand_pem(setting: &str, store_type: &str) -> Result<(), SettingError> {
    if store_type.eq_ignore_ascii_case("PEM") {
        return Ok(());
    }
    let problem = format!("only PEM is read, not {:?}; {CONVERSION}", abridged(store_type));
    Err(SettingError::new(setting, problem))
}

impl Pem {
    fn inline(setting: &'static str, text: &str) -> Self {
        Self { setting, origin: "the text".to_owned(), text: text.to_owned() }
    }

    fn read(setting: &'static str, path: &Path) -> Result<Self, SettingError> {
        let origin = format!("the file {path:?}");
        match read_at_most(path, LONGEST_BYTES) {
            Ok(bytes) => Ok(Self { setting, origin, text: String::from_utf8_lossy(&bytes).into() }),
            Err(cause) => Err(SettingError::new(setting, format!("cannot read {origin}: {cause}"))),
        }
    }

    fn error(&self, predicate: &str) -> SettingError {
        SettingError::new(self.setting, format!("{} {predicate}", self.origin))
    }

    /// The sections whose label ends with `kind`, each laid out in lines as RFC 7468 demands. A
    /// properties file joins continued lines, so a section often arrives with no line breaks.
    fn sections(&self, kind: &str) -> impl Iterator<Item = Result<String, SettingError>> {
        let sections = self.text.split("-----BEGIN ").skip(1);
        let labelled = sections.map(|section| section.split_once("-----").unwrap_or((section, "")));
        labelled.filter(move |(label, _)| label.ends_with(kind)).map(|(label, rest)| {
            let (body, _) =
                rest.split_once("-----END ").ok_or_else(|| self.error("is cut short"))?;
            let base64: Vec<_> = body.chars().filter(|c| !c.is_whitespace()).collect();
            let lines: Vec<_> = base64.chunks(64).map(String::from_iter).collect();
            Ok(format!("-----BEGIN {label}-----\n{}\n-----END {label}-----\n", lines.join("\n")))
        })
    }

    fn certificates(&self) -> Result<Vec<CertificateDer<'static>>, SettingError> {
        let parse = |section: Result<String, _>| {
            let parsed = CertificateDer::from_pem_slice(section?.as_bytes());
            parsed.map_err(|_| self.error("has a damaged certificate"))
        };
        let all = self.sections("CERTIFICATE").map(parse).collect::<Result<Vec<_>, _>>()?;
        if all.is_empty() {
            return Err(self.error(&format!("has no certificate in PEM form; {CONVERSION}")));
        }
        Ok(all)
    }

    fn private_key(
        &self,
        password: Option<&Secret>,
    ) -> Result<PrivateKeyDer<'static>, SettingError> {
        let missing = || self.error(&format!("has no private key in PEM form; {CONVERSION}"));
        let damaged = || self.error("has a damaged private key");
        let old_cipher = || self.error(&format!("has a key with an old cipher; {REENCRYPTION}"));
        let section = self.sections("PRIVATE KEY").next().ok_or_else(missing)??;
        if section.contains("Proc-Type:") {
            return Err(old_cipher());
        }
        if !section.starts_with("-----BEGIN ENCRYPTED") {
            return PrivateKeyDer::from_pem_slice(section.as_bytes()).map_err(|_| damaged());
        }
        let password =
            password.ok_or_else(|| self.error("has an encrypted key: set ssl.key.password"))?;
        let (_, document) = SecretDocument::from_pem(&section).map_err(|_| damaged())?;
        let encrypted: EncryptedPrivateKeyInfo<'_> =
            document.decode_msg().map_err(|_| old_cipher())?;
        let key = encrypted.decrypt(reveal("ssl.key.password", password)?).map_err(|_| {
            self.error(&format!(
                "has a key that ssl.key.password does not decrypt; if the password is right, \
                 {REENCRYPTION}"
            ))
        })?;
        Ok(PrivatePkcs8KeyDer::from(key.as_bytes().to_vec()).into())
    }
}
