//! How to make each syscall do its real work on a chosen file. Any other call is made with arguments that fail.

/// One argument, or one thing that it points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arg {
    Number(u32),
    /// `AT_FDCWD`.
    Cwd,
    /// The path of the file in question: as it is, absent, as an empty directory, or as a symbolic link.
    Existing,
    New,
    EmptyDirectory,
    Link,
    /// An absent path that no rule names.
    Elsewhere,
    /// A descriptor of the file in question.
    Opened {
        writable: bool,
    },
    OpenFlags,
    OpenHow,
    Buffer,
    AttributeName,
    /// A descriptor of a new socket, an address for it, and that address's length.
    Socket,
    Address,
    AddressLength,
    /// socketcall's array of the three above.
    SocketArguments,
    /// A descriptor of `/proc/self/loginuid`, and a login id as text with its length. Writing it makes a LOGIN record.
    LoginFile,
    LoginId,
    LoginIdLength,
    /// A descriptor of [`SIGNAL_TARGET`].
    PidFd,
}

use Arg::*;

/// kthreadd, which ignores every signal. Init does not: one that arrives while it spawns a probe kills it.
pub const SIGNAL_TARGET: u32 = 2;

const READING: Arg = Opened { writable: false };
const WRITING: Arg = Opened { writable: true };
const MODE: Arg = Number(0o777);
const FIFO: Arg = Number(0o010777);
const ZERO: Arg = Number(0);
const ONE: Arg = Number(1);
const LENGTH: Arg = Number(64);
/// An owner or group that means "leave it".
const SAME: Arg = Number(u32::MAX);

#[rustfmt::skip]
const TEMPLATES: &[(&str, &[Arg])] = &[
    ("open", &[Existing, OpenFlags, MODE]),
    ("openat", &[Cwd, Existing, OpenFlags, MODE]),
    ("openat2", &[Cwd, Existing, OpenHow, Number(24)]),
    ("creat", &[Existing, MODE]),
    ("execve", &[Existing, ZERO, ZERO]),
    ("execveat", &[Cwd, Existing, ZERO, ZERO, ZERO]),
    ("unlink acct swapon chdir uselib", &[Existing]),
    ("unlinkat", &[Cwd, Existing, ZERO]),
    ("rmdir", &[EmptyDirectory]),
    ("rename link", &[Existing, Elsewhere]),
    ("renameat renameat2 linkat", &[Cwd, Existing, Cwd, Elsewhere, ZERO]),
    ("mkdir", &[New, MODE]),
    ("mkdirat", &[Cwd, New, MODE]),
    ("mknod", &[New, FIFO, ZERO]),
    ("mknodat", &[Cwd, New, FIFO, ZERO]),
    ("symlink", &[AttributeName, New]),
    ("symlinkat", &[AttributeName, Cwd, New]),
    ("truncate truncate64 access utime utimes", &[Existing, ZERO, ZERO]),
    ("ftruncate ftruncate64", &[WRITING, ZERO, ZERO]),
    ("fallocate", &[WRITING, ZERO, ZERO, ONE, ONE, ZERO]),
    ("quotactl", &[Number(0x8000_0100), Existing, ZERO, ZERO]),
    ("chmod", &[Existing, MODE]),
    ("fchmod", &[READING, MODE]),
    ("fchmodat fchmodat2", &[Cwd, Existing, MODE, ZERO]),
    ("chown lchown chown32 lchown32", &[Existing, ZERO, SAME]),
    ("fchown fchown32", &[READING, ZERO, SAME]),
    ("fchownat", &[Cwd, Existing, ZERO, SAME, ZERO]),
    ("setxattr lsetxattr", &[Existing, AttributeName, Buffer, ONE, ZERO]),
    ("fsetxattr", &[READING, AttributeName, Buffer, ONE, ZERO]),
    ("getxattr lgetxattr removexattr lremovexattr", &[Existing, AttributeName, Buffer, LENGTH]),
    ("fgetxattr fremovexattr", &[READING, AttributeName, Buffer, LENGTH]),
    ("listxattr llistxattr stat lstat stat64 lstat64 oldstat statfs", &[Existing, Buffer, LENGTH]),
    ("flistxattr fstat fstat64 read", &[READING, Buffer, LENGTH]),
    ("readlink", &[Link, Buffer, LENGTH]),
    ("readlinkat", &[Cwd, Link, Buffer, LENGTH]),
    ("newfstatat fstatat64", &[Cwd, Existing, Buffer, ZERO]),
    ("statx", &[Cwd, Existing, ZERO, ZERO, Buffer]),
    ("faccessat faccessat2 utimensat futimesat", &[Cwd, Existing, ZERO, ZERO]),
    ("bind connect", &[Socket, Address, AddressLength]),
    ("sendto", &[Socket, Buffer, ONE, ZERO, Address, AddressLength]),
    ("socketcall", &[Number(2), SocketArguments]),
    ("socket", &[Number(2), Number(2), ZERO]),
    ("write", &[LoginFile, LoginId, LoginIdLength]),
    ("kill tkill", &[Number(SIGNAL_TARGET), ZERO]),
    ("tgkill", &[Number(SIGNAL_TARGET), Number(SIGNAL_TARGET), ZERO]),
    ("pidfd_send_signal", &[PidFd, ZERO, ZERO, ZERO]),
];

/// Calls that wait for a signal whatever their arguments.
pub const BLOCKING: [&str; 2] = ["pause", "sigsuspend"];

pub fn of(call: &str) -> Option<&'static [Arg]> {
    TEMPLATES.iter().find(|(calls, _)| calls.split(' ').any(|name| name == call)).map(|template| template.1)
}

/// Whether the call, made with its template, works on the file in question.
pub fn uses_file(call: &str) -> bool {
    let is_file = |arg: &Arg| matches!(arg, Existing | New | EmptyDirectory | Link | Opened { .. });
    matches!(call, "bind" | "socketcall") || of(call).is_some_and(|args| args.iter().any(is_file))
}

pub fn calls() -> impl Iterator<Item = &'static str> {
    TEMPLATES.iter().flat_map(|template| template.0.split(' '))
}
