//! What differs between kernels' audit code, and since when.
//!
//! The evidence is of two kinds. The releases in [`RUN`] were booted, and `audit facts --kernel-image` measured all of
//! this on them. The sources of 4.18.0, Red Hat's 4.18.0-240.el8, 5.4.286, 5.14.2, 5.15.85 and 5.15.148 were read, and
//! not run. They have the classes of 5.10, and the features that their numbers suggest but where a row says otherwise.

use systoll_text::worded;

use crate::abi::Machine;
use crate::version::Version;

/// The series for which the model is checked, each range with the release that was run at its end.
/// The matcher is the same at 6.1 and 6.12, so the series between them count too.
pub(super) const RUN: [(Machine, Version, Version); 5] = [
    (Machine::X86_64, Version(5, 10, 0), Version(5, 10, 223)),
    (Machine::X86_64, Version(6, 1, 0), Version(6, 1, 195)),
    (Machine::X86_64, Version(6, 2, 0), Version(6, 12, 122)),
    (Machine::X86_64, Version(7, 3, 0), Version(7, 3, 8)),
    (Machine::Aarch64, Version(6, 12, 0), Version(6, 12, 117)),
];

/// In the release of a kernel that keeps its number for years, and takes features from later ones all the while.
pub(super) const VENDORS_MARKS: [&str; 4] = [".el", "uek", ".amzn", "-default"];

/// When a change came to Linux.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    /// No earlier series has it, but by a vendor's backport.
    pub earliest: Version,
    /// This release has it, and every later one.
    pub surely: Version,
    /// Stable releases of earlier series that have it.
    pub backports: &'static [Version],
}

const NEVER: Version = Version(u16::MAX, 0, 0);

const fn in_release(major: u16, minor: u16) -> Arrival {
    Arrival { earliest: Version(major, minor, 0), surely: Version(major, minor, 0), backports: &[] }
}

/// The audit tree's commit c0d73c09381e, and the calls that came after 6.12.
const BY_7_3: Arrival = Arrival { earliest: Version(6, 13, 0), ..in_release(7, 3) };

/// The members of `r`, `w`, `x` and `a` in every kernel: `include/asm-generic/audit_{read,write,dir_write,change_attr}.h`.
pub(super) const CLASSES: [&str; 4] = [
    "readlink readlinkat quotactl getxattr lgetxattr fgetxattr listxattr llistxattr flistxattr",
    "rename renameat renameat2 mkdir mkdirat rmdir creat link linkat unlink unlinkat symlink symlinkat mknod mknodat \
     acct swapon quotactl truncate truncate64 ftruncate ftruncate64 bind fallocate",
    "execve",
    "chmod fchmod fchmodat chown lchown fchown fchownat chown32 lchown32 fchown32 setxattr lsetxattr fsetxattr \
     removexattr lremovexattr fremovexattr link linkat",
];

/// The members in some kernels only, by their class's letter.
pub(super) const LATER_MEMBERS: [(char, &str, Arrival); 5] = [
    ('a', "fchmodat2", Arrival { earliest: Version(6, 6, 0), backports: &[Version(6, 12, 117)], ..BY_7_3 }),
    ('a', "setxattrat removexattrat file_setattr", BY_7_3),
    ('r', "getxattrat listxattrat file_getattr quotactl_fd", BY_7_3),
    ('r', "stat lstat fstat newfstatat statx stat64 lstat64 fstat64 fstatat64", BY_7_3),
    ('w', "quotactl_fd", BY_7_3),
];

/// x86 and `lib/audit.c` class execveat as `x`. `lib/compat_audit.c`, PowerPC and s390 do not.
pub(super) const EXECVEAT_ELSEWHERE: Arrival = Arrival { earliest: NEVER, surely: NEVER, backports: &[] };

/// Calls that no kernel we know classes, but that a vendor or a later release plausibly could.
pub(super) const PLAUSIBLE_MEMBERS: [&str; 4] = [
    "access faccessat faccessat2 statfs statfs64 name_to_handle_at open_by_handle_at open_tree mq_open oldstat oldlstat \
     oldfstat",
    "open_by_handle_at swapoff mq_open mq_unlink",
    "uselib",
    "utime utimes futimesat utimensat utimensat_time64",
];

/// The first release that has each of the newer calls that rules name, on every ABI that has it at all.
pub(super) const CALLS: [(Version, &str); 16] = [
    (Version(3, 8, 0), "finit_module"),
    (Version(3, 15, 0), "renameat2"),
    (Version(3, 17, 0), "kexec_file_load"),
    (Version(3, 19, 0), "execveat"),
    (Version(4, 9, 0), "pkey_mprotect"),
    (Version(4, 11, 0), "statx"),
    (Version(5, 1, 0), "pidfd_send_signal clock_settime64 clock_adjtime64 utimensat_time64"),
    (Version(5, 2, 0), "move_mount fsmount"),
    (Version(5, 3, 0), "clone3"),
    (Version(5, 6, 0), "openat2"),
    (Version(5, 8, 0), "faccessat2"),
    (Version(5, 12, 0), "mount_setattr"),
    (Version(5, 14, 0), "quotactl_fd"),
    (Version(6, 6, 0), "fchmodat2"),
    (Version(6, 13, 0), "setxattrat getxattrat listxattrat removexattrat"),
    (Version(7, 3, 0), "fchroot"),
];

/// The calls that get their file's name from its descriptor (`audit_file`), and never from a path.
pub const BY_DESCRIPTOR: &str = "fchmod fchown fchown32 fsetxattr fgetxattr flistxattr fremovexattr";

worded!(
    /// A list, a field, a record or a way of matching that only some kernels have.
    Feature {
        Exe = "exe",
        SessionId = "sessionid",
        FilesystemList = "filesystem-list",
        ExeNotEqual = "exe-not-equal",
        SaddrFam = "saddr-fam",
        UringList = "io-uring-list",
        /// Such a rule loads although its program is absent.
        AbsentExe = "absent-exe",
        /// Without it, `exe` on the task list tests the parent's program.
        ExeIgnoredAtFork = "exe-ignored-at-fork",
        /// openat2 is classed by its flags, as open is, and has a record of its own.
        Openat2 = "openat2",
        CwdByDescriptor = "cwd-by-descriptor",
        /// An open with `O_CREAT` notes the directory only where the name is not in the cache.
        CachedCreate = "cached-create",
    }
);

/// `audit_alloc_mark` looked the file itself up in these releases, until commit 888a0396e154.
pub(super) const REFUSES_ABSENT_EXE: std::ops::Range<Version> = Version(6, 15, 0)..Version(7, 2, 0);

impl Feature {
    pub(super) fn arrival(self) -> Arrival {
        match self {
            Feature::Exe | Feature::AbsentExe => in_release(4, 3),
            Feature::SessionId => in_release(4, 10),
            Feature::FilesystemList => in_release(4, 15),
            Feature::ExeNotEqual => in_release(4, 17),
            // Red Hat's 4.18.0-240 has it.
            Feature::SaddrFam => in_release(5, 3),
            Feature::UringList | Feature::Openat2 => in_release(5, 16),
            // 5.15.85 lacks it.
            Feature::ExeIgnoredAtFork => Arrival {
                earliest: Version(4, 3, 0),
                backports: &[Version(5, 4, 286), Version(5, 10, 223), Version(5, 15, 148), Version(6, 1, 195)],
                ..in_release(6, 7)
            },
            Feature::CwdByDescriptor => Arrival { earliest: Version(5, 11, 0), ..in_release(5, 14) },
            Feature::CachedCreate => in_release(6, 12),
        }
    }

    /// To follow "has".
    pub fn title(self) -> &'static str {
        match self {
            Feature::Exe => "exe",
            Feature::SessionId => "sessionid",
            Feature::FilesystemList => "the filesystem list",
            Feature::ExeNotEqual => "exe!=",
            Feature::SaddrFam => "saddr_fam",
            Feature::UringList => "the io_uring list",
            Feature::AbsentExe => "rules on absent programs",
            Feature::ExeIgnoredAtFork => "a task list that ignores the parent's program",
            Feature::Openat2 => "a perm class and an OPENAT2 record for openat2",
            Feature::CwdByDescriptor => "a CWD record for calls on a descriptor, such as fchmod",
            Feature::CachedCreate => "an O_CREAT that passes over the directory of a cached name",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::abi::Abi;

    #[test]
    fn every_listed_name_is_a_call_somewhere() {
        let rows = LATER_MEMBERS.iter().map(|row| row.1).chain(CALLS.iter().map(|row| row.1));
        let lists = rows.chain(CLASSES).chain(PLAUSIBLE_MEMBERS).chain([BY_DESCRIPTOR]);
        for name in lists.flat_map(str::split_whitespace) {
            assert!(Abi::ALL.iter().any(|abi| abi.call_number(name).is_some()), "{name}");
        }
    }
}
