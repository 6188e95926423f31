//! TLS against a listener in front of the sandbox, against Kafka 4, and to an old broker as the source.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use kafka08::client::hook::{Dial, Hook, HookError, Link, async_trait};
use kafka08::client::{self, ClientConfig, Error, Properties, Settings};
use tokio::io::{copy_bidirectional, duplex};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::sign::{CertifiedKey, SingleCertAndKey};
use tokio_rustls::rustls::version::{TLS12, TLS13};
use tokio_rustls::rustls::{
    CipherSuite, DEFAULT_VERSIONS, RootCertStore, ServerConfig, SupportedProtocolVersion,
};

use crate::harness::kafka4::tls_file;
use crate::harness::{Cluster, Kafka4, Servers, Version, run};
use crate::program::support::{ended, ended_with_input, on_zookeeper};

/// A hook whose transport leads through a TLS listener, which demands a client certificate.
struct Listener(TlsAcceptor);

impl Listener {
    fn new() -> Self {
        Self::with(DEFAULT_VERSIONS, |_| true)
    }

    fn with(versions: &[&'static SupportedProtocolVersion], has: fn(CipherSuite) -> bool) -> Self {
        Self::showing("broker.pem", versions, has)
    }

    fn showing(
        certificate: &'static str,
        versions: &[&'static SupportedProtocolVersion],
        has: fn(CipherSuite) -> bool,
    ) -> Self {
        let certificates =
            |name| CertificateDer::pem_file_iter(tls_file(name)).unwrap().map(Result::unwrap);
        let mut provider = rustls_graviola::default_provider();
        provider.cipher_suites.retain(|suite| has(suite.suite()));
        let provider = Arc::new(provider);
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates("ca.pem"));
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
        let key = PrivateKeyDer::from_pem_file(tls_file("broker.pem")).unwrap();
        let key = provider.key_provider.load_private_key(key).unwrap();
        let identity = CertifiedKey::new(certificates(certificate).collect(), key);
        let config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(versions)
            .unwrap()
            .with_client_cert_verifier(clients.build().unwrap())
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
        Self(Arc::new(config).into())
    }
}

#[async_trait]
impl Hook for Listener {
    async fn connect(&self, broker: &Dial) -> Result<Link, HookError> {
        let (near, far) = duplex(1 << 16);
        let (handshake, mut broker) = (self.0.accept(far).into_fallible(), broker.tcp().await?);
        tokio::spawn(async move {
            match handshake.await {
                Ok(mut client) => drop(copy_bidirectional(&mut client, &mut broker).await),
                // The connection stays open, so that the client gets as far as reading the alert.
                Err(_refused) => std::future::pending().await,
            }
        });
        Ok(Link::new(near))
    }
}

/// The settings in the text of a properties file, where `DIR` is the folder of the certificates.
pub(super) fn config(text: &str) -> ClientConfig {
    let text =
        format!("security.protocol=SSL\n{text}").replace("DIR/", &tls_file("").to_string_lossy());
    ClientConfig::from_properties(&Properties::parse("client.properties", text.as_bytes()).unwrap())
        .unwrap()
}

async fn ask(brokers: &str, config: ClientConfig) -> Result<(), Error> {
    client::Cluster::new(brokers, config)?.metadata().await.map(drop)
}

pub(super) async fn ask_sandbox(host: &str, text: &str) -> Result<(), Error> {
    ask_through(Listener::new(), host, text).await
}

async fn ask_through(hook: impl Hook, host: &str, text: &str) -> Result<(), Error> {
    let cluster = Cluster::sandbox(1);
    let map = format!("{host}:9093={}", cluster.brokers()).parse().unwrap();
    ask(&format!("{host}:9093"), config(text).address_map(map).hook(hook)).await
}

#[track_caller]
fn assert_denied(outcome: Result<(), Error>, words: &str) {
    let error = outcome.unwrap_err();
    assert!(matches!(error, Error::ConnectionDenied { .. }), "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

pub(super) const TRUST: &str = "ssl.ca.location=DIR/ca.pem\n";
pub(super) const ANN: &str = "ssl.certificate.location=DIR/ann.pem\nssl.key.location=DIR/ann.key\n";

fn text_of(name: &str) -> String {
    fs::read_to_string(tls_file(name)).unwrap()
}

pub(super) fn saved(folder: &Path, name: &str, contents: impl AsRef<[u8]>) -> String {
    fs::write(folder.join(name), contents).unwrap();
    folder.join(name).display().to_string()
}

#[test]
fn certificates_and_keys_are_read_in_every_form_that_other_clients_take() {
    run(async || {
        let folder = tempfile::tempdir().unwrap();
        let store =
            format!("Bag Attributes\n{}{}", text_of("ann-encrypted.key"), text_of("ann.pem"));
        let store = saved(folder.path(), "store.pem", store);
        let from_windows = format!("\u{feff}{}{}", text_of("other-ca.pem"), text_of("ca.pem"));
        let from_windows = saved(folder.path(), "ca.pem", from_windows.replace('\n', "\r\n"));
        let inline = |name, line_end| text_of(name).trim().replace('\n', line_end);
        for text in [
            format!("{TRUST}{ANN}"),
            format!(
                "ssl.truststore.type=PEM\nssl.truststore.location={from_windows}
                ssl.keystore.type=PEM\nssl.keystore.location={store}\nssl.key.password=key-secret"
            ),
            format!(
                "ssl.truststore.certificates={}\nssl.keystore.certificate.chain={}\nssl.keystore.key={}",
                inline("ca.pem", " \\\n  "),
                inline("ann.pem", "\\\n"),
                inline("ann.key", "\\n"),
            ),
        ] {
            ask_sandbox("127.0.0.1", &text).await.unwrap_or_else(|error| panic!("{text}: {error}"));
        }
    });
}

#[test]
fn the_authority_and_the_host_name_are_verified_unless_turned_off() {
    run(async || {
        let (host, other_host) = ("127.0.0.1", "kafka1.test");
        let other_authority = format!("{ANN}ssl.ca.location=DIR/other-ca.pem\n");
        let any_host = "ssl.endpoint.identification.algorithm=\n";
        assert_denied(ask_sandbox(host, ANN).await, "unknown certificate authority");
        assert_denied(ask_sandbox(host, &other_authority).await, "unknown certificate authority");
        assert_denied(
            ask_sandbox(other_host, &format!("{TRUST}{ANN}")).await,
            "does not list its host",
        );
        ask_sandbox(other_host, &format!("{TRUST}{ANN}{any_host}")).await.unwrap();
        let only_host_is_unchecked =
            ask_sandbox(host, &format!("{other_authority}{any_host}")).await;
        assert_denied(only_host_is_unchecked, "unknown certificate authority");
        let unchecked = format!("{other_authority}enable.ssl.certificate.verification=false");
        ask_sandbox(other_host, &unchecked).await.unwrap();
        assert_denied(ask_sandbox(host, TRUST).await, "demands a client certificate");
    });
}

#[test]
fn a_version_1_broker_certificate_passes_only_with_verification_off() {
    run(async || {
        for version in [&TLS12, &TLS13] {
            let ask = async |certificate, line: &str| {
                let listener = Listener::showing(certificate, &[version], |_| true);
                ask_through(listener, "127.0.0.1", &format!("{ANN}{line}")).await
            };
            let unchecked = "enable.ssl.certificate.verification=false";
            ask("broker-v1.pem", unchecked).await.unwrap();
            assert_denied(ask("broker-v1.pem", TRUST).await, "X.509 version 1");
            // Even so, the broker must have the key of the certificate that it shows.
            assert_denied(ask("other-ca.pem", unchecked).await, "BadSignature");
        }
    });
}

#[test]
fn only_the_versions_and_cipher_suites_that_are_listed_are_used() {
    struct Encrypting;

    #[async_trait]
    impl Hook for Encrypting {
        async fn connect(&self, broker: &Dial) -> Result<Link, HookError> {
            Ok(Link::new(broker.tcp().await?).encrypted())
        }
    }

    run(async || {
        let aes_128 = |suite: CipherSuite| suite.as_str().unwrap().contains("AES_128");
        let ask = async |version, line: &str| {
            let text = format!("{TRUST}{ANN}{line}");
            ask_through(Listener::with(&[version], aes_128), "127.0.0.1", &text).await
        };
        for (version, line) in [
            (&TLS12, "ssl.enabled.protocols=TLSv1.2, TLSv1.1,TLSv1"),
            (&TLS13, "ssl.enabled.protocols=TLSv1.2,TLSv1.3"),
            (&TLS13, "ssl.cipher.suites=TLS_RSA_WITH_AES_128_CBC_SHA,TLS_AES_128_GCM_SHA256"),
            (&TLS12, "ssl.cipher.suites=ECDHE-RSA-AES128-GCM-SHA256:ECDHE-ECDSA-AES128-GCM-SHA256"),
        ] {
            ask(version, line).await.unwrap_or_else(|error| panic!("{line}: {error}"));
        }
        for (version, line) in [
            (&TLS12, "ssl.enabled.protocols=TLSv1.3"),
            (&TLS13, "ssl.enabled.protocols=TLSv1.2"),
            (&TLS13, "ssl.cipher.suites=TLS_AES_256_GCM_SHA384"),
            (&TLS12, "ssl.cipher.suites=TLS_AES_128_GCM_SHA256"),
        ] {
            assert_denied(ask(version, line).await, line.split_once('=').unwrap().0);
        }
        let is_refused = |outcome, line: &str| matches!(outcome, Err(Error::Setting(it)) if line.starts_with(&it.key));
        for line in [
            "ssl.enabled.protocols=TLSv1.1",
            "ssl.crl.location=revoked.pem",
            "ssl.cipher.suites=TLS_RSA_WITH_AES_128_CBC_SHA",
            "ssl.cipher.suites=TLS_AES_128_GCM_SHA256:!AES128",
            "ssl.cipher.suites=TLS_AES_128_GCM_SHA256\nssl.enabled.protocols=TLSv1.2",
        ] {
            assert!(is_refused(ask(&TLS13, line).await, line), "{line}");
        }
        // The client cannot tell what a hook's own encryption uses.
        let line = "ssl.enabled.protocols=TLSv1.3";
        assert!(is_refused(ask_through(Encrypting, "127.0.0.1", line).await, line));
    });
}

#[test]
fn a_store_that_cannot_be_used_is_named_with_the_remedy_and_not_quoted() {
    run(async || {
        let folder = tempfile::tempdir().unwrap();
        let jks = saved(folder.path(), "store.jks", b"\xfe\xed\xfe\xed\0\0\0\x02");
        let cut = saved(folder.path(), "cut.key", &text_of("ann.key")[..100]);
        let encrypted = format!("{ANN}ssl.key.location=DIR/ann-encrypted.key");
        for (text, key, words) in [
            (format!("ssl.truststore.location={jks}"), "ssl.truststore.location", "keytool"),
            (format!("{TRUST}ssl.truststore.type=PKCS11"), "ssl.truststore.type", "keytool"),
            ("ssl.ca.location=DIR/absent".into(), "ssl.truststore.location", "cannot read"),
            ("ssl.ca.location=/dev/zero".into(), "ssl.truststore.location", "longer than"),
            ("ssl.key.location=DIR/ann.key".into(), "ssl.key.location", "needs its certificate"),
            ("ssl.keystore.location=DIR/ann.pem".into(), "ssl.keystore.location", "no private key"),
            (format!("{ANN}ssl.key.location={cut}"), "ssl.key.location", "cut short"),
            (
                format!("{ANN}ssl.key.location=DIR/broker.pem"),
                "ssl.key.location",
                "does not belong",
            ),
            (encrypted.clone(), "ssl.key.location", "set ssl.key.password"),
            (
                format!("{encrypted}\nssl.key.password=hunter2"),
                "ssl.key.location",
                "does not decrypt",
            ),
        ] {
            let Err(Error::Setting(error)) = ask_sandbox("127.0.0.1", &text).await else {
                panic!("{text} should be refused");
            };
            assert!(error.key == key && error.problem.contains(words), "{error}");
            assert!(
                !error.problem.contains("hunter2") && !error.problem.contains("MIG"),
                "{error}"
            );
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn kafka_4_accepts_a_client_certificate_and_each_mistake_is_named() {
    run(async || {
        let kafka = Kafka4::shared().await;
        let listener = kafka.listener("SSL");
        ask(&listener, config(&format!("{TRUST}{ANN}"))).await.unwrap();
        for limit in [
            "ssl.enabled.protocols=TLSv1.2",
            "ssl.enabled.protocols=TLSv1.3\nssl.cipher.suites=TLS_CHACHA20_POLY1305_SHA256",
            "ssl.cipher.suites=ECDHE-RSA-CHACHA20-POLY1305:ECDHE-ECDSA-CHACHA20-POLY1305",
        ] {
            ask(&listener, config(&format!("{TRUST}{ANN}{limit}"))).await.expect(limit);
        }
        assert_denied(ask(&listener, config(ANN)).await, "unknown certificate authority");
        assert_denied(ask(&listener, config(TRUST)).await, "demands a client certificate");
        let short = "connect.timeout.ms=3000\n";
        let (no_tls, needless_tls) = tokio::join!(
            ask(&listener, config(&format!("{short}security.protocol=plaintext"))),
            ask(kafka.brokers(), config(short)),
        );
        for error in [no_tls.unwrap_err(), needless_tls.unwrap_err()] {
            assert!(error.to_string().contains("security.protocol"), "{error}");
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_group_reads_an_old_broker_through_the_tls_listener_in_zookeeper() {
    run(async || {
        let servers = Version::new("0.10.2.2").scope(Servers::builder().tls().start()).await;
        let cluster = servers.cluster();
        let topic = cluster.create_topic(2).await;
        let with = |authority: &str, arguments: &str| {
            let mut command =
                on_zookeeper(cluster, &format!("{arguments} -X security.protocol=ssl"));
            command.env("SSL_CERT_FILE", tls_file(authority)).env_remove("SSL_CERT_DIR");
            command
        };
        let mut lines: Vec<_> = (0..3000).map(|number| format!("{number:01000}")).collect();
        let input = lines.join("\n");
        ended_with_input(with("ca.pem", &format!("produce -t {topic}")), input.as_bytes())
            .await
            .bytes();
        let consume = format!("consume -t {topic} -G group -e -X auto.offset.reset=smallest");
        ended(with("other-ca.pem", &consume)).await.assert(1, "unknown certificate authority");
        let mut read = ended(with("ca.pem", &consume)).await.lines();
        read.sort();
        lines.sort();
        assert!(read == lines, "{} of {} records", read.len(), lines.len());
    });
}
