//! Adds up the requests of each client, and the connections whose client is unknown.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use super::request::{FETCH, Naming, PRODUCE};
use super::{Client, RawRequest};
use crate::tcp::Side;
use crate::{Error, Options};

/// The memory that a client takes, with the first node of each of its maps.
const CLIENT_BYTES: usize = 1024;
/// The memory that an entry of a map takes, without its text.
const ENTRY_BYTES: usize = 160;
const USUAL_PORT: u16 = 9092;

pub(crate) struct Tally {
    clients: BTreeMap<(IpAddr, Option<String>), Client>,
    /// The number of connections with traffic but no request. Whether they lead to a broker is known
    /// only at the end.
    unread: BTreeMap<UnreadConnection, u64>,
    broker_ports: BTreeSet<u16>,
    budget: Budget,
}

/// What the [`Tally`] needs to remember of one connection.
#[derive(Default)]
pub(crate) struct ConnectionNotes {
    has_request: bool,
    has_full_fetch: bool,
    is_tls: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct UnreadConnection {
    /// A client that is known from the handshake has port 0, so that its connections add up.
    ends: [SocketAddr; 2],
    is_tls: bool,
}

/// The bytes that are left, or `None` once something has not fitted.
struct Budget(Option<usize>);

impl Tally {
    pub(crate) fn new(options: &Options) -> Self {
        Self {
            clients: BTreeMap::new(),
            unread: BTreeMap::new(),
            broker_ports: options.ports.iter().copied().chain([USUAL_PORT]).collect(),
            budget: Budget(Some(options.max_client_bytes)),
        }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.budget.0.is_none()
    }

    /// Counts a request, which is without its size and may be cut short. Returns `None` if it ends
    /// inside its header, or the tally is full.
    pub(crate) fn add_request(
        &mut self,
        [from, to]: [SocketAddr; 2],
        frame: &[u8],
        notes: &mut ConnectionNotes,
    ) -> Option<()> {
        let (request, budget) = (RawRequest::parse(frame)?, &mut self.budget);
        let id = request.client_id.map(|id| String::from_utf8_lossy(id).into_owned());
        self.broker_ports.insert(to.port());
        let client = match self.clients.entry((from.ip(), id)) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let (address, id) = entry.key().clone();
                budget.spend(CLIENT_BYTES + 2 * id.as_deref().map_or(0, text_bytes))?;
                entry.insert(Client::new(address, id))
            }
        };
        notes.has_request = true;
        if !client.requests.contains_key(&request.kind) {
            budget.spend(ENTRY_BYTES)?;
        }
        *client.requests.entry(request.kind).or_default() += 1;

        let key = request.kind.key;
        let naming = request.topics(|name| {
            let name = String::from_utf8_lossy(name);
            if !client.topics.contains_key(&*name) {
                budget.spend(ENTRY_BYTES + text_bytes(&name))?;
                client.topics.insert(name.to_string(), <_>::default());
            }
            let topic = client.topics.get_mut(&*name)?;
            topic.writes |= key == PRODUCE;
            topic.reads |= key == FETCH;
            Some(())
        });
        match naming {
            Naming::All => notes.has_full_fetch |= key == FETCH,
            Naming::Changes => client.has_unnamed_topics |= !notes.has_full_fetch,
            Naming::Incomplete => client.has_unnamed_topics = true,
        }
        Some(())
    }

    /// Notes the end of a connection that carried traffic.
    pub(crate) fn end_connection(
        &mut self,
        mut ends: [SocketAddr; 2],
        client: Option<Side>,
        is_kafka: bool,
        notes: &ConnectionNotes,
    ) {
        if notes.has_request {
            return;
        }
        if let Some(client) = client {
            ends[client].set_port(0);
            self.broker_ports.extend(is_kafka.then(|| ends[1 - client].port()));
        }
        let unread = UnreadConnection { ends, is_tls: notes.is_tls };
        if self.unread.contains_key(&unread) || self.budget.spend(ENTRY_BYTES).is_some() {
            *self.unread.entry(unread).or_default() += 1;
        }
    }

    /// An error for each host that may be a client but could not be read, and then the clients.
    pub(crate) fn finish(self) -> impl Iterator<Item = Result<Client, Error>> + Send {
        let mut unknown = BTreeMap::new();
        for (UnreadConnection { mut ends, is_tls }, count) in self.unread {
            let is_broker = |end: &SocketAddr| self.broker_ports.contains(&end.port());
            // Without a handshake or a broker's port, the lower port is taken for the server's.
            ends.sort_by_key(|end| (end.port() == 0, !is_broker(end), end.port()));
            let [server, client] = ends;
            if is_tls || is_broker(&server) {
                *unknown.entry((client.ip(), server, is_tls)).or_default() += count;
            }
        }
        let errors =
            unknown.into_iter().map(|((client, server, is_tls), connections)| match is_tls {
                true => Error::Encrypted { client, server, connections },
                false => Error::UnknownClient { client, server, connections },
            });
        errors.map(Err).chain(self.clients.into_values().map(Ok))
    }
}

impl ConnectionNotes {
    /// Looks for the header of a TLS record at the start of a segment.
    pub(crate) fn note_data(&mut self, bytes: &[u8]) {
        self.is_tls |= matches!(bytes, [20..=23, 3, 0..=4, 0..=0x48, ..]);
    }
}

impl Budget {
    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.0 = self.0?.checked_sub(bytes);
        self.0.map(drop)
    }
}

/// Text counts at its escaped length, so that the limit also bounds a report of it.
fn text_bytes(text: &str) -> usize {
    text.escape_default().count()
}
