//! What all commands share: help, exit codes, properties and the ways to name a cluster.

use std::fs;

use kafka08::testkit::{Proxy, Sandbox};
use serde_json::Value;

use super::support::*;
use crate::harness::{Process, Signal, run};

#[test]
fn every_command_has_examples_in_its_help() {
    run(async || {
        let (mut commands, mut count) = (vec![String::new()], 0);
        while let Some(command) = commands.pop() {
            let help = ended(kafka08(&format!("{command} --help"))).await.text();
            let examples = help.split_once("\nExample").map_or("", |(_, examples)| examples);
            assert!(examples.contains(&format!("kafka08{command}")), "{command} has no example");
            let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
            let names = listed.map_while(|line| line.split_whitespace().next());
            commands.extend(
                names.filter(|name| *name != "help").map(|name| format!("{command} {name}")),
            );
            count += 1;
        }
        assert!(count > 20);
    });
}

#[test]
fn a_wrong_call_exits_with_2_and_asks_no_broker() {
    run(async || {
        let sandbox = Sandbox::start().unwrap();
        for (arguments, notice) in [
            ("consume", "--topic"),
            ("consume -t a:0", "a number from 1"),
            ("consume -t a -o middle", "expected beginning"),
            ("consume -t a -f %z", "% must be followed"),
            ("consume -t a -J -K :", "cannot be used with"),
            ("consume --include a", "need a group"),
            ("consume -t a -X on.gap=never", "is not one of stop"),
            ("consume -t a -X fetch.memory.bytes=0", "must be at least 1"),
            ("consume -t a -G g", "give --zookeeper"),
            ("consume -t a -G g -o end", "group reset"),
            ("topic create a", "give --zookeeper"),
            ("produce", "--topic"),
            ("produce -t a -z brotli", "use none, gzip, snappy, lz4 or zstd"),
            ("metadata -X retries", "expected KEY=VALUE"),
            ("metadata -F no-such-file", "cannot read no-such-file"),
            ("metadata --map-address nonsense", "HOST:PORT=HOST:PORT"),
        ] {
            let called = ended(kafka08(&format!("{arguments} -b {}", sandbox.brokers()))).await;
            called.assert(2, notice);
            assert!(called.stdout.is_empty());
        }
        ended(kafka08("metadata")).await.assert(2, "name the cluster with -b");
        ended(kafka08("metadata -b 127.0.0.1:x")).await.assert(2, "HOST[:PORT]");
        assert!(sandbox.requests().is_empty());
    });
}

#[test]
fn an_unreachable_cluster_is_a_failure_that_names_its_address() {
    run(async || {
        let sandbox = Sandbox::start().unwrap();
        let proxy = Proxy::start(sandbox.brokers()).unwrap();
        proxy.refuse();
        for command in ["metadata", "consume -t a", "produce -t a"] {
            let flags = format!("-b {} -X connect.timeout.ms=200", proxy.address());
            let called = ended_with_input(kafka08(&format!("{command} {flags}")), b"a\n").await;
            called.assert(1, &format!("cannot reach broker {}", proxy.address()));
        }
    });
}

#[test]
fn one_properties_file_serves_every_command_and_flags_override_it() {
    run(async || {
        let sandbox = Sandbox::builder().topic("t", 1).start().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let file = format!(
            "bootstrap.servers=PLAINTEXT://{}\r\nacks=1\r\non.gap=skip\r\n",
            sandbox.brokers()
        );
        fs::write(folder.path().join("good"), file).unwrap();
        fs::write(folder.path().join("bad"), "bootstrap.servers=/\nacks=most").unwrap();
        let call = async |arguments: &str| ended(kafka08(arguments).current_dir(&folder)).await;

        for command in ["metadata", "produce -t t", "consume -t t -e"] {
            let called = call(&format!("{command} -F good")).await;
            assert_eq!((called.code, &*called.stderr), (Some(0), ""));
        }
        call("consume -t t -e -o 5 -F good").await.assert(0, "went back");
        call("consume -t t -e -o 5 -F good -X on.gap=stop").await.assert(1, "past the");
        call("metadata -F good -X client.ib=a").await.assert(0, "did you mean client.id?");
        call("produce -t t -F bad").await.assert(2, "bad, line 2: acks");
        call(&format!("metadata -F bad -b {}", sandbox.brokers())).await.text();

        let other = Sandbox::builder().topic("t", 1).start().unwrap();
        let file = format!("zookeeper.connect={}\ngroup.id=g", other.zookeeper());
        fs::write(folder.path().join("other"), file).unwrap();
        let consume = format!("consume -t t -e -F other -b {}", sandbox.brokers());
        call(&consume).await.assert(2, "give --zookeeper");
    });
}

#[test]
fn an_advertised_address_can_be_mapped() {
    run(async || {
        let sandbox = Sandbox::builder().advertised_host("no..name").topic("t", 1).start().unwrap();
        sandbox.append("t", 0, ["a"]).unwrap();
        let (real, advertised) =
            (sandbox.brokers(), sandbox.brokers().replace("127.0.0.1", "no..name"));
        let unmapped =
            ended(kafka08(&format!("metadata -b {real} -X connect.timeout.ms=500"))).await;
        unmapped.assert(1, "--map-address");
        assert!(String::from_utf8_lossy(&unmapped.stdout).contains(&advertised));
        let mapped = format!("consume -t t -e -b {real} --map-address {advertised}={real}");
        assert_eq!(ended(kafka08(&mapped)).await.text(), "a\n");
    });
}

#[test]
fn the_properties_and_the_completions_are_printed() {
    run(async || {
        let listed = ended(kafka08("consume -X list")).await.lines();
        let row = listed.iter().find(|row| row.starts_with("fetch.wait.max.ms ")).unwrap();
        assert_eq!(row.split_whitespace().nth(1), Some("100"));
        assert!(ended(kafka08("completions bash")).await.text().contains("--map-address"));
    });
}

#[test]
fn man_writes_a_page_for_each_command_or_names_the_folder_it_cannot_write() {
    run(async || {
        let folder = tempfile::tempdir().unwrap();
        let pages = folder.path().join("man/man1");
        ended(kafka08("man").arg(&pages)).await.text();
        let page = |name: &str| std::fs::read_to_string(pages.join(name)).unwrap();
        assert!(page("kafka08.1").contains(r"kafka08\-receive(1)"));
        assert!(page("kafka08-consume.1").contains(r"\-\-exit\-at\-end"));
        assert!(page("kafka08-group-reset.1").contains(r"\-\-zookeeper"));

        let file = pages.join("kafka08.1");
        let message = format!("cannot write man pages to {}", file.display());
        ended(kafka08("man").arg(&file)).await.assert(1, &message);
    });
}

#[test]
fn the_sandbox_serves_until_a_signal() {
    run(async || {
        let mut sandbox = Process::spawn(&mut kafka08("sandbox --brokers 2 --topic a:3 --topic b"));
        let line = sandbox.line().await;
        assert!(line.starts_with(r#"{"zookeeper":"127.0.0.1:"#), "{line}");
        let addresses: Value = line.parse().unwrap();
        let metadata = format!("metadata -J -b {}", addresses["brokers"].as_str().unwrap());
        let shown: Value = ended(kafka08(&metadata)).await.text().parse().unwrap();
        let lists = [&shown["brokers"], &shown["topics"], &shown["topics"][0]["partitions"]];
        assert_eq!(lists.map(|list| list.as_array().unwrap().len()), [2, 2, 3]);
        sandbox.signal(Signal::Term);
        Ended::of(&mut sandbox).await.text();
    });
}

#[test]
fn an_error_about_a_mapped_broker_names_both_addresses() {
    run(async || {
        let cluster = crate::harness::Cluster::sandbox(1);
        let proxy = kafka08::testkit::Proxy::start(cluster.brokers()).unwrap();
        let target = proxy.address();
        let arguments =
            format!("metadata -b a:9092 --map-address a:9092={target} -X connect.timeout.ms=300");
        proxy.black_hole();
        let silent = ended(kafka08(&arguments)).await;
        silent.assert(1, &format!("did not answer within 300ms (a:9092 is mapped to {target})"));
        proxy.refuse();
        let refused = ended(kafka08(&arguments)).await;
        refused.assert(1, &format!("broker a:9092: it is mapped to {target}: "));
    });
}

#[test]
fn the_sandbox_listens_on_the_ports_that_it_is_given() {
    run(async || {
        // A refusing proxy keeps its port from other tests, and on Linux lets a listener share it.
        let first = Sandbox::start().unwrap();
        let held = [(); 2].map(|()| Proxy::start(first.brokers()).unwrap());
        let addresses = held.each_ref().map(|proxy| proxy.address().to_string());
        let [port, zookeeper] = addresses.each_ref().map(|it| it.rsplit_once(':').unwrap().1);
        let command = format!("sandbox -t a --port {port} --zookeeper-port {zookeeper}");
        ended(kafka08(&command)).await.assert(1, &format!("cannot listen on {}", addresses[1]));
        held.iter().for_each(Proxy::refuse);
        let same = format!("sandbox --port {port} --zookeeper-port {port}");
        ended(kafka08(&same)).await.assert(1, "ZooKeeper's port too");

        let mut sandbox = Process::spawn(&mut kafka08(&command));
        let line: Value = sandbox.line().await.parse().unwrap();
        assert_eq!([&line["brokers"], &line["zookeeper"]], [&*addresses[0], &*addresses[1]]);
        let metadata = ended(kafka08(&format!("metadata --zookeeper {}", addresses[1]))).await;
        assert!(metadata.text().contains(&addresses[0]));
    });
}
