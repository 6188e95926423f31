//! The files of Java's client and of librdkafka, each with that client as the control.

use std::fs;
use std::path::Path;
use std::process::Command;

use kafka08::client::{ClientConfig, ProducerConfig, Properties, Settings};
use kafka08::consumer::{ConsumerConfig, OffsetReset};
use tokio_rustls::rustls::SignatureScheme;

use self::Client::{Java, Kcat, Neither};
use super::tls::{ANN, TRUST, ask_sandbox, config, saved};
use crate::harness::kafka4::{PASSWORD, PASSWORD_WITH_BACKSLASHES, tls_file};
use crate::harness::{Cluster, Kafka4, run};
use crate::program::support::{ended, kafka08};

/// The client that takes a file too.
#[derive(Clone, Copy)]
enum Client {
    Java,
    Kcat,
    Neither,
}

const PROVIDERS: &str = "config.providers=file,dir,env
    config.providers.file.class=org.apache.kafka.common.config.provider.FileConfigProvider
    config.providers.dir.class=org.apache.kafka.common.config.provider.DirectoryConfigProvider
    config.providers.env.class=org.apache.kafka.common.config.provider.EnvVarConfigProvider\n";
const PLAIN_ENTRY: &str =
    "sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required";
const JAVA_TRUST: &str = "ssl.truststore.location=DIR/stores/trust.jks\n";

/// Files with an X.509 version 1 certificate, which Kafka takes and a listener of rustls does not.
fn version_1_files() -> [(Client, String); 2] {
    let manual = "ssl.keystore.location=DIR/stores/manual.jks\nssl.keystore.password=store-secret
        ssl.truststore.location=DIR/stores/manual.jks";
    [
        (Java, manual.to_owned()),
        (Kcat, format!("{TRUST}{ANN}ssl.certificate.location=DIR/ann-v1.pem")),
    ]
}

/// Every other form of the authority and of Ann's key.
fn tls_files(folder: &Path) -> Vec<(Client, String)> {
    let store = |name: &str| {
        format!("ssl.keystore.location=DIR/stores/{name}\nssl.keystore.password=store-secret\n")
    };
    let trust = |name: &str| {
        let location = format!("ssl.truststore.location=DIR/stores/{name}");
        format!("{}{location}\nssl.truststore.password=store-secret\n", store("keytool.p12"))
    };
    let types = |name: &str| format!("ssl.keystore.type={name}\nssl.truststore.type={name}");
    // OpenSSL finds an authority in a folder by the hash of its subject.
    saved(folder, "11db3a9d.0", fs::read(tls_file("ca.pem")).unwrap());
    let mut files = vec![
        (Java, trust("trust.jks")),
        (Java, trust("trust.p12")),
        (Java, trust("trust.p12") + &types("pkcs12")),
        (
            Java,
            trust("trust.p12")
                + &types("JKS")
                + "\nssl.client.auth=required\nsasl.mechanism=GSSAPI",
        ),
        (Neither, trust("trust-openssl.p12")),
        (Java, store("two-keys.jks") + JAVA_TRUST),
        (Java, store("legacy.p12") + JAVA_TRUST + "ssl.key.password=store-secret"),
        (Java, store("ann.jceks") + JAVA_TRUST + "ssl.keystore.type=JCEKS"),
        (
            Java,
            store("two-passwords.jks")
                + JAVA_TRUST
                + "ssl.keystore.password=st\\u00f6re-secret\nssl.key.password=key-secret",
        ),
        (Kcat, store("openssl.p12") + TRUST + "enable.ssl.certificate.verification=1"),
        (Neither, store("no-password.p12") + TRUST + "ssl.keystore.password="),
        (Kcat, format!("{ANN}ssl.ca.location={}", folder.display())),
        (Kcat, format!("{ANN}ssl.ca.location=probe\nenable.ssl.certificate.verification=f")),
        (
            Kcat,
            format!(
                "{ANN}ssl.key.location=DIR/ann-backslash.key
                ssl.key.password={PASSWORD_WITH_BACKSLASHES}\n{TRUST}"
            ),
        ),
        (
            Java,
            format!(
                "{JAVA_TRUST}ssl.keystore.type=PEM\nssl.key.password=key-secret
                ssl.keystore.location=DIR/keys/pbe-sha1-3des.pem"
            ),
        ),
    ];
    files.extend(fs::read_dir(tls_file("keys")).unwrap().map(|file| {
        let path = file.unwrap().path().display().to_string();
        let key = format!("ssl.key.location={path}\nssl.key.password=key-secret");
        (
            Kcat,
            format!("{TRUST}{key}\nssl.certificate.location={path}\nssl.providers=default,legacy"),
        )
    }));
    files
}

#[test]
fn every_kind_of_store_and_of_encrypted_key_gets_through_a_handshake() {
    run(async || {
        let folder = tempfile::tempdir().unwrap();
        for (_, text) in tls_files(folder.path()) {
            ask_sandbox("127.0.0.1", &text).await.unwrap_or_else(|error| panic!("{text}: {error}"));
        }
        for (_, text) in version_1_files() {
            let resolver =
                &config(&text).security.tls.to_rustls().unwrap().client_auth_cert_resolver;
            assert!(resolver.resolve(&[], &[SignatureScheme::ECDSA_NISTP256_SHA256]).is_some());
        }
    });
}

#[test]
#[ignore = "needs real servers and kcat"]
fn kafka_4_admits_each_file_from_this_client_and_from_the_one_that_it_is_for() {
    run(async || {
        let (kafka, folder) = (Kafka4::shared().await, tempfile::tempdir().unwrap());
        let secrets = saved(folder.path(), "secrets", "user = ann\nnumber:\\u0032");
        saved(folder.path(), "word", "hunter");
        let password =
            format!("${{dir:{}:word}}${{file:{secrets}:number}}", folder.path().display());
        let oauth = "org.apache.kafka.common.security.oauthbearer";
        let logins = [
            (Java, format!("{PROVIDERS}{PLAIN_ENTRY} username='${{file:{secrets}:user}}' password='{password}';")),
            (Java, format!("{PLAIN_ENTRY} /* Ann's */ \\\n username=ann password={PASSWORD}; // new")),
            (Kcat, format!("sasl.username=cy\nsasl.password={PASSWORD_WITH_BACKSLASHES}")),
            (
                Java,
                format!(
                    "sasl.mechanism=OAUTHBEARER\nsasl.oauthbearer.token.endpoint.url=file://DIR/ann.jwt
                    sasl.login.callback.handler.class={oauth}.OAuthBearerLoginCallbackHandler
                    sasl.jaas.config={oauth}.OAuthBearerLoginModule required extension_logicalCluster='a';"
                ),
            ),
        ];
        let logins = logins.map(|(client, login)| {
            let trust = if let Java = client { JAVA_TRUST } else { TRUST };
            ("SASL_SSL", (client, format!("{trust}sasl.mechanism=PLAIN\n{login}")))
        });
        let certificates = tls_files(folder.path()).into_iter().chain(version_1_files());
        for (protocol, (client, text)) in certificates.map(|file| ("SSL", file)).chain(logins) {
            let servers = format!("bootstrap.servers=,{protocol}://{},", kafka.listener(protocol));
            let text = format!("security.protocol={protocol}\n{servers}\n{text}\n");
            let text = text.replace("DIR/", &tls_file("").to_string_lossy());
            let file = saved(folder.path(), "client.properties", &text);
            let ours = ended(kafka08(&format!("metadata -F {file}"))).await;
            assert_eq!(ours.code, Some(0), "{text}{}", ours.stderr);
            match client {
                Java => kafka.java().connect_with(file.as_ref()).await.expect(&text),
                Kcat => {
                    let mut kcat = Command::new("kcat");
                    let theirs = ended(kcat.args(["-L", "-m", "30", "-F", &file])).await;
                    assert_eq!(theirs.code, Some(0), "{text}{}", theirs.stderr);
                }
                Neither => {}
            }
        }
    });
}

fn read<S: Settings>(text: &str) -> Result<S, String> {
    S::from_properties(&Properties::parse("f", text.as_bytes()).unwrap())
        .map_err(|it| it.to_string())
}

#[test]
fn references_to_config_providers_are_resolved_in_any_value() {
    let folder = tempfile::tempdir().unwrap();
    let (dir, path) = (folder.path().display(), std::env::var("PATH").unwrap());
    let file = saved(folder.path(), "secrets", "ssl.ca.location=a\\\\b\nc\\:d=${env:PATH}");
    let limits = format!(
        "config.providers.file.param.allowed.paths=/nowhere,{dir}
        config.providers.env.param.allowlist.pattern=PA.*\nunused=${{env:KAFKA08_UNSET}}"
    );
    for (value, expected) in [
        (format!("<${{file:{file}:ssl.ca.location}}>${{env:PATH}}"), format!(r"<a\b>{path}")),
        (format!("${{file:{file}:c:d}}"), "${env:PATH}".to_owned()),
        (format!("${{dir:{dir}:secrets}}"), fs::read_to_string(&file).unwrap()),
        ("${env:KAFKA08_UNSET}\nclient.id=${a:b} ${".to_owned(), "${a:b} ${".to_owned()),
    ] {
        let config = read::<ClientConfig>(&format!("{PROVIDERS}{limits}\nclient.id={value}"));
        assert_eq!(config.unwrap().client_id, Some(expected));
    }
    let whole_file = read::<ClientConfig>(&format!("{PROVIDERS}sasl.password=${{file:{file}}}"));
    assert!(whole_file.unwrap().security.password.unwrap().reveal().unwrap().starts_with("ssl."));
}

#[test]
fn a_reference_that_cannot_be_resolved_is_refused_with_its_line() {
    let folder = tempfile::tempdir().unwrap();
    let (dir, file) = (folder.path().display(), saved(folder.path(), "secrets", "a=hunter2"));
    let allowed = format!("config.providers.dir.param.allowed.paths={dir}/inner");
    for (reference, line, words) in [
        (format!("${{file:{file}:b}}"), "", "no such key"),
        (format!("${{file:{file}.old:a}}"), "", "cannot read"),
        ("${file:/dev/zero:a}".to_owned(), "", "longer than"),
        (format!("${{file:{file}:a}}").repeat(300), "", "more than 256"),
        ("${env:KAFKA08_UNSET}".to_owned(), "", "not set"),
        ("${env:PATH}".to_owned(), "config.providers.env.param.allowlist.pattern=PA", "allowlist"),
        ("${env:PATH}".to_owned(), "config.providers.env.class=a.VaultProvider", "cannot run here"),
        ("${vault:a}".to_owned(), "config.providers=vault", "config.providers.vault.class"),
        (format!("${{dir:{dir}:secrets}}"), &allowed, "allowed.paths"),
        (format!("${{dir:{dir}/inner/..:secrets}}"), &allowed, "allowed.paths"),
    ] {
        let text = format!("{PROVIDERS}{PLAIN_ENTRY} username=a password='{reference}';\n{line}");
        let error = read::<ClientConfig>(&text).unwrap_err();
        assert!(
            error.starts_with("f, line 5: sasl.jaas.config") && error.contains(words),
            "{error}"
        );
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn the_program_takes_addresses_with_empty_items_and_from_providers() {
    run(async || {
        let (cluster, folder) = (Cluster::sandbox(1), tempfile::tempdir().unwrap());
        let topic = cluster.create_topic(1).await;
        let call = async |line: &str| {
            let file = saved(folder.path(), "f", format!("{PROVIDERS}{line}"));
            let mut command = kafka08(&format!("metadata -F {file}"));
            ended(command.env("BROKERS", cluster.brokers())).await
        };
        for line in [
            format!("zookeeper.connect={},", cluster.zookeeper()),
            format!("zookeeper.connect={0},,{0},/", cluster.zookeeper()),
            format!("metadata.broker.list=, {} ,,", cluster.brokers()),
            "bootstrap.servers=PLAINTEXT://${env:BROKERS}/".to_owned(),
        ] {
            let ended = call(&line).await;
            assert_eq!(ended.stderr, "", "{line}");
            assert!(ended.text().contains(&topic));
        }
        call("bootstrap.servers=${env:KAFKA08_UNSET}").await.assert(2, "line 5: bootstrap.servers");
    });
}

#[test]
fn the_words_of_librdkafka_and_of_later_java_clients_are_understood() {
    for (word, reset) in [
        ("beginning", Some(OffsetReset::Smallest)),
        ("end", Some(OffsetReset::Largest)),
        ("error", None),
        ("none", None),
    ] {
        let config = read::<ConsumerConfig>(&format!("auto.offset.reset={word}")).unwrap();
        assert_eq!(config.offset_reset, reset);
    }
    for (words, flag) in [(["T", "1", "True"], true), (["f", "0", "FALSE"], false)] {
        for word in words {
            let config = read::<ConsumerConfig>(&format!("enable.auto.commit={word}")).unwrap();
            assert_eq!(config.auto_commit, flag);
        }
    }
    let config =
        read::<ProducerConfig>("delivery.timeout.ms=0\ncompression.codec=inherit").unwrap();
    assert_eq!(config.delivery_timeout.as_millis(), i32::MAX as u128);
}

#[test]
fn a_backslash_that_could_be_either_clients_is_named() {
    run(async || {
        let (cluster, folder) = (Cluster::sandbox(1), tempfile::tempdir().unwrap());
        for (other, warns) in [("", true), (TRUST, false), (JAVA_TRUST, false)] {
            let text = format!("security.protocol=plaintext\nssl.key.password=hunter\\2\n{other}");
            let file = saved(folder.path(), "f", text);
            let ended =
                ended(kafka08(&format!("metadata -b {} -F {file}", cluster.brokers()))).await;
            assert_eq!(ended.stderr.contains("line 2: ssl.key.password: a backslash"), warns);
            assert!(ended.code == Some(0) && !ended.stderr.contains("hunter"), "{}", ended.stderr);
        }
    });
}
