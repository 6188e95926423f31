//! The certificates that the client can show to a broker that asks for one.

use std::sync::Arc;

use tokio_rustls::rustls::SignatureScheme;
use tokio_rustls::rustls::client::ResolvesClientCert;
use tokio_rustls::rustls::crypto::KeyProvider;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::sign::CertifiedKey;
use x509_parser::certificate::X509Certificate;

use super::{TlsConfig, store};
use crate::settings::SettingError;

/// How many of a store's keys are read. It is far more than a client has, and each can take long.
pub(super) const MOST_KEYS: usize = 16;

/// A private key, and the chain that begins with its certificate.
pub(super) struct Identity {
    pub(super) chain: Vec<CertificateDer<'static>>,
    pub(super) key: PrivateKeyDer<'static>,
}

/// The usable keys of a store, which can hold several.
#[derive(Debug)]
pub(super) struct Identities(Vec<Arc<CertifiedKey>>);

/// Unlike rustls, this reads X.509 version 1 too.
pub(super) fn parse_certificate(der: &[u8]) -> Option<X509Certificate<'_>> {
    x509_parser::parse_x509_certificate(der).ok().map(|(_, certificate)| certificate)
}

impl Identity {
    fn certified(self, provider: &dyn KeyProvider) -> Result<CertifiedKey, &'static str> {
        let key = provider.load_private_key(self.key).map_err(|_| {
            "has a key that cannot be used; it must be RSA of 2048 bits or more, ECDSA on P-256 or \
             P-384, or Ed25519"
        })?;
        let first = self.chain.first().and_then(|first| parse_certificate(first));
        let certified = first.ok_or("has a key whose certificate is missing or damaged")?;
        if key.public_key().is_some_and(|public| *public != *certified.public_key().raw) {
            return Err("has a key that does not belong to the first certificate of the chain");
        }
        Ok(CertifiedKey::new(self.chain, key))
    }
}

impl Identities {
    pub(super) fn load(
        config: &TlsConfig,
        provider: &dyn KeyProvider,
    ) -> Result<Self, SettingError> {
        let Some((origin, identities)) = store::identities(config)? else {
            return Ok(Self(Vec::new()));
        };
        let (mut usable, mut problem) = (Vec::new(), "has no private key");
        for identity in identities {
            match identity.certified(provider) {
                Ok(certified) => usable.push(Arc::new(certified)),
                Err(unusable) => problem = unusable,
            }
        }
        if usable.is_empty() { Err(origin.error(problem)) } else { Ok(Self(usable)) }
    }
}

impl ResolvesClientCert for Identities {
    /// As Java does, this prefers a chain from one of the `authorities` that the broker names.
    fn resolve(
        &self,
        authorities: &[&[u8]],
        schemes: &[SignatureScheme],
    ) -> Option<Arc<CertifiedKey>> {
        let rank = |identity: &&Arc<CertifiedKey>| {
            let chain = Vec::from_iter(identity.cert.iter().filter_map(|it| parse_certificate(it)));
            let cannot_sign = identity.key.choose_scheme(schemes).is_none();
            let is_foreign = !chain.iter().any(|it| authorities.contains(&it.issuer().as_raw()));
            (cannot_sign, is_foreign, chain.first().is_some_and(|it| !it.validity().is_valid()))
        };
        self.0.iter().min_by_key(rank).cloned()
    }

    fn has_certs(&self) -> bool {
        !self.0.is_empty()
    }
}
