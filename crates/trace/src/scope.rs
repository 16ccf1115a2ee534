//! What is watched. Every command that follows a workload chooses it here.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt;
use std::io::{self, ErrorKind};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use systoll_text::{first_few, listed};

use crate::cgroup::Cgroup;
use crate::procfs;
use crate::split::By;

const PIDS_NAMED: usize = 4;

/// The tasks whose events are recorded, with all that they start meanwhile.
#[derive(Clone, Debug)]
pub enum Scope {
    /// With their threads and their descendants.
    Processes(Vec<i32>),
    /// The processes of this effective user.
    User {
        name: String,
        id: u32,
    },
    Cgroup(Cgroup),
    Machine,
    /// Its standard output goes to our standard error, to keep ours for the result.
    Command(Vec<OsString>),
}

/// What to watch, for how long, and how to split its figures.
#[derive(Clone, Debug)]
pub struct Watch {
    pub scope: Scope,
    /// Without one, it lasts as long as the command.
    pub duration: Option<Duration>,
    pub by: Option<By>,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Scope::Processes(pids) => {
                let name = |pid: &i32| format!("{pid} ({})", procfs::text(*pid, "comm").unwrap_or_default());
                let names = Vec::from_iter(first_few(pids.iter().map(name), PIDS_NAMED));
                let names = if pids.len() > PIDS_NAMED { names.join(", ") } else { listed(&names) };
                write!(f, "{} {names}", if pids.len() == 1 { "process" } else { "processes" })
            }
            Scope::User { name, .. } => write!(f, "the user {name}"),
            Scope::Cgroup(cgroup) => f.write_str(&cgroup.title),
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

impl Scope {
    /// Finds a mistake in it before anything else is tried.
    pub fn check(&self) -> anyhow::Result<()> {
        match self {
            Scope::Processes(pids) => {
                let gone = Vec::from_iter(pids.iter().filter(|pid| !procfs::is_running(**pid)).map(i32::to_string));
                // Of a database's list, some connections will have closed.
                ensure!(gone.len() < pids.len(), "there is no process {}", gone.join(", "));
            }
            Scope::User { .. } => ensure!(!self.processes().is_empty(), "{self} has no process"),
            Scope::Cgroup(_) | Scope::Machine | Scope::Command(_) => {}
        }
        Ok(())
    }

    /// As they are now, the eldest first, and without our own.
    pub fn processes(&self) -> Vec<i32> {
        let own = std::process::id() as i32;
        let members: BTreeSet<i32> = match self {
            Scope::Processes(pids) => return procfs::processes_under(pids),
            Scope::Command(_) => return procfs::processes_under(&[own]).split_off(1),
            Scope::User { id, .. } => {
                procfs::processes().into_iter().filter(|pid| procfs::runs_as(*pid, *id)).collect()
            }
            Scope::Cgroup(cgroup) => cgroup.processes().into_iter().collect(),
            Scope::Machine => procfs::processes().into_iter().collect(),
        };
        let mut processes = Vec::from_iter(members.iter().copied().filter(|pid| *pid != own));
        processes.sort_by_cached_key(|pid| procfs::parent_of(*pid).is_some_and(|parent| members.contains(&parent)));
        processes
    }

    pub fn threads(&self) -> Vec<i32> {
        self.processes().into_iter().flat_map(procfs::threads_of).collect()
    }

    pub fn is_command(&self) -> bool {
        matches!(self, Scope::Command(_))
    }
}
