//! Finding a kernel, an auditctl and an init to put in the guest.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};

use systoll_linux::bounded::{self, Bounded};
use systoll_rules::abi::Machine;
use systoll_rules::version::Version;

use crate::Error;

/// Where `scripts/setup-guest` and `scripts/setup-platforms` unpack things.
pub fn cache() -> Option<PathBuf> {
    let set = |name: &str| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    set("SYSTOLL_CACHE")
        .or_else(|| Some(set("XDG_CACHE_HOME").or_else(|| Some(set("HOME")?.join(".cache")))?.join("systoll")))
}

pub(crate) fn is_own(machine: Machine) -> bool {
    Some(machine) == Machine::of_this_program()
}

fn missing(what: &str, flag: &str, machine: Machine) -> Error {
    let script = if is_own(machine) { "setup-guest" } else { "setup-platforms" };
    Error::Host(format!(
        "no {what} for {machine} can be read; name one with {flag}, or run scripts/{script}, which gets one"
    ))
}

fn is_readable(path: &Path) -> bool {
    path.is_file() && File::open(path).is_ok()
}

/// The cache's own folder has the defaults for this machine, and each architecture's the others.
fn folders(machine: Machine) -> impl Iterator<Item = PathBuf> {
    let own = cache().filter(|_| is_own(machine));
    own.into_iter().chain(cache().map(|cache| cache.join(machine.to_string())))
}

/// Newest first.
fn entries(folder: &Path, start: &str) -> Vec<PathBuf> {
    let all = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(all.filter_map(|entry| entry.file_name().into_string().ok()));
    names.retain(|name| name.starts_with(start));
    names.sort_by_cached_key(|name| {
        let numbers = name.split(|c: char| !c.is_ascii_digit()).filter_map(|run| run.parse::<u32>().ok());
        std::cmp::Reverse((Vec::from_iter(numbers), name.clone()))
    });
    names.iter().map(|name| folder.join(name)).collect()
}

/// The default first.
pub fn unpacked_kernels(machine: Machine) -> Vec<PathBuf> {
    folders(machine).flat_map(|folder| entries(&folder.join("kernels"), "vmlinuz-")).collect()
}

/// This machine's kernel if its image can be read, else an unpacked one. One of the wanted series comes first.
pub fn find_kernel(machine: Machine, wanted: Option<Version>) -> Result<PathBuf, Error> {
    let (release, _) = systoll_linux::uname();
    let own = [format!("/boot/vmlinuz-{release}"), format!("/lib/modules/{release}/vmlinuz")].map(PathBuf::from);
    let images = own.into_iter().filter(|_| is_own(machine)).chain(unpacked_kernels(machine));
    let is_of_series = |image: &PathBuf| {
        wanted.is_some_and(|Version(major, minor, _)| {
            ['-', '/'].iter().any(|before| image.to_string_lossy().contains(&format!("{before}{major}.{minor}.")))
        })
    };
    let best = images.filter(|image| is_readable(image)).min_by_key(|image| !is_of_series(image));
    best.ok_or_else(|| missing("kernel image", "--kernel-image", machine))
}

/// As the file tells it.
pub fn auditctl_version(program: &Path) -> Option<Version> {
    const BYTES_SEARCHED: u64 = 4 << 20;
    let mut start = Vec::new();
    let file = Bounded::found(program, bounded::MAX_BYTES).ok()?;
    file.take(BYTES_SEARCHED).read_to_end(&mut start).ok()?;
    Version::in_auditctl(&start)
}

/// This machine's auditctl, else an unpacked one. One of the wanted series comes first.
pub fn find_auditctl(machine: Machine, wanted: Option<Version>) -> Result<PathBuf, Error> {
    let unpacked = folders(machine).flat_map(|folder| entries(&folder, "audit"));
    let roots = is_own(machine).then(|| PathBuf::from("/")).into_iter().chain(unpacked);
    let places = roots.flat_map(|root| ["usr/sbin/auditctl", "sbin/auditctl"].map(|path| root.join(path)));
    let likeness = |path: &PathBuf| {
        wanted
            .zip(wanted.and_then(|_| auditctl_version(path)))
            .map_or((false, false), |(wanted, own)| ((own.0, own.1) == (wanted.0, wanted.1), own == wanted))
    };
    let best = places.filter(|path| is_readable(path)).min_by_key(|path| std::cmp::Reverse(likeness(path)));
    best.ok_or_else(|| missing("auditctl", "--auditctl-binary", machine))
}

pub fn check_has_guests(machine: Machine) -> Result<(), Error> {
    let error = || Error::Host(format!("guests are x86_64 or aarch64, and the target is {machine}"));
    matches!(machine, Machine::X86_64 | Machine::Aarch64).then_some(()).ok_or_else(error)
}

/// This very program, or for another architecture the one that was built into the cache.
pub fn find_agent(machine: Machine) -> Result<PathBuf, Error> {
    if is_own(machine) {
        return std::env::current_exe().map_err(Error::cannot("find this program's own file"));
    }
    let built = folders(machine).map(|folder| folder.join("agent")).find(|agent| is_readable(agent));
    built.ok_or_else(|| missing("systoll", "--guest-binary", machine))
}
