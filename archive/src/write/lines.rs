//! Turns records into the bytes of a file of lines.

use std::io::{self, Read, Write};
use std::mem;
use std::path::Path;
use std::sync::Arc;

use crate::compress::pool::OrderedJobs;
use kafka08_client::{Chunk, Record};

use crate::compress::gzip::{self, GzipLevel};
use crate::error::Context;
use crate::{Compression, Result, Written, json_lines};

/// Small enough to still be in the processor's cache when the kernel copies it.
const BUFFER_BYTES: usize = 256 << 10;

type Append = Arc<dyn Fn(&Record<'_>, &mut Vec<u8>) + Send + Sync>;

#[derive(Clone)]
pub(super) struct Format {
    /// Adds one record to a buffer.
    pub(super) append: Append,
    pub(super) compression: Compression,
    pub(super) gzip_level: GzipLevel,
}

impl Default for Format {
    fn default() -> Self {
        let append = Arc::new(json_lines::write);
        Self { append, compression: Compression::None, gzip_level: GzipLevel::default() }
    }
}

impl Format {
    /// Writes `chunks` to `out`, which errors call `path`.
    pub(super) fn write(
        &self,
        chunks: impl Iterator<Item = Result<Chunk>>,
        out: &mut impl Write,
        path: &Path,
    ) -> Result<Written> {
        match self.compression {
            Compression::None => {
                self.encode(chunks, |bytes| out.write_all(bytes).context("write", path))
            }
            Compression::Gzip => {
                // Each buffer becomes a gzip member of its own. Members in a row are one gzip file.
                let mut members = OrderedJobs::new().context("write", path)?;
                let (level, under_way) = (self.gzip_level.get().into(), 2 * members.threads());
                let mut write = |member: io::Result<Vec<u8>>| out.write_all(&member?);
                let written = self.encode(chunks, |bytes| {
                    let buffer = mem::replace(bytes, Vec::with_capacity(bytes.capacity()));
                    members.start(move || gzip::compress(&buffer, level));
                    members.finish_all_but(under_way, &mut write).context("write", path)
                })?;
                members.finish_all_but(0, write).context("write", path).map(|()| written)
            }
        }
    }

    /// Whether `text`, which is already decompressed, is exactly what `chunks` would be written as.
    pub(super) fn matches(
        &self,
        chunks: impl Iterator<Item = Result<Chunk>>,
        mut text: impl Read,
        path: &Path,
    ) -> Result<bool> {
        let (mut found, mut is_same) = (Vec::new(), true);
        let mut compare = |expected: &[u8], len: usize| {
            found.clear();
            text.by_ref().take(len as u64).read_to_end(&mut found).context("read", path)?;
            is_same &= found == expected;
            Ok(())
        };
        self.encode(chunks, |bytes| compare(bytes, bytes.len()))?;
        // The file must end here.
        compare(&[], 1)?;
        Ok(is_same)
    }

    /// Formats the records, and passes the text to `emit` a buffer at a time.
    fn encode(
        &self,
        chunks: impl Iterator<Item = Result<Chunk>>,
        mut emit: impl FnMut(&mut Vec<u8>) -> Result<()>,
    ) -> Result<Written> {
        let (mut buffer, mut written) = (Vec::new(), Written::default());
        for chunk in chunks {
            let chunk = chunk?;
            written.add_chunk(&chunk);
            for record in chunk.records() {
                (self.append)(&record, &mut buffer);
                if buffer.len() >= BUFFER_BYTES {
                    emit(&mut buffer)?;
                    buffer.clear();
                }
            }
        }
        emit(&mut buffer)?;
        Ok(written)
    }
}
