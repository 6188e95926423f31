//! Real Kafka brokers and ZooKeeper servers, on loopback.

use std::fmt::Write;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use kafka08_testkit::Proxy;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::java::{FULL_SPEED, QUICK_START, java};
use super::metadata::metadata;
use super::server::{PortTaken, START_ATTEMPTS, Server, addresses, free_address};
use super::watchdog::Scratch;
use super::{Cluster, MESSAGE_MAX_BYTES, Signal, Version, wait_for, wait_until};

/// Real servers that a test has to itself, to configure or kill. They end when this is dropped.
///
/// Brokers and ZooKeeper servers are each numbered from 0, and a broker's number is its id.
#[derive(Debug)]
pub struct Servers {
    cluster: Cluster,
    brokers: Vec<Server>,
    zookeepers: Vec<Server>,
    proxies: Vec<Proxy>,
    _scratch: Scratch,
}

const KEYSTORE: &str =
    "ssl.keystore.type=PKCS12\nssl.keystore.location=broker.p12\nssl.keystore.password=secret";

/// Which [`Servers`] to start. The default is one broker and one ZooKeeper.
#[derive(Debug)]
pub struct Builder {
    brokers: usize,
    zookeepers: usize,
    sasl_user: Option<(String, String)>,
    has_tls: bool,
    has_proxies: bool,
    broker_settings: String,
    broker_flags: &'static [&'static str],
}

impl Builder {
    pub fn brokers(self, brokers: usize) -> Self {
        Self { brokers, ..self }
    }

    /// More than one make an ensemble.
    pub fn zookeepers(self, zookeepers: usize) -> Self {
        Self { zookeepers, ..self }
    }

    /// Adds a line to every broker's `server.properties`, overriding the harness's own.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        writeln!(self.broker_settings, "{key}={value}").unwrap();
        self
    }

    /// Gives the brokers a second listener, which demands SASL PLAIN. It needs 0.10.2 or later.
    pub fn sasl_user(self, user: &str, password: &str) -> Self {
        Self { sasl_user: Some((user.to_owned(), password.to_owned())), ..self }
    }

    /// Gives the brokers a listener with TLS and the certificate `broker.pem`. It needs 0.9 or later.
    pub fn tls(self) -> Self {
        Self { has_tls: true, ..self }
    }

    /// Has each broker of Kafka 0.8 advertise a proxy in front of it, for [`Servers::delay`].
    pub fn behind_proxies(self) -> Self {
        Self { has_proxies: true, ..self }
    }

    /// For benchmarks: gives the brokers the JVM they would have in production, no background work
    /// that would disturb a measurement, and a session that outlasts a busy machine.
    pub fn full_speed(self) -> Self {
        Self { broker_flags: FULL_SPEED, ..self }
            .set("log.cleaner.enable", "false")
            .set("log.retention.check.interval.ms", "300000")
            .set("zookeeper.session.timeout.ms", "60000")
    }

    /// Returns once every broker is registered and answers.
    pub async fn start(self) -> Servers {
        for _ in 0..START_ATTEMPTS {
            let mut servers = self.configure();
            if servers.start().await.is_ok() {
                return servers;
            }
        }
        panic!("a server found its port taken, {START_ATTEMPTS} times in a row");
    }

    fn configure(&self) -> Servers {
        let scratch = Scratch::create();
        let mut ensemble = String::new();
        if self.zookeepers > 1 {
            for id in 0..self.zookeepers {
                writeln!(ensemble, "server.{id}={}:{}", free_address(), free_address().port())
                    .unwrap();
            }
        }
        let zookeepers: Vec<_> =
            (0..self.zookeepers).map(|id| Self::zookeeper(&scratch, id, &ensemble)).collect();
        let connect = addresses(&zookeepers);
        let (brokers, proxies): (Vec<_>, Vec<_>) =
            (0..self.brokers).map(|id| self.broker(&scratch, id, &connect)).unzip();
        let proxies = proxies.into_iter().flatten().collect();
        let cluster = Cluster::at(connect, addresses(&brokers));
        Servers { cluster, brokers, zookeepers, proxies, _scratch: scratch }
    }

    fn zookeeper(scratch: &Scratch, id: usize, ensemble: &str) -> Server {
        let class = match ensemble {
            "" => "org.apache.zookeeper.server.ZooKeeperServerMain",
            _ => "org.apache.zookeeper.server.quorum.QuorumPeerMain",
        };
        let name = format!("zookeeper-{id}");
        // In an ensemble, the ZooKeeper of the oldest releases would listen beyond loopback.
        let version = if ensemble.is_empty() { Version::under_test() } else { Version::home() };
        let server = Server::new(scratch, name, &version, QUICK_START, class);
        server.write("myid", &id.to_string());
        server.write(
            Server::SETTINGS,
            &format!(
                "clientPortAddress=127.0.0.1
                clientPort={port}
                dataDir={folder}
                forceSync=no
                preAllocSize=1024
                maxClientCnxns=0
                tickTime=500
                initLimit=40
                syncLimit=20
                maxSessionTimeout=60000
                admin.enableServer=false
                4lw.commands.whitelist=conf,srvr
                {ensemble}",
                port = server.address.port(),
                folder = server.folder.display(),
            ),
        );
        server
    }

    fn broker(&self, scratch: &Scratch, id: usize, zookeeper: &str) -> (Server, Option<Proxy>) {
        let (name, version) = (format!("broker-{id}"), Version::under_test());
        let mut server = Server::new(scratch, name, &version, self.broker_flags, "kafka.Kafka");
        let mut listeners = format!("PLAINTEXT://{}", server.address);
        if let Some((user, password)) = &self.sasl_user {
            write!(listeners, ",SASL_PLAINTEXT://{}", free_address()).unwrap();
            let module = "org.apache.kafka.common.security.plain.PlainLoginModule";
            let jaas = format!(r#"KafkaServer {{ {module} required user_{user}="{password}"; }};"#);
            server.write("jaas.conf", &jaas);
            server.command.env("JAVA_TOOL_OPTIONS", "-Djava.security.auth.login.config=jaas.conf");
        }
        if self.has_tls {
            write!(listeners, ",SSL://{}", free_address()).unwrap();
            // Brokers read PEM only from 2.7.
            let mut openssl = std::process::Command::new("openssl");
            openssl.args([
                "pkcs12",
                "-export",
                "-passout",
                "pass:secret",
                "-out",
                "broker.p12",
                "-in",
            ]);
            openssl.arg(super::kafka4::tls_file("broker.pem")).current_dir(&server.folder);
            assert!(openssl.status().expect("openssl should be installed").success());
        }
        let proxy = self.has_proxies.then(|| Proxy::start(server.address).unwrap());
        let advertised = proxy.as_ref().map_or(String::new(), |proxy| {
            format!("advertised.port={}", proxy.address().parse::<SocketAddr>().unwrap().port())
        });
        // Brokers before 0.9 listen at `host.name` and `port`, and later ones at `listeners`.
        server.write(
            Server::SETTINGS,
            &format!(
                "broker.id={id}
                host.name=127.0.0.1
                port={port}
                listeners={listeners}
                sasl.enabled.mechanisms=PLAIN
                log.dirs={folder}/logs
                zookeeper.connect={zookeeper}
                zookeeper.connection.timeout.ms=30000
                message.max.bytes={MESSAGE_MAX_BYTES}
                replica.fetch.max.bytes={MESSAGE_MAX_BYTES}
                auto.leader.rebalance.enable=false
                delete.topic.enable=true
                log.cleaner.enable=true
                log.cleaner.dedupe.buffer.size=4194304
                log.cleaner.backoff.ms=200
                log.retention.check.interval.ms=200
                log.initial.task.delay.ms=0
                offsets.topic.num.partitions=2
                offsets.topic.replication.factor={replicas}
                {keystore}
                {advertised}
                {overrides}",
                keystore = if self.has_tls { KEYSTORE } else { "" },
                port = server.address.port(),
                folder = server.folder.display(),
                replicas = self.brokers.min(3),
                overrides = self.broker_settings,
            ),
        );
        (server, proxy)
    }
}

impl Servers {
    pub fn builder() -> Builder {
        Builder {
            brokers: 1,
            zookeepers: 1,
            sasl_user: None,
            has_tls: false,
            has_proxies: false,
            broker_settings: String::new(),
            broker_flags: QUICK_START,
        }
    }

    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Adds `round_trip` to each exchange with a broker that is [behind a proxy](Builder::behind_proxies).
    pub fn delay(&self, round_trip: Duration) {
        assert!(!self.proxies.is_empty());
        self.proxies.iter().for_each(|proxy| proxy.delay(round_trip / 2));
    }

    /// `kill -9`. The others notice when its session expires, after 6 s unless set otherwise.
    pub fn kill_broker(&mut self, id: usize) {
        self.brokers[id].kill();
    }

    /// Starts a killed broker on its old port and logs, and waits until it serves.
    pub async fn restart_broker(&mut self, id: usize) {
        let (znodes, node) = (self.cluster.znodes(), format!("/brokers/ids/{id}"));
        wait_until("the killed broker's session expires", async || {
            znodes.get(&node).await.is_none()
        })
        .await;
        self.brokers[id].spawn();
        self.broker_serves(id).await.expect("the broker's old port should be free");
    }

    /// Stops a broker cleanly, and starts another release on its port and logs.
    pub async fn upgrade_broker(&mut self, id: usize, version: &Version) {
        let broker = &mut self.brokers[id];
        broker.signal(Signal::Term);
        broker.process.take().expect("a running broker").finish().await;
        broker.command = java(version, QUICK_START, &broker.folder, "kafka.Kafka");
        broker.command.arg(Server::SETTINGS);
        self.restart_broker(id).await;
    }

    /// SIGSTOP: its sockets stay open and accept connections, and nothing is answered.
    pub fn freeze_broker(&mut self, id: usize) {
        self.brokers[id].signal(Signal::Stop);
    }

    /// SIGCONT, for a frozen broker.
    pub fn thaw_broker(&mut self, id: usize) {
        self.brokers[id].signal(Signal::Cont);
    }

    /// SIGSTOP, as in [`Self::freeze_broker`].
    pub fn freeze_zookeeper(&mut self, id: usize) {
        self.zookeepers[id].signal(Signal::Stop);
    }

    /// SIGCONT, for a frozen ZooKeeper server.
    pub fn thaw_zookeeper(&mut self, id: usize) {
        self.zookeepers[id].signal(Signal::Cont);
    }

    /// The folder in which a broker keeps the segments of one partition.
    pub fn partition_folder(&self, id: usize, topic: &str, partition: i32) -> PathBuf {
        self.brokers[id].folder.join(format!("logs/{topic}-{partition}"))
    }

    /// `kill -9`.
    pub fn kill_zookeeper(&mut self, id: usize) {
        self.zookeepers[id].kill();
    }

    /// Starts a killed ZooKeeper on its old ports and data, and waits until it serves.
    pub async fn restart_zookeeper(&mut self, id: usize) {
        self.zookeepers[id].spawn();
        self.zookeeper_serves(id).await.expect("the ZooKeeper's old ports should be free");
    }

    /// Waits until the ensemble has a leader, and returns its number.
    pub async fn zookeeper_leader(&self) -> usize {
        wait_for("the ensemble has a leader", async || {
            for (id, server) in self.zookeepers.iter().enumerate() {
                if server.process.is_some()
                    && ask(server.address, "srvr").await.contains("Mode: leader")
                {
                    return Some(id);
                }
            }
            None
        })
        .await
    }

    async fn start(&mut self) -> Result<(), PortTaken> {
        self.zookeepers.iter_mut().for_each(Server::spawn);
        for id in 0..self.zookeepers.len() {
            self.zookeeper_serves(id).await?;
        }
        self.brokers.iter_mut().for_each(Server::spawn);
        for id in 0..self.brokers.len() {
            self.broker_serves(id).await?;
        }
        Ok(())
    }

    async fn zookeeper_serves(&mut self, id: usize) -> Result<(), PortTaken> {
        let server = &mut self.zookeepers[id];
        // ZooKeeper reports its settings only once it is serving. The data folder in them proves
        // that the answer is from this server.
        let (address, folder) = (server.address, server.folder.display().to_string());
        server.wait_until("serves", async || ask(address, "conf").await.contains(&folder)).await
    }

    async fn broker_serves(&mut self, id: usize) -> Result<(), PortTaken> {
        let (znodes, node) = (self.cluster.znodes(), format!("/brokers/ids/{id}"));
        let registers = async || znodes.get(&node).await.is_some();
        self.brokers[id].wait_until("registers", registers).await?;

        // The controller tells brokers of each other only once there is a topic.
        let no_topics = znodes.children("/brokers/topics").await.is_empty();
        let running = self.brokers.iter().filter(|broker| broker.process.is_some()).count();
        let address = self.brokers[id].address.to_string();
        let serves = async || {
            metadata(&address).await.is_some_and(|m| no_topics || m.brokers.len() >= running)
        };
        self.brokers[id].wait_until("serves", serves).await
    }
}

/// ZooKeeper's answer to a four-letter command, empty if there is none.
async fn ask(server: SocketAddr, command: &str) -> String {
    let mut answer = String::new();
    let exchange = async {
        let mut stream = TcpStream::connect(server).await?;
        stream.write_all(command.as_bytes()).await?;
        stream.read_to_string(&mut answer).await
    };
    let _ = tokio::time::timeout(Duration::from_secs(2), exchange).await;
    answer
}
