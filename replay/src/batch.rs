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
        let (mut numbering, runs) = (self.numbering, self.messages.unpack(limits));
        let runs = match numbering {
            Numbering::Stored { from } => runs.within(from..i64::MAX),
            Numbering::Produced { .. } => runs,
        };
        for run in runs {
            match run {
                Ok(run) => run.iter().try_for_each(|mut message| {
                    message.offset = numbering.next(message.offset);
                    visit(Ok(message))
                })?,
                Err(error) => {
                    if let Numbering::Produced { first } = &mut numbering {
                        // The unreadable entry may have held any number of messages, so later
                        // offsets are unknown.
                        *first = None;
                    }
                    visit(Err(error))?;
                }
            }
        }
        Ok(())
    }
}

impl Numbering {
    fn next(&mut self, carried: i64) -> i64 {
        match self {
            Self::Stored { .. } => carried,
            Self::Produced { first } => {
                let following = first.and_then(|offset| offset.checked_add(1));
                std::mem::replace(first, following).unwrap_or(-1)
            }
        }
    }
}
