//! The iterator over a capture's exchanges.

use std::collections::VecDeque;
use std::io::Read;
use std::path::PathBuf;

use crate::connections::Connections;
use crate::{CaptureReader, Error, Exchange, Options, Skip, Summary};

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
    connections: Connections,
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

    /// What has been read and skipped so far.
    pub fn summary(&self) -> &Summary {
        &self.connections.output.summary
    }

    /// Processes one packet, or moves to the next file. Returns false at the end of the last file.
    fn advance(&mut self) -> Result<bool, Error> {
        let Some(reader) = &mut self.current else {
            self.current = self.inputs.pop_front().map(|open| open()).transpose()?;
            return Ok(self.current.is_some());
        };
        let outcome = match reader.next_packet() {
            Ok(Some(packet)) => {
                self.connections.push(&packet);
                return Ok(true);
            }
            Ok(None) => Ok(true),
            Err(error) => Err(error),
        };
        let summary = &mut self.connections.output.summary;
        summary.cut_files.extend(reader.is_cut.then(|| reader.name.clone()));
        summary.skip(Skip::UnknownBlock, reader.unknown_blocks);
        self.current = None;
        outcome
    }
}

impl Iterator for Replay {
    type Item = Result<Exchange, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.connections.output.queue.is_empty() {
            match self.advance() {
                Ok(true) => {}
                Ok(false) => {
                    self.connections.finish();
                    break;
                }
                Err(error) => return Some(Err(error)),
            }
        }
        self.connections.output.queue.pop_front()
    }
}
