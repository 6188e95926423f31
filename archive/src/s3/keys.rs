//! Keys that S3 allows and `object_store` does not, such as those with `//` or a control character.
//!
//! One of them would fail its whole listing. So our HTTP client reads each listing itself, and puts
//! such a key into a request that `object_store` has made for the bucket's root.

use std::error::Error;
use std::sync::Arc;

use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequest;
use object_store::path::Path as Key;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;

use super::signing::RustCrypto;

/// The characters that a signature needs escaped in a path.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'/');

/// A page of a listing. An empty one marks the request, and the reply then carries the real one.
#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct ListPage {
    #[serde(default)]
    pub(super) contents: Vec<Listed>,
    pub(super) next_continuation_token: Option<String>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Listed {
    pub(super) key: String,
    pub(super) size: u64,
}

/// Marks a request for the bucket's root that is meant for this key.
#[derive(Clone)]
pub(super) struct UnusualKey {
    pub(super) key: String,
    pub(super) credential: Arc<AwsCredential>,
    pub(super) region: Arc<str>,
}

/// The key as `object_store` takes it, if that stands for the same object.
pub(super) fn usual(key: &str) -> Option<Key> {
    Key::parse(key).ok().filter(|parsed| parsed.as_ref() == key)
}

impl ListPage {
    /// What `object_store` is given in place of the reply.
    pub(super) const EMPTY_XML: &str = "<ListBucketResult/>";
}

impl UnusualKey {
    /// Adds the key to the URL, and signs the request again.
    pub(super) fn apply(&self, request: &mut HttpRequest) -> Result<(), Box<dyn Error>> {
        let url = format!("{}{}", request.uri(), utf8_percent_encode(&self.key, ESCAPED));
        *request.uri_mut() = url.parse()?;
        request.headers_mut().remove(hyper::header::AUTHORIZATION);
        let authorizer = AwsAuthorizer::new(&self.credential, "s3", &self.region);
        Ok(authorizer.with_crypto(&RustCrypto).try_authorize(request, None)?)
    }
}
