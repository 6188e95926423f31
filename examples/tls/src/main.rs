//! The `kafka08` program, with every broker connection wrapped in TLS.
//!
//! ```text
//! CA_FILE=ca.pem cargo run -- metadata -b kafka1:9093 -X security.protocol=ssl
//! ```

use std::error::Error;
use std::process::ExitCode;
use std::sync::Arc;
use std::{env, io};

use kafka08::client::hook::{Dial, Hook, HookError, Link, async_trait};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

struct Tls(TlsConnector);

#[async_trait]
impl Hook for Tls {
    async fn connect(&self, broker: &Dial) -> Result<Link, HookError> {
        // The certificate names the broker, wherever the address map sends us.
        let name = ServerName::try_from(broker.advertised.host.clone());
        let name = name.map_err(|error| HookError::Denied(error.to_string()))?;
        let stream = self.0.connect(name, broker.tcp().await?).await.map_err(classify)?;
        Ok(Link::new(stream).encrypted())
    }
}

/// A bad certificate will not get better, but a broken connection may.
fn classify(error: io::Error) -> HookError {
    match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(_)) => HookError::Denied(error.to_string()),
        _ => error.into(),
    }
}

fn trusting_ca_file() -> Result<Tls, Box<dyn Error>> {
    let mut roots = RootCertStore::empty();
    for certificate in CertificateDer::pem_file_iter(env::var("CA_FILE")?)? {
        roots.add(certificate?)?;
    }
    #[expect(deprecated, reason = "it has no post-quantum algorithms, and nor have these brokers")]
    let provider = rustls::crypto::ring::default_provider();
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Tls(Arc::new(config).into()))
}

fn main() -> ExitCode {
    trusting_ca_file().map(kafka08_cli::run).unwrap_or_else(|error| {
        eprintln!("error: CA_FILE must name the certificates to trust, in PEM form: {error}");
        ExitCode::from(2)
    })
}
