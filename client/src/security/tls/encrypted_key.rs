//! Private keys that are encrypted with a password, in the schemes that OpenSSL and Java write.
//!
//! `pkcs5` decrypts the current scheme, PBES2. Each older one derives a key for a plain cipher.

use aes::{Aes128, Aes192, Aes256};
use cbc::cipher::block_padding::Pkcs7;
use cbc::cipher::{BlockCipherDecrypt, BlockModeDecrypt, KeyInit, KeyIvInit, StreamCipher};
use der::{AnyRef, Decode};
use des::{Des, TdesEde2, TdesEde3};
use md5::Md5;
use pkcs5::pbes2::{self, Kdf};
use pkcs12::kdf::{Pkcs12KeyType, derive_key_utf8};
use pkcs12::pbe_params::{EncryptedPrivateKeyInfo, Pkcs12PbeParams};
use rc2::Rc2;
use rc4::Rc4;
use sha1::{Digest, Sha1};

use super::store::Password;

/// The file chooses how often its password is hashed. Java's defaults go up to 200,000.
pub(super) const MOST_ITERATIONS: u32 = 1_000_000;
/// The product of scrypt's three parameters, of which each unit can take 128 bytes. It is four
/// times OpenSSL's default.
const MOST_SCRYPT_COST: u64 = 1 << 19;
/// Both Java's client and librdkafka read what this command writes.
const REENCRYPTION: &str = "encrypt it again with `openssl pkcs8 -topk8 -v1 PBE-SHA1-3DES`";
const SHA1_BYTES: usize = 20;

/// Takes the key, the initialization vector and the data.
type Decrypt = fn(&[u8], &[u8], &[u8]) -> Option<Vec<u8>>;

pub(super) struct Cipher {
    key_len: usize,
    pub(super) iv_len: usize,
    decrypt: Decrypt,
}

/// How a scheme turns a password into a key and an initialization vector.
enum Derivation {
    /// PBKDF1 of RFC 8018.
    Pbkdf1(fn(Vec<u8>, i32) -> Vec<u8>),
    /// RFC 7292, appendix B.
    Pkcs12,
    /// Java's `PBEWithMD5AndTripleDES`.
    Jceks,
}

impl Cipher {
    const DES: Self = Self::new(8, 8, cbc::<Des>);
    const TRIPLE_DES: Self = Self::new(24, 8, cbc::<TdesEde3>);

    const fn new(key_len: usize, iv_len: usize, decrypt: Decrypt) -> Self {
        Self { key_len, iv_len, decrypt }
    }

    /// The cipher that a `DEK-Info` header names.
    pub(super) fn named(name: &str) -> Result<Self, String> {
        Ok(match name {
            "AES-128-CBC" => Self::new(16, 16, cbc::<Aes128>),
            "AES-192-CBC" => Self::new(24, 16, cbc::<Aes192>),
            "AES-256-CBC" => Self::new(32, 16, cbc::<Aes256>),
            "DES-CBC" => Self::DES,
            "DES-EDE3-CBC" => Self::TRIPLE_DES,
            _ => return Err(unsupported()),
        })
    }
}

/// Decrypts a PKCS#8 `EncryptedPrivateKeyInfo`.
pub(super) fn decrypt(der: &[u8], password: &Password) -> Result<Vec<u8>, String> {
    let info = EncryptedPrivateKeyInfo::from_der(der).map_err(|_| "has a damaged private key")?;
    let (data, text) = (info.encrypted_data.as_bytes(), password.or_empty());
    let parameters = info.encryption_algorithm.parameters.unwrap_or_else(der::Any::null);
    let (derivation, cipher) = match &*info.encryption_algorithm.oid.to_string() {
        "1.2.840.113549.1.5.13" => {
            let parameters = pbes2::Parameters::try_from(AnyRef::from(&parameters));
            let parameters = parameters.map_err(|_| unsupported())?;
            check_cost(&parameters.kdf)?;
            return checked(parameters.decrypt(text, data).ok(), password);
        }
        "1.3.6.1.4.1.42.2.17.1.1" => return checked(decrypt_jks(data, text), password),
        "1.3.6.1.4.1.42.2.19.1" => (Derivation::Jceks, Cipher::TRIPLE_DES),
        "1.2.840.113549.1.5.3" => (Derivation::Pbkdf1(rehash::<Md5>), Cipher::DES),
        "1.2.840.113549.1.5.10" => (Derivation::Pbkdf1(rehash::<Sha1>), Cipher::DES),
        "1.2.840.113549.1.12.1.1" => (Derivation::Pkcs12, Cipher::new(16, 0, rc4)),
        "1.2.840.113549.1.12.1.2" => (Derivation::Pkcs12, Cipher::new(5, 0, rc4)),
        "1.2.840.113549.1.12.1.3" => (Derivation::Pkcs12, Cipher::TRIPLE_DES),
        "1.2.840.113549.1.12.1.4" => (Derivation::Pkcs12, Cipher::new(16, 8, cbc::<TdesEde2>)),
        "1.2.840.113549.1.12.1.5" => (Derivation::Pkcs12, Cipher::new(16, 8, cbc::<Rc2>)),
        "1.2.840.113549.1.12.1.6" => (Derivation::Pkcs12, Cipher::new(5, 8, cbc::<Rc2>)),
        _ => return Err(unsupported()),
    };
    let parameters: Pkcs12PbeParams = parameters.decode_as().map_err(|_| unsupported())?;
    if !(1..=MOST_ITERATIONS as i32).contains(&parameters.iterations) {
        return Err(too_costly());
    }
    checked(derivation.decrypt(&cipher, &parameters, text, data), password)
}

/// Decrypts a PKCS#1 or SEC1 key, as OpenSSL's `EVP_BytesToKey` prescribes.
pub(super) fn decrypt_traditional(
    cipher: &Cipher,
    iv: &[u8],
    data: &[u8],
    password: &Password,
) -> Result<Vec<u8>, String> {
    let seed = [password.or_empty().as_bytes(), &iv[..8]].concat();
    let first = Md5::digest(&seed);
    let key = [first, Md5::digest([&first[..], &seed].concat())].concat();
    checked((cipher.decrypt)(&key[..cipher.key_len], iv, data), password)
}

/// A password as Java's stores hash it.
pub(super) fn utf_16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

impl Derivation {
    fn decrypt(
        &self,
        cipher: &Cipher,
        parameters: &Pkcs12PbeParams,
        password: &str,
        data: &[u8],
    ) -> Option<Vec<u8>> {
        let (salt, iterations) = (parameters.salt.as_bytes(), parameters.iterations);
        let derived = match self {
            Self::Pbkdf1(rehash) => rehash([password.as_bytes(), salt].concat(), iterations),
            Self::Pkcs12 => {
                let derive =
                    |part, len| derive_key_utf8::<Sha1>(password, salt, part, iterations, len).ok();
                let key = derive(Pkcs12KeyType::EncryptionKey, cipher.key_len)?;
                [key, derive(Pkcs12KeyType::Iv, cipher.iv_len)?].concat()
            }
            Self::Jceks => {
                let step = |hash: Vec<u8>, _| {
                    Md5::new().chain_update(hash).chain_update(password).finalize().to_vec()
                };
                let halves = [salt.get(..4)?, salt.get(4..)?];
                halves.map(|half| (0..iterations).fold(half.to_vec(), step)).concat()
            }
        };
        let (key, rest) = derived.split_at_checked(cipher.key_len)?;
        (cipher.decrypt)(key, rest.get(..cipher.iv_len)?, data)
    }
}

/// The data is a salt, the key under a stream of chained hashes, and a checksum.
fn decrypt_jks(data: &[u8], password: &str) -> Option<Vec<u8>> {
    let (salt, rest) = data.split_first_chunk::<SHA1_BYTES>()?;
    let (encrypted, checksum) = rest.split_last_chunk::<SHA1_BYTES>()?;
    let password = utf_16(password);
    let hash = |bytes: &[u8]| -> [u8; SHA1_BYTES] {
        Sha1::new().chain_update(&password).chain_update(bytes).finalize().into()
    };
    let stream = std::iter::successors(Some(hash(salt)), |last| Some(hash(last))).flatten();
    let key = Vec::from_iter(encrypted.iter().zip(stream).map(|(byte, mask)| byte ^ mask));
    (hash(&key) == *checksum).then_some(key)
}

fn rehash<D: Digest>(seed: Vec<u8>, iterations: i32) -> Vec<u8> {
    (0..iterations).fold(seed, |hash, _| D::digest(hash).to_vec())
}

fn cbc<C: BlockCipherDecrypt + KeyInit>(key: &[u8], iv: &[u8], data: &[u8]) -> Option<Vec<u8>> {
    cbc::Decryptor::<C>::new_from_slices(key, iv).ok()?.decrypt_padded_vec::<Pkcs7>(data).ok()
}

fn rc4(key: &[u8], _: &[u8], data: &[u8]) -> Option<Vec<u8>> {
    let mut data = data.to_vec();
    Rc4::new_from_slice(key).ok()?.apply_keystream(&mut data);
    Some(data)
}

fn check_cost(kdf: &Kdf) -> Result<(), String> {
    let is_affordable = match kdf {
        Kdf::Pbkdf2(pbkdf2) => pbkdf2.iteration_count <= MOST_ITERATIONS,
        Kdf::Scrypt(scrypt) => {
            let blocks = u64::from(scrypt.block_size) * u64::from(scrypt.parallelization);
            (1..=MOST_SCRYPT_COST).contains(&scrypt.cost_parameter.saturating_mul(blocks))
        }
        _ => return Err(unsupported()),
    };
    if is_affordable { Ok(()) } else { Err(too_costly()) }
}

/// A wrong password can give valid padding, but hardly ASN.1 of the right length too.
fn checked(key: Option<Vec<u8>>, password: &Password) -> Result<Vec<u8>, String> {
    key.filter(|key| AnyRef::from_der(key).is_ok()).ok_or_else(|| password.does_not_decrypt())
}

fn unsupported() -> String {
    format!("has a key whose cipher is not supported; {REENCRYPTION}")
}

fn too_costly() -> String {
    format!("has a key whose password would take too long to hash; {REENCRYPTION}")
}
