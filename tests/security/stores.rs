//! Key stores and encrypted keys that are damaged, or given with the wrong password.

use std::fs;

use kafka08::client::settings::SettingError;

use super::tls::{ANN, ask_sandbox, config, saved};
use crate::harness::kafka4::tls_file;
use crate::harness::run;

fn refusal(text: &str) -> Option<SettingError> {
    config(text).security.tls.to_rustls().err()
}

#[test]
fn each_mistake_is_named_with_its_remedy_and_no_password() {
    let store = |name, rest| format!("ssl.keystore.location=DIR/stores/{name}\n{rest}");
    let key = |name| format!("{ANN}ssl.key.location=DIR/{name}\nssl.key.password=key-secret");
    let (right, wrong) = ("ssl.keystore.password=store-secret", "ssl.keystore.password=hunter2");
    let trust = "ssl.truststore.location=DIR/stores/trust";
    let mut mistakes = vec![
        (store("two-keys.jks", wrong), "does not open with ssl.keystore.password"),
        (store("openssl.p12", wrong), "does not open with ssl.keystore.password"),
        (store("openssl.p12", ""), "set ssl.keystore.password"),
        (
            store("two-passwords.jks", "ssl.keystore.password=störe-secret"),
            "check ssl.key.password",
        ),
        (store("trust.jks", right), "has no private key"),
        (store("trust-openssl.p12", right), "has no private key"),
        (store("slow.p12", right), "more than 1000000 times"),
        (format!("{trust}.jks\nssl.truststore.password=hunter2"), "ssl.truststore.password"),
        (format!("{trust}.p12"), "set ssl.truststore.password"),
        ("ssl.ca.location=DIR/stores".to_owned(), "has no certificate"),
        (key("ann-slow.key"), "too long to hash"),
        (key("ann-camellia.key"), "-v1 PBE-SHA1-3DES"),
    ];
    for file in fs::read_dir(tls_file("keys")).unwrap() {
        let path = file.unwrap().path();
        let text = format!("ssl.keystore.location={}\nssl.key.password=hunter2", path.display());
        mistakes.push((text, "check ssl.key.password"));
    }
    for (text, words) in mistakes {
        let error = refusal(&text).expect(&text).to_string();
        assert!(error.contains(words) && error.contains("fixtures/tls"), "{text}: {error}");
        assert!(!error.contains("hunter2") && !error.contains("-secret"), "{error}");
    }
}

#[test]
fn a_keys_issuer_in_a_trust_store_is_not_trusted() {
    run(async || {
        for store in ["openssl.p12", "two-keys.jks"] {
            let trust = "ssl.truststore.password=store-secret\nssl.truststore.location=DIR/stores";
            let error =
                ask_sandbox("127.0.0.1", &format!("{ANN}{trust}/{store}")).await.unwrap_err();
            assert!(error.to_string().contains("unknown certificate authority"), "{error}");
        }
    });
}

#[test]
fn a_store_that_is_cut_or_overwritten_anywhere_is_refused_or_gives_its_key() {
    let folder = tempfile::tempdir().unwrap();
    // With no password of the store, the damage gets past a JKS store's checksum.
    for (name, password, step) in [
        ("stores/manual.jks", "ssl.key.password=store-secret", 3),
        ("stores/openssl.p12", "ssl.keystore.password=store-secret", 97),
        ("keys/sec1-aes128.pem", "ssl.key.password=key-secret", 5),
    ] {
        let load = |bytes: &[u8]| {
            let store = saved(folder.path(), "store", bytes);
            let text =
                format!("ssl.ca.location=DIR/ca.pem\nssl.keystore.location={store}\n{password}");
            config(&text)
                .security
                .tls
                .to_rustls()
                .map(|it| it.client_auth_cert_resolver.has_certs())
        };
        let whole = fs::read(tls_file(name)).unwrap();
        assert_eq!(load(&whole), Ok(true));
        let last_line = "-----END CERTIFICATE-----\n".len();
        for at in (0..whole.len() - last_line).step_by(step) {
            assert!(load(&whole[..at]).is_err(), "{name} cut at {at}");
            let mut damaged = whole.clone();
            damaged[at..at + 4].fill(0xff);
            assert_ne!(load(&damaged), Ok(false), "{name} overwritten at {at}");
        }
    }
}
