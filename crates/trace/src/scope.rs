//! What is watched.

use std::ffi::OsString;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use anyhow::{Context, anyhow, ensure};

use crate::procfs;

const CGROUP_ROOTS: [&str; 3] = ["/sys/fs/cgroup", "/sys/fs/cgroup/perf_event", "/sys/fs/cgroup/unified"];

/// The tasks whose events are recorded.
#[derive(Clone, Debug)]
pub enum Scope {
    /// With its threads and its descendants, old and new.
    Process(i32),
    Cgroup(PathBuf),
    Machine,
    /// Its standard output goes to our standard error, to keep ours for the result.
    Command(Vec<OsString>),
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scope::Process(pid) => write!(f, "process {pid} ({})", procfs::text(*pid, "comm").unwrap_or_default()),
            Scope::Cgroup(path) => write!(f, "cgroup {}", path.display()),
            Scope::Machine => f.write_str("the whole machine"),
            // Its arguments may hold a password, and results are passed around.
            Scope::Command(words) => write!(f, "the command {}", words[0].display()),
        }
    }
}

/// Says what a refusal of perf events takes.
pub fn refusal(error: io::Error) -> anyhow::Error {
    let remedy = match error.kind() {
        ErrorKind::PermissionDenied => "that takes root or CAP_PERFMON, and a security policy that allows it",
        ErrorKind::Unsupported => "this kernel has none (CONFIG_PERF_EVENTS)",
        _ if error.raw_os_error() == Some(rustix::io::Errno::MFILE.raw_os_error()) => {
            "it takes a descriptor for each thread and CPU; raise `ulimit -n`"
        }
        _ => return anyhow!(error).context("cannot open perf events"),
    };
    anyhow!("cannot watch the kernel through perf events: {remedy} ({error})")
}

/// As a folder, or as `/proc/PID/cgroup` and systemd name it.
pub fn cgroup_folder(path: &Path) -> anyhow::Result<PathBuf> {
    let within = CGROUP_ROOTS.map(|root| Path::new(root).join(path.strip_prefix("/").unwrap_or(path)));
    let folder = [path.to_owned()].into_iter().chain(within).find(|folder| folder.join("cgroup.procs").is_file());
    folder.with_context(|| format!("{} is no cgroup, here or under {}", path.display(), CGROUP_ROOTS[0]))
}

fn threads_of_cgroup(folder: &Path) -> Vec<i32> {
    let list = fs::read_to_string(folder.join("cgroup.threads")).or_else(|_| fs::read_to_string(folder.join("tasks")));
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let subgroups = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    let below = subgroups.flat_map(|subgroup| threads_of_cgroup(&subgroup.path()));
    list.unwrap_or_default().lines().filter_map(|line| line.parse().ok()).chain(below).collect()
}

impl Scope {
    /// Finds a mistake in it before anything else is tried.
    pub fn check(&self) -> anyhow::Result<()> {
        match self {
            Scope::Process(pid) => ensure!(procfs::is_running(*pid), "there is no process {pid}"),
            Scope::Cgroup(path) => drop(cgroup_folder(path)?),
            Scope::Machine | Scope::Command(_) => {}
        }
        Ok(())
    }

    /// As they are now.
    pub fn threads(&self) -> Vec<i32> {
        match self {
            Scope::Process(pid) => procfs::threads_under(*pid),
            Scope::Cgroup(path) => cgroup_folder(path).map(|folder| threads_of_cgroup(&folder)).unwrap_or_default(),
            Scope::Machine | Scope::Command(_) => Vec::new(),
        }
    }
}
