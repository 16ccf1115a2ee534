//! Telling a kernel's image by its first bytes.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use systoll_rules::abi::Machine;
use systoll_rules::version::Release;

const START_BYTES: u64 = 64 << 10;
const MOST_UNPACKED_BYTES: u64 = 512 << 20;

/// The start of an image.
pub struct Header(pub Vec<u8>);

impl Header {
    pub fn of(image: &Path) -> io::Result<Header> {
        let mut start = Vec::new();
        File::open(image)?.take(START_BYTES).read_to_end(&mut start).map(|_| Header(start))
    }

    fn has(&self, at: usize, magic: &[u8]) -> bool {
        self.0.get(at..).is_some_and(|rest| rest.starts_with(magic))
    }

    fn word(&self, at: usize) -> Option<u32> {
        Some(u32::from_le_bytes(*self.0.get(at..)?.first_chunk()?))
    }

    /// An EFI program around a compressed image, as Red Hat and Fedora ship for aarch64.
    fn is_zboot(&self) -> bool {
        self.has(0, b"MZ\0\0zimg")
    }

    /// A bzImage unpacks itself, so an image that is compressed as a whole is for aarch64.
    pub fn machine(&self) -> Option<Machine> {
        let is_arm = self.has(56, b"ARM\x64") || self.has(0, b"\x1f\x8b") || self.is_zboot();
        if self.has(0x202, b"HdrS") { Some(Machine::X86_64) } else { is_arm.then_some(Machine::Aarch64) }
    }

    /// Only a bzImage names it.
    pub fn release(&self) -> Option<Release> {
        let at = 0x200 + self.word(0x20e).filter(|_| self.has(0x202, b"HdrS"))? as u16 as usize;
        str::from_utf8(self.0.get(at..)?.split(|byte| matches!(byte, 0 | b' ')).next()?).ok()?.parse().ok()
    }

    /// What QEMU can boot, where it cannot boot the file itself. It undoes gzip on its own.
    pub(crate) fn payload(&self, image: &Path) -> io::Result<Option<Box<dyn Read>>> {
        let Some((offset, size)) = self.word(8).zip(self.word(12)).filter(|_| self.is_zboot()) else { return Ok(None) };
        let mut file = File::open(image)?;
        file.seek(SeekFrom::Start(offset.into()))?;
        let packed = file.take(size.into());
        match () {
            () if self.has(24, b"gzip") => Ok(Some(Box::new(packed))),
            () if self.has(24, b"zstd") => {
                let unpacked = ruzstd::decoding::StreamingDecoder::new(io::BufReader::new(packed));
                Ok(Some(Box::new(unpacked.map_err(io::Error::other)?.take(MOST_UNPACKED_BYTES))))
            }
            () => Err(io::Error::other("it is compressed with neither gzip nor zstd")),
        }
    }
}
