//! The guest's only filesystem: this program, the tools that the job needs, and their libraries.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use systoll_rules::abi::Machine;

use crate::Error;
use crate::linkage::{Linkage, Needs};

pub const INIT_LIBRARIES: &str = "/init-libraries";
pub const JOB: &str = "/job";
pub const MODULE: &str = "/fastpath.ko";
/// Each tool has a folder here with `program`, and unless it is static, `loader` and its libraries.
pub const TOOLS: &str = "/tools";

/// The files of a cpio archive, by their paths in the guest.
#[derive(Default)]
pub struct Initramfs {
    files: BTreeMap<PathBuf, Vec<u8>>,
}

pub fn read(file: &Path) -> Result<Vec<u8>, Error> {
    fs::read(file).map_err(Error::cannot(format!("read {}", file.display())))
}

impl Initramfs {
    pub fn add(&mut self, path: impl Into<PathBuf>, contents: Vec<u8>) {
        self.files.insert(path.into(), contents);
    }

    pub fn copy(&mut self, path: &str, from: &Path) -> Result<(), Error> {
        self.add(path, read(from)?);
        Ok(())
    }

    pub fn add_init(&mut self, program: &Path) -> Result<(), Error> {
        let bytes = read(program)?;
        let Linkage { loader, libraries } = Linkage::of(program, &bytes)?;
        self.files.extend(loader.map(|(path, loader)| (path.into(), loader)));
        self.files.extend(libraries.into_iter().map(|(name, bytes)| (Path::new(INIT_LIBRARIES).join(name), bytes)));
        self.add("/init", bytes);
        Ok(())
    }

    pub fn add_tool(&mut self, name: &str, program: &Path, machine: Machine) -> Result<(), Error> {
        let (folder, bytes) = (Path::new(TOOLS).join(name), read(program)?);
        if Needs::of(&bytes).is_some_and(|needs| needs.machine != Some(machine)) {
            return Err(Error::Host(format!("{} is not built for {machine}, which the guest is", program.display())));
        }
        let Linkage { loader, libraries } = Linkage::of(program, &bytes)?;
        self.files.extend(loader.map(|(_, loader)| (folder.join("loader"), loader)));
        self.files.extend(libraries.into_iter().map(|(name, bytes)| (folder.join(name), bytes)));
        self.add(folder.join("program"), bytes);
        Ok(())
    }

    pub fn write_to(&self, mut out: impl Write) -> io::Result<()> {
        let folders: BTreeSet<&Path> = self
            .files
            .keys()
            .flat_map(|path| path.ancestors().skip(1))
            .filter(|path| path.parent().is_some())
            .collect();
        let folders = folders.into_iter().map(|path| (path, 0o040755, &[][..]));
        let files = self.files.iter().map(|(path, contents)| (path.as_path(), 0o100755, &contents[..]));
        for ((path, mode, contents), inode) in folders.chain(files).zip(1..) {
            let entry = cpio::NewcBuilder::new(path.to_string_lossy().trim_start_matches('/')).ino(inode).mode(mode);
            let mut writer = entry.write(&mut out, contents.len() as u32);
            writer.write_all(contents)?;
            writer.finish()?;
        }
        cpio::newc::trailer(&mut out)?.flush()
    }
}
