//! Reads the messages of one partition, and assigns their offsets.

use std::sync::Arc;

use kafka08_protocol::{Limits, Message, MessageError, MessageSet};

/// One partition's messages from one frame, or from a broker's log file.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Batch {
    /// The topic.
    pub topic: Arc<str>,
    /// The partition.
    pub partition: i32,
    /// The messages as they were sent or stored. They are unchecked, and the last may be partial.
    pub messages: MessageSet,
    pub(crate) numbering: Numbering,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Numbering {
    /// The messages carry their own offsets. Those below this offset were not requested, and are
    /// skipped.
    Stored { from: i64 },
    /// The broker numbered them from this offset, if it is known.
    Produced { first: Option<i64> },
}

impl Batch {
    /// Verifies and decompresses the messages, and calls `visit` with each message or with the
    /// error that replaces it. Stops when `visit` returns an error. A partial message at the end is
    /// normal, and is ignored.
    pub fn read<E>(
        &self,
        limits: Limits,
        mut visit: impl FnMut(Result<Message<'_>, MessageError>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (runs, mut next) = match self.numbering {
            Numbering::Stored { from } => {
                (self.messages.unpack(limits).within(from..i64::MAX), None)
            }
            Numbering::Produced { first } => (self.messages.unpack(limits), first),
        };
        for run in runs {
            match run {
                Ok(run) => run.iter().try_for_each(|mut message| {
                    if let Numbering::Produced { .. } = self.numbering {
                        message.offset = next.unwrap_or(-1);
                        next = next.and_then(|offset| offset.checked_add(1));
                    }
                    visit(Ok(message))
                })?,
                Err(error) => {
                    // The unreadable entry may have held any number of messages, so later offsets
                    // are unknown.
                    next = None;
                    visit(Err(error))?;
                }
            }
        }
        Ok(())
    }
}
