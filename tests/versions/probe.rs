//! How the client finds out which versions a broker serves.

use std::sync::{Arc, Mutex};

use kafka08::client;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::client::support::*;
use crate::harness::{Cluster, run};

/// Requests, as key and version.
const PROBE: [u8; 4] = [0, 3, 0, 1];
const API_VERSIONS: [u8; 4] = [0, 18, 0, 0];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Imitation {
    /// It never answers ApiVersions.
    Kafka09,
    /// It hangs up on every request that Kafka 0.8 lacks.
    StrictProxy,
    /// It lists its versions: the first of each request, but Fetch from the one given.
    Later { oldest_fetch: u8 },
}

/// Stands in front of a sandbox's only broker, and notes the key and version of each request.
pub(super) struct Relay {
    address: String,
    state: Arc<Mutex<State>>,
}

struct State {
    imitation: Imitation,
    seen: Vec<[u8; 4]>,
    connections: JoinSet<Option<()>>,
}

impl Relay {
    pub(super) async fn start(cluster: &Cluster, imitation: Imitation) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let state = State { imitation, seen: Vec::new(), connections: JoinSet::new() };
        let (state, broker) = (Arc::new(Mutex::new(state)), cluster.brokers().to_owned());
        let shared = state.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let connection = relay(client, broker.clone(), shared.clone());
                shared.lock().unwrap().connections.spawn(connection);
            }
        });
        Self { address, state }
    }

    pub(super) fn client(&self, cluster: &Cluster) -> client::Cluster {
        let map = format!("{}={}", cluster.brokers(), self.address);
        connect(cluster, quick().address_map(map.parse().unwrap()))
    }

    async fn restart_as(&self, imitation: Imitation) {
        let mut connections = {
            let mut state = self.state.lock().unwrap();
            state.imitation = imitation;
            std::mem::take(&mut state.connections)
        };
        connections.shutdown().await;
    }

    /// How many probes and how many ApiVersions have arrived. Any other request is of version 0.
    fn probes(&self) -> (usize, usize) {
        let seen = &self.state.lock().unwrap().seen;
        assert!(seen.iter().all(|it| *it == PROBE || it[2..] == [0, 0]), "{seen:?}");
        let count = |request| seen.iter().filter(|it| **it == request).count();
        (count(PROBE), count(API_VERSIONS))
    }
}

async fn relay(mut client: TcpStream, broker: String, state: Arc<Mutex<State>>) -> Option<()> {
    let mut broker = TcpStream::connect(broker).await.ok()?;
    loop {
        let request = read_frame(&mut client).await?;
        let (kind, id) = (*request.first_chunk::<4>()?, &request[4..8]);
        let imitation = {
            let mut state = state.lock().unwrap();
            state.seen.push(kind);
            state.imitation
        };
        let reply = match (imitation, kind) {
            (Imitation::StrictProxy, PROBE | API_VERSIONS) => return None,
            (Imitation::Kafka09, API_VERSIONS) => continue,
            // No broker, controller 0 and no topic.
            (Imitation::Later { .. }, PROBE) => [id, &[0; 12]].concat(),
            (Imitation::Later { oldest_fetch }, API_VERSIONS) => {
                let oldest = |key| if key == 1 { oldest_fetch } else { 0 };
                let rows = [0, 1, 2, 3].map(|key| [0, key, 0, oldest(key), 0, oldest(key)]);
                [id, &[0, 0, 0, 0, 0, 4], rows.as_flattened()].concat()
            }
            _ => {
                write_frame(&mut broker, &request).await?;
                read_frame(&mut broker).await?
            }
        };
        write_frame(&mut client, &reply).await?;
    }
}

async fn read_frame(socket: &mut TcpStream) -> Option<Vec<u8>> {
    let mut frame = vec![0; socket.read_u32().await.ok()? as usize];
    socket.read_exact(&mut frame).await.ok().map(|_| frame)
}

async fn write_frame(socket: &mut TcpStream, frame: &[u8]) -> Option<()> {
    socket.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).await.ok()
}

/// Looks up offsets and reads, which takes several connections.
async fn use_the_broker(client: &client::Cluster, partition: &client::TopicPartition) {
    let held = client.held_offsets(std::slice::from_ref(partition)).await.unwrap();
    let reader = reader_on(client.clone(), <_>::default(), partition, held[partition].clone());
    assert_eq!(read_all(reader).await, ["a"]);
}

#[test]
fn a_broker_is_probed_once_for_each_of_its_runs_and_an_upgrade_is_noticed() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        write(&cluster, &partition, &["a"]).await;
        let relay = Relay::start(&cluster, Imitation::Kafka09).await;
        let client = relay.client(&cluster);
        let runs = [
            (Imitation::Kafka09, (1, 0)),
            (Imitation::Kafka09, (2, 0)),
            (Imitation::Later { oldest_fetch: 0 }, (3, 1)),
            (Imitation::Kafka09, (4, 1)),
        ];
        for (imitation, probes) in runs {
            relay.restart_as(imitation).await;
            for _ in 0..3 {
                use_the_broker(&client, &partition).await;
            }
            assert_eq!(relay.probes(), probes);
        }
    });
}

#[test]
fn a_proxy_that_admits_only_kafka_0_8_is_taken_for_that_release() {
    run(async || {
        let cluster = Cluster::sandbox(1);
        let partition = new_partition(&cluster).await;
        write(&cluster, &partition, &["a"]).await;
        let relay = Relay::start(&cluster, Imitation::StrictProxy).await;
        let client = relay.client(&cluster);
        for _ in 0..3 {
            use_the_broker(&client, &partition).await;
        }
        // One hang-up could be a crash.
        assert_eq!(relay.probes(), (2, 0));
    });
}
