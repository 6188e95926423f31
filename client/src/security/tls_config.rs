use std::path::PathBuf;

use crate::settings;
use crate::settings::{Secret, SettingError};

settings! {
    /// Which brokers to trust, and how to prove the client's identity, under the names of both the
    /// Java client and librdkafka. Certificates and keys are PEM. Files are read for each connection.
    pub struct TlsConfig {
        /// A file with the certificate authorities to trust. If none is given, the system's are.
        "ssl.truststore.location" | "ssl.ca.location" trusted_file: Option<PathBuf> = None,
        /// The certificate authorities to trust, as text.
        "ssl.truststore.certificates" | "ssl.ca.pem" trusted: Option<String> = None,
        /// The format of ssl.truststore.location. Only PEM is read.
        "ssl.truststore.type" truststore_type: String = "PEM".to_owned(),
        /// A file with the client's private key and its certificate chain.
        "ssl.keystore.location" keystore_file: Option<PathBuf> = None,
        /// The format of ssl.keystore.location. Only PEM is read.
        "ssl.keystore.type" keystore_type: String = "PEM".to_owned(),
        /// A file with the client's certificate chain.
        "ssl.certificate.location" certificate_file: Option<PathBuf> = None,
        /// The client's certificate chain, as text.
        "ssl.keystore.certificate.chain" | "ssl.certificate.pem" certificate: Option<String> = None,
        /// A file with the client's private key.
        "ssl.key.location" key_file: Option<PathBuf> = None,
        /// The client's private key: the text, ${file:PATH} or ${env:NAME}.
        "ssl.keystore.key" | "ssl.key.pem" key: Option<Secret> = None,
        /// The password of an encrypted key: the text, ${file:PATH} or ${env:NAME}.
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
        /// A PEM store has no password. That of an encrypted key is ssl.key.password.
        "ssl.truststore.password" | "ssl.keystore.password",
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
