//! Certificates and keys in PEM, laid out as loosely as Java's client allows. A properties file
//! joins continued lines, so a section often arrives with no line breaks.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::encrypted_key;
use super::store::Password;

const DAMAGED_KEY: &str = "has a damaged private key";

struct Section {
    label: String,
    /// Without blanks and line breaks.
    body: String,
}

/// The sections whose label ends with `kind`.
fn sections(bytes: &[u8], kind: &str) -> Result<Vec<Section>, String> {
    let text = String::from_utf8_lossy(bytes);
    let sections = text.split("-BEGIN ").skip(1).map(|it| it.split_once('-').unwrap_or((it, "")));
    let read = |(label, rest): (&str, &str)| {
        let (body, _) = rest.split_once("-END ").ok_or("is cut short")?;
        let body = body.trim_matches('-').split_whitespace().collect();
        Ok(Section { label: label.to_owned(), body })
    };
    sections.filter(|(label, _)| label.trim_end().ends_with(kind)).map(read).collect()
}

pub(super) fn certificates(bytes: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let sections = sections(bytes, "CERTIFICATE")?;
    if sections.is_empty() {
        return Err("has no certificate in PEM form, and is no JKS or PKCS12 store".to_owned());
    }
    let decode = |section: &Section| BASE64_STANDARD.decode(&section.body).map(Into::into);
    let decoded = sections.iter().map(decode).collect::<Result<_, _>>();
    decoded.map_err(|_| "has a damaged certificate".to_owned())
}

pub(super) fn private_key(
    bytes: &[u8],
    password: &Password,
) -> Result<PrivateKeyDer<'static>, String> {
    let section = sections(bytes, "PRIVATE KEY")?.into_iter().next();
    let Section { label, body } = section.ok_or("has no private key in PEM form")?;
    let decode = |base64| BASE64_STANDARD.decode(base64).map_err(|_| DAMAGED_KEY);
    let der = if let Some((_, rest)) = body.split_once("DEK-Info:") {
        let (cipher, rest) = rest.split_once(',').ok_or(DAMAGED_KEY)?;
        let cipher = encrypted_key::Cipher::named(cipher)?;
        let (iv, base64) = rest.split_at_checked(2 * cipher.iv_len).ok_or(DAMAGED_KEY)?;
        let iv = hex::decode(iv).map_err(|_| DAMAGED_KEY)?;
        encrypted_key::decrypt_traditional(&cipher, &iv, &decode(base64)?, password)?
    } else if label.starts_with("ENCRYPTED") {
        encrypted_key::decrypt(&decode(&body)?, password)?
    } else {
        decode(&body)?
    };
    PrivateKeyDer::try_from(der).map_err(|_| DAMAGED_KEY.to_owned())
}
