//! The requests of one connection that await their replies, which a broker sends in order.

use std::collections::VecDeque;

use kafka08_protocol::ApiKey;

use super::ReplayOutput;
use crate::{Exchange, Reply};

/// A broker reads one request at a time, so only as many can queue up as the socket buffers hold.
/// If either limit is exceeded, the capture must be missing the replies.
const MAX_BYTES: usize = 16 << 20;
const MAX_REQUESTS: usize = 4096;

#[derive(Default)]
pub(super) struct Pending {
    queue: VecDeque<PendingRequest>,
    bytes: usize,
    /// The ids of the last two requests.
    last_ids: [i32; 2],
}

pub(super) struct PendingRequest {
    pub(super) correlation_id: i32,
    /// `None` for a request of a newer Kafka.
    pub(super) exchange: Option<Exchange>,
}

impl Pending {
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn has_fetch(&self) -> bool {
        self.queue.iter().any(|pending| pending.api() == Some(ApiKey::Fetch))
    }

    /// Whether this client reuses correlation ids, so that they do not identify its requests.
    pub(super) fn reuses_ids(&self) -> bool {
        self.last_ids[0] == self.last_ids[1]
    }

    pub(super) fn buffered_bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn push(&mut self, pending: PendingRequest, output: &mut ReplayOutput) {
        while self.bytes_behind_first() > MAX_BYTES || self.queue.len() >= MAX_REQUESTS {
            self.pop(None, output);
        }
        self.last_ids = [self.last_ids[1], pending.correlation_id];
        self.bytes += pending.bytes();
        self.queue.push_back(pending);
        self.pop_those_without_reply(output);
    }

    /// The index and API key of the request that a reply answers. Some clients use one correlation
    /// id for every request and wait for each reply. So if replies may have been missed, the latest
    /// matching request is chosen.
    pub(super) fn find(&self, id: i32, may_have_missed: bool) -> Option<(usize, Option<ApiKey>)> {
        let is_match = |pending: &PendingRequest| {
            // A ConsumerMetadata that fails inside the broker is answered with id 0.
            let has_lost_id = id == 0 && pending.api() == Some(ApiKey::ConsumerMetadata);
            (pending.correlation_id == id || has_lost_id) && pending.expects_reply()
        };
        let mut queue = self.queue.iter();
        let index =
            if may_have_missed { queue.rposition(is_match) } else { queue.position(is_match) };
        index.map(|index| (index, self.queue[index].api()))
    }

    /// Yields the request at `index` with `reply`. Earlier requests are yielded first, as
    /// unanswered.
    pub(super) fn answer(&mut self, index: usize, reply: Option<Reply>, output: &mut ReplayOutput) {
        (0..index).for_each(|_| self.pop(None, output));
        self.pop(reply, output);
        self.pop_those_without_reply(output);
    }

    pub(super) fn yield_all_unanswered(&mut self, output: &mut ReplayOutput) {
        (0..self.queue.len()).for_each(|_| self.pop(None, output));
        self.queue = VecDeque::new();
    }

    fn bytes_behind_first(&self) -> usize {
        self.bytes - self.queue.front().map_or(0, PendingRequest::bytes)
    }

    fn pop_those_without_reply(&mut self, output: &mut ReplayOutput) {
        while self.queue.front().is_some_and(|pending| !pending.expects_reply()) {
            self.pop(None, output);
        }
    }

    fn pop(&mut self, reply: Option<Reply>, output: &mut ReplayOutput) {
        let Some(pending) = self.queue.pop_front() else { return };
        self.bytes -= pending.bytes();
        // Spare capacity counts against no memory limit, so release it.
        if self.queue.len() < self.queue.capacity() / 8 {
            self.queue.shrink_to(self.queue.len() * 2);
        }
        let is_unanswered = pending.expects_reply() && reply.is_none();
        if let Some(exchange) = pending.exchange {
            output.summary.exchanges += 1;
            output.summary.unanswered += u64::from(is_unanswered);
            output.queue.push_back(Ok(Exchange { reply, ..exchange }));
        }
    }
}

impl PendingRequest {
    fn api(&self) -> Option<ApiKey> {
        self.exchange.as_ref().map(|exchange| exchange.request.api_key())
    }

    fn expects_reply(&self) -> bool {
        self.exchange.as_ref().is_none_or(|exchange| exchange.request.expects_response())
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.exchange.as_ref().map_or(0, |exchange| exchange.frame.len())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_that_has_emptied_gives_its_memory_back() {
        let (mut pending, output) = (Pending::default(), &mut ReplayOutput::default());
        for correlation_id in 0..MAX_REQUESTS as i32 {
            pending.push(PendingRequest { correlation_id, exchange: None }, output);
        }
        pending.answer(MAX_REQUESTS - 1, None, output);
        assert!(pending.is_empty() && pending.queue.capacity() < 8);
    }
}
