//! PKCS12 stores, decoded by `p12-keystore`.

use p12_keystore::error::Error;
use p12_keystore::{CertificateBag, Pkcs12Archive, Pkcs12Limits};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use super::encrypted_key::MOST_ITERATIONS;
use super::identity::{Identity, MOST_KEYS};
use super::store::Password;

/// Java's limit on the length of a chain. It also ends a cycle of issuers.
const LONGEST_CHAIN: usize = 10;
const REWRITING: &str = "write it again with `keytool -importkeystore`";

pub(super) struct Pkcs12(Pkcs12Archive);

/// Whether `bytes` begin with a long ASN.1 sequence, which no text does.
pub(super) fn is_one(bytes: &[u8]) -> bool {
    matches!(bytes, [0x30, 0x80..=0x84, ..])
}

impl Pkcs12 {
    pub(super) fn open(bytes: &[u8], password: &Password) -> Result<Self, String> {
        // A store hashes its password for its checksum, its certificates and its key.
        let cost = 4 * u64::from(MOST_ITERATIONS);
        let limits = Pkcs12Limits::default().max_kdf_cost(cost).allow_scrypt(false);
        let archive = Pkcs12Archive::from_pkcs12_with_limits(bytes, password.or_empty(), &limits);
        archive.map(Self).map_err(|error| match error {
            Error::MacError(_) => password.does_not_open(),
            Error::UnpadError | Error::Pkcs5Error(_) | Error::InvalidPrivateKey => format!(
                "has a part that the store's password does not decrypt; if its key has a password \
                 of its own, {REWRITING}"
            ),
            Error::InvalidParameters => {
                format!("hashes its password more than {MOST_ITERATIONS} times; {REWRITING}")
            }
            Error::UnsupportedEncryptionScheme | Error::UnsupportedMacAlgorithm => {
                format!("uses a cipher or a checksum that is not supported; {REWRITING}")
            }
            _ => format!(
                "is damaged, or is not PKCS12 in DER. If it is a store, {REWRITING}; if it is a \
                 certificate or a key, convert it to PEM"
            ),
        })
    }

    /// Java trusts what `keytool` has marked, and a key's own certificate but not its issuers.
    /// OpenSSL marks nothing, so all of a store with no key is trusted.
    pub(super) fn trusted(&self) -> Vec<CertificateDer<'static>> {
        let is_trusted = |bag: &&CertificateBag| {
            bag.trusted || bag.local_key_id.is_some() || self.0.keys.is_empty()
        };
        self.0.certs.iter().filter(is_trusted).map(der).collect()
    }

    pub(super) fn identities(&self) -> Vec<Identity> {
        let Pkcs12Archive { keys, certs, .. } = &self.0;
        let issuer_of = |bag: &&CertificateBag| {
            let issuer = Some(bag.cert.issuer()).filter(|issuer| *issuer != bag.cert.subject())?;
            certs.iter().find(|other| other.cert.subject() == issuer)
        };
        let identities = keys.iter().take(MOST_KEYS).map(|key| {
            let id = key.local_key_id.as_ref().map(AsRef::as_ref);
            let own = certs.iter().find(|bag| bag.local_key_id.as_deref() == id);
            Identity {
                chain: std::iter::successors(own, issuer_of).take(LONGEST_CHAIN).map(der).collect(),
                key: PrivatePkcs8KeyDer::from(key.key.as_der().to_vec()).into(),
            }
        });
        identities.collect()
    }
}

fn der(bag: &CertificateBag) -> CertificateDer<'static> {
    bag.cert.as_der().to_vec().into()
}
