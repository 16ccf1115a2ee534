//! The audit state of this machine. It only reads.

use std::fs;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::process::{getegid, geteuid, getgid, getuid};
use systoll_linux::audit::{Client, Status};
use systoll_rules::calls::Kernels;
use systoll_rules::event::Process;
use systoll_rules::predict::PlannedCall;
use systoll_rules::rule::{Attr, Rule, UNSET};
use systoll_rules::set::{Entry, RuleSet};
use systoll_rules::target::Target;
use systoll_rules::wire;

use systoll_linux::probes::Probe;

/// The kernel's audit status and rules.
pub struct Loaded {
    pub status: Status,
    /// As the kernel lists them.
    pub raw_rules: Vec<Vec<u8>>,
}

/// This machine, as far as its kernel goes.
pub fn running_target() -> Option<Target> {
    let (release, machine) = systoll_linux::uname();
    Some(Target { machine: machine.parse().ok()?, ..Target::default() }.with_release(release.parse().ok()))
}

pub fn login_id() -> u32 {
    fs::read_to_string("/proc/self/loginuid").ok().and_then(|text| text.trim().parse().ok()).unwrap_or(UNSET)
}

/// The ids that a worker inherits.
pub fn own_process() -> Process {
    let (user, group) = (geteuid().as_raw(), getegid().as_raw());
    let ids = Attr::USER_IDS.map(|attr| (attr, user)).into_iter().chain(Attr::GROUP_IDS.map(|attr| (attr, group)));
    let real = [(Attr::Uid, getuid().as_raw()), (Attr::Gid, getgid().as_raw()), (Attr::Auid, login_id())];
    Process { numbers: ids.chain(real).collect(), ..Process::default() }
}

fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|found| (found.dev(), found.ino()));
    identity(a).is_some_and(|found| identity(b) == Some(found))
}

fn is_own_program(path: &str) -> bool {
    is_same_file(path.as_ref(), "/proc/self/exe".as_ref())
}

fn is_at_or_above(watched: &str, path: &Path) -> bool {
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    path.ancestors().any(|above| is_same_file(above, watched.as_ref()))
}

impl Loaded {
    pub const NEEDS: &str = "cannot read the loaded rules, which takes root (CAP_AUDIT_CONTROL) outside any container, on a kernel with audit";

    pub fn read() -> io::Result<Loaded> {
        Loaded::through(&Client::open()?)
    }

    pub fn through(audit: &Client) -> io::Result<Loaded> {
        let raw_rules = audit.rules()?.iter().map(|rule| wire::trimmed(rule).to_vec()).collect();
        Ok(Loaded { status: audit.status()?, raw_rules })
    }

    /// `None` if one of them has something in it that is newer than this program.
    pub fn rules(&self) -> Option<Vec<Rule>> {
        self.raw_rules.iter().map(|rule| wire::decode(rule)).collect()
    }

    pub fn set(&self) -> Option<RuleSet> {
        Some(RuleSet { entries: self.rules()?.into_iter().map(Entry::bare).collect(), ..RuleSet::default() })
    }

    /// Whether a worker that runs this probe in `folder` may write a record for each call.
    pub fn may_log(&self, probe: Probe, folder: &Path) -> bool {
        let touches = |watched: &str| match probe {
            Probe::Stat | Probe::OpenClose => is_at_or_above(watched, folder),
            // Which files the loader will open is not known.
            other => other == Probe::Exec,
        };
        let is_program = |path: &str| (probe != Probe::Exec).then(|| is_own_program(path));
        let may_fail = matches!(probe, Probe::Invalid | Probe::Exec);
        let planned =
            PlannedCall { nr: 0, process: &own_process(), may_fail, is_program: &is_program, touches: &touches };
        self.may_log_any(probe.calls(), (probe == Probe::Invalid).then_some(Probe::INVALID_NUMBER), planned)
    }

    /// Likewise for calls of this process, which succeed and look up no file but this one.
    pub fn may_log_calls(&self, calls: &[&str], file: Option<&Path>) -> bool {
        let touches = |watched: &str| file.is_some_and(|file| is_at_or_above(watched, file));
        let is_program = |path: &str| Some(is_own_program(path));
        let planned =
            PlannedCall { nr: 0, process: &own_process(), may_fail: false, is_program: &is_program, touches: &touches };
        self.may_log_any(calls.iter().copied(), None, planned)
    }

    fn may_log_any<'a>(
        &self,
        named: impl Iterator<Item = &'a str>,
        unnamed: Option<u32>,
        like: PlannedCall<'_>,
    ) -> bool {
        if self.status.enabled == 0 || self.raw_rules.is_empty() {
            return false;
        }
        let Some((rules, target)) = self.rules().zip(running_target()) else { return true };
        let tables = target.call_tables(Kernels::Target);
        let mut numbers = named.filter_map(|name| tables[0].abi.call_number(name)).chain(unnamed);
        numbers.any(|nr| PlannedCall { nr, ..like }.may_be_logged(&rules, &tables))
    }
}
