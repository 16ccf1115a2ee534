//! The guest's only filesystem: this program, the tools that the job needs, and their libraries.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::Error;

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

/// What the dynamic loader would map for a program.
#[derive(Default)]
struct Linkage {
    loader: Option<PathBuf>,
    libraries: Vec<(String, PathBuf)>,
}

/// Libraries beside a program that was unpacked or built, rather than installed, come before the machine's.
fn nearby_library_folders(program: &Path) -> Vec<PathBuf> {
    const FOLDERS: [&str; 8] = [
        "lib/x86_64-linux-gnu",
        "usr/lib/x86_64-linux-gnu",
        "lib64",
        "usr/lib64",
        "lib",
        "usr/lib",
        "lib/.libs",
        "auparse/.libs",
    ];
    let prefixes = program.ancestors().skip(2).take(2).filter(|prefix| !["/", "/usr"].map(Path::new).contains(prefix));
    prefixes.flat_map(|prefix| FOLDERS.map(|folder| prefix.join(folder))).collect()
}

fn linkage(program: &Path, library_folders: &[PathBuf]) -> Result<Linkage, Error> {
    let mut ldd = Command::new("ldd");
    if let Some(path) = std::env::join_paths(library_folders).ok().filter(|path| !path.is_empty()) {
        ldd.env("LD_LIBRARY_PATH", path);
    }
    let output = ldd.arg(program).env("LC_ALL", "C").output().map_err(Error::cannot("run ldd"))?;
    let mut linkage = Linkage::default();
    for line in String::from_utf8_lossy(&output.stdout).lines().map(str::trim) {
        let line = line.rsplit_once(" (0x").map_or(line, |(line, _)| line);
        match line.split_once(" => ") {
            Some((name, "not found")) => {
                return Err(Error::Host(format!("{} needs {name}, which was not found", program.display())));
            }
            Some((name, path)) if !name.starts_with('/') => linkage.libraries.push((name.to_owned(), path.into())),
            Some((loader, _)) => linkage.loader = Some(loader.into()),
            None if line.starts_with('/') => linkage.loader = Some(line.into()),
            None => {}
        }
    }
    // An older C library loads this one by itself to read /etc/passwd.
    const NSS_FILES: &str = "libnss_files.so.2";
    let libc = linkage.libraries.iter().find(|library| library.0 == "libc.so.6");
    let beside_libc = libc.map(|libc| libc.1.with_file_name(NSS_FILES)).filter(|path| path.exists());
    linkage.libraries.extend(beside_libc.map(|path| (NSS_FILES.to_owned(), path)));
    Ok(linkage)
}

impl Initramfs {
    pub fn add(&mut self, path: impl Into<PathBuf>, contents: Vec<u8>) {
        self.files.insert(path.into(), contents);
    }

    pub fn copy(&mut self, path: impl Into<PathBuf>, from: &Path) -> Result<(), Error> {
        self.add(path, fs::read(from).map_err(Error::cannot(format!("read {}", from.display())))?);
        Ok(())
    }

    pub fn add_init(&mut self, program: &Path) -> Result<(), Error> {
        let Linkage { loader, libraries } = linkage(program, &[])?;
        loader.iter().try_for_each(|loader| self.copy(loader, loader))?;
        libraries.iter().try_for_each(|(name, path)| self.copy(Path::new(INIT_LIBRARIES).join(name), path))?;
        self.copy("/init", program)
    }

    pub fn add_tool(&mut self, name: &str, program: &Path) -> Result<(), Error> {
        let folder = Path::new(TOOLS).join(name);
        self.copy(folder.join("program"), program)?;
        let program = fs::canonicalize(program).unwrap_or_else(|_| program.to_owned());
        let Linkage { loader, libraries } = linkage(&program, &nearby_library_folders(&program))?;
        loader.iter().try_for_each(|loader| self.copy(folder.join("loader"), loader))?;
        libraries.iter().try_for_each(|(name, path)| self.copy(folder.join(name), path))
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
