//! Where secrets come from, and where they must not go.

use kafka08::client::{Properties, Settings};
use kafka08::consumer::ConsumerConfig;

use crate::harness::{Cluster, run};
use crate::program::support::{ended, kafka08, on_zookeeper};

fn with_digest(value: &str) -> Result<ConsumerConfig, String> {
    let properties = Properties::from([("zookeeper.digest", value)]);
    ConsumerConfig::from_properties(&properties).map_err(|error| error.to_string())
}

#[test]
fn a_secret_is_text_a_file_or_a_variable() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, " ann:hunter2 \n").unwrap();
    for (value, expected) in [
        ("file:env", "file:env"),
        (&format!("${{file:{}}}", file.path().display()), " ann:hunter2 "),
        ("${env:PATH}", &std::env::var("PATH").unwrap()),
    ] {
        let digest = with_digest(value).unwrap().zookeeper.digest.unwrap();
        assert_eq!(digest.reveal().unwrap(), expected);
    }
}

#[test]
fn a_reference_that_gives_no_secret_is_refused_by_name() {
    let folder = tempfile::tempdir().unwrap();
    for (name, len) in [("empty", 0), ("huge", 100_000)] {
        std::fs::write(folder.path().join(name), "x".repeat(len)).unwrap();
    }
    let file = |name| format!("${{file:{}}}", folder.path().join(name).display());
    for (value, words) in [
        (file("missing"), "cannot read the file"),
        (file("empty"), "empty is empty"),
        (file("huge"), "longer than"),
        ("${env:KAFKA08_UNSET}".to_owned(), "KAFKA08_UNSET: it is not set"),
        ("${hunter2}".to_owned(), "a reference is"),
    ] {
        let error = with_digest(&value).unwrap_err();
        assert!(error.contains(words) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn debug_shows_no_secret() {
    let properties = Properties::from([
        ("zookeeper.digest", "ann:hunter2"),
        ("sasl.username", "ann"),
        ("sasl.password", "hunter2"),
    ]);
    let config = ConsumerConfig::from_properties(&properties).unwrap();
    let shown = format!("{properties:?} {config:#?}");
    assert!(shown.contains("(hidden)") && !shown.contains("hunter2"), "{shown}");
}

#[test]
fn the_program_prints_no_secret() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let login = "-v -X security.protocol=sasl_plaintext -X sasl.username=ann -X sasl.password=${env:SECRET}";
        let short = "-X connect.timeout.ms=500";
        for (mut command, words) in [
            (kafka08(&format!("{login} -X zookeeper.digest=ann:hunter2 -X list")), "sasl.password"),
            (kafka08("metadata -X sasl.password:hunter2"), "expected KEY=VALUE"),
            (kafka08("metadata -X sasl.pasword=hunter2"), "correct it to sasl.password"),
            (kafka08("load x --to-set sasl.password:hunter2"), "'sasl.password...'"),
            (on_zookeeper(&cluster, "metadata -v -X zookeeper.digest=hunter2"), "USER:PASSWORD"),
            (
                on_zookeeper(
                    &cluster,
                    &format!("metadata {login} {short} -X zookeeper.digest=a:hunter2"),
                ),
                "SASL PLAIN needs",
            ),
        ] {
            let ended = ended(command.env("SECRET", "hunter2")).await;
            let printed = format!("{}{}", String::from_utf8_lossy(&ended.stdout), ended.stderr);
            assert!(printed.contains(words) && !printed.contains("hunter2"), "{printed}");
        }
    });
}

#[test]
fn an_acl_with_no_digest_is_refused() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let command = on_zookeeper(&cluster, "metadata -X zookeeper.acl=private");
        ended(command).await.assert(2, "zookeeper.digest: must be set");
    });
}
