//! Symbols that were split off a file. Those of another build would put a probe inside an instruction.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{BufRead, BufReader, Seek};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use object::ReadCache;

use super::elf::{Elf, open_regular};

const FOLDER: &str = "/usr/lib/debug";

/// What to read of an ELF file besides its symbols, and where to look for its debug file.
#[derive(Clone, Copy, Default)]
pub struct ReadOptions<'a> {
    pub unwind_tables: bool,
    /// In place of the usual places.
    pub debug_file: Option<&'a Path>,
    /// The root folder of the process that uses the file, if that may be another than ours.
    pub root: Option<&'a Path>,
}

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

fn open(of: &Elf, path: &Path) -> anyhow::Result<Elf> {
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
fn find(of: &Elf, path: &Path, root: Option<&Path>) -> Option<Elf> {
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

impl Elf {
    /// With the functions of its debug file. `path` is what the process calls it.
    pub fn read(file: &File, path: &Path, options: ReadOptions<'_>) -> anyhow::Result<Elf> {
        let mut elf = Elf::parse(&ReadCache::new(file), options.unwind_tables)?;
        let more = match options.debug_file {
            Some(named) => Some(open(&elf, named).with_context(|| named.display().to_string())?),
            None if elf.has_symbol_table => None,
            None => find(&elf, path, options.root),
        };
        more.into_iter().for_each(|more| elf.add(more));
        Ok(elf)
    }
}
