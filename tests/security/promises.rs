//! A setting that asks for safety is honoured or refused, wherever it is given.

use std::fs;

use kafka08::client::settings::SettingError;
use kafka08::client::{self, ClientConfig, Properties, SecurityConfig, SecurityProtocol, Settings};
use kafka08::{Admin, Consumer, ConsumerConfig, DirectConfig, ProducerConfig, ReceiverConfig};

use crate::client::support::{new_partition, write};
use crate::harness::{Cluster, run};
use crate::program::support::{ended, ended_with_input, kafka08, on_brokers, on_zookeeper};

/// Each is an error by itself, and none is once the protocol is stated.
const SECURITY_SETTINGS: [&str; 15] = [
    "ssl.ca.location=ca.pem",
    "ssl.truststore.type=PEM",
    "ssl.truststore.password=hunter2",
    "ssl.keystore.location=client.pem",
    "ssl.enabled.protocols=TLSv1.3",
    "ssl.crl.location=revoked.pem",
    "enable.ssl.certificate.verification=true",
    "sasl.mechanism=PLAIN",
    "sasl.jaas.config=a.PlainLoginModule required username=ann password=hunter2;",
    "sasl.kerberos.service.name=kafka",
    "tls=true",
    "use.ssl=true",
    "truststore.location=ca.pem",
    "javax.net.ssl.trustStore=ca.jks",
    "java.security.auth.login.config=jaas.conf",
];

const MISSPELT_PROTOCOLS: [&str; 10] = [
    "security.protcol=ssl",
    "securty.protocl=sasl_ssl",
    "security_protocol=SSL",
    "SECURITY.PROTOCOL=SSL",
    "securityProtocol=ssl",
    "KAFKA_SECURITY_PROTOCOL=SSL",
    "kafka.security.protocol=ssl",
    "consumer.security.protocol=ssl",
    "protocol=ssl",
    "security.protocol=",
];

fn properties(text: &str) -> Properties {
    Properties::parse("f", text.as_bytes()).unwrap()
}

fn refusal<S: Settings>(text: &str) -> Option<SettingError> {
    S::from_properties(&properties(text)).err()
}

/// The error of each way to reach the cluster with these settings.
async fn errors(cluster: &Cluster, topic: &str, text: &str) -> [Option<String>; 5] {
    type Outcome = Result<(), Box<dyn std::error::Error>>;
    let group = || {
        let mut config = ConsumerConfig::new(cluster.zookeeper(), cluster.unique("group"));
        config.apply(&properties(text)).map(|()| config)
    };
    let brokers = async || -> Outcome {
        let config = ClientConfig::from_properties(&properties(text))?;
        Ok(client::Cluster::new(cluster.brokers(), config)?.metadata().await.map(drop)?)
    };
    let admin = async || -> Outcome { Ok(Admin::connect(group()?).await.map(drop)?) };
    let consumer = async || -> Outcome { Ok(Consumer::connect(group()?).await.map(drop)?) };
    let receiver = async || -> Outcome {
        let stream = kafka08::create_stream(cluster.zookeeper(), "g", [(topic, 1)]);
        Ok(stream.properties(properties(text)).start().await.map(drop)?)
    };
    let direct = async || -> Outcome {
        let stream = kafka08::create_direct_stream(cluster.brokers(), [topic]);
        Ok(stream.properties(properties(text)).start().await.map(drop)?)
    };
    [brokers().await, admin().await, consumer().await, receiver().await, direct().await]
        .map(|outcome| outcome.err().map(|error| error.to_string()))
}

#[test]
fn a_security_setting_with_no_protocol_reaches_no_broker() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let topic = cluster.create_topic(1).await;
        let before = cluster.as_sandbox().requests();
        let login = "sasl.username=ann\nsasl.password=hunter2";
        for text in SECURITY_SETTINGS.iter().chain(&MISSPELT_PROTOCOLS).chain([&login]) {
            for error in errors(&cluster, &topic, text).await {
                let error = error.unwrap_or_else(|| panic!("{text} was accepted"));
                assert!(error.contains("security.protocol"), "{text}: {error}");
                assert!(error.contains("f, line 1") && !error.contains("hunter2"), "{error}");
            }
        }
        let mut with_a_file = SecurityConfig::default();
        with_a_file.tls.trusted_file = Some("ca.pem".into());
        for in_code in [SecurityConfig::plain("ann", "hunter2"), with_a_file] {
            let seeds = client::Address::parse_brokers(cluster.brokers()).unwrap();
            let client =
                client::Cluster::with_seeds(seeds, ClientConfig::default().security(in_code));
            let refused = client.metadata().await;
            assert!(matches!(refused, Err(client::Error::Setting(_))), "{refused:?}");
        }
        assert_eq!(cluster.as_sandbox().requests(), before);
    });
}

#[test]
fn an_address_that_names_a_secure_listener_needs_a_protocol_too() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let (brokers, zookeeper) = (cluster.brokers(), cluster.zookeeper());
        for name in ["SSL", "sasl_ssl", "SASL_PLAINTEXT", "INTERNAL_TLS"] {
            for call in ["metadata -b", &format!("mirror --zookeeper {zookeeper} -G g -t t --to")] {
                ended(kafka08(&format!("{call} {name}://{brokers}")))
                    .await
                    .assert(2, "security.protocol");
            }
        }
        assert!(cluster.as_sandbox().requests().is_empty());
        ended(kafka08(&format!("metadata -b PLAINTEXT://{brokers}"))).await.text();
        ended(kafka08(&format!("metadata -b SSL://{brokers} -X security.protocol=plaintext")))
            .await
            .text();
    });
}

#[test]
fn a_stated_protocol_decides_and_other_unknown_keys_are_no_error() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let topic = cluster.create_topic(1).await;
        let stated = format!("{}\nsecurity.protocol=plaintext", SECURITY_SETTINGS.join("\n"));
        let others = "no.such.key=1\nspark.ssl.protocol=TLSv1.2\nzookeeper.url=x\nssl.ca.location=\n\
                      group.protocol=classic\nschema.registry.ssl.truststore.location=a.jks";
        for text in [&*stated, others] {
            assert_eq!(errors(&cluster, &topic, text).await, [const { None }; 5], "{text}");
        }
        // The protocol may also come afterwards, in code.
        let mut config = ClientConfig::from_properties(&properties(SECURITY_SETTINGS[0])).unwrap();
        config.security.protocol = Some(SecurityProtocol::Plaintext);
        client::Cluster::new(cluster.brokers(), config).unwrap().metadata().await.unwrap();
    });
}

#[test]
fn a_misspelt_key_that_would_leave_a_safeguard_off_is_refused() {
    type All = ((ReceiverConfig, DirectConfig), ProducerConfig);
    for (text, meant) in [
        ("security.protocol=plaintext\nsecurity.protcol=ssl", "security.protocol"),
        ("security.protocol=ssl\nssl.truststore.locaton=ca.pem", "ssl.truststore.location"),
        ("security.protocol=ssl\nssl.enabled.protocol=TLSv1.3", "ssl.enabled.protocols"),
        ("security.protocol=ssl\nssl.ciphersuites=A", "ssl.cipher.suites"),
        ("security.protocol=sasl_ssl\nsasl.mechansim=SCRAM-SHA-512", "sasl.mechanism"),
        ("sasl.pasword=hunter2", "sasl.password"),
        ("zookeeper.digets=ann:hunter2", "zookeeper.digest"),
        ("zookeeper.acls=private", "zookeeper.acl"),
        ("isolation.levl=read_committed", "isolation.level"),
        ("enable.idempotency=true", "enable.idempotence"),
        ("partitoner.class=a.B", "partitioner.class"),
        ("enable.auto.comit=false", "enable.auto.commit"),
        ("on.gaps=stop", "on.gap"),
        ("zookeeper.ssl.client.enabled=true", "zookeeper.ssl.client.enable"),
        ("zookeeper.client.secure=true", "no TLS"),
        ("zookeeper.sasl.client=true", "no SASL"),
        ("spark.streaming.receiver.writeAheadLog.enabled=true", "writeAheadLog.enable"),
    ] {
        let error = refusal::<All>(text).unwrap_or_else(|| panic!("{text} was accepted"));
        assert!(error.problem.contains(meant) && !error.problem.contains("hunter2"), "{error}");
    }
    // Kafka Connect's file has both.
    assert_eq!(refusal::<All>("security.protocol=ssl\nproducer.security.protocol=ssl"), None);
}

#[test]
fn a_promise_that_is_not_kept_is_refused_only_where_it_applies() {
    for text in ["enable.idempotence=true", "enable.idempotence=TRUE", "transactional.id=a"] {
        assert!(text.starts_with(&refusal::<ProducerConfig>(text).expect(text).key));
        assert_eq!(refusal::<ReceiverConfig>(text), None);
    }
    for text in [
        "zookeeper.ssl.client.enable=true",
        "zookeeper.set.acl=true",
        "isolation.level=committed",
        "enable.auto.offset.store=false",
        "security.protocol=ssl\nssl.curves.list=X25519",
    ] {
        assert!(refusal::<ConsumerConfig>(text).is_some(), "{text}");
        assert_eq!(refusal::<ProducerConfig>(text), None);
    }
    let kept = "enable.idempotence=true\nenable.idempotence=false\ntransactional.id=\n\
                isolation.level=read_uncommitted\nzookeeper.ssl.client.enable=false\n\
                zookeeper.set.acl=true\nzookeeper.digest=a:b\nenable.auto.offset.store=false\n\
                enable.auto.commit=false\nsecurity.protocol=sasl_ssl\nssl.protocol=TLSv1.3\n\
                ssl.keymanager.algorithm=SunX509\nsasl.login.refresh.window.factor=0.8";
    assert_eq!(refusal::<(ConsumerConfig, ProducerConfig)>(kept), None);

    let log = "spark.streaming.receiver.writeAheadLog.enable=true\n\
               spark.streaming.checkpoint.directory=state";
    let validate = |text: &str| ReceiverConfig::from_properties(&properties(text))?.validate();
    let own_log = "spark.streaming.driver.writeAheadLog.class=com.example.Replicated";
    let encrypted = "storage.level=MEMORY_ONLY\nspark.io.encryption.enabled=true";
    for text in [own_log, encrypted] {
        assert_eq!(validate(text), Ok(()));
        assert!(validate(&format!("{text}\n{log}")).is_err(), "{text}");
    }
    assert!(validate("spark.io.encryption.enabled=true").is_err());
}

#[test]
fn the_program_refuses_them_in_flags_and_files() {
    run(async || {
        let (cluster, folder) = (Cluster::sandbox(1), tempfile::tempdir().unwrap());
        let partition = new_partition(&cluster).await;
        write(&cluster, &partition, &["a"]).await;
        let (topic, to) = (&partition.topic, cluster.brokers());
        let before = cluster.as_sandbox().requests();
        for setting in ["security.protcol=ssl", "ssl.ca.location=a", "sasl.kerberos.keytab=a"] {
            fs::write(folder.path().join("f"), setting).unwrap();
            for mut command in [
                on_brokers(&cluster, &format!("metadata -X {setting}")),
                on_brokers(&cluster, &format!("produce -t {topic} -F f")),
                on_zookeeper(&cluster, &format!("consume -G g -e -t {topic} -F f")),
                on_zookeeper(&cluster, &format!("receive -G g -e -t {topic} --out out -F f")),
                on_zookeeper(&cluster, &format!("mirror -G g -t {topic} --to {to} --to-config f")),
                on_zookeeper(
                    &cluster,
                    &format!("mirror -G g -t {topic} --to {to} --to-set {setting}"),
                ),
            ] {
                ended(command.current_dir(&folder)).await.assert(2, "security.protocol");
            }
        }
        assert_eq!(cluster.as_sandbox().requests(), before);

        // Kafka 0.8 has no transactions, so all of its records are committed.
        let file = "enable.idempotence=true\nisolation.level=read_committed";
        fs::write(folder.path().join("f"), file).unwrap();
        let call = async |arguments: &str| {
            let mut command = on_brokers(&cluster, &format!("{arguments} -t {topic} -F f"));
            ended_with_input(command.current_dir(&folder), b"").await
        };
        call("produce").await.assert(2, "f, line 1: enable.idempotence");
        let consumed = call("consume -e").await;
        assert!(!consumed.stderr.contains("unknown setting"), "{}", consumed.stderr);
        assert_eq!(consumed.text(), "a\n");
    });
}
