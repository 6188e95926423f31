//! Reads the intact records of one segment, and names what lies between them.

use std::io::Read;
use std::sync::Arc;

use kafka08_protocol::{Limits, MessageErrorKind, MessageSet, Messages};

use super::finding::{Cause, Damage, Salvaged, Visit};
use super::lookahead::{Expected, Lookahead};
use super::scanner::{Scanner, Tail};
use crate::Error;

/// Uncompressed entries are passed on in runs of about this size.
const RUN_BYTES: usize = 256 << 10;

/// A segment, and what is known of it from outside.
pub(super) struct Segment {
    pub(super) file: String,
    pub(super) topic: Arc<str>,
    pub(super) partition: i32,
    /// The offset in its name.
    pub(super) base: Option<i64>,
    /// The offset in the name of the next segment.
    pub(super) end: Option<i64>,
    /// For a partition's last segment, the offset that the broker's checkpoints say it reached.
    pub(super) checkpoint: Option<i64>,
}

/// What reading a segment showed.
#[derive(Default)]
pub(super) struct Outcome {
    /// The offset after its last record. `None` if a loss at its end has been reported.
    pub(super) next: Option<i64>,
    /// The last offset before which intact entries leave some out, as compaction does.
    pub(super) last_jump: Option<i64>,
    pub(super) is_damaged: bool,
}

struct Progress<'a> {
    segment: &'a Segment,
    limits: Limits,
    outcome: Outcome,
    /// The position after the last entry that was read.
    read_until: u64,
    /// What is wrong at `read_until`.
    damage: Option<Cause>,
}

impl Segment {
    pub(super) fn read<E>(
        &self,
        input: impl Read,
        limits: Limits,
        visit: Visit<'_, E>,
    ) -> Result<Outcome, E> {
        let scanner = Scanner::new(input, limits.max_frame_bytes, self.base.unwrap_or(0));
        let mut entries = Lookahead::new(scanner);
        let outcome = Outcome { next: self.base, ..Outcome::default() };
        let mut progress = Progress { segment: self, limits, outcome, read_until: 0, damage: None };
        // Adjacent uncompressed entries that fit, and that have not been passed on.
        let (mut run_at, mut run_len, mut run_next) = (0, 0, None);
        while let Some(mut entry) = entries.pop() {
            let fits = entries.fits(
                &entry,
                &Expected {
                    next: run_next.or(progress.outcome.next),
                    end: self.end,
                    follows_damage: entry.skipped.is_some()
                        || (run_len == 0 && progress.damage.is_some()),
                },
            );
            if !fits || entry.is_wrapper || entry.skipped.is_some() || run_len >= RUN_BYTES {
                progress.unpack(run_at, entries.take_bytes(run_len).freeze().into(), visit)?;
                (run_len, run_next) = (0, None);
            }
            if let Some(cause) = entry.skipped.take() {
                progress.damage.get_or_insert(cause);
            }
            if !fits {
                drop(entries.take_bytes(entry.len));
                progress.fail(MessageErrorKind::OutOfOrder(entry.offset));
            } else if entry.is_wrapper {
                let wrapper = entries.take_bytes(entry.len).freeze().into();
                progress.unpack(entry.position, wrapper, visit)?;
            } else {
                run_at = entry.position - run_len as u64;
                (run_len, run_next) = (run_len + entry.len, Some(entry.offset + 1));
            }
        }
        progress.unpack(run_at, entries.take_bytes(run_len).freeze().into(), visit)?;
        progress.finish(entries.scanner, visit)
    }

    /// The loss of the offsets from `first` up to `end`, where no bytes are to blame.
    pub(super) fn loss(&self, first: Option<i64>, end: Option<i64>, cause: Cause) -> Damage {
        let (topic, partition, file) = (self.topic.clone(), self.partition, self.file.clone());
        Damage { topic, partition, file, bytes: 0..0, first_offset: first, end_offset: end, cause }
    }
}

impl Progress<'_> {
    /// Passes on the records of `entries`, which are one wrapper or only uncompressed entries.
    fn unpack<E>(&mut self, at: u64, entries: MessageSet, visit: Visit<'_, E>) -> Result<(), E> {
        for run in entries.unpack(self.limits).within(i64::MIN..i64::MAX) {
            match run {
                Ok(run) => self.pass_on(at, &run, visit)?,
                Err(error) => self.fail(error.kind),
            }
        }
        Ok(())
    }

    fn pass_on<E>(&mut self, at: u64, messages: &Messages, visit: Visit<'_, E>) -> Result<(), E> {
        let (end, next) = (messages.offsets().end, self.outcome.next);
        let batch = messages.packed().entries().next().and_then(|entry| entry.batch());
        let first_record = || messages.iter().next().map_or(end, |message| message.offset);
        let first = batch.as_ref().map_or_else(first_record, |batch| batch.offsets.start);
        // A follower's first wrapper may begin below the offset at which it started to copy.
        if first < 0 || (self.read_until > 0 && Some(first) < next) {
            self.fail(MessageErrorKind::OutOfOrder(first));
            return Ok(());
        }
        if let Some(cause) = self.damage.take() {
            self.report(at, Some(first), cause, visit)?;
        } else if next.is_some_and(|next| next < first) {
            self.outcome.last_jump = Some(first);
        }
        if end - first > batch.map_or(messages.len() as i64, |it| it.record_count.into()) {
            self.outcome.last_jump = Some(end - 1);
        }
        (self.read_until, self.outcome.next) = (at + messages.packed().len() as u64, Some(end));
        let Segment { topic, partition, .. } = self.segment;
        visit(Salvaged::Records { topic, partition: *partition, messages })
    }

    fn fail(&mut self, kind: MessageErrorKind) {
        self.damage.get_or_insert(Cause::Entry(kind));
    }

    fn report<E>(
        &mut self,
        until: u64,
        end_offset: Option<i64>,
        cause: Cause,
        visit: Visit<'_, E>,
    ) -> Result<(), E> {
        self.outcome.is_damaged = true;
        let loss = self.segment.loss(self.outcome.next, end_offset, cause);
        visit(Salvaged::Lost(Damage { bytes: self.read_until..until, ..loss }))
    }

    fn finish<E>(
        mut self,
        mut scanner: Scanner<impl Read>,
        visit: Visit<'_, E>,
    ) -> Result<Outcome, E> {
        let Segment { file, end, checkpoint, .. } = self.segment;
        let (len, error) = (scanner.position(), scanner.take_error());
        let (bytes, ends_early) = (len - self.read_until, self.outcome.next < end.or(*checkpoint));
        let cause = match (self.damage.take(), scanner.tail) {
            (Some(cause), _) | (None, Tail::Damaged(cause)) => Some(cause),
            _ if error.is_some() => Some(Cause::ReadError),
            (None, Tail::Cut) if ends_early => Some(Cause::Cut),
            (None, Tail::Zeros) if ends_early => Some(Cause::Zeros),
            (None, Tail::Cut) => visit(Salvaged::Cut { file, bytes }).map(|()| None)?,
            (None, Tail::Zeros) => visit(Salvaged::Preallocated { file, bytes }).map(|()| None)?,
            (None, Tail::Nothing) => None,
        };
        if let Some(cause) = error {
            visit(Salvaged::Failed(Error::Io { file: file.clone(), cause }))?;
        }
        if let Some(cause) = cause {
            self.report(len, *end, cause, visit)?;
            self.outcome.next = None;
        }
        Ok(self.outcome)
    }
}
