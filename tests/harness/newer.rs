//! Brokers from Kafka 0.10 to 3.9, written and read with the clients of 3.9 through `Records.java`.

use std::process::Command;

use super::java::newer_peer;
use super::kafka4::{Stored, parse_records};
use super::watchdog::Scratch;
use super::{Builder, Cluster, Process, Servers, Version};

/// One topic of a cluster of `version`.
#[derive(Debug)]
pub struct Topic<'a> {
    cluster: &'a Cluster,
    version: Version,
    name: &'a str,
    scratch: Scratch,
}

/// One broker that can hold transactions, and keeps records for a year.
pub fn builder() -> Builder {
    Servers::builder()
        .set("transaction.state.log.num.partitions", "1")
        .set("transaction.state.log.replication.factor", "1")
        .set("transaction.state.log.min.isr", "1")
        .set("group.initial.rebalance.delay.ms", "0")
        .set("log.retention.hours", "8760")
}

impl<'a> Topic<'a> {
    pub fn of(cluster: &'a Cluster, version: &str, name: &'a str) -> Self {
        Self { cluster, version: Version::new(version), name, scratch: Scratch::create() }
    }

    /// Writes month-old records in every codec that the release has. From 0.11 they have headers, and
    /// committed and aborted transactions follow. Only aborted records have the text `ABORTED`.
    pub async fn write(&self) {
        let zstd = (!self.version.is_before("2.1")).then_some("zstd");
        Process::stdout_of(self.java("write").args(crate::CODECS).args(zstd), b"").await;
    }

    /// What a consumer gets with `read_committed`, by partition and then in the order of arrival.
    pub async fn read(&self) -> Vec<Stored> {
        self.read_as(None).await
    }

    /// The same from the offsets of `group`, which are left as they are.
    pub async fn read_as(&self, group: Option<&str>) -> Vec<Stored> {
        let text = String::from_utf8(Process::stdout_of(self.java("read").args(group), b"").await)
            .unwrap();
        parse_records(&Vec::from_iter(text.lines().map(str::to_owned)))
    }

    /// Writes four records in a transaction, which is committed when the process is finished.
    pub async fn open_transaction(&self) -> Process {
        when_ready(&mut self.java("open")).await
    }

    /// A member of `group` that has committed ten records, and leaves when the process is finished.
    pub async fn join(&self, group: &str) -> Process {
        when_ready(self.java("join").arg(group)).await
    }

    fn java(&self, action: &str) -> Command {
        let mut java =
            newer_peer(&Version::new("3.9.2"), self.scratch.path(), "newer/Records.java");
        let format = if self.version.is_before("0.11") { "1" } else { "2" };
        java.args([self.cluster.brokers(), format, self.name, action]);
        java
    }
}

async fn when_ready(java: &mut Command) -> Process {
    let mut process = Process::spawn(java);
    assert_eq!(process.line().await, "ready");
    process
}
