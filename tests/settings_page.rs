//! Keeps `docs/settings.md` equal to the tables that the code reads properties with.

use std::collections::HashSet;
use std::fmt::Write;

use kafka08::client::settings::Description;
use kafka08::{
    ClientConfig, ConsumerConfig, DirectConfig, FetchConfig, ProducerConfig, ReceiverConfig,
    Settings,
};
use kafka08_client::settings::Field;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
const MARK: &str =
    "<!-- The rest is generated: KAFKA08_BLESS=1 cargo test --test suite settings_page -->\n";

#[test]
fn the_page_lists_every_setting_with_its_default() {
    let page = std::fs::read_to_string(PAGE).unwrap();
    let expected = format!("{}{MARK}{}", page.split_once(MARK).unwrap().0, tables());
    if std::env::var_os("KAFKA08_BLESS").is_some() {
        std::fs::write(PAGE, &expected).unwrap();
    }
    assert!(page == expected, "docs/settings.md was out of date; see the comment in it");
}

/// The default that the page and `-X list` print must give the real default when it is set.
#[test]
fn every_default_reads_back() {
    let mut compared = 0;
    <((ReceiverConfig, DirectConfig), ProducerConfig)>::default().visit(
        &mut |Field { keys, value, .. }| {
            let Some(value) = value else { return };
            let (default, shown) = (format!("{value:?}"), value.show());
            // Start from another value, so that a `read` which does nothing is noticed.
            let others = ["1", "2", "true", "false", "a:1=b:2", "skip", "largest", "roundrobin"];
            let mut others = others.into_iter().chain([
                "kafka",
                "private",
                "ssl",
                "bytes",
                "DISK_ONLY",
                "sync",
                "read_uncommitted",
            ]);
            let has_changed =
                others.any(|text| value.read(text).is_ok() && format!("{value:?}") != default);
            let has_one_value = matches!(&*shown, "plain" | "pid");
            assert!(has_changed || has_one_value, "add a second value for {}", keys[0]);

            value.read(&shown).unwrap();
            assert_eq!(format!("{value:?}"), default, "{}={shown}", keys[0]);
            compared += 1;
        },
    );
    assert!(compared > 60, "only {compared} settings were compared");
}

fn tables() -> String {
    // Inner configurations come first, so that each setting is listed under its own.
    let sections = [
        ("Connections: `ClientConfig`", ClientConfig::describe()),
        ("Fetching: `FetchConfig`", FetchConfig::describe()),
        ("Groups: `ConsumerConfig`", ConsumerConfig::describe()),
        ("Receivers: `ReceiverConfig`", ReceiverConfig::describe()),
        ("Direct streams: `DirectConfig`", DirectConfig::describe()),
        ("Producing: `ProducerConfig`", ProducerConfig::describe()),
    ];
    let (mut tables, mut unused, mut listed) = (String::new(), String::new(), HashSet::new());
    for (title, settings) in sections {
        write!(tables, "\n## {title}\n\n| Property | Default | Meaning |\n|---|---|---|\n")
            .unwrap();
        for Description { keys, default, doc, .. } in settings {
            let names = format!("`{}`", keys.join("`, `"));
            match default {
                _ if !listed.insert(keys) => {}
                Some(default) => writeln!(tables, "| {names} | {default} | {doc} |").unwrap(),
                None => writeln!(unused, "| {names} | {doc} |").unwrap(),
            }
        }
    }
    format!("{tables}\n## Known, and without effect\n\n| Property | Why |\n|---|---|\n{unused}")
}
