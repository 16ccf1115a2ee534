//! The code that a process has mapped.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use systoll_formats::maps::Region;

use super::elf::{Elf, open_regular};
use crate::procfs;

pub const VDSO: &str = "[vdso]";

/// An executable region of a process, as in `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub addresses: Range<u64>,
    pub offset: u64,
    pub inode: u64,
    /// As the process sees it, or a name in brackets, or nothing.
    pub path: String,
}

pub fn root_of(pid: i32) -> PathBuf {
    format!("/proc/{pid}/root").into()
}

impl Mapping {
    pub fn new(addresses: Range<u64>, offset: u64, inode: u64, path: &str) -> Mapping {
        Mapping { addresses, offset, inode, path: path.strip_suffix(" (deleted)").unwrap_or(path).to_owned() }
    }

    fn parse(line: &str) -> Option<Mapping> {
        let code = Region::parse(line.as_bytes()).filter(|region| region.is_executable)?;
        Some(Mapping::new(code.start..code.end, code.offset, code.inode, &code.name))
    }

    pub fn all_of(pid: i32) -> Vec<Mapping> {
        procfs::text(pid, "maps").unwrap_or_default().lines().filter_map(Mapping::parse).collect()
    }

    pub fn vdso_of(pid: i32) -> Option<Mapping> {
        Mapping::all_of(pid).into_iter().find(|mapping| mapping.path == VDSO)
    }

    /// The very file, though it be in a container, deleted or replaced.
    pub fn open(&self, pid: i32) -> Option<File> {
        let itself = format!("/proc/{pid}/map_files/{:x}-{:x}", self.addresses.start, self.addresses.end);
        let places = [itself.into(), root_of(pid).join(self.path.strip_prefix('/')?), PathBuf::from(&self.path)];
        let mut files = places.iter().filter_map(|place| open_regular(place).ok()).peekable();
        // Through overlayfs a file shows another inode than its mapping does, but the first place cannot be wrong.
        let is_direct = Path::new(&places[0]).exists();
        files
            .next_if(|_| is_direct)
            .or_else(|| files.find(|file| file.metadata().is_ok_and(|is| is.ino() == self.inode)))
    }
}

/// Every process of our ABI has the same.
pub fn own_vdso() -> Option<Elf> {
    let addresses = Mapping::vdso_of(std::process::id() as i32)?.addresses;
    let mut image = vec![0; (addresses.end - addresses.start) as usize];
    File::open("/proc/self/mem").ok()?.read_exact_at(&mut image, addresses.start).ok()?;
    Elf::parse(&image[..], true).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_code_is_kept_and_a_path_may_have_spaces() {
        let code = Mapping::parse("1000-3000 r-xp 00002000 fe:00 77        /opt/my db/bin (deleted)");
        assert_eq!(code, Some(Mapping::new(0x1000..0x3000, 0x2000, 77, "/opt/my db/bin")));
        assert_eq!(Mapping::parse("1000-3000 rw-p 00000000 00:00 0"), None);
        assert!(own_vdso().unwrap().functions.iter().any(|function| function.symbol.ends_with("clock_gettime")));
    }
}
