//! SCRAM against a listener that misbehaves, and every mechanism against Kafka 4.

use kafka08::client::hook::{Dial, Hook, HookError, Link, async_trait};
use kafka08::client::{
    self, ClientConfig, Error, Properties, SaslMechanism, SecurityConfig, SecurityProtocol,
    Settings,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};

use crate::client::support::{connect, quick};
use crate::harness::kafka4::{PASSWORD, tls_file};
use crate::harness::{Cluster, Kafka4, run};

/// Answers the client's tokens with these, in which `NONCE` stands for the client's nonce.
#[derive(Clone, Copy)]
struct Listener([&'static str; 2]);

#[async_trait]
impl Hook for Listener {
    async fn connect(&self, _: &Dial) -> Result<Link, HookError> {
        let (near, far) = duplex(1024);
        tokio::spawn(self.serve(far));
        Ok(Link::new(near))
    }
}

impl Listener {
    async fn serve(self, mut client: DuplexStream) -> std::io::Result<()> {
        frame(&mut client).await?;
        client.write_all(&[0, 0, 0, 10, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
        for reply in self.0 {
            let token = frame(&mut client).await?;
            let reply = reply.replace("NONCE", token.rsplit_once(",r=").unwrap().1);
            client.write_u32(reply.len() as u32).await?;
            client.write_all(reply.as_bytes()).await?;
        }
        std::future::pending().await
    }
}

async fn frame(stream: &mut DuplexStream) -> std::io::Result<String> {
    let mut frame = vec![0; stream.read_u32().await? as usize];
    stream.read_exact(&mut frame).await?;
    Ok(String::from_utf8_lossy(&frame).into_owned())
}

#[test]
fn a_broker_that_does_not_prove_the_password_is_refused() {
    run(async || {
        let (cluster, first) = (Cluster::sandbox(1), "r=NONCEx,s=c2FsdA==,i=1");
        for (replies, words) in [
            ([first, "v=c2lnbmF0dXJl"], "utual authentication"),
            ([first, ""], "malformed"),
            ([first, "v"], "malformed"),
            (["r=NONCEx,s", ""], "malformed"),
            (["r=NONCEx,s=c2FsdA==,i=4000000000", ""], "iteration count"),
            (["r=another,s=c2FsdA==,i=1", ""], "nonce"),
        ] {
            let security = SecurityConfig::plain("ann", "hunter2")
                .protocol(Some(SecurityProtocol::SaslPlaintext))
                .mechanism(SaslMechanism::ScramSha512);
            let config = quick().security(security).hook(Listener(replies));
            let error = connect(&cluster, config).metadata().await.unwrap_err();
            assert!(matches!(error, Error::ConnectionDenied { .. }), "{error}");
            assert!(error.to_string().contains(words), "{replies:?}: {error}");
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn kafka_4_accepts_each_mechanism_and_refuses_a_wrong_password() {
    run(async || {
        let kafka = Kafka4::shared().await;
        let authority = tls_file("ca.pem").display().to_string();
        for protocol in ["SASL_PLAINTEXT", "SASL_SSL"] {
            for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
                let log_in = async |password| {
                    let entry = format!(
                        "org.apache.kafka.common.security.scram.ScramLoginModule required \
                         username='ann' password='{password}';"
                    );
                    let properties = Properties::from([
                        ("security.protocol", protocol),
                        ("sasl.mechanism", mechanism),
                        ("sasl.jaas.config", &entry),
                        ("ssl.truststore.location", &authority),
                    ]);
                    let config = ClientConfig::from_properties(&properties).unwrap();
                    client::Cluster::new(&kafka.listener(protocol), config)?.metadata().await
                };
                log_in(PASSWORD).await.unwrap();
                let error = log_in("hunter3").await.unwrap_err();
                assert!(matches!(error, Error::ConnectionDenied { .. }), "{error}");
                assert!(!format!("{error} {error:?}").contains("hunter"), "{error}");
            }
        }
    });
}
