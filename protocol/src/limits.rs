/// Caps on what bytes from a peer or a file can make the decoder allocate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The largest request or response. Default 100 MiB, which is also a broker's.
    pub max_frame_bytes: usize,
    /// The most that one compressed message may inflate to, nested ones included. Default 64 MiB.
    pub max_decompressed_bytes: usize,
    /// How many compressed messages may wrap one another. Default 4; a broker stores one level.
    pub max_nesting: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_frame_bytes: 100 << 20, max_decompressed_bytes: 64 << 20, max_nesting: 4 }
    }
}
