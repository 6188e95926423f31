//! SASL OAUTHBEARER against a scripted listener, and against Kafka 4.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use kafka08::client::hook::{Dial, Hook, HookError, Link, async_trait};
use kafka08::client::{self, ClientConfig, Error, Properties, Settings};
use parking_lot::Mutex;
use tokio::io::{AsyncWriteExt, DuplexStream, copy_bidirectional, duplex};
use tokio::net::TcpStream;

use super::sasl::frame;
use super::tls::saved;
use crate::harness::jvm::Record;
use crate::harness::{Cluster, Kafka4, Process, run, wait_until};
use crate::program::support::{ended, kafka08};

const COMMAND: &str = "sasl.oauthbearer.token.command";

/// A hook whose transport leads through a listener that takes any token but `hunter2`, and then to
/// the broker. It records each login.
#[derive(Clone, Default)]
struct Listener(Arc<Mutex<Vec<String>>>);

#[async_trait]
impl Hook for Listener {
    async fn connect(&self, broker: &Dial) -> Result<Link, HookError> {
        let (near, far) = duplex(1024);
        tokio::spawn(self.clone().serve(far, broker.tcp().await?));
        Ok(Link::new(near))
    }
}

impl Listener {
    async fn serve(self, mut client: DuplexStream, mut broker: TcpStream) -> std::io::Result<()> {
        assert!(frame(&mut client).await?.ends_with(b"OAUTHBEARER"));
        client.write_all(&[0, 0, 0, 10, 0, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
        let login = String::from_utf8(frame(&mut client).await?).unwrap();
        let reply = if login.contains("hunter2") { r#"{"status":"invalid_token"}"# } else { "" };
        self.0.lock().push(login);
        client.write_u32(reply.len() as u32).await?;
        client.write_all(reply.as_bytes()).await?;
        copy_bidirectional(&mut client, &mut broker).await.map(drop)
    }

    fn config(&self, settings: &[(&str, &str)]) -> ClientConfig {
        let usual = [("security.protocol", "sasl_plaintext"), ("sasl.mechanism", "OAUTHBEARER")];
        let properties = Properties::from_iter(usual.iter().chain(settings).copied());
        ClientConfig::from_properties(&properties).unwrap().hook(self.clone())
    }

    fn last_token(&self) -> String {
        self.0.lock().last().unwrap().split([' ', '\x01']).nth(2).unwrap().to_owned()
    }
}

async fn ask(cluster: &Cluster, config: ClientConfig) -> Result<(), Error> {
    client::Cluster::new(cluster.brokers(), config)?.metadata().await.map(drop)
}

#[test]
fn a_token_from_each_source_is_sent_with_its_extensions() {
    run(async || {
        let (cluster, folder) = (Cluster::sandbox(1), tempfile::tempdir().unwrap());
        let file = saved(folder.path(), "token", "abc\r\n");
        for source in [
            ("sasl.oauthbearer.token", "abc"),
            ("sasl.oauthbearer.token", &format!("${{file:{file}}}")),
            ("sasl.oauthbearer.token.endpoint.url", &format!("file:{file}")),
            (COMMAND, r#"echo '{"token_type": "Bearer", "access_token": "abc"}'"#),
        ] {
            let listener = Listener::default();
            let entry =
                ("sasl.jaas.config", "a.OAuthBearerLoginModule required b=c extension_d=e;");
            let config =
                listener.config(&[source, entry, ("sasl.oauthbearer.extensions", "f=g=,")]);
            assert!(!format!("{:?}", config.security).contains("abc\""));
            ask(&cluster, config).await.unwrap();
            assert_eq!(listener.0.lock()[0], "n,,\x01auth=Bearer abc\x01d=e\x01f=g=\x01\x01");
        }
    });
}

#[test]
fn connections_share_a_token_until_it_is_refused() {
    run(async || {
        let (cluster, folder) = (Cluster::sandbox(1), tempfile::tempdir().unwrap());
        let queue = saved(folder.path(), "queue", "hunter2\nfirst\nsecond\n");
        let next =
            format!("head -n 1 {queue}; rest=$(tail -n +2 {queue}); echo \"$rest\" >{queue}");
        let listener = Listener::default();
        let mut config = listener.config(&[(COMMAND, &next)]);
        for _ in 0..3 {
            ask(&cluster, config.clone()).await.unwrap();
            assert_eq!(listener.last_token(), "first");
        }
        config.security.oauth.command = Some("echo another".into());
        ask(&cluster, config).await.unwrap();
        assert_eq!(listener.last_token(), "another");
    });
}

#[tokio::test]
async fn a_connection_is_replaced_when_its_token_is_due_and_a_failed_renewal_keeps_the_last() {
    let (cluster, folder) = (Cluster::sandbox(1), tempfile::tempdir().unwrap());
    let (listener, file) = (Listener::default(), saved(folder.path(), "token", "first"));
    let config = listener.config(&[("sasl.oauthbearer.token", &format!("${{file:{file}}}"))]);
    let client = client::Cluster::new(cluster.brokers(), config).unwrap();
    let ask_after = async |seconds| {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(seconds)).await;
        tokio::time::resume();
        let logins = listener.0.lock().len();
        client.metadata().await.unwrap();
        let has_logged_in = listener.0.lock().len() > logins;
        has_logged_in.then(|| listener.last_token())
    };
    assert_eq!(ask_after(0).await.as_deref(), Some("first"));
    fs::write(&file, "second").unwrap();
    assert_eq!(ask_after(200).await, None);
    assert_eq!(ask_after(41).await.as_deref(), Some("second"));
    fs::remove_file(&file).unwrap();
    assert_eq!(ask_after(241).await.as_deref(), Some("second"));
}

#[test]
fn each_failure_is_named_without_the_token_or_the_command() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let token = ("sasl.oauthbearer.token", "hunter2");
        let short = ("connect.timeout.ms", "2s");
        let cases: [(&[_], _, _); 8] = [
            (&[token], r#"refused the token of sasl.oauthbearer.token as "invalid_token""#, false),
            (&[token, ("sasl.oauthbearer.extensions", "hunter2")], "NAME=VALUE", false),
            (&[], "must be set for OAUTHBEARER", false),
            (
                &[("sasl.oauthbearer.token.endpoint.url", "https://a:hunter2@b.invalid")],
                COMMAND,
                false,
            ),
            (&[short, (COMMAND, "echo hunter2; exit 3")], "exit status: 3", true),
            (&[short, (COMMAND, "echo hunter2 has expired")], "the token alone", true),
            (&[short, (COMMAND, "exec yes hunter2 2>&-")], "printed more than", true),
            (&[short, (COMMAND, "exec sleep 600 # hunter2")], "took more than 1s", true),
        ];
        let check = async |(settings, words, is_retriable): (_, &str, bool)| {
            let error = ask(&cluster, Listener::default().config(settings)).await.unwrap_err();
            let shown = format!("{error} {error:?}");
            assert!(shown.contains(words) && !shown.contains("hunter2"), "{shown}");
            assert_eq!(error.is_retriable(), is_retriable, "{shown}");
        };
        futures::future::join_all(cases.map(check)).await;
    });
}

#[test]
#[ignore = "needs real servers"]
fn a_reader_of_kafka_4_outlives_its_tokens_and_an_expired_one_is_named() {
    run(async || {
        let (kafka, folder) = (Kafka4::shared().await, tempfile::tempdir().unwrap());
        let script = r#"part() { printf %s "$1" | base64 | tr -d '=\n' | tr +/ -_; }
            echo >>runs
            echo "$(part '{"alg":"none"}').$(part "{\"sub\":\"ann\",\"exp\":$(($(date +%s) + $1))}").""#;
        saved(folder.path(), "token.sh", script);
        let (topic, brokers) = ("outlives-tokens", kafka.listener("SASL_PLAINTEXT"));
        let with_tokens_of = |seconds: i32, arguments: &str| {
            let login = "-X security.protocol=sasl_plaintext -X sasl.mechanism=oauthbearer";
            let mut command = kafka08(&format!("{arguments} -t {topic} -b {brokers} {login}"));
            command.args(["-X", &format!("{COMMAND}=sh token.sh {seconds}")]).current_dir(&folder);
            command
        };
        kafka.java().create_topic(topic, 1, 1, &[]).await;
        let mut reader = Process::spawn(&mut with_tokens_of(4, "consume -o beginning"));
        let runs = async || fs::read(folder.path().join("runs")).is_ok_and(|runs| runs.len() >= 3);
        wait_until("the token has been renewed twice", runs).await;
        let record = Record { partition: 0, key: None, value: Some(b"late".to_vec()) };
        kafka.java().send(topic, &record, &[]).await;
        assert_eq!(reader.line().await, "late");
        assert_eq!(reader.stderr(), "");
        ended(with_tokens_of(-60, "metadata")).await.assert(1, "it has expired");
    });
}
