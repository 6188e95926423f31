//! SASL PLAIN against a scripted listener. `versions` has it against real brokers.

use std::sync::Arc;

use kafka08::client::hook::{Dial, Hook, HookError, Link, async_trait};
use kafka08::client::{ClientConfig, Error, Secret, SecurityConfig, SecurityProtocol};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, copy_bidirectional, duplex};
use tokio::net::TcpStream;

use crate::client::support::{connect, impatient, quick};
use crate::harness::{Cluster, run};

/// A hook whose transport leads through a SASL listener that knows `ann`, and then to the broker.
#[derive(Clone, Default)]
struct Listener {
    handshake_error: u8,
    is_encrypted: bool,
    /// It records the first bytes of each connection as a token, and hangs up.
    expects_tls: bool,
    /// How many of the first logins it hangs up on, whatever their password.
    crashes: usize,
    tokens: Arc<Mutex<Vec<Vec<u8>>>>,
}

#[async_trait]
impl Hook for Listener {
    async fn connect(&self, broker: &Dial) -> Result<Link, HookError> {
        let (near, far) = duplex(1024);
        tokio::spawn(self.clone().serve(far, broker.tcp().await?));
        let link = Link::new(near);
        Ok(if self.is_encrypted { link.encrypted() } else { link })
    }
}

impl Listener {
    async fn serve(self, mut client: DuplexStream, mut broker: TcpStream) -> std::io::Result<()> {
        if self.expects_tls {
            let mut first = Vec::new();
            client.read_buf(&mut first).await?;
            self.tokens.lock().push(first);
            return Ok(());
        }
        let handshake = frame(&mut client).await?;
        assert_eq!(handshake, b"\0\x11\0\0\0\0\0\x01\0\x07kafka08\0\x05PLAIN");
        client.write_all(&[0, 0, 0, 10, 0, 0, 0, 1, 0, self.handshake_error, 0, 0, 0, 0]).await?;
        let token = frame(&mut client).await?;
        self.tokens.lock().push(token.clone());
        if token == b"\0ann\0hunter2" && self.tokens.lock().len() > self.crashes {
            client.write_u32(0).await?;
            copy_bidirectional(&mut client, &mut broker).await?;
        }
        Ok(())
    }

    async fn admit(&self, security: SecurityConfig) -> Result<(), Error> {
        let cluster = Cluster::sandbox(1);
        connect(&cluster, quick().security(security).hook(self.clone())).metadata().await.map(drop)
    }
}

pub(super) async fn frame(stream: &mut DuplexStream) -> std::io::Result<Vec<u8>> {
    let mut frame = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut frame).await?;
    Ok(frame)
}

fn ann() -> SecurityConfig {
    SecurityConfig::plain("ann", "hunter2").protocol(Some(SecurityProtocol::SaslPlaintext))
}

#[test]
fn the_login_runs_over_the_hooks_transport_and_outlasts_one_hang_up() {
    run(async || {
        let listener = Listener { crashes: 1, ..Listener::default() };
        listener.admit(ann()).await.unwrap();
        assert_eq!(listener.tokens.lock().len(), 2);
    });
}

#[test]
fn a_wrong_password_is_a_denial_that_does_not_show_it() {
    run(async || {
        let listener = Listener::default();
        let error = listener.admit(ann().password(Some("hunter3".into()))).await.unwrap_err();
        assert!(matches!(error, Error::ConnectionDenied { .. }), "{error}");
        assert!(!format!("{error} {error:?}").contains("hunter"));
        assert_eq!(listener.tokens.lock().len(), 2);
    });
}

#[test]
fn a_java_clients_entry_logs_in_only_where_the_protocol_has_sasl() {
    run(async || {
        let entry = r#"org.apache.kafka.common.security.plain.PlainLoginModule required
            username="ann" password="hunter2";"#;
        let security = SecurityConfig::default().jaas_config(Some(entry.into()));
        let with_sasl = security.clone().protocol(Some(SecurityProtocol::SaslPlaintext));
        Listener::default().admit(with_sasl).await.unwrap();
        let without = security.protocol(Some(SecurityProtocol::Plaintext));
        connect(&Cluster::sandbox(1), quick().security(without)).metadata().await.unwrap();
    });
}

#[test]
fn a_password_file_is_read_for_each_connection() {
    run(async || {
        let file = tempfile::NamedTempFile::new().unwrap();
        let security = ann().password(Some(Secret::file(file.path())));
        for (contents, is_right) in [("old\n", false), ("hunter2\r\n", true)] {
            std::fs::write(&file, contents).unwrap();
            assert_eq!(Listener::default().admit(security.clone()).await.is_ok(), is_right);
        }
    });
}

#[test]
fn a_refused_handshake_says_why_and_sends_no_password() {
    run(async || {
        for (handshake_error, words) in [(33, "does not offer"), (34, "that port has no SASL")] {
            let listener = Listener { handshake_error, ..Listener::default() };
            let error = listener.admit(ann()).await.unwrap_err();
            assert!(error.to_string().contains(words) && !error.is_retriable(), "{error}");
            assert!(listener.tokens.lock().is_empty());
        }
    });
}

#[test]
fn with_sasl_ssl_no_password_leaves_unencrypted() {
    run(async || {
        let security = ann().protocol(Some(SecurityProtocol::SaslSsl));
        let plain = Listener { expects_tls: true, ..Listener::default() };
        // The error is the last attempt's, so each needs time to fail even on a busy machine.
        let config = quick().connect_timeout(std::time::Duration::from_secs(3));
        let config = config.security(security.clone()).hook(plain.clone());
        let error = connect(&Cluster::sandbox(1), config).metadata().await.unwrap_err();
        assert!(error.to_string().contains("the TLS handshake failed"), "{error}");
        let received = plain.tokens.lock().clone();
        assert!(
            !received.is_empty() && received.iter().all(|bytes| bytes.starts_with(b"\x16\x03"))
        );
        Listener { is_encrypted: true, ..Listener::default() }.admit(security).await.unwrap();
    });
}

#[test]
fn settings_that_do_not_add_up_to_a_login_are_refused() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        for (security, key) in [
            (ann().password(None), "sasl.password"),
            (ann().username(None), "sasl.username"),
            (ann().protocol(Some(SecurityProtocol::Plaintext)), "security.protocol"),
        ] {
            let client = connect(&cluster, ClientConfig::default().security(security));
            assert!(matches!(client.metadata().await, Err(Error::Setting(it)) if it.key == key));
        }
    });
}

#[test]
fn a_broker_with_no_sasl_is_an_error_that_names_the_version_needed() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let error = connect(&cluster, impatient().security(ann())).metadata().await.unwrap_err();
        assert!(error.to_string().contains("needs Kafka 0.10 or later"), "{error}");
    });
}
