//! Puts one connection's segments in order: within each direction by sequence number, and across
//! the two by acknowledgement, so that no reply comes out before its request.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::capture::Segment;

/// How long to wait for missing bytes that the receiver has acknowledged. They will never be
/// retransmitted, so either they are slightly out of order in the capture, or the capture dropped
/// them.
const REORDERING: ReorderLimit = ReorderLimit { time: Duration::from_secs(1), packets: 256 };
/// How long to wait for other bytes, which may yet be retransmitted.
const RETRANSMISSION: ReorderLimit =
    ReorderLimit { time: Duration::from_secs(60), packets: u64::MAX };
/// More than a TCP window holds under Linux's default settings.
const MAX_HELD_BYTES: usize = 16 << 20;
/// The memory that a held segment takes in addition to its payload.
const HELD_OVERHEAD: usize = 128;
/// A sequence number this far from the expected one belongs to a new connection.
const MAX_JUMP: u32 = 1 << 27;

/// One end of a connection, as 0 or 1.
pub(crate) type Side = usize;

/// The next event in one side's reassembled stream.
pub(crate) enum StreamEvent<'a> {
    /// The handshake: what follows is the start of the stream.
    Start {
        is_client: bool,
    },
    Data {
        time: Duration,
        bytes: &'a [u8],
    },
    /// This many bytes are missing from the capture.
    Missing(u64),
    /// The snapshot length cut this many bytes off a packet.
    Snapped(u64),
    /// Without a handshake: bytes before the first that is delivered were acknowledged during the
    /// capture. They may have been sent before it began.
    StartedEarlier,
    /// At the end: bytes were acknowledged, but the capture has none at all from this side.
    NeverSeen,
    /// This many bytes arrived that precede the point where reassembly started.
    Early(u64),
}

#[derive(Default)]
pub(crate) struct Tcp {
    streams: [Stream; 2],
    packets: u64,
}

/// What one side sends. Positions are sequence numbers that do not wrap.
#[derive(Default)]
struct Stream {
    first: Option<i64>,
    next: i64,
    /// The latest acknowledgement from the other side.
    acked: Option<u32>,
    first_acked: Option<u32>,
    held: BTreeMap<i64, HeldSegment>,
    held_bytes: usize,
    has_ended: bool,
}

struct HeldSegment {
    /// The segment without its payload, which is stored separately.
    segment: Segment<'static>,
    payload: Vec<u8>,
    arrival: u64,
}

struct ReorderLimit {
    time: Duration,
    packets: u64,
}

impl Tcp {
    /// Whether `segment` belongs to a later connection between the same two ports.
    pub(crate) fn is_superseded_by(&self, side: Side, segment: &Segment<'_>) -> bool {
        let stream = &self.streams[side];
        let Some(first) = stream.first else { return false };
        if segment.syn {
            let reopens = self.has_ended() && segment.ack.is_none();
            return reopens || segment.sequence.wrapping_add(1) != first as u32;
        }
        segment.has_data() && stream.lead(segment.sequence).unsigned_abs() > MAX_JUMP
    }

    pub(crate) fn push(
        &mut self,
        side: Side,
        segment: &Segment<'_>,
        sink: &mut impl FnMut(Side, StreamEvent<'_>),
    ) {
        self.packets += 1;
        let peer = &mut self.streams[1 - side];
        peer.acked = segment.ack.or(peer.acked);
        peer.first_acked = peer.first_acked.or(segment.ack);

        let sequence = segment.sequence.wrapping_add(segment.syn.into());
        let takes_room = segment.has_data() || segment.fin;
        let stream = &mut self.streams[side];
        if stream.first.is_none() && (segment.syn || takes_room) {
            (stream.first, stream.next) = (Some(sequence.into()), sequence.into());
            if segment.syn {
                sink(side, StreamEvent::Start { is_client: segment.ack.is_none() });
            } else if stream.first_acked.is_some_and(|acked| stream.lead(acked) < 0) {
                sink(side, StreamEvent::StartedEarlier);
            }
        }
        if takes_room {
            let position = stream.next + i64::from(stream.lead(sequence));
            let is_repeat = end_of(position, segment) <= stream.next;
            if is_repeat || self.is_due(side, position, segment) {
                self.streams[side].deliver(position, segment, |event| sink(side, event));
            } else {
                self.streams[side].hold(position, segment, self.packets);
            }
        }
        self.deliver_due(Some(segment.time), sink);
    }

    /// Treats every hole as lost, and delivers all held segments.
    pub(crate) fn flush(&mut self, sink: &mut impl FnMut(Side, StreamEvent<'_>)) {
        self.deliver_due(None, sink);
        for (side, stream) in self.streams.iter_mut().enumerate() {
            // Only an acknowledgement shows that a stream's last packets are missing.
            if let Some(end) = stream.undelivered_end(stream.acked).filter(|_| !stream.has_ended) {
                stream.skip_to(end, |event| sink(side, event));
            }
            // A SYN and a FIN are acknowledged as one byte each.
            let acked = stream.acked.zip(stream.first_acked.take());
            if stream.first.is_none()
                && acked.is_some_and(|(last, first)| last.wrapping_sub(first) as i32 > 2)
            {
                sink(side, StreamEvent::NeverSeen);
            }
        }
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.streams.iter().all(|stream| stream.has_ended)
    }

    pub(crate) fn end(&mut self) {
        self.streams.iter_mut().for_each(|stream| stream.has_ended = true);
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.streams.iter().map(|stream| stream.held_bytes).sum()
    }

    /// Delivers the segments that are next in order, and those that have waited too long at `now`.
    /// If `now` is `None`, every segment counts as having waited too long.
    fn deliver_due(&mut self, now: Option<Duration>, sink: &mut impl FnMut(Side, StreamEvent<'_>)) {
        loop {
            let heads = [0, 1].into_iter().filter_map(|side| {
                let (position, held) = self.streams[side].held.first_key_value()?;
                Some((side, *position, held))
            });
            let due = heads.clone().find(|(side, at, held)| self.is_due(*side, *at, &held.segment));
            let overdue = || {
                let overdue = heads.filter(|(side, at, held)| {
                    now.is_none_or(|now| self.is_overdue(*side, *at, held, now))
                });
                overdue.min_by_key(|(.., held)| held.arrival)
            };
            let Some((side, position, held)) = due.or_else(overdue) else { return };

            // Any bytes that either side sent before this segment, and that are not held, are lost.
            let (peer, ack) = (&self.streams[1 - side], held.segment.ack);
            let peer_end = peer.undelivered_end(ack).map_or(peer.next, |acked| {
                peer.held.keys().next().map_or(acked, |held| acked.min(*held))
            });
            let peer_next = peer.next;
            let stream = &mut self.streams[side];
            if position > stream.next {
                // Skip only the acknowledged part of the hole. The rest may still be retransmitted.
                let end =
                    stream.undelivered_end(stream.acked).map_or(position, |end| end.min(position));
                stream.skip_to(end, |event| sink(side, event));
            } else if peer_end > peer_next {
                self.streams[1 - side].skip_to(peer_end, |event| sink(1 - side, event));
            } else {
                stream.release(|event| sink(side, event));
            }
        }
    }

    /// Whether all that was sent before `segment`, by either side, has been delivered.
    fn is_due(&self, side: Side, position: i64, segment: &Segment<'_>) -> bool {
        position <= self.streams[side].next && !self.streams[1 - side].lacks(segment.ack)
    }

    fn is_overdue(&self, side: Side, position: i64, held: &HeldSegment, now: Duration) -> bool {
        let stream = &self.streams[side];
        let may_be_resent = position > stream.next && !stream.lacks(stream.acked);
        let limit = if may_be_resent { RETRANSMISSION } else { REORDERING };
        stream.held_bytes > MAX_HELD_BYTES
            || now.saturating_sub(held.segment.time) > limit.time
            || self.packets - held.arrival > limit.packets
    }
}

impl Stream {
    /// How far `sequence` is ahead of the next byte to deliver.
    fn lead(&self, sequence: u32) -> i32 {
        sequence.wrapping_sub(self.next as u32) as i32
    }

    /// Whether `ack` covers bytes that have not been delivered.
    fn lacks(&self, ack: Option<u32>) -> bool {
        self.undelivered_end(ack).is_some()
    }

    /// The position at which those bytes end, if there are any.
    fn undelivered_end(&self, ack: Option<u32>) -> Option<i64> {
        let lead = self.lead(ack?);
        (self.first.is_some() && lead > 0).then(|| self.next + i64::from(lead))
    }

    fn skip_to(&mut self, position: i64, mut sink: impl FnMut(StreamEvent<'_>)) {
        if position > self.next {
            sink(StreamEvent::Missing(position.abs_diff(self.next)));
            self.next = position;
        }
    }

    fn hold(&mut self, position: i64, segment: &Segment<'_>, arrival: u64) {
        let worth = |payload: &[u8], segment: &Segment<'_>| (payload.len(), segment.fin);
        if let Some(held) = self.held.get(&position) {
            if worth(&held.payload, &held.segment) >= worth(segment.payload, segment) {
                return;
            }
            self.held_bytes -= held.payload.len() + HELD_OVERHEAD;
        }
        self.held_bytes += segment.payload.len() + HELD_OVERHEAD;
        let (payload, segment) = (segment.payload.to_vec(), Segment { payload: &[], ..*segment });
        self.held.insert(position, HeldSegment { segment, payload, arrival });
    }

    fn release(&mut self, sink: impl FnMut(StreamEvent<'_>)) {
        if let Some((position, HeldSegment { segment, payload, .. })) = self.held.pop_first() {
            self.held_bytes -= payload.len() + HELD_OVERHEAD;
            self.deliver(position, &Segment { payload: &payload, ..segment }, sink);
        }
    }

    /// Delivers the new bytes of a segment that starts at or before the next expected byte.
    fn deliver(
        &mut self,
        position: i64,
        segment: &Segment<'_>,
        mut sink: impl FnMut(StreamEvent<'_>),
    ) {
        let captured_end = position + segment.payload.len() as i64;
        if let Some(first) = self.first.filter(|first| position < *first) {
            sink(StreamEvent::Early(captured_end.min(first).abs_diff(position)));
        }
        if captured_end > self.next {
            let bytes = &segment.payload[(self.next - position) as usize..];
            sink(StreamEvent::Data { time: segment.time, bytes });
            self.next = captured_end;
        }
        let sent_end = captured_end + segment.snapped as i64;
        if sent_end > self.next {
            sink(StreamEvent::Snapped(sent_end.abs_diff(self.next)));
        }
        self.next = self.next.max(end_of(position, segment));
        self.has_ended |= segment.fin;
    }
}

/// A FIN takes up a sequence number too.
fn end_of(position: i64, segment: &Segment<'_>) -> i64 {
    position + (segment.payload.len() + segment.snapped) as i64 + i64::from(segment.fin)
}
