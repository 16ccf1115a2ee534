//! Flags that several commands share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::ensure;
use systoll_audit::keep;
use systoll_guest::Guest;
use systoll_rules::abi::Machine;
use systoll_rules::abi::spelling::check_is_modelled;
use systoll_rules::guard::{Level, Policy};
use systoll_rules::version::Version;

use crate::words::one_of;

/// How a set is read.
#[derive(clap::Args)]
pub struct ReadingFlags {
    /// Go on past lines that auditctl refuses, as its -i does.
    #[arg(long)]
    pub keep_going: bool,
}

/// The hash that was approved.
#[derive(clap::Args)]
pub struct ExpectFlag {
    /// Accept only the bundle, or the rule file, with this hash.
    #[arg(long, value_name = "SHA256")]
    pub expect: Option<String>,
}

/// What a guard may give up.
#[derive(clap::Args)]
#[command(next_help_heading = "What counts as the same")]
pub struct GuardFlags {
    /// none: no change at all. safe: calls that write no record of their own, such as getpid and futex, may be
    /// guarded; a rule added later cannot fire on them, and a record from an interrupt or a page fault in them loses
    /// its SYSCALL record. wide: so may every call that no rule logs, whose side records (AVC, LOGIN…) then lose their
    /// SYSCALL and PATH companions too.
    #[arg(long, value_name = "LEVEL", default_value = "none", value_parser = one_of(Level::ALL, Level::word))]
    guard: Level,
    /// Accept wide's loss for these calls only, such as read,write.
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    guard_calls: Vec<String>,
    /// Take it on trust that these calls, such as read,close, never make the kernel look up a path.
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    assume_nameless: Vec<String>,
}

impl GuardFlags {
    pub fn unchecked(&self) -> Policy {
        Policy { level: self.guard, calls: self.guard_calls.clone(), assume_nameless: self.assume_nameless.clone() }
    }

    pub fn policy(&self, machine: Machine) -> anyhow::Result<Policy> {
        let policy = self.unchecked();
        policy.check(machine).map_err(anyhow::Error::msg)?;
        Ok(policy)
    }
}

/// Which guest to boot.
#[derive(clap::Args)]
#[command(next_help_heading = "The guest")]
pub struct GuestFlags {
    /// The kernel to boot [default: this machine's, else an unpacked one]
    #[arg(long, value_name = "FILE")]
    kernel_image: Option<PathBuf>,
    /// The auditctl to load the rules with, installed or in another system's tree [default: this machine's, else an
    /// unpacked one]
    #[arg(long, value_name = "FILE")]
    auditctl_binary: Option<PathBuf>,
    #[command(flatten)]
    pub boot: BootFlags,
}

/// What every guest takes.
#[derive(clap::Args)]
pub struct BootFlags {
    /// For a guest of another architecture: this release of systoll, built for that [default: scripts/setup-platforms's]
    #[arg(long, value_name = "FILE")]
    guest_binary: Option<PathBuf>,
    /// Give up on a guest that shows no sign of life for this long.
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = crate::times::timeout)]
    timeout: Duration,
}

/// A guest's kernel or program is read whole, and more than once. One that is missing is told of where it is read.
pub fn check_is_image(path: &Path) -> anyhow::Result<()> {
    const MAX_BYTES: u64 = 2 << 30;
    ensure!(
        !path.metadata().is_ok_and(|found| !found.is_file() || found.len() > MAX_BYTES),
        "{} is not a file of at most {} GiB, which is systoll's limit",
        path.display(),
        MAX_BYTES >> 30
    );
    Ok(())
}

impl BootFlags {
    /// With no auditctl.
    pub fn guest(&self, machine: Machine, kernel_image: PathBuf) -> anyhow::Result<Guest> {
        let given = self.guest_binary.clone().filter(|_| Some(machine) != Machine::of_this_program());
        given.iter().chain([&kernel_image]).try_for_each(|path| check_is_image(path))?;
        let init = given.map_or_else(|| systoll_guest::find_agent(machine), Ok)?;
        let (role, timeout) = (systoll_referee::ROLE, self.timeout);
        let guest = Guest { kernel_image, module: None, init, role, tools: Vec::new(), cpus: 1, timeout };
        ensure!(guest.machine()? == machine, "{} is not built for {machine}", guest.init.display());
        Ok(guest)
    }

    /// Of the kernels and the auditctls at hand, those of the wanted series come first.
    pub fn guest_with_auditctl(
        &self,
        machine: Machine,
        [image, program]: [&Option<PathBuf>; 2],
        [kernel, auditctl]: [Option<Version>; 2],
    ) -> anyhow::Result<Guest> {
        program.iter().try_for_each(|path| check_is_image(path))?;
        systoll_guest::check_has_guests(machine)?;
        let guest =
            self.guest(machine, image.clone().map_or_else(|| systoll_guest::find_kernel(machine, kernel), Ok)?)?;
        let program = program.clone().map_or_else(|| systoll_guest::find_auditctl(machine, auditctl), Ok)?;
        check_is_modelled(systoll_guest::auditctl_version(&program)).map_err(anyhow::Error::msg)?;
        Ok(Guest { tools: vec![(systoll_referee::AUDITCTL.to_owned(), program)], ..guest })
    }
}

impl GuestFlags {
    pub fn guest(&self, machine: Machine, wanted: [Option<Version>; 2]) -> anyhow::Result<Guest> {
        self.boot.guest_with_auditctl(machine, [&self.kernel_image, &self.auditctl_binary], wanted)
    }
}

/// What tuning must leave alone.
#[derive(clap::Args)]
#[command(next_help_heading = "Scanners and agents")]
pub struct KeepFlags {
    /// Keep every line that `auditctl -l` prints for the source, and gain only by order and by any guards that are asked for.
    #[arg(long)]
    scanner_safe: bool,
    /// Be scanner-safe only for the rules that a scanner would take for one of these.
    #[arg(long, value_name = "RULES")]
    baseline: Vec<PathBuf>,
    /// Leave the rules with this key as they are.
    #[arg(long, value_name = "KEY")]
    keep_key: Vec<String>,
    /// Rules that an agent adds and removes at run time: no guard hides them, and the proof holds with any of them.
    #[arg(long, value_name = "RULES")]
    foreign: Vec<PathBuf>,
}

impl KeepFlags {
    pub fn request(&self) -> keep::Request<'_> {
        let KeepFlags { scanner_safe, baseline, keep_key, foreign } = self;
        keep::Request { scanner_safe: *scanner_safe, baseline, keys: keep_key, foreign }
    }
}
