//! What is taken as known about each syscall, with the evidence. What differs between kernels is in [`crate::kernel`].
//!
//! The passes and the prover both rely on these lists, so the proof cannot catch a mistake here.
//! `audit verify` tests them against a real kernel. Paths are in the Linux 6.12 tree.

use crate::abi::{Abi, LAST_KNOWN_CALL};
use crate::kernel::{BY_DESCRIPTOR, Classes, Feature, Has, Kernel};
use crate::mask::Mask;
use crate::rule::{Action, List, Perm, Rule};
use crate::target::Target;
use crate::version::Version;

/// Unassigned numbers up to here are taken to be possible members of every class. Linux assigns about seven a year.
/// Stored sets hold these ranges, so they must not move with the last known call.
const LAST_FUTURE_CALL: u32 = 599;
/// Within one series of kernels, a new call can come only by a vendor's backport.
const LAST_BACKPORTED_CALL: u32 = 487;
/// From here on, a series may have calls of its own in that range.
const FIRST_UNSEEN_KERNEL: Version = Version(7, 4, 0);

/// Calls that can emit no record of their own: none reaches an LSM hook, a driver or `audit_log_start`.
/// From reading `kernel/sys.c`, `kernel/time/`, `kernel/futex/` and `kernel/sched/syscalls.c`.
/// An interrupt or a page fault in one of them still can.
/// clock_nanosleep is left out for its capability check, epoll and poll for their driver calls.
const QUIET: &str = "getpid getppid gettid getuid geteuid getgid getegid getuid32 geteuid32 getgid32 getegid32 \
    getrusage times time gettimeofday clock_gettime clock_gettime64 clock_getres clock_getres_time64 nanosleep \
    sched_yield futex futex_time64 futex_waitv getitimer setitimer";

/// Beside the quiet ones, calls that collect no name. Names come only from `getname`, `audit_inode`,
/// `audit_file` and `audit_inode_child`, whose callers are all in `fs/` and `ipc/mqueue.c`; these calls
/// take no path and no file, and so reach neither.
const NAMELESS: &str = "semop semtimedop semtimedop_time64 clock_nanosleep clock_nanosleep_time64 rt_sigaction \
    rt_sigprocmask rt_sigpending sigaltstack sched_getaffinity sched_getparam sched_getscheduler getpriority \
    getcpu getrlimit getresuid getresgid getgroups getpgid getpgrp getsid umask uname sysinfo alarm pause \
    set_tid_address set_robust_list rseq membarrier timer_gettime timer_settime timer_getoverrun";

/// Calls that take no path, yet run a driver or a filesystem, which may look one up: a device that
/// loads its firmware at the first `read`, or a `read` of fanotify events that opens a file.
/// write, ioctl, connect and the send calls are not here, since users hand them paths on purpose.
const NAMES_BY_ACCIDENT: &str = "read readv pread64 preadv preadv2 close lseek _llseek fstat fstat64 fsync fdatasync \
    poll ppoll select _newselect pselect6 epoll_wait epoll_pwait epoll_pwait2 epoll_ctl recvfrom recvmsg recvmmsg \
    io_getevents io_pgetevents mmap mmap2 munmap mprotect madvise brk";

/// Calls that run io_uring operations or cancel them, and so reach `__audit_uring_exit`, which tries the exit list
/// whether or not there is an io_uring rule. The forks run them as task work in `ptrace_notify`, and ioctl in a driver.
const RUNS_URING: &str =
    "io_uring_enter io_uring_register execve execveat exit exit_group fork vfork clone clone3 ioctl";

/// Any other call that waits might do so too. These never wait.
const NEVER_WAITS: &str = "getpid getppid gettid getuid geteuid getgid getegid getuid32 geteuid32 getgid32 getegid32 \
    getrusage times time gettimeofday clock_gettime clock_gettime64 clock_getres clock_getres_time64 getitimer setitimer";

/// Calls that inspect or mark one file, and that only newer kernels class, if any.
const INSPECTS_FILE: &str = "stat lstat fstat newfstatat statx stat64 lstat64 fstat64 fstatat64 oldstat oldlstat oldfstat \
    fchmodat2 getxattrat listxattrat setxattrat removexattrat file_getattr file_setattr quotactl_fd";

/// Path calls that remove a directory entry, and so can run the inode filter early (`audit_update_watch`).
const REMOVES_ENTRY: &str = "unlink unlinkat rmdir rename renameat renameat2";

/// `include/asm-generic/audit_signal.h`: a rule whose mask holds one of these raises `audit_signals`.
const SIGNAL_CLASS: &str = "kill tkill tgkill";

/// Calls that reach `check_kill_permission`, which notes the target for an OBJ_PID record.
const SENDS_SIGNAL: &str = "kill tkill tgkill rt_sigqueueinfo rt_tgsigqueueinfo pidfd_send_signal";

/// How `perm` is judged for one call (`audit_match_perm`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PermTest {
    /// By class: the letters that always hold, those that some known kernels add, and those that an unchecked one might.
    Class { sure: Perm, later: Perm, plausible: Perm },
    /// By the access mode in this argument.
    OpenFlags(usize),
    /// By the access mode in openat2's `open_how`.
    OpenHow,
    /// `w`, when the first argument selects bind.
    Socketcall,
}

/// socketcall's first argument for bind.
pub const SYS_BIND: u32 = 2;

/// Which kernels' perm classes are allowed for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kernels {
    Target,
    /// Any of the target's series, with whatever a vendor ports back to it.
    Series,
    AllKnown,
}

impl Kernels {
    /// The highest number that is taken to be a possible member of every class.
    pub(crate) fn last_spare_call(self, target: &Target) -> u32 {
        let is_seen = target.kernel.is_some_and(|kernel| kernel < FIRST_UNSEEN_KERNEL);
        if self != Kernels::AllKnown && is_seen { LAST_BACKPORTED_CALL } else { LAST_FUTURE_CALL }
    }
}

/// The lists above, as numbers of one ABI.
#[derive(Clone, Debug)]
pub struct CallTable {
    pub abi: Abi,
    pub quiet: Mask,
    pub nameless: Mask,
    pub names_by_accident: Mask,
    pub runs_uring: Mask,
    pub may_run_uring: Mask,
    pub may_remove_entry: Mask,
    pub signal_class: Mask,
    pub sends_signal: Mask,
    /// Calls that return an `int`, so that a value in the range of errors is one.
    pub returns_int: Mask,
    /// Calls that name their file by a descriptor, and whether they have a CWD record.
    pub by_descriptor: Mask,
    pub cwd_by_descriptor: Has,
    sure: [Mask; 4],
    later: [Mask; 4],
    plausible: [Mask; 4],
    by_argument: Vec<(u32, PermTest)>,
    is_checked: bool,
}

/// The members of those of the classes `r`, `w`, `x` and `a` that `perm` names.
pub(crate) fn of_perm(classes: &[Mask; 4], perm: Perm) -> Mask {
    let named = Perm::LETTERS.iter().zip(classes).filter(|(letter, _)| perm.intersects(letter.0));
    named.fold(Mask::EMPTY, |all, (_, class)| all | *class)
}

impl Target {
    pub fn call_tables(&self, kernels: Kernels) -> [CallTable; 2] {
        self.machine.abis().map(|abi| CallTable::new(abi, self, kernels))
    }
}

impl CallTable {
    pub fn new(abi: Abi, target: &Target, kernels: Kernels) -> CallTable {
        let kernel = target.known_kernel();
        let is_exact = kernels == Kernels::Target;
        let Classes { sure, later, mut plausible } =
            if is_exact { kernel.classes(abi) } else { kernel.classes_of_any(abi) };
        if !(is_exact && kernel.is_checked()) {
            let spare: Mask = (LAST_KNOWN_CALL + 1..=kernels.last_spare_call(target)).collect();
            plausible = plausible.map(|members| members | spare);
        }
        let by_version = Kernel { measured: None, ..kernel }.has(Feature::Openat2);
        let openat2 = match kernel.has(Feature::Openat2) {
            _ if target.kernel.is_none() => Has::Yes,
            has if is_exact || (has, by_version) == (Has::Yes, Has::Yes) => has,
            _ => Has::Unknown,
        };
        for members in plausible.iter_mut().take(2).filter(|_| !matches!(openat2, Has::Yes | Has::No)) {
            *members |= abi.mask_of("openat2");
        }
        let tests = [
            ("open", PermTest::OpenFlags(1)),
            ("openat", PermTest::OpenFlags(2)),
            ("socketcall", PermTest::Socketcall),
        ];
        let tests = tests.into_iter().chain((openat2 == Has::Yes).then_some(("openat2", PermTest::OpenHow)));
        let by_argument = tests.filter_map(|(name, test)| Some((abi.call_number(name)?, test))).collect();

        let quiet = abi.mask_of(QUIET);
        let nameless = quiet | abi.mask_of(NAMELESS);
        let in_every_kernel = Kernel { measured: None, ..kernel }.classes_of_any(abi).sure;
        let path_calls = in_every_kernel.iter().fold(abi.mask_of("open openat openat2"), |all, class| all | *class);
        let plain_path_calls = path_calls | abi.mask_of(INSPECTS_FILE) | abi.mask_of("socketcall");
        CallTable {
            abi,
            quiet,
            nameless,
            names_by_accident: abi.mask_of(NAMES_BY_ACCIDENT),
            runs_uring: abi.mask_of(RUNS_URING),
            may_run_uring: Mask::ALL - abi.mask_of(NEVER_WAITS),
            // Any other call that collects a name may be a way to delete one, as ioctl and write are.
            may_remove_entry: (Mask::ALL - nameless - plain_path_calls) | abi.mask_of(REMOVES_ENTRY),
            signal_class: abi.mask_of(SIGNAL_CLASS),
            sends_signal: abi.mask_of(SENDS_SIGNAL),
            returns_int: path_calls | abi.mask_of("open_by_handle_at connect accept mount umount2 kill tkill tgkill"),
            sure,
            later,
            plausible,
            by_argument,
            by_descriptor: abi.mask_of(BY_DESCRIPTOR),
            cwd_by_descriptor: kernel.has(Feature::CwdByDescriptor),
            is_checked: kernel.is_of_checked_series() || (is_exact && kernel.is_checked()),
        }
    }

    /// The tables for judging these rules. Once one of them logs io_uring operations, it matters wherever those run.
    pub fn for_rules<'a>(tables: [CallTable; 2], mut rules: impl Iterator<Item = &'a Rule>) -> [CallTable; 2] {
        if !rules.any(|rule| rule.list == List::Uring && rule.action == Action::Always) {
            return tables;
        }
        tables.map(|table| {
            let runs_uring = table.may_run_uring;
            CallTable { runs_uring, nameless: table.nameless - runs_uring, ..table }
        })
    }

    pub fn perm_test(&self, nr: u32) -> PermTest {
        if let Some((_, test)) = self.by_argument.iter().find(|entry| entry.0 == nr) {
            return *test;
        }
        let letters = |classes: &[Mask; 4]| {
            let holding = Perm::LETTERS.iter().zip(classes).filter(|(_, class)| class.contains(nr));
            holding.fold(Perm::NONE, |all, (letter, _)| all | letter.0)
        };
        PermTest::Class { sure: letters(&self.sure), later: letters(&self.later), plausible: letters(&self.plausible) }
    }

    /// Every call on which `perm` may hold.
    pub(crate) fn perm_calls(&self, perm: Perm) -> Mask {
        let mut mask = of_perm(&self.sure, perm) | self.doubtful_perm_calls(perm);
        for &(nr, test) in &self.by_argument {
            let letters = if test == PermTest::Socketcall { Perm::WRITE } else { Perm::READ | Perm::WRITE };
            if perm.intersects(letters) {
                mask.insert(nr);
            }
        }
        mask
    }

    /// Those of [`Self::perm_calls`] of which it is not known whether their kernel classes them so.
    pub(crate) fn doubtful_perm_calls(&self, perm: Perm) -> Mask {
        (of_perm(&self.later, perm) | of_perm(&self.plausible, perm)) - of_perm(&self.sure, perm)
    }

    /// The calls on which `perm` holds whatever their arguments. On an unchecked kernel, none is relied on to.
    pub(crate) fn sure_perm_calls(&self, perm: Perm) -> Mask {
        let opens = if perm.contains(Perm::READ | Perm::WRITE) { self.abi.mask_of("open openat") } else { Mask::EMPTY };
        if self.is_checked { opens | of_perm(&self.sure, perm) } else { Mask::EMPTY }
    }

    /// What the kernel adds to a mask for one of the bits 2032 to 2047 (`audit_to_entry_common`).
    pub(crate) fn class_of_bit(tables: &[CallTable; 2], bit: u32) -> Mask {
        let class = 2047 - bit as usize;
        let table = &tables[class % 2];
        match class / 2 {
            0 => {
                table.sure[1]
                    - table.abi.mask_of(
                        "acct swapon quotactl quotactl_fd truncate truncate64 ftruncate ftruncate64 bind fallocate",
                    )
            }
            1 => table.sure[3],
            2 => table.sure[0],
            3 => table.sure[1],
            4 => table.signal_class,
            _ => Mask::EMPTY,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_listed_name_is_a_call_somewhere() {
        let lists = [INSPECTS_FILE, QUIET, NAMELESS, NAMES_BY_ACCIDENT, RUNS_URING, NEVER_WAITS, SENDS_SIGNAL];
        for name in lists.into_iter().flat_map(str::split_whitespace) {
            assert!(Abi::ALL.iter().any(|abi| abi.call_number(name).is_some()), "{name}");
        }
    }

    #[test]
    fn no_nameless_call_is_in_a_perm_class() {
        for &abi in Abi::ALL {
            let table = CallTable::new(abi, &Target::default(), Kernels::AllKnown);
            assert!(!table.nameless.intersects(&(table.perm_calls(Perm::ALL) | table.runs_uring)), "{abi}");
        }
    }
}
