//! The brokers, as a client that shares no code with them sees them.

use std::io::Write;
use std::process::{Command, Stdio};

use kafka08_protocol::Codec;
use kafka08_testkit::Sandbox;

/// Where an entry has its attributes, which name the codec.
const ATTRIBUTES_AT: usize = 17;

fn kcat(sandbox: &Sandbox, arguments: &str, input: &str) -> String {
    let mut child = Command::new("timeout")
        .args(["30", "kcat", "-b", &sandbox.brokers()])
        .args(["-X", "api.version.request=false", "-X", "broker.version.fallback=0.8.2.2"])
        .args(arguments.split(' '))
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "kcat {arguments}: {}", output.status);
    String::from_utf8(output.stdout).unwrap()
}

#[test]
#[ignore = "needs kcat"]
fn kcat_lists_brokers_and_leaders() {
    let sandbox = Sandbox::builder().brokers(2).topic("t", 2).start().unwrap();
    let listing = kcat(&sandbox, "-L", "");
    for (id, address) in sandbox.brokers().split(',').enumerate() {
        assert!(listing.contains(&format!("broker {id} at {address}")), "{listing}");
        assert!(listing.contains(&format!("partition {id}, leader {id},")), "{listing}");
    }
}

#[test]
#[ignore = "needs kcat"]
fn kcat_reads_back_what_it_produced_in_each_codec() {
    let lines: String = (0..200).map(|n| format!("key {n}:a value that compresses\n")).collect();
    for (codec, name) in Codec::ALL.into_iter().zip(["none", "gzip", "snappy", "lz4"]) {
        let sandbox = Sandbox::builder().topic("t", 1).start().unwrap();
        kcat(&sandbox, &format!("-P -t t -K : -z {name} -X linger.ms=500"), &lines);
        assert_eq!(sandbox.offsets("t", 0).unwrap(), 0..200);
        assert_eq!(sandbox.log("t", 0).unwrap().as_bytes()[ATTRIBUTES_AT], codec as u8, "{name}");
        assert_eq!(kcat(&sandbox, "-C -t t -K : -e -q -X check.crcs=true", ""), lines, "{name}");
    }
}
