//! The records of one file of JSON lines.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::PathBuf;

use super::table_folders::{TableFolders, refuse_in_folder};
use crate::error::Context;
use crate::json_lines::{self, Line};
use crate::record::{LAST_OFFSET, LocatedRecord};
use crate::{Error, LineLimit, Result};

const READ_BYTES: usize = 128 << 10;

pub(crate) struct Lines {
    path: PathBuf,
    folders: TableFolders,
    /// Whether a line may lack a key, or else why not.
    without_key: Result<(), String>,
    input: BufReader<Box<dyn Read + Send>>,
    buffer: Vec<u8>,
    pub(crate) number: u64,
}

impl Lines {
    pub(crate) fn open(path: PathBuf, file: File) -> Result<Self> {
        let input = json_lines::uncompressed(file).context("read", &path)?;
        let input = BufReader::with_capacity(READ_BYTES, input);
        let (folders, without_key) = (TableFolders::of(&path), refuse_in_folder(&path, "key"));
        Ok(Self { path, folders, without_key, input, buffer: Vec::new(), number: 0 })
    }

    /// Goes to the next line that is not blank, and says whether there is one.
    pub(crate) fn advance(&mut self) -> Result<bool> {
        loop {
            self.number += 1;
            match self.read_line() {
                Err(error) if error.kind() == io::ErrorKind::FileTooLarge => {
                    self.buffer = Vec::new();
                    return Err(self.error(error.to_string()));
                }
                read => read.context("read", &self.path)?,
            }
            if self.buffer.is_empty() || !json_lines::is_blank(&self.buffer) {
                return Ok(!self.buffer.is_empty());
            }
        }
    }

    /// Puts the next line in the buffer, with its line feed. At the end of the file it is empty.
    fn read_line(&mut self) -> io::Result<()> {
        self.buffer.clear();
        let mut limit = LineLimit::JSON;
        loop {
            let available = match self.input.fill_buf() {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                available => available?,
            };
            let end = memchr::memchr(b'\n', available);
            let len = end.map_or(available.len(), |end| end + 1);
            limit.extend(&mut self.buffer, &available[..len])?;
            self.input.consume(len);
            if end.is_some() || len == 0 {
                return Ok(());
            }
        }
    }

    pub(crate) fn record(&self) -> Result<LocatedRecord<'_>> {
        let mut line = json_lines::read(&self.buffer).map_err(|problem| self.error(problem))?;
        line.topic = line.topic.or_else(|| self.folders.topic.as_deref().map(Into::into));
        line.partition = line.partition.or(self.folders.partition);
        if let (false, Err(problem)) = (line.names_key, &self.without_key) {
            return Err(self.error(problem));
        }
        match line {
            Line {
                topic: Some(topic),
                partition: Some(partition @ 0..),
                offset: Some(offset @ 0..=LAST_OFFSET),
                key,
                value,
                timestamp,
                headers,
                ..
            } => Ok(LocatedRecord { topic, partition, offset, key, value, timestamp, headers }),
            _ => Err(self.error(
                r#"it needs a "topic", and a "partition" and an "offset" from 0, as -J writes them"#,
            )),
        }
    }

    /// An error about the present line.
    pub(crate) fn error(&self, problem: impl Into<String>) -> Error {
        Error::Line { path: self.path.clone(), line: self.number, problem: problem.into() }
    }
}
