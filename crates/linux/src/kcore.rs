//! Reading a 64-bit kernel's own memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

pub const PATH: &str = "/proc/kcore";

/// `/proc/kcore`, read by kernel address.
pub struct Kcore {
    file: File,
    /// The addresses that each part of the file holds, and where it starts there.
    segments: Vec<(Range<u64>, u64)>,
}

fn bytes_at<const N: usize>(file: &File, offset: u64) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, offset).map(|()| bytes)
}

impl Kcore {
    pub fn open() -> io::Result<Kcore> {
        // Offsets in an ELF header, and in a program header.
        const FIRST_HEADER: u64 = 32;
        const HEADER_COUNT: u64 = 56;
        const OFFSET_ADDRESS_LENGTH: [u64; 3] = [8, 16, 40];
        const HEADER_BYTES: u64 = 56;
        let file = File::open(PATH)?;
        let word = |offset: u64| bytes_at(&file, offset).map(u64::from_ne_bytes);
        let (first, count) = (word(FIRST_HEADER)?, u16::from_ne_bytes(bytes_at(&file, HEADER_COUNT)?));
        let segment = |index: u64| {
            let [offset, start, length] = OFFSET_ADDRESS_LENGTH.map(|field| word(first + index * HEADER_BYTES + field));
            let start = start?;
            Ok((start..start.saturating_add(length?), offset?))
        };
        let segments = (0..count.into()).map(segment).collect::<io::Result<_>>()?;
        Ok(Kcore { file, segments })
    }

    /// The error does not name the address.
    pub fn word(&self, address: u64) -> io::Result<u64> {
        let segment = self.segments.iter().find(|segment| segment.0.contains(&address));
        let (addresses, offset) = segment.ok_or_else(|| io::Error::other("a pointer leads out of its memory"))?;
        bytes_at(&self.file, offset + (address - addresses.start)).map(u64::from_ne_bytes)
    }
}
