//! Whether a trial may run, and what the user agrees to.

use std::fs::File;
use std::io;

use anyhow::{Context, bail};
use rustix::fs::{FlockOperation, flock};
use serde::{Deserialize, Serialize};
use systoll_host::loaded::Loaded;
use systoll_store::Printed;

use super::fence;

/// One inode for all who can change audit, whatever their mounts, and no file to leave behind.
const LOCK: &str = "/proc/self/ns/pid";

/// What the user must agree to.
pub const TRACES: [&str; 5] = [
    "Audit is turned on for the trial, behind a fence that keeps all calls out of the log, and off again after it.",
    "The fence hides seccomp's records too. Start no auditd and load no rules meanwhile: the load could fail.",
    "Until reboot, new processes get an audit context, which costs a little per call.",
    "Processes that start during the trial can never be audited.",
    "Older processes that hold a context pay for the rules while the trial runs.",
];

/// What a command says in place of its timing trial, under `--dry-run`.
#[derive(Serialize, Deserialize)]
#[cfg_attr(feature = "schemars", derive(schemars::JsonSchema))]
pub struct DryRun {
    /// Always `dry-run`.
    pub mode: String,
    /// What the trial would do, and the traces that it would leave.
    pub notice: String,
}

impl DryRun {
    pub fn new(notice: String) -> DryRun {
        DryRun { mode: "dry-run".to_owned(), notice }
    }
}

impl Printed for DryRun {
    const KIND: &str = "trial-dry-run";
}

/// Whether a trial may run on this machine.
pub enum Availability {
    /// Nobody uses audit, and no other trial can start while this is held.
    Free(Permit),
    InUse {
        loaded: Loaded,
        reason: String,
    },
}

/// Proof that audit was found unused, and the lock that keeps other trials out.
pub struct Permit {
    pub(super) lock: File,
    /// Whether a trial that was killed along with its watchdog has left its rules behind.
    pub has_leftovers: bool,
}

impl Permit {
    /// What the user is asked to agree to. `work` follows "a trial can".
    pub fn notice(&self, work: &str) -> String {
        let leftovers =
            self.has_leftovers.then_some("A trial that was killed has left its rules behind; they are removed first.");
        let points: String = leftovers.into_iter().chain(TRACES).map(|point| format!("  - {point}\n")).collect();
        format!("Audit is unused here, so a trial can {work}.\n{points}")
    }
}

/// It changes nothing.
pub fn availability() -> anyhow::Result<Availability> {
    let lock = File::open(LOCK).with_context(|| format!("cannot open {LOCK}"))?;
    let is_locked = flock(&lock, FlockOperation::NonBlockingLockExclusive).is_ok();
    let loaded = Loaded::read().map_err(|error| match error.kind() {
        io::ErrorKind::PermissionDenied | io::ErrorKind::ConnectionRefused => anyhow::anyhow!(
            "timing audit rules needs root (CAP_AUDIT_CONTROL), outside any container; `audit cost --guest` counts instructions without"
        ),
        _ => anyhow::anyhow!("this kernel has no audit interface ({error}); `audit cost --guest` counts instructions in a guest"),
    })?;
    if !is_locked {
        bail!("another timing trial is running on this machine; wait until it has ended");
    }
    let has_leftovers = fence::count_own(&loaded) > 0;
    match fence::other_use(&loaded) {
        Some(_) if has_leftovers => bail!(
            "a trial that was killed has left its rules among yours, and its fence HIDES EVERY SYSCALL RECORD; run `auditctl -D`, and load your rules again"
        ),
        Some(reason) => Ok(Availability::InUse { loaded, reason }),
        None => Ok(Availability::Free(Permit { lock, has_leftovers })),
    }
}
