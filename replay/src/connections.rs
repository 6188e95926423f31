//! The table of TCP connections, and the limits on it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use crate::capture::Segment;
use crate::conversation::{Conversation, ReplayOutput};
use crate::tcp::Tcp;
use crate::{Error, MissingTraffic, Options, Packet, Skip};

/// How long after a TCP reset the packets sent before it may still appear in the capture.
const RESET_GRACE: Duration = Duration::from_secs(1);

/// The two addresses of a connection, in sorted order.
type Ends = [SocketAddr; 2];

#[derive(Default)]
pub(crate) struct Connections {
    pub(crate) options: Options,
    /// Closed connections stay until their space is needed, so that a late retransmission is not
    /// mistaken for a new connection.
    table: HashMap<Ends, Box<Connection>>,
    resets: VecDeque<(Duration, Ends)>,
    buffered_bytes: usize,
    /// The packets whose connection is not known, and that may be Kafka's.
    unreadable: BTreeMap<Skip, u64>,
    pub(crate) output: ReplayOutput,
}

struct Connection {
    tcp: Tcp,
    conversation: Conversation,
    /// The number of its latest packet in the capture.
    last_packet: u64,
    is_reset: bool,
}

impl Connections {
    pub(crate) fn new(options: Options) -> Self {
        Self { options, ..Self::default() }
    }

    pub(crate) fn push(&mut self, packet: &Packet<'_>) {
        let summary = &mut self.output.summary;
        summary.packets += 1;
        let ports = &self.options.ports;
        let segment = Segment::parse(packet).and_then(|segment| {
            let is_wanted =
                [segment.from, segment.to].iter().any(|end| ports.contains(&end.port()));
            if is_wanted || ports.is_empty() { Ok(segment) } else { Err(Skip::OtherPort) }
        });
        let skipped = segment.map_or_else(Some, |s| (s.snapped > 0).then_some(Skip::Snapped));
        if let Some(cause) = skipped {
            summary.skip(cause, 1);
        }
        if skipped == Some(Skip::Snapped) {
            summary.snapshot_len = Some(packet.data.len());
        }
        if let Err(cause @ (Skip::Snapped | Skip::UnknownLink(_))) = segment {
            *self.unreadable.entry(cause).or_default() += 1;
        }
        if let Ok(segment) = segment {
            self.end_resets(segment.time);
            self.route(&segment);
            self.enforce_limits();
        }
    }

    /// Ends every connection, in the order of their last packets.
    pub(crate) fn finish(&mut self) {
        for ends in self.sorted_by(|connection| connection.last_packet) {
            self.remove(&ends);
        }
        for (cause, count) in std::mem::take(&mut self.unreadable) {
            self.output.queue.push_back(Err(Error::UnreadablePackets { count, cause }));
        }
    }

    fn route(&mut self, segment: &Segment<'_>) {
        let side = usize::from(segment.from > segment.to);
        let ends = [segment.from.min(segment.to), segment.from.max(segment.to)];
        let limits = self.options.limits;
        let fresh = || {
            let conversation = Conversation::new(ends, limits);
            Connection { tcp: Tcp::default(), conversation, last_packet: 0, is_reset: false }
        };
        let connection = match self.table.get_mut(&ends) {
            Some(connection) => connection,
            None if segment.syn || segment.has_data() => {
                self.table.entry(ends).or_insert_with(|| Box::new(fresh()))
            }
            None => return,
        };
        let output = &mut self.output;
        self.buffered_bytes -= connection.buffered_bytes();
        if connection.tcp.is_superseded_by(side, segment) {
            // Either a close and a handshake are missing, or very many bytes are.
            if !segment.syn && !connection.tcp.has_ended() {
                connection.conversation.lose(MissingTraffic::Dropped, output);
            }
            connection.end(output);
            connection.conversation.add_to_summary(output);
            **connection = fresh();
        }
        connection.last_packet = output.summary.packets;
        let Connection { tcp, conversation, .. } = &mut **connection;
        let had_ended = tcp.has_ended();
        tcp.push(side, segment, &mut |side, event| conversation.take(side, event, output));
        if tcp.has_ended() && !had_ended {
            connection.end(output);
        } else if segment.rst && !had_ended && !connection.is_reset {
            connection.is_reset = true;
            self.resets.push_back((segment.time, ends));
        }
        self.buffered_bytes += connection.buffered_bytes();
    }

    fn end_resets(&mut self, now: Duration) {
        while let Some(&(time, ends)) = self.resets.front()
            && (time.abs_diff(now) > RESET_GRACE || self.resets.len() > self.table.len())
        {
            self.resets.pop_front();
            if let Some(connection) = self.table.get_mut(&ends).filter(|found| found.is_reset) {
                self.buffered_bytes -= connection.buffered_bytes();
                connection.end(&mut self.output);
            }
        }
    }

    /// Evicts connections until a quarter of the limit is free, so that sorting them is rarely
    /// needed.
    fn enforce_limits(&mut self) {
        let Options { max_connections, max_buffered_bytes, .. } = self.options;
        if self.table.len() > max_connections {
            let excess = self.table.len() - (max_connections - max_connections / 4);
            let idlest = self.sorted_by(|found| (!found.tcp.has_ended(), found.last_packet));
            let ended = self.table.values().filter(|found| found.tcp.has_ended()).count();
            // Open connections are kept if evicting the closed ones frees enough space.
            let count = if ended > max_connections / 16 { excess.min(ended) } else { excess };
            idlest[..count]
                .iter()
                .for_each(|ends| self.evict(ends, MissingTraffic::TooManyConnections));
            let dropped = count.saturating_sub(ended) as u64;
            self.output.summary.skip(Skip::TooManyConnections, dropped);
        }
        if self.buffered_bytes > max_buffered_bytes {
            for ends in self.sorted_by(|found| (Reverse(found.buffered_bytes()), found.last_packet))
            {
                if self.buffered_bytes <= max_buffered_bytes - max_buffered_bytes / 4 {
                    break;
                }
                self.evict(&ends, MissingTraffic::TooMuchBuffered);
                self.output.summary.skip(Skip::TooMuchBuffered, 1);
            }
        }
    }

    fn sorted_by<K: Ord>(&self, key: impl Fn(&Connection) -> K) -> Vec<Ends> {
        let mut all: Vec<_> = self.table.iter().map(|(ends, found)| (key(found), *ends)).collect();
        all.sort_unstable();
        all.into_iter().map(|(_, ends)| ends).collect()
    }

    fn evict(&mut self, ends: &Ends, cause: MissingTraffic) {
        if let Some(found) = self.table.get_mut(ends)
            && (found.conversation.is_in_exchange() || found.tcp.buffered_bytes() > 0)
        {
            found.conversation.lose(cause, &mut self.output);
        }
        self.remove(ends);
    }

    fn remove(&mut self, ends: &Ends) {
        if let Some(mut connection) = self.table.remove(ends) {
            self.buffered_bytes -= connection.buffered_bytes();
            connection.end(&mut self.output);
            connection.conversation.add_to_summary(&mut self.output);
        }
    }
}

impl Connection {
    fn buffered_bytes(&self) -> usize {
        self.tcp.buffered_bytes() + self.conversation.buffered_bytes()
    }

    /// Yields or counts all that is buffered, and frees it.
    fn end(&mut self, output: &mut ReplayOutput) {
        self.tcp.flush(&mut |side, event| self.conversation.take(side, event, output));
        self.tcp.end();
        self.conversation.end(output);
    }
}
