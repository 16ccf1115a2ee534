//! Finding the file that a user means by `postgres` or `libc`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail};

use crate::symbols::elf::open_regular;
use crate::symbols::maps::Mapping;
use crate::symbols::names::suggestions;

/// Code in these unwinds or inspects the stack.
const RUNTIMES: [&str; 5] = ["libstdc++", "libc++", "libgcc_s", "libunwind", "libjvm"];

/// The files that the watched processes have mapped, or are about to load.
pub struct Binaries {
    mapped: Vec<(i32, Mapping)>,
    /// The libraries that a command is about to load.
    expected: Vec<PathBuf>,
    pub program: Option<PathBuf>,
}

/// A program or library that has been found and opened.
pub struct Binary {
    pub file: File,
    pub path: PathBuf,
    /// Whether a watched process has it, or is about to.
    pub is_in_use: bool,
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// `libc` and `c` stand for `libc.so.6` and for `libc-2.28.so`.
fn goes_by(path: &Path, name: &str) -> bool {
    let file = file_name(path);
    let is_version = |rest: &str| {
        rest.is_empty()
            || rest.starts_with(".so")
            || rest.strip_prefix(['-', '.']).is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    let mut spellings = [Some(&file[..]), file.strip_prefix("lib")].into_iter().flatten();
    spellings.any(|file| file.strip_prefix(name).is_some_and(is_version))
}

fn libraries_of(program: &Path) -> Vec<PathBuf> {
    let listing = Command::new("ldd").arg(program).output().map(|output| output.stdout).unwrap_or_default();
    let path = |line: &str| Some(PathBuf::from(line.split_once(" => ")?.1.rsplit_once(" (0x")?.0));
    String::from_utf8_lossy(&listing).lines().filter_map(path).collect()
}

impl Binaries {
    pub fn of(processes: &[i32], has_started: bool) -> Binaries {
        let mapped = processes.iter().flat_map(|pid| Mapping::all_of(*pid).into_iter().map(|mapping| (*pid, mapping)));
        let exe = processes.first().and_then(|pid| fs::read_link(format!("/proc/{pid}/exe")).ok());
        let program = exe.map(|exe| PathBuf::from(exe.to_string_lossy().trim_end_matches(" (deleted)")));
        let expected = program.as_deref().filter(|_| !has_started).map(libraries_of).unwrap_or_default();
        Binaries { mapped: mapped.filter(|one| one.1.path.starts_with('/')).collect(), expected, program }
    }

    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.mapped.iter().map(|one| Path::new(&one.1.path)).chain(self.expected.iter().map(PathBuf::as_path))
    }

    pub fn have_a_runtime(&self) -> bool {
        self.paths().any(|path| RUNTIMES.iter().any(|runtime| goes_by(path, runtime)))
    }

    /// What a process has mapped comes first: the file on the disk may be a newer one, or the host's.
    pub fn find(&self, name: &str) -> anyhow::Result<Binary> {
        let real = fs::canonicalize(name).ok().filter(|path| path.is_file());
        let is_meant = |path: &Path| match name.contains('/') {
            true => {
                path == Path::new(name)
                    || real.is_some() && (Some(path) == real.as_deref() || fs::canonicalize(path).ok() == real)
            }
            false => goes_by(path, name),
        };
        let mut mapped = self.mapped.iter().filter(|one| is_meant(one.1.path.as_ref()));
        if let Some((file, path)) = mapped.find_map(|(pid, mapping)| Some((mapping.open(*pid)?, &mapping.path))) {
            return Ok(Binary { file, path: path.into(), is_in_use: true });
        }
        let folders =
            |variable| std::env::split_paths(&std::env::var_os(variable).unwrap_or_default()).collect::<Vec<_>>();
        let libraries = folders("LD_LIBRARY_PATH")
            .into_iter()
            .flat_map(|folder| fs::read_dir(folder).into_iter().flatten().flatten());
        let programs = folders("PATH").into_iter().map(|folder| folder.join(name)).filter(|path| path.is_file());
        let expected = self.expected.iter().find(|path| is_meant(path)).cloned();
        let is_in_use = expected.is_some();
        let path = expected.or_else(|| (name.contains('/') || real.is_some()).then(|| name.into()));
        let Some(path) =
            path.or_else(|| libraries.map(|entry| entry.path()).chain(programs).find(|path| is_meant(path)))
        else {
            let hint = suggestions(name, self.paths().map(file_name));
            bail!("no program or library `{name}` is in use; give its path{hint}")
        };
        let file = open_regular(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(Binary { file, path: fs::canonicalize(path)?, is_in_use })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_goes_by_its_stem() {
        let files = ["/lib/libc.so.6", "/lib/libc-2.28.so", "/lib/libcrypto.so.3", "/lib/libc-client.so"];
        for name in ["libc", "c"] {
            assert_eq!(files.map(|file| goes_by(file.as_ref(), name)), [true, true, false, false]);
        }
    }
}
