//! Credentials, region, endpoint and encryption, from the environment variables that AWS's own
//! tools and `object_store` read.

use base64::prelude::{BASE64_STANDARD, Engine};
use kafka08_client::settings::SettingError;
use object_store::aws::AmazonS3ConfigKey::{self, *};
use object_store::aws::{self, AmazonS3Builder};

/// If it is `true`, and no other variable gives credentials, they come from the instance's role.
const INSTANCE_METADATA: &str = "KAFKA08_S3_INSTANCE_METADATA";

/// Of two variables for one key, the later wins.
const VARIABLES: [(&str, AmazonS3ConfigKey); 15] = [
    ("AWS_ACCESS_KEY_ID", AccessKeyId),
    ("AWS_SECRET_ACCESS_KEY", SecretAccessKey),
    ("AWS_SESSION_TOKEN", Token),
    ("AWS_DEFAULT_REGION", Region),
    ("AWS_REGION", Region),
    ("AWS_ENDPOINT", Endpoint),
    ("AWS_ENDPOINT_URL", Endpoint),
    ("AWS_ENDPOINT_URL_S3", Endpoint),
    ("AWS_ENDPOINT_URL_STS", StsEndpoint),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", WebIdentityTokenFile),
    ("AWS_ROLE_ARN", RoleArn),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI", ContainerCredentialsRelativeUri),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", ContainerCredentialsFullUri),
    ("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", ContainerAuthorizationTokenFile),
    ("AWS_EC2_METADATA_SERVICE_ENDPOINT", MetadataEndpoint),
];

const ENCRYPTION: &str = "AWS_SERVER_SIDE_ENCRYPTION";
const KMS: &[&str] = &["aws:kms", "aws:kms:dsse"];
const CUSTOMER_KEY: &str = "AWS_SSE_CUSTOMER_KEY_BASE64";
/// The further variables for encryption, each with the kinds to which it applies.
const ENCRYPTION_DETAILS: [(&str, &[&str]); 3] =
    [("AWS_SSE_KMS_KEY_ID", KMS), ("AWS_SSE_BUCKET_KEY_ENABLED", KMS), (CUSTOMER_KEY, &["sse-c"])];

/// Each set of keys that gives credentials. With none, `object_store` would ask the instance.
const CREDENTIALS: [&[AmazonS3ConfigKey]; 4] = [
    &[AccessKeyId, SecretAccessKey],
    &[WebIdentityTokenFile, RoleArn],
    &[ContainerCredentialsRelativeUri],
    &[ContainerCredentialsFullUri, ContainerAuthorizationTokenFile],
];

/// `variable` looks a name up. White space around a value is dropped, and an empty one is unset.
pub(super) fn configure(
    variable: impl Fn(&str) -> Option<String>,
) -> Result<AmazonS3Builder, SettingError> {
    let variable =
        |name: &str| Some(variable(name)?.trim().to_owned()).filter(|text| !text.is_empty());
    let mut builder = AmazonS3Builder::new().with_region("us-east-1");
    for (name, key) in VARIABLES {
        let Some(value) = variable(name) else { continue };
        check(key, &value).map_err(|problem| SettingError::new(name, problem))?;
        builder = builder.with_config(key, value);
    }
    let is_set = |key| builder.get_config_value(key).is_some();
    if !CREDENTIALS.iter().any(|keys| keys.iter().all(is_set))
        && !variable(INSTANCE_METADATA).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    {
        let problem = format!(
            "a bucket needs credentials; set this and AWS_SECRET_ACCESS_KEY, or set \
             {INSTANCE_METADATA}=true to use the role of this EC2 instance"
        );
        return Err(SettingError::new("AWS_ACCESS_KEY_ID", problem));
    }
    with_encryption(with_checksum(builder, variable)?, variable)
}

/// Amazon demands a checksum under Object Lock. SHA-256 costs nothing, as the signature needs it.
fn with_checksum(
    builder: AmazonS3Builder,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<AmazonS3Builder, SettingError> {
    let name = "AWS_CHECKSUM_ALGORITHM";
    let is_unwanted = variable("AWS_REQUEST_CHECKSUM_CALCULATION")
        .is_some_and(|when| when.eq_ignore_ascii_case("when_required"));
    match variable(name).map(|algorithm| algorithm.parse()) {
        None if is_unwanted => Ok(builder),
        None => Ok(builder.with_checksum_algorithm(aws::Checksum::SHA256)),
        Some(Ok(algorithm)) => Ok(builder.with_checksum_algorithm(algorithm)),
        Some(Err(())) => Err(SettingError::new(name, "must be sha256 or crc64nvme")),
    }
}

/// Refuses a key that does not fit the kind of encryption, which `object_store` would ignore.
fn with_encryption(
    mut builder: AmazonS3Builder,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<AmazonS3Builder, SettingError> {
    let kind = variable(ENCRYPTION).unwrap_or_default();
    if !["", "AES256", "sse-c"].contains(&&*kind) && !KMS.contains(&&*kind) {
        return Err(SettingError::new(
            ENCRYPTION,
            "must be AES256, aws:kms, aws:kms:dsse or sse-c",
        ));
    }
    for (name, kinds) in [(ENCRYPTION, &[&*kind][..])].into_iter().chain(ENCRYPTION_DETAILS) {
        let Some(value) = variable(name) else { continue };
        if !kinds.contains(&&*kind) {
            return Err(SettingError::new(name, format!("needs {ENCRYPTION}={}", kinds[0])));
        }
        let key = name.to_ascii_lowercase().parse::<AmazonS3ConfigKey>();
        let key = key.map_err(|error| SettingError::new(name, error.to_string()))?;
        builder = builder.with_config(key, value);
    }
    if kind == "sse-c" {
        let key = variable(CUSTOMER_KEY).and_then(|key| BASE64_STANDARD.decode(key).ok());
        if key.is_none_or(|key| key.len() != 32) {
            return Err(SettingError::new(CUSTOMER_KEY, "must be 32 bytes in base64"));
        }
        let endpoint = builder.get_config_value(&Endpoint).unwrap_or_default();
        if endpoint.to_ascii_lowercase().starts_with("http:") {
            let problem = "is sent with each request, and so needs an https endpoint";
            return Err(SettingError::new(CUSTOMER_KEY, problem));
        }
    }
    Ok(builder)
}

/// Refuses what cannot be part of a request, on which `object_store` would panic.
fn check(key: AmazonS3ConfigKey, value: &str) -> Result<(), &'static str> {
    match key {
        Endpoint | StsEndpoint | MetadataEndpoint | ContainerCredentialsFullUri => {
            let is_http = |uri: hyper::Uri| matches!(uri.scheme_str(), Some("http" | "https"));
            let is_url = value.parse().is_ok_and(is_http) && url::Url::parse(value).is_ok();
            is_url.then_some(()).ok_or("must be a URL, such as https://s3.example.org:9000")
        }
        Region if !value.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) => {
            Err("must be the name of a region, such as eu-west-1")
        }
        AccessKeyId | Token | ContainerCredentialsRelativeUri
            if !value.chars().all(|c| c.is_ascii_graphic()) =>
        {
            Err("has a space, a control character or one that is not ASCII")
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn configured(variables: &[(&str, &str)]) -> Result<AmazonS3Builder, SettingError> {
        configure(|name| variables.iter().find(|each| each.0 == name).map(|each| each.1.to_owned()))
    }

    #[test]
    fn half_a_source_of_credentials_is_none() {
        for (name, _) in VARIABLES.iter().filter(|(_, key)| *key != ContainerCredentialsRelativeUri)
        {
            let value = if name.contains("REGION") { "local" } else { "http://127.0.0.1:1" };
            let error = configured(&[(name, value)]).unwrap_err();
            assert!(error.problem.contains("needs credentials"), "{name}: {error}");
        }
        assert!(configured(&[("AWS_ACCESS_KEY_ID", ""), ("AWS_SECRET_ACCESS_KEY", "")]).is_err());
        assert!(configured(&[(INSTANCE_METADATA, "false")]).is_err());
    }

    #[test]
    fn values_are_trimmed_and_checked() {
        let keys = [("AWS_ACCESS_KEY_ID", "id\r"), ("AWS_SECRET_ACCESS_KEY", "secret\r")];
        let builder = configured(&keys).unwrap();
        assert_eq!(builder.get_config_value(&SecretAccessKey).unwrap(), "secret");
        for (name, value) in [
            ("AWS_ENDPOINT_URL", "localhost:9000"),
            ("AWS_ENDPOINT_URL", "http://localhost:99999"),
            ("AWS_REGION", "eu west"),
            ("AWS_SESSION_TOKEN", "two\nlines"),
            ("AWS_CHECKSUM_ALGORITHM", "md5"),
            (ENCRYPTION, "kms"),
            ("AWS_SSE_KMS_KEY_ID", "alias/lake"),
            (CUSTOMER_KEY, "c2VjcmV0"),
        ] {
            assert_eq!(configured(&[keys[0], keys[1], (name, value)]).unwrap_err().key, name);
        }
    }

    #[test]
    fn a_customers_key_must_be_whole_and_is_never_sent_in_the_clear() {
        let whole = BASE64_STANDARD.encode([7; 32]);
        let with = |key, endpoint| {
            let variables = [(CUSTOMER_KEY, key), ("AWS_ENDPOINT_URL", endpoint)];
            configured(&[[(INSTANCE_METADATA, "true"), (ENCRYPTION, "sse-c")], variables].concat())
        };
        assert!(with(&whole, "https://127.0.0.1:1").is_ok());
        assert!(with(&whole, "http://127.0.0.1:1").unwrap_err().problem.contains("https"));
        assert!(with("c2VjcmV0", "").unwrap_err().problem.contains("32 bytes"));
    }
}
