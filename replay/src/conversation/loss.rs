//! Decides whether a connection lacks Kafka traffic that was sent while it was being captured.

use crate::MissingTraffic;
use crate::tcp::Side;

/// A packet that is cut to fewer bytes of data may be too short to be recognised as a request.
const RECOGNISABLE_BYTES: usize = 300;

#[derive(Default)]
pub(super) struct Losses {
    /// The first loss.
    cause: Option<MissingTraffic>,
    is_reported: bool,
    /// Whether the connection may be Kafka's although no request of it was found.
    resembles_kafka: bool,
    /// For each side, whether one sequence number is missing after a frame. That is a dropped FIN,
    /// unless data follows.
    may_lack_fin: [bool; 2],
    /// The length of each side's latest data.
    last_lens: [usize; 2],
    /// Whether the reply to the first Fetch may have begun in bytes that are missing.
    may_lack_first_reply: bool,
}

impl Losses {
    pub(super) fn add(&mut self, cause: MissingTraffic) {
        self.cause.get_or_insert(cause);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.cause.is_none()
    }

    pub(super) fn note_data(&mut self, side: Side, len: usize, starts_reply: bool) {
        if std::mem::take(&mut self.may_lack_fin[side]) {
            self.add(MissingTraffic::Dropped);
        }
        self.last_lens[side] = len;
        self.resembles_kafka |= starts_reply;
    }

    pub(super) fn note_hole(&mut self, side: Side, len: u64, is_in_frame: bool) {
        match len == 1 && !is_in_frame {
            true => self.may_lack_fin[side] = true,
            false => self.add(MissingTraffic::Dropped),
        }
    }

    pub(super) fn note_snapped(&mut self, side: Side) {
        self.resembles_kafka |= std::mem::take(&mut self.last_lens[side]) < RECOGNISABLE_BYTES;
        self.add(MissingTraffic::Snapped);
    }

    /// The broker's stream is missing bytes at its start, and a Fetch awaits its reply. The bytes may
    /// also belong to an earlier reply, from before the capture.
    pub(super) fn doubt_first_reply(&mut self) {
        self.may_lack_first_reply = true;
    }

    /// Settles that doubt, once the oldest request has its reply or is known to get none.
    pub(super) fn note_first_reply(&mut self, is_missing: bool) {
        if std::mem::take(&mut self.may_lack_first_reply) && is_missing {
            self.add(MissingTraffic::Dropped);
        }
    }

    /// The loss to report now. A connection has at most one.
    pub(super) fn take_due(&mut self, is_kafka: bool) -> Option<MissingTraffic> {
        let due = self.cause.filter(|_| !self.is_reported && (is_kafka || self.resembles_kafka));
        self.is_reported |= due.is_some();
        due
    }
}
