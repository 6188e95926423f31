//! Compresses one file on all cores.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::num::NonZero;
use std::panic::resume_unwind;
use std::thread::{self, Scope, ScopedJoinHandle};

use kafka08_protocol::Codec;

/// Makes a gzip member of each piece, on a thread of its own. Members in a row are one gzip file.
pub(crate) struct ParallelGzip<'scope, 'env> {
    scope: &'scope Scope<'scope, 'env>,
    /// In the order of the file.
    running: VecDeque<ScopedJoinHandle<'scope, Vec<u8>>>,
    cores: usize,
}

impl<'scope, 'env> ParallelGzip<'scope, 'env> {
    pub(crate) fn new(scope: &'scope Scope<'scope, 'env>) -> Self {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        Self { scope, running: VecDeque::new(), cores }
    }

    /// Starts on `piece`, and writes earlier ones to `out` if all cores are taken.
    pub(crate) fn push(&mut self, piece: Vec<u8>, out: &mut impl Write) -> io::Result<()> {
        let compress = move || Codec::Gzip.compress(&piece);
        self.running.push_back(thread::Builder::new().spawn_scoped(self.scope, compress)?);
        self.write_until(self.cores, out)
    }

    pub(crate) fn finish(mut self, out: &mut impl Write) -> io::Result<()> {
        self.write_until(0, out)
    }

    fn write_until(&mut self, left: usize, out: &mut impl Write) -> io::Result<()> {
        while self.running.len() > left
            && let Some(oldest) = self.running.pop_front()
        {
            out.write_all(&oldest.join().unwrap_or_else(|panic| resume_unwind(panic)))?;
        }
        Ok(())
    }
}
