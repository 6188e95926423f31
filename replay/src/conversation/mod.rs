//! Finds Kafka's frames in the two streams of a connection, and pairs them.

mod framer;
mod loss;
mod pending;
mod recognize;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use kafka08_protocol::{DecodeError, Limits, Request, Response, frame_len};

use self::framer::{Framer, SIZE_BYTES};
use self::loss::Losses;
use self::pending::{Pending, PendingRequest};
use self::recognize::{
    ReplyHead, RequestHead, has_newer_request_body, lists_topics, passes_for_newer_request,
    starts_fetch_reply,
};
use crate::clients::{ConnectionNotes, Tally};
use crate::tcp::{Side, StreamEvent};
use crate::{Error, Exchange, MissingTraffic, Reply, Skip, Summary};

/// The exchanges, errors and counts that all connections have produced.
#[derive(Default)]
pub(crate) struct ReplayOutput {
    pub(crate) queue: VecDeque<Result<Exchange, Error>>,
    pub(crate) summary: Summary,
    /// Present if clients are being listed.
    pub(crate) tally: Option<Tally>,
    /// The buffer capacity that all connections keep for reuse between frames.
    kept_bytes: usize,
}

pub(crate) struct Conversation {
    ends: [SocketAddr; 2],
    limits: Limits,
    framers: [Framer; 2],
    /// When the bytes that each side sent last were captured.
    last_times: [Duration; 2],
    /// Known from the handshake or the first request. Until then both sides are searched for one.
    client: Option<Side>,
    is_kafka: bool,
    pending: Pending,
    missing: u64,
    losses: Losses,
    notes: ConnectionNotes,
}

impl ReplayOutput {
    fn tally_request(&mut self, ends: [SocketAddr; 2], frame: &[u8], notes: &mut ConnectionNotes) {
        if let Some(tally) = &mut self.tally {
            tally.add_request(ends, frame, notes);
        }
    }
}

impl Conversation {
    pub(crate) fn new(ends: [SocketAddr; 2], limits: Limits) -> Self {
        let (framers, last_times, client, is_kafka, pending, missing, losses) = Default::default();
        let notes = ConnectionNotes::default();
        Self {
            ends,
            limits,
            framers,
            last_times,
            client,
            is_kafka,
            pending,
            missing,
            losses,
            notes,
        }
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        let framed: usize = self.framers.iter().map(|framer| framer.bytes().len()).sum();
        framed + self.pending.buffered_bytes()
    }

    pub(crate) fn take(&mut self, side: Side, event: StreamEvent<'_>, output: &mut ReplayOutput) {
        match event {
            StreamEvent::Start { is_client } => {
                self.client.get_or_insert(if is_client { side } else { 1 - side });
                self.framers[side].set_aligned(true);
            }
            StreamEvent::Data { time, bytes } => {
                let starts_reply =
                    !self.is_kafka && starts_fetch_reply(bytes, self.limits.max_frame_bytes);
                self.losses.note_data(side, bytes.len(), starts_reply);
                self.notes.note_data(bytes);
                self.framers[side].push(bytes);
                let buffered = self.framers[side].bytes().len();
                self.last_times[side] = time;
                self.read_frames(side, output);
                // A request waits for its reply, and would pin all the memory that it lies in.
                match self.may_be_client(side) {
                    true => self.framers[side].shrink(buffered),
                    false => self.framers[side].keep_or_shrink(buffered, &mut output.kept_bytes),
                }
            }
            StreamEvent::Missing(len) => {
                self.losses.note_hole(side, len, self.framers[side].is_in_frame());
                self.skip_hole(side, len, output);
            }
            StreamEvent::Snapped(len) => {
                self.losses.note_snapped(side);
                self.skip_hole(side, len, output);
            }
            StreamEvent::StartedEarlier if self.awaits_records_from(side) => {
                self.losses.doubt_first_reply();
            }
            // Produce requests hold their records themselves, and Fetch replies need their requests.
            StreamEvent::NeverSeen if !self.is_kafka || self.awaits_records_from(side) => {
                self.losses.add(MissingTraffic::OneDirection);
            }
            StreamEvent::StartedEarlier | StreamEvent::NeverSeen => {}
            StreamEvent::Early(len) => self.framers[side].unframed += len,
        }
        self.report_loss(output);
    }

    fn awaits_records_from(&self, side: Side) -> bool {
        self.client == Some(1 - side) && self.pending.has_fetch()
    }

    /// Abandons unfinished frames, and yields the pending requests as unanswered.
    pub(crate) fn end(&mut self, output: &mut ReplayOutput) {
        for side in [0, 1] {
            self.drop_incomplete_frame(side, u64::MAX, output);
        }
        self.losses.note_first_reply(true);
        self.report_loss(output);
        self.pending.yield_all_unanswered(output);
    }

    /// Reports that traffic is lost, if the connection is Kafka's.
    pub(crate) fn lose(&mut self, cause: MissingTraffic, output: &mut ReplayOutput) {
        self.losses.add(cause);
        self.report_loss(output);
    }

    /// Whether giving up the connection now would lose a frame, or the pairing of a reply.
    pub(crate) fn is_in_exchange(&self) -> bool {
        let is_in_frame =
            |framer: &Framer| framer.is_in_frame() || framer.has_unfinished_candidate();
        !self.pending.is_empty() || self.framers.iter().any(is_in_frame)
    }

    /// Counts the connection in the summary. Only at its end is it certain whether it carried Kafka
    /// traffic.
    pub(crate) fn add_to_summary(&self, output: &mut ReplayOutput) {
        let ReplayOutput { summary, tally, .. } = output;
        let unframed = self.framers.iter().map(|framer| framer.unframed).sum();
        if let Some(tally) = tally
            && (self.is_kafka || unframed > 0 || !self.losses.is_empty())
        {
            tally.end_connection(self.ends, self.client, self.is_kafka, &self.notes);
        }
        if self.is_kafka {
            summary.connections += 1;
            summary.skip(Skip::Unframed, unframed);
            summary.skip(Skip::Missing, self.missing);
        } else {
            summary.skip(Skip::OtherProtocol, (unframed > 0).into());
        }
    }

    fn may_be_client(&self, side: Side) -> bool {
        self.client.is_none_or(|client| client == side)
    }

    fn read_frames(&mut self, side: Side, output: &mut ReplayOutput) {
        let step = if self.may_be_client(side) { Self::next_request } else { Self::next_reply };
        while !self.framers[side].is_waiting() && step(self, side, output).is_some() {}
    }

    /// Deals with what is at the front of the client's stream. `None` if that takes more bytes.
    fn next_request(&mut self, side: Side, output: &mut ReplayOutput) -> Option<()> {
        let (framer, max_len) = (&mut self.framers[side], self.limits.max_frame_bytes);
        let (time, lists_clients) = (self.last_times[side], output.tally.is_some());
        let ends = [self.ends[side], self.ends[1 - side]];
        let has_body = |bytes: &[u8], opens_connection| {
            lists_clients && has_newer_request_body(bytes, opens_connection, max_len)
        };
        if framer.is_aligned() {
            let head = RequestHead::parse(framer.bytes())?;
            let is_request = head.is_plausible()
                && (self.is_kafka || head.names_a_client()? || has_body(framer.bytes(), true));
            framer.set_aligned(is_request);
        }
        let may_be_broker = self.client.is_none();
        let is_start = |bytes: &[u8], starts_segment| {
            let is_likely = RequestHead::parse(bytes)?.is_likely(starts_segment, max_len)?
                || (starts_segment && has_body(bytes, false));
            Some(is_likely && !(may_be_broker && passes_for_newer_request(bytes)))
        };
        if !framer.is_aligned() && !framer.search(is_start) {
            return None;
        }

        let RequestHead { size, key, version, correlation_id, .. } =
            RequestHead::parse(framer.bytes())?;
        let outcome = match frame_len(size, self.limits) {
            Err(cause) => {
                framer.discard(SIZE_BYTES);
                Err(cause)
            }
            Ok(len) if lists_clients && !Request::exists(key, version) => {
                // Such a request is not decoded, so what was recognised of it has to do.
                framer.set_aligned(true);
                let taken = framer.take(SIZE_BYTES + len, |_| Ok::<_, Infallible>(()));
                let Some((frame, _)) = taken else {
                    self.confirm_client(side);
                    return Some(());
                };
                output.tally_request(ends, &frame, &mut self.notes);
                Ok(None)
            }
            Ok(len) if !Request::exists(key, version) => {
                framer.pass(SIZE_BYTES + len);
                output.summary.skip(Skip::Newer { key, version }, 1);
                Ok(None)
            }
            Ok(len) => {
                self.is_kafka |= framer.is_aligned();
                let Some((frame, decoded)) = framer.take(SIZE_BYTES + len, Request::decode) else {
                    return Some(());
                };
                output.tally_request(ends, &frame, &mut self.notes);
                let ([client, broker], reply) = (ends, None);
                decoded.map(|(header, request)| {
                    Some(Exchange { time, client, broker, header, request, frame, reply })
                })
            }
        };
        self.confirm_client(side);
        match outcome {
            Ok(exchange) => self.pending.push(PendingRequest { correlation_id, exchange }, output),
            Err(cause) => self.report(side, cause, output),
        }
        Some(())
    }

    fn confirm_client(&mut self, side: Side) {
        if self.client.replace(side).is_none() {
            // The other side was also being searched for a request, and may be buffering a false
            // candidate.
            self.framers[1 - side].set_aligned(false);
        }
        self.is_kafka = true;
    }

    /// Deals with what is at the front of the broker's stream. `None` if that takes more bytes.
    fn next_reply(&mut self, side: Side, output: &mut ReplayOutput) -> Option<()> {
        let (framer, pending) = (&mut self.framers[side], &self.pending);
        let (time, max_len) = (self.last_times[side], self.limits.max_frame_bytes);
        if !self.is_kafka || (pending.is_empty() && !framer.is_aligned()) {
            framer.discard(framer.bytes().len());
            return None;
        }
        let is_start = |bytes: &[u8], starts_segment: bool| {
            let head = ReplyHead::parse(bytes)?;
            if !head.has_size_within(max_len) || !(starts_segment || head.starts_topics()?) {
                return Some(false);
            }
            match pending.find(head.correlation_id, true) {
                Some((_, Some(api))) if lists_topics(api) => head.starts_topics(),
                asked => Some(asked.is_some() && starts_segment),
            }
        };
        if !framer.is_aligned() && !framer.search(is_start) {
            return None;
        }

        let total = match frame_len(*framer.bytes().first_chunk()?, self.limits) {
            Ok(len) => SIZE_BYTES + len,
            Err(cause) => {
                framer.discard(SIZE_BYTES);
                // With no reply due, these bytes are something else, such as a SASL token.
                if !pending.is_empty() {
                    self.report(side, cause, output);
                }
                return Some(());
            }
        };
        let id = ReplyHead::parse(framer.bytes())?.correlation_id;
        let found = pending.find(id, !framer.is_aligned());
        if let Some((index, _)) = found {
            self.losses.note_first_reply(index > 0);
        }
        match found {
            None => {
                framer.pass(total);
                output.summary.skip(Skip::Unpaired, 1);
            }
            Some((index, None)) => {
                framer.pass(total);
                self.pending.answer(index, None, output);
            }
            Some((index, Some(api))) => {
                if let Some((frame, decoded)) = framer.take(total, |f| Response::decode(api, f)) {
                    let decoded = decoded.map_err(|cause| self.report(side, cause, output));
                    let response = decoded.ok().map(|(_, response)| response);
                    self.pending.answer(index, Some(Reply { time, response, frame }), output);
                }
            }
        }
        Some(())
    }

    /// Goes on after `len` bytes that the capture lacks.
    fn skip_hole(&mut self, side: Side, len: u64, output: &mut ReplayOutput) {
        self.report_loss(output);
        self.missing += len;
        self.drop_incomplete_frame(side, len, output);
        // With holes on both sides, the next reply may be to a request that was lost.
        if self.pending.reuses_ids()
            && !self.framers[1 - side].is_aligned()
            && self.client == Some(side)
        {
            self.pending.yield_all_unanswered(output);
        }
    }

    fn report_loss(&mut self, output: &mut ReplayOutput) {
        if let Some(cause) = self.losses.take_due(self.is_kafka) {
            let time = self.last_times[0].max(self.last_times[1]);
            output.queue.push_back(Err(Error::Incomplete { time, ends: self.ends, cause }));
        }
    }

    /// Drops the frame that a hole of `len` bytes falls into.
    fn drop_incomplete_frame(&mut self, side: Side, len: u64, output: &mut ReplayOutput) {
        let buffered = self.framers[side].bytes().len();
        // The frame may have been a false candidate, with complete frames after its start.
        while self.framers[side].has_unfinished_candidate() {
            self.framers[side].discard(1);
            self.read_frames(side, output);
            // The replies to such requests were missed, and later replies could be mistaken for
            // theirs.
            if self.client == Some(side) && self.pending.reuses_ids() {
                self.pending.yield_all_unanswered(output);
            }
        }
        let framer = &mut self.framers[side];
        if self.is_kafka && framer.is_in_frame() {
            output.summary.skip(Skip::Incomplete, 1);
            if self.client == Some(side) {
                let start = framer.bytes().get(SIZE_BYTES..).unwrap_or_default();
                output.tally_request(
                    [self.ends[side], self.ends[1 - side]],
                    start,
                    &mut self.notes,
                );
            }
            let head = ReplyHead::parse(framer.bytes()).filter(|_| self.client != Some(side));
            if let Some((index, _)) = head.and_then(|h| self.pending.find(h.correlation_id, false))
            {
                self.pending.answer(index, None, output);
            }
        }
        framer.skip_gap(len);
        framer.release_kept(buffered, &mut output.kept_bytes);
    }

    fn report(&self, side: Side, cause: DecodeError, output: &mut ReplayOutput) {
        output.summary.skip(Skip::Unreadable, 1);
        let (time, from, to) = (self.last_times[side], self.ends[side], self.ends[1 - side]);
        output.queue.push_back(Err(Error::Frame { time, from, to, cause: cause.into() }));
    }
}
