//! The iterator over a capture's exchanges.

use std::collections::VecDeque;
use std::io::Read;
use std::path::PathBuf;

use crate::clients::Tally;
use crate::connections::Connections;
use crate::{CaptureReader, Clients, Error, Exchange, Options, Skip, Summary};

/// The exchanges of a capture, in the order in which they end. Several inputs are the consecutive
/// files of one capture: a connection goes on from each into the next.
///
/// Iteration goes on after an error.
#[derive(derive_more::Debug)]
#[debug("Replay {{ summary: {:?}, .. }}", self.summary())]
#[must_use]
pub struct Replay {
    inputs: VecDeque<Input>,
    current: Option<CaptureReader>,
    pub(crate) connections: Connections,
}

/// Opens a file when its turn comes, since a rotated capture may have thousands.
type Input = Box<dyn FnOnce() -> Result<CaptureReader, Error> + Send>;

impl Replay {
    /// A replay with no inputs yet.
    pub fn new(options: Options) -> Self {
        Self { inputs: VecDeque::new(), current: None, connections: Connections::new(options) }
    }

    /// Adds a file.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        self.inputs.push_back(Box::new(move || CaptureReader::open(path)));
        self
    }

    /// Adds a pipe or any other reader, which errors call `name`.
    pub fn reader(mut self, name: impl Into<String>, input: impl Read + Send + 'static) -> Self {
        let name = name.into();
        self.inputs.push_back(Box::new(move || CaptureReader::new(&name, input)));
        self
    }

    /// Lists who sends the requests that are still unread, in place of their exchanges.
    pub fn clients(self) -> Clients {
        Clients::new(self)
    }

    /// What has been read and skipped so far.
    pub fn summary(&self) -> &Summary {
        &self.connections.output.summary
    }
}

impl Iterator for Replay {
    type Item = Result<Exchange, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.connections.output.queue.is_empty() {
            if self.connections.output.tally.as_ref().is_some_and(Tally::is_full) {
                break;
            }
            let Some(reader) = &mut self.current else {
                match self.inputs.pop_front().map(|open| open()) {
                    Some(Ok(reader)) => self.current = Some(reader),
                    Some(Err(error)) => return Some(Err(error)),
                    None => {
                        self.connections.finish();
                        break;
                    }
                }
                continue;
            };
            match reader.next_packet() {
                Ok(Some(packet)) => self.connections.push(&packet),
                end => {
                    let output = &mut self.connections.output;
                    output.queue.extend(end.err().map(Err));
                    output.summary.cut_files.extend(reader.is_cut.then(|| reader.name.clone()));
                    output.summary.skip(Skip::UnknownBlock, reader.unknown_blocks);
                    self.current = None;
                }
            }
        }
        self.connections.output.queue.pop_front()
    }
}
