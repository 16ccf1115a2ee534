//! What is taken as known about each syscall, with the evidence.
//!
//! The passes and the prover both rely on these lists, so the proof cannot catch a mistake here.
//! `audit verify` tests them against a real kernel. Paths are in the Linux 6.12 tree.

use crate::abi::{Abi, LAST_KNOWN_CALL};
use crate::mask::Mask;
use crate::rule::{Action, List, Perm, Rule};
use crate::target::Target;
use crate::version::Version;

/// `include/asm-generic/audit_{read,write,dir_write,change_attr}.h`, the same in 6.1.
const READ_CLASS: &str = "readlink readlinkat quotactl getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr";
const WRITE_CLASS: &str = "rename renameat renameat2 mkdir mkdirat rmdir creat link linkat unlink unlinkat symlink \
    symlinkat mknod mknodat acct swapon quotactl truncate truncate64 ftruncate ftruncate64 bind fallocate";
const ATTR_CLASS: &str = "chmod fchmod fchmodat chown lchown fchown fchownat chown32 lchown32 fchown32 setxattr \
    lsetxattr fsetxattr removexattr lremovexattr fremovexattr link linkat";

/// Members in some kernels only: the class, the calls, and the first release that may have them.
/// The last three rows are the audit tree's commit c0d73c09381e, which no checked kernel has.
const LATER_MEMBERS: [(Perm, &str, Version); 6] = [
    (Perm::ATTR, "fchmodat2", Version(6, 6, 0)),
    (Perm::READ, "getxattrat listxattrat", Version(6, 13, 0)),
    (Perm::ATTR, "setxattrat removexattrat", Version(6, 13, 0)),
    (
        Perm::READ,
        "stat lstat fstat newfstatat statx stat64 lstat64 fstat64 fstatat64 oldstat oldlstat oldfstat file_getattr quotactl_fd",
        Version(6, 13, 0),
    ),
    (Perm::WRITE, "quotactl_fd", Version(6, 13, 0)),
    (Perm::ATTR, "file_setattr", Version(6, 13, 0)),
];

/// This release has all of those.
const ALL_MEMBERS_SINCE: Version = Version(7, 3, 0);
/// openat2 came in 5.6, and was in no class before this release.
const OPENAT2_CLASSED_SINCE: Version = Version(5, 16, 0);
/// Red Hat ports features back to its 4.18 and 5.14. The releases between them have openat2 as it was.
const OPENAT2_SURELY_UNCLASSED: std::ops::Range<Version> = Version(5, 6, 0)..Version(5, 14, 0);

/// Calls that no kernel we know classes, but that a vendor or a later release plausibly could.
/// They count only on a kernel that the model has not been checked against.
const PLAUSIBLE_MEMBERS: [(Perm, &str); 4] = [
    (Perm::READ, "access faccessat faccessat2 statfs statfs64 name_to_handle_at open_by_handle_at open_tree mq_open"),
    (Perm::WRITE, "open_by_handle_at swapoff mq_open mq_unlink"),
    (Perm::ATTR, "utime utimes futimesat utimensat utimensat_time64"),
    (Perm::EXEC, "uselib"),
];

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
    sure: [Mask; 4],
    later: [Mask; 4],
    plausible: [Mask; 4],
    by_argument: Vec<(u32, PermTest)>,
    is_checked: bool,
}

impl Target {
    pub fn call_tables(&self, kernels: Kernels) -> [CallTable; 2] {
        self.machine.abis().map(|abi| CallTable::new(abi, self, kernels))
    }
}

impl CallTable {
    pub fn new(abi: Abi, target: &Target, kernels: Kernels) -> CallTable {
        // Only x86 and the generic table class execveat: see each `audit_classify_syscall`.
        let execveat_is_classed = matches!(abi, Abi::X86_64 | Abi::I386 | Abi::Aarch64);
        let exec_class = if execveat_is_classed { "execve execveat" } else { "execve" };
        let sure = [READ_CLASS, WRITE_CLASS, exec_class, ATTR_CLASS].map(|names| abi.mask_of(names));
        let spare: Mask = (LAST_KNOWN_CALL + 1..=kernels.last_spare_call(target)).collect();
        let checked = target.kernel_is_checked();
        let every_kernel = kernels != Kernels::Target || !checked;

        let later = Perm::LETTERS.map(|(letter, _)| {
            let rows = LATER_MEMBERS.iter().filter(|row| row.0 == letter);
            let in_scope = rows.filter(|row| every_kernel || target.kernel >= Some(row.2));
            let named = in_scope.fold(Mask::EMPTY, |mask, row| mask | abi.mask_of(row.1));
            if letter == Perm::EXEC && !execveat_is_classed { named | abi.mask_of("execveat") } else { named }
        });
        let openat2_is_classed = target.kernel.is_none_or(|kernel| kernel >= OPENAT2_CLASSED_SINCE);
        let openat2_may_join = !openat2_is_classed
            && (kernels != Kernels::Target || !target.kernel.is_some_and(|it| OPENAT2_SURELY_UNCLASSED.contains(&it)));
        let plausible = Perm::LETTERS.map(|(letter, _)| {
            let rows = PLAUSIBLE_MEMBERS.iter().filter(|row| row.0 == letter && !checked).map(|row| row.1);
            let openat2 = (openat2_may_join && letter.intersects(Perm::READ | Perm::WRITE)).then_some("openat2");
            rows.chain(openat2)
                .fold(if every_kernel { spare } else { Mask::EMPTY }, |mask, row| mask | abi.mask_of(row))
        });
        let tests = [
            ("open", PermTest::OpenFlags(1)),
            ("openat", PermTest::OpenFlags(2)),
            ("socketcall", PermTest::Socketcall),
        ];
        let tests = tests.into_iter().chain(openat2_is_classed.then_some(("openat2", PermTest::OpenHow)));
        let by_argument = tests.filter_map(|(name, test)| Some((abi.call_number(name)?, test))).collect();

        let quiet = abi.mask_of(QUIET);
        let nameless = quiet | abi.mask_of(NAMELESS);
        let path_calls = sure.iter().fold(abi.mask_of("open openat openat2"), |all, class| all | *class);
        let inspecting = LATER_MEMBERS.iter().fold(Mask::EMPTY, |mask, row| mask | abi.mask_of(row.1));
        let plain_path_calls = path_calls | inspecting | abi.mask_of("socketcall");
        let (sure, later) = match kernels == Kernels::Target && target.kernel >= Some(ALL_MEMBERS_SINCE) {
            true => {
                (std::array::from_fn(|i| sure[i] | (later[i] & inspecting)), later.map(|members| members - inspecting))
            }
            false => (sure, later),
        };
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
            is_checked: checked,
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
        let mut mask = Mask::EMPTY;
        for (i, _) in Perm::LETTERS.iter().enumerate().filter(|(_, letter)| perm.intersects(letter.0)) {
            mask |= self.sure[i] | self.later[i] | self.plausible[i];
        }
        for &(nr, test) in &self.by_argument {
            let letters = if test == PermTest::Socketcall { Perm::WRITE } else { Perm::READ | Perm::WRITE };
            if perm.intersects(letters) {
                mask.insert(nr);
            }
        }
        mask
    }

    /// The calls on which `perm` holds whatever their arguments. On an unchecked kernel, none is relied on to.
    pub(crate) fn sure_perm_calls(&self, perm: Perm) -> Mask {
        let classes = Perm::LETTERS.iter().zip(self.sure).filter(|(letter, _)| perm.intersects(letter.0));
        let opens = if perm.contains(Perm::READ | Perm::WRITE) { self.abi.mask_of("open openat") } else { Mask::EMPTY };
        if self.is_checked { classes.fold(opens, |calls, (_, class)| calls | class) } else { Mask::EMPTY }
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
        let rows = LATER_MEMBERS.iter().map(|row| row.1).chain(PLAUSIBLE_MEMBERS.iter().map(|row| row.1));
        let lists = [
            READ_CLASS,
            WRITE_CLASS,
            ATTR_CLASS,
            QUIET,
            NAMELESS,
            NAMES_BY_ACCIDENT,
            RUNS_URING,
            NEVER_WAITS,
            SENDS_SIGNAL,
        ];
        for name in lists.into_iter().chain(rows).flat_map(str::split_whitespace) {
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
