use std::io::{self, Write};

use pcap_parser::{BOM_MAGIC, EPB_MAGIC, IDB_MAGIC, SHB_MAGIC};

use super::Packet;

/// The option `if_tsresol`, set to nanoseconds, and the end of the options.
const NANOSECONDS: &[u8] = &[9, 0, 1, 0, 9, 0, 0, 0, 0, 0, 0, 0];

/// Writes packets as pcapng, with an interface for each link type. Give it a buffered writer.
#[derive(Debug)]
pub struct CaptureWriter<W> {
    output: W,
    link_types: Vec<u16>,
}

impl<W: Write> CaptureWriter<W> {
    /// Writes the file's header.
    pub fn new(output: W) -> io::Result<Self> {
        let mut writer = Self { output, link_types: Vec::new() };
        // Version 1.0, and a section of unknown length.
        writer.block(SHB_MAGIC, &[BOM_MAGIC, 1, u32::MAX, u32::MAX], &[])?;
        Ok(writer)
    }

    /// Appends a packet.
    pub fn write(&mut self, packet: &Packet<'_>) -> io::Result<()> {
        let known = self.link_types.iter().position(|known| *known == packet.link_type);
        let interface = known.unwrap_or(self.link_types.len()) as u32;
        if known.is_none() {
            self.block(IDB_MAGIC, &[packet.link_type.into(), 0], NANOSECONDS)?;
            self.link_types.push(packet.link_type);
        }
        let (nanos, len) = (packet.time.as_nanos(), packet.data.len() as u32);
        let words = [interface, (nanos >> 32) as u32, nanos as u32, len, packet.original_len];
        self.block(EPB_MAGIC, &words, packet.data)
    }

    /// Flushes the output and gives it back.
    pub fn finish(mut self) -> io::Result<W> {
        self.output.flush().map(|()| self.output)
    }

    fn block(&mut self, kind: u32, words: &[u32], data: &[u8]) -> io::Result<()> {
        let padded = data.len().next_multiple_of(4);
        let len = u32::try_from(12 + size_of_val(words) + padded).map_err(io::Error::other)?;
        for word in [kind, len].iter().chain(words) {
            self.output.write_all(&word.to_le_bytes())?;
        }
        self.output.write_all(data)?;
        self.output.write_all(&[0; 3][..padded - data.len()])?;
        self.output.write_all(&len.to_le_bytes())
    }
}
