//! Java's own stores, JKS and JCEKS, which differ only in how they encrypt keys.
//!
//! The crate `jks` does not serve: it allocates whatever a damaged file claims, garbles passwords
//! outside ASCII, and cannot read a trust store without its password, as Java can.

use bytes::Buf;
use sha1::{Digest, Sha1};
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use super::encrypted_key::{self, utf_16};
use super::identity::{Identity, MOST_KEYS};
use super::store::Password;

const MAGICS: [[u8; 4]; 2] = [[0xfe, 0xed, 0xfe, 0xed], [0xce; 4]];
/// The checksum covers the password, these words and the contents.
const CHECKSUM_WORDS: &[u8] = b"Mighty Aphrodite";
const CHECKSUM_BYTES: usize = 20;
const PRIVATE_KEY_TAG: u32 = 1;
const CERTIFICATE_TAG: u32 = 2;

pub(super) struct Jks<'a>(Vec<Entry<'a>>);

struct Entry<'a> {
    encrypted_key: Option<&'a [u8]>,
    chain: Vec<&'a [u8]>,
}

pub(super) fn is_one(bytes: &[u8]) -> bool {
    MAGICS.iter().any(|magic| bytes.starts_with(magic))
}

impl<'a> Jks<'a> {
    /// As in Java, the checksum is verified only if there is a password.
    pub(super) fn open(bytes: &'a [u8], password: &Password) -> Result<Self, String> {
        let mut rest = bytes;
        let (Some(entries), Some(checksum)) = (entries(&mut rest), rest.get(..CHECKSUM_BYTES))
        else {
            return Err(
                "is damaged, or holds a symmetric key; copy the entry that is needed with \
                        `keytool -importkeystore -srcalias`"
                    .to_owned(),
            );
        };
        if let Some(text) = &password.text {
            let contents = &bytes[..bytes.len() - rest.len()];
            if Sha1::digest([&utf_16(text), CHECKSUM_WORDS, contents].concat())[..] != *checksum {
                return Err(password.does_not_open());
            }
        }
        Ok(Self(entries))
    }

    /// As in Java, these include a key's own certificate but not its issuers.
    pub(super) fn trusted(&self) -> Vec<CertificateDer<'static>> {
        self.0.iter().filter_map(|entry| Some(entry.chain.first()?.to_vec().into())).collect()
    }

    pub(super) fn identities(&self, password: &Password) -> Result<Vec<Identity>, String> {
        let keys = self.0.iter().filter_map(|entry| Some((entry.encrypted_key?, &entry.chain)));
        let identities = keys.take(MOST_KEYS).map(|(key, chain)| {
            Ok(Identity {
                chain: chain.iter().map(|certificate| certificate.to_vec().into()).collect(),
                key: PrivatePkcs8KeyDer::from(encrypted_key::decrypt(key, password)?).into(),
            })
        });
        identities.collect()
    }
}

fn entries<'a>(input: &mut &'a [u8]) -> Option<Vec<Entry<'a>>> {
    let (_magic, version) = (input.try_get_u32().ok()?, input.try_get_u32().ok()?);
    let certificate = |input: &mut &'a [u8]| {
        if version == 2 {
            let _type = field(input, 2)?;
        }
        field(input, 4)
    };
    let entry = |input: &mut &'a [u8]| {
        let tag = input.try_get_u32().ok()?;
        let (_alias, _created) = (field(input, 2)?, input.try_get_u64().ok()?);
        let (encrypted_key, certificates) = match tag {
            PRIVATE_KEY_TAG => (Some(field(input, 4)?), input.try_get_u32().ok()?),
            CERTIFICATE_TAG => (None, 1),
            _ => return None,
        };
        let chain = (0..certificates).map(|_| certificate(input)).collect::<Option<_>>()?;
        Some(Entry { encrypted_key, chain })
    };
    (0..input.try_get_u32().ok()?).map(|_| entry(input)).collect()
}

/// Bytes that follow their length, which itself takes `length_bytes`.
fn field<'a>(input: &mut &'a [u8], length_bytes: usize) -> Option<&'a [u8]> {
    let length = input.try_get_uint(length_bytes).ok()?;
    input.split_off(..length as usize)
}
