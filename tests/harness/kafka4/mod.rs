//! Real Kafka 4 brokers in KRaft mode, on loopback, and that release's own Java clients.

mod clients;

use std::fmt::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use tokio::net::TcpStream;
use tokio::sync::OnceCell;

pub(crate) use self::clients::parse_records;
pub use self::clients::{Clients, Stored};
use super::java::{FULL_SPEED, QUICK_START, java};
use super::server::{PortTaken, START_ATTEMPTS, Server, addresses, free_address};
use super::watchdog::Scratch;
use super::{Process, Signal, Version, wait_until};

/// The password of the users `ann` and `bob`, for PLAIN and for both kinds of SCRAM.
pub const PASSWORD: &str = "hunter2";

/// The password of the user `cy`, for PLAIN.
pub const PASSWORD_WITH_BACKSLASHES: &str = r"a\tb\\c\";

/// The id of every cluster that the harness starts.
pub const CLUSTER_ID: &str = "a2Fma2EwOC10ZXN0LWlkMQ";
const SECURE_LISTENERS: [&str; 3] = ["SSL", "SASL_PLAINTEXT", "SASL_SSL"];

/// A cluster whose nodes are each a broker and a controller. They end when this is dropped.
///
/// Brokers are numbered from 0, and a broker's number is its id.
#[derive(Debug)]
pub struct Kafka4 {
    nodes: Vec<Node>,
    brokers: String,
    clients: Clients,
    _scratch: Scratch,
}

#[derive(Debug)]
struct Node {
    server: Server,
    secure_listeners: [SocketAddr; 3],
}

/// Which [`Kafka4`] to start. The default is one broker with no security.
#[derive(Debug)]
pub struct Builder {
    brokers: usize,
    is_secure: bool,
    settings: String,
    flags: &'static [&'static str],
}

/// A file of `tests/fixtures/tls`.
pub fn tls_file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures/tls").join(name)
}

fn token_keys() -> String {
    format!("file:{}", tls_file("jwks.json").display())
}

fn version() -> Version {
    Version::new("4.1.1")
}

impl Builder {
    /// Topics get as many replicas by default, up to three.
    pub fn brokers(self, brokers: usize) -> Self {
        Self { brokers, ..self }
    }

    /// Adds ACLs and the listeners of [`Kafka4::listener`]. The user `ann` and the plain listener
    /// may do everything. The user `bob` may do only what [`Clients::allow`] has allowed.
    pub fn secure(self) -> Self {
        Self { is_secure: true, ..self }
    }

    /// Adds a line to every broker's `server.properties`, overriding the harness's own.
    pub fn set(mut self, key: &str, value: &str) -> Self {
        writeln!(self.settings, "{key}={value}").unwrap();
        self
    }

    /// Gives the brokers the JVM they would have in production, for benchmarks.
    pub fn full_speed(self) -> Self {
        Self { flags: FULL_SPEED, ..self }
    }

    /// Returns once every broker is in the cluster's metadata.
    pub async fn start(self) -> Kafka4 {
        for _ in 0..START_ATTEMPTS {
            if let Ok(cluster) = self.try_to_start().await {
                return cluster;
            }
        }
        panic!("a broker found its port taken, {START_ATTEMPTS} times in a row");
    }

    async fn try_to_start(&self) -> Result<Kafka4, PortTaken> {
        let scratch = Scratch::create();
        let controllers: Vec<_> = (0..self.brokers).map(|_| free_address()).collect();
        let mut nodes: Vec<_> =
            (0..self.brokers).map(|id| self.configure(&scratch, id, &controllers)).collect();
        for node in &nodes {
            self.format_storage(&node.server).await;
        }
        nodes.iter_mut().for_each(|node| node.server.spawn());
        for node in &mut nodes {
            node.listens().await?;
        }
        let brokers = addresses(nodes.iter().map(|node| &node.server));
        let clients = Clients::start(&scratch, &brokers);
        let cluster = Kafka4 { nodes, brokers, clients, _scratch: scratch };
        cluster.all_are_listed().await;
        Ok(cluster)
    }

    fn configure(&self, scratch: &Scratch, id: usize, controllers: &[SocketAddr]) -> Node {
        let name = format!("kafka4-{id}");
        let allowed = format!("-Dorg.apache.kafka.sasl.oauthbearer.allowed.urls={}", token_keys());
        let flags = [self.flags, &[&allowed]].concat();
        let server = Server::new(scratch, name, &version(), &flags, "kafka.Kafka");
        let secure_listeners = SECURE_LISTENERS.map(|_| free_address());
        let mut listeners = format!("PLAINTEXT://{}", server.address);
        if self.is_secure {
            for (name, address) in SECURE_LISTENERS.iter().zip(secure_listeners) {
                write!(listeners, ",{name}://{address}").unwrap();
            }
        }
        let voters: Vec<_> =
            controllers.iter().enumerate().map(|(id, address)| format!("{id}@{address}")).collect();
        server.write(
            Server::SETTINGS,
            &format!(
                "node.id={id}
                process.roles=broker,controller
                controller.quorum.voters={voters}
                controller.quorum.fetch.timeout.ms=4000
                controller.listener.names=CONTROLLER
                listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,\
                    SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL
                listeners={listeners},CONTROLLER://{controller}
                advertised.listeners={listeners}
                log.dirs={folder}/logs
                log.cleaner.dedupe.buffer.size=4194304
                log.cleaner.backoff.ms=200
                log.retention.check.interval.ms=500
                log.initial.task.delay.ms=0
                auto.leader.rebalance.enable=false
                group.initial.rebalance.delay.ms=0
                offsets.topic.num.partitions=2
                offsets.topic.replication.factor={replicas}
                transaction.state.log.num.partitions=2
                transaction.state.log.replication.factor={replicas}
                transaction.state.log.min.isr=1
                default.replication.factor={replicas}
                {security}
                {overrides}",
                voters = voters.join(","),
                controller = controllers[id],
                folder = server.folder.display(),
                replicas = self.brokers.min(3),
                security = if self.is_secure { security_settings() } else { String::new() },
                overrides = self.settings,
            ),
        );
        Node { server, secure_listeners }
    }

    async fn format_storage(&self, server: &Server) {
        let mut tool = java(&version(), QUICK_START, &server.folder, "kafka.tools.StorageTool");
        tool.args(["format", "--cluster-id", CLUSTER_ID, "--config", Server::SETTINGS]);
        for user in ["ann", "bob"].into_iter().filter(|_| self.is_secure) {
            for bits in [256, 512] {
                let credential = format!("SCRAM-SHA-{bits}=[name={user},password={PASSWORD}]");
                tool.args(["--add-scram", &credential]);
            }
        }
        Process::stdout_of(&mut tool, b"").await;
    }
}

fn security_settings() -> String {
    let modules = "org.apache.kafka.common.security";
    let mut settings = format!(
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
        super.users=User:ANONYMOUS;User:ann;User:CN=ann
        sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
        listener.name.sasl_plaintext.oauthbearer.connections.max.reauth.ms=3600000
        listener.name.sasl_ssl.oauthbearer.sasl.server.callback.handler.class=\
            {modules}.oauthbearer.OAuthBearerValidatorCallbackHandler
        listener.name.sasl_ssl.sasl.oauthbearer.expected.audience=kafka
        listener.name.sasl_ssl.sasl.oauthbearer.jwks.endpoint.url={}
        ssl.client.auth=required
        ssl.keystore.type=PEM
        ssl.keystore.location={}
        ssl.truststore.type=PEM
        ssl.truststore.location={}\n",
        token_keys(),
        tls_file("broker.pem").display(),
        tls_file("ca.pem").display(),
    );
    // Both the file and the entry have escapes.
    let escaped = PASSWORD_WITH_BACKSLASHES.replace('\\', r"\\\\");
    let plain = format!(
        r#"plain.PlainLoginModule required user_ann="{PASSWORD}" user_bob="{PASSWORD}" user_cy="{escaped}""#
    );
    let scram = "scram.ScramLoginModule required";
    let oauth = "oauthbearer.OAuthBearerLoginModule required";
    for listener in ["sasl_plaintext", "sasl_ssl"] {
        for (mechanism, module) in [
            ("plain", &*plain),
            ("scram-sha-256", scram),
            ("scram-sha-512", scram),
            ("oauthbearer", oauth),
        ] {
            let key = format!("listener.name.{listener}.{mechanism}.sasl.jaas.config");
            writeln!(settings, "{key}={modules}.{module};").unwrap();
        }
    }
    settings
}

impl Node {
    async fn listens(&mut self) -> Result<(), PortTaken> {
        let address = self.server.address;
        self.server.wait_until("listens", async || TcpStream::connect(address).await.is_ok()).await
    }
}

impl Kafka4 {
    pub fn builder() -> Builder {
        Builder { brokers: 1, is_secure: false, settings: String::new(), flags: QUICK_START }
    }

    /// The one [secure](Builder::secure) broker that the tests of this process share. The first
    /// call starts it.
    pub async fn shared() -> &'static Self {
        static SHARED: OnceCell<Kafka4> = OnceCell::const_new();
        // A stall on a busy machine must not get the broker fenced.
        let start = || Self::builder().secure().set("broker.session.timeout.ms", "60000").start();
        SHARED.get_or_init(start).await
    }

    /// The plain listeners: `HOST:PORT,...`.
    pub fn brokers(&self) -> &str {
        &self.brokers
    }

    /// The same for the listener `SSL`, which demands a client certificate, `SASL_PLAINTEXT` or
    /// `SASL_SSL`. The certificates are in [`tls_file`]. For OAUTHBEARER, `SASL_PLAINTEXT` takes
    /// unsigned tokens, and `SASL_SSL` takes `ann.jwt`.
    pub fn listener(&self, name: &str) -> String {
        let index = SECURE_LISTENERS.iter().position(|&known| known == name).expect("a listener");
        let addresses = self.nodes.iter().map(|node| node.secure_listeners[index].to_string());
        addresses.collect::<Vec<_>>().join(",")
    }

    /// Kafka's own admin client, producer and consumer.
    pub fn java(&self) -> &Clients {
        &self.clients
    }

    /// The segment that starts at offset 0, if the broker has it.
    pub fn first_segment(&self, id: usize, topic: &str, partition: i32) -> Option<Vec<u8>> {
        let name = format!("{:020}.log", 0);
        std::fs::read(self.partition_folder(id, topic, partition).join(name)).ok()
    }

    /// The folder in which a broker keeps the segments of one partition.
    pub fn partition_folder(&self, id: usize, topic: &str, partition: i32) -> PathBuf {
        self.nodes[id].server.folder.join(format!("logs/{topic}-{partition}"))
    }

    /// `kill -9`. The controller notices after `broker.session.timeout.ms`, 9 s by default.
    pub fn kill_broker(&mut self, id: usize) {
        self.nodes[id].server.kill();
    }

    /// Starts a killed broker on its old ports and logs, and waits until it is in the metadata.
    pub async fn restart_broker(&mut self, id: usize) {
        self.nodes[id].server.spawn();
        self.nodes[id].listens().await.expect("the broker's old ports should be free");
        self.all_are_listed().await;
    }

    /// SIGSTOP, or SIGCONT to thaw it.
    pub fn signal_broker(&mut self, id: usize, signal: Signal) {
        self.nodes[id].server.signal(signal);
    }

    /// As [`Self::signal_broker`], for every running broker.
    pub fn signal_all(&self, signal: Signal) {
        let running = self.nodes.iter().filter_map(|node| node.server.process.as_ref());
        running.for_each(|process| process.send_signal(signal));
    }

    async fn all_are_listed(&self) {
        let running = self.nodes.iter().filter(|node| node.server.process.is_some()).count();
        let listed = async || self.clients.count_brokers().await >= running;
        wait_until("every running broker is in the metadata", listed).await;
    }
}
