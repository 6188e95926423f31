//! Reads pcap and pcapng. Each record is read in full and then parsed, because the readers of
//! `pcap-parser` treat a short read from a pipe as an error.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use flate2::read::MultiGzDecoder;
use pcap_parser::traits::PcapNGPacketBlock;
use pcap_parser::{Block, EPB_MAGIC, IDB_MAGIC, PcapHeader, SHB_MAGIC, SPB_MAGIC};

use super::Packet;
use crate::Error;

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const READ_BYTES: usize = 128 << 10;
/// The length of the shortest file header. Two bytes would be enough to detect gzip, but then every
/// later read would copy to a page offset just past its source's, which is six times slower on some
/// AMD processors.
const PEEK_BYTES: u64 = 24;
/// Wireshark's own limit on a block. tcpdump captures at most 256 KiB of a packet.
const MAX_RECORD_BYTES: usize = 16 << 20;
const MAX_INTERFACES: usize = 1 << 16;
/// The type of pcapng's obsolete Packet Block, which `pcap-parser` does not know.
const PB_MAGIC: u32 = 2;
/// The types of pcapng's name resolution, interface statistics and decryption secrets.
const BLOCKS_WITHOUT_PACKETS: [u32; 3] = [4, 5, 10];

/// The packets of one pcap or pcapng file, gzipped or not.
#[derive(derive_more::Debug)]
#[debug("CaptureReader({name} at byte {position})")]
pub struct CaptureReader {
    pub(crate) name: String,
    input: BufReader<Box<dyn Read + Send>>,
    format: Format,
    record: Vec<u8>,
    /// Where `record` starts in the file.
    position: u64,
    /// Whether the file has ended inside a record, as it does when its writer is killed.
    pub(crate) is_cut: bool,
    /// How many pcapng blocks were skipped that might hold packets.
    pub(crate) unknown_blocks: u64,
}

enum Format {
    Unknown,
    Pcap(PcapHeader),
    Pcapng { is_big_endian: bool, interfaces: Vec<Interface> },
}

#[derive(Clone, Copy)]
struct Interface {
    link_type: u16,
    ticks_per_second: u128,
}

/// A packet whose data is this range of the current record.
type Located = (Packet<'static>, Range<usize>);

enum Stop {
    End,
    Io(io::Error),
    NotACapture,
    Damaged(String),
}

impl CaptureReader {
    /// Opens a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let file = path.as_ref().display().to_string();
        match File::open(path) {
            Ok(input) => Self::new(&file, input),
            Err(cause) => Err(Error::Io { file, cause }),
        }
    }

    /// Starts reading `input`, which errors call `name`.
    pub fn new(name: &str, mut input: impl Read + Send + 'static) -> Result<Self, Error> {
        let (name, mut head) = (name.to_owned(), Vec::new());
        if let Err(cause) = input.by_ref().take(PEEK_BYTES).read_to_end(&mut head) {
            return Err(Error::Io { file: name, cause });
        }
        let is_gzipped = head.starts_with(GZIP_MAGIC);
        let input = io::Cursor::new(head).chain(input);
        let input: Box<dyn Read + Send> =
            if is_gzipped { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) };
        let input = BufReader::with_capacity(READ_BYTES, input);
        let format = Format::Unknown;
        let record = Vec::new();
        Ok(Self { name, input, format, record, position: 0, is_cut: false, unknown_blocks: 0 })
    }

    /// The next packet, or `None` at the end. After an error, nothing more can be read.
    pub fn next_packet(&mut self) -> Result<Option<Packet<'_>>, Error> {
        let stop = loop {
            match self.next_record() {
                Ok(Some((packet, data))) => {
                    return Ok(Some(Packet { data: &self.record[data], ..packet }));
                }
                Ok(None) => {}
                Err(stop) => break stop,
            }
        };
        let (file, position) = (self.name.clone(), self.position);
        match stop {
            Stop::End => Ok(None),
            Stop::Io(cause) => Err(Error::Io { file, cause }),
            Stop::NotACapture => Err(Error::NotACapture { file }),
            Stop::Damaged(problem) => Err(Error::Damaged { file, position, problem }),
        }
    }

    fn next_record(&mut self) -> Result<Option<Located>, Stop> {
        self.position += self.record.len() as u64;
        self.record.clear();
        match &self.format {
            Format::Unknown => self.file_header().map(|()| None),
            Format::Pcap(header) => self.pcap_record(&header.clone()).map(Some),
            &Format::Pcapng { is_big_endian, .. } => self.pcapng_block(is_big_endian),
        }
    }

    fn file_header(&mut self) -> Result<(), Stop> {
        self.fill(4)?;
        if self.word(0, false) == SHB_MAGIC {
            return self.pcapng_block(false).map(drop);
        }
        loop {
            match pcap_parser::parse_pcap_header(&self.record) {
                Ok((_, header)) => {
                    self.format = Format::Pcap(header);
                    return Ok(());
                }
                Err(error) if error.is_incomplete() => self.fill(PcapHeader::new().size())?,
                Err(_) => return Err(Stop::NotACapture),
            }
        }
    }

    fn pcap_record(&mut self, header: &PcapHeader) -> Result<Located, Stop> {
        let (header_len, parse): (_, fn(_) -> _) = match header {
            _ if header.is_modified_format() => (24, pcap_parser::parse_pcap_frame_modified),
            _ if header.is_bigendian() => (16, pcap_parser::parse_pcap_frame_be),
            _ => (16, pcap_parser::parse_pcap_frame),
        };
        self.fill(header_len)?;
        self.fill(header_len.saturating_add(self.word(8, header.is_bigendian()) as usize))?;
        let (_, frame) = parse(&self.record).map_err(|_| malformed())?;
        let nanos = if header.is_nanosecond_precision() { 1 } else { 1000 };
        let fraction = Duration::from_nanos(u64::from(frame.ts_usec) * nanos);
        let time = Duration::from_secs(frame.ts_sec.into()) + fraction;
        // The upper bits describe the link's checksum.
        let link_type = header.network.0 as u16;
        let packet = Packet { time, link_type, data: &[], original_len: frame.origlen };
        Ok((packet, header_len..self.record.len()))
    }

    fn pcapng_block(&mut self, mut is_big_endian: bool) -> Result<Option<Located>, Stop> {
        self.fill(12)?;
        let mut kind = self.word(0, is_big_endian);
        if kind == SHB_MAGIC {
            is_big_endian = self.word(8, true) == pcap_parser::BOM_MAGIC;
            self.format = Format::Pcapng { is_big_endian, interfaces: Vec::new() };
        }
        let len = self.word(4, is_big_endian) as usize;
        self.fill(len)?;
        if len < 12 || self.word(len - 4, is_big_endian) as usize != len {
            return Err(malformed());
        }
        if kind == PB_MAGIC {
            self.rewrite_as_enhanced_packet(is_big_endian);
            kind = EPB_MAGIC;
        }
        let (Format::Pcapng { interfaces, .. }, SHB_MAGIC | IDB_MAGIC | EPB_MAGIC | SPB_MAGIC) =
            (&mut self.format, kind)
        else {
            self.unknown_blocks += u64::from(!BLOCKS_WITHOUT_PACKETS.contains(&kind));
            return Ok(None);
        };
        let parse =
            if is_big_endian { pcap_parser::parse_block_be } else { pcap_parser::parse_block_le };
        let (id, ticks, original_len, data_at, data_len) =
            match parse(&self.record).map_err(|_| malformed())?.1 {
                Block::EnhancedPacket(block) => {
                    let ticks = u64::from(block.ts_high) << 32 | u64::from(block.ts_low);
                    (block.if_id, ticks, block.origlen, 28, block.packet_data().len())
                }
                Block::SimplePacket(block) => (0, 0, block.origlen, 12, block.packet_data().len()),
                Block::InterfaceDescription(block) if interfaces.len() < MAX_INTERFACES => {
                    interfaces.push(Interface::new(block.linktype.0 as u16, block.if_tsresol));
                    return Ok(None);
                }
                _ => return Ok(None),
            };
        let undeclared = || Stop::Damaged(format!("a packet names the unknown interface {id}"));
        let interface = interfaces.get(id as usize).ok_or_else(undeclared)?;
        let (time, link_type) = (interface.time(ticks), interface.link_type);
        Ok(Some((Packet { time, link_type, data: &[], original_len }, data_at..data_at + data_len)))
    }

    /// A Packet Block differs from an Enhanced one only in its type, and in that a 16-bit interface
    /// and a count of drops stand in place of the 32-bit interface.
    fn rewrite_as_enhanced_packet(&mut self, is_big_endian: bool) {
        let interface_and_drops = self.word(8, is_big_endian);
        let [kind, interface] = match is_big_endian {
            true => [EPB_MAGIC, interface_and_drops >> 16].map(u32::to_be_bytes),
            false => [EPB_MAGIC, interface_and_drops & 0xffff].map(u32::to_le_bytes),
        };
        self.record[..4].copy_from_slice(&kind);
        self.record[8..12].copy_from_slice(&interface);
    }

    /// Reads until the record has `len` bytes.
    fn fill(&mut self, len: usize) -> Result<(), Stop> {
        if len > MAX_RECORD_BYTES {
            let problem =
                format!("a record of {len} bytes is above the limit ({MAX_RECORD_BYTES})");
            return Err(Stop::Damaged(problem));
        }
        while self.record.len() < len {
            let bytes = match self.input.fill_buf() {
                Ok([]) => {
                    self.is_cut = !self.record.is_empty() || self.position == 0;
                    return Err(Stop::End);
                }
                Ok(bytes) => bytes,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                    self.is_cut = true;
                    return Err(Stop::End);
                }
                Err(error) => return Err(Stop::Io(error)),
            };
            let taken = bytes.len().min(len - self.record.len());
            self.record.extend_from_slice(&bytes[..taken]);
            self.input.consume(taken);
        }
        Ok(())
    }

    fn word(&self, at: usize, is_big_endian: bool) -> u32 {
        let bytes = std::array::from_fn(|index| self.record[at + index]);
        if is_big_endian { u32::from_be_bytes(bytes) } else { u32::from_le_bytes(bytes) }
    }
}

impl Interface {
    /// The top bit of `resolution` chooses between powers of ten and of two.
    fn new(link_type: u16, resolution: u8) -> Self {
        let base: u128 = if resolution < 0x80 { 10 } else { 2 };
        Self { link_type, ticks_per_second: base.saturating_pow((resolution & 0x7f).into()) }
    }

    fn time(self, ticks: u64) -> Duration {
        let nanos = u128::from(ticks) * 1_000_000_000 / self.ticks_per_second;
        Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
    }
}

fn malformed() -> Stop {
    Stop::Damaged("the record there is malformed".to_owned())
}
