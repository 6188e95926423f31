//! TLS to brokers, with rustls.

mod encrypted_key;
mod identity;
mod jks;
mod pem;
mod pkcs12;
mod provider;
mod store;
mod suites;
mod verifier;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{self, AlertDescription, CertificateError};

use self::identity::Identities;
use self::verifier::Verifier;
use super::TlsConfig;
use crate::Error;
use crate::connection::io_error;
use crate::hook::{Dial, Transport};
use crate::settings::SettingError;

impl TlsConfig {
    /// Reads the certificates and the key, and gives the configuration of rustls 0.23 that they
    /// amount to. It is an error if this build has no cryptography for this processor.
    pub fn to_rustls(&self) -> Result<Arc<rustls::ClientConfig>, SettingError> {
        let unusable = |problem: String| SettingError::new("security.protocol", problem);
        let mut provider = provider::for_this_processor().map_err(unusable)?;
        let versions = suites::restrict(self, &mut provider.cipher_suites)?;
        let verifier = Verifier::new(self, provider.signature_verification_algorithms)?;
        let identities = Identities::load(self, provider.key_provider)?;
        let builder = rustls::ClientConfig::builder_with_provider(provider.into())
            .with_protocol_versions(&versions)
            .map_err(|error| unusable(error.to_string()))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        Ok(Arc::new(builder.with_client_cert_resolver(Arc::new(identities))))
    }
}

/// Does the handshake over `stream`, which may take `after`. Reading the stores does not count.
pub(crate) async fn encrypt(
    stream: Box<dyn Transport>,
    dial: &Dial,
    config: &TlsConfig,
    after: Duration,
) -> Result<Box<dyn Transport>, Error> {
    let denied = |reason| Error::ConnectionDenied { broker: dial.advertised.clone(), reason };
    // The certificate names the broker, wherever the address map leads.
    let name = ServerName::try_from(dial.advertised.host.clone())
        .map_err(|_| denied("its host is not a name that a certificate can have".to_owned()))?;
    // A store's password is hashed thousands of times.
    let config = config.clone();
    let config = tokio::task::spawn_blocking(move || config.to_rustls()).await;
    let config = config.map_err(|cause| io_error(dial, io::Error::other(cause)))??;
    let stream = timeout(after, TlsConnector::from(config).connect(name, stream)).await;
    let stream = stream.map_err(|_| Error::Timeout { broker: dial.advertised.clone(), after })?;
    let stream = stream.map_err(|cause| match refusal(&cause) {
        Some(reason) => denied(reason),
        None => {
            let advice = "if that port has no TLS, change security.protocol";
            io_error(
                dial,
                io::Error::other(format!("the TLS handshake failed ({cause}); {advice}")),
            )
        }
    })?;
    Ok(Box::new(stream))
}

/// Explains `error` if one side has refused the other, which another attempt would not change.
/// With TLS 1.3, a broker refuses a client's certificate after the handshake, in place of a reply.
pub(crate) fn refusal(error: &io::Error) -> Option<String> {
    use AlertDescription::{
        AccessDenied, BadCertificate, CertificateExpired, CertificateRequired, CertificateRevoked,
        CertificateUnknown, HandshakeFailure, ProtocolVersion, UnknownCA, UnsupportedCertificate,
    };
    use rustls::Error::{AlertReceived, InvalidCertificate, PeerIncompatible};

    let error: &rustls::Error = error.get_ref()?.downcast_ref()?;
    let advice = match error {
        InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature) => {
            "its certificate comes from an unknown certificate authority; give that authority's \
             certificate as ssl.truststore.location"
        }
        InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        ) => {
            "its certificate does not list its host among the subject alternative names; use a \
             name that it lists, or set ssl.endpoint.identification.algorithm=none"
        }
        InvalidCertificate(CertificateError::Other(cause))
            if cause.0.downcast_ref() == Some(&webpki::Error::UnsupportedCertVersion) =>
        {
            "its certificate is X.509 version 1, which cannot be verified here; have it issued \
             again with a subject alternative name"
        }
        InvalidCertificate(_) => "its certificate is not valid",
        AlertReceived(
            AccessDenied
            | BadCertificate
            | CertificateExpired
            | CertificateRequired
            | CertificateRevoked
            | CertificateUnknown
            | UnknownCA
            | UnsupportedCertificate,
        ) => "it demands a client certificate that it trusts; check ssl.keystore.location",
        AlertReceived(HandshakeFailure | ProtocolVersion) | PeerIncompatible(_) => {
            "it demands a client certificate, or has no TLS 1.2 or 1.3 with a current cipher suite \
             that ssl.enabled.protocols and ssl.cipher.suites allow"
        }
        _ => return None,
    };
    // The error can quote names from the broker's certificate.
    Some(format!("{advice} ({})", error.to_string().replace(char::is_control, "?")))
}
