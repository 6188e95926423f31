//! The requests of one connection that await their replies, which a broker sends in order.

use std::collections::VecDeque;

use kafka08_protocol::ApiKey;

use super::Findings;
use crate::{Exchange, Reply};

/// A broker reads one request at a time, so no more can wait behind it than socket buffers hold.
/// Past either bound, replies are not being captured.
const MAX_BYTES: usize = 16 << 20;
const MAX_REQUESTS: usize = 4096;

#[derive(Default)]
pub(super) struct Pending {
    queue: VecDeque<Asked>,
    bytes: usize,
    /// The ids of the last two requests.
    last_ids: [i32; 2],
}

pub(super) struct Asked {
    pub(super) correlation_id: i32,
    /// `None` for a request of a newer Kafka.
    pub(super) exchange: Option<Exchange>,
}

impl Pending {
    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Whether ids fail to tell this client's requests apart.
    pub(super) fn reuses_ids(&self) -> bool {
        self.last_ids[0] == self.last_ids[1]
    }

    pub(super) fn buffered_bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn push(&mut self, asked: Asked, findings: &mut Findings) {
        while self.bytes_behind_first() > MAX_BYTES || self.queue.len() >= MAX_REQUESTS {
            self.pop(None, findings);
        }
        self.last_ids = [self.last_ids[1], asked.correlation_id];
        self.bytes += asked.bytes();
        self.queue.push_back(asked);
        self.pop_those_without_reply(findings);
    }

    /// The place and kind of the request that a reply answers. Some clients use one id for all
    /// and wait for each reply; if replies may have been missed, theirs is the latest request.
    pub(super) fn find(&self, id: i32, may_have_missed: bool) -> Option<(usize, Option<ApiKey>)> {
        let is_match = |asked: &Asked| {
            // A ConsumerMetadata that fails inside the broker is answered with id 0.
            let has_lost_id = id == 0 && asked.api() == Some(ApiKey::ConsumerMetadata);
            (asked.correlation_id == id || has_lost_id) && asked.expects_reply()
        };
        let mut queue = self.queue.iter();
        let index =
            if may_have_missed { queue.rposition(is_match) } else { queue.position(is_match) };
        index.map(|index| (index, self.queue[index].api()))
    }

    /// Yields the request at `index` with `reply`, after those before it, which will get none.
    pub(super) fn answer(&mut self, index: usize, reply: Option<Reply>, findings: &mut Findings) {
        (0..index).for_each(|_| self.pop(None, findings));
        self.pop(reply, findings);
        self.pop_those_without_reply(findings);
    }

    pub(super) fn give_up(&mut self, findings: &mut Findings) {
        (0..self.queue.len()).for_each(|_| self.pop(None, findings));
        self.queue = VecDeque::new();
    }

    fn bytes_behind_first(&self) -> usize {
        self.bytes - self.queue.front().map_or(0, Asked::bytes)
    }

    fn pop_those_without_reply(&mut self, findings: &mut Findings) {
        while self.queue.front().is_some_and(|asked| !asked.expects_reply()) {
            self.pop(None, findings);
        }
    }

    fn pop(&mut self, reply: Option<Reply>, findings: &mut Findings) {
        let Some(asked) = self.queue.pop_front() else { return };
        self.bytes -= asked.bytes();
        // No limit counts the empty places.
        if self.queue.len() < self.queue.capacity() / 8 {
            self.queue.shrink_to(self.queue.len() * 2);
        }
        let is_unanswered = asked.expects_reply() && reply.is_none();
        if let Some(exchange) = asked.exchange {
            findings.summary.exchanges += 1;
            findings.summary.unanswered += u64::from(is_unanswered);
            findings.queue.push_back(Ok(Exchange { reply, ..exchange }));
        }
    }
}

impl Asked {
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
        let (mut pending, findings) = (Pending::default(), &mut Findings::default());
        for correlation_id in 0..MAX_REQUESTS as i32 {
            pending.push(Asked { correlation_id, exchange: None }, findings);
        }
        pending.answer(MAX_REQUESTS - 1, None, findings);
        assert!(pending.is_empty() && pending.queue.capacity() < 8);
    }
}
