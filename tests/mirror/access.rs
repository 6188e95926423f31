//! Logins, certificates and ACLs on the target.

use kafka08::mirror::STATE_TOPIC;

use super::support::{Scene, from_sandbox};
use crate::harness::kafka4::{PASSWORD, tls_file};
use crate::harness::wait_for;
use crate::program::support::{Ended, ended, on_zookeeper};

impl Scene<'_> {
    /// Runs `command` against the listener with TLS and SASL, with a Java client's file.
    async fn as_user(&self, command: &str, (user, password): (&str, &str), ca: &str) -> Ended {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("client.properties");
        let properties = format!(
            "\u{feff}bootstrap.servers={}\r
            security.protocol=SASL_SSL\r
            sasl.mechanism=SCRAM-SHA-512\r
            sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\r
              username=\"{user}\" password=\"{password}\";\r
            ssl.truststore.type=PEM\r
            ssl.truststore.location={}\r
            acks=all\r\n",
            self.target.listener("SASL_SSL"),
            tls_file(ca).display(),
        );
        std::fs::write(&file, properties).unwrap();
        let arguments = format!("{command} -t {} --to-config {}", self.topic, file.display());
        let ended = ended(on_zookeeper(self.source, &arguments)).await;
        let printed = format!("{}{}", String::from_utf8_lossy(&ended.stdout), ended.stderr);
        assert!(!printed.contains(password) && !printed.contains("unknown setting"), "{printed}");
        ended
    }

    fn commands(&self, group: &str) -> [String; 3] {
        let mirror = format!("mirror -e -G {}", self.group);
        [mirror, "verify --contents".to_owned(), format!("group migrate {group}")]
    }
}

#[track_caller]
fn assert_one_error(ended: &Ended, words: &str) {
    ended.assert(1, words);
    let last = ended.stderr.rsplit_once("error: ").unwrap().1;
    assert!(last.contains("the target") && last.matches(words).count() == 1, "{}", ended.stderr);
}

#[test]
#[ignore = "needs real servers"]
fn a_wrong_password_and_an_unknown_authority_each_give_one_error() {
    from_sandbox(3, &[], async |scene| {
        for command in scene.commands("billing").map(|command| command + " -v") {
            let refused = scene.as_user(&command, ("ann", "not-the-secret"), "ca.pem").await;
            assert_one_error(&refused, "it refused the user \"ann\"");
            let unknown = scene.as_user(&command, ("ann", PASSWORD), "other-ca.pem").await;
            assert_one_error(&unknown, "certificate authority");
            assert_eq!([refused, unknown].map(|it| it.stderr.lines().count()), [1, 1]);
        }
    });
}

#[test]
#[ignore = "needs real servers"]
fn each_missing_acl_is_named_until_the_command_works() {
    from_sandbox(3, &[], async |scene| {
        let group = scene.source.unique("group");
        for partition in 0..3 {
            scene.write(partition, 0..4).await;
            scene.commit(&group, partition, 2).await;
        }
        let on = |kind, name: &str, operations: &[&'static str]| {
            Vec::from_iter(operations.iter().map(|it| (*it, kind, name.to_owned())))
        };
        let on_topic = ["Describe", "Create", "Write", "Read", "DescribeConfigs"];
        let on_state = ["Describe", "Write", "Read"];
        let needs = [
            [on("topic", &scene.topic, &on_topic), on("topic", STATE_TOPIC, &on_state)].concat(),
            Vec::new(),
            on("group", &group, &["Describe", "Read"]),
        ];
        // Whether the user needs `Create` on the state topic must not depend on the other tests.
        let other = Scene::of(scene.source, scene.target, scene.source.create_topic(1).await);
        other.drain("").await.assert(0, "");
        for (command, mut left) in scene.commands(&group).iter().zip(needs) {
            let mut granted = None;
            loop {
                // The broker applies an ACL a moment after it has acknowledged it.
                let ended = wait_for("the ACL is in force", async || {
                    let ended = scene.as_user(command, ("bob", PASSWORD), "ca.pem").await;
                    granted.as_ref().is_none_or(|it| !ended.stderr.contains(it)).then_some(ended)
                })
                .await;
                if left.is_empty() {
                    break ended.assert(0, "");
                }
                let words =
                    |(it, kind, name): &(_, _, _)| format!("the operation {it} on {kind} {name:?}");
                let named = left.iter().position(|it| ended.stderr.contains(&words(it)));
                let acl = left.remove(named.unwrap_or_else(|| panic!("{left:?}: {ended:?}")));
                assert_one_error(&ended, &words(&acl));
                scene.java().allow("bob", &acl.0.replace("eC", "e_C"), acl.1, &acl.2).await;
                granted = Some(words(&acl));
            }
        }
        assert_eq!(scene.read_as(&group).await.len(), 6);
    });
}
