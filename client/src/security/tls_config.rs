use std::path::PathBuf;

use crate::settings;
use crate::settings::{Secret, SettingError};

settings! {
    /// Which brokers to trust, and how to prove the client's identity, under the names of both the
    /// Java client and librdkafka. Files are read for each connection.
    pub struct TlsConfig {
        /// A store with the certificate authorities to trust, or a folder of PEM files. Unset or
        /// probe, the system's are trusted.
        "ssl.truststore.location" | "ssl.ca.location" trusted_file: Option<PathBuf> = None,
        /// The certificate authorities to trust, as text.
        "ssl.truststore.certificates" | "ssl.ca.pem" trusted: Option<String> = None,
        /// JKS, JCEKS, PKCS12 or PEM. Whichever is named, the file's contents decide.
        "ssl.truststore.type" truststore_type: Option<String> = None,
        /// The trust store's password: the text, ${file:PATH} or ${env:NAME}.
        "ssl.truststore.password" truststore_password: Option<Secret> = None,
        /// A store with the client's private key and its certificate chain.
        "ssl.keystore.location" keystore_file: Option<PathBuf> = None,
        /// JKS, JCEKS, PKCS12 or PEM. Whichever is named, the file's contents decide.
        "ssl.keystore.type" keystore_type: Option<String> = None,
        /// The key store's password: the text, ${file:PATH} or ${env:NAME}.
        "ssl.keystore.password" keystore_password: Option<Secret> = None,
        /// A file with the client's certificate chain.
        "ssl.certificate.location" certificate_file: Option<PathBuf> = None,
        /// The client's certificate chain, as text.
        "ssl.keystore.certificate.chain" | "ssl.certificate.pem" certificate: Option<String> = None,
        /// A file with the client's private key.
        "ssl.key.location" key_file: Option<PathBuf> = None,
        /// The client's private key: the text, ${file:PATH} or ${env:NAME}.
        "ssl.keystore.key" | "ssl.key.pem" key: Option<Secret> = None,
        /// The password of an encrypted key: the text, ${file:PATH} or ${env:NAME}. Unset, it is
        /// that of the key store.
        "ssl.key.password" key_password: Option<Secret> = None,
        /// With https, a broker's certificate must name its advertised host. Empty or none: it need not.
        "ssl.endpoint.identification.algorithm" endpoint_identification: String = "https".to_owned(),
        /// If false, any certificate is accepted, so anyone on the network can pose as a broker.
        "enable.ssl.certificate.verification" verify_certificates: bool = true,
        /// The versions that may be used, of TLSv1.2 and TLSv1.3. Older ones in the list are not
        /// offered. Unset, both are.
        "ssl.enabled.protocols" versions: Option<String> = None,
        /// The cipher suites that may be used, by their names in Java or OpenSSL. Those that rustls
        /// lacks are not offered. Unset, all that it has are.
        "ssl.cipher.suites" cipher_suites: Option<String> = None,
        /// Revoked certificates cannot be checked for, so with TLS this is an error.
        "ssl.crl.location" revocation_list: Option<PathBuf> = None,
    }
    without_effect {
        /// In Java it allows older versions too. Limit the versions with ssl.enabled.protocols.
        "ssl.protocol",
    }
}

impl TlsConfig {
    /// Refuses the limits that cannot be enforced on a link that a hook has encrypted.
    pub(crate) fn check_for_hooks_encryption(&self) -> Result<(), SettingError> {
        let key = match (&self.versions, &self.cipher_suites, &self.revocation_list) {
            (None, None, None) => return Ok(()),
            (Some(_), ..) => "ssl.enabled.protocols",
            (_, Some(_), _) => "ssl.cipher.suites",
            (.., Some(_)) => "ssl.crl.location",
        };
        let problem = "the hook does the encryption, so set this limit in the hook and not here";
        Err(SettingError::new(key, problem))
    }
}
