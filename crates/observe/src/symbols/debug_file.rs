//! Symbols that were split off a file. Those of another build would put a probe inside an instruction.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use lzma_rust2::XzReader;
use object::ReadCache;

use super::elf::{Elf, open_regular};

const FOLDER: &str = "/usr/lib/debug";
const MOST_UNPACKED_BYTES: usize = 64 << 20;

fn checksum(mut file: &File) -> std::io::Result<u32> {
    file.rewind()?;
    let algorithm = crc::Crc::<u32>::new(&crc::CRC_32_ISO_HDLC);
    let (mut digest, mut reader) = (algorithm.digest(), BufReader::new(file));
    while let read @ 1.. = reader.fill_buf()?.len() {
        digest.update(reader.buffer());
        reader.consume(read);
    }
    Ok(digest.finalize())
}

pub fn open(of: &Elf, path: &Path) -> anyhow::Result<Elf> {
    let file = open_regular(path)?;
    let debug = Elf::parse(&ReadCache::new(&file), false)?;
    let belongs = match (&of.build_id, &of.debug_link) {
        (Some(_), _) => of.build_id == debug.build_id,
        (None, Some((_, sum))) => checksum(&file)? == *sum,
        (None, None) => false,
    };
    ensure!(belongs, "neither a build id nor a checksum shows that it is of the same build");
    Ok(debug)
}

/// Where gdb looks.
pub fn find(of: &Elf, path: &Path, root: Option<&Path>) -> Option<Elf> {
    let mut places: Vec<PathBuf> = Vec::new();
    if let Some((first, rest)) = of.build_id.as_ref().map(hex::encode).as_ref().and_then(|id| id.split_at_checked(2)) {
        places.push(format!("{FOLDER}/.build-id/{first}/{rest}.debug").into());
    }
    if let (Some((name, _)), Some(folder)) = (&of.debug_link, path.parent()) {
        let mirrored = Path::new(FOLDER).join(folder.strip_prefix("/").unwrap_or(folder));
        places.extend([folder, &folder.join(".debug"), &mirrored].map(|folder| folder.join(OsStr::from_bytes(name))));
    }
    let within = places.iter().filter_map(|place| Some(root?.join(place.strip_prefix("/").ok()?)));
    within.chain(places.clone()).find_map(|place| open(of, &place).ok().filter(|debug| debug.has_symbol_table))
}

/// Fedora and its kin keep the names of local functions in the file itself, as a small ELF file packed by xz.
pub fn unpack(packed: &[u8]) -> Option<Elf> {
    let mut unpacked = Vec::new();
    let room_kib = 2 * (MOST_UNPACKED_BYTES >> 10) as u32;
    let count = XzReader::new_mem_limit(packed, false, room_kib)
        .take(MOST_UNPACKED_BYTES as u64 + 1)
        .read_to_end(&mut unpacked);
    let unpacked = count.is_ok_and(|count| count <= MOST_UNPACKED_BYTES).then_some(&unpacked[..])?;
    // One that held itself would never end.
    memchr::memmem::find(unpacked, b".gnu_debugdata").is_none().then(|| Elf::parse(unpacked, false).ok())?
}
