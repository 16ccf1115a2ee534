//! Which logs are read, and in which order.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use systoll_host::input::name_of;
use systoll_host::{Host, installed};
use systoll_linux::bounded::{self, Bounded};
use systoll_linux::noclobber::Inode;

const FROM_JOURNAL: &str = "`journalctl _TRANSPORT=audit -o json | systoll audit log -` reads the journal's records";
const COMPRESSED: [&str; 4] = [".gz", ".xz", ".bz2", ".zst"];

/// An open log.
pub struct Input {
    pub name: String,
    pub file: Bounded,
    /// `None` for a pipe.
    pub bytes: Option<u64>,
}

/// The logs of one run, the oldest first.
pub struct Inputs {
    pub all: Vec<Input>,
    /// Whether they all lie where the target's auditd writes.
    pub are_hosts: bool,
}

/// A file's place among the rotations of its log.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Age {
    /// logrotate's `dateext`.
    Dated(String),
    Numbered(Reverse<u32>),
    Current,
}

/// The name of the log that a file is a rotation of, and its place.
fn rotation(name: &str) -> (&str, Age) {
    let name = COMPRESSED.iter().find_map(|suffix| name.strip_suffix(suffix)).unwrap_or(name);
    let log = name.trim_end_matches(|c: char| c.is_ascii_digit() || "-_.".contains(c));
    let suffix = &name[log.len()..];
    match suffix.strip_prefix('.').filter(|digits| digits.len() < 6).and_then(|digits| digits.parse().ok()) {
        Some(number) => (log, Age::Numbered(Reverse(number))),
        None if suffix.len() > 6 => (log, Age::Dated(suffix.to_owned())),
        None => (name, Age::Current),
    }
}

fn rotations(folder: &Path, log: &str) -> io::Result<Vec<PathBuf>> {
    let names =
        bounded::names(folder)?.into_iter().filter(|name| name == log || rotation(&name.to_string_lossy()).0 == log);
    Ok(names.map(|name| folder.join(name)).collect())
}

/// A shell puts `audit.log.10` between `.1` and `.2`, and the newest first.
fn oldest_first(paths: &mut [PathBuf]) {
    paths.sort_by_cached_key(|path| {
        let name = path.to_string_lossy();
        let (log, age) = rotation(&name);
        (log.to_owned(), age)
    });
}

fn unreadable(path: &Path, error: &io::Error) -> anyhow::Error {
    let fix = if error.kind() == ErrorKind::PermissionDenied { "; run as root, or on a copy of the log" } else { "" };
    anyhow!("cannot read {}: {error}{fix}", name_of(path))
}

impl Inputs {
    /// With no paths, they are the target's own.
    pub fn open(named: &[PathBuf], host: &Host) -> anyhow::Result<Inputs> {
        let own = installed::log_file(&host.root())?;
        let (folder, log) = own.rsplit_once('/').unwrap_or(("", &own));
        let found = host.root().look_up(folder, true).map(|(found, _)| found);
        let own_folder = found.as_ref().ok().filter(|_| host.saved.is_none()).and_then(|folder| Inode::at(folder));
        let mut paths = Vec::new();
        if named.is_empty() {
            ensure!(host.saved.is_none(), "saved facts hold no log; name the host's logs too");
            paths = match found.and_then(|folder| rotations(&folder, log)) {
                Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
                found => found.map_err(|error| unreadable(own.as_ref(), &error))?,
            };
            ensure!(!paths.is_empty(), "the target has no {own}; name a log, or - for standard input. {FROM_JOURNAL}");
        }
        for path in named {
            let inside =
                path.is_dir().then(|| rotations(path, log)).transpose().map_err(|error| unreadable(path, &error))?;
            ensure!(
                inside.as_ref().is_none_or(|inside| !inside.is_empty()),
                "{} has no {log}; name the logs in it",
                name_of(path)
            );
            paths.extend(inside.unwrap_or_else(|| vec![path.clone()]));
        }
        oldest_first(&mut paths);
        let is_hosts = |path: &PathBuf| {
            path.canonicalize()
                .is_ok_and(|real| own_folder.is_some() && real.parent().and_then(Inode::at) == own_folder)
        };
        Ok(Inputs { are_hosts: named.is_empty() || paths.iter().all(is_hosts), all: open_each_once(&paths, named)? })
    }
}

/// All at the start, so that a rotation during the run renames none of them away.
fn open_each_once(paths: &[PathBuf], named: &[PathBuf]) -> anyhow::Result<Vec<Input>> {
    systoll_linux::allow_descriptors(paths.len()).context("cannot open so many logs")?;
    let (mut inputs, mut seen) = (Vec::new(), HashSet::new());
    let named: HashSet<&PathBuf> = named.iter().collect();
    for path in paths {
        let found = fs::metadata(if path == Path::new("-") { "/dev/stdin".as_ref() } else { path.as_path() });
        if seen.insert(found.as_ref().map(Inode::of).map_err(|_| path)) {
            let open = if named.contains(path) { Bounded::named } else { Bounded::found };
            let file = open(path, u64::MAX - 1).map_err(|error| unreadable(path, &error))?;
            let bytes = found.ok().filter(fs::Metadata::is_file).map(|found| found.len());
            inputs.push(Input { name: name_of(path), file, bytes });
        }
    }
    Ok(inputs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rotations_go_from_the_oldest_to_the_current() {
        let due = "a/audit.log-20261201.gz a/audit.log-20261202 a/audit.log.10.gz a/audit.log.2 a/audit.log.1 a/audit.log \
                   db1/audit.log db2/audit.log.1 db2/audit.log";
        let due: Vec<PathBuf> = due.split(' ').map(PathBuf::from).collect();
        let mut paths = due.clone();
        paths.sort();
        oldest_first(&mut paths);
        assert_eq!(paths, due);
    }
}
